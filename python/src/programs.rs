//! The two programs, for the scripts that the wheel puts on the path.

use std::ffi::OsString;

use pyo3::prelude::*;

#[pyfunction]
fn run_cytearc(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| cytearc_cli::analyse::main(arguments))
}

#[pyfunction]
fn run_cytearc_convert(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| cytearc_cli::convert::main(arguments))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    crate::functions!(module: run_cytearc, run_cytearc_convert)
}
