//! Rows of several inputs, one after another, in a type that holds them all.

use std::ops::Range;
use std::sync::Arc;

use cytearc_storage::table::{Column, ColumnSource};
use cytearc_storage::zarr::{Attributes, attributes};
use cytearc_storage::{DataType, Result, Values};
use serde_json::{Value, json};

use crate::counts::with_missing;

/// Where each input's rows start, and then their number.
#[derive(Clone)]
pub(crate) struct Stack(Arc<[usize]>);

impl Stack {
    pub fn new(lengths: impl Iterator<Item = usize>) -> Self {
        let ends = lengths.scan(0, |total, len| {
            *total += len;
            Some(*total)
        });
        Self(std::iter::once(0).chain(ends).collect())
    }

    pub fn rows(&self) -> usize {
        self.0[self.0.len() - 1]
    }

    pub fn span(&self, part: usize) -> Range<usize> {
        self.0[part]..self.0[part + 1]
    }

    /// The input that holds `row`, or the last one for the end.
    pub fn part_of(&self, row: usize) -> usize {
        self.0[1..self.0.len() - 1].partition_point(|&start| start <= row)
    }

    /// Each input that holds any of `rows`, with its own numbers for them.
    pub fn parts(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (first, end) = (rows.start, rows.end);
        let own =
            move |part: usize| (part, first.max(self.0[part]) - self.0[part]..end.min(self.0[part + 1]) - self.0[part]);
        (self.part_of(first)..self.0.len() - 1).take_while(move |&part| self.0[part] < end).map(own)
    }

    /// One column from each input's own. It is missing for the rows of an input that has none.
    pub fn column(&self, name: &str, parts: Vec<Option<ColumnSource>>) -> Result<ColumnSource> {
        let (data_type, attributes) = common_form(parts.iter().flatten())?;
        let stack = self.clone();
        let mut column = ColumnSource::new(name, self.rows(), move |rows| {
            let (mut values, mut present) = (Values::blank(data_type, rows.len()), Vec::new());
            for (part, own) in stack.parts(rows) {
                if let Some(column) = &parts[part] {
                    let Column { values: part, missing } = cast_column(column.read(own.clone())?, data_type);
                    values.copy_from(&part, 0..own.len(), present.len());
                    present.extend(
                        (0..own.len()).map(|row| missing.as_ref().is_none_or(|gone| !gone[row]).then_some(row)),
                    );
                } else {
                    present.extend(own.map(|_| None));
                }
            }
            Ok(with_missing(values, &present))
        });
        column.attributes = attributes;
        Ok(column)
    }
}

/// The type that holds the values of all these columns, or `None` for text, and the attributes that suit them all.
pub(crate) fn common_form<'a>(
    columns: impl Iterator<Item = &'a ColumnSource> + Clone,
) -> Result<(Option<DataType>, Attributes)> {
    let types: Vec<_> = columns.clone().map(|own| Ok(own.read(0..0)?.values.data_type())).collect::<Result<_>>()?;
    let data_type = types.iter().copied().reduce(|one, other| Some(wider(one?, other?))).flatten();
    let all: Vec<&Attributes> = columns.map(|column| &column.attributes).collect();
    let levels: Option<Vec<_>> = all.iter().map(|own| own.get("levels")?.as_array()).collect();
    let kind = |data_type: &Option<DataType>| data_type.map(|own| (own == DataType::Bool, own.is_float()));
    let attributes = match levels {
        _ if types.iter().any(|own| kind(own) != kind(&data_type)) => Attributes::new(),
        _ if all.iter().all(|own| *own == all[0]) => all[0].clone(),
        Some(levels) => {
            let mut seen = std::collections::HashSet::new();
            let union: Vec<&Value> = levels.iter().copied().flatten().filter(|level| seen.insert(*level)).collect();
            let is_ordered = |own: &&Attributes| own.get("ordered").is_some_and(|ordered| *ordered == true);
            let ordered = all.iter().all(is_ordered) && levels.iter().all(|own| *own == levels[0]);
            attributes(if union.len() <= 10_000 { json!({"levels": union, "ordered": ordered}) } else { json!({}) })
        }
        None => Attributes::new(),
    };
    Ok((data_type, attributes))
}

/// The narrowest type that holds the values of both, or else `float64`, as in NumPy.
pub(crate) fn wider(one: DataType, other: DataType) -> DataType {
    use DataType::*;
    let holds = |wide: DataType, own: DataType| match own {
        _ if own == Bool || own == wide => true,
        _ if wide.is_float() => wide.size() > own.size(),
        _ => wide != Bool && !own.is_float() && (own.is_unsigned() || wide.is_signed()) && wide.size() > own.size(),
    };
    let types = [one, other, U16, I16, U32, I32, U64, I64, F32, F64];
    types.into_iter().find(|&wide| holds(wide, one) && holds(wide, other)).unwrap_or(F64)
}

pub(super) fn cast_column(column: Column, data_type: Option<DataType>) -> Column {
    match (column.values, data_type) {
        (Values::Numbers(numbers), Some(data_type)) => {
            Column { values: Values::Numbers(numbers.cast(data_type)), missing: column.missing }
        }
        (values, _) => crate::reshape::as_labels(Column { values, missing: column.missing }),
    }
}

#[cfg(test)]
mod tests {
    use cytearc_storage::DataType::*;

    use super::*;

    #[test]
    fn types_widen_as_in_numpy() {
        for (one, other, wide) in [
            (U8, U16, U16),
            (U8, I8, I16),
            (U16, I8, I32),
            (U32, I32, I64),
            (U8, I32, I32),
            (U64, I8, F64),
            (U16, F32, F32),
            (U32, F32, F64),
            (I64, F16, F64),
            (Bool, U8, U8),
            (Bool, Bool, Bool),
        ] {
            assert_eq!([wider(one, other), wider(other, one)], [wide; 2]);
        }
    }
}
