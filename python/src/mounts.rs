//! Mounts and composites.

use std::path::PathBuf;

use cytearc_convert::reshape::{self, CompositeOptions, MountOptions, RowChoice};
use cytearc_storage::counts;
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::call::Limits;
use crate::options::Output;
use crate::reshape::Merging;

#[pyfunction]
fn mount(py: Python<'_>, source: PathBuf, target: PathBuf, output: Output, limits: Limits) -> PyResult<()> {
    limits.run(py, |context| {
        let reshape::Output { profile, overwrite, .. } = output.resolve()?;
        reshape::mount(&source, &target, &MountOptions { profile, overwrite }, context)
    })
}

#[pyfunction]
fn composite(
    py: Python<'_>,
    inputs: Vec<PathBuf>,
    target: PathBuf,
    how: Merging,
    rows: Vec<Option<(PyReadonlyArray1<usize>, Option<usize>)>>,
    output: Output,
    limits: Limits,
) -> PyResult<()> {
    let rows = rows.into_iter().map(|own| own.map(|(rows, of)| RowChoice { rows: rows.as_array().to_vec(), of }));
    let rows = rows.collect();
    limits.run(py, |context| {
        reshape::composite(&inputs, &target, &CompositeOptions { merge: how.options(output)?, rows }, context).map(drop)
    })
}

#[pyfunction]
fn relink(py: Python<'_>, store: PathBuf, sources: Vec<PathBuf>, limits: Limits) -> PyResult<()> {
    limits.run(py, |context| counts::relink(&store, &sources, context))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    crate::functions!(module: mount, composite, relink)
}
