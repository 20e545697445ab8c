//! A count store: its description, tables and counts.

use std::path::PathBuf;

use cytearc_analysis::Qc;
use cytearc_convert::export::run_columns;
use cytearc_storage::counts::{CountStore, Selection, add_columns};
use cytearc_storage::results::{Results, Run};
use cytearc_storage::table::{ColumnSource, Field};
use cytearc_storage::zarr::Group;
use cytearc_storage::{Context, DataType, Error, Result, Values, choices};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::json;

use crate::arrays::{self, GivenColumn};
use crate::call::Limits;
use crate::errors::exception;
use crate::options::parsed;

/// A Python `DataStore`. Each call opens the store anew, and so sees the columns and the runs that it has then.
#[derive(FromPyObject)]
pub struct Opened {
    pub zarr_loc: PathBuf,
    pub results_folder: Option<PathBuf>,
    pub limits: Limits,
    /// What [`identity`] gave when it was opened.
    #[pyo3(attribute("_identity"))]
    identity: Option<String>,
}

/// What tells a store from one that has taken its place.
fn identity(store: &CountStore) -> Result<String> {
    let main = store.default_assay().or(store.assay_names().next()).map(|name| store.root.group(name)).transpose()?;
    Ok(json!([store.cells.rows(), main.as_ref().map(|assay| assay.attributes.get("dataset_fingerprint"))]).to_string())
}

impl Opened {
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&CountStore, &Context) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.limits.run(py, |context| {
            let store = CountStore::open(&self.zarr_loc, context)?;
            match &self.identity {
                Some(known) if *known != identity(&store)? => {
                    let problem = std::io::Error::other("it has changed since it was opened: open it again");
                    Err(Error::io("read", store.root.place(), problem))
                }
                _ => work(&store, context),
            }
        })
    }

    pub fn results(&self, context: &Context) -> Result<Results> {
        Results::open(&self.zarr_loc, self.results_folder.as_deref(), context)
    }

    pub fn open_run(&self, label: &str, store: &CountStore, context: &Context) -> Result<Run> {
        self.results(context)?.run(label, store)
    }
}

/// The cells, the features of an assay, or the cells of a run.
#[derive(FromPyObject)]
struct Table {
    #[pyo3(attribute("_store"))]
    store: Opened,
    #[pyo3(attribute("_assay"))]
    assay: Option<String>,
    #[pyo3(attribute("_label"))]
    label: Option<String>,
}

impl Table {
    /// The named columns, or all.
    fn columns(&self, names: Option<Vec<String>>, store: &CountStore, context: &Context) -> Result<Vec<ColumnSource>> {
        let Some(label) = &self.label else {
            let table = if self.assay.is_some() { &store.assay(self.assay.as_deref())?.features } else { &store.cells };
            return names.map_or_else(|| table.names(), Ok)?.iter().map(|name| table.column(name)).collect();
        };
        let all = run_columns(store, &self.store.open_run(label, store, context)?)?;
        let find = |name: &String| {
            let problem =
                || format!("it has no column '{name}': choose from {}", choices(all.iter().map(|own| &own.name)));
            let found = all.iter().find(|column| column.name == *name).cloned();
            found.ok_or_else(|| Error::invalid(format!("the run '{label}'"), problem()))
        };
        names.map_or_else(|| Ok(all.clone()), |names| names.iter().map(find).collect())
    }
}

/// The cells, the default assay, and each assay's type, features and type of counts, as JSON.
#[pyfunction]
fn outline(py: Python<'_>, store: Opened) -> PyResult<String> {
    store.run(py, |store, _| {
        let mut assays = json!({});
        for name in store.assay_names() {
            let assay = store.assay(Some(name))?;
            assays[name] = json!({"type": assay.kind, "features": assay.shape()[1], "dtype": assay.data_type().name()});
        }
        let (cells, default) = (store.cells.rows(), store.default_assay());
        Ok(json!({"cells": cells, "default": default, "assays": assays, "identity": identity(store)?}).to_string())
    })
}

#[pyfunction]
fn describe(py: Python<'_>, location: PathBuf, limits: Limits) -> PyResult<String> {
    limits
        .run(py, |context| Ok(cytearc_analysis::describe(&Group::open_path(&location, context)?, context)?.to_string()))
}

