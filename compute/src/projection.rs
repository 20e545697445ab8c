//! A joint histogram of counts, as it would be expected in smaller samples drawn without replacement.

use cytearc_codecs::simd::chosen;
use fearless_simd::{Simd, dispatch};

/// The observations that wait to be projected, in one sample and in two. Equal ones among them are projected once.
const WAITING: [usize; 2] = [1 << 14, 1 << 19];
/// Counts below this in both full samples, as most are, are tallied to the end.
const SMALL: usize = 64;
/// A probability of less than the likeliest times this is left out.
const NEGLIGIBLE: f64 = 1e-20;

/// The size of a sample, and the successes in it.
pub type Draw = [u32; 2];

/// Adds each observation's hypergeometric probabilities to a table, in an order that depends on them alone.
pub struct Projection {
    full: [u32; 2],
    targets: [usize; 2],
    small: Vec<u64>,
    waiting: Vec<u128>,
    table: Vec<f64>,
}

impl Projection {
    /// Its memory besides the table.
    pub fn bytes(targets: [usize; 2]) -> u64 {
        (16 * WAITING[targets[1].min(1)] + 8 * SMALL * SMALL) as u64
    }

    /// For two samples of up to `full`, each projected to its target. A histogram of one has a second of size 0.
    pub fn new(full: [u32; 2], targets: [usize; 2]) -> Self {
        let table = vec![0.0; (targets[0] + 1) * (targets[1] + 1)];
        Self { full, targets, small: vec![0; SMALL * SMALL], waiting: Vec::new(), table }
    }

    /// Adds an observation, whose samples must be no smaller than the targets.
    #[inline]
    pub fn add(&mut self, draws: [Draw; 2]) {
        let [[first_size, first], [second_size, second]] = draws;
        if [first_size, second_size] == self.full && (first.max(second) as usize) < SMALL {
            self.small[first as usize * SMALL + second as usize] += 1;
            return;
        }
        self.waiting.push(draws.as_flattened().iter().fold(0, |key, &number| key << 32 | u128::from(number)));
        if self.waiting.len() == WAITING[self.targets[1].min(1)] {
            self.project_waiting();
        }
    }

    /// The table, in C order.
    pub fn finish(mut self) -> Vec<f64> {
        self.project_waiting();
        let draws = |at: usize| [[self.full[0], (at / SMALL) as u32], [self.full[1], (at % SMALL) as u32]];
        let small =
            self.small.iter().enumerate().filter(|&(_, &times)| times > 0).map(|(at, &times)| (draws(at), times));
        dispatch!(chosen().1, simd => project(simd, small, self.targets, &mut self.table));
        self.table
    }

    fn project_waiting(&mut self) {
        self.waiting.sort_unstable();
        let draws = |key: u128| [[96, 64], [32, 0]].map(|shifts| shifts.map(|shift| (key >> shift) as u32));
        let distinct = self.waiting.chunk_by(u128::eq).map(|same| (draws(same[0]), same.len() as u64));
        dispatch!(chosen().1, simd => project(simd, distinct, self.targets, &mut self.table));
        self.waiting.clear();
    }
}

/// Observations with the same first draw, which come together, share one outer product.
#[inline(always)]
fn project<S: Simd>(
    _: S,
    observations: impl Iterator<Item = ([Draw; 2], u64)>,
    targets: [usize; 2],
    table: &mut [f64],
) {
    let (mut observations, width) = (observations.peekable(), targets[1] + 1);
    let (mut chances, mut row) = (vec![0.0; targets[0].max(targets[1]) + 1], vec![0.0; width]);
    while let Some(&([first, _], _)) = observations.peek() {
        let (mut start, mut end) = (width, 0);
        while let Some(([_, second], times)) = observations.next_if(|(draws, _)| draws[0] == first) {
            let (likely, total) = hypergeometric(second, targets[1], &mut chances);
            (start, end) = (start.min(likely.start), end.max(likely.end));
            add_scaled(&mut row[likely.clone()], &chances[likely], times as f64 / total);
        }
        let (likely, total) = hypergeometric(first, targets[0], &mut chances);
        for count in likely {
            add_scaled(&mut table[count * width..][start..end], &row[start..end], chances[count] / total);
        }
        row[start..end].fill(0.0);
    }
}

#[inline(always)]
fn add_scaled(sums: &mut [f64], terms: &[f64], scale: f64) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term * scale);
}

/// Sets `chances` in proportion to those of each count among `target` draws. Returns the counts that matter, and
/// their total. Ratios outward from the mode need no factorials, and so lose no precision in large samples.
#[inline(always)]
fn hypergeometric([size, successes]: Draw, target: usize, chances: &mut [f64]) -> (std::ops::Range<usize>, f64) {
    let (n, k, m) = (f64::from(size), f64::from(successes), target as f64);
    let mode = ((target as u64 + 1) * (u64::from(successes) + 1) / (u64::from(size) + 2)) as usize;
    // The chance of count + 1 is that of count, times the first of these and over the second.
    let ratio = |count: f64| ((k - count) * (m - count), (count + 1.0) * (n - k - m + count + 1.0));
    let (mut low, mut high, mut total) = (mode, mode, 1.0);
    chances[mode] = 1.0;
    while high < target && chances[high] > NEGLIGIBLE {
        let (up, down) = ratio(high as f64);
        chances[high + 1] = chances[high] * (up / down);
        high += 1;
        total += chances[high];
    }
    while low > 0 && chances[low] > NEGLIGIBLE {
        let (up, down) = ratio(low as f64 - 1.0);
        chances[low - 1] = chances[low] * (down / up);
        low -= 1;
        total += chances[low];
    }
    (low..high + 1, total)
}
