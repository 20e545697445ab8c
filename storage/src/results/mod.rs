//! Stored results of analyses, and the records of the runs that made them.
//!
//! A result is a group of plain arrays, named by a hash of what it was made from, so asking for it again finds it.
//! A run is a label with a record of its results. Each is written through its own [`Draft`].
//!
//! ```
//! use cytearc_storage::results::{Identity, Results};
//! use cytearc_storage::{Context, Draft};
//! use serde_json::json;
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("store.zarr");
//! let context = Context::new()?;
//! # Draft::create(&path, false, &context)?.commit(Default::default())?;
//! let results = Results::open_for_writing(&path, None, &context)?;
//! let identity = Identity::new("squares", json!({"below": 4}));
//! let (_, reused) = results.find_or_make(&identity, |new| new.numbers("values", &[4], &[0u32, 1, 4, 9]))?;
//! assert!(!reused);
//! let (stored, reused) = results.find_or_make(&identity, |_| unreachable!())?;
//! assert!(reused && stored.numbers::<u32>("values")? == [0, 1, 4, 9]);
//! # Ok::<(), cytearc_storage::Error>(())
//! ```

mod delete;
mod identity;
mod inherit;
mod record;
mod run;
mod stored;

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use delete::Deleted;
pub use identity::{Identity, digest};
pub use inherit::Inherited;
pub use record::{Limits, Outcome, RunColumn, RunRecord, StageRecord};
pub use run::{NewRun, Run};
use serde_json::json;
pub use stored::{GrowingArray, NewResult, Stored};

use crate::io::{self, is_remote, local_path};
use crate::zarr::{Attributes, Group, METADATA, attributes};
use crate::{Context, Draft, Error, Result};

/// The group of a store that holds its results and runs.
pub const GROUP: &str = "cytearc_engine";
const RESULTS: &str = "results";
const RUNS: &str = "runs";
/// The attribute that tells a folder of results from any other Zarr group.
const MARK: &str = "cytearc-engine:results";

/// The results and runs of a store, kept inside it or in a folder of their own.
pub struct Results {
    folder: PathBuf,
    /// What messages call it.
    place: String,
    context: Context,
    /// Held shared by every writer, so that no result is deleted under a run that uses it.
    _in_use: Option<File>,
}

impl Results {
    /// Opens for reading the results of the store at `store`, or those kept in `folder`. There may be none.
    pub fn open(store: &Path, folder: Option<&Path>, context: &Context) -> Result<Self> {
        let (place, folder) =
            (io::shown(folder.unwrap_or(store)), folder.map_or_else(|| io::child(store, GROUP), Path::to_owned));
        let folder = if is_remote(&folder) { folder } else { local_path(&folder)?.to_owned() };
        let results = Self { folder, place, context: context.clone(), _in_use: None };
        results.root()?;
        Ok(results)
    }

    /// Like [`open`](Self::open), and makes the folder if there is none.
    pub fn open_for_writing(store: &Path, folder: Option<&Path>, context: &Context) -> Result<Self> {
        let results = Self::open(store, folder, context)?;
        if let Some(draft) = results.claim(&results.folder).map_err(suggest_elsewhere)? {
            draft.limit_access_to(store)?;
            [RESULTS, RUNS].iter().try_for_each(|name| draft.write_group(name, Attributes::new()))?;
            draft.commit(attributes(json!({MARK: true})))?;
        }
        let Some(in_use) = results.lock_file()? else { return Ok(results) };
        // Where the file system has no locks, nobody can take the exclusive one either.
        let _ = in_use.lock_shared();
        Ok(Self { _in_use: Some(in_use), ..results })
    }

    /// The folder, for its lock. A remote one has none.
    fn lock_file(&self) -> Result<Option<File>> {
        let file = (!is_remote(&self.folder)).then(|| File::open(&self.folder));
        file.transpose().map_err(|error| Error::io("open", &self.place, error))
    }

    fn location_of(&self, kind: &str, name: &str) -> PathBuf {
        io::child(&self.folder, &io::join(kind, name))
    }

    fn root(&self) -> Result<Option<Group>> {
        if !is_remote(&self.folder) && !self.folder.join(METADATA).is_file() {
            return Ok(None);
        }
        let store = io::open(&self.folder, &self.context)?;
        store.expect(crate::draft::CLAIM, io::Extent::All);
        if store.get(METADATA)?.is_none() {
            return Ok(None);
        }
        let root = Group::open_root(store)?;
        match root.attributes.contains_key(MARK) {
            true => Ok(Some(root)),
            false => Err(Error::invalid(root.place(), "it is not a folder of results: give --results a new folder")),
        }
    }

    fn find_group(&self, kind: &str, name: &str) -> Result<Option<Group>> {
        self.root()?.map_or(Ok(None), |root| root.find_group(&format!("{kind}/{name}")))
    }

    /// The names of the folders of one kind, finished or not.
    fn names(&self, kind: &str) -> Result<Vec<String>> {
        let names = self.root()?.map(|root| root.store().list(kind)).transpose()?.unwrap_or_default().folders;
        Ok(names.into_iter().filter(|name| !name.starts_with('.')).collect())
    }

    /// Starts the group at `path`, unless it exists. While another process writes it, this waits.
    fn claim(&self, path: &Path) -> Result<Option<Draft>> {
        let mut waits = 0;
        loop {
            match Draft::create(path, false, &self.context) {
                Err(Error::Exists { .. }) => return Ok(None),
                Err(Error::Busy { place }) if waits == 50 => log::info!("waiting for another process to write {place}"),
                Err(Error::Busy { .. }) => {}
                claimed => return claimed.map(Some),
            }
            waits += 1;
            self.context.progress.advance(0);
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// The result with this id, if it is stored.
    pub fn find(&self, id: &str) -> Result<Option<Stored>> {
        Ok(self.find_group(RESULTS, id)?.map(|group| Stored { id: id.into(), group }))
    }

    /// The result with this identity, which `make` writes unless it is stored, and whether it was.
    pub fn find_or_make(
        &self,
        identity: &Identity,
        make: impl FnOnce(&mut NewResult) -> Result<()>,
    ) -> Result<(Stored, bool)> {
        let id = identity.id();
        let draft = self.claim(&self.location_of(RESULTS, &id))?;
        let reused = draft.is_none();
        if let Some(draft) = draft {
            let mut new = NewResult::new(draft);
            make(&mut new)?;
            new.commit(identity)?;
        }
        Ok((self.find(&id)?.ok_or_else(|| Error::Changed { place: self.place.clone() })?, reused))
    }
}

fn suggest_elsewhere(error: Error) -> Error {
    match error {
        Error::Io { place, source, .. }
            if matches!(source.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) =>
        {
            Error::invalid(place, format!("{source}: keep the results elsewhere with --results FOLDER"))
        }
        other => other,
    }
}
