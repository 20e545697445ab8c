//! Each kernel of pairs against a loop over calls, at every SIMD level.

use cytearc_codecs::simd::levels;
use cytearc_storage::Context;
use fastrand::Rng;

use super::*;
use crate::{Calls, HaplotypeSet};

/// Random sites, as the two alleles of each sample and as rows of bits.
struct Sites {
    set: HaplotypeSet,
    alleles: Vec<Vec<[Option<u8>; 2]>>,
    calls: Vec<OwnedCalls>,
}

fn sites(random: &mut Rng, samples: usize, count: usize) -> Sites {
    let (set, lost) = (HaplotypeSet::first(&Vec::from_iter(0..samples), None), [0.0, 0.02, 0.5][random.usize(..3)]);
    let (mut alleles, mut calls) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let (frequency, lost) = (random.f64().powi(3), lost * random.f64().powi(8));
        let frequency = if random.u8(..5) == 0 { 1.0 - frequency } else { frequency };
        let mut allele = |()| (random.f64() >= lost).then(|| u8::from(random.f64() < frequency));
        let site: Vec<_> = (0..samples).map(|_| [(); 2].map(&mut allele)).collect();
        let row = |wanted: Option<u8>| {
            let mut row = vec![0u64; set.words()];
            let bits = (0..2 * samples).filter(|at| site[at / 2][at % 2] == wanted).map(|at| set.bit(at % 2, at / 2));
            bits.for_each(|bit| row[bit / 64] |= 1 << (bit % 64));
            if count_bits(&row) == 0 { Vec::new() } else { row }
        };
        calls.push(Calls { ones: &row(Some(1)), missing: &row(None) }.into());
        alleles.push(site);
    }
    Sites { set, alleles, calls }
}

fn dosage([first, second]: [Option<u8>; 2]) -> Option<f64> {
    Some(f64::from(first? + second?))
}

fn assert_close(found: f64, expected: f64) {
    assert!(
        (found - expected).abs() <= 1e-11 * expected.abs().max(1.0) || found.is_nan() && expected.is_nan(),
        "{found} for {expected}"
    );
}

/// The last rows of the matrix, which must have the same bits at every level.
fn related<M: Measure>(sites: &Sites, first: usize) -> Vec<f64> {
    let (samples, mut batch) = (sites.set.samples[0].len(), Dosages::default());
    sites.calls.iter().for_each(|calls| _ = PairSums::<M>::prepare(&mut batch, calls.get(), samples));
    let mut found = levels().into_iter().zip(1..).map(|((_, level), threads)| {
        let multiplier = Multiplier::on_cpu(level);
        let mut sums = PairSums::<M>::new(samples, first..samples, threads, &multiplier);
        sums.push(&batch).and_then(|()| sums.finish()).unwrap();
        sums.values(first..samples, 0..samples).into_iter().map(f64::to_bits).collect::<Vec<_>>()
    });
    let best = found.next().unwrap();
    assert!(found.all(|other| other == best));
    best.into_iter().map(f64::from_bits).collect()
}

#[test]
fn relatedness() {
    let mut random = Rng::with_seed(1);
    for (samples, count) in [(2, 40), (31, 3500), (64, 33), (97, 700), (170, 64), (2600, 50)] {
        let (sites, first) = (sites(&mut random, samples, count), random.usize(samples.saturating_sub(70)..samples));
        let dosages: Vec<Vec<_>> =
            sites.alleles.iter().map(|site| site.iter().copied().map(dosage).collect()).collect();
        let frequency =
            |site: &Vec<Option<f64>>| site.iter().flatten().sum::<f64>() / 2.0 / site.iter().flatten().count() as f64;
        let varying: Vec<_> =
            dosages.iter().map(|site| (site, frequency(site))).filter(|&(_, p)| p > 0.0 && p < 1.0).collect();
        for (at, (ibs, grm)) in
            related::<Sharing>(&sites, first).into_iter().zip(related::<Covariance>(&sites, first)).enumerate()
        {
            let (one, other) = (first + at / samples, at % samples);
            let apart: Vec<f64> = dosages.iter().filter_map(|site| Some((site[one]? - site[other]?).abs())).collect();
            assert_close(
                ibs,
                if one == other { 1.0 } else { 1.0 - apart.iter().sum::<f64>() / 2.0 / apart.len() as f64 },
            );
            let term = |&(site, p): &(&Vec<Option<f64>>, f64)| {
                Some((site[one]? - 2.0 * p) * (site[other]? - 2.0 * p) / (2.0 * p * (1.0 - p)))
            };
            assert_close(grm, varying.iter().filter_map(term).sum::<f64>() / varying.len() as f64);
        }
    }
}

/// The squared correlation of the pairs that are whole, if both sides vary.
fn r2(pairs: impl Iterator<Item = (Option<f64>, Option<f64>)>) -> Option<f64> {
    let pairs: Vec<(f64, f64)> = pairs.filter_map(|(x, y)| x.zip(y)).collect();
    let mean = |of: &dyn Fn(f64, f64) -> f64| pairs.iter().map(|&(x, y)| of(x, y)).sum::<f64>() / pairs.len() as f64;
    let (mx, my) = (mean(&|x, _| x), mean(&|_, y| y));
    let variances = mean(&|x, _| (x - mx).powi(2)) * mean(&|_, y| (y - my).powi(2));
    (variances > 0.0).then(|| mean(&|x, y| (x - mx) * (y - my)).powi(2) / variances)
}

