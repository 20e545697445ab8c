//! What each site adds to a window, and the statistics that follow from a window's sums.
//!
//! Each term is rounded once, to fixed point, and from then on all is integer arithmetic. So a sum does
//! not depend on how the sites were grouped, and a sliding window can subtract what leaves it.

use cytearc_compute::OtherAllele;

use super::Statistic;

/// The fixed-point value of 1.
const ONE: f64 = (1u64 << 61) as f64;

fn fixed(term: f64) -> i128 {
    ((term * ONE) as i64).into()
}

/// The sums of each population.
mod within {
    pub const PI: usize = 0;
    pub const THETA_W: usize = 1;
    pub const SEGREGATING: usize = 2;
    /// The sites with two calls or more, and the sum of one over their calls.
    pub const SITES: usize = 3;
    pub const INVERSE_CALLS: usize = 4;
    pub const LEN: usize = 5;
}

/// The sums of each pair of populations.
mod between {
    pub const DXY: usize = 0;
    /// Over the sites with two calls or more in both: dxy, and the two populations' pi.
    pub const FST_BETWEEN: usize = 1;
    pub const FST_WITHIN: usize = 2;
    pub const LEN: usize = 3;
}

/// The sums over some sites.
#[derive(Debug, Clone)]
pub(super) struct Sums {
    pub variants: i64,
    terms: Vec<i128>,
    /// For each population and then each pair, the positions at which every variant has too few calls.
    pub uncalled: Vec<i64>,
}

impl Sums {
    /// Adds `other`, or with a `sign` of -1 takes it away.
    pub fn add(&mut self, other: &Self, sign: i64) {
        self.variants += sign * other.variants;
        self.terms.iter_mut().zip(&other.terms).for_each(|(own, other)| *own += i128::from(sign) * other);
        self.uncalled.iter_mut().zip(&other.uncalled).for_each(|(own, other)| *own += sign * other);
    }

    /// Adds `other`, when both are of variants at one and the same position.
    pub fn add_at_same_position(&mut self, other: &Self) {
        let both: Vec<i64> = self.uncalled.iter().zip(&other.uncalled).map(|(own, other)| *own.min(other)).collect();
        self.add(other, 1);
        self.uncalled = both;
    }

    /// The memory of the sums of so many populations and pairs.
    pub fn bytes(populations: usize, pairs: usize) -> u64 {
        (128 + 16 * (populations * within::LEN + pairs * between::LEN) + 8 * (populations + pairs)) as u64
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
}

/// The populations and pairs that are measured, with the constants of each sample size.
pub(super) struct Measures {
    haplotypes: Vec<u64>,
    pub pairs: Vec<(usize, usize)>,
    /// The sums of 1/i and of 1/i² for i below the index.
    harmonic: Vec<(f64, f64)>,
}

/// Adds sites to sums.
pub(super) struct SiteAdder<'a> {
    measures: &'a Measures,
    sites: Vec<Site<'a>>,
    /// The slots of `uncalled` for which every variant at this position so far has too few calls.
    uncalled_here: Vec<usize>,
}

impl Measures {
    pub fn new(haplotypes: Vec<u64>, pairwise: bool) -> Self {
        let count = if pairwise { haplotypes.len() } else { 0 };
        let pairs = (0..count).flat_map(|first| (first + 1..count).map(move |second| (first, second))).collect();
        let mut harmonic = vec![(0.0, 0.0); 2];
        for i in (1..haplotypes.iter().copied().max().unwrap_or(0)).map(|i| i as f64) {
            let (a1, a2) = harmonic[harmonic.len() - 1];
            harmonic.push((a1 + 1.0 / i, a2 + 1.0 / (i * i)));
        }
        Self { haplotypes, pairs, harmonic }
    }

    pub fn zero(&self) -> Sums {
        let (populations, pairs) = (self.haplotypes.len(), self.pairs.len());
        Sums {
            variants: 0,
            terms: vec![0; populations * within::LEN + pairs * between::LEN],
            uncalled: vec![0; populations + pairs],
        }
    }

    pub fn adder(&self) -> SiteAdder<'_> {
        SiteAdder { measures: self, sites: vec![Site::default(); self.haplotypes.len()], uncalled_here: Vec::new() }
    }

    /// A statistic of the population or pair with this `index`, in a window of `bases` accessible bases.
    pub fn value(&self, statistic: Statistic, index: usize, sums: &Sums, bases: u64) -> f64 {
        let populations = self.haplotypes.len();
        let (terms, uncalled) = match statistic.is_pairwise() {
            true => {
                (&sums.terms[populations * within::LEN + index * between::LEN..], sums.uncalled[populations + index])
            }
            false => (&sums.terms[index * within::LEN..], sums.uncalled[index]),
        };
        let per_base = |sum: i128| sum as f64 / ONE / (bases as i64 - uncalled) as f64;
        match statistic {
            Statistic::Pi => per_base(terms[within::PI]),
            Statistic::ThetaW => per_base(terms[within::THETA_W]),
            Statistic::TajimasD => self.tajimas_d(terms),
            Statistic::Dxy => per_base(terms[between::DXY]),
            Statistic::Fst => {
                let twice_between = 2 * terms[between::FST_BETWEEN];
                (twice_between - terms[between::FST_WITHIN]) as f64 / twice_between as f64
            }
        }
    }

    fn tajimas_d(&self, terms: &[i128]) -> f64 {
        let segregating = terms[within::SEGREGATING] as f64;
        let n = (terms[within::SITES] as f64 * ONE / terms[within::INVERSE_CALLS] as f64).round();
        // Below four haplotypes the variance is zero.
        if segregating < 3.0 || n < 4.0 {
            return f64::NAN;
        }
        let (a1, a2) = self.harmonic[n as usize];
        let c1 = (n + 1.0) / (3.0 * (n - 1.0)) - 1.0 / a1;
        let c2 = 2.0 * (n * n + n + 3.0) / (9.0 * n * (n - 1.0)) - (n + 2.0) / (a1 * n) + a2 / (a1 * a1);
        let variance = c1 / a1 * segregating + c2 / (a1 * a1 + a2) * segregating * (segregating - 1.0);
        (terms[within::PI] - terms[within::THETA_W]) as f64 / ONE / variance.sqrt()
    }
}

impl<'a> SiteAdder<'a> {
    /// Adds a variant with these counts by population. `repeats` says that the one before had the same position.
    pub fn add(
        &mut self,
        ones: &[u32],
        missing: &[u32],
        mut others: &'a [OtherAllele],
        repeats: bool,
        sums: &mut Sums,
    ) {
        let Measures { haplotypes, pairs, harmonic } = self.measures;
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
                let unlike = calls * calls - site.alike(&site);
                site.pi = fixed(unlike as f64 / (calls * (calls - 1)) as f64);
                terms[within::PI] += site.pi;
                terms[within::THETA_W] += fixed(f64::from(unlike > 0) / harmonic[calls as usize].0);
                terms[within::SEGREGATING] += i128::from(unlike > 0);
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
        sums.variants += 1;
        if too_few || !self.uncalled_here.is_empty() {
            self.count_uncalled(repeats, &mut sums.uncalled);
        }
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
