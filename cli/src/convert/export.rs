use std::path::PathBuf;

use crate::Common;
use cytearc_convert::export::{CountFormat, ExportOptions, export_counts};
use cytearc_storage::{Context, Result};

use super::reshape::RunArguments;

/// Write an assay, with a run's results, as h5ad, AnnData Zarr or a Matrix Market folder
#[derive(clap::Args)]
pub struct Options {
    /// The count store to read
    store: PathBuf,
    /// The .h5ad file, the .zarr store or, with no extension, the Matrix Market folder to create
    output: PathBuf,
    /// h5ad, zarr or mtx [default: what the output's extension says]
    #[arg(long)]
    format: Option<CountFormat>,
    /// The assay [default: the run's, else the store's default]
    #[arg(long)]
    assay: Option<String>,
    /// Index AnnData's var by the features' names, not their ids
    #[arg(long)]
    gene_names: bool,
    #[command(flatten)]
    run: RunArguments,
}

pub fn run(options: Options, common: &Common, context: &Context) -> Result<()> {
    let Options { store, output, format, assay, gene_names, run } = options;
    let (run, profile, overwrite) = (run.choice(), common.profile, common.overwrite);
    let [cells, features] = export_counts(
        &store,
        &output,
        &ExportOptions { format, assay, run, cells: None, gene_names, profile, overwrite },
        context,
    )?;
    log::info!("wrote {}: {cells} cells, {features} features", output.display());
    Ok(())
}
