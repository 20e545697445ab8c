use std::path::{Path, PathBuf};

use cytearc_analysis::popgen::{AccessibleBuilder, Statistic, WindowOptions, Windows};
use cytearc_cli::Common;
use cytearc_convert::text::{PopulationOptions, parse_regions, populations, read_bed};
use cytearc_storage::layout::parse_count;
use cytearc_storage::vcz::Vcz;
use cytearc_storage::{Context, Result};

#[derive(clap::Args)]
pub struct Options {
    /// A VCZ of diploid calls
    vcz: PathBuf,
    /// The bases in a window, such as 100k
    #[arg(long, value_name = "N", value_parser = parse_count)]
    size: u64,
    /// The bases from one window's start to the next's [default: the size]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    step: Option<u64>,
    /// Any of pi, theta_w, tajimas_d, fst and dxy [default: all that the populations allow]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    stats: Vec<Statistic>,
    /// A table of samples and populations, or an array of labels in the store [default: VCZ.pops.tsv if it exists]
    #[arg(long, value_name = "FILE")]
    pops: Option<PathBuf>,
    /// That table's column of populations, by header or number
    #[arg(long, value_name = "COLUMN")]
    pop_column: Option<String>,
    /// The populations to measure [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    populations: Vec<String>,
    /// A contig, or part of one such as chr1:1M-2M, counted from 1 and closed; may be repeated
    #[arg(short, long, alias = "regions")]
    region: Vec<String>,
    /// A BED file of the accessible sites; all others are left out
    #[arg(long, value_name = "BED", alias = "accessible")]
    mask: Option<PathBuf>,
    /// The table: .tsv, .csv, .parquet or .npy [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(options: Options, common: &Common, context: &Context) -> Result<()> {
    let vcz = Vcz::open(&options.vcz, context)?;
    let mut regions = Vec::new();
    for text in &options.region {
        regions.extend(parse_regions(text, &vcz.contigs)?);
    }
    let read_mask = |path: &Path| {
        let mut mask = AccessibleBuilder::new(path.display(), context);
        read_bed(path, |contig, bases| mask.push(contig, bases))?;
        mask.finish()
    };
    let wanted = WindowOptions {
        size: options.size,
        step: options.step.unwrap_or(options.size),
        statistics: options.stats,
        populations: populations(
            &vcz,
            &PopulationOptions { source: options.pops, column: options.pop_column, chosen: options.populations },
            context,
        )?,
        regions,
        accessible: options.mask.as_deref().map(read_mask).transpose()?,
    };
    let windows = Windows::new(&vcz, wanted, context)?;
    let beside = context.holding(windows.bytes());
    let mut table = common.table(options.output.as_deref(), &windows.fields(), windows.rows(), &beside)?;
    windows.run(&context.holding(table.bytes()), |rows| table.push(&rows))?;
    table.finish()
}
