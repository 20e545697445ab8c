//! Columns as one of AnnData's data frames.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use cytearc_storage::table::{Column, ColumnSource, bands};
use cytearc_storage::zarr::Attributes;
use cytearc_storage::{DataType, Numbers, Result, Values};
use serde_json::{Value, json};

use super::container::{Container, encoded};
use super::make_way;
use crate::counts::with_missing;
use crate::reshape::{as_labels, missing_rows};

pub(crate) const INDEX: &str = "_index";
/// Text with more distinct values, or with more bytes in them, is not made a categorical.
const MOST_CATEGORIES: usize = i16::MAX as usize;
const MOST_CATEGORY_BYTES: usize = 4 << 20;

/// Where the parts of a column go.
pub(crate) trait ColumnSink {
    fn add_group(&mut self, path: &str, attributes: Attributes) -> Result<()>;
    fn add_categories(&mut self, path: &str, categories: &Values) -> Result<()>;
    /// Adds an array with an element for each row of the frame.
    fn add_rows(&mut self, path: &str, rows: usize, read: &dyn Fn(Range<usize>) -> Result<Values>) -> Result<()>;
}

impl ColumnSink for &mut dyn Container {
    fn add_group(&mut self, path: &str, attributes: Attributes) -> Result<()> {
        self.group(path, attributes)
    }

    fn add_categories(&mut self, path: &str, categories: &Values) -> Result<()> {
        self.values(path, categories)
    }

    fn add_rows(&mut self, path: &str, rows: usize, read: &dyn Fn(Range<usize>) -> Result<Values>) -> Result<()> {
        self.array(path, &[rows], read)
    }
}

/// The attributes of a frame of this index and these other columns.
pub(crate) fn described(index: &str, columns: &[ColumnSource]) -> Attributes {
    let names: Vec<&str> = columns.iter().map(|column| &column.name[..]).collect();
    encoded("dataframe", json!({"_index": index, "column-order": names}))
}

/// Writes `columns`, of which the first is the index.
pub(super) fn write(mut container: &mut dyn Container, path: &str, mut columns: Vec<ColumnSource>) -> Result<()> {
    let index = columns.remove(0).as_text();
    make_way(&mut columns, INDEX);
    container.group(path, described(INDEX, &columns))?;
    container.array(&format!("{path}/{INDEX}"), &[index.rows()], |rows| Ok(index.read(rows)?.values))?;
    columns.iter().try_for_each(|column| write_column(&mut container, &format!("{path}/{}", column.name), column))
}

pub(crate) fn write_column(sink: &mut dyn ColumnSink, path: &str, column: &ColumnSource) -> Result<()> {
    let (len, empty) = (column.rows(), column.read(0..0)?);
    let data_type = empty.values.data_type();
    if let Some((categories, ordered)) = categories(column, data_type)? {
        let labels = as_labels(categories.clone().into()).values.into_text();
        let codes: HashMap<String, i16> = labels.into_iter().zip(0..=i16::MAX).collect();
        sink.add_group(path, encoded("categorical", json!({"ordered": ordered})))?;
        sink.add_categories(&format!("{path}/categories"), &categories)?;
        return sink.add_rows(&format!("{path}/codes"), len, &|rows| {
            let code = |label: Option<String>| label.and_then(|label| codes.get(&label).copied()).unwrap_or(-1);
            Ok(labels_of(column.read(rows)?).map(code).collect::<Vec<i16>>().into())
        });
    }
    let values = |rows| {
        let band = column.read(rows)?;
        let present: Vec<_> = missing_rows(&band).into_iter().map(|missing| (!missing).then_some(0)).collect();
        Ok(with_missing(band.values, &present).values)
    };
    let mut any_missing = false;
    for rows in bands(column.rows()).filter(|_| empty.missing.is_some()) {
        any_missing = any_missing || column.read(rows)?.missing.is_some_and(|missing| missing.contains(&true));
    }
    let kind = match data_type {
        _ if !any_missing || data_type.is_some_and(DataType::is_float) => return sink.add_rows(path, len, &values),
        Some(DataType::Bool) => "nullable-boolean",
        Some(_) => "nullable-integer",
        None => "nullable-string-array",
    };
    sink.add_group(path, encoded(kind, json!({})))?;
    sink.add_rows(&format!("{path}/values"), len, &values)?;
    sink.add_rows(&format!("{path}/mask"), len, &|rows| {
        Ok(Values::Numbers(Numbers::from_bools(&missing_rows(&column.read(rows)?))))
    })
}

pub(crate) fn labels_of(band: Column) -> impl Iterator<Item = Option<String>> {
    let Column { values, missing } = as_labels(band);
    values.into_text().into_iter().zip(missing.unwrap_or_default()).map(|(label, missing)| (!missing).then_some(label))
}

/// The categories of a column, and whether they are ordered: its levels if they cover it, else the
/// distinct values of text that repeats, as anndata would make them.
pub(crate) fn categories(column: &ColumnSource, data_type: Option<DataType>) -> Result<Option<(Values, bool)>> {
    let levels = column.attributes.get("levels").and_then(|levels| typed_levels(levels.as_array()?, data_type));
    if levels.is_none() && data_type.is_some() {
        return Ok(None);
    }
    let (mut distinct, mut bytes) = (HashSet::new(), 0);
    for rows in bands(column.rows()) {
        for label in labels_of(column.read(rows)?).flatten() {
            bytes += if distinct.contains(&label) { 0 } else { label.len() };
            distinct.insert(label);
            if distinct.len() > MOST_CATEGORIES || bytes > MOST_CATEGORY_BYTES {
                return Ok(None);
            }
        }
    }
    let covers = |levels: &Values| {
        let listed: HashSet<String> = labels_of(levels.clone().into()).flatten().collect();
        listed.len() == levels.len() && listed.len() <= MOST_CATEGORIES && distinct.is_subset(&listed)
    };
    if let Some(levels) = levels.filter(covers) {
        return Ok(Some((levels, column.attributes.get("ordered").is_some_and(|ordered| *ordered == true))));
    }
    let mut labels: Vec<String> = distinct.into_iter().collect();
    labels.sort_by_cached_key(|label| (natural_key(label), label.clone()));
    Ok((data_type.is_none() && labels.len() < column.rows()).then_some((Values::Text(labels), false)))
}

fn typed_levels(levels: &[Value], data_type: Option<DataType>) -> Option<Values> {
    fn all<T>(levels: &[Value], read: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
        levels.iter().map(read).collect()
    }
    Some(match data_type {
        None => Values::Text(all(levels, |level| level.as_str().map(String::from))?),
        Some(DataType::Bool) => Values::Numbers(Numbers::from_bools(&all(levels, Value::as_bool)?)),
        Some(own) if own.is_float() => Values::Numbers(Numbers::from_slice(&all(levels, Value::as_f64)?).cast(own)),
        Some(own) => Values::Numbers(Numbers::from_slice(&all(levels, Value::as_i64)?).cast(own)),
    })
}

/// What sorts `c2` before `c10`.
fn natural_key(label: &str) -> Vec<u8> {
    let runs = label.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
    let padding = |run: &[u8]| vec![b'0'; if run[0].is_ascii_digit() { 20usize.saturating_sub(run.len()) } else { 0 }];
    runs.flat_map(|run| [&padding(run), run].concat()).collect()
}
