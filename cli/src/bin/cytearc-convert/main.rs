//! Imports and repacks.

mod counts;
mod repack;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use cytearc_cli::Common;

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
    Counts(counts::Options),
    Repack(repack::Options),
}

fn main() -> ExitCode {
    let Arguments { command, common } = Arguments::parse();
    cytearc_cli::run(&common, |context| match command {
        Command::Counts(options) => counts::run(options, &common, context),
        Command::Repack(options) => repack::run(options, &common, context),
    })
}
