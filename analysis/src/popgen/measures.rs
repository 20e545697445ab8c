//! The statistics that follow from a window's sums.

use cytearc_compute::{Classes, HaplotypeSet};

use super::pass::{Counted, Needs};
use super::sums::{ONE, Sums, between, within};
use super::{Cohort, Garud, Statistic};

/// A column of a table of windows.
pub(super) struct Column {
    pub name: String,
    pub statistic: Statistic,
    /// Its populations, as many as the statistic takes.
    pub of: [usize; 3],
}

/// What is measured of the populations, with the constants of each sample size.
pub(super) struct Measures {
    /// The haplotypes in each population. There are none if no statistic takes allele counts.
    pub haplotypes: Vec<u64>,
    pub pairs: Vec<(usize, usize)>,
    pub polarises: bool,
    /// For Weir and Cockerham's Fst, and for Garud's statistics, each population's gathered set and its number.
    pub diploids: Vec<(usize, HaplotypeSet)>,
    pub classified: Vec<(usize, HaplotypeSet)>,
    /// The sums of 1/i and of 1/i² for i below the index.
    pub harmonic: Vec<(f64, f64)>,
}

impl Measures {
    /// Garud's statistics are of the first `most` haplotypes of each population. The pairs are left for later.
    pub fn new(statistics: &[Statistic], cohort: &Cohort, most: Option<usize>, needs: &mut Needs) -> Self {
        let wants = |wanted: &[Statistic]| statistics.iter().any(|statistic| wanted.contains(statistic));
        let whole = cohort.populations.iter().map(|population| HaplotypeSet::first(&population.samples, None));
        let diploids = whole.take_while(|_| wants(&[Statistic::FstWc])).map(|set| (needs.gather(&set), set)).collect();
        let first = cohort.sets.iter().filter(|_| wants(&Statistic::GARUD)).map(|set| set.take(most));
        let classified = first.map(|set| (needs.gather(&set), set)).collect();
        let counts = statistics.iter().any(|statistic| !Statistic::GARUD.contains(statistic));
        needs.counted = if counts { Counted::Populations } else { needs.counted };
        let haplotypes: Vec<u64> = cohort.sets.iter().filter(|_| counts).map(|set| set.len() as u64).collect();
        let mut harmonic = vec![(0.0, 0.0); 2];
        for i in (1..=haplotypes.iter().copied().max().unwrap_or(0)).map(|i| i as f64) {
            let (a1, a2) = harmonic[harmonic.len() - 1];
            harmonic.push((a1 + 1.0 / i, a2 + 1.0 / (i * i)));
        }
        let polarises = wants(&[Statistic::ThetaH, Statistic::FayWuH, Statistic::NormalizedFayWuH]);
        Self { haplotypes, pairs: Vec::new(), polarises, diploids, classified, harmonic }
    }

    pub fn add_pairs(&mut self) {
        let count = self.haplotypes.len();
        self.pairs = (0..count).flat_map(|first| (first + 1..count).map(move |second| (first, second))).collect();
    }

    pub fn zero(&self) -> Sums {
        let classes = self.classified.iter().map(|(_, set)| Classes::new(set.words())).collect();
        Sums::new(self.haplotypes.len(), self.pairs.len(), classes)
    }

    /// The value of each column, in a window of `bases` accessible bases. Without a number, sums stay sums.
    pub fn values<'a>(
        &'a self,
        columns: &'a [Column],
        sums: &'a Sums,
        bases: Option<u64>,
    ) -> impl Iterator<Item = f64> {
        let sizes = sums.classes.iter().zip(&self.classified).map(|(classes, (_, set))| classes.sizes(&set.everyone()));
        let garud: Vec<_> = sizes.map(|sizes| Garud::new(&sizes)).collect();
        let window = Window { measures: self, sums, bases };
        columns.iter().map(move |&Column { statistic, of: [a, b, c], .. }| {
            let branch = |a, b, c| (window.time(a, b) + window.time(a, c) - window.time(b, c)) / 2.0;
            match statistic {
                Statistic::Pi => window.pi(a),
                Statistic::ThetaW => window.per_base(a, sums.within(a)[within::THETA_W]),
                Statistic::TajimasD => window.tajimas_d(a),
                Statistic::SegregatingSites => sums.within(a)[within::SEGREGATING] as f64,
                Statistic::ThetaH => window.polarised(a, sums.within(a)[within::THETA_H]),
                Statistic::FayWuH => window.polarised(a, window.fay_wu_sum(a)),
                Statistic::NormalizedFayWuH => window.normalized_fay_wu_h(a),
                Statistic::Fst => window.fst(a, b),
                Statistic::Dxy => window.dxy(a, b),
                Statistic::Da => window.dxy(a, b) - (window.pi(a) + window.pi(b)) / 2.0,
                Statistic::FstWc => {
                    window.between(a, b)[between::WC_BETWEEN] as f64 / window.between(a, b)[between::WC_ALL] as f64
                }
                Statistic::Pbs => branch(a, b, c),
                Statistic::PbsN1 => branch(a, b, c) / (1.0 + branch(a, b, c) + branch(b, a, c) + branch(c, a, b)),
                Statistic::GarudH1 => garud[a].h1,
                Statistic::GarudH12 => garud[a].h12,
                Statistic::GarudH123 => garud[a].h123,
                Statistic::GarudH2H1 => garud[a].h2_h1,
                Statistic::HaplotypeCount => garud[a].count as f64,
            }
        })
    }
}

