//! From blocks of bit planes to the non-zeros of each row.

use std::ops::Range;

use cytearc_codecs::simd::{Level, first_bytes, nonzero_bytes, push_set_bits};
use cytearc_codecs::{AlignedBuffer, Decoder, Planes};
use cytearc_storage::counts::Placed;
use cytearc_storage::zarr::ChunkStream;
use cytearc_storage::{Context, DataType, Element, Error, Result, choices, with_element};
use fearless_simd::{dispatch, prelude::*, u8x64};

use super::bands::Picks;
use crate::scan::SHARDS_AHEAD;
use crate::scan::drive;

/// The most elements of a row that are handed on at once, so that they stay in the first cache.
pub(super) const PIECE: usize = 4096;
/// The most that a thread's lanes and pieces take.
const SCRATCH_BYTES: u64 = 4 << 20;

/// Some rows and columns of a stored matrix that has no negative value.
#[derive(Clone, Copy)]
pub struct Submatrix<'a> {
    /// The matrix, as one array or several, of which those that share a row are in the order of their first columns.
    pub parts: &'a [Placed],
    /// Which rows belong.
    pub rows: &'a [bool],
    /// Which columns belong.
    pub columns: &'a [bool],
    /// At least the number of non-zeros in each row. Only memory is planned by it.
    pub entries: &'a [u32],
    /// What a pass is for, in progress bars and errors.
    pub purpose: &'a str,
    /// The SIMD level.
    pub level: Level,
}

/// Turns a value into `scale` times its share of a total.
#[derive(Clone, Copy)]
pub struct Shares<'a> {
    /// What a whole total becomes.
    pub scale: f64,
    /// The total of each column. None is zero.
    pub totals: &'a [f64],
}

/// What the non-zeros of a band of rows are reduced to.
pub(super) trait Reducer: Sync {
    type Band: Send;

    /// Whether a row's non-zeros must come in column order.
    fn needs_order(&self) -> bool {
        true
    }

    fn begin(&self, rows: usize) -> Self::Band;

    /// Takes the next non-zeros of a row of the band. It is inlined into code of the right SIMD level.
    fn add(&self, band: &mut Self::Band, row: usize, columns: &[u32], values: &mut [f64]);
}

/// The memory that a thread needs for a band and what it makes of it.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub fixed: u64,
    pub per_row: u64,
    pub per_entry: u64,
}

/// How one part is read.
struct Reading<'a> {
    part: &'a Placed,
    data_type: DataType,
    /// The chunks of each row of chunks that hold any column which belongs.
    across: Vec<usize>,
    /// All ones for each stored column that belongs, then a line of zeros.
    mask: Vec<u8>,
}

/// The reads of one band in one part.
struct Reads<'a> {
    reading: &'a Reading<'a>,
    picks: Vec<(usize, Picks)>,
    chunks: ChunkStream<'a>,
}

struct Partial<'a, R: Reducer> {
    reducer: &'a R,
    band: R::Band,
    /// A value that is negative or not finite.
    unusable: Option<f64>,
}

#[derive(Default)]
struct Scratch {
    lanes: [AlignedBuffer; 8],
    columns: Vec<u32>,
    values: Vec<f64>,
}

