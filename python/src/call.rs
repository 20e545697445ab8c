//! How every long call runs: without the GIL, with progress and logs, and until Ctrl-C.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use cytearc_storage::{Context, Progress, Result};
use pyo3::prelude::*;

use crate::cluster::Carrier;
use crate::errors::exception;
use crate::logs;

/// How often the calling thread looks for signals and redraws the bar.
const TICK: Duration = Duration::from_millis(100);
/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// The Python class of this name.
#[derive(Clone, FromPyObject)]
pub struct Limits {
    mem_budget: Option<String>,
    nthreads: Option<usize>,
    device: String,
    tmp_dir: Option<PathBuf>,
    storage_options: BTreeMap<String, String>,
    source_storage_options: BTreeMap<String, BTreeMap<String, String>>,
    local_cache: Option<PathBuf>,
    carrier: Option<Carrier>,
}

impl Limits {
    /// A context that reports no progress, for what outlives a call.
    pub fn context(&self) -> Result<Context> {
        let mut context = Context::with_limits(self.mem_budget.as_deref(), self.nthreads)?;
        context.resources.tmp_dir = self.tmp_dir.clone().unwrap_or(context.resources.tmp_dir);
        context.storage_options.0 = self.storage_options.clone();
        let by_source = self.source_storage_options.iter().map(|(name, own)| (name.clone(), own.iter().collect()));
        context.source_options = by_source.collect();
        context.local_cache = self.local_cache.clone();
        context.cluster = self.carrier.clone().map(|carrier| Arc::new(carrier) as _);
        Ok(Context { device: self.device.parse()?, ..context })
    }

    /// Runs `work` on another thread, while this one serves Python.
    ///
    /// On Ctrl-C the work unwinds from its next report of progress, which drops its unfinished outputs.
    pub fn run<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&Context) -> Result<T> + Send) -> PyResult<T> {
        logs::capture();
        let watch = Arc::new(Watch::default());
        let context = Context { progress: watch.clone(), ..self.context().map_err(exception)? };
        let (mut bar, mut interruption) = (None, None);
        let outcome = py.detach(|| {
            std::thread::scope(|scope| {
                let (running, ended) = mpsc::channel::<()>();
                let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || {
                    let _running = running;
                    work(&context)
                })?;
                while interruption.is_none() && ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    interruption = Python::attach(|py| watch.tick(py, &mut bar)).err();
                }
                watch.stop.store(interruption.is_some(), Relaxed);
                std::io::Result::Ok(worker.join())
            })
        })?;
        if let Some(bar) = bar {
            bar.call_method0(py, "close")?;
        }
        logs::deliver(py)?;
        match (interruption, outcome) {
            (Some(interruption), _) => Err(interruption),
            (None, Ok(result)) => result.map_err(exception),
            (None, Err(panic)) => resume_unwind(panic),
        }
    }
}

/// The progress of one call, and the request to stop it.
#[derive(Default)]
struct Watch {
    step: Mutex<(String, u64)>,
    done: AtomicU64,
    stop: AtomicBool,
}

impl Watch {
    fn tick(&self, py: Python<'_>, bar: &mut Option<Py<PyAny>>) -> PyResult<()> {
        py.check_signals()?;
        logs::deliver(py)?;
        let bar = match bar {
            Some(bar) => bar,
            None => bar.insert(py.import("cytearc_engine._output")?.call_method0("Bar")?.unbind()),
        };
        let (step, total) = self.step.lock().unwrap_or_else(PoisonError::into_inner).clone();
        bar.call_method1(py, "show", (step, self.done.load(Relaxed), total)).map(drop)
    }
}

impl Progress for Watch {
    fn begin(&self, step: &str, total: u64) {
        *self.step.lock().unwrap_or_else(PoisonError::into_inner) = (step.to_owned(), total);
        self.done.store(0, Relaxed);
        self.advance(0);
    }

    fn advance(&self, units: u64) {
        self.done.fetch_add(units, Relaxed);
        if self.stop.load(Relaxed) && !std::thread::panicking() {
            resume_unwind(Box::new("interrupted"));
        }
    }
}
