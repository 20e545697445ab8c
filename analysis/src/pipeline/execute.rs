use std::path::Path;
use std::time::{Instant, SystemTime};

use cytearc_compute::gpu::Gpu;
use cytearc_storage::codecs::simd::chosen;
use cytearc_storage::layout::{release_freed_memory, with_peak_memory};
use cytearc_storage::results::{Inherited, Limits, Outcome, Results, Run, StageRecord};
use cytearc_storage::{Context, Device, Result};

use super::plan::{Plan, Step, Work};

impl Plan<'_> {
    /// What would become of each stage, given the results that are stored. It writes nothing.
    pub fn forecast(&self, results: &Results) -> Result<Vec<StageRecord>> {
        let (held, inherited) = (self.context.resources.held, Inherited::of(self.store)?);
        let forecast = |Step { record, task }: &Step| {
            let Some((identity, _)) = task else { return Ok(record.clone()) };
            let is_stored = results.find(&identity.id())?.is_some() || inherited.has(&identity.id());
            let outcome = if is_stored { Outcome::Reused } else { Outcome::Computed };
            Ok(StageRecord { outcome, estimate_bytes: held + record.estimate_bytes, ..record.clone() })
        };
        self.steps.iter().map(forecast).collect()
    }

    /// Refuses a forecast whose largest stage does not fit the budget, or that is to use a GPU which is not there.
    pub fn admit(&self, forecast: &[StageRecord]) -> Result<()> {
        let due = forecast.iter().filter(|stage| stage.outcome == Outcome::Computed);
        let Some(largest) = due.max_by_key(|stage| stage.estimate_bytes) else { return Ok(()) };
        if self.context.device == Device::Gpu {
            Gpu::get()?;
        }
        let resources = &self.context.resources;
        let step = || format!("the stage {}, the largest of this run, on {} cells,", largest.name, self.cells());
        Ok(resources.admit(largest.estimate_bytes - resources.held, step)?)
    }

    /// Makes the results that are not stored, without a run. `results` must be open for writing.
    pub fn compute(self, results: &Results) -> Result<()> {
        self.admit(&self.forecast(results)?)?;
        let inherited = Inherited::of(self.store)?;
        self.steps.into_iter().try_for_each(|step| execute(step, results, &inherited, &self.context).map(drop))
    }

    /// Runs the stages whose results are not stored, and binds `label` to all the results.
    ///
    /// They are kept in the store at `store`, or else in `folder`. If it is interrupted, the finished ones stay.
    pub fn run(self, label: &str, store: &Path, folder: Option<&Path>) -> Result<Run> {
        let (start, now) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        folder.iter().try_for_each(|folder| self.store.refuse_output(folder))?;
        let existing = Results::open(store, folder, &self.context)?;
        existing.check_free(label)?;
        let forecast = self.forecast(&existing)?;
        self.admit(&forecast)?;

        let Self { context, steps, mut record, .. } = self;
        let results = Results::open_for_writing(store, folder, &context)?;
        let (run, inherited) = (results.begin_run(label)?, Inherited::of(self.store)?);
        for (step, planned) in steps.into_iter().zip(forecast) {
            record.stages.push(execute(Step { record: planned, ..step }, &results, &inherited, &context)?);
        }
        (record.label, record.version) = (label.into(), env!("CARGO_PKG_VERSION").into());
        record.started_ms = now.as_millis() as u64;
        record.seconds += start.elapsed().as_secs_f64();
        record.limits = Limits {
            memory_bytes: context.resources.memory,
            threads: context.resources.threads,
            device: format!("{:?}", context.device).to_lowercase(),
            simd: chosen().0.to_string(),
        };
        run.finish(&record)?;
        results.run(label, self.store)
    }
}

fn execute(
    Step { mut record, task }: Step,
    results: &Results,
    inherited: &Inherited,
    context: &Context,
) -> Result<StageRecord> {
    let Some((identity, make)) = task else { return Ok(record) };
    let start = Instant::now();
    context.progress.begin(&record.name, 0);
    release_freed_memory();
    let (found, peak_bytes) = with_peak_memory(|| {
        inherited.pass_on(&identity.id(), results, context)?;
        results.find_or_make(&identity, |new| make(&mut Work { results, context: context.clone(), new }))
    });
    let (stored, reused) = found?;
    record.seconds += start.elapsed().as_secs_f64();
    record.peak_bytes = peak_bytes;
    record.outcome = if reused { Outcome::Reused } else { Outcome::Computed };
    record.note = stored.summary()["note"].as_str().unwrap_or_default().into();
    let outcome = if reused { "reused".into() } else { format!("{:.2} s", record.seconds) };
    log::info!("{}: {outcome}{}{}", record.name, if record.note.is_empty() { "" } else { "; " }, record.note);
    Ok(record)
}