struct Window<'a> {
    measures: &'a Measures,
    sums: &'a Sums,
    bases: Option<u64>,
}

impl Window<'_> {
    /// `slot` is a population, or a pair counted on from the populations.
    fn per_base(&self, slot: usize, sum: i128) -> f64 {
        sum as f64 / ONE / self.bases.map_or(1, |bases| bases as i64 - self.sums.uncalled[slot]) as f64
    }

    /// Like `per_base`, but NaN where sites vary and none of them could be polarised.
    fn polarised(&self, population: usize, sum: i128) -> f64 {
        let terms = self.sums.within(population);
        if terms[within::POLARISED] == 0 && terms[within::SEGREGATING] > 0 {
            f64::NAN
        } else {
            self.per_base(population, sum)
        }
    }

    fn pair(&self, one: usize, other: usize) -> usize {
        let (first, second, count) = (one.min(other), one.max(other), self.measures.haplotypes.len());
        first * (2 * count - first - 1) / 2 + second - first - 1
    }

    fn between(&self, one: usize, other: usize) -> &[i128] {
        self.sums.between(self.measures.haplotypes.len(), self.pair(one, other))
    }

    fn pi(&self, population: usize) -> f64 {
        self.per_base(population, self.sums.within(population)[within::PI])
    }

    fn dxy(&self, one: usize, other: usize) -> f64 {
        self.per_base(self.measures.haplotypes.len() + self.pair(one, other), self.between(one, other)[between::DXY])
    }

    fn fst(&self, one: usize, other: usize) -> f64 {
        let terms = self.between(one, other);
        let twice_between = 2 * terms[between::FST_BETWEEN];
        (twice_between - terms[between::FST_WITHIN]) as f64 / twice_between as f64
    }

    /// The time since two populations split, from an Fst that is kept short of infinity as in scikit-allel.
    fn time(&self, one: usize, other: usize) -> f64 {
        -(1.0 - self.fst(one, other).clamp(0.0, 0.99999)).ln()
    }

    /// The segregating sites in the sum numbered `term`, and the sample size of a test on them, if there is one.
    fn test_sizes(&self, population: usize, term: usize) -> Option<(f64, f64)> {
        let terms = self.sums.within(population);
        let n = (terms[within::SITES] as f64 * ONE / terms[within::INVERSE_CALLS] as f64).round();
        // Below four haplotypes Tajima's variance is zero.
        (terms[term] >= 3 && n >= 4.0).then_some((terms[term] as f64, n))
    }

    fn tajimas_d(&self, population: usize) -> f64 {
        let Some((segregating, n)) = self.test_sizes(population, within::SEGREGATING) else { return f64::NAN };
        let (terms, (a1, a2)) = (self.sums.within(population), self.measures.harmonic[n as usize]);
        let c1 = (n + 1.0) / (3.0 * (n - 1.0)) - 1.0 / a1;
        let c2 = 2.0 * (n * n + n + 3.0) / (9.0 * n * (n - 1.0)) - (n + 2.0) / (a1 * n) + a2 / (a1 * a1);
        let variance = c1 / a1 * segregating + c2 / (a1 * a1 + a2) * segregating * (segregating - 1.0);
        (terms[within::PI] - terms[within::THETA_W]) as f64 / ONE / variance.sqrt()
    }

    fn fay_wu_sum(&self, population: usize) -> i128 {
        let terms = self.sums.within(population);
        terms[within::POLARISED_PI] - terms[within::THETA_H]
    }

    /// Achaz's variance for this test is four times that of Zeng and others (2006), which has a closed form.
    fn normalized_fay_wu_h(&self, population: usize) -> f64 {
        let Some((segregating, n)) = self.test_sizes(population, within::POLARISED) else { return f64::NAN };
        let ((a1, a2), (_, b)) = (self.measures.harmonic[n as usize], self.measures.harmonic[n as usize + 1]);
        let (theta, squared) = (segregating / a1, segregating * (segregating - 1.0) / (a1 * a1 + a2));
        let cubic = 18.0 * n * n * (3.0 * n + 2.0) * b - (((88.0 * n + 9.0) * n - 13.0) * n + 6.0);
        let variance = (n - 2.0) / (6.0 * (n - 1.0)) * theta + cubic / (9.0 * n * (n - 1.0) * (n - 1.0)) * squared;
        self.fay_wu_sum(population) as f64 / ONE / (2.0 * variance.sqrt())
    }
}
