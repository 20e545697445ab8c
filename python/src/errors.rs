//! The engine's errors as Python's, and back.

use std::io;

use cytearc_storage::Error;
use pyo3::exceptions::{PyBlockingIOError, PyFileExistsError, PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// The remedies that are spelled otherwise here than on the command line. Any other flag is a keyword of its name.
const SPELLINGS: [(&str, &str); 17] = [
    ("--overwrite", "overwrite=True"),
    ("--skip filtering", "filtering=False"),
    ("--batch-columns", "harmony_batch_columns"),
    ("--integrate ADT", r#"params={"integration": {"assays": ["ADT"]}}"#),
    ("--pops", "pop_assignment"),
    ("--threads", "nthreads"),
    ("--rows cells", "rows='cells'"),
    ("--rows features", "rows='features'"),
    ("--matrix raw", "matrix='raw'"),
    ("--matrix layers/NAME", "matrix='layers/NAME'"),
    ("--device cpu", "device='cpu'"),
    ("--streaming auto", "streaming='auto'"),
    ("--results FOLDER", "results=FOLDER"),
    ("give a --prefix", "choose other names"),
    ("`cytearc runs --delete`", "`pipeline.delete`"),
    ("`cytearc pipeline`", "`pipeline.run`"),
    ("`cytearc-convert counts`", "`import_counts`"),
];

/// A message with keywords in the place of flags. Those within a quoted command or name stay.
pub fn in_python_terms(message: &str) -> String {
    let message = SPELLINGS.iter().fold(message.to_owned(), |message, (flag, own)| message.replace(flag, own));
    let mut is_quoted = false;
    let respell = |word: &str| {
        is_quoted ^= word.matches('`').count() % 2 == 1;
        match word.strip_prefix("--") {
            Some(flag) if !is_quoted && !word.contains('`') => flag.replace('-', "_"),
            _ => word.to_owned(),
        }
    };
    message.split(' ').map(respell).collect::<Vec<_>>().join(" ")
}

/// The exception that a Python user expects for this error.
pub fn exception(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let message = in_python_terms(&error.to_string());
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
