//! The launcher of kernels/total_counts.cu.

use std::ops::Range;

use cytearc_storage::DataType;
use cytearc_storage::zarr::{ArraySpec, ElementType};

use super::example::{Example, Size, sprinkle};
use super::{GpuKernel, Program, program};
use crate::{Kernel, Totaller, Totals};

impl GpuKernel for Totaller {
    const PROGRAM: Program = program!("total_counts");

    fn refusal(&self) -> Option<String> {
        let problem = || format!("sums of {} depend on their order, so only the CPU makes them", self.data_type);
        (!self.is_small_unsigned()).then(problem)
    }

    /// Four settings; for each chunk of columns and each set, where its members start, and their end; the members.
    fn constants(&self) -> Vec<u32> {
        let (width, chunks) = (self.spec.chunks[1] as u32, self.columns().len() as u32);
        let mut words = vec![width, self.spec.shape[1] as u32, self.sets.len() as u32, 0];
        let (first_member, mut members) = (5 + chunks * self.sets.len() as u32, Vec::new());
        for (chunk, set) in (0..chunks).flat_map(|chunk| self.sets.iter().map(move |set| (chunk, set))) {
            words.push(first_member + members.len() as u32);
            let own = set[set.partition_point(|column| column / width < chunk)..]
                .iter()
                .take_while(|&column| column / width == chunk);
            members.extend(own.map(|column| column % width));
        }
        words.push(first_member + members.len() as u32);
        words.extend(members);
        words
    }

    /// In 64 bits: each column's sum and count; then each row's sum, count and sum over each set.
    fn output_bytes(&self, rows: usize) -> usize {
        8 * (2 * self.spec.shape[1] + rows * (2 + self.sets.len()))
    }

    fn add_output(&self, output: &[u8], rows: Range<usize>, totals: &mut Totals) -> bool {
        let (by_column, by_row) = bytemuck::cast_slice::<_, u64>(output).split_at(2 * self.spec.shape[1]);
        for (column, &[sum, positive]) in by_column.as_chunks().0.iter().enumerate() {
            totals.columns.whole[column] += sum;
            totals.columns.positive[column] += positive as u32;
        }
        for (found, row) in by_row.chunks(2 + self.sets.len()).zip(rows.start - totals.rows.start..) {
            totals.sums[row] += found[0] as f64;
            totals.positive[row] += found[1] as u32;
            totals.set_sums.iter_mut().zip(&found[2..]).for_each(|(sums, &sum)| sums[row] += sum as f64);
        }
        true
    }

    fn example(seed: u64, size: Size) -> Example<Self> {
        let (shape, chunks) = match size {
            Size::Large(elements) => ([elements.div_ceil(33_538), 33_538], [1908, 1048]),
            Size::Small => [
                ([300, 1500], [288, 1024]),
                ([150, 101], [64, 37]),
                ([7, 280_003], [4, 280_000]),
                ([9000, 3], [8192, 2]),
                ([77, 999], [79, 1001]),
            ][seed as usize % 5],
        };
        let spec = ArraySpec::new(
            &shape,
            &chunks,
            ElementType::Number([DataType::U16, DataType::U8, DataType::U32][seed as usize % 3]),
        );
        let sets = vec![
            (0..shape[1] as u32).step_by(if size == Size::Small { 7 } else { 300 }).collect(),
            vec![shape[1] as u32 - 1],
        ];
        let (density, large) = if size == Size::Small {
            [(0.05, 1e-3), (1e-4, 0.0), (0.9, 0.5), (0.02, 0.0)][seed as usize % 4]
        } else {
            (0.05, 0.0)
        };
        let fill_row = Box::new(move |random: &mut fastrand::Rng, row: &mut [u64]| {
            sprinkle(random, row, density, |random| 1 + u64::from(random.u64(..).trailing_zeros() / 2).pow(2));
            sprinkle(random, row, large, |random| [256, u64::MAX, random.u64(..)][random.usize(..3)]);
        });
        Example { kernel: Self::new(&spec, sets), spec, fill_row }
    }
}
