//! Batches through io_uring.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Mutex, OnceLock};

use io_uring::{IoUring, opcode, squeue, types::Fd};

use super::operation::{Kind, Operation};
use crate::parallel::lock;
use crate::{Error, Result};

const DEPTH: usize = 64;
/// The most that one operation asks for. Plain calls move the rest.
const MAX_LEN: usize = 1 << 30;

/// Rings with nothing in flight, each with the process that made it: a forked child must not share one.
/// Nobody waits for this lock, which such a child may find held for ever.
static IDLE: Mutex<Vec<(u32, IoUring)>> = Mutex::new(Vec::new());

/// Whether the system allows io_uring. Containers often do not.
pub(super) fn available() -> bool {
    static AVAILABLE: OnceLock<bool> = OnceLock::new();
    *AVAILABLE.get_or_init(|| match IoUring::new(DEPTH as u32) {
        Ok(ring) => {
            lock(&IDLE).push((std::process::id(), ring));
            true
        }
        Err(error) => {
            log::debug!("io_uring is refused here ({error}), so files are read with plain calls");
            false
        }
    })
}

/// What the kernel answered for each operation, where it was asked.
type Answers = Vec<Option<io::Result<usize>>>;

/// Operations in flight. It owns their buffers and files, and keeps them until the kernel is done.
pub(super) struct Batch {
    ring: Option<IoUring>,
    operations: Vec<Operation>,
    answers: Answers,
    pushed: usize,
    answered: usize,
}

impl Batch {
    pub fn start(operations: Vec<Operation>) -> Self {
        let idle =
            IDLE.try_lock().ok().and_then(|mut idle| idle.pop()).filter(|(process, _)| *process == std::process::id());
        let ring = idle.map(|(_, ring)| ring).or_else(|| IoUring::new(DEPTH as u32).ok());
        let answers = operations.iter().map(|_| None).collect();
        let mut batch = Self { ring, operations, answers, pushed: 0, answered: 0 };
        // Whatever is not submitted now is submitted by `wait`, which also reports a failure.
        let _ = batch.step(true, 0);
        batch
    }

    pub fn wait(mut self) -> Result<(Vec<Operation>, Answers)> {
        while self.ring.is_some() && self.answered < self.operations.len() {
            self.step(true, 1).map_err(|error| Error::io("wait for", &self.operations[0].place, error))?;
        }
        Ok((std::mem::take(&mut self.operations), std::mem::take(&mut self.answers)))
    }

    /// Queues more operations if `more` is set, submits, waits for `want` answers and collects all that came.
    fn step(&mut self, more: bool, want: usize) -> io::Result<()> {
        let Some(ring) = &mut self.ring else { return Ok(()) };
        while more && self.pushed < self.operations.len() && self.pushed - self.answered < DEPTH {
            let entry = entry(&mut self.operations[self.pushed]).user_data(self.pushed as u64);
            // SAFETY: the entry's buffer is on the heap and its file is open. `operations` owns both, and
            // neither is touched or freed before the answer comes: `wait` and `drop` see to that.
            unsafe { ring.submission().push(&entry) }.expect("at most DEPTH operations are in flight");
            self.pushed += 1;
        }
        match ring.submit_and_wait(want) {
            Err(error) if !matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => Err(error),
            _ => {
                for answer in ring.completion() {
                    let moved = usize::try_from(answer.result());
                    self.answers[answer.user_data() as usize] =
                        Some(moved.map_err(|_| io::Error::from_raw_os_error(-answer.result())));
                    self.answered += 1;
                }
                Ok(())
            }
        }
    }
}

fn entry(operation: &mut Operation) -> squeue::Entry {
    let (file, offset) = (Fd(operation.file.as_raw_fd()), operation.offset);
    match &mut operation.kind {
        Kind::Read(buffer) => {
            opcode::Read::new(file, buffer.as_mut_ptr(), buffer.len().min(MAX_LEN) as u32).offset(offset).build()
        }
        Kind::Write { bytes, direct } => {
            let file = direct.as_ref().map_or(file, |direct| Fd(direct.as_raw_fd()));
            opcode::Write::new(file, bytes.as_ptr(), bytes.len().min(MAX_LEN) as u32).offset(offset).build()
        }
        Kind::Sync => opcode::Fsync::new(file).build(),
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        while self.answered < self.pushed {
            if self.step(false, 1).is_err() {
                // The kernel may still write to the buffers, so they must never be freed.
                std::mem::forget(std::mem::take(&mut self.operations));
                return;
            }
        }
        let idle = self.ring.take().map(|ring| (std::process::id(), ring));
        if let Ok(mut rings) = IDLE.try_lock() {
            rings.extend(idle);
        }
    }
}
