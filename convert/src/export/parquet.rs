use std::fs::File;
use std::io;
use std::sync::Arc;

use cytearc_storage::Values;
use cytearc_storage::table::Field;
use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical};
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use super::Format;

/// The values in a row group, unless that leaves too many groups.
const GROUP_VALUES: u64 = 1 << 19;
/// About what the writer keeps for its footer about each column of each row group.
const FOOTER_BYTES: u64 = 900;
/// About what it keeps for each column, besides two copies of its name.
const COLUMN_BYTES: u64 = 400;
/// About the memory of a short text.
const TEXT_BYTES: u64 = 64;

/// Parquet, with text, 64-bit integers and doubles.
pub(super) struct Parquet {
    out: SerializedFileWriter<File>,
    /// The rows of the next group.
    columns: Vec<Column>,
    rows: usize,
    group_rows: usize,
}

enum Column {
    Text(Vec<ByteArray>),
    Floats(Vec<f64>),
    Integers(Vec<i64>),
}

/// The rows in each group of a table. Small groups make a large footer, and the two are least when they are equal.
fn group_rows(fields: &[Field], rows: u64) -> u64 {
    let balanced = rows.saturating_mul(FOOTER_BYTES / 8).isqrt();
    (GROUP_VALUES / fields.len().max(1) as u64).max(balanced).min(rows).max(1)
}

impl Parquet {
    /// The memory that writing up to `rows` rows takes.
    pub fn bytes(fields: &[Field], rows: u64) -> u64 {
        let group = group_rows(fields, rows);
        let column = |field: &Field| {
            let values = group * if field.data_type.is_some() { 8 } else { TEXT_BYTES };
            COLUMN_BYTES + 2 * field.name.len() as u64 + values + rows.div_ceil(group) * FOOTER_BYTES
        };
        fields.iter().map(column).sum()
    }

    pub fn new(file: File, fields: &[Field], rows: u64) -> io::Result<Self> {
        let column = |field: &Field| {
            let (physical, logical) = match field.data_type {
                None => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
                Some(data_type) if data_type.is_float() => (Physical::DOUBLE, None),
                Some(_) => (Physical::INT64, None),
            };
            Type::primitive_type_builder(&field.name, physical)
                .with_logical_type(logical)
                .with_repetition(Repetition::REQUIRED)
                .build()
                .map(Arc::new)
        };
        let schema = Type::group_type_builder("schema")
            .with_fields(fields.iter().map(column).collect::<Result<_, _>>()?)
            .build()?;
        // An index of pages would be held to the end too, and a column of a group has only a few.
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .build();
        let group_rows = group_rows(fields, rows) as usize;
        let empty = |field: &Field| match field.data_type {
            None => Column::Text(Vec::with_capacity(group_rows)),
            Some(data_type) if data_type.is_float() => Column::Floats(Vec::with_capacity(group_rows)),
            Some(_) => Column::Integers(Vec::with_capacity(group_rows)),
        };
        Ok(Self {
            out: SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))?,
            columns: fields.iter().map(empty).collect(),
            rows: 0,
            group_rows,
        })
    }

    fn write_group(&mut self) -> io::Result<()> {
        let mut group = self.out.next_row_group()?;
        for column in &mut self.columns {
            let mut out = group.next_column()?.expect("the schema has every column");
            match column {
                Column::Text(text) => out.typed::<ByteArrayType>().write_batch(text.drain(..).as_slice(), None, None),
                Column::Floats(floats) => {
                    out.typed::<DoubleType>().write_batch(floats.drain(..).as_slice(), None, None)
                }
                Column::Integers(whole) => out.typed::<Int64Type>().write_batch(whole.drain(..).as_slice(), None, None),
            }?;
            out.close()?;
        }
        self.rows = 0;
        Ok(group.close().map(drop)?)
    }
}

impl Format for Parquet {
    fn push(&mut self, columns: &[Values]) -> io::Result<()> {
        let mut rest = 0..columns.first().map_or(0, Values::len);
        while !rest.is_empty() {
            let rows = rest.start..rest.end.min(rest.start + self.group_rows - self.rows);
            for (column, values) in self.columns.iter_mut().zip(columns) {
                match (column, values.slice(rows.clone())) {
                    (Column::Text(own), Values::Text(text)) => {
                        own.extend(text.into_iter().map(|text| text.into_bytes().into()))
                    }
                    (Column::Floats(own), Values::Numbers(numbers)) => own.extend(numbers.to_f64()),
                    (Column::Integers(own), Values::Numbers(numbers)) => own.extend(numbers.to_i64()),
                    _ => return Err(io::Error::other("a column is not of its field's type")),
                }
            }
            (self.rows, rest.start) = (self.rows + rows.len(), rows.end);
            if self.rows == self.group_rows {
                self.write_group()?;
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        if self.rows > 0 {
            self.write_group()?;
        }
        Ok(self.out.close().map(drop)?)
    }
}
