//! Writes to an object store, which takes only whole objects.
//!
//! An object's pieces are spooled until it is complete. It then goes up in the background.

use std::collections::{HashMap, VecDeque};
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use cytearc_layout::Resources;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::PutMode;
use tokio::sync::Semaphore;

use super::bucket::Bucket;
use super::failure::{Failure, Outcome};
use super::task::Task;
use crate::Result;
use crate::io::process::PerProcess;
use crate::io::{Bytes, Write, join};
use crate::parallel::lock;
use crate::spill::{Buckets, Spool};

/// The pieces that a store keeps in memory. The rest wait on disk.
const SPOOLED_BYTES: u64 = 4 << 20;
/// A little over S3's smallest part, of which an object may have 10,000.
const PART_BYTES: u64 = 6 << 20;
const MOST_PARTS: u64 = 10_000;
/// What a process has on its way up at once.
const SENDING_BYTES: u64 = 4 * PART_BYTES;
/// A writer waits once this many complete objects, or bytes, have yet to arrive.
const QUEUED_OBJECTS: usize = 256;
const QUEUED_BYTES: u64 = 512 << 20;

/// The bytes of an object that is to be sent.
pub(super) struct Content {
    pub len: u64,
    pub read: Box<dyn Fn(Range<u64>) -> Outcome<Bytes> + Send + Sync>,
}

type Piece = (Range<u64>, Arc<Buckets<u8>>);

/// An object that is not known to be complete.
#[derive(Default)]
struct Growing {
    pieces: Vec<Piece>,
    has_grown: bool,
    was_sent: bool,
}

pub(super) struct Uploads {
    pub bucket: Arc<Bucket>,
    location: String,
    spool: Spool,
    growing: Mutex<HashMap<String, Growing>>,
    queue: Mutex<VecDeque<(String, u64, Task<()>)>>,
}

impl Uploads {
    pub fn new(bucket: Arc<Bucket>, location: &str, resources: &Resources) -> Result<Self> {
        // A peak that fits gives small files, which are freed as their objects arrive.
        let spool = Spool::new(SPOOLED_BYTES, 1, resources)?;
        Ok(Self { bucket, location: location.into(), spool, growing: Mutex::default(), queue: Mutex::default() })
    }

    pub fn write(&self, Write { key, offset, bytes }: Write) -> Result<()> {
        let mut pieces = Vec::new();
        for (start, piece) in (offset..).step_by(PART_BYTES as usize).zip(bytes.chunks(PART_BYTES as usize)) {
            let kept = self.spool.keep(vec![0, piece.len() as u32], piece.to_vec())?;
            pieces.push((start..start + piece.len() as u64, Arc::new(kept)));
        }
        let mut growing = lock(&self.growing);
        let object = growing.entry(key).or_default();
        object.pieces.extend(pieces);
        object.has_grown = true;
        Ok(())
    }

    pub fn complete(&self, key: &str) -> Result<()> {
        let object = lock(&self.growing).remove(key).filter(|object| object.has_grown);
        object.map_or(Ok(()), |object| self.enqueue(key, object.pieces, object.was_sent))
    }

    fn enqueue(&self, key: &str, pieces: Vec<Piece>, was_sent: bool) -> Result<()> {
        // A claimed place starts empty. So a request that outlives its claim cannot replace the next writer's object.
        let replace = was_sent || lock(&self.bucket.claimed_until).is_none();
        let len = pieces.iter().map(|(range, _)| range.end).max().unwrap_or(0);
        let mut queue = lock(&self.queue);
        // A failed upload stays in the queue, so that every later flush fails too.
        while let Some((first, _, task)) = queue.front()
            && (task.is_done()
                || queue.len() >= QUEUED_OBJECTS
                || queue.iter().any(|queued| queued.0 == key)
                || queue.iter().map(|queued| queued.1).sum::<u64>() > QUEUED_BYTES)
        {
            task.wait().map_err(|failure| failure.at("write", join(&self.location, first)))?;
            queue.pop_front();
        }
        let (bucket, own) = (self.bucket.clone(), key.to_owned());
        let content = Content { len, read: Box::new(move |range| assemble(&pieces, range)) };
        queue.push_back((key.into(), len, Task::start(async move { bucket.upload(&own, content, replace).await })));
        Ok(())
    }

