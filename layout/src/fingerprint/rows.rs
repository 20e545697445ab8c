use std::ops::Range;

use cytearc_codecs::simd::Level;
use fearless_simd::dispatch;

const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
/// Rows hashed side by side. Each row is one long chain of multiplications, and four keep a core busy.
const LANES: usize = 4;
/// Entries mixed at a time, with SIMD, before they join their row's chain.
const STEP: usize = 128;

/// The SplitMix64 finaliser.
#[inline(always)]
pub fn mix(mut x: u64) -> u64 {
    x = (x ^ x >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    x = (x ^ x >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ x >> 31
}

#[derive(Clone)]
struct Chain {
    row: usize,
    rest: Range<usize>,
    state: [u64; 2],
}

#[inline(always)]
fn absorb([p, q]: [u64; 2], entry: u64) -> [u64; 2] {
    [mix(p ^ entry), q.wrapping_add(entry).wrapping_mul(0xD6E8_FEB8_6659_FD93)]
}

/// The digest of each row of a sparse matrix whose columns ascend and whose values are not zero.
/// `bits` gives a value's bit pattern in the stored type.
pub fn row_digests<T: Copy>(
    level: Level,
    indptr: &[usize],
    columns: &[u32],
    values: &[T],
    bits: impl Fn(T) -> u64,
) -> Vec<[u8; 16]> {
    dispatch!(level, _simd => digests(indptr, columns, values, &bits))
}

#[inline(always)]
fn digests<T: Copy>(indptr: &[usize], columns: &[u32], values: &[T], bits: &impl Fn(T) -> u64) -> Vec<[u8; 16]> {
    let mut out = vec![[0; 16]; indptr.len().saturating_sub(1)];
    let mut waiting = indptr.windows(2).enumerate().map(|(row, ends)| Chain {
        row,
        rest: ends[0]..ends[1],
        state: [0x243F_6A88_85A3_08D3, 0x1319_8A2E_0370_7344],
    });
    let mut chains: Vec<Chain> = waiting.by_ref().take(LANES).collect();
    let mut mixed = [[0u64; STEP]; LANES];
    while let Some(step) = chains.iter().map(|chain| chain.rest.len().min(STEP)).min() {
        let mut states = [[0; 2]; LANES];
        for ((chain, mixed), state) in chains.iter_mut().zip(&mut mixed).zip(&mut states) {
            let part = chain.rest.start..chain.rest.start + step;
            for ((entry, &column), &value) in mixed.iter_mut().zip(&columns[part.clone()]).zip(&values[part]) {
                *entry = mix((u64::from(column) + 1).wrapping_mul(GOLDEN) ^ bits(value));
            }
            chain.rest.start += step;
            *state = chain.state;
        }
        advance(&mut states, &mixed, step);
        let mut states = states.into_iter();
        chains.retain_mut(|chain| {
            chain.state = states.next().expect("each chain has a lane");
            if chain.rest.is_empty() {
                let ([p, q], count) = (chain.state, (indptr[chain.row + 1] - indptr[chain.row]) as u64);
                let digest = u128::from(mix(p ^ count)) | u128::from(mix(q ^ count.wrapping_mul(GOLDEN))) << 64;
                out[chain.row] = digest.to_le_bytes();
                return waiting.next().map(|next| *chain = next).is_some();
            }
            true
        });
    }
    out
}

/// Kept out of line, and so out of the SIMD build: vector multiplications would lengthen the chains.
#[inline(never)]
fn advance(states: &mut [[u64; 2]; LANES], mixed: &[[u64; STEP]; LANES], step: usize) {
    let mut local = *states;
    for at in 0..step.min(STEP) {
        for (state, mixed) in local.iter_mut().zip(mixed) {
            *state = absorb(*state, mixed[at]);
        }
    }
    *states = local;
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn naive(row: &[u16]) -> [u8; 16] {
        let (mut p, mut q) = (0x243F_6A88_85A3_08D3u64, 0x1319_8A2E_0370_7344u64);
        for (column, &value) in row.iter().enumerate() {
            let entry = mix((column as u64 + 1).wrapping_mul(GOLDEN) ^ u64::from(value));
            (p, q) = (mix(p ^ entry), q.wrapping_add(entry).wrapping_mul(0xD6E8_FEB8_6659_FD93));
        }
        let count = row.len() as u64;
        [mix(p ^ count).to_le_bytes(), mix(q ^ count.wrapping_mul(GOLDEN)).to_le_bytes()].concat().try_into().unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn equals_one_row_at_a_time(rows in prop::collection::vec(prop::collection::vec(1..u16::MAX, 0..300), 0..12)) {
            let mut indptr = vec![0];
            rows.iter().for_each(|row| indptr.push(indptr[indptr.len() - 1] + row.len()));
            let columns: Vec<u32> = rows.iter().flat_map(|row| 0..row.len() as u32).collect();
            for (_, level) in cytearc_codecs::simd::levels() {
                let digests = row_digests(level, &indptr, &columns, &rows.concat(), u64::from);
                prop_assert_eq!(digests, rows.iter().map(|row| naive(row)).collect::<Vec<_>>());
            }
        }
    }
}
