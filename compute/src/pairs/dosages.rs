//! Diploid calls at sites of two alleles, as lists of carriers where those are few and as bits elsewhere.

use std::ops::Range;

use cytearc_codecs::simd::{chosen, set_bits};
use fearless_simd::{Simd, dispatch};

use crate::Calls;
use crate::haplotypes::{first_bits, word_of};

/// The calls of 64 samples at one site.
#[derive(Debug, Clone, Copy)]
pub struct Genotypes {
    /// Those with a copy of the allele, and those with two. Neither has a sample that is `missing`.
    pub some: u64,
    /// See `some`.
    pub both: u64,
    /// Those that lack either call.
    pub missing: u64,
}

impl Genotypes {
    /// Word number `word` of the calls of a set that holds both alleles of its samples.
    #[inline(always)]
    pub fn at(calls: Calls, word: usize) -> Self {
        let pair = |row: &[u64]| (word_of(row, word), word_of(row, row.len() / 2 + word));
        let ((first, second), (lost_first, lost_second)) = (pair(calls.ones), pair(calls.missing));
        let missing = lost_first | lost_second;
        Self { some: (first | second) & !missing, both: first & second, missing }
    }

    /// The samples with a copy of the allele, those with two, and those that lack either call.
    pub fn count(calls: Calls) -> [u64; 3] {
        dispatch!(chosen().1, simd => Self::count_in(simd, calls))
    }

    #[inline(always)]
    fn count_in<S: Simd>(_: S, calls: Calls) -> [u64; 3] {
        let mut counts = [0; 3];
        let mut add = |words: [u64; 3]| {
            counts.iter_mut().zip(words).for_each(|(count, word)| *count += u64::from(word.count_ones()))
        };
        if calls.missing.is_empty() {
            let (first, second) = calls.ones.split_at(calls.ones.len() / 2);
            first.iter().zip(second).for_each(|(first, second)| add([first | second, first & second, 0]));
        } else {
            let words = (0..calls.missing.len() / 2).map(|word| Self::at(calls, word));
            words.for_each(|at| add([at.some, at.both, at.missing]));
        }
        counts
    }
}

/// A call is one of four states, by its copies of the rarer allele: none is 0, one is 1 and two are 3. So the
/// bits of a called state add up to its copies.
pub(super) const MISSING: usize = 2;

/// The standardised dosage of each state at a site.
pub(crate) type Scores = [f64; 4];

pub(super) enum Carriers {
    /// Where they are in the list, each as its sample times four plus its state.
    Listed(Range<usize>),
    /// Where the low bits of all states start, which the high bits follow.
    Bits(usize),
}

/// Some sites, in order.
#[derive(Default)]
pub struct Dosages {
    pub(super) sites: Vec<(Scores, Carriers)>,
    pub(super) listed: Vec<u32>,
    pub(super) bits: Vec<u64>,
}

impl Dosages {
    /// Adds a site of `samples`, listing its carriers if they are at most one in `rarity`.
    /// Returns whether it varies; one that does not is added only if `keeps_all`.
    pub(super) fn push(&mut self, calls: Calls, samples: usize, rarity: u64, keeps_all: bool) -> bool {
        let [some, both, missing] = Genotypes::count(calls);
        let called = samples as u64 - missing;
        let flips = some + both > called;
        let (carriers, copies) = if flips { (called - both, 2 * called - some - both) } else { (some, some + both) };
        if copies == 0 && !keeps_all {
            return false;
        }
        let p = copies as f64 / (2 * called) as f64;
        let score = |dosage: f64| (dosage - 2.0 * p) / (2.0 * p * (1.0 - p)).sqrt();
        let scores = if copies == 0 { [0.0; 4] } else { [score(0.0), score(1.0), 0.0, score(2.0)] };

        let states = first_bits(samples).enumerate().map(|(word, everyone)| {
            let Genotypes { some, both, missing } = Genotypes::at(calls, word);
            if flips { (everyone & !both & !missing, everyone & !some) } else { (some, both | missing) }
        });
        let carriers = if (carriers + missing) * rarity <= samples as u64 {
            let start = self.listed.len();
            for (word, (low, high)) in states.enumerate() {
                let state = |bit: usize| (low >> bit & 1 | (high >> bit & 1) << 1) as usize;
                set_bits(low | high).for_each(|bit| self.listed.push((4 * (64 * word + bit) + state(bit)) as u32));
            }
            Carriers::Listed(start..self.listed.len())
        } else {
            let start = self.bits.len();
            self.bits.extend(states.clone().map(|(low, _)| low).chain(states.map(|(_, high)| high)));
            Carriers::Bits(start)
        };
        self.sites.push((scores, carriers));
        copies > 0
    }
}