impl Submatrix<'_> {
    /// The memory that one thread needs to read `parts`, before it holds any rows.
    pub fn reader_bytes(parts: &[Placed]) -> u64 {
        let reader = parts.iter().map(|part| part.array.block_reader_bytes()).max().unwrap_or(0);
        let maps = |part: &Placed| part.array.spec().shape[1] as u64 + part.rows.bytes() + part.columns.bytes();
        let next_part =
            parts.iter().filter(|_| parts.len() > 1).map(|part| part.array.stream_bytes() / 2).max().unwrap_or(0);
        reader + next_part + SCRATCH_BYTES + parts.iter().map(maps).sum::<u64>()
    }

    /// Where it is, for messages.
    pub(super) fn place(&self) -> String {
        choices(self.parts.iter().map(|part| part.array.place()))
    }

    /// Like [`reduce`](Self::reduce), with each row's non-zeros as they are stored, part after part.
    pub(super) fn reduce_as_stored<R: Reducer, S: Default, O: Send>(
        &self,
        reducer: &R,
        cost: Cost,
        context: &Context,
        finish: impl Fn(&mut S, Range<usize>, R::Band) -> O + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        let bands = self.bands(cost, context)?;
        let readings: Vec<_> = self.parts.iter().map(|part| Reading::new(part, self.columns)).collect();
        // The reads of each part start before the one before it is decoded.
        let start = |rows: &Range<usize>| {
            let rows = rows.clone();
            let mut reads = readings.iter().filter_map(move |reading| reading.start(self.picks(reading.part, &rows)));
            (reads.next(), reads)
        };
        let reduce = |own: &mut Option<(Decoder, Scratch)>, rows: Range<usize>, (mut next, mut others)| {
            let (decoder, scratch) = own.get_or_insert_with(|| (Decoder::new(self.level), Scratch::default()));
            let mut partial = Partial { reducer, band: reducer.begin(rows.len()), unusable: None };
            while let Some(Reads { reading, picks, chunks }) = next {
                next = Iterator::next(&mut others);
                let (array, mut picks) = (&reading.part.array, &picks[..]);
                for chunk in chunks {
                    let chunk = chunk?;
                    picks = &picks[picks.partition_point(|(down, _)| *down < chunk.at[0])..];
                    let (picks, width) = (&picks[0].1, array.spec().chunks[1]);
                    let runs = picks.chunk_by(|one, next| one.0 + 1 == next.0);
                    let wanted: Vec<_> =
                        runs.map(|run| run[0].0 as usize * width..(run[0].0 as usize + run.len()) * width).collect();
                    array.for_each_block(decoder, &chunk, &wanted, |block| {
                        if block.present() != 0 {
                            dispatch!(self.level, simd => {
                                reading.add_rows(simd, scratch, (picks, chunk.at[1]), block, &mut partial)
                            });
                        }
                    })?;
                }
                if let Some(value) = partial.unusable {
                    let problem = format!("it holds the value {value}, and {} needs counts", self.purpose);
                    return Err(Error::invalid(array.place(), format!("{problem}: import the raw counts")));
                }
            }
            Ok((rows, partial.band))
        };
        let finish = |scratch: &mut S, (rows, band)| Ok(finish(scratch, rows, band));
        drive(bands, self.purpose, context, start, reduce, finish, merge)?;
        self.parts.iter().try_for_each(|part| part.array.check_unchanged())
    }
}

impl<'a> Reading<'a> {
    fn new(part: &'a Placed, columns: &[bool]) -> Self {
        let spec = part.array.spec();
        let belongs = |stored: usize| part.columns.place(stored).is_some_and(|column| columns[column]);
        let mask: Vec<u8> = (0..spec.shape[1]).map(|stored| 0xFF * u8::from(belongs(stored))).chain([0; 64]).collect();
        let across = (0..spec.grid()[1]).filter(|&chunk| mask[spec.extent(1, chunk)].contains(&0xFF)).collect();
        Self { part, data_type: spec.element.data_type().unwrap_or_default(), across, mask }
    }

