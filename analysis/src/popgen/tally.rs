use std::fmt;

use serde::{Deserialize, Serialize};

/// Why an analysis left a site out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Skip {
    /// An allele above 1 is called there.
    Multiallelic,
    /// Too few of its alleles are called.
    Uncalled,
    /// Its ancestral allele is neither of its two.
    Unpolarised,
    /// It does not vary.
    Invariant,
    /// Its rarer allele is too rare.
    Rare,
    /// It was thinned out.
    Thinned,
}

const REASONS: [&str; 6] = [
    "with an allele above 1",
    "with too few calls",
    "with no known ancestral allele",
    "that do not vary",
    "below the least frequency",
    "thinned out",
];

/// What became of the sites that the selection kept.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// The sites that count.
    pub used: u64,
    skipped: [u64; REASONS.len()],
}

impl Tally {
    /// The sites that were left out for a reason.
    pub fn skipped(&self, reason: Skip) -> u64 {
        self.skipped[reason as usize]
    }

    /// Counts a site, and returns what it gives if it is used.
    #[inline]
    pub(super) fn count<T>(&mut self, site: Result<T, Skip>) -> Option<T> {
        match site {
            Ok(_) => self.used += 1,
            Err(reason) => self.skipped[reason as usize] += 1,
        }
        site.ok()
    }

    /// Leaves out sites that had been counted as used.
    pub(super) fn thin(&mut self, sites: u64) {
        self.used -= sites;
        self.skipped[Skip::Thinned as usize] += sites;
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.used += other.used;
        self.skipped.iter_mut().zip(other.skipped).for_each(|(own, other)| *own += other);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} sites", self.used)?;
        let skipped = self.skipped.iter().zip(REASONS).filter(|&(&sites, _)| sites > 0);
        skipped.enumerate().try_for_each(|(at, (sites, reason))| {
            write!(formatter, "{} {sites} {reason}", if at == 0 { "; skipped" } else { "," })
        })
    }
}
