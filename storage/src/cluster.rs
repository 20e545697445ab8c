//! The one way that the engine uses other machines: a pass hands out shares of its items, and merges what comes
//! back in a fixed order.
//!
//! A [`Job`] holds what a worker needs to redo a share from the store. The [`Cluster`] of a [`Context`] only carries
//! bytes: it brings each task to some process, which answers it as a [`Request`]. It may run a task more than once.

use std::any::type_name;
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Context, Error, Result};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The tasks for each slot, unless memory asks for more.
const TASKS_EACH: usize = 3;
/// An output is held as values and as bytes, at both ends, so it gets this fraction of the smaller budget.
const OUTPUT_SHARE: u64 = 8;
const LARGEST_OUTPUT: u64 = 1 << 30;

/// Processes that run tasks.
pub trait Cluster: Send + Sync {
    /// The tasks that can run at once, and the memory budget of each.
    fn capacity(&self) -> Result<(usize, u64)>;

    /// Has each task of a job answered, and passes the answers to `merge` in order. While it waits it calls
    /// `merge` with `None`, some times a second. If the job `writes`, a failure waits for the tasks that have begun.
    fn run(
        &self,
        job: Vec<u8>,
        tasks: Vec<Vec<u8>>,
        writes: bool,
        merge: &mut (dyn FnMut(Option<&[u8]>) -> Result<()> + Send),
    ) -> Result<()>;
}

/// What the tasks of a pass have in common.
pub trait Job: Serialize + DeserializeOwned {
    /// One share of the work.
    type Task: Serialize + DeserializeOwned;
    /// What comes of it.
    type Output: Serialize + DeserializeOwned;
    /// Whether its tasks write to a store.
    const WRITES: bool = false;
}

/// A cluster as one pass sees it.
pub struct Crew<'a> {
    cluster: &'a dyn Cluster,
    context: &'a Context,
    /// The tasks that can run at once.
    pub slots: usize,
    /// The most that the output of a task should take.
    pub output_bytes: u64,
}

impl<'a> Crew<'a> {
    /// The context's cluster, with the job that `describe` gives. `None` if there is no cluster, or if workers cannot
    /// reach what the job is about, so that the pass at `place` has to run here.
    pub fn with<J>(
        context: &'a Context,
        place: &str,
        describe: impl FnOnce() -> Result<Option<J>>,
    ) -> Result<Option<(Self, J)>> {
        let Some(cluster) = context.cluster.as_deref() else { return Ok(None) };
        let Some(job) = describe()? else {
            log::info!("{place} cannot be shared among the cluster's workers, so this process reads it");
            return Ok(None);
        };
        let (slots, memory) = cluster.capacity()?;
        let output_bytes = (memory.min(context.resources.free()) / OUTPUT_SHARE).clamp(1, LARGEST_OUTPUT);
        Ok(Some((Self { cluster, context, slots: slots.max(1), output_bytes }, job)))
    }

    /// The number of tasks for a pass whose outputs take `bytes` in all.
    pub fn tasks(&self, bytes: u64) -> usize {
        (bytes.div_ceil(self.output_bytes) as usize).next_multiple_of(self.slots).max(TASKS_EACH * self.slots)
    }

    /// Cuts `0..len` at multiples of `unit` into shares of about one size, whose outputs take `bytes` in all.
    pub fn shares(&self, len: usize, unit: usize, bytes: u64) -> Vec<Range<usize>> {
        let units = len.div_ceil(unit);
        let tasks = self.tasks(bytes).min(units);
        let cut = |task: usize| len.min(task * units / tasks * unit);
        (0..tasks).map(|task| cut(task)..cut(task + 1)).collect()
    }

    /// Runs the tasks, and passes their outputs to `merge` in order.
    pub fn run<J: Job>(
        &self,
        purpose: &str,
        job: &J,
        tasks: impl IntoIterator<Item = J::Task>,
        mut merge: impl FnMut(J::Output) -> Result<()> + Send,
    ) -> Result<()> {
        let tasks = tasks.into_iter().map(|task| encode(&task)).collect::<Result<Vec<_>>>()?;
        let progress = &self.context.progress;
        log::debug!("{purpose} in {} tasks", tasks.len());
        progress.begin(purpose, tasks.len() as u64);
        self.cluster.run(encode(&(VERSION, type_name::<J>(), job))?, tasks, J::WRITES, &mut |answer| {
            progress.advance(answer.is_some().into());
            answer.map_or(Ok(()), |bytes| merge(decode(bytes)?))
        })
    }
}

/// A task, as it has reached a worker.
pub struct Request<'a> {
    name: &'a str,
    job: &'a [u8],
    task: &'a [u8],
}

/// The answer to a request, or `None` if its job is of another kind.
pub type Answer = Option<Result<Vec<u8>>>;

impl<'a> Request<'a> {
    /// Takes the bytes that [`Cluster::run`] was given.
    pub fn new(job: &'a [u8], task: &'a [u8]) -> Result<Self> {
        let ((version, name), job): ((&str, &str), _) = postcard::take_from_bytes(job).map_err(garbled)?;
        let problem = || format!("it has version {VERSION} of the engine, and the caller {version}: install the same");
        (version == VERSION).then_some(Self { name, job, task }).ok_or_else(|| Error::invalid("a worker", problem()))
    }

    /// Answers with `work`, if the job is a `J`.
    pub fn answer<J: Job>(&self, work: impl FnOnce(J, J::Task) -> Result<J::Output>) -> Answer {
        (self.name == type_name::<J>()).then(|| encode(&work(decode(self.job)?, decode(self.task)?)?))
    }
}

/// A value as it travels. Floats keep their bits.
pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_extend(value, Vec::new()).map_err(garbled)
}

/// The reverse of [`encode`].
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(garbled)
}

fn garbled(error: postcard::Error) -> Error {
    Error::invalid("a task", format!("it cannot travel ({error}): use paths in UTF-8, and one build on all machines"))
}
