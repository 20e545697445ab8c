//! AnnData's tables.

use std::collections::HashSet;
use std::sync::Arc;

use cytearc_storage::io::join;
use cytearc_storage::table::{Column, ColumnSource, bands};
use cytearc_storage::zarr::attributes;
use cytearc_storage::{DataType, Element, Error, Numbers, Result, Values, with_element};
use serde_json::{Value, json};

use super::Frame;
use super::levels::{LevelKeeper, Levels};
use crate::tree::{Dataset, Holds, Item, Tree};

/// The columns that may hold gene symbols, best first.
const NAME_COLUMNS: [&str; 6] = ["gene_symbol", "gene_symbols", "gene_name", "feature_name", "gene_short_name", "name"];

pub(super) fn plain_column(name: &str, dataset: Arc<dyn Dataset>) -> ColumnSource {
    ColumnSource::new(name, dataset.rows(), move |rows| dataset.read(rows).map(Column::from))
}

/// The name for a file's column. `ids` and `names` mean something else in a store.
pub(super) fn stored_name(name: &str) -> String {
    if !matches!(name, "ids" | "names") {
        return name.into();
    }
    log::warn!("the column '{name}' is stored as 'orig_{name}'");
    format!("orig_{name}")
}

/// Adds `names` to a feature table, from the first text column among `preferred` and the usual ones.
pub(crate) fn add_names(features: &mut Vec<ColumnSource>, preferred: &[&str]) -> Result<()> {
    for name in preferred.iter().chain(&NAME_COLUMNS) {
        let Some(column) = features.iter().find(|column| column.name.eq_ignore_ascii_case(name)) else { continue };
        if column.read(0..0)?.values.data_type().is_none() {
            features.push(column.renamed("names"));
            break;
        }
    }
    Ok(())
}

fn text_list(value: Option<&Value>) -> Vec<String> {
    match value {
        Some(Value::String(one)) => vec![one.clone()],
        Some(Value::Array(many)) => many.iter().filter_map(|name| name.as_str().map(String::from)).collect(),
        _ => Vec::new(),
    }
}

/// The table at `path`: its index as `ids`, then all its columns, named for a store.
pub(super) fn read(tree: &dyn Tree, path: &str, keeper: &mut LevelKeeper) -> Result<Vec<ColumnSource>> {
    read_frame(tree, path, keeper).map(for_store)
}

pub(super) fn for_store(Frame { mut columns, .. }: Frame) -> Vec<ColumnSource> {
    columns[1..].iter_mut().for_each(|column| column.name = stored_name(&column.name));
    columns
}

/// The table at `path`, with its own names.
pub(crate) fn read_frame(tree: &dyn Tree, path: &str, keeper: &mut LevelKeeper) -> Result<Frame> {
    if let Some(Item::Records(fields)) = tree.item(path)? {
        return read_records(tree, path, &fields, keeper).map(Frame::new);
    }
    let found = tree.attributes(path)?;
    let children = tree.children(path)?;
    let Some(index) = text_list(found.get("_index")).pop() else {
        return Err(Error::damaged(tree.place(path), "it is not a table, as it names no index"));
    };
    let ids = column(tree, &join(path, &index), "ids", keeper)?;
    let ids =
        ids.ok_or_else(|| Error::damaged(tree.place(path), format!("its index '{index}' is missing or not a column")))?;
    let mut names = text_list(found.get("column-order"));
    let listed: HashSet<&str> =
        names.iter().filter_map(|name| name.split('/').next()).chain([&index[..], "__categories"]).collect();
    names.extend(children.into_iter().filter(|child| !listed.contains(&child[..])).collect::<Vec<_>>());

    let mut columns = vec![ids];
    for name in names {
        match column(tree, &join(path, &name), &name, keeper)? {
            Some(column) if column.rows() == columns[0].rows() => columns.push(column),
            Some(column) => {
                let problem =
                    format!("the column '{name}' has {} rows, and the index {}", column.rows(), columns[0].rows());
                return Err(Error::damaged(tree.place(path), problem));
            }
            None => leave_out(&tree.place(&join(path, &name))),
        }
    }
    Ok(Frame { index_name: index, columns })
}

fn leave_out(place: &str) {
    log::warn!("left out {place}: it is not a column of numbers or text");
}

fn is_column(dataset: &Arc<dyn Dataset>) -> bool {
    dataset.shape().len() == 1 && dataset.holds() != Holds::Other
}

/// A table from before anndata 0.7. Its first field is the index.
fn read_records(tree: &dyn Tree, path: &str, fields: &[String], keeper: &mut LevelKeeper) -> Result<Vec<ColumnSource>> {
    let no_index = || Error::damaged(tree.place(path), "its first field is not an index");
    let (index, fields) = fields.split_first().ok_or_else(no_index)?;
    let ids = tree.find_dataset(&join(path, index))?.filter(is_column).ok_or_else(no_index)?;
    let mut columns = vec![plain_column("ids", ids)];
    for field in fields {
        let dataset = tree.dataset(&join(path, field))?;
        if !is_column(&dataset) {
            leave_out(dataset.place());
            continue;
        }
        columns.push(match old_levels(tree, path, field, &*dataset)? {
            Some(levels) => {
                let levels = keeper.keep(&plain_column(field, levels), dataset.place())?;
                categorical(field, dataset, levels, false)
            }
            None => plain_column(field, dataset),
        });
    }
    Ok(columns)
}

