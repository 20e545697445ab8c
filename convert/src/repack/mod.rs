//! A store, or part of a VCZ, written again with another profile, layout or chunking. No value changes.

mod array;
mod counts;
mod part;
mod picked;
mod vcz;

use std::collections::HashSet;
use std::path::Path;

use cytearc_storage::counts::{CountStore, forget_sources};
use cytearc_storage::io::join;
use cytearc_storage::vcz::{CarrierIndex, Layout, Vcz};
use cytearc_storage::zarr::Group;
use cytearc_storage::{Absent, Context, Draft, Error, Policy, Profile, Result};
pub use part::{VczSubsetOptions, subset_vcz};

/// How a store is repacked.
#[derive(Debug, Clone, Default)]
pub struct RepackOptions {
    /// The compression and, for a VCZ, the chunks and shards. Those that are not given stay as they are.
    pub layout: Layout,
    /// For a count store, the layout. By default it is the usual one, halved until it fits the budget.
    pub policy: Option<Policy>,
    /// For a VCZ, whether to add a carrier index. One that it has is always made anew.
    pub carrier_index: bool,
    /// Whether a store that is at the output is replaced. That may be the input itself.
    pub overwrite: bool,
}

/// Repacks a count store or a VCZ. A mount or a composite becomes a store that holds its counts.
pub fn repack(input: &Path, output: &Path, options: &RepackOptions, context: &Context) -> Result<()> {
    let mut root = Group::open_path(input, context)?;
    let is_counts = CountStore::is_at(&root)?;
    let problem = match is_counts {
        false if !Vcz::is_at(&root)? => Some("it is neither a count store nor a VCZ: check the path"),
        true if options.layout != (Layout { profile: options.layout.profile, ..Layout::default() }) => {
            Some("it is a count store: set its chunks with --unit-bytes and --chunk-bytes")
        }
        true if options.carrier_index => {
            Some("it is a count store, and only a VCZ has carriers: leave out --carrier-index")
        }
        false if options.policy.is_some() => {
            Some("it is a VCZ: set its chunks with --variant-chunk and --sample-chunk")
        }
        _ => None,
    };
    if let Some(problem) = problem {
        return Err(Error::invalid(root.place(), problem));
    }
    crate::refuse_nesting(input, output)?;
    let store = is_counts.then(|| CountStore::new(root.clone(), context)).transpose()?;
    store.iter().try_for_each(|store| store.refuse_output(output))?;
    let mut draft = Draft::create(output, options.overwrite, context)?;
    draft.limit_access_to(input)?;
    let profile = Profile::resolve(options.layout.profile, draft.store().location())?;
    let rewritten = match &store {
        Some(store) => counts::repack(store, &draft, profile, options.policy, context)?,
        None => vcz::repack(
            &Vcz::new(root.clone())?,
            &Default::default(),
            &mut draft,
            options.layout,
            options.carrier_index,
            context,
        )?,
    };
    copy_rest(&root, "", &rewritten, &draft)?;
    warn_of_absent_chunks(&root, &rewritten)?;
    root.store().check_unchanged()?;
    forget_sources(&mut root.attributes);
    draft.commit(root.attributes)
}

/// The nodes that have been written anew.
#[derive(Default)]
struct Rewritten {
    /// Nothing under these is copied.
    arrays: HashSet<String>,
    /// Their own metadata is not copied.
    groups: HashSet<String>,
}

/// The copy stores every chunk, so this is the last chance to notice a lost one.
fn warn_of_absent_chunks(root: &Group, rewritten: &Rewritten) -> Result<()> {
    let is_derived = |path: &str| {
        ["region_index", CarrierIndex::GROUP].contains(&path)
            || path.ends_with("/countsT")
            || path.contains("/countSummaries/")
    };
    let mut absent = Vec::new();
    for path in rewritten.arrays.iter().filter(|path| !is_derived(path)) {
        absent.extend(root.find_array(path)?.map(|array| Absent::of(&array)).transpose()?.flatten());
    }
    absent.sort();
    Absent::warn(&absent);
    Ok(())
}

/// Copies, byte for byte, whatever else the store holds, such as results of other tools.
fn copy_rest(root: &Group, folder: &str, rewritten: &Rewritten, draft: &Draft) -> Result<()> {
    let listing = root.store().list(folder)?;
    if !folder.is_empty() && listing.is_unfinished() {
        return Ok(());
    }
    let is_new = folder.is_empty() || rewritten.groups.contains(folder);
    for name in &listing.objects {
        let is_metadata =
            matches!(&name[..], "zarr.json" | ".zgroup" | ".zattrs" | ".zmetadata") || name.starts_with(".cytearc-");
        if !(is_new && is_metadata) {
            draft.copy_object(&**root.store(), &join(folder, name))?;
        }
    }
    let folders = listing.folders.iter().map(|name| join(folder, name));
    folders
        .filter(|path| !rewritten.arrays.contains(path))
        .try_for_each(|path| copy_rest(root, &path, rewritten, draft))
}
