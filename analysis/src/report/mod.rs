//! What a finished run did and found: as text, as tables and as a page.

mod colouring;
mod page;
mod tables;

use std::time::Duration;

use cytearc_storage::counts::{Assay, CountStore};
use cytearc_storage::layout::ByteSize;
use cytearc_storage::results::{Outcome, Run, RunRecord, StageRecord};
use cytearc_storage::table::{Column, ColumnSource, bands};
use cytearc_storage::{Result, Values};
use serde_json::{Value, json};
pub use tables::marker_table;

/// The header of [`stage_rows`].
pub const STAGE_HEADER: [&str; 6] = ["stage", "outcome", "time", "peak memory", "least budget", "note"];

/// A row of text for each stage.
pub fn stage_rows(stages: &[StageRecord]) -> Vec<Vec<String>> {
    let row = |stage: &StageRecord| {
        let unless_skipped = |text: String| if stage.outcome == Outcome::Skipped { "-".into() } else { text };
        vec![
            stage.name.clone(),
            format!("{:?}", stage.outcome).to_lowercase(),
            unless_skipped(format!("{:.2} s", stage.seconds)),
            stage.peak_bytes.map_or("-".into(), |bytes| ByteSize(bytes).to_string()),
            unless_skipped(ByteSize(stage.estimate_bytes).to_string()),
            stage.note.clone(),
        ]
    };
    stages.iter().map(row).collect()
}

/// When a run began, in UTC.
pub fn started(record: &RunRecord) -> String {
    let time = jiff::Timestamp::UNIX_EPOCH.checked_add(Duration::from_millis(record.started_ms));
    format!("{:.0}", time.unwrap_or_default())
}

/// A run with the store that it analysed.
pub struct Report<'a> {
    store: &'a CountStore,
    run: &'a Run,
    assay: Assay,
    kept: Vec<bool>,
}

impl<'a> Report<'a> {
    /// Opens the report of a run of `store`.
    pub fn new(store: &'a CountStore, run: &'a Run) -> Result<Self> {
        Ok(Self { store, run, assay: store.assay(Some(&run.record.assay))?, kept: run.kept()? })
    }

    /// What was analysed, and under which limits.
    pub fn sentences(&self) -> [String; 2] {
        let (record, limits) = (&self.run.record, &self.run.record.limits);
        let count = |outcome| record.stages.iter().filter(|stage| stage.outcome == outcome).count();
        let chosen =
            if record.selection.is_empty() { String::new() } else { format!(" ({})", record.selection.join("; ")) };
        [
            format!(
                "{} of {} cells of the assay {}{chosen} in {:.2} s: {} stages computed, {} reused, {} skipped.",
                record.cells,
                self.kept.len(),
                record.assay,
                record.seconds,
                count(Outcome::Computed),
                count(Outcome::Reused),
                count(Outcome::Skipped)
            ),
            format!(
                "Started {} by cytearc-engine {}; budget {}, threads {}, device {}, SIMD {}.",
                started(record),
                record.version,
                ByteSize(limits.memory_bytes),
                limits.threads,
                limits.device,
                limits.simd
            ),
        ]
    }

    /// The whole record, with the summary of each stage's result.
    pub fn json(&self) -> Result<Value> {
        let mut record = json!(self.run.record);
        record["started"] = started(&self.run.record).into();
        for (at, stage) in self.run.record.stages.iter().enumerate() {
            if let Some(stored) = self.run.find_stored(&stage.name)? {
                record["stages"][at]["summary"] = stored.summary().clone();
            }
        }
        Ok(record)
    }

    /// The names of the store's own cell columns that say something about a cell.
    fn store_columns(&self) -> Result<Vec<String>> {
        Ok(self.store.cells.names()?.into_iter().filter(|name| !["ids", "names", "I"].contains(&&name[..])).collect())
    }

    /// A column of the run or else of the store, with a row for each cell of the store.
    fn column(&self, name: &str) -> Result<ColumnSource> {
        let is_own = self.run.column_names().any(|own| own == name);
        if is_own { self.run.store_column(name) } else { self.store.cells.column(name) }
    }
}

/// The rows of a band that `mask` marks. Numbers that can be missing become floats, with NaN there.
fn picked(band: Column, mask: &[bool]) -> Values {
    let rows: Vec<usize> = (0..mask.len()).filter(|&row| mask[row]).collect();
    match (band.values.take(rows.iter().map(|&row| Some(row))), band.missing) {
        (Values::Numbers(numbers), Some(missing)) => {
            let value = |(value, &row): (f64, &usize)| if missing[row] { f64::NAN } else { value };
            numbers.to_f64().into_iter().zip(&rows).map(value).collect::<Vec<_>>().into()
        }
        (values, _) => values,
    }
}

/// The numbers of a column in the rows that `mask` marks. Text has none.
fn numbers(column: &ColumnSource, mask: &[bool]) -> Result<Vec<f64>> {
    let mut all = Vec::new();
    for rows in bands(mask.len()) {
        if let Values::Numbers(band) = picked(column.read(rows.clone())?, &mask[rows]) {
            all.extend(band.to_f64());
        }
    }
    Ok(all)
}
