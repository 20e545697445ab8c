use std::path::PathBuf;

use crate::{Common, is_same_output};
use cytearc_analysis::Qc;
use cytearc_storage::counts::CountStore;
use cytearc_storage::{Context, Error, Result};

#[derive(clap::Args)]
pub struct Options {
    /// A count store
    store: PathBuf,
    /// The assay [default: the store's own]
    #[arg(long)]
    assay: Option<String>,
    /// The table of cells: .tsv, .csv, .parquet or .npy [default: standard output, unless --genes is given]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The table of genes, likewise; - is standard output
    #[arg(long, value_name = "FILE", alias = "features")]
    genes: Option<PathBuf>,
}

pub fn run(options: &Options, common: &Common, context: &Context) -> Result<()> {
    if let (Some(cells), Some(genes)) = (&options.output, &options.genes)
        && is_same_output(cells, genes)
    {
        return Err(Error::invalid(genes.display(), "it cannot hold both tables: give -o and --genes different names"));
    }
    let store = CountStore::open(&options.store, context)?;
    options.output.iter().chain(&options.genes).try_for_each(|output| store.refuse_output(output))?;
    let assay = store.assay(options.assay.as_deref())?;
    let qc = Qc::new(&store, &assay)?;
    let [cell_rows, gene_rows] = assay.shape().map(|rows| rows as u64);
    let wants_cells = options.output.is_some() || options.genes.is_none();
    let mut cells = wants_cells
        .then(|| common.table(options.output.as_deref(), &qc.cell_fields(), cell_rows, context))
        .transpose()?;
    let genes = options
        .genes
        .as_deref()
        .map(|path| common.table(Some(path), &qc.feature_fields(), gene_rows, context))
        .transpose()?;
    let features = qc.run(context, |rows| cells.as_mut().map_or(Ok(()), |table| table.push(&rows)))?;
    if let Some(mut table) = genes {
        table.push(&features)?;
        table.finish()?;
    }
    cells.map_or(Ok(()), |table| table.finish())
}
