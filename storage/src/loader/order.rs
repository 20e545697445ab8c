//! Random orders that are worked out place by place, so that an epoch of any size starts at once, anywhere.

use std::ops::Range;

use cytearc_layout::fingerprint::mix;

/// A random number that depends on each of `parts` and on their order.
pub(super) fn key<const N: usize>(parts: [u64; N]) -> u64 {
    parts.into_iter().fold(N as u64, |key, part| mix(mix(key).wrapping_add(part) ^ 0x5851_F42D_4C95_7F2D))
}

/// Where the permutation of `0..len` that `seed` picks sends `index`: a Feistel network, applied until it lands inside.
pub(super) fn permute(index: usize, len: usize, seed: u64) -> usize {
    const ROUNDS: u64 = 8;
    // Halves of one or two bits would reach few of the permutations.
    let half = (usize::BITS - len.leading_zeros()).div_ceil(2).max(3);
    let (mask, mut at) = ((1 << half) - 1, index as u64);
    loop {
        let (mut left, mut right) = (at >> half, at & mask);
        for round in 0..ROUNDS {
            (left, right) = (right, left ^ (mix(seed ^ (round << 56 | right)) & mask));
        }
        at = left << half | right;
        if at < len as u64 {
            return at as usize;
        }
    }
}

/// An order of `0..len` in runs, without end: each pass is drawn anew.
///
/// The items are bent into a ring that starts anywhere, and cut into equal strata. The runs come from each stratum
/// in turn, so any window of one run per stratum is a cross-section of the whole, however that is sorted.
pub(super) struct RunOrder {
    pub len: usize,
    pub run: usize,
    /// The items that are mixed together.
    pub window: usize,
    pub seed: u64,
}

impl RunOrder {
    /// The items at these places of the order.
    pub fn items(&self, places: Range<usize>) -> Vec<usize> {
        let mut items = Vec::with_capacity(places.len());
        while items.len() < places.len() {
            let place = places.start + items.len();
            let (seed, place) = (key([self.seed, (place / self.len) as u64]), place % self.len);
            let first = self.run_at(place / self.run, seed) * self.run + place % self.run + seed as usize % self.len;
            let count = (self.run - place % self.run).min(self.len - place).min(places.len() - items.len());
            items.extend((first..first + count).map(|item| if item < self.len { item } else { item - self.len }));
        }
        items
    }

    fn run_at(&self, turn: usize, seed: u64) -> usize {
        let runs = self.len / self.run;
        if turn == runs {
            // The one short run.
            return turn;
        }
        let strata = self.window.div_ceil(self.run).min(runs);
        let (round, longer) = (turn / strata, runs % strata);
        let stratum = match round < runs / strata {
            true => permute(turn % strata, strata, seed),
            false => ((turn % strata + 1) * strata).div_ceil(longer) - 1,
        };
        let [start, end] = [stratum, stratum + 1].map(|stratum| stratum * runs / strata);
        start + permute(round, end - start, key([seed, stratum as u64]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pass_holds_every_item_once_wherever_it_is_entered() {
        let mut random = fastrand::Rng::with_seed(1);
        for seed in 0..200 {
            let order =
                RunOrder { len: random.usize(1..200), run: random.usize(1..20), window: random.usize(1..90), seed };
            let mut items = order.items(0..2 * order.len);
            let from = random.usize(..items.len());
            assert_eq!(order.items(from..items.len()), items[from..]);
            for pass in items.chunks_mut(order.len) {
                pass.sort();
                assert!(pass.iter().copied().eq(0..order.len));
            }
        }
    }

    #[test]
    fn small_permutations_are_equally_likely() {
        let mut counts = std::collections::HashMap::<_, f64>::new();
        (0..2400)
            .for_each(|seed| *counts.entry([0, 1, 2, 3].map(|at| permute(at, 4, key([seed])))).or_default() += 1.0);
        let chi_square: f64 = counts.values().map(|count| (count - 100.0).powi(2) / 100.0).sum();
        // The 99.9th percentile for 23 degrees of freedom.
        assert!(counts.len() == 24 && chi_square < 49.7, "{chi_square}");
    }
}
