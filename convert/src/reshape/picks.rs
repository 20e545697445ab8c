//! Some rows of a column or of an array, in their stored order.

use std::ops::Range;
use std::sync::Arc;

use cytearc_storage::table::{BAND_ROWS, Column, ColumnSource};
use cytearc_storage::zarr::Array;
use cytearc_storage::{Result, Values};

/// Ascending rows.
#[derive(Clone)]
pub(crate) struct Picks {
    /// `None` for all.
    rows: Option<Arc<Vec<u32>>>,
    len: usize,
}

impl Picks {
    pub fn all(len: usize) -> Self {
        Self { rows: None, len }
    }

    pub fn flagged(flags: &[bool]) -> Self {
        let len = flags.iter().filter(|&&flag| flag).count();
        let rows = (len < flags.len()).then(|| {
            let mut rows = Vec::with_capacity(len);
            rows.extend((0..).zip(flags).filter(|(_, flag)| **flag).map(|(row, _)| row));
            Arc::new(rows)
        });
        Self { rows, len }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The rows, unless they are all.
    pub fn rows(&self) -> Option<&[u32]> {
        self.rows.as_deref().map(Vec::as_slice)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        4 * self.rows().map_or(0, <[u32]>::len) as u64
    }

    /// The picked rows of `source`, with its name and attributes.
    pub fn column(&self, source: &ColumnSource) -> ColumnSource {
        let (Some(rows), own) = (self.rows.clone(), source.clone()) else { return source.clone() };
        let mut column = ColumnSource::new(&source.name, self.len, move |range| {
            let empty = own.read(0..0)?;
            let mut values = Values::blank(empty.values.data_type(), range.len());
            let mut missing = empty.missing.map(|_| vec![false; range.len()]);
            for_each_stretch(&rows[range], BAND_ROWS, |stretch, runs| {
                let part = own.read(stretch)?;
                for (from, to) in runs {
                    if let Some((missing, flags)) = missing.as_mut().zip(part.missing.as_ref()) {
                        missing[to..to + from.len()].copy_from_slice(&flags[from.clone()]);
                    }
                    values.copy_from(&part.values, from, to);
                }
                Ok(())
            })?;
            Ok(Column { values, missing })
        });
        column.attributes = source.attributes.clone();
        column
    }

    /// A `range` of the picked rows of `array`, in C order.
    pub fn read(&self, array: &Array, range: Range<usize>) -> Result<Values> {
        let (Some(rows), spec) = (self.rows(), array.spec()) else { return array.read_rows(range) };
        let width: usize = spec.shape[1..].iter().product();
        let mut values = Values::blank(spec.element.data_type(), range.len() * width);
        for_each_stretch(&rows[range], spec.chunks[0], |stretch, runs| {
            let part = array.read_rows(stretch)?;
            runs.for_each(|(from, to)| values.copy_from(&part, from.start * width..from.end * width, to * width));
            Ok(())
        })?;
        Ok(values)
    }
}

/// Visits the stretch of `rows` in each `band`, with each run of them in it and that run's place among `rows`.
fn for_each_stretch(
    rows: &[u32],
    band: usize,
    mut visit: impl FnMut(Range<usize>, &mut dyn Iterator<Item = (Range<usize>, usize)>) -> Result<()>,
) -> Result<()> {
    let mut done = 0;
    for rows in rows.chunk_by(|one, other| *one as usize / band == *other as usize / band) {
        let first = rows[0] as usize;
        let mut runs = rows.chunk_by(|one, next| one + 1 == *next).map(|run| {
            done += run.len();
            (run[0] as usize - first..run[0] as usize - first + run.len(), done - run.len())
        });
        visit(first..rows[rows.len() - 1] as usize + 1, &mut runs)?;
    }
    Ok(())
}
