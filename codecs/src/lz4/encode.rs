use fearless_simd::{dispatch, prelude::*, u8x64};

use super::decode::length;
use super::{MIN_MATCH, MORE};
use crate::simd::{Level, nonzero_bytes, push_set_bits, trim_zeros};

/// A block must end with this many literals.
const LAST_LITERALS: usize = 5;
/// The last match must start at least this far from the end.
const LAST_MATCH_MARGIN: usize = 12;
const MAX_DISTANCE: usize = 65_535;

/// An encoder for sparse planes that looks only for runs of zeros.
///
/// SIMD finds the runs, so no byte is hashed. A run is matched together with the byte before it,
/// against the last place where that byte began a run at least as long.
#[derive(Debug, Default)]
pub struct ZeroRunEncoder {
    edges: Vec<u32>,
    out: Vec<u8>,
}

/// An earlier stretch that matches may point to.
#[derive(Clone, Copy, Default)]
struct Source {
    start: u32,
    len: u32,
}

impl Source {
    #[inline(always)]
    fn covers(self, start: usize, len: usize) -> bool {
        (len <= self.len as usize) & (start - self.start as usize <= MAX_DISTANCE)
    }
}

impl ZeroRunEncoder {
    /// Appends to `out` a block of `size` bytes: `live`, then zeros.
    pub fn encode(&mut self, level: Level, live: &[u8], size: usize, out: &mut Vec<u8>) {
        // A run takes at least four bytes and the gap after it one; the rest is room for junk.
        let most_edges = live.len() / 2 + 128;
        if self.edges.len() < most_edges {
            self.edges.resize(most_edges, 0);
        }
        if self.out.len() < live.len() * 2 + 64 {
            self.out.resize(live.len() * 2 + 64, 0);
        }
        let (written, anchor) = dispatch!(level, simd => self.encode_runs(simd, live, size));
        out.extend_from_slice(&self.out[..written]);
        finish(&live[anchor..], size - anchor, out);
    }

    /// Returns the bytes written, and the start of the literals that are still to write.
    #[inline(always)]
    fn encode_runs<S: Simd>(&mut self, simd: S, live: &[u8], size: usize) -> (usize, usize) {
        let edges = find_runs(simd, live, &mut self.edges);
        let mut runs = self.edges[..edges].as_chunks::<2>().0;
        while let [earlier @ .., [start, end]] = runs
            && (*start as usize + 1 + LAST_MATCH_MARGIN > size || *end as usize + LAST_LITERALS > size)
        {
            runs = earlier;
        }

        let out = &mut self.out[..];
        let mut after_byte = [Source::default(); 256];
        let mut zeros = Source::default();
        let (mut written, mut anchor) = (0, 0);
        for &[start, end] in runs {
            let (start, end) = (start as usize, end as usize);
            let before = start.saturating_sub(1);
            let with_byte = &mut after_byte[usize::from(live[before])];
            let known = *with_byte;
            let hit = known.covers(before, end - before);
            *with_byte = std::hint::select_unpredictable(
                hit,
                known,
                Source { start: before as u32, len: (end - before) as u32 },
            );
            let (mut to, mut from) = std::hint::select_unpredictable(hit, (before, known.start), (start, zeros.start));
            if !(hit | zeros.covers(start, end - start)) {
                // The run repeats its own first zero, and becomes the source of later runs.
                zeros = Source { start: start as u32, len: (end - start) as u32 };
                if end - start == MIN_MATCH {
                    continue;
                }
                (to, from) = (start + 1, start as u32);
            }
            written += sequence(&live[anchor..], to - anchor, to - from as usize, end - to, &mut out[written..]);
            anchor = end;
        }
        (written, anchor)
    }
}

/// Writes the start and end of each run of four or more zeros, and returns how many numbers it wrote.
#[inline(always)]
fn find_runs<S: Simd>(simd: S, live: &[u8], edges: &mut [u32]) -> usize {
    let (lines, rest) = live.as_chunks::<64>();
    let mut last = [1; 64];
    last[..rest.len()].copy_from_slice(rest);
    let (mut count, mut earlier_starts, mut earlier_covered) = (0, 0u64, 0u64);
    let mut zero = !nonzero_bytes(u8x64::load_array_ref(simd, lines.first().unwrap_or(&last)));
    for number in 0..=lines.len() {
        let next = !nonzero_bytes(u8x64::load_array_ref(simd, lines.get(number + 1).unwrap_or(&last)));
        let ahead = |by: u32| zero >> by | next << (64 - by);
        let starts = zero & ahead(1) & ahead(2) & ahead(3);
        let behind = |by: u32| starts << by | earlier_starts >> (64 - by);
        let covered = starts | behind(1) | behind(2) | behind(3);
        let changes = covered ^ (covered << 1 | earlier_covered >> 63);
        count += push_set_bits(simd, changes, number as u32 * 64, &mut edges[count..]);
        (zero, earlier_starts, earlier_covered) = (next, starts, covered);
    }
    count
}

/// Writes the first `literals` bytes of `input` and one match, and returns the bytes written.
#[inline(always)]
fn sequence(input: &[u8], literals: usize, distance: usize, len: usize, out: &mut [u8]) -> usize {
    let extra = len - MIN_MATCH;
    let token = (literals.min(MORE) << 4 | extra.min(MORE)) as u8;
    let distance = (distance as u16).to_le_bytes();
    if let (Some(input), Some(out)) = (input.first_chunk::<16>(), out.first_chunk_mut::<20>())
        && literals < MORE
        && extra < MORE + 255
    {
        out[0] = token;
        out[1..17].copy_from_slice(input);
        out[1 + literals..][..3].copy_from_slice(&[distance[0], distance[1], extra.wrapping_sub(MORE) as u8]);
        return 3 + literals + usize::from(extra >= MORE);
    }
    out[0] = token;
    let mut written = 1 + long_length(literals, &mut out[1..]);
    out[written..][..literals].copy_from_slice(&input[..literals]);
    out[written + literals..][..2].copy_from_slice(&distance);
    written += literals + 2;
    written + long_length(extra, &mut out[written..])
}

