//! Putting a cell's few candidates in order, without the branches that a sort mispredicts.

use std::cmp::Reverse;

use fearless_simd::{prelude::*, u64x8};

/// More candidates than this are sorted.
const FEW: usize = 64;

#[derive(Default)]
pub(super) struct Ranking {
    scores: Vec<u64>,
    /// Each one's cell, and then its number, which makes them distinct.
    ties: Vec<u64>,
    order: Vec<u32>,
}

impl Ranking {
    /// Adds a candidate whose score is not negative.
    #[inline(always)]
    pub fn push(&mut self, score: f64, cell: u32) {
        self.scores.push(score.to_bits());
        self.ties.push(u64::from(cell) << 32 | self.ties.len() as u64);
    }

    /// The numbers of the candidates, by falling score and then by rising cell. It forgets them.
    #[inline(always)]
    pub fn take_order<S: Simd>(&mut self, simd: S) -> &[u32] {
        let Self { scores, ties, order } = self;
        let len = scores.len();
        order.clear();
        order.extend(0..len as u32);
        if len > FEW {
            order.sort_unstable_by_key(|&at| (Reverse(scores[at as usize]), ties[at as usize]));
        } else {
            scores.extend([0; 8]);
            ties.extend([0; 8]);
            for first in (0..len).step_by(8) {
                let (own, own_ties) =
                    (u64x8::from_slice(simd, &scores[first..][..8]), u64x8::from_slice(simd, &ties[first..][..8]));
                let mut ahead = u64x8::splat(simd, 0);
                for (&score, &tie) in scores.iter().zip(&*ties).take(len) {
                    ahead = (own.simd_lt(score) | own.simd_eq(score) & own_ties.simd_gt(tie)).select(ahead + 1, ahead);
                }
                ahead.to_array().into_iter().zip(first..len).for_each(|(ahead, at)| order[ahead as usize] = at as u32);
            }
        }
        scores.clear();
        ties.clear();
        order
    }
}
