use std::path::{Path, PathBuf};

use crate::{Common, count};
use cytearc_convert::text::read_names;
use cytearc_convert::variants::{ImportOptions, Imported, import_allel, import_vcf};
use cytearc_storage::vcz::Layout;
use cytearc_storage::{Context, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Layout of a VCZ")]
pub struct LayoutOptions {
    /// The variants in a chunk [default: 1000, or as in a repacked store]
    #[arg(long, value_name = "N", value_parser = count)]
    variant_chunk: Option<usize>,
    /// The samples in a chunk [default: 10000, or as in a repacked store]
    #[arg(long, value_name = "N", value_parser = count)]
    sample_chunk: Option<usize>,
    /// Put the chunks of this many variants in one file
    #[arg(long, value_name = "N", value_parser = count)]
    variant_shard: Option<usize>,
    /// Put the chunks of this many samples in one file
    #[arg(long, value_name = "N", value_parser = count)]
    sample_shard: Option<usize>,
    /// 2 is for sgkit, and has no checksums or shards
    #[arg(long, value_name = "N", default_value = "3", value_parser = ["2", "3"])]
    zarr_format: String,
}

impl LayoutOptions {
    pub fn layout(&self, common: &Common) -> Layout {
        let &Self { variant_chunk, sample_chunk, variant_shard, sample_shard, .. } = self;
        Layout {
            variant_chunk,
            sample_chunk,
            variant_shard,
            sample_shard,
            zarr_v2: self.zarr_format == "2",
            profile: common.profile,
        }
    }
}

#[derive(clap::Args)]
pub struct PartOptions {
    /// Keep the variants whose POS is in this contig or region, such as chr1:1M-2M; may be repeated
    #[arg(short, long, alias = "regions")]
    region: Vec<String>,
    /// Keep these samples, in this order
    #[arg(short, long, value_name = "A,B", value_delimiter = ',')]
    samples: Vec<String>,
    /// The same, from a file with one name to a line
    #[arg(short = 'S', long, value_name = "FILE", conflicts_with = "samples")]
    samples_file: Option<PathBuf>,
}

impl PartOptions {
    /// The regions and the samples.
    pub fn read(self, context: &Context) -> Result<(Vec<String>, Vec<String>)> {
        Ok((self.region, self.samples_file.as_deref().map_or(Ok(self.samples), |path| read_names(path, context))?))
    }
}

#[derive(clap::Args)]
struct Choices {
    #[command(flatten)]
    part: PartOptions,
    /// Keep GT and only these fields, such as INFO/AF,FORMAT/DP; INFO or FORMAT is all of its kind
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    fields: Vec<String>,
    /// Leave out these fields, written likewise
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    exclude_fields: Vec<String>,
    #[command(flatten)]
    layout: LayoutOptions,
}

impl Choices {
    fn options(self, common: &Common, context: &Context) -> Result<ImportOptions> {
        let (regions, samples) = self.part.read(context)?;
        Ok(ImportOptions {
            regions,
            samples,
            fields: self.fields,
            excluded_fields: self.exclude_fields,
            layout: self.layout.layout(common),
            overwrite: common.overwrite,
        })
    }
}

/// Convert VCF or BCF files to one VCZ
#[derive(clap::Args)]
pub struct VcfOptions {
    /// VCF (plain, gzip or BGZF) or BCF, with the same samples; - is standard input
    #[arg(required = true)]
    inputs: Vec<PathBuf>,
    /// The store to create
    store: PathBuf,
    #[command(flatten)]
    choices: Choices,
}

/// Convert a scikit-allel Zarr store to a VCZ
#[derive(clap::Args)]
pub struct AllelOptions {
    /// A folder or a zip, flat or with a group for each contig
    input: PathBuf,
    /// The store to create
    store: PathBuf,
    /// Keep this contig, which a region then need not name; it also names the contig of a store without CHROM
    #[arg(long)]
    contig: Option<String>,
    #[command(flatten)]
    choices: Choices,
}

pub fn vcf(options: VcfOptions, common: &Common, context: &Context) -> Result<()> {
    import_vcf(&options.inputs, &options.store, &options.choices.options(common, context)?, context)
        .map(|found| report(&options.store, found))
}

pub fn allel(options: AllelOptions, common: &Common, context: &Context) -> Result<()> {
    let AllelOptions { input, store, contig, choices } = options;
    import_allel(&input, &store, contig.as_deref(), &choices.options(common, context)?, context)
        .map(|found| report(&store, found))
}

pub fn report(store: &Path, Imported { variants, samples }: Imported) {
    log::info!("wrote {}: {variants} variants, {samples} samples", store.display());
}
