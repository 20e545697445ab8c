//! Single files at a path or a URL: the inputs and outputs that are not stores.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::lru::Lru;
use super::remote::RemoteStore;
use super::{Bytes, Extent, Object, Pending, Store, cached, is_remote, local_path, with_path};
use crate::parallel::lock;
use crate::{Context, Error, Result};

/// A remote file is read in blocks, and this many ahead of a reader that has gone from one block to the next.
const BLOCK_BYTES: u64 = 1 << 20;
const BLOCKS_AHEAD: u64 = 6;
const READER_BYTES: u64 = (BLOCKS_AHEAD + 2) * BLOCK_BYTES;

/// The folder that holds the file at a URL, and the file's name in it.
fn split(location: &Path) -> Result<(PathBuf, String)> {
    let mut name = None;
    let folder = with_path(location, |url| {
        let url = url.to_string_lossy();
        let (folder, last) = url.rsplit_once('/').filter(|(folder, _)| !folder.ends_with('/')).unwrap_or((&url, ""));
        name = Some(if url.starts_with("http") { super::location::decode(last) } else { last.into() });
        folder.into()
    });
    let name = name.filter(|name| !name.is_empty());
    Ok((folder, name.ok_or_else(|| Error::invalid(location.display(), "it is a folder: name a file"))?))
}

/// Whether there is a file at a path or a URL.
pub fn is_file(location: &Path, context: &Context) -> Result<bool> {
    if !is_remote(location) {
        return Ok(local_path(location)?.is_file());
    }
    let Ok((folder, name)) = split(location) else { return Ok(false) };
    let store = super::open(folder, context)?;
    store.expect(&name, Extent::Range(0..1));
    Ok(store.open(&name)?.is_some())
}

/// Whether a location is to be read as a folder. A server has none, so there it is whatever is not a file.
pub fn is_folder(location: &Path, context: &Context) -> Result<bool> {
    if !is_remote(location) {
        return Ok(local_path(location)?.is_dir());
    }
    match is_file(location, context) {
        // A server that lists no folders may refuse a request for one.
        Err(error) if error.io_kind() == Some(ErrorKind::PermissionDenied) => {
            let has = |name: &&str| is_file(&super::child(location, name), context).unwrap_or(false);
            if crate::draft::ROOT_DOCUMENTS.iter().any(has) { Ok(true) } else { Err(error) }
        }
        found => Ok(!found?),
    }
}

/// A file that is open for reading, at a path or a URL. Any number of threads may share it.
pub struct InputFile {
    len: u64,
    home: Home,
}

enum Home {
    Local(File),
    Remote {
        store: Arc<dyn Store>,
        object: Object,
        blocks: Mutex<Lru<u64, Block>>,
        ahead: u64,
        /// Once a read has failed all do, so that a reader which passes over an error cannot finish.
        fault: OnceLock<String>,
    },
}

/// The read of a block, and then its bytes. After a failure it has neither.
type Block = Arc<Mutex<(Option<Pending<Vec<Bytes>>>, Option<Bytes>)>>;

impl InputFile {
    /// Opens a file that will be read once, from its start. It may be a pipe.
    pub fn open(location: &Path, context: &Context) -> Result<Self> {
        Self::new(location, false, context)
    }

    /// Opens a file that each thread will read in a few places at once, and maybe again.
    pub fn open_for_seeking(location: &Path, context: &Context) -> Result<Self> {
        Self::new(location, true, context)
    }

    fn new(location: &Path, seeks: bool, context: &Context) -> Result<Self> {
        let failed = |error| Error::io("read", location.display(), error);
        if !is_remote(location) {
            let file = File::open(local_path(location)?).map_err(failed)?;
            return Ok(Self { len: file.metadata().map_err(failed)?.len(), home: Home::Local(file) });
        }
        let (folder, name) = split(location)?;
        let store = super::open(folder, context)?;
        let store = if seeks { cached(store, context)? } else { store };
        store.expect(&name, Extent::Range(0..BLOCK_BYTES));
        let absent = || failed(io::Error::new(ErrorKind::NotFound, "there is no such file: check the URL"));
        let object = store.open(&name)?.ok_or_else(absent)?;
        let memory = if seeks { Self::most_memory(location, context) } else { READER_BYTES };
        // With little room, what each reader fetched far ahead would be dropped before its turn.
        let readers = if seeks { 2 * context.resources.threads as u64 } else { 1 };
        let ahead = (memory / BLOCK_BYTES / readers).saturating_sub(2).min(BLOCKS_AHEAD);
        let blocks = Mutex::new(Lru::new(memory / BLOCK_BYTES));
        Ok(Self { len: object.len, home: Home::Remote { store, object, blocks, ahead, fault: OnceLock::new() } })
    }

    /// Its length, or 0 for a pipe.
    pub fn size(&self) -> u64 {
        self.len
    }

    /// The most memory that the file at `location` holds when it is open for seeking.
    pub fn most_memory(location: &Path, context: &Context) -> u64 {
        let wanted = (2 * context.resources.threads as u64 + 1) * READER_BYTES;
        if is_remote(location) { wanted.min(context.resources.free() / 8).max(READER_BYTES) } else { 0 }
    }

