//! A local store with its own tables and results, whose counts stay in a source.

use std::path::Path;
use std::sync::Arc;

use cytearc_storage::counts::{CountStore, LAYOUT_ATTRIBUTE, forget_sources, source_location};
use cytearc_storage::io;
use cytearc_storage::parallel::Workers;
use cytearc_storage::table::{Table, write_columns};
use cytearc_storage::zarr::{Array, Group};
use cytearc_storage::{Context, Draft, Error, Profile, Result};

use super::draft_from;
use crate::counts::embeddings::{self, Embedding};

/// The columns of a remote table that are copied at once. They mostly wait for the server.
const REMOTE_COPIERS: usize = 16;

/// How a mount is written.
#[derive(Debug, Clone, Copy, Default)]
pub struct MountOptions {
    /// The compression of its tables. By default `CYTEARC_ZARR_PROFILE` decides.
    pub profile: Option<Profile>,
    /// Whether a mount or a composite that is at the output is replaced, with its results.
    pub overwrite: bool,
}

/// Makes a mount of the count store at `source` in the local folder `output`. No count is read.
pub fn mount(source: &Path, output: &Path, options: &MountOptions, context: &Context) -> Result<()> {
    refuse_remote(output, "mount")?;
    let location = source_location(source)?;
    let store = CountStore::open(source, context)?;
    store.refuse_output(output)?;
    refuse_to_replace_counts(output, "mount", context)?;
    let attributes = store.mount_attributes(&location)?;
    let draft = draft_from(&[source], output, options.overwrite, context)?;
    let profile = Profile::resolve(options.profile, draft.store().location())?;
    let mut context = context.clone();
    if io::is_remote(source) {
        context.resources.threads = context.resources.threads.max(REMOTE_COPIERS);
    }

    copy_table(&store.cells, &draft, profile, &context)?;
    for name in store.assay_names() {
        let mut assay = store.assay(Some(name))?;
        copy_table(&assay.features, &draft, profile, &context)?;
        assay.group.attributes.remove(LAYOUT_ATTRIBUTE);
        draft.write_group(name, assay.group.attributes)?;
    }
    let copied = |(name, array): (String, Array)| {
        let array = Arc::new(array);
        Embedding::like(&name, &array.clone(), move |rows| array.read_rows(rows))
    };
    let kept = embeddings::stored(&store)?.into_iter().filter_map(copied).collect();
    embeddings::write(kept, store.cells.rows(), &draft, Some(profile), &context)?;
    store.root.store().check_unchanged()?;
    draft.commit(attributes)
}

/// Refuses to put a mount or a composite anywhere but on a disk.
pub(super) fn refuse_remote(output: &Path, kind: &str) -> Result<()> {
    match io::is_remote(output) {
        true => Err(Error::invalid(io::shown(output), format!("a {kind} is a local store: name a folder"))),
        false => Ok(()),
    }
}

/// Refuses to replace a store that holds data with one that holds none, as when the output was left out.
pub(super) fn refuse_to_replace_counts(output: &Path, kind: &str, context: &Context) -> Result<()> {
    let Ok(Group { mut attributes, .. }) = Group::open_path(output, context) else { return Ok(()) };
    let all = attributes.len();
    forget_sources(&mut attributes);
    let problem = format!("it holds data of its own, which a {kind} never replaces: choose another output");
    if attributes.len() < all { Ok(()) } else { Err(Error::invalid(output.display(), problem)) }
}

fn copy_table(table: &Table, draft: &Draft, profile: Profile, context: &Context) -> Result<()> {
    let (path, mut columns) = (table.group.path(), Vec::new());
    let keep = |column| {
        columns.push(column);
        Ok(())
    };
    Workers::new(context.resources.threads).map(table.names()?.iter(), |(), name| table.column(name), keep)?;
    write_columns(draft, path, table.rows(), &columns, profile.for_counts(), context)?;
    draft.write_group(path, table.group.attributes.clone())
}
