//! Arithmetic that gives the same bits at every SIMD level.
//!
//! Everything here is plain code without branches or fused operations, in a fixed order, which the compiler
//! turns into vectors wherever it is inlined under `dispatch!`.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

/// The numbers that a sum keeps apart, which fill four of the widest registers.
pub(crate) const LANES: usize = 32;

/// One row of a dense matrix that is [`LANES`] wide.
#[derive(Debug, Clone, Copy, Default)]
#[repr(align(64))]
pub(crate) struct Lanes(pub [f64; LANES]);

impl Lanes {
    /// Adds `weight` times `other`.
    #[inline(always)]
    pub fn add(&mut self, weight: f64, other: &Self) {
        for lane in 0..LANES {
            self.0[lane] += weight * other.0[lane];
        }
    }
}

/// ln(1 + x) for x ≥ 0, to within a few units in the last place.
#[inline(always)]
pub fn ln_1p(x: f64) -> f64 {
    const TWO_52: f64 = (1u64 << 52) as f64;
    let whole = 1.0 + x;
    // `whole` is 2^exponent times a number within a factor of √2 of 1.
    let biased = (whole.to_bits() + 1f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let exponent = f64::from_bits(TWO_52.to_bits() | biased) - (TWO_52 + 1023.0);
    let shrink = f64::from_bits((2046 - biased) << 52);
    let fraction = (whole * shrink - 1.0) + (x - (whole - 1.0)) * shrink;
    let ratio = fraction / (2.0 + fraction);
    // The series of 2·atanh(ratio), whose odd and even terms are summed side by side.
    let (square, fourth) = (ratio * ratio, (ratio * ratio) * (ratio * ratio));
    let odd = 2.0 / 3.0 + fourth * (2.0 / 7.0 + fourth * (2.0 / 11.0 + fourth * (2.0 / 15.0 + fourth * (2.0 / 19.0))));
    let even = 2.0 / 5.0 + fourth * (2.0 / 9.0 + fourth * (2.0 / 13.0 + fourth * (2.0 / 17.0 + fourth * (2.0 / 21.0))));
    let series = square * odd + fourth * even;
    exponent * LN_2 + (fraction - ratio * (fraction - series))
}

/// The dot product of two slices of one length.
#[inline(always)]
pub(crate) fn dot(left: &[f64], right: &[f64]) -> f64 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..LANES {
            sums[lane] += left[lane] * right[lane];
        }
    }
    let rest: f64 = left_rest.iter().zip(right_rest).map(|(left, right)| left * right).sum();
    sums.iter().sum::<f64>() + rest
}

/// Adds `weight` times `other` to `sum`.
#[inline(always)]
pub(crate) fn add_scaled(sum: &mut [f64], weight: f64, other: &[f64]) {
    for (sum, other) in sum.iter_mut().zip(other) {
        *sum += weight * other;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_logarithm_equals_the_library() {
        let mut random = fastrand::Rng::with_seed(1);
        assert_eq!(ln_1p(0.0), 0.0);
        for _ in 0..200_000 {
            let x = random.f64() * 2f64.powi(random.i32(-70..70) >> random.u32(..6));
            assert!((ln_1p(x) - x.ln_1p()).abs() <= 2.0 * f64::EPSILON * x.ln_1p(), "{x}");
        }
    }
}
