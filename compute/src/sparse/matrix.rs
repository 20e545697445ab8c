//! Sparse rows in tiles, which stay in memory while they fit and are spilled when they do not.

use std::ops::Range;

use cytearc_storage::spill::{Buckets, Spool};
use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

use super::submatrix::Cost;
use super::{RowPass, Submatrix};

/// A tile is closed once it has this many entries or rows.
const TILE_ENTRIES: usize = 1 << 18;
pub(super) const TILE_ROWS: usize = 4096;

#[derive(Debug, Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(super) struct Entry {
    pub column: u32,
    pub value: f32,
}

/// Some rows in memory.
#[derive(Default)]
pub(super) struct Rows {
    /// Where each row's entries end.
    pub ends: Vec<u32>,
    pub entries: Vec<Entry>,
}

impl Rows {
    pub fn push(&mut self, row: &[Entry]) {
        self.entries.extend_from_slice(row);
        self.ends.push(self.entries.len() as u32);
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[Entry] {
        &self.entries[row.checked_sub(1).map_or(0, |before| self.ends[before]) as usize..self.ends[row] as usize]
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = &[Entry]> {
        (0..self.ends.len()).map(|row| self.row(row))
    }
}

pub(super) struct Tile {
    pub rows: Range<usize>,
    /// The memory that loading it takes, which is none unless it was spilled.
    pub spilled: u64,
    buckets: Buckets<Entry>,
}

impl Tile {
    /// Makes its rows ready, by reading them into `buffer` if they were spilled.
    pub fn load(&self, buffer: &mut Vec<Entry>) -> Result<()> {
        self.buckets.load(0..self.rows.len(), buffer)
    }

    /// A row by its number in the matrix, once the tile is loaded with `buffer`.
    #[inline(always)]
    pub fn row<'a>(&'a self, row: usize, buffer: &'a [Entry]) -> &'a [Entry] {
        self.buckets.get(row - self.rows.start, &(0..self.rows.len()), buffer)
    }
}

/// Gathers the entries of each row, with the columns numbered afresh.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Collecting;

impl RowPass for Collecting {
    /// Entries, and where those of each row end.
    type Output = (Vec<Entry>, Vec<usize>);

    fn run(
        &self,
        matrix: &Submatrix,
        context: &Context,
        merge: impl FnMut(Self::Output) -> Result<()> + Send,
    ) -> Result<()> {
        let number = |next: &mut u32, &belongs: &bool| Some(std::mem::replace(next, *next + u32::from(belongs)));
        let mut numbers = Vec::with_capacity(matrix.columns.len());
        numbers.extend(matrix.columns.iter().scan(0, number));
        matrix.for_each_row(
            (|column, value| Entry { column: numbers[column as usize], value: value as f32 }, true),
            Cost { fixed: 0, per_row: 16, per_entry: 3 * size_of::<Entry>() as u64 },
            context,
            |(), _, row, (band, ends): &mut Self::Output| {
                band.extend_from_slice(row);
                ends.push(band.len());
            },
            merge,
        )
    }

    fn row_bytes(&self, entries: u64) -> u64 {
        8 + size_of::<Entry>() as u64 * entries
    }
}

/// The non-zeros of a [`Submatrix`] as `f32`, with its rows and columns numbered afresh.
pub struct SparseMatrix {
    width: usize,
    sums: Vec<f64>,
    pub(super) tiles: Vec<Tile>,
    spool: Spool,
}

impl SparseMatrix {
    /// The most that the entries of one tile take.
    pub(super) fn tile_bytes(width: usize) -> u64 {
        (size_of::<Entry>() * (TILE_ENTRIES + width) + 4 * TILE_ROWS) as u64
    }

    /// The least memory for making one of `rows` from an array `width` wide, beside that for reading it.
    pub fn bytes(rows: usize, width: usize) -> u64 {
        12 * rows as u64 + 4 * width as u64 + 2 * Self::tile_bytes(width)
    }

    /// Reads a submatrix, and keeps up to `allowance` bytes of its entries in memory.
    pub fn read(source: &Submatrix, allowance: u64, context: &Context) -> Result<Self> {
        let width = source.columns.iter().filter(|&&belongs| belongs).count();
        let rows = source.rows.iter().filter(|&&belongs| belongs).count();
        let spool = Spool::new(allowance, 0, &context.resources)?;
        let mut matrix = Self { width, sums: Vec::with_capacity(rows), tiles: Vec::new(), spool };
        let mut open = Rows::default();
        source.spread(
            &Collecting,
            &context.holding(allowance + Self::bytes(rows, source.columns.len())),
            |(band, ends)| {
                let mut start = 0;
                for end in ends {
                    let row = &band[std::mem::replace(&mut start, end)..end];
                    matrix.sums.push(row.iter().fold(0.0, |sum, entry| sum + f64::from(entry.value)));
                    open.push(row);
                    if open.entries.len() >= TILE_ENTRIES || open.ends.len() == TILE_ROWS || matrix.rows() == rows {
                        matrix.close(&mut open)?;
                    }
                }
                Ok(())
            },
        )?;
        Ok(matrix)
    }

    fn close(&mut self, open: &mut Rows) -> Result<()> {
        let (rows, before) = (self.rows() - open.ends.len()..self.rows(), self.spool.resident());
        let buckets = self.spool.keep([&[0], &open.ends[..]].concat(), open.entries.clone())?;
        let spilled = size_of_val(&open.entries[..]) as u64 - (self.spool.resident() - before);
        self.tiles.push(Tile { rows, spilled, buckets });
        open.entries.clear();
        open.ends.clear();
        Ok(())
    }

    /// Its number of rows.
    pub fn rows(&self) -> usize {
        self.sums.len()
    }

    /// Its number of columns.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The sum of each row.
    pub fn sums(&self) -> &[f64] {
        &self.sums
    }

    /// The memory that it holds.
    pub fn held(&self) -> u64 {
        self.spool.resident() + 12 * self.rows() as u64
    }
}
