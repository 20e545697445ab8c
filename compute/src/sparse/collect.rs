//! Whole rows, put together from the pieces that each chunk holds.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cytearc_storage::zarr::Array;
use cytearc_storage::{Context, Result};

use super::Submatrix;
use super::submatrix::{Cost, PIECE, Reducer};

/// Keeps what `make` makes of each entry's column and value.
struct Collector<T, F> {
    make: F,
    /// Buffers that earlier bands are done with: new memory costs more to map than to fill.
    spare: Mutex<Vec<Vec<T>>>,
}

impl<T, F> Collector<T, F> {
    fn spare(&self) -> MutexGuard<'_, Vec<Vec<T>>> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Send, F: Fn(u32, f64) -> T + Sync> Reducer for Collector<T, F> {
    /// The items as they came, and each row's spans of them.
    type Band = (Vec<T>, Vec<Vec<Range<usize>>>);

    fn begin(&self, rows: usize) -> Self::Band {
        (self.spare().pop().unwrap_or_default(), vec![Vec::new(); rows])
    }

    #[inline(always)]
    fn add(&self, (items, spans): &mut Self::Band, row: usize, columns: &[u32], values: &mut [f64]) {
        spans[row].push(items.len()..items.len() + columns.len());
        items.extend(columns.iter().zip(values).map(|(&column, value)| (self.make)(column, *value)));
    }
}

/// The memory for the spans of one row, with the slack of a growing list.
fn span_bytes(array: &Array) -> u64 {
    96 + 48 * (array.spec().grid()[1] + array.spec().shape[1] / PIECE) as u64
}

impl Submatrix<'_> {
    /// The least memory for any pass that holds whole rows of `array`, without its results.
    pub fn row_reader_bytes(array: &Array) -> u64 {
        Self::reader_bytes(array) + span_bytes(array) + 48 * array.spec().shape[1] as u64 + (1 << 20)
    }

    /// Passes each row that belongs to `take`: its index, and what `make` made of its entries in column order.
    /// Each band's rows add to one output, and `merge` gets those in order. `cost` is that of `take` alone.
    pub(super) fn for_each_row<T: Copy + Send, S: Default, O: Default + Send>(
        &self,
        make: impl Fn(u32, f64) -> T + Sync,
        cost: Cost,
        context: &Context,
        take: impl Fn(&mut S, usize, &mut Vec<T>, &mut O) + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        let (collector, item) = (Collector { make, spare: Mutex::default() }, size_of::<T>() as u64);
        let cost = Cost {
            fixed: cost.fixed + item * self.columns.len() as u64,
            per_row: cost.per_row + span_bytes(self.array),
            per_entry: cost.per_entry + item,
        };
        let finish = |(scratch, row): &mut (S, Vec<T>), rows: Range<usize>, band: (Vec<T>, Vec<Vec<Range<usize>>>)| {
            let ((mut items, spans), mut output) = (band, O::default());
            for (spans, index) in spans.into_iter().zip(rows).filter(|&(_, index)| self.rows[index]) {
                row.clear();
                spans.into_iter().for_each(|span| row.extend_from_slice(&items[span]));
                take(scratch, index, row, &mut output);
            }
            items.clear();
            collector.spare().push(items);
            output
        };
        self.reduce(&collector, cost, context, finish, merge)
    }

    /// Folds the columns and values of each row that belongs, given with its index, into one result.
    pub fn map_rows<O: Send>(
        &self,
        context: &Context,
        fold: impl Fn(usize, &[(u32, f64)]) -> O + Sync,
    ) -> Result<Vec<O>> {
        let mut all = Vec::with_capacity(self.rows.iter().filter(|&&belongs| belongs).count());
        self.for_each_row(
            |column, value| (column, value),
            Cost { fixed: 0, per_row: 4 * size_of::<O>() as u64, per_entry: 0 },
            &context.holding((all.capacity() * size_of::<O>()) as u64),
            |(), row, entries, band: &mut Vec<O>| band.push(fold(row, entries)),
            |band| {
                all.extend(band);
                Ok(())
            },
        )?;
        Ok(all)
    }
}
