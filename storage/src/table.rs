//! Tables: a group of one-dimensional arrays of one length, as CyteArc keeps its cells and features.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use cytearc_codecs::Compressor;
use cytearc_layout::DataType;
use serde_json::json;

use crate::io::join;
use crate::parallel::Workers;
use crate::zarr::{Appender, Array, ArraySpec, Attributes, ElementType, Group};
use crate::{Context, Draft, Error, Numbers, Result, Values, choices};

/// The start of the name of the array that marks a column's missing rows.
pub const MASK_PREFIX: &str = "__cytearc_missing__";
/// The longest text in a column, in characters. Every row is padded to its column's longest.
pub const MAX_TEXT: usize = 16_384;
/// The rows in a chunk of a column, and in each read of one.
pub const BAND_ROWS: usize = 100_000;
const MASK_ATTRIBUTE: &str = "missing_mask";
const CHUNK_BYTES: usize = 8 << 20;
/// About the most that writing one column holds.
const WRITER_BYTES: u64 = 32 << 20;

/// The ranges of [`BAND_ROWS`] rows in which a table of `rows` is streamed.
pub fn bands(rows: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Send {
    (0..rows).step_by(BAND_ROWS).map(move |start| start..rows.min(start + BAND_ROWS))
}

/// Some rows of a column.
#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    /// The values. Missing rows hold zero, false, NaN or an empty string.
    pub values: Values,
    /// Which rows are missing, if any can be.
    pub missing: Option<Vec<bool>>,
}

impl From<Values> for Column {
    fn from(values: Values) -> Self {
        Self { values, missing: None }
    }
}

/// A stored table.
#[derive(Clone)]
pub struct Table {
    /// The group that holds the columns.
    pub group: Group,
    rows: usize,
}

impl Table {
    /// Opens a table, which must have a column `ids`.
    pub fn open(group: Group) -> Result<Self> {
        Ok(Self { rows: group.array("ids")?.spec().shape.first().copied().unwrap_or(0), group })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The names of its columns, sorted.
    pub fn names(&self) -> Result<Vec<String>> {
        Ok(self.group.names()?.into_iter().filter(|name| !name.starts_with(MASK_PREFIX)).collect())
    }

    /// Opens a column for reading in parts.
    pub fn column(&self, name: &str) -> Result<ColumnSource> {
        let Some(array) = self.group.find_array(name)? else {
            let problem = format!("it has no column '{name}': choose from {}", choices(self.names()?));
            return Err(Error::invalid(self.group.place(), problem));
        };
        let mut attributes = array.attributes.clone();
        let mask =
            attributes.remove(MASK_ATTRIBUTE).map(|_| self.group.array(&format!("{MASK_PREFIX}{name}"))).transpose()?;
        if let Some(other) = [&array].into_iter().chain(&mask).find(|array| array.spec().shape != [self.rows]) {
            return Err(Error::damaged(other.place(), format!("it is not a column of {} rows", self.rows)));
        }
        [&array].into_iter().chain(&mask).for_each(|array| array.expect_rows(0..1));
        let flags = |mask: &Array, rows| Ok(mask.read_integers(rows)?.iter().map(|&flag| flag != 0).collect());
        let read = move |rows: Range<usize>| {
            // Whoever reads a whole band goes on to the next.
            let ahead = if rows.len() == BAND_ROWS { rows.start..rows.end + 2 * BAND_ROWS } else { 0..0 };
            [&array].into_iter().chain(&mask).for_each(|array| array.expect_rows(ahead.clone()));
            let missing = mask.as_ref().map(|mask| flags(mask, rows.clone())).transpose();
            missing.and_then(|missing| Ok(Column { values: array.read_rows(rows)?, missing }))
        };
        Ok(ColumnSource { attributes, ..ColumnSource::new(name, self.rows, read) })
    }

    /// Reads a whole column.
    pub fn read(&self, name: &str) -> Result<Column> {
        self.column(name)?.read_all()
    }
}

/// A named column that can be read in parts, from a store, a foreign file or memory.
#[derive(Clone)]
pub struct ColumnSource {
    /// Its name.
    pub name: String,
    /// Its attributes, such as the `levels` of a categorical.
    pub attributes: Attributes,
    rows: usize,
    read: Arc<dyn Fn(Range<usize>) -> Result<Column> + Send + Sync>,
}

impl ColumnSource {
    /// A column of `rows` rows, any range of which `read` returns.
    pub fn new(name: &str, rows: usize, read: impl Fn(Range<usize>) -> Result<Column> + Send + Sync + 'static) -> Self {
        Self { name: name.into(), attributes: Attributes::new(), rows, read: Arc::new(read) }
    }

    /// A column in memory.
    pub fn from_values(name: &str, column: impl Into<Column>) -> Self {
        let Column { values, missing } = column.into();
        Self::new(name, values.len(), move |rows| {
            Ok(Column {
                missing: missing.as_ref().map(|missing| missing[rows.clone()].to_vec()),
                values: values.slice(rows),
            })
        })
    }

    /// A column of text in memory.
    pub fn from_text<T: ToString>(name: &str, text: impl IntoIterator<Item = T>) -> Self {
        Self::from_values(name, Values::Text(text.into_iter().map(|value| value.to_string()).collect()))
    }

