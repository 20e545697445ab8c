//! Making, extending and describing collections.

use std::path::PathBuf;

use cytearc_convert::collection::{CollectionOptions, Source, build};
use cytearc_convert::text::read_names;
use cytearc_storage::collection::{Collection, Dataset, Frame, FrameColumn};
use cytearc_storage::table::Column;
use cytearc_storage::zarr::{Attributes, Group};
use cytearc_storage::{Context, DataType, Error, Result, Values};
use pyo3::prelude::*;

use crate::arrays;
use crate::call::Limits;
use crate::given::GivenAnnData;
use crate::options::parsed;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    extend: bool,
    matrix: Option<String>,
    assay: Option<String>,
    genome: Option<String>,
    rows: Option<String>,
    all_parts: bool,
    leave_out: Vec<String>,
    gene_names: bool,
    var_subset: Option<Vec<String>>,
    var_file: Option<PathBuf>,
    new_genes: Option<String>,
    merge: Option<String>,
    obs: Option<Vec<String>>,
    seed: u64,
    shuffle: bool,
    groupby: Vec<String>,
    dataset_size: Option<String>,
    dtype: Option<String>,
    n_obs_per_chunk: Option<usize>,
    shard_size: Option<String>,
    profile: Option<String>,
}

impl Options {
    fn resolve(self, context: &Context) -> Result<CollectionOptions> {
        let data_type = |name: String| {
            DataType::from_name(&name).ok_or_else(|| Error::invalid(name, "counts cannot have this type"))
        };
        Ok(CollectionOptions {
            extend: self.extend,
            overwrite: false,
            matrix: self.matrix,
            assay: self.assay,
            genome: self.genome,
            rows: parsed(self.rows)?,
            all_parts: self.all_parts,
            leave_out: self.leave_out,
            gene_names: self.gene_names,
            features: self.var_file.map(|file| read_names(&file, context)).transpose()?.or(self.var_subset),
            new_features: parsed(self.new_genes)?,
            var_columns: parsed(self.merge)?.unwrap_or_default(),
            obs: self.obs,
            seed: self.seed,
            unshuffled: !self.shuffle,
            group_by: self.groupby,
            dataset_size: parsed(self.dataset_size)?,
            data_type: self.dtype.map(data_type).transpose()?,
            chunk_cells: self.n_obs_per_chunk,
            shard_size: parsed(self.shard_size)?,
            profile: parsed(self.profile)?,
        })
    }
}

#[pyfunction]
fn build_collection(
    py: Python<'_>,
    inputs: Vec<Bound<'_, PyAny>>,
    location: PathBuf,
    options: Options,
    limits: Limits,
) -> PyResult<()> {
    let source = |input: &Bound<'_, PyAny>| match input.extract() {
        Ok(path) => Ok(Source::Path(path)),
        Err(_) => Ok(Source::Given(Box::new(input.extract::<GivenAnnData>()?.into_given(py)?))),
    };
    let sources = inputs.iter().map(source).collect::<PyResult<_>>()?;
    limits.run(py, |context| build(sources, &location, &options.resolve(context)?, context).map(drop))
}

/// The names of the datasets at a location, which are none unless it is a collection.
#[pyfunction]
fn collection_datasets(py: Python<'_>, location: PathBuf, limits: Limits) -> PyResult<Vec<String>> {
    limits.run(py, |context| match Group::open_path(location, context) {
        Ok(root) if Collection::is_in(&root) => Collection::dataset_names(&root),
        Ok(_) | Err(Error::Invalid { .. }) => Ok(Vec::new()),
        Err(Error::Io { source, .. }) if source.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    })
}

#[pyfunction]
fn collection_shape(py: Python<'_>, location: PathBuf, limits: Limits) -> PyResult<[usize; 2]> {
    limits.run(py, |context| Ok(Collection::open(location, context)?.shape()))
}

/// A column's name, values or codes, categories, and whether those are ordered.
type Read = (String, Column, Option<Values>, bool);

fn read_frame(frame: &Frame, names: impl IntoIterator<Item = String>) -> Result<Vec<Read>> {
    let read = |name: String| {
        let FrameColumn { source, categories, ordered } = frame.column(&name)?;
        Ok((name, source.read_all()?, categories, ordered))
    };
    std::iter::once(frame.index_name().to_owned()).chain(names).map(read).collect()
}

/// The index and then the columns of each dataset's `obs`, or of the first one's `var`.
#[pyfunction]
#[allow(clippy::type_complexity)]
fn collection_tables<'py>(
    py: Python<'py>,
    location: PathBuf,
    of_features: bool,
    columns: Option<Vec<String>>,
    limits: Limits,
) -> PyResult<Vec<Vec<(String, Bound<'py, PyAny>, Option<Bound<'py, PyAny>>, bool)>>> {
    let tables = limits.run(py, |context| {
        let Collection { root, datasets } = Collection::open(location, context)?;
        let frames = if of_features {
            vec![datasets[0].var()?]
        } else {
            datasets.iter().map(Dataset::obs).collect::<Result<_>>()?
        };
        context.progress.begin("reading tables", frames.len() as u64);
        let read = |frame: &Frame| {
            context.progress.advance(1);
            read_frame(frame, columns.clone().unwrap_or_else(|| frame.names()))
        };
        let tables = frames.iter().map(read).collect::<Result<Vec<_>>>()?;
        root.store().check_unchanged().map(|()| tables)
    })?;
    let column = |(name, column, categories, ordered): Read| {
        let categories = categories.map(|values| arrays::values(py, values)).transpose()?;
        Ok((name, arrays::column(py, column, &Attributes::new())?, categories, ordered))
    };
    tables.into_iter().map(|table| table.into_iter().map(column).collect()).collect()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    crate::functions!(module: build_collection, collection_datasets, collection_shape, collection_tables)
}
