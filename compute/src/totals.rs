//! The sum and the number of positive values of each row and each column of a matrix.

use std::ops::Range;

use cytearc_codecs::simd::{Level, nonzero_bytes};
use cytearc_codecs::{AlignedBuffer, EntryReader, Planes};
use cytearc_storage::counts::Places;
use cytearc_storage::zarr::ArraySpec;
use cytearc_storage::{DataType, Element, with_element};
use fearless_simd::{dispatch, prelude::*, u8x64};
use serde::{Deserialize, Serialize};

use crate::kernel::rows_in;
use crate::{ExactSum, Kernel};

/// The kernel that totals a matrix by row, by column, and by row over sets of columns.
pub struct Totaller {
    pub(crate) spec: ArraySpec,
    pub(crate) data_type: DataType,
    columns: Vec<Vec<usize>>,
    /// Ascending columns.
    pub(crate) sets: Vec<Vec<u32>>,
}

/// The totals of some rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// The rows.
    pub rows: Range<usize>,
    /// Each row's values, added in column order.
    pub sums: Vec<f64>,
    /// Each row's number of positive values.
    pub positive: Vec<u32>,
    /// For each set, each row's sum over it.
    pub set_sums: Vec<Vec<f64>>,
    /// What these rows add to each column.
    pub columns: ColumnTotals,
}

/// Totals by column, which merge exactly.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnTotals {
    /// Each column's number of positive values.
    pub positive: Vec<u32>,
    /// The sums of small unsigned types.
    pub(crate) whole: Vec<u64>,
    /// The sums of all other types.
    pub(crate) exact: Vec<ExactSum>,
}

impl Totals {
    /// Adds the rows that follow.
    pub(crate) fn append(&mut self, more: Self) {
        self.rows.end = more.rows.end;
        self.sums.extend(more.sums);
        self.positive.extend(more.positive);
        self.set_sums.iter_mut().zip(more.set_sums).for_each(|(all, more)| all.extend(more));
        self.columns.merge(&more.columns);
    }
}

impl ColumnTotals {
    /// Adds the totals of other rows.
    pub fn merge(&mut self, other: &Self) {
        self.positive.iter_mut().zip(&other.positive).for_each(|(own, other)| *own += other);
        self.whole.iter_mut().zip(&other.whole).for_each(|(own, other)| *own += other);
        self.exact.iter_mut().zip(&other.exact).for_each(|(own, other)| own.merge(other));
    }

    /// Adds the totals of other rows, which are of a part whose columns lie at `places`.
    /// They may be of small unsigned counts where these are not, but not the other way round.
    pub(crate) fn merge_placed(&mut self, other: &Self, places: &Places) {
        for (stored, column) in places.within(places.span()) {
            self.positive[column] += other.positive[stored];
            match (self.exact.get_mut(column), other.exact.get(stored)) {
                (Some(sum), Some(more)) => sum.merge(more),
                (Some(sum), None) => {
                    // Each half is exact as a float.
                    let (whole, low) = (other.whole[stored], other.whole[stored] & u64::from(u32::MAX));
                    [whole - low, low].into_iter().for_each(|half| sum.add(half as f64));
                }
                (None, _) => self.whole[column] += other.whole[stored],
            }
        }
    }

    /// Each column's sum, rounded once.
    pub fn sums(&self) -> Vec<f64> {
        self.whole.iter().map(|&sum| sum as f64).chain(self.exact.iter().map(ExactSum::value)).collect()
    }
}

#[derive(Default)]
pub struct Scratch {
    low_bytes: AlignedBuffer,
    reader: EntryReader,
    /// For each column of a block, the sum of its low bytes and, from bit 20 on, how many were not zero.
    packed: Vec<u32>,
}

const COUNT_SHIFT: u32 = 20;
/// The rows that fit a packed total.
const PACKED_ROWS: usize = (1 << (32 - COUNT_SHIFT)) - 1;

impl Totaller {
    /// A kernel for a matrix of this spec, and these sets of ascending columns.
    pub fn new(spec: &ArraySpec, sets: Vec<Vec<u32>>) -> Self {
        let columns = (0..spec.grid()[1]).map(|column| vec![column]).collect();
        Self { spec: spec.clone(), data_type: spec.element.data_type().unwrap_or_default(), columns, sets }
    }

    /// Whether every sum is exact as an integer, so that the parts of a value can be added in any order.
    pub(crate) fn is_small_unsigned(&self) -> bool {
        self.data_type.is_unsigned()
            && self.data_type.size() <= 4
            && self.spec.shape[1] as u64 <= 1 << (53 - 8 * self.data_type.size())
    }

