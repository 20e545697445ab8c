//! Zstandard's entropy coders: finite state entropy (section 4.1 of RFC 8878) and Huffman (4.2).
//!
//! All take the whole frame, padded on both sides, so that any bit position can be read with one load.

use std::ops::Range;

/// The bytes of padding on each side of a frame.
pub(super) const PADDING: usize = 64;

/// At least 56 bits from a bit position on.
#[inline(always)]
pub(super) fn bits_at(frame: &[u8], position: usize) -> u64 {
    frame.get(position / 8..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u64::from_le_bytes(*bytes))
        >> (position % 8)
}

/// A bit stream that is read from its end.
pub(super) struct Backward<'a> {
    frame: &'a [u8],
    position: usize,
    start: usize,
}

impl<'a> Backward<'a> {
    #[inline(always)]
    pub fn new(frame: &'a [u8], bytes: Range<usize>) -> Option<Self> {
        // The highest set bit of the last byte marks the end.
        let marker = frame.get(bytes.clone())?.last()?.checked_ilog2()?;
        Some(Self { frame, position: 8 * (bytes.end - 1) + marker as usize, start: 8 * bytes.start })
    }

    /// Past the start it reads junk, which [`is_spent`](Self::is_spent) then rules out.
    #[inline(always)]
    pub fn read(&mut self, bits: u8) -> usize {
        self.position = self.position.wrapping_sub(bits.into());
        (bits_at(self.frame, self.position) & ((1 << bits) - 1)) as usize
    }

    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.position == self.start
    }
}

/// One state of a finite state entropy decoder.
#[derive(Clone, Copy, Default)]
pub(super) struct State {
    pub symbol: u8,
    bits: u8,
    base: u16,
}

#[derive(Clone)]
pub(super) struct StateTable {
    log: u8,
    states: [State; 512],
}

impl Default for StateTable {
    fn default() -> Self {
        Self { log: 0, states: [State::default(); 512] }
    }
}

impl StateTable {
    /// Makes it the table of one symbol.
    pub fn set_single(&mut self, symbol: u8) {
        (self.log, self.states[0]) = (0, State { symbol, bits: 0, base: 0 });
    }

    /// Builds it from shares that add up to `2^log`, where -1 counts as one and stands for less.
    #[inline(always)]
    pub fn build(&mut self, shares: &[i16], log: u8) {
        let size = 1usize << log;
        let (mut spread, mut next, mut usual, mut filled) = ([0u8; 512 + 16], [0u16; 64], size, 0);
        for (symbol, &share) in shares.iter().enumerate() {
            next[symbol % 64] = share.unsigned_abs();
            spread[filled..filled + 16].fill(symbol as u8);
            if share > 16 {
                spread[filled..filled + share as usize].fill(symbol as u8);
            } else if share < 0 {
                usual -= 1;
                self.states[usual].symbol = symbol as u8;
            }
            filled += share.max(0) as usize;
        }
        let (step, mut at) = (size / 2 + size / 8 + 3, 0);
        for &symbol in &spread[..filled] {
            self.states[at % 512].symbol = symbol;
            at = (at + step) & (size - 1);
            while at >= usual {
                at = (at + step) & (size - 1);
            }
        }
        for state in &mut self.states[..size] {
            let number = &mut next[usize::from(state.symbol) % 64];
            state.bits = log - (*number | 1).ilog2() as u8;
            state.base = (*number << state.bits) - size as u16;
            *number += 1;
        }
        self.log = log;
    }

    /// Builds it from the description at byte `at`, and returns the byte after that.
    #[inline(always)]
    pub fn read(&mut self, frame: &[u8], at: usize, symbols: usize, most_log: u8) -> Option<usize> {
        let log = Some(5 + (bits_at(frame, 8 * at) & 15) as u8).filter(|&log| log <= most_log)?;
        let (mut shares, mut count, mut position, mut left) = ([0i16; 64], 0, 8 * at + 4, 1u64 << log);
        while left > 0 {
            // Small values take one bit fewer.
            let (width, word) = ((left + 1).ilog2(), bits_at(frame, position));
            let (half, short_values) = (1 << width, (2 << width) - 2 - left);
            let (short, long) = (word & (half - 1), word & (2 * half - 1));
            let value = if short < short_values {
                short
            } else if long >= half {
                long - short_values
            } else {
                long
            };
            position += width as usize + usize::from(short >= short_values);
            *shares[..symbols].get_mut(count)? = value as i16 - 1;
            (count, left) = (count + 1, left.checked_sub(value.abs_diff(1))?);
            let mut zeros = if value == 1 { 3 } else { 0 };
            while zeros == 3 {
                zeros = bits_at(frame, position) as usize & 3;
                (count, position) = (count + zeros, position + 2);
            }
        }
        self.build(&shares[..count], log);
        Some(position.div_ceil(8))
    }

