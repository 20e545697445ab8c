//! The product of two bit matrices: for each pair of rows, the number of bits set in both.

use bytemuck::{Pod, Zeroable};
use cytearc_codecs::simd::{Level, chosen};
use cytearc_storage::{Context, Result};
use fearless_simd::{dispatch, prelude::*, u64x8};

use crate::gpu::CardProducts;

/// The rows in a strip.
pub const STRIP: usize = 32;
/// The words of two strips that stay in the first cache together.
const RUN: usize = 64;

/// One word from each row of a strip, or one number for each.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Across(pub [u64; STRIP]);

impl Across {
    pub const ZERO: Self = Self([0; STRIP]);

    /// Those of the eight rows from `8 * part` on.
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S, part: usize) -> u64x8<S> {
        u64x8::load_array_ref(simd, &self.0.as_chunks().0[part])
    }
}

/// [`STRIP`] rows of bits, word by word, so that a vector holds eight rows and no sum crosses its lanes.
pub(crate) type Strip = [Across];

/// A number for each row of a left strip and each of a right one.
pub(crate) type Tile = [Across; STRIP];

/// Multiplies bit matrices on the device that a context asks for.
pub struct Multiplier {
    pub(crate) level: Level,
    pub(crate) card: Option<CardProducts>,
}

impl Multiplier {
    /// A multiplier for a job on about this many `alleles`.
    pub fn new(alleles: u64, context: &Context) -> Result<Self> {
        Ok(Self { level: chosen().1, card: CardProducts::choose(alleles, context)? })
    }

    /// A multiplier that uses the given SIMD level.
    pub fn on_cpu(level: Level) -> Self {
        Self { level, card: None }
    }

    /// The most strips that it takes on each side.
    pub(crate) fn batch(&self) -> usize {
        if self.card.is_some() { CardProducts::BATCH } else { 1 }
    }

    /// Its memory, with this many batches of tiles.
    pub(crate) fn bytes(&self, batches: usize) -> usize {
        batches * self.batch().pow(2) * size_of::<Tile>() + self.card.as_ref().map_or(0, |_| CardProducts::BYTES)
    }

    /// Sets `out` to the product of each of `left` with each of `right`, in C order.
    pub(crate) fn multiply(&self, left: &[&Strip], right: &[&Strip], out: &mut Vec<Tile>) -> Result<()> {
        out.resize(left.len() * right.len(), [Across::ZERO; STRIP]);
        if let Some(card) = &self.card {
            return card.multiply([left, right], None, out);
        }
        let pairs = left.iter().flat_map(|left| right.iter().map(move |right| (left, right)));
        for (tile, (left, right)) in out.iter_mut().zip(pairs) {
            dispatch!(self.level, simd => multiply(simd, left, right, tile));
        }
        Ok(())
    }
}

#[inline(always)]
fn multiply<S: Simd>(simd: S, left: &Strip, right: &Strip, tile: &mut Tile) {
    for (run, (left, right)) in left.chunks(RUN).zip(right.chunks(RUN)).enumerate() {
        for (group, rows) in tile.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let mut sums = [[u64x8::splat(simd, 0); 4]; 4];
            for (left, right) in left.iter().zip(right) {
                let right = [right.load(simd, 0), right.load(simd, 1), right.load(simd, 2), right.load(simd, 3)];
                for (sums, &word) in sums.iter_mut().zip(&left.0.as_chunks::<4>().0[group]) {
                    for (sum, right) in sums.iter_mut().zip(right) {
                        *sum += (right & word).count_ones();
                    }
                }
            }
            for (row, sums) in rows.iter_mut().zip(sums) {
                for (part, sum) in sums.into_iter().enumerate() {
                    let sum = if run == 0 { sum } else { sum + row.load(simd, part) };
                    sum.store_slice(&mut row.0[8 * part..][..8]);
                }
            }
        }
    }
}

/// Turns 64 rows of 64 bits into their columns.
#[inline(always)]
pub(crate) fn transpose(square: &mut [u64; 64]) {
    let mut low = u64::from(u32::MAX);
    for half in [32, 16, 8, 4, 2, 1] {
        for pair in square.chunks_exact_mut(2 * half) {
            let (upper, lower) = pair.split_at_mut(half);
            for (upper, lower) in upper.iter_mut().zip(lower) {
                let swapped = (*upper >> half ^ *lower) & low;
                (*upper, *lower) = (*upper ^ swapped << half, *lower ^ swapped);
            }
        }
        low ^= low << (half / 2);
    }
}
