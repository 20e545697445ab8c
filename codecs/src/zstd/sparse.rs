//! Compressed blocks (section 3.1.1.3 of RFC 8878), painted on a canvas.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::entropy::{Backward, Huffman, PADDING, StateTable, bits_at};
use super::frame::{Kind, MAX_BLOCK, for_each_block};
use crate::canvas::Brush;

/// The extra bits of each code for a literal length, and for a match length.
const LITERAL_BITS: [u8; 36] = extra_bits([1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]);
const MATCH_BITS: [u8; 53] = extra_bits([1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]);
const LITERAL_CODES: [(u32, u8); 64] = codes(&LITERAL_BITS, 0);
const MATCH_CODES: [(u32, u8); 64] = codes(&MATCH_BITS, 3);

/// For literal lengths, offsets and match lengths: the predefined shares, their log, the symbols and the largest log.
#[rustfmt::skip]
const ALPHABETS: [(&[i16], u8, usize, u8); 3] = [
    (&[4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1], 6, 36, 9),
    (&[1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1], 5, 32, 8),
    (&[1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
       1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1], 6, 53, 9),
];

/// Zeros, then `last`.
const fn extra_bits<const ALL: usize, const LAST: usize>(last: [u8; LAST]) -> [u8; ALL] {
    let mut bits = [0; ALL];
    bits.split_at_mut(ALL - LAST).1.copy_from_slice(&last);
    bits
}

/// Each code's smallest value and its extra bits. A code starts where the one before it ends.
const fn codes(bits: &[u8], mut value: u32) -> [(u32, u8); 64] {
    let (mut codes, mut code) = ([(0, 0); 64], 0);
    while code < bits.len() {
        codes[code] = (value, bits[code]);
        (value, code) = (value + (1 << bits[code]), code + 1);
    }
    codes
}

#[derive(Default)]
pub(crate) struct SparseDecoder {
    padded: Vec<u8>,
    literals: Vec<u8>,
    huffman: Huffman,
    tables: [StateTable; 3],
}

/// What the blocks of a frame pass on.
struct History {
    distances: [usize; 3],
    has_huffman: bool,
    has_tables: bool,
}

impl SparseDecoder {
    /// Paints a frame of `size` bytes. Returns `None` if it is unusual or damaged.
    #[inline(always)]
    pub fn paint<S: Simd>(&mut self, frame: &[u8], size: usize, brush: &mut Brush<S>) -> Option<()> {
        self.padded.resize(PADDING, 0);
        self.padded.extend_from_slice(frame);
        self.padded.extend([0; PADDING]);
        let mut history = History { distances: [1, 4, 8], has_huffman: false, has_tables: false };
        for_each_block(
            frame,
            size,
            #[inline(always)]
            |block| {
                let body = PADDING + block.body.start..PADDING + block.body.end;
                match block.kind {
                    Kind::Raw => brush.literals(&self.padded[body.start..], block.len),
                    Kind::Run => brush.run(self.padded[body.start], block.len),
                    Kind::Compressed => {
                        let sequences = self.read_literals(body.clone(), &mut history)?;
                        self.paint_sequences(sequences..body.end, &mut history, brush)
                    }
                }
            },
        )?;
        brush.is_done().then_some(())
    }

