use std::ops::Range;

use cytearc_layout::DataType;

use crate::{Context, Error, Result, SparseRows};

/// The entries that a worker reads at a time, unless the source or the budget says otherwise.
const SLAB_ENTRIES: u64 = 1 << 20;
/// The fewest entries that are worth a task.
pub(super) const SMALLEST_SLAB: u64 = 1 << 16;
const SLAB_ROWS: usize = 1 << 16;
/// About the memory that each entry of a slab takes on its way from a source to canonical rows.
pub(super) const ENTRY_BYTES: u64 = 40;

/// A matrix of cells by features whose rows can be read in any ranges, by several threads at once.
pub trait RowSource: Sync {
    /// Where it is, for messages.
    fn place(&self) -> String;

    /// Cells and features.
    fn shape(&self) -> [usize; 2];

    /// The type of its values.
    fn data_type(&self) -> DataType;

    /// At most how many entries the rows before `row` hold. It sizes the work, and changes no result.
    fn entries_before(&self, row: usize) -> u64;

    /// Sets `out` to these rows. Entries may be in any order within a row, repeated or zero.
    fn read_rows(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()>;

    /// Sets `out.values` to the values of these rows, for a source that can skip their columns.
    fn read_values(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        self.read_rows(rows, out)
    }

    /// The first row after `row` at which a read can start without decoding anything twice.
    fn next_boundary(&self, row: usize) -> usize {
        row + 1
    }

    /// The memory that each read holds besides its entries.
    fn reader_bytes(&self) -> u64 {
        0
    }

    /// What the workers of a cluster can open it by, if they can. See [`answer`](super::answer).
    fn address(&self) -> Option<Vec<u8>> {
        None
    }

    /// At most how many entries these rows hold.
    fn entries_in(&self, rows: &Range<usize>) -> u64 {
        self.entries_before(rows.end) - self.entries_before(rows.start)
    }
}

/// Cuts a source into ranges of rows of at most `most` entries, or of one row if that has more.
pub(super) fn slabs(source: &dyn RowSource, most: u64, threads: usize) -> Vec<Range<usize>> {
    let rows = source.shape()[0];
    let usual = (source.entries_before(rows) / (4 * threads as u64)).clamp(SMALLEST_SLAB, SLAB_ENTRIES).min(most);
    let end_within = |start: usize, entries: u64| {
        let (mut low, mut high) = (start + 1, rows.min(start + SLAB_ROWS));
        while low < high {
            let middle = (low + high).div_ceil(2);
            if source.entries_in(&(start..middle)) <= entries { low = middle } else { high = middle - 1 }
        }
        low
    };
    let (mut slabs, mut start) = (Vec::new(), 0);
    while start < rows {
        let end = source.next_boundary(end_within(start, usual) - 1).min(end_within(start, most));
        slabs.push(start..end);
        start = end;
    }
    slabs
}

/// A way to read a whole source within the budget.
#[derive(Debug, Clone)]
pub struct Slabs {
    /// The ranges of rows to read, in order.
    pub rows: Vec<Range<usize>>,
    /// How many can be read at a time.
    pub workers: usize,
}

impl Slabs {
    /// Plans a pass in which each worker holds `each` bytes beside its slab.
    pub fn new(source: &dyn RowSource, each: u64, context: &Context) -> Result<Self> {
        let (resources, fixed) = (&context.resources, each + source.reader_bytes());
        let least = fixed + ENTRY_BYTES * smallest_slab(source);
        let workers = resources.workers_for(0, least, || format!("reading {}", source.place()))?;
        Ok(Self { rows: slabs(source, (resources.free() / workers as u64 - fixed) / ENTRY_BYTES, workers), workers })
    }
}

/// The entries that a worker must be able to hold.
pub(super) fn smallest_slab(source: &dyn RowSource) -> u64 {
    (0..source.shape()[0]).map(|row| source.entries_in(&(row..row + 1))).fold(SMALLEST_SLAB, u64::max)
}

/// Rows in memory.
#[derive(Debug, Clone)]
pub struct MemoryRows {
    rows: SparseRows,
    features: usize,
}

impl MemoryRows {
    /// A matrix of these rows and `features` columns.
    pub fn new(rows: SparseRows, features: usize) -> Result<Self> {
        let SparseRows { indptr, columns, values } = &rows;
        if indptr.first() != Some(&0)
            || !indptr.is_sorted()
            || indptr.last() != Some(&columns.len())
            || values.len() != columns.len()
        {
            return Err(Error::invalid(
                "the matrix",
                "indptr must ascend from 0 to the number of columns and of values",
            ));
        }
        Ok(Self { rows, features })
    }
}

impl RowSource for MemoryRows {
    fn place(&self) -> String {
        "the matrix".into()
    }

    fn shape(&self) -> [usize; 2] {
        [self.rows.rows(), self.features]
    }

    fn data_type(&self) -> DataType {
        self.rows.values.data_type()
    }

    fn entries_before(&self, row: usize) -> u64 {
        self.rows.indptr[row] as u64
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        let (indptr, size) = (&self.rows.indptr[rows.start..=rows.end], self.data_type().size());
        let entries = indptr[0]..indptr[rows.len()];
        out.indptr = indptr.iter().map(|start| start - entries.start).collect();
        self.rows.columns[entries.clone()].clone_into(&mut out.columns);
        let values = &self.rows.values.bytes()[entries.start * size..entries.end * size];
        out.values.reuse(self.data_type(), entries.len()).copy_from_slice(values);
        Ok(())
    }
}
