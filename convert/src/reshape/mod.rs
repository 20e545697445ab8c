//! Stores made from stores, and what is added to one: subsets, merges, mounts, composites, grouped assays and columns.

mod columns;
mod condition;
mod group;
pub(crate) mod merge;
mod mount;
pub(crate) mod picks;
pub(crate) mod runs;
mod subset;

use std::path::Path;

pub use columns::{ColumnOptions, add_table, publish_run};
use cytearc_storage::counts::{Assay, CountStore, FEATURE_COLUMN_NAMES, cell_column_names, feature_sets};
use cytearc_storage::table::{Column, ColumnSource, Table};
use cytearc_storage::zarr::Attributes;
use cytearc_storage::{Context, DataType, Draft, Policy, Profile, Result, Values, results};
pub use group::{GroupOptions, group};
pub use merge::{CompositeOptions, Join, MergeOptions, RowChoice, composite, merge};
pub use mount::{MountOptions, mount};
pub use runs::RunChoice;
pub use subset::{Filter, SubsetOptions, subset};

pub use crate::repack::{VczSubsetOptions, subset_vcz};

/// How a derived count store or assay is written.
#[derive(Debug, Clone, Copy, Default)]
pub struct Output {
    /// The compression. By default `CYTEARC_ZARR_PROFILE` decides, and then the store's location.
    pub profile: Option<Profile>,
    /// The layout. By default it is the usual one, halved until it fits the budget.
    pub policy: Option<Policy>,
    /// Whether what is at the output is replaced.
    pub overwrite: bool,
}

/// Starts a store that is no more open than any of its `inputs`, and that takes the place of none.
pub(crate) fn draft_from(
    inputs: &[impl AsRef<Path>],
    output: &Path,
    overwrite: bool,
    context: &Context,
) -> Result<Draft> {
    for input in inputs.iter().map(AsRef::as_ref) {
        crate::refuse_nesting(input, output).and_then(|()| crate::refuse_same(input, output))?;
    }
    let draft = Draft::create(output, overwrite, context)?;
    inputs.iter().try_for_each(|input| draft.limit_access_to(input.as_ref()))?;
    Ok(draft)
}

pub(crate) fn all_columns(table: &Table) -> Result<Vec<ColumnSource>> {
    table.names()?.iter().map(|name| table.column(name)).collect()
}

/// The names of a store's assays, with the default one first.
fn assay_names(store: &CountStore) -> Vec<String> {
    let mut names: Vec<String> = store.assay_names().map(String::from).collect();
    names.sort_by_key(|name| Some(&name[..]) != store.default_assay());
    names
}

/// The column that marks the cells which an assay measured.
fn membership_name(assay: &str) -> String {
    format!("{assay}_I")
}

/// The cell columns that go with these assays, each of which has `all` its features or not.
///
/// Their totals and percentages are worked out anew. The first ones stay, as `orig_`, where they may differ.
fn carried_cells(store: &CountStore, assays: &[(&Assay, bool)]) -> Result<Vec<ColumnSource>> {
    let mut columns = all_columns(&store.cells)?;
    // An unprepared store has not switched off any cells yet, and the new one will.
    let is_filtered = store.cells.group.attributes.contains_key("minFeaturesPerCell");
    columns.retain(|column| column.name != "I" || is_filtered);
    for name in store.assay_names().filter(|name| assays.iter().all(|(assay, _)| assay.name != *name)) {
        columns.retain(|column| column.name != membership_name(name));
    }
    for &(assay, all) in assays {
        let sets = feature_sets(&assay.features.read("names")?.values.into_text());
        let patterns = assay.group.attributes.get("percentFeatures");
        for name in cell_column_names(&assay.name) {
            let Some(at) = columns.iter().position(|column| column.name == name) else { continue };
            let pattern = patterns.and_then(|patterns| patterns[&name].as_str());
            let is_usual = pattern.is_none_or(|pattern| sets.iter().any(|set| set.pattern == pattern));
            let old = columns.remove(at);
            let name = format!("orig_{name}");
            if (!all || !is_usual) && columns.iter().all(|column| column.name != name) {
                columns.push(old.renamed(&name));
            }
        }
    }
    Ok(columns)
}

fn carried_features(assay: &Assay) -> Result<Vec<ColumnSource>> {
    let mut columns = all_columns(&assay.features)?;
    columns.retain(|column| column.name != "I" && !FEATURE_COLUMN_NAMES.contains(&&column.name[..]));
    Ok(columns)
}

/// The attributes of an assay that do not follow from its counts.
fn carried_attributes(assay: &Assay) -> Attributes {
    let is_carried = |name: &str| name == "size_factor" || name == group::SOURCE_ATTRIBUTE;
    assay.group.attributes.clone().into_iter().filter(|(name, _)| is_carried(name)).collect()
}

/// Says so if a store holds results, which belong to its own cells and counts.
fn note_results(store: &CountStore) -> Result<()> {
    let names = store.root.names()?;
    if names.iter().any(|name| ["pipeline", "artifacts", results::GROUP].contains(&&name[..])) {
        log::info!("the runs and results of {} are left out, as they belong to its counts", store.root.place());
    }
    Ok(())
}

/// Which rows of a column have no value: those that are marked so, and NaN.
pub(crate) fn missing_rows(column: &Column) -> Vec<bool> {
    let mut missing = column.missing.clone().unwrap_or_else(|| vec![false; column.values.len()]);
    if let Values::Numbers(numbers) = &column.values
        && numbers.data_type().is_float()
    {
        missing.iter_mut().zip(numbers.to_f64()).for_each(|(missing, value)| *missing |= value.is_nan());
    }
    missing
}

/// A column as text, with booleans spelled as in Python, and nothing in its missing rows.
pub(crate) fn as_labels(column: Column) -> Column {
    let (missing, is_flags) = (missing_rows(&column), column.values.data_type() == Some(DataType::Bool));
    let mut labels = column.values.into_text();
    for (label, &missing) in labels.iter_mut().zip(&missing) {
        match &label[..] {
            _ if missing => label.clear(),
            flag if is_flags => *label = if flag == "0" { "False" } else { "True" }.into(),
            _ => {}
        }
    }
    Column { values: Values::Text(labels), missing: Some(missing) }
}
