//! Byte sources: what holds a store's objects, and how their bytes move.
//!
//! Reads and writes come in batches that start at once and are awaited later, which is all that
//! io_uring, plain calls and memory need to have in common.

mod cache;
mod file;
mod local;
mod location;
mod lru;
mod memory;
mod operation;
mod process;
mod recycle;
#[cfg_attr(not(feature = "remote"), path = "absent.rs")]
mod remote;
#[cfg(all(target_os = "linux", not(feature = "portable")))]
mod uring;
mod zarrs_store;

use std::any::Any;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

pub use bytes::Bytes;
pub use cache::cached;
use cytearc_layout::SettingError;
pub use file::{InputFile, Upload, is_file, is_folder};
pub use local::LocalStore;
pub(crate) use local::is_at;
pub use location::{StorageOptions, child, is_remote, local_path, open, redact, shown, with_path};
pub use memory::MemoryStore;
pub(crate) use operation::sync;
pub(crate) use recycle::Recycling;
pub use zarrs_store::ZarrsStore;

use crate::{Error, Result};

/// How local files are read and written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum IoMode {
    /// Batches through io_uring, or [`Plain`](Self::Plain) where the system refuses it.
    #[default]
    Uring,
    /// One `pread` or `pwrite` at a time.
    Plain,
    /// Reads through memory maps. If another program truncates a mapped file, this one is killed.
    Mmap,
}

impl IoMode {
    /// The mode that is used when this one is asked for.
    pub fn effective(self) -> Self {
        #[cfg(all(target_os = "linux", not(feature = "portable")))]
        if uring::available() {
            return self;
        }
        if self == Self::Uring { Self::Plain } else { self }
    }
}

impl FromStr for IoMode {
    type Err = SettingError;

    fn from_str(text: &str) -> std::result::Result<Self, SettingError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "uring" | "io_uring" => Ok(Self::Uring),
            "plain" | "pread" => Ok(Self::Plain),
            "mmap" => Ok(Self::Mmap),
            _ => Err(SettingError(format!("'{text}' is not an I/O mode: choose uring, plain or mmap"))),
        }
    }
}

/// An open object. It keeps its bytes even if its key is given to another.
#[derive(Debug, Clone)]
pub struct Object {
    /// Its key.
    pub key: Arc<str>,
    /// Its length in bytes.
    pub len: u64,
    /// Whatever its store needs to read it.
    pub handle: Arc<dyn Any + Send + Sync>,
}

/// The bytes of an object that are wanted first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Extent {
    /// All of a document, such as `zarr.json`.
    All,
    /// These, or as many of them as it has.
    Range(Range<u64>),
    /// Up to this many at its end.
    Tail(u64),
}

/// Bytes to put at an offset of an object, which is created if it is absent.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Write {
    pub key: String,
    pub offset: u64,
    pub bytes: Bytes,
}

/// The names directly under a folder, sorted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Listing {
    pub objects: Vec<String>,
    pub folders: Vec<String>,
}

impl Listing {
    /// Whether the folder is a [`Draft`](crate::Draft) that is being written, or whose writer was killed.
    pub fn is_unfinished(&self) -> bool {
        let has = |wanted: &str| self.objects.iter().any(|name| name == wanted);
        has(crate::draft::CLAIM) && !has(crate::zarr::METADATA)
    }
}

/// A batch that has been started.
#[must_use = "a batch may not run unless it is awaited"]
pub struct Pending<T>(Box<dyn FnOnce() -> Result<T> + Send>);

impl<T> Pending<T> {
    /// A batch that `finish` completes.
    pub fn new(finish: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self(Box::new(finish))
    }

    /// Blocks until the batch is done.
    pub fn wait(self) -> Result<T> {
        (self.0)()
    }
}

/// A set of byte objects under keys such as `RNA/counts/c/0/0`.
pub trait Store: Send + Sync {
    /// Where it is, for messages.
    fn location(&self) -> &str;

    /// Opens an object, or returns `None` if there is none.
    fn open(&self, key: &str) -> Result<Option<Object>>;

    /// Starts to read ranges of its own open objects. Each must lie within its object.
    fn start_reads(&self, reads: Vec<(Object, Range<u64>)>) -> Result<Pending<Vec<Bytes>>>;

    /// Starts writes that do not overlap. A reader may see them half done.
    fn start_writes(&self, writes: Vec<Write>) -> Result<Pending<()>>;

    /// Stores an object whole or not at all, and durably. Fails with [`Error::Exists`] unless it is new
    /// or `replace` is set.
    fn publish(&self, key: &str, bytes: Bytes, replace: bool) -> Result<()>;

    /// Makes all finished writes under `folder` durable. Only then is an object store sure to have them.
    fn flush(&self, folder: &str) -> Result<()>;

    /// Lists a folder. The root is `""`, and a folder that is absent is empty.
    fn list(&self, folder: &str) -> Result<Listing>;

