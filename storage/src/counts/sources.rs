//! The stores that hold the counts of a mount or a composite: how they are named, opened and recognised.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Assay, CountStore, composite, mount};
use crate::io::{self, local_path};
use crate::parallel::Workers;
use crate::zarr::{Attributes, Group};
use crate::{Context, Error, Result};

/// The sources that are opened at once, which mostly wait for their servers.
const OPENERS: usize = 16;
const RELINK: &str = "if it has moved, give its new place to `cytearc-convert relink`";

/// A store that holds counts of a mount or a composite.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    /// Its name in a composite.
    pub name: Option<String>,
    /// Its absolute path or its URI.
    pub location: String,
}

/// How a mount or a composite records the store at `path`: by a name that holds in any working folder,
/// and that has no secret in it.
pub fn source_location(path: &Path) -> Result<String> {
    let shown = io::shown(path);
    if !io::is_remote(path) {
        let absolute = local_path(path)?.canonicalize().map_err(|error| Error::io("open", &shown, error))?;
        let unnamed = |_| Error::invalid(&shown, "its path is not UTF-8, so it cannot be recorded: rename it");
        return absolute.into_os_string().into_string().map_err(unnamed);
    }
    if shown.trim_end_matches('/') != path.to_string_lossy().trim_end_matches('/') {
        let problem = "its address has a user, a password or a query, and those are never recorded: \
                       give credentials through the environment or --storage-option";
        return Err(Error::invalid(shown, problem));
    }
    Ok(shown.trim_end_matches('/').into())
}

/// Opens the root of a source. A remote one is read through the source cache.
fn open_source_root(location: &str, context: &Context) -> Result<Group> {
    let store = io::open(location, context)?;
    Group::open_root(if io::is_remote(location) { io::cached(store, context)? } else { store })
}

/// Opens each source, given by its location and its name. Remote ones are opened side by side.
fn open_each(
    sources: &[(&str, &str)],
    context: &Context,
    open: impl Fn(&str, &Context) -> Result<CountStore> + Sync,
) -> Result<Vec<CountStore>> {
    let mut stores = Vec::new();
    let keep = |store| {
        stores.push(store);
        Ok(())
    };
    let workers = Workers::new(sources.iter().filter(|source| io::is_remote(source.0)).count().clamp(1, OPENERS));
    workers.map(sources.iter(), |(), (location, name)| open(location, &context.for_source(name)), keep).map(|()| stores)
}

/// The fields by which a mount or a composite recognises `assay`.
pub(super) fn identity(assay: &Assay) -> Result<Value> {
    let problem = "it has no content fingerprint, by which a source is known: repack it with cytearc-convert";
    let counts = assay.fingerprint().ok_or_else(|| Error::invalid(assay.place(), problem))?;
    Ok(json!({"datasetFingerprint": assay.group.attributes.get("dataset_fingerprint"), "countsFingerprint": counts}))
}

/// The assay `name` of `source`, if it has the `recorded` identity. One that was not prepared has no
/// dataset fingerprint, and may have been since.
pub(super) fn recognise(source: &CountStore, name: &str, recorded: &Value) -> Result<Option<Assay>> {
    let assay = source.assay_names().any(|own| own == name).then(|| source.assay(Some(name))).transpose()?;
    Ok(assay.filter(|assay| {
        let dataset = &recorded["datasetFingerprint"];
        assay.fingerprint().is_some_and(|own| recorded["countsFingerprint"] == own)
            && (dataset.is_null() || assay.group.attributes.get("dataset_fingerprint") == Some(dataset))
    }))
}

/// Opens the sources of the store at `root`.
pub(super) struct Opener<'a> {
    pub root: &'a Group,
    /// The sources that are being opened and lead to this store.
    pub chain: &'a [String],
    pub context: &'a Context,
}

