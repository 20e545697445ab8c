use std::ops::{Deref, DerefMut};

/// A growable byte buffer that starts on a page boundary, as direct I/O needs and SIMD loads like.
pub type AlignedBuffer = Aligned<4096>;

/// A growable byte buffer that starts on a multiple of `BOUNDARY`, and takes that many bytes more.
#[derive(Debug, Default)]
pub struct Aligned<const BOUNDARY: usize> {
    storage: Vec<u8>,
    start: usize,
}

impl<const BOUNDARY: usize> Aligned<BOUNDARY> {
    /// The boundary that the first byte lies on.
    pub const ALIGNMENT: usize = BOUNDARY;

    /// An empty buffer that can take `capacity` bytes without moving.
    pub fn with_capacity(capacity: usize) -> Self {
        let mut storage = Vec::<u8>::with_capacity(capacity + Self::ALIGNMENT);
        let start = storage.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT;
        storage.resize(start, 0);
        Self { storage, start }
    }

    fn reserve(&mut self, len: usize) {
        if self.start + len > self.storage.capacity() {
            let mut grown = Self::with_capacity(len.max(self.len() * 2));
            grown.storage.extend_from_slice(self);
            *self = grown;
        }
    }

    /// Sets the length. New bytes are zero.
    pub fn resize(&mut self, len: usize) {
        self.reserve(len);
        self.storage.resize(self.start + len, 0);
    }

    /// The first `len` bytes, after growing if needed. They keep whatever they held.
    pub fn scratch(&mut self, len: usize) -> &mut [u8] {
        if self.len() < len {
            self.resize(len);
        }
        &mut self[..len]
    }

    /// Appends `bytes`.
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        self.reserve(self.len() + bytes.len());
        self.storage.extend_from_slice(bytes);
    }
}

impl<const BOUNDARY: usize> Deref for Aligned<BOUNDARY> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.storage[self.start..]
    }
}

impl<const BOUNDARY: usize> DerefMut for Aligned<BOUNDARY> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }
}

impl<const BOUNDARY: usize> AsRef<[u8]> for Aligned<BOUNDARY> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alignment_and_contents_survive_growth() {
        let mut buffer = AlignedBuffer::default();
        for round in 0..40u8 {
            buffer.extend_from_slice(&[round; 1000]);
            assert_eq!(buffer.as_ptr().addr() % AlignedBuffer::ALIGNMENT, 0);
        }
        assert!(buffer.iter().enumerate().all(|(at, &byte)| usize::from(byte) == at / 1000));
    }
}