/// Writes what a four-bit field cannot hold of `len`, and returns the bytes written.
#[inline(always)]
fn long_length(len: usize, out: &mut [u8]) -> usize {
    let Some(rest) = len.checked_sub(MORE) else { return 0 };
    out[..rest / 255].fill(255);
    out[rest / 255] = (rest % 255) as u8;
    rest / 255 + 1
}

fn push_long_length(len: usize, out: &mut Vec<u8>) {
    let at = out.len();
    out.resize(at + len / 255 + 1, 0);
    let written = long_length(len, &mut out[at..]);
    out.truncate(at + written);
}

/// Ends a block whose last `size` bytes are `literals`, then zeros.
fn finish(literals: &[u8], size: usize, out: &mut Vec<u8>) {
    let has_match = size > literals.len() + LAST_MATCH_MARGIN;
    let count = if has_match { literals.len() + 1 } else { size };
    let extra = if has_match { size - count - LAST_LITERALS - MIN_MATCH } else { 0 };
    out.push((count.min(MORE) << 4 | extra.min(MORE)) as u8);
    push_long_length(count, out);
    out.extend_from_slice(literals);
    out.resize(out.len() + count - literals.len(), 0);
    if has_match {
        out.extend(1u16.to_le_bytes());
        push_long_length(extra, out);
        out.push((LAST_LITERALS as u8) << 4);
        out.extend([0; LAST_LITERALS]);
    }
}

/// Appends to `out` a block of `size` bytes: `live`, searched for repeats of any kind, then zeros.
pub fn encode_any(live: &[u8], size: usize, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + lz4_flex::block::get_maximum_output_size(live.len()), 0);
    let written = lz4_flex::block::compress_into(live, &mut out[start..]).expect("the output has the maximum size");
    let last = sequences(&out[start..start + written]).last().expect("lz4_flex writes valid blocks");
    out.truncate(start + last.start);
    finish(&live[last.decoded_before..], size - last.decoded_before, out);
}

/// Appends to `out` a block of `size` bytes: `live`, of which only whole lines of zeros are matched, then zeros.
pub(crate) fn encode_zero_lines(live: &[u8], size: usize, out: &mut Vec<u8>) {
    const LINE: usize = 64;
    let is_zero = |line: &[u8; LINE]| line.iter().fold(0, |any, byte| any | byte) == 0;
    let lines = live[..live.len().saturating_sub(LAST_MATCH_MARGIN)].as_chunks().0;
    let (mut line, mut anchor) = (0, 0);
    while let Some(literal) = lines[line..].iter().position(is_zero) {
        // The run repeats its own first zero.
        let start = (line + literal) * LINE + 1;
        line += literal + lines[line + literal..].iter().take_while(|line| is_zero(line)).count();
        let (end, at) = (line * LINE, out.len());
        out.resize(at + (start - anchor) + (end - anchor) / 255 + 32, 0);
        let written = sequence(&live[anchor..], start - anchor, 1, end - start, &mut out[at..]);
        out.truncate(at + written);
        anchor = end;
    }
    finish(&live[anchor..], size - anchor, out);
}

/// Appends to `out` a block for the start of `block`, without as many whole `step`s of zeros as its last match
/// lets go, and returns its size. Returns `None` if it does not plainly end in zeros.
pub(crate) fn shorten(block: &[u8], size: usize, step: usize, out: &mut Vec<u8>) -> Option<usize> {
    let (run, last) = sequences(block).fold((None, None), |(_, last), next| (last, Some(next)));
    let (run, last) = run.zip(last)?;
    let is_whole = last.literals.end == block.len() && last.decoded_before + last.literals.len() == size;
    let (literals, distance) = (&block[run.literals.clone()], &block[run.literals.end..][..2]);
    if !is_whole || distance != [1, 0] || literals.last() != Some(&0) || !trim_zeros(&block[last.literals]).is_empty() {
        return None;
    }
    let literals = trim_zeros(literals);
    if run.decoded_before + literals.len() == 0 {
        return Some(0);
    }
    // The block must still end in literals, well after its last match.
    let live = (run.decoded_before + literals.len().max(LAST_MATCH_MARGIN)).next_multiple_of(step).min(size);
    out.extend(&block[..run.start]);
    finish(literals, live - run.decoded_before, out);
    Some(live)
}

struct Sequence {
    start: usize,
    literals: std::ops::Range<usize>,
    decoded_before: usize,
}

/// The sequences of a block, as far as they are whole.
fn sequences(block: &[u8]) -> impl Iterator<Item = Sequence> {
    let (mut read, mut decoded) = (0, 0);
    std::iter::from_fn(move || {
        let (start, decoded_before, token) = (read, decoded, usize::from(*block.get(read)?));
        read += 1;
        let count = length(token >> 4, block, &mut read).ok()?;
        let literals = read..read + count;
        read = literals.end;
        if read != block.len() {
            read = Some(read + 2).filter(|&read| read <= block.len())?;
            decoded += count + MIN_MATCH + length(token & MORE, block, &mut read).ok()?;
        }
        Some(Sequence { start, literals, decoded_before })
    })
}
