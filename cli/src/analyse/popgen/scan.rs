use std::path::{Path, PathBuf};

use crate::{Common, count};
use cytearc_analysis::popgen::{Cohort, GenomeScan, ScanOptions, Statistic};
use cytearc_convert::export::{OutputFile, TableWriter};
use cytearc_convert::text::parse_regions;
use cytearc_storage::io::{self, child};
use cytearc_storage::layout::parse_count;
use cytearc_storage::{Context, Error, Result, Values};

use super::cohort::{CohortOptions, Samples};
use super::{matrices, spectrum};

const FORMATS: [&str; 3] = ["tsv", "csv", "parquet"];
const REPORT: &str = "report.html";
const JOINT: &str = "joint_sfs.fs";

#[derive(clap::Args)]
pub struct Options {
    /// The folder for the tables and report.html
    #[arg(short, long, value_name = "FOLDER")]
    output: PathBuf,
    /// The format of the tables
    #[arg(long, default_value = "tsv", value_parser = FORMATS)]
    format: String,
    /// The sizes of the windows; Garud's statistics take the least [default: 10k,100k,1M]
    #[arg(long, alias = "size", value_name = "LIST", value_delimiter = ',', value_parser = parse_count)]
    sizes: Vec<u64>,
    /// Their statistics, as in `windows` [default: pi,theta_w,tajimas_d,segregating_sites,fay_wu_h,normalized_fay_wu_h,fst,dxy,da]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    stats: Vec<Statistic>,
    /// The haplotypes that every spectrum is projected to [default: only the joint one is, to 200]
    #[arg(long, value_name = "N", value_parser = count)]
    project: Option<usize>,
    /// The haplotypes of each population for Garud's statistics [default: 1000]
    #[arg(long, value_name = "N", value_parser = count)]
    garud_haplotypes: Option<usize>,
    /// The haplotypes of each population for LD and the heatmap [default: 5000]
    #[arg(long, value_name = "N", value_parser = count)]
    haplotypes: Option<usize>,
    /// The rising edges of the bins of LD [default: 0,500,1k,2k,5k,10k,20k,50k,100k,200k,500k]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_count)]
    bins: Vec<u64>,
    /// For LD, the least frequency of a site's rarer allele in each population [default: 0.15]
    #[arg(long, value_name = "F")]
    min_maf: Option<f64>,
    /// For LD, the most sites in a probe [default: 12000]
    #[arg(long, value_name = "N", value_parser = count)]
    max_sites: Option<usize>,
    /// For LD, the probes in each region or contig [default: 16, or fewer where they would be under 5 Mb]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    probes: Option<u64>,
    /// The region of the heatmap of r² [default: the megabase around the middle variant]
    #[arg(long, value_name = "REGION")]
    heatmap: Option<String>,
    /// For the heatmap, the least frequency of a site's rarer allele [default: 0.05]
    #[arg(long, value_name = "F")]
    heatmap_maf: Option<f64>,
    /// For the heatmap, the most sites [default: 2000]
    #[arg(long, value_name = "N", value_parser = count)]
    heatmap_sites: Option<usize>,
    #[command(flatten)]
    cohort: CohortOptions,
}

fn set<T>(setting: &mut T, given: Option<T>) {
    given.into_iter().for_each(|given| *setting = given);
}

fn listed<T: Clone>(list: &[T]) -> Option<Vec<T>> {
    (!list.is_empty()).then(|| list.into())
}

