use cytearc_storage::counts::{
    Assay, CountStore, LAYOUT_ATTRIBUTE, MAPS, MatrixPlan, MatrixRequest, is_rna_kind, write_matrices,
};
use cytearc_storage::table::Table;
use cytearc_storage::zarr::{ArraySpec, ElementType};
use cytearc_storage::{Absent, Context, Draft, Error, Policy, Profile, Result};

use super::{Rewritten, array};

pub(super) fn repack(
    store: &CountStore,
    draft: &Draft,
    profile: Profile,
    policy: Option<Policy>,
    context: &Context,
) -> Result<Rewritten> {
    let mut rewritten = Rewritten::default();
    rewritten.arrays.extend((!store.sources.is_empty()).then(|| MAPS.to_owned()));
    for name in store.assay_names() {
        let assay = store.assay(Some(name))?;
        let (source, feature_sets) = (assay.rows_of(None, None, context)?, feature_sets(&assay, &mut rewritten)?);
        let request = MatrixRequest {
            transposed: assay.is_transposed() || is_rna_kind(&assay.kind),
            profile,
            policy: policy.unwrap_or_default(),
            fit: policy.is_none(),
            // The type is part of the fingerprint, by which stored results know their counts.
            data_type: Some(assay.data_type()),
            feature_sets,
        };
        let held = context.holding(source.bytes());
        let written = write_matrices(draft, name, &source, MatrixPlan::new(&source, request, &held)?, &held)?;
        if assay.fingerprint().is_some_and(|recorded| recorded != written.fingerprint) {
            return Err(Error::damaged(assay.place(), "its values do not match its fingerprint"));
        }
        for part in assay.parts.iter().filter(|part| part.counts.store().location() != store.root.store().location()) {
            let absent = Absent::of(&part.counts)?.map(|own| Absent { array: part.counts.place(), ..own });
            Absent::warn(absent.as_slice());
        }
        let mut attributes = assay.group.attributes.clone();
        attributes.insert(LAYOUT_ATTRIBUTE.into(), written.layout.record());
        draft.write_group(name, attributes)?;
        let arrays = [
            "counts",
            "countsT",
            "countSummaries/rowSums",
            "countSummaries/rowPositive",
            "countSummaries/columnPositive",
        ];
        rewritten.arrays.extend(arrays.map(|array| format!("{name}/{array}")));
        rewritten.groups.extend([name.to_owned(), format!("{name}/countSummaries")]);
        copy_table(&assay.features, draft, profile, &mut rewritten, context)?;
    }
    copy_table(&store.cells, draft, profile, &mut rewritten, context).map(|()| rewritten)
}

/// The sets of features whose totals the assay stores.
fn feature_sets(assay: &Assay, rewritten: &mut Rewritten) -> Result<Vec<Vec<u32>>> {
    let group = assay.summaries()?.map(|summaries| summaries.find_group("featureSums")).transpose()?;
    let Some(group) = group.flatten() else { return Ok(Vec::new()) };
    let mut sets = Vec::new();
    for name in group.names()? {
        let Some(array) = group.find_array(&name)? else { continue };
        let features =
            array.attributes.get("features").and_then(|list| serde_json::from_value::<Vec<u32>>(list.clone()).ok());
        let is_sound = |set: &Vec<u32>| {
            cytearc_layout::fingerprint::feature_sums_key(set) == name
                && set.iter().all(|&at| (at as usize) < assay.shape()[1])
        };
        if let Some(set) = features.filter(is_sound) {
            sets.push(set);
            rewritten.arrays.insert(array.path().into());
            rewritten.groups.insert(group.path().into());
        }
    }
    Ok(sets)
}

fn copy_table(
    table: &Table,
    draft: &Draft,
    profile: Profile,
    rewritten: &mut Rewritten,
    context: &Context,
) -> Result<()> {
    for name in table.group.names()? {
        let Some(column) = table.group.find_array(&name)? else { continue };
        let from = column.spec();
        let element =
            if let ElementType::Bytes(width) = from.element { ElementType::Utf32(width) } else { from.element };
        let chunks: Vec<usize> = from.chunks.iter().zip(&from.shape).map(|(chunk, len)| *chunk.min(len)).collect();
        array::copy(&column, draft, ArraySpec::new(&from.shape, &chunks, element), profile.for_counts(), context)?;
        rewritten.arrays.insert(column.path().into());
    }
    rewritten.groups.insert(table.group.path().into());
    draft.write_group(table.group.path(), table.group.attributes.clone())
}