    /// The same values under another name, without attributes.
    pub fn renamed(&self, name: &str) -> Self {
        Self { name: name.into(), attributes: Attributes::new(), ..self.clone() }
    }

    /// The same values as text, with no missing rows and no attributes.
    pub fn as_text(&self) -> Self {
        let read = self.read.clone();
        Self::new(&self.name, self.rows, move |rows| Ok(Values::Text(read(rows)?.values.into_text()).into()))
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Reads some rows.
    pub fn read(&self, rows: Range<usize>) -> Result<Column> {
        (self.read)(rows)
    }

    /// Reads all rows.
    pub fn read_all(&self) -> Result<Column> {
        self.read(0..self.rows)
    }

    /// Writes it into the table at `table`.
    pub fn write(&self, draft: &Draft, table: &str, compressor: Compressor) -> Result<()> {
        let path = join(table, &self.name);
        let first = self.read(0..self.rows.min(BAND_ROWS))?;
        let each_band = |visit: &mut dyn FnMut(&Column) -> Result<()>| {
            visit(&first)?;
            bands(self.rows).skip(1).try_for_each(|rows| visit(&self.read(rows)?))
        };
        // The width of text and the need for a mask are known only after a first pass.
        let (mut width, mut masked) = (1, false);
        if first.missing.is_some() || first.values.data_type().is_none() {
            each_band(&mut |band| {
                masked |= band.missing.iter().flatten().any(|&missing| missing);
                if let Values::Text(text) = &band.values {
                    width = text.iter().fold(width, |width, value| width.max(value.chars().count()));
                }
                Ok(())
            })?;
        }
        if width > MAX_TEXT {
            let problem =
                format!("a value has {width} characters, and the limit is {MAX_TEXT}: shorten or drop the column");
            return Err(Error::invalid(draft.store().place(&path), problem));
        }
        let element = first.values.data_type().map_or(ElementType::Utf32(width), ElementType::Number);
        let mut values = column_appender(draft, &path, self.rows, element, compressor)?;
        let mask_name = format!("{MASK_PREFIX}{}", self.name);
        let flag = ElementType::Number(DataType::Bool);
        let mut mask = masked
            .then(|| column_appender(draft, &join(table, &mask_name), self.rows, flag, compressor))
            .transpose()?;
        each_band(&mut |band| {
            if let Some(mask) = &mut mask {
                let none = vec![false; band.values.len()];
                mask.push(&Values::Numbers(Numbers::from_bools(band.missing.as_ref().unwrap_or(&none))))?;
            }
            values.push(&band.values)
        })?;
        let mut attributes = self.attributes.clone();
        if let Some(mask) = mask {
            mask.finish(Attributes::new())?;
            attributes.insert(MASK_ATTRIBUTE.into(), json!(mask_name));
        }
        values.finish(attributes)
    }
}

/// Starts a one-dimensional array of `rows` rows, chunked as a column is.
pub(crate) fn column_appender(
    draft: &Draft,
    path: &str,
    rows: usize,
    element: ElementType,
    compressor: Compressor,
) -> Result<Appender> {
    // Halvings of a band, so that reading in bands decodes no chunk twice.
    let fitting = (0..).map(|halvings| BAND_ROWS >> halvings).find(|chunk| chunk * element.size() <= CHUNK_BYTES);
    Appender::new(draft, path, ArraySpec::new(&[rows], &[fitting.unwrap_or(1).min(rows)], element), compressor)
}

/// Writes columns of `rows` rows into the table at `table`, side by side.
pub fn write_columns(
    draft: &Draft,
    table: &str,
    rows: usize,
    columns: &[ColumnSource],
    compressor: Compressor,
    context: &Context,
) -> Result<()> {
    let mut names = HashSet::new();
    for column in columns {
        let name = &column.name;
        let problem = if column.rows != rows {
            format!("the column '{name}' has {} rows, and the table {rows}", column.rows)
        } else if !is_node_name(name) || name.starts_with(MASK_PREFIX) {
            format!("'{name}' cannot name a column: rename it")
        } else if !names.insert(name) {
            format!("two columns are named '{name}': rename one")
        } else {
            continue;
        };
        return Err(Error::invalid(draft.store().place(table), problem));
    }
    let each = WRITER_BYTES * rows.min(BAND_ROWS) as u64 / BAND_ROWS as u64;
    let workers = context.resources.workers_for(0, each, || format!("writing a table of {rows} rows"))?;
    Workers::new(workers).map(columns.iter(), |(), column| column.write(draft, table, compressor), |()| Ok(()))
}

/// Whether `name` can be the name of an array or a group, on a disk and to zarr-python.
pub fn is_node_name(name: &str) -> bool {
    const LONGEST: usize = 230;
    let reserved = ["", ".", "..", "zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"].contains(&name);
    !reserved && name.len() <= LONGEST && !name.contains(['/', '\\', '\0'])
}

/// The name and type of a column of results.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    /// Its name.
    pub name: String,
    /// The type of its numbers, or `None` for text.
    pub data_type: Option<DataType>,
}

impl Field {
    /// A column of text.
    pub fn text(name: &str) -> Self {
        Self { name: name.into(), data_type: None }
    }

    /// A column of numbers.
    pub fn number(name: &str, data_type: DataType) -> Self {
        Self { name: name.into(), data_type: Some(data_type) }
    }
}
