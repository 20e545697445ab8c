//! The training loader.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use cytearc_storage::counts::CountStore;
use cytearc_storage::io::{self, Bytes};
use cytearc_storage::loader::{self, Batch, Cells, Classes, Matrix, Output, Pass, Sampling, Source};

use cytearc_storage::zarr::{Group, Node};
use cytearc_storage::{DataType, Error};
use numpy::PyReadonlyArray1;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{Borrowed, lend, vector};
use crate::call::Limits;
use crate::errors::exception;
use crate::logs;

type Object<'py> = Bound<'py, PyAny>;
type Codes<'py> = PyReadonlyArray1<'py, u32>;

/// How often a wait for a batch looks for signals.
const TICK: Duration = Duration::from_millis(50);

/// Matrices that are open for loading. Each method that adds one returns a new source.
#[pyclass(frozen)]
#[derive(Default)]
struct LoaderSource(Source);

#[pymethods]
impl LoaderSource {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    #[getter]
    fn shape(&self) -> (usize, usize) {
        self.0.shape().into()
    }

    fn checksum(&self, py: Python<'_>) -> PyResult<u32> {
        py.detach(|| self.0.checksum()).map_err(exception)
    }

    fn with_stored(
        &self,
        py: Python<'_>,
        limits: Limits,
        location: PathBuf,
        path: &str,
        assay: Option<&str>,
    ) -> PyResult<Self> {
        limits.run(py, |context| {
            let (store, mut source) = (io::open(&location, context)?, self.0.clone());
            let node = match Node::open(&store, path)? {
                Some(Node::Group(_)) | None if path.is_empty() => Node::Group(Group::open_root(store)?),
                node => node.ok_or_else(|| Error::damaged(store.location(), format!("it has no '{path}'")))?,
            };
            source.add_node(node, assay, context).map(|()| Self(source))
        })
    }

    fn with_arrays(
        &self,
        shape: [usize; 2],
        values: Borrowed<'_>,
        sparse: Option<(PyReadonlyArray1<'_, u64>, Borrowed<'_>)>,
    ) -> PyResult<Self> {
        let kept = |array: Borrowed| (array.data_type, Bytes::from_owner(array.keep()));
        let sparse = sparse.map(|(starts, columns)| (starts.as_array().to_vec(), kept(columns)));
        let mut source = self.0.clone();
        Matrix::in_memory(shape, kept(values), sparse).and_then(|matrix| source.add(matrix)).map_err(exception)?;
        Ok(Self(source))
    }

    fn split<'py>(
        &self,
        py: Python<'py>,
        cells: GivenCells<'py>,
        fraction: f64,
        labels: Option<Codes<'py>>,
        seed: u64,
    ) -> PyResult<(Object<'py>, Object<'py>)> {
        let (cells, labels) = (cells.into(), labels.as_ref().map(|labels| labels.as_slice()).transpose()?);
        let parts = py.detach(|| loader::split(cells, self.0.shape()[0], fraction, labels, seed));
        let [train, test] = parts.map_err(exception)?;
        Ok((vector(py, train)?, vector(py, test)?))
    }
}

#[derive(FromPyObject)]
enum GivenCells<'py> {
    List(Codes<'py>),
    Range((usize, usize)),
}

impl From<GivenCells<'_>> for Cells {
    fn from(cells: GivenCells) -> Self {
        match cells {
            GivenCells::List(list) => Self::List(list.as_array().to_vec()),
            GivenCells::Range((start, end)) => Self::Range(start..end),
        }
    }
}

/// What `Sampler.settings` returns.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct GivenSampling<'py> {
    batch_size: usize,
    chunk_size: usize,
    preload_nchunks: usize,
    shuffle: bool,
    seed: u64,
    drop_last: bool,
    cells: GivenCells<'py>,
    num_samples: Option<usize>,
    replacement: bool,
    classes: Option<(Codes<'py>, Vec<f64>, bool)>,
    rank: usize,
    ranks: usize,
}

