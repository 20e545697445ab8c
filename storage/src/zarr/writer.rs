use std::collections::BTreeMap;
use std::sync::Arc;

use cytearc_codecs::{AlignedBuffer, Compressor, Encoding};

use super::metadata::check_geometry;
use super::shard::ShardIndex;
use super::{ArraySpec, Attributes, DIMENSIONS, Dialect, ElementType, METADATA, stamp};
use crate::io::{Bytes, Pending, Store, Write, join};
use crate::{Draft, Error, Result};

/// Chunks are held until they make a batch of this many bytes or finished files.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_FILES: usize = 64;
const PAGE: usize = AlignedBuffer::ALIGNMENT;

/// Writes an array from encoded chunks, which may come in any order, and its metadata last.
///
/// Chunks go straight to their shards, so no shard is ever held whole.
pub struct ArrayWriter {
    store: Arc<dyn Store>,
    path: String,
    spec: ArraySpec,
    encoding: Encoding,
    dialect: Dialect,
    open: BTreeMap<Vec<usize>, OpenObject>,
    chunks: usize,
    held: usize,
    finished_files: usize,
    /// The batch in flight, and the objects that it completes.
    writing: Option<(Pending<()>, Vec<String>)>,
}

struct OpenObject {
    index: ShardIndex,
    missing: usize,
    written: u64,
    len: u64,
    unwritten: Vec<Bytes>,
}

impl ArrayWriter {
    /// The memory of a writer, besides its last chunk.
    pub const MEMORY: u64 = 3 * BATCH_BYTES as u64;

    /// Starts an array at `path`.
    pub fn new(draft: &Draft, path: &str, spec: ArraySpec, compressor: Compressor) -> Result<Self> {
        let store = draft.writer_of(path)?.clone();
        let (dialect, is_bytes) = (draft.dialect, matches!(spec.element, ElementType::Bytes(_)));
        let written_type = match is_bytes || dialect == Dialect::V2 && spec.shards.is_some() {
            true => Err("byte strings are never written, nor shards in Zarr v2".into()),
            false => Ok(()),
        };
        written_type
            .and_then(|()| check_geometry(&spec))
            .map_err(|problem| Error::invalid(store.place(path), problem))?;
        let (encoding, open) = (spec.encoding(compressor, dialect), BTreeMap::new());
        Ok(Self {
            store,
            path: path.into(),
            spec,
            encoding,
            dialect,
            open,
            chunks: 0,
            held: 0,
            finished_files: 0,
            writing: None,
        })
    }

    /// The array's shape and chunks.
    pub fn spec(&self) -> &ArraySpec {
        &self.spec
    }

    /// Changes the length of the first axis of an array without shards, whose length was not known at the start.
    pub(super) fn set_rows(&mut self, rows: usize) {
        self.spec.shape[0] = rows;
    }

    /// How its chunks must be encoded.
    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// Adds the chunk at these coordinates. Each must be put exactly once, even if it holds only zeros.
    pub fn put(&mut self, chunk: &[usize], bytes: Vec<u8>) -> Result<()> {
        let (at, slot) = self.spec.locate(chunk);
        let object = self.open.entry(at).or_insert_with_key(|at| {
            let (per_object, grid) = (self.spec.chunks_per_object(), self.spec.grid());
            let missing =
                (0..at.len()).map(|axis| per_object[axis].min(grid[axis] - at[axis] * per_object[axis])).product();
            OpenObject {
                index: ShardIndex::empty(per_object.iter().product()),
                missing,
                written: 0,
                len: 0,
                unwritten: vec![],
            }
        });
        assert!(object.index.get(slot).is_none(), "chunk {chunk:?} was put twice");
        object.index.set(slot, object.len, bytes.len() as u64);
        (self.chunks, self.held) = (self.chunks + 1, self.held + bytes.len());
        object.push(bytes);
        object.missing -= 1;
        if object.missing == 0 {
            if self.spec.shards.is_some() {
                object.push(object.index.to_bytes());
            }
            self.finished_files += 1;
        }
        if self.held >= BATCH_BYTES || self.finished_files >= BATCH_FILES { self.write_batch() } else { Ok(()) }
    }