    #[inline(always)]
    pub fn first(&self, stream: &mut Backward) -> State {
        self.states[stream.read(self.log) % 512]
    }

    #[inline(always)]
    pub fn next(&self, state: State, stream: &mut Backward) -> State {
        self.states[(usize::from(state.base) + stream.read(state.bits)) % 512]
    }
}

const MOST_CODE_BITS: u32 = 11;

/// A Huffman code, as the symbol and the length of each prefix of `bits` bits.
pub(super) struct Huffman {
    bits: u32,
    codes: [[u8; 2]; (1 << MOST_CODE_BITS) + 8],
    weight_table: StateTable,
}

impl Default for Huffman {
    fn default() -> Self {
        Self { bits: 1, codes: [[0; 2]; _], weight_table: StateTable::default() }
    }
}

impl Huffman {
    /// Builds it from the description at byte `at`, and returns the byte after that.
    #[inline(always)]
    pub fn read(&mut self, frame: &[u8], at: usize) -> Option<usize> {
        let (header, mut weights) = (usize::from(*frame.get(at)?), [0u8; 256]);
        let (count, end) = match header.checked_sub(128) {
            Some(last) => {
                let packed = frame.get(at + 1..at + 2 + last / 2)?;
                (0..=last).for_each(|symbol| weights[symbol] = packed[symbol / 2] >> (4 - symbol % 2 * 4) & 15);
                (last + 1, at + 2 + last / 2)
            }
            None => (self.read_weights(frame, at + 1..at + 1 + header, &mut weights)?, at + 1 + header),
        };
        // The last weight is whatever completes a power of two.
        let total: u32 = weights[..count].iter().map(|&weight| 1 << weight >> 1).sum();
        self.bits = Some(total.checked_ilog2()? + 1).filter(|&bits| bits <= MOST_CODE_BITS)?;
        *weights.get_mut(count)? =
            Some((1 << self.bits) - total).filter(|rest: &u32| rest.is_power_of_two())?.ilog2() as u8 + 1;

        let (mut starts, mut used, mut used_count) = ([0usize; 17], [0u8; 256], 0);
        for (symbol, &weight) in weights[..=count].iter().enumerate() {
            used[used_count % 256] = symbol as u8;
            used_count += usize::from(weight > 0);
        }
        let used = used[..used_count].iter().map(|&symbol| (symbol, usize::from(weights[usize::from(symbol)]) % 16));
        used.clone().for_each(|(_, weight)| starts[weight + 1] += 1 << weight >> 1);
        (1..17).for_each(|weight| starts[weight] += starts[weight - 1]);
        for (symbol, weight) in used {
            let (code, len) = ([symbol, (self.bits as usize + 1 - weight) as u8], 1 << weight >> 1);
            let codes = &mut self.codes[starts[weight]..][..len];
            if len <= 2 {
                (codes[0], codes[len - 1]) = (code, code)
            } else {
                codes.fill(code)
            }
            starts[weight] += len;
        }
        Some(end)
    }

    /// Two states take turns until their stream runs out.
    #[inline(always)]
    fn read_weights(&mut self, frame: &[u8], bytes: Range<usize>, weights: &mut [u8; 256]) -> Option<usize> {
        let start = self.weight_table.read(frame, bytes.start, 13, 6)?;
        let (table, mut stream) = (&self.weight_table, Backward::new(frame, start..bytes.end)?);
        let (mut current, mut other) = (table.first(&mut stream), table.first(&mut stream));
        (stream.position >= stream.start).then_some(())?;
        for count in 0..254 {
            weights[count] = current.symbol;
            (current, other) = (other, table.next(current, &mut stream));
            if stream.position < stream.start {
                weights[count + 1] = current.symbol;
                return Some(count + 2);
            }
        }
        None
    }

    /// Fills `out` from one stream or from four, which then share it in equal parts.
    #[inline(always)]
    pub fn decode<const STREAMS: usize>(&self, mut streams: [Backward; STREAMS], out: &mut [u8]) -> Option<()> {
        let part = out.len().div_ceil(STREAMS);
        let common = out.len().checked_sub((STREAMS - 1) * part)?;
        let symbol = |stream: &mut Backward| {
            let prefix =
                bits_at(stream.frame, stream.position.wrapping_sub(self.bits as usize)) & ((1 << self.bits) - 1);
            let [symbol, len] = self.codes[prefix as usize % (1 << MOST_CODE_BITS)];
            stream.position = stream.position.wrapping_sub(len.into());
            symbol
        };
        for at in 0..part {
            for (number, stream) in streams.iter_mut().enumerate().take(STREAMS - usize::from(at >= common)) {
                out[number * part + at] = symbol(stream);
            }
        }
        streams.iter().all(Backward::is_spent).then_some(())
    }
}
