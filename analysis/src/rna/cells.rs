use cytearc_compute::sparse::{Shares, Submatrix};
use cytearc_storage::codecs::simd::chosen;
use cytearc_storage::counts::{Assay, CountStore, Part, Placed};
use cytearc_storage::table::Table;
use cytearc_storage::{Error, Result, Values};

use super::LIBRARY_SIZE;

/// The sizes from which the stages estimate their memory before any work.
#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    /// The cells in the store.
    pub cells: usize,
    /// At least the cells that are kept.
    pub kept: usize,
    /// The features of the assay.
    pub genes: usize,
    /// The least memory for a pass over its counts.
    pub reader: u64,
}

impl Sizes {
    /// The sizes for `kept` cells of an assay.
    pub fn new(assay: &Assay, kept: usize) -> Self {
        let ([cells, genes], arrays) = (assay.shape(), orientations(assay));
        let reader =
            arrays.iter().map(|parts| Submatrix::row_reader_bytes(parts)).max().unwrap_or(0) + 8 * genes as u64;
        Self { cells, kept, genes, reader }
    }
}

/// The parts of an assay with a row for each cell, and those with a row for each gene.
fn orientations(assay: &Assay) -> [Vec<Placed>; 2] {
    [assay.parts.iter().map(Part::by_cell).collect(), assay.parts.iter().filter_map(Part::by_feature).collect()]
}

/// The cells of an assay that a run keeps.
pub struct Cells<'a> {
    /// The assay.
    pub assay: &'a Assay,
    /// For each cell of the store, whether it is kept.
    pub kept: Vec<bool>,
    /// Each cell's counts over all features.
    pub totals: Vec<f64>,
    parts: [Vec<Placed>; 2],
    cell_entries: Vec<u32>,
    gene_entries: Vec<u32>,
    all_genes: Vec<bool>,
}

/// A column of numbers, with NaN where it is missing.
pub(super) fn numbers(table: &Table, name: &str) -> Result<Vec<f64>> {
    let column = table.read(name)?;
    let Values::Numbers(numbers) = column.values else {
        return Err(Error::invalid(table.group.place(), format!("'{name}' holds text: name a column of numbers")));
    };
    let mut values = numbers.to_f64();
    let missing = values.iter_mut().zip(column.missing.iter().flatten()).filter(|(_, missing)| **missing);
    missing.for_each(|(value, _)| *value = f64::NAN);
    Ok(values)
}

/// One of the summaries that an import stores or, where a store has none, its copy in a table.
fn summary(assay: &Assay, name: &str, table: &Table, column: &str) -> Result<Option<Vec<f64>>> {
    let array = assay.summary(name)?;
    match array.filter(|array| array.spec().shape == [table.rows()]).map(|array| array.read_all()).transpose()? {
        Some(Values::Numbers(values)) => Ok(Some(values.to_f64())),
        _ => table.group.find_array(column)?.map(|_| numbers(table, column)).transpose(),
    }
}

impl<'a> Cells<'a> {
    /// The memory that it holds.
    pub fn bytes(sizes: &Sizes) -> u64 {
        (13 * sizes.cells + 5 * sizes.genes) as u64
    }

    /// The `kept` cells of an assay, of which there must be one.
    pub fn new(store: &CountStore, assay: &'a Assay, kept: Vec<bool>) -> Result<Self> {
        let ([cells, genes], refuse) = (assay.shape(), |problem: &str| Error::invalid(assay.group.place(), problem));
        if kept.len() != cells || !kept.contains(&true) {
            return Err(refuse("none of its cells is selected: widen the selection"));
        }
        let of_cells = |name, column| summary(assay, name, &store.cells, &format!("{}_{column}", assay.name));
        let entries = |counts: Option<Vec<f64>>, len: usize| {
            counts.map_or_else(|| vec![u32::MAX; len], |counts| counts.iter().map(|&count| count as u32).collect())
        };
        Ok(Self {
            assay,
            kept,
            parts: orientations(assay),
            cell_entries: entries(of_cells("rowPositive", "nFeatures")?, cells),
            gene_entries: entries(summary(assay, "columnPositive", &assay.features, "nCells")?, genes),
            totals: of_cells("rowSums", "nCounts")?
                .ok_or_else(|| refuse("it records no totals of its cells: run `cytearc-convert repack` on it"))?,
            all_genes: vec![true; genes],
        })
    }

    /// Whether any kept cell's total is not a whole number, as after normalisation.
    pub fn has_fractions(&self) -> bool {
        self.totals.iter().zip(&self.kept).any(|(total, &kept)| kept && total.fract() != 0.0)
    }

    /// How many are kept.
    pub fn count(&self) -> usize {
        self.kept.iter().filter(|&&kept| kept).count()
    }

    /// The totals of those that are kept.
    pub(super) fn kept_totals(&self) -> Vec<f64> {
        self.totals.iter().zip(&self.kept).filter(|(_, kept)| **kept).map(|(&total, _)| total).collect()
    }

    pub(super) fn shares(&self) -> Shares<'_> {
        Shares { scale: LIBRARY_SIZE, totals: &self.totals }
    }

    /// Their counts of the marked genes, a row for each cell.
    pub(super) fn by_cell<'b>(&'b self, genes: &'b [bool], purpose: &'b str) -> Submatrix<'b> {
        let (parts, entries) = (&self.parts[0], &self.cell_entries);
        Submatrix { parts, rows: &self.kept, columns: genes, entries, purpose, level: chosen().1 }
    }

    /// Their counts, a row for each gene.
    pub(super) fn by_gene<'b>(&'b self, purpose: &'b str) -> Result<Submatrix<'b>> {
        let parts = self.assay.is_transposed().then_some(&self.parts[1]).ok_or_else(|| {
            let problem = format!("{purpose} needs counts by gene, which only RNA assays keep: choose another assay");
            Error::invalid(self.assay.group.place(), problem)
        })?;
        let (rows, entries) = (&self.all_genes, &self.gene_entries);
        Ok(Submatrix { parts, rows, columns: &self.kept, entries, purpose, level: chosen().1 })
    }
}
