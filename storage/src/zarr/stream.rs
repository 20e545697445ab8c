use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::Array;
use crate::Result;
use crate::io::{Bytes, Object, Pending};
use crate::parallel::lock;

/// A batch is closed once it holds this many bytes, chunks or files.
const BATCH_BYTES: u64 = 1 << 20;
const BATCH_CHUNKS: usize = 1024;
const BATCH_READS: usize = 32;
/// The objects of a remote store that are being opened ahead of the batches.
const OBJECTS_AHEAD: usize = 32;

/// A chunk as it is stored. [`Array::for_each_block`] and [`Array::decode`] check and decode it.
#[derive(Debug, Clone)]
pub struct Chunk {
    /// Its coordinates in the grid of chunks.
    pub at: Vec<usize>,
    /// Its encoded bytes, or `None` if it is not stored and so holds only the fill value.
    pub bytes: Option<Bytes>,
}

/// Chunks in a given order. The next batch is always being read while the current one is used.
pub struct ChunkStream<'a> {
    array: &'a Array,
    wanted: Box<dyn Iterator<Item = Vec<usize>> + 'a>,
    /// The next of those, whose objects have been announced, and whether each is the first of its object.
    announced: VecDeque<(Vec<usize>, bool)>,
    objects_ahead: usize,
    has_begun: bool,
    ready: VecDeque<Chunk>,
    reading: Option<Result<Batch>>,
}

/// The read that brings a chunk, and its bytes in that read.
type Part = (usize, Range<usize>);

struct Batch {
    chunks: Vec<(Chunk, Option<Part>)>,
    reads: Pending<Vec<Bytes>>,
}

impl<'a> ChunkStream<'a> {
    /// What [`Array::stream_bytes`] is for a local array.
    pub const MEMORY: u64 = 6 * BATCH_BYTES;

    pub(super) fn new(array: &'a Array, wanted: Box<dyn Iterator<Item = Vec<usize>> + 'a>) -> Self {
        let (announced, ready) = Default::default();
        // A remote chunk that is an object comes with the request that opens it, which a batch would wait for.
        let has_begun = array.store().read_ahead().is_none() || array.spec().shards.is_some();
        let mut stream = Self { array, wanted, announced, objects_ahead: 0, has_begun, ready, reading: None };
        stream.announce();
        stream.reading = has_begun.then(|| stream.start_batch().transpose()).flatten();
        stream
    }

    /// Tells a remote store which objects come next.
    fn announce(&mut self) {
        let Some(batch_bytes) = self.array.store().read_ahead() else { return };
        let (spec, mut objects) = (self.array.spec(), Vec::new());
        while self.objects_ahead < OBJECTS_AHEAD
            && self.announced.len() < 4 * BATCH_CHUNKS
            && let Some(at) = self.wanted.next()
        {
            let object_of = |at: &Vec<usize>| (at.len() == spec.shape.len()).then(|| spec.locate(at).0);
            let last = self.announced.back().and_then(|(last, _)| object_of(last));
            let new =
                object_of(&at).filter(|new| Some(new) != last.as_ref() && !lock(&self.array.loaded).contains_key(&at));
            self.objects_ahead += usize::from(new.is_some());
            self.announced.push_back((at, new.is_some()));
            objects.extend(new);
        }
        objects.iter().for_each(|object| self.array.expect_object(object, 2 * batch_bytes / self.objects_ahead as u64));
    }

    fn next_wanted(&mut self) -> Option<Vec<usize>> {
        self.announce();
        let Some((at, is_first)) = self.announced.pop_front() else { return self.wanted.next() };
        self.objects_ahead -= usize::from(is_first);
        Some(at)
    }

    fn start_batch(&mut self) -> Result<Option<Batch>> {
        let most_bytes = self.array.store().read_ahead().unwrap_or(BATCH_BYTES);
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        let mut reads: Vec<(Object, Range<u64>)> = Vec::new();
        while bytes < most_bytes && chunks.len() < BATCH_CHUNKS && reads.len() < BATCH_READS {
            let Some(at) = self.next_wanted() else { break };
            if let Some(loaded) = lock(&self.array.loaded).get(&at) {
                chunks.push((Chunk { at, bytes: loaded.clone() }, None));
                continue;
            }
            let source = self.array.find(&at)?.map(|(object, range)| {
                bytes += range.end - range.start;
                // Neighbours in a shard are one read.
                match reads.last_mut() {
                    Some((last, read)) if Arc::ptr_eq(&last.key, &object.key) && read.end == range.start => {
                        read.end = range.end
                    }
                    _ => reads.push((object, range.clone())),
                }
                let start = reads[reads.len() - 1].1.start;
                (reads.len() - 1, (range.start - start) as usize..(range.end - start) as usize)
            });
            chunks.push((Chunk { at, bytes: None }, source));
        }
        (!chunks.is_empty()).then(|| Ok(Batch { chunks, reads: self.array.store().start_reads(reads)? })).transpose()
    }

    fn receive(&mut self, batch: Batch) -> Result<()> {
        let reads = batch.reads.wait()?;
        self.reading = self.start_batch().transpose();
        for (Chunk { at, bytes }, source) in batch.chunks {
            self.ready.push_back(Chunk { at, bytes: source.map(|(read, range)| reads[read].slice(range)).or(bytes) });
        }
        Ok(())
    }
}

impl Iterator for ChunkStream<'_> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.reading = self.start_batch().transpose();
        }
        if self.ready.is_empty()
            && let Err(error) = self.reading.take()?.and_then(|batch| self.receive(batch))
        {
            return Some(Err(error));
        }
        self.ready.pop_front().map(Ok)
    }
}
