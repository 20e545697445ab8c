//! Antibody counts and peaks, which use all their features and are read cell by cell only.

use cytearc_compute::sparse::{Decomposition, Moments, Weighted};
use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

use super::pca::fitting_dims;
use super::{Cells, Checked, Components, Normalization, Normalized, Pca, Sizes, checked, require};

/// Above 4,096 peaks, passes stop at this relative residual. The captured variance is off by about its square.
const TOLERANCE: f64 = 1e-3;

/// How the counts of an assay that is not RNA are normalised, over the kept cells.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Weighting {
    /// The centred log ratio of each protein: ln(1 + count ÷ exp(the mean of ln(1 + count))).
    #[serde(rename = "CLR")]
    Clr,
    /// Count ÷ the cell's total × log₂(1 + cells ÷ (1 + cells that have the peak)).
    #[serde(rename = "TF-IDF")]
    TfIdf,
}

impl Weighting {
    /// The one for an assay of this type, if there is one.
    pub fn of(kind: &str) -> Option<Self> {
        match kind {
            "ADT" | "HTO" => Some(Self::Clr),
            "ATAC" => Some(Self::TfIdf),
            _ => None,
        }
    }

    /// Its memory if all counts are spilled. It takes up to a quarter of what is free beyond that.
    pub fn bytes(self, sizes: &Sizes) -> u64 {
        let summing = Normalized::least_held(sizes) + Weighted::worker_bytes(sizes.genes) + 44 * sizes.genes as u64;
        Normalization::default().bytes(sizes).max(summing)
    }

    /// Reads all features of the kept cells.
    pub fn run(self, cells: &Cells, context: &Context) -> Result<Normalized> {
        let sizes = Sizes::new(cells.assay, cells.count());
        let (features, count) = ((0..sizes.genes as u32).collect::<Vec<_>>(), sizes.kept as f64);
        let reading = context.holding(self.bytes(&sizes) - Normalization::default().bytes(&sizes));
        let mut matrix = Normalization::default().run(cells, &features, &reading)?.matrix;
        matrix.factors.fill(1.0);
        if self == Self::Clr {
            matrix.totals.fill(1.0);
        }
        let factor = |feature: &Moments| match self {
            Self::Clr => libm::exp(-feature.sum / count),
            Self::TfIdf => libm::log2(1.0 + count / (1.0 + f64::from(feature.count))),
        };
        matrix.factors = matrix.column_moments(&context.holding(matrix.held()))?.iter().map(factor).collect();
        matrix.log = self == Self::Clr;
        Ok(Normalized { matrix })
    }
}

/// Latent semantic indexing: the leading singular vectors of the values, which are neither centred nor scaled.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lsi {
    /// The dimensions that are kept.
    pub dims: usize,
    /// Whether the first, which follows the depth of sequencing, is dropped before those.
    pub skip_first: bool,
}

impl Default for Lsi {
    fn default() -> Self {
        Self { dims: 11, skip_first: true }
    }
}

impl Lsi {
    /// Checks the parameters.
    pub fn check(&self) -> Checked {
        require(self.dims >= 1, "dims must be at least 1")
    }

    /// Its memory.
    pub fn bytes(&self, sizes: &Sizes) -> u64 {
        Pca { dims: self.dims.saturating_add(self.skip_first.into()), ..Pca::default() }.bytes(sizes, sizes.genes)
    }

    /// Finds the dimensions and each cell's coordinates. Their variances are taken about zero.
    pub fn run(&self, normalized: &Normalized, context: &Context) -> Result<Components> {
        checked("lsi", self.check())?;
        let (peaks, dropped) = (normalized.shape()[1], usize::from(self.skip_first));
        let dims = fitting_dims(self.dims, dropped, normalized)?;
        let total = normalized.matrix.column_moments(context)?.iter().map(|peak| peak.squares).sum();
        let (center, scale, context) = (vec![0.0; peaks], vec![1.0; peaks], context.holding(16 * peaks as u64));
        let decomposition =
            Decomposition { dims: dropped + dims, centre: &center, weights: &scale, tolerance: TOLERANCE };
        let mut leading = decomposition.run(&normalized.matrix, &context)?;
        let loadings =
            std::mem::take(&mut leading.axes).chunks(dropped + dims).flat_map(|row| &row[dropped..]).copied().collect();
        let components = Components { dims, loadings, center, scale, ..Components::default() };
        components.completed(normalized, &leading.values[dropped..], total, &context)
    }
}
