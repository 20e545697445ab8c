//! Filling a window. Each row's length is known beforehand, and so is its place in its batch: rows are read in the
//! order in which they are stored, and each goes from its chunk straight to that place.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::matrix::{Scratch, Started};
use super::sampling::Window;
use super::{Batch, Loader, Matrix, Sparse, copy};
use crate::parallel::OnDrop;
use crate::{Error, Result};

/// The most separate bands of chunks in a task, each of which may be a read.
const TASK_BANDS: usize = 64;

/// A row of a matrix, and the memory that it is to fill.
pub(super) struct Row<'a> {
    pub number: usize,
    pub values: &'a mut [u8],
    pub columns: &'a mut [u8],
}

/// A cell's place in a window.
#[derive(Clone, Copy)]
struct Slot {
    cell: u32,
    batch: u32,
    row: u32,
}

/// The addresses of a batch's values and columns.
type Addresses = [usize; 2];

struct Filling {
    cells: Window,
    indptrs: Vec<Vec<usize>>,
    /// In the order of their cells.
    slots: Vec<Slot>,
    /// Made by the first task that runs, so that a window that is only planned takes no memory.
    batches: OnceLock<Option<(Vec<Batch>, Vec<Addresses>)>>,
}

/// Some rows of one matrix. No two tasks share a slot.
pub(super) struct Task<'a> {
    loader: &'a Loader,
    filling: Arc<Filling>,
    matrix: &'a Matrix,
    first_cell: usize,
    slots: Range<usize>,
}

impl<'a> Task<'a> {
    /// Cuts a window into tasks.
    pub fn of(loader: &'a Loader, cells: Window) -> Vec<Self> {
        let source = &loader.source;
        let indptr = |cells: &Vec<u32>| {
            let ends = cells.iter().scan(0, |end, &cell| {
                *end += source.entries(cell);
                Some(*end)
            });
            [0].into_iter().chain(ends).collect()
        };
        let mut slots = Vec::with_capacity(cells.iter().map(Vec::len).sum());
        for (batch, cells) in (0..).zip(&cells) {
            slots.extend((0..).zip(cells).map(|(row, &cell)| Slot { cell, batch, row }));
        }
        slots.sort_unstable_by_key(|slot| slot.cell);
        let indptrs = cells.iter().map(indptr).collect();
        let filling = Arc::new(Filling { cells, indptrs, slots, batches: OnceLock::new() });

        let (mut tasks, mut start) = (Vec::new(), 0);
        while let Some(slot) = filling.slots.get(start) {
            let (matrix, first_cell) = source.matrix_of(slot.cell);
            let rows = filling.slots[start..].iter().map(|slot| slot.cell as usize - first_cell);
            let end = start + task_len(matrix, rows.take_while(|&row| row < matrix.shape()[0]));
            tasks.push(Self { loader, filling: filling.clone(), matrix, first_cell, slots: start..end });
            start = end;
        }
        tasks
    }

    fn slots(&self) -> &[Slot] {
        &self.filling.slots[self.slots.clone()]
    }

    pub fn start(&self) -> Started<'a> {
        self.matrix.start(self.slots().iter().map(|slot| slot.cell as usize - self.first_cell))
    }

    #[allow(unsafe_code)]
    pub fn fill(&mut self, started: Started, scratch: &mut Scratch) -> Result<()> {
        let (filling, data_type, mut failure) = (&*self.filling, self.loader.data_type, None);
        let made =
            filling.batches.get_or_init(|| filling.allocate(self.loader).map_err(|error| failure = Some(error)).ok());
        let Some((_, addresses)) = made else {
            return Err(failure.unwrap_or(Error::io("allocate", "a batch", std::io::ErrorKind::OutOfMemory)));
        };
        let sizes = [data_type.size(), if self.matrix.is_dense() { 0 } else { 4 }];
        let row = |slot: &Slot| {
            let (batch, ends) =
                (addresses[slot.batch as usize], &filling.indptrs[slot.batch as usize][slot.row as usize..]);
            let len = ends[1] - ends[0];
            let [values, columns] = [0, 1].map(|part| {
                let start = std::ptr::with_exposed_provenance_mut(batch[part] + ends[0] * sizes[part]);
                // SAFETY: the buffer was sized by this `indptr`, so it holds the row. Rows do not overlap, a slot is
                // in one task only, and nothing else touches the batches until every task has let go of the filling.
                unsafe { std::slice::from_raw_parts_mut(start, len * sizes[part]) }
            });
            Row { number: slot.cell as usize - self.first_cell, values, columns }
        };
        let mut rows: Vec<_> = self.slots().iter().map(row).collect();
        let _publish = OnDrop(copy::publish);
        self.matrix.fill(started, &mut rows, data_type, scratch)
    }

    /// The window's batches, if this is the last of its tasks. Each must be filled and finished, in order.
    pub fn finish(self) -> Option<Vec<Batch>> {
        if self.slots.end < self.filling.slots.len() {
            return None;
        }
        let Filling { cells, indptrs, batches, .. } = Arc::into_inner(self.filling).expect("it is the last");
        let (mut batches, _) = batches.into_inner().flatten().expect("it was filled");
        for ((batch, cells), indptr) in batches.iter_mut().zip(cells).zip(indptrs) {
            batch.obs = self.loader.obs_of(&cells);
            batch.cells = cells;
            if let Some(sparse) = &mut batch.sparse {
                sparse.indptr = indptr;
            }
        }
        Some(batches)
    }
}

/// How many of `rows` make a task. It ends with a band of chunks, unless one band alone holds too much.
fn task_len(matrix: &Matrix, rows: impl Iterator<Item = usize>) -> usize {
    let (most, mut last) = (matrix.task_entries(), None);
    let (mut bands, mut cost, mut entries) = (0, 0, 0);
    let fits = |&row: &usize| {
        let (band, band_cost) = matrix.band(row);
        let is_new = last.replace(band) != Some(band);
        let fits = if is_new { cost.max(entries) < most && bands < TASK_BANDS } else { entries < most + most / 4 };
        (bands, cost) = (bands + usize::from(is_new), cost + if is_new { band_cost } else { 0 });
        entries += matrix.span(row).len();
        fits
    };
    rows.take_while(fits).count()
}

impl Filling {
    fn allocate(&self, loader: &Loader) -> Result<(Vec<Batch>, Vec<Addresses>)> {
        let (pool, data_type) = (&loader.pool, loader.data_type);
        let batch = |indptr: &Vec<usize>| {
            let entries = indptr[indptr.len() - 1];
            let mut values = pool.take(entries * data_type.size())?;
            let mut columns = (!loader.source.is_dense()).then(|| pool.take(4 * entries)).transpose()?;
            let start = values.as_mut_ptr().expose_provenance();
            let addresses = [start, columns.as_mut().map_or(start, |columns| columns.as_mut_ptr().expose_provenance())];
            let sparse = columns.map(|columns| Sparse { indptr: Vec::new(), columns });
            let features = loader.source.shape()[1];
            Ok((Batch { cells: Vec::new(), features, data_type, values, sparse, obs: Vec::new() }, addresses))
        };
        self.indptrs.iter().map(batch).collect()
    }
}
