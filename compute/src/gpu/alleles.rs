//! The launcher of kernels/count_alleles.cu.

use std::ops::Range;

use cytearc_storage::DataType;
use cytearc_storage::zarr::{ArraySpec, ElementType};

use super::example::{Example, Size, sprinkle};
use super::{GpuKernel, Program, program};
use crate::haplotypes::Mark;
use crate::{AlleleCounter, AlleleCounts, HaplotypeSet, OtherAllele};

/// The most copies of alleles above 3 in a batch.
const LIST_CAPACITY: usize = 1 << 15;
/// Marks an entry of the list that is for a gathered set.
const GATHERED: u32 = 1 << 31;

impl AlleleCounter {
    /// The 64-bit words that come before a gathered set's in a row of them all.
    fn words_before(&self, set: usize) -> usize {
        self.widths[..set].iter().sum()
    }

    /// Four words for each run of 32 elements of a column from which a gathered set takes any.
    fn picks(&self, column: usize) -> Vec<u32> {
        let mut picks = Vec::new();
        for piece in &self.pieces[column] {
            let first = 64 * self.words_before(piece.set) as u32;
            for ((line, masks), moves) in piece.lines.iter().zip(&piece.moves) {
                for (word, (&mask, target)) in (16 * *line as u32..).step_by(2).zip(masks.iter().zip(moves.targets)) {
                    let (low, high, set) = (mask as u32, (mask >> 32) as u32, piece.set as u32);
                    let halves =
                        [[set, word, low, first + target], [set, word + 1, high, first + target + low.count_ones()]];
                    picks.extend(halves.into_iter().filter(|pick| pick[2] != 0).flatten());
                }
            }
        }
        picks
    }
}

impl GpuKernel for AlleleCounter {
    const PROGRAM: Program = program!("count_alleles");

    fn refusal(&self) -> Option<String> {
        (self.sign >> 32 != 0 && !self.widths.is_empty())
            .then(|| "haplotypes are gathered from calls of at most 32 bits".into())
    }

    /// Six settings; where each column's masks start, and their end; four words for each mask; their bits; and
    /// likewise the starts of the picks, and the picks.
    fn constants(&self) -> Vec<u32> {
        let mut words = vec![self.row_len as u32, self.sets as u32, self.sign.trailing_zeros(), LIST_CAPACITY as u32];
        words.extend([2 * self.words_before(self.widths.len()) as u32, 0]);
        let first_mask = words.len() + self.masks.len() + 1;
        words.push(first_mask as u32);
        self.masks.iter().for_each(|column| words.push(words[words.len() - 1] + 4 * column.len() as u32));
        let (first_bits, mut bits) = (words[words.len() - 1], Vec::new());
        for (set, mask) in self.masks.iter().flatten() {
            let (first, bytes) = mask.unshifted();
            words.extend([*set as u32, first as u32, (first + 8 * bytes.len()) as u32, first_bits + bits.len() as u32]);
            let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
            bits.extend([0].into_iter().chain(bytes.chunks(4).map(word)).chain([0]));
        }
        words.extend(bits);
        let picks: Vec<_> = (0..self.pieces.len()).map(|column| self.picks(column)).collect();
        words[5] = words.len() as u32;
        words.push((words.len() + picks.len() + 1) as u32);
        picks.iter().for_each(|column| words.push(words[words.len() - 1] + column.len() as u32));
        words.extend(picks.concat());
        words
    }

    /// Four counts for each row and set; then the list's length and its entries, each in four words; then for
    /// each row the gathered ones, and the gathered missing calls.
    fn output_bytes(&self, rows: usize) -> usize {
        16 * (rows * (self.sets + self.words_before(self.widths.len())) + 1 + LIST_CAPACITY)
    }

