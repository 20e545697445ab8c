//! Which haplotypes are identical over some sites, found by splitting classes and never by hashing.

use cytearc_codecs::simd::set_bits;
use serde::{Deserialize, Serialize};

use crate::Haplotypes;
use crate::pairs::count_bits;

/// The rows that may wait, which take as much room as the labels that they turn into.
const WAITING: usize = 32;

/// The classes of identical haplotypes. A missing call counts as one more allele.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Classes {
    /// Each bit's class, numbered from 0. None at all stand for a single class.
    labels: Vec<u32>,
    /// Rows of bits, each of which still has to split the classes.
    waiting: Vec<u64>,
    /// The bits at which every site has a missing call. None at all stand for zeros, once there is a site.
    uncalled: Option<Vec<u64>>,
    words: usize,
}

impl Classes {
    /// Over no sites, for rows of this many words.
    pub fn new(words: usize) -> Self {
        Self { words, ..Self::default() }
    }

    /// The most memory that one takes.
    pub fn bytes(words: usize) -> u64 {
        (8 * words * (3 * WAITING + 1)) as u64
    }

    /// Adds the calls of a gathered `set` at the variant `row`.
    #[inline]
    pub fn add_site(&mut self, haplotypes: &Haplotypes, row: usize, set: usize) {
        let calls = haplotypes.calls(row, set);
        self.keep_uncalled(calls.missing);
        self.split(calls.ones);
        self.split(calls.missing);
        if haplotypes.has_others(row, set..set + 1) {
            haplotypes.others(row, set).for_each(|(_, carriers)| self.split(carriers));
        }
    }

    /// Adds the sites of `other`.
    pub fn add(&mut self, other: &Self) {
        other.uncalled.iter().for_each(|uncalled| self.keep_uncalled(uncalled));
        if self.labels.is_empty() {
            self.labels.clone_from(&other.labels);
        } else if !other.labels.is_empty() {
            self.intersect(&other.labels);
        }
        other.waiting.chunks(self.words).for_each(|row| self.split(row));
    }

    /// The size of each class, largest first, among those of `everyone` that are called at any site.
    pub fn sizes(&self, everyone: &[u64]) -> Vec<u32> {
        let Some(uncalled) = &self.uncalled else { return Vec::new() };
        let mut settled = self.clone();
        settled.settle();
        let mut sizes = vec![0; settled.labels.len()];
        for (word, bits) in everyone.iter().enumerate() {
            let called = set_bits(bits & !uncalled.get(word).unwrap_or(&0));
            called.for_each(|bit| sizes[settled.labels[64 * word + bit] as usize] += 1);
        }
        sizes.retain(|&size| size > 0);
        sizes.sort_unstable_by(|one, other| other.cmp(one));
        sizes
    }

    #[inline]
    fn keep_uncalled(&mut self, missing: &[u64]) {
        let uncalled = self.uncalled.get_or_insert_with(|| missing.into());
        uncalled.truncate(missing.len());
        uncalled.iter_mut().zip(missing).for_each(|(own, missing)| *own &= missing);
    }

    #[inline]
    fn split(&mut self, row: &[u64]) {
        self.waiting.extend(row);
        if self.waiting.len() == WAITING * self.words {
            self.settle();
        }
    }

    /// Moves the rarer side of each waiting row out of its classes, which costs only those bits.
    fn settle(&mut self) {
        const KEPT: u32 = u32::MAX;
        let len = 64 * self.words;
        self.labels.resize(len, 0);
        // For each class, the row that last split it and the class that it split off.
        let mut splits = vec![[KEPT, 0]; len];
        for (number, row) in self.waiting.chunks(self.words).enumerate() {
            let flip = if 2 * count_bits(row) > len as u64 { u64::MAX } else { 0 };
            for (labels, word) in self.labels.as_chunks_mut::<64>().0.iter_mut().zip(row) {
                for bit in set_bits(word ^ flip) {
                    let old = labels[bit] as usize;
                    if splits[old][0] != number as u32 {
                        splits[old] = [number as u32, splits.len() as u32];
                        splits.push([KEPT, 0]);
                    }
                    labels[bit] = splits[old][1];
                }
            }
        }
        let (mut numbers, mut count) = (vec![KEPT; splits.len()], 0);
        for label in &mut self.labels {
            let number = &mut numbers[*label as usize];
            count += u32::from(*number == KEPT);
            *number = if *number == KEPT { count - 1 } else { *number };
            *label = *number;
        }
        self.waiting = Vec::new();
    }

    /// Splits the classes by other labels, one class at a time.
    fn intersect(&mut self, other: &[u32]) {
        const NONE: u32 = u32::MAX;
        let (mut latest, mut earlier) = (vec![NONE; other.len()], vec![NONE; other.len()]);
        for (bit, &label) in self.labels.iter().enumerate() {
            earlier[bit] = std::mem::replace(&mut latest[label as usize], bit as u32);
        }
        // The new label that each of the other's last got. One from before this class is stale.
        let (mut given, mut count) = (vec![NONE; other.len()], 0);
        for mut bit in latest {
            let first = count;
            while bit != NONE {
                let given = &mut given[other[bit as usize] as usize];
                if !(first..count).contains(given) {
                    (*given, count) = (count, count + 1);
                }
                (self.labels[bit as usize], bit) = (*given, earlier[bit as usize]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::HaplotypeSet;
    use crate::haplotypes::Mark;

    #[test]
    fn classes_equal_those_of_whole_sequences_however_the_sites_are_grouped() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (len, sites, founders) = (random.usize(1..200), random.usize(1..150), random.usize(1..30));
            let set = HaplotypeSet::first(&Vec::from_iter(0..len), Some(len));
            let (rarity, mut haplotypes) = (random.u32(1..300), Haplotypes::new(sites, vec![set.words()]));
            let mut sequence =
                || (0..sites).map(|_| if random.u32(..rarity) == 0 { random.i8(-1..4) } else { 0 }).collect();
            let founders: Vec<Vec<i8>> =
                std::iter::repeat_with(&mut sequence).take(founders).chain([vec![-1; sites]]).collect();
            let mut expected = HashMap::new();
            for bit in 0..len {
                let own = &founders[random.usize(..founders.len())];
                *expected.entry(own).or_insert(0) += u32::from(own.iter().any(|&allele| allele >= 0));
                for (row, &allele) in own.iter().enumerate().filter(|own| *own.1 != 0) {
                    let mark = [Mark::Missing, Mark::One, Mark::One].get((allele + 1) as usize).copied();
                    haplotypes.row_mut(row, 0, mark.unwrap_or(Mark::Allele(allele as u64)))[bit / 64] |=
                        1 << (bit % 64);
                }
            }
            let mut expected: Vec<u32> = expected.into_values().filter(|&size| size > 0).collect();
            expected.sort_by(|one, other| other.cmp(one));

            let mut parts = vec![Classes::new(set.words()); 3];
            (0..sites).for_each(|row| parts[random.usize(..3).min(random.usize(..4))].add_site(&haplotypes, row, 0));
            let mut all = Classes::new(set.words());
            parts.iter().for_each(|part| all.add(part));
            assert_eq!(all.sizes(&set.everyone()), expected);
        }
    }
}
