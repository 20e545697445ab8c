//! A buffer of zeros on which a decoder paints only what is not zero.
//!
//! A block of rare variants is 99% zeros, and an ordinary decoder spends its time writing them. Here a
//! match of zeros costs nothing, and the marks tell a kernel which cache lines are worth reading.

use std::ops::Range;

use fearless_simd::{prelude::*, u8x64};

use crate::simd::{first_bytes, next_marked, nonzero_bytes};
use crate::{AlignedBuffer, SLACK};

#[derive(Default)]
pub(crate) struct Canvas {
    bytes: AlignedBuffer,
    /// One bit for each 64-byte line that is not all zero.
    marks: Vec<u64>,
}

impl Canvas {
    /// Wipes it, and makes room for `size` bytes.
    #[inline(always)]
    pub fn reset(&mut self, size: usize) {
        let lines = self.bytes.as_chunks_mut::<64>().0;
        for (marks, first) in self.marks.iter_mut().zip((0..).step_by(64)) {
            while *marks != 0 {
                lines[first + marks.trailing_zeros() as usize] = [0; 64];
                *marks &= *marks - 1;
            }
        }
        let len = (size + SLACK).next_multiple_of(64);
        self.bytes.scratch(len);
        self.marks.resize(len / 64 / 64 + 2, 0);
    }

    /// A brush for the stream that fills these bytes. Streams must be painted in order.
    #[inline(always)]
    pub fn brush<S: Simd>(&mut self, simd: S, stream: Range<usize>) -> Brush<'_, S> {
        Brush {
            simd,
            bytes: &mut self.bytes,
            marks: &mut self.marks,
            start: stream.start,
            at: stream.start,
            end: stream.end,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn marks(&self) -> &[u64] {
        &self.marks
    }

    /// One bit for each of `count` planes of `stride` bytes that is not all zero.
    #[inline(always)]
    pub fn planes_present(&self, stride: usize, count: usize) -> u64 {
        let (mut present, mut at, end) = (0, 0, stride * count);
        while at < end {
            at = at.max(64 * next_marked(&self.marks, at / 64, end.div_ceil(64)));
            // A line may owe its mark to the plane before or after.
            let (plane, line_end) = (at / stride, (at + 1).next_multiple_of(64));
            let plane_end = (plane + 1) * stride;
            let any = at < end && self.bytes[at..line_end.min(plane_end)].iter().fold(0, |any, byte| any | byte) != 0;
            present |= u64::from(any) << (plane % 64);
            at = if any { plane_end } else { line_end.min(plane_end) };
        }
        present
    }
}

/// Executes a stream's literals and matches. Each call returns `None` if it does not fit the stream.
pub(crate) struct Brush<'a, S> {
    simd: S,
    bytes: &'a mut [u8],
    marks: &'a mut [u64],
    start: usize,
    at: usize,
    end: usize,
}

