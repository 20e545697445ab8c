//! The order of a matrix writer's tasks. A task waits only for earlier ones, so no thread idles at a barrier.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::tiles::{Orientation, Tile};

/// About the elements that one task encodes.
const ENCODE_LEN: usize = 1 << 21;

/// A tile that an earlier task makes. `None` if that task failed.
pub(super) type Promised = Arc<OnceLock<Option<Tile>>>;

pub(super) enum Task {
    /// Read these rows, and tile each part of them.
    Read { rows: Range<usize>, parts: Vec<Part> },
    /// Encode some chunks of a band.
    Encode { orientation: usize, band: usize, chunks: Range<usize>, tiles: Arc<[Promised]> },
}

/// The rows of a slab that lie in one band of one orientation.
pub(super) struct Part {
    pub orientation: usize,
    pub rows: Range<usize>,
    pub tile: Promised,
}

impl Drop for Part {
    fn drop(&mut self) {
        let _ = self.tile.set(None);
    }
}

pub(super) struct Schedule<'a> {
    orientations: &'a [Orientation],
    /// The cells to write in each orientation, which are whole bands.
    cells: &'a [Range<usize>],
    slabs: &'a [Range<usize>],
    next_slab: usize,
    /// A band is encoded this many slabs after its last, by when that one is usually done.
    lag: usize,
    unfinished_bands: Vec<Vec<Promised>>,
    /// Each task with the number of slabs that go before it.
    encodes: VecDeque<(usize, Task)>,
}

impl<'a> Schedule<'a> {
    pub fn new(
        orientations: &'a [Orientation],
        cells: &'a [Range<usize>],
        slabs: &'a [Range<usize>],
        workers: usize,
    ) -> Self {
        let unfinished_bands = vec![Vec::new(); orientations.len()];
        Self { orientations, cells, slabs, next_slab: 0, lag: workers - 1, unfinished_bands, encodes: VecDeque::new() }
    }

    fn read(&mut self, rows: Range<usize>) -> Task {
        let mut parts = Vec::new();
        for (orientation, shape) in self.orientations.iter().enumerate() {
            let cells = &self.cells[orientation];
            let bands = rows.start / shape.band_rows..rows.end.div_ceil(shape.band_rows);
            for band in bands.filter(|band| cells.contains(&(band * shape.band_rows))) {
                let band_end = cells.end.min((band + 1) * shape.band_rows);
                let (rows, tile) =
                    (rows.start.max(band * shape.band_rows)..rows.end.min(band_end), Promised::default());
                self.unfinished_bands[orientation].push(tile.clone());
                if rows.end == band_end {
                    let tiles: Arc<[Promised]> = std::mem::take(&mut self.unfinished_bands[orientation]).into();
                    let step = (ENCODE_LEN / shape.chunk_len).max(1);
                    for first in (0..shape.chunks).step_by(step) {
                        let (chunks, tiles) = (first..shape.chunks.min(first + step), tiles.clone());
                        self.encodes
                            .push_back((self.next_slab + self.lag, Task::Encode { orientation, band, chunks, tiles }));
                    }
                }
                parts.push(Part { orientation, rows, tile });
            }
        }
        Task::Read { rows, parts }
    }
}

impl Iterator for Schedule<'_> {
    type Item = Task;

    fn next(&mut self) -> Option<Task> {
        let is_due = self.encodes.front().is_some_and(|(after, _)| *after <= self.next_slab);
        match self.slabs.get(self.next_slab) {
            Some(rows) if !is_due => {
                self.next_slab += 1;
                Some(self.read(rows.clone()))
            }
            _ => self.encodes.pop_front().map(|(_, task)| task),
        }
    }
}
