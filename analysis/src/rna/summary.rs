use cytearc_storage::{Context, Result};

use super::{Cells, Sizes};

/// Each gene's statistics over the kept cells, once every cell's counts are scaled to add up to 1,000.
///
/// One pass serves both the cell cycle and the variable genes.
#[derive(Debug, Clone, PartialEq)]
pub struct GeneSummary {
    /// The number of cells.
    pub cells: usize,
    /// The mean.
    pub mean: Vec<f64>,
    /// The variance, divided by the number of cells.
    pub variance: Vec<f64>,
    /// The mean of ln(1 + value).
    pub log_mean: Vec<f64>,
    /// The cells that have any count.
    pub detected: Vec<u32>,
}

impl GeneSummary {
    /// The memory for making one.
    pub fn bytes(sizes: &Sizes) -> u64 {
        sizes.reader + 60 * sizes.genes as u64
    }

    /// Reads the counts once.
    pub fn new(cells: &Cells, context: &Context) -> Result<Self> {
        let (genes, count) = (cells.by_gene("summarising genes")?.moments(cells.shares(), context)?, cells.count());
        Ok(Self {
            cells: count,
            mean: genes.iter().map(|gene| gene.sum / count as f64).collect(),
            variance: genes.iter().map(|gene| gene.variance(count)).collect(),
            log_mean: genes.iter().map(|gene| gene.logs / count as f64).collect(),
            detected: genes.iter().map(|gene| gene.count).collect(),
        })
    }
}
