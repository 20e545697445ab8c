//! Squeezes chosen elements out of the rows of a plane.

use std::collections::BTreeMap;

use cytearc_codecs::simd::set_bits;
use fearless_simd::{prelude::*, u64x8};

use crate::bits::load;
use crate::haplotypes::{HaplotypeSet, Haplotypes, Mark};

/// The elements that one set takes from one allele of the samples in one chunk.
pub(crate) struct Piece {
    pub set: usize,
    /// The 64-byte lines of a row that hold any, and their masks.
    pub lines: Vec<(usize, [u64; 8])>,
    pub moves: Vec<Moves>,
}

/// How the masked bits of a line get to their places.
pub(crate) struct Moves {
    /// For each word, the bits that move down by 1, 2, 4 and so on to 32 places, to close the gaps between them.
    steps: [[u64; 8]; 6],
    /// The place in the set's row of each word's first bit.
    pub targets: [u32; 8],
}

/// The pieces of `sets` in each column of `chunks`.
pub(crate) fn pieces(sets: &[HaplotypeSet], chunks: &[usize]) -> BTreeMap<[usize; 2], Vec<Piece>> {
    let mut columns: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (number, set) in sets.iter().enumerate() {
        for (slot, samples) in set.samples.iter().enumerate() {
            let mut target = set.bit(slot, 0);
            for samples in samples.chunk_by(|left, right| left / chunks[1] == right / chunks[1]) {
                let elements = samples.iter().map(|sample| sample % chunks[1] * chunks[2] + slot % chunks[2]);
                let column = columns.entry([samples[0] / chunks[1], slot / chunks[2]]).or_default();
                column.push(Piece::new(number, elements, target));
                target += samples.len();
            }
        }
    }
    columns
}

/// The steps of a parallel bit extraction. A bit moves by the number of gaps below it, one binary digit a step.
fn steps_of(mask: u64) -> [u64; 6] {
    let mut steps = [0; 6];
    for (rank, bit) in set_bits(mask).enumerate() {
        let gaps = bit - rank;
        set_bits(gaps as u64).for_each(|digit| steps[digit] |= 1 << (bit - gaps % (1 << digit)));
    }
    steps
}

/// The planes of one row, each with room to read a line past its end.
pub(crate) struct Row<'a> {
    /// Plane 0 and the sign's plane, which have no bytes if they are all zero.
    pub low: &'a [u8],
    pub negative: &'a [u8],
    /// The planes above the first that have any bit set, by number.
    pub high: &'a [(usize, &'a [u8])],
}

impl Piece {
    fn new(set: usize, elements: impl Iterator<Item = usize>, mut target: usize) -> Self {
        let mut lines: Vec<(usize, [u64; 8])> = Vec::new();
        for element in elements {
            if lines.last().is_none_or(|last| last.0 != element / 512) {
                lines.push((element / 512, [0; 8]));
            }
            let last = lines.len() - 1;
            lines[last].1[element % 512 / 64] |= 1 << (element % 64);
        }
        let moves = lines.iter().map(|(_, masks)| {
            let steps = masks.map(steps_of);
            let targets = masks.map(|mask| {
                target += mask.count_ones() as usize;
                target as u32 - mask.count_ones()
            });
            Moves { steps: std::array::from_fn(|step| steps.map(|word| word[step])), targets }
        });
        Self { set, moves: moves.collect(), lines }
    }

    /// Adds its part of `source` to variant number `row` of `out`.
    #[inline(always)]
    pub fn gather<S: Simd>(&self, simd: S, source: &Row, row: usize, out: &mut Haplotypes) {
        let zero = u64x8::splat(simd, 0);
        for (&(line, ref mask), moves) in self.lines.iter().zip(&self.moves) {
            let mask = u64x8::load_array_ref(simd, mask);
            let mut ones = masked(simd, source.low, line, mask);
            let mut high = zero;
            for (_, plane) in source.high {
                high |= masked(simd, plane, line, mask);
            }
            if high.simd_ne(zero).any_true() {
                let missing = masked(simd, source.negative, line, mask);
                self.put(simd, missing, moves, (row, Mark::Missing), out);
                let mut rest = high ^ missing;
                // One allele at a time: that of the first bit that is left.
                while let Some(word) = set_bits(rest.simd_ne(zero).to_bitmask()).next() {
                    let bit = rest.as_array()[word].trailing_zeros();
                    let (mut allele, mut carriers) = (0, rest);
                    for &(number, plane) in [(0, source.low)].iter().chain(source.high) {
                        let bits = masked(simd, plane, line, mask);
                        let is_set = bits.as_array()[word] >> bit & 1;
                        allele |= is_set << number;
                        carriers &= if is_set == 1 { bits } else { !bits };
                    }
                    self.put(simd, carriers, moves, (row, Mark::Allele(allele)), out);
                    rest ^= carriers;
                }
                ones &= !high;
            }
            self.put(simd, ones, moves, (row, Mark::One), out);
        }
    }

    #[inline(always)]
    fn put<S: Simd>(
        &self,
        simd: S,
        mut bits: u64x8<S>,
        moves: &Moves,
        (row, mark): (usize, Mark),
        out: &mut Haplotypes,
    ) {
        let words = bits.simd_ne(0).to_bitmask();
        if words == 0 {
            return;
        }
        for (step, moving) in moves.steps.iter().enumerate() {
            let moving = bits & u64x8::load_array_ref(simd, moving);
            bits = (bits ^ moving) | (moving >> (1u32 << step));
        }
        let (bits, out) = (bits.to_array(), out.row_mut(row, self.set, mark));
        for word in set_bits(words) {
            let target = moves.targets[word] as usize;
            let wide = u128::from(bits[word]) << (target % 64);
            out[target / 64] |= wide as u64;
            // Nothing spills out of the last word.
            out[(target / 64 + 1).min(out.len() - 1)] |= (wide >> 64) as u64;
        }
    }
}

#[inline(always)]
fn masked<S: Simd>(simd: S, plane: &[u8], line: usize, mask: u64x8<S>) -> u64x8<S> {
    if plane.is_empty() { u64x8::splat(simd, 0) } else { load(simd, plane, line).bitcast::<u64x8<S>>() & mask }
}
