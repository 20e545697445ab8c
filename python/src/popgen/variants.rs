//! Regions as pg_gpu writes them, and conversions to VCZ.

use std::path::PathBuf;

use cytearc_convert::variants::{ImportOptions, import_allel, import_vcf};
use cytearc_storage::layout::parse_count;
use cytearc_storage::vcz::Layout;
use pyo3::prelude::*;

use crate::call::Limits;
use crate::errors::exception;

/// The contig and the ends of `chr1:1_000-2_000`, `chr1:1M-` or `1000-2000`. Anything else is a contig's name.
#[pyfunction]
pub fn split_region(text: &str) -> (&str, u64, Option<u64>) {
    let (contig, bases) = text.trim().rsplit_once(':').unwrap_or(("", text));
    let number = |text: &str| parse_count(&text.replace(',', "")).ok();
    let ends = bases.split_once('-').and_then(|(left, right)| {
        Some((contig, number(left)?, if right.trim().is_empty() { None } else { Some(number(right)?) }))
    });
    ends.unwrap_or((text.trim(), 0, None))
}

/// The dictionary that `zarr_io` makes of its keywords.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    is_allel: bool,
    contig: Option<String>,
    regions: Vec<String>,
    samples: Vec<String>,
    fields: Vec<String>,
    exclude_fields: Vec<String>,
    variant_chunk: Option<usize>,
    sample_chunk: Option<usize>,
    variant_shard: Option<usize>,
    sample_shard: Option<usize>,
    zarr_v2: bool,
    profile: Option<String>,
    overwrite: bool,
}

#[pyfunction]
pub fn import_variants(
    py: Python<'_>,
    inputs: Vec<PathBuf>,
    output: PathBuf,
    options: Options,
    limits: Limits,
) -> PyResult<()> {
    let Options { regions, samples, fields, variant_chunk, sample_chunk, variant_shard, sample_shard, .. } = options;
    let profile = options.profile.map(|name| name.parse()).transpose().map_err(exception)?;
    let layout = Layout { variant_chunk, sample_chunk, variant_shard, sample_shard, zarr_v2: options.zarr_v2, profile };
    let (excluded_fields, overwrite) = (options.exclude_fields, options.overwrite);
    let wanted = ImportOptions { regions, samples, fields, excluded_fields, layout, overwrite };
    limits.run(py, |context| {
        let found = match &inputs[..] {
            [input] if options.is_allel => import_allel(input, &output, options.contig.as_deref(), &wanted, context),
            _ => import_vcf(&inputs, &output, &wanted, context),
        }?;
        log::info!("wrote {} variants of {} samples", found.variants, found.samples);
        Ok(())
    })
}
