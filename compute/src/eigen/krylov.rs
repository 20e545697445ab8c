use cytearc_codecs::simd::Level;
use cytearc_storage::Result;
use fearless_simd::dispatch;

use super::symmetric_eigen;
use crate::math::{LANES, Lanes, add_scaled, dot};

/// The blocks in a full basis, and those of them that a restart keeps.
const BASIS_BLOCKS: usize = 6;
const KEPT_BLOCKS: usize = 2;
const MOST_PASSES: usize = 400;
/// Residuals below this share of the largest eigenvalue are rounding.
const ROUNDING: f64 = 1e-13;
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
            false => self.orthonormal(vec![vec![0.0; self.len]; block], &[], &mut random),
        };
        let (mut basis, mut projected, mut passes) = (Vectors::new(), Vectors::new(), 0);
        loop {
            let (start, mut rests) = (basis.len(), self.images(&next, &mut multiply)?);
            basis.append(&mut next);
            projected.resize(basis.len(), Vec::new());
            projected.iter_mut().for_each(|row| row.resize(basis.len(), 0.0));
            for (rest, column) in rests.iter_mut().zip(start..) {
                for (row, overlap) in self.remove(rest, &basis).into_iter().enumerate() {
                    (projected[row][column], projected[column][row]) = (overlap, overlap);
                }
            }
            passes += 1;
            let is_full = is_whole || basis.len() >= BASIS_BLOCKS * block;
            let solved = (is_full || self.checks_often)
                .then(|| dispatch!(self.level, _simd => symmetric_eigen(projected.clone())));
            if let Some((values, mixes)) = &solved {
                let is_settled = values.iter().zip(mixes).take(self.wanted).all(|(value, mix)| {
                    let residual = self.mix(&mix[start..], &rests);
                    dot(&residual, &residual).sqrt() <= self.tolerance * value.abs() + ROUNDING * values[0].abs()
                });
                if is_whole || is_settled || passes >= MOST_PASSES {
                    if !is_whole && !is_settled {
                        log::warn!("the last components had not settled after {passes} passes: they may be mixed");
                    }
                    let vectors = mixes[..self.wanted].iter().map(|mix| self.mix(mix, &basis)).collect();
                    return Ok((values[..self.wanted].to_vec(), vectors));
                }
            }
            next = self.orthonormal(rests, &basis, &mut random);
            if let Some((values, mixes)) = solved.filter(|_| is_full) {
                let kept = KEPT_BLOCKS * block;
                basis = mixes[..kept].iter().map(|mix| self.mix(mix, &basis)).collect();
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

    /// Takes from `vector` its part along each of `basis`, and returns those parts.
    fn remove(&self, vector: &mut [f64], basis: &[Vec<f64>]) -> Vec<f64> {
        let mut overlaps = vec![0.0; basis.len()];
        dispatch!(self.level, _simd => for (overlap, other) in overlaps.iter_mut().zip(basis) {
            *overlap = dot(vector, other);
            add_scaled(vector, -*overlap, other);
        });
        overlaps
    }

    fn mix(&self, weights: &[f64], vectors: &[Vec<f64>]) -> Vec<f64> {
        let mut sum = vec![0.0; self.len];
        dispatch!(self.level, _simd => for (&weight, vector) in weights.iter().zip(vectors) {
            add_scaled(&mut sum, weight, vector);
        });
        sum
    }

    /// As many orthonormal vectors outside `basis`, which span `vectors`. Chance fills in for those that vanish.
    fn orthonormal(&self, vectors: Vectors, basis: &[Vec<f64>], random: &mut fastrand::Rng) -> Vectors {
        let mut normalise = |vector: &mut [f64]| {
            let length = dot(vector, vector).sqrt();
            vector
                .iter_mut()
                .for_each(|value| *value = if length > 1e-150 { *value / length } else { random.f64() - 0.5 });
            length
        };
        let mut done = Vectors::new();
        for mut vector in vectors {
            self.remove(&mut vector, &done);
            normalise(&mut vector);
            // A vector that loses little to a round was already nearly orthogonal, and now is so to rounding.
            loop {
                self.remove(&mut vector, basis);
                self.remove(&mut vector, &done);
                if (0.5..2.0).contains(&normalise(&mut vector)) {
                    break;
                }
            }
            done.push(vector);
        }
        done
    }
}
