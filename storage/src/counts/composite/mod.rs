//! Composites: stores that show the counts of several sources as one matrix.
//!
//! A record in the root names the sources of an assay and describes its arrays, which have no files. The arrays in
//! [`MAPS`] give each cell's source and row there, and each feature's column in each source.

mod create;

use std::collections::BTreeMap;

pub use create::{Member, compose};
use cytearc_layout::DataType;
use cytearc_layout::fingerprint::DatasetHasher;
use serde_json::{Value, json};

use super::part::Matrix;
use super::places::PlacesBuilder;
use super::sources::{Opener, Source, recognise};
use super::{Assay, CountStore, Part, Places};
use crate::table::bands;
use crate::zarr::{Array, Attributes, Group, attributes};
use crate::{Error, Result, Values};

pub(super) const ATTRIBUTE: &str = "composite";
/// CyteArc's composites have one assay. The records of any others are listed here.
pub(super) const MORE_ASSAYS: &str = "cytearc-engine:composite_assays";
/// The group of a composite that says where its cells and features come from.
pub const MAPS: &str = "_composite";
const ROW_SOURCES: &str = "rowSources";
const SOURCE_ROWS: &str = "sourceRows";
const FEATURE_COLUMNS: &str = "featureColumns";
/// The most that the place of a cell or a feature takes while it is read, unless it continues a run.
const PLACE_BYTES: u64 = 36;

