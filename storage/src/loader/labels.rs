//! The labels of a source's cells.

use std::collections::HashMap;

use crate::collection::{Collection, Dataset, FrameColumn};
use crate::counts::CountStore;
use crate::table::Column;
use crate::zarr::Group;
use crate::{Context, Error, Result, Values};

/// A column of `obs` over all cells, for [`Output::obs`](super::Output::obs).
#[derive(Debug, Clone, PartialEq)]
pub struct Labels {
    /// Its values or, if it has categories, their `i32` codes, with -1 for a missing row.
    pub column: Column,
    /// The categories of all datasets, as text, in the order in which they are first listed.
    pub categories: Option<Vec<String>>,
}

impl Labels {
    /// Reads a column of the collection or the count store in `root`.
    pub fn read(root: &Group, name: &str, context: &Context) -> Result<Self> {
        if !Collection::is_in(root) {
            return Ok(Self { column: CountStore::new(root.clone(), context)?.cells.read(name)?, categories: None });
        }
        let collection = Collection::from_root(root.clone())?;
        let (cells, mut known, mut parts) = (collection.shape()[0], Vec::new(), Vec::new());
        for dataset in &collection.datasets {
            let FrameColumn { source, categories, .. } = dataset.obs()?.column(name)?;
            let (mut part, has_categories) = (source.read_all()?, categories.is_some());
            if let Some(categories) = categories {
                part.values = recode(dataset, &part.values, categories.into_text(), &mut known)?;
            }
            parts.push(((part.values.data_type(), has_categories), part));
        }
        let kind @ (data_type, has_categories) = parts[0].0;
        if parts.iter().any(|part| part.0 != kind) {
            let problem = format!("its datasets differ in the type of '{name}': make a new collection of this one");
            return Err(Error::invalid(root.place(), problem));
        }
        let (mut column, mut start) = (Column::from(Values::blank(data_type, cells)), 0);
        for (_, Column { values, missing }) in parts {
            column.values.copy_from(&values, 0..values.len(), start);
            if let Some(missing) = missing {
                column.missing.get_or_insert_with(|| vec![false; cells])[start..][..missing.len()]
                    .copy_from_slice(&missing);
            }
            start += values.len();
        }
        Ok(Self { column, categories: has_categories.then_some(known) })
    }
}

/// A dataset's codes as places in `known`, which gains its new categories.
fn recode(dataset: &Dataset, codes: &Values, categories: Vec<String>, known: &mut Vec<String>) -> Result<Values> {
    let mut places: HashMap<String, i32> = known.iter().cloned().zip(0..).collect();
    let mut place = |name: String| {
        *places.entry(name).or_insert_with_key(|name| {
            known.push(name.clone());
            known.len() as i32 - 1
        })
    };
    let own: Vec<i32> = categories.into_iter().map(&mut place).collect();
    let recoded = match codes {
        Values::Numbers(codes) => codes
            .to_i64()
            .into_iter()
            .map(|code| if code < 0 { Some(-1) } else { own.get(code as usize).copied() })
            .collect(),
        Values::Text(_) => None,
    };
    let recoded: Vec<i32> = recoded.ok_or_else(|| Error::damaged(dataset.group.place(), "a label has no category"))?;
    Ok(recoded.into())
}
