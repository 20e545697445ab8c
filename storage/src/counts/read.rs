//! Any cells and features of an assay, as sparse rows.

use std::ops::Range;

use cytearc_codecs::{Compressor, Decoder, EntryReader};
use cytearc_layout::DataType;

use super::{Assay, RowSource};
use crate::parallel::Workers;
use crate::table::bands;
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
    Run(Range<usize>),
    /// Each index with its place in the result.
    List(Vec<(usize, u32)>),
}

impl Picks {
    fn new(selection: Selection, len: usize, what: &str, place: impl Fn() -> String) -> Result<Self> {
        let (picks, end) = match selection {
            Selection::All => (Self::Run(0..len), len),
            Selection::Range(range) => (Self::Run(range.clone()), range.end),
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
            Self::Run(run) => run.len(),
            Self::List(list) => list.len(),
        }
    }

    /// The chunks of `size` that hold any pick.
    fn chunks(&self, size: usize) -> Vec<usize> {
        match self {
            Self::Run(run) if run.is_empty() => Vec::new(),
            Self::Run(run) => (run.start / size..run.end.div_ceil(size)).collect(),
            Self::List(list) => list.chunk_by(|a, b| a.0 / size == b.0 / size).map(|group| group[0].0 / size).collect(),
        }
    }

    /// The picks in `range`, counted from its start, each with its place in the result.
    fn within(&self, range: Range<usize>) -> Vec<(usize, u32)> {
        match self {
            Self::Run(run) => (range.start.max(run.start)..range.end.min(run.end))
                .map(|index| (index - range.start, (index - run.start) as u32))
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
    Picks::Run(0..array.spec().shape[0]).within(array.spec().extent(0, chunk.at[0]))
}

/// Calls `visit` with the non-zero entries of some `rows` of a chunk of a matrix.
///
/// Each row is its ascending index in the chunk and a label. `visit` gets that label, the entry's column
/// in the chunk and its bit pattern. Padding is left out.
pub(crate) fn for_each_entry(
    array: &Array,
    (decoder, reader): &mut (Decoder, EntryReader),
    chunk: &Chunk,
    rows: &[(usize, u32)],
    mut visit: impl FnMut(u32, usize, u64),
) -> Result<()> {
    let (width, columns) = (array.spec().chunks[1], array.spec().extent(1, chunk.at[1]).len());
    let wanted: Vec<_> = rows.iter().map(|&(row, _)| row * width..row * width + columns).collect();
    array.for_each_block(decoder, chunk, &wanted, |block| {
        let (elements, (places, patterns)) = (block.elements(), reader.entries(block));
        let first = wanted.partition_point(|row| row.end <= elements.start);
        for (row, &(_, label)) in wanted.iter().zip(rows).skip(first).take_while(|(row, _)| row.start < elements.end) {
            let before = |element: usize| places.partition_point(|&place| elements.start + (place as usize) < element);
            let entries = before(row.start)..before(row.end);
            for (&place, &pattern) in places[entries.clone()].iter().zip(&patterns[entries]) {
                visit(label, elements.start + place as usize - row.start, pattern);
            }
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
            if let Picks::Run(run) = columns {
                for_each_entry(array, scratch, &chunk, &rows, |row, column, pattern| {
                    if run.contains(&(extent.start + column)) {
                        entries.push((row, (extent.start + column - run.start) as u32, pattern));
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

impl Assay {
    /// The counts of these cells and features: a row for each cell, with columns numbered as selected.
    ///
    /// It reads whichever orientation has less to decode for them.
    pub fn read(&self, cells: Selection, features: Selection, context: &Context) -> Result<SparseRows> {
        let cells = Picks::new(cells, self.shape()[0], "cell", || self.group.place())?;
        let features = Picks::new(features, self.shape()[1], "feature", || self.group.place())?;
        let cost = |array: &Array, rows: &Picks, columns: &Picks| {
            let spec = array.spec();
            rows.chunks(spec.chunks[0]).len() * columns.chunks(spec.chunks[1]).len() * spec.chunk_len()
        };
        let transposed = self.transposed.as_ref();
        let transposed =
            transposed.filter(|array| cost(array, &features, &cells) < cost(&self.counts, &cells, &features));
        let each = transposed.unwrap_or(&self.counts).block_reader_bytes();
        let threads = context.resources.workers_for(0, each, || format!("reading {}", self.group.place()))?;
        let entries = match transposed {
            Some(array) => {
                gather(array, &features, &cells, threads)?.into_iter().map(|(a, b, value)| (b, a, value)).collect()
            }
            None => gather(&self.counts, &cells, &features, threads)?,
        };
        let mut rows = SparseRows::default();
        rows.set_entries(cells.len(), self.data_type(), &entries);
        rows.canonicalise().expect("a stored matrix repeats no entry");
        Ok(rows)
    }

    /// Its cells as a source for another store.
    pub fn rows(&self) -> Result<StoredRows<'_>> {
        let cells = self.shape()[0];
        // The count of positive values is that of all entries only where none can be negative.
        let counted = self.group.find_array("countSummaries/rowPositive")?;
        let counted = counted.filter(|array| self.data_type().is_unsigned() && array.spec().shape == [cells]);
        let mut starts = Vec::new();
        if let Some(array) = counted {
            starts.reserve_exact(cells + 1);
            starts.push(0);
            for rows in bands(cells) {
                for count in array.read_integers(rows)? {
                    starts.push(starts[starts.len() - 1] + count.clamp(0, self.shape()[1] as i64) as u64);
                }
            }
        }
        Ok(StoredRows { assay: self, starts })
    }
}

/// The cells of a stored assay, as a [`RowSource`].
pub struct StoredRows<'a> {
    assay: &'a Assay,
    /// The entries before each row, if they are known.
    starts: Vec<u64>,
}

impl StoredRows<'_> {
    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        8 * self.starts.len() as u64
    }
}

impl RowSource for StoredRows<'_> {
    fn place(&self) -> String {
        self.assay.counts.place()
    }

    fn shape(&self) -> [usize; 2] {
        self.assay.shape()
    }

    fn data_type(&self) -> DataType {
        self.assay.data_type()
    }

    fn entries_before(&self, row: usize) -> u64 {
        self.starts.get(row).copied().unwrap_or((row * self.shape()[1]) as u64)
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        let entries = gather(&self.assay.counts, &Picks::Run(rows.clone()), &Picks::Run(0..self.shape()[1]), 1)?;
        out.set_entries(rows.len(), self.data_type(), &entries);
        Ok(())
    }

    fn next_boundary(&self, row: usize) -> usize {
        // Blosc's blocks decode apart, so reading a tall chunk in parts repeats only its checksum.
        const PART_ROWS: usize = 2048;
        let counts = &self.assay.counts;
        let (band, encoding) = (counts.spec().chunks[0], counts.encoding());
        let in_blocks = encoding.is_some_and(|encoding| matches!(encoding.compressor, Compressor::Blosc { .. }));
        let (start, part) = (row - row % band, if in_blocks { PART_ROWS } else { band });
        start + (row + 1 - start).next_multiple_of(part).min(band)
    }

    fn reader_bytes(&self) -> u64 {
        self.assay.counts.block_reader_bytes()
    }
}
