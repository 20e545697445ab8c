//! An input that is open, whatever it came from.

use std::collections::BTreeMap;

use cytearc_storage::counts::RowSource;
use cytearc_storage::{Context, DataType, Error, Result, SparseRows};

use crate::counts::{Frame, RowArray};

pub(super) const X: &str = "X";
pub(super) const RAW: &str = "raw/X";

pub(super) struct Input {
    /// Where it is, for messages.
    pub place: String,
    /// Whether it is a dataset of the collection that is being extended.
    pub is_extended: bool,
    pub obs: Frame,
    pub var: Frame,
    /// The rows of `var` that belong to the chosen assay, unless all do.
    pub assay_rows: Option<Vec<usize>>,
    pub raw_var: Option<Frame>,
    /// All else that has a row for each cell, by its path in a dataset.
    pub parts: BTreeMap<String, Part>,
    /// The paths of what cannot be shuffled with the cells, or was not asked for.
    pub left_out: Vec<String>,
}

pub(super) enum Part {
    Matrix(Matrix),
    Array(RowArray),
    Frame(Frame),
}

/// What reads a matrix, within the context that is left once it is open.
pub(super) type Reader<'a> = &'a mut dyn FnMut(&dyn RowSource, &Context) -> Result<()>;

/// A matrix that is opened when its turn comes, so that many inputs hold little memory.
pub(super) struct Matrix {
    /// Cells and columns.
    pub shape: [usize; 2],
    /// About how many non-zeros it has.
    pub entries: u64,
    /// Whether it is a dense array of an AnnData.
    pub dense: bool,
    /// The type that it keeps if it can, as it belongs to the collection that is being extended.
    pub kept_type: Option<DataType>,
    #[allow(clippy::type_complexity)]
    pub open: Box<dyn FnOnce(&Context, Reader) -> Result<()>>,
}

impl Input {
    pub fn new(place: String, obs: Frame, var: Frame) -> Self {
        let (parts, left_out) = Default::default();
        Self { place, is_extended: false, obs, var, assay_rows: None, raw_var: None, parts, left_out }
    }

    /// Refuses a part that does not suit the tables.
    pub fn check_shapes(&self) -> Result<()> {
        for (path, part) in &self.parts {
            let (cells, width) = match part {
                Part::Matrix(matrix) => (matrix.shape[0], matrix.shape[1]),
                Part::Array(array) => (array.shape[0], 0),
                Part::Frame(frame) => (frame.rows(), 0),
            };
            let features = if path == RAW { self.raw_var.as_ref() } else { Some(&self.var) };
            let features = features.filter(|_| !path.starts_with("obsm/")).map_or(width, Frame::rows);
            if [cells, width] != [self.obs.rows(), features] {
                let problem = format!("its {path} does not have {} cells and {features} features", self.obs.rows());
                return Err(Error::damaged(&self.place, problem));
            }
        }
        Ok(())
    }
}

impl Part {
    /// What must be the same in every input, in words.
    pub fn form(&self, path: &str) -> String {
        match self {
            Self::Matrix(matrix) if path.starts_with("obsm/") => {
                format!("a sparse matrix of {} columns", matrix.shape[1])
            }
            Self::Matrix(_) => "a matrix".into(),
            Self::Array(array) => format!("an array with rows of shape {:?}", &array.shape[1..]),
            Self::Frame(_) => "a table".into(),
        }
    }

    pub fn entries(&self) -> u64 {
        if let Self::Matrix(matrix) = self { matrix.entries } else { 0 }
    }
}

/// The entries of `source`. If it knows only its shape, they are judged from its first rows.
pub(super) fn count_entries(source: &dyn RowSource) -> Result<u64> {
    const SAMPLE: usize = 1 << 20;
    let [rows, columns] = source.shape();
    let listed = source.entries_before(rows);
    if listed == 0 || listed < rows as u64 * columns as u64 {
        return Ok(listed);
    }
    let (first, mut sample) = ((SAMPLE / columns.max(1)).clamp(1, rows), SparseRows::default());
    source.read_values(0..first, &mut sample)?;
    Ok(sample.values.len() as u64 * rows as u64 / first as u64)
}
