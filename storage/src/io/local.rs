use std::fs::{self, File};
use std::io::{ErrorKind, Write as _};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cytearc_codecs::AlignedBuffer;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::operation::{self, Kind, Operation, sync};
use super::{Bytes, IoMode, Listing, Object, Pending, Store, Write, handle, join, local_path, recycle};
use crate::{Error, Result};

/// The least that is worth writing past the page cache.
const DIRECT_BYTES: usize = 128 << 10;
/// Files flushed side by side, which lets the file system commit them together.
const FLUSH_BATCH: usize = 64;

/// A store in a folder of a local or mounted file system.
#[derive(Debug)]
pub struct LocalStore {
    path: PathBuf,
    location: String,
    /// Objects are opened through this, so a reader never mixes a store with its replacement.
    root: File,
    mode: IoMode,
}

impl LocalStore {
    /// Opens an existing folder.
    pub fn new(path: impl AsRef<Path>, mode: IoMode) -> Result<Self> {
        let path = local_path(path.as_ref())?;
        let location = path.display().to_string();
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::open(path, flags, Mode::empty()).map_err(|errno| match errno {
            Errno::NOTDIR => Error::invalid(
                &location,
                "this is a file, and a store is a folder: unpack it if it is an archive, or import it with cytearc-convert",
            ),
            errno => Error::io("open", &location, errno),
        })?;
        let path = std::path::absolute(path).map_err(|error| Error::io("open", &location, error))?;
        Ok(Self { path, location, root: root.into(), mode: mode.effective() })
    }

    /// Names the store otherwise in messages, as when it is written beside the place that it will take.
    pub(crate) fn shown_as(self, path: &Path) -> Self {
        Self { location: path.display().to_string(), ..self }
    }

    /// Refuses a key that would lead out of the store.
    fn checked<'a>(&self, key: &'a str) -> Result<&'a str> {
        if key.starts_with('/') || key.split('/').any(|part| part == "..") {
            return Err(Error::invalid(self.place(key), "a name inside a store cannot lead out of it"));
        }
        Ok(if key.is_empty() { "." } else { key })
    }

    fn open_file(&self, key: &str, flags: OFlags) -> rustix::io::Result<File> {
        rustix::fs::openat(&self.root, key, flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666)).map(File::from)
    }

    fn create_parent(&self, key: &str) -> Result<PathBuf> {
        let folder = self.path.join(self.checked(key)?.rsplit_once('/').map_or("", |(folder, _)| folder));
        fs::create_dir_all(&folder).map_err(|error| Error::io("create", self.place(key), error))?;
        Ok(folder)
    }

    fn create_file(&self, key: &str) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE;
        let mut file = self.open_file(self.checked(key)?, flags);
        if file.as_ref().is_err_and(|errno| *errno == Errno::NOENT) {
            self.create_parent(key)?;
            file = self.open_file(key, flags);
        }
        file.map_err(|errno| Error::io("create", self.place(key), errno))
    }

    /// Opens a file for writes that bypass the page cache, where its file system allows them.
    #[cfg(all(target_os = "linux", not(feature = "portable")))]
    fn open_direct(&self, key: &str) -> Option<File> {
        self.open_file(key, OFlags::WRONLY | OFlags::DIRECT).ok()
    }

    #[cfg(not(all(target_os = "linux", not(feature = "portable"))))]
    fn open_direct(&self, _: &str) -> Option<File> {
        None
    }

    fn operation(&self, key: &str, file: Arc<File>, offset: u64, kind: Kind) -> Operation {
        Operation { place: self.place(key), file, offset, kind }
    }

    #[allow(unsafe_code)]
    fn map(&self, object: &Object, range: &Range<u64>) -> Result<Bytes> {
        let file = handle::<File>(self, object, range)?;
        let mut options = memmap2::MmapOptions::new();
        // SAFETY: the engine never changes a published file, and whoever chose this mode was told what
        // happens if another program does.
        let map = unsafe { options.offset(range.start).len((range.end - range.start) as usize).populate().map(&*file) };
        map.map(Bytes::from_owner).map_err(|error| Error::io("map", self.place(&object.key), error))
    }

    fn flush_folder(&self, folder: &str, batch: &mut Vec<Operation>) -> Result<()> {
        let listing = self.list(folder)?;
        for key in listing.objects.iter().map(|name| join(folder, name)).chain([folder.to_owned()]) {
            let file = self.open_file(self.checked(&key)?, OFlags::RDONLY);
            let file = file.map_err(|errno| Error::io("flush", self.place(&key), errno))?;
            batch.push(self.operation(&key, Arc::new(file), 0, Kind::Sync));
            if batch.len() == FLUSH_BATCH {
                operation::start(self.mode, std::mem::take(batch))()?;
            }
        }
        listing.folders.iter().try_for_each(|name| self.flush_folder(&join(folder, name), batch))
    }
}

impl Store for LocalStore {
    fn location(&self) -> &str {
        &self.location
    }

    fn address(&self) -> Option<PathBuf> {
        Some(self.path.clone())
    }