/// The levels of a field of `table`, if it holds codes.
fn old_levels(tree: &dyn Tree, table: &str, field: &str, codes: &dyn Dataset) -> Result<Option<Arc<dyn Dataset>>> {
    let groups: &[&str] = if table == "raw.var" { &["raw.cat", "uns"] } else { &["uns"] };
    for group in groups.iter().filter(|_| codes.data_type().is_ok_and(DataType::is_signed)) {
        let Some(levels) = tree.find_dataset(&format!("{group}/{field}_categories"))?.filter(is_column) else {
            continue;
        };
        // Both tables share these names, so the levels may belong to the other's column.
        for rows in bands(codes.rows()) {
            if codes.read_integers(rows)?.iter().any(|code| !(-1..levels.rows() as i64).contains(code)) {
                return Ok(None);
            }
        }
        return Ok(Some(levels));
    }
    Ok(None)
}

fn column(tree: &dyn Tree, path: &str, name: &str, keeper: &mut LevelKeeper) -> Result<Option<ColumnSource>> {
    if let Some(Item::Dataset(dataset)) = tree.item(path)? {
        // anndata 0.7 keeps a categorical's codes as the column, and its levels in a group beside it.
        let (table, own) = path.rsplit_once('/').unwrap_or(("", path));
        let levels = format!("{table}/__categories/{own}");
        return match tree.find_dataset(&levels)?.filter(is_column) {
            _ if !is_column(&dataset) => Ok(None),
            Some(found) => {
                let kept = keeper.keep(&plain_column(name, found), dataset.place())?;
                Ok(Some(categorical(name, dataset, kept, is_ordered(tree, &levels)?)))
            }
            None => Ok(Some(plain_column(name, dataset))),
        };
    }
    let part = |name: &str| Ok::<_, Error>(tree.find_dataset(&join(path, name))?.filter(is_column));
    if let (Some(values), Some(mask)) = (part("values")?, part("mask")?) {
        return Ok(Some(ColumnSource::new(name, values.rows(), move |rows| {
            let missing: Vec<bool> = mask.read_integers(rows.clone())?.iter().map(|&flag| flag != 0).collect();
            let values = values.read(rows)?;
            Ok(if missing.contains(&true) {
                let rows: Vec<_> = (0..missing.len()).map(|row| (!missing[row]).then_some(row)).collect();
                with_missing(values.take(rows.iter().copied()), &rows)
            } else {
                Column { values, missing: Some(missing) }
            })
        })));
    }
    let (Some(codes), Some(levels)) = (part("codes")?, column(tree, &join(path, "categories"), name, keeper)?) else {
        return Ok(None);
    };
    Ok(Some(categorical(name, codes, keeper.keep(&levels, &tree.place(path))?, is_ordered(tree, path)?)))
}

fn is_ordered(tree: &dyn Tree, path: &str) -> Result<bool> {
    Ok(tree.attributes(path)?.get("ordered").is_some_and(|ordered| *ordered == true || *ordered == 1))
}

/// A categorical, which a store keeps as its values.
fn categorical(name: &str, codes: Arc<dyn Dataset>, levels: Levels, ordered: bool) -> ColumnSource {
    let listed = levels.listed().map(|levels| match levels {
        Values::Text(text) => json!(text),
        Values::Numbers(numbers) if numbers.data_type() == DataType::Bool => {
            numbers.to_i64().iter().map(|&flag| flag != 0).collect()
        }
        Values::Numbers(numbers) if numbers.data_type().is_float() => json!(numbers.to_f64()),
        Values::Numbers(numbers) => json!(numbers.to_i64()),
    });
    let mut column = ColumnSource::new(name, codes.rows(), move |rows| {
        let found = codes.read_integers(rows.clone())?;
        if let Some(at) = found.iter().position(|&code| code >= levels.len() as i64) {
            return Err(Error::damaged(
                codes.place(),
                format!("row {} has code {} of {} categories", rows.start + at, found[at], levels.len()),
            ));
        }
        let codes: Vec<_> = found.into_iter().map(|code| usize::try_from(code).ok()).collect();
        Ok(with_missing(levels.take(&codes)?, &codes))
    });
    column.attributes =
        listed.map(|levels| attributes(json!({"levels": levels, "ordered": ordered}))).unwrap_or_default();
    column
}

/// The column of values that were `picked` from `rows`, where `None` is a missing row.
pub(crate) fn with_missing(mut picked: Values, rows: &[Option<usize>]) -> Column {
    if let Values::Numbers(numbers) = &mut picked
        && numbers.data_type().is_float()
    {
        blank_with_nan(numbers, rows);
    }
    Column { values: picked, missing: Some(rows.iter().map(Option::is_none).collect()) }
}

fn blank_with_nan(numbers: &mut Numbers, rows: &[Option<usize>]) {
    // All bits but the sign make a quiet NaN of any width.
    let nan = u64::MAX >> (65 - 8 * numbers.data_type().size());
    with_element!(numbers.data_type(), T => {
        for (value, _) in numbers.as_mut_slice::<T>().iter_mut().zip(rows).filter(|(_, row)| row.is_none()) {
            *value = T::from_pattern(nan);
        }
    });
}
