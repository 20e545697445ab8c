//! What each site adds to a window.
//!
//! Each term is rounded once, to fixed point, and from then on all is integer arithmetic. So a sum does
//! not depend on how the sites were grouped.

use cytearc_compute::{Classes, OtherAllele};
use serde::{Deserialize, Serialize};

use super::measures::Measures;
use super::pass::{Band, Status};
use super::weir_cockerham::Diploids;

/// The fixed-point value of 1.
pub(super) const ONE: f64 = (1u64 << 61) as f64;

fn fixed(term: f64) -> i128 {
    ((term * ONE) as i64).into()
}

/// The sums of each population.
pub(super) mod within {
    pub const PI: usize = 0;
    pub const THETA_W: usize = 1;
    pub const SEGREGATING: usize = 2;
    /// The sites with two calls or more, and the sum of one over their calls.
    pub const SITES: usize = 3;
    pub const INVERSE_CALLS: usize = 4;
    /// The segregating sites whose ancestral allele is known, and their pi and theta_h.
    pub const POLARISED: usize = 5;
    pub const POLARISED_PI: usize = 6;
    pub const THETA_H: usize = 7;
    pub const LEN: usize = 8;
}

/// The sums of each pair of populations.
pub(super) mod between {
    pub const DXY: usize = 0;
    /// Over the sites with two calls or more in both: dxy, and the two populations' pi.
    pub const FST_BETWEEN: usize = 1;
    pub const FST_WITHIN: usize = 2;
    /// Weir and Cockerham's component between the populations, and the sum of their three.
    pub const WC_BETWEEN: usize = 3;
    pub const WC_ALL: usize = 4;
    pub const LEN: usize = 5;
}

/// The sums over some sites.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Sums {
    pub variants: i64,
    /// The distinct positions of the accessible variants, of those that failed a filter too.
    pub positions: u64,
    terms: Vec<i128>,
    /// For each population and then each pair, the positions at which every variant has too few calls.
    pub uncalled: Vec<i64>,
    /// The identical haplotypes of each population, if they are wanted.
    pub classes: Vec<Classes>,
}

impl Sums {
    pub fn new(populations: usize, pairs: usize, classes: Vec<Classes>) -> Self {
        let terms = vec![0; populations * within::LEN + pairs * between::LEN];
        Self { variants: 0, positions: 0, terms, uncalled: vec![0; populations + pairs], classes }
    }

    pub fn within(&self, population: usize) -> &[i128] {
        &self.terms[population * within::LEN..]
    }

    pub fn between(&self, populations: usize, pair: usize) -> &[i128] {
        &self.terms[populations * within::LEN + pair * between::LEN..]
    }

    pub fn add(&mut self, other: &Self) {
        self.variants += other.variants;
        self.positions += other.positions;
        self.terms.iter_mut().zip(&other.terms).for_each(|(own, other)| *own += other);
        self.uncalled.iter_mut().zip(&other.uncalled).for_each(|(own, other)| *own += other);
        self.classes.iter_mut().zip(&other.classes).for_each(|(own, other)| own.add(other));
    }

    /// Adds `other`, when both are of variants at one and the same position.
    pub fn add_at_same_position(&mut self, other: &Self) {
        let both: Vec<i64> = self.uncalled.iter().zip(&other.uncalled).map(|(own, other)| *own.min(other)).collect();
        self.add(other);
        (self.uncalled, self.positions) = (both, self.positions.min(1));
    }

    /// The memory of the sums of so many populations and pairs, without their classes.
    pub fn bytes(populations: usize, pairs: usize) -> u64 {
        (160 + 16 * (populations * within::LEN + pairs * between::LEN) + 8 * (populations + pairs)) as u64
    }
}

/// One population at one site.
#[derive(Clone, Copy, Default)]
struct Site<'a> {
    calls: u64,
    zeros: u64,
    ones: u64,
    others: &'a [OtherAllele],
    pi: i128,
}

impl Site<'_> {
    /// The ways to draw one allele from each, and get two that are alike.
    fn alike(&self, other: &Self) -> u64 {
        let count =
            |allele| other.others.iter().find(|found| found.allele == allele).map_or(0, |found| u64::from(found.count));
        let rest: u64 = self.others.iter().map(|own| u64::from(own.count) * count(own.allele)).sum();
        self.zeros * other.zeros + self.ones * other.ones + rest
    }

    /// The sum of the squared counts of the alleles that are not `ancestral`.
    fn derived_squares(&self, ancestral: u32) -> u64 {
        let others = self.others.iter().map(|other| (other.allele, u64::from(other.count)));
        let derived = [(0, self.zeros), (1, self.ones)]
            .into_iter()
            .chain(others)
            .filter(|&(allele, _)| allele != u64::from(ancestral));
        derived.map(|(_, count)| count * count).sum()
    }
}

/// Adds the sites of a band to sums.
pub(super) struct SiteAdder<'a> {
    measures: &'a Measures,
    band: &'a Band,
    sites: Vec<Site<'a>>,
    diploids: Vec<Diploids>,
    /// The slots of `uncalled` for which every variant at this position so far has too few calls.
    uncalled_here: Vec<usize>,
}

impl<'a> SiteAdder<'a> {
    pub fn new(measures: &'a Measures, band: &'a Band) -> Self {
        let (sites, diploids) =
            (vec![Site::default(); measures.haplotypes.len()], vec![Diploids::default(); measures.diploids.len()]);
        Self { measures, band, sites, diploids, uncalled_here: Vec::new() }
    }

