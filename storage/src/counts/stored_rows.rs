//! The cells of a stored assay as a source of rows, all of them or some, with features dropped or moved.

use std::ops::Range;

use cytearc_codecs::simd::chosen;
use cytearc_codecs::{Compressor, Decoder, EntryReader};
use cytearc_layout::DataType;
use fearless_simd::dispatch;

use super::read::for_each_piece;
use super::{Assay, Part, RowSource};
use crate::parallel::Workers;
use crate::table::bands;
use crate::{Context, Element, Result, RowSorter, SparseRows, with_element};

const DROPPED: u32 = u32::MAX;

/// The cells of a stored assay, as a [`RowSource`].
pub struct StoredRows<'a> {
    assay: &'a Assay,
    cells: Option<&'a [u32]>,
    parts: Vec<PartColumns<'a>>,
    width: usize,
    /// The entries before each row, if they are known.
    starts: Vec<u64>,
}

/// A part of the assay, and where its features go.
struct PartColumns<'a> {
    part: &'a Part,
    /// The new column of each stored feature, unless that is its own.
    moved: Option<Vec<u32>>,
    /// The chunks of a band that hold any feature that is kept.
    across: Vec<usize>,
    reorders: bool,
}

impl<'a> PartColumns<'a> {
    /// `columns` has the new column of each feature of the assay, unless all keep theirs.
    fn new(part: &'a Part, columns: Option<&[u32]>) -> Self {
        let spec = part.counts.spec();
        if columns.is_none() && part.features.run() == Some(0..spec.shape[1]) {
            return Self { part, moved: None, across: (0..spec.grid()[1]).collect(), reorders: false };
        }
        let column = |feature: usize| columns.map_or(feature as u32, |columns| columns[feature]);
        let moved: Vec<u32> = (0..spec.shape[1]).map(|own| part.features.place(own).map_or(DROPPED, column)).collect();
        let is_kept = |column: &&u32| **column != DROPPED;
        Self {
            part,
            across: (0..spec.grid()[1]).filter(|&at| moved[spec.extent(1, at)].iter().any(|c| is_kept(&c))).collect(),
            reorders: !moved.iter().filter(is_kept).is_sorted(),
            moved: Some(moved).filter(|moved| !moved.iter().copied().eq(0..spec.shape[1] as u32)),
        }
    }

    /// Calls `visit` as [`for_each_piece`] does, for these ascending stored rows, and with stored columns.
    #[inline(always)]
    fn for_each_piece(
        &self,
        picks: &[(usize, u32)],
        scratch: &mut (Decoder, EntryReader),
        mut visit: impl FnMut(usize, u32, &[u32], &[u64]),
    ) -> Result<()> {
        let array = &*self.part.counts;
        let (height, width) = (array.spec().chunks[0], array.spec().chunks[1]);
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
                for_each_piece(array, scratch, &chunk, &within, |row, shift, places, patterns| {
                    visit(row as usize, shift.wrapping_add(first), places, patterns)
                })?;
            }
        }
        array.check_unchanged()
    }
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

    /// Sets `out` to these ascending cells, which have about `entries`, on this thread.
    pub(crate) fn read_cells(&self, cells: &[u32], entries: usize, out: &mut SparseRows) -> Result<()> {
        let rows = StoredRows::unindexed(self, Some(cells), None);
        with_element!(self.data_type(), T => rows.read::<T>(0..cells.len(), entries, out))
    }
}

impl<'a> StoredRows<'a> {
    /// Rows whose numbers of entries are not known.
    fn unindexed(assay: &'a Assay, cells: Option<&'a [u32]>, features: Option<&[Option<u32>]>) -> Self {
        let own = assay.shape()[1];
        let columns = features.map(|features| {
            let mut columns = vec![DROPPED; own];
            (0..).zip(features).for_each(|(to, from)| from.iter().for_each(|&from| columns[from as usize] = to));
            columns
        });
        let is_wanted = |part: &&Part| {
            let (span, before) =
                (part.cells.span(), |cells: &[u32], end| cells.partition_point(|&own| (own as usize) < end));
            cells.is_none_or(|cells| before(cells, span.start) < before(cells, span.end))
        };
        let parts =
            assay.parts.iter().filter(is_wanted).map(|part| PartColumns::new(part, columns.as_deref())).collect();
        Self { assay, cells, parts, width: features.map_or(own, <[_]>::len), starts: Vec::new() }
    }

