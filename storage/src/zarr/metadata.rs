//! An array's metadata, v2 or v3, turned into what a reader needs.

use cytearc_codecs::{Compressor, Encoding, Shuffle, Stream};
use cytearc_layout::DataType;
use serde_json::{Value, json};
use zarrs::array::{ArrayMetadataV2, ArrayMetadataV3, CodecChain, FillValue};
use zarrs::convert::ArrayMetadataV2ToV3Error;
use zarrs::metadata::v3::MetadataV3;

use super::shard::IndexFormat;
use super::{ArraySpec, ElementType};
use crate::{Element, Values};

/// The largest decoded chunk, which is Blosc's limit and CyteArc's.
const MAX_CHUNK_BYTES: usize = i32::MAX as usize;
/// The most chunks in one shard, whose index then takes 256 MiB.
const MAX_SLOTS: usize = 1 << 24;

/// How a chunk is decoded.
pub(super) enum Codec {
    Own(Encoding),
    Zarrs { chain: CodecChain, data_type: zarrs::array::DataType, fill: FillValue, has_lengths: bool },
}

pub(super) struct Metadata {
    pub spec: ArraySpec,
    pub codec: Codec,
    /// The codecs of a chunk, for people.
    pub codec_names: String,
    pub checksum: bool,
    pub index: Option<IndexFormat>,
    /// One element.
    pub fill: Values,
    key_prefix: Option<&'static str>,
    key_separator: String,
}

type Parsed<T> = Result<T, String>;

fn text(error: impl ToString) -> String {
    error.to_string()
}

/// zarrs words these with Rust's debug syntax, where the user has JSON.
fn unsupported(error: ArrayMetadataV2ToV3Error) -> String {
    match error {
        ArrayMetadataV2ToV3Error::UnsupportedCodec(name, configuration) => {
            format!("unsupported codec {name} with configuration {}", json!(configuration))
        }
        ArrayMetadataV2ToV3Error::UnsupportedDataType(name) => format!("unsupported data type {}", json!(name)),
        ArrayMetadataV2ToV3Error::UnsupportedFillValue(name, fill) => {
            format!("unsupported fill value {} for data type {name}", json!(fill))
        }
        other => other.to_string(),
    }
}

fn configuration(metadata: &MetadataV3) -> Value {
    metadata.configuration().map_or(Value::Null, |configuration| json!(configuration))
}

fn lengths(value: &Value) -> Parsed<Vec<usize>> {
    serde_json::from_value(value.clone()).map_err(|error| format!("a shape cannot be read ({error})"))
}

fn codec_name(codec: &MetadataV3) -> &str {
    codec.name().trim_start_matches("numcodecs.")
}

impl Metadata {
    pub fn from_v2(mut fields: Value, dimension_names: Option<Value>) -> Parsed<Self> {
        if fields["dtype"].is_array() {
            return Err(format!("unsupported data type {}", fields["dtype"]));
        }
        // Python writes "no fill value" in several ways, and reads each as zero or an empty string.
        let fill = fields["fill_value"].take();
        // zarrs's conversion drops the compressor after this filter, so the filter is put back afterwards.
        let is_utf8 = fields["filters"] == json!([{"id": "vlen-utf8"}]);
        if is_utf8 {
            fields["filters"].take();
        }
        // Nor does it know plain LZ4.
        let is_lz4 = fields["compressor"]["id"] == "lz4";
        if is_lz4 {
            fields["compressor"].take();
        }
        // Nor byte strings.
        let byte_string = fields["dtype"].as_str().filter(|name| name.starts_with("|S")).map(MetadataV3::new);
        if byte_string.is_some() {
            fields["dtype"] = json!("|u1");
        }
        let v2: ArrayMetadataV2 = serde_json::from_value(fields).map_err(text)?;
        let mut v3 = zarrs::convert::array_metadata_v2_to_v3(&v2).map_err(unsupported)?;
        for codec in v3.codecs.iter_mut().filter(|codec| is_utf8 && codec.name() == "bytes") {
            *codec = MetadataV3::new_with_configuration("vlen-utf8", serde_json::Map::new());
        }
        v3.data_type = byte_string.unwrap_or(v3.data_type);
        v3.codecs.extend(is_lz4.then(|| MetadataV3::new("lz4")));
        Self::new(&v3, &fill, dimension_names.unwrap_or_default())
    }

    pub fn from_v3(fields: Value) -> Parsed<Self> {
        let (fill, names) = (fields["fill_value"].clone(), fields["dimension_names"].clone());
        Self::new(&serde_json::from_value(fields).map_err(text)?, &fill, names)
    }

