//! A pass on a cluster. Each worker rebuilds the plan, and sends back what its bands give.

use std::ops::Range;

use cytearc_storage::cluster::{Answer, Crew, Job, Request};
use cytearc_storage::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cohort::SentCohort;
use super::pass::{Band, LeftOut, Pass};
use super::{Cohort, ScanOptions, SpectrumOptions, WindowOptions, linkage, relatedness};

/// The options of an analysis, from which a worker can tell what to make of each band.
pub(super) trait Recipe: Serialize + DeserializeOwned + Clone {
    /// What a band gives.
    type Part: Serialize + DeserializeOwned + Send;

    /// The parts of these rows of the store.
    fn parts(&self, cohort: &Cohort, rows: Range<usize>, context: &Context) -> Result<Parts<Self::Part>>;
}

pub(super) type Parts<P> = (Vec<P>, LeftOut);

#[derive(Serialize, Deserialize)]
struct Bands<R>(SentCohort, R);

impl<R: Recipe> Job for Bands<R> {
    type Task = Range<usize>;
    type Output = Parts<R::Part>;
}

impl Pass<'_> {
    /// Like [`run`](Self::run), but on the context's cluster if it has one. `recipe` must give what `finish` does.
    pub fn spread<R: Recipe>(
        &self,
        recipe: &R,
        held: u64,
        context: &Context,
        finish: impl Fn(Band) -> R::Part + Sync,
        mut merge: impl FnMut(R::Part) -> Result<()> + Send,
    ) -> Result<()> {
        let Some((crew, cohort)) = self.cohort.crew(context)? else { return self.run(held, context, finish, merge) };
        let tasks = self.shares(crew.tasks(self.part_bytes(self.cohort.variants())))?;
        let mut left_out = LeftOut::default();
        crew.run(self.purpose, &Bands(cohort, recipe.clone()), tasks, |(parts, own)| {
            left_out.add(own);
            parts.into_iter().try_for_each(&mut merge)
        })?;
        self.report(left_out);
        self.cohort.vcz.calls()?.check_unchanged()
    }

    /// Up to `count` ranges of the store's rows, cut between chunks, with about as many of the wanted chunks in each.
    pub fn shares(&self, count: usize) -> Result<Vec<Range<usize>>> {
        let height = self.cohort.vcz.calls()?.spec().chunks[0];
        let mut chunks: Vec<_> =
            self.rows.iter().flat_map(|rows| rows.start / height..rows.end.div_ceil(height)).collect();
        chunks.dedup();
        let count = count.min(chunks.len()).max(1);
        let start =
            |share: usize| chunks.get(share * chunks.len() / count).or(chunks.last()).map_or(0, |at| at * height);
        let end = |share: usize| if share + 1 < count { start(share + 1) } else { start(count) + height };
        Ok((0..count).map(|share| start(share)..end(share)).collect())
    }

    /// A worker's side of [`spread`](Self::spread).
    pub fn parts<P: Send>(
        mut self,
        rows: Range<usize>,
        held: u64,
        context: &Context,
        finish: impl Fn(Band) -> P + Sync,
    ) -> Result<Parts<P>> {
        self.narrow(&[rows]);
        let (held, mut parts) = (held + 2 * self.part_bytes(self.rows.iter().map(Range::len).sum()), Vec::new());
        let left_out = self.run_quietly(held, context, finish, |part| {
            parts.push(part);
            Ok(())
        })?;
        Ok((parts, left_out))
    }
}

impl Cohort<'_> {
    pub(super) fn crew<'c>(&self, context: &'c Context) -> Result<Option<(Crew<'c>, SentCohort)>> {
        Crew::with(context, &self.vcz.root.place(), || self.sent())
    }
}

fn bands<R: Recipe>(request: &Request, context: &Context) -> Answer {
    request
        .answer(|Bands::<R>(cohort, recipe), rows| cohort.open(context, |cohort| recipe.parts(cohort, rows, context)))
}

pub(crate) fn answer(request: &Request, context: &Context) -> Answer {
    let kinds = [
        bands::<WindowOptions>,
        bands::<Vec<SpectrumOptions>>,
        bands::<ScanOptions>,
        bands::<super::LinkageOptions>,
        linkage::answer,
        relatedness::answer,
    ];
    kinds.into_iter().find_map(|answer| answer(request, context))
}
