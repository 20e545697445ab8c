//! The program `cytearc-convert`.

mod collection;
mod counts;
mod export;
mod mounts;
mod repack;
mod reshape;
mod variants;

use std::ffi::OsString;

use crate::Common;
use clap::{Parser, Subcommand};

/// Put count matrices and genotypes into Zarr stores, reshape them, and take them out again.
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
    Vcf(variants::VcfOptions),
    Allel(variants::AllelOptions),
    Collection(collection::Options),
    Repack(repack::Options),
    Subset(reshape::SubsetArguments),
    Merge(reshape::MergeArguments),
    Mount(mounts::MountArguments),
    Composite(mounts::CompositeArguments),
    Relink(mounts::RelinkArguments),
    Group(reshape::GroupArguments),
    Columns(reshape::ColumnsArguments),
    Export(export::Options),
}

/// Runs the program on these arguments, of which the first is its name, and returns its exit code.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Arguments { command, common } = crate::parse(arguments);
    crate::run(&common, |context| match command {
        Command::Counts(options) => counts::run(options, &common, context),
        Command::Vcf(options) => variants::vcf(options, &common, context),
        Command::Allel(options) => variants::allel(options, &common, context),
        Command::Collection(options) => collection::run(options, &common, context),
        Command::Repack(options) => repack::run(options, &common, context),
        Command::Subset(options) => reshape::subset(options, &common, context),
        Command::Merge(options) => reshape::merge(options, &common, context),
        Command::Mount(options) => mounts::mount(options, &common, context),
        Command::Composite(options) => mounts::composite(options, &common, context),
        Command::Relink(options) => mounts::relink(options, context),
        Command::Group(options) => reshape::group(options, &common, context),
        Command::Columns(options) => reshape::columns(options, &common, context),
        Command::Export(options) => export::run(options, &common, context),
    })
}
