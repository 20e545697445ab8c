use std::ops::Range;

use cytearc_codecs::Compressor;
use cytearc_layout::DataType;
use serde_json::Value;

use super::Identity;
use crate::table::ColumnSource;
use crate::zarr::{Appender, ArraySpec, Attributes, ElementType, Group, attributes};
use crate::{Draft, Element, Error, Numbers, Result, Values};

/// About the decoded bytes in a chunk, which holds whole rows.
const CHUNK_BYTES: usize = 1 << 20;
const COMPRESSOR: Compressor = Compressor::BLOSC_LZ4;
const SUMMARY: &str = "summary";

/// A result that is being written.
pub struct NewResult {
    draft: Draft,
    /// Whatever small facts go with the arrays, as a JSON object.
    pub summary: Value,
}

impl NewResult {
    /// The memory that writing or reading one array takes beside its values.
    pub const MEMORY: u64 = crate::zarr::ArrayWriter::MEMORY + 4 * CHUNK_BYTES as u64;

    pub(super) fn new(draft: Draft) -> Self {
        Self { draft, summary: Attributes::new().into() }
    }

    /// Adds an array of numbers, given in C order.
    pub fn numbers<T: Element>(&mut self, name: &str, shape: &[usize], values: &[T]) -> Result<()> {
        self.write(name, shape, T::DATA_TYPE, bytemuck::cast_slice(values))
    }

    /// Adds a vector of booleans.
    pub fn flags(&mut self, name: &str, values: &[bool]) -> Result<()> {
        self.write(name, &[values.len()], DataType::Bool, bytemuck::cast_slice(values))
    }

    /// Adds a column, such as one of text, under its own name.
    pub fn column(&mut self, column: &ColumnSource) -> Result<()> {
        column.write(&self.draft, "", COMPRESSOR)
    }

    fn write(&self, name: &str, shape: &[usize], data_type: DataType, bytes: &[u8]) -> Result<()> {
        let row_bytes = shape[1..].iter().product::<usize>() * data_type.size();
        assert_eq!(bytes.len(), shape[0] * row_bytes, "'{name}' does not have the shape {shape:?}");
        let mut chunks = shape.to_vec();
        chunks[0] = (CHUNK_BYTES / row_bytes.max(1)).min(shape[0]).max(1);
        let spec = ArraySpec::new(shape, &chunks, ElementType::Number(data_type));
        let mut appender = Appender::new(&self.draft, name, spec, COMPRESSOR)?;
        for band in bytes.chunks(chunks[0] * row_bytes) {
            appender.push(&Values::Numbers(Numbers::from_bytes(data_type, band)))?;
        }
        appender.finish(Attributes::new())
    }

    pub(super) fn commit(self, identity: &Identity) -> Result<()> {
        let mut fields = attributes(identity.fields().clone());
        fields.insert(SUMMARY.into(), self.summary);
        self.draft.commit(fields)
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
        self.read(name, rows, T::DATA_TYPE, |values, band| values.extend_from_slice(band.as_slice()))
    }

    /// Reads a vector of booleans.
    pub fn flags(&self, name: &str) -> Result<Vec<bool>> {
        let rows = 0..self.shape(name)?[0];
        self.read(name, rows, DataType::Bool, |values, band| values.extend(band.bytes().iter().map(|&flag| flag != 0)))
    }

    /// Goes chunk by chunk, so that the values are never held twice.
    fn read<T>(
        &self,
        name: &str,
        rows: Range<usize>,
        data_type: DataType,
        append: impl Fn(&mut Vec<T>, &Numbers),
    ) -> Result<Vec<T>> {
        let array = self.group.array(name)?;
        let spec = array.spec();
        if spec.element.data_type() != Some(data_type) || spec.shape.is_empty() {
            return Err(Error::damaged(array.place(), format!("it is not an array of {data_type}")));
        }
        let mut values = Vec::with_capacity(rows.len() * spec.shape[1..].iter().product::<usize>());
        let mut start = rows.start;
        while start < rows.end {
            let end = rows.end.min((start + 1).next_multiple_of(spec.chunks[0]));
            if let Values::Numbers(band) = array.read_rows(start..end)? {
                append(&mut values, &band);
            }
            start = end;
        }
        Ok(values)
    }
}
