//! The engine's errors as Python's, and back.

use std::io;

use cytearc_storage::Error;
use pyo3::exceptions::{PyBlockingIOError, PyFileExistsError, PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// The exception that a Python user expects for this error.
pub fn exception(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    match error {
        Error::Io { source, .. } if source.get_ref().is_some_and(|cause| cause.is::<PyErr>()) => source.into(),
        // pyo3 picks the subclass of `OSError` by the kind.
        Error::Io { source, .. } => io::Error::new(source.kind(), message).into(),
        Error::Exists { .. } => PyFileExistsError::new_err(message),
        Error::Busy { .. } => PyBlockingIOError::new_err(message),
        Error::Damaged { .. } | Error::Changed { .. } => PyOSError::new_err(message),
        Error::OverBudget(_) => PyMemoryError::new_err(message),
        Error::Gpu { .. } | Error::Encode(_) => PyRuntimeError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// Carries the exception of a callback through the engine, so that [`exception`] raises it unchanged.
pub fn raised(exception: PyErr) -> Error {
    Error::io("call", "Python", io::Error::other(exception))
}
