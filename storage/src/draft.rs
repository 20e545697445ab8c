//! The commit protocol: claim a place, write objects there in any order, publish one object last.

mod sharing;

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::{CWD, RenameFlags};
use serde_json::json;
pub use sharing::{Invitation, Packer, Parcel};

use crate::access::{keep_access, limit_access};
use crate::io::{Bytes, LocalStore, Store, is_at, is_remote, join, local_path, sync};
use crate::lease::Lease;
use crate::parallel::lock;
use crate::zarr::{Attributes, Dialect, METADATA, stamp};
use crate::{Context, Error, Result};

/// The object that marks a place as being written.
pub(crate) const CLAIM: &str = ".cytearc-claim";
/// Any of these makes a folder a store.
pub(crate) const ROOT_DOCUMENTS: [&str; 3] = [METADATA, ".zgroup", ".zarray"];
/// Within the staging folder of a replacement, the new store; after the exchange, the old one.
pub(crate) const STAGED: &str = "store";

/// A store that is being written, and that no reader opens until [`commit`](Self::commit).
///
/// Dropping it removes what was written. If the process is killed instead, the next draft there does.
pub struct Draft {
    /// The flavour of Zarr that is written. Set it before writing anything.
    pub dialect: Dialect,
    store: Arc<dyn Store>,
    names: Mutex<HashSet<String>>,
    claim: Option<Claim>,
    lease: Option<Lease>,
    replaces: Option<PathBuf>,
    committed: bool,
    /// Whether another process owns it, and so cleans up.
    is_guest: bool,
}

impl Draft {
    /// Starts a store in a new or empty folder. With `overwrite`, a Zarr store that is there stays
    /// whole until the commit exchanges it for the new one. A remote one is never replaced.
    pub fn create(path: impl AsRef<Path>, overwrite: bool, context: &Context) -> Result<Self> {
        if is_remote(&path) {
            return Self::leased(crate::io::open(path, context)?, overwrite, context);
        }
        let path = local_path(path.as_ref())?;
        let replaces = match (is_zarr(path), overwrite) {
            (true, false) => return Err(Error::Exists { place: path.display().to_string() }),
            (true, true) => Some(fs::canonicalize(path).map_err(|error| Error::io("open", path.display(), error))?),
            (false, _) => None,
        };
        let (claim, root) = match &replaces {
            None => (Claim::take(path, path)?, path.to_owned()),
            Some(old) => {
                let claim = Claim::beside(old, path)?;
                let root = claim.stage().map_err(|error| cannot_replace(path, &error))?;
                keep_access(old, &root).map_err(|error| Error::io("set the mode of", path.display(), error))?;
                (claim, root)
            }
        };
        let store = Arc::new(LocalStore::new(root, context.io)?.shown_as(path));
        Ok(Self {
            dialect: Dialect::V3,
            store,
            names: Mutex::default(),
            claim: Some(claim),
            lease: None,
            replaces,
            committed: false,
            is_guest: false,
        })
    }

    fn leased(store: Arc<dyn Store>, overwrite: bool, context: &Context) -> Result<Self> {
        // A service that can only be read says so before it is asked anything.
        store.complete(CLAIM)?;
        let lease = match Lease::take(store.clone(), context) {
            Err(Error::Exists { place }) if overwrite => return Err(not_replaced(place)),
            lease => Some(lease?),
        };
        let (dialect, names) = (Dialect::V3, Mutex::default());
        Ok(Self { dialect, store, names, claim: None, lease, replaces: None, committed: false, is_guest: false })
    }

    /// Starts a store in any back end. It cannot replace one.
    pub fn in_store(store: Arc<dyn Store>) -> Result<Self> {
        let place = store.location().to_owned();
        match store.publish(CLAIM, Bytes::new(), false) {
            Err(Error::Exists { .. }) => return Err(Error::Busy { place }),
            claimed => claimed?,
        }
        let draft = Self {
            dialect: Dialect::V3,
            store,
            names: Mutex::default(),
            claim: None,
            lease: None,
            replaces: None,
            committed: false,
            is_guest: false,
        };
        let listing = draft.store.list("")?;
        if listing.objects.len() + listing.folders.len() > 1 { Err(Error::Exists { place }) } else { Ok(draft) }
    }

