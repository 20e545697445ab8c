//! The tree of an AnnData object, but for `X`.

use std::sync::Arc;

use cytearc_storage::table::{ColumnSource, is_node_name};
use cytearc_storage::zarr::Array;
use cytearc_storage::{Context, Result};
use serde_json::json;

use super::container::{Container, encoded};
use super::{Source, frame, results};
use crate::counts::embeddings;

/// About the most that writing a table or an embedding holds.
const TABLE_BYTES: u64 = 32 << 20;

pub(super) fn write(
    container: &mut dyn Container,
    source: &Source,
    mut var: Vec<ColumnSource>,
    context: &Context,
) -> Result<()> {
    let rows = source.cells.len().max(source.assay.shape()[1]);
    context.resources.admit(TABLE_BYTES.min(320 * rows as u64), || format!("exporting tables of {rows} rows"))?;
    container.group("", encoded("anndata", json!({})))?;
    ["layers", "obsm", "obsp", "uns", "varm", "varp"].iter().try_for_each(|name| container.dict(name))?;
    // A run's results come first, as they alone may not fit the budget.
    let taken = source.run.map_or(Ok(Vec::new()), |run| results::write(container, run, source, &mut var, context))?;
    for (mut name, array) in embeddings::stored(source.store)? {
        if taken.contains(&name) {
            log::info!("the store's embedding '{name}' is exported as 'orig_{name}'");
            name.insert_str(0, "orig_");
        }
        embedding(container, &format!("obsm/{name}"), array, source)?;
    }
    frame::write(container, "obs", source.obs.clone())?;
    frame::write(container, "var", var)
}

/// An array, or a data frame if it was imported from one.
fn embedding(container: &mut dyn Container, path: &str, array: Array, source: &Source) -> Result<()> {
    let (cells, width) = (source.cells, array.spec().shape[1]);
    let names: Vec<String> = array
        .attributes
        .get("columns")
        .and_then(|names| serde_json::from_value(names.clone()).ok())
        .unwrap_or_default();
    if names.len() != width || !names.iter().all(|name| is_node_name(name)) {
        return container.array(path, &[cells.len(), width], |rows| cells.read(&array, rows));
    }
    let array = Arc::new(array);
    let column = |(at, name): (usize, &String)| {
        let array = array.clone();
        let read = move |rows| Ok(array.read(&[rows, at..at + 1])?.into());
        cells.column(&ColumnSource::new(name, source.store.cells.rows(), read))
    };
    frame::write(container, path, source.obs[..1].iter().cloned().chain(names.iter().enumerate().map(column)).collect())
}
