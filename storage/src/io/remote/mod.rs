//! Stores in S3, Google Cloud Storage and Azure, and on HTTP servers and Hugging Face.
//!
//! A request costs tens of milliseconds whatever its size. So the request that opens an object also brings the
//! part of it that is wanted first, readers say early what they [`expect`](Store::expect), and answers are remembered.

mod answer;
mod bucket;
mod clients;
mod failure;
mod hub;
mod listing;
mod reads;
mod session;
mod settings;
mod task;
mod uploads;
mod web;

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use answer::Version;
use cytearc_layout::Resources;
use failure::Failure;
use object_store::PutMode;
use reads::{Backend, Opened};
use session::{COMMITS, Session};
use settings::Settings;
use task::Task;
use uploads::{Content, Uploads};

use super::process::PerProcess;
use super::{Bytes, Extent, Listing, Object, Pending, Store, Write, handle, join, shown};
use crate::draft::CLAIM;
use crate::parallel::lock;
use crate::zarr::METADATA;
use crate::{Context, Error, Result};

/// What comes with an object that is opened unannounced.
const OPENING_BYTES: u64 = 16 << 10;
/// The least and the most that a stream reads in one batch.
const BATCH_BYTES: Range<u64> = 1 << 20..8 << 20;
/// The documents that make a store exist.
const ROOTS: [&str; 2] = [METADATA, ".zgroup"];

pub(super) struct RemoteStore {
    address: PathBuf,
    location: String,
    settings: Settings,
    resources: Resources,
    batch_bytes: u64,
    session: PerProcess<Session>,
    /// The root's document, as it was first read.
    root: OnceLock<(&'static str, Version, Bytes)>,
    has_published: AtomicBool,
}

impl RemoteStore {
    pub fn new(location: &Path, context: &Context) -> Result<Self> {
        let mut resources = context.resources.clone();
        resources.tmp_dir = crate::spill::disk_folder(&resources);
        let store = Self {
            address: location.into(),
            location: shown(location),
            settings: Settings::new(location, &context.storage_options)?,
            batch_bytes: (resources.free() / resources.threads as u64 / 128).clamp(BATCH_BYTES.start, BATCH_BYTES.end),
            resources,
            session: PerProcess::new(),
            root: OnceLock::new(),
            has_published: AtomicBool::new(false),
        };
        store.session()?;
        Ok(store)
    }

    pub fn as_store(&self) -> &dyn Store {
        self
    }

    pub fn into_store(self) -> Arc<dyn Store> {
        Arc::new(self)
    }

    fn session(&self) -> Result<&Session> {
        let ahead = 4 * self.batch_bytes * self.resources.threads as u64;
        self.session.get_or_make(|| Session::new(&self.settings, &self.location, &self.resources, ahead))
    }

    fn uploads(&self) -> Result<&Uploads> {
        let problem = "this kind of location can only be read: write to a local path, or to s3, gs or az";
        let read_only =
            || Error::io("write", &self.location, std::io::Error::new(ErrorKind::ReadOnlyFilesystem, problem));
        self.session()?.uploads.as_ref().ok_or_else(read_only)
    }

    pub fn check_writable(&self) -> Result<()> {
        self.uploads().map(drop)
    }

    /// The session, once what this store has written at or under `key` has arrived.
    fn settled(&self, key: &str) -> Result<&Session> {
        if key.split('/').any(|part| part == "..") {
            return Err(Error::invalid(self.place(key), "a name inside a store cannot lead out of it"));
        }
        let session = self.session()?;
        session.uploads.iter().try_for_each(|uploads| uploads.flush(key)).map(|()| session)
    }

    fn open_with(&self, key: &str, part: Extent) -> Result<Option<Object>> {
        let opened = self.settled(key)?.open(key, part).map_err(|failure| failure.at("read", self.place(key)))?;
        Ok(opened.map(|opened| Object { key: key.into(), len: opened.version().len, handle: opened }))
    }

    fn whole(&self, key: &str) -> Result<Option<(Version, Bytes)>> {
        let with_bytes = |object: Object| {
            Ok((handle::<Opened>(self, &object, &(0..0))?.version().clone(), self.read(&object, 0..object.len)?))
        };
        self.open_with(key, Extent::All)?.map(with_bytes).transpose()
    }