    fn add_output(&self, output: &[u8], rows: Range<usize>, counts: &mut AlleleCounts) -> bool {
        let (dense, list) = bytemuck::cast_slice::<_, [u32; 4]>(output).split_at(rows.len() * self.sets);
        let (list, gathered) = list.split_at(1 + LIST_CAPACITY);
        let Some(list) = list[1..].get(..list[0][0] as usize) else { return false };
        let first_row = rows.start - counts.rows.start;
        for (&[ones, missing, twos, threes], at) in dense.iter().zip(first_row * self.sets..) {
            counts.ones[at] += ones;
            counts.missing[at] += missing;
            for (allele, count) in [(2, twos), (3, threes)].into_iter().filter(|&(_, count)| count > 0) {
                counts.others.push(OtherAllele {
                    row: (at / self.sets) as u32,
                    set: (at % self.sets) as u32,
                    allele,
                    count,
                });
            }
        }
        let listed = |&[row, set, low, high]: &[u32; 4]| OtherAllele {
            row: first_row as u32 + row,
            set,
            allele: u64::from(high) << 32 | u64::from(low),
            count: 1,
        };
        counts.others.extend(list.iter().filter(|entry| entry[1] & GATHERED == 0).map(listed));

        for &[row, set, allele, place] in list.iter().filter(|entry| entry[1] & GATHERED != 0) {
            let (set, mark) = ((set ^ GATHERED) as usize, Mark::Allele(allele.into()));
            let carriers = counts.haplotypes.row_mut(first_row + row as usize, set, mark);
            carriers[place as usize / 64 - self.words_before(set)] |= 1 << (place % 64);
        }
        let mut gathered: &[[u8; 8]] = bytemuck::cast_slice(gathered);
        for (row, mark) in (first_row..first_row + rows.len()).flat_map(|row| [(row, Mark::One), (row, Mark::Missing)])
        {
            for (set, &width) in self.widths.iter().enumerate() {
                let words = gathered.split_off(..width).unwrap_or_default();
                if words.iter().any(|word| *word != [0; 8]) {
                    let own = counts.haplotypes.row_mut(row, set, mark);
                    own.iter_mut().zip(words).for_each(|(own, word)| *own |= u64::from_le_bytes(*word));
                }
            }
        }
        true
    }

    fn example(seed: u64, size: Size) -> Example<Self> {
        let (shape, chunks) = match size {
            Size::Large(alleles) => ([alleles.div_ceil(200_000), 100_000, 2], [1000, 10_000, 2]),
            Size::Small => [
                ([70, 6000, 2], [64, 5000, 2]),
                ([150, 101, 2], [64, 37, 2]),
                ([9, 300_001, 2], [4, 300_001, 2]),
                ([5000, 3, 3], [4096, 2, 2]),
                ([333, 1000, 2], [333, 1003, 2]),
            ][seed as usize % 5],
        };
        let data_type = if seed % 7 == 6 { DataType::I16 } else { DataType::I8 };
        let spec = ArraySpec::new(&shape, &chunks, ElementType::Number(data_type));
        let samples = shape[1];
        let mut sets: Vec<Vec<usize>> = vec![(0..samples / 2).collect(), (samples / 2..samples).collect()];
        let mut gathered = Vec::new();
        if size == Size::Small {
            let scattered = HaplotypeSet { samples: [(2..samples).step_by(7).collect(), vec![0, samples - 1]] };
            gathered.extend(
                [HaplotypeSet::first(&sets[1], Some(samples * 2 / 3)), scattered]
                    .into_iter()
                    .take(2 - seed as usize % 3),
            );
            sets.extend([(1..samples).step_by(3).collect(), vec![samples - 1]]);
        }
        // From no missing or multiallelic calls to more of them than the list holds.
        let odd = if size == Size::Small { [1e-3, 0.0, 1e-6, 0.3][seed as usize % 4] } else { 1e-6 };
        let fill_row = Box::new(move |random: &mut fastrand::Rng, row: &mut [u64]| {
            let frequency = 0.5 * 1e-7f64.powf(random.f64());
            sprinkle(random, row, frequency, |_| 1);
            sprinkle(random, row, odd, |random| [-1i64, -1, -2, 2, 3, 4, 127][random.usize(..7)] as u64);
        });
        Example {
            kernel: Self::new(&spec, &sets.iter().map(Vec::as_slice).collect::<Vec<_>>(), &gathered),
            spec,
            fill_row,
        }
    }
}
