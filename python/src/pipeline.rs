//! Runs of the pipeline, single stages, and their stored results.

use std::path::PathBuf;

use cytearc_analysis::pipeline::{Artifact, Changes, Plan, Settings, Single};
use cytearc_analysis::report::{Report, marker_table};
use cytearc_analysis::rna::MarkerLimits;
use cytearc_convert::export::{graph_rows, page_file};
use cytearc_convert::reshape::Filter;
use cytearc_storage::results::Results;
use cytearc_storage::{Error, Result, choices};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::json;

use crate::arrays;
use crate::options::{Choice, flags, from_json};
use crate::store::{Collected, Opened};

/// The defaults, with each of a JSON list of changes in turn.
fn settings(changes: &str) -> Result<Settings> {
    let mut all = Changes::default();
    from_json::<Vec<_>>(changes)?.into_iter().try_for_each(|stages| all.set_all(stages))?;
    all.settings()
}

/// Without a label, it returns what would become of each stage, as JSON.
#[pyfunction]
fn run_pipeline(
    py: Python<'_>,
    store: Opened,
    label: Option<String>,
    changes: &str,
    cells: Choice,
    within: Option<String>,
) -> PyResult<Option<String>> {
    let (opened, filter) = (&store, Filter::from(cells));
    opened.run(py, |store, context| {
        let settings = settings(changes)?;
        let earlier = within.as_ref().map(|label| opened.open_run(label, store, context)).transpose()?;
        let subset = filter.cells(store, earlier.as_ref(), None, context)?;
        let mut plan = Plan::of(store, &settings, Some(&subset), context)?;
        plan.describe_selection(filter.describe(within.as_deref()));
        match label {
            Some(label) => plan.run(&label, &opened.zarr_loc, opened.results_folder.as_deref()).map(|_| None),
            None => Ok(Some(json!(plan.forecast(&opened.results(context)?)?).to_string())),
        }
    })
}

#[pyfunction]
fn run_record(py: Python<'_>, store: Opened, label: &str) -> PyResult<String> {
    store.run(py, |own, context| Ok(Report::new(own, &store.open_run(label, own, context)?)?.json()?.to_string()))
}

#[pyfunction]
fn run_page(
    py: Python<'_>,
    store: Opened,
    label: &str,
    colours: Vec<String>,
    path: Option<PathBuf>,
    overwrite: bool,
) -> PyResult<String> {
    store.run(py, |own, context| {
        path.iter().try_for_each(|path| own.refuse_output(path))?;
        let page = Report::new(own, &store.open_run(label, own, context)?)?.html(&colours, context)?;
        path.map_or(Ok(()), |path| page_file(&path, overwrite, context)?.finish_with(page.as_bytes())).map(|()| page)
    })
}

#[pyfunction]
fn run_labels(py: Python<'_>, store: Opened) -> PyResult<Vec<String>> {
    store.run(py, |_, context| Ok(store.results(context)?.runs()?.into_iter().map(|run| run.label).collect()))
}

#[pyfunction]
fn delete_runs(py: Python<'_>, store: Opened, labels: Vec<String>, prune: bool) -> PyResult<u64> {
    store.run(py, |own, context| {
        store.results_folder.iter().try_for_each(|folder| own.refuse_output(folder))?;
        Ok(store.results(context)?.delete(&labels, prune)?.bytes)
    })
}

/// Returns the artifact, as JSON.
#[pyfunction]
fn run_stage(
    py: Python<'_>,
    store: Opened,
    stage: &str,
    changes: &str,
    cells: Vec<String>,
    #[pyo3(from_py_with = flags)] subset: Option<Vec<bool>>,
    coordinates: Option<PyReadonlyArray1<f32>>,
) -> PyResult<String> {
    let coordinates = coordinates.map(|values| values.as_array().to_vec());
    store.run(py, |own, context| {
        let (mut stage, settings) = (from_json::<Single>(stage)?, settings(changes)?);
        if let Single::Coordinates { values, .. } = &mut stage {
            *values = coordinates.unwrap_or_default();
        }
        store.results_folder.iter().try_for_each(|folder| own.refuse_output(folder))?;
        let results = Results::open_for_writing(&store.zarr_loc, store.results_folder.as_deref(), context)?;
        Ok(json!(stage.run(own, &results, &settings, (&cells, subset.as_deref()), context)?).to_string())
    })
}

/// A result's operation, parameters, inputs, summary and arrays, as JSON.
#[pyfunction]
fn inspect_result(py: Python<'_>, store: Opened, id: &str) -> PyResult<String> {
    store.limits.run(py, |context| {
        let group = Artifact::open(id, &store.results(context)?)?.group;
        let mut about = json!(group.attributes);
        about["arrays"] = json!(group.names()?);
        Ok(about.to_string())
    })
}

/// An array of a result, flat, and its shape.
#[pyfunction]
fn read_result<'py>(py: Python<'py>, store: Opened, id: &str, name: &str) -> PyResult<(Bound<'py, PyAny>, Vec<usize>)> {
    let (values, shape) = store.limits.run(py, |context| {
        let group = Artifact::open(id, &store.results(context)?)?.group;
        let Some(array) = group.find_array(name)? else {
            let problem = format!("it has no array '{name}': choose from {}", choices(group.names()?));
            return Err(Error::invalid(format!("the result {id}"), problem));
        };
        Ok((array.read_all()?, array.spec().shape.clone()))
    })?;
    Ok((arrays::values(py, values)?, shape))
}

#[pyfunction]
fn read_graph<'py>(py: Python<'py>, store: Opened, id: &str, symmetric: bool) -> PyResult<Bound<'py, PyAny>> {
    let read = |context: &_| graph_rows(&Artifact::open(id, &store.results(context)?)?, symmetric, context);
    let rows = store.limits.run(py, read)?;
    let cells = rows.rows();
    arrays::csr_matrix(py, rows, cells)
}

#[pyfunction]
fn read_markers<'py>(
    py: Python<'py>,
    store: Opened,
    id: &str,
    assay: &str,
    limits: [Option<f64>; 3],
) -> PyResult<Bound<'py, PyDict>> {
    let ([min_frac_exp, min_auc, max_p_adj], mut table) = (limits, Collected::new(Report::marker_fields()));
    store.run(py, |own, context| {
        let (stored, assay) = (Artifact::open(id, &store.results(context)?)?, own.assay(Some(assay))?);
        marker_table(&stored, &assay, &MarkerLimits { min_frac_exp, min_auc, max_p_adj }, |rows| table.push(rows))
    })?;
    table.into_dict(py)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    crate::functions!(module: run_pipeline, run_record, run_page, run_labels, delete_runs, run_stage)?;
    crate::functions!(module: inspect_result, read_result, read_graph, read_markers)
}
