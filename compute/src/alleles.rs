//! How often each small number occurs in each row, within sets of columns: allele counts by population.

use std::collections::BTreeMap;
use std::ops::Range;

use cytearc_codecs::simd::{Level, nonzero_bytes, set_bits};
use cytearc_codecs::{PlaneSet, Planes};
use cytearc_storage::DataType;
use cytearc_storage::zarr::ArraySpec;
use fearless_simd::{dispatch, prelude::*, u8x64, u64x8};

use crate::bits::{Overlay, RowMask, count_ones, load};
use crate::gather::{Piece, Row, pieces};
use crate::kernel::rows_in;
use crate::{HaplotypeSet, Haplotypes, Kernel};

/// The kernel that counts alleles in an array of variants by samples by ploidy, and gathers chosen haplotypes.
pub struct AlleleCounter {
    pub(crate) sets: usize,
    chunk_rows: usize,
    pub(crate) row_len: usize,
    /// The plane that marks negative numbers, as a bit.
    pub(crate) sign: u64,
    columns: Vec<Vec<usize>>,
    /// For each of `columns`, the sets that have samples there.
    pub(crate) masks: Vec<Vec<(usize, RowMask)>>,
    /// For each of `columns`, what is gathered from it.
    pub(crate) pieces: Vec<Vec<Piece>>,
    /// The words in a row of each gathered set.
    pub(crate) widths: Vec<usize>,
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
    /// The gathered haplotypes.
    pub haplotypes: Haplotypes,
}

/// What a thread keeps between blocks.
#[derive(Default)]
pub struct AlleleScratch {
    /// The lines of a block at which a plane above the first has bits.
    high_lines: Vec<u64>,
    /// A row that does not lie whole in its block, from a byte's start.
    row: PlaneSet,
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
    /// A kernel for an array of this spec and these sets of samples, which may overlap. So may `gathered`.
    pub fn new(spec: &ArraySpec, sets: &[&[usize]], gathered: &[HaplotypeSet]) -> Self {
        Self::by_slot(spec, sets.len(), |set, _| sets[set], gathered)
    }

    /// Like [`new`](Self::new), for sets of the haplotypes of diploids.
    pub fn of_haplotypes(spec: &ArraySpec, sets: &[HaplotypeSet], gathered: &[HaplotypeSet]) -> Self {
        Self::by_slot(spec, sets.len(), |set, slot| &sets[set].samples[slot], gathered)
    }

    /// `members` gives the samples whose allele in a slot belongs to a set.
    fn by_slot<'a>(
        spec: &ArraySpec,
        sets: usize,
        members: impl Fn(usize, usize) -> &'a [usize],
        gathered: &[HaplotypeSet],
    ) -> Self {
        let (chunks, data_type) = (&spec.chunks, spec.element.data_type().unwrap_or(DataType::I8));
        let row_len = chunks[1] * chunks[2];
        let mut elements: BTreeMap<[usize; 2], BTreeMap<usize, Vec<usize>>> = BTreeMap::new();
        for set in 0..sets {
            for slot in 0..spec.shape[2] {
                for samples in members(set, slot).chunk_by(|left, right| left / chunks[1] == right / chunks[1]) {
                    let column = samples[0] / chunks[1];
                    let own = elements.entry([column, slot / chunks[2]]).or_default().entry(set).or_default();
                    own.extend(
                        samples.iter().map(|sample| (sample - column * chunks[1]) * chunks[2] + slot % chunks[2]),
                    );
                }
            }
        }
        let mut pieces = pieces(gathered, chunks);
        pieces.keys().for_each(|&column| _ = elements.entry(column).or_default());
        let masks = |sets: &BTreeMap<usize, Vec<usize>>| {
            sets.iter().map(|(&set, own)| (set, RowMask::new(own, row_len))).collect()
        };
        Self {
            sets,
            chunk_rows: chunks[0],
            row_len,
            sign: u64::from(data_type.is_signed()) << (8 * data_type.size() - 1),
            columns: elements.keys().map(|column| column.to_vec()).collect(),
            masks: elements.values().map(masks).collect(),
            pieces: elements.keys().map(|column| pieces.remove(column).unwrap_or_default()).collect(),
            widths: gathered.iter().map(HaplotypeSet::words).collect(),
        }
    }

    #[inline(always)]
    fn count<S: Simd>(
        &self,
        simd: S,
        AlleleScratch { high_lines, row: spare }: &mut AlleleScratch,
        chunk: &[usize],
        block: &Planes,
        counts: &mut AlleleCounts,
    ) {
        let Ok(column) = self.columns.binary_search_by(|column| column[..].cmp(&chunk[1..])) else { return };
        if !self.pieces[column].is_empty() {
            self.gather(simd, spare, chunk[0], &self.pieces[column], block, counts);
        }
        let has_high = block.present() > 1 && !self.masks[column].is_empty();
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

    #[inline(always)]
    fn gather<S: Simd>(
        &self,
        simd: S,
        spare: &mut PlaneSet,
        chunk_row: usize,
        pieces: &[Piece],
        block: &Planes,
        counts: &mut AlleleCounts,
    ) {
        for (row, start) in rows_in(block, chunk_row * self.chunk_rows, self.row_len, &counts.rows) {
            let held = start.max(0) as usize..((start + self.row_len as isize) as usize).min(block.elements().len());
            let is_whole = held.len() == self.row_len && start % 8 == 0;
            if !is_whole {
                spare.reset(self.row_len.next_multiple_of(512), block.depth() / 8);
                spare.copy_from(block, held.clone(), (held.start as isize - start) as usize);
            }
            let plane = |bit: usize| match is_whole {
                _ if bit >= block.depth() => &[][..],
                true => block.padded_plane(bit).map_or(&[][..], |plane| &plane[held.start / 8..]),
                false => spare.plane(bit).unwrap_or_default(),
            };
            let high: Vec<_> = set_bits(block.present() & !1).map(|bit| (bit, plane(bit))).collect();
            let source = Row { low: plane(0), negative: plane(self.sign.trailing_zeros() as usize), high: &high };
            for piece in pieces {
                piece.gather(simd, &source, row, &mut counts.haplotypes);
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
    type Scratch = AlleleScratch;

    fn columns(&self) -> &[Vec<usize>] {
        &self.columns
    }

    fn partial_bytes(&self, rows: usize) -> u64 {
        let gathered: usize = self.widths.iter().map(|words| 16 + 2 * 8 * words).sum();
        (rows * (self.sets * (8 + size_of::<OtherAllele>()) + gathered)) as u64
    }

    fn begin(&self, rows: Range<usize>) -> AlleleCounts {
        let zeros = vec![0; rows.len() * self.sets];
        let haplotypes = Haplotypes::new(rows.len(), self.widths.clone());
        AlleleCounts { rows, ones: zeros.clone(), missing: zeros, others: Vec::new(), haplotypes }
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
