use std::path::PathBuf;

use cytearc_cli::{Common, PolicyOptions, count};
use cytearc_convert::repack::{RepackOptions, repack};
use cytearc_storage::{Context, Result};

/// Write a count store or a VCZ again, with another profile, layout or chunking
#[derive(clap::Args)]
pub struct Options {
    /// The store to read
    input: PathBuf,
    /// The store to create; with --overwrite it may be the input
    output: PathBuf,
    #[command(flatten)]
    policy: PolicyOptions,
    /// For a VCZ, the variants in a chunk [default: as in the input]
    #[arg(long, value_name = "N", value_parser = count)]
    variant_chunk: Option<usize>,
    /// For a VCZ, the samples in a chunk [default: as in the input]
    #[arg(long, value_name = "N", value_parser = count)]
    sample_chunk: Option<usize>,
}

pub fn run(options: Options, common: &Common, context: &Context) -> Result<()> {
    let (Options { input, output, policy, variant_chunk, sample_chunk }, &Common { profile, overwrite, .. }) =
        (options, common);
    repack(
        &input,
        &output,
        &RepackOptions { profile, policy: policy.policy()?, variant_chunk, sample_chunk, overwrite },
        context,
    )?;
    log::info!("wrote {}", output.display());
    Ok(())
}