    /// Whether a refusal to send the document at `key` means that there is none. A bucket that may be read but not
    /// listed answers so, and then its root can still be read. A chunk is never taken to be absent this way.
    fn is_hidden_absence(&self, key: &str) -> bool {
        let name = key.rsplit('/').next().unwrap_or(key);
        let is_document = name == METADATA || name.starts_with('.');
        match self.root.get() {
            Some((root, ..)) => is_document && key != *root && self.check_unchanged().is_ok(),
            None => {
                is_document
                    && ROOTS.iter().any(|root| *root != key && self.whole(root).is_ok_and(|found| found.is_some()))
            }
        }
    }

    fn put_now(&self, key: &str, bytes: Bytes, mode: PutMode) -> Result<()> {
        let (session, bucket, started) = (self.settled(key)?, &self.uploads()?.bucket, SystemTime::now());
        let (own, sent, sender) = (key.to_owned(), bytes.clone(), bucket.clone());
        let put = Task::start(async move { sender.put(&own, sent, mode).await }).wait();
        session.wrote(key);
        if key == CLAIM {
            let mut until = lock(&bucket.claimed_until);
            match &put {
                Ok(_) => *until = Some(started + self.settings.claim_timeout),
                Err(failure) if failure.kind == ErrorKind::AlreadyExists => {
                    *until = until.and(Some(SystemTime::UNIX_EPOCH))
                }
                Err(_) => {}
            }
        } else {
            COMMITS.fetch_add(1, Relaxed);
            self.has_published.fetch_or(put.is_ok() && ROOTS.contains(&key), Relaxed);
        }
        *lock(&session.published) = put.as_ref().ok().map(|tag| (key.into(), bytes, tag.clone()));
        put.map(drop).map_err(|failure| failure.at("write", self.place(key)))
    }

    /// Stores a file as an object, whole or not at all.
    pub fn upload(&self, key: &str, file: File, replace: bool) -> Result<()> {
        let len = file.metadata().map_err(|error| Error::io("write", self.place(key), error))?.len();
        let content = Content { len, read: Box::new(move |range| reads::read_file(&file, range)) };
        let (bucket, own) = (self.uploads()?.bucket.clone(), key.to_owned());
        let sent = Task::start(async move { bucket.upload(&own, content, replace).await }).wait();
        self.session()?.wrote(key);
        sent.map_err(|failure| failure.at("write", self.place(key)))
    }

    /// Lists a group without the server's help.
    fn list_otherwise(&self, folder: &str, failure: Failure) -> Result<Listing> {
        for name in [METADATA, ".zmetadata"] {
            if let Some(listing) = self.get(name)?.and_then(|document| listing::consolidated(&document, folder)) {
                return Ok(listing);
            }
        }
        let remedy = "let it list them, or run zarr.consolidate_metadata on the store, which names all but the chunks";
        Err(failure.advising(remedy).at("list", self.place(folder)))
    }
}

impl Store for RemoteStore {
    fn location(&self) -> &str {
        &self.location
    }

    fn address(&self) -> Option<PathBuf> {
        Some(self.address.clone())
    }

    fn read_ahead(&self) -> Option<u64> {
        Some(self.batch_bytes)
    }

    fn expect(&self, key: &str, part: Extent) {
        // Whoever opens it meets the error.
        let _ = self.settled(key).map(|session| session.opening(key, part));
    }

    fn expect_listing(&self, folder: &str) {
        let _ = self.settled(folder).map(|session| session.listing(folder));
    }

    fn forget(&self, key: &str) {
        let _ = self.session().map(|session| session.forget(key));
    }

    fn open(&self, key: &str) -> Result<Option<Object>> {
        self.open_with(key, Extent::Range(0..OPENING_BYTES))
    }

    fn version(&self, object: &Object) -> Option<String> {
        // A query may choose the file, and is no part of its place.
        let query = self.settings.query.as_deref().or(self.settings.option("http_query")).unwrap_or_default();
        let mark = object.handle.downcast_ref::<Opened>()?.version().mark.as_ref()?;
        Some(format!("{mark} {}", blake2b_simd::blake2b(query.as_bytes()).to_hex()))
    }

    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let found = match self.whole(key) {
            Err(error) if error.io_kind() == Some(ErrorKind::PermissionDenied) && self.is_hidden_absence(key) => None,
            found => found?,
        };
        if let Some((root, (version, bytes))) = ROOTS.into_iter().find(|root| *root == key).zip(found.clone()) {
            let _ = self.root.set((root, version, bytes));
        }
        Ok(found.map(|(_, bytes)| bytes))
    }

