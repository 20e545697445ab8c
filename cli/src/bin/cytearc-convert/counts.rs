use std::path::PathBuf;

use cytearc_cli::{Common, PolicyOptions};
use cytearc_convert::counts::{ImportOptions, import};
use cytearc_storage::counts::WriteOptions;
use cytearc_storage::{Context, Result};

/// Import an h5ad or 10x HDF5 file to a prepared count store
#[derive(clap::Args)]
pub struct Options {
    /// The file; its format is detected
    input: PathBuf,
    /// The store to create
    store: PathBuf,
    /// X, raw or layers/NAME [default: the one that holds counts]
    #[arg(long)]
    matrix: Option<String>,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn run(options: Options, common: &Common, context: &Context) -> Result<()> {
    let Options { input, store, matrix, policy } = options;
    let write = WriteOptions { profile: common.profile, policy: policy.policy()?.unwrap_or_default() };
    for (name, written) in
        import(&input, &store, &ImportOptions { matrix, overwrite: common.overwrite, write }, context)?
    {
        let ([cells, features], data_type) = (written.layout.shape, written.layout.data_type);
        log::info!(
            "wrote {name} to {}: {cells} cells, {features} features, {} non-zeros as {data_type}",
            store.display(),
            written.entries
        );
    }
    Ok(())
}
