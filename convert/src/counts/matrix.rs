//! Sparse and dense matrices in a tree, read by their stored rows.

use std::ops::Range;
use std::sync::Arc;

use cytearc_codecs::simd::set_bits;
use cytearc_storage::counts::RowSource;
use cytearc_storage::io::join;
use cytearc_storage::table::bands;
use cytearc_storage::{Absent, Context, DataType, Element, Error, Numbers, Result, SparseRows, with_element};

use super::regroup::Regrouped;
use crate::tree::{Dataset, Tree};

/// About the elements of a dense matrix that are held at a time.
const DENSE_STEP: usize = 1 << 18;
/// About the cells of a dense matrix of features that are sorted at a time, so that a row of chunks fits a slab.
const STRIP_CELLS: usize = 1 << 13;
/// The most entries in one stored row. Only repeats or damage give so many.
const MAX_ROW_ENTRIES: u64 = 1 << 28;

pub(crate) struct Matrix {
    /// Its rows as they are stored.
    pub rows: Box<dyn RowSource>,
    /// Whether those rows are features.
    pub by_feature: bool,
    /// If they are, and are dense, the same rows cut into ranges of cells.
    strips: Vec<Dense>,
    /// The memory that it holds.
    pub bytes: u64,
    /// Where a worker of a cluster can open its rows, if those are cells.
    pub(super) origin: Option<super::address::Origin>,
}

impl Matrix {
    /// The compressed matrix in the group at `path`, whose stored rows have this `shape`.
    pub fn compressed(
        tree: &dyn Tree,
        path: &str,
        shape: [usize; 2],
        by_feature: bool,
        context: &Context,
    ) -> Result<Self> {
        let [indptr, indices, data] = ["indptr", "indices", "data"].map(|name| tree.dataset(&join(path, name)));
        let (indptr, indices, data) = (indptr?, indices?, data?);
        if indptr.shape() != [shape[0].saturating_add(1)] || indices.shape().len() != 1 || data.shape().len() != 1 {
            let problem =
                format!("indptr has the shape {:?}, which does not suit a matrix of {shape:?}", indptr.shape());
            return Err(Error::damaged(tree.place(path), problem));
        }
        [&data, &indices][..shape[1].min(2)].iter().try_for_each(|entries| refuse_lost_chunks(entries.as_ref()))?;
        let bytes = 8 * shape[0] as u64;
        context.resources.admit(bytes, || format!("indexing the {} rows of {}", shape[0], tree.place(path)))?;
        let (mut starts, stored) = (Vec::with_capacity(shape[0] + 1), indices.rows().min(data.rows()) as i64);
        for rows in bands(shape[0] + 1) {
            for start in indptr.read_integers(rows)? {
                if starts.is_empty() && start != 0 {
                    return Err(Error::damaged(indptr.place(), format!("it starts at {start}, and must start at 0")));
                }
                let before = starts.last().map_or(0, |&before| before as i64);
                if start < before || start > stored || (start - before) as u64 > MAX_ROW_ENTRIES {
                    let problem = format!(
                        "its element {} is {start}, after {before}, with {stored} entries in all",
                        starts.len()
                    );
                    return Err(Error::damaged(indptr.place(), problem));
                }
                starts.push(start as u64);
            }
        }
        let (place, data_type) = (tree.place(path), data.data_type()?);
        let bytes = bytes + indices.index_bytes() + data.index_bytes();
        let rows = Box::new(Compressed { place, shape, data_type, starts, indices, data });
        Ok(Self { rows, by_feature, strips: Vec::new(), bytes, origin: None })
    }

    pub fn dense(dataset: Arc<dyn Dataset>, by_feature: bool) -> Result<Self> {
        let &[rows, columns] = dataset.shape() else {
            return Err(Error::damaged(dataset.place(), "it is not a matrix"));
        };
        Absent::warn(dataset.absent()?.as_slice());
        let data_type = dataset.data_type()?;
        let part = |first, len: usize| Dense {
            shape: [rows, len.min(columns - first)],
            first,
            data_type,
            dataset: dataset.clone(),
        };
        let width = STRIP_CELLS.max(columns >> 20).next_multiple_of(dataset.chunks()[1]);
        let strips = (0..if by_feature { columns } else { 0 }).step_by(width).map(|first| part(first, width)).collect();
        Ok(Self { rows: Box::new(part(0, columns)), by_feature, strips, bytes: dataset.index_bytes(), origin: None })
    }

    /// A matrix that is already by cell, whose reader holds `bytes` more.
    pub(super) fn regrouped(rows: Regrouped, bytes: u64) -> Self {
        Self { bytes: rows.bytes + bytes, ..Self::of_cells(Box::new(rows)) }
    }

    pub fn of_cells(rows: Box<dyn RowSource>) -> Self {
        Self { rows, by_feature: false, strips: Vec::new(), bytes: 0, origin: None }
    }

    /// Cells and features.
    pub fn shape(&self) -> [usize; 2] {
        let [rows, columns] = self.rows.shape();
        if self.by_feature { [columns, rows] } else { [rows, columns] }
    }

