use std::ops::Range;

use cytearc_codecs::{Compressor, Decoder};
use cytearc_layout::DataType;
use serde_json::Value;

use super::Identity;
use crate::table::ColumnSource;
use crate::zarr::{Appender, ArraySpec, Attributes, ElementType, Group, attributes};
use crate::{Draft, Element, Error, Numbers, Result, Values};

/// About the decoded bytes in a chunk, which holds whole rows.
const CHUNK_BYTES: usize = 1 << 20;
const COMPRESSOR: Compressor = Compressor::BLOSC_LZ4;
const DENSE_ROW_BYTES: usize = 512;
const SUMMARY: &str = "summary";

/// A result that is being written.
pub struct NewResult {
    draft: Draft,
    /// Whatever small facts go with the arrays, as a JSON object.
    pub summary: Value,
}

impl NewResult {
    pub(super) fn new(draft: Draft) -> Self {
        Self { draft, summary: Attributes::new().into() }
    }

    /// Adds an array of numbers, given in C order.
    pub fn numbers<T: Element>(&mut self, name: &str, shape: &[usize], values: &[T]) -> Result<()> {
        self.write(name, shape, T::DATA_TYPE, values)
    }

    /// Adds a vector of booleans.
    pub fn flags(&mut self, name: &str, values: &[bool]) -> Result<()> {
        self.write(name, &[values.len()], DataType::Bool, bytemuck::cast_slice::<_, u8>(values))
    }

    /// Adds a column, such as one of text, under its own name.
    pub fn column(&mut self, column: &ColumnSource) -> Result<()> {
        column.write(&self.draft, "", COMPRESSOR)
    }

    fn write<T: Element>(&self, name: &str, shape: &[usize], data_type: DataType, values: &[T]) -> Result<()> {
        assert_eq!(values.len(), shape.iter().product::<usize>(), "'{name}' does not have the shape {shape:?}");
        let mut array = self.growing(name, shape, data_type)?;
        array.push(values).and_then(|()| array.finish())
    }

    /// Starts an array whose rows come in parts. The first of `shape` is the most that will.
    pub fn growing(&self, name: &str, shape: &[usize], data_type: DataType) -> Result<GrowingArray> {
        let row_bytes = shape[1..].iter().product::<usize>() * data_type.size();
        let mut chunks = shape.to_vec();
        chunks[0] = (CHUNK_BYTES / row_bytes.max(1)).min(shape[0]).max(1);
        let spec = ArraySpec::new(shape, &chunks, ElementType::Number(data_type));
        // Coordinates and graphs hardly shrink, and later stages read them again and again.
        let is_dense = data_type.size() == 4 && (8..=DENSE_ROW_BYTES).contains(&row_bytes);
        let appender = Appender::new(&self.draft, name, spec, if is_dense { Compressor::None } else { COMPRESSOR })?;
        Ok(GrowingArray { appender, data_type, chunk_bytes: chunks[0] * row_bytes })
    }

    pub(super) fn commit(self, identity: &Identity) -> Result<()> {
        let mut fields = attributes(identity.fields().clone());
        fields.insert(SUMMARY.into(), self.summary);
        self.draft.commit(fields)
    }
}

/// An array of a [`NewResult`] that is written some rows at a time.
pub struct GrowingArray {
    appender: Appender,
    data_type: DataType,
    chunk_bytes: usize,
}

impl GrowingArray {
    /// About the memory that one with rows of this size holds between two calls.
    pub fn bytes(row_bytes: usize) -> u64 {
        2 * row_bytes.max(CHUNK_BYTES) as u64
    }

    /// Adds whole rows.
    pub fn push<T: Element>(&mut self, rows: &[T]) -> Result<()> {
        for band in bytemuck::cast_slice::<T, u8>(rows).chunks(self.chunk_bytes) {
            self.appender.push(&Values::Numbers(Numbers::from_bytes(self.data_type, band)))?;
        }
        self.appender.flush()
    }

