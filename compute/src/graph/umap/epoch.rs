//! One epoch's moves of one block.

use fastrand::Rng;
use fearless_simd::{f32x16, prelude::*};

use super::blocks::{Blocks, LANES, Row};
use crate::graph::math::rough_power;
use crate::graph::team::prefetch;

const VECTORS: usize = LANES / 16;
/// The rows whose targets are fetched at once.
const FETCH: usize = 16;
/// The most that one step's gradient may be along an axis.
const CLIP: f32 = 4.0;

pub(super) struct Epoch<'a, const D: usize> {
    pub blocks: &'a Blocks,
    /// Where the last epoch left each cell, and then the first `LANES` again.
    pub places: &'a [[f32; D]],
    pub number: f32,
    pub rate: f32,
    pub a: f32,
    pub b: f32,
    pub negatives: f32,
    pub repulsion: f32,
}

impl<const D: usize> Epoch<'_, D> {
    /// Writes the new places of a block to `next`.
    #[inline(always)]
    pub fn advance<S: Simd>(
        &self,
        simd: S,
        block: usize,
        random: &mut Rng,
        gathered: &mut Vec<[[f32; D]; LANES]>,
        next: &mut [[f32; D]],
    ) {
        let zero = f32x16::splat(simd, 0.0);
        let (mut own, mut owed, mut most) = ([[zero; D]; VECTORS], [zero; VECTORS], zero);
        for vector in 0..VECTORS {
            let first = block * LANES + 16 * vector;
            own[vector] = load(simd, &self.places[first..]);
            owed[vector] = self.due(f32x16::from_slice(simd, &self.blocks.rates[first..][..16]) * self.negatives);
            most = most.max(owed[vector]);
        }
        gathered.resize(FETCH, [[0.0; D]; LANES]);
        for rows in self.blocks.rows(block).chunks(FETCH) {
            for (row, targets) in rows.iter().zip(gathered.iter_mut()) {
                for (target, &place) in targets.iter_mut().zip(&row.targets) {
                    *target = self.places[place as usize];
                }
            }
            for (row, targets) in rows.iter().zip(gathered.iter()) {
                for (vector, own) in own.iter_mut().enumerate() {
                    let due = self.due(f32x16::from_slice(simd, &row.rates[16 * vector..][..16]));
                    self.pull(own, load(simd, &targets[16 * vector..]), due);
                }
            }
        }
        // Repulsion comes last, or the pull of places that have not yet moved would hold each cluster back.
        // The lanes take a run of places from a random one on, so each meets every cell equally often.
        let mut draw = || &self.places[random.u32(..self.blocks.order.len() as u32) as usize..][..LANES];
        let (mut coming, mut rows) = (draw(), self.blocks.rows(block + 1).iter());
        for pushed in 0..most.reduce_max() as usize {
            let others = std::mem::replace(&mut coming, draw());
            let row = rows.next().map_or(&[][..], bytemuck::bytes_of).as_chunks::<{ size_of::<Row>() / VECTORS }>().0;
            for (vector, own) in own.iter_mut().enumerate() {
                prefetch(&coming[16 * vector..][..16]);
                row.get(vector).into_iter().for_each(|bytes| prefetch(bytes));
                let rate = owed[vector].simd_gt(pushed as f32).select(f32x16::splat(simd, self.rate), zero);
                self.push(own, load(simd, &others[16 * vector..]), rate);
            }
        }
        for (own, next) in own.iter().zip(next.chunks_exact_mut(16)) {
            for (lane, place) in next.iter_mut().enumerate() {
                *place = std::array::from_fn(|axis| own[axis][lane]);
            }
        }
    }

    /// How many times something that happens `rates` times an epoch falls in this one.
    #[inline(always)]
    fn due<S: Simd>(&self, rates: f32x16<S>) -> f32x16<S> {
        (rates * (self.number + 1.0)).floor() - (rates * self.number).floor()
    }

    /// An edge is listed at both ends, and each listing moves both. So a cell takes its step twice.
    #[inline(always)]
    fn pull<S: Simd>(&self, own: &mut [f32x16<S>; D], other: [f32x16<S>; D], due: f32x16<S>) {
        let (offset, square) = offset(own, other);
        let power = rough_power(square, self.b) * self.a;
        let gradient = power * (-2.0 * self.b) / power.mul_add_precise(square, square);
        step(own, offset, gradient, due * (2.0 * self.rate));
    }

    #[inline(always)]
    fn push<S: Simd>(&self, own: &mut [f32x16<S>; D], other: [f32x16<S>; D], rate: f32x16<S>) {
        let (offset, square) = offset(own, other);
        let denominator = (square + 0.001) * rough_power(square, self.b).mul_add_precise(self.a, 1.0);
        step(own, offset, f32x16::splat(rate.simd, 2.0 * self.b * self.repulsion) / denominator, rate);
    }
}

/// The offset from `other`, and its squared length. That is never 0, so that equal places give no force and no NaN.
#[inline(always)]
fn offset<S: Simd, const D: usize>(own: &[f32x16<S>; D], mut other: [f32x16<S>; D]) -> ([f32x16<S>; D], f32x16<S>) {
    let mut square = f32x16::splat(own[0].simd, 1e-12);
    for axis in 0..D {
        other[axis] = own[axis] - other[axis];
        square = other[axis].mul_add_precise(other[axis], square);
    }
    (other, square)
}

#[inline(always)]
fn step<S: Simd, const D: usize>(
    own: &mut [f32x16<S>; D],
    offset: [f32x16<S>; D],
    gradient: f32x16<S>,
    rate: f32x16<S>,
) {
    for axis in 0..D {
        own[axis] = (offset[axis] * gradient).max(-CLIP).min(CLIP).mul_add_precise(rate, own[axis]);
    }
}

/// The first 16 places, an axis to a vector.
#[inline(always)]
fn load<S: Simd, const D: usize>(simd: S, places: &[[f32; D]]) -> [f32x16<S>; D] {
    let mut vectors = [f32x16::splat(simd, 0.0); D];
    for (vector, values) in vectors.iter_mut().zip(places[..16].as_flattened().as_chunks().0) {
        *vector = f32x16::load_array_ref(simd, values);
    }
    for _ in 0..D.ilog2() {
        let mixed = vectors;
        for pair in 0..D / 2 {
            (vectors[pair], vectors[pair + D / 2]) = mixed[2 * pair].deinterleave(mixed[2 * pair + 1]);
        }
    }
    vectors
}
