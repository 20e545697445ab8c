use std::collections::HashMap;
use std::path::Path;

use cytearc_layout::{DataType, Policy};

use super::part::Matrix;
use super::sources::{Opener, Source};
use super::{LAYOUT_ATTRIBUTE, Part, composite, mount};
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
    /// The stores that hold its counts, if it is a mount or a composite.
    pub sources: Vec<Source>,
    /// Their locations, and those of their own sources.
    pub(super) reach: Vec<String>,
    /// The counts that they hold, by assay.
    pub(super) elsewhere: HashMap<String, Matrix>,
    /// The root of the source, if it is a mount.
    pub(crate) mounted_root: Option<Group>,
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
    /// Its stored counts: one part or, in a composite, those of each source. A cell in none has no counts.
    pub parts: Vec<Part>,
    pub(super) matrix: Matrix,
}

impl CountStore {
    /// Opens the store at a path or a URL.
    pub fn open(path: impl AsRef<Path>, context: &Context) -> Result<Self> {
        Self::new(Group::open_path(path, context)?, context)
    }

    /// Whether `root` looks like a count store.
    pub fn is_at(root: &Group) -> Result<bool> {
        Ok(root.attributes.contains_key("assayTypes") || root.find_group("cellData")?.is_some())
    }

    /// Opens the store whose root this is, with the sources of a mount or a composite, none of which may have changed.
    pub fn new(root: Group, context: &Context) -> Result<Self> {
        Self::reached_through(root, &[], context)
    }

    pub(super) fn reached_through(root: Group, chain: &[String], context: &Context) -> Result<Self> {
        let has = |name: &str| root.attributes.get(name).is_some_and(|value| !value.is_null() && *value != false);
        root.store().expect_listing(root.path());
        let declared = root.attributes.get("assayTypes").and_then(|kinds| kinds.as_object());
        let declared: Vec<String> = declared.into_iter().flat_map(|kinds| kinds.keys().cloned()).collect();
        root.expect(["cellData", "cellData/ids"].into_iter().chain(declared.iter().map(String::as_str)));
        root.expect_absent("matrices");
        let is_mounted_workspace =
            root.attributes.get(mount::ATTRIBUTE).is_some_and(|own| own["workspace"].is_string());
        let refusal = if has("cytearc:import_source") && !has("cytearc:import_complete") {
            Some("CyteArc did not finish writing it: run that import or merge again")
        } else if root.find_group("matrices")?.is_some() || is_mounted_workspace {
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
        let names = match root.names() {
            Err(error) if error.io_kind() == Some(std::io::ErrorKind::Unsupported) && !declared.is_empty() => declared,
            names => names?,
        };
        for name in names {
            let is_assay = |group: &Group| {
                group.attributes.contains_key("is_assay") && !group.attributes.contains_key("cytearc:pending_assay")
            };
            assays.extend(root.find_group(&name)?.filter(is_assay));
        }
        let (cells, opener) = (Table::open(root.group("cellData")?)?, Opener { root: &root, chain, context });
        let mut store = Self {
            root: root.clone(),
            cells,
            sources: Vec::new(),
            reach: Vec::new(),
            elsewhere: HashMap::new(),
            mounted_root: None,
            assays,
        };
        if has(mount::ATTRIBUTE) {
            store.attach_mount(&root.attributes[mount::ATTRIBUTE], &opener)?;
        } else if has(composite::ATTRIBUTE) {
            store.attach_composite(&root.attributes[composite::ATTRIBUTE], &opener)?;
        }
        Ok(store)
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
        group.expect(["featureData", "featureData/ids", "counts", "countsT"]);
        let features = Table::open(group.group("featureData")?)?;
        let shape = [self.cells.rows(), features.rows()];

        // An assay that was made again in a mount has counts of its own.
        let matrix = match self.elsewhere.get(name) {
            Some(matrix) if group.find_array("counts")?.is_none() => matrix.clone(),
            _ => Matrix::stored(group, kind, shape)?,
        };
        if matrix.shape != shape {
            let problem = format!("its tables are of {shape:?} cells and features, and its counts {:?}", matrix.shape);
            return Err(Error::damaged(group.place(), problem));
        }
        let parts = matrix.parts.clone();
        Ok(Assay { name: name.into(), kind: kind.into(), group: group.clone(), features, parts, matrix })
    }
}

impl Assay {
    /// Cells and features.
    pub fn shape(&self) -> [usize; 2] {
        self.matrix.shape
    }

    /// The type of its counts.
    pub fn data_type(&self) -> DataType {
        self.matrix.data_type
    }

    /// Where its counts are, for messages.
    pub fn place(&self) -> String {
        self.whole().map_or_else(|| self.group.place(), |part| part.counts.place())
    }

    /// The part that is the whole matrix as it stands, as in any store but a composite.
    pub fn whole(&self) -> Option<&Part> {
        let is_whole = |part: &&Part| {
            [part.cells.run(), part.features.run()] == self.shape().map(|len| Some(0..len))
                && part.data_type() == self.data_type()
        };
        self.parts.first().filter(is_whole)
    }

    /// The part that holds a cell, by its index, and the cell's row there.
    pub fn locate(&self, cell: usize) -> Option<(usize, usize)> {
        let begun = self.parts.partition_point(|part| part.cells.span().start <= cell);
        (0..begun).rev().find_map(|at| Some((at, self.parts[at].cells.stored(cell)?)))
    }

    /// Whether all its counts are also stored by feature.
    pub fn is_transposed(&self) -> bool {
        self.parts.iter().all(|part| part.transposed.is_some())
    }

    /// The group `countSummaries`, if it has one. That of a mount is its source's.
    pub fn summaries(&self) -> Result<Option<Group>> {
        self.matrix.home.find_group("countSummaries")
    }

    /// One of its summaries, such as `rowSums`, if it is stored.
    pub fn summary(&self, name: &str) -> Result<Option<Array>> {
        self.matrix.home.find_array(&format!("countSummaries/{name}"))
    }

    /// The fingerprint of its counts, as it was recorded.
    pub fn fingerprint(&self) -> Option<&str> {
        self.matrix.attributes.get("content_fingerprint")?.as_str()
    }

    /// The policy that it was written with.
    pub fn policy(&self) -> Option<Policy> {
        let policy = &self.matrix.attributes.get(LAYOUT_ATTRIBUTE)?["policy"];
        Policy::new(policy["unitBytes"].as_u64()?, policy["chunkBytes"].as_u64()?).ok()
    }
}