fn haplotypes(site: &[[Option<u8>; 2]]) -> impl Iterator<Item = Option<f64>> {
    site.as_flattened().iter().map(|allele| allele.map(f64::from))
}

#[test]
fn correlation() {
    let (mut random, context) = (Rng::with_seed(2), Context::with_limits(Some("1G"), Some(2)).unwrap());
    for round in 0..12 {
        let (samples, count, of_dosages) = ([2, 33, 150, 4200][round % 4], [100, 70, 33, 5][round % 4], round % 3 == 0);
        let sites = sites(&mut random, samples, count);
        let (mut correlation, mut found) = (Correlation::new(&sites.set, of_dosages), Vec::new());
        sites.calls.iter().for_each(|calls| correlation.push(calls.get()));
        let keep = |_, _, values: &[f64]| {
            found.extend_from_slice(values);
            Ok(())
        };
        correlation.run(true, &context, keep).unwrap();
        assert_eq!(found.len(), count * count);
        for (at, found) in found.into_iter().enumerate() {
            let (one, other) = (&sites.alleles[at / count], &sites.alleles[at % count]);
            let dosages = one.iter().zip(other).map(|(&one, &other)| (dosage(one), dosage(other)));
            let expected = if of_dosages { r2(dosages) } else { r2(haplotypes(one).zip(haplotypes(other))) };
            assert_close(found, expected.filter(|_| at / count != at % count).unwrap_or(0.0));
        }
    }
}

/// The mean of `term` over every way to draw distinct haplotypes, the first `own` from `sets[0]` and the rest from `sets[1]`.
fn mean_of_draws(sets: [&[[f64; 2]]; 2], own: usize, term: impl Fn([[f64; 2]; 4]) -> f64) -> f64 {
    let from = |draw: usize| sets[usize::from(draw >= own)];
    let (mut sum, mut ways) = (0.0, 0.0f64);
    for mut way in 0..(0..4).map(|draw| from(draw).len()).product() {
        let picks = [0, 1, 2, 3].map(|draw| {
            let pick;
            (pick, way) = (way % from(draw).len(), way / from(draw).len());
            (draw >= own, pick)
        });
        if (0..4).all(|draw| !picks[..draw].contains(&picks[draw])) {
            (sum, ways) = (sum + term([0, 1, 2, 3].map(|draw| from(draw)[picks[draw].1])), ways + 1.0);
        }
    }
    sum / ways.max(1.0)
}

#[test]
fn linkage() {
    let (mut random, edges) = (Rng::with_seed(3), [0, 1, 4, 30, 45]);
    for count in [2, 32, 75, 330] {
        let sets = [3, 2].map(|samples| sites(&mut random, samples, count));
        let mut positions: Vec<u64> = (0..count).map(|_| random.u64(..count as u64 * 2)).collect();
        positions.sort_unstable();
        let mut found = levels().into_iter().zip(1..).map(|((_, level), threads)| {
            let context = Context::with_limits(Some("1G"), Some(threads)).unwrap();
            let mut bins = LinkageBins::new(
                &edges,
                &sets.each_ref().map(|own| own.set.clone()),
                Multiplier::on_cpu(level),
                &context,
            );
            (0..count).for_each(|site| {
                bins.push(positions[site], &sets.each_ref().map(|own| own.calls[site].clone())).unwrap()
            });
            bins.finish().unwrap()
        });
        let best = found.next().unwrap();
        assert!(found.all(|other| other == best));

        for (bin, edges) in best.iter().zip(edges.windows(2)) {
            let pairs = (0..count).flat_map(|right| (0..right).map(move |left| [left, right]));
            let mut expected = [0.0; 6];
            for [left, right] in
                pairs.filter(|&[left, right]| (edges[0]..edges[1]).contains(&(positions[right] - positions[left])))
            {
                let both = |own: &Sites| {
                    haplotypes(&own.alleles[left]).zip(haplotypes(&own.alleles[right])).collect::<Vec<_>>()
                };
                let whole = sets
                    .each_ref()
                    .map(|own| both(own).into_iter().filter_map(|(x, y)| Some([x?, y?])).collect::<Vec<_>>());
                let (whole, r2) = (whole.each_ref().map(Vec::as_slice), r2(both(&sets[0]).into_iter()));
                let dd = |[a, b, c, d]: [[f64; 2]; 4]| a[0] * (a[1] - b[1]) * c[0] * (c[1] - d[1]);
                let terms = [
                    1.0,
                    r2.unwrap_or(0.0),
                    mean_of_draws(whole, 4, dd),
                    mean_of_draws(whole, 2, dd),
                    mean_of_draws(whole, 2, |[a, b, c, d]| {
                        a[0] * (a[1] - b[1]) * (1.0 - 2.0 * c[0]) * (1.0 - 2.0 * d[1])
                    }),
                    mean_of_draws(whole, 0, |[a, b, c, d]| a[0] * (1.0 - b[0]) * c[1] * (1.0 - d[1])),
                ];
                expected.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
            let found =
                [bin.pairs as f64, bin.r2[0].0, bin.moments[0], bin.moments[1], bin.moments[5], bin.moments[14]];
            found.into_iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected));
        }
    }
}
