use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::{Common, count, print, print_table};
use cytearc_analysis::Qc;
use cytearc_analysis::pipeline::{Plan, Settings, Switch};
use cytearc_analysis::popgen::{Cohort, ScanOptions, Selection, Statistic, WindowOptions, Windows};
use cytearc_analysis::report::{Report, STAGE_HEADER, stage_rows};
use cytearc_convert::export::OutputFile;
use cytearc_convert::simulate;
use cytearc_storage::counts::{CountStore, WriteOptions};
use cytearc_storage::io::{child, shown};
use cytearc_storage::layout::ByteSize;
use cytearc_storage::vcz::Vcz;
use cytearc_storage::{Context, Draft, Error, Result};

use super::popgen::scan;

const GENES: usize = 30_000;
const SAMPLES: usize = 5000;

#[derive(clap::Args)]
pub struct Options {
    /// Keep the stores in this folder [default: a temporary one]
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// The cells to simulate
    #[arg(long, value_name = "N", default_value = "20k", value_parser = count)]
    cells: usize,
    /// The variants to simulate
    #[arg(long, value_name = "N", default_value = "100k", value_parser = count)]
    variants: usize,
}

pub fn run(options: &Options, common: &Common, context: &Context) -> Result<()> {
    const MOST: usize = 10_000_000;
    if ![options.cells, options.variants].iter().all(|count| (10..=MOST).contains(count)) {
        return Err(Error::invalid("the demo", format!("give --cells and --variants from 10 to {MOST}")));
    }
    let tmp_dir = &context.resources.tmp_dir;
    let temporary =
        tempfile::tempdir_in(tmp_dir).map_err(|error| Error::io("create a folder in", tmp_dir.display(), error))?;
    let folder = options.output.as_deref().unwrap_or(temporary.path());
    let demo = Demo { write: WriteOptions { profile: common.profile, ..Default::default() }, common, context };
    demo.counts(&child(folder, "cells.zarr"), options.cells)?;
    demo.pipeline(&child(folder, "cells.zarr"), &child(folder, "cells.html"))?;
    demo.genotypes(&child(folder, "cohort.vcz"), options.variants)?;
    match &options.output {
        Some(folder) => {
            print(format!("\nThe stores are in {}: try `cytearc info` on them, and open cells.html.", shown(folder)))
        }
        None => print("\nTo keep the stores and the pipeline's report, add -o FOLDER."),
    }
}

struct Demo<'a> {
    write: WriteOptions,
    common: &'a Common,
    context: &'a Context,
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_secs_f64()))
}

impl Demo<'_> {
    fn counts(&self, path: &Path, cells: usize) -> Result<()> {
        let (draft, context) = (Draft::create(path, self.common.overwrite, self.context)?, self.context);
        let (written, seconds) = timed(|| simulate::counts(draft, cells, GENES, &self.write, context))?;
        let store = CountStore::open(path, context)?;
        let size = ByteSize(store.root.store().size("")?);
        print(format!(
            "Simulated and wrote {cells} cells x {GENES} genes ({} non-zeros, {size} in both orientations) in {seconds:.2} s",
            written.entries
        ))?;

        let assay = store.assay(None)?;
        let (qc, mut first) = (Qc::new(&store, &assay)?, None);
        let keep_first = |rows| {
            first.get_or_insert(rows);
            Ok(())
        };
        let (_, seconds) = timed(|| qc.run(context, keep_first))?;
        print(format!("Summed every cell and gene in {seconds:.2} s. The first cells:\n"))?;
        let mut table = self.common.table(None, &qc.cell_fields(), 3, context)?;
        table.push(&first.iter().flatten().map(|column| column.slice(0..column.len().min(3))).collect::<Vec<_>>())?;
        table.finish()
    }

    fn pipeline(&self, path: &Path, page: &Path) -> Result<()> {
        let (page, context) = (OutputFile::create(page, self.common.overwrite, self.context)?, self.context);
        let store = CountStore::open(path, context)?;
        // Simulated genes have no cell-cycle names.
        let settings = Settings { cell_cycle: Switch(None), ..Settings::default() };
        let run = Plan::of(&store, &settings, None, context)?.run("demo", path, None)?;
        let report = Report::new(&store, &run)?;
        print(format!("\nThe pipeline, on eight planted types, took {}\n", report.sentences()[0]))?;
        print_table(&STAGE_HEADER, &stage_rows(&run.record.stages))?;
        page.finish_with(report.html(&[], context)?.as_bytes())
    }

    fn genotypes(&self, path: &Path, variants: usize) -> Result<()> {
        let (draft, context) = (Draft::create(path, self.common.overwrite, self.context)?, self.context);
        let (populations, seconds) = timed(|| simulate::genotypes(draft, SAMPLES, variants, &self.write, context))?;
        print(format!("\nSimulated and wrote {variants} variants x {SAMPLES} diploids in {seconds:.2} s"))?;

        let vcz = Vcz::open(path, context)?;
        let size = vcz.contigs[0].length.unwrap_or(1).div_ceil(5);
        let cohort = Cohort::new(&vcz, Selection { populations, ..Default::default() }, context)?;
        let options =
            WindowOptions { size: Some(size), statistics: vec![Statistic::Pi, Statistic::Fst], ..Default::default() };
        let mut batches = Vec::new();
        let keep = |rows| {
            batches.push(rows);
            Ok(())
        };
        let (fields, seconds) = timed(|| {
            Windows::new(&cohort, &options, context)
                .and_then(|windows| windows.run(context, keep).map(|()| windows.fields()))
        })?;
        print(format!(
            "Scanned {} alleles in {seconds:.3} s. The populations were made to differ in the middle:\n",
            2 * SAMPLES * variants
        ))?;
        let mut table = self.common.table(None, &fields, 5, context)?;
        batches.iter().try_for_each(|rows| table.push(rows))?;
        table.finish()?;

        let folder = path.with_file_name("scan");
        let (_, seconds) =
            timed(|| scan::write(&cohort, ScanOptions::default(), &folder, "tsv", self.common, context))?;
        print(format!(
            "\nMade windows of three sizes, spectra, Garud's H, LD and r², with scan/report.html, in {seconds:.2} s"
        ))
    }
}
