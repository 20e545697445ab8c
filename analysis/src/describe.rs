use cytearc_storage::collection::{Collection, Counts};
use cytearc_storage::counts::{CountStore, Part};
use cytearc_storage::vcz::Vcz;
use cytearc_storage::zarr::{Array, Group, Node};
use cytearc_storage::{Context, Result};
use serde_json::{Value, json};

/// What a count store, a collection, a VCZ or any other Zarr group holds, from its metadata and the sizes of its files.
pub fn describe(root: &Group, context: &Context) -> Result<Value> {
    let mut description = if CountStore::is_at(root)? {
        count_store(&CountStore::new(root.clone(), context)?)?
    } else if Collection::is_in(root) {
        collection(&Collection::from_root(root.clone())?)?
    } else if Vcz::is_at(root)? {
        vcz(&Vcz::new(root.clone())?)?
    } else {
        json!({"kind": "zarr", "arrays": arrays(root)?})
    };
    description["zarr_format"] = json!(root.zarr_format);
    description["format_version"] = json!(root.format_version);
    description["bytes"] = match root.store().size("") {
        Err(error) if error.io_kind() == Some(std::io::ErrorKind::Unsupported) => Value::Null,
        size => json!(size?),
    };
    Ok(description)
}

fn array(array: &Array) -> Value {
    let spec = array.spec();
    json!({
        "path": array.path(), "shape": spec.shape, "type": spec.element.to_string(), "chunks": spec.chunks,
        "shards": spec.shards, "codecs": array.codec_names(), "checksums": array.has_checksums(),
    })
}

fn arrays(group: &Group) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    for name in group.names()? {
        match group.child(&name)? {
            Some(Node::Array(child)) => found.push(array(&child)),
            Some(Node::Group(child)) => found.extend(arrays(&child)?),
            None => {}
        }
    }
    Ok(found)
}

fn count_store(store: &CountStore) -> Result<Value> {
    let (mut assays, mut matrices) = (Vec::new(), Vec::new());
    for name in store.assay_names() {
        let assay = store.assay(Some(name))?;
        for own in assay.parts.iter().flat_map(Part::arrays) {
            let mut description = array(own);
            if own.store().location() != store.root.store().location() {
                description["path"] = json!(own.place());
            }
            matrices.push(description);
        }
        assays.push(json!({
            "name": name, "type": assay.kind, "features": assay.shape()[1], "feature_columns": assay.features.names()?,
            "prepared": assay.group.attributes.get("prepared") == Some(&json!(true)), "fingerprint": assay.fingerprint(),
            "unit_bytes": assay.policy().map(|policy| policy.unit_bytes()),
            "chunk_bytes": assay.policy().map(|policy| policy.chunk_bytes()),
        }));
    }
    let sources: Vec<_> = store.sources.iter().map(|own| json!({"name": own.name, "location": own.location})).collect();
    Ok(json!({
        "kind": "counts", "cells": store.cells.rows(), "cell_columns": store.cells.names()?,
        "default_assay": store.default_assay(), "assays": assays, "arrays": matrices, "sources": sources,
    }))
}

fn collection(collection: &Collection) -> Result<Value> {
    let (first, mut datasets, mut matrices) = (&collection.datasets[0], Vec::new(), Vec::new());
    for dataset in &collection.datasets {
        datasets.push(json!({"name": dataset.group.path(), "cells": dataset.shape[0], "entries": dataset.entries()}));
        match &dataset.counts {
            Counts::Sparse { indices, data, .. } => matrices.extend([data, indices].map(array)),
            Counts::Dense(dense) => matrices.push(array(dense)),
        }
    }
    let mut parts = Vec::from_iter(first.group.find_group("raw")?.map(|_| "raw".to_owned()));
    for group in ["layers", "obsm"] {
        let names = first.group.find_group(group)?.map_or(Ok(Vec::new()), |group| group.names())?;
        parts.extend(names.iter().map(|name| format!("{group}/{name}")));
    }
    let [cells, features] = collection.shape();
    Ok(json!({
        "kind": "collection", "cells": cells, "features": features, "cell_columns": first.obs()?.names(),
        "feature_columns": first.var()?.names(), "parts": parts, "datasets": datasets, "arrays": matrices,
    }))
}

fn vcz(vcz: &Vcz) -> Result<Value> {
    let samples = vcz.root.find_array("sample_id")?.and_then(|ids| ids.spec().shape.first().copied());
    let calls = vcz.calls().ok().map(|calls| &calls.spec().shape);
    let contigs: Vec<_> =
        vcz.contigs.iter().map(|contig| json!({"name": contig.name, "length": contig.length})).collect();
    Ok(json!({
        "kind": "vcz", "variants": vcz.variants(), "samples": calls.map(|shape| shape[1]).or(samples),
        "ploidy": calls.map(|shape| shape[2]), "contigs": contigs, "arrays": arrays(&vcz.root)?,
    }))
}
