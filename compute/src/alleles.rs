//! How often each small number occurs in each row, within sets of columns: allele counts by population.

use std::collections::BTreeMap;
use std::ops::Range;

use cytearc_codecs::Planes;
use cytearc_codecs::simd::{Level, nonzero_bytes, set_bits};
use cytearc_storage::DataType;
use cytearc_storage::zarr::ArraySpec;
use fearless_simd::{dispatch, prelude::*, u8x64, u64x8};

use crate::Kernel;
use crate::bits::{Overlay, RowMask, count_ones, load};
use crate::kernel::rows_in;

/// The kernel that counts alleles in an array of variants by samples by ploidy.
pub struct AlleleCounter {
    pub(crate) sets: usize,
    chunk_rows: usize,
    pub(crate) row_len: usize,
    /// The plane that marks negative numbers, as a bit.
    pub(crate) sign: u64,
    columns: Vec<Vec<usize>>,
    /// For each of `columns`, the sets that have samples there.
    pub(crate) masks: Vec<Vec<(usize, RowMask)>>,
}

/// The counts of some variants. Whatever is not counted here is allele 0.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AlleleCounts {
    /// The variants.
    pub rows: Range<usize>,
    /// The copies of allele 1, by variant and then by set.
    pub ones: Vec<u32>,
    /// The negative values, which are missing or absent alleles, by variant and then by set.
    pub missing: Vec<u32>,
    /// The alleles above 1, in order.
    pub others: Vec<OtherAllele>,
}

/// The copies of one allele above 1 in one set at one variant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct OtherAllele {
    /// The variant, counted from the first of its [`AlleleCounts`].
    pub row: u32,
    pub set: u32,
    pub allele: u64,
    pub count: u32,
}

impl AlleleCounter {
    /// A kernel for an array of this spec and these sets of samples, which may overlap.
    pub fn new(spec: &ArraySpec, sets: &[&[usize]]) -> Self {
        let (chunks, data_type) = (&spec.chunks, spec.element.data_type().unwrap_or(DataType::I8));
        let row_len = chunks[1] * chunks[2];
        let mut elements: BTreeMap<[usize; 2], BTreeMap<usize, Vec<usize>>> = BTreeMap::new();
        for (set, samples) in sets.iter().enumerate() {
            for (sample, slot) in samples.iter().flat_map(|&sample| (0..spec.shape[2]).map(move |slot| (sample, slot)))
            {
                let own = elements.entry([sample / chunks[1], slot / chunks[2]]).or_default().entry(set).or_default();
                own.push(sample % chunks[1] * chunks[2] + slot % chunks[2]);
            }
        }
        let masks = |sets: &BTreeMap<usize, Vec<usize>>| {
            sets.iter().map(|(&set, own)| (set, RowMask::new(own, row_len))).collect()
        };
        Self {
            sets: sets.len(),
            chunk_rows: chunks[0],
            row_len,
            sign: u64::from(data_type.is_signed()) << (8 * data_type.size() - 1),
            columns: elements.keys().map(|column| column.to_vec()).collect(),
            masks: elements.values().map(masks).collect(),
        }
    }

    #[inline(always)]
    fn count<S: Simd>(
        &self,
        simd: S,
        high_lines: &mut Vec<u64>,
        chunk: &[usize],
        block: &Planes,
        counts: &mut AlleleCounts,
    ) {
        let Ok(column) = self.columns.binary_search_by(|column| column[..].cmp(&chunk[1..])) else { return };
        let has_high = block.present() > 1;
        if has_high {
            block.mark_lines(simd, !1, high_lines);
        }
        for (row, start) in rows_in(block, chunk[0] * self.chunk_rows, self.row_len, &counts.rows) {
            for (set, mask) in &self.masks[column] {
                let Some(mask) = mask.at(start, block.plane_bytes()) else { continue };
                if let Some(plane) = block.padded_plane(0) {
                    counts.ones[row * self.sets + set] += mask.count(simd, plane, block.marks());
                }
                if has_high {
                    self.correct(simd, block, &mask, high_lines, [row, *set], counts);
                }
            }
        }
    }

    /// Plane 0 was counted as allele 1. This takes back the elements that have higher bits, and counts them properly.
    #[inline(always)]
    fn correct<S: Simd>(
        &self,
        simd: S,
        block: &Planes,
        mask: &Overlay,
        high_lines: &[u64],
        [row, set]: [usize; 2],
        counts: &mut AlleleCounts,
    ) {
        let (earlier, others) = (counts.others.len(), &mut counts.others);
        let (mut odd, mut missing) = (u64x8::splat(simd, 0), u64x8::splat(simd, 0));
        mask.for_each_marked(
            simd,
            high_lines,
            #[inline(always)]
            |line, mask| {
                let union = |planes: u64| {
                    let mut any = u8x64::splat(simd, 0);
                    for plane in set_bits(block.present() & planes).filter_map(|bit| block.padded_plane(bit)) {
                        any |= load(simd, plane, line);
                    }
                    any & mask
                };
                let (negative, high) = (union(self.sign), union(!1));
                odd += count_ones(union(1) & high);
                missing += count_ones(negative);
                let larger = high ^ negative;
                for byte in set_bits(nonzero_bytes(larger)) {
                    for bit in set_bits(larger.as_array()[byte].into()) {
                        let allele = block.value(8 * (64 * line + byte) + bit);
                        match others[earlier..].iter_mut().find(|other| other.allele == allele) {
                            Some(other) => other.count += 1,
                            None => others.push(OtherAllele { row: row as u32, set: set as u32, allele, count: 1 }),
                        }
                    }
                }
            },
        );
        counts.ones[row * self.sets + set] -= odd.reduce_sum() as u32;
        counts.missing[row * self.sets + set] += missing.reduce_sum() as u32;
    }
}

impl Kernel for AlleleCounter {
    type Partial = AlleleCounts;
    /// The lines of a block at which a plane above the first has bits.
    type Scratch = Vec<u64>;

    fn columns(&self) -> &[Vec<usize>] {
        &self.columns
    }

    fn partial_bytes(&self, rows: usize) -> u64 {
        (rows * self.sets * (8 + size_of::<OtherAllele>())) as u64
    }

    fn begin(&self, rows: Range<usize>) -> AlleleCounts {
        let zeros = vec![0; rows.len() * self.sets];
        AlleleCounts { rows, ones: zeros.clone(), missing: zeros, others: Vec::new() }
    }

    fn add(
        &self,
        level: Level,
        scratch: &mut Self::Scratch,
        chunk: &[usize],
        block: &Planes,
        counts: &mut AlleleCounts,
    ) {
        if block.present() != 0 {
            dispatch!(level, simd => self.count(simd, scratch, chunk, block, counts));
        }
    }

    fn finish(&self, counts: &mut AlleleCounts) {
        counts.others.sort_unstable();
        counts.others.dedup_by(|later, kept| {
            let same = (later.row, later.set, later.allele) == (kept.row, kept.set, kept.allele);
            kept.count += if same { later.count } else { 0 };
            same
        });
    }
}
