use cytearc_codecs::simd::Level;
use cytearc_storage::Result;
use cytearc_storage::parallel::Workers;
use fearless_simd::dispatch;

use super::symmetric_eigen;
use crate::math::{LANES, Lanes, add_scaled, dot};

/// The blocks in a full basis, and those of them that a restart keeps.
const BASIS_BLOCKS: usize = 6;
const KEPT_BLOCKS: usize = 2;
const MOST_PASSES: usize = 400;
/// Residuals below this share of the largest eigenvalue are rounding.
const ROUNDING: f64 = 1e-13;
/// The vectors that a thread takes through the basis together, which is then read that much less often.
const TOGETHER: usize = 4;
const SEED: u64 = 4466;

type Vectors = Vec<Vec<f64>>;

/// Block Lanczos with full orthogonalisation and thick restarts, for a matrix that is only ever multiplied.
pub(crate) struct Krylov {
    pub len: usize,
    pub wanted: usize,
    /// The residual of each vector at which it stops, as a share of its eigenvalue.
    pub tolerance: f64,
    /// Whether products cost so much that it should test after each, and not only at restarts.
    pub checks_often: bool,
    pub level: Level,
    pub workers: usize,
}

fn block_for(wanted: usize) -> usize {
    (wanted + 10).next_multiple_of(LANES)
}

impl Krylov {
    pub fn bytes(len: usize, wanted: usize) -> u64 {
        let block = block_for(wanted).min(len);
        let projected = len.min((BASIS_BLOCKS + 1) * block);
        8 * (len * ((BASIS_BLOCKS + KEPT_BLOCKS + 2) * block + 2 * LANES) + 5 * projected * projected) as u64
    }

    /// The largest eigenvalues and their vectors, of the matrix by which `multiply` multiplies a panel.
    pub fn run(&self, mut multiply: impl FnMut(Vec<Lanes>) -> Result<Vec<Lanes>>) -> Result<(Vec<f64>, Vectors)> {
        let (block, mut random) = (block_for(self.wanted), fastrand::Rng::with_seed(SEED));
        // A basis that would nearly fill the space starts as all of it, and one pass is exact.
        let is_whole = self.len <= (BASIS_BLOCKS + 1) * block;
        let mut next = match is_whole {
            true => (0..self.len).map(|axis| (0..self.len).map(|at| f64::from(at == axis)).collect()).collect(),
            false => self.orthonormal(vec![vec![0.0; self.len]; block], &[], &mut random)?,
        };
        let (mut basis, mut projected, mut passes) = (Vectors::new(), Vectors::new(), 0);
        loop {
            let (start, mut rests) = (basis.len(), self.images(&next, &mut multiply)?);
            basis.append(&mut next);
            projected.resize(basis.len(), Vec::new());
            projected.iter_mut().for_each(|row| row.resize(basis.len(), 0.0));
            for (overlaps, column) in self.remove(&mut rests, &basis)?.into_iter().zip(start..) {
                for (row, overlap) in overlaps.into_iter().enumerate() {
                    (projected[row][column], projected[column][row]) = (overlap, overlap);
                }
            }
            passes += 1;
            let is_full = is_whole || basis.len() >= BASIS_BLOCKS * block;
            let solved = (is_full || self.checks_often)
                .then(|| dispatch!(self.level, _simd => symmetric_eigen(projected.clone())));
            if let Some((values, mixes)) = &solved {
                let residuals = self.mix(&mixes[..self.wanted], start, &rests)?;
                let is_settled = residuals.iter().zip(values).all(|(residual, value)| {
                    dot(residual, residual).sqrt() <= self.tolerance * value.abs() + ROUNDING * values[0].abs()
                });
                drop(residuals);
                if is_whole || is_settled || passes >= MOST_PASSES {
                    if !is_whole && !is_settled {
                        log::warn!("the last components had not settled after {passes} passes: they may be mixed");
                    }
                    return Ok((values[..self.wanted].to_vec(), self.mix(&mixes[..self.wanted], 0, &basis)?));
                }
            }
            next = self.orthonormal(rests, &basis, &mut random)?;
            if let Some((values, mixes)) = solved.filter(|_| is_full) {
                let kept = KEPT_BLOCKS * block;
                basis = self.mix(&mixes[..kept], 0, &basis)?;
                projected = vec![vec![0.0; kept]; kept];
                (0..kept).for_each(|at| projected[at][at] = values[at]);
            }
        }
    }

