//! The module `cytearc_engine._native`: arguments in, results out. The Python package is its only caller.

mod arrays;
mod call;
mod cluster;
mod collection;
mod errors;
mod given;
mod import;
mod loader;
mod logs;
mod mounts;
mod options;
mod pipeline;
mod popgen;
mod programs;
mod reshape;
mod store;

use pyo3::prelude::*;

/// Adds functions to a module.
macro_rules! functions {
    ($module:ident: $($function:ident),*) => {{
        $($module.add_function(wrap_pyfunction!($function, $module)?)?;)*
        PyResult::Ok(())
    }};
}
use functions;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    cluster::register(module)?;
    popgen::register(module)?;
    collection::register(module)?;
    import::register(module)?;
    mounts::register(module)?;
    pipeline::register(module)?;
    loader::register(module)?;
    programs::register(module)?;
    reshape::register(module)?;
    store::register(module)?;
    Ok(())
}