    /// Starts to write what is held, in whole pages so that it can bypass the page cache.
    fn write_batch(&mut self) -> Result<()> {
        let room = self.open.values().map(|object| (object.len - object.written) as usize + PAGE).sum();
        let (mut buffer, mut parts) = (AlignedBuffer::with_capacity(room), Vec::new());
        for (at, object) in &mut self.open {
            let start = buffer.len().next_multiple_of(PAGE);
            buffer.resize(start);
            object.unwritten.drain(..).for_each(|bytes| buffer.extend_from_slice(&bytes));
            let end = if object.missing == 0 { buffer.len() } else { buffer.len() / PAGE * PAGE };
            object.unwritten.push(Bytes::copy_from_slice(&buffer[end..]));
            if end > start || object.missing == 0 {
                let numbers = at.iter().map(usize::to_string);
                let name = match self.dialect {
                    Dialect::V2 if at.is_empty() => "0".into(),
                    Dialect::V2 => numbers.collect::<Vec<_>>().join("."),
                    _ => numbers.fold("c".into(), |name, number| format!("{name}/{number}")),
                };
                parts.push((join(&self.path, &name), object.written, start..end, object.missing == 0));
                object.written += (end - start) as u64;
            }
        }
        self.open.retain(|_, object| object.missing > 0);
        (self.held, self.finished_files) = (0, 0);

        let buffer = Bytes::from_owner(buffer);
        for parts in parts.chunks(BATCH_FILES) {
            self.wait()?;
            let write = |(key, offset, range, _): &(String, u64, std::ops::Range<usize>, bool)| Write {
                key: key.clone(),
                offset: *offset,
                bytes: buffer.slice(range.clone()),
            };
            let complete = parts.iter().filter(|part| part.3).map(|part| part.0.clone()).collect();
            self.writing = Some((self.store.start_writes(parts.iter().map(write).collect())?, complete));
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        let Some((writes, complete)) = self.writing.take() else { return Ok(()) };
        writes.wait()?;
        complete.iter().try_for_each(|key| self.store.complete(key))
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        self.write_batch().and_then(|()| self.wait())
    }

    /// Writes the rest of the whole objects that a guest of a draft has put, and returns the number of their chunks.
    pub fn finish_share(mut self) -> Result<usize> {
        assert!(self.open.values().all(|object| object.missing == 0), "a share ends inside a shard");
        self.flush().map(|()| self.chunks)
    }

    /// Counts chunks that a guest has written.
    pub fn add_share(&mut self, chunks: usize) {
        self.chunks += chunks;
    }

    /// Writes the rest, then the metadata with these attributes.
    pub fn finish(mut self, mut attributes: Attributes) -> Result<()> {
        self.flush()?;
        let expected: usize = self.spec.grid().iter().product();
        if self.chunks != expected || !self.open.is_empty() {
            let problem = format!("{} of its {expected} chunks were written", self.chunks);
            return Err(Error::invalid(self.store.place(&self.path), problem));
        }
        let documents = match self.dialect {
            Dialect::V2 => {
                attributes.extend(self.spec.dimension_names.clone().map(|names| (DIMENSIONS.into(), names.into())));
                stamp::v2_documents(".zarray", &self.spec.to_v2_json(&self.encoding), attributes)
            }
            dialect => vec![(METADATA, stamp::seal(self.spec.to_json(&self.encoding, dialect), attributes))],
        };
        documents.into_iter().try_for_each(|(name, bytes)| self.store.put(&join(&self.path, name), bytes))
    }
}

impl OpenObject {
    fn push(&mut self, bytes: Vec<u8>) {
        self.len += bytes.len() as u64;
        self.unwritten.push(bytes.into());
    }
}
