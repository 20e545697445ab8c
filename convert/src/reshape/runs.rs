//! The run that a subset, an export or new columns draw on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cytearc_storage::counts::CountStore;
use cytearc_storage::results::{Results, Run};
use cytearc_storage::table::{ColumnSource, bands};
use cytearc_storage::zarr::attributes;
use cytearc_storage::{Context, Result, Values};
use serde_json::json;

use super::{as_labels, missing_rows};

/// A finished run of a store.
#[derive(Debug, Clone, Default)]
pub struct RunChoice {
    /// Its label.
    pub label: String,
    /// The folder of its results, if they are not kept in the store.
    pub results: Option<PathBuf>,
}

impl RunChoice {
    pub(crate) fn open(&self, path: &Path, store: &CountStore, context: &Context) -> Result<Run> {
        Results::open(path, self.results.as_deref(), context)?.run(&self.label, store)
    }
}

/// The distinct values of a column of numbered clusters, ascending.
fn cluster_numbers(column: &ColumnSource) -> Result<BTreeSet<i64>> {
    let mut found = BTreeSet::new();
    for rows in bands(column.rows()) {
        let band = column.read(rows)?;
        if let Values::Numbers(numbers) = &band.values {
            found.extend(numbers.to_i64().into_iter().zip(missing_rows(&band)).filter(|own| !own.1).map(|own| own.0));
        }
    }
    Ok(found)
}

/// A run's numbered clusters as text with levels, which is how Scanpy and CyteArc know labels from measures.
pub(crate) fn as_text_labels(column: ColumnSource) -> Result<ColumnSource> {
    if !column.read(0..0)?.values.data_type().is_some_and(|own| own.is_signed() || own.is_unsigned()) {
        return Ok(column);
    }
    let levels: Vec<String> = cluster_numbers(&column)?.iter().map(i64::to_string).collect();
    let mut labels =
        ColumnSource::new(&column.name.clone(), column.rows(), move |rows| column.read(rows).map(as_labels));
    labels.attributes = attributes(json!({"levels": levels, "ordered": false}));
    Ok(labels)
}

/// A column of `run` with a row for each cell of the store.
pub(super) fn store_column(run: &Run, name: &str) -> Result<ColumnSource> {
    let column = run.store_column(name)?;
    if run.record.columns.iter().any(|own| own.name == name && own.categorical) {
        as_text_labels(column)
    } else {
        Ok(column)
    }
}