    /// Closes a local store to whoever may not open the one at `source`. Call it before writing anything.
    pub fn limit_access_to(&self, source: &Path) -> Result<()> {
        let Some(claim) = self.claim.as_ref().filter(|_| !is_remote(source)) else { return Ok(()) };
        let root = if self.replaces.is_some() { claim.folder.join(STAGED) } else { claim.folder.clone() };
        limit_access(local_path(source)?, &root)
            .map_err(|error| Error::io("set the mode of", self.store.location(), error))
    }

    /// The store, for reading back what has been written.
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    /// The store, for writing at or under `key`, which is noted for removal should the draft fail.
    pub fn writer_of(&self, key: &str) -> Result<&Arc<dyn Store>> {
        let name = key.split('/').next().unwrap_or(key);
        let mut names = lock(&self.names);
        if !names.contains(name) {
            if let (Some(claim), None) = (&self.claim, &self.replaces) {
                claim.note(name).map_err(|error| Error::io("write", self.store.location(), error))?;
            }
            self.lease.iter().try_for_each(|lease| lease.note(name))?;
            names.insert(name.to_owned());
        }
        Ok(&self.store)
    }

    /// Writes the metadata of a group below the root.
    pub fn write_group(&self, path: &str, attributes: Attributes) -> Result<()> {
        self.group_documents(attributes)
            .into_iter()
            .try_for_each(|(name, bytes)| self.writer_of(path)?.put(&join(path, name), bytes))
    }

    /// The last of them is what makes the group exist.
    fn group_documents(&self, attributes: Attributes) -> Vec<(&'static str, Bytes)> {
        match self.dialect {
            Dialect::V2 => stamp::v2_documents(".zgroup", &json!({"zarr_format": 2}), attributes),
            _ => vec![(METADATA, stamp::seal(json!({"zarr_format": 3, "node_type": "group"}), attributes))],
        }
    }

    /// Copies an object from another store as it is.
    pub fn copy_object(&self, source: &dyn Store, key: &str) -> Result<()> {
        self.copy_object_to(source, key, key)
    }

    /// Like [`copy_object`](Self::copy_object), under the key `to`.
    pub fn copy_object_to(&self, source: &dyn Store, key: &str, to: &str) -> Result<()> {
        const STEP: u64 = 8 << 20;
        let object = source.open(key)?.ok_or_else(|| Error::Changed { place: source.place(key) })?;
        for offset in (0..object.len.max(1)).step_by(STEP as usize) {
            let bytes = source.read(&object, offset..object.len.min(offset + STEP))?;
            self.writer_of(to)?.start_writes(vec![crate::io::Write { key: to.into(), offset, bytes }])?.wait()?;
        }
        self.store.complete(key)
    }

    /// Makes everything durable, then visible, by publishing the root group with these attributes.
    pub fn commit(mut self, attributes: Attributes) -> Result<()> {
        self.store.flush("")?;
        for (name, bytes) in self.group_documents(attributes) {
            self.writer_of(name)?.publish(name, bytes, false)?;
        }
        self.committed = true;
        self.lease.iter_mut().for_each(|lease| lease.keep = true);
        let Some(claim) = &mut self.claim else { return Ok(()) };
        match &self.replaces {
            Some(old) => exchange(&claim.folder.join(STAGED), old).map_err(|error| cannot_replace(old, &error))?,
            None => claim.keep = true,
        }
        let parent = File::open(claim.folder.join(".."));
        // Without permission to list the parent folder, the file system's own journal has to do.
        parent.map_or(Ok(()), |parent| sync(&parent)).map_err(|error| Error::io("flush", self.store.location(), error))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // A claim or a lease cleans up by itself.
        if self.claim.is_none() && self.lease.is_none() && !self.is_guest {
            for name in lock(&self.names).iter().filter(|_| !self.committed) {
                let _ = self.store.remove(name);
            }
            let _ = self.store.remove(CLAIM);
        }
    }
}

fn is_zarr(path: &Path) -> bool {
    ROOT_DOCUMENTS.iter().any(|name| path.join(name).is_file())
}

pub(crate) fn exchange(one: &Path, other: &Path) -> io::Result<()> {
    Ok(rustix::fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?)
}