    /// Adds a variant. `repeats` says that the one before had the same position.
    #[inline]
    pub fn add(&mut self, row: usize, repeats: bool, sums: &mut Sums) {
        let too_few = match self.band.sites[row].status {
            Status::Masked => return,
            // Nothing is known of such a position, just as if no allele were called there.
            Status::Failed => {
                self.sites.fill(Site::default());
                true
            }
            // Its position counts as one that does not vary.
            Status::Incomplete => {
                self.sites.fill(Site { calls: 2, ..Site::default() });
                false
            }
            Status::Kept => {
                sums.variants += 1;
                self.add_haplotypes(row, sums);
                !self.sites.is_empty() && self.add_counts(row, sums)
            }
        };
        sums.positions += u64::from(!repeats);
        if too_few || !self.uncalled_here.is_empty() {
            self.count_uncalled(repeats, &mut sums.uncalled);
        }
    }

    #[inline]
    fn add_haplotypes(&mut self, row: usize, sums: &mut Sums) {
        let (Measures { classified, diploids, pairs, .. }, haplotypes) = (self.measures, &self.band.counts.haplotypes);
        for (classes, &(set, _)) in sums.classes.iter_mut().zip(classified) {
            classes.add_site(haplotypes, row, set);
        }
        if diploids.is_empty() {
            return;
        }
        self.diploids
            .iter_mut()
            .zip(diploids)
            .for_each(|(own, (number, set))| own.count(haplotypes, row, (*number, set)));
        let terms = sums.terms[diploids.len() * within::LEN..].as_chunks_mut::<{ between::LEN }>().0;
        for (&(first, second), terms) in pairs.iter().zip(terms) {
            let [apart, all] = self.diploids[first].components(&self.diploids[second]);
            terms[between::WC_BETWEEN] += fixed(apart);
            terms[between::WC_ALL] += fixed(all);
        }
    }

    /// Returns whether any population has too few calls.
    #[inline]
    fn add_counts(&mut self, row: usize, sums: &mut Sums) -> bool {
        let Measures { haplotypes, pairs, harmonic, polarises, .. } = self.measures;
        let ((ones, missing, mut others), ancestral) = (self.band.counts(row), self.band.sites[row].ancestral);
        let (within_terms, between_terms) = sums.terms.split_at_mut(haplotypes.len() * within::LEN);
        let mut too_few = false;
        for (population, terms) in within_terms.as_chunks_mut::<{ within::LEN }>().0.iter_mut().enumerate() {
            let own = others.iter().take_while(|other| other.set as usize == population).count();
            let own = others.split_off(..own).unwrap_or_default();
            let (calls, ones) = (haplotypes[population] - u64::from(missing[population]), u64::from(ones[population]));
            let zeros = calls - ones - own.iter().map(|other| u64::from(other.count)).sum::<u64>();
            let mut site = Site { calls, zeros, ones, others: own, pi: 0 };
            if calls >= 2 {
                terms[within::SITES] += 1;
                terms[within::INVERSE_CALLS] += fixed(1.0 / calls as f64);
                let (unlike, draws) = (calls * calls - site.alike(&site), (calls * (calls - 1)) as f64);
                site.pi = fixed(unlike as f64 / draws);
                terms[within::PI] += site.pi;
                terms[within::THETA_W] += fixed(f64::from(unlike > 0) / harmonic[calls as usize].0);
                terms[within::SEGREGATING] += i128::from(unlike > 0);
                if let Some(ancestral) = ancestral.filter(|_| *polarises) {
                    terms[within::POLARISED] += i128::from(unlike > 0);
                    terms[within::POLARISED_PI] += site.pi;
                    terms[within::THETA_H] +=
                        fixed((2 * u64::from(unlike > 0) * site.derived_squares(ancestral)) as f64 / draws);
                }
            }
            too_few |= calls < 2;
            self.sites[population] = site;
        }
        for (&(first, second), terms) in pairs.iter().zip(between_terms.as_chunks_mut::<{ between::LEN }>().0) {
            let (first, second) = (&self.sites[first], &self.sites[second]);
            let draws = first.calls * second.calls;
            let dxy = fixed((draws - first.alike(second)) as f64 / draws.max(1) as f64);
            terms[between::DXY] += dxy;
            if first.calls.min(second.calls) >= 2 {
                terms[between::FST_BETWEEN] += dxy;
                terms[between::FST_WITHIN] += first.pi + second.pi;
            }
        }
        too_few
    }

    fn count_uncalled(&mut self, repeats: bool, uncalled: &mut [i64]) {
        let (sites, pairs) = (&self.sites, &self.measures.pairs);
        let has_too_few = |slot: usize| match sites.get(slot) {
            Some(site) => site.calls < 2,
            None => sites[pairs[slot - sites.len()].0].calls.min(sites[pairs[slot - sites.len()].1].calls) == 0,
        };
        if repeats {
            self.uncalled_here.retain(|&slot| {
                uncalled[slot] -= i64::from(!has_too_few(slot));
                has_too_few(slot)
            });
        } else {
            self.uncalled_here.clear();
            self.uncalled_here.extend((0..uncalled.len()).filter(|&slot| has_too_few(slot)));
            self.uncalled_here.iter().for_each(|&slot| uncalled[slot] += 1);
        }
    }
}
