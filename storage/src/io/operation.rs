use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::{Bytes, IoMode};
use crate::{Error, Result};

/// One system call's worth of work on a file.
pub(super) struct Operation {
    pub place: String,
    pub file: Arc<File>,
    pub offset: u64,
    pub kind: Kind,
}

pub(super) enum Kind {
    Read(Vec<u8>),
    /// `direct` is the same file, opened to bypass the page cache.
    Write {
        bytes: Bytes,
        direct: Option<File>,
    },
    Sync,
}

impl Operation {
    /// Does with plain calls whatever io_uring, which answered `done`, has left.
    ///
    /// So a refused, cancelled or short operation needs no handling of its own, and a real fault is
    /// reported by the plain call that meets it again.
    fn complete(&mut self, done: Option<io::Result<usize>>) -> Result<()> {
        let (file, offset) = (&self.file, self.offset);
        let moved = done.as_ref().and_then(|done| done.as_ref().ok()).copied().unwrap_or(0);
        let (action, result) = match &mut self.kind {
            Kind::Read(buffer) => ("read", file.read_exact_at(&mut buffer[moved..], offset + moved as u64)),
            Kind::Write { bytes, direct } => {
                let direct = direct.as_ref().filter(|_| done.is_none());
                let moved = direct.and_then(|direct| direct.write_at(bytes, offset).ok()).unwrap_or(moved);
                ("write", file.write_all_at(&bytes[moved..], offset + moved as u64))
            }
            // The kernel reports a failed write-back only once, so that answer stands.
            Kind::Sync => match done {
                Some(Err(error)) if error.kind() == io::ErrorKind::InvalidInput => ("flush", sync(file)),
                Some(done) => ("flush", done.map(drop)),
                None => ("flush", sync(file)),
            },
        };
        result.map_err(|error| Error::io(action, &self.place, error))
    }
}

/// Flushes a file or a folder. Some network file systems cannot flush a folder, and need not.
pub(crate) fn sync(file: &File) -> io::Result<()> {
    match rustix::fs::fsync(file) {
        Err(rustix::io::Errno::INVAL) => Ok(()),
        result => Ok(result?),
    }
}

/// Starts a batch, and returns the call that waits for it.
pub(super) fn start(mode: IoMode, operations: Vec<Operation>) -> Box<dyn FnOnce() -> Result<Vec<Operation>> + Send> {
    fn complete(mut operations: Vec<Operation>, answers: Vec<Option<io::Result<usize>>>) -> Result<Vec<Operation>> {
        let mut answers = answers.into_iter();
        operations.iter_mut().try_for_each(|operation| operation.complete(answers.next().flatten()))?;
        Ok(operations)
    }
    #[cfg(all(target_os = "linux", not(feature = "portable")))]
    if mode == IoMode::Uring {
        let batch = super::uring::Batch::start(operations);
        return Box::new(|| batch.wait().and_then(|(operations, answers)| complete(operations, answers)));
    }
    let _ = mode;
    Box::new(|| complete(operations, Vec::new()))
}