    fn open(&self, key: &str) -> Result<Option<Object>> {
        let file = match self.open_file(self.checked(key)?, OFlags::RDONLY) {
            Ok(file) => file,
            // An absent chunk may mean zeros, but not if the store has just been deleted.
            Err(Errno::NOENT | Errno::NOTDIR) => return self.check_unchanged().map(|()| None),
            Err(errno) => return Err(Error::io("open", self.place(key), errno)),
        };
        let metadata = file.metadata().map_err(|error| Error::io("open", self.place(key), error))?;
        Ok(metadata.is_file().then(|| Object { key: key.into(), len: metadata.len(), handle: Arc::new(file) }))
    }

    fn version(&self, object: &Object) -> Option<String> {
        let found = object.handle.downcast_ref::<File>()?.metadata().ok()?;
        Some(format!("{} {} {}.{}", found.dev(), found.ino(), found.ctime(), found.ctime_nsec()))
    }

    fn start_reads(&self, reads: Vec<(Object, Range<u64>)>) -> Result<Pending<Vec<Bytes>>> {
        if self.mode == IoMode::Mmap {
            let maps = reads.iter().map(|(object, range)| self.map(object, range)).collect();
            return Ok(Pending::new(|| maps));
        }
        let read = |(object, range): &(Object, Range<u64>)| {
            let file = handle::<File>(self, object, range)?;
            let buffer = recycle::take((range.end - range.start) as usize);
            Ok(self.operation(&object.key, file, range.start, Kind::Read(buffer)))
        };
        let finish = operation::start(self.mode, reads.iter().map(read).collect::<Result<_>>()?);
        let bytes = |operation: Operation| {
            if let Kind::Read(buffer) = operation.kind { Some(recycle::share(buffer)) } else { None }
        };
        Ok(Pending::new(move || Ok(finish()?.into_iter().filter_map(bytes).collect())))
    }

    fn start_writes(&self, writes: Vec<Write>) -> Result<Pending<()>> {
        const PAGE: usize = AlignedBuffer::ALIGNMENT;
        let mut operations = Vec::new();
        for Write { key, mut offset, mut bytes } in writes {
            let file = Arc::new(self.create_file(&key)?);
            let aligned = (bytes.as_ptr().addr() | offset as usize).is_multiple_of(PAGE) && bytes.len() >= DIRECT_BYTES;
            if let Some(direct) = aligned.then(|| self.open_direct(&key)).flatten() {
                let pages = bytes.split_to(bytes.len() / PAGE * PAGE);
                let len = pages.len() as u64;
                operations.push(self.operation(
                    &key,
                    file.clone(),
                    offset,
                    Kind::Write { bytes: pages, direct: Some(direct) },
                ));
                offset += len;
            }
            if !bytes.is_empty() {
                operations.push(self.operation(&key, file, offset, Kind::Write { bytes, direct: None }));
            }
        }
        let finish = operation::start(self.mode, operations);
        Ok(Pending::new(|| finish().map(drop)))
    }

    fn publish(&self, key: &str, bytes: Bytes, replace: bool) -> Result<()> {
        let (folder, path) = (self.create_parent(key)?, self.path.join(key));
        let publish = || {
            let mut builder = tempfile::Builder::new();
            let mut file =
                builder.prefix(".cytearc-").permissions(fs::Permissions::from_mode(0o666)).tempfile_in(&folder)?;
            file.write_all(&bytes)?;
            sync(file.as_file())?;
            if replace {
                file.persist(&path)?
            } else {
                file.persist_noclobber(&path)?
            };
            sync(&File::open(&folder)?)
        };
        publish().map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Error::Exists { place: self.place(key) },
            _ => Error::io("write", self.place(key), error),
        })
    }

    fn flush(&self, folder: &str) -> Result<()> {
        let mut batch = Vec::new();
        self.flush_folder(folder, &mut batch)?;
        operation::start(self.mode, batch)().map(drop)
    }

    fn list(&self, folder: &str) -> Result<Listing> {
        let failed = |error| Error::io("list", self.place(folder), error);
        let mut listing = Listing::default();
        match fs::read_dir(self.path.join(self.checked(folder)?)) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            entries => {
                for entry in entries.map_err(failed)? {
                    let entry = entry.map_err(failed)?;
                    let kind = entry.file_type().map_err(failed)?;
                    let is_folder = kind.is_dir() || kind.is_symlink() && entry.path().is_dir();
                    let names = if is_folder { &mut listing.folders } else { &mut listing.objects };
                    names.push(entry.file_name().to_string_lossy().into_owned());
                }
            }
        }
        self.check_unchanged()?;
        listing.objects.sort();
        listing.folders.sort();
        Ok(listing)
    }

    fn remove(&self, key: &str) -> Result<()> {
        if key.is_empty() {
            let listing = self.list("")?;
            return listing.objects.iter().chain(&listing.folders).try_for_each(|name| self.remove(name));
        }
        let path = self.path.join(self.checked(key)?);
        match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io("remove", self.place(key), error)),
            _ => Ok(()),
        }
    }

    fn check_unchanged(&self) -> Result<()> {
        if is_at(&self.root, &self.path) { Ok(()) } else { Err(Error::Changed { place: self.location.clone() }) }
    }
}

/// Whether `path` still leads to the open `file`.
pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    let identity = |metadata: std::io::Result<fs::Metadata>| metadata.ok().map(|found| (found.dev(), found.ino()));
    identity(fs::metadata(path)).is_some_and(|found| identity(file.metadata()) == Some(found))
}
