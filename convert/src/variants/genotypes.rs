//! A record's calls, from text to bit planes, and from there to their place in a chunk.

use std::ops::Range;

use cytearc_codecs::simd::{chosen, set_bits};
use cytearc_codecs::{PlaneSet, elements_to_lane, lane_to_planes};
use fearless_simd::{dispatch, prelude::*, u8x64};

use super::column::{Entry, MISSING, push_narrow, size_for, widen};

const MAX_PLOIDY: usize = 255;
const MAX_ALLELE: i64 = i16::MAX as i64;

/// The calls of one record.
#[derive(Default)]
pub(super) struct Calls {
    /// Samples by ploidy, in `size` bytes each.
    pub alleles: Vec<u8>,
    pub size: usize,
    pub ploidy: usize,
    /// One byte for each sample.
    pub phased: Vec<u8>,
}

#[derive(Default)]
pub(super) struct PlaneScratch {
    lane: Vec<u8>,
    planes: Vec<u8>,
}

impl Calls {
    /// Takes alleles as numbers. `phased` is left as it is.
    pub fn set(&mut self, alleles: &[i64], ploidy: usize) -> Result<(), String> {
        let high = alleles.iter().fold(0, |high, &allele| allele.max(high));
        if ploidy > MAX_PLOIDY || high > MAX_ALLELE {
            return Err(format!(
                "a call passes the limit of {MAX_PLOIDY} alleles, or an allele that of {MAX_ALLELE}: check the GT field"
            ));
        }
        (self.size, self.ploidy) = (size_for(0, high), ploidy);
        self.alleles.clear();
        push_narrow(alleles, self.size, &mut self.alleles);
        Ok(())
    }

    /// Takes text in which every sample is like `0|1` or `./.` and nothing else, or returns false.
    pub fn set_from_short_text(&mut self, text: &[u8], samples: usize) -> bool {
        if text.len() + 1 != 4 * samples {
            return false;
        }
        (self.size, self.ploidy) = (1, 2);
        self.alleles.resize((2 * samples).next_multiple_of(64), 0);
        self.phased.resize(samples.next_multiple_of(64), 0);
        let is_short = dispatch!(chosen().1, simd => short_calls(simd, text, &mut self.alleles, &mut self.phased));
        self.alleles.truncate(2 * samples);
        self.phased.truncate(samples);
        is_short
    }

    /// The highest allele, or a mark if none is called.
    pub fn highest(&self) -> i64 {
        if self.size > 1 {
            return self.alleles.chunks(self.size).map(widen).max().unwrap_or(MISSING);
        }
        dispatch!(chosen().1, _simd => self.alleles.iter().fold(i8::MIN, |high, &allele| high.max(allele as i8))).into()
    }

    /// Keeps these samples, in this order.
    pub fn pick(&mut self, samples: &[usize]) {
        let call = self.size * self.ploidy;
        self.alleles = samples.iter().flat_map(|sample| &self.alleles[sample * call..][..call]).copied().collect();
        self.phased = samples.iter().map(|&sample| self.phased[sample]).collect();
    }

    /// Appends an entry: the ploidy, the size, and two bytes that mark the planes with bits; those planes; and
    /// the plane of phases if it has any.
    pub fn push_entry(&self, samples: Range<usize>, scratch: &mut PlaneScratch, out: &mut Vec<u8>) {
        let (start, call) = (out.len(), self.size * self.ploidy);
        out.extend([self.ploidy as u8, self.size as u8, 0, 0]);
        let mut push_planes = |lane: &[u8], out: &mut Vec<u8>| {
            let stride = lane.len().div_ceil(8);
            scratch.planes.resize(8 * stride, 0);
            let present = lane_to_planes(chosen().1, lane, &mut scratch.planes);
            set_bits(present.into()).for_each(|bit| out.extend(&scratch.planes[bit * stride..][..stride]));
            present
        };
        let alleles = &self.alleles[samples.start * call..samples.end * call];
        for number in 0..self.size {
            if self.size > 1 {
                scratch.lane.resize(alleles.len() / self.size, 0);
                elements_to_lane(alleles, self.size, number, &mut scratch.lane);
            }
            out[start + 2 + number] = push_planes(if self.size > 1 { &scratch.lane } else { alleles }, out);
        }
        push_planes(&self.phased[samples], out);
    }
}

/// 256 bytes of text are 64 calls: the even bytes are alleles, and the odd ones take turns as separator and tab.
#[inline(always)]
fn short_calls<S: Simd>(simd: S, text: &[u8], alleles: &mut [u8], phased: &mut [u8]) -> bool {
    let (groups, rest) = text.as_chunks::<256>();
    let mut last: [u8; 256] = bytemuck::cast([*b"0/0\t"; 64]);
    last[..rest.len()].copy_from_slice(rest);
    let (mut valid, mut alleles) = (u64::MAX, alleles.as_chunks_mut::<64>().0.iter_mut());
    for (group, phased) in groups.iter().chain([&last]).zip(phased.as_chunks_mut::<64>().0) {
        let lines = group.as_chunks::<64>().0;
        let mut between = [u8x64::splat(simd, 0); 2];
        for (pair, between) in lines.chunks(2).zip(&mut between) {
            let letters;
            (letters, *between) =
                u8x64::load_array_ref(simd, &pair[0]).deinterleave(u8x64::load_array_ref(simd, &pair[1]));
            let (numbers, missing) = (letters - b'0', letters.simd_eq(b'.'));
            valid &= numbers.simd_le(9).to_bitmask() | missing.to_bitmask();
            if let Some(out) = alleles.next() {
                missing.select(u8x64::splat(simd, 0xFF), numbers).store_array(out);
            }
        }
        let (separators, tabs) = between[0].deinterleave(between[1]);
        let bars = separators.simd_eq(b'|');
        valid &= (bars.to_bitmask() | separators.simd_eq(b'/').to_bitmask()) & tabs.simd_eq(b'\t').to_bitmask();
        bars.select(u8x64::splat(simd, 1), u8x64::splat(simd, 0)).store_array(phased);
    }
    valid == u64::MAX
}

