//! Small statistics that several stages share. `libm` gives them the same bits on every system.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LN_10};

/// The median of some values, which it reorders. It is zero if there are none.
pub fn median(values: &mut [f64]) -> f64 {
    let (len, false) = (values.len(), values.is_empty()) else { return 0.0 };
    let (below, &mut upper, _) = values.select_nth_unstable_by(len / 2, f64::total_cmp);
    if len % 2 == 1 { upper } else { (below.iter().copied().fold(f64::MIN, f64::max) + upper) / 2.0 }
}

/// The median of some values, and that of their distances from it. It overwrites them.
pub fn median_and_deviation(values: &mut [f64]) -> (f64, f64) {
    let centre = median(values);
    values.iter_mut().for_each(|value| *value = (*value - centre).abs());
    (centre, median(values))
}

/// A quantile of ascending values, interpolated linearly.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = share * (sorted.len() - 1) as f64;
    let (low, high) = (sorted[place as usize], sorted[place.ceil() as usize]);
    low + place.fract() * (high - low)
}

/// The chance that a standard normal is further than `z` from zero, and −log₁₀ of it, which never overflows.
pub fn two_tails(z: f64) -> (f64, f64) {
    /// The tail is still a normal float here, and its series has converged.
    const FAR: f64 = 35.0;
    let (tails, inverse) = (libm::erfc(z.abs() * FRAC_1_SQRT_2), 1.0 / (z * z));
    if z.abs() < FAR {
        return (tails, libm::log10(tails).abs());
    }
    let series = 1.0 - inverse * (1.0 - 3.0 * inverse * (1.0 - 5.0 * inverse));
    (tails, (0.5 * z * z - libm::log(series * (FRAC_2_PI * inverse).sqrt())) / LN_10)
}

/// The value that a standard normal stays below with this chance.
pub fn normal_quantile(chance: f64) -> f64 {
    let (tail, mut low, mut high) = (2.0 * chance.min(1.0 - chance), 0.0, 40.0);
    for _ in 0..64 {
        let middle = 0.5 * (low + high);
        *(if two_tails(middle).0 > tail { &mut low } else { &mut high }) = middle;
    }
    low.copysign(chance - 0.5)
}

/// Benjamini and Hochberg's adjustment of `p_values`.
pub fn adjust(p_values: &[f64], adjusted: &mut [f64]) {
    let mut order: Vec<(u64, usize)> = p_values.iter().map(|p| p.to_bits()).zip(0..).collect();
    order.sort_unstable_by_key(|pair| pair.0);
    let mut least = 1f64;
    for (rank, &(_, at)) in order.iter().enumerate().rev() {
        least = least.min(p_values[at] * p_values.len() as f64 / (rank + 1) as f64);
        adjusted[at] = least;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_normal_distribution_has_its_known_values() {
        assert!((normal_quantile(0.01) + 2.326_347_874_040_841).abs() < 1e-14);
        assert!((two_tails(1.959_963_984_540_054).0 - 0.05).abs() < 1e-16);
        let (p, log) = two_tails(36.0);
        assert!((log + p.log10()).abs() < 1e-9 && two_tails(-500.0).1.is_finite());
    }
}
