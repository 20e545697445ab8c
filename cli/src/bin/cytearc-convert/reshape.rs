use std::path::{Path, PathBuf};

use cytearc_cli::{Common, PolicyOptions};
use cytearc_convert::reshape::{self, ColumnOptions, Filter, GroupOptions, Join, MergeOptions, Output, SubsetOptions};
use cytearc_convert::text::TableOptions;
use cytearc_storage::{Context, Result};

use crate::counts::report;

fn output(policy: &PolicyOptions, common: &Common) -> Result<Output> {
    Ok(Output { profile: common.profile, policy: policy.policy()?, overwrite: common.overwrite })
}

/// Write some cells and features of a count store, or some variants and samples of a VCZ
#[derive(clap::Args)]
pub struct SubsetArguments {
    /// The store to read
    input: PathBuf,
    /// The store to create
    output: PathBuf,
    /// Keep the cells whose ids are in this file
    #[arg(long, value_name = "FILE")]
    cells: Option<PathBuf>,
    /// Keep the cells that meet this, such as type=B,NK or 'RNA_percentMito<10'; may be repeated
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<String>,
    /// Keep the features whose ids or names are in this file
    #[arg(long, value_name = "FILE", alias = "genes")]
    features: Option<PathBuf>,
    /// Keep the features that meet this, such as 'nCells>=3'; may be repeated
    #[arg(long, value_name = "CONDITION", alias = "genes-where")]
    features_where: Vec<String>,
    /// The column of ids in a file, by header or number [default: the one that names the store's]
    #[arg(long, value_name = "COLUMN")]
    id_column: Option<String>,
    /// Keep these assays; features are chosen in the first [default: all, the default one first]
    #[arg(long, value_name = "A,B", value_delimiter = ',', alias = "assay")]
    assays: Vec<String>,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn subset(arguments: SubsetArguments, common: &Common, context: &Context) -> Result<()> {
    let options = SubsetOptions {
        cells: Filter { list: arguments.cells, conditions: arguments.conditions },
        features: Filter { list: arguments.features, conditions: arguments.features_where },
        id_column: arguments.id_column,
        assays: arguments.assays,
        output: output(&arguments.policy, common)?,
    };
    reshape::subset(&arguments.input, &arguments.output, &options, context).map(|all| report(&arguments.output, all))
}

/// Put the cells of several count stores in one, joining their features by id
#[derive(clap::Args)]
pub struct MergeArguments {
    /// The stores to read
    #[arg(required = true)]
    inputs: Vec<PathBuf>,
    /// The store to create
    output: PathBuf,
    /// A name for each input [default: its folder's, without the extension]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    names: Vec<String>,
    /// The cell column that gets those names [default: source]
    #[arg(long, value_name = "COLUMN")]
    source_column: Option<String>,
    /// Call cells NAME__ID even if no two inputs share an id
    #[arg(long)]
    prefix_ids: bool,
    /// outer keeps the features of any input, and inner those of all
    #[arg(long, default_value = "outer")]
    join: Join,
    /// Keep these assays [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',', alias = "assay")]
    assays: Vec<String>,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn merge(arguments: MergeArguments, common: &Common, context: &Context) -> Result<()> {
    let MergeArguments { inputs, output: store, names, source_column, prefix_ids, join, assays, policy } = arguments;
    let options = MergeOptions { names, source_column, prefix_ids, join, assays, output: output(&policy, common)? };
    reshape::merge(&inputs, &store, &options, context).map(|all| report(&store, all))
}

/// Add an assay that holds each cell's mean normalised value over groups of features
#[derive(clap::Args)]
pub struct GroupArguments {
    /// The count store to add it to
    store: PathBuf,
    /// The name of the new assay
    name: String,
    /// The feature column whose values are the groups
    #[arg(long, value_name = "COLUMN")]
    by: String,
    /// The assay that has that column [default: the store's default]
    #[arg(long)]
    assay: Option<String>,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn group(arguments: GroupArguments, common: &Common, context: &Context) -> Result<()> {
    let GroupArguments { store, name, by, assay, policy } = arguments;
    let options = GroupOptions { name, by, assay, output: output(&policy, common)? };
    reshape::group(&store, &options, context).map(|written| report(&store, [(options.name, written)]))
}

/// Add columns to a store's cells or features from a CSV or TSV, matched by id
#[derive(clap::Args)]
pub struct ColumnsArguments {
    /// The count store to add them to
    store: PathBuf,
    /// A table with a header and a column of ids
    table: PathBuf,
    /// The table is of features, not cells
    #[arg(long, alias = "genes")]
    features: bool,
    /// The assay of those features [default: the store's default]
    #[arg(long, requires = "features")]
    assay: Option<String>,
    /// The column of ids, by header or number [default: the one that names the store's]
    #[arg(long, value_name = "COLUMN")]
    id_column: Option<String>,
    /// Take only these columns
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    only: Vec<String>,
    /// Keep these columns as the text that they are, numbers and NA too
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    text: Vec<String>,
    /// Put this before each name
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: String,
}

pub fn columns(arguments: ColumnsArguments, common: &Common, context: &Context) -> Result<()> {
    let ColumnsArguments { store, table, features, assay, id_column, only, text, prefix } = arguments;
    let (overwrite, profile) = (common.overwrite, common.profile);
    let options =
        ColumnOptions { features, assay, table: TableOptions { id_column, only, text }, prefix, overwrite, profile };
    reshape::add_table(&store, &table, &options, context).map(|names| report_columns(&store, &names))
}

fn report_columns(store: &Path, names: &[String]) {
    log::info!("added to {}: {}", store.display(), names.join(", "));
}
