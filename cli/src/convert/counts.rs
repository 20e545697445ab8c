use std::path::{Path, PathBuf};

use crate::{Common, PolicyOptions};
use cytearc_convert::counts::{ImportOptions, Rows, import};
use cytearc_storage::counts::{WriteOptions, Written};
use cytearc_storage::{Context, Result};

/// Import AnnData (h5ad or Zarr), 10x HDF5, Matrix Market, loom, CSV or TSV to a prepared count store
#[derive(clap::Args)]
pub struct Options {
    /// The file or folder; its format is detected
    input: PathBuf,
    /// The store to create
    store: PathBuf,
    /// X, raw or layers/NAME [default: the one that holds counts]
    #[arg(long)]
    matrix: Option<String>,
    /// Which genome of Cell Ranger 2's output, where it has several
    #[arg(long)]
    genome: Option<String>,
    /// What the rows of a text matrix are: cells or features [default: what its labels show]
    #[arg(long)]
    rows: Option<Rows>,
    /// Put all features in one assay of this name, such as ATAC [default: an assay for each feature type, else RNA]
    #[arg(long, value_name = "NAME")]
    assay: Option<String>,
    /// The feature column that holds the names, or ids [default: the first of gene_symbols and the like]
    #[arg(long, value_name = "COLUMN")]
    feature_names: Option<String>,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn run(options: Options, common: &Common, context: &Context) -> Result<()> {
    let Options { input, store, matrix, genome, rows, assay, feature_names, policy } = options;
    let write = WriteOptions { profile: common.profile, policy: policy.policy()?.unwrap_or_default() };
    let options = ImportOptions { matrix, genome, rows, assay, feature_names, overwrite: common.overwrite, write };
    import(&input, &store, &options, context).map(|assays| report(&store, assays))
}

pub fn report(store: &Path, assays: impl IntoIterator<Item = (String, Written)>) {
    for (name, written) in assays {
        let ([cells, features], data_type) = (written.layout.shape, written.layout.data_type);
        log::info!(
            "wrote {name} to {}: {cells} cells, {features} features, {} non-zeros as {data_type}",
            store.display(),
            written.entries
        );
    }
}
