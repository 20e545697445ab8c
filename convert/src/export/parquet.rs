use std::fs::File;
use std::io;
use std::sync::Arc;

use cytearc_storage::Values;
use cytearc_storage::table::Field;
use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical};
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use super::Format;

/// About the values in a row group.
const GROUP_VALUES: usize = 1 << 19;

/// Parquet, with text, 64-bit integers and doubles.
pub(super) struct Parquet {
    out: SerializedFileWriter<File>,
    batches: Vec<Vec<Values>>,
    values: usize,
}

impl Parquet {
    pub fn new(file: File, fields: &[Field]) -> io::Result<Self> {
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
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(Self {
            out: SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))?,
            batches: Vec::new(),
            values: 0,
        })
    }

    fn write_group(&mut self) -> io::Result<()> {
        let (mut group, mut at) = (self.out.next_row_group()?, 0);
        while let Some(mut column) = group.next_column()? {
            for batch in &self.batches {
                match &batch[at] {
                    Values::Text(text) => {
                        let text: Vec<ByteArray> = text.iter().map(|text| text.as_str().into()).collect();
                        column.typed::<ByteArrayType>().write_batch(&text, None, None)
                    }
                    Values::Numbers(numbers) if numbers.data_type().is_float() => {
                        column.typed::<DoubleType>().write_batch(&numbers.to_f64(), None, None)
                    }
                    Values::Numbers(numbers) => column.typed::<Int64Type>().write_batch(&numbers.to_i64(), None, None),
                }?;
            }
            column.close()?;
            at += 1;
        }
        group.close()?;
        (self.batches, self.values) = (Vec::new(), 0);
        Ok(())
    }
}

impl Format for Parquet {
    fn push(&mut self, columns: &[Values]) -> io::Result<()> {
        self.values += columns.iter().map(Values::len).sum::<usize>();
        self.batches.push(columns.into());
        if self.values >= GROUP_VALUES || self.batches.len() * columns.len() >= 2048 {
            self.write_group()
        } else {
            Ok(())
        }
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        if self.values > 0 {
            self.write_group()?;
        }
        Ok(self.out.close().map(drop)?)
    }
}
