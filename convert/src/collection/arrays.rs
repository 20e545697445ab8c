//! Groups, tables and dense arrays, written to every dataset.

use std::ops::Range;

use cytearc_codecs::Compressor;
use cytearc_storage::collection::Collection;
use cytearc_storage::io::join;
use cytearc_storage::parallel::Workers;
use cytearc_storage::spill::Spool;
use cytearc_storage::table::{BAND_ROWS, ColumnSource, is_node_name};
use cytearc_storage::zarr::{Appender, Attributes};
use cytearc_storage::{Context, DataType, Draft, Numbers, Profile, Result, Values};

use super::order::Order;
use super::sorter::Sorter;
use crate::counts::{Frame, RowArray};
use crate::export::counts::container::plain_array;
use crate::export::counts::frame::{ColumnSink, INDEX, described, write_column};
use crate::export::counts::make_way;

/// About what writing a band of rows holds for each of its elements.
const ELEMENT_BYTES: u64 = 240;
/// The least that sorting an array takes.
const SORTER_BYTES: u64 = 4 << 20;

/// The datasets that are being written.
pub(super) struct Output<'a> {
    pub draft: &'a Draft,
    pub profile: Profile,
    pub order: &'a Order,
}

type Read<'a> = &'a dyn Fn(Range<usize>) -> Result<Values>;

impl Output<'_> {
    /// The key of the element at `path` of a dataset.
    pub fn path(dataset: usize, path: &str) -> String {
        join(&Collection::dataset_name(dataset), path)
    }

    pub fn compressor(&self) -> Compressor {
        self.profile.for_genotypes()
    }

    pub fn group(&self, path: &str, attributes: Attributes) -> Result<()> {
        (0..self.order.datasets()).try_for_each(|at| self.draft.write_group(&Self::path(at, path), attributes.clone()))
    }

    /// Cuts the records from the position `first` on into those of each dataset, and says whether they end it.
    pub fn by_dataset<'r, T>(
        &self,
        mut first: usize,
        mut records: &'r [T],
    ) -> impl Iterator<Item = (usize, &'r [T], bool)> + use<'r, '_, T> {
        std::iter::from_fn(move || {
            let dataset = self.order.dataset_of(first);
            let end = self.order.span(dataset).end;
            let own =
                records.split_off(..records.len().min(end.saturating_sub(first))).filter(|own| !own.is_empty())?;
            first += own.len();
            Some((dataset, own, first == end))
        })
    }

    /// Writes a table whose rows are the same in every dataset.
    pub fn feature_frame(&self, path: &str, frame: Frame) -> Result<()> {
        let columns = self.start_frame(path, frame)?;
        (0..columns.len()).try_for_each(|at| Sink { out: self, sorting: None }.write(path, &columns, at))
    }

    /// Writes a table with a row for each cell of the inputs, its columns side by side.
    pub fn cell_frame(&self, path: &str, frame: Frame, context: &Context) -> Result<()> {
        let (rows, columns) = (frame.rows(), self.start_frame(path, frame)?);
        let each = ELEMENT_BYTES * rows.min(BAND_ROWS) as u64;
        let step = || format!("shuffling a table of {rows} cells");
        let workers = context.resources.workers_for(0, each + SORTER_BYTES, step)?.min(columns.len());
        let free = context.resources.free();
        let own = context.holding(free - free / workers as u64 + each);
        context.progress.begin(&format!("writing {path}"), columns.len() as u64);
        Workers::new(workers).backlog(usize::MAX, |_| 1).map(
            0..columns.len(),
            |(), at| Sink { out: self, sorting: Some(&own) }.write(path, &columns, at),
            |()| {
                context.progress.advance(1);
                Ok(())
            },
        )
    }

    /// Writes an array with a row for each cell of the inputs.
    pub fn cell_array(&self, path: &str, array: &RowArray, context: &Context) -> Result<()> {
        let held = ELEMENT_BYTES * array.elements.rows().min(BAND_ROWS.max(array.width())) as u64;
        context.resources.admit(held + SORTER_BYTES, || format!("shuffling {path}"))?;
        context.progress.begin(&format!("writing {path}"), 0);
        self.sorted(path, &array.shape, &|rows| array.read(rows), &context.holding(held))
    }

    /// Writes a table's group, and returns its index and its columns under the names that they are stored by.
    fn start_frame(&self, path: &str, Frame { index_name, mut columns }: Frame) -> Result<Vec<ColumnSource>> {
        for at in 1..columns.len() {
            if !is_node_name(&columns[at].name) {
                let name = columns[at].name.clone();
                let mut stored = name[..name.floor_char_boundary(200)].replace(['/', '\\', '\0'], "_");
                while !is_node_name(&stored) || columns[1..].iter().any(|other| other.name == stored) {
                    stored.push('_');
                }
                log::warn!("the column '{name}' is written as '{stored}'");
                columns[at].name = stored;
            }
        }
        let is_free = is_node_name(&index_name) && columns[1..].iter().all(|column| column.name != index_name);
        columns[0].name = if is_free { index_name } else { INDEX.into() };
        make_way(&mut columns[1..], INDEX);
        self.group(path, described(&columns[0].name, &columns[1..]))?;
        Ok(columns)
    }

    fn appender(
        &self,
        dataset: usize,
        path: &str,
        shape: &[usize],
        data_type: Option<DataType>,
    ) -> Result<(Appender, Attributes)> {
        let (spec, attributes) = plain_array(shape, data_type);
        Ok((Appender::new(self.draft, &Self::path(dataset, path), spec, self.compressor())?, attributes))
    }

    fn copies(&self, path: &str, values: &Values) -> Result<()> {
        (0..self.order.datasets()).try_for_each(|dataset| {
            let (mut array, attributes) = self.appender(dataset, path, &[values.len()], values.data_type())?;
            array.push(values).and_then(|()| array.finish(attributes))
        })
    }

    /// Writes an array of this `shape`, any rows of which `read` returns, with its rows in the collection's order.
    fn sorted(&self, path: &str, shape: &[usize], read: Read, context: &Context) -> Result<()> {
        const TEXT_BYTES: usize = 32;
        let (cells, width, data_type) = (shape[0], shape[1..].iter().product::<usize>(), read(0..0)?.data_type());
        let (step, free) = ((BAND_ROWS / width).max(1), context.resources.free());
        let spool = Spool::new(free / 2, 0, &context.resources)?;
        let bytes = cells * (width * data_type.map_or(TEXT_BYTES, DataType::size) + 8);
        let sorter = Sorter::new(&spool, 0..cells, bytes as u64, free / 4);
        for (positions, first) in self.order.positions.chunks(step).zip((0..).step_by(step)) {
            push_rows(&sorter, positions, &read(first..first + positions.len())?)?;
            context.progress.advance(0);
        }
        let mut current = None;
        sorter.drain(free / 4, 1, &mut |first, records| {
            for (dataset, records, is_last) in self.by_dataset(first, records) {
                let shape = [&[self.order.span(dataset).len()], &shape[1..]].concat();
                let (mut array, attributes) =
                    current.take().map_or_else(|| self.appender(dataset, path, &shape, data_type), Ok)?;
                records.chunks(step).try_for_each(|records| array.push(&joined(records, data_type)))?;
                if is_last { array.finish(attributes)? } else { current = Some((array, attributes)) }
            }
            Ok(())
        })
    }
}

