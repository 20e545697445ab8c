//! What an extended collection holds besides its cells, and which is copied as it is.

use cytearc_storage::collection::Collection;
use cytearc_storage::io::join;
use cytearc_storage::zarr::Group;
use cytearc_storage::{Error, Result};
use serde_json::json;

use super::arrays::Output;
use super::features::Features;
use super::input::Input;
use crate::export::counts::container::encoded;

/// The objects that describe a group, consolidated or not.
const METADATA: [&str; 4] = ["zarr.json", ".zgroup", ".zattrs", ".zmetadata"];

/// Whether a group holds nothing, as one that has just been made.
pub(super) fn is_empty(root: &Group) -> Result<bool> {
    let listing = root.store().list(root.path())?;
    Ok(listing.folders.is_empty() && listing.objects.iter().all(|name| METADATA.contains(&&name[..])))
}

/// The paths to copy from each dataset of the extended collection. It refuses any that would be lost.
pub(super) fn plan(inputs: &[Input], features: &Features, raw: Option<&Features>) -> Result<Vec<Vec<String>>> {
    let mut copies = Vec::new();
    for (at, input) in inputs.iter().enumerate().filter(|(_, input)| input.is_extended) {
        let stays_true = |path: &&String| match path.split('/').next() {
            Some("uns") => true,
            Some("varm" | "varp") => features.are_those_of(at, input.var.rows()),
            Some("raw") => raw.zip(input.raw_var.as_ref()).is_some_and(|(raw, own)| raw.are_those_of(at, own.rows())),
            _ => false,
        };
        let lost: Vec<&str> = input.left_out.iter().filter(|path| !stays_true(path)).map(String::as_str).collect();
        if !lost.is_empty() {
            let lost = lost.join(",");
            let problem = format!("its {lost} cannot be carried over to other cells or genes: pass --leave-out {lost}");
            return Err(Error::invalid(&input.place, problem));
        }
        copies.push(input.left_out.clone());
    }
    Ok(copies)
}

/// Writes each dataset's own group, and copies what is kept of the `extended` collection.
pub(super) fn finish_datasets(out: &Output, extended: Option<&Group>, copies: &[Vec<String>]) -> Result<()> {
    let Some(root) = extended.filter(|_| !copies.is_empty()) else {
        return out.group("", encoded("anndata", json!({})));
    };
    let (store, names) = (&**root.store(), Collection::dataset_names(root)?);
    let copy_folder = |from: &str, to: &str| {
        store.walk(from, &mut |key| out.draft.copy_object_to(store, &key, &format!("{to}{}", &key[from.len()..])))
    };
    for dataset in 0..out.order.datasets() {
        let old = dataset.min(names.len() - 1);
        copies[old].iter().try_for_each(|path| copy_folder(&join(&names[old], path), &Output::path(dataset, path)))?;
        let mut attributes = root.group(&names[old])?.attributes;
        attributes.extend(encoded("anndata", json!({})));
        out.draft.write_group(&Output::path(dataset, ""), attributes)?;
    }
    let listing = store.list("")?;
    for name in listing.objects.iter().filter(|name| !METADATA.contains(&&name[..]) && !name.starts_with(".cytearc-")) {
        out.draft.copy_object(store, name)?;
    }
    listing.folders.iter().filter(|name| !names.contains(name)).try_for_each(|name| copy_folder(name, name))?;
    store.check_unchanged()
}