    fn images(
        &self,
        vectors: &[Vec<f64>],
        mut multiply: impl FnMut(Vec<Lanes>) -> Result<Vec<Lanes>>,
    ) -> Result<Vectors> {
        let mut images = Vectors::new();
        for vectors in vectors.chunks(LANES) {
            let row = |at: usize| Lanes(std::array::from_fn(|lane| vectors.get(lane).map_or(0.0, |vector| vector[at])));
            let product = multiply((0..self.len).map(row).collect())?;
            images.extend((0..vectors.len()).map(|lane| product.iter().map(|row| row.0[lane]).collect()));
        }
        Ok(images)
    }

    /// Takes from each of `vectors` its part along each of `basis`, and returns those parts.
    fn remove(&self, vectors: &mut [Vec<f64>], basis: &[Vec<f64>]) -> Result<Vectors> {
        let mut overlaps = vec![vec![0.0; basis.len()]; vectors.len()];
        let remove = |(): &mut (), (vectors, overlaps): (&mut [Vec<f64>], &mut [Vec<f64>])| {
            dispatch!(self.level, _simd => for (at, other) in basis.iter().enumerate() {
                for (vector, overlaps) in vectors.iter_mut().zip(&mut *overlaps) {
                    overlaps[at] = take_out(vector, other);
                }
            });
            Ok(())
        };
        Workers::new(self.workers).map(vectors.chunks_mut(TOGETHER).zip(overlaps.chunks_mut(TOGETHER)), remove, Ok)?;
        Ok(overlaps)
    }

    /// For each of `mixes`, the sum of `vectors` times its weights from `first` on.
    fn mix(&self, mixes: &[Vec<f64>], first: usize, vectors: &[Vec<f64>]) -> Result<Vectors> {
        let mut sums = vec![vec![0.0; self.len]; mixes.len()];
        let mix = |(): &mut (), (sums, mixes): (&mut [Vec<f64>], &[Vec<f64>])| {
            dispatch!(self.level, _simd => for (vector, at) in vectors.iter().zip(first..) {
                for (sum, weights) in sums.iter_mut().zip(mixes) {
                    add_scaled(sum, weights[at], vector);
                }
            });
            Ok(())
        };
        Workers::new(self.workers).map(sums.chunks_mut(TOGETHER).zip(mixes.chunks(TOGETHER)), mix, Ok)?;
        Ok(sums)
    }

    /// As many orthonormal vectors outside `basis`, which span `vectors`.
    fn orthonormal(&self, mut vectors: Vectors, basis: &[Vec<f64>], random: &mut fastrand::Rng) -> Result<Vectors> {
        dispatch!(self.level, _simd => separate(&mut vectors, random));
        // Vectors that lose little to a round were already nearly orthogonal, and now are so to rounding.
        loop {
            self.remove(&mut vectors, basis)?;
            if !dispatch!(self.level, _simd => separate(&mut vectors, random)) {
                return Ok(vectors);
            }
        }
    }
}

/// Takes from `vector` its part along a unit vector, and returns that part.
#[inline(always)]
fn take_out(vector: &mut [f64], unit: &[f64]) -> f64 {
    let overlap = dot(vector, unit);
    add_scaled(vector, -overlap, unit);
    overlap
}

/// One round of Gram-Schmidt, where chance fills in for a vector that vanishes. It returns whether any got short.
#[inline(always)]
fn separate(vectors: &mut [Vec<f64>], random: &mut fastrand::Rng) -> bool {
    let mut any_short = false;
    for next in 1..=vectors.len() {
        let (done, later) = vectors.split_at_mut(next);
        let own = &mut done[next - 1];
        let mut length = dot(own, own).sqrt();
        any_short |= length < 0.5;
        if length < 1e-150 {
            own.fill_with(|| random.f64() - 0.5);
            length = dot(own, own).sqrt();
        }
        own.iter_mut().for_each(|value| *value /= length);
        for other in later {
            take_out(other, own);
        }
    }
    any_short
}
