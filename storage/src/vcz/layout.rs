use cytearc_codecs::Compressor;
use cytearc_layout::Profile;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Contig;
use crate::zarr::{Appender, ArraySpec, Attributes, Dialect, ElementType};
use crate::{Draft, Error, Result, Values};

/// The name and the length of an axis.
pub type Axis<'a> = (&'a str, usize);

/// How a VCZ is cut up and encoded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The variants in a chunk. By default 1,000.
    pub variant_chunk: Option<usize>,
    /// The samples in a chunk. By default 10,000.
    pub sample_chunk: Option<usize>,
    /// The variants in a shard of calls, rounded up to whole chunks. Without either size there are no shards.
    pub variant_shard: Option<usize>,
    /// The samples in a shard of calls, likewise.
    pub sample_shard: Option<usize>,
    /// Whether it is Zarr v2.
    pub zarr_v2: bool,
    /// The compression. By default `CYTEARC_ZARR_PROFILE` decides, and then the store's location.
    pub profile: Option<Profile>,
}

impl Layout {
    /// The variants in a chunk of calls.
    pub fn variant_chunk(&self) -> usize {
        self.variant_chunk.unwrap_or(1000)
    }

    /// The samples in a chunk of calls.
    pub fn sample_chunk(&self) -> usize {
        self.sample_chunk.unwrap_or(10_000)
    }

    /// The variants in one file of any array, which is what other readers take for a chunk.
    pub fn variant_object(&self) -> usize {
        self.variant_shard.unwrap_or(1).next_multiple_of(self.variant_chunk())
    }

    fn has_shards(&self) -> bool {
        self.variant_shard.or(self.sample_shard).is_some()
    }

    fn compressor(&self, draft: &Draft) -> Result<Compressor> {
        Ok(Profile::resolve(self.profile, draft.store().location())?.for_genotypes())
    }

    /// Checks it, gives `draft` its flavour of Zarr, and returns its compressor.
    pub fn apply(&self, draft: &mut Draft) -> Result<Compressor> {
        let sizes = [self.variant_chunk, self.sample_chunk, self.variant_shard, self.sample_shard];
        if sizes.into_iter().flatten().any(|size| !(1..1 << 31).contains(&size)) {
            return Err(Error::invalid(
                draft.store().location(),
                "a chunk or a shard cannot be that size: give one from 1 to 2G",
            ));
        } else if self.zarr_v2 && self.has_shards() {
            return Err(Error::invalid(draft.store().location(), "Zarr v2 has no shards: leave out one of the two"));
        }
        draft.dialect = if self.zarr_v2 { Dialect::V2 } else { Dialect::V3WholeShards };
        self.compressor(draft)
    }

    /// The spec of an array with these axes. Variants and samples are cut, and other axes are whole.
    pub fn spec(&self, axes: &[Axis], element: ElementType) -> ArraySpec {
        let is_calls = axes.iter().filter(|(name, _)| matches!(*name, "variants" | "samples")).count() == 2;
        let cut = |&(name, len): &Axis| {
            let (chunk, shard) = match name {
                "variants" => (self.variant_chunk(), self.variant_shard),
                "samples" => (self.sample_chunk(), self.sample_shard),
                _ => (len, None),
            };
            let chunk = chunk.min(len).max(1);
            let object = shard.unwrap_or(1).min(len).max(1).next_multiple_of(chunk);
            (len, if is_calls { chunk } else { object }, object)
        };
        let (shape, chunks, shards): (Vec<_>, Vec<_>, Vec<_>) = axes.iter().map(cut).collect();
        let names: Vec<&str> = axes.iter().map(|axis| axis.0).collect();
        ArraySpec {
            shards: (is_calls && self.has_shards()).then_some(shards),
            ..ArraySpec::new(&shape, &chunks, element).named(&names)
        }
    }

    /// Writes the lists of samples, contigs and filters (each with its description), and commits the store.
    pub fn commit(
        &self,
        draft: Draft,
        samples: Vec<String>,
        contigs: &[Contig],
        filters: &[(String, String)],
        mut attributes: Attributes,
    ) -> Result<()> {
        let lengths: Vec<i64> = contigs.iter().map(|contig| contig.length.map_or(-1, u64::cast_signed)).collect();
        let lengths = lengths.iter().any(|&length| length >= 0).then_some(lengths);
        let (filter_ids, descriptions) = filters.iter().cloned().unzip();
        let lists = [
            ("sample_id", "samples", Values::Text(samples)),
            ("contig_id", "contigs", Values::Text(contigs.iter().map(|contig| contig.name.clone()).collect())),
            ("filter_id", "filters", Values::Text(filter_ids)),
            ("filter_description", "filters", Values::Text(descriptions)),
        ];
        for (name, axis, values) in
            lists.into_iter().chain(lengths.map(|lengths| ("contig_length", "contigs", lengths.into())))
        {
            let spec =
                self.spec(&[(axis, values.len())], values.data_type().map_or(ElementType::Utf8, ElementType::Number));
            Appender::write(&draft, name, spec, self.compressor(&draft)?, &values, Attributes::new())?;
        }
        let source = concat!("cytearc-engine-", env!("CARGO_PKG_VERSION"));
        attributes.extend([("vcf_zarr_version".into(), json!("0.4")), ("source".into(), json!(source))]);
        draft.commit(attributes)
    }
}
