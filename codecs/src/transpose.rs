//! Elements to lanes (one byte of each element) to bit planes, and back.

use fearless_simd::{dispatch, prelude::*, u8x64};

use crate::Planes;
use crate::simd::{Level, nonzero_bytes, set_bit_where};

/// Writes the eight planes of `lane` back to back into `planes`, and returns the OR of its bytes.
///
/// Each plane is `lane.len().div_ceil(8)` bytes long.
pub fn lane_to_planes(level: Level, lane: &[u8], planes: &mut [u8]) -> u8 {
    dispatch!(level, simd => lane_to_planes_in(simd, lane, planes))
}

#[inline(always)]
fn lane_to_planes_in<S: Simd>(simd: S, lane: &[u8], planes: &mut [u8]) -> u8 {
    let stride = lane.len().div_ceil(8);
    let mut any = u8x64::splat(simd, 0);
    // Eight lines fill one cache line of each plane, which spares the cache eight colliding streams.
    let (groups, rest) = lane.as_chunks::<512>();
    for (number, group) in groups.iter().enumerate() {
        let group = group.as_chunks().0;
        let lines: [u8x64<S>; 8] = std::array::from_fn(
            #[inline(always)]
            |at| u8x64::load_array_ref(simd, &group[at]),
        );
        for line in lines {
            any |= line;
        }
        for bit in 0..8 {
            let words = planes[bit * stride + number * 64..][..64].as_chunks_mut().0;
            for (word, line) in words.iter_mut().zip(lines) {
                *word = nonzero_bytes(line & (1u8 << bit)).to_le_bytes();
            }
        }
    }
    for (number, part) in rest.chunks(64).enumerate() {
        let mut padded = [0; 64];
        padded[..part.len()].copy_from_slice(part);
        let line = u8x64::load_array(simd, padded);
        any |= line;
        let bytes = part.len().div_ceil(8);
        for bit in 0..8 {
            let word = nonzero_bytes(line & (1u8 << bit)).to_le_bytes();
            planes[bit * stride + groups.len() * 64 + number * 8..][..bytes].copy_from_slice(&word[..bytes]);
        }
    }
    any.to_array().iter().fold(0, |any, byte| any | byte)
}

/// Rebuilds byte number `lane` of each element. `out` is the block's length, rounded up to 64.
pub(crate) fn planes_to_lane(level: Level, block: &Planes, lane: usize, out: &mut [u8]) {
    dispatch!(level, simd => planes_to_lane_in(simd, block, lane, out));
}

#[inline(always)]
fn planes_to_lane_in<S: Simd>(simd: S, block: &Planes, lane: usize, out: &mut [u8]) {
    let planes: [_; 8] = std::array::from_fn(|bit| block.padded_plane(lane * 8 + bit).map(|plane| plane.as_chunks().0));
    for (at, line) in out.as_chunks_mut().0.iter_mut().enumerate() {
        let mut bytes = u8x64::splat(simd, 0);
        for (bit, plane) in planes.iter().enumerate() {
            if let Some(words) = plane {
                bytes = set_bit_where(simd, bytes, u64::from_le_bytes(words[at]), bit);
            }
        }
        bytes.store_array(line);
    }
}

/// Copies byte number `lane` of each element to `out`.
pub fn elements_to_lane(elements: &[u8], item_size: usize, lane: usize, out: &mut [u8]) {
    #[inline(always)]
    fn gather<const SIZE: usize>(elements: &[u8], lane: usize, out: &mut [u8]) {
        for (byte, element) in out.iter_mut().zip(elements.as_chunks::<SIZE>().0) {
            let mut word = [0; 8];
            word[..SIZE].copy_from_slice(element);
            *byte = (u64::from_le_bytes(word) >> (8 * lane)) as u8;
        }
    }
    match item_size {
        1 => out.copy_from_slice(elements),
        2 => gather::<2>(elements, lane, out),
        4 => gather::<4>(elements, lane, out),
        _ => out.iter_mut().zip(elements.chunks_exact(item_size)).for_each(|(byte, element)| *byte = element[lane]),
    }
}

/// Undoes the byte shuffle of Blosc and HDF5. Bytes after the last whole element stay in place.
pub fn unshuffle_bytes(shuffled: &[u8], item_size: usize, out: &mut [u8]) {
    lanes_to_elements(crate::simd::chosen().1, shuffled, item_size, out);
}

pub(crate) fn lanes_to_elements(level: Level, shuffled: &[u8], item_size: usize, out: &mut [u8]) {
    #[inline(always)]
    fn weave<const SIZE: usize>(shuffled: &[u8], out: &mut [u8]) {
        let elements = out.as_chunks_mut::<SIZE>().0;
        let len = elements.len();
        let lanes: [&[u8]; SIZE] = std::array::from_fn(|lane| &shuffled[lane * len..][..len]);
        for (at, element) in elements.iter_mut().enumerate() {
            *element = std::array::from_fn(|lane| lanes[lane][at]);
        }
    }
    let len = out.len() / item_size;
    dispatch!(level, _simd => match item_size {
        1 => out.copy_from_slice(shuffled),
        2 => weave::<2>(shuffled, out),
        4 => weave::<4>(shuffled, out),
        8 => weave::<8>(shuffled, out),
        _ => (0..len * item_size).for_each(|at| out[at] = shuffled[at % item_size * len + at / item_size]),
    });
    out[len * item_size..].copy_from_slice(&shuffled[len * item_size..]);
}
