//! VCF, BCF and scikit-allel stores, converted to VCZ.
//!
//! An array's type and shape depend on every record, so there are two steps. The input is read once, in
//! parallel, into compressed columns that spill if they must; genotypes are already bit planes there.
//! Then each array is written from its column, in sorted order.

mod allel;
mod arrays;
mod bcf;
mod builder;
pub(crate) mod choice;
mod column;
mod fill;
mod genotypes;
mod header;
mod input;
mod numbers;
mod order;
mod records;
mod schema;
pub(crate) mod spread;
mod text;
mod vcf;
mod write;

use std::path::{Path, PathBuf};

use cytearc_storage::vcz::Layout;
use cytearc_storage::{Context, Draft, Result};
use records::Records;
use serde::{Deserialize, Serialize};

/// What is kept of the input, and how it is stored.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ImportOptions {
    /// Contigs or regions as bcftools writes them. A variant is kept if its POS is in any, or if there are none.
    pub regions: Vec<String>,
    /// The samples to keep, in this order. By default all.
    pub samples: Vec<String>,
    /// The fields to keep beside GT: `INFO/AF`, `FORMAT/DP`, `DP` for both, or `INFO` or `FORMAT` for all. By default all.
    pub fields: Vec<String>,
    /// The fields to leave out, named likewise.
    pub excluded_fields: Vec<String>,
    /// The chunks, shards and encoding.
    pub layout: Layout,
    /// Whether a store that is at the output is replaced.
    pub overwrite: bool,
}

/// The size of a new store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Imported {
    pub variants: usize,
    pub samples: usize,
}

/// Converts VCF or BCF files that have the same samples to one store. The path `-` is standard input.
pub fn import_vcf(inputs: &[PathBuf], output: &Path, options: &ImportOptions, context: &Context) -> Result<Imported> {
    inputs.iter().try_for_each(|input| crate::refuse_input_inside(input, output))?;
    import(output, options, context, |records, draft| match spread::read(inputs, records, draft, context)? {
        None => inputs.iter().try_for_each(|input| vcf::read(input, records, context)).map(|()| None),
        parcels => Ok(parcels),
    })
}

/// Converts a scikit-allel store, in a folder or a zip. `contig` keeps that one only, completes regions such as
/// `1000-2000`, and names the contig of a store that has no CHROM.
pub fn import_allel(
    input: &Path,
    output: &Path,
    contig: Option<&str>,
    options: &ImportOptions,
    context: &Context,
) -> Result<Imported> {
    crate::refuse_input_inside(input, output)?;
    let (root, mut options) = (crate::zip::open_root(input, context)?, options.clone());
    if let Some(contig) = contig {
        let complete = |region: &String| {
            if region.contains(':') || region == contig { region.clone() } else { format!("{contig}:{region}") }
        };
        options.regions = if options.regions.is_empty() {
            vec![contig.into()]
        } else {
            options.regions.iter().map(complete).collect()
        };
    }
    import(output, &options, context, |records, _| allel::read(&root, contig, records, context).map(|()| None))
}

/// `read` returns where the batches are, if a cluster has made them.
fn import<'a>(
    output: &Path,
    options: &ImportOptions,
    context: &Context,
    read: impl FnOnce(&mut Records, &Draft) -> Result<Option<spread::Parcels<'a>>>,
) -> Result<Imported> {
    let mut draft = Draft::create(output, options.overwrite, context)?;
    let compressor = options.layout.apply(&mut draft)?;
    let mut records = Records::new(options, context)?;
    let parcels = read(&mut records, &draft)?;
    write::write(records, parcels, draft, compressor, context)
}