/// No UTF-8 has this byte, so it ends each string of a record.
const END_OF_TEXT: u8 = 0xff;

fn push_rows(sorter: &Sorter, positions: &[u32], values: &Values) -> Result<()> {
    match values {
        Values::Numbers(numbers) => {
            let rows = numbers.bytes().chunks(numbers.bytes().len() / positions.len());
            positions.iter().zip(rows).try_for_each(|(&position, row)| sorter.push(position, &[row]))
        }
        Values::Text(text) => {
            let mut parts = Vec::new();
            positions.iter().zip(text.chunks(text.len() / positions.len())).try_for_each(|(&position, row)| {
                parts.clear();
                parts.extend(row.iter().flat_map(|value| [value.as_bytes(), &[END_OF_TEXT]]));
                sorter.push(position, &parts)
            })
        }
    }
}

fn joined(records: &[&[u8]], data_type: Option<DataType>) -> Values {
    let Some(data_type) = data_type else {
        let values = records.iter().flat_map(|record| record[..record.len() - 1].split(|&byte| byte == END_OF_TEXT));
        return Values::Text(values.map(|value| String::from_utf8_lossy(value).into_owned()).collect());
    };
    Values::Numbers(Numbers::from_bytes(data_type, &records.concat()))
}

/// Takes the columns of a table, whose rows are shuffled within the context for `sorting` if there is one.
struct Sink<'a> {
    out: &'a Output<'a>,
    sorting: Option<&'a Context>,
}

impl Sink<'_> {
    /// Writes one of the `columns` of the table at `table`, of which the first is the index.
    fn write(&mut self, table: &str, columns: &[ColumnSource], at: usize) -> Result<()> {
        let (column, path) = (&columns[at], join(table, &columns[at].name));
        match at {
            0 => self.add_rows(&path, column.rows(), &|rows| Ok(column.read(rows)?.values)),
            _ => write_column(self, &path, column),
        }
    }
}

impl ColumnSink for Sink<'_> {
    fn add_group(&mut self, path: &str, attributes: Attributes) -> Result<()> {
        self.out.group(path, attributes)
    }

    fn add_categories(&mut self, path: &str, categories: &Values) -> Result<()> {
        self.out.copies(path, categories)
    }

    fn add_rows(&mut self, path: &str, rows: usize, read: Read) -> Result<()> {
        match self.sorting {
            Some(context) => self.out.sorted(path, &[rows], read, context),
            None => self.out.copies(path, &read(0..rows)?),
        }
    }
}
