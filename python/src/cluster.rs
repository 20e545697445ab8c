//! Both ends of a cluster: the caller's, where a Python object carries the bytes, and the worker's.

use std::sync::Arc;

use cytearc_storage::cluster::{Cluster, Request};
use cytearc_storage::{Error, Result};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::call::Limits;
use crate::errors::{exception, raised};

/// The Python class `_dask.Carrier`.
#[derive(Clone, FromPyObject)]
pub struct Carrier(#[pyo3(from_py_with = shared)] Arc<Py<PyAny>>);

fn shared(object: &Bound<'_, PyAny>) -> PyResult<Arc<Py<PyAny>>> {
    Ok(Arc::new(object.clone().unbind()))
}

/// A generator of answers, which is closed however the pass ends.
struct Answers(Py<PyAny>);

impl Drop for Answers {
    fn drop(&mut self) {
        Python::attach(|py| drop(self.0.call_method0(py, "close")));
    }
}

impl Cluster for Carrier {
    fn capacity(&self) -> Result<(usize, u64)> {
        let (slots, budget): (usize, Option<String>) =
            Python::attach(|py| self.0.call_method0(py, "capacity")?.extract(py)).map_err(raised)?;
        Ok((slots, cytearc_storage::layout::Resources::resolve(budget.as_deref(), Some(1))?.memory))
    }

    fn run(
        &self,
        job: Vec<u8>,
        tasks: Vec<Vec<u8>>,
        writes: bool,
        merge: &mut (dyn FnMut(Option<&[u8]>) -> Result<()> + Send),
    ) -> Result<()> {
        let mut left = tasks.len();
        let answers = Python::attach(|py| self.0.call_method1(py, "run", (job, tasks, writes)));
        let answers = Answers(answers.map_err(raised)?);
        while left > 0 {
            let next = |py: Python| answers.0.bind(py).call_method0("__next__")?.extract().map_err(PyErr::from);
            let answer: Option<PyBackedBytes> = Python::attach(next).map_err(raised)?;
            left -= usize::from(answer.is_some());
            merge(answer.as_deref())?;
        }
        Ok(())
    }
}

/// Runs one task on a worker.
#[pyfunction]
fn answer(py: Python<'_>, job: &[u8], task: &[u8], limits: Limits) -> PyResult<Vec<u8>> {
    let work = || {
        let (request, context) = (Request::new(job, task)?, limits.context()?);
        let unknown = || Err(Error::invalid("a worker", "it does not know this job: install the caller's build there"));
        let answer = cytearc_convert::answer(&request, &context);
        answer.or_else(|| cytearc_analysis::answer(&request, &context)).unwrap_or_else(unknown)
    };
    py.detach(work).map_err(exception)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(answer, module)?)
}
