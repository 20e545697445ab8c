//! An open store, and the part of it that a call is about.

use std::path::PathBuf;

use cytearc_analysis::popgen::{Accessible, AccessibleBuilder, Cohort, Selection, Streaming};
use cytearc_convert::text::{PopulationOptions, labelled_populations, populations, read_bed};
use cytearc_storage::vcz::{Region, Vcz};
use cytearc_storage::{Context, Result};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::call::Limits;

/// A VCZ that is open.
#[pyclass(frozen)]
pub struct Calls(Vcz);

#[pymethods]
impl Calls {
    #[new]
    fn open(py: Python<'_>, path: PathBuf, limits: Limits) -> PyResult<Self> {
        limits.run(py, |context| Vcz::open(path, context).map(Self))
    }

    fn diploids(&self) -> PyResult<usize> {
        Ok(self.0.calls().map_err(crate::errors::exception)?.spec().shape[1])
    }

    fn samples(&self, py: Python<'_>, limits: Limits) -> PyResult<Vec<String>> {
        limits.run(py, |_| self.0.sample_ids())
    }

    /// Each population with its samples: from `labels` if they are given, else from a table or an array.
    fn populations<'py>(
        &self,
        py: Python<'py>,
        labels: Option<Vec<String>>,
        source: Option<PathBuf>,
        column: Option<String>,
        limits: Limits,
    ) -> PyResult<Vec<(String, Bound<'py, PyAny>)>> {
        let found = limits.run(py, |context| match labels {
            Some(labels) => labelled_populations(labels, "pop_assignment"),
            None => populations(&self.0, &PopulationOptions { source, column, chosen: Vec::new() }, context),
        })?;
        let array = |samples: &[usize]| crate::arrays::vector(py, samples.iter().map(|&at| at as i64).collect());
        found.into_iter().map(|population| Ok((population.name, array(&population.samples)?))).collect()
    }
}

/// The accessible bases of a BED file.
#[pyclass(frozen)]
pub struct Mask(Accessible);

#[pymethods]
impl Mask {
    #[new]
    fn read(py: Python<'_>, path: PathBuf, limits: Limits) -> PyResult<Self> {
        limits.run(py, |context| {
            let mut mask = AccessibleBuilder::new(cytearc_storage::io::shown(&path), context);
            read_bed(&path, context, |contig, bases| mask.push(contig, bases))?;
            mask.finish().map(Self)
        })
    }
}

/// Numbers of haplotypes, from an array of `int64` that has no negative one.
#[derive(Clone)]
pub struct Haplotypes(pub Vec<usize>);

impl<'py> FromPyObject<'_, 'py> for Haplotypes {
    type Error = PyErr;

    fn extract(array: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self(array.extract::<PyReadonlyArray1<i64>>()?.as_array().iter().map(|&at| at as usize).collect()))
    }
}

/// The Python class `View`.
#[derive(FromPyObject)]
pub struct View {
    calls: Py<Calls>,
    /// A contig, and the positions with `left <= POS < right`.
    region: Option<(String, u64, Option<u64>)>,
    /// Those of the matrix, if not all the store's.
    haplotypes: Option<Haplotypes>,
    sets: Vec<(String, Haplotypes)>,
    mask: Option<Py<Mask>>,
    pass_only: bool,
    complete_only: bool,
    ancestral: Option<String>,
    pub all_sites: bool,
    chunk_bp: Option<u64>,
    prefetch: u8,
    limits: Limits,
}

impl View {
    pub fn vcz(&self) -> &Vcz {
        &self.calls.get().0
    }

    /// The POS at which the first window of a contig may start.
    pub fn half_open_from(&self) -> Option<u64> {
        Some(self.region.as_ref().map_or(0, |&(_, left, _)| left.min(1)))
    }

    /// Whether it runs to the end of a contig.
    pub fn is_open_ended(&self) -> bool {
        self.region.as_ref().is_none_or(|region| region.2.is_none())
    }

    /// Runs `work` on its cohort.
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Cohort, &Context) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.limits.run(py, |context| {
            let selection = Selection {
                populations: Vec::new(),
                haplotype_sets: self.sets.iter().map(|(name, set)| (name.clone(), set.0.clone())).collect(),
                everyone: self.haplotypes.clone().map(|set| set.0),
                regions: self.region.iter().cloned().map(closed).collect(),
                accessible: self.mask.as_ref().map(|mask| mask.get().0.clone()),
                pass_only: self.pass_only,
                complete_only: self.complete_only,
                ancestral: self.ancestral.clone(),
                streaming: Streaming::Always,
                chunk_bp: self.chunk_bp,
            };
            let context = Context { prefetch: self.prefetch.into(), ..context.clone() };
            work(&Cohort::new(self.vcz(), selection, &context)?, &context)
        })
    }
}

/// The region of the positions with `left <= POS < right`.
pub fn closed((contig, left, right): (String, u64, Option<u64>)) -> Region {
    Region { contig, start: left.saturating_sub(1), end: right.map(|right| right.saturating_sub(1)) }
}
