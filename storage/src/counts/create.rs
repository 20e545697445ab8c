use std::collections::HashSet;

use cytearc_layout::{Policy, Profile};
use serde_json::json;

use super::prepare::{FEATURE_COLUMN_NAMES, FeatureSet, Prepared, cell_column_names};
use super::summaries::write_summaries;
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
    let profile = Profile::resolve(options.profile, draft.store().location())?;
    let request = MatrixRequest { profile, policy: options.policy, ..Default::default() };
    let plan = |assay| PlannedAssay::new(assay, Attributes::new(), request.clone(), &draft, context);
    let planned = assays.into_iter().map(plan).collect::<Result<_>>()?;
    write(draft, cells, None, planned, context)
}

/// Like [`create`], for counts that come from other stores. Each assay keeps the type of its matrix and gets
/// the attributes beside it, and the column `I` of `cells` is kept. Without a `policy`, the layout is the usual
/// one, halved until it fits the budget.
pub fn derive(
    draft: Draft,
    mut cells: Vec<ColumnSource>,
    assays: Vec<(NewAssay, Attributes)>,
    profile: Option<Profile>,
    policy: Option<Policy>,
    context: &Context,
) -> Result<Vec<Written>> {
    let profile = Profile::resolve(profile, draft.store().location())?;
    let plan = |(assay, attributes)| PlannedAssay::derived(assay, attributes, profile, policy, &draft, context);
    let planned = assays.into_iter().map(plan).collect::<Result<_>>()?;
    let active = cells.iter().position(|column| column.name == "I").map(|at| cells.remove(at));
    write(draft, cells, active, planned, context)
}

fn write(
    draft: Draft,
    cells: Vec<ColumnSource>,
    active: Option<ColumnSource>,
    assays: Vec<PlannedAssay>,
    context: &Context,
) -> Result<Vec<Written>> {
    let (written, root) = write_tables(&draft, cells, active, assays, context)?;
    draft.commit(root).map(|()| written)
}

/// Writes all of a store but its root, whose attributes it returns.
pub(super) fn write_tables(
    draft: &Draft,
    cells: Vec<ColumnSource>,
    mut active: Option<ColumnSource>,
    assays: Vec<PlannedAssay>,
    context: &Context,
) -> Result<(Vec<Written>, Attributes)> {
    let place = draft.store().location().to_owned();
    let reserved: Vec<String> = assays.iter().flat_map(|assay| cell_column_names(&assay.name)).collect();
    let mut cells = complete_table(cells, &reserved, &place)?;
    let first = assays.first().ok_or_else(|| Error::invalid(&place, "a store needs at least one assay"))?;
    let (default, compressor) = (first.name.clone(), first.request.profile.for_counts());
    let mut kinds = Attributes::new();
    for assay in &assays {
        if kinds.insert(assay.name.clone(), json!(assay.kind)).is_some() {
            return Err(Error::invalid(&place, format!("'{}' names two assays: choose another", assay.name)));
        }
    }

    let (mut written, mut cell_attributes) = (Vec::new(), Attributes::new());
    for assay in assays {
        let (counts, prepared) = assay.write(draft, &cells[0], context)?;
        if written.is_empty() {
            let filtered;
            (filtered, cell_attributes) = prepared.active_cells(&default)?;
            cells.push(active.take().unwrap_or(filtered));
        }
        cells.extend(prepared.cell_columns);
        written.push(counts);
    }
    write_columns(draft, "cellData", cells[0].rows(), &cells, compressor, context)?;
    draft.write_group("cellData", cell_attributes)?;
    Ok((written, attributes(json!({"assayTypes": kinds, "defaultAssay": default}))))
}

/// An assay that has been checked, and that fits the budget.
pub(super) struct PlannedAssay<'a> {
    name: String,
    kind: String,
    features: Vec<ColumnSource>,
    attributes: Attributes,
    sets: Vec<FeatureSet>,
    matrix: &'a dyn RowSource,
    request: MatrixRequest,
    /// `None` if the counts stay where they are.
    plan: Option<MatrixPlan>,
}

impl<'a> PlannedAssay<'a> {
    fn new(
        assay: NewAssay<'a>,
        attributes: Attributes,
        request: MatrixRequest,
        draft: &Draft,
        context: &Context,
    ) -> Result<Self> {
        let assay = Self::checked(assay, attributes, request, draft)?;
        Ok(Self { plan: Some(MatrixPlan::new(assay.matrix, assay.request.clone(), context)?), ..assay })
    }

