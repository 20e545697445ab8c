use std::path::PathBuf;

use crate::{Common, PolicyOptions};
use cytearc_convert::repack::{RepackOptions, repack};
use cytearc_storage::{Context, Result};

use super::variants::LayoutOptions;

/// Write a count store or a VCZ again, with another profile, layout or chunking
#[derive(clap::Args)]
pub struct Options {
    /// The store to read
    input: PathBuf,
    /// The store to create; with --overwrite it may be the input
    output: PathBuf,
    /// For a VCZ, add an index of carriers, from which `windows` and `sfs` count several times faster
    #[arg(long)]
    carrier_index: bool,
    #[command(flatten)]
    policy: PolicyOptions,
    #[command(flatten)]
    layout: LayoutOptions,
}

pub fn run(options: Options, common: &Common, context: &Context) -> Result<()> {
    let Options { input, output, carrier_index, policy, layout } = options;
    repack(
        &input,
        &output,
        &RepackOptions {
            layout: layout.layout(common),
            policy: policy.policy()?,
            carrier_index,
            overwrite: common.overwrite,
        },
        context,
    )?;
    log::info!("wrote {}", output.display());
    Ok(())
}
