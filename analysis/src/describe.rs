use cytearc_storage::counts::{CountStore, Part};
use cytearc_storage::vcz::Vcz;
use cytearc_storage::zarr::{Array, Group, Node};
use cytearc_storage::{Context, Result};
use serde_json::{Value, json};

/// What a count store, a VCZ or any other Zarr group holds, from its metadata and the sizes of its files.
pub fn describe(root: &Group, context: &Context) -> Result<Value> {
    let mut description = if CountStore::is_at(root)? {
        count_store(&CountStore::new(root.clone(), context)?)?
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
