//! Writing a composite: tables, summaries and maps, and no counts.

use cytearc_codecs::Compressor;
use cytearc_layout::fingerprint::DatasetHasher;
use cytearc_layout::{DataType, Profile};
use serde_json::{Value, json};

use super::{ATTRIBUTE, FEATURE_COLUMNS, MAPS, MORE_ASSAYS, ROW_SOURCES, SOURCE_ROWS, feature_map_name};
use crate::counts::create::{PlannedAssay, write_tables};
use crate::counts::sources::identity;
use crate::counts::{Assay, LAYOUT_ATTRIBUTE, NewAssay, Written, is_rna_kind};
use crate::table::{BAND_ROWS, ColumnSource, bands};
use crate::zarr::{Appender, ArraySpec, Attributes, ElementType};
use crate::{Context, Draft, Numbers, Result, Values};

/// One source of a new composite.
pub struct Member<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its [`source_location`](crate::counts::source_location).
    pub location: String,
    /// How many cells it gives.
    pub cells: usize,
    /// Which ones, ascending, unless they are all.
    pub rows: Option<&'a [u32]>,
    /// For each assay of the composite, its own if it has one, and its number for each feature of the composite.
    pub assays: Vec<(Option<&'a Assay>, &'a [Option<u32>])>,
}

/// Like [`derive`](crate::counts::derive), but the counts stay in `members`, whose cells follow one another.
/// Each matrix must be theirs. It is read once, for its fingerprint and its summaries.
pub fn compose(
    draft: Draft,
    mut cells: Vec<ColumnSource>,
    assays: Vec<(NewAssay, Attributes)>,
    members: &[Member],
    profile: Option<Profile>,
    context: &Context,
) -> Result<Vec<Written>> {
    let profile = Profile::resolve(profile, draft.store().location())?;
    let rows = [members.iter().map(|member| member.cells).sum::<usize>()];
    let each_band = || members.iter().zip(0i32..).flat_map(|own| bands(own.0.cells).map(move |band| (own, band)));
    let sources = each_band().map(|((_, number), band)| Numbers::from_slice(&vec![number; band.len()]));
    let own_rows = each_band().map(|((member, _), band)| {
        let rows: Vec<i64> = band.map(|row| member.rows.map_or(row as i64, |rows| rows[row].into())).collect();
        Numbers::from_slice(&rows)
    });
    let mut maps = json!({
        ROW_SOURCES: write_map(&draft, ROW_SOURCES, &rows, DataType::I32, sources)?,
        SOURCE_ROWS: write_map(&draft, SOURCE_ROWS, &rows, DataType::I64, own_rows)?,
    });
    let (mut records, mut planned) = (Vec::new(), Vec::new());
    for (number, (assay, attributes)) in assays.into_iter().enumerate() {
        let columns = members.iter().map(|member| {
            let columns: Vec<i64> = member.assays[number].1.iter().map(|own| own.map_or(-1, i64::from)).collect();
            Numbers::from_slice(&columns)
        });
        let shape = [members.len(), assay.matrix.shape()[1]];
        maps[FEATURE_COLUMNS] = json!(write_map(&draft, &feature_map_name(number), &shape, DataType::I64, columns)?);
        let sources: Vec<_> = members.iter().map(|member| member.binding(number)).collect::<Result<_>>()?;
        let record = json!({"assay": assay.name, "sources": sources, "maps": maps, "complete": true});
        records.push((record, assay.name.clone(), is_rna_kind(&assay.kind)));
        planned.push(PlannedAssay::without_counts(assay, attributes, profile, &draft)?);
    }
    draft.write_group(MAPS, Attributes::new())?;

    let active = cells.iter().position(|column| column.name == "I").map(|at| cells.remove(at));
    let (written, mut root) = write_tables(&draft, cells, active, planned, context)?;
    let mut records = records.into_iter().zip(&written).map(|((mut record, name, transposed), written)| {
        record["arrays"] = array_documents(&name, written, transposed);
        record
    });
    root.extend(records.next().map(|first| (ATTRIBUTE.into(), first)));
    root.extend((written.len() > 1).then(|| (MORE_ASSAYS.into(), records.collect())));
    draft.commit(root).map(|()| written)
}

impl Member<'_> {
    /// Its record among the sources of an assay. A mounted assay is recorded where its counts are.
    fn binding(&self, number: usize) -> Result<Value> {
        let assay = self.assays[number].0;
        let mut binding = assay.map_or(Ok(json!({"datasetFingerprint": null, "countsFingerprint": null})), identity)?;
        let any = assay.or_else(|| self.assays.iter().find_map(|own| own.0));
        let owner = any.and_then(|assay| assay.matrix.mounted_from.as_ref());
        binding["name"] = json!(self.name);
        binding["location"] = json!(owner.unwrap_or(&self.location));
        binding["workspace"] = Value::Null;
        Ok(binding)
    }
}

/// Writes a map and returns its hash.
fn write_map(
    draft: &Draft,
    name: &str,
    shape: &[usize],
    data_type: DataType,
    values: impl Iterator<Item = Numbers>,
) -> Result<String> {
    let chunks = if let [_, width] = shape { vec![1, *width] } else { vec![shape[0].min(BAND_ROWS)] };
    let spec = ArraySpec::new(shape, &chunks, ElementType::Number(data_type));
    let mut array = Appender::new(draft, &format!("{MAPS}/{name}"), spec, Compressor::BLOSC_LZ4)?;
    let mut hasher = DatasetHasher::of_array(name, shape, data_type);
    for numbers in values {
        hasher.push_numbers(numbers.bytes());
        array.push(&Values::Numbers(numbers))?;
    }
    array.finish(Attributes::new()).map(|()| hasher.finish())
}

/// The Zarr metadata of the arrays that CyteArc computes from the sources, which it wants without compression.
fn array_documents(assay: &str, Written { layout, fingerprint, .. }: &Written, transposed: bool) -> Value {
    let ([cells, features], bytes) = (layout.shape, json!({"name": "bytes", "configuration": {"endian": "little"}}));
    let fill = if layout.data_type == DataType::Bool { json!(false) } else { json!(0) };
    let document = |shape: [usize; 2], chunks: [usize; 2], shards: [usize; 2], key: &str| {
        json!({
            "zarr_format": 3, "node_type": "array", "shape": shape, "data_type": layout.data_type.to_string(),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shards}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": fill,
            "codecs": [{"name": "sharding_indexed", "configuration": {
                "chunk_shape": chunks, "codecs": [bytes], "index_codecs": [bytes, {"name": "crc32c"}],
                "index_location": "end",
            }}],
            "attributes": {LAYOUT_ATTRIBUTE: layout.record(), "complete": true, key: fingerprint},
        })
    };
    let mut documents = json!({});
    documents[format!("{assay}/counts")] = document(layout.shape, layout.chunks, layout.shards, "content_fingerprint");
    if transposed {
        documents[format!("{assay}/countsT")] =
            document([features, cells], layout.transposed_chunks, layout.transposed_shards, "source_fingerprint");
    }
    documents
}