impl<S: Simd> Brush<'_, S> {
    /// Whether the stream has been filled.
    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.at == self.end
    }

    #[inline(always)]
    fn advance(&mut self, len: usize) -> Option<usize> {
        let to = self.at;
        self.at += len;
        (self.at <= self.end).then_some(to)
    }

    /// Writes a line whose bytes past the end of the painting are zero, and returns whether any is not.
    #[inline(always)]
    fn put(&mut self, line: u8x64<S>, to: usize) -> bool {
        line.store_slice(&mut self.bytes[to..to + 64]);
        let (set, first) = (u128::from(nonzero_bytes(line)) << (to % 64), to / 64);
        self.marks[first / 64] |= u64::from(set as u64 != 0) << (first % 64);
        self.marks[(first + 1) / 64] |= u64::from(set >> 64 != 0) << ((first + 1) % 64);
        set != 0
    }

    /// Paints the first `len` bytes of `padded`, which has 64 to spare.
    #[inline(always)]
    pub fn literals(&mut self, padded: &[u8], len: usize) -> Option<()> {
        let (to, mut done) = (self.advance(len)?, 0);
        loop {
            let line = u8x64::load_array_ref(self.simd, padded.get(done..)?.first_chunk()?);
            self.put(line & first_bytes(self.simd, len - done), to + done);
            done += 64;
            if done >= len {
                return Some(());
            }
        }
    }

    /// Paints `len` copies of `byte`.
    #[inline(always)]
    pub fn run(&mut self, byte: u8, len: usize) -> Option<()> {
        let to = self.advance(len)?;
        for done in (0..if byte == 0 { 0 } else { len }).step_by(64) {
            self.put(first_bytes(self.simd, len - done) & byte, to + done);
        }
        Some(())
    }

    /// Paints `len` bytes that repeat those from `distance` back.
    #[inline(always)]
    pub fn repeat(&mut self, distance: usize, len: usize) -> Option<()> {
        if distance.wrapping_sub(1) >= self.at - self.start {
            return None;
        }
        if distance == 1 {
            return self.run(self.bytes[self.at - 1], len);
        }
        let (to, mut done) = (self.advance(len)?, 0);
        // A match that overlaps its source is copied in steps that double, unless it is all zeros.
        while done < len {
            let step = (distance + done).min(len - done);
            if !self.copy(to - distance..to - distance + step, to + done) {
                break;
            }
            done += step;
        }
        Some(())
    }

    /// Copies the marked lines of `source`, and returns whether any byte was not zero.
    #[inline(always)]
    fn copy(&mut self, source: Range<usize>, to: usize) -> bool {
        let (mut from, mut any) = (source.start, false);
        loop {
            let line = u8x64::from_slice(self.simd, &self.bytes[from..from + 64]);
            any |= self.put(line & first_bytes(self.simd, source.end - from), to + from - source.start);
            from += 64;
            from = from.max(64 * next_marked(self.marks, from / 64, source.end.div_ceil(64)));
            if from >= source.end {
                return any;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use fearless_simd::dispatch;

    use super::*;
    use crate::simd::levels;
    use crate::zstd::SparseDecoder;

    /// Stretches of zeros, of noise, of one byte and of earlier stretches: every kind of block and sequence.
    fn sample(random: &mut fastrand::Rng) -> Vec<u8> {
        let (size, longest, symbols) = (1 << random.u32(0..20), 1 << random.u32(1..18), 1 << random.u32(1..9));
        let mut bytes = Vec::new();
        while bytes.len() < size {
            let (len, start) = (random.usize(..longest) >> random.u32(..6), bytes.len());
            match random.u8(..5) {
                0 => bytes.extend((0..len).map(|_| (random.u32(..symbols) & random.u32(..symbols)) as u8)),
                1 => bytes.resize(start + len, random.u8(..)),
                2 if start > 0 => {
                    let from = start - 1 - (random.usize(..start) >> random.u32(..12));
                    (0..len).for_each(|at| bytes.push(bytes[from + at]));
                }
                _ => bytes.extend(std::iter::repeat_n(0, len).chain([1 << random.u8(..8)])),
            }
        }
        bytes
    }

    /// Paints after `offset` zeros, checks the marks, and returns the bytes.
    fn painted(
        canvas: &mut Canvas,
        level: crate::simd::Level,
        frame: &[u8],
        size: usize,
        is_lz4: bool,
    ) -> Option<Vec<u8>> {
        let offset = size % 77;
        canvas.reset(offset + size);
        dispatch!(level, simd => {
            let brush = &mut canvas.brush(simd, offset..offset + size);
            if is_lz4 { crate::lz4::paint(frame, &mut Vec::new(), brush) } else { SparseDecoder::default().paint(frame, size, brush) }
        })?;
        for (line, bytes) in canvas.bytes.chunks(64).enumerate() {
            assert_eq!(
                canvas.marks.get(line / 64).is_some_and(|marks| marks >> (line % 64) & 1 == 1),
                bytes != [0; 64]
            );
        }
        Some(canvas.bytes[offset..offset + size].to_vec())
    }

    #[test]
    fn the_sparse_decoders_equal_the_libraries_and_survive_damage() {
        let (mut random, mut canvas) = (fastrand::Rng::with_seed(1), Canvas::default());
        for round in 0..1500 {
            let (raw, is_lz4, level) = (sample(&mut random), round % 4 == 0, levels()[round / 4 % levels().len()].1);
            let strength = [-5, 1, 3, 7, 13, 19][random.usize(..if raw.len() < 50_000 { 6 } else { 4 })];
            let mut frame =
                if is_lz4 { lz4_flex::block::compress(&raw) } else { ::zstd::bulk::compress(&raw, strength).unwrap() };
            assert!(painted(&mut canvas, level, &frame, raw.len(), is_lz4).as_ref() == Some(&raw), "round {round}");

            let bit = random.usize(..8 * frame.len()) >> random.u32(..8);
            frame[bit / 8] ^= 1 << (bit % 8);
            let theirs = if is_lz4 {
                lz4_flex::block::decompress(&frame, raw.len()).ok()
            } else {
                ::zstd::bulk::decompress(&frame, raw.len()).ok()
            };
            if let Some((ours, theirs)) = painted(&mut canvas, level, &frame, raw.len(), is_lz4).zip(theirs) {
                assert!(ours == theirs, "round {round}, damaged");
            }
        }
    }
}
