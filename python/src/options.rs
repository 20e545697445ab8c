//! Arguments that several calls take.

use std::path::PathBuf;
use std::str::FromStr;

use cytearc_convert::reshape::{self, Filter};
use cytearc_storage::layout::{SettingError, parse_count};
use cytearc_storage::{Error, Policy, Result};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use serde::de::DeserializeOwned;

/// A choice that is spelled as on the command line.
pub fn parsed<T: FromStr<Err = SettingError>>(text: Option<String>) -> Result<Option<T>> {
    Ok(text.map(|text| text.parse()).transpose()?)
}

/// What Python passed as JSON.
pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| Error::invalid("the arguments", error))
}

/// The Python class `_options.Output`.
#[derive(FromPyObject)]
pub struct Output {
    profile: Option<String>,
    unit_bytes: Option<String>,
    chunk_bytes: Option<String>,
    overwrite: bool,
}

impl Output {
    pub fn resolve(self) -> Result<reshape::Output> {
        let count = |text: Option<String>| text.as_deref().map(parse_count).transpose();
        let policy = Policy::given(count(self.unit_bytes)?, count(self.chunk_bytes)?)?;
        Ok(reshape::Output { profile: parsed(self.profile)?, policy, overwrite: self.overwrite })
    }
}

/// The Python class `_options.Choice`.
#[derive(FromPyObject)]
pub struct Choice {
    file: Option<PathBuf>,
    #[pyo3(from_py_with = flags)]
    mask: Option<Vec<bool>>,
    conditions: Vec<String>,
}

/// A NumPy array of booleans, or `None`.
pub fn flags(array: &Bound<'_, PyAny>) -> PyResult<Option<Vec<bool>>> {
    Ok(array.extract::<Option<PyReadonlyArray1<bool>>>()?.map(|array| array.as_array().to_vec()))
}

impl From<Choice> for Filter {
    fn from(Choice { file, mask, conditions }: Choice) -> Self {
        Self { list: file, mask, conditions }
    }
}