#[pyfunction]
fn verify(py: Python<'_>, location: PathBuf, limits: Limits) -> PyResult<String> {
    let found = limits.run(py, |context| cytearc_storage::verify(&Group::open_path(&location, context)?, context))?;
    Ok(json!(found).to_string())
}

#[pyfunction]
fn column_names(py: Python<'_>, table: Table) -> PyResult<Vec<String>> {
    table.store.run(py, |store, context| {
        Ok(table.columns(None, store, context)?.into_iter().map(|column| column.name).collect())
    })
}

/// The first `rows` rows of some columns, or all.
#[pyfunction]
fn read_columns(
    py: Python<'_>,
    table: Table,
    names: Option<Vec<String>>,
    rows: Option<usize>,
) -> PyResult<Bound<'_, PyDict>> {
    let columns = table.store.run(py, |store, context| {
        let read = |column: ColumnSource| Ok((column.read(0..column.rows().min(rows.unwrap_or(usize::MAX)))?, column));
        table.columns(names, store, context)?.into_iter().map(read).collect::<Result<Vec<_>>>()
    })?;
    let all = PyDict::new(py);
    for (column, source) in columns {
        all.set_item(source.name, arrays::column(py, column, &source.attributes)?)?;
    }
    Ok(all)
}

#[pyfunction]
fn insert_columns(
    py: Python<'_>,
    table: Table,
    columns: Vec<GivenColumn>,
    overwrite: bool,
    profile: Option<String>,
) -> PyResult<Vec<String>> {
    let columns = columns.into_iter().map(GivenColumn::into_source).collect::<PyResult<_>>()?;
    table.store.run(py, |store, context| {
        add_columns(store, table.assay.as_deref(), columns, overwrite, parsed(profile)?, context)
    })
}

#[pyfunction]
fn read_counts<'py>(
    py: Python<'py>,
    store: Opened,
    assay: String,
    cells: Option<PyReadonlyArray1<usize>>,
    features: Option<PyReadonlyArray1<usize>>,
    dtype: &str,
) -> PyResult<Bound<'py, PyAny>> {
    let lists = [cells, features].map(|list| list.map(|list| list.as_array().to_vec()));
    let [cells, features] = lists.each_ref().map(|list| list.as_deref().map_or(Selection::All, Selection::List));
    let data_type =
        DataType::from_name(dtype).ok_or_else(|| exception(Error::invalid(dtype, "it is not a type of counts")))?;
    let (rows, width) = store.run(py, |store, context| {
        let assay = store.assay(Some(&assay))?;
        Ok((assay.read_as(cells, features, data_type, context)?, lists[1].as_ref().map_or(assay.shape()[1], Vec::len)))
    })?;
    arrays::csr_matrix(py, rows, width)
}

/// A table whose rows come in parts.
pub struct Collected(Vec<(String, Values)>);

impl Collected {
    pub fn new(fields: Vec<Field>) -> Self {
        Self(fields.into_iter().map(|field| (field.name, Values::blank(field.data_type, 0))).collect())
    }

    pub fn push(&mut self, rows: Vec<Values>) -> Result<()> {
        for (column, rows) in self.0.iter_mut().zip(rows) {
            match (&mut column.1, rows) {
                (Values::Numbers(all), Values::Numbers(rows)) => all.extend_from_bytes(rows.bytes()),
                (Values::Text(all), Values::Text(rows)) => all.extend(rows),
                _ => unreachable!("rows have the types of their fields"),
            }
        }
        Ok(())
    }

    pub fn into_dict(self, py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
        let all = PyDict::new(py);
        self.0.into_iter().try_for_each(|(name, values)| all.set_item(name, arrays::values(py, values)?)).map(|()| all)
    }
}

#[pyfunction]
fn qc(py: Python<'_>, store: Opened, assay: Option<String>) -> PyResult<(Bound<'_, PyDict>, Bound<'_, PyDict>)> {
    let (cells, features) = store.run(py, |store, context| {
        let assay = store.assay(assay.as_deref())?;
        let qc = Qc::new(store, &assay)?;
        let (mut cells, mut features) = (Collected::new(qc.cell_fields()), Collected::new(qc.feature_fields()));
        features.push(qc.run(context, |rows| cells.push(rows))?).map(|()| (cells, features))
    })?;
    Ok((cells.into_dict(py)?, features.into_dict(py)?))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    crate::functions!(module: outline, describe, verify, column_names, read_columns, insert_columns, read_counts, qc)
}
