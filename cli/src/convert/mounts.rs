use std::path::PathBuf;

use cytearc_convert::reshape::{self, CompositeOptions, MountOptions, Output};
use cytearc_storage::{Context, Result, counts, io};

use super::counts::report;
use super::reshape::JoinArguments;
use crate::Common;

/// Make a local store for tables and results, whose counts stay in a remote or read-only one
#[derive(clap::Args)]
pub struct MountArguments {
    /// The count store to read
    source: PathBuf,
    /// The local store to create
    mount: PathBuf,
}

pub fn mount(MountArguments { source, mount }: MountArguments, common: &Common, context: &Context) -> Result<()> {
    reshape::mount(&source, &mount, &MountOptions { profile: common.profile, overwrite: common.overwrite }, context)?;
    log::info!("mounted {} at {}", io::shown(source), mount.display());
    Ok(())
}

/// Show several count stores as one, joining their features by id, without copying counts
#[derive(clap::Args)]
pub struct CompositeArguments {
    /// The stores that hold the counts
    #[arg(required = true)]
    inputs: Vec<PathBuf>,
    /// The local store to create
    output: PathBuf,
    #[command(flatten)]
    join: JoinArguments,
}

pub fn composite(arguments: CompositeArguments, common: &Common, context: &Context) -> Result<()> {
    let CompositeArguments { inputs, output, join } = arguments;
    let merge = join.options(Output { profile: common.profile, policy: None, overwrite: common.overwrite });
    let options = CompositeOptions { merge, rows: Vec::new() };
    reshape::composite(&inputs, &output, &options, context).map(|assays| report(&output, assays))
}

/// Tell a mount or a composite where its sources have moved. Its tables and results stay
#[derive(clap::Args)]
pub struct RelinkArguments {
    /// The mount or composite
    store: PathBuf,
    /// The new places of its sources, in any order
    #[arg(required = true)]
    sources: Vec<PathBuf>,
}

pub fn relink(RelinkArguments { store, sources }: RelinkArguments, context: &Context) -> Result<()> {
    counts::relink(&store, &sources, context).map(|()| log::info!("relinked {}", store.display()))
}