    /// An assay of a composite.
    pub fn without_counts(
        assay: NewAssay<'a>,
        attributes: Attributes,
        profile: Profile,
        draft: &Draft,
    ) -> Result<Self> {
        Self::checked(assay, attributes, MatrixRequest { profile, ..Default::default() }, draft)
    }

    fn checked(
        NewAssay { name, kind, features, matrix }: NewAssay<'a>,
        attributes: Attributes,
        request: MatrixRequest,
        draft: &Draft,
    ) -> Result<Self> {
        let place = draft.store().location();
        check_assay_name(&name, place)?;
        let features = complete_table(features, &FEATURE_COLUMN_NAMES.map(String::from), place)?;
        check_ids(matrix, 1, &features[0])?;
        let transposed = is_rna_kind(&kind);
        let sets = if transposed { feature_sets(&features[1].read_all()?.values.into_text()) } else { Vec::new() };
        let feature_sets = sets.iter().map(|set| set.features.clone()).collect();
        let request = MatrixRequest { transposed, feature_sets, ..request };
        Ok(Self { name, kind, features, attributes, sets, matrix, request, plan: None })
    }

    pub fn derived(
        assay: NewAssay<'a>,
        attributes: Attributes,
        profile: Profile,
        policy: Option<Policy>,
        draft: &Draft,
        context: &Context,
    ) -> Result<Self> {
        let (fit, policy, data_type) = (policy.is_none(), policy.unwrap_or_default(), Some(assay.matrix.data_type()));
        let request = MatrixRequest { profile, policy, fit, data_type, ..Default::default() };
        Self::new(assay, attributes, request, draft, context)
    }

    /// Writes all of it but its columns of the cell table.
    pub fn write(self, draft: &Draft, cell_ids: &ColumnSource, context: &Context) -> Result<(Written, Prepared)> {
        let Self { name, mut features, mut attributes, sets, matrix, request, plan, .. } = self;
        check_ids(matrix, 0, cell_ids)?;
        let (is_rna, compressor) = (request.transposed, request.profile.for_counts());
        let counts = match plan {
            Some(plan) => write_matrices(draft, &name, matrix, plan, context)?,
            None => write_summaries(draft, &name, matrix, &request, context)?,
        };
        let prepared = Prepared::new(draft, &name, &sets, &features[0].read_all()?.values.into_text())?;
        attributes.extend(prepared.attributes(&counts.fingerprint, cell_ids, &features[0])?);
        attributes.insert(LAYOUT_ATTRIBUTE.into(), counts.layout.record());
        if is_rna {
            attributes.entry("size_factor").or_insert(json!(1000));
        }

        let (table, rows) = (format!("{name}/featureData"), counts.layout.shape[1]);
        features.extend(prepared.feature_columns.clone());
        features.push(ColumnSource::from_values("I", Values::Numbers(Numbers::from_bools(&vec![true; rows]))));
        write_columns(draft, &table, rows, &features, compressor, context)?;
        draft.write_group(&table, Attributes::new())?;
        draft.write_group(&name, attributes)?;
        Ok((counts, prepared))
    }
}

pub(super) fn check_assay_name(name: &str, place: &str) -> Result<()> {
    if !is_node_name(name) || name.starts_with('.') || RESERVED_ASSAY_NAMES.contains(&name) {
        return Err(Error::invalid(place, format!("'{name}' cannot name an assay: choose another")));
    }
    Ok(())
}

fn check_ids(matrix: &dyn RowSource, axis: usize, ids: &ColumnSource) -> Result<()> {
    if matrix.shape()[axis] != ids.rows() {
        let what = ["cell", "feature"][axis];
        let problem = format!("its shape is {:?}, but there are {} {what} ids", matrix.shape(), ids.rows());
        return Err(Error::invalid(matrix.place(), problem));
    }
    Ok(())
}

/// Puts `ids` and `names` first, and gives every other column a name that is free.
fn complete_table(mut columns: Vec<ColumnSource>, reserved: &[String], place: &str) -> Result<Vec<ColumnSource>> {
    let mut take =
        |name: &str| columns.iter().position(|column| column.name == name).map(|at| columns.remove(at).as_text());
    let ids = take("ids").ok_or_else(|| Error::invalid(place, "each table needs a column 'ids'"))?;
    let names = take("names").unwrap_or_else(|| ids.renamed("names"));
    free_names(&mut columns, reserved);
    Ok([ids, names].into_iter().chain(columns).collect())
}

/// Renames the columns whose names cannot be stored, repeat, or are the store's own.
pub(super) fn free_names(columns: &mut [ColumnSource], reserved: &[String]) {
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
}
