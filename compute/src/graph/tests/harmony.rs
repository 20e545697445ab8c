//! Harmony where it has a closed form, and where it has a known truth.

use cytearc_codecs::simd::levels;

use super::memory::within;
use super::*;
use crate::graph::team::LEVEL;

/// Labels with these numbers of levels, of which the first are the commonest.
fn labels(len: usize, levels: &[usize], random: &mut Rng) -> Vec<Vec<u32>> {
    let mut label = |count: usize| random.u32(..count as u32).min(random.u32(..count as u32));
    levels.iter().map(|&count| (0..len).map(|_| label(count)).collect()).collect()
}

fn corrected(harmony: &Harmony, values: &[f32], columns: &[Vec<u32>], context: &Context) -> Harmonised {
    let points = Points::new(values, values.len() / columns[0].len()).unwrap();
    harmony.run(points, &columns.iter().map(Vec::as_slice).collect::<Vec<_>>(), context).unwrap()
}

#[test]
fn one_cluster_is_a_ridge_regression() {
    let mut random = Rng::with_seed(1);
    for (len, dims, levels) in [(3, 1, &[2][..]), (2000, 4, &[5]), (700, 17, &[3, 40]), (900, 5, &[4, 9, 2, 1])] {
        let (values, columns) = (clouds(len, dims, 3, 2.0, 1), labels(len, levels, &mut random));
        let found = corrected(&Harmony { n_clusters: Some(1), ..Harmony::default() }, &values, &columns, &context(2));
        let members = |column: &[u32], level| (0..len).filter(|&at| column[at] as usize == level).collect::<Vec<_>>();
        let sets = columns.iter().zip(levels).flat_map(|(it, &count)| (0..count).map(|level| members(it, level)));
        let sets: Vec<_> = std::iter::once((0..len).collect()).chain(sets.filter(|set| !set.is_empty())).collect();
        for axis in 0..dims {
            // Coordinate descent. A level's penalty is a fifth of its points, and the intercept has none.
            let mut rest: Vec<f64> = values[axis..].iter().step_by(dims).map(|&value| value.into()).collect();
            let mut terms = vec![0.0; sets.len()];
            for (number, set) in sets.iter().enumerate().cycle().take(300 * sets.len()) {
                let mean = set.iter().map(|&at| rest[at]).sum::<f64>() / set.len() as f64;
                let change = (mean + terms[number]) / if number == 0 { 1.0 } else { 1.2 } - terms[number];
                set.iter().for_each(|&at| rest[at] -= change);
                terms[number] += change;
            }
            let found = found.values[axis..].iter().step_by(dims);
            assert!(
                found.zip(rest).all(|(&found, rest)| (f64::from(found) - rest - terms[0]).abs() < 1e-4),
                "{levels:?}"
            );
        }
    }
}

#[test]
fn planted_shifts_are_taken_off_with_the_same_bits_everywhere() {
    let (len, dims, mut random) = (2500, 9, Rng::with_seed(2));
    let (truth, columns) = (clouds(len, dims, 5, 6.0, 3), labels(len, &[3, 2], &mut random));
    // Each cloud is shifted in its own way, which no single regression could undo.
    let (shifts, mut values) = (clouds(5 * 6, dims, 1, 0.0, 4), truth.clone());
    for (point, row) in values.chunks_mut(dims).enumerate() {
        for shift in [columns[0][point], 3 + columns[1][point]].map(|level| (point % 5 * 6 + level as usize) * dims) {
            row.iter_mut().zip(&shifts[shift..]).for_each(|(value, shift)| *value += shift);
        }
    }
    let spread = |values: &[f32]| -> f32 {
        let error = |at: usize| values[at] - truth[at];
        (5 * dims..len * dims).map(|at| (error(at) - error(at - 5 * dims)).powi(2)).sum()
    };
    let found = corrected(&Harmony::default(), &values, &columns, &context(1));
    assert!(
        found.converged && spread(&found.values) < 0.15 * spread(&values),
        "{}",
        spread(&found.values) / spread(&values)
    );

    let brief = Harmony { max_iter_cluster: 2, max_iter_harmony: 2, ..Harmony::default() };
    let expected = corrected(&brief, &values, &columns, &context(1));
    for (number, (name, level)) in levels().into_iter().enumerate() {
        LEVEL.set(Some(level));
        assert!(corrected(&brief, &values, &columns, &context(2 + number)) == expected, "{name}");
    }
}

#[test]
fn odd_points_stay_finite_and_every_fit_within_its_estimate() {
    let (mut random, brief) =
        (Rng::with_seed(3), Harmony { max_iter_cluster: 2, max_iter_harmony: 2, ..Harmony::default() });
    for (len, dims, levels) in [(1, 1, &[1][..]), (200, 3, &[2]), (40_000, 30, &[4]), (3000, 5, &[300, 20])] {
        let columns = labels(len, levels, &mut random);
        for values in [clouds(len, dims, 4, 9.0, 1), vec![0.0; len * dims], vec![1e14; len * dims]] {
            let found =
                within("Harmony", brief.bytes(len, dims, levels), |c| Ok(corrected(&brief, &values, &columns, c)));
            assert!(found.values.iter().all(|value| value.is_finite()) && found.objectives[1].is_finite());
        }
    }
}
