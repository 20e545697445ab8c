//! Powers by polynomials, which round alike on every processor.

use fearless_simd::{f32x16, i32x16, prelude::*};

/// The polynomial with these coefficients, highest first.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: f32x16<S>, coefficients: [f32; N]) -> f32x16<S> {
    let mut sum = f32x16::splat(x.simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add_precise(x, coefficient);
    }
    sum
}

/// 2 to the power of `x`, which lies within ±125, given a polynomial for that from -0.5 to 0.5.
#[inline(always)]
fn exp2_by<S: Simd, const N: usize>(x: f32x16<S>, coefficients: [f32; N]) -> f32x16<S> {
    // Adding this leaves the nearest whole number in the lowest bits.
    const ROUND: f32 = 12_582_912.0;
    let shifted = x + ROUND;
    let fraction = polynomial(x - (shifted - ROUND), coefficients);
    (fraction.bitcast::<i32x16<S>>() + (shifted.bitcast::<i32x16<S>>() << 23)).bitcast()
}

/// e to the power of `x`, which is not positive, to float precision. Below -86 it is 0.
#[inline(always)]
pub(super) fn decay<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    use std::f32::consts::{LN_2, LOG2_E};
    let coefficients = [1.535_336_2e-4, 1.339_887_4e-3, 9.618_437e-3, 5.550_332_5e-2, 0.240_226_48, LN_2, 1.0];
    x.simd_lt(-86.0).select(f32x16::splat(x.simd, 0.0), exp2_by(x * LOG2_E, coefficients))
}

/// A positive `x` to the power of `exponent`, within 0.1% and at most 2^60 from 1 either way.
#[inline(always)]
pub(super) fn rough_power<S: Simd>(x: f32x16<S>, exponent: f32) -> f32x16<S> {
    let bits = x.bitcast::<i32x16<S>>() - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32;
    let whole = bits >> 23;
    let above_one = (x.bitcast::<i32x16<S>>() - (whole << 23)).bitcast::<f32x16<S>>() - 1.0;
    let slope = polynomial(above_one, [-0.329_627_5, 0.517_509_1, -0.724_904_4, 1.441_760_7]);
    let log = slope.mul_add_precise(above_one, whole.to_float::<f32x16<S>>());
    exp2_by((log * exponent).max(-60.0).min(60.0), [0.055_171_67, 0.242_611_13, 0.693_260_97, 0.999_928_06])
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;

    #[test]
    fn the_polynomials_follow_their_functions() {
        for step in 0..4000 {
            let (x, y) = (1.007f32.powi(step - 2000), step as f32 / -200.0);
            let (power, decayed) = dispatch!(Level::new(), simd => {
                (rough_power(f32x16::splat(simd, x), 1.334)[0], decay(f32x16::splat(simd, y))[0])
            });
            assert!((power / x.powf(1.334) - 1.0).abs() < 1e-3 && (decayed / y.exp() - 1.0).abs() < 2e-6, "{x} {y}");
        }
    }
}
