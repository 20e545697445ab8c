//! A batch, and its change from sparse to dense and back.

use std::sync::Arc;

use cytearc_codecs::simd::chosen;

use super::pool::Pool;
use super::{Buffer, copy};
use crate::parallel::{OnDrop, Workers};
use crate::table::Column;
use crate::{DataType, Element, Numbers, Result, with_element};

/// The bytes of dense rows that a thread takes at a time.
const DENSE_TASK_BYTES: usize = 4 << 20;

/// Some cells, with their counts and labels.
pub struct Batch {
    /// Each row's cell, counted through the whole source.
    pub cells: Vec<u32>,
    /// The number of features.
    pub features: usize,
    /// The type of the values.
    pub data_type: DataType,
    /// The values of its entries or, if it is dense, all values in C order.
    pub values: Buffer,
    /// Where the values are, unless it is dense.
    pub sparse: Option<Sparse>,
    /// These cells' rows of [`Output::obs`](super::Output::obs).
    pub obs: Vec<Column>,
}

/// The structure of a CSR batch. Each row's entries are in their stored order.
pub struct Sparse {
    /// Where each row starts, and then the number of entries.
    pub indptr: Vec<usize>,
    /// The column of each entry, as `u32`.
    pub columns: Buffer,
}

impl Batch {
    /// The dense form of a sparse batch, and the sparse form of a dense one.
    pub(super) fn other_form(mut self, pool: &Arc<Pool>, threads: usize) -> Result<Self> {
        (self.values, self.sparse) = with_element!(self.data_type, T => match &self.sparse {
            Some(sparse) => (self.dense::<T>(sparse, pool, threads, |one, other| one + other)?, None),
            None => self.entries::<T>(pool)?,
        });
        Ok(self)
    }

    /// Each row is put together in the cache, and then written out in one sweep. Entries in one column add up.
    fn dense<T: Element>(
        &self,
        sparse: &Sparse,
        pool: &Arc<Pool>,
        threads: usize,
        add: impl Fn(T, T) -> T + Sync,
    ) -> Result<Buffer> {
        let (row_bytes, data_type) = ((self.features * size_of::<T>()).max(1), self.data_type);
        let (mut dense, step) =
            (pool.take(self.cells.len() * self.features * size_of::<T>())?, DENSE_TASK_BYTES.div_ceil(row_bytes));
        let (columns, values) = (sparse.columns.as_slice::<u32>(), self.values.as_slice::<T>());
        let fill = |row: &mut Numbers, (part, first): (&mut [u8], usize)| {
            let _publish = OnDrop(copy::publish);
            row.reuse(data_type, self.features);
            for (to, ends) in part.chunks_mut(row_bytes).zip(sparse.indptr[first..].windows(2)) {
                let (row, columns) = (row.as_mut_slice::<T>(), &columns[ends[0]..ends[1]]);
                for (&column, &value) in columns.iter().zip(&values[ends[0]..]) {
                    row[column as usize] = add(row[column as usize], value);
                }
                copy::values(chosen().1, data_type, bytemuck::cast_slice(row), data_type, to).expect("the type stays");
                columns.iter().for_each(|&column| row[column as usize] = T::default());
            }
            Ok(())
        };
        Workers::new(threads).map(dense.chunks_mut(step * row_bytes).zip((0..).step_by(step)), fill, |()| Ok(()))?;
        Ok(dense)
    }

    fn entries<T: Element>(&self, pool: &Arc<Pool>) -> Result<(Buffer, Option<Sparse>)> {
        let dense = self.values.as_slice::<T>();
        let count = dense.iter().filter(|&&value| value != T::default()).count();
        // One more, as each value is written before it is known to count.
        let (mut values, mut columns) = (pool.take((count + 1) * size_of::<T>())?, pool.take((count + 1) * 4)?);
        let (to_values, to_columns) = (bytemuck::cast_slice_mut(&mut values), bytemuck::cast_slice_mut(&mut columns));
        let (mut indptr, mut kept) = (vec![0], 0);
        for row in 0..self.cells.len() {
            for (column, &value) in (0u32..).zip(&dense[row * self.features..][..self.features]) {
                (to_values[kept], to_columns[kept]) = (value, column);
                kept += usize::from(value != T::default());
            }
            indptr.push(kept);
        }
        values.truncate(count * size_of::<T>());
        columns.truncate(count * 4);
        Ok((values, Some(Sparse { indptr, columns })))
    }
}
