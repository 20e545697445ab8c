//! An epoch's threads, which fill the next window while the caller uses the last.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::matrix::Scratch;
use super::sampling::refusal;
use super::team::Team;
use super::window::Task;
use super::{Batch, Loader, Pass};
use crate::parallel::Workers;
use crate::{Error, Result};

type Message = Result<Vec<Batch>>;

/// The batches of a [`Pass`]. Dropping it stops its threads. After an error it ends.
pub struct Epoch {
    ready: std::vec::IntoIter<Batch>,
    failure: Option<Error>,
    receiver: Option<Receiver<Message>>,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
    process: u32,
}

impl Epoch {
    pub(super) fn start(loader: &Loader, pass: Pass) -> Result<Self> {
        let team = Team::fit(loader, pass)?;
        let (ready, process) = (Vec::new().into_iter(), std::process::id());
        let mut epoch =
            Self { ready, failure: None, receiver: None, stop: Arc::default(), threads: Vec::new(), process };
        let (own, stop) = (loader.clone(), epoch.stop.clone());
        epoch.add_stage(move |sender| own.read(pass, team, &stop, sender))?;
        if loader.dense != loader.source.is_dense() {
            let (windows, pool) = (epoch.receiver.take(), loader.pool.clone());
            // One batch at a time, as a whole window of dense rows may be huge.
            epoch.add_stage(move |sender| {
                for window in windows.into_iter().flatten() {
                    window?
                        .into_iter()
                        .try_for_each(|batch| send(sender, vec![batch.other_form(&pool, team.threads)?]))?;
                }
                Ok(())
            })?;
        }
        Ok(epoch)
    }

    fn add_stage(&mut self, stage: impl FnOnce(&SyncSender<Message>) -> Result<()> + Send + 'static) -> Result<()> {
        let (sender, receiver) = sync_channel(0);
        let thread = std::thread::Builder::new().name("cytearc-loader".into()).spawn(move || {
            // If nobody listens any more, that is why it failed.
            let _ = stage(&sender).map_err(|error| sender.send(Err(error)));
        });
        self.threads.push(thread.map_err(|error| Error::io("start", "the loader's thread", error))?);
        self.receiver = Some(receiver);
        Ok(())
    }

    /// Waits at most `patience`, and returns whether [`next`](Iterator::next) would now return at once.
    pub fn wait(&mut self, patience: Duration) -> bool {
        let Some(receiver) = self.receiver.as_ref().filter(|_| self.ready.len() == 0) else { return true };
        match receiver.recv_timeout(patience) {
            Ok(Ok(batches)) => self.ready = batches.into_iter(),
            Ok(Err(error)) => (self.failure, self.receiver) = (Some(error), None),
            Err(RecvTimeoutError::Timeout) => return false,
            Err(RecvTimeoutError::Disconnected) => {
                self.receiver = None;
                // A panic must not look like the end of the epoch.
                if let Some(panic) = self.threads.drain(..).rev().find_map(|thread| thread.join().err()) {
                    std::panic::resume_unwind(panic);
                }
            }
        }
        true
    }
}

impl Iterator for Epoch {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        while !self.wait(Duration::from_secs(60)) {}
        self.failure.take().map(Err).or_else(|| self.ready.next().map(Ok))
    }
}

impl Drop for Epoch {
    fn drop(&mut self) {
        /// A thread that waits longer than this for a server is left to end on its own.
        const PATIENCE: Duration = Duration::from_secs(1);
        if self.process != std::process::id() {
            // A forked child has the handles, but not the threads.
            return std::mem::forget((self.receiver.take(), std::mem::take(&mut self.threads)));
        }
        self.stop.store(true, Relaxed);
        self.receiver = None;
        let start = Instant::now();
        while !self.threads.iter().all(JoinHandle::is_finished) && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

fn stopped() -> Error {
    refusal("it was stopped")
}

fn send(sender: &SyncSender<Message>, batches: Vec<Batch>) -> Result<()> {
    sender.send(Ok(batches)).map_err(|_| stopped())
}

impl Loader {
    fn read(&self, pass: Pass, team: Team, stop: &AtomicBool, sender: &SyncSender<Message>) -> Result<()> {
        // Another program may rewrite a dataset in place. Looking out for that gets a twentieth of the time.
        let mut next_check = Instant::now();
        let result = Workers::new(team.threads).ahead(team.ahead).map_prefetching(
            self.plan.windows(pass)?.flat_map(|window| Task::of(self, window)),
            |task| (task.start(), task),
            |scratch: &mut Scratch, (started, mut task)| match stop.load(Relaxed) {
                true => Err(stopped()),
                false => task.fill(started, scratch).map(|()| task),
            },
            |task| {
                let Some(batches) = task.finish() else { return Ok(()) };
                let start = Instant::now();
                if start >= next_check {
                    self.source.check_unchanged()?;
                    next_check = start + 20 * start.elapsed();
                }
                send(sender, batches)
            },
        );
        if stop.load(Relaxed) { result } else { self.source.check_unchanged().and(result) }
    }
}
