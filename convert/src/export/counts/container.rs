//! What HDF5 and Zarr have in common, so that AnnData is written once.

use std::ops::Range;

use cytearc_codecs::{Encoder, Encoding, elements_to_lane};
use cytearc_storage::table::BAND_ROWS;
use cytearc_storage::zarr::{ArraySpec, Attributes, ElementType, attributes};
use cytearc_storage::{DataType, Result, Values};
use libdeflater::{CompressionLvl, Compressor};
use serde_json::{Value, json};

/// About the most bytes in a chunk of a column or an embedding.
const CHUNK_BYTES: usize = 2 << 20;
/// Deflate's fastest level.
pub(super) const DEFLATE_LEVEL: u32 = 1;

/// An array that is cut only along its first axis.
pub(super) struct NewArray<'a> {
    pub path: &'a str,
    pub spec: ArraySpec,
    /// If there are any, its second axis is the fields of a record, which have these names.
    pub fields: &'a [String],
    pub attributes: Attributes,
}

pub(super) trait Container: Send {
    /// Adds a group, before anything in it. The root is `""`.
    fn group(&mut self, path: &str, attributes: Attributes) -> Result<()>;
    /// Starts an array, and returns its number and how its chunks are encoded.
    fn start(&mut self, array: NewArray) -> Result<(usize, Packing)>;
    /// The bytes of a chunk of that array's text, before they are encoded.
    fn text_bytes(&mut self, array: usize, text: &[String]) -> Result<Vec<u8>>;
    /// Adds the next encoded chunk of an array.
    fn put(&mut self, array: usize, chunk: Vec<u8>) -> Result<()>;
    /// Completes an array.
    fn end(&mut self, array: usize) -> Result<()>;
}

#[derive(Clone, Copy)]
pub(super) enum Packing {
    Plain,
    /// HDF5's shuffle of elements of this size, then deflate.
    Deflate(usize),
    Zarr(Encoding),
}

/// Encodes chunks, reusing its buffers.
#[derive(Default)]
pub(super) struct Packer {
    encoder: Encoder,
    deflater: Option<Compressor>,
    shuffled: Vec<u8>,
    out: Vec<u8>,
}

impl Packer {
    pub fn pack(&mut self, packing: Packing, raw: &[u8]) -> Result<Vec<u8>> {
        match packing {
            Packing::Plain => Ok(raw.into()),
            Packing::Zarr(encoding) => Ok(self.encoder.encode(&encoding, raw)?),
            Packing::Deflate(size) => {
                self.shuffled.resize(raw.len(), 0);
                for (lane, out) in self.shuffled.chunks_exact_mut(raw.len() / size).enumerate() {
                    elements_to_lane(raw, size, lane, out);
                }
                let deflater = self.deflater.get_or_insert_with(|| {
                    Compressor::new(CompressionLvl::new(DEFLATE_LEVEL as i32).unwrap_or_default())
                });
                self.out.resize(deflater.zlib_compress_bound(raw.len()), 0);
                let len =
                    deflater.zlib_compress(&self.shuffled, &mut self.out).expect("it has room for the worst case");
                Ok(self.out[..len].into())
            }
        }
    }
}

/// The attributes by which anndata knows an element, with `more`.
pub(crate) fn encoded(kind: &str, more: Value) -> Attributes {
    let is_first_version = ["anndata", "dict", "raw", "csr_matrix"].contains(&kind) || kind.starts_with("nullable");
    let mut all = attributes(
        json!({"encoding-type": kind, "encoding-version": if is_first_version { "0.1.0" } else { "0.2.0" }}),
    );
    all.extend(attributes(more));
    all
}

/// The chunks and the attributes of an array of numbers of this type, or of text.
pub(crate) fn plain_array(shape: &[usize], data_type: Option<DataType>) -> (ArraySpec, Attributes) {
    let kind = if data_type.is_some() { "array" } else { "string-array" };
    (by_rows(shape, data_type.map_or(ElementType::Utf8, ElementType::Number)), encoded(kind, json!({})))
}

/// Writes AnnData's simple elements.
impl dyn Container + '_ {
    pub(super) fn dict(&mut self, path: &str) -> Result<()> {
        self.group(path, encoded("dict", json!({})))
    }

    /// An array of this `shape`, any rows of which `read` returns.
    pub(super) fn array(
        &mut self,
        path: &str,
        shape: &[usize],
        read: impl Fn(Range<usize>) -> Result<Values>,
    ) -> Result<()> {
        let (spec, attributes) = plain_array(shape, read(0..0)?.data_type());
        self.write(NewArray { path, spec, fields: &[], attributes }, read)
    }

    pub(super) fn values(&mut self, path: &str, values: &Values) -> Result<()> {
        self.array(path, &[values.len()], |rows| Ok(values.slice(rows)))
    }

    /// A dictionary of text, numbers, booleans and dictionaries.
    pub(super) fn scalars(&mut self, path: &str, value: &Value) -> Result<()> {
        let scalar = match value {
            Value::Object(members) => {
                self.dict(path)?;
                return members.iter().try_for_each(|(name, value)| self.scalars(&format!("{path}/{name}"), value));
            }
            Value::String(text) => Values::Text(vec![text.clone()]),
            Value::Bool(flag) => Values::Numbers(cytearc_storage::Numbers::from_bools(&[*flag])),
            other => other
                .as_i64()
                .map_or_else(|| vec![other.as_f64().unwrap_or(f64::NAN)].into(), |whole| vec![whole].into()),
        };
        let element = scalar.data_type().map_or(ElementType::Utf8, ElementType::Number);
        let attributes = encoded(if element == ElementType::Utf8 { "string" } else { "numeric-scalar" }, json!({}));
        self.write(NewArray { path, spec: by_rows(&[], element), fields: &[], attributes }, |_| Ok(scalar.clone()))
    }

    pub(super) fn write(&mut self, array: NewArray, read: impl Fn(Range<usize>) -> Result<Values>) -> Result<()> {
        let (spec, mut packer) = (array.spec.clone(), Packer::default());
        let (rows, step) = (spec.shape.first().copied().unwrap_or(1), spec.chunks.first().copied().unwrap_or(1));
        let (array, packing) = self.start(array)?;
        for first in (0..rows).step_by(step) {
            let raw = match read(first..rows.min(first + step))? {
                Values::Numbers(numbers) => {
                    let mut bytes = numbers.bytes().to_vec();
                    bytes.resize(spec.chunk_len() * spec.element.size(), 0);
                    bytes
                }
                Values::Text(mut text) => {
                    text.resize(spec.chunk_len(), String::new());
                    self.text_bytes(array, &text)?
                }
            };
            self.put(array, packer.pack(packing, &raw)?)?;
        }
        self.end(array)
    }
}

/// Chunks of whole rows, which divide the bands in which tables are stored.
pub(crate) fn by_rows(shape: &[usize], element: ElementType) -> ArraySpec {
    let mut chunks = shape.to_vec();
    if let [rows, rest @ ..] = &mut chunks[..] {
        let row_bytes = rest.iter().product::<usize>() * element.size().max(16);
        let fitting = (0..).map(|halvings| BAND_ROWS >> halvings).find(|rows| rows * row_bytes <= CHUNK_BYTES);
        *rows = fitting.unwrap_or(1).min(*rows);
    }
    ArraySpec::new(shape, &chunks, element)
}