    /// Decodes the literals of a block, and returns where its sequences start.
    #[inline(always)]
    fn read_literals(&mut self, block: Range<usize>, history: &mut History) -> Option<usize> {
        let (frame, header) = (&self.padded[..], bits_at(&self.padded, 8 * block.start) as usize);
        let (kind, format) = (header & 3, header >> 2 & 3);
        let (header_len, len, stored) = if kind < 2 {
            let (header_len, len) =
                [(1, header >> 3 & 31), (2, header >> 4 & 0xFFF), (1, header >> 3 & 31), (3, header >> 4 & 0xF_FFFF)]
                    [format];
            (header_len, len, if kind == 0 { len } else { 1 })
        } else {
            let (header_len, bits) = [(3, 10), (3, 10), (4, 14), (5, 18)][format];
            (header_len, header >> 4 & ((1 << bits) - 1), header >> (4 + bits) & ((1 << bits) - 1))
        };
        let (mut start, end) = (block.start + header_len, block.start + header_len + stored);
        (end < block.end && len <= MAX_BLOCK).then_some(())?;
        self.literals.resize(len + 64, 0);
        let out = &mut self.literals[..len];
        match kind {
            0 => out.copy_from_slice(&frame[start..end]),
            1 => out.fill(frame[start]),
            _ => {
                if kind == 2 {
                    (start, history.has_huffman) = (self.huffman.read(frame, start)?, true);
                }
                history.has_huffman.then_some(())?;
                let stream = |bytes| Backward::new(frame, bytes);
                if format == 0 {
                    self.huffman.decode([stream(start..end)?], out)?;
                } else {
                    let (sizes, a) = (bits_at(frame, 8 * start) as usize, start + 6);
                    let b = a + (sizes & 0xFFFF);
                    let c = b + (sizes >> 16 & 0xFFFF);
                    let d = c + (sizes >> 32 & 0xFFFF);
                    self.huffman.decode([stream(a..b)?, stream(b..c)?, stream(c..d)?, stream(d..end)?], out)?;
                }
            }
        }
        Some(end)
    }

    #[inline(always)]
    fn paint_sequences<S: Simd>(
        &mut self,
        bytes: Range<usize>,
        history: &mut History,
        brush: &mut Brush<S>,
    ) -> Option<()> {
        let (frame, mut literals) = (&self.padded[..], &self.literals[..]);
        let [first, second, third] = frame[bytes.start..].first_chunk()?.map(usize::from);
        let (count, mut at) = match first {
            ..128 => (first, bytes.start + 1),
            128..255 => ((first - 128) << 8 | second, bytes.start + 2),
            _ => (0x7F00 + (third << 8 | second), bytes.start + 3),
        };
        if count == 0 {
            return brush.literals(literals, literals.len() - 64).filter(|()| at == bytes.end);
        }
        let modes = Some(frame[at]).filter(|modes| modes & 3 == 0)?;
        at += 1;
        for ((table, (shares, log, symbols, most_log)), shift) in self.tables.iter_mut().zip(ALPHABETS).zip([6, 4, 2]) {
            match modes >> shift & 3 {
                0 => table.build(shares, log),
                1 => {
                    table.set_single(*frame.get(at).filter(|&&symbol| usize::from(symbol) < symbols)?);
                    at += 1;
                }
                2 => at = table.read(frame, at, symbols, most_log)?,
                _ => history.has_tables.then_some(())?,
            }
        }
        history.has_tables = true;

        let ([literal_table, offset_table, match_table], stream) =
            (&self.tables, &mut Backward::new(frame, at..bytes.end)?);
        let (mut literal, mut offset, mut matched) =
            (literal_table.first(stream), offset_table.first(stream), match_table.first(stream));
        for left in (0..count).rev() {
            let mut value = |(base, bits): (u32, u8)| base as usize + stream.read(bits);
            let code = value((1 << (offset.symbol % 32), offset.symbol % 32));
            let len = value(MATCH_CODES[usize::from(matched.symbol) % 64]);
            let literal_len = value(LITERAL_CODES[usize::from(literal.symbol) % 64]);
            if left > 0 {
                literal = literal_table.next(literal, stream);
                matched = match_table.next(matched, stream);
                offset = offset_table.next(offset, stream);
            }
            brush.literals(literals, literal_len)?;
            literals = literals.get(literal_len..).filter(|rest| rest.len() >= 64)?;
            brush.repeat(history.distance(code, literal_len), len)?;
        }
        brush.literals(literals, literals.len() - 64).filter(|()| stream.is_spent())
    }
}

impl History {
    /// Codes 1 to 3 repeat a recent distance, and mean the next one along after no literals.
    #[inline(always)]
    fn distance(&mut self, code: usize, literal_len: usize) -> usize {
        let [first, second, third] = self.distances;
        let which = if code > 3 { 4 } else { code - usize::from(literal_len > 0) };
        let distance = [first, second, third, first.wrapping_sub(1), code.wrapping_sub(3)][which];
        self.distances = [distance, [second, first][which.min(1)], [third, third, second][which.min(2)]];
        distance
    }
}
