//! The best candidates of each query. They pile up unsorted, and are cut back when there is no more room.

use fearless_simd::{f32x16, prelude::*, u32x16};

use crate::graph::points::{Line, WIDTH};

#[derive(Default)]
pub(super) struct Shortlists {
    keep: usize,
    /// The places of one list.
    room: usize,
    lens: Vec<usize>,
    /// A candidate must score below this.
    pub limits: Vec<f32>,
    scores: Vec<f32>,
    slots: Vec<u32>,
}

impl Shortlists {
    pub fn reset(&mut self, queries: usize, keep: usize) {
        (self.keep, self.room) = (keep, (2 * keep + WIDTH + 16).next_multiple_of(16));
        (self.lens, self.limits) = (vec![0; queries], vec![f32::INFINITY; queries]);
        if self.scores.len() < queries * self.room {
            (self.scores, self.slots) = (Vec::new(), Vec::new());
            (self.scores, self.slots) = (vec![0.0; queries * self.room], vec![0; queries * self.room]);
        }
    }

    /// Each query's slots in the order in which they were met, once the lists are trimmed.
    pub fn slots(&self) -> Vec<u32> {
        let mut slots = Vec::with_capacity(self.lens.len() * self.keep);
        self.slots.chunks(self.room).take(self.lens.len()).for_each(|list| slots.extend(&list[..self.keep]));
        slots
    }

    /// Takes those of a panel's scores that are below the query's limit.
    #[inline(always)]
    pub fn offer<S: Simd>(&mut self, simd: S, query: usize, scores: &Line, first_slot: usize) {
        let (start, mut len) = (query * self.room, self.lens[query]);
        for half in 0..2 {
            let scores = scores.half(simd, half);
            let better = scores.simd_lt(self.limits[query]);
            let slots = u32x16::from_fn(simd, |lane| lane as u32) + (first_slot + 16 * half) as u32;
            scores.compress(better).store_slice(&mut self.scores[start + len..][..16]);
            slots.compress(better).store_slice(&mut self.slots[start + len..][..16]);
            len += better.to_bitmask().count_ones() as usize;
        }
        self.lens[query] = len;
        if len + WIDTH > self.room {
            self.trim(simd, query);
        }
    }

    #[inline(always)]
    pub fn trim_all<S: Simd>(&mut self, simd: S) {
        for query in 0..self.lens.len() {
            if self.lens[query] > self.keep || self.limits[query] == f32::INFINITY {
                self.trim(simd, query);
            }
        }
    }

    /// Cuts a list of `keep` or more to its best, in their order, and lowers its limit to the worst of those.
    #[inline(always)]
    fn trim<S: Simd>(&mut self, simd: S, query: usize) {
        let (len, keep) = (self.lens[query], self.keep);
        let scores = &mut self.scores[query * self.room..][..len.next_multiple_of(16)];
        let slots = &mut self.slots[query * self.room..][..scores.len()];
        scores[len..].fill(f32::INFINITY);
        let (cut, within) = cut(simd, scores.as_chunks().0, len, keep);
        if within > keep {
            let mut excess = within - keep;
            for score in scores.iter_mut().rev().filter(|score| **score == cut) {
                if excess > 0 {
                    (*score, excess) = (f32::INFINITY, excess - 1);
                }
            }
        }
        let (mut kept, mut worst) = (0, f32x16::splat(simd, f32::NEG_INFINITY));
        for at in (0..scores.len()).step_by(16) {
            let values = f32x16::from_slice(simd, &scores[at..][..16]);
            let stays = values.simd_le(cut);
            worst = stays.select(worst.max(values), worst);
            values.compress(stays).store_slice(&mut scores[kept..][..16]);
            u32x16::from_slice(simd, &slots[at..][..16]).compress(stays).store_slice(&mut slots[kept..][..16]);
            kept += stays.to_bitmask().count_ones() as usize;
        }
        (self.lens[query], self.limits[query]) = (keep, worst.reduce_max());
    }
}

/// A score with `keep` at or below it, found by bisection, and their number. That is larger only if they tie at it.
#[inline(always)]
fn cut<S: Simd>(simd: S, scores: &[[f32; 16]], len: usize, keep: usize) -> (f32, usize) {
    let (mut least, mut most) = (f32x16::splat(simd, f32::INFINITY), f32x16::splat(simd, f32::NEG_INFINITY));
    for values in scores {
        let values = f32x16::load_array_ref(simd, values);
        (least, most) = (least.min(values), values.simd_lt(f32::INFINITY).select(most.max(values), most));
    }
    let (mut low, mut high, mut within) = (least.reduce_min(), most.reduce_max(), len);
    let mut middle = low;
    while within != keep {
        let mut count = 0;
        for values in scores {
            count += f32x16::load_array_ref(simd, values).simd_le(middle).to_bitmask().count_ones() as usize;
        }
        (low, high, within) =
            std::hint::select_unpredictable(count < keep, (middle, high, within), (low, middle, count));
        middle = 0.5 * (low + high);
        if middle <= low || middle >= high {
            break;
        }
    }
    (high, within)
}
