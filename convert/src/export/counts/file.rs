use std::path::Path;

use cytearc_codecs::AlignedBuffer;
use cytearc_storage::io::{Bytes, LocalStore, Pending, Store, Write};
use cytearc_storage::{Context, Error, Result};

/// Whole pages, which bypass the page cache.
const BATCH_BYTES: usize = 4 << 20;

/// A new file that is written from its start. One batch is in flight while the next one fills.
pub(super) struct FileWriter {
    folder: LocalStore,
    name: String,
    /// What messages call it.
    pub place: String,
    batch: AlignedBuffer,
    written: u64,
    writing: Option<Pending<()>>,
}

impl FileWriter {
    /// The memory of a writer.
    pub const MEMORY: u64 = 3 * BATCH_BYTES as u64;

    pub fn create(path: &Path, shown: &Path, context: &Context) -> Result<Self> {
        let folder = LocalStore::new(path.parent().unwrap_or(path), context.io)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        folder.put(&name, Bytes::new())?;
        let place = shown.display().to_string();
        Ok(Self { folder, name, place, batch: AlignedBuffer::default(), written: 0, writing: None })
    }

    pub fn len(&self) -> u64 {
        self.written + self.batch.len() as u64
    }

    /// Adds `bytes`, and returns where they start.
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<u64> {
        let start = self.len();
        while let Some(rest) = bytes.split_off(BATCH_BYTES - self.batch.len()..) {
            self.batch.extend_from_slice(std::mem::replace(&mut bytes, rest));
            self.write_batch(BATCH_BYTES)?;
        }
        self.batch.extend_from_slice(bytes);
        Ok(start)
    }

    fn write_batch(&mut self, room: usize) -> Result<()> {
        let (offset, end) = (self.written, self.len());
        let bytes = Bytes::from_owner(std::mem::replace(&mut self.batch, AlignedBuffer::with_capacity(room)));
        self.written = end;
        self.start(offset, bytes)
    }

    fn start(&mut self, offset: u64, bytes: Bytes) -> Result<()> {
        self.wait()?;
        self.writing = Some(self.folder.start_writes(vec![Write { key: self.name.clone(), offset, bytes }])?);
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.writing.take().map_or(Ok(()), Pending::wait).map_err(|error| match error {
            Error::Io { action, source, .. } => Error::io(action, &self.place, source),
            other => other,
        })
    }

    /// Writes the rest, puts `head` over the first bytes, and makes it all durable.
    pub fn finish(mut self, head: &[u8]) -> Result<()> {
        self.write_batch(0)?;
        self.start(0, Bytes::copy_from_slice(head))?;
        self.wait()?;
        self.folder.flush("")
    }
}
