//! Any cells and features of an assay, as sparse rows.

use std::ops::Range;

use cytearc_codecs::{Decoder, EntryReader};

use super::{Assay, Part, Places};
use crate::parallel::Workers;
use crate::zarr::{Array, Chunk, grid_points};
use crate::{Context, Entries, Error, Result, SparseRows};

/// Chunks that one thread reads in a row.
const CHUNKS_PER_TASK: usize = 8;

/// Some cells, or some features.
#[derive(Debug, Clone)]
pub enum Selection<'a> {
    /// All of them.
    All,
    /// A run of them.
    Range(Range<usize>),
    /// These, in this order. They may repeat.
    List(&'a [usize]),
}

/// A selection along one axis, in stored order.
enum Picks {
    /// Indices side by side, and the place of the first in the result.
    Run(Range<usize>, u32),
    /// Each index with its place in the result.
    List(Vec<(usize, u32)>),
}

impl Picks {
    fn new(selection: Selection, len: usize, what: &str, place: impl Fn() -> String) -> Result<Self> {
        let (picks, end) = match selection {
            Selection::All => (Self::Run(0..len, 0), len),
            Selection::Range(range) => (Self::Run(range.clone(), 0), range.end),
            Selection::List(indices) => {
                let mut list: Vec<_> = indices.iter().copied().zip(0..).collect();
                list.sort_unstable();
                let end = list.last().map_or(0, |last| last.0.saturating_add(1));
                (Self::List(list), end)
            }
        };
        if end > len {
            return Err(Error::invalid(
                place(),
                format!("there is no {what} {}: it has {len}, counted from 0", end - 1),
            ));
        }
        Ok(picks)
    }

    fn len(&self) -> usize {
        match self {
            Self::Run(run, _) => run.len(),
            Self::List(list) => list.len(),
        }
    }

    /// Those that are stored in a part whose axis lies at `places`, by their indices there.
    fn stored(&self, places: &Places) -> Self {
        if let (Self::Run(run, first), Some(held)) = (self, places.run()) {
            let start = run.start.clamp(held.start, held.end);
            let shared = start - held.start..run.end.clamp(start, held.end) - held.start;
            return Self::Run(shared, first + start.saturating_sub(run.start) as u32);
        }
        let span = places.span();
        let picks = self.within(span.clone()).into_iter();
        let mut list: Vec<_> = picks.filter_map(|(at, place)| Some((places.stored(span.start + at)?, place))).collect();
        list.sort_unstable();
        Self::List(list)
    }

    /// The chunks of `size` that hold any pick.
    fn chunks(&self, size: usize) -> Vec<usize> {
        match self {
            Self::Run(run, _) if run.is_empty() => Vec::new(),
            Self::Run(run, _) => (run.start / size..run.end.div_ceil(size)).collect(),
            Self::List(list) => list.chunk_by(|a, b| a.0 / size == b.0 / size).map(|group| group[0].0 / size).collect(),
        }
    }

    /// The picks in `range`, counted from its start, each with its place in the result.
    fn within(&self, range: Range<usize>) -> Vec<(usize, u32)> {
        match self {
            Self::Run(run, first) => (range.start.max(run.start)..range.end.min(run.end))
                .map(|index| (index - range.start, first + (index - run.start) as u32))
                .collect(),
            Self::List(list) => list[list.partition_point(|pick| pick.0 < range.start)..]
                .iter()
                .take_while(|pick| pick.0 < range.end)
                .map(|&(index, place)| (index - range.start, place))
                .collect(),
        }
    }
}

/// Every row of a chunk of a matrix, numbered as in the matrix.
pub(crate) fn whole_chunk(array: &Array, chunk: &Chunk) -> Vec<(usize, u32)> {
    Picks::Run(0..array.spec().shape[0], 0).within(array.spec().extent(0, chunk.at[0]))
}

/// Calls `visit` with the non-zero entries of some `rows` of a chunk of a matrix.
///
/// Each row is its ascending index in the chunk and a label. `visit` gets that label, the entry's column
/// in the chunk and its bit pattern. Padding is left out.
fn for_each_entry(
    array: &Array,
    scratch: &mut (Decoder, EntryReader),
    chunk: &Chunk,
    rows: &[(usize, u32)],
    mut visit: impl FnMut(u32, usize, u64),
) -> Result<()> {
    for_each_piece(array, scratch, chunk, rows, |label, shift, places, patterns| {
        for (&place, &pattern) in places.iter().zip(patterns) {
            visit(label, place.wrapping_add(shift) as usize, pattern);
        }
    })
}

