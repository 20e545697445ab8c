use std::path::PathBuf;

use crate::{Common, is_same_output, print, print_table};
use cytearc_analysis::report::{Report, STAGE_HEADER, stage_rows, started};
use cytearc_analysis::rna::MarkerLimits;
use cytearc_convert::export::page_file;
use cytearc_storage::counts::CountStore;
use cytearc_storage::layout::ByteSize;
use cytearc_storage::results::{Results, RunRecord};
use cytearc_storage::{Context, Error, Result};
use serde_json::json;

use super::pipeline::print_settings;

#[derive(clap::Args)]
pub struct Source {
    /// A count store
    store: PathBuf,
    /// The folder of results, if the pipeline was given one
    #[arg(long, value_name = "FOLDER")]
    results: Option<PathBuf>,
}

impl Source {
    fn open(&self, context: &Context) -> Result<(CountStore, Results)> {
        Ok((CountStore::open(&self.store, context)?, Results::open(&self.store, self.results.as_deref(), context)?))
    }
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// The run
    #[arg(long)]
    label: String,
    /// Print the record as JSON
    #[arg(long)]
    json: bool,
    /// Write a self-contained page with the run's figures
    #[arg(long, short = 'o', alias = "output", value_name = "FILE")]
    html: Option<PathBuf>,
    /// The cell columns that colour its embeddings [default: all, up to 40]
    #[arg(long, alias = "colour", value_name = "A,B", value_delimiter = ',', requires = "html")]
    color: Vec<String>,
    /// Write the table of kept cells: .tsv, .csv, .parquet or .npy; - is standard output
    #[arg(long, value_name = "FILE")]
    cells: Option<PathBuf>,
    /// Write the table of markers, likewise
    #[arg(long, value_name = "FILE")]
    markers: Option<PathBuf>,
    /// List every gene for every cluster, except as the limits that are given say
    #[arg(long, requires = "markers")]
    all_genes: bool,
    /// The least share of a cluster's cells that express a marker [default: 0.2]
    #[arg(long, value_name = "X", requires = "markers", value_parser = share)]
    min_frac_exp: Option<f64>,
    /// The least area under a marker's ROC curve [default: 0.6]
    #[arg(long, value_name = "X", requires = "markers", value_parser = share)]
    min_auc: Option<f64>,
    /// The highest adjusted p-value of a marker [default: 0.05]
    #[arg(long, value_name = "X", requires = "markers", value_parser = share)]
    max_p_adj: Option<f64>,
}

fn share(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("give a number from 0 to 1")
}

impl Options {
    fn limits(&self) -> MarkerLimits {
        let (usual, or) = (MarkerLimits::default(), |given: Option<f64>, usual: Option<f64>| {
            given.or(usual.filter(|_| !self.all_genes))
        });
        MarkerLimits {
            min_frac_exp: or(self.min_frac_exp, usual.min_frac_exp),
            min_auc: or(self.min_auc, usual.min_auc),
            max_p_adj: or(self.max_p_adj, usual.max_p_adj),
        }
    }
}

pub fn run(options: &Options, common: &Common, context: &Context) -> Result<()> {
    let json = options.json.then(|| PathBuf::from("-"));
    let outputs: Vec<&PathBuf> =
        [&json, &options.html, &options.cells, &options.markers].into_iter().flatten().collect();
    if let Some(at) =
        (1..outputs.len()).find(|&at| outputs[..at].iter().any(|other| is_same_output(other, outputs[at])))
    {
        return Err(Error::invalid(outputs[at].display(), "it cannot hold two outputs: give each its own name"));
    }
    let (store, results) = options.source.open(context)?;
    outputs.iter().try_for_each(|output| store.refuse_output(output))?;
    let run = results.run(&options.label, &store)?;
    let report = Report::new(&store, &run)?;

    // Every output is opened first, so that one which is refused leaves none of the others.
    let page = options.html.as_deref().map(|path| page_file(path, common.overwrite, context)).transpose()?;
    let cells = options
        .cells
        .as_deref()
        .map(|path| common.table(Some(path), &report.cell_fields()?, run.record.cells as u64, context));
    let markers = options
        .markers
        .as_deref()
        .map(|path| common.table(Some(path), &Report::marker_fields(), report.marker_rows()?, context));
    let (cells, markers) = (cells.transpose()?, markers.transpose()?);
    if let Some(page) = page {
        page.finish_with(report.html(&options.color, context)?.as_bytes())?;
    }
    if let Some(mut table) = cells {
        report.cells(&context.holding(table.bytes()), |rows| table.push(&rows))?;
        table.finish()?;
    }
    if let Some(mut table) = markers {
        report.markers(&options.limits(), |rows| table.push(&rows))?;
        table.finish()?;
    }
    if options.json {
        print(format!("{:#}", report.json()?))?;
    } else if outputs.is_empty() {
        let [first, second] = report.sentences();
        print(format!("Run {}: {first}\n{second}\n", run.record.label))?;
        print_settings(&run.record.settings)?;
        print_table(&STAGE_HEADER, &stage_rows(&run.record.stages))?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct RunsOptions {
    #[command(flatten)]
    source: Source,
    /// Print their records as JSON
    #[arg(long, conflicts_with_all = ["delete", "prune"])]
    json: bool,
    /// Delete this run, and the results that no other run uses; may be repeated
    #[arg(long, value_name = "LABEL")]
    delete: Vec<String>,
    /// Delete all that no finished run uses, such as what interrupted runs left
    #[arg(long)]
    prune: bool,
}

pub fn runs(options: &RunsOptions, context: &Context) -> Result<()> {
    let (store, results) = options.source.open(context)?;
    if options.prune || !options.delete.is_empty() {
        options.source.results.iter().try_for_each(|folder| store.refuse_output(folder))?;
        let deleted = results.delete(&options.delete, options.prune)?;
        log::info!("deleted {} results, {}", deleted.results, ByteSize(deleted.bytes));
        return Ok(());
    }
    let (finished, unfinished) = (results.runs()?, results.unfinished()?);
    if options.json {
        return print(format!("{:#}", json!({"runs": finished, "unfinished": unfinished})));
    }
    let row = |run: &RunRecord| {
        vec![run.label.clone(), started(run), run.assay.clone(), run.cells.to_string(), format!("{:.2} s", run.seconds)]
    };
    let rows = finished.iter().map(row).chain(unfinished.into_iter().map(|label| vec![label, "unfinished".into()]));
    print_table(&["label", "started", "assay", "cells", "time"], &rows.collect::<Vec<_>>())
}