/// One chunk each of `call_genotype`, its mask and its phases, filled record by record.
#[derive(Default)]
pub(super) struct CallChunks {
    pub planes: [PlaneSet; 3],
    ones: Vec<u8>,
    widened: Vec<u8>,
    /// The samples in a chunk, and those that are not padding.
    width: usize,
    samples: usize,
    ploidy: usize,
    depth: usize,
}

impl CallChunks {
    pub fn reset(&mut self, chunk: &[usize], samples: usize, size: usize) {
        (self.width, self.samples, self.ploidy, self.depth) = (chunk[1], samples, chunk[2], 8 * size);
        let calls = chunk[0] * chunk[1];
        for (planes, (len, size)) in
            self.planes.iter_mut().zip([(calls * self.ploidy, size), (calls * self.ploidy, 1), (calls, 1)])
        {
            planes.reset(len, size);
        }
        self.ones.resize(samples * self.ploidy / 8 + 2, 0xFF);
    }

    pub fn put(&mut self, row: usize, entry: Entry) {
        let ([alleles, mask, phases], len) = (&mut self.planes, self.samples * self.ploidy);
        let to = row * self.width * self.ploidy;
        // A record without GT has every allele missing.
        let (&[ploidy, size, low, high], planes) =
            entry.padded.split_first_chunk().filter(|_| entry.len > 0).unwrap_or((&[0, 0, 0, 0], &[]));
        let (ploidy, present) = (usize::from(ploidy), u16::from_le_bytes([low, high]));
        let stride = (self.samples * ploidy).div_ceil(8);
        for bit in 0..self.depth {
            let own = bit.min((8 * usize::from(size)).saturating_sub(1));
            let mut plane = (present >> own & 1 == 1)
                .then(|| &planes[(present & ((1 << own) - 1)).count_ones() as usize * stride..]);
            if entry.len == 0 {
                plane = Some(&self.ones);
            } else if ploidy != self.ploidy {
                // The alleles that a shorter call lacks are -2, which has every bit but the lowest.
                self.widened.clear();
                self.widened.resize(len / 8 + 2, 0);
                for at in 0..len {
                    let (from, slot) = (at / self.ploidy * ploidy + at % self.ploidy, at % self.ploidy);
                    let set = if slot < ploidy {
                        plane.map_or(0, |plane| plane[from / 8] >> (from % 8) & 1)
                    } else {
                        u8::from(bit > 0)
                    };
                    self.widened[at / 8] |= set << (at % 8);
                }
                plane = Some(&self.widened);
            }
            let Some(plane) = plane else { continue };
            alleles.copy_plane(bit, plane, 0..len, to);
            if bit == self.depth - 1 {
                mask.copy_plane(0, plane, 0..len, to);
            }
        }
        let start = present.count_ones() as usize * stride;
        // The specification has every call of a haploid store phased.
        let phased =
            if self.ploidy == 1 { Some(&self.ones[..]) } else { (entry.len > 4 + start).then(|| &planes[start..]) };
        phased.into_iter().for_each(|plane| phases.copy_plane(0, plane, 0..self.samples, row * self.width));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_text_equals_a_letter_at_a_time_at_every_level() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..600 {
            let samples = random.usize(1..200);
            let mut pick = |letters: &[u8]| letters[random.usize(..letters.len())];
            let mut text: Vec<u8> =
                (0..samples).flat_map(|_| [pick(b"0019."), pick(b"|/"), pick(b"0019."), b'\t']).collect();
            text.pop();
            let is_spoilt = round % 3 == 0;
            if is_spoilt {
                text[random.usize(..4 * samples - 1)] = b':';
            }
            for (_, level) in cytearc_codecs::simd::levels() {
                let (mut alleles, mut phased) =
                    (vec![9; (2 * samples).next_multiple_of(64)], vec![9; samples.next_multiple_of(64)]);
                assert_eq!(dispatch!(level, simd => short_calls(simd, &text, &mut alleles, &mut phased)), !is_spoilt);
                let allele = |&letter: &u8| if letter == b'.' { 0xFF } else { letter - b'0' };
                assert!(is_spoilt || text.iter().step_by(2).map(allele).eq(alleles[..2 * samples].iter().copied()));
                assert!(
                    is_spoilt
                        || text.chunks(4).map(|call| u8::from(call[1] == b'|')).eq(phased[..samples].iter().copied())
                );
            }
        }
    }
}