    fn new(v3: &ArrayMetadataV3, fill: &Value, dimension_names: Value) -> Parsed<Self> {
        if v3.chunk_grid.name() != "regular" || !v3.storage_transformers.is_empty() {
            return Err("only regular chunk grids without storage transformers are supported".into());
        }
        let mut spec = ArraySpec {
            shape: lengths(&json!(v3.shape))?,
            chunks: lengths(&configuration(&v3.chunk_grid)["chunk_shape"])?,
            shards: None,
            element: element_type(&v3.data_type)?,
            dimension_names: serde_json::from_value(dimension_names).ok(),
        };
        let (mut codecs, mut index) = (without_identities(&v3.codecs), None);
        if let [sharding] = &codecs[..]
            && sharding.name() == "sharding_indexed"
        {
            let sharding = configuration(sharding);
            let chain = |name: &str| serde_json::from_value::<Vec<MetadataV3>>(sharding[name].clone()).map_err(text);
            if let Some(Encoding { compressor: Compressor::None, checksum, .. }) =
                own_encoding(&chain("index_codecs")?, 8)
            {
                index = Some(IndexFormat { at_start: sharding["index_location"] == "start", checksum });
                spec.shards = Some(std::mem::replace(&mut spec.chunks, lengths(&sharding["chunk_shape"])?));
                codecs = without_identities(&chain("codecs")?);
            }
        }
        check_geometry(&spec)?;
        spec.dimension_names.take_if(|names| names.len() != spec.shape.len());

        let fill = fill_value(fill, spec.element)?;
        let codec = match own_encoding(&codecs, spec.element.size()) {
            Some(encoding) => Codec::Own(encoding),
            None => Codec::Zarrs {
                has_lengths: codecs.iter().any(|codec| {
                    ["vlen-utf8", "vlen-bytes", "vlen-array", "vlen_v2"].iter().any(|name| codec.name().ends_with(name))
                }),
                chain: CodecChain::from_metadata(&codecs).map_err(|error| format!("unsupported codec ({error})"))?,
                data_type: zarrs::array::DataType::from_metadata(&v3.data_type).map_err(text)?,
                fill: FillValue::new(match (&fill, spec.element) {
                    (Values::Numbers(number), _) => number.bytes().to_vec(),
                    (Values::Text(text), ElementType::Utf8) => text[0].clone().into_bytes(),
                    (Values::Text(_), element) => vec![0; element.size()],
                }),
            },
        };
        let (key_prefix, separator) = match v3.chunk_key_encoding.name() {
            "default" => (Some("c"), "/"),
            "v2" => (None, "."),
            other => return Err(format!("the chunk key encoding '{other}' is not supported")),
        };
        Ok(Self {
            codec_names: codecs
                .iter()
                .filter(|codec| codec.name() != "bytes")
                .map(describe)
                .collect::<Vec<_>>()
                .join(", "),
            checksum: codecs.last().is_some_and(|codec| codec_name(codec) == "crc32c"),
            key_separator: configuration(&v3.chunk_key_encoding)["separator"].as_str().unwrap_or(separator).into(),
            spec,
            codec,
            index,
            fill,
            key_prefix,
        })
    }

    /// The key, below the array, of the object at these coordinates.
    pub fn key(&self, object: &[usize]) -> String {
        let parts: Vec<_> =
            self.key_prefix.map(String::from).into_iter().chain(object.iter().map(usize::to_string)).collect();
        if parts.is_empty() { "0".into() } else { parts.join(&self.key_separator) }
    }
}

fn element_type(data_type: &MetadataV3) -> Parsed<ElementType> {
    let name = data_type.name();
    let bytes = configuration(data_type)["length_bytes"].as_u64().map(|bytes| bytes as usize);
    let element = match name {
        "string" => Some(ElementType::Utf8),
        "fixed_length_utf32" => bytes.map(|bytes| ElementType::Utf32(bytes / 4)),
        "null_terminated_bytes" => bytes.map(ElementType::Bytes),
        _ if name.starts_with("|S") => name[2..].parse().ok().map(ElementType::Bytes),
        _ => DataType::from_name(name).map(ElementType::Number),
    };
    element.filter(|element| element.size() > 0).ok_or(format!("the data type '{name}' is not supported"))
}

fn without_identities(codecs: &[MetadataV3]) -> Vec<MetadataV3> {
    let is_identity = |codec: &&MetadataV3| {
        codec.name() == "transpose" && lengths(&configuration(codec)["order"]).is_ok_and(|order| order.is_sorted())
    };
    codecs.iter().filter(|codec| !is_identity(codec)).cloned().collect()
}

