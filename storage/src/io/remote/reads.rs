//! Opened objects, and the merged requests that read them.

use std::collections::VecDeque;
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, Weak};

use super::answer::{Answer, Body, Version};
use super::bucket::Bucket;
use super::failure::{Failure, Outcome, PAST_END};
use super::task::{Task, WeakTask};
use super::web::Web;
use crate::io::{Bytes, Extent, Object};
use crate::parallel::lock;

/// Ranges are read as one across a gap of this size, which takes far less time than a request.
const GAP_BYTES: u64 = 32 << 10;
/// They are not merged past this size, as several connections are faster than one.
const MERGED_BYTES: u64 = 4 << 20;
/// The whole objects that are kept on disk: at most these files and, beyond the first few, these bytes.
const COPIES: Range<usize> = 8..128;
const COPY_BYTES: u64 = 2 << 30;

pub(super) enum Backend {
    Bucket(Arc<Bucket>),
    Web(Box<Web>),
}

/// A store's server, with the objects that it sent whole when it was asked for a range.
pub(super) struct Source {
    pub backend: Backend,
    copies: Mutex<VecDeque<(Arc<File>, u64)>>,
    /// The reads under way, which threads that want the same bytes share.
    reading: Mutex<Vec<Reading>>,
}

type Reading = (Arc<Opened>, Range<u64>, WeakTask<Bytes>);

/// An object, with the bytes that came with the request that opened it.
pub(super) struct Opened {
    pub first: Answer,
    /// The lock lets one reader fetch it again for all.
    copy: Option<tokio::sync::Mutex<Weak<File>>>,
}

impl Opened {
    pub fn version(&self) -> &Version {
        &self.first.version
    }

    /// Where the bytes that it holds lie.
    pub fn held(&self) -> Range<u64> {
        if let Body::Bytes(start, bytes) = &self.first.body { *start..start + bytes.len() as u64 } else { 0..0 }
    }
}

impl Source {
    pub fn new(backend: Backend) -> Self {
        Self { backend, copies: Mutex::default(), reading: Mutex::default() }
    }

    /// A request that brings `range`, and where in the object its bytes start.
    fn request(self: &Arc<Self>, key: &Arc<str>, opened: &Arc<Opened>, range: Range<u64>) -> (Task<Bytes>, u64) {
        let mut reading = lock(&self.reading);
        reading.retain(|(.., task)| task.upgrade().is_some());
        let covers =
            |(other, all, _): &&Reading| Arc::ptr_eq(other, opened) && all.start <= range.start && range.end <= all.end;
        if let Some(shared) =
            reading.iter().filter(covers).find_map(|(_, all, task)| Some((task.upgrade()?, all.start)))
        {
            return shared;
        }
        let (source, key, own, wanted) = (self.clone(), key.clone(), opened.clone(), range.clone());
        let task = Task::start(async move { source.read(&key, &own, wanted).await });
        reading.push((opened.clone(), range.clone(), task.downgrade()));
        (task, range.start)
    }

    async fn fetch(&self, key: &str, part: &Extent) -> Outcome<Answer> {
        let answer = match &self.backend {
            Backend::Bucket(bucket) => bucket.fetch(key, part).await?,
            Backend::Web(web) => web.fetch(key, part).await?,
        };
        if let Body::File(file) = &answer.body {
            let mut copies = lock(&self.copies);
            copies.push_front((file.clone(), answer.version.len));
            while copies.len() > COPIES.end
                || copies.len() > COPIES.start && copies.iter().map(|copy| copy.1).sum::<u64>() > COPY_BYTES
            {
                copies.pop_back();
            }
        }
        Ok(answer)
    }

    /// Opens an object by fetching `part` of it.
    pub async fn open(&self, key: &str, mut part: Extent) -> Outcome<Option<Arc<Opened>>> {
        let mut first = loop {
            match self.fetch(key, &part).await {
                Err(failure) if failure.kind == ErrorKind::NotFound => return Ok(None),
                // Some servers send no tail that is longer than its object, and an empty object has no first byte.
                Err(failure) if failure.kind == PAST_END && part != Extent::All => {
                    part = if part == Extent::Range(0..1) { Extent::All } else { Extent::Range(0..1) };
                }
                answer => break answer?,
            }
        };
        let copy = if let Body::File(file) = &first.body { Some(Arc::downgrade(file).into()) } else { None };
        if copy.is_some() {
            first.body = Body::Bytes(0, Bytes::new());
        }
        Ok(Some(Arc::new(Opened { first, copy })))
    }

    async fn read(&self, key: &str, opened: &Opened, range: Range<u64>) -> Outcome<Bytes> {
        let mut copy = match &opened.copy {
            Some(copy) => Some(copy.lock().await),
            None => None,
        };
        if let Some(file) = copy.as_ref().and_then(|copy| copy.upgrade()) {
            return read_file(&file, range);
        }
        let answer = match self.fetch(key, &Extent::Range(range.clone())).await {
            Err(failure) if [ErrorKind::NotFound, PAST_END].contains(&failure.kind) => return Err(Failure::changed()),
            answer => answer?,
        };
        match &answer.body {
            _ if answer.version != *opened.version() => Err(Failure::changed()),
            Body::File(file) => {
                copy.iter_mut().for_each(|copy| **copy = Arc::downgrade(file));
                read_file(file, range)
            }
            Body::Bytes(..) => {
                answer.held(&range).ok_or_else(|| Failure::new(ErrorKind::InvalidData, "the server sent other bytes"))
            }
        }
    }
}

pub(super) fn read_file(file: &File, range: Range<u64>) -> Outcome<Bytes> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes.into())
}

/// One range that is being read.
pub(super) struct Read {
    /// Its first bytes, which came with the opening request.
    head: Bytes,
    /// The request that brings the rest, and where that lies in it.
    rest: Option<(Task<Bytes>, Range<usize>)>,
}

impl Read {
    pub fn wait(self) -> Outcome<Bytes> {
        let Some((request, part)) = self.rest else { return Ok(self.head) };
        let rest = request.wait()?.slice(part);
        Ok(if self.head.is_empty() { rest } else { [self.head, rest].concat().into() })
    }
}

/// Starts all the requests that these ranges need.
pub(super) fn start(source: &Arc<Source>, wanted: &[(&Object, Arc<Opened>, Range<u64>)]) -> Vec<Read> {
    let (mut reads, mut missing) = (Vec::new(), Vec::new());
    for (at, (_, opened, range)) in wanted.iter().enumerate() {
        let head =
            opened.first.held(&(range.start..opened.held().end.clamp(range.start, range.end))).unwrap_or_default();
        let rest = range.start + head.len() as u64..range.end;
        missing.extend((!rest.is_empty()).then_some((at, rest)));
        reads.push(Read { head, rest: None });
    }
    missing.sort_by_key(|(at, range)| (Arc::as_ptr(&wanted[*at].1), range.start));
    let mut missing = missing.into_iter().peekable();
    while let Some((at, mut all)) = missing.next() {
        let (object, opened, _) = &wanted[at];
        let mut members = vec![(at, all.clone())];
        while let Some((other, range)) = missing.next_if(|(other, range)| {
            let is_near = range.start <= all.end + GAP_BYTES && range.end <= all.start + MERGED_BYTES;
            Arc::ptr_eq(&wanted[*other].1, opened) && is_near
        }) {
            all.end = all.end.max(range.end);
            members.push((other, range));
        }
        let (request, start) = source.request(&object.key, opened, all);
        for (at, range) in members {
            reads[at].rest = Some((request.clone(), (range.start - start) as usize..(range.end - start) as usize));
        }
    }
    reads
}
