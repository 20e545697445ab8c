//! Where a layout starts.

use super::Centres;
use super::team::random;

/// The upper decile of a normal distribution, in standard deviations.
const DECILE: f64 = 1.281_551_565_544_600_4;

impl Centres {
    /// Each point at its centre's place on the first `dims` principal components of the centres, with each
    /// component's tails drawn in. Components that the centres lack are 0.
    pub fn start(&self, dims: usize) -> Vec<f32> {
        let (len, width) = (self.values.len() / self.dims, self.dims);
        let mut rows: Vec<f64> = self.values.iter().copied().map(f64::from).collect();
        for axis in 0..width {
            let mean = rows[axis..].iter().step_by(width).sum::<f64>() / len as f64;
            rows[axis..].iter_mut().step_by(width).for_each(|value| *value -= mean);
        }
        let mut places = vec![0.0; len * dims];
        for component in 0..dims.min(width).min(len - 1) {
            let axis = widest_axis(&rows, width);
            let scores: Vec<f64> = rows.chunks(width).map(|row| dot(row, &axis)).collect();
            for (row, score) in rows.chunks_mut(width).zip(&scores) {
                row.iter_mut().zip(&axis).for_each(|(value, along)| *value -= score * along);
            }
            let (mut sorted, reach) = (scores.clone(), DECILE * (dot(&scores, &scores) / len as f64).sqrt());
            sorted.sort_unstable_by(f64::total_cmp);
            let median = f64::midpoint(sorted[(len - 1) / 2], sorted[len / 2]);
            for (place, score) in places[component..].iter_mut().step_by(dims).zip(scores) {
                *place = score.clamp(median - reach, median + reach) as f32;
            }
        }
        let mut start = Vec::with_capacity(self.labels.len() * dims);
        self.labels.iter().for_each(|&label| start.extend_from_slice(&places[label as usize * dims..][..dims]));
        start
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The direction of most variance by power iteration, with its largest entry positive. Where two are so nearly
/// equal that this does not settle, any mix of them starts a layout as well.
fn widest_axis(rows: &[f64], width: usize) -> Vec<f64> {
    let mut random = random(0, 0);
    let mut axis: Vec<f64> = (0..width).map(|_| random.f64() - 0.5).collect();
    for _ in 0..200 {
        let mut next = vec![0.0; width];
        for row in rows.chunks(width) {
            let score = dot(row, &axis);
            next.iter_mut().zip(row).for_each(|(sum, value)| *sum += score * value);
        }
        let norm = dot(&next, &next).sqrt().max(f64::MIN_POSITIVE);
        next.iter_mut().for_each(|value| *value /= norm);
        let settled = (dot(&next, &axis) - 1.0).abs() < 1e-12;
        axis = next;
        if settled {
            break;
        }
    }
    let sign = axis.iter().max_by(|a, b| a.abs().total_cmp(&b.abs())).map_or(1.0, |largest| largest.signum());
    axis.iter().map(|value| sign * value).collect()
}
