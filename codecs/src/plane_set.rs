use std::ops::Range;

use bitvec::prelude::*;

use crate::Planes;

/// A whole chunk held as bit planes, of which only those with set bits take memory.
///
/// It is filled from other chunks' blocks, so changing a chunk shape never un-shuffles anything.
#[derive(Debug, Default)]
pub struct PlaneSet {
    len: usize,
    planes: Vec<Vec<u8>>,
}

impl PlaneSet {
    /// Makes this a chunk of `len` zeros of `item_size` bytes each.
    pub fn reset(&mut self, len: usize, item_size: usize) {
        self.len = len;
        self.planes.resize_with(item_size * 8, Vec::new);
        self.planes.iter_mut().for_each(Vec::clear);
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.len
    }

    /// Plane `bit`, or `None` if it was never written.
    pub fn plane(&self, bit: usize) -> Option<&[u8]> {
        self.planes.get(bit).filter(|plane| !plane.is_empty()).map(Vec::as_slice)
    }

    /// Plane `bit`, for writing.
    pub fn plane_mut(&mut self, bit: usize) -> &mut [u8] {
        self.planes[bit].resize(self.len.div_ceil(8), 0);
        &mut self.planes[bit]
    }

    /// Copies the elements `from` of `block` (counted from its start) to this chunk, starting at `to`.
    pub fn copy_from(&mut self, block: &Planes, from: Range<usize>, to: usize) {
        for bit in 0..block.depth() {
            if let Some(source) = block.padded_plane(bit) {
                self.copy_plane(bit, source, from.clone(), to);
            }
        }
    }

    /// Copies the bits `from` of `padded_source`, which has a byte to spare, into plane `bit` at `to`.
    pub fn copy_plane(&mut self, bit: usize, padded_source: &[u8], from: Range<usize>, to: usize) {
        copy_bits(padded_source, from, self.plane_mut(bit), to);
    }
}

/// Single bits up to the target's byte boundary, then whole bytes, then single bits again.
fn copy_bits(padded_source: &[u8], from: Range<usize>, target: &mut [u8], to: usize) {
    let head = (to.wrapping_neg() % 8).min(from.len());
    let whole = (from.len() - head) / 8;
    let (source, shift) = (&padded_source[(from.start + head) / 8..], (from.start + head) % 8);
    let middle = &mut target[(to + head).div_ceil(8)..][..whole];
    for ((byte, low), high) in middle.iter_mut().zip(source).zip(&source[1..]) {
        *byte = (u16::from_le_bytes([*low, *high]) >> shift) as u8;
    }
    let (source, target) = (padded_source.view_bits::<Lsb0>(), target.view_bits_mut::<Lsb0>());
    for at in (0..head).chain(head + whole * 8..from.len()) {
        target.set(to + at, source[from.start + at]);
    }
}
