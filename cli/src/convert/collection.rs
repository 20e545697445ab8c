use std::path::PathBuf;

use crate::Common;
use crate::options::count;
use cytearc_convert::collection::{Built, CollectionOptions, NewFeatures, Size, Source, VarColumns, build};
use cytearc_convert::counts::Rows;
use cytearc_convert::text::read_names;
use cytearc_storage::{Context, DataType, Result};

/// Shuffle the cells of any count inputs into a collection of AnnData datasets for training, or add to one
#[derive(clap::Args)]
pub struct Options {
    /// Count stores, collections, or anything that `counts` imports
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The collection to create or extend
    collection: PathBuf,
    /// Mix the inputs into the collection that is there
    #[arg(long)]
    extend: bool,
    /// What becomes X: X, raw or layers/NAME [default: the one that holds counts]
    #[arg(long)]
    matrix: Option<String>,
    /// Which assay [default: a store's default, a 10x file's genes, all features of an AnnData]
    #[arg(long)]
    assay: Option<String>,
    /// Which genome of Cell Ranger 2's output, where it has several
    #[arg(long)]
    genome: Option<String>,
    /// What the rows of a text matrix are: cells or features [default: what its labels show]
    #[arg(long)]
    rows: Option<Rows>,
    /// Shuffle layers, raw and obsm too
    #[arg(long)]
    all_parts: bool,
    /// Parts to leave out, such as obsp or layers/NAME, even if the extended collection has them
    #[arg(long, value_delimiter = ',', value_name = "PATH")]
    leave_out: Vec<String>,
    /// Keep only the genes whose ids or symbols this file lists
    #[arg(long, alias = "features", value_name = "FILE")]
    var_subset: Option<PathBuf>,
    /// Join genes by their symbols, where an input has them beside its ids
    #[arg(long)]
    gene_names: bool,
    /// With genes that the extended collection lacks: add or drop [default: add, unless it was made with --var-subset]
    #[arg(long, requires = "extend", value_name = "WHAT")]
    new_genes: Option<NewFeatures>,
    /// Which columns of var to keep: unique, same, first or only, as in anndata.concat
    #[arg(long, default_value = "unique", value_name = "WHICH")]
    var_columns: VarColumns,
    /// The columns of obs to keep [default: all]
    #[arg(long, value_delimiter = ',', value_name = "COLUMN")]
    obs: Option<Vec<String>>,
    /// What decides the shuffle
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Keep the cells in their order
    #[arg(long)]
    no_shuffle: bool,
    /// Sort each dataset by these columns of obs, after the shuffle
    #[arg(long, alias = "groupby", value_delimiter = ',', value_name = "COLUMN")]
    group_by: Vec<String>,
    /// The cells in a dataset, or its size in memory such as 20GB [default: 2,097,152; extending keeps their number]
    #[arg(long, alias = "dataset-size", value_name = "SIZE")]
    n_obs_per_dataset: Option<Size>,
    /// The type of X, such as float32, which must hold every value [default: the narrowest that does]
    #[arg(long, value_parser = data_type, value_name = "TYPE")]
    dtype: Option<DataType>,
    /// About the cells in a chunk of a matrix
    #[arg(long, value_parser = count, value_name = "N")]
    n_obs_per_chunk: Option<usize>,
    /// About the cells in a shard of a matrix, or its size in memory such as 1GB
    #[arg(long, value_name = "SIZE")]
    shard_size: Option<Size>,
}

fn data_type(name: &str) -> std::result::Result<DataType, &'static str> {
    DataType::from_name(&name.to_ascii_lowercase()).ok_or("give a type such as uint16, int32 or float32")
}

pub fn run(given: Options, common: &Common, context: &Context) -> Result<()> {
    let options = CollectionOptions {
        extend: given.extend,
        overwrite: common.overwrite,
        matrix: given.matrix,
        assay: given.assay,
        genome: given.genome,
        rows: given.rows,
        all_parts: given.all_parts,
        leave_out: given.leave_out,
        gene_names: given.gene_names,
        features: given.var_subset.as_deref().map(|path| read_names(path, context)).transpose()?,
        new_features: given.new_genes,
        var_columns: given.var_columns,
        obs: given.obs.map(|names| names.into_iter().filter(|name| !name.is_empty()).collect()),
        seed: given.seed,
        unshuffled: given.no_shuffle,
        group_by: given.group_by,
        dataset_size: given.n_obs_per_dataset,
        data_type: given.dtype,
        chunk_cells: given.n_obs_per_chunk,
        shard_size: given.shard_size,
        profile: common.profile,
    };
    let sources = given.inputs.into_iter().map(Source::Path).collect();
    let Built { shape: [cells, features], datasets, entries, data_type } =
        build(sources, &given.collection, &options, context)?;
    let (place, plural) = (cytearc_storage::io::shown(&given.collection), if datasets == 1 { "" } else { "s" });
    log::info!(
        "wrote {place}: {cells} cells in {datasets} dataset{plural}, {features} features, {entries} non-zeros as {data_type}"
    );
    Ok(())
}