pub fn run(options: &Options, common: &Common, context: &Context) -> Result<()> {
    options.cohort.with(Samples::ByPopulation, Some(&options.output), context, |vcz, cohort, context| {
        let mut wanted = ScanOptions { all_sites: options.cohort.all_sites, ..Default::default() };
        set(&mut wanted.sizes, listed(&options.sizes));
        set(&mut wanted.statistics, listed(&options.stats));
        wanted.project = options.project;
        set(&mut wanted.garud_haplotypes, options.garud_haplotypes);
        set(&mut wanted.haplotypes, options.haplotypes);
        set(&mut wanted.linkage.edges, listed(&options.bins));
        set(&mut wanted.linkage.filter.min_maf, options.min_maf);
        set(&mut wanted.linkage.filter.max_sites, options.max_sites.map(Some));
        set(&mut wanted.linkage.probes, options.probes);
        set(&mut wanted.linkage.probe_bases, options.probes.map(|_| 1));
        set(&mut wanted.heatmap_sites.min_maf, options.heatmap_maf);
        set(&mut wanted.heatmap_sites.max_sites, options.heatmap_sites.map(Some));
        if let Some(text) = &options.heatmap {
            let regions = <[_; 1]>::try_from(parse_regions(text, &vcz.contigs)?);
            let [region] = regions.map_err(|_| Error::invalid(text, "a heatmap is of one region: give only one"))?;
            wanted.heatmap = Some(region);
        }
        let report = write(cohort, wanted, &options.output, &options.format, common, context)?;
        log::info!("the report is {}", report.display());
        Ok(())
    })
}

/// Scans a cohort into a folder, and returns the path of the report, which is written last.
pub fn write(
    cohort: &Cohort,
    wanted: ScanOptions,
    folder: &Path,
    format: &str,
    common: &Common,
    context: &Context,
) -> Result<PathBuf> {
    let scan = GenomeScan::new(cohort, wanted, context)?;
    // Every file is started before the calls are read, so that one in the way stops the scan at once.
    let (path, mut beside) = (|name: &str| child(folder, &format!("{name}.{format}")), context.holding(scan.bytes()));
    let file = |name: &str| OutputFile::create(&child(folder, name), common.overwrite, context);
    let report = file(REPORT)?;
    let joint = (cohort.populations().len() > 1).then(|| file(JOINT)).transpose()?;
    ["r2.npy", "r2.ids.tsv"].into_iter().try_for_each(|name| file(name).map(drop))?;
    let [spectrum_fields, linkage_fields] = scan.fields();
    let spectra = common.table(Some(&path("sfs")), &spectrum_fields, spectrum::ROWS, &beside)?;
    let mut linkage = common.table(Some(&path("ld")), &linkage_fields, 0, &beside)?;
    let mut names: Vec<_> = scan
        .tables()
        .into_iter()
        .map(|table| table.name)
        .chain(["sfs".into(), "ld".into()])
        .map(|name| format!("{name}.{format}"))
        .collect();
    names.extend(joint.as_ref().map(|_| JOINT.into()));
    let mut tables = Vec::new();
    for table in scan.tables() {
        tables.push(common.table(Some(&path(&table.name)), &table.fields, table.rows, &beside)?);
        beside = beside.holding(tables[tables.len() - 1].bytes());
    }

    let context = &context.holding(tables.iter().chain([&spectra, &linkage]).map(TableWriter::bytes).sum());
    let mut sinks: Vec<_> = tables.iter_mut().map(|table| |rows: &[Values]| table.push(rows)).collect();
    let found = scan.run(context, &mut sinks)?;
    let page = found.html(context)?;
    matrices::write_r2(&found.r2, Some(&child(folder, "r2.npy")), false, common, context)?;
    linkage.push(&found.linkage.columns(false))?;
    tables.into_iter().chain([linkage]).try_for_each(TableWriter::finish)?;
    spectrum::as_table(spectra, &found.spectra)?;
    joint.zip(found.joint).map_or(Ok(()), |(file, joint)| spectrum::for_moments(file, &joint, false))?;
    if io::is_file(&child(folder, REPORT), context)? {
        remove_earlier(&*io::open(folder, context)?, &names)?;
    }
    report.finish_with(page.as_bytes()).map(|()| child(folder, REPORT))
}

/// Removes the tables that an earlier scan left and this one did not replace, which would pass for its own.
fn remove_earlier(folder: &dyn io::Store, own: &[String]) -> Result<()> {
    for name in folder.list("")?.objects {
        let is_table = name.split_once('.').is_some_and(|(stem, format)| {
            let is_windows = stem.strip_prefix("windows_").is_some_and(|size| size.parse::<u64>().is_ok());
            FORMATS.contains(&format) && (is_windows || ["garud", "sfs", "ld"].contains(&stem))
        });
        if (is_table || name == JOINT) && !own.contains(&name) {
            folder.remove(&name)?;
        }
    }
    Ok(())
}
