//! The module `cytearc_engine._native`: arguments in, results out. The Python package is its only caller.

mod arrays;
mod call;
mod errors;
mod logs;
mod popgen;
mod programs;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    popgen::register(module)?;
    programs::register(module)?;
    Ok(())
}
