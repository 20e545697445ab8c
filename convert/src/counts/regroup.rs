//! Entries in any order, regrouped by cell in memory or through spill files.

use std::ops::Range;

use cytearc_storage::counts::{RowSource, Slabs};
use cytearc_storage::parallel::Workers;
use cytearc_storage::spill::{Buckets, Spool, sizes_to_offsets};
use cytearc_storage::{Context, DataType, Element, Error, Result, SparseRows, with_element};

/// About the fewest entries in a bucket of a run, and the most buckets in one.
const BUCKET_ENTRIES: usize = 128;
const MAX_BUCKETS: usize = 1024;
/// About the least that writing a matrix in the default layout needs.
const WRITER_BYTES: u64 = 64 << 20;

/// How the values of a run are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// The bit pattern of the matrix's type, in one word or in two.
    Narrow,
    Wide,
    /// A whole number in one word, whether the matrix turns out to be `uint32` or `float64`.
    Whole,
}

impl Form {
    /// The words of an entry: its cell, its feature and its value.
    fn words(self) -> usize {
        if self == Self::Wide { 4 } else { 3 }
    }
}

/// Turns batches of entries into runs, for any number of threads.
pub(super) struct Sorter {
    spool: Spool,
    /// The memory for runs. The rest of them is spilled.
    pub allowance: u64,
}

/// A batch of entries, bucketed over the cells that it has.
struct Run {
    buckets: Buckets<u32>,
    form: Form,
    /// The cells in a bucket, as a power of two.
    shift: u32,
    /// Its buckets, numbered from that of cell 0.
    span: Range<usize>,
    /// What is added to its cells and its features.
    base: [usize; 2],
}

/// A run on its way to a matrix, with the cell of each entry.
pub(super) struct Sorted(Run, Vec<u32>);

impl Sorter {
    /// A sorter for so many entries of this form, if that is known.
    pub fn new(expected: Option<(u64, Form)>, context: &Context) -> Result<Self> {
        let free = context.resources.free();
        let bytes = expected.map(|(entries, form)| entries.saturating_mul(4 * form.words() as u64));
        // Unless it all fits with ease, the budget is left for the writer that comes next.
        let spare = free.saturating_sub(WRITER_BYTES);
        let allowance =
            (if bytes.is_some_and(|bytes| bytes <= spare / 2) { spare / 2 } else { spare / 4 }).max(free / 32);
        let spool = Spool::new(allowance, bytes.unwrap_or(0), &context.resources)?;
        Ok(Self { spool, allowance })
    }

    /// Sorts `entries`, each a cell, a feature and a value's bits. `cells` repeats the first of each.
    pub fn sort(&self, cells: Vec<u32>, entries: impl Iterator<Item = (u32, u32, u64)>, form: Form) -> Result<Sorted> {
        let (low, high) = cells.iter().fold((u32::MAX, 0), |(low, high), &cell| (cell.min(low), cell.max(high)));
        let (low, high, step) = (low.min(high) as usize, high as usize, form.words());
        let buckets = (cells.len() / BUCKET_ENTRIES).clamp(1, MAX_BUCKETS);
        let shift = (high + 1 - low).div_ceil(buckets).next_power_of_two().ilog2();
        let span = low >> shift..(high >> shift) + 1;
        let bucket = |cell: u32| (cell as usize >> shift) - span.start;

        let mut sizes = vec![0; span.len()];
        cells.iter().for_each(|&cell| sizes[bucket(cell)] += step as u32);
        let offsets = sizes_to_offsets(&sizes);
        let (mut next, mut words) = (offsets.clone(), vec![0; cells.len() * step]);
        entries.for_each(|(cell, feature, pattern)| {
            let next = &mut next[bucket(cell)];
            let entry = &mut words[*next as usize..][..step];
            entry[step - 1] = (pattern >> 32) as u32;
            entry[..3].copy_from_slice(&[cell, feature, pattern as u32]);
            *next += step as u32;
        });
        Ok(Sorted(Run { buckets: self.spool.keep(offsets, words)?, form, shift, span, base: [0, 0] }, cells))
    }
}

/// The runs of a matrix so far.
#[derive(Default)]
pub(super) struct Runs {
    runs: Vec<Run>,
    /// The entries of each cell, shifted by one.
    sizes: Vec<u64>,
    offsets: usize,
    /// The entries and the shift of the longest run.
    longest: (usize, u32),
}

impl Runs {
    /// Adds the next run, whose cells and features count from `base`.
    pub fn push(&mut self, Sorted(run, cells): Sorted, base: [usize; 2]) {
        let Some(&last) = cells.iter().max() else { return };
        self.sizes.resize(self.sizes.len().max(base[0] + last as usize + 2), 0);
        let sizes = &mut self.sizes[base[0] + 1..];
        cells.chunk_by(|a, b| a == b).for_each(|same| sizes[same[0] as usize] += same.len() as u64);
        (self.offsets, self.longest) = (self.offsets + run.span.len(), self.longest.max((cells.len(), run.shift)));
        self.runs.push(Run { base, ..run });
    }

    /// The memory that it holds besides the entries.
    pub fn bytes(&self) -> u64 {
        (8 * self.sizes.capacity() + 4 * self.offsets + size_of::<Run>() * self.runs.capacity()) as u64
    }

    /// The type of a matrix whose runs are whole numbers or `float64`.
    pub fn number_type(&self) -> DataType {
        if self.runs.iter().all(|run| run.form == Form::Whole) { DataType::U32 } else { DataType::F64 }
    }