/// The array of the feature columns of the assay that has this `number` among the records.
fn feature_map_name(number: usize) -> String {
    if number == 0 { FEATURE_COLUMNS.into() } else { format!("{FEATURE_COLUMNS}{number}") }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Opens a map, which must have this shape and, unless its chunks have checksums, the `recorded` hash.
fn open_map(maps: &Group, name: &str, shape: &[usize], recorded: &Value) -> Result<Array> {
    let array = maps.array(name)?;
    let data_type = array.spec().element.data_type().filter(|own| !own.is_float() && array.spec().shape == shape);
    let damaged = || Error::damaged(array.place(), "it is not the map that the composite was made with");
    let mut hasher = DatasetHasher::of_array(name, shape, data_type.ok_or_else(damaged)?);
    if !array.is_sealed() {
        let step = array.spec().chunks[0];
        for first in (0..shape[0]).step_by(step) {
            if let Values::Numbers(numbers) = array.read_rows(first..shape[0].min(first + step))? {
                hasher.push_numbers(numbers.bytes());
            }
        }
        if *recorded != hasher.finish() {
            return Err(damaged());
        }
    }
    Ok(array)
}

impl CountStore {
    /// Takes the counts of each assay from the sources that its record names.
    pub(super) fn attach_composite(&mut self, first: &Value, opener: &Opener) -> Result<()> {
        if first["complete"] != true {
            return Err(Error::invalid(self.root.place(), "CyteArc did not finish this composite: make it again"));
        }
        let more = opener.root.attributes.get(MORE_ASSAYS).map_or(&[][..], items);
        let records: Vec<&Value> = std::iter::once(first).chain(more).collect();
        let bindings = records.iter().flat_map(|record| items(&record["sources"]));
        let named =
            bindings.map(|binding| Ok((opener.location(binding)?, binding["name"].as_str().unwrap_or_default())));
        let sources = Vec::from_iter(named.collect::<Result<BTreeMap<_, _>>>()?);
        let stores = opener.open(&sources)?;
        let store_of = |binding: &Value| {
            opener
                .location(binding)
                .map(|own| (&stores[sources.partition_point(|other| other.0 < own)], own.to_owned()))
        };

        // A source that lacks an assay has no identity in its record, and its cells are empty there.
        let recognised = |record: &Value, binding: &Value| {
            let name = record["assay"].as_str().ok_or_else(|| opener.malformed("assay"))?;
            let lacks = binding["countsFingerprint"].is_null() && binding["datasetFingerprint"].is_null();
            (!lacks).then(|| opener.assay(store_of(binding)?.0, name, binding)).transpose()
        };
        let of_record = |record: &&Value| items(&record["sources"]).iter().map(|own| recognised(record, own)).collect();
        let assays: Vec<Vec<Option<Assay>>> = records.iter().map(of_record).collect::<Result<_>>()?;

        let maps = self.root.group(MAPS)?;
        let lengths = items(&first["sources"]).iter().map(|binding| Ok(store_of(binding)?.0.cells.rows()));
        let cells = self.cell_places(&maps, &first["maps"], &lengths.collect::<Result<Vec<_>>>()?, opener)?;
        for (number, (record, assays)) in records.into_iter().zip(assays).enumerate() {
            let name = record["assay"].as_str().unwrap_or_default();
            let (counts, bindings) = (&record["arrays"][format!("{name}/counts")], items(&record["sources"]));
            let shape: Option<[usize; 2]> = serde_json::from_value(counts["shape"].clone()).ok();
            let shape = shape.filter(|_| bindings.len() == cells.len()).ok_or_else(|| opener.malformed("shape"))?;
            let data_type = counts["data_type"].as_str().and_then(DataType::from_name);
            let data_type = data_type.ok_or_else(|| opener.malformed("type"))?;
            let step = || format!("placing {} features of {} sources", shape[1], cells.len());
            opener.context.resources.admit(PLACE_BYTES * shape[1] as u64, step)?;
            let hash = &record["maps"][FEATURE_COLUMNS];
            let columns = open_map(&maps, &feature_map_name(number), &[cells.len(), shape[1]], hash)?;

            let mut parts = Vec::new();
            for (at, (binding, own)) in bindings.iter().zip(assays).enumerate() {
                let (source, location) = store_of(binding)?;
                self.add_source(Source { name: binding["name"].as_str().map(String::from), location }, source);
                let Some(own) = own else { continue };
                let stored = columns.read_integers(at..at + 1)?.into_iter().map(|column| u32::try_from(column).ok());
                let features = Places::listed(own.shape()[1], stored).ok_or_else(|| opener.malformed("feature map"))?;
                parts.extend(own.parts.into_iter().map(|part| Part {
                    cells: part.cells.inside(&cells[at]),
                    features: part.features.inside(&features),
                    ..part
                }));
            }
            parts.retain(|part| part.cells.count() > 0 && part.features.count() > 0);
            parts.sort_by_key(|part| part.cells.span().start);
            let (attributes, home) = (attributes(counts["attributes"].clone()), self.root.group(name)?);
            self.elsewhere
                .insert(name.into(), Matrix { parts, shape, data_type, attributes, home, mounted_from: None });
        }
        Ok(())
    }

    /// Where the cells of each source lie, given how many each has.
    fn cell_places(&self, maps: &Group, hashes: &Value, lengths: &[usize], opener: &Opener) -> Result<Vec<Places>> {
        let cells = self.cells.rows();
        let open = |name: &str| open_map(maps, name, &[cells], &hashes[name]);
        let (sources, rows) = (open(ROW_SOURCES)?, open(SOURCE_ROWS)?);
        let admit = |listed: usize| {
            let step = || format!("placing the {cells} cells of {}", self.root.place());
            opener.context.resources.admit(PLACE_BYTES * listed as u64, step)
        };
        let mut builders: Vec<_> = lengths.iter().map(|&len| PlacesBuilder::new(len)).collect();
        for band in bands(cells) {
            let pairs = sources.read_integers(band.clone())?.into_iter().zip(rows.read_integers(band.clone())?);
            for (cell, (source, row)) in band.zip(pairs) {
                let found = builders.get_mut(source as usize).zip(u32::try_from(row).ok());
                let (builder, row) = found.ok_or_else(|| opener.malformed("cell map"))?;
                builder.push(row, cell as u32);
            }
            admit(builders.iter().map(PlacesBuilder::listed).sum())?;
        }
        builders.into_iter().map(|builder| builder.finish().ok_or_else(|| opener.malformed("cell map"))).collect()
    }
}

/// If `root` is that of a composite of `source`, records its new location.
pub(super) fn relink(root: &mut Attributes, source: &CountStore, location: &str) -> Result<bool> {
    let mut records = Vec::new();
    for (name, value) in root {
        match (&name[..], value) {
            (ATTRIBUTE, record) => records.push(record),
            (MORE_ASSAYS, Value::Array(more)) => records.extend(more),
            _ => {}
        }
    }
    // A source is known by any of its assays, and also stands in the records of those that it lacks.
    let mut former = Vec::new();
    for record in &records {
        for binding in items(&record["sources"]) {
            let found = recognise(source, record["assay"].as_str().unwrap_or_default(), binding)?;
            former.extend(found.map(|_| binding["location"].clone()));
        }
    }
    let bindings = records.into_iter().filter_map(|record| record.get_mut("sources")?.as_array_mut()).flatten();
    for old in bindings.filter_map(|binding| binding.get_mut("location")).filter(|old| former.contains(old)) {
        *old = json!(location);
    }
    Ok(!former.is_empty())
}
