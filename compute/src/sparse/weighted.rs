//! A sparse matrix whose values are worked out from its counts each time that they are used.

use cytearc_codecs::simd::Level;
use cytearc_storage::parallel::Workers;
use cytearc_storage::{Context, Result};
use fearless_simd::dispatch;

use super::matrix::{Entry, Rows, TILE_ROWS, Tile};
use super::{Moments, SparseMatrix};
use crate::math::{Lanes, ln_1p};

/// The tiles for each thread in a wave.
const WAVE_TILES: usize = 2;

/// The matrix of count × its column's factor ÷ its row's total, or of ln(1 + that), rounded to `f32`.
pub struct Weighted {
    /// The counts.
    pub counts: SparseMatrix,
    /// One for each row. A row with a total of zero is not divided.
    pub totals: Vec<f64>,
    /// One for each column.
    pub factors: Vec<f64>,
    /// Whether the logarithm is taken.
    pub log: bool,
    /// The SIMD level.
    pub level: Level,
}

impl Weighted {
    /// The most that a thread needs for any pass over a matrix of this width: its tiles as they were stored,
    /// weighted and transposed, and a row of products for each of their rows.
    pub fn worker_bytes(width: usize) -> u64 {
        let beside = (TILE_ROWS * size_of::<Lanes>() + 64 * width.min(TILE_ROWS)) as u64;
        (WAVE_TILES as u64 + 3) * SparseMatrix::tile_bytes(width) + WAVE_TILES as u64 * beside
    }

    /// The memory that it holds.
    pub fn held(&self) -> u64 {
        self.counts.held() + 8 * (self.totals.len() + self.factors.len()) as u64
    }

    /// The threads that fit beside `shared` bytes.
    pub(super) fn workers(&self, shared: u64, purpose: &str, context: &Context) -> Result<usize> {
        let (rows, width) = (self.counts.rows(), self.counts.width());
        let step = || format!("{purpose} of {rows} by {width} values");
        Ok(context.resources.workers_for(shared, Self::worker_bytes(width), step)?)
    }

    /// Replaces the counts of a row that has this total by their values.
    #[inline(always)]
    pub(super) fn weigh(&self, row: &mut [Entry], total: f64, scratch: &mut Vec<f64>) {
        let total = if total == 0.0 { 1.0 } else { total };
        scratch.clear();
        scratch.extend(row.iter().map(|entry| self.factors[entry.column as usize] * f64::from(entry.value)));
        // Whole vectors leave no slow tail, and rows are short.
        scratch.resize(row.len().next_multiple_of(16), 0.0);
        if self.log {
            scratch.iter_mut().for_each(|value| *value = ln_1p(*value / total));
        } else {
            scratch.iter_mut().for_each(|value| *value /= total);
        }
        row.iter_mut().zip(scratch).for_each(|(entry, value)| entry.value = *value as f32);
    }

    /// The values of a tile.
    pub(super) fn values(&self, tile: &Tile, buffer: &mut Vec<Entry>) -> Result<Rows> {
        tile.load(buffer)?;
        let (mut rows, mut scratch) = (Rows::default(), Vec::new());
        rows.entries.reserve_exact(tile.rows.clone().map(|row| tile.row(row, buffer).len()).sum());
        dispatch!(self.level, _simd => for row in tile.rows.clone() {
            let start = rows.entries.len();
            rows.push(tile.row(row, buffer));
            self.weigh(&mut rows.entries[start..], self.totals[row], &mut scratch);
        });
        Ok(rows)
    }

    /// Has the threads `prepare` the values of a few tiles each, passes those to `consume` in order, and repeats.
    pub(super) fn for_each_wave<P: Send>(
        &self,
        workers: usize,
        prepare: impl Fn(Rows) -> P + Sync,
        mut consume: impl FnMut(&[P]) -> Result<()>,
    ) -> Result<()> {
        for tiles in self.counts.tiles.chunks(WAVE_TILES * workers) {
            let mut wave = Vec::new();
            let keep = |prepared| {
                wave.push(prepared);
                Ok(())
            };
            Workers::new(workers).map(tiles.iter(), |buffer, tile| self.values(tile, buffer).map(&prepare), keep)?;
            consume(&wave)?;
        }
        Ok(())
    }

    /// Passes the values of each tile to `visit` in order, while other threads make the next ones.
    fn for_each_tile(&self, shared: u64, context: &Context, mut visit: impl FnMut(Rows) + Send) -> Result<()> {
        let workers = Workers::new(self.workers(shared, "scaling", context)?);
        let visit = |rows| {
            visit(rows);
            Ok(())
        };
        workers.map(self.counts.tiles.iter(), |buffer, tile| self.values(tile, buffer), visit)
    }

    /// The number, the sum and the sum of squares of each column's values.
    pub fn column_moments(&self, context: &Context) -> Result<Vec<Moments>> {
        let mut columns = vec![Moments::default(); self.counts.width()];
        self.for_each_tile(size_of_val(&columns[..]) as u64, context, |rows| {
            rows.entries.iter().for_each(|entry| columns[entry.column as usize].add(entry.value.into(), 0.0));
        })?;
        Ok(columns)
    }

    /// All values, zeros included, row by row.
    pub fn dense(&self, context: &Context) -> Result<Vec<f32>> {
        let (width, mut dense) = (self.counts.width(), Vec::new());
        self.for_each_tile(4 * (self.counts.rows() * width) as u64, context, |rows| {
            dense.reserve_exact(self.counts.rows() * width - dense.len());
            for row in rows.iter() {
                let start = dense.len();
                dense.resize(start + width, 0.0);
                row.iter().for_each(|entry| dense[start + entry.column as usize] = entry.value);
            }
        })?;
        Ok(dense)
    }
}