    fn new(assay: &'a Assay, cells: Option<&'a [u32]>, features: Option<&[Option<u32>]>) -> Result<Self> {
        let (mut rows, all) = (Self::unindexed(assay, cells, features), assay.shape()[0]);
        // The count of positive values is that of all entries only where none can be negative.
        let counted = assay.summary("rowPositive")?;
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
        let part = |own: &PartColumns| {
            4 * own.moved.as_ref().map_or(0, Vec::len) as u64 + own.part.cells.bytes() + own.part.features.bytes()
        };
        8 * self.starts.len() as u64 + self.parts.iter().map(part).sum::<u64>()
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

    /// Calls `visit` as [`for_each_piece`] does, with each piece's part, and with rows counted from the first.
    #[inline(always)]
    fn for_each_piece(
        &self,
        rows: Range<usize>,
        mut visit: impl FnMut(&PartColumns, usize, u32, &[u32], &[u64]),
    ) -> Result<()> {
        let mut scratch = Default::default();
        for own in &self.parts {
            let (cells, span) = (&own.part.cells, own.part.cells.span());
            let held = rows.start.max(self.rows_before(span.start))..rows.end.min(self.rows_before(span.end));
            let mut picks: Vec<_> =
                held.filter_map(|row| Some((cells.stored(self.cell(row))?, (row - rows.start) as u32))).collect();
            picks.sort_unstable();
            if !picks.is_empty() {
                own.for_each_piece(&picks, &mut scratch, |row, shift, places, patterns| {
                    visit(own, row, shift, places, patterns)
                })?;
            }
        }
        Ok(())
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
                self.for_each_piece(rows, |own, row, shift, places, _| {
                    let kept = |moved: &Vec<u32>| {
                        places.iter().filter(|place| moved[place.wrapping_add(shift) as usize] != DROPPED).count()
                    };
                    counts[row] += own.moved.as_ref().map_or(places.len(), kept) as u64;
                })?;
                Ok(counts)
            },
            |counts| {
                counts.into_iter().for_each(|count| starts.push(starts[starts.len() - 1] + count));
                Ok(())
            },
        )?;
        Ok(starts)
    }

    /// Collects the pieces of rows as the chunks give them, then puts each row's together.
    fn read<T: Element>(&self, rows: Range<usize>, expected: usize, out: &mut SparseRows) -> Result<()> {
        let (mut columns, mut values) = (Vec::with_capacity(expected), Vec::<T>::with_capacity(expected));
        let mut pieces: Vec<(u32, u32)> = Vec::new();
        // Shifted by one row, so that filling each row leaves the start of the next.
        out.indptr.clear();
        out.indptr.resize(rows.len() + 2, 0);
        self.for_each_piece(rows, |own, row, shift, places, patterns| {
            let (start, patterns) = (columns.len(), own.part.widen(patterns, self.data_type()));
            dispatch!(chosen().1, _simd => {
                columns.extend(places.iter().map(|place| place.wrapping_add(shift)));
                values.extend(patterns.iter().map(|&pattern| T::from_pattern(pattern)));
            });
            if let Some(moved) = &own.moved {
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
        if self.reorders() {
            let mut sorter = RowSorter::default();
            for ends in out.indptr.windows(2) {
                sorter.sort(&mut out.columns[ends[0]..ends[1]], &mut gathered[ends[0]..ends[1]], self.width);
            }
        }
        Ok(())
    }

    fn reorders(&self) -> bool {
        self.parts.iter().any(|part| part.reorders)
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

impl RowSource for StoredRows<'_> {
    fn place(&self) -> String {
        self.assay.place()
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
        let expected = if self.starts.is_empty() { 0 } else { self.entries_in(&rows) as usize };
        with_element!(self.data_type(), T => self.read::<T>(rows, expected, out))
    }

    fn next_boundary(&self, row: usize) -> usize {
        // Blosc's blocks decode apart, so reading a tall chunk in parts repeats only its checksum.
        const PART_ROWS: usize = 2048;
        let cell = self.cell(row);
        let Some((part, stored)) = self.assay.locate(cell) else { return row + 1 };
        let Part { counts, cells, .. } = &self.assay.parts[part];
        let (band, encoding) = (counts.spec().chunks[0], counts.encoding());
        let in_blocks = encoding.is_some_and(|encoding| matches!(encoding.compressor, Compressor::Blosc { .. }));
        let (start, step) = (stored - stored % band, if in_blocks && cells.ascends() { PART_ROWS } else { band });
        let first = stored - (stored - start) % step;
        let together = first..(first + step).min(start + band);
        self.rows_before(match cells.run() {
            Some(run) => run.end.min(run.start + together.end),
            None => {
                let following = cells.within(cell..cells.span().end).zip(cell..);
                cell + following
                    .take_while(|((stored, place), next)| place == next && together.contains(stored))
                    .count()
            }
        })
    }

    fn reader_bytes(&self) -> u64 {
        let reader = self.parts.iter().map(|own| own.part.counts.block_reader_bytes()).max().unwrap_or(0);
        reader + if self.reorders() { RowSorter::<u64>::bytes(self.width) } else { 0 }
    }
}
