//! The cells of a stored assay as a source of rows, all of them or some, with features dropped or moved.

use std::ops::Range;

use cytearc_codecs::simd::{chosen, set_bits};
use cytearc_codecs::{Compressor, Decoder, EntryReader};
use cytearc_layout::DataType;
use fearless_simd::dispatch;

use super::read::for_each_piece;
use super::{Assay, RowSource};
use crate::parallel::Workers;
use crate::table::bands;
use crate::{Context, Element, Result, SparseRows, with_element};

const DROPPED: u32 = u32::MAX;

/// The cells of a stored assay, as a [`RowSource`].
pub struct StoredRows<'a> {
    assay: &'a Assay,
    cells: Option<&'a [u32]>,
    /// The new column of each feature, unless that is its own.
    columns: Option<Vec<u32>>,
    /// The chunks of a band that hold any feature that is kept.
    across: Vec<usize>,
    reorders: bool,
    width: usize,
    /// The entries before each row, if they are known.
    starts: Vec<u64>,
}

impl Assay {
    /// Its cells as a source for another store.
    pub fn rows(&self) -> Result<StoredRows<'_>> {
        StoredRows::new(self, None, None)
    }

    /// Like [`rows`](Self::rows), for some ascending `cells`, and with a column for each of `features`: one of
    /// its own, at most once, or `None` for zeros. Where its summaries do not give the entries of each row,
    /// they are counted, so [`entries_before`](RowSource::entries_before) is exact unless features are dropped.
    pub fn rows_of<'a>(
        &'a self,
        cells: Option<&'a [u32]>,
        features: Option<&[Option<u32>]>,
        context: &Context,
    ) -> Result<StoredRows<'a>> {
        let count = cells.map_or(self.shape()[0], <[u32]>::len);
        context.resources.admit(8 * count as u64, || format!("indexing {count} cells of {}", self.group.place()))?;
        let mut rows = StoredRows::new(self, cells, features)?;
        if rows.starts.is_empty() {
            rows.starts = rows.count_entries(&context.holding(8 * count as u64))?;
        }
        Ok(rows)
    }
}

impl<'a> StoredRows<'a> {
    fn new(assay: &'a Assay, cells: Option<&'a [u32]>, features: Option<&[Option<u32>]>) -> Result<Self> {
        let (spec, [all, own]) = (assay.counts.spec(), assay.shape());
        let mut columns = vec![DROPPED; own];
        match features {
            Some(features) => {
                (0..).zip(features).for_each(|(to, from)| from.iter().for_each(|&from| columns[from as usize] = to))
            }
            None => (0..).zip(&mut columns).for_each(|(to, column)| *column = to),
        }
        let is_kept = |column: &&u32| **column != DROPPED;
        let mut rows = Self {
            assay,
            cells,
            across: (0..spec.grid()[1]).filter(|&at| columns[spec.extent(1, at)].iter().any(|c| is_kept(&c))).collect(),
            reorders: !columns.iter().filter(is_kept).is_sorted(),
            columns: Some(columns).filter(|columns| !columns.iter().copied().eq(0..own as u32)),
            width: features.map_or(own, <[_]>::len),
            starts: Vec::new(),
        };
        // The count of positive values is that of all entries only where none can be negative.
        let counted = assay.group.find_array("countSummaries/rowPositive")?;
        if let Some(array) = counted.filter(|array| assay.data_type().is_unsigned() && array.spec().shape == [all]) {
            let mut starts = Vec::with_capacity(rows.shape()[0] + 1);
            starts.push(0);
            for band in bands(all) {
                let counts = array.read_integers(band.clone())?;
                for row in rows.rows_before(band.start)..rows.rows_before(band.end) {
                    starts.push(starts[row] + counts[rows.cell(row) - band.start].clamp(0, rows.width as i64) as u64);
                }
            }
            rows.starts = starts;
        }
        Ok(rows)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        (8 * self.starts.len() + 4 * self.columns.as_ref().map_or(0, Vec::len)) as u64
    }

