//! An AnnData that the caller has opened, such as an object in Python.

use std::ops::Range;
use std::path::{Path, PathBuf};

use cytearc_storage::counts::{RowSource, Written};
use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Context, Draft, Error, Result, Values, choices};

use super::embeddings::Embedding;
use super::{Format, ImportOptions, Matrix, Source, anndata, dataframe};
use crate::export::counts::frame::INDEX;

/// A table of cells or of features.
#[derive(Clone)]
pub struct Frame {
    /// The name of its index, which is `_index` if it has none.
    pub index_name: String,
    /// Its index, named `ids`, and then its columns.
    pub columns: Vec<ColumnSource>,
}

impl Frame {
    /// A table whose index, the first of `columns`, has no name.
    pub fn new(columns: Vec<ColumnSource>) -> Self {
        Self { index_name: INDEX.into(), columns }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.columns[0].rows()
    }
}

/// A dense array with a row for each cell.
#[derive(Clone)]
pub struct RowArray {
    pub(crate) shape: Vec<usize>,
    /// Its elements in C order, which can be read only in whole rows.
    pub(crate) elements: ColumnSource,
}

impl RowArray {
    /// An array of this `shape`, any rows of which `read` returns. No axis but the first may be empty.
    pub fn new(shape: Vec<usize>, read: impl Fn(Range<usize>) -> Result<Values> + Send + Sync + 'static) -> Self {
        let width: usize = shape[1..].iter().product();
        let read = move |elements: Range<usize>| Ok(read(elements.start / width..elements.end / width)?.into());
        Self { elements: ColumnSource::new("", shape[0] * width, read), shape }
    }

    /// The elements in a row.
    pub(crate) fn width(&self) -> usize {
        self.shape[1..].iter().product()
    }

    pub(crate) fn read(&self, rows: Range<usize>) -> Result<Values> {
        Ok(self.elements.read(rows.start * self.width()..rows.end * self.width())?.values)
    }
}

/// A matrix with a row for each cell.
#[allow(missing_docs)]
pub enum GivenMatrix {
    /// Rows from the caller, whose own array is dense or not.
    Rows { rows: Box<dyn RowSource + Send>, dense: bool },
    /// The element at `path` of an h5ad or an AnnData Zarr, which is then read directly.
    Stored { file: PathBuf, path: String },
}

/// The parts of an AnnData.
pub struct Given {
    /// What it is called in messages, and in a collection's `src_path`.
    pub name: String,
    /// Its cells.
    pub obs: Frame,
    /// Its features.
    pub var: Frame,
    /// The features of `raw/X`, if it has that.
    pub raw_var: Option<Frame>,
    /// `X` first, then any of `raw/X`, `layers/NAME` and sparse `obsm/NAME`, by those paths.
    pub matrices: Vec<(String, GivenMatrix)>,
    /// The dense arrays of `obsm`, by name.
    pub arrays: Vec<(String, RowArray)>,
    /// The tables of `obsm`, by name.
    pub frames: Vec<(String, Frame)>,
    /// The paths of its other parts.
    pub left_out: Vec<String>,
}

impl Given {
    /// The files that it reads directly.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        self.matrices.iter().filter_map(|(_, matrix)| match matrix {
            GivenMatrix::Stored { file, .. } => Some(file.as_path()),
            GivenMatrix::Rows { .. } => None,
        })
    }
}

/// Like [`import`](super::import), for an AnnData that is already open. Its matrix is `X`, unless `options` name another.
pub fn import_given(
    given: Given,
    output: &Path,
    options: &ImportOptions,
    context: &Context,
) -> Result<Vec<(String, Written)>> {
    for input in given.files() {
        crate::refuse_input_inside(input, output).and_then(|()| crate::refuse_same(input, output))?;
    }
    let Given { name, obs, var, raw_var, mut matrices, arrays, frames, mut left_out } = given;
    let asked = options.matrix.as_deref().unwrap_or("X");
    let (path, var) = match raw_var {
        Some(raw_var) if ["raw", "raw/X"].contains(&asked) => ("raw/X", raw_var),
        _ => (asked, var),
    };
    let Some(at) = matrices.iter().position(|(own, _)| own == path) else {
        let others = choices(matrices.iter().map(|(own, _)| own));
        return Err(Error::invalid(name, format!("it has no matrix '{asked}': choose from {others}")));
    };
    let draft = Draft::create(output, options.overwrite, context)?;
    let matrix = match matrices.remove(at).1 {
        GivenMatrix::Rows { rows, .. } => Matrix::of_cells(rows),
        GivenMatrix::Stored { file, path } => anndata::matrix(&*Format::tree(&file, context)?, &path, context)?,
    };
    left_out.extend(matrices.into_iter().map(|(path, _)| path));
    let mut embeddings = Vec::new();
    let arrays = arrays.into_iter().map(|(name, array)| (Embedding::from_array(&name, array), name));
    let frames = frames
        .into_iter()
        .map(|(name, own)| (Embedding::from_columns(&name, own.columns[1..].into(), obs.rows()), name));
    for (embedding, name) in arrays.chain(frames) {
        match embedding? {
            Some(embedding) => embeddings.push(embedding),
            None => left_out.push(format!("obsm/{name}")),
        }
    }
    let (cells, mut features) = (dataframe::for_store(obs), dataframe::for_store(var));
    dataframe::add_names(&mut features, &[])?;
    super::write(Source { cells, features, matrix, embeddings, left_out }, draft, options, context)
}
