//! The products of a tile of points with the clusters, which run along the lanes.

use fearless_simd::{f32x16, prelude::*};

use crate::graph::math::decay;

pub(super) const LANES: usize = 16;
/// The sums that are kept in registers at once: twelve of AVX2's sixteen.
pub(super) const GROUP: usize = 6;

#[inline(always)]
fn vectors(values: &[f32]) -> &[[f32; LANES]] {
    values.as_chunks().0
}

/// Sets `out` to `rows` times `matrix`. That is in strips of [`LANES`] columns, and `depth` rows deep.
/// Each of `rows` is `stride` long, and only its first `depth` values count.
#[inline(always)]
pub(super) fn multiply<S: Simd>(
    simd: S,
    rows: &[f32],
    stride: usize,
    matrix: &[f32],
    depth: usize,
    out: &mut Vec<f32>,
) {
    let (len, width) = (rows.len() / stride, matrix.len() / depth);
    out.resize(len.next_multiple_of(GROUP) * width, 0.0);
    for (first, out) in (0..len).step_by(GROUP).zip(out.chunks_exact_mut(GROUP * width)) {
        let rows: [_; GROUP] = std::array::from_fn(|row| &rows[(first + row).min(len - 1) * stride..][..depth]);
        for (number, strip) in vectors(matrix).chunks_exact(depth).enumerate() {
            let mut sums = [f32x16::splat(simd, 0.0); GROUP];
            for (at, line) in strip.iter().enumerate() {
                let line = f32x16::load_array_ref(simd, line);
                for row in 0..GROUP {
                    sums[row] = line.mul_add_precise(rows[row][at], sums[row]);
                }
            }
            for (row, sum) in sums.into_iter().enumerate() {
                sum.store_slice(&mut out[row * width + number * LANES..][..LANES]);
            }
        }
    }
    out.truncate(len * width);
}

/// For each place in a row of `stride` and each cluster, the sum of that value over `rows` times their `weights`.
#[inline(always)]
pub(super) fn weighted_sums<S: Simd>(simd: S, rows: &[f32], stride: usize, weights: &[f32]) -> Vec<f32> {
    let width = weights.len() / (rows.len() / stride);
    let mut out = vec![0.0; stride * width];
    for strip in 0..width / LANES {
        for group in 0..stride / GROUP {
            let mut sums = [f32x16::splat(simd, 0.0); GROUP];
            let rows = rows.as_chunks::<GROUP>().0.chunks_exact(stride / GROUP);
            for (row, weights) in rows.zip(vectors(weights).chunks_exact(width / LANES)) {
                let (line, values) = (f32x16::load_array_ref(simd, &weights[strip]), &row[group]);
                for at in 0..GROUP {
                    sums[at] = line.mul_add_precise(values[at], sums[at]);
                }
            }
            for (at, sum) in sums.into_iter().enumerate() {
                sum.store_slice(&mut out[(group * GROUP + at) * width + strip * LANES..][..LANES]);
            }
        }
    }
    out
}

/// Turns each row of `width` logits into shares that add up to 1, and returns the sum of share × ln share.
#[inline(always)]
pub(super) fn soften<S: Simd>(simd: S, logits: &mut [f32], width: usize) -> f64 {
    let mut entropy = 0.0;
    // A total is at most the number of clusters, so many fit one product, which needs one logarithm.
    for rows in logits.chunks_mut(32 * width) {
        let mut product = 1.0;
        for row in rows.chunks_exact_mut(width) {
            let (row, zero) = (row.as_chunks_mut::<LANES>().0, f32x16::splat(simd, 0.0));
            let mut top = f32x16::splat(simd, f32::MIN);
            for line in row.iter() {
                top = top.max(f32x16::load_array_ref(simd, line));
            }
            let (top, mut total, mut moment) = (top.reduce_max(), zero, zero);
            for line in row.iter_mut() {
                let logit = f32x16::load_array_ref(simd, line) - top;
                let weight = decay(logit);
                (total, moment) = (total + weight, weight.mul_add_precise(logit, moment));
                weight.store_array(line);
            }
            let total = total.reduce_sum();
            for line in row {
                (f32x16::load_array_ref(simd, line) * (1.0 / total)).store_array(line);
            }
            entropy += f64::from(moment.reduce_sum() / total);
            product *= f64::from(total);
        }
        entropy -= libm::log(product);
    }
    entropy
}
