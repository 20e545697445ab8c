//! The native half of `cytearc_engine.popgen`.

mod statistics;
mod variants;
mod view;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<view::Calls>()?;
    module.add_class::<view::Mask>()?;
    module.add_class::<statistics::Analyses>()?;
    module.add_function(wrap_pyfunction!(variants::split_region, module)?)?;
    module.add_function(wrap_pyfunction!(variants::import_variants, module)?)
}
