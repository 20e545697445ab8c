//! The launcher of kernels/count_alleles.cu.

use std::ops::Range;

use cytearc_storage::DataType;
use cytearc_storage::zarr::{ArraySpec, ElementType};

use super::example::{Example, Size, sprinkle};
use super::{GpuKernel, Program, program};
use crate::{AlleleCounter, AlleleCounts, OtherAllele};

/// The most copies of alleles above 3 in a batch.
const LIST_CAPACITY: usize = 1 << 15;

impl GpuKernel for AlleleCounter {
    const PROGRAM: Program = program!("count_alleles");

    /// Four settings; where each column's masks start, and their end; four words for each mask; their bits.
    fn constants(&self) -> Vec<u32> {
        let mut words = vec![self.row_len as u32, self.sets as u32, self.sign.trailing_zeros(), LIST_CAPACITY as u32];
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
        words
    }

    /// Four counts for each row and set; then the list's length and its entries, each in four words.
    fn output_bytes(&self, rows: usize) -> usize {
        16 * (rows * self.sets + 1 + LIST_CAPACITY)
    }

    fn add_output(&self, output: &[u8], rows: Range<usize>, counts: &mut AlleleCounts) -> bool {
        let (dense, list) = bytemuck::cast_slice::<_, [u32; 4]>(output).split_at(rows.len() * self.sets);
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
        counts.others.extend(list.iter().map(listed));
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
        if size == Size::Small {
            sets.extend([(1..samples).step_by(3).collect(), vec![samples - 1]]);
        }
        // From no missing or multiallelic calls to more of them than the list holds.
        let odd = if size == Size::Small { [1e-3, 0.0, 1e-6, 0.3][seed as usize % 4] } else { 1e-6 };
        let fill_row = Box::new(move |random: &mut fastrand::Rng, row: &mut [u64]| {
            let frequency = 0.5 * 1e-7f64.powf(random.f64());
            sprinkle(random, row, frequency, |_| 1);
            sprinkle(random, row, odd, |random| [-1i64, -1, -2, 2, 3, 4, 127][random.usize(..7)] as u64);
        });
        Example { kernel: Self::new(&spec, &sets.iter().map(Vec::as_slice).collect::<Vec<_>>(), &[]), spec, fill_row }
    }
}
