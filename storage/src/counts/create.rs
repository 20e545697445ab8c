use std::collections::HashSet;

use cytearc_layout::{Policy, Profile};
use serde_json::json;

use super::prepare::{FEATURE_COLUMN_NAMES, Prepared, cell_column_names};
use super::{
    LAYOUT_ATTRIBUTE, MatrixPlan, MatrixRequest, RowSource, Written, feature_sets, is_rna_kind, write_matrices,
};
use crate::table::{ColumnSource, MASK_PREFIX, is_node_name, write_columns};
use crate::zarr::{Attributes, attributes};
use crate::{Context, Draft, Error, Numbers, Result, Values};

const RESERVED_ASSAY_NAMES: [&str; 8] =
    ["artifacts", "cellData", crate::results::GROUP, "matrices", "obsm", "pipeline", "plots", "summary"];

/// One matrix of a new store.
pub struct NewAssay<'a> {
    /// Its name, such as `RNA`.
    pub name: String,
    /// Its CyteArc type, such as `RNA`, `ATAC`, `ADT` or `Assay`. RNA-class assays get both orientations.
    pub kind: String,
    /// Its feature table. It needs a column `ids` of distinct text; `names` defaults to that.
    pub features: Vec<ColumnSource>,
    /// Its counts.
    pub matrix: &'a dyn RowSource,
}

/// How a count store is written.
#[derive(Debug, Clone, Copy, Default)]
pub struct WriteOptions {
    /// The compression. By default `CYTEARC_ZARR_PROFILE` decides, and then the store's location.
    pub profile: Option<Profile>,
    /// The chunk and shard sizes.
    pub policy: Policy,
}

/// Writes and commits a prepared count store. The first assay is its default.
///
/// `cells` needs a column `ids` of distinct text; `names` defaults to that. A column whose name cannot be
/// stored, or is one that preparation writes, is kept under another, with a warning.
pub fn create(
    draft: Draft,
    cells: Vec<ColumnSource>,
    assays: Vec<NewAssay>,
    options: &WriteOptions,
    context: &Context,
) -> Result<Vec<Written>> {
    let place = draft.store().location().to_owned();
    let profile = Profile::resolve(options.profile, &place)?;
    let reserved: Vec<String> = assays.iter().flat_map(|assay| cell_column_names(&assay.name)).collect();
    let mut cells = complete_table(cells, &reserved, &place)?;
    let default =
        assays.first().ok_or_else(|| Error::invalid(&place, "a store needs at least one assay"))?.name.clone();

    let (mut planned, mut kinds) = (Vec::new(), Attributes::new());
    for NewAssay { name, kind, features, matrix } in assays {
        if !is_node_name(&name) || RESERVED_ASSAY_NAMES.contains(&name.as_str()) || kinds.contains_key(&name) {
            return Err(Error::invalid(&place, format!("'{name}' cannot name an assay, or names two: choose another")));
        }
        let features = complete_table(features, &FEATURE_COLUMN_NAMES.map(String::from), &place)?;
        let tables = [cells[0].rows(), features[0].rows()];
        if matrix.shape() != tables {
            let problem = format!("its shape is {:?}, but there are {tables:?} cell and feature ids", matrix.shape());
            return Err(Error::invalid(matrix.place(), problem));
        }
        let transposed = is_rna_kind(&kind);
        let sets = if transposed { feature_sets(&features[1].read_all()?.values.into_text()) } else { Vec::new() };
        let feature_sets = sets.iter().map(|set| set.features.clone()).collect();
        let request = MatrixRequest { transposed, profile, policy: options.policy, feature_sets, ..Default::default() };
        kinds.insert(name.clone(), json!(kind));
        planned.push((name, features, sets, matrix, MatrixPlan::new(matrix, request, context)?));
    }

    let (mut written, mut cell_attributes) = (Vec::new(), Attributes::new());
    for (name, mut features, sets, matrix, plan) in planned {
        let is_rna = plan.request.transposed;
        let counts = write_matrices(&draft, &name, matrix, plan, context)?;
        let prepared = Prepared::new(&draft, &name, &sets, &features[0].read_all()?.values.into_text())?;
        let mut assay = prepared.attributes(&counts.fingerprint, &cells[0], &features[0])?;
        assay.insert(LAYOUT_ATTRIBUTE.into(), counts.layout.record());
        assay.extend(is_rna.then(|| ("size_factor".into(), json!(1000))));
        if name == default {
            let active;
            (active, cell_attributes) = prepared.active_cells(&name)?;
            cells.push(active);
        }
        cells.extend(prepared.cell_columns);

        let (table, rows) = (format!("{name}/featureData"), counts.layout.shape[1]);
        features.extend(prepared.feature_columns);
        features.push(ColumnSource::from_values("I", Values::Numbers(Numbers::from_bools(&vec![true; rows]))));
        write_columns(&draft, &table, rows, &features, profile.for_counts(), context)?;
        draft.write_group(&table, Attributes::new())?;
        draft.write_group(&name, assay)?;
        written.push(counts);
    }
    write_columns(&draft, "cellData", cells[0].rows(), &cells, profile.for_counts(), context)?;
    draft.write_group("cellData", cell_attributes)?;
    draft.commit(attributes(json!({"assayTypes": kinds, "defaultAssay": default})))?;
    Ok(written)
}

/// Puts `ids` and `names` first, and gives every other column a name that is free.
fn complete_table(mut columns: Vec<ColumnSource>, reserved: &[String], place: &str) -> Result<Vec<ColumnSource>> {
    let mut take =
        |name: &str| columns.iter().position(|column| column.name == name).map(|at| columns.remove(at).as_text());
    let ids = take("ids").ok_or_else(|| Error::invalid(place, "each table needs a column 'ids'"))?;
    let names = take("names").unwrap_or_else(|| ids.renamed("names"));

    // macOS would put two names that differ only in case in one folder.
    let key = |name: &str| if cfg!(target_os = "macos") { name.to_lowercase() } else { name.to_owned() };
    let mut taken: HashSet<String> =
        reserved.iter().map(String::as_str).chain(["ids", "names", "I"]).map(key).collect();
    let is_legal = |name: &str| is_node_name(name) && !name.starts_with(MASK_PREFIX);
    let keeps: Vec<bool> =
        columns.iter().map(|column| is_legal(&column.name) && taken.insert(key(&column.name))).collect();
    for (column, _) in columns.iter_mut().zip(keeps).filter(|(_, keeps)| !keeps) {
        let cleaned = column.name[..column.name.floor_char_boundary(200)].replace(['/', '\\', '\0'], "_");
        let stem = if cleaned != column.name && is_legal(&cleaned) { cleaned } else { format!("orig_{cleaned}") };
        let mut candidates = (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}_{number}") });
        let name = candidates.find(|name| taken.insert(key(name))).expect("the candidates do not end");
        log::warn!("the column '{}' is stored as '{name}'", column.name);
        column.name = name;
    }
    Ok([ids, names].into_iter().chain(columns).collect())
}
