//! Counts into a store.

use std::path::PathBuf;

use cytearc_convert::counts::{ImportOptions, import, import_given};
use cytearc_storage::Result;
use cytearc_storage::counts::WriteOptions;
use pyo3::prelude::*;

use crate::call::Limits;
use crate::given::GivenAnnData;
use crate::options::{Output, parsed};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Importing {
    matrix: Option<String>,
    genome: Option<String>,
    rows: Option<String>,
    assay: Option<String>,
    feature_names: Option<String>,
}

impl Importing {
    fn options(self, output: Output) -> Result<ImportOptions> {
        let (Self { matrix, genome, rows, assay, feature_names }, output) = (self, output.resolve()?);
        let write = WriteOptions { profile: output.profile, policy: output.policy.unwrap_or_default() };
        Ok(ImportOptions {
            matrix,
            genome,
            rows: parsed(rows)?,
            assay,
            feature_names,
            overwrite: output.overwrite,
            write,
        })
    }
}

#[pyfunction]
fn import_counts(
    py: Python<'_>,
    source: PathBuf,
    target: PathBuf,
    what: Importing,
    output: Output,
    limits: Limits,
) -> PyResult<()> {
    limits.run(py, |context| import(&source, &target, &what.options(output)?, context).map(drop))
}

#[pyfunction]
fn import_anndata(
    py: Python<'_>,
    source: GivenAnnData,
    target: PathBuf,
    what: Importing,
    output: Output,
    limits: Limits,
) -> PyResult<()> {
    let given = source.into_given(py)?;
    limits.run(py, |context| import_given(given, &target, &what.options(output)?, context).map(drop))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    crate::functions!(module: import_counts, import_anndata)
}
