//! A pass over the rows of a [`Submatrix`], here or on a cluster. No sum crosses rows, so a task is a range of them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use cytearc_codecs::simd::chosen;
use cytearc_storage::cluster::{Answer, Crew, Job, Request};
use cytearc_storage::counts::{Placed, Places};
use cytearc_storage::zarr::ArrayAddress;
use cytearc_storage::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Submatrix;

/// What is made of the rows of a submatrix, with all else that it takes to make it.
pub trait RowPass: Serialize + DeserializeOwned + Clone {
    /// What some rows give.
    type Output: Serialize + DeserializeOwned + Send;

    /// Passes what the rows that belong give to `merge`, in order.
    fn run(
        &self,
        matrix: &Submatrix,
        context: &Context,
        merge: impl FnMut(Self::Output) -> Result<()> + Send,
    ) -> Result<()>;

    /// About the memory of what a row with at most so many `entries` gives.
    fn row_bytes(&self, entries: u64) -> u64;

    /// Runs a task of [`Submatrix::spread`], if it is of this pass.
    fn answer(request: &Request, context: &Context) -> Answer {
        request.answer(|job: Rows<Self>, share| job.work(share, context))
    }
}

#[derive(Serialize, Deserialize)]
struct Rows<'a, P> {
    pass: P,
    parts: Vec<(ArrayAddress, Places, Places)>,
    rows: Cow<'a, [bool]>,
    columns: Cow<'a, [bool]>,
    entries: Cow<'a, [u32]>,
    purpose: String,
}

impl<P: RowPass> Job for Rows<'_, P> {
    type Task = Range<usize>;
    type Output = Vec<P::Output>;
}

impl<P: RowPass> Rows<'_, P> {
    fn work(mut self, share: Range<usize>, context: &Context) -> Result<Vec<P::Output>> {
        self.rows.to_mut().iter_mut().enumerate().for_each(|(row, belongs)| *belongs &= share.contains(&row));
        let open = |(array, rows, columns): (ArrayAddress, _, _)| {
            Ok(Placed { array: Arc::new(array.open(context)?), rows, columns })
        };
        let parts = &self.parts.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        let (rows, columns, entries) = (&*self.rows, &*self.columns, &*self.entries);
        let matrix = Submatrix { parts, rows, columns, entries, purpose: &self.purpose, level: chosen().1 };
        // The job holds a few numbers for each row and column.
        let held = 2 * matrix.output_bytes(&self.pass) + 32 * (rows.len() + columns.len()) as u64;
        let mut outputs = Vec::new();
        self.pass.run(&matrix, &context.holding(held), |output| {
            outputs.push(output);
            Ok(())
        })?;
        Ok(outputs)
    }
}

impl Submatrix<'_> {
    fn output_bytes(&self, pass: &impl RowPass) -> u64 {
        let width = self.columns.iter().filter(|&&belongs| belongs).count() as u64;
        let rows = self.entries.iter().zip(self.rows).filter(|(_, belongs)| **belongs);
        rows.map(|(&entries, _)| pass.row_bytes(width.min(entries.into()))).sum()
    }

    /// Runs a pass on the context's cluster or, without one, here.
    pub fn spread<P: RowPass>(
        &self,
        pass: &P,
        context: &Context,
        mut merge: impl FnMut(P::Output) -> Result<()> + Send,
    ) -> Result<()> {
        let sent = |part: &Placed| Some((part.array.address()?, part.rows.clone(), part.columns.clone()));
        let Some((crew, parts)) = Crew::with(context, &self.place(), || Ok(self.parts.iter().map(sent).collect()))?
        else {
            return pass.run(self, context, merge);
        };
        let (rows, columns, entries) = (self.rows.into(), self.columns.into(), self.entries.into());
        let job = Rows { pass: pass.clone(), parts, rows, columns, entries, purpose: self.purpose.into() };
        let height = self.parts.iter().map(|part| part.array.spec().chunks[0]).max().unwrap_or(1);
        let shares = crew.shares(self.rows.len(), height, self.output_bytes(pass));
        let shares = shares.into_iter().filter(|share| self.rows[share.clone()].contains(&true));
        crew.run(self.purpose, &job, shares, |outputs| outputs.into_iter().try_for_each(&mut merge))?;
        self.parts.iter().try_for_each(|part| part.array.check_unchanged())
    }
}

pub(crate) fn answer(request: &Request, context: &Context) -> Answer {
    super::moments::Summing::answer(request, context).or_else(|| super::matrix::Collecting::answer(request, context))
}
