//! The moments of each row, with no entry held.

use std::borrow::Cow;

use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

use super::submatrix::{Cost, PIECE, Reducer};
use super::{RowPass, Shares, Submatrix};
use crate::math::ln_1p;

/// Sums over the non-zeros of a row or a column.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Moments {
    /// Their number.
    pub count: u32,
    /// Their sum.
    pub sum: f64,
    /// The sum of their squares.
    pub squares: f64,
    /// The sum of ln(1 + value).
    pub logs: f64,
}

impl Moments {
    /// The variance of `len` values, of which the others are zero. It is zero if only rounding makes them differ.
    pub fn variance(&self, len: usize) -> f64 {
        let (mean, mean_square) = (self.sum / len as f64, self.squares / len as f64);
        let variance = mean_square - mean * mean;
        if variance > 2.0 * f64::from(self.count) * f64::EPSILON * mean_square { variance } else { 0.0 }
    }

    /// Adds a value with its logarithm.
    #[inline(always)]
    pub(super) fn add(&mut self, value: f64, log: f64) {
        self.count += 1;
        self.sum += value;
        self.squares += value * value;
        self.logs += log;
    }
}

impl Reducer for Shares<'_> {
    /// The moments, and room for a piece.
    type Band = (Vec<Moments>, Vec<f64>);

    fn begin(&self, rows: usize) -> Self::Band {
        (vec![Moments::default(); rows], vec![0.0; PIECE])
    }

    #[inline(always)]
    fn add(&self, (moments, others): &mut Self::Band, row: usize, columns: &[u32], values: &mut [f64]) {
        // Three loops, so that the middle one has nothing that keeps it from being vectorised.
        for (total, &column) in others.iter_mut().zip(columns) {
            *total = self.totals[column as usize];
        }
        for (value, other) in values.iter_mut().zip(others.iter_mut()) {
            *value = self.scale * *value / *other;
            *other = ln_1p(*value);
        }
        let mut sums = moments[row];
        for (&value, &log) in values.iter().zip(others.iter()) {
            sums.add(value, log);
        }
        moments[row] = sums;
    }
}

/// The moments of shares, given their scale and their totals.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Summing<'a>(f64, Cow<'a, [f64]>);

impl RowPass for Summing<'_> {
    type Output = Vec<(usize, Moments)>;

    fn run(
        &self,
        matrix: &Submatrix,
        context: &Context,
        merge: impl FnMut(Self::Output) -> Result<()> + Send,
    ) -> Result<()> {
        matrix.reduce(
            &Shares { scale: self.0, totals: &self.1 },
            Cost { fixed: 0, per_row: 4 * self.row_bytes(0), per_entry: 0 },
            context,
            |(), rows, (moments, _)| rows.zip(moments).filter(|&(row, _)| matrix.rows[row]).collect(),
            merge,
        )
    }

    fn row_bytes(&self, _: u64) -> u64 {
        size_of::<(usize, Moments)>() as u64
    }
}

impl Submatrix<'_> {
    /// The moments of the `shares` in each row. They are zero for a row that does not belong.
    pub fn moments(&self, shares: Shares, context: &Context) -> Result<Vec<Moments>> {
        let mut all = vec![Moments::default(); self.rows.len()];
        let context = context.holding(size_of_val(&all[..]) as u64);
        self.spread(&Summing(shares.scale, shares.totals.into()), &context, |rows| {
            rows.into_iter().for_each(|(row, moments)| all[row] = moments);
            Ok(())
        })?;
        Ok(all)
    }
}
