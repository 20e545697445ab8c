use std::fmt;
use std::ops::Range;

use cytearc_codecs::{Compressor, Encoding, Shuffle, Stream};
use cytearc_layout::DataType;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Dialect;

/// What an array's elements are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ElementType {
    /// Numbers or booleans.
    Number(DataType),
    /// Text of any length, as UTF-8.
    Utf8,
    /// Text padded to this many UTF-32 code points.
    Utf32(usize),
    /// Text padded to this many bytes. It is read, and never written.
    Bytes(usize),
}

impl ElementType {
    /// Bytes per element, or 1 for text of any length.
    pub fn size(self) -> usize {
        match self {
            Self::Number(data_type) => data_type.size(),
            Self::Utf8 => 1,
            Self::Utf32(width) => 4 * width,
            Self::Bytes(width) => width,
        }
    }

    /// The type of the numbers, or `None` for text.
    pub fn data_type(self) -> Option<DataType> {
        if let Self::Number(data_type) = self { Some(data_type) } else { None }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.data_type().map_or("text", DataType::name))
    }
}

/// The shape of an array, and how it is cut up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ArraySpec {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The unit of compression. Chunks at the edges are padded to this shape.
    pub chunks: Vec<usize>,
    /// The unit of storage, a multiple of `chunks`, if chunks share objects.
    pub shards: Option<Vec<usize>>,
    /// What the elements are.
    pub element: ElementType,
    /// The name of each axis.
    pub dimension_names: Option<Vec<String>>,
}

impl ArraySpec {
    /// An array with no shards and no dimension names.
    pub fn new(shape: &[usize], chunks: &[usize], element: ElementType) -> Self {
        let chunks = chunks.iter().map(|&len| len.max(1)).collect();
        Self { shape: shape.into(), chunks, shards: None, element, dimension_names: None }
    }

    /// The same, with these names for its axes.
    pub fn named(self, names: &[&str]) -> Self {
        Self { dimension_names: Some(names.iter().map(|&name| name.into()).collect()), ..self }
    }

    /// The elements in a chunk.
    pub fn chunk_len(&self) -> usize {
        self.chunks.iter().product()
    }

    /// About the memory that a decoded chunk takes.
    pub fn chunk_bytes(&self) -> usize {
        const STRING: usize = 64;
        self.chunk_len() * (self.element.size() + if self.element.data_type().is_some() { 0 } else { STRING })
    }

