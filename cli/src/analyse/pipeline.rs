use std::path::PathBuf;

use crate::{print, print_table};
use cytearc_analysis::pipeline::{Changes, Plan, Settings};
use cytearc_analysis::report::stage_rows;
use cytearc_convert::reshape::Filter;
use cytearc_storage::counts::CountStore;
use cytearc_storage::layout::share_one_heap;
use cytearc_storage::results::{Outcome, Results, StageRecord};
use cytearc_storage::{Context, Error, Result};
use serde_json::json;

#[derive(clap::Args)]
pub struct Options {
    /// A count store
    store: PathBuf,
    /// A name for the run, which no other run of the store has
    #[arg(long, required_unless_present = "dry_run")]
    label: Option<String>,
    /// Keep the results in this folder and leave the store as it is, as when it is read-only
    #[arg(long, value_name = "FOLDER")]
    results: Option<PathBuf>,
    /// Print the settings, what would be computed and the memory that it needs, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten, next_help_heading = "Cells")]
    cells: CellOptions,
    #[command(flatten, next_help_heading = "Settings")]
    settings: SettingOptions,
}

#[derive(clap::Args)]
struct CellOptions {
    /// Start from the cells that this boolean column marks [default: I]
    #[arg(long, value_name = "COLUMN")]
    cell_key: Option<String>,
    /// Of those, take the cells whose ids are in this file
    #[arg(long, value_name = "FILE")]
    cells: Option<PathBuf>,
    /// The column of ids in that file, by header or number [default: the one that names the store's]
    #[arg(long, value_name = "COLUMN", requires = "cells")]
    id_column: Option<String>,
    /// Of those, take the cells that meet this, such as type=B,NK or 'age>40'; may be repeated
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<String>,
    /// Of those, take the cells that this earlier run kept; --where may then name its columns, as in clusters=1,4
    #[arg(long, value_name = "LABEL")]
    within: Option<String>,
}

#[derive(clap::Args)]
struct SettingOptions {
    /// A JSON file of settings by stage, which the flags override
    #[arg(long, value_name = "FILE")]
    params: Option<PathBuf>,
    /// The assay [default: the store's own]
    #[arg(long)]
    assay: Option<String>,
    /// The number of highly variable genes [default: 1000]
    #[arg(long, value_name = "N", value_parser = crate::count)]
    hvg_count: Option<usize>,
    /// The number of principal components; with 0 the genes are the coordinates [default: 21]
    #[arg(long, value_name = "N")]
    pca_dims: Option<usize>,
    /// Correct the coordinates with Harmony for the batches in these cell columns
    #[arg(long, value_name = "A,B", value_delimiter = ',', alias = "harmony-batch-columns")]
    batch_columns: Option<Vec<String>>,
    /// The number of neighbours of each cell [default: 11]
    #[arg(long, value_name = "N")]
    neighbors_k: Option<usize>,
    /// The resolutions of Leiden [default: 0.5,0.75,1.0,1.25]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    resolutions: Option<Vec<f64>>,
    /// Join these other assays to the run's own in one graph, by WNN or with --set integration.method=snn
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    integrate: Option<Vec<String>>,
    /// Also lay out the graph by t-SNE
    #[arg(long)]
    tsne: bool,
    /// Any setting, such as umap.min_dist=0.5 or membership_strength=true; may be repeated
    #[arg(long, value_name = "STAGE.NAME=VALUE")]
    set: Vec<String>,
    /// Switch these stages off: filtering, cell_cycle, doublets, umap, leiden, paris or markers
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    skip: Vec<String>,
}

impl Options {
    fn settings(&self, context: &Context) -> Result<Settings> {
        let (own, mut changes) = (&self.settings, Changes::default());
        own.params.iter().try_for_each(|path| changes.read(path, context))?;
        let flags = [
            ("assay", json!(own.assay)),
            ("cell_key", json!(self.cells.cell_key)),
            ("hvg.top_n", json!(own.hvg_count)),
            ("pca.dims", json!(own.pca_dims)),
            ("harmony.batch_columns", json!(own.batch_columns)),
            ("neighbors.k", json!(own.neighbors_k)),
            ("leiden.partitions", json!(own.resolutions)),
            ("integration.assays", json!(own.integrate)),
            ("tsne", json!(own.tsne.then_some(true))),
        ];
        flags.into_iter().filter(|(_, value)| !value.is_null()).try_for_each(|(key, value)| changes.set(key, value))?;
        for setting in &own.set {
            let malformed = || Error::invalid(format!("--set {setting}"), "write it as STAGE.NAME=VALUE");
            let (key, value) = setting.split_once('=').ok_or_else(malformed)?;
            changes.set_text(key.trim(), value)?;
        }
        own.skip.iter().try_for_each(|stage| changes.set(&stage.trim().replace('-', "_"), json!(false)))?;
        changes.settings()
    }
}

pub fn run(options: Options, context: &Context) -> Result<()> {
    share_one_heap();
    let (settings, path, folder) = (options.settings(context)?, &options.store, options.results.as_deref());
    let store = CountStore::open(path, context)?;
    let CellOptions { cells: list, id_column, conditions, within, .. } = options.cells;
    let results = Results::open(path, folder, context)?;
    let filter = Filter { list, mask: None, conditions };
    let selection = filter.describe(within.as_deref());
    let earlier = within.map(|label| results.run(&label, &store)).transpose()?;
    let subset = filter.cells(&store, earlier.as_ref(), id_column.as_deref(), context)?;
    let mut plan = Plan::of(&store, &settings, Some(&subset), context)?;
    plan.describe_selection(selection);
    let Some(label) = options.label.filter(|_| !options.dry_run) else {
        let forecast = plan.forecast(&results)?;
        print_settings(&json!(settings))?;
        let row = |(stage, row): (&StageRecord, Vec<String>)| {
            let outcome = if stage.outcome == Outcome::Computed { "due" } else { &row[1] };
            [&row[0], outcome, &row[4], &row[5]].map(String::from).into()
        };
        let rows: Vec<_> = forecast.iter().zip(stage_rows(&forecast)).map(row).collect();
        print_table(&["stage", "outcome", "least budget", "note"], &rows)?;
        return plan.admit(&forecast);
    };
    let run = plan.run(&label, path, folder)?;
    log::info!("the run '{label}' took {:.2} s: see it with `cytearc report`", run.record.seconds);
    Ok(())
}

/// Prints a line for each stage, and then an empty one.
pub fn print_settings(settings: &serde_json::Value) -> Result<()> {
    let line = |(stage, own): (&String, &serde_json::Value)| match own.as_object() {
        Some(fields) if fields.is_empty() => vec![stage.clone(), "true".into()],
        Some(fields) => vec![stage.clone(), fields.iter().map(|(name, value)| format!("{name}={value} ")).collect()],
        None => vec![stage.clone(), own.to_string()],
    };
    print_table(&["section", "settings"], &settings.as_object().into_iter().flatten().map(line).collect::<Vec<_>>())?;
    print("")
}
