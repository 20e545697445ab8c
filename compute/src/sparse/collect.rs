//! Whole rows, put together from the pieces that each chunk holds.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cytearc_storage::counts::Placed;
use cytearc_storage::{Context, Result, RowSorter};
use fearless_simd::dispatch;

use super::Submatrix;
use super::bands::share_rows;
use super::submatrix::{Cost, PIECE, Reducer};

/// Keeps what `make` makes of each entry's column and value.
struct Collector<T, F> {
    make: F,
    needs_order: bool,
    /// Buffers that earlier bands are done with: new memory costs more to map than to fill.
    spare: Mutex<Vec<Vec<T>>>,
}

/// The items as they came, and each row's spans of them.
type Collected<T> = (Vec<T>, Vec<Vec<Range<usize>>>);

impl<T, F> Collector<T, F> {
    fn spare(&self) -> MutexGuard<'_, Vec<Vec<T>>> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Send, F: Fn(u32, f64) -> T + Sync> Reducer for Collector<T, F> {
    type Band = Collected<T>;

    fn needs_order(&self) -> bool {
        self.needs_order
    }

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
fn span_bytes(parts: &[Placed]) -> u64 {
    let spans = parts.iter().map(|part| part.array.spec()).map(|spec| spec.grid()[1] + spec.shape[1] / PIECE);
    96 + 48 * if share_rows(parts) { spans.sum() } else { spans.max().unwrap_or(0) } as u64
}

/// Whether reading one part after another gives the non-zeros of each row in column order.
fn is_in_order(parts: &[Placed]) -> bool {
    let follow = parts.windows(2).all(|pair| pair[0].columns.span().end <= pair[1].columns.span().start);
    parts.iter().all(|part| part.columns.ascends()) && (follow || !share_rows(parts))
}

/// What a thread keeps for sorting rows.
#[derive(Default)]
struct Sorting {
    sorter: RowSorter<f64>,
    columns: Vec<u32>,
    values: Vec<f64>,
}

impl Sorting {
    /// The memory for each column: the sorter's, and that of a row which grows.
    const COLUMN_BYTES: u64 = 40;
}

impl Submatrix<'_> {
    /// The least memory for any pass that holds whole rows of `parts`, without its results.
    pub fn row_reader_bytes(parts: &[Placed]) -> u64 {
        let width = parts.iter().map(|part| part.columns.span().end).max().unwrap_or(0) as u64;
        let sorting = if is_in_order(parts) { 0 } else { Sorting::COLUMN_BYTES + 32 };
        Self::reader_bytes(parts) + span_bytes(parts) + (48 + sorting) * width + (1 << 20)
    }

    /// Reduces each band, passes it to `finish` on the same thread, and what that returns to `merge` in row order.
    pub(super) fn reduce<R: Reducer, S: Default, O: Send>(
        &self,
        reducer: &R,
        cost: Cost,
        context: &Context,
        finish: impl Fn(&mut S, Range<usize>, R::Band) -> O + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        if !reducer.needs_order() || is_in_order(self.parts) {
            return self.reduce_as_stored(reducer, cost, context, finish, merge);
        }
        let collector =
            Collector { make: |column, value| (column, value), needs_order: false, spare: Mutex::default() };
        let cost = Cost {
            fixed: cost.fixed + Sorting::COLUMN_BYTES * self.columns.len() as u64,
            per_row: cost.per_row + span_bytes(self.parts),
            per_entry: cost.per_entry + size_of::<(u32, f64)>() as u64,
        };
        let sort = |(sorting, scratch): &mut (Sorting, S), rows: Range<usize>, collected: Collected<(u32, f64)>| {
            let (Sorting { sorter, columns, values }, (mut items, spans)) = (sorting, collected);
            let mut band = reducer.begin(rows.len());
            for (row, spans) in spans.into_iter().enumerate() {
                columns.clear();
                values.clear();
                for span in spans {
                    columns.extend(items[span.clone()].iter().map(|item| item.0));
                    values.extend(items[span].iter().map(|item| item.1));
                }
                sorter.sort(columns, values, self.columns.len());
                dispatch!(self.level, _simd => for (columns, values) in columns.chunks(PIECE).zip(values.chunks_mut(PIECE)) {
                    reducer.add(&mut band, row, columns, values);
                });
            }
            items.clear();
            collector.spare().push(items);
            finish(scratch, rows, band)
        };
        self.reduce_as_stored(&collector, cost, context, sort, merge)
    }

    /// Passes each row that belongs to `take`: its index, and what `make` made of its entries, in column order
    /// if it `needs_order`. Each band's rows add to one output, and `merge` gets those in order.
    /// `cost` is that of `take` alone.
    pub(super) fn for_each_row<T: Copy + Send, S: Default, O: Default + Send>(
        &self,
        (make, needs_order): (impl Fn(u32, f64) -> T + Sync, bool),
        cost: Cost,
        context: &Context,
        take: impl Fn(&mut S, usize, &mut Vec<T>, &mut O) + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        let (collector, item) = (Collector { make, needs_order, spare: Mutex::default() }, size_of::<T>() as u64);
        let cost = Cost {
            fixed: cost.fixed + item * self.columns.len() as u64,
            per_row: cost.per_row + span_bytes(self.parts),
            per_entry: cost.per_entry + item,
        };
        let finish = |(scratch, row): &mut (S, Vec<T>), rows: Range<usize>, band: Collected<T>| {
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
            (|column, value| (column, value), true),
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