    /// The number of chunks along each axis.
    pub fn grid(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.chunks).map(|(len, chunk)| len.div_ceil(*chunk)).collect()
    }

    /// The whole array as a region.
    pub fn all(&self) -> Vec<Range<usize>> {
        self.shape.iter().map(|&len| 0..len).collect()
    }

    /// The chunks along each axis that hold any of `region`.
    pub fn chunks_in(&self, region: &[Range<usize>]) -> Vec<Range<usize>> {
        let along = |(range, chunk): (&Range<usize>, &usize)| {
            if range.is_empty() { 0..0 } else { range.start / chunk..range.end.div_ceil(*chunk) }
        };
        region.iter().zip(&self.chunks).map(along).collect()
    }

    /// The indices along `axis` that chunk number `chunk` holds, without its padding.
    pub fn extent(&self, axis: usize, chunk: usize) -> Range<usize> {
        chunk * self.chunks[axis]..self.shape[axis].min((chunk + 1) * self.chunks[axis])
    }

    /// The chunks along each axis of a stored object.
    pub fn chunks_per_object(&self) -> Vec<usize> {
        self.shards
            .as_ref()
            .unwrap_or(&self.chunks)
            .iter()
            .zip(&self.chunks)
            .map(|(shard, chunk)| shard / chunk)
            .collect()
    }

    /// The stored object that holds a chunk, and the chunk's slot in it.
    pub(crate) fn locate(&self, chunk: &[usize]) -> (Vec<usize>, usize) {
        let (mut object, mut slot) = (self.chunks_per_object(), 0);
        for (count, at) in object.iter_mut().zip(chunk) {
            (slot, *count) = (slot * *count + at % *count, at / *count);
        }
        (object, slot)
    }

    /// How its chunks are written under `compressor`.
    pub(super) fn encoding(&self, compressor: Compressor, dialect: Dialect) -> Encoding {
        let compressor = match (self.element, compressor) {
            (ElementType::Utf8, Compressor::Blosc { stream, .. }) => {
                Compressor::Blosc { stream, shuffle: Shuffle::None }
            }
            _ => compressor,
        };
        Encoding { compressor, item_size: self.element.size(), checksum: dialect != Dialect::V2 }
    }

    /// Its Zarr v3 metadata, without attributes.
    pub(super) fn to_json(&self, encoding: &Encoding, dialect: Dialect) -> Value {
        let little_endian = named("bytes", json!({"endian": "little"}));
        let (data_type, fill, first_codec) = match self.element {
            ElementType::Number(DataType::Bool) => (json!("bool"), json!(false), little_endian.clone()),
            ElementType::Number(data_type) => (json!(data_type.name()), json!(0), little_endian.clone()),
            ElementType::Utf8 => (json!("string"), json!(""), named("vlen-utf8", json!({}))),
            ElementType::Utf32(_) | ElementType::Bytes(_) => (
                named("fixed_length_utf32", json!({"length_bytes": self.element.size()})),
                json!(""),
                little_endian.clone(),
            ),
        };
        let checksum = json!({"name": "crc32c"});
        let mut codecs: Value =
            [Some(first_codec), compressor_json(encoding), Some(checksum.clone())].into_iter().flatten().collect();
        if self.shards.is_some() {
            let sharding = json!({
                "chunk_shape": self.chunks, "codecs": codecs, "index_codecs": [little_endian, checksum], "index_location": "end",
            });
            let identity = named("transpose", json!({"order": (0..self.shape.len()).collect::<Vec<_>>()}));
            codecs = (dialect == Dialect::V3WholeShards)
                .then_some(identity)
                .into_iter()
                .chain([named("sharding_indexed", sharding)])
                .collect();
        }
        let mut fields = json!({
            "zarr_format": 3, "node_type": "array", "shape": self.shape, "data_type": data_type, "fill_value": fill,
            "chunk_grid": named("regular", json!({"chunk_shape": self.shards.as_ref().unwrap_or(&self.chunks)})),
            "chunk_key_encoding": named("default", json!({"separator": "/"})),
            "codecs": codecs,
        });
        if let Some(names) = &self.dimension_names {
            fields["dimension_names"] = json!(names);
        }
        fields
    }

    /// Its `.zarray`. The fill value is null, as xarray would mask any other.
    pub(super) fn to_v2_json(&self, encoding: &Encoding) -> Value {
        let (dtype, filters) = match self.element {
            ElementType::Number(data_type) => (data_type.code().into(), Value::Null),
            ElementType::Utf8 => ("|O".into(), json!([{"id": "vlen-utf8"}])),
            ElementType::Utf32(width) | ElementType::Bytes(width) => (format!("<U{width}"), Value::Null),
        };
        let compressor = compressor_json(encoding).map(|mut codec| {
            let mut fields = super::attributes(codec["configuration"].take());
            fields.insert("id".into(), json!(codec["name"].as_str().map(|name| name.trim_start_matches("numcodecs."))));
            if let Compressor::Blosc { shuffle, .. } = encoding.compressor {
                fields.remove("typesize");
                fields.insert("shuffle".into(), json!(shuffle as u8));
            }
            fields
        });
        json!({"zarr_format": 2, "shape": self.shape, "chunks": self.chunks, "dtype": dtype, "fill_value": null, "order": "C", "filters": filters, "compressor": compressor})
    }
}

fn named(name: &str, configuration: Value) -> Value {
    json!({"name": name, "configuration": configuration})
}

fn compressor_json(encoding: &Encoding) -> Option<Value> {
    Some(match encoding.compressor {
        Compressor::None => return None,
        Compressor::Zstd => named("zstd", json!({"level": Compressor::ZSTD_LEVEL, "checksum": false})),
        Compressor::Gzip => named("gzip", json!({"level": Compressor::LEVEL})),
        Compressor::Zlib => named("numcodecs.zlib", json!({"level": Compressor::LEVEL})),
        Compressor::Lz4 => named("numcodecs.lz4", json!({"acceleration": 1})),
        Compressor::Blosc { stream, shuffle } => {
            let shuffle = match shuffle {
                Shuffle::None => "noshuffle",
                Shuffle::Bytes => "shuffle",
                Shuffle::Bits => "bitshuffle",
            };
            let (name, level) = match stream {
                Stream::Lz4 => ("lz4", Compressor::LEVEL),
                Stream::Zstd => ("zstd", Compressor::ZSTD_LEVEL),
                Stream::Zlib => ("zlib", Compressor::LEVEL),
                Stream::Other => ("blosclz", Compressor::LEVEL),
            };
            let size = encoding.item_size;
            named(
                "blosc",
                json!({"cname": name, "clevel": level, "shuffle": shuffle, "typesize": size, "blocksize": 0}),
            )
        }
    })
}
