//! Requests run on a few threads of their own, and are awaited by plain blocking.

use std::io::ErrorKind;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock, Weak};

use futures_util::FutureExt;
use tokio::runtime::{Builder, Runtime};

use super::failure::{Failure, Outcome};
use crate::io::process::PerProcess;

/// They only move and decrypt bytes, at about a gigabyte a second each.
const MOST_THREADS: usize = 4;

static RUNTIME: PerProcess<Runtime> = PerProcess::new();

/// Work that has been started. Any number of threads may wait for it.
pub(super) struct Task<T>(Arc<OnceLock<Outcome<T>>>);

/// A task that is let go of when nobody waits for it.
pub(super) struct WeakTask<T>(Weak<OnceLock<Outcome<T>>>);

impl<T> WeakTask<T> {
    pub fn upgrade(&self) -> Option<Task<T>> {
        self.0.upgrade().map(Task)
    }
}

impl<T> Clone for Task<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone + Send + Sync + 'static> Task<T> {
    pub fn start(work: impl Future<Output = Outcome<T>> + Send + 'static) -> Self {
        let task = Self(Arc::default());
        let (slot, cores) = (task.0.clone(), std::thread::available_parallelism);
        let runtime = RUNTIME.get_or_make(|| {
            let threads = cores().map_or(1, |cores| cores.get().div_ceil(2).min(MOST_THREADS));
            Builder::new_multi_thread().worker_threads(threads).thread_name("cytearc-remote").enable_all().build()
        });
        match runtime {
            Ok(runtime) => drop(runtime.spawn(async move {
                let outcome = AssertUnwindSafe(work).catch_unwind().await;
                slot.set(outcome.unwrap_or_else(|_| Err(Failure::new(ErrorKind::Other, "the request panicked"))))
            })),
            Err(error) => drop(slot.set(Err(error.into()))),
        }
        task
    }

    pub fn downgrade(&self) -> WeakTask<T> {
        WeakTask(Arc::downgrade(&self.0))
    }

    pub fn is_done(&self) -> bool {
        self.0.get().is_some()
    }

    pub fn wait(&self) -> Outcome<T> {
        self.0.wait().clone()
    }
}
