use std::path::PathBuf;

use crate::Common;
use cytearc_analysis::popgen::{LinkageOptions, linkage};
use cytearc_storage::layout::parse_count;
use cytearc_storage::{Context, Result};

use super::cohort::{CohortOptions, PairOptions, Samples, names};

#[derive(clap::Args)]
pub struct Options {
    /// The rising edges of the bins, in bases [default: 0,500,1k,2k,5k,10k,20k,50k,100k,200k,500k]
    #[arg(long, alias = "bp-bins", value_name = "LIST", value_delimiter = ',', value_parser = parse_count)]
    bins: Vec<u64>,
    #[command(flatten)]
    pairs: PairOptions,
    /// Cut each region or contig into this many probes, which no pair crosses and to which --max-sites applies
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_count)]
    probes: u64,
    /// Give each moment's sum over a bin's pairs, as the moments package does, and not its mean
    #[arg(long)]
    raw: bool,
    /// The table: .tsv, .csv, .parquet or .npy [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    cohort: CohortOptions,
}

pub fn run(options: &Options, common: &Common, context: &Context) -> Result<()> {
    options.cohort.with(Samples::ByPopulation, options.output.as_deref(), context, |_, cohort, context| {
        let usual = LinkageOptions::default();
        let wanted = LinkageOptions {
            populations: names(cohort),
            edges: if options.bins.is_empty() { usual.edges } else { options.bins.clone() },
            haplotypes: options.pairs.haplotypes,
            filter: options.pairs.filter(),
            probes: options.probes,
            ..usual
        };
        let mut table =
            common.table(options.output.as_deref(), &wanted.fields(), wanted.edges.len() as u64, context)?;
        table.push(&linkage(cohort, &wanted, context)?.columns(options.raw))?;
        table.finish()
    })
}