    fn cell(&self, row: usize) -> usize {
        self.cells.map_or(row, |cells| cells[row] as usize)
    }

    fn rows_before(&self, cell: usize) -> usize {
        match self.cells {
            Some(cells) => cells.partition_point(|&kept| (kept as usize) < cell),
            None => cell.min(self.assay.shape()[0]),
        }
    }

    /// Calls `visit` as [`for_each_piece`] does, with rows counted from the first and columns of the assay.
    #[inline(always)]
    fn for_each_piece(&self, rows: Range<usize>, mut visit: impl FnMut(usize, u32, &[u32], &[u64])) -> Result<()> {
        let (array, mut scratch) = (&self.assay.counts, <(Decoder, EntryReader)>::default());
        let (height, width) = (array.spec().chunks[0], array.spec().chunks[1]);
        let picks: Vec<_> = rows.map(|row| self.cell(row)).zip(0..).collect();
        for picks in picks.chunk_by(|one, other| one.0 / height == other.0 / height) {
            let within: Vec<_> = picks.iter().map(|&(cell, row)| (cell % height, row)).collect();
            let (chunks, span) = (
                self.across.iter().map(|&at| vec![picks[0].0 / height, at]),
                within[0].0..within[within.len() - 1].0 + 1,
            );
            let chunks: Box<dyn Iterator<Item = _>> = match array.has_excerpts() && 2 * span.len() <= height {
                true => Box::new(chunks.map(|at| array.excerpt(at, span.start * width..span.end * width))),
                false => Box::new(array.stream(chunks)),
            };
            for chunk in chunks {
                let chunk = chunk?;
                let first = (chunk.at[1] * width) as u32;
                for_each_piece(array, &mut scratch, &chunk, &within, |row, shift, places, patterns| {
                    visit(row as usize, shift.wrapping_add(first), places, patterns)
                })?;
            }
        }
        array.check_unchanged()
    }

    fn count_entries(&self, context: &Context) -> Result<Vec<u64>> {
        let (rows, step) = (self.shape()[0], || format!("reading {}", self.place()));
        let workers = context.resources.workers_for(0, self.reader_bytes(), step)?;
        let first = (rows > 0).then(|| 0..self.next_boundary(0).min(rows));
        let next = |last: &Range<usize>| (last.end < rows).then(|| last.end..self.next_boundary(last.end).min(rows));
        let mut starts = Vec::with_capacity(rows + 1);
        starts.push(0);
        Workers::new(workers).map(
            std::iter::successors(first, next),
            |(), rows| {
                let mut counts = vec![0; rows.len()];
                self.for_each_piece(rows, |row, _, places, _| counts[row] += places.len() as u64).map(|()| counts)
            },
            |counts| {
                counts.into_iter().for_each(|count| starts.push(starts[starts.len() - 1] + count));
                Ok(())
            },
        )?;
        Ok(starts)
    }

