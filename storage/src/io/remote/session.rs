//! What one process holds of a remote store: its connections, and what it has lately been told.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cytearc_layout::Resources;
use object_store::UpdateVersion;

use super::bucket::Bucket;
use super::failure::{Failure, Outcome};
use super::reads::{Backend, Opened, Source};
use super::settings::{Service, Settings};
use super::task::Task;
use super::uploads::Uploads;
use super::web::Web;
use crate::Result;
use crate::io::lru::Lru;
use crate::io::{Bytes, Extent, Listing};
use crate::parallel::lock;

/// Metadata, shard indexes and small chunks are remembered up to this size, and listings up to this many names.
const RECENT_BYTES: u64 = 8 << 20;
const LISTED_NAMES: u64 = 20_000;
/// About the memory of an entry besides its bytes, and the size of a metadata document.
const ENTRY_BYTES: u64 = 1 << 10;

/// The commits that this process has made, each of which outdates the metadata and listings that are remembered.
pub(super) static COMMITS: AtomicU64 = AtomicU64::new(0);

/// An opening request, with the count of commits for which its answer holds if it is for a document.
type Opening = (Task<Option<Arc<Opened>>>, Option<u64>);

pub(super) struct Session {
    pub source: Arc<Source>,
    /// `None` if the service cannot be written to.
    pub uploads: Option<Uploads>,
    /// The object that was last published, so that it can be replaced without being read first.
    pub published: Mutex<Option<(String, Bytes, UpdateVersion)>>,
    expected: Mutex<Lru<String, Opening>>,
    recent: Mutex<Lru<String, Opening>>,
    listings: Mutex<Lru<(String, u64), Task<Listing>>>,
}

impl Session {
    /// `ahead` is the most that is held for objects that have been expected and not yet opened.
    pub fn new(settings: &Settings, location: &str, resources: &Resources, ahead: u64) -> Result<Self> {
        // It fails only if there is a provider already.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let failed = |failure: Failure| failure.at("open", location.into());
        let (backend, uploads) = match settings.service {
            Service::Http | Service::HuggingFace => {
                (Backend::Web(Box::new(Web::new(settings, resources.tmp_dir.clone()).map_err(failed)?)), None)
            }
            _ => {
                let bucket = Arc::new(Bucket::new(settings).map_err(failed)?);
                (Backend::Bucket(bucket.clone()), Some(Uploads::new(bucket, location, resources)?))
            }
        };
        Ok(Self {
            source: Arc::new(Source::new(backend)),
            uploads,
            published: Mutex::default(),
            expected: Mutex::new(Lru::new(RECENT_BYTES + ahead)),
            recent: Mutex::new(Lru::new(RECENT_BYTES)),
            listings: Mutex::new(Lru::new(LISTED_NAMES)),
        })
    }

    /// The request that opens an object. Unless one is remembered, it is started, and brings `part`.
    pub fn opening(&self, key: &str, part: Extent) -> Opening {
        let commits = COMMITS.load(Relaxed);
        let holds = |(_, when): &&Opening| when.is_none_or(|when| when == commits);
        let mut expected = lock(&self.expected);
        if let Some(known) = expected.get(key).filter(holds).or(lock(&self.recent).get(key).filter(holds)) {
            return known.clone();
        }
        let (source, own, when) = (self.source.clone(), key.to_owned(), (part == Extent::All).then_some(commits));
        let weight = match &part {
            Extent::All => 0,
            Extent::Range(range) => range.end - range.start,
            Extent::Tail(len) => *len,
        };
        let opening = (Task::start(async move { source.open(&own, part).await }), when);
        expected.insert(key.into(), opening.clone(), ENTRY_BYTES + weight);
        opening
    }

    pub fn open(&self, key: &str, part: Extent) -> Outcome<Option<Arc<Opened>>> {
        let opening = self.opening(key, part);
        let (opened, mut expected) = (opening.0.wait(), lock(&self.expected));
        if let (Some(_), Ok(found)) = (expected.remove(key), &opened) {
            let held = found.as_ref().map_or(0, |found| found.held().end - found.held().start);
            let when = opening.1.or(found.is_none().then(|| COMMITS.load(Relaxed)));
            // One large chunk would push out many indexes.
            if held <= RECENT_BYTES / 16 {
                lock(&self.recent).insert(key.into(), (opening.0, when), ENTRY_BYTES + held);
            }
        }
        opened
    }

    pub fn forget(&self, key: &str) {
        lock(&self.expected).remove(key);
        lock(&self.recent).remove(key);
    }

    /// Forgets what a write to `key` outdates.
    pub fn wrote(&self, key: &str) {
        self.forget(key);
        lock(&self.listings).clear();
    }

    pub fn forget_all(&self) {
        [&self.expected, &self.recent].into_iter().for_each(|known| lock(known).clear());
        lock(&self.listings).clear();
    }

    /// The request that lists a folder, which is started unless one is remembered.
    pub fn listing(&self, folder: &str) -> Task<Listing> {
        let (name, mut listings) = ((folder.to_owned(), COMMITS.load(Relaxed)), lock(&self.listings));
        if let Some(known) = listings.get(&name) {
            return known.clone();
        }
        let (source, folder) = (self.source.clone(), folder.to_owned());
        let task = Task::start(async move {
            match &source.backend {
                Backend::Bucket(bucket) => bucket.list(&folder).await,
                Backend::Web(web) => web.list(&folder).await,
            }
        });
        listings.insert(name, task.clone(), 1);
        task
    }

    pub fn list(&self, folder: &str) -> Outcome<Listing> {
        let task = self.listing(folder);
        let (listing, name) = (task.wait(), (folder.to_owned(), COMMITS.load(Relaxed)));
        let mut listings = lock(&self.listings);
        let names = match &listing {
            Ok(listing) => Some(listing.objects.len() + listing.folders.len()),
            Err(failure) => (failure.kind == std::io::ErrorKind::Unsupported).then_some(0),
        };
        if let (Some(task), Some(names)) = (listings.remove(&name), names) {
            listings.insert(name, task, 1 + names as u64);
        }
        listing
    }
}