    /// Adds the low byte of every element, which is all that nearly every count has.
    #[inline(always)]
    fn add_low_bytes<S: Simd>(
        &self,
        simd: S,
        scratch: &mut Scratch,
        chunk: &[usize],
        block: &Planes,
        totals: &mut Totals,
    ) {
        let (bytes, len) = (block.lane(simd.level(), 0, &mut scratch.low_bytes), block.elements().len() as isize);
        let extent = self.spec.extent(1, chunk[1]);
        let before = |set: &[u32], end: usize| set.partition_point(|&column| (column as usize) < end);
        let members: Vec<_> =
            self.sets.iter().map(|set| &set[before(set, extent.start)..before(set, extent.end)]).collect();
        scratch.packed.resize(extent.len(), 0);
        let rows = rows_in(block, chunk[0] * self.spec.chunks[0], self.spec.chunks[1], &totals.rows);
        for (number, (row, start)) in rows.enumerate() {
            let held = (-start).max(0) as usize..(len - start).min(extent.len() as isize) as usize;
            if held.is_empty() {
                continue;
            }
            let values = &bytes[start.max(0) as usize..][..held.len()];
            let mut sum = 0;
            for (packed, &byte) in scratch.packed[held.clone()].iter_mut().zip(values) {
                *packed += u32::from(byte) | u32::from(byte != 0) << COUNT_SHIFT;
                sum += u32::from(byte);
            }
            let (lines, rest) = values.as_chunks();
            let mut positive = rest.iter().filter(|&&byte| byte != 0).count() as u32;
            for line in lines {
                positive += nonzero_bytes(u8x64::load_array_ref(simd, line)).count_ones();
            }
            totals.sums[row] += f64::from(sum);
            totals.positive[row] += positive;
            for (members, sums) in members.iter().zip(&mut totals.set_sums) {
                let found = members
                    .iter()
                    .filter_map(|&column| values.get((column as usize).wrapping_sub(extent.start + held.start)));
                sums[row] += f64::from(found.map(|&byte| u32::from(byte)).sum::<u32>());
            }
            if (number + 1) % PACKED_ROWS == 0 {
                unpack(&mut scratch.packed, extent.start, &mut totals.columns);
            }
        }
        unpack(&mut scratch.packed, extent.start, &mut totals.columns);
    }

    /// Adds `value` to the sums of the element at `place` in a block, and counts it if `is_new`.
    fn add_one(&self, chunk: &[usize], block: &Planes, place: u32, (value, is_new): (f64, bool), totals: &mut Totals) {
        let (element, width) = (block.elements().start + place as usize, self.spec.chunks[1]);
        let (row, column) = (chunk[0] * self.spec.chunks[0] + element / width, chunk[1] * width + element % width);
        if !totals.rows.contains(&row) || column >= self.spec.shape[1] {
            return;
        }
        let row = row - totals.rows.start;
        totals.sums[row] += value;
        totals.positive[row] += u32::from(is_new);
        totals.columns.positive[column] += u32::from(is_new);
        match totals.columns.exact.get_mut(column) {
            Some(sum) => sum.add(value),
            None => totals.columns.whole[column] += value as u64,
        }
        for (set, sums) in self.sets.iter().zip(&mut totals.set_sums) {
            sums[row] += if set.binary_search(&(column as u32)).is_ok() { value } else { 0.0 };
        }
    }
}

#[inline(always)]
fn unpack(packed: &mut [u32], first: usize, columns: &mut ColumnTotals) {
    for ((packed, sum), positive) in
        packed.iter_mut().zip(&mut columns.whole[first..]).zip(&mut columns.positive[first..])
    {
        *sum += u64::from(*packed % (1 << COUNT_SHIFT));
        *positive += std::mem::take(packed) >> COUNT_SHIFT;
    }
}

impl Kernel for Totaller {
    type Partial = Totals;
    type Scratch = Scratch;

    fn columns(&self) -> &[Vec<usize>] {
        &self.columns
    }

    fn partial_bytes(&self, rows: usize) -> u64 {
        (rows * (12 + 8 * self.sets.len()) + self.spec.shape[1] * if self.is_small_unsigned() { 12 } else { 80 }) as u64
    }

    fn begin(&self, rows: Range<usize>) -> Totals {
        let (len, width) = (rows.len(), self.spec.shape[1]);
        let whole = if self.is_small_unsigned() { width } else { 0 };
        let columns = ColumnTotals {
            positive: vec![0; width],
            whole: vec![0; whole],
            exact: vec![ExactSum::default(); width - whole],
        };
        Totals {
            rows,
            sums: vec![0.0; len],
            positive: vec![0; len],
            set_sums: vec![vec![0.0; len]; self.sets.len()],
            columns,
        }
    }

    fn add(&self, level: Level, scratch: &mut Scratch, chunk: &[usize], block: &Planes, totals: &mut Totals) {
        if !self.is_small_unsigned() {
            let (places, patterns) = scratch.reader.entries(block);
            for (&place, &pattern) in places.iter().zip(patterns) {
                let value = with_element!(self.data_type, T => T::from_pattern(pattern).to_f64());
                self.add_one(chunk, block, place, (value, value > 0.0), totals);
            }
            return;
        }
        if block.present() & 0xFF != 0 {
            dispatch!(level, simd => self.add_low_bytes(simd, scratch, chunk, block, totals));
        }
        if block.present() > 0xFF {
            for &place in scratch.reader.places(block, !0xFF) {
                let value = block.value(place as usize);
                self.add_one(chunk, block, place, ((value & !0xFF) as f64, value & 0xFF == 0), totals);
            }
        }
    }
}