    /// Completes it.
    pub fn finish(self) -> Result<()> {
        self.appender.finish(Attributes::new())
    }
}

/// A finished result.
#[derive(Clone)]
pub struct Stored {
    /// Its name, by which later results refer to it.
    pub id: String,
    /// Its arrays. The attributes hold its identity and its summary.
    pub group: Group,
}

impl Stored {
    /// The operation that made it.
    pub fn operation(&self) -> &str {
        self.group.attributes.get("operation").and_then(Value::as_str).unwrap_or_default()
    }

    /// That operation's parameters.
    pub fn parameters(&self) -> &Value {
        self.group.attributes.get("parameters").unwrap_or(&Value::Null)
    }

    /// The id of its input in this role, if it has one.
    pub fn input(&self, role: &str) -> Option<&str> {
        self.group.attributes.get("inputs")?.get(role)?.as_str()
    }

    /// The facts that went with its arrays.
    pub fn summary(&self) -> &Value {
        self.group.attributes.get(SUMMARY).unwrap_or(&Value::Null)
    }

    /// The rows of one of its arrays, and the elements in each.
    pub fn shape(&self, name: &str) -> Result<[usize; 2]> {
        let array = self.group.array(name)?;
        let shape = &array.spec().shape;
        Ok([shape.first().copied().unwrap_or(1), shape.iter().skip(1).product()])
    }

    /// Reads an array of numbers, in C order.
    pub fn numbers<T: Element>(&self, name: &str) -> Result<Vec<T>> {
        self.rows(name, 0..self.shape(name)?[0])
    }

    /// Reads some rows of an array of numbers.
    pub fn rows<T: Element>(&self, name: &str, rows: Range<usize>) -> Result<Vec<T>> {
        self.read(name, rows, T::DATA_TYPE, |values, bytes| {
            values.extend(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>))
        })
    }

    /// Reads a vector of booleans.
    pub fn flags(&self, name: &str) -> Result<Vec<bool>> {
        let rows = 0..self.shape(name)?[0];
        self.read(name, rows, DataType::Bool, |values, bytes| values.extend(bytes.iter().map(|&flag| flag != 0)))
    }

    /// Goes chunk by chunk, so that the values are never held twice.
    fn read<T>(
        &self,
        name: &str,
        rows: Range<usize>,
        data_type: DataType,
        append: impl Fn(&mut Vec<T>, &[u8]),
    ) -> Result<Vec<T>> {
        let array = self.group.array(name)?;
        let spec = array.spec();
        if spec.element.data_type() != Some(data_type) || spec.shape.is_empty() || spec.chunks[1..] != spec.shape[1..] {
            return Err(Error::damaged(
                array.place(),
                format!("it is not an array of {data_type} in chunks of whole rows"),
            ));
        }
        let mut values = Vec::with_capacity(rows.len() * spec.shape[1..].iter().product::<usize>());
        let (mut region, row_bytes, mut decoder) =
            (spec.all(), spec.chunk_bytes() / spec.chunks[0], Decoder::default());
        region[0] = rows.clone();
        let plain = array.encoding().filter(|encoding| encoding.compressor == Compressor::None);
        for chunk in array.stream_region(&region)? {
            let (chunk, decoded) = (chunk?, &mut Values::Text(Vec::new()));
            let bytes = match plain.zip(chunk.bytes.as_ref()) {
                Some((encoding, bytes)) => encoding.payload(bytes).map_err(|error| array.damaged(&chunk.at, error))?,
                None => {
                    *decoded = array.decode(&mut decoder, &chunk)?;
                    if let Values::Numbers(numbers) = decoded { numbers.bytes() } else { &[] }
                }
            };
            let held = spec.extent(0, chunk.at[0]);
            let wanted = (rows.start.max(held.start) - held.start) * row_bytes
                ..(rows.end.min(held.end) - held.start) * row_bytes;
            append(&mut values, bytes.get(wanted).ok_or_else(|| array.damaged(&chunk.at, "it is too short"))?);
        }
        Ok(values)
    }
}
