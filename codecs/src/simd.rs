//! The SIMD level, picked at run time, and the bit scans that codecs and kernels share.

use std::sync::OnceLock;

pub use fearless_simd::Level;
use fearless_simd::{dispatch, mask8x64, prelude::*, u8x64};

/// Every level that this processor can run, with its name, best first.
pub fn levels() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    let mut levels = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        levels.extend(best.as_avx512().map(|simd| ("avx512", Level::Avx512(simd))));
        levels.extend(best.as_avx2().map(|simd| ("avx2", Level::Avx2(simd))));
        levels.extend(best.as_sse4_2().map(|simd| ("sse4.2", Level::Sse4_2(simd))));
    }
    #[cfg(target_arch = "aarch64")]
    levels.extend(best.as_neon().map(|simd| ("neon", Level::Neon(simd))));
    levels.push(("baseline", Level::baseline()));
    levels
}

/// The level in use, with its name: the one in `CYTEARC_SIMD` if the processor has it, else the best.
pub fn chosen() -> (&'static str, Level) {
    static CHOSEN: OnceLock<(&'static str, Level)> = OnceLock::new();
    *CHOSEN.get_or_init(|| {
        let levels = levels();
        let asked = std::env::var("CYTEARC_SIMD").unwrap_or_default();
        *levels.iter().find(|(name, _)| name.eq_ignore_ascii_case(&asked)).unwrap_or(&levels[0])
    })
}

/// Whether every byte is zero.
pub fn all_zero(level: Level, bytes: &[u8]) -> bool {
    dispatch!(level, simd => all_zero_in(simd, bytes))
}

#[inline(always)]
fn all_zero_in<S: Simd>(simd: S, bytes: &[u8]) -> bool {
    let (groups, rest) = bytes.as_chunks::<512>();
    for group in groups {
        let mut any = u8x64::splat(simd, 0);
        for line in group.as_chunks().0 {
            any |= u8x64::load_array_ref(simd, line);
        }
        if nonzero_bytes(any) != 0 {
            return false;
        }
    }
    rest.iter().fold(0, |any, byte| any | byte) == 0
}

/// One bit for each byte of `line` that is not zero.
#[inline(always)]
pub fn nonzero_bytes<S: Simd>(line: u8x64<S>) -> u64 {
    !line.simd_eq(0).to_bitmask()
}

/// Writes the positions of the set bits of `word`, plus `base`, to `out` and returns their number.
///
/// `out` must hold 64 values, and those past the returned number are overwritten with junk:
/// a fixed amount of work is cheaper than a branch that cannot be predicted.
#[inline(always)]
pub fn push_set_bits<S: Simd>(simd: S, mut word: u64, base: u32, out: &mut [u32]) -> usize {
    let count = word.count_ones() as usize;
    let out = &mut out[..64];
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx512().is_some() {
        let places = u8x64::from_fn(simd, |lane| lane as u8).compress(mask8x64::from_bitmask(simd, word)).to_array();
        for (slots, places) in out.as_chunks_mut::<16>().0.iter_mut().zip(places.as_chunks::<16>().0) {
            *slots = places.map(|place| base + u32::from(place));
            if count <= 16 {
                break;
            }
        }
        return count;
    }
    for slots in out.as_chunks_mut::<8>().0 {
        for slot in slots {
            *slot = base + word.trailing_zeros();
            word &= word.wrapping_sub(1);
        }
        if word == 0 {
            break;
        }
    }
    count
}

/// `line` with `bit` set in the bytes that `word` marks.
#[inline(always)]
pub(crate) fn set_bit_where<S: Simd>(simd: S, line: u8x64<S>, word: u64, bit: usize) -> u8x64<S> {
    mask8x64::from_bitmask(simd, word).select(line | (1u8 << bit), line)
}

/// `bytes` without its trailing zeros.
pub(crate) fn trim_zeros(mut bytes: &[u8]) -> &[u8] {
    while let Some((rest, line)) = bytes.split_last_chunk::<64>()
        && line.iter().fold(0, |any, byte| any | byte) == 0
    {
        bytes = rest;
    }
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

/// A line whose first `len` bytes are all ones, and whose others are zero.
#[inline(always)]
pub fn first_bytes<S: Simd>(simd: S, len: usize) -> u8x64<S> {
    const EDGE: [[u8; 64]; 2] = [[0xFF; 64], [0; 64]];
    u8x64::from_slice(simd, &EDGE.as_flattened()[64 - len.min(64)..][..64])
}

/// The first set bit of `marks` from `line` on. It is at or past `end` if there is none before that.
#[inline(always)]
pub(crate) fn next_marked(marks: &[u64], mut line: usize, end: usize) -> usize {
    loop {
        let ahead = (u128::from(marks[line / 64]) | u128::from(marks[line / 64 + 1]) << 64) >> (line % 64);
        line += (ahead as u64).trailing_zeros() as usize;
        if ahead as u64 != 0 || line >= end {
            return line;
        }
    }
}

/// Calls `visit` with each of `lines` whose bit is set in `marks`, which has a word to spare.
#[inline(always)]
pub fn marked_lines(marks: &[u64], lines: std::ops::Range<usize>, mut visit: impl FnMut(usize)) {
    for first in lines.clone().step_by(64) {
        let ahead = (u128::from(marks[first / 64]) | u128::from(marks[first / 64 + 1]) << 64) >> (first % 64);
        for line in set_bits(ahead as u64 & u64::MAX >> (64 - (lines.end - first).min(64))) {
            visit(first + line);
        }
    }
}

/// The positions of the set bits of `word`, ascending.
#[inline(always)]
pub fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}
