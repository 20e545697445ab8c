//! The source cache: what has been read from a slow store, kept on a local disk.

mod slots;

use std::fs::{DirBuilder, File};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cytearc_layout::{from_environment, parse_count};
use rustix::fs::{Mode, OFlags};
use slots::{BLOCK_BYTES, Name, Slots};

use super::process::PerProcess;
use super::{Bytes, Extent, Listing, Object, Pending, Store, Write};
use crate::parallel::lock;
use crate::{Context, Error, Result};

const USUAL_BYTES: u64 = 2 << 30;
const FILE: &str = "cytearc-source-cache-1";

/// Puts the source cache in front of `store`, unless `CYTEARC_SOURCE_CACHE_BYTES` is 0.
///
/// All the stores of a process share the one bound. A block is served only for the [version](Store::version) of
/// its object that the store has just opened, and objects without a version are read directly.
pub fn cached(store: Arc<dyn Store>, context: &Context) -> Result<Arc<dyn Store>> {
    let bytes = from_environment("CYTEARC_SOURCE_CACHE_BYTES", parse_count)?.unwrap_or(USUAL_BYTES);
    if bytes < Slots::LEAST_BYTES {
        return Ok(store);
    }
    let slots = match &context.local_cache {
        Some(folder) => Arc::new(kept_in(folder, bytes)?),
        None => temporary(crate::spill::disk_folder(&context.resources), bytes)?,
    };
    Ok(Arc::new(Cached { inner: store, slots }))
}

/// The process's own cache, in a file without a name.
fn temporary(folder: PathBuf, bytes: u64) -> Result<Arc<Slots>> {
    type Kept = Option<((PathBuf, u64), Arc<Slots>)>;
    static KEPT: PerProcess<Mutex<Kept>> = PerProcess::new();
    let (mut kept, wanted) = (lock(KEPT.get()), (folder, bytes));
    if let Some((_, slots)) = kept.as_ref().filter(|kept| kept.0 == wanted) {
        return Ok(slots.clone());
    }
    let slots = tempfile::tempfile_in(&wanted.0).and_then(|file| Slots::new(file, bytes));
    let slots = Arc::new(slots.map_err(|error| Error::io("keep the source cache in", wanted.0.display(), error))?);
    Ok(kept.insert((wanted, slots)).1.clone())
}

/// The user's cache in a folder, which others may share.
fn kept_in(folder: &Path, bytes: u64) -> Result<Slots> {
    if super::is_remote(folder) {
        return Err(Error::invalid(folder.display(), "a cache is kept on a local disk: name a folder"));
    }
    let (folder, user) = (super::local_path(folder)?, rustix::process::geteuid().as_raw());
    let failed = |error| Error::io("keep the source cache in", folder.display(), error);
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed)?;
    let (path, flags) = (folder.join(format!("{FILE}-{user}")), OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW);
    let file = rustix::fs::open(&path, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
    let file = File::from(file.map_err(|errno| failed(errno.into()))?);
    let found = file.metadata().map_err(failed)?;
    if found.uid() != user || found.mode() & 0o077 != 0 || found.nlink() != 1 {
        let problem = "others may read or change it: delete it, or keep the cache in another folder";
        return Err(Error::invalid(path.display(), problem));
    }
    Slots::new(file, bytes).map_err(failed)
}

struct Cached {
    inner: Arc<dyn Store>,
    slots: Arc<Slots>,
}

fn hash(text: &str, number: u64) -> [u8; 16] {
    let hash = blake2b_simd::Params::new().to_state().update(&number.to_le_bytes()).update(text.as_bytes()).finalize();
    *hash.as_bytes().first_chunk().expect("a hash has 64 bytes")
}

/// Blocks of one object that follow each other, and that are being fetched.
struct Run {
    names: Vec<Name>,
    /// The reads that it serves: each one's number, and where it starts in the object.
    reads: Vec<(usize, u64)>,
}

/// Copies what `from` and `to`, which start at these offsets of an object, have in common.
fn copy_shared(from: &[u8], from_start: u64, to: &mut [u8], to_start: u64) {
    let (start, end) = (from_start.max(to_start), (from_start + from.len() as u64).min(to_start + to.len() as u64));
    if start < end {
        let (from, len) = (&from[(start - from_start) as usize..], (end - start) as usize);
        to[(start - to_start) as usize..][..len].copy_from_slice(&from[..len]);
    }
}

