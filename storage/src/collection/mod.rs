//! Shuffled collections: AnnData datasets with the same features, in annbatch's layout.

mod check;
mod chunking;
mod frame;

use std::path::Path;

pub use chunking::Chunking;
pub use frame::{Frame, FrameColumn};
use serde_json::json;

use crate::zarr::{Array, Attributes, Group, Node, attributes};
use crate::{Context, DataType, Error, Result};

const ENCODING: &str = "annbatch-preshuffled";
const DATASET_PREFIX: &str = "dataset_";
/// The root attribute by which a lost dataset is noticed.
const COUNT_ATTRIBUTE: &str = "cytearc:datasets";

/// A collection that is open for reading, whoever wrote it. Its cells are those of its datasets, in order.
pub struct Collection {
    /// Its root.
    pub root: Group,
    /// Its datasets, of which there is at least one.
    pub datasets: Vec<Dataset>,
}

/// One AnnData group of a collection.
pub struct Dataset {
    /// The group.
    pub group: Group,
    /// Cells and features.
    pub shape: [usize; 2],
    /// Its `X`.
    pub counts: Counts,
}

/// The arrays of a dataset's `X`. Other writers choose their own types and chunks, for each dataset.
#[allow(clippy::large_enum_variant)]
pub enum Counts {
    /// CSR. The indices of a row may be in any order, and nothing but the arrays' shapes has been checked.
    #[allow(missing_docs)]
    Sparse { indptr: Array, indices: Array, data: Array },
    /// Cells by features.
    Dense(Array),
}

impl Collection {
    /// Opens the collection at `path`.
    pub fn open(path: impl AsRef<Path>, context: &Context) -> Result<Self> {
        Self::from_root(Group::open_path(path, context)?)
    }

    /// Opens the collection in a group. Only metadata is read.
    pub fn from_root(root: Group) -> Result<Self> {
        if !Self::is_in(&root) {
            return Err(Error::invalid(
                root.place(),
                "it is not a collection: make one with cytearc-convert collection",
            ));
        }
        let open = |name: &String| Dataset::open(root.group(name)?);
        let datasets = Self::dataset_names(&root)?.iter().map(open).collect::<Result<Vec<_>>>()?;
        let Some(first) = datasets.first() else { return Err(Error::damaged(root.place(), "it has no datasets")) };
        if let Some(other) = datasets.iter().find(|other| other.shape[1] != first.shape[1]) {
            let problem = format!("it has {} features, and the first dataset {}", other.shape[1], first.shape[1]);
            return Err(Error::damaged(other.group.place(), problem));
        }
        Ok(Self { root, datasets })
    }

    /// Whether `group` is marked as a collection.
    pub fn is_in(group: &Group) -> bool {
        group.attributes.get("encoding-type").is_some_and(|kind| kind == ENCODING)
    }

    /// The attributes that mark the root of a collection of so many `datasets`.
    pub fn marker(datasets: usize) -> Attributes {
        attributes(json!({"encoding-type": ENCODING, "encoding-version": "0.1.0", COUNT_ATTRIBUTE: datasets}))
    }

    /// The name of a dataset.
    pub fn dataset_name(number: usize) -> String {
        format!("{DATASET_PREFIX}{number}")
    }

    /// The names of the datasets in `root`, in the order of their numbers.
    pub fn dataset_names(root: &Group) -> Result<Vec<String>> {
        let numbered = |name: String| Some((name.strip_prefix(DATASET_PREFIX)?.parse::<u64>().ok()?, name));
        let mut names: Vec<_> = root.names()?.into_iter().filter_map(numbered).collect();
        let written = root.attributes.get(COUNT_ATTRIBUTE).and_then(|count| count.as_u64()).unwrap_or(0);
        if (names.len() as u64) < written {
            return Err(Error::damaged(root.place(), format!("it has only {} of its {written} datasets", names.len())));
        }
        names.sort();
        Ok(names.into_iter().map(|(_, name)| name).collect())
    }

    /// Cells and features.
    pub fn shape(&self) -> [usize; 2] {
        [self.datasets.iter().map(|dataset| dataset.shape[0]).sum(), self.datasets[0].shape[1]]
    }

    /// The names of the features, after a check that every dataset has the same.
    pub fn features(&self) -> Result<Vec<String>> {
        let names = |dataset: &Dataset| dataset.var()?.index()?.read_all().map(|index| index.values.into_text());
        let first = names(&self.datasets[0])?;
        for dataset in &self.datasets[1..] {
            if names(dataset)? != first {
                return Err(Error::damaged(dataset.group.place(), "its features are not those of the first dataset"));
            }
        }
        Ok(first)
    }
}

impl Dataset {
    /// Opens an AnnData group.
    pub fn open(group: Group) -> Result<Self> {
        let matrix = group.child("X")?.ok_or_else(|| Error::damaged(group.place(), "it has no X"))?;
        let (shape, counts) = Counts::open(matrix)?;
        let dataset = Self { group, shape, counts };
        match dataset.values().spec().element.data_type() {
            Some(_) => Ok(dataset),
            None => Err(Error::damaged(dataset.values().place(), "it does not hold numbers")),
        }
    }

    fn values(&self) -> &Array {
        let (Counts::Sparse { data, .. } | Counts::Dense(data)) = &self.counts;
        data
    }

    /// The type of its counts.
    pub fn data_type(&self) -> DataType {
        self.values().spec().element.data_type().unwrap_or_default()
    }

    /// The values that `X` stores.
    pub fn entries(&self) -> usize {
        self.values().spec().shape.iter().product()
    }

    /// The table of its cells.
    pub fn obs(&self) -> Result<Frame> {
        Frame::open(self.group.group("obs")?, self.shape[0])
    }

    /// The table of its features.
    pub fn var(&self) -> Result<Frame> {
        Frame::open(self.group.group("var")?, self.shape[1])
    }
}

impl Counts {
    /// Opens a matrix, and returns it with its cells and features.
    pub fn open(matrix: Node) -> Result<([usize; 2], Self)> {
        match matrix {
            Node::Array(array) => match array.spec().shape[..] {
                [cells, features] => Ok(([cells, features], Self::Dense(*array))),
                _ => Err(Error::damaged(array.place(), "it is not a matrix")),
            },
            Node::Group(matrix) => sparse(&matrix),
        }
    }
}

fn sparse(matrix: &Group) -> Result<([usize; 2], Counts)> {
    let shape = matrix.attributes.get("shape").and_then(|shape| serde_json::from_value(shape.clone()).ok());
    let is_csr = matrix.attributes.get("encoding-type").is_some_and(|kind| kind == "csr_matrix");
    let Some(shape @ [cells, _]): Option<[usize; 2]> = shape.filter(|_| is_csr) else {
        let problem = "it is not stored by cell: make a new collection of this one with cytearc-convert collection";
        return Err(Error::invalid(matrix.place(), problem));
    };
    let (indptr, indices, data) = (matrix.array("indptr")?, matrix.array("indices")?, matrix.array("data")?);
    let entries = &data.spec().shape;
    if indptr.spec().shape != [cells.saturating_add(1)] || entries.len() != 1 || indices.spec().shape != *entries {
        return Err(Error::damaged(matrix.place(), format!("its arrays do not suit a matrix of {shape:?}")));
    }
    Ok((shape, Counts::Sparse { indptr, indices, data }))
}
