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
        let (mut all, mut start) = (None::<Self>, 0);
        for dataset in &collection.datasets {
            let FrameColumn { source, categories, .. } = dataset.obs()?.column(name)?;
            let mut part = source.read_all()?;
            let mut known = all.as_mut().and_then(|all| all.categories.take()).unwrap_or_default();
            let was_categorical = all.as_ref().map(|_| !known.is_empty());
            if let Some(categories) = &categories {
                part.values = recode(dataset, &part.values, categories.clone().into_text(), &mut known)?;
            }
            let blank = || Values::blank(part.values.data_type(), collection.shape()[0]);
            let all = all.get_or_insert_with(|| Self { column: blank().into(), categories: None });
            if all.column.values.data_type() != part.values.data_type()
                || was_categorical == Some(true) && categories.is_none()
            {
                let problem = format!("its column '{name}' is of another type than in the datasets before it");
                return Err(Error::invalid(dataset.group.place(), format!("{problem}: make the collection again")));
            }
            all.categories = categories.map(|_| known);
            all.column.values.copy_from(&part.values, 0..part.values.len(), start);
            if let Some(missing) = &part.missing {
                let flags = all.column.missing.get_or_insert_with(|| vec![false; collection.shape()[0]]);
                flags[start..start + missing.len()].copy_from_slice(missing);
            }
            start += part.values.len();
        }
        Ok(all.expect("a collection has a dataset"))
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
