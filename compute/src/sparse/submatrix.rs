//! From blocks of bit planes to the non-zeros of each row.

use std::ops::Range;

use cytearc_codecs::simd::{Level, first_bytes, nonzero_bytes, push_set_bits};
use cytearc_codecs::{AlignedBuffer, Compressor, Planes};
use cytearc_storage::zarr::Array;
use cytearc_storage::{Context, DataType, Element, Error, Result, with_element};
use fearless_simd::{dispatch, prelude::*, u8x64};

use crate::kernel::rows_in;
use crate::{Cpu, Kernel, Scan, Shape};

/// The most elements of a row that are handed on at once, so that they stay in the first cache.
pub(super) const PIECE: usize = 4096;
/// The most that a thread's lanes and pieces take.
const SCRATCH_BYTES: u64 = 4 << 20;
/// Bands are not cut below this for the sake of more threads.
const SHORT_BAND: usize = 64;

/// Some rows and columns of a stored matrix that has no negative value.
#[derive(Clone, Copy)]
pub struct Submatrix<'a> {
    /// The matrix.
    pub array: &'a Array,
    /// Which rows belong.
    pub rows: &'a [bool],
    /// Which columns belong.
    pub columns: &'a [bool],
    /// At least the number of non-zeros in each stored row. Only memory is planned by it.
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
    /// The total of each stored column. None is zero.
    pub totals: &'a [f64],
}

/// What the non-zeros of a band of rows are reduced to.
pub(super) trait Reducer: Sync {
    type Band: Send;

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

struct Reading<'a, R> {
    matrix: Submatrix<'a>,
    reducer: &'a R,
    data_type: DataType,
    chunks: Vec<Vec<usize>>,
    /// All ones for each column that belongs, then a line of zeros.
    mask: Vec<u8>,
}

struct Partial<B> {
    rows: Range<usize>,
    band: B,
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
    /// The memory that one thread needs to read `array`, before it holds any rows.
    pub fn reader_bytes(array: &Array) -> u64 {
        array.block_reader_bytes() + SCRATCH_BYTES + array.spec().shape[1] as u64
    }

    /// Reduces each band, passes it to `finish` on the same thread, and what that returns to `merge` in row order.
    pub(super) fn reduce<R: Reducer, S: Default, O: Send>(
        &self,
        reducer: &R,
        cost: Cost,
        context: &Context,
        finish: impl Fn(&mut S, Range<usize>, R::Band) -> O + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        let spec = self.array.spec();
        let used = |axis: usize, marks: &[bool]| -> Vec<usize> {
            (0..spec.grid()[axis]).filter(|&chunk| marks[spec.extent(axis, chunk)].contains(&true)).collect()
        };
        let kernel = Reading {
            matrix: *self,
            reducer,
            data_type: spec.element.data_type().unwrap_or_default(),
            chunks: used(1, self.columns).into_iter().map(|chunk| vec![chunk]).collect(),
            mask: self.columns.iter().map(|&belongs| 0xFF * u8::from(belongs)).chain([0; 64]).collect(),
        };
        let rows: Vec<_> = used(0, self.rows).into_iter().map(|chunk| spec.extent(0, chunk)).collect();
        let scan =
            Scan { array: self.array, rows: &rows, kernel: &kernel, purpose: self.purpose, finish_bytes: (0, 0) };
        let checked = |scratch: &mut S, partial: Partial<R::Band>| match partial.unusable {
            Some(value) => Err(Error::invalid(
                self.array.place(),
                format!("it holds the value {value}, and {} needs counts: import the raw counts", self.purpose),
            )),
            None => Ok(finish(scratch, partial.rows, partial.band)),
        };
        scan.run_on(self.shape(cost, context)?, context, || Ok(Cpu::new(self.level)), checked, merge)
    }

    /// The most threads that fit, and for them the tallest bands up to a chunk's height.
    fn shape(&self, cost: Cost, context: &Context) -> Result<Shape> {
        let (spec, resources) = (self.array.spec(), &context.resources);
        let width = self.columns.iter().filter(|&&belongs| belongs).count() as u64;
        let each = |band: usize| {
            let bands = self.entries.chunks(band).zip(self.rows.chunks(band)).map(|(entries, rows)| {
                entries.iter().zip(rows).map(|(&count, &belongs)| width.min(count.into()) * u64::from(belongs)).sum()
            });
            let held = cost.per_row * band as u64 + cost.per_entry * bands.max().unwrap_or(0u64);
            Self::reader_bytes(self.array) + cost.fixed + held
        };
        resources.admit(each(1), || format!("{} over {:?} in {}", self.purpose, spec.shape, self.array.place()))?;
        let mut band = spec.chunks[0];
        let workers = resources.workers_for(0, each(band.min(SHORT_BAND)), String::new).unwrap_or(1);
        // Only Blosc can start to decode in the middle of a chunk.
        let in_blocks = self.array.encoding().is_some_and(|it| matches!(it.compressor, Compressor::Blosc { .. }));
        let leaves_idle = |band: usize| in_blocks && band > SHORT_BAND && spec.shape[0] / band < 8 * (workers - 1);
        while band > 1 && (leaves_idle(band) || each(band) > resources.free() / workers as u64) {
            band = band.div_ceil(2);
        }
        Ok(Shape { workers, band })
    }
}

impl<R: Reducer> Reading<'_, R> {
    #[inline(always)]
    fn add_rows<S: Simd>(
        &self,
        simd: S,
        scratch: &mut Scratch,
        chunk: &[usize],
        block: &Planes,
        partial: &mut Partial<R::Band>,
    ) {
        let (spec, len) = (self.matrix.array.spec(), block.elements().len() as isize);
        let extent = spec.extent(1, chunk[1]);
        let buffers =
            scratch.lanes.iter_mut().enumerate().filter(|(lane, _)| (block.present() >> (8 * lane)) as u8 != 0);
        let lanes: Vec<_> = buffers.map(|(lane, buffer)| (8 * lane, block.lane(simd.level(), lane, buffer))).collect();
        scratch.columns.resize(PIECE + 64, 0);
        scratch.values.resize(PIECE, 0.0);
        for (row, start) in rows_in(block, chunk[0] * spec.chunks[0], spec.chunks[1], &partial.rows) {
            let held = (-start).max(0) as usize..(len - start).min(extent.len() as isize) as usize;
            for from in held.clone().step_by(PIECE).filter(|_| self.matrix.rows[partial.rows.start + row]) {
                let (place, first) = ((start + from as isize) as usize, extent.start + from);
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
                    self.reducer.add(&mut partial.band, row, &columns[..found], &mut values[..found]);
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

impl<R: Reducer> Kernel for Reading<'_, R> {
    type Partial = Partial<R::Band>;
    type Scratch = Scratch;

    fn columns(&self) -> &[Vec<usize>] {
        &self.chunks
    }

    /// Its bands are planned from the entries in each row instead.
    fn partial_bytes(&self, _: usize) -> u64 {
        0
    }

    fn begin(&self, rows: Range<usize>) -> Self::Partial {
        Partial { band: self.reducer.begin(rows.len()), rows, unusable: None }
    }

    fn add(&self, level: Level, scratch: &mut Scratch, chunk: &[usize], block: &Planes, partial: &mut Self::Partial) {
        if block.present() != 0 {
            dispatch!(level, simd => self.add_rows(simd, scratch, chunk, block, partial));
        }
    }
}
