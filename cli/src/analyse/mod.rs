//! The program `cytearc`.

mod demo;
mod doctor;
mod info;
mod pipeline;
mod popgen;
mod qc;
mod report;

use std::ffi::OsString;
use std::path::PathBuf;

use crate::Common;
use clap::{Parser, Subcommand};

/// Analyse count stores and VCZ in place. To make a store, see cytearc-convert.
#[derive(Parser)]
#[command(name = "cytearc", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Describe a store
    Info {
        /// A count store or a VCZ
        store: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check every chunk of a store, and that the two orientations of its counts agree
    Verify {
        /// A count store or a VCZ
        store: PathBuf,
    },
    /// Statistics of each cell and each gene, from the counts
    Qc(qc::Options),
    /// From counts to clusters, an embedding and markers, as a labelled run
    Pipeline(Box<pipeline::Options>),
    /// What a run did and found: as text, JSON, a page or tables
    Report(report::Options),
    /// List or delete the runs of a store
    Runs(report::RunsOptions),
    #[command(flatten)]
    Popgen(Box<popgen::Command>),
    /// Write simulated counts and genotypes, and analyse them
    Demo(demo::Options),
    /// Report what this machine offers the engine, and check its GPU
    Doctor(doctor::Options),
}

/// Runs the program on these arguments, of which the first is its name, and returns its exit code.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Arguments { command, common } = crate::parse(arguments);
    crate::run(&common, |context| match command {
        Command::Info { store, json } => info::describe(&store, json, context),
        Command::Verify { store } => info::verify(&store, context),
        Command::Qc(options) => qc::run(&options, &common, context),
        Command::Pipeline(options) => pipeline::run(*options, context),
        Command::Report(options) => report::run(&options, &common, context),
        Command::Runs(options) => report::runs(&options, context),
        Command::Popgen(command) => command.run(&common, context),
        Command::Doctor(options) => doctor::run(&options, context),
        Command::Demo(options) => demo::run(&options, &common, context),
    })
}