    /// Removes an object or a folder, if there is one.
    fn remove(&self, key: &str) -> Result<()>;

    /// Fails with [`Error::Changed`] if the whole store has been replaced or removed since it was opened.
    fn check_unchanged(&self) -> Result<()>;

    /// Where another process can [`open`] it, if one can. It may hold credentials, so it is never stored or shown.
    fn address(&self) -> Option<std::path::PathBuf> {
        is_remote(self.location()).then(|| self.location().into())
    }

    /// The bytes to ask for at a time, if requests take so long that readers should say what they
    /// [`expect`](Self::expect). Such a store remembers what it has been told until it is to [`forget`](Self::forget).
    fn read_ahead(&self) -> Option<u64> {
        None
    }

    /// Says that an object will soon be opened, and which of its bytes will be read first.
    fn expect(&self, _key: &str, _first: Extent) {}

    /// Says that a folder will soon be listed.
    fn expect_listing(&self, _folder: &str) {}

    /// Makes the next opening of `key` look again.
    fn forget(&self, _key: &str) {}

    /// Text that changes whenever an open object's bytes do, if the store has any.
    fn version(&self, _object: &Object) -> Option<String> {
        None
    }

    /// Says that nothing more will be written to an object, so that an object store can send it before the flush.
    fn complete(&self, _key: &str) -> Result<()> {
        Ok(())
    }

    /// Like [`publish`](Self::publish), in place of an object that holds `old`, or fails with [`Error::Changed`].
    fn publish_over(&self, key: &str, _old: &Bytes, _new: Bytes) -> Result<()> {
        Err(Error::invalid(self.place(key), "this kind of store has no conditional writes"))
    }

    /// The place of `key`, for messages.
    fn place(&self, key: &str) -> String {
        join(self.location(), key)
    }

    /// Reads one range of an open object.
    fn read(&self, object: &Object, range: Range<u64>) -> Result<Bytes> {
        Ok(self.start_reads(vec![(object.clone(), range)])?.wait()?.remove(0))
    }

    /// Reads a whole object, or returns `None` if there is none.
    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.open(key)?.map(|object| self.read(&object, 0..object.len)).transpose()
    }

    /// Writes a new object.
    fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        self.start_writes(vec![Write { key: key.into(), offset: 0, bytes }])?.wait()?;
        self.complete(key)
    }

    /// Calls `visit` with the key of every object under `folder`, at any depth.
    fn walk(&self, folder: &str, visit: &mut dyn FnMut(String) -> Result<()>) -> Result<()> {
        let listing = self.list(folder)?;
        listing.objects.iter().try_for_each(|name| visit(join(folder, name)))?;
        listing.folders.iter().try_for_each(|name| self.walk(&join(folder, name), visit))
    }

    /// The bytes in all objects under `folder`.
    fn size(&self, folder: &str) -> Result<u64> {
        let mut size = 0;
        self.walk(folder, &mut |key| self.open(&key).map(|object| size += object.map_or(0, |object| object.len)))?;
        Ok(size)
    }
}

/// Whether there is an object under `folder`, at any depth. Some object stores go on listing folders that are empty.
pub(crate) fn holds_objects(store: &dyn Store, folder: &str) -> Result<bool> {
    let Listing { objects, folders } = store.list(folder)?;
    folders.iter().filter(|_| objects.is_empty()).for_each(|name| store.expect_listing(&join(folder, name)));
    folders.iter().try_fold(!objects.is_empty(), |holds, name| Ok(holds || holds_objects(store, &join(folder, name))?))
}

/// Joins two parts of a key, either of which may be empty.
pub fn join(folder: &str, name: &str) -> String {
    let separator = if folder.is_empty() || name.is_empty() || folder.ends_with('/') { "" } else { "/" };
    [folder, separator, name].concat()
}

/// The handle of an object that `store` opened, after checking that `range` lies within it.
fn handle<T: Any + Send + Sync>(store: &dyn Store, object: &Object, range: &Range<u64>) -> Result<Arc<T>> {
    if range.start > range.end || range.end > object.len {
        let problem = format!("it has {} bytes, and bytes {} to {} are needed", object.len, range.start, range.end);
        return Err(Error::damaged(store.place(&object.key), problem));
    }
    Ok(object.handle.clone().downcast().expect("an object is read by the store that opened it"))
}

/// Starts writing a file's pages to the disk, and lets go of those that already are. Called as a large output grows,
/// it keeps that from crowding the page cache, and leaves little for the last sync.
pub fn write_behind(file: &std::fs::File) {
    // It is only advice, so a refusal does not matter.
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    let _ = file;
}

/// Raises this process's limit of open files as far as it may.
pub fn allow_more_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let files = getrlimit(Resource::Nofile);
    // If it is refused, the open that meets the limit says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
}