impl Store for Cached {
    fn start_reads(&self, reads: Vec<(Object, Range<u64>)>) -> Result<Pending<Vec<Bytes>>> {
        let (mut fetches, mut runs) = (Vec::<(Object, Range<u64>)>::new(), Vec::<Run>::new());
        let (mut results, mut block) = (Vec::new(), Vec::new());
        for (read, (object, range)) in reads.into_iter().enumerate() {
            // A shard's index comes with the request that opens it, which is made in any case.
            let is_index = range.start > 0 && range.end == object.len && range.end < range.start + BLOCK_BYTES / 2;
            let is_cached = !is_index && range.start < range.end && range.end <= object.len;
            let Some(version) = self.inner.version(&object).filter(|_| is_cached) else {
                results.push(None);
                runs.push(Run { names: Vec::new(), reads: vec![(read, range.start)] });
                fetches.push((object, range));
                continue;
            };
            let (place, version) = (self.place(&object.key), hash(&version, object.len));
            let mut result = vec![0; (range.end - range.start) as usize];
            for number in range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES) {
                let name = Name { block: hash(&place, number), version };
                let span = number * BLOCK_BYTES..object.len.min((number + 1) * BLOCK_BYTES);
                block.resize((span.end - span.start) as usize, 0);
                if self.slots.get(&name, &mut block) {
                    copy_shared(&block, span.start, &mut result, range.start);
                    continue;
                }
                match fetches.last_mut().zip(runs.last_mut()) {
                    Some(((last, all), run))
                        if Arc::ptr_eq(&last.handle, &object.handle)
                            && !run.names.is_empty()
                            && (all.start..=all.end).contains(&span.start) =>
                    {
                        run.names.extend((all.end == span.start).then_some(name));
                        run.reads
                            .extend((run.reads.last() != Some(&(read, range.start))).then_some((read, range.start)));
                        all.end = all.end.max(span.end);
                    }
                    _ => {
                        runs.push(Run { names: vec![name], reads: vec![(read, range.start)] });
                        fetches.push((object.clone(), span));
                    }
                }
            }
            results.push(Some(result));
        }
        let starts: Vec<u64> = fetches.iter().map(|(_, range)| range.start).collect();
        let (fetching, slots) = (self.inner.start_reads(fetches)?, self.slots.clone());
        Ok(Pending::new(move || {
            let mut direct = Vec::new();
            for ((bytes, start), run) in fetching.wait()?.into_iter().zip(starts).zip(runs) {
                keep(&slots, &run.names, &bytes);
                for (read, read_start) in run.reads {
                    match &mut results[read] {
                        Some(result) => copy_shared(&bytes, start, result, read_start),
                        None => direct.push(bytes.clone()),
                    }
                }
            }
            let mut direct = direct.into_iter();
            Ok(results.into_iter().filter_map(|result| result.map(Bytes::from).or_else(|| direct.next())).collect())
        }))
    }

    fn expect(&self, key: &str, part: Extent) {
        let part = match part {
            // Only its version is needed.
            Extent::Range(_) if self.slots.has(&hash(&self.place(key), 0)) => Extent::Range(0..1),
            Extent::Range(range) => Extent::Range(range.start..range.end.next_multiple_of(BLOCK_BYTES)),
            other => other,
        };
        self.inner.expect(key, part);
    }

    fn location(&self) -> &str {
        self.inner.location()
    }

    fn address(&self) -> Option<PathBuf> {
        self.inner.address()
    }

    fn read_ahead(&self) -> Option<u64> {
        self.inner.read_ahead()
    }

    fn expect_listing(&self, folder: &str) {
        self.inner.expect_listing(folder);
    }

    fn forget(&self, key: &str) {
        self.inner.forget(key);
    }

    fn open(&self, key: &str) -> Result<Option<Object>> {
        self.inner.open(key)
    }

    fn version(&self, object: &Object) -> Option<String> {
        self.inner.version(object)
    }

    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.inner.get(key)
    }

    fn start_writes(&self, writes: Vec<Write>) -> Result<Pending<()>> {
        self.inner.start_writes(writes)
    }

    fn complete(&self, key: &str) -> Result<()> {
        self.inner.complete(key)
    }

    fn publish(&self, key: &str, bytes: Bytes, replace: bool) -> Result<()> {
        self.inner.publish(key, bytes, replace)
    }

    fn publish_over(&self, key: &str, old: &Bytes, new: Bytes) -> Result<()> {
        self.inner.publish_over(key, old, new)
    }

    fn flush(&self, folder: &str) -> Result<()> {
        self.inner.flush(folder)
    }

    fn list(&self, folder: &str) -> Result<Listing> {
        self.inner.list(folder)
    }

    fn size(&self, folder: &str) -> Result<u64> {
        self.inner.size(folder)
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.inner.remove(key)
    }

    fn check_unchanged(&self) -> Result<()> {
        self.inner.check_unchanged()
    }
}

/// A cache that cannot be written, as on a full disk, only makes reads slower.
fn keep(slots: &Slots, names: &[Name], bytes: &[u8]) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let kept =
        names.iter().zip(bytes.chunks(BLOCK_BYTES as usize)).try_for_each(|(name, block)| slots.put(name, block));
    if let Err(error) = kept
        && !HAS_WARNED.swap(true, Relaxed)
    {
        log::warn!("the source cache cannot be written ({error}), so some data will be fetched more than once");
    }
}
