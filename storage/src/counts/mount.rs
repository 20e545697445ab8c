//! Mounts: stores with tables and results of their own, whose counts stay in one source.

use serde_json::{Value, json};

use super::sources::{Opener, Source, identity, recognise};
use super::{CountStore, is_rna_kind};
use crate::Result;
use crate::zarr::Attributes;

pub(super) const ATTRIBUTE: &str = "matrixSource";

impl CountStore {
    /// The root attributes of a mount of this store, which is at `location`. A mount of a mount goes straight to
    /// its source, unless it has counts of its own.
    pub fn mount_attributes(&self, location: &str) -> Result<Attributes> {
        let (mut assays, mut owners) = (Attributes::new(), Vec::new());
        for name in self.assay_names() {
            let assay = self.assay(Some(name))?;
            let mut record = identity(&assay)?;
            record["requiresTranspose"] = json!(is_rna_kind(&assay.kind));
            assays.insert(name.into(), record);
            owners.push(assay.matrix.mounted_from);
        }
        owners.dedup();
        let location = if let [Some(owner)] = &owners[..] { owner } else { location };
        let mut attributes = self.root.attributes.clone();
        attributes.retain(|name, _| ["assayTypes", "defaultAssay"].contains(&&name[..]));
        attributes.insert(ATTRIBUTE.into(), json!({"location": location, "workspace": null, "assays": assays}));
        Ok(attributes)
    }

    /// Takes the counts of each mounted assay from the source that `record` names.
    pub(super) fn attach_mount(&mut self, record: &Value, opener: &Opener) -> Result<()> {
        let location = opener.location(record)?;
        let assays = record["assays"].as_object().ok_or_else(|| opener.malformed("assays"))?;
        let source = opener.open(&[(location, "")])?.remove(0);
        for (name, recorded) in assays {
            let mut matrix = opener.assay(&source, name, recorded)?.matrix;
            matrix.mounted_from.get_or_insert(location.into());
            self.elsewhere.insert(name.clone(), matrix);
        }
        self.add_source(Source { name: None, location: location.into() }, &source);
        self.mounted_root = Some(source.root);
        Ok(())
    }
}

/// If `root` is that of a mount of `source`, records its new location.
pub(super) fn relink(root: &mut Attributes, source: &CountStore, location: &str) -> Result<bool> {
    let Some(record) = root.get_mut(ATTRIBUTE).and_then(Value::as_object_mut) else { return Ok(false) };
    for (name, recorded) in record.get("assays").and_then(Value::as_object).into_iter().flatten() {
        if recognise(source, name, recorded)?.is_none() {
            return Ok(false);
        }
    }
    record.insert("location".into(), json!(location));
    Ok(true)
}
