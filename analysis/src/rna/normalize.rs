use cytearc_compute::sparse::{SparseMatrix, Weighted};
use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Cells, Checked, LIBRARY_SIZE, Sizes};

/// The stage that scales each cell's counts of the selected genes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Normalization {
    /// Whether a value is ln(1 + the scaled count).
    pub log_transform: bool,
    /// Whether a cell's total is over the selected genes, and not over all.
    pub renormalize_subset: bool,
}

impl Default for Normalization {
    fn default() -> Self {
        Self { log_transform: true, renormalize_subset: true }
    }
}

/// Normalised values of the kept cells. Only their non-zero counts are held, and those that do not fit are spilled.
pub struct Normalized {
    pub(super) matrix: Weighted,
}

impl Normalization {
    /// Checks the parameters, any of which can be used.
    pub fn check(&self) -> Checked {
        Ok(())
    }

    /// Its memory if all counts are spilled. It takes up to a quarter of what is free beyond that.
    pub fn bytes(&self, sizes: &Sizes) -> u64 {
        sizes.reader + SparseMatrix::bytes(sizes.kept, sizes.genes) + Normalized::least_held(sizes)
    }

    /// Reads the counts of these ascending `genes`.
    pub fn run(&self, cells: &Cells, genes: &[u32], context: &Context) -> Result<Normalized> {
        let sizes = Sizes::new(cells.assay, cells.count());
        let mut used = vec![false; sizes.genes];
        genes.iter().for_each(|&gene| used[gene as usize] = true);
        let source = cells.by_cell(&used, "normalising");
        let allowance = context.resources.free().saturating_sub(self.bytes(&sizes)) / 4;
        let counts = SparseMatrix::read(&source, allowance, context)?;
        let totals = if self.renormalize_subset { counts.sums().to_vec() } else { cells.kept_totals() };
        let factors = vec![LIBRARY_SIZE; counts.width()];
        Ok(Normalized { matrix: Weighted { counts, totals, factors, log: self.log_transform, level: source.level } })
    }
}

impl Normalized {
    /// The memory that one holds if all its counts are spilled.
    pub fn least_held(sizes: &Sizes) -> u64 {
        (20 * sizes.kept + 8 * sizes.genes) as u64
    }

    /// The memory that it holds.
    pub fn held(&self) -> u64 {
        self.matrix.held()
    }

    /// Its cells and features.
    pub fn shape(&self) -> [usize; 2] {
        [self.matrix.counts.rows(), self.matrix.counts.width()]
    }

    /// What each cell's counts are divided by.
    pub fn totals(&self) -> &[f64] {
        &self.matrix.totals
    }

    /// What each feature's counts are multiplied by.
    pub fn factors(&self) -> &[f64] {
        &self.matrix.factors
    }

    /// All values, a row for each cell.
    pub fn dense(&self, context: &Context) -> Result<Vec<f32>> {
        self.matrix.dense(context)
    }
}
