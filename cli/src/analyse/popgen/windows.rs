use std::path::PathBuf;

use crate::{Common, count};
use cytearc_analysis::popgen::{Statistic, WindowOptions, Windows};
use cytearc_storage::layout::parse_count;
use cytearc_storage::{Context, Result};

use super::cohort::{CohortOptions, Samples};

#[derive(clap::Args)]
pub struct Options {
    /// Any of pi, theta_w, tajimas_d, segregating_sites, theta_h, fay_wu_h, normalized_fay_wu_h, fst, fst_wc, dxy, da,
    /// pbs, pbs_n1, and the columns of `garud` [default: pi, theta_w, tajimas_d and, for two populations, fst and dxy]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    stats: Vec<Statistic>,
    #[command(flatten)]
    grid: GarudOptions,
}

#[derive(clap::Args)]
pub struct GarudOptions {
    /// The bases in a window, such as 100k [default: each region or contig is one window]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    size: Option<u64>,
    /// The bases from one window's start to the next's [default: the size]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    step: Option<u64>,
    /// For Garud's statistics, take only the first N haplotypes of each population
    #[arg(long, value_name = "N", value_parser = count)]
    haplotypes: Option<usize>,
    /// The table: .tsv, .csv, .parquet or .npy [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    cohort: CohortOptions,
}

pub fn garud(grid: GarudOptions, common: &Common, context: &Context) -> Result<()> {
    run(Options { stats: Statistic::GARUD.into(), grid }, common, context)
}

pub fn run(Options { stats, grid }: Options, common: &Common, context: &Context) -> Result<()> {
    let GarudOptions { size, step, haplotypes, output, cohort } = grid;
    let wanted =
        WindowOptions { size, step, statistics: stats, all_sites: cohort.all_sites, haplotypes, ..Default::default() };
    cohort.with(Samples::ByPopulation, output.as_deref(), context, |_, cohort, context| {
        let windows = Windows::new(cohort, &wanted, context)?;
        let beside = context.holding(windows.bytes());
        let mut table = common.table(output.as_deref(), &windows.fields(), windows.rows(), &beside)?;
        windows.run(&context.holding(table.bytes()), |rows| table.push(&rows))?;
        table.finish()
    })
}
