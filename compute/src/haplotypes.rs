//! Chosen haplotypes of some variants, as rows of bits.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Some haplotypes: the first alleles of some samples, and the second alleles of some.
///
/// A row of them is two runs of whole words, one for each of the two lists, with a bit for each sample in it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HaplotypeSet {
    /// The ascending samples that give their first allele, and those that give their second.
    pub samples: [Vec<usize>; 2],
}

impl HaplotypeSet {
    /// The first `most` haplotypes of these ascending samples, where all first alleles come before any second.
    pub fn first(samples: &[usize], most: Option<usize>) -> Self {
        Self { samples: [samples.into(), samples.into()] }.take(most)
    }

    /// The haplotypes with these numbers, where with `all` samples number `h` is allele `h / all` of sample `h % all`.
    /// `None` if there are none, or if one repeats or is too large.
    pub fn numbered(haplotypes: &[usize], all: usize) -> Option<Self> {
        let mut sorted = haplotypes.to_vec();
        sorted.sort();
        let is_valid = *sorted.last()? < 2 * all && sorted.windows(2).all(|pair| pair[0] < pair[1]);
        let (first, second) = sorted.split_at(sorted.partition_point(|&haplotype| haplotype < all));
        is_valid.then(|| Self { samples: [first.into(), second.iter().map(|haplotype| haplotype - all).collect()] })
    }

    /// Its first `most` haplotypes, where all first alleles come before any second.
    pub fn take(&self, most: Option<usize>) -> Self {
        let ([first, second], most) = (&self.samples, most.unwrap_or(usize::MAX));
        let head = |samples: &[usize], most: usize| samples[..most.min(samples.len())].into();
        Self { samples: [head(first, most), head(second, most.saturating_sub(first.len()))] }
    }

    /// The samples that give both their alleles.
    pub fn individuals(&self) -> Vec<usize> {
        let mut second = self.samples[1].iter().peekable();
        let has_both = |sample: &usize| {
            while second.next_if(|&other| other < sample).is_some() {}
            second.peek() == Some(&sample)
        };
        self.samples[0].iter().copied().filter(has_both).collect()
    }

    /// The number of haplotypes.
    pub fn len(&self) -> usize {
        self.samples[0].len() + self.samples[1].len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The words in a row.
    pub fn words(&self) -> usize {
        self.samples.iter().map(|samples| samples.len().div_ceil(64)).sum()
    }

    /// The place in a row of allele `slot` of the sample at `rank` in that allele's list.
    pub fn bit(&self, slot: usize, rank: usize) -> usize {
        slot * self.samples[0].len().next_multiple_of(64) + rank
    }

    /// The row in which every haplotype's bit is set.
    pub fn everyone(&self) -> Vec<u64> {
        self.samples.iter().flat_map(|samples| first_bits(samples.len())).collect()
    }
}

/// The words of a row of `len` set bits.
pub(crate) fn first_bits(len: usize) -> impl Iterator<Item = u64> + Clone {
    (0..len).step_by(64).map(move |first| u64::MAX >> (64 - (len - first).min(64)))
}

/// One set of haplotypes at one variant. A row without words stands for one of zeros.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Calls<'a> {
    /// Those with allele 1.
    pub ones: &'a [u64],
    /// Those that are not called.
    pub missing: &'a [u64],
}

/// Word number `at` of a row that may have none.
#[inline(always)]
pub(crate) fn word_of(row: &[u64], at: usize) -> u64 {
    row.get(at).copied().unwrap_or(0)
}

/// What a row of bits marks.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Mark {
    One,
    Missing,
    Allele(u64),
}

/// Some sets of haplotypes at consecutive variants. Rows of zeros, which most are, take no room.
#[derive(Debug, Clone, Default)]
pub struct Haplotypes {
    /// The words in a row of each set.
    widths: Vec<usize>,
    /// By variant and then by set, one more than the start in `words` of its ones and of its missing calls, or 0.
    starts: Vec<[usize; 2]>,
    /// The same for the alleles above 1, by the index in `starts` and the allele.
    others: BTreeMap<(usize, u64), usize>,
    words: Vec<u64>,
}

impl Haplotypes {
    pub(crate) fn new(rows: usize, widths: Vec<usize>) -> Self {
        Self { starts: vec![[0; 2]; rows * widths.len()], widths, ..Self::default() }
    }

    /// A row, for writing.
    #[inline(always)]
    pub(crate) fn row_mut(&mut self, row: usize, set: usize, mark: Mark) -> &mut [u64] {
        let (at, width) = (row * self.widths.len() + set, self.widths[set]);
        let start = match mark {
            Mark::One => &mut self.starts[at][0],
            Mark::Missing => &mut self.starts[at][1],
            Mark::Allele(allele) => self.others.entry((at, allele)).or_default(),
        };
        if *start == 0 {
            *start = self.words.len() + 1;
            self.words.resize(self.words.len() + width, 0);
        }
        &mut self.words[*start - 1..][..width]
    }

    #[inline]
    fn row(&self, set: usize, start: usize) -> &[u64] {
        start.checked_sub(1).map_or(&[], |start| &self.words[start..][..self.widths[set]])
    }

    /// The calls of a set at the variant `row`, counted from the first here.
    #[inline]
    pub fn calls(&self, row: usize, set: usize) -> Calls<'_> {
        let [ones, missing] = self.starts[row * self.widths.len() + set].map(|start| self.row(set, start));
        Calls { ones, missing }
    }

    /// Each allele above 1 that the set has there, with its carriers.
    #[inline]
    pub fn others(&self, row: usize, set: usize) -> impl Iterator<Item = (u64, &[u64])> {
        let at = row * self.widths.len() + set;
        self.others.range((at, 0)..(at + 1, 0)).map(move |(&(_, allele), &start)| (allele, self.row(set, start)))
    }

    /// Whether any of `sets` has an allele above 1 there.
    #[inline]
    pub fn has_others(&self, row: usize, mut sets: Range<usize>) -> bool {
        !self.others.is_empty() && sets.any(|set| self.others(row, set).next().is_some())
    }

    /// Gives back the room that it had to grow, and returns its memory.
    pub fn shrink(&mut self) -> u64 {
        self.words.shrink_to_fit();
        (size_of_val(&self.starts[..]) + size_of_val(&self.words[..]) + 48 * self.others.len()) as u64
    }
}

/// Rows lie in the order in which they were first written, which does not matter.
impl PartialEq for Haplotypes {
    fn eq(&self, other: &Self) -> bool {
        let mut places = (0..self.starts.len()).map(|at| (at / self.widths.len(), at % self.widths.len()));
        (&self.widths, self.starts.len()) == (&other.widths, other.starts.len())
            && places.all(|(row, set)| {
                self.calls(row, set) == other.calls(row, set) && self.others(row, set).eq(other.others(row, set))
            })
    }
}

impl Eq for Haplotypes {}
