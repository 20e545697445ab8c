//! Columns and assays added to a store that exists. Its counts, and so its identity, stay as they are.

use std::fs;
use std::path::Path;

use cytearc_layout::{Policy, Profile};
use serde_json::{Value, json};

use super::create::{PlannedAssay, check_assay_name, free_names};
use super::store::KINDS;
use super::{CountStore, FEATURE_COLUMN_NAMES, NewAssay, Written, cell_column_names};
use crate::access::limit_access;
use crate::io::local_path;
use crate::table::{ColumnSource, MASK_PREFIX, Table, write_columns};
use crate::zarr::{Attributes, Group, METADATA, stamp};
use crate::{Context, Draft, Error, Result, Staged, choices};

/// Adds `columns`, all or none, to the cells of the local `store` or to the features of an `assay`, and returns
/// their names. One whose name the store uses itself gets another. Only `overwrite` replaces a column.
pub fn add_columns(
    store: &CountStore,
    assay: Option<&str>,
    mut columns: Vec<ColumnSource>,
    overwrite: bool,
    profile: Option<Profile>,
    context: &Context,
) -> Result<Vec<String>> {
    let of_cells = |assay: &str| cell_column_names(assay).into_iter().chain([format!("{assay}_I")]);
    let (table, reserved): (_, Vec<String>) = match assay {
        Some(_) => (store.assay(assay)?.features, FEATURE_COLUMN_NAMES.map(String::from).into()),
        None => (store.cells.clone(), store.assay_names().flat_map(of_cells).collect()),
    };
    free_names(&mut columns, &reserved);
    let (draft, attributes) = table_with(&table, &columns, overwrite, profile, context)?;
    // Readers trust a consolidated list of the members, which would lack these.
    let document = store.root.store().get(METADATA)?.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    if document.is_some_and(|document| document["consolidated_metadata"].is_object()) {
        log::info!("the consolidated metadata of {} is removed, as it is out of date", store.root.place());
        replace_root(&store.root, Group::open_root(store.root.store().clone())?.attributes)?;
    }
    draft.commit(attributes)?;
    Ok(columns.into_iter().map(|column| column.name).collect())
}

/// A copy of `table` with more columns, which replaces it when it is committed with these attributes.
fn table_with(
    table: &Table,
    columns: &[ColumnSource],
    overwrite: bool,
    profile: Option<Profile>,
    context: &Context,
) -> Result<(Draft, Attributes)> {
    let place = table.group.place();
    let draft = Draft::create(local_path(Path::new(&place))?, true, context)?;
    // It is opened again under the claim, so that another writer's columns are not lost.
    let old = Group::open_path(&place, context)?;
    let is_new = |name: &str| columns.iter().any(|column| column.name == name);
    let listing = old.store().list("")?;
    let clashes: Vec<_> = listing.folders.iter().filter(|name| is_new(name)).collect();
    if !overwrite && !clashes.is_empty() {
        let problem = format!("it already has {}: give a --prefix, or pass --overwrite", choices(clashes));
        return Err(Error::invalid(place, problem));
    }
    write_columns(&draft, "", table.rows(), columns, Profile::resolve(profile, &place)?.for_counts(), context)?;
    let mut copy = |key: String| draft.copy_object(&**old.store(), &key);
    for name in listing.folders.iter().filter(|name| !is_new(name.strip_prefix(MASK_PREFIX).unwrap_or(name))) {
        old.store().walk(name, &mut copy)?;
    }
    listing.objects.into_iter().filter(|name| name != METADATA && !name.starts_with(".cytearc-")).try_for_each(copy)?;
    table.group.store().check_unchanged()?;
    Ok((draft, old.attributes))
}

/// Adds a prepared assay with these attributes to the local `store`, and `cells` to its cell table.
///
/// The attribute `replaces` marks the assays that may be replaced. Without a `policy` the layout fits the budget.
pub fn add_assay(
    store: &CountStore,
    (assay, attributes): (NewAssay, Attributes),
    mut cells: Vec<ColumnSource>,
    replaces: Option<&str>,
    profile: Option<Profile>,
    policy: Option<Policy>,
    context: &Context,
) -> Result<Written> {
    let (place, name, kind) = (store.root.place(), assay.name.clone(), assay.kind.clone());
    check_assay_name(&name, &place)?;
    let folder = local_path(Path::new(&place))?;
    let target = folder.join(&name);
    let staged = Staged::new(&target, replaces.is_some(), context)?;
    let old = store.root.find_group(&name)?;
    let may_go = old.is_some_and(|old| replaces.is_some_and(|mark| old.attributes.contains_key(mark)));
    if target.exists() && !may_go || KINDS.contains(&&name[..]) && name != kind {
        return Err(Error::invalid(place, format!("the name '{name}' belongs to other data: choose another")));
    }
    let draft = Draft::create(staged.path(), false, context)?;
    staged.limit_access_to(folder)?;
    let planned =
        PlannedAssay::derived(assay, attributes, Profile::resolve(profile, &place)?, policy, &draft, context)?;
    let (written, prepared) = planned.write(&draft, &store.cells.column("ids")?, context)?;
    draft.store().flush(&name)?;

    // The assay comes last, so it is never seen without its columns.
    cells.extend(prepared.cell_columns);
    let (table, attributes) = table_with(&store.cells, &cells, replaces.is_some(), profile, context)?;
    let mut root = Group::open_root(store.root.store().clone())?.attributes;
    root.extend(store.default_assay().map(|default| ("defaultAssay".into(), json!(default))));
    if let Some(kinds) = root.entry("assayTypes").or_insert(json!({})).as_object_mut() {
        kinds.insert(name.clone(), json!(kind));
    }
    let made = staged.path().join(&name);
    limit_access(folder, &made).map_err(|error| Error::io("set the mode of", &place, error))?;
    table.commit(attributes)?;
    replace_root(&store.root, root)?;
    staged.publish(&made).map(|()| written)
}

/// Gives the root of a local store other attributes. A store may be kept private by its files, so the mode stays.
pub(super) fn replace_root(root: &Group, attributes: Attributes) -> Result<()> {
    let place = root.place();
    let file = local_path(Path::new(&place))?.join(METADATA);
    let mode = fs::metadata(&file).map_err(|error| Error::io("open", &place, error))?.permissions();
    root.store().publish(METADATA, stamp::seal(json!({"zarr_format": 3, "node_type": "group"}), attributes), true)?;
    // File systems without modes may refuse to set one.
    let _ = fs::set_permissions(file, mode);
    Ok(())
}
