//! Allele counts from a store's carrier index, which are those that its calls give.

use std::ops::Range;
use std::sync::Once;

use cytearc_codecs::simd::chosen;
use cytearc_storage::vcz::{CarrierIndex, Container};
use cytearc_storage::zarr::ChunkStream;
use cytearc_storage::{Context, Result};
use fearless_simd::{dispatch, prelude::*, u64x8};

use crate::bits::{count_ones, load};
use crate::{AlleleCounter, AlleleCounts, Backend, Cpu, HaplotypeSet, Kernel, OtherAllele, Scan};

const BLOCK: usize = CarrierIndex::BLOCK;
/// A set with no more runs than this in a block is counted by searching a list for their ends.
const FEW_RUNS: usize = 4;

/// The elements that one set has in one block.
struct Members {
    set: usize,
    /// Their runs, if those are few.
    runs: Option<Vec<Range<usize>>>,
    mask: Vec<u8>,
}

/// Counts some sets of samples from an index.
pub struct CarrierCounter {
    index: CarrierIndex,
    blocks: Vec<Vec<Members>>,
}

impl CarrierCounter {
    /// A counter of these sets, in the calls of `diploids`.
    pub fn new(index: CarrierIndex, diploids: usize, sets: &[HaplotypeSet]) -> Self {
        let mut blocks = Vec::<Vec<Members>>::new();
        blocks.resize_with((2 * diploids).div_ceil(BLOCK), Vec::new);
        for (set, HaplotypeSet { samples }) in sets.iter().enumerate() {
            let mut elements: Vec<usize> =
                (0..2).flat_map(|slot| samples[slot].iter().map(move |sample| 2 * sample + slot)).collect();
            elements.sort();
            for own in elements.chunk_by(|left, right| left / BLOCK == right / BLOCK) {
                let mut mask = vec![0; BLOCK / 8];
                own.iter().for_each(|element| mask[element % BLOCK / 8] |= 1 << (element % 8));
                let runs = own
                    .chunk_by(|left, right| left + 1 == *right)
                    .map(|run| run[0] % BLOCK..run[0] % BLOCK + run.len());
                let runs = Some(runs.take(FEW_RUNS + 1).collect::<Vec<_>>()).filter(|runs| runs.len() <= FEW_RUNS);
                blocks[own[0] / BLOCK].push(Members { set, runs, mask });
            }
        }
        Self { index, blocks }
    }

    /// Its memory.
    pub fn bytes(&self) -> u64 {
        self.index.bytes() + (self.blocks.iter().map(Vec::len).sum::<usize>() * (BLOCK / 8 + 128)) as u64
    }

    /// Like [`Scan::run`] on the CPU, for a kernel of the same sets that gathers nothing.
    /// A band whose calls have changed since the index was made is counted from the calls.
    pub fn run<S: Default, O: Send>(
        &self,
        scan: &Scan<AlleleCounter>,
        context: &Context,
        finish: impl Fn(&mut S, AlleleCounts) -> Result<O> + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        let (kernel, stale) = (scan.kernel, Once::new());
        let reduce = |cpu: &mut Option<Cpu<_>>, rows: Range<usize>, pages: ChunkStream| {
            let chunks: Vec<_> = scan.chunks(&rows).collect();
            if !self.index.is_current(scan.array, &chunks)? {
                let place = scan.array.place();
                stale.call_once(|| {
                    log::warn!("{place} has changed, so part of its carrier index is not used: repack the store")
                });
                return cpu.get_or_insert_default().reduce(
                    kernel,
                    scan.array,
                    rows,
                    scan.array.stream(chunks.into_iter()),
                );
            }
            let mut counts = kernel.begin(rows);
            for page in pages {
                let page = page?;
                dispatch!(chosen().1, simd => self.index.for_each(&page, #[inline(always)] |found| self.add(simd, &found, kernel.sets, &mut counts)))?;
            }
            kernel.finish(&mut counts);
            Ok(counts)
        };
        scan.drive(scan.cpu_shape(context)?, context, |rows| self.index.stream(rows), reduce, finish, merge)
    }

    #[inline(always)]
    fn add<S: Simd>(&self, simd: S, found: &Container, sets: usize, counts: &mut AlleleCounts) -> Option<()> {
        if !counts.rows.contains(&found.row) {
            return Some(());
        }
        let (row, places) = (found.row - counts.rows.start, found.bytes.as_chunks().0);
        let place = |place: &[u8; 2]| usize::from(u16::from_le_bytes(*place));
        for Members { set, runs, mask } in self.blocks.get(found.block)? {
            let before = |end: usize| match end {
                0 => 0,
                BLOCK => places.len(),
                _ => places.partition_point(|own| place(own) < end),
            };
            let count = match runs {
                _ if found.is_bitmap => {
                    let mut sums = u64x8::splat(simd, 0);
                    for line in 0..found.bytes.len().min(mask.len()) / 64 {
                        sums += count_ones(load(simd, found.bytes, line) & load(simd, mask, line));
                    }
                    sums.reduce_sum() as u32
                }
                Some(runs) => runs.iter().map(|run| before(run.end).saturating_sub(before(run.start)) as u32).sum(),
                None => places.iter().map(place).map(|at| u32::from(mask[at / 8] >> (at % 8) & 1)).sum(),
            };
            match found.allele {
                1 => counts.ones[row * sets + set] += count,
                -1 => counts.missing[row * sets + set] += count,
                2.. if count == 0 => {}
                allele @ 2.. => {
                    counts.others.push(OtherAllele { row: row as u32, set: *set as u32, allele: allele as u64, count })
                }
                _ => return None,
            }
        }
        Some(())
    }
}
