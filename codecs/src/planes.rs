use std::ops::Range;

use fearless_simd::{dispatch, prelude::*, u8x64};

use crate::simd::{Level, chosen, marked_lines, nonzero_bytes, push_set_bits, set_bits};
use crate::{AlignedBuffer, transpose};

/// Readable bytes after each padded plane, so that a kernel's last vector load needs no special case.
pub const SLACK: usize = 128;

/// A run of a chunk's elements as bit planes: plane `b` holds bit `b` of each, lowest bit first.
///
/// Planes that are all zero are absent, and were usually never expanded.
#[derive(Debug, Clone, Copy)]
pub struct Planes<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) start: usize,
    pub(crate) len: usize,
    pub(crate) item_size: usize,
    pub(crate) present: u64,
    pub(crate) marks: Option<&'a [u64]>,
}

impl<'a> Planes<'a> {
    /// The elements of the chunk, in C order, that this block holds. The start is a multiple of 8.
    #[inline]
    pub fn elements(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// The number of planes, present or not.
    #[inline]
    pub fn depth(&self) -> usize {
        self.item_size * 8
    }

    /// One bit for each plane that has any bit set: the OR of all elements.
    #[inline]
    pub fn present(&self) -> u64 {
        self.present
    }

    /// The bytes in each plane.
    #[inline]
    pub fn plane_bytes(&self) -> usize {
        self.len.div_ceil(8)
    }

    /// Plane `bit`, or `None` if it is all zero. Bits past the last element are zero.
    #[inline]
    pub fn plane(&self, bit: usize) -> Option<&'a [u8]> {
        self.padded_plane(bit).map(|plane| &plane[..self.plane_bytes()])
    }

    /// Plane `bit`, followed by [`SLACK`] bytes of junk.
    #[inline]
    pub fn padded_plane(&self, bit: usize) -> Option<&'a [u8]> {
        let stride = self.plane_bytes();
        (self.present >> bit & 1 == 1).then(|| &self.bytes[bit * stride..][..stride + SLACK])
    }

    /// If the block is sparse, one bit for each 64-byte line of plane 0 that may not be zero, for
    /// [`marked_lines`](crate::simd::marked_lines). The last line may hold the start of plane 1.
    #[inline]
    pub fn marks(&self) -> Option<&'a [u64]> {
        self.marks
    }

    /// The bit pattern of the element `at` places into this block.
    #[inline]
    pub fn value(&self, at: usize) -> u64 {
        set_bits(self.present)
            .map(|bit| u64::from(self.bytes[bit * self.plane_bytes() + at / 8] >> (at % 8) & 1) << bit)
            .sum()
    }

    /// Byte number `lane` of each element, built in `buffer` and followed by [`SLACK`] bytes of junk.
    pub fn lane<'b>(&self, level: Level, lane: usize, buffer: &'b mut AlignedBuffer) -> &'b [u8] {
        let out = buffer.scratch(self.len + SLACK);
        transpose::planes_to_lane(level, self, lane, &mut out[..self.len.next_multiple_of(64)]);
        out
    }

    /// Sets in `out` one bit for each 64-byte line at which any of `planes` may not be zero,
    /// for [`marked_lines`](crate::simd::marked_lines).
    #[inline(always)]
    pub fn mark_lines<S: Simd>(&self, simd: S, planes: u64, out: &mut Vec<u64>) {
        let stride = self.plane_bytes();
        out.clear();
        out.resize(stride.div_ceil(64 * 64) + 1, 0);
        for bit in set_bits(planes & self.present) {
            let start = bit * stride;
            let Some(marks) = self.marks else {
                for (line, bytes) in self.bytes[start..].as_chunks().0[..stride.div_ceil(64)].iter().enumerate() {
                    out[line / 64] |= u64::from(nonzero_bytes(u8x64::load_array_ref(simd, bytes)) != 0) << (line % 64);
                }
                continue;
            };
            marked_lines(marks, start / 64..(start + stride).div_ceil(64), |line| {
                for byte in [(64 * line).max(start), (64 * line + 63).min(start + stride - 1)] {
                    out[(byte - start) / 64 / 64] |= 1 << ((byte - start) / 64 % 64);
                }
            });
        }
    }

    /// Sets `out` to the OR of the planes in `planes`, followed by [`SLACK`] zero bytes.
    #[inline(always)]
    fn union<'b>(&self, planes: u64, out: &'b mut AlignedBuffer) -> &'b mut [u8] {
        let out = out.scratch(self.plane_bytes() + SLACK);
        out.fill(0);
        for bit in set_bits(planes & self.present) {
            for (any, byte) in out.iter_mut().zip(self.plane(bit).unwrap_or_default()) {
                *any |= byte;
            }
        }
        out
    }
}

/// Turns blocks into sparse entries, reusing its buffers.
#[derive(Debug)]
pub struct EntryReader {
    level: Level,
    any: AlignedBuffer,
    lane: AlignedBuffer,
    places: Vec<u32>,
    values: Vec<u64>,
}

impl Default for EntryReader {
    fn default() -> Self {
        Self::new(chosen().1)
    }
}

impl EntryReader {
    /// A reader that uses the given SIMD level.
    pub fn new(level: Level) -> Self {
        Self { level, any: AlignedBuffer::default(), lane: AlignedBuffer::default(), places: vec![], values: vec![] }
    }

    /// The ascending places in `block` that have a bit in any of `planes`.
    pub fn places(&mut self, block: &Planes, planes: u64) -> &[u32] {
        let count = dispatch!(self.level, simd => find_places(simd, block, planes, &mut self.any, &mut self.places));
        &self.places[..count]
    }

    /// The ascending places in `block` of its non-zero elements, and their bit patterns.
    pub fn entries(&mut self, block: &Planes) -> (&[u32], &[u64]) {
        let count = self.places(block, block.present).len();
        let places = &self.places[..count];
        self.values.clear();
        self.values.resize(count, 0);
        for lane in (0..block.item_size).filter(|lane| (block.present >> (8 * lane)) as u8 != 0) {
            let bytes = block.lane(self.level, lane, &mut self.lane);
            for (value, &place) in self.values.iter_mut().zip(places) {
                *value |= u64::from(bytes[place as usize]) << (8 * lane);
            }
        }
        (places, &self.values)
    }
}

#[inline(always)]
fn find_places<S: Simd>(simd: S, block: &Planes, planes: u64, any: &mut AlignedBuffer, out: &mut Vec<u32>) -> usize {
    let words = &block.union(planes, any).as_chunks::<8>().0[..block.len.div_ceil(64)];
    let count: usize = words.iter().map(|word| u64::from_le_bytes(*word).count_ones() as usize).sum();
    if out.len() < count + 64 {
        out.resize(count + 64, 0);
    }
    let mut found = 0;
    for (at, word) in words.iter().enumerate() {
        found += push_set_bits(simd, u64::from_le_bytes(*word), at as u32 * 64, &mut out[found..]);
    }
    count
}