    fn start(&'a self, picks: Vec<(usize, Picks)>) -> Option<Reads<'a>> {
        let down: Vec<usize> = picks.iter().map(|(down, _)| *down).collect();
        let (array, first) = (&self.part.array, *down.first()?);
        // A remote store fetches the indexes of the next shards meanwhile.
        let (rows, step) = (first..array.spec().grid()[0], array.spec().chunks_per_object()[0]);
        let ahead = rows.step_by(step).take(if array.spec().shards.is_some() { SHARDS_AHEAD } else { 0 });
        array.expect(ahead.flat_map(|down| self.across.iter().map(move |&across| vec![down, across])));
        let chunks = down.into_iter().flat_map(|down| self.across.iter().map(move |&across| vec![down, across]));
        Some(Reads { reading: self, picks, chunks: array.stream(chunks) })
    }

    /// Adds the picked rows of a block of the chunk that is this far `across`.
    #[inline(always)]
    fn add_rows<S: Simd, R: Reducer>(
        &self,
        simd: S,
        scratch: &mut Scratch,
        (picks, across): (&Picks, usize),
        block: &Planes,
        partial: &mut Partial<R>,
    ) {
        let (spec, elements) = (self.part.array.spec(), block.elements());
        let (extent, width) = (spec.extent(1, across), spec.chunks[1]);
        let buffers =
            scratch.lanes.iter_mut().enumerate().filter(|(lane, _)| (block.present() >> (8 * lane)) as u8 != 0);
        let lanes: Vec<_> = buffers.map(|(lane, buffer)| (8 * lane, block.lane(simd.level(), lane, buffer))).collect();
        scratch.columns.resize(PIECE + 64, 0);
        scratch.values.resize(PIECE, 0.0);
        let before = |row: usize| picks.partition_point(|pick| (pick.0 as usize) < row);
        for &(stored, row) in &picks[before(elements.start / width)..before(elements.end.div_ceil(width))] {
            let start = stored as usize * width;
            let held = elements.start.saturating_sub(start)..(elements.end - start).min(extent.len());
            for from in held.clone().step_by(PIECE) {
                let (place, first) = (start + from - elements.start, extent.start + from);
                let piece = Piece { lanes: &lanes, place, first, len: PIECE.min(held.end - from) };
                let mut found = piece.find(simd, &self.mask, &mut scratch.columns);
                let (columns, values) = (&mut scratch.columns[..found], &mut scratch.values[..found]);
                if let (&[(0, bytes)], true) = (&lanes[..], self.data_type.is_unsigned()) {
                    let bytes = &bytes[place..];
                    for (value, &column) in values.iter_mut().zip(&*columns) {
                        *value = f64::from(bytes[column as usize - first]);
                    }
                } else {
                    found = with_element!(self.data_type, T => piece.read::<T>(columns, values, &mut partial.unusable));
                }
                if found > 0 {
                    self.part.columns.renumber(&mut columns[..found]);
                    partial.reducer.add(&mut partial.band, row as usize, &columns[..found], &mut values[..found]);
                }
            }
        }
    }
}

/// A run of one row within a block.
struct Piece<'a> {
    /// The block's lanes that are not all zero, each with the place of its lowest bit.
    lanes: &'a [(usize, &'a [u8])],
    place: usize,
    /// Its first column.
    first: usize,
    len: usize,
}

impl Piece<'_> {
    /// Writes the columns under `mask` that have any bit set, and returns their number.
    #[inline(always)]
    fn find<S: Simd>(&self, simd: S, mask: &[u8], columns: &mut [u32]) -> usize {
        let mut found = 0;
        for at in (0..self.len).step_by(64) {
            let mut any = u8x64::splat(simd, 0);
            for (_, bytes) in self.lanes {
                any |= u8x64::from_slice(simd, &bytes[self.place + at..][..64]);
            }
            any &= u8x64::from_slice(simd, &mask[self.first + at..][..64]) & first_bytes(simd, self.len - at);
            found += push_set_bits(simd, nonzero_bytes(any), (self.first + at) as u32, &mut columns[found..]);
        }
        found
    }

    /// Reads values of any type, moves the positive ones to the front, and returns their number.
    fn read<T: Element>(&self, columns: &mut [u32], values: &mut [f64], unusable: &mut Option<f64>) -> usize {
        let mut kept = 0;
        for at in 0..columns.len() {
            let place = self.place + columns[at] as usize - self.first;
            let pattern = self.lanes.iter().map(|(shift, bytes)| u64::from(bytes[place]) << shift).sum();
            let value = T::from_pattern(pattern).to_f64();
            if !(0.0..=f64::from(f32::MAX)).contains(&value) {
                *unusable = Some(value);
            } else if value > 0.0 {
                (columns[kept], values[kept]) = (columns[at], value);
                kept += 1;
            }
        }
        kept
    }
}
