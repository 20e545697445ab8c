use std::path::PathBuf;

use crate::{Common, PolicyOptions};
use cytearc_convert::reshape::{
    self, ColumnOptions, Filter, GroupOptions, Join, MergeOptions, Output, RunChoice, SubsetOptions, VczSubsetOptions,
};
use cytearc_convert::text::TableOptions;
use cytearc_storage::vcz::{Layout, Vcz};
use cytearc_storage::zarr::Group;
use cytearc_storage::{Context, Error, Result};

use super::counts::report;
use super::variants::{self, LayoutOptions, PartOptions};

#[derive(clap::Args)]
pub struct RunArguments {
    /// The label of a run of `cytearc pipeline`, whose cells and results are used
    #[arg(long, value_name = "LABEL", alias = "label")]
    run: Option<String>,
    /// The folder of that run's results, if they are not in the store
    #[arg(long, value_name = "FOLDER", requires = "run")]
    results: Option<PathBuf>,
}

impl RunArguments {
    pub fn choice(self) -> Option<RunChoice> {
        self.run.map(|label| RunChoice { label, results: self.results })
    }
}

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
    #[command(flatten)]
    run: RunArguments,
    /// Keep the cells of these clusters of the run
    #[arg(long, value_name = "1,2", requires = "run", alias = "cluster")]
    clusters: Option<String>,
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
    #[command(flatten, next_help_heading = "Part of a VCZ")]
    part: PartOptions,
    #[command(flatten)]
    layout: LayoutOptions,
}

pub fn subset(arguments: SubsetArguments, common: &Common, context: &Context) -> Result<()> {
    let SubsetArguments { input, output: store, mut conditions, clusters, id_column, assays, .. } = arguments;
    conditions.extend(clusters.map(|clusters| format!("clusters={clusters}")));
    let counts = SubsetOptions {
        cells: Filter { list: arguments.cells, mask: None, conditions },
        run: arguments.run.choice(),
        features: Filter { list: arguments.features, mask: None, conditions: arguments.features_where },
        id_column,
        assays,
        output: output(&arguments.policy, common)?,
    };
    let ((regions, samples), layout) = (arguments.part.read(context)?, arguments.layout.layout(common));
    let picks = |filter: &Filter| filter.list.is_some() || !filter.conditions.is_empty();
    let picks_counts =
        picks(&counts.cells) || picks(&counts.features) || counts.run.is_some() || !counts.assays.is_empty();
    let picks_calls = !regions.is_empty() || !samples.is_empty();
    let lays_out_calls = layout != Layout { profile: layout.profile, ..Layout::default() };
    let problem = match Vcz::is_at(&Group::open_path(&input, context)?)? {
        true if picks_calls && !picks_counts && counts.output.policy.is_none() => {
            let options = VczSubsetOptions { regions, samples, layout, overwrite: common.overwrite };
            return reshape::subset_vcz(&input, &store, &options, context).map(|kept| variants::report(&store, kept));
        }
        false if picks_counts && !picks_calls && !lays_out_calls => {
            return reshape::subset(&input, &store, &counts, context).map(|assays| report(&store, assays));
        }
        true => "it is a VCZ: say what to keep with --region, --samples or --samples-file, and no option for counts",
        false => {
            "say what to keep with --cells, --where, --run, --features, --features-where or --assays, and no option for a VCZ"
        }
    };
    Err(Error::invalid(input.display(), problem))
}

/// Put the cells of several count stores in one, joining their features by id
#[derive(clap::Args)]
pub struct MergeArguments {
    /// The stores to read
    #[arg(required = true)]
    inputs: Vec<PathBuf>,
    /// The store to create
    output: PathBuf,
    #[command(flatten)]
    join: JoinArguments,
    #[command(flatten)]
    policy: PolicyOptions,
}

#[derive(clap::Args)]
pub struct JoinArguments {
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
}

impl JoinArguments {
    pub fn options(self, output: Output) -> MergeOptions {
        let Self { names, source_column, prefix_ids, join, assays } = self;
        MergeOptions { names, source_column, prefix_ids, join, assays, output }
    }
}

pub fn merge(arguments: MergeArguments, common: &Common, context: &Context) -> Result<()> {
    let MergeArguments { inputs, output: store, join, policy } = arguments;
    let options = join.options(output(&policy, common)?);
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

/// Add columns to a store's cells or features from a CSV or TSV, matched by id, or from a run
#[derive(clap::Args)]
pub struct ColumnsArguments {
    /// The count store to add them to
    store: PathBuf,
    /// A table with a header and a column of ids
    #[arg(required_unless_present = "run", conflicts_with = "run")]
    table: Option<PathBuf>,
    #[command(flatten)]
    run: RunArguments,
    /// The table is of features, not cells
    #[arg(long, alias = "genes", conflicts_with = "run")]
    features: bool,
    /// The assay of those features [default: the store's default]
    #[arg(long, requires = "features")]
    assay: Option<String>,
    /// The column of ids, by header or number [default: the one that names the store's]
    #[arg(long, value_name = "COLUMN")]
    id_column: Option<String>,
    /// Take only these columns [default: all of a table; of a run, its clusters and embeddings]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    only: Vec<String>,
    /// Keep these columns as the text that they are, numbers and NA too
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    text: Vec<String>,
    /// Put this before each name [default: nothing; for a run, LABEL_]
    #[arg(long)]
    prefix: Option<String>,
}

pub fn columns(arguments: ColumnsArguments, common: &Common, context: &Context) -> Result<()> {
    let ColumnsArguments { store, table, run, features, assay, id_column, only, text, prefix } = arguments;
    let (overwrite, profile) = (common.overwrite, common.profile);
    let options =
        ColumnOptions { features, assay, table: TableOptions { id_column, only, text }, prefix, overwrite, profile };
    let names = match run.choice() {
        Some(run) => reshape::publish_run(&store, &run, &options, context)?,
        None => reshape::add_table(&store, &table.unwrap_or_default(), &options, context)?,
    };
    log::info!("added to {}: {}", store.display(), names.join(", "));
    Ok(())
}