impl From<GivenSampling<'_>> for Sampling {
    fn from(given: GivenSampling) -> Self {
        let GivenSampling { batch_size, chunk_size, preload_nchunks, shuffle, seed, drop_last, rank, ranks, .. } =
            given;
        let classes = given.classes.map(|(labels, weights, one_per_batch)| Classes {
            labels: labels.as_array().to_vec(),
            weights,
            one_per_batch,
        });
        let (cells, num_samples, replacement) = (given.cells.into(), given.num_samples, given.replacement);
        Self {
            batch_size,
            chunk_size,
            preload_nchunks,
            shuffle,
            seed,
            drop_last,
            cells,
            num_samples,
            replacement,
            classes,
            rank,
            ranks,
        }
    }
}

#[pyclass(frozen)]
struct Loader(loader::Loader);

#[pymethods]
impl Loader {
    #[new]
    fn new(
        py: Python<'_>,
        limits: Limits,
        source: &LoaderSource,
        sampling: GivenSampling<'_>,
        dtype: Option<&str>,
        dense: Option<bool>,
    ) -> PyResult<Self> {
        let known = |name| {
            DataType::from_name(name).ok_or_else(|| PyValueError::new_err(format!("batches cannot be of {name}")))
        };
        let output = Output { data_type: dtype.map(known).transpose()?, dense, obs: Vec::new() };
        let sampling = sampling.into();
        py.detach(|| loader::Loader::new(source.0.clone(), sampling, output, &limits.context()?))
            .map(Self)
            .map_err(exception)
    }

    fn __len__(&self) -> usize {
        self.0.batches_per_epoch()
    }

    fn batches(
        &self,
        py: Python<'_>,
        epoch: u64,
        deal: u64,
        done: usize,
        worker: usize,
        workers: usize,
    ) -> PyResult<Epoch> {
        let epoch = py.detach(|| self.0.batches(Pass { epoch, deal, done, worker, workers }));
        Ok(Epoch(Mutex::new(epoch.map_err(exception)?)))
    }

    fn mixing(&self, py: Python<'_>, labels: Option<Codes<'_>>) -> PyResult<(f64, f64)> {
        let labels = labels.as_ref().map(|labels| labels.as_slice()).transpose()?;
        py.detach(|| self.0.mixing(labels)).map(|mixing| (mixing.classes, mixing.random_classes)).map_err(exception)
    }
}

#[pyclass]
struct Epoch(Mutex<loader::Epoch>);

#[pymethods]
impl Epoch {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    /// A batch's cells, its values and, if it is sparse, its columns and its `indptr`.
    #[allow(clippy::type_complexity)]
    fn __next__<'py>(
        &mut self,
        py: Python<'py>,
    ) -> PyResult<Option<(Object<'py>, Object<'py>, Option<[Object<'py>; 2]>)>> {
        let epoch = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        while !py.detach(|| epoch.wait(TICK)) {
            py.check_signals()?;
        }
        logs::deliver(py)?;
        let Some(Batch { cells, data_type, values, sparse, .. }) = epoch.next().transpose().map_err(exception)? else {
            return Ok(None);
        };
        let sparse = sparse.map(|sparse| {
            let indptr = vector(py, sparse.indptr.into_iter().map(|at| at as i64).collect())?;
            PyResult::Ok([lend(py, sparse.columns, DataType::I32, |columns| columns)?, indptr])
        });
        let cells = vector(py, cells.into_iter().map(i64::from).collect())?;
        Ok(Some((cells, lend(py, values, data_type, |values| values)?, sparse.transpose()?)))
    }
}

#[pyfunction]
fn is_count_store(py: Python<'_>, limits: Limits, location: PathBuf) -> PyResult<bool> {
    limits.run(py, |context| CountStore::is_at(&Group::open_path(location, context)?))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<LoaderSource>()?;
    module.add_class::<Loader>()?;
    crate::functions!(module: is_count_store)
}
