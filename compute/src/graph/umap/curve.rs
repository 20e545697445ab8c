/// The `a` and `b` for which 1 / (1 + a d^2b) best follows a curve that is 1 up to `min_dist` and then decays
/// over `spread`. Gauss-Newton finds them in units of the spread, where the problem is always well scaled.
pub(super) fn fit(spread: f64, min_dist: f64) -> (f64, f64) {
    let (mut log_a, mut b) = (0.0, 1.0);
    for _ in 0..40 {
        let [mut aa, mut ab, mut bb, mut a_error, mut b_error] = [0.0; 5];
        for distance in (1..300).map(|step| f64::from(step) * 3.0 / 299.0) {
            let log_square = 2.0 * libm::log(distance);
            let value = 1.0 / (1.0 + libm::exp(log_a + b * log_square));
            let error = libm::exp((min_dist / spread - distance).min(0.0)) - value;
            let (by_a, by_b) = (value * (value - 1.0), value * (value - 1.0) * log_square);
            (aa, ab, bb) = (aa + by_a * by_a, ab + by_a * by_b, bb + by_b * by_b);
            (a_error, b_error) = (a_error + by_a * error, b_error + by_b * error);
        }
        log_a += (bb * a_error - ab * b_error) / (aa * bb - ab * ab);
        b += (aa * b_error - ab * a_error) / (aa * bb - ab * ab);
    }
    (libm::exp(log_a - 2.0 * b * libm::log(spread)), b)
}

#[test]
fn the_curve_is_that_of_umap_learn() {
    for (spread, min_dist, a, b) in [(2.0, 1.0, 0.091_715_5, 1.334_166_6), (1.0, 0.1, 1.576_943_5, 0.895_060_9)] {
        let found = fit(spread, min_dist);
        assert!((found.0 / a - 1.0).abs() < 1e-4 && (found.1 / b - 1.0).abs() < 1e-4, "{found:?}");
    }
    assert!([fit(0.01, 0.0), fit(100.0, 100.0)].iter().all(|(a, b)| *a > 0.0 && (0.7..2.0).contains(b)));
}