fn own_encoding(codecs: &[MetadataV3], item_size: usize) -> Option<Encoding> {
    let (first, mut rest) = codecs.split_first()?;
    if first.name() != "bytes" || item_size > 1 && configuration(first)["endian"] == "big" {
        return None;
    }
    let checksum =
        rest.last().is_some_and(|last| codec_name(last) == "crc32c" && configuration(last)["location"] != "start");
    if checksum {
        rest = &rest[..rest.len() - 1];
    }
    let compressor = match rest {
        [] => Compressor::None,
        [codec] => match codec_name(codec) {
            "zstd" => Compressor::Zstd,
            "lz4" => Compressor::Lz4,
            "gzip" => Compressor::Gzip,
            "zlib" => Compressor::Zlib,
            "blosc" => {
                let configuration = configuration(codec);
                let stream = match configuration["cname"].as_str()? {
                    "lz4" | "lz4hc" => Stream::Lz4,
                    "zstd" => Stream::Zstd,
                    "zlib" => Stream::Zlib,
                    _ => Stream::Other,
                };
                let shuffle = match configuration["shuffle"].as_str() {
                    Some("bitshuffle") => Shuffle::Bits,
                    Some("shuffle") => Shuffle::Bytes,
                    _ => Shuffle::None,
                };
                Compressor::Blosc { stream, shuffle }
            }
            _ => return None,
        },
        _ => return None,
    };
    Some(Encoding { compressor, item_size, checksum })
}

fn describe(codec: &MetadataV3) -> String {
    let configuration = configuration(codec);
    let details = ["cname", "shuffle"].into_iter().filter_map(|name| configuration[name].as_str());
    std::iter::once(codec_name(codec)).chain(details).collect::<Vec<_>>().join(" ")
}

pub(super) fn check_geometry(spec: &ArraySpec) -> Parsed<()> {
    let product = |lengths: &[usize]| lengths.iter().try_fold(spec.element.size(), |all, &len| all.checked_mul(len));
    let shards = spec.shards.as_ref().unwrap_or(&spec.chunks);
    if spec.chunks.len() != spec.shape.len()
        || shards.len() != spec.shape.len()
        || shards.iter().zip(&spec.chunks).any(|(&shard, &chunk)| shard == 0 || !shard.is_multiple_of(chunk))
    {
        return Err(format!(
            "chunks of {:?} do not tile shards of {shards:?} in a shape of {:?}",
            spec.chunks, spec.shape
        ));
    }
    if product(&spec.chunks).is_none_or(|bytes| bytes > MAX_CHUNK_BYTES) {
        return Err(format!("chunks of {:?} pass the limit of {MAX_CHUNK_BYTES} bytes", spec.chunks));
    }
    if product(&spec.chunks_per_object()).is_none_or(|slots| slots / spec.element.size() > MAX_SLOTS) {
        return Err(format!("shards of {shards:?} pass the limit of {MAX_SLOTS} chunks"));
    }
    match product(&spec.shape) {
        Some(bytes) if bytes < 1 << 60 => Ok(()),
        _ => Err(format!("a shape of {:?} is too large", spec.shape)),
    }
}

fn fill_value(fill: &Value, element: ElementType) -> Parsed<Values> {
    let ElementType::Number(data_type) = element else {
        // The fill of byte strings is in base64, and empty in practice.
        let text = fill.as_str().filter(|_| !matches!(element, ElementType::Bytes(_)));
        return Ok(Values::Text(vec![text.unwrap_or_default().into()]));
    };
    let float = |value: f64| match data_type {
        DataType::F16 => Some(crate::values::f16::from_f64(value).to_pattern()),
        DataType::F32 => Some((value as f32).to_pattern()),
        DataType::F64 => Some(value.to_pattern()),
        _ => (value.fract() == 0.0).then_some(value as i64 as u64),
    };
    let pattern = match fill {
        Value::Null => Some(0),
        Value::Bool(set) => float(u8::from(*set).into()),
        Value::Number(number) if !data_type.is_float() && !number.is_f64() => {
            number.as_u64().or(number.as_i64().map(i64::cast_unsigned))
        }
        Value::Number(number) => number.as_f64().and_then(float),
        Value::String(text) => match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => text.parse().ok().and_then(float),
        },
        _ => None,
    };
    let pattern = pattern.ok_or(format!("the fill value {fill} is not a {data_type}"))?;
    Ok(Values::Numbers(crate::Numbers::from_bytes(data_type, &pattern.to_le_bytes()[..data_type.size()])))
}
