//! The leading right singular vectors of a sparse matrix that is centred and scaled only in the algebra.

use cytearc_storage::{Context, Result};

use super::Weighted;
use super::gram::Gram;
use crate::eigen::Krylov;
use crate::math::Lanes;

/// The widest matrix whose Gram matrix is held. Each product with a wider one is a pass over it.
pub const GRAM_WIDTH: usize = 4096;
/// Products with a held matrix are cheap enough to go on almost to rounding.
const GRAM_TOLERANCE: f64 = 1e-10;

/// What to find: the leading axes of Z = (X − centre) × weights.
pub struct Decomposition<'a> {
    /// How many axes, which is at most the columns.
    pub dims: usize,
    /// Each column's mean, or zeros.
    pub centre: &'a [f64],
    /// A factor for each column.
    pub weights: &'a [f64],
    /// The relative residual at which the passes over a wide matrix stop.
    pub tolerance: f64,
}

/// The leading axes of a matrix Z.
pub struct Leading {
    /// The eigenvalues of ZᵀZ, descending.
    pub values: Vec<f64>,
    /// The axes, with a row for each column of Z. The largest entry of each axis is positive.
    pub axes: Vec<f64>,
}

impl Decomposition<'_> {
    /// The least memory for a matrix of this width, the result included.
    pub fn bytes(width: usize, dims: usize) -> u64 {
        Self::shared_bytes(width, dims) + Weighted::worker_bytes(width)
    }

    fn shared_bytes(width: usize, dims: usize) -> u64 {
        Krylov::bytes(width, dims) + if width <= GRAM_WIDTH { Gram::bytes(width) } else { 0 }
    }

    /// Finds the axes.
    pub fn run(&self, matrix: &Weighted, context: &Context) -> Result<Leading> {
        let (rows, width) = (matrix.counts.rows(), matrix.counts.width());
        let workers = matrix.workers(Self::shared_bytes(width, self.dims), "the decomposition", context)?;
        let gram = (width <= GRAM_WIDTH).then(|| Gram::new(matrix, workers)).transpose()?;
        let weigh = |panel: &mut [Lanes]| {
            panel.iter_mut().zip(self.weights).for_each(|(row, weight)| row.0 = row.0.map(|value| value * weight));
        };
        let krylov = Krylov {
            len: width,
            wanted: self.dims,
            tolerance: if gram.is_some() { GRAM_TOLERANCE } else { self.tolerance },
            checks_often: gram.is_none(),
            level: matrix.level,
            workers,
        };
        let (values, vectors) = krylov.run(|mut panel| {
            weigh(&mut panel);
            let mut product = match &gram {
                Some(gram) => gram.times(&panel, workers)?,
                None => matrix.gram_times(&panel, workers)?,
            };
            let mut shift = Lanes::default();
            panel.iter().zip(self.centre).for_each(|(row, &mean)| shift.add(mean, row));
            product.iter_mut().zip(self.centre).for_each(|(row, mean)| row.add(-mean * rows as f64, &shift));
            weigh(&mut product);
            Ok(product)
        })?;
        let mut axes = vec![0.0; width * self.dims];
        for (axis, vector) in vectors.iter().enumerate() {
            let largest = vector.iter().fold(0f64, |most, &value| if value.abs() > most.abs() { value } else { most });
            vector.iter().enumerate().for_each(|(at, value)| axes[at * self.dims + axis] = value * largest.signum());
        }
        Ok(Leading { values: values.iter().map(|value| value.max(0.0)).collect(), axes })
    }
}
