//! The engine's log, passed on to Python's `logging`.

use std::sync::{Mutex, PoisonError};

use log::{Level, LevelFilter};
use pyo3::prelude::*;

use crate::errors::in_python_terms;

/// Workers only queue their messages, so that none of them waits for the GIL.
struct Queue(Mutex<Vec<(Level, String)>>);

static QUEUE: Queue = Queue(Mutex::new(Vec::new()));

impl log::Log for Queue {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("cytearc")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            let message = cytearc_storage::io::redact(&record.args().to_string()).into_owned();
            self.0.lock().unwrap_or_else(PoisonError::into_inner).push((record.level(), message));
        }
    }

    fn flush(&self) {}
}

/// Hands the queued messages to Python.
pub fn deliver(py: Python<'_>) -> PyResult<()> {
    let messages = std::mem::take(&mut *QUEUE.0.lock().unwrap_or_else(PoisonError::into_inner));
    for (level, message) in messages {
        py.import("cytearc_engine._output")?.call_method1("log", (level.as_str(), in_python_terms(&message)))?;
    }
    Ok(())
}

/// Becomes the logger. It is not done on import, as the programs have a logger of their own.
pub fn capture() {
    if log::set_logger(&QUEUE).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}
