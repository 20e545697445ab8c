//! Stores made from stores, and exports.

use std::path::PathBuf;

use cytearc_convert::export::{self, Element, ExportOptions};
use cytearc_convert::repack::{self, RepackOptions};
use cytearc_convert::reshape::{self, ColumnOptions, GroupOptions, MergeOptions, RunChoice, SubsetOptions};
use cytearc_convert::text::TableOptions;
use cytearc_storage::vcz::Layout;
use pyo3::prelude::*;
use serde_json::json;

use crate::arrays;
use crate::call::Limits;
use crate::options::{Choice, Output, flags, parsed};
use crate::store::Opened;

impl Opened {
    fn choose_run(&self, label: Option<String>) -> Option<RunChoice> {
        label.map(|label| RunChoice { label, results: self.results_folder.clone() })
    }
}

#[pyfunction]
fn subset(
    py: Python<'_>,
    store: Opened,
    target: PathBuf,
    choices: [Choice; 2],
    run: Option<String>,
    assays: Vec<String>,
    output: Output,
) -> PyResult<()> {
    let ([cells, features], run) = (choices.map(Into::into), store.choose_run(run));
    store.run(py, |_, context| {
        let options = SubsetOptions { cells, run, features, id_column: None, assays, output: output.resolve()? };
        reshape::subset(&store.zarr_loc, &target, &options, context).map(drop)
    })
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Merging {
    names: Vec<String>,
    source_column: Option<String>,
    prefix_ids: bool,
    join: String,
    assays: Vec<String>,
}

impl Merging {
    pub fn options(self, output: Output) -> cytearc_storage::Result<MergeOptions> {
        let Self { names, source_column, prefix_ids, join, assays } = self;
        Ok(MergeOptions { names, source_column, prefix_ids, join: join.parse()?, assays, output: output.resolve()? })
    }
}

#[pyfunction]
fn merge(
    py: Python<'_>,
    inputs: Vec<PathBuf>,
    target: PathBuf,
    how: Merging,
    output: Output,
    limits: Limits,
) -> PyResult<()> {
    limits.run(py, |context| reshape::merge(&inputs, &target, &how.options(output)?, context).map(drop))
}

/// `chunks` are the variants and the samples of a chunk, and then of a shard.
#[pyfunction]
fn repack_store(
    py: Python<'_>,
    input: PathBuf,
    target: PathBuf,
    chunks: [Option<usize>; 4],
    carrier_index: bool,
    output: Output,
    limits: Limits,
) -> PyResult<()> {
    let [variant_chunk, sample_chunk, variant_shard, sample_shard] = chunks;
    limits.run(py, |context| {
        let reshape::Output { profile, policy, overwrite } = output.resolve()?;
        let layout = Layout { variant_chunk, sample_chunk, variant_shard, sample_shard, profile, ..Layout::default() };
        repack::repack(&input, &target, &RepackOptions { layout, policy, carrier_index, overwrite }, context).map(drop)
    })
}

#[pyfunction]
fn group(
    py: Python<'_>,
    store: Opened,
    name: String,
    by: String,
    assay: Option<String>,
    output: Output,
) -> PyResult<()> {
    store.run(py, |_, context| {
        reshape::group(&store.zarr_loc, &GroupOptions { name, by, assay, output: output.resolve()? }, context).map(drop)
    })
}

#[pyfunction]
fn publish_run(
    py: Python<'_>,
    store: Opened,
    label: String,
    only: Vec<String>,
    prefix: Option<String>,
    output: Output,
) -> PyResult<Vec<String>> {
    store.run(py, |_, context| {
        let reshape::Output { profile, overwrite, .. } = output.resolve()?;
        let table = TableOptions { only, ..TableOptions::default() };
        let options = ColumnOptions { table, prefix, overwrite, profile, ..ColumnOptions::default() };
        reshape::publish_run(
            &store.zarr_loc,
            &RunChoice { label, results: store.results_folder.clone() },
            &options,
            context,
        )
    })
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Exporting {
    assay: Option<String>,
    run: Option<String>,
    #[pyo3(from_py_with = flags)]
    cells: Option<Vec<bool>>,
    gene_names: bool,
}

impl Exporting {
    fn options(self, store: &Opened) -> ExportOptions {
        let Self { assay, run, cells, gene_names } = self;
        ExportOptions { assay, run: store.choose_run(run), cells, gene_names, ..ExportOptions::default() }
    }
}

#[pyfunction]
fn export_counts(
    py: Python<'_>,
    store: Opened,
    target: PathBuf,
    format: Option<String>,
    what: Exporting,
    output: Output,
) -> PyResult<()> {
    store.run(py, |_, context| {
        let reshape::Output { profile, overwrite, .. } = output.resolve()?;
        let options = ExportOptions { format: parsed(format)?, profile, overwrite, ..what.options(&store) };
        export::export_counts(&store.zarr_loc, &target, &options, context).map(drop)
    })
}

/// Each element's path, attributes as JSON, flat array, shape and fields.
type Elements<'py> = Vec<(String, String, Option<Bound<'py, PyAny>>, Vec<usize>, Vec<String>)>;

#[pyfunction]
fn annotations(py: Python<'_>, store: Opened, what: Exporting) -> PyResult<Elements<'_>> {
    let elements = store.run(py, |_, context| export::annotations(&store.zarr_loc, &what.options(&store), context))?;
    let convert = |Element { path, attributes, array, fields }| {
        let (shape, values) = array.unzip();
        let values = values.map(|values| arrays::values(py, values)).transpose()?;
        Ok((path, json!(attributes).to_string(), values, shape.unwrap_or_default(), fields))
    };
    elements.into_iter().map(convert).collect()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    crate::functions!(module: subset, merge, repack_store, group, publish_run, export_counts, annotations)
}
