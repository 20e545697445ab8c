//! XᵀX for a sparse X: held if X is narrow, else applied in a pass over X.

use cytearc_codecs::simd::Level;
use cytearc_storage::Result;
use cytearc_storage::parallel::Workers;
use cytearc_storage::spill::sizes_to_offsets;
use fearless_simd::dispatch;

use super::Weighted;
use super::matrix::{Entry, Rows};
use super::projection::add_products;
use crate::math::{LANES, Lanes};

/// The rows that are transposed together. A panel of them, made dense, stays near the first cache.
const SLAB_ROWS: usize = 256;

/// XᵀX in panels of [`LANES`] columns.
pub(super) struct Gram {
    panels: Vec<Vec<Lanes>>,
    level: Level,
}

/// The rows of a tile in slabs, each with rows and columns exchanged.
fn transposed(rows: &Rows, width: usize) -> Vec<Rows> {
    let slab = |first: usize| {
        let slab = || (first..rows.ends.len().min(first + SLAB_ROWS)).map(|row| rows.row(row));
        let mut sizes = vec![0; width];
        slab().flatten().for_each(|entry| sizes[entry.column as usize] += 1);
        let mut ends = sizes_to_offsets(&sizes);
        let mut entries = vec![Entry::default(); ends.pop().unwrap_or(0) as usize];
        for (row, column) in slab().zip(0..) {
            for entry in row {
                let end = &mut ends[entry.column as usize];
                entries[*end as usize] = Entry { column, value: entry.value };
                *end += 1;
            }
        }
        Rows { ends, entries }
    };
    (0..rows.ends.len()).step_by(SLAB_ROWS).map(slab).collect()
}

/// Adds a slab to the panel that starts at column `first`, down to the diagonal: sparse columns times dense ones.
#[inline(always)]
fn add_slab(panel: &mut [Lanes], first: usize, slab: &Rows, dense: &mut [Lanes]) {
    let end = panel.len().min(first + LANES);
    dense.fill(Lanes::default());
    for column in first..end {
        slab.row(column).iter().for_each(|entry| dense[entry.column as usize].0[column - first] = entry.value.into());
    }
    for (sums, column) in panel[..end].iter_mut().zip(slab.iter()) {
        *sums = add_products(*sums, column, dense);
    }
}

impl Gram {
    pub fn bytes(width: usize) -> u64 {
        8 * (width * width.next_multiple_of(LANES)) as u64
    }

    pub fn new(matrix: &Weighted, workers: usize) -> Result<Self> {
        let (width, level) = (matrix.counts.width(), matrix.level);
        let mut panels = vec![vec![Lanes::default(); width]; width.div_ceil(LANES)];
        matrix.for_each_wave(
            workers,
            |rows| transposed(&rows, width),
            |wave| {
                let add = |dense: &mut Vec<Lanes>, (number, panel): (usize, &mut Vec<Lanes>)| {
                    dense.resize(SLAB_ROWS, Lanes::default());
                    for slab in wave.iter().flatten() {
                        dispatch!(level, _simd => add_slab(panel, number * LANES, slab, dense));
                    }
                    Ok(())
                };
                // The longest panels go first.
                Workers::new(workers).map(panels.iter_mut().enumerate().rev(), add, Ok)
            },
        )?;
        for column in 0..width {
            for row in (column + 1).next_multiple_of(LANES)..width {
                panels[column / LANES][row].0[column % LANES] = panels[row / LANES][column].0[row % LANES];
            }
        }
        Ok(Self { panels, level })
    }

    /// Its product with a panel.
    pub fn times(&self, panel: &[Lanes], workers: usize) -> Result<Vec<Lanes>> {
        let mut product = vec![Lanes::default(); panel.len()];
        let multiply = |(): &mut (), (part, number): (&mut [Lanes], usize)| {
            dispatch!(self.level, _simd => for (own, others) in self.panels.iter().zip(panel.chunks(LANES)) {
                for (out, weights) in part.iter_mut().zip(&own[number * SLAB_ROWS..]) {
                    let mut sums = *out;
                    for (&weight, other) in weights.0.iter().zip(others) {
                        sums.add(weight, other);
                    }
                    *out = sums;
                }
            });
            Ok(())
        };
        Workers::new(workers).map(product.chunks_mut(SLAB_ROWS).zip(0..), multiply, Ok)?;
        Ok(product)
    }
}

impl Weighted {
    /// XᵀX times a panel, in one pass.
    pub(super) fn gram_times(&self, panel: &[Lanes], workers: usize) -> Result<Vec<Lanes>> {
        let (mut product, share) = (vec![Lanes::default(); panel.len()], panel.len().div_ceil(workers));
        let project = |rows: Rows| {
            let mut images = Vec::with_capacity(rows.ends.len());
            dispatch!(self.level, _simd => for row in rows.iter() {
                images.push(add_products(Lanes::default(), row, panel));
            });
            (rows, images)
        };
        self.for_each_wave(workers, project, |wave| {
            let add = |(): &mut (), (number, part): (usize, &mut [Lanes])| {
                let (first, end) = (number * share, (number + 1) * share);
                dispatch!(self.level, _simd => for (rows, images) in wave {
                    for (row, &image) in rows.iter().zip(images) {
                        let before = |column| row.partition_point(|entry| (entry.column as usize) < column);
                        for entry in &row[before(first)..before(end)] {
                            part[entry.column as usize - first].add(entry.value.into(), &image);
                        }
                    }
                });
                Ok(())
            };
            Workers::new(workers).map(product.chunks_mut(share).enumerate(), add, Ok)
        })?;
        Ok(product)
    }
}
