//! Each cluster's ridge regression of the points on a free intercept and their batch levels.

use super::clusters::add;
use super::design::{Design, Tile};
use super::products::LANES;
use super::{Harmony, Shape};
use crate::math::add_scaled;

pub(super) struct Regression<'a> {
    shape: Shape,
    design: &'a Design,
    /// For each level, axis and cluster: the weighted sum of the points and, once it is solved, the coefficient.
    sums: Vec<Vec<f64>>,
    /// The mass of each combination of labels in each cluster.
    masses: Vec<f64>,
}

impl<'a> Regression<'a> {
    pub fn new(shape: Shape, design: &'a Design) -> Self {
        let sums = vec![vec![0.0; (shape.dims + 1) * shape.padded]; design.counts.len()];
        Self { shape, design, sums, masses: vec![0.0; design.combinations.len() * shape.padded] }
    }

    /// Adds a tile's weighted sums, in which the masses follow the axes.
    pub fn add(&mut self, tile: &Tile, sums: &[f32]) {
        let Shape { dims, padded, .. } = self.shape;
        self.design.levels(tile).iter().for_each(|&level| add(&mut self.sums[level], sums));
        add(&mut self.masses[tile.combination * padded..][..padded], &sums[dims * padded..]);
    }

    pub fn solve(&mut self, settings: &Harmony) {
        let Shape { clusters, padded, .. } = self.shape;
        for cluster in 0..clusters {
            for (coefficients, sums) in self.coefficients(cluster, settings).into_iter().zip(&mut self.sums) {
                sums[cluster..].iter_mut().step_by(padded).zip(coefficients).for_each(|(sum, value)| *sum = value);
            }
        }
    }

    /// Each level's coefficients in one cluster, by Gaussian elimination.
    ///
    /// No point has two levels of one column, so the largest column is eliminated first and for free: the dense
    /// system is only as wide as the other columns and the intercept.
    fn coefficients(&self, cluster: usize, settings: &Harmony) -> Vec<Vec<f64>> {
        let (Shape { dims, padded, .. }, Design { counts, largest, combinations, .. }) = (self.shape, self.design);
        let mass = |level: usize| self.sums[level][dims * padded + cluster];
        let penalty =
            |level: usize| if level == 0 { 0.0 } else { settings.ridge_alpha * mass(0) * counts[level] / counts[0] };
        let is_active = |&level: &usize| {
            mass(level) > 1e-30 && (level == 0 || mass(level) >= settings.prune_threshold * counts[level])
        };
        // The intercept goes last: its pivot is the one that nearly cancels.
        let dense: Vec<usize> =
            (0..counts.len()).rev().filter(|level| !largest.contains(level)).filter(is_active).collect();
        let place = |level: usize| dense.binary_search_by(|other| level.cmp(other)).ok();

        // Each level's equation: its overlaps with the dense levels, then its sums.
        let sums = |level: usize| self.sums[level][cluster..].iter().step_by(padded).take(dims).copied();
        let equation = |level| std::iter::repeat_n(0.0, dense.len()).chain(sums(level)).collect::<Vec<f64>>();
        let mut equations: Vec<_> = (0..counts.len()).map(equation).collect();
        for (levels, masses) in combinations.iter().zip(self.masses.chunks(padded)) {
            for column in levels.iter().filter_map(|&level| place(level)) {
                levels.iter().for_each(|&level| equations[level][column] += masses[cluster]);
            }
        }
        dense.iter().enumerate().for_each(|(column, &level)| equations[level][column] += penalty(level));
        let mut done: Vec<(usize, usize)> = Vec::new();
        let pivots = largest.clone().filter(is_active).map(|level| (level, 0)).chain(dense.iter().copied().zip(1..));
        for (level, later) in pivots {
            let mut own = std::mem::take(&mut equations[level]);
            let pivot = if later == 0 { mass(level) + penalty(level) } else { own[later - 1] };
            for (column, &other) in dense.iter().enumerate().skip(later).filter(|&(column, _)| own[column] != 0.0) {
                add_scaled(&mut equations[other], -own[column] / pivot, &own);
            }
            own.iter_mut().for_each(|value| *value /= pivot);
            equations[level] = own;
            done.push((level, later));
        }
        let mut coefficients = vec![vec![0.0; dims]; counts.len()];
        for (level, later) in done.into_iter().rev() {
            let mut own = equations[level][dense.len()..].to_vec();
            for (column, &other) in dense.iter().enumerate().skip(later) {
                add_scaled(&mut own, -equations[level][column], &coefficients[other]);
            }
            coefficients[level] = own;
        }
        coefficients
    }

    /// The batch terms of a tile's labels in each cluster, in strips of axes.
    pub fn terms(&self, tile: &Tile) -> Vec<f32> {
        let Shape { dims, clusters, padded, .. } = self.shape;
        let mut terms = vec![0.0; dims.next_multiple_of(LANES) * clusters];
        for &level in &self.design.levels(tile)[1..] {
            for (axis, coefficients) in self.sums[level].chunks(padded).take(dims).enumerate() {
                let strip = terms[axis / LANES * clusters * LANES + axis % LANES..].iter_mut().step_by(LANES);
                strip.zip(&coefficients[..clusters]).for_each(|(term, &coefficient)| *term += coefficient as f32);
            }
        }
        terms
    }
}
