//! Imports and repacks.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use cytearc_cli::{Common, PolicyOptions, count};
use cytearc_convert::counts::{ImportOptions, import};
use cytearc_convert::repack::{RepackOptions, repack};
use cytearc_storage::counts::WriteOptions;
use cytearc_storage::{Context, Result};

/// Put count matrices and genotypes into Zarr stores.
#[derive(Parser)]
#[command(name = "cytearc-convert", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Import an h5ad or 10x HDF5 file to a prepared count store
    Counts {
        /// The file; its format is detected
        input: PathBuf,
        /// The store to create
        store: PathBuf,
        /// X, raw or layers/NAME [default: the one that holds counts]
        #[arg(long)]
        matrix: Option<String>,
        #[command(flatten)]
        policy: PolicyOptions,
    },
    /// Write a count store or a VCZ again, with another profile, layout or chunking
    Repack {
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
    },
}

fn main() -> ExitCode {
    let Arguments { command, common } = Arguments::parse();
    cytearc_cli::run(&common, |context| run(command, &common, context))
}

fn run(command: Command, common: &Common, context: &Context) -> Result<()> {
    let &Common { profile, overwrite, .. } = common;
    match command {
        Command::Counts { input, store, matrix, policy } => {
            let write = WriteOptions { profile, policy: policy.policy()?.unwrap_or_default() };
            for (name, written) in import(&input, &store, &ImportOptions { matrix, overwrite, write }, context)? {
                let ([cells, features], data_type) = (written.layout.shape, written.layout.data_type);
                log::info!(
                    "wrote {name} to {}: {cells} cells, {features} features, {} non-zeros as {data_type}",
                    store.display(),
                    written.entries
                );
            }
        }
        Command::Repack { input, output, policy, variant_chunk, sample_chunk } => {
            repack(
                &input,
                &output,
                &RepackOptions { profile, policy: policy.policy()?, variant_chunk, sample_chunk, overwrite },
                context,
            )?;
            log::info!("wrote {}", output.display());
        }
    }
    Ok(())
}