impl Opener<'_> {
    /// The error for a record that neither CyteArc nor the engine writes.
    pub fn malformed(&self, what: &str) -> Error {
        Error::damaged(self.root.place(), format!("the record of its sources has no usable {what}"))
    }

    /// The location in a record of a source.
    pub fn location<'a>(&self, record: &'a Value) -> Result<&'a str> {
        if !record["workspace"].is_null() {
            let problem = "its source uses CyteArc workspaces, which are not supported: write it without one";
            return Err(Error::invalid(self.root.place(), problem));
        }
        record["location"].as_str().ok_or_else(|| self.malformed("location"))
    }

    /// Opens these sources, each given by its location and its name.
    pub fn open(&self, sources: &[(&str, &str)]) -> Result<Vec<CountStore>> {
        open_each(sources, self.context, |location, context| {
            if self.chain.iter().any(|earlier| earlier == location) {
                return Err(Error::invalid(location, format!("its sources lead back to itself: {RELINK}")));
            }
            let root = open_source_root(location, context).map_err(|error| match error.io_kind() {
                Some(std::io::ErrorKind::PermissionDenied) => error,
                _ => Error::invalid(self.root.place(), format!("its source cannot be opened ({error}): {RELINK}")),
            })?;
            CountStore::reached_through(root, &[self.chain, &[location.into()]].concat(), context)
        })
    }

    /// Like [`recognise`], and an error if it is not the same.
    pub fn assay(&self, source: &CountStore, name: &str, recorded: &Value) -> Result<Assay> {
        recognise(source, name, recorded)?.ok_or_else(|| {
            let problem = format!(
                "its source {} has changed: the counts, cells or features of '{name}' are not those that it was made \
                 from. Restore that store, give its new place to `cytearc-convert relink`, or make this one again",
                source.root.place()
            );
            Error::invalid(self.root.place(), problem)
        })
    }
}

/// Takes the records of a mount or a composite out of the attributes of its root, for a copy that has the counts.
pub fn forget_sources(attributes: &mut Attributes) {
    for name in [mount::ATTRIBUTE, composite::ATTRIBUTE, composite::MORE_ASSAYS] {
        attributes.remove(name);
    }
}

/// The absolute form of a path that need not exist, with the links in the part that does resolved.
fn resolved(path: &Path) -> PathBuf {
    let Ok(local) = local_path(path).map(|local| std::path::absolute(local).unwrap_or_default()) else {
        return io::shown(path).into();
    };
    let mut resolved = PathBuf::new();
    for component in local.components() {
        match component {
            std::path::Component::ParentDir => drop(resolved.pop()),
            name => resolved.push(name),
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    resolved
}

impl CountStore {
    /// Opens stores that are to be sources, each with its name. Remote ones are read through the source cache.
    pub fn open_sources(sources: &[(&str, &str)], context: &Context) -> Result<Vec<Self>> {
        open_each(sources, context, |location, context| Self::new(open_source_root(location, context)?, context))
    }

    pub(super) fn add_source(&mut self, source: Source, store: &Self) {
        if !self.sources.contains(&source) {
            self.reach.extend(store.reach.iter().chain([&source.location]).cloned());
            self.sources.push(source);
        }
    }

    /// Refuses an output that is, holds or lies in a store from which this one takes counts, at any remove.
    pub fn refuse_output(&self, output: &Path) -> Result<()> {
        if self.reach.is_empty() || output == Path::new("-") {
            return Ok(());
        }
        let place = resolved(output);
        let overlaps = |source: &Path| source.starts_with(&place) || place.starts_with(source);
        match self.reach.iter().find(|source| overlaps(&resolved(Path::new(source)))) {
            Some(source) => Err(Error::invalid(
                io::shown(output),
                format!("writing it would change {source}, a source of {}: choose another output", self.root.place()),
            )),
            None => Ok(()),
        }
    }
}

/// Points the mount or composite at `path` to the stores at `moved`. Each takes the place of the sources that have
/// its identity. Nothing changes unless every source then opens.
pub fn relink(path: &Path, moved: &[PathBuf], context: &Context) -> Result<()> {
    let mut root = Group::open_path(local_path(path)?, context)?;
    for new in moved {
        let (location, source) = (source_location(new)?, CountStore::open(new, context)?);
        if !(mount::relink(&mut root.attributes, &source, &location)?
            | composite::relink(&mut root.attributes, &source, &location)?)
        {
            let problem = format!("its counts, cells and features are those of no source of {}", root.place());
            return Err(Error::invalid(source.root.place(), format!("{problem}: check the path")));
        }
    }
    let store = CountStore::reached_through(root, &[source_location(path)?], context)?;
    super::extend::replace_root(&store.root, store.root.attributes.clone())
}