    pub fn finish(mut self, sorter: Sorter, place: String, shape: [usize; 2], data_type: DataType) -> Regrouped {
        self.sizes.resize(shape[0] + 1, 0);
        self.sizes.shrink_to_fit();
        let bytes = self.bytes() + sorter.spool.resident();
        let mut starts = self.sizes;
        (0..shape[0]).for_each(|cell| starts[cell + 1] += starts[cell]);
        Regrouped { place, shape, data_type, shift: self.longest.1, runs: self.runs, starts, bytes }
    }
}

/// A matrix whose entries are kept in runs.
pub(super) struct Regrouped {
    place: String,
    shape: [usize; 2],
    data_type: DataType,
    /// The shift of a typical run.
    shift: u32,
    runs: Vec<Run>,
    starts: Vec<u64>,
    /// The memory that it holds.
    pub bytes: u64,
}

impl Regrouped {
    /// Reads a matrix that has a row for each feature, through its `strips` of cells if it is dense.
    pub fn transposing(source: &dyn RowSource, strips: &[&dyn RowSource], context: &Context) -> Result<Self> {
        let ([features, cells], data_type) = (source.shape(), source.data_type());
        let form = if data_type.size() > 4 { Form::Wide } else { Form::Narrow };
        // A dense matrix counts its zeros, and so says nothing of the entries to come.
        let expected = strips.is_empty().then(|| (source.entries_before(features), form));
        let (whole, context) = ([source], context.holding(16 * cells as u64));
        let strips = if strips.is_empty() { &whole } else { strips };
        let (sorter, mut runs, mut first_cell) = (Sorter::new(expected, &context)?, Runs::default(), 0);
        context.progress.begin("sorting by cell", (features * strips.len()) as u64);
        for &strip in strips {
            let slabs = Slabs::new(strip, 0, &context.holding(sorter.allowance + runs.bytes()))?;
            Workers::new(slabs.workers).backlog(1, |_| 1).map(
                slabs.rows.into_iter(),
                |slab, rows| {
                    context.progress.advance(rows.len() as u64);
                    sort_features(strip, rows, slab, &sorter, form)
                },
                |sorted| {
                    runs.push(sorted, [first_cell, 0]);
                    Ok(())
                },
            )?;
            first_cell += strip.shape()[1];
        }
        Ok(runs.finish(sorter, source.place(), [cells, features], data_type))
    }
}

fn sort_features(
    source: &dyn RowSource,
    rows: Range<usize>,
    slab: &mut SparseRows,
    sorter: &Sorter,
    form: Form,
) -> Result<Sorted> {
    source.read_rows(rows.clone(), slab)?;
    let cells = source.shape()[1];
    if let Some(entry) = slab.columns.iter().position(|&cell| cell as usize >= cells) {
        let problem = format!("feature {} has an entry outside the {cells} cells", rows.start + slab.row_of(entry));
        return Err(Error::damaged(source.place(), problem));
    }
    with_element!(source.data_type(), T => {
        let entries = (0..slab.rows()).zip(rows.start as u32..).flat_map(|(row, feature)| {
            let row = slab.columns[slab.span(row)].iter().zip(&slab.values.as_slice::<T>()[slab.span(row)]);
            row.map(move |(&cell, value)| (cell, feature, value.to_pattern()))
        });
        sorter.sort(slab.columns.clone(), entries, form)
    })
}

impl RowSource for Regrouped {
    fn place(&self) -> String {
        self.place.clone()
    }

    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn data_type(&self) -> DataType {
        self.data_type
    }

    fn entries_before(&self, row: usize) -> u64 {
        self.starts[row]
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        let (first, len) = (self.starts[rows.start], self.entries_in(&rows) as usize);
        out.indptr.clear();
        out.indptr.extend(self.starts[rows.start..=rows.end].iter().map(|start| (start - first) as usize));
        out.columns.resize(len, 0);
        out.values.reuse(self.data_type, len);
        let (mut buffer, mut next) = (Vec::new(), out.indptr[..rows.len()].to_vec());
        for Run { buckets, form, shift, span, base: [cell_base, feature_base] } in &self.runs {
            let start = (rows.start.saturating_sub(*cell_base) >> shift).max(span.start);
            let end = rows.end.saturating_sub(*cell_base).div_ceil(1 << shift).min(span.end);
            if start >= end {
                continue;
            }
            let (wanted, step) = (start - span.start..end - span.start, form.words());
            let as_float = *form == Form::Whole && self.data_type == DataType::F64;
            buckets.load(wanted.clone(), &mut buffer)?;
            with_element!(self.data_type, T => {
                let values = out.values.as_mut_slice::<T>();
                for bucket in wanted.clone() {
                    for entry in buckets.get(bucket, &wanted, &buffer).chunks_exact(step) {
                        let Some(next) = next.get_mut((cell_base + entry[0] as usize).wrapping_sub(rows.start)) else {
                            continue;
                        };
                        let pattern = match as_float {
                            true => f64::from(entry[2]).to_bits(),
                            false => u64::from(entry[2]) | u64::from(entry[step - 1]) << 32,
                        };
                        out.columns[*next] = *feature_base as u32 + entry[1];
                        values[*next] = T::from_pattern(pattern);
                        *next += 1;
                    }
                }
            });
        }
        Ok(())
    }

    fn next_boundary(&self, row: usize) -> usize {
        (row + 1).next_multiple_of(1 << self.shift.min(self.shape[0].div_ceil(MAX_BUCKETS).max(1).ilog2() + 1))
    }
}