    /// Collects the pieces of rows as the chunks give them, then puts each row's together.
    fn read<T: Element>(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        let expected = if self.starts.is_empty() { 0 } else { self.entries_in(&rows) as usize };
        let (mut columns, mut values) = (Vec::with_capacity(expected), Vec::<T>::with_capacity(expected));
        let mut pieces: Vec<(u32, u32)> = Vec::new();
        // Shifted by one row, so that filling each row leaves the start of the next.
        out.indptr.clear();
        out.indptr.resize(rows.len() + 2, 0);
        self.for_each_piece(rows, |row, shift, places, patterns| {
            let start = columns.len();
            dispatch!(chosen().1, _simd => {
                columns.extend(places.iter().map(|place| place.wrapping_add(shift)));
                values.extend(patterns.iter().map(|&pattern| T::from_pattern(pattern)));
            });
            if let Some(moved) = &self.columns {
                let kept = start + move_columns(moved, &mut columns[start..], &mut values[start..]);
                columns.truncate(kept);
                values.truncate(kept);
            }
            out.indptr[row + 2] += columns.len() - start;
            pieces.extend((columns.len() > start).then_some((row as u32, (columns.len() - start) as u32)));
        })?;

        (2..out.indptr.len()).for_each(|row| out.indptr[row] += out.indptr[row - 1]);
        out.columns.resize(columns.len(), 0);
        out.values.reuse(self.data_type(), columns.len());
        let (gathered, mut from) = (out.values.as_mut_slice::<T>(), 0);
        for (row, len) in pieces.into_iter().map(|(row, len)| (row as usize, len as usize)) {
            let to = out.indptr[row + 1];
            out.columns[to..to + len].copy_from_slice(&columns[from..from + len]);
            gathered[to..to + len].copy_from_slice(&values[from..from + len]);
            (out.indptr[row + 1], from) = (to + len, from + len);
        }
        out.indptr.pop();
        if self.reorders {
            sort_full_rows::<T>(out, self.width);
        }
        Ok(())
    }
}

/// Renumbers entries, moves those that are kept to the front, and returns how many they are.
fn move_columns<T: Copy>(moved: &[u32], columns: &mut [u32], values: &mut [T]) -> usize {
    let mut kept = 0;
    for entry in 0..columns.len() {
        let column = moved[columns[entry] as usize];
        (columns[kept], values[kept]) = (column, values[entry]);
        kept += usize::from(column != DROPPED);
    }
    kept
}

/// Sorts rows through a bitmap of their columns, except those so sparse that comparing is faster.
fn sort_full_rows<T: Element>(rows: &mut SparseRows, width: usize) {
    let (mut marks, mut dense) = (vec![0u64; width.div_ceil(64)], vec![T::default(); width]);
    let values = rows.values.as_mut_slice::<T>();
    for ends in rows.indptr.windows(2).filter(|ends| 1024 * (ends[1] - ends[0]) >= width) {
        for (&column, &value) in rows.columns[ends[0]..ends[1]].iter().zip(&values[ends[0]..ends[1]]) {
            let column = column as usize;
            marks[column / 64] |= 1 << (column % 64);
            dense[column] = value;
        }
        let mut entry = ends[0];
        for (at, word) in marks.iter_mut().enumerate() {
            for column in set_bits(std::mem::take(word)).map(|bit| 64 * at + bit) {
                (rows.columns[entry], values[entry]) = (column as u32, dense[column]);
                entry += 1;
            }
        }
    }
}

impl RowSource for StoredRows<'_> {
    fn place(&self) -> String {
        self.assay.counts.place()
    }

    fn shape(&self) -> [usize; 2] {
        [self.cells.map_or(self.assay.shape()[0], <[u32]>::len), self.width]
    }

    fn data_type(&self) -> DataType {
        self.assay.data_type()
    }

    fn entries_before(&self, row: usize) -> u64 {
        self.starts.get(row).copied().unwrap_or((row * self.width) as u64)
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        with_element!(self.data_type(), T => self.read::<T>(rows, out))
    }

    fn next_boundary(&self, row: usize) -> usize {
        // Blosc's blocks decode apart, so reading a tall chunk in parts repeats only its checksum.
        const PART_ROWS: usize = 2048;
        let (counts, cell) = (&self.assay.counts, self.cell(row));
        let (band, encoding) = (counts.spec().chunks[0], counts.encoding());
        let in_blocks = encoding.is_some_and(|encoding| matches!(encoding.compressor, Compressor::Blosc { .. }));
        let (start, part) = (cell - cell % band, if in_blocks { PART_ROWS } else { band });
        self.rows_before(start + (cell + 1 - start).next_multiple_of(part).min(band))
    }

    fn reader_bytes(&self) -> u64 {
        self.assay.counts.block_reader_bytes() + if self.reorders { 9 * self.width as u64 } else { 0 }
    }
}
