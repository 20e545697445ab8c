use std::path::Path;

use cytearc_layout::{DataType, Policy};

use super::LAYOUT_ATTRIBUTE;
use crate::table::Table;
use crate::zarr::{Array, Group};
use crate::{Context, Error, Result, choices};

pub(super) const KINDS: [&str; 10] =
    ["RNA", "GeneActivity", "GeneScores", "URNA", "ATAC", "ADT", "HTO", "CRISPR", "ANTIGEN", "CUSTOM"];

/// Whether assays of this type keep a gene-major copy of their counts.
pub fn is_rna_kind(kind: &str) -> bool {
    KINDS[..4].contains(&kind)
}

/// A count store that is open for reading.
pub struct CountStore {
    /// Its root group.
    pub root: Group,
    /// The table of cells, which all assays share.
    pub cells: Table,
    assays: Vec<Group>,
}

/// One matrix of a count store, with its features.
pub struct Assay {
    /// Its name.
    pub name: String,
    /// Its CyteArc type, such as `RNA`.
    pub kind: String,
    /// Its group.
    pub group: Group,
    /// The table of its features.
    pub features: Table,
    /// Cells by features.
    pub counts: Array,
    /// Features by cells, if it has that orientation.
    pub transposed: Option<Array>,
    data_type: DataType,
}

impl CountStore {
    /// Opens the store in a local folder.
    pub fn open(path: impl AsRef<Path>, context: &Context) -> Result<Self> {
        Self::new(Group::open_path(path, context)?)
    }

    /// Whether `root` looks like a count store.
    pub fn is_at(root: &Group) -> Result<bool> {
        Ok(root.attributes.contains_key("assayTypes") || root.find_group("cellData")?.is_some())
    }

    /// Opens the store whose root this is.
    pub fn new(root: Group) -> Result<Self> {
        let has = |name: &str| root.attributes.get(name).is_some_and(|value| !value.is_null() && *value != false);
        let refusal = if has("cytearc:import_source") && !has("cytearc:import_complete") {
            Some("CyteArc did not finish writing it: run that import or merge again")
        } else if has("matrixSource") || has("composite") {
            Some("it is a mount or a composite, whose counts are elsewhere: open its source instead")
        } else if root.find_group("matrices")?.is_some() {
            Some("it uses CyteArc workspaces, which are not supported: write it without one")
        } else if !Self::is_at(&root)? {
            Some("it is not a count store: make one with `cytearc-convert counts`")
        } else {
            None
        };
        if let Some(problem) = refusal {
            return Err(Error::invalid(root.place(), problem));
        }
        let mut assays = Vec::new();
        for name in root.names()? {
            let is_assay = |group: &Group| {
                group.attributes.contains_key("is_assay") && !group.attributes.contains_key("cytearc:pending_assay")
            };
            assays.extend(root.find_group(&name)?.filter(is_assay));
        }
        Ok(Self { cells: Table::open(root.group("cellData")?)?, root, assays })
    }

    /// The names of its assays, sorted.
    pub fn assay_names(&self) -> impl Iterator<Item = &str> {
        self.assays.iter().map(Group::path)
    }

    /// The assay that is used when none is named.
    pub fn default_assay(&self) -> Option<&str> {
        let only = if let [only] = &self.assays[..] { Some(only.path()) } else { None };
        self.root.attributes.get("defaultAssay").and_then(|name| name.as_str()).or(only)
    }

    /// Opens the named assay, or the default one.
    pub fn assay(&self, name: Option<&str>) -> Result<Assay> {
        let name = name.or(self.default_assay());
        let Some(group) = self.assays.iter().find(|group| Some(group.path()) == name) else {
            let problem = name.map_or("no default assay".into(), |name| format!("no assay '{name}'"));
            return Err(Error::invalid(
                self.root.place(),
                format!("it has {problem}: choose from {}", choices(self.assay_names())),
            ));
        };
        let name = group.path();
        let declared = self.root.attributes.get("assayTypes").and_then(|kinds| kinds[name].as_str());
        let kind = declared.unwrap_or(if KINDS.contains(&name) { name } else { "Assay" });
        let features = Table::open(group.group("featureData")?)?;
        let shape = [self.cells.rows(), features.rows()];

        let counts = group.array("counts")?.requiring_every_shard();
        let data_type = counts.spec().element.data_type().unwrap_or_default();
        let expected = counts.is_sealed() && is_rna_kind(kind);
        let transposed = if expected { Some(group.array("countsT")?) } else { group.find_array("countsT")? };
        let transposed = transposed.map(Array::requiring_every_shard);
        for (array, shape) in [(&counts, shape)].into_iter().chain(transposed.iter().zip([[shape[1], shape[0]]])) {
            if array.attributes.get("complete").is_none_or(|complete| *complete != true) {
                return Err(Error::invalid(array.place(), "its writer did not finish: import the data again"));
            }
            if array.spec().shape != shape || array.spec().element.data_type() != Some(data_type) {
                return Err(Error::damaged(array.place(), format!("it is not a {shape:?} matrix of {data_type}")));
            }
        }
        let source = transposed.as_ref().and_then(|array| array.attributes.get("source_fingerprint"));
        if source.is_some_and(|source| Some(source) != counts.attributes.get("content_fingerprint")) {
            return Err(Error::damaged(group.place(), "countsT was made from other counts"));
        }
        Ok(Assay {
            name: name.into(),
            kind: kind.into(),
            group: group.clone(),
            features,
            counts,
            transposed,
            data_type,
        })
    }
}

impl Assay {
    /// Cells and features.
    pub fn shape(&self) -> [usize; 2] {
        [self.counts.spec().shape[0], self.counts.spec().shape[1]]
    }

    /// The type of its counts.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The fingerprint of its counts, as it was recorded.
    pub fn fingerprint(&self) -> Option<&str> {
        self.counts.attributes.get("content_fingerprint")?.as_str()
    }

    /// The policy that it was written with.
    pub fn policy(&self) -> Option<Policy> {
        let policy = &self.counts.attributes.get(LAYOUT_ATTRIBUTE)?["policy"];
        Policy::new(policy["unitBytes"].as_u64()?, policy["chunkBytes"].as_u64()?).ok()
    }
}
