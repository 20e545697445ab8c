//! The cells that a loader reads: one matrix after another.

use std::sync::Arc;

use super::Matrix;
use super::sampling::refusal;
use crate::collection::{Collection, Counts, Dataset};
use crate::counts::CountStore;
use crate::zarr::{Array, Group, Node};
use crate::{Context, DataType, Error, Result};

/// Matrices with the same features, whose cells are counted through. Its clones share them.
#[derive(Clone, Default)]
pub struct Source {
    matrices: Vec<Arc<Matrix>>,
    /// The cells up to the end of each matrix.
    ends: Vec<usize>,
}

impl Source {
    /// Opens a collection, or the default assay of a count store.
    pub fn open(path: impl AsRef<std::path::Path>, context: &Context) -> Result<Self> {
        let mut source = Self::default();
        source.add_node(Node::Group(Group::open_path(path, context)?), None, context)?;
        Ok(source)
    }

    /// Adds a collection, an `assay` of a count store, an AnnData group's `X`, or a CSR group or dense array itself.
    pub fn add_node(&mut self, node: Node, assay: Option<&str>, context: &Context) -> Result<()> {
        let matrices = match node {
            Node::Group(root) if Collection::is_in(&root) => {
                let collection = Collection::from_root(root)?;
                collection.features()?;
                collection.datasets.into_iter().map(|dataset| (dataset.shape, dataset.counts)).collect()
            }
            Node::Group(root) if CountStore::is_at(&root)? => {
                let assay = CountStore::new(root, context)?.assay(assay)?;
                return self.add(Matrix::assay(assay, &context.holding(self.bytes()))?);
            }
            Node::Group(group) if group.child("X")?.is_some() => {
                let dataset = Dataset::open(group)?;
                vec![(dataset.shape, dataset.counts)]
            }
            Node::Group(group) if !group.attributes.contains_key("shape") => {
                let problem = "it holds no cells to load: make a collection with cytearc-convert collection";
                return Err(Error::invalid(group.place(), problem));
            }
            node => vec![Counts::open(node)?],
        };
        for (shape, counts) in matrices {
            self.add(Matrix::stored(shape, counts, &context.holding(self.bytes()))?)?;
        }
        Ok(())
    }

    /// Adds a matrix after those that it has.
    pub fn add(&mut self, matrix: Matrix) -> Result<()> {
        let [cells, features] = [self.shape()[0] + matrix.shape()[0], matrix.shape()[1]];
        if !self.matrices.is_empty() && features != self.shape()[1] {
            let problem = format!("it has {features} features, and those before it {}", self.shape()[1]);
            return Err(Error::invalid(matrix.place(), format!("{problem}: join them in a collection")));
        }
        if !self.matrices.is_empty() && matrix.is_dense() != self.is_dense() {
            return Err(Error::invalid(
                matrix.place(),
                "sparse and dense matrices do not mix: join them in a collection",
            ));
        }
        if cells > u32::MAX as usize || features > i32::MAX as usize {
            return Err(refusal(format!("{cells} cells by {features} features are more than 32 bits can number")));
        }
        self.ends.push(cells);
        self.matrices.push(Arc::new(matrix));
        // Runs come from every shard in turn, so all are open at once.
        let shards =
            |array: &Array| array.spec().shards.as_ref().map_or(0, |shard| array.spec().shape[0].div_ceil(shard[0]));
        if self.arrays().map(shards).sum::<usize>() > 100 {
            crate::io::allow_more_files();
        }
        Ok(())
    }

    /// Cells and features.
    pub fn shape(&self) -> [usize; 2] {
        [self.ends.last().copied().unwrap_or(0), self.matrices.first().map_or(0, |first| first.shape()[1])]
    }

    /// Whether its matrices store their zeros.
    pub fn is_dense(&self) -> bool {
        self.matrices.first().is_some_and(|matrix| matrix.is_dense())
    }

    /// A number by which another process can tell that it has opened the same cells in the same order.
    pub fn checksum(&self) -> Result<u32> {
        self.matrices.iter().try_fold(self.shape()[0] as u32, |checksum, matrix| matrix.add_to(checksum))
    }

    /// The type of its batches unless another is asked for.
    pub(super) fn usual_type(&self) -> DataType {
        let is_wide = self.matrices.iter().any(|matrix| matrix.data_type() == DataType::F64);
        if is_wide { DataType::F64 } else { DataType::F32 }
    }

    /// The matrix that holds a cell, and the first cell of that matrix.
    pub(super) fn matrix_of(&self, cell: u32) -> (&Matrix, usize) {
        let at = self.ends.partition_point(|&end| end <= cell as usize);
        (&self.matrices[at], self.ends[at] - self.matrices[at].shape()[0])
    }

    /// The most entries that a cell has.
    pub(super) fn entries(&self, cell: u32) -> usize {
        let (matrix, first) = self.matrix_of(cell);
        matrix.span(cell as usize - first).len()
    }

    pub(super) fn longest_row(&self) -> usize {
        self.matrices.iter().map(|matrix| matrix.longest_row).max().unwrap_or(0)
    }

    /// The largest [`Matrix::task_bytes`] and [`Matrix::task_entries`].
    pub(super) fn task_sizes(&self) -> ([u64; 2], usize) {
        let bytes = [0, 1].map(|part| self.matrices.iter().map(|matrix| matrix.task_bytes()[part]).max().unwrap_or(0));
        (bytes, self.matrices.iter().map(|matrix| matrix.task_entries()).max().unwrap_or(0))
    }

    pub(super) fn is_remote(&self) -> bool {
        self.arrays().any(|array| array.store().read_ahead().is_some())
    }

    pub(super) fn bytes(&self) -> u64 {
        self.matrices.iter().map(|matrix| matrix.bytes()).sum()
    }

    fn arrays(&self) -> impl Iterator<Item = &Array> {
        self.matrices.iter().flat_map(|matrix| matrix.arrays())
    }

    pub(super) fn check_unchanged(&self) -> Result<()> {
        self.arrays().try_for_each(Array::check_unchanged)
    }
}