    /// Fills `out` with the bytes at `offset`.
    pub fn read_exact_at(&self, mut out: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !out.is_empty() {
            let len = self.read_at(out, offset)?;
            if len == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            (out, offset) = (&mut out[len..], offset + len as u64);
        }
        Ok(())
    }

    /// Reads some of the bytes at `offset`, and none only at the end. A remote fault is an [`Error`] within the error.
    pub fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        let (store, object, blocks, ahead, fault) = match &self.home {
            Home::Local(file) => return file.read_at(out, offset),
            Home::Remote { .. } if offset >= self.len => return Ok(0),
            Home::Remote { store, object, blocks, ahead, fault } => (store, object, blocks, ahead, fault),
        };
        if let Some(fault) = fault.get() {
            return Err(io::Error::other(fault.clone()));
        }
        let span = |number: u64| number * BLOCK_BYTES..self.len.min((number + 1) * BLOCK_BYTES);
        let fetch = || {
            let (number, mut blocks) = (offset / BLOCK_BYTES, lock(blocks));
            let is_streaming = out.len() as u64 > BLOCK_BYTES || blocks.peek(&number.wrapping_sub(1)).is_some();
            let ahead = if is_streaming { *ahead } else { 0 };
            let mut own = None;
            for number in (number..=number + ahead).take_while(|&number| span(number).start < self.len) {
                if blocks.get(&number).is_none() {
                    let read = store.start_reads(vec![(object.clone(), span(number))])?;
                    blocks.insert(number, Arc::new(Mutex::new((Some(read), None))), 1);
                }
                own = own.or_else(|| blocks.get(&number).cloned());
            }
            drop(blocks);
            let own = own.expect("the first block lies in the file");
            let (read, bytes) = &mut *lock(&own);
            if let Some(read) = read.take() {
                *bytes = read.wait()?.pop();
            }
            bytes.clone().map_or_else(|| store.read(object, span(number)), Ok)
        };
        let noted = fetch().inspect_err(|error| drop(fault.set(error.to_string())));
        let bytes = noted.map_err(io::Error::other)?.slice((offset % BLOCK_BYTES) as usize..);
        let len = out.len().min(bytes.len());
        out[..len].copy_from_slice(&bytes[..len]);
        Ok(len)
    }

    /// Reads it from its start.
    pub fn into_reader(self) -> Box<dyn Read + Send> {
        match self.home {
            Home::Local(file) => Box::new(file),
            Home::Remote { .. } => self.into_reader_at(0),
        }
    }

    /// A reader of all from `offset` on. It cannot be a pipe.
    pub fn into_reader_at(self, offset: u64) -> Box<dyn Read + Send> {
        Box::new(Reader(self, offset))
    }
}

struct Reader(InputFile, u64);

impl Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(out, self.1).inspect(|&len| self.1 += len as u64)
    }
}

/// The way to a remote file, which is made on a local disk and then sent.
pub struct Upload {
    store: RemoteStore,
    name: String,
    overwrite: bool,
    /// Where to make the file.
    pub tmp_dir: PathBuf,
}

impl Upload {
    /// `None` for a local path. A file that exists is an error unless `overwrite` is set.
    pub fn new(location: &Path, overwrite: bool, context: &Context) -> Result<Option<Self>> {
        if !is_remote(location) {
            return Ok(None);
        }
        let (folder, name) = split(&with_path(location, |url| url.to_string_lossy().trim_end_matches('/').into()))?;
        let (store, tmp_dir) = (RemoteStore::new(&folder, context)?, crate::spill::disk_folder(&context.resources));
        store.check_writable()?;
        let upload = Self { store, name, overwrite, tmp_dir };
        upload.check_free().map(|()| Some(upload))
    }

    fn check_free(&self) -> Result<()> {
        let store = self.store.as_store();
        let place = store.place(&self.name);
        store.forget(&self.name);
        store.expect(&self.name, Extent::Range(0..1));
        // Whoever may write need not be allowed to list.
        if super::holds_objects(store, &self.name).unwrap_or(false) {
            return Err(crate::draft::not_replaced(place));
        }
        if !self.overwrite && store.open(&self.name)?.is_some() { Err(Error::Exists { place }) } else { Ok(()) }
    }

    fn send(&self, file: File) -> Result<()> {
        self.check_free()?;
        self.store.upload(&self.name, file, self.overwrite)
    }

    /// Sends a file or, in the order in which they were made, the files of a folder.
    pub fn send_path(&self, path: &Path) -> Result<()> {
        let failed = |error| Error::io("write", self.store.as_store().place(&self.name), error);
        if !path.is_dir() {
            return self.send(File::open(path).map_err(failed)?);
        }
        let mut files = Vec::new();
        for entry in std::fs::read_dir(path).map_err(failed)? {
            let (entry, found) = entry.and_then(|entry| Ok((entry.file_name(), entry.metadata()?))).map_err(failed)?;
            files.push((found.modified().ok(), found.len(), entry));
        }
        files.sort();
        files.into_iter().try_for_each(|(.., name)| {
            let key = super::join(&self.name, &name.to_string_lossy());
            self.store.upload(&key, File::open(path.join(name)).map_err(failed)?, false)
        })
    }
}
