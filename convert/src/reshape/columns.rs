//! Columns added to a store, from a table.

use std::path::Path;

use cytearc_storage::counts::{CountStore, add_columns};
use cytearc_storage::{Context, Profile, Result};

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
    pub prefix: String,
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
    columns.iter_mut().for_each(|column| column.name.insert_str(0, &options.prefix));
    let assay = assay.as_ref().map(|assay| &assay.name[..]);
    add_columns(&store, assay, columns, options.overwrite, options.profile, &context.holding(held))
}