    /// The matrix with a row for each cell, and the further memory that this holds.
    pub fn by_cell(self, context: &Context) -> Result<(Box<dyn RowSource>, u64)> {
        if !self.by_feature {
            return Ok((self.rows, 0));
        }
        let strips: Vec<&dyn RowSource> = self.strips.iter().map(|strip| strip as _).collect();
        let cells = Regrouped::transposing(&*self.rows, &strips, context)?;
        let bytes = cells.bytes;
        Ok((Box::new(cells), bytes))
    }
}

/// Zarr writers leave out a chunk of zeros, but among a sparse matrix's entries only a short last one can be so.
fn refuse_lost_chunks(entries: &dyn Dataset) -> Result<()> {
    const SHORT: usize = 8;
    let Some(Absent { chunks, total, .. }) = entries.absent()? else { return Ok(()) };
    let last = (total - 1) * entries.chunks()[0]..entries.rows();
    if chunks == 1 && last.len() <= SHORT && entries.read_integers(last)?.iter().all(|&value| value == 0) {
        return Ok(());
    }
    Err(Error::damaged(entries.place(), format!("{chunks} of its {total} chunks are absent")))
}

struct Compressed {
    place: String,
    shape: [usize; 2],
    data_type: DataType,
    starts: Vec<u64>,
    indices: Arc<dyn Dataset>,
    data: Arc<dyn Dataset>,
}

impl Compressed {
    fn entries(&self, rows: &Range<usize>) -> Range<usize> {
        self.starts[rows.start] as usize..self.starts[rows.end] as usize
    }
}

impl RowSource for Compressed {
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
        let entries = self.entries(&rows);
        out.indptr.clear();
        out.indptr.extend(self.starts[rows.start..=rows.end].iter().map(|&start| start as usize - entries.start));
        out.columns.resize(entries.len(), 0);
        // A negative index becomes a huge one, and is refused with the others that lie outside the matrix.
        if matches!(self.indices.data_type()?, DataType::I32 | DataType::U32) {
            self.indices.read_numbers(&[entries], bytemuck::cast_slice_mut(&mut out.columns))?;
        } else {
            self.indices.read_into(entries, &mut out.values)?;
            with_element!(out.values.data_type(), T => {
                for (column, index) in out.columns.iter_mut().zip(out.values.as_slice::<T>()) {
                    *column = u32::try_from(index.to_i128()).unwrap_or(u32::MAX);
                }
            });
        }
        self.read_values(rows, out)
    }

    fn read_values(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        self.data.read_into(self.entries(&rows), &mut out.values)
    }

    fn next_boundary(&self, row: usize) -> usize {
        // Only chunks that are large beside a slab are worth ending on.
        let chunk = self.data.chunks()[0].max(self.indices.chunks()[0]) as u64;
        let end = if chunk < 1 << 18 { 0 } else { self.starts[row + 1].next_multiple_of(chunk) };
        self.starts.partition_point(|&start| start < end).clamp(row + 1, self.shape[0])
    }

    fn reader_bytes(&self) -> u64 {
        self.indices.reader_bytes().max(self.data.reader_bytes())
    }
}

/// Some columns of a dataset, from `first` on.
struct Dense {
    shape: [usize; 2],
    first: usize,
    data_type: DataType,
    dataset: Arc<dyn Dataset>,
}

impl RowSource for Dense {
    fn place(&self) -> String {
        self.dataset.place().into()
    }

    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn data_type(&self) -> DataType {
        self.data_type
    }

    fn entries_before(&self, row: usize) -> u64 {
        (row * self.shape[1]) as u64
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        let (chunk, features) = (self.dataset.chunks()[1], self.shape[1]);
        // Whole rows unless the chunks are tall, and then strips of whole chunks.
        let width =
            if chunk == 1 { features } else { (DENSE_STEP / rows.len().max(1)).next_multiple_of(chunk) }.max(chunk);
        let (mut strip, mut entries) = (Numbers::default(), Vec::new());
        for first in (0..features).step_by(width) {
            let columns = first..features.min(first + width);
            self.dataset.read_numbers(
                &[rows.clone(), self.first + columns.start..self.first + columns.end],
                strip.reuse(self.data_type, rows.len() * columns.len()),
            )?;
            with_element!(self.data_type, T => {
                for (row, values) in (0..).zip(strip.as_slice::<T>().chunks(columns.len())) {
                    push_nonzero(values, |at, value| entries.push((row, (first + at) as u32, value.to_pattern())));
                }
            });
        }
        out.set_entries(rows.len(), self.data_type, &entries);
        Ok(())
    }

    fn next_boundary(&self, row: usize) -> usize {
        (row + 1).next_multiple_of(self.dataset.chunks()[0])
    }

    fn reader_bytes(&self) -> u64 {
        self.dataset.reader_bytes()
    }
}

/// Finds the non-zeros 64 at a time, without a branch for each value.
fn push_nonzero<T: Element>(values: &[T], mut push: impl FnMut(usize, T)) {
    for (group, start) in values.chunks(64).zip((0..).step_by(64)) {
        let mut flags = [0u8; 64];
        flags.iter_mut().zip(group).for_each(|(flag, value)| *flag = u8::from(*value != T::default()));
        let gather = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        let bits = flags.as_chunks().0.iter().rev().fold(0, |bits, bytes| bits << 8 | gather(bytes));
        set_bits(bits).for_each(|at| push(start + at, group[at]));
    }
}