pub(crate) fn cannot_replace(path: &Path, error: &io::Error) -> Error {
    let problem = format!("it cannot be replaced in one step here ({error}): write to a new name, or delete it first");
    Error::invalid(path.display(), problem)
}

pub(crate) fn not_replaced(place: String) -> Error {
    Error::invalid(
        place,
        "an object store cannot replace a folder in one step: write to a new name, or delete it first",
    )
}

pub(crate) fn occupied(place: &str) -> Error {
    Error::invalid(place, "it exists and is not a Zarr store, so it is never replaced: choose another name")
}

/// A folder held through a locked file, which lists what has been written there.
/// The system releases the lock when its process dies, and that tells a dead writer from a live one.
pub(crate) struct Claim {
    pub folder: PathBuf,
    file: File,
    owns_folder: bool,
    keep: bool,
}

impl Claim {
    fn take(folder: &Path, shown: &Path) -> Result<Self> {
        let place = shown.display().to_string();
        let failed = |error| Error::io("create", &place, error);
        let (path, owns_folder) = (folder.join(CLAIM), !folder.exists());
        if !owns_folder && !folder.is_dir() {
            return Err(occupied(&place));
        }
        fs::create_dir_all(folder).map_err(failed)?;
        let file = File::options().read(true).append(true).create(true).open(&path).map_err(failed)?;
        match file.try_lock() {
            Ok(()) if is_at(&file, &path) => {}
            Ok(()) | Err(TryLockError::WouldBlock) => return Err(Error::Busy { place }),
            // Some cluster file systems have no locks. There, a claim that lists anything may be a live one.
            Err(TryLockError::Error(_)) if file.metadata().map_err(failed)?.len() == 0 => {}
            Err(TryLockError::Error(_)) => {
                let problem =
                    format!("another process is writing it, or died doing so: if none is, delete {}", folder.display());
                return Err(Error::invalid(place, problem));
            }
        }
        let mut claim = Self { folder: folder.to_owned(), file, owns_folder, keep: true };
        if is_zarr(folder) {
            return Err(Error::Exists { place });
        }
        claim.keep = false;
        claim.clear().map_err(failed)?;
        if fs::read_dir(folder).map_err(failed)?.count() > 1 {
            return Err(occupied(&place));
        }
        claim.note(".").map_err(failed)?;
        Ok(claim)
    }

    /// Takes the hidden folder in which what will be at `path` is made.
    pub(crate) fn beside(path: &Path, shown: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Self::owning(&path.with_file_name(format!(".{name}.cytearc-staging")), shown)
    }

    /// Takes a folder that goes with the claim.
    pub(crate) fn owning(folder: &Path, shown: &Path) -> Result<Self> {
        let mut claim = Self::take(folder, shown)?;
        claim.owns_folder = true;
        Ok(claim)
    }

    pub(crate) fn note(&self, name: &str) -> io::Result<()> {
        (&self.file).write_all(format!("{name}\0").as_bytes())
    }

    /// Makes the folder of a replacement, after checking that this file system can exchange folders.
    fn stage(&self) -> io::Result<PathBuf> {
        let [store, probe] = [STAGED, "probe"].map(|name| self.folder.join(name));
        self.note(STAGED).and(self.note("probe"))?;
        fs::create_dir(&store).and(fs::create_dir(&probe))?;
        exchange(&store, &probe).map(|()| store)
    }

    /// Removes what the claim lists, and nothing else that is in the folder.
    fn clear(&self) -> io::Result<()> {
        let mut listed = Vec::new();
        io::Seek::rewind(&mut &self.file)?;
        (&self.file).read_to_end(&mut listed)?;
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let unpublished = name != CLAIM && name.as_encoded_bytes().starts_with(b".cytearc-");
            if unpublished || listed.split(|&byte| byte == 0).any(|noted| noted == name.as_encoded_bytes()) {
                let removed = if entry.file_type()?.is_dir() {
                    fs::remove_dir_all(entry.path())
                } else {
                    fs::remove_file(entry.path())
                };
                removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
            }
        }
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // If anything cannot be removed the claim stays, so that the next writer tries again.
        if self.keep || self.clear().is_ok() {
            let _ = fs::remove_file(self.folder.join(CLAIM));
            if self.owns_folder && !self.keep {
                let _ = fs::remove_dir(&self.folder);
            }
        }
    }
}
