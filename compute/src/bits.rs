//! Masks over the rows of a plane.

use std::ops::Range;

use bitvec::prelude::*;
use cytearc_codecs::simd::{first_bytes, marked_lines};
use fearless_simd::{prelude::*, u8x64, u64x8};

/// Some elements of a row, at each offset into a byte at which a row can start.
pub(crate) struct RowMask {
    shifted: [Shifted; 8],
}

#[derive(Default)]
struct Shifted {
    /// The first byte with a set bit, counted from the one in which the row starts.
    first: usize,
    len: usize,
    /// The bytes from `first` on, between two lines of zeros.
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
            let mut bytes = vec![0u8; len + 128];
            let bits = bytes[64..].view_bits_mut::<Lsb0>();
            elements.iter().for_each(|at| bits.set(at + shift - 8 * first, true));
            Shifted { first, len, bytes }
        });
        Self { shifted }
    }

    /// The element that its bits start at, which is a multiple of 8, and those bits.
    pub fn unshifted(&self) -> (usize, &[u8]) {
        let mask = &self.shifted[0];
        (8 * mask.first, &mask.bytes[64..][..mask.len])
    }

    /// The mask laid over a plane of `plane_bytes`, for the row that starts at bit `start` of it.
    #[inline(always)]
    pub fn at(&self, start: isize, plane_bytes: usize) -> Option<Overlay<'_>> {
        let mask = &self.shifted[start.rem_euclid(8) as usize];
        let first = start.div_euclid(8) + mask.first as isize;
        let bytes = first.max(0)..(first + mask.len as isize).min(plane_bytes as isize);
        // Starting on a cache line of the plane halves its loads.
        let line = bytes.start & !63;
        (!bytes.is_empty()).then(|| Overlay {
            mask: &mask.bytes[(64 + line - first) as usize..],
            bytes: line as usize..bytes.end as usize,
        })
    }
}

/// A mask in place over some bytes of a plane.
pub(crate) struct Overlay<'a> {
    mask: &'a [u8],
    bytes: Range<usize>,
}

impl Overlay<'_> {
    /// The set bits of a padded plane under the mask. `marks` may say which of its lines have any.
    #[inline(always)]
    pub fn count<S: Simd>(&self, simd: S, plane: &[u8], marks: Option<&[u64]>) -> u32 {
        let (first, last) = (self.bytes.start / 64, (self.bytes.len() - 1) / 64);
        let (plane, mask) = (&plane.as_chunks().0[first..=first + last], &self.mask.as_chunks().0[..=last]);
        let under = |line: usize| u8x64::load_array_ref(simd, &plane[line]) & u8x64::load_array_ref(simd, &mask[line]);
        let mut counts = count_ones(under(last) & first_bytes(simd, self.bytes.len() - 64 * last));
        match marks {
            Some(marks) => marked_lines(
                marks,
                first..first + last,
                #[inline(always)]
                |line| counts += count_ones(under(line - first)),
            ),
            None => {
                for line in 0..last {
                    counts += count_ones(under(line));
                }
            }
        }
        counts.reduce_sum() as u32
    }

    /// Calls `visit` with the number and the mask of each line under it that `marks` has.
    #[inline(always)]
    pub fn for_each_marked<S: Simd>(&self, simd: S, marks: &[u64], mut visit: impl FnMut(usize, u8x64<S>)) {
        let first = self.bytes.start / 64;
        marked_lines(
            marks,
            first..self.bytes.end.div_ceil(64),
            #[inline(always)]
            |line| {
                visit(line, load(simd, self.mask, line - first) & first_bytes(simd, self.bytes.end - 64 * line));
            },
        );
    }
}

/// Line number `line` of a padded plane.
#[inline(always)]
pub(crate) fn load<S: Simd>(simd: S, plane: &[u8], line: usize) -> u8x64<S> {
    u8x64::load_array_ref(simd, &plane.as_chunks().0[line])
}

/// The set bits in each word of a line.
#[inline(always)]
pub(crate) fn count_ones<S: Simd>(line: u8x64<S>) -> u64x8<S> {
    line.bitcast::<u64x8<S>>().count_ones()
}
