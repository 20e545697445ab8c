//! Masks over the rows of a plane.

use std::ops::Range;

use bitvec::prelude::*;
use fearless_simd::{prelude::*, u8x64, u64x8};

/// 64 set bytes, then 64 clear ones: any window of it keeps the start of a line.
const KEEP: [u8; 128] = {
    let mut bytes = [0; 128];
    let mut at = 0;
    while at < 64 {
        bytes[at] = 0xFF;
        at += 1;
    }
    bytes
};

/// Some elements of a row, at each offset into a byte at which a row can start.
pub(crate) struct RowMask {
    shifted: [Shifted; 8],
}

#[derive(Default)]
struct Shifted {
    /// The first byte with a set bit, counted from the one in which the row starts.
    first: usize,
    len: usize,
    /// The bytes from `first` on, then a line of zeros.
    bytes: Vec<u8>,
}

impl RowMask {
    /// A mask of `elements`, which must not be empty, in rows of `row_len`.
    pub fn new(elements: &[usize], row_len: usize) -> Self {
        let (low, high) = elements.iter().fold((usize::MAX, 0), |(low, high), &at| (low.min(at), high.max(at)));
        let shifted = std::array::from_fn(|shift| {
            if !(0..8).any(|row| row * row_len % 8 == shift) {
                return Shifted::default();
            }
            let (first, len) = ((low + shift) / 8, (high + shift) / 8 + 1 - (low + shift) / 8);
            let mut bytes = vec![0u8; len + 64];
            let bits = bytes.view_bits_mut::<Lsb0>();
            elements.iter().for_each(|at| bits.set(at + shift - 8 * first, true));
            Shifted { first, len, bytes }
        });
        Self { shifted }
    }

    /// The mask laid over a plane of `plane_bytes`, for the row that starts at bit `start` of it.
    #[inline(always)]
    pub fn at(&self, start: isize, plane_bytes: usize) -> Option<Overlay<'_>> {
        let mask = &self.shifted[start.rem_euclid(8) as usize];
        let first = start.div_euclid(8) + mask.first as isize;
        let bytes = first.max(0)..(first + mask.len as isize).min(plane_bytes as isize);
        (!bytes.is_empty()).then(|| Overlay {
            mask: &mask.bytes[(bytes.start - first) as usize..],
            bytes: bytes.start as usize..bytes.end as usize,
        })
    }
}

/// A mask in place over some bytes of a plane.
pub(crate) struct Overlay<'a> {
    mask: &'a [u8],
    bytes: Range<usize>,
}

impl Overlay<'_> {
    /// The set bits of a padded plane under the mask.
    #[inline(always)]
    pub fn count<S: Simd>(&self, simd: S, plane: &[u8]) -> u32 {
        let (whole, rest) = (self.bytes.len() / 64, self.bytes.len() % 64);
        let plane = &plane[self.bytes.start..].as_chunks().0[..=whole];
        let mask = &self.mask.as_chunks().0[..=whole];
        let keep = u8x64::from_slice(simd, &KEEP[64 - rest..][..64]);
        let last = u8x64::load_array_ref(simd, &plane[whole]) & u8x64::load_array_ref(simd, &mask[whole]) & keep;
        let mut counts = last.bitcast::<u64x8<S>>().count_ones();
        for (line, mask) in plane[..whole].iter().zip(mask) {
            counts += (u8x64::load_array_ref(simd, line) & u8x64::load_array_ref(simd, mask))
                .bitcast::<u64x8<S>>()
                .count_ones();
        }
        counts.reduce_sum() as u32
    }

    /// Calls `visit` with the place of each set bit of a padded plane under the mask.
    #[inline(always)]
    pub fn for_each_set(&self, plane: &[u8], mut visit: impl FnMut(usize)) {
        let words = plane[self.bytes.start..].as_chunks().0.iter().zip(self.mask.as_chunks().0);
        for (byte, (word, mask)) in self.bytes.clone().step_by(8).zip(words) {
            let inside = u64::MAX >> (64 - 8 * (self.bytes.end - byte).min(8));
            let mut bits = u64::from_le_bytes(*word) & u64::from_le_bytes(*mask) & inside;
            while bits != 0 {
                visit(8 * byte + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }
}