    fn start_reads(&self, reads: Vec<(Object, Range<u64>)>) -> Result<Pending<Vec<Bytes>>> {
        let wanted =
            reads.iter().map(|(object, range)| Ok((object, handle::<Opened>(self, object, range)?, range.clone())));
        let started = reads::start(&self.session()?.source, &wanted.collect::<Result<Vec<_>>>()?);
        let location = self.location.clone();
        let finish = move |(read, (object, _)): (reads::Read, (Object, _))| {
            read.wait().map_err(|failure| failure.at("read", join(&location, &object.key)))
        };
        Ok(Pending::new(|| started.into_iter().zip(reads).map(finish).collect()))
    }

    fn start_writes(&self, writes: Vec<Write>) -> Result<Pending<()>> {
        for write in writes {
            self.session()?.wrote(&write.key);
            self.uploads()?.write(write)?;
        }
        Ok(Pending::new(|| Ok(())))
    }

    fn complete(&self, key: &str) -> Result<()> {
        self.uploads()?.complete(key)
    }

    fn publish(&self, key: &str, bytes: Bytes, replace: bool) -> Result<()> {
        self.put_now(key, bytes, if replace { PutMode::Overwrite } else { PutMode::Create })
    }

    fn publish_over(&self, key: &str, old: &Bytes, new: Bytes) -> Result<()> {
        let changed = || Error::Changed { place: self.place(key) };
        let own = lock(&self.session()?.published).clone().filter(|own| own.0 == key && own.1 == old);
        let tag = match own {
            Some((.., tag)) => tag,
            None => {
                self.forget(key);
                self.whole(key)?.filter(|found| found.1 == old).and_then(|found| found.0.tag).ok_or_else(changed)?
            }
        };
        match self.put_now(key, new, PutMode::Update(tag)) {
            Err(error) if matches!(error, Error::Exists { .. }) || error.io_kind() == Some(ErrorKind::NotFound) => {
                Err(changed())
            }
            put => put,
        }
    }

    fn flush(&self, folder: &str) -> Result<()> {
        self.settled(folder).map(drop)
    }

    fn list(&self, folder: &str) -> Result<Listing> {
        let mut listing = match self.settled(folder)?.list(folder) {
            Err(failure) if failure.kind == ErrorKind::Unsupported => self.list_otherwise(folder, failure)?,
            Err(failure) if failure.kind == ErrorKind::PermissionDenied && self.root.get().is_some() => {
                self.list_otherwise(folder, Failure::new(ErrorKind::Unsupported, "the bucket may not be listed"))?
            }
            listing => listing.map_err(|failure| failure.at("list", self.place(folder)))?,
        };
        for names in [&mut listing.objects, &mut listing.folders] {
            names.retain(|name| !["", ".", ".."].contains(&&name[..]));
            names.sort();
            names.dedup();
        }
        Ok(listing)
    }

    fn size(&self, folder: &str) -> Result<u64> {
        if let Backend::Bucket(bucket) = &self.settled(folder)?.source.backend {
            let (bucket, own) = (bucket.clone(), folder.to_owned());
            let size = Task::start(async move { bucket.size(&own).await }).wait();
            return size.map_err(|failure| failure.at("list", self.place(folder)));
        }
        let Listing { objects, folders } = self.list(folder)?;
        let [objects, folders] =
            [objects, folders].map(|names| Vec::from_iter(names.iter().map(|name| join(folder, name))));
        folders.iter().for_each(|folder| self.expect_listing(folder));
        let mut size = 0;
        for keys in objects.chunks(1000) {
            keys.iter().for_each(|key| self.expect(key, Extent::Range(0..1)));
            size += keys.iter().map(|key| Ok(self.open(key)?.map_or(0, |object| object.len))).sum::<Result<u64>>()?;
        }
        folders.iter().map(|folder| self.size(folder)).chain([Ok(size)]).sum()
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.uploads()?.abandon(key);
        let (session, bucket, own) = (self.settled(key)?, self.uploads()?.bucket.clone(), key.to_owned());
        let removed = Task::start(async move { bucket.remove(&own).await }).wait();
        if key == CLAIM {
            *lock(&self.uploads()?.bucket.claimed_until) = None;
        }
        session.forget_all();
        COMMITS.fetch_add(1, Relaxed);
        removed.map_err(|failure| failure.at("remove", self.place(key)))
    }

    fn check_unchanged(&self) -> Result<()> {
        let Some((key, version, bytes)) = self.root.get().filter(|_| !self.has_published.load(Relaxed)) else {
            return Ok(());
        };
        self.forget(key);
        match self.whole(key)? {
            Some(now) if now.0 == *version && now.1 == bytes => Ok(()),
            _ => Err(Error::Changed { place: self.location.clone() }),
        }
    }
}
