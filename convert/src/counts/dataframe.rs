//! AnnData's tables.

use std::sync::Arc;

use cytearc_storage::io::join;
use cytearc_storage::table::{Column, ColumnSource};
use cytearc_storage::zarr::attributes;
use cytearc_storage::{DataType, Element, Error, Numbers, Result, Values, with_element};
use serde_json::{Value, json};

use crate::tree::{Dataset, Holds, Item, Tree};

/// CyteArc lists a categorical's levels only up to this many.
const MAX_LEVELS: usize = 10_000;

pub(super) fn plain_column(name: &str, dataset: Arc<dyn Dataset>) -> ColumnSource {
    ColumnSource::new(name, dataset.rows(), move |rows| dataset.read(rows).map(Column::from))
}

fn text_list(value: Option<&Value>) -> Vec<String> {
    match value {
        Some(Value::String(one)) => vec![one.clone()],
        Some(Value::Array(many)) => many.iter().filter_map(|name| name.as_str().map(String::from)).collect(),
        _ => Vec::new(),
    }
}

/// The table at `path`: its index as `ids`, then all its columns.
pub(super) fn read(tree: &dyn Tree, path: &str) -> Result<Vec<ColumnSource>> {
    let found = tree.attributes(path)?;
    let children = tree.children(path)?;
    let index = text_list(found.get("_index")).pop();
    let Some(index) = index else {
        return Err(Error::invalid(
            tree.place(path),
            "it is in the layout of anndata 0.6 or older: read and write it with a current anndata",
        ));
    };
    let ids = column(tree, &join(path, &index), "ids")?;
    let ids =
        ids.ok_or_else(|| Error::damaged(tree.place(path), format!("its index '{index}' is missing or not a column")))?;
    let mut names = text_list(found.get("column-order"));
    let is_listed = |child: &String| {
        *child == index || child == "__categories" || names.iter().any(|name| name.split('/').next() == Some(child))
    };
    names.extend(children.into_iter().filter(|child| !is_listed(child)).collect::<Vec<_>>());

    let mut columns = vec![ids];
    for name in names {
        // These two mean something else in a store.
        let stored = if matches!(&name[..], "ids" | "names") { format!("orig_{name}") } else { name.clone() };
        match column(tree, &join(path, &name), &stored)? {
            Some(column) if column.rows() == columns[0].rows() => {
                if stored != name {
                    log::warn!("the column '{name}' is stored as '{stored}'");
                }
                columns.push(column);
            }
            Some(column) => {
                let problem =
                    format!("the column '{name}' has {} rows, and the index {}", column.rows(), columns[0].rows());
                return Err(Error::damaged(tree.place(path), problem));
            }
            None => log::warn!("left out {}: it is not a column of numbers or text", tree.place(&join(path, &name))),
        }
    }
    Ok(columns)
}

fn column(tree: &dyn Tree, path: &str, name: &str) -> Result<Option<ColumnSource>> {
    let is_column = |dataset: &Arc<dyn Dataset>| dataset.shape().len() == 1 && dataset.holds() != Holds::Other;
    if let Some(Item::Dataset(dataset)) = tree.item(path)? {
        // anndata 0.7 keeps a categorical's codes as the column, and its levels in a group beside it.
        let (table, own) = path.rsplit_once('/').unwrap_or(("", path));
        let levels = format!("{table}/__categories/{own}");
        return match tree.find_dataset(&levels)?.filter(is_column) {
            _ if !is_column(&dataset) => Ok(None),
            Some(found) => {
                Ok(Some(categorical(name, dataset, found.read(0..found.rows())?, is_ordered(tree, &levels)?)))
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
                pick(&values, (0..missing.len()).map(|row| (!missing[row]).then_some(row)).collect())
            } else {
                Column { values, missing: Some(missing) }
            })
        })));
    }
    let (Some(codes), Some(levels)) = (part("codes")?, column(tree, &join(path, "categories"), name)?) else {
        return Ok(None);
    };
    Ok(Some(categorical(name, codes, levels.read_all()?.values, is_ordered(tree, path)?)))
}

fn is_ordered(tree: &dyn Tree, path: &str) -> Result<bool> {
    Ok(tree.attributes(path)?.get("ordered").is_some_and(|ordered| *ordered == true || *ordered == 1))
}

/// A categorical, which a store keeps as its values.
fn categorical(name: &str, codes: Arc<dyn Dataset>, levels: Values, ordered: bool) -> ColumnSource {
    let listed = (levels.len() <= MAX_LEVELS).then(|| match &levels {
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
        Ok(pick(&levels, found.into_iter().map(|code| usize::try_from(code).ok()).collect()))
    });
    column.attributes =
        listed.map(|levels| attributes(json!({"levels": levels, "ordered": ordered}))).unwrap_or_default();
    column
}

/// The values at `rows`, where `None` is a missing row.
fn pick(values: &Values, rows: Vec<Option<usize>>) -> Column {
    let mut picked = values.take(rows.iter().copied());
    if let Values::Numbers(numbers) = &mut picked
        && numbers.data_type().is_float()
    {
        blank_with_nan(numbers, &rows);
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