    /// Sends what has been written at or under `folder`, and waits for it to arrive.
    pub fn flush(&self, folder: &str) -> Result<()> {
        let mut grown = Vec::new();
        for (key, object) in lock(&self.growing).iter_mut().filter(|(key, _)| is_under(key, folder)) {
            if std::mem::take(&mut object.has_grown) {
                grown.push((key.clone(), object.pieces.clone(), std::mem::replace(&mut object.was_sent, true)));
            }
        }
        grown.into_iter().try_for_each(|(key, pieces, was_sent)| self.enqueue(&key, pieces, was_sent))?;
        let failed = |key: &str, failure: Failure| failure.at("write", join(&self.location, key));
        self.queued(folder).into_iter().try_for_each(|(key, task)| task.wait().map_err(|failure| failed(&key, failure)))
    }

    /// Sends nothing more at or under `folder`, and lets what is on its way arrive, so that it can be removed.
    pub fn abandon(&self, folder: &str) {
        lock(&self.growing).retain(|key, _| !is_under(key, folder));
        self.queued(folder).into_iter().for_each(|(_, task)| drop(task.wait()));
        lock(&self.queue).retain(|(key, ..)| !is_under(key, folder));
    }

    fn queued(&self, folder: &str) -> Vec<(String, Task<()>)> {
        let queue = lock(&self.queue);
        queue
            .iter()
            .filter(|(key, ..)| is_under(key, folder))
            .map(|(key, _, task)| (key.clone(), task.clone()))
            .collect()
    }
}

fn is_under(key: &str, folder: &str) -> bool {
    key.strip_prefix(folder).is_some_and(|rest| folder.is_empty() || rest.is_empty() || rest.starts_with('/'))
}

fn assemble(pieces: &[Piece], range: Range<u64>) -> Outcome<Bytes> {
    let (mut bytes, mut buffer) = (vec![0; (range.end - range.start) as usize], Vec::new());
    for (span, piece) in pieces.iter().filter(|(span, _)| span.start < range.end && range.start < span.end) {
        piece.load(0..1, &mut buffer).map_err(|error| Failure::new(ErrorKind::Other, error))?;
        let (start, end) = (span.start.max(range.start), span.end.min(range.end));
        let within = |outer: &Range<u64>| (start - outer.start) as usize..(end - outer.start) as usize;
        bytes[within(&range)].copy_from_slice(&piece.get(0, &(0..1), &buffer)[within(span)]);
    }
    Ok(bytes.into())
}

struct Room(Semaphore);

impl Default for Room {
    fn default() -> Self {
        Self(Semaphore::new(SENDING_BYTES as usize))
    }
}

impl Bucket {
    /// Stores an object, which appears whole or not at all. Only one of a single part is sure not to `replace` another.
    pub async fn upload(&self, key: &str, content: Content, replace: bool) -> Outcome<()> {
        static ROOM: PerProcess<Room> = PerProcess::new();
        let (len, content) = (content.len, &content);
        let take = |range: Range<u64>| async move {
            let room = ROOM.get().0.acquire_many((range.end - range.start).min(SENDING_BYTES) as u32).await;
            Outcome::Ok(((content.read)(range)?, room))
        };
        if len <= PART_BYTES {
            let (bytes, _room) = take(0..len).await?;
            return self.put(key, bytes, if replace { PutMode::Overwrite } else { PutMode::Create }).await.map(drop);
        }
        let (size, upload) = (PART_BYTES.max(len.div_ceil(MOST_PARTS)), &self.begin_parts(key).await?);
        let put = |number: u64| async move {
            let (bytes, _room) = take(number * size..len.min((number + 1) * size)).await?;
            self.put_part(key, upload, number as usize, bytes).await
        };
        let all = async {
            let parts = stream::iter(0..len.div_ceil(size)).map(put).buffered(8).try_collect().await?;
            self.join_parts(key, upload, parts, len).await
        };
        let sent = all.await;
        if sent.is_err() {
            let _ = self.drop_parts(key, upload).await;
        }
        sent
    }
}