/// Like [`for_each_entry`], with all the entries that a row has in one block. `visit` gets the label, what
/// to add to each place (wrapping) to make it a column in the chunk, the places and the bit patterns.
pub(crate) fn for_each_piece(
    array: &Array,
    (decoder, reader): &mut (Decoder, EntryReader),
    chunk: &Chunk,
    rows: &[(usize, u32)],
    mut visit: impl FnMut(u32, u32, &[u32], &[u64]),
) -> Result<()> {
    let (width, columns) = (array.spec().chunks[1], array.spec().extent(1, chunk.at[1]).len());
    let wanted: Vec<_> = rows.iter().map(|&(row, _)| row * width..row * width + columns).collect();
    array.for_each_block(decoder, chunk, &wanted, |block| {
        let (elements, (places, patterns)) = (block.elements(), reader.entries(block));
        let first = wanted.partition_point(|row| row.end <= elements.start);
        // Where the last row ended, as an element and as an entry.
        let mut last = (elements.start, 0);
        for (row, &(_, label)) in wanted.iter().zip(rows).skip(first).take_while(|(row, _)| row.start < elements.end) {
            let before = |element: usize| places.partition_point(|&place| elements.start + (place as usize) < element);
            let entries = if row.start == last.0 { last.1 } else { before(row.start) }..before(row.end);
            last = (row.end, entries.end);
            visit(label, elements.start.wrapping_sub(row.start) as u32, &places[entries.clone()], &patterns[entries]);
        }
    })
}

/// The picked entries of a matrix, by their row and column in the result.
fn gather(array: &Array, rows: &Picks, columns: &Picks, threads: usize) -> Result<Entries> {
    let spec = array.spec();
    let (down, across) = (rows.chunks(spec.chunks[0]), columns.chunks(spec.chunks[1]));
    let chunks: Vec<_> =
        grid_points(vec![0..down.len(), 0..across.len()]).map(|at| vec![down[at[0]], across[at[1]]]).collect();
    let read = |scratch: &mut (Decoder, EntryReader), stream, entries: &mut Entries| {
        for chunk in stream {
            let chunk: Chunk = chunk?;
            let (rows, extent) = (rows.within(spec.extent(0, chunk.at[0])), spec.extent(1, chunk.at[1]));
            if let Picks::Run(run, first) = columns {
                for_each_entry(array, scratch, &chunk, &rows, |row, column, pattern| {
                    if run.contains(&(extent.start + column)) {
                        entries.push((row, first + (extent.start + column - run.start) as u32, pattern));
                    }
                })?;
                continue;
            }
            let picks = columns.within(extent.clone());
            let mut starts = vec![0; extent.len()];
            picks.iter().for_each(|pick| starts[pick.0] += 1);
            let starts = crate::spill::sizes_to_offsets(&starts);
            for_each_entry(array, scratch, &chunk, &rows, |row, column, pattern| {
                let picks = &picks[starts[column] as usize..starts[column + 1] as usize];
                entries.extend(picks.iter().map(|pick| (row, pick.1, pattern)));
            })?;
        }
        Ok::<(), Error>(())
    };
    let mut entries = Entries::new();
    if threads == 1 {
        read(&mut Default::default(), array.stream(chunks.iter().cloned()), &mut entries)?;
    } else {
        Workers::new(threads).map_prefetching(
            chunks.chunks(CHUNKS_PER_TASK),
            |chunks| array.stream(chunks.iter().cloned()),
            |scratch, stream| {
                let mut part = Entries::new();
                read(scratch, stream, &mut part).map(|()| part)
            },
            |part| {
                entries.extend(part);
                Ok(())
            },
        )?;
    }
    array.check_unchanged().map(|()| entries)
}

/// The picked entries of a part, from whichever orientation has less to decode for them.
fn read_part(part: &Part, cells: &Picks, features: &Picks, context: &Context) -> Result<Entries> {
    let cost = |array: &Array, rows: &Picks, columns: &Picks| {
        let spec = array.spec();
        rows.chunks(spec.chunks[0]).len() * columns.chunks(spec.chunks[1]).len() * spec.chunk_len()
    };
    if cells.len().min(features.len()) == 0 {
        return Ok(Entries::new());
    }
    let transposed = part.transposed.as_deref();
    let transposed = transposed.filter(|array| cost(array, features, cells) < cost(&part.counts, cells, features));
    let each = transposed.unwrap_or(&part.counts).block_reader_bytes();
    let threads = context.resources.workers_for(0, each, || format!("reading {}", part.counts.place()))?;
    match transposed {
        Some(array) => {
            Ok(gather(array, features, cells, threads)?.into_iter().map(|(a, b, value)| (b, a, value)).collect())
        }
        None => gather(&part.counts, cells, features, threads),
    }
}

impl Assay {
    /// The counts of these cells and features: a row for each cell, with columns numbered as selected.
    ///
    /// It reads whichever orientation has less to decode for them.
    pub fn read(&self, cells: Selection, features: Selection, context: &Context) -> Result<SparseRows> {
        let cells = Picks::new(cells, self.shape()[0], "cell", || self.group.place())?;
        let features = Picks::new(features, self.shape()[1], "feature", || self.group.place())?;
        let mut entries = Entries::new();
        for part in &self.parts {
            let mut own = read_part(part, &cells.stored(&part.cells), &features.stored(&part.features), context)?;
            if part.data_type() != self.data_type() {
                let patterns: Vec<u64> = own.iter().map(|entry| entry.2).collect();
                own.iter_mut().zip(&*part.widen(&patterns, self.data_type())).for_each(|(entry, wide)| entry.2 = *wide);
            }
            if entries.is_empty() { entries = own } else { entries.extend(own) }
        }
        let mut rows = SparseRows::default();
        rows.set_entries(cells.len(), self.data_type(), &entries);
        rows.canonicalise().expect("a stored matrix repeats no entry");
        Ok(rows)
    }
}
