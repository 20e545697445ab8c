//! Columns added to a store, from a table or from a run.

use std::path::Path;

use cytearc_storage::counts::{CountStore, add_columns};
use cytearc_storage::results::RunColumn;
use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Context, Numbers, Profile, Result, Values};

use super::runs::{RunChoice, store_column};
use crate::text::{Ids, TableOptions, read_columns};

/// How columns are added.
#[derive(Debug, Clone, Default)]
pub struct ColumnOptions {
    /// Whether they describe features rather than cells.
    pub features: bool,
    /// The assay of those features. By default the store's default.
    pub assay: Option<String>,
    /// How the table is read.
    pub table: TableOptions,
    /// What is put before each name.
    pub prefix: Option<String>,
    /// Whether columns of the same names are replaced.
    pub overwrite: bool,
    /// Their compression.
    pub profile: Option<Profile>,
}

/// Adds the columns of a CSV or TSV, matched by id, to a store's cells or features, and returns their names.
pub fn add_table(store: &Path, table: &Path, options: &ColumnOptions, context: &Context) -> Result<Vec<String>> {
    let store = CountStore::open(store, context)?;
    let assay = options.features.then(|| store.assay(options.assay.as_deref())).transpose()?;
    let ids = assay.as_ref().map_or(Ids::Cells(&store.cells), |assay| Ids::Features(&assay.features));
    let (mut columns, held) = read_columns(table, ids, &options.table, context)?;
    columns.iter_mut().for_each(|column| column.name.insert_str(0, options.prefix.as_deref().unwrap_or_default()));
    let assay = assay.as_ref().map(|assay| &assay.name[..]);
    add_columns(&store, assay, columns, options.overwrite, options.profile, &context.holding(held))
}

/// Copies columns of a run to the store's cell table, where other tools find them, and returns their names.
///
/// They are `only`, or else its clusters and the coordinates that it can be drawn in, and then `kept`. Each
/// name starts with `prefix`, which by default is the label and `_`. Cells that the run did not keep are missing.
pub fn publish_run(path: &Path, run: &RunChoice, options: &ColumnOptions, context: &Context) -> Result<Vec<String>> {
    let store = CountStore::open(path, context)?;
    let (run, only) = (run.open(path, &store, context)?, &options.table.only);
    let is_coordinate = |own: &RunColumn| own.index.is_some() && run.record.embeddings.contains(&own.output);
    let usual = run.record.columns.iter().filter(|own| own.name == "clusters" || is_coordinate(own));
    let names: Vec<&String> =
        if only.is_empty() { usual.map(|own| &own.name).collect() } else { only.iter().collect() };
    let held = (names.len() as u64 + 2) * store.cells.rows() as u64;
    context.resources.admit(held, || format!("publishing {} columns of {} cells", names.len(), store.cells.rows()))?;

    let mut columns: Vec<_> = names.iter().map(|name| store_column(&run, name)).collect::<Result<_>>()?;
    for column in &mut columns {
        // CyteArc draws the layout `umap` from `umap1` and `umap2`.
        if let Some(own) = run.record.columns.iter().find(|own| own.name == column.name && is_coordinate(own)) {
            column.name = format!("{}{}", own.output, own.index.unwrap_or(0) + 1);
        }
    }
    if only.is_empty() {
        columns.push(ColumnSource::from_values("kept", Values::Numbers(Numbers::from_bools(&run.kept()?))));
    }
    let prefix = options.prefix.clone().unwrap_or_else(|| format!("{}_", run.record.label));
    columns.iter_mut().for_each(|column| column.name.insert_str(0, &prefix));
    add_columns(&store, None, columns, options.overwrite, options.profile, &context.holding(held))
}
