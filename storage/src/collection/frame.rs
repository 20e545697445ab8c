//! A dataset's tables, in the encodings that anndata writes today.

use std::ops::Range;

use crate::table::{Column, ColumnSource};
use crate::zarr::{Array, Group, Node};
use crate::{Error, Result, Values, choices};

/// The `obs` or the `var` of a dataset.
pub struct Frame {
    group: Group,
    rows: usize,
}

/// A column of a [`Frame`].
#[derive(Clone)]
pub struct FrameColumn {
    /// Its values or, if it has categories, their signed codes, with -1 for a missing row. Codes are not checked.
    pub source: ColumnSource,
    /// Its categories. Other writers may give each dataset different ones.
    pub categories: Option<Values>,
    /// Whether the categories are ordered.
    pub ordered: bool,
}

impl Frame {
    pub(super) fn open(group: Group, rows: usize) -> Result<Self> {
        match group.attributes.get("_index") {
            Some(index) if index.is_string() => Ok(Self { group, rows }),
            _ => Err(Error::damaged(group.place(), "it is not a table, as it names no index")),
        }
    }

    /// The names of its columns, in order, without the index.
    pub fn names(&self) -> Vec<String> {
        let listed = self.group.attributes.get("column-order");
        listed.and_then(|names| serde_json::from_value(names.clone()).ok()).unwrap_or_default()
    }

    /// The name of its index, which is `_index` if it has none of its own.
    pub fn index_name(&self) -> &str {
        self.group.attributes["_index"].as_str().unwrap_or_default()
    }

    /// The names of its rows.
    pub fn index(&self) -> Result<ColumnSource> {
        Ok(self.column(self.index_name())?.source)
    }

    /// Opens a column for reading in parts.
    pub fn column(&self, name: &str) -> Result<FrameColumn> {
        let Some(node) = self.group.child(name)? else {
            let problem = format!("it has no column '{name}': choose from {}", choices(self.names()));
            return Err(Error::invalid(self.group.place(), problem));
        };
        let column = match node {
            Node::Group(group) if group.attributes.get("encoding-type").is_some_and(|kind| kind == "categorical") => {
                let categories = group.child("categories")?;
                let categories = categories.ok_or_else(|| Error::damaged(group.place(), "it has no categories"))?;
                FrameColumn {
                    source: masked(name, group.array("codes")?, None)?,
                    categories: Some(plain(name, categories)?.read_all()?.values),
                    ordered: group.attributes.get("ordered").is_some_and(|ordered| *ordered == true),
                }
            }
            node => FrameColumn { source: plain(name, node)?, categories: None, ordered: false },
        };
        if column.source.rows() != self.rows {
            return Err(Error::damaged(self.group.place(), format!("'{name}' is not a column of {} rows", self.rows)));
        }
        Ok(column)
    }
}

fn plain(name: &str, node: Node) -> Result<ColumnSource> {
    match node {
        Node::Array(array) => masked(name, *array, None),
        Node::Group(group) => masked(name, group.array("values")?, Some(group.array("mask")?)),
    }
}

fn masked(name: &str, values: Array, mask: Option<Array>) -> Result<ColumnSource> {
    let [rows] = values.spec().shape[..] else { return Err(Error::damaged(values.place(), "it is not a column")) };
    Ok(ColumnSource::new(name, rows, move |rows: Range<usize>| {
        let flags = mask.as_ref().map(|mask| mask.read_integers(rows.clone())).transpose()?;
        let missing = flags.map(|flags| flags.iter().map(|&flag| flag != 0).collect());
        Ok(Column { values: values.read_rows(rows)?, missing })
    }))
}
