use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a finished run did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunRecord {
    /// Its label.
    pub label: String,
    /// The version of the engine that ran it.
    pub version: String,
    /// When it began, in milliseconds since 1970.
    pub started_ms: u64,
    /// How long it took.
    pub seconds: f64,
    /// The assay that it analysed.
    pub assay: String,
    /// The fingerprint of that assay's counts.
    pub counts_fingerprint: String,
    /// The number of cells that it kept.
    pub cells: usize,
    /// How its cells were chosen among those that the settings mark, if they were.
    pub selection: Vec<String>,
    /// What it ran under.
    pub limits: Limits,
    /// Every setting, defaults included.
    pub settings: Value,
    /// Its stages in order, skipped ones too.
    pub stages: Vec<StageRecord>,
    /// The id of the result behind each output.
    pub outputs: BTreeMap<String, String>,
    /// What it found out about each kept cell.
    pub columns: Vec<RunColumn>,
    /// The outputs whose array `values` holds coordinates of the kept cells.
    pub embeddings: Vec<String>,
}

/// The limits and surroundings of a run, none of which changes a result.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct Limits {
    pub memory_bytes: u64,
    pub threads: usize,
    pub device: String,
    pub simd: String,
}

/// What became of a stage.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// This run made its result.
    Computed,
    /// Its result was already stored.
    Reused,
    /// It was switched off, or had nothing to work on.
    #[default]
    Skipped,
}

/// One stage of a run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StageRecord {
    /// Its name, which is also that of its output.
    pub name: String,
    /// What became of it.
    pub outcome: Outcome,
    /// How long it took.
    pub seconds: f64,
    /// The process's highest resident memory during it, where the system tells.
    pub peak_bytes: Option<u64>,
    /// The least budget that it was expected to need.
    pub estimate_bytes: u64,
    /// What it found, or why it was skipped.
    pub note: String,
}

/// Where a run keeps one value for each kept cell.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunColumn {
    /// Its name.
    pub name: String,
    /// The output that holds it.
    pub output: String,
    /// The array within that.
    pub array: String,
    /// Which column, if the array is a matrix.
    pub index: Option<usize>,
    /// Whether its values are labels.
    pub categorical: bool,
}
