use cytearc_compute::sparse::{Decomposition, GRAM_WIDTH, Projection, Weighted};
use cytearc_storage::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::{Checked, Normalized, Sizes};

/// Above 4,096 genes, passes stop at this relative residual. An axis is then off by that over its relative gap.
const TOLERANCE: f64 = 1e-6;

/// The stage that reduces the normalised values to their principal components.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pca {
    /// The number of components. With 0, the normalised values themselves are the coordinates.
    pub dims: usize,
    /// Whether each gene is divided by its standard deviation.
    pub feat_scaling: bool,
}

impl Default for Pca {
    fn default() -> Self {
        Self { dims: 21, feat_scaling: true }
    }
}

/// The cells' coordinates, and the map that gives them: ((value − `center`) ÷ `scale`) · `loadings`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Components {
    /// The coordinates of each cell. There are fewer than were asked for if there are too few cells or genes.
    pub dims: usize,
    /// A row for each cell.
    pub coordinates: Vec<f32>,
    /// A row for each gene. It is empty, like all that follows, if nothing was reduced.
    pub loadings: Vec<f64>,
    /// Each gene's mean.
    pub center: Vec<f64>,
    /// Each gene's standard deviation, or 1.
    pub scale: Vec<f64>,
    /// The variance along each component.
    pub variance: Vec<f64>,
    /// Its share of all variance.
    pub variance_ratio: Vec<f64>,
}

impl Components {
    pub(super) fn projection(&self) -> Projection {
        Projection::new(&self.loadings, &self.center, &self.scale)
    }
}

impl Pca {
    /// Checks the parameters, any of which can be used.
    pub fn check(&self) -> Checked {
        Ok(())
    }

    /// Its memory for any number of genes up to this. Fewer may need more, as their Gram matrix is then held.
    pub fn most_bytes(&self, sizes: &Sizes, genes: usize) -> u64 {
        self.bytes(sizes, genes).max(self.bytes(sizes, genes.min(GRAM_WIDTH)))
    }

    /// Its memory for this many selected genes.
    pub fn bytes(&self, sizes: &Sizes, genes: usize) -> u64 {
        let (genes, dims) = (genes.min(sizes.genes), self.dims.min(genes).min(sizes.genes));
        let coordinates = |dims: usize| (4 * sizes.kept * dims) as u64 + Weighted::worker_bytes(genes);
        match dims {
            0 => coordinates(genes),
            _ => {
                let projecting = coordinates(dims) + 2 * Projection::bytes(genes, dims);
                64 * genes as u64 + Decomposition::bytes(genes, dims).max(projecting)
            }
        }
    }

    /// Finds the components and each cell's coordinates.
    pub fn run(&self, normalized: &Normalized, context: &Context) -> Result<Components> {
        let ([cells, genes], matrix) = (normalized.shape(), &normalized.matrix);
        if self.dims == 0 {
            return Ok(Components { dims: genes, coordinates: normalized.dense(context)?, ..Components::default() });
        }
        let dims = fitting_dims(self.dims, 0, normalized)?;
        let (moments, context) = (matrix.column_moments(context)?, context.holding(64 * genes as u64));
        let center: Vec<f64> = moments.iter().map(|gene| gene.sum / cells as f64).collect();
        let variances: Vec<f64> = moments.iter().map(|gene| gene.variance(cells)).collect();
        let deviation = |&variance: &f64| if self.feat_scaling && variance > 0.0 { variance.sqrt() } else { 1.0 };
        let scale: Vec<f64> = variances.iter().map(deviation).collect();
        // A constant gene gets no weight, so that the rounding of its mean leaves no trace.
        let weights: Vec<f64> = variances.iter().zip(&scale).map(|(&it, scale)| f64::from(it > 0.0) / scale).collect();
        let total: f64 = variances.iter().zip(&weights).map(|(it, weight)| cells as f64 * it * weight * weight).sum();
        let decomposition = Decomposition { dims, centre: &center, weights: &weights, tolerance: TOLERANCE };
        let leading = decomposition.run(matrix, &context)?;
        let components = Components { dims, loadings: leading.axes, center, scale, ..Components::default() };
        components.completed(normalized, &leading.values, total, &context)
    }
}

/// As many of the `asked` dimensions as the values have, once `dropped` leading ones are left out.
pub(super) fn fitting_dims(asked: usize, dropped: usize, normalized: &Normalized) -> Result<usize> {
    let [cells, features] = normalized.shape();
    let dims = asked.min(features.saturating_sub(dropped)).min(cells - 1);
    if dims == 0 {
        let problem = format!("{cells} cells and {features} features are too few: select more");
        return Err(Error::invalid("the reduction", problem));
    }
    if dims < asked {
        log::warn!("{cells} cells and {features} features have only {dims} components, and not {asked}");
    }
    Ok(dims)
}

impl Components {
    /// Adds the coordinates, and the variances from each component's sum of `squares` and the `total` of all.
    pub(super) fn completed(
        self,
        normalized: &Normalized,
        squares: &[f64],
        total: f64,
        context: &Context,
    ) -> Result<Self> {
        let [cells, genes] = normalized.shape();
        let context = context.holding(2 * Projection::bytes(genes, self.dims));
        Ok(Self {
            coordinates: normalized.matrix.project(&self.projection(), &context)?,
            variance: squares.iter().map(|squares| squares / (cells - 1) as f64).collect(),
            variance_ratio: squares.iter().map(|squares| squares / total.max(f64::MIN_POSITIVE)).collect(),
            ..self
        })
    }
}
