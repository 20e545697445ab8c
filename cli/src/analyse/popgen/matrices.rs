use std::path::{Path, PathBuf};

use crate::{Common, count};
use cytearc_analysis::popgen::{self, R2, Relatedness};
use cytearc_convert::export::{Labels, SquareWriter, extension_of};
use cytearc_storage::table::Field;
use cytearc_storage::{Context, DataType, Error, Result, Values};

use super::cohort::{CohortOptions, PairOptions, Samples};

#[derive(clap::Args)]
pub struct R2Options {
    #[command(flatten)]
    pairs: PairOptions,
    /// Correlate diploid dosages, as Rogers and Huff do, and not haplotypes; use it for unphased calls
    #[arg(long, alias = "rogers-huff")]
    dosages: bool,
    /// The matrix in .npy, with its sites in NAME.ids.tsv, or its pairs in .tsv, .csv or .parquet [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write 32-bit floats to .npy
    #[arg(long)]
    float32: bool,
    #[command(flatten)]
    cohort: CohortOptions,
}

#[derive(clap::Args)]
pub struct RelatednessOptions {
    /// The matrix in .npy, with its samples in NAME.ids.tsv; GCTA's NAME.grm.bin; or its pairs in .tsv, .csv or .parquet
    /// [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write 32-bit floats to .npy
    #[arg(long)]
    float32: bool,
    /// The least frequency of a site's rarer allele
    #[arg(long, alias = "maf", value_name = "F", default_value = "0")]
    min_maf: f64,
    /// The most rows to make from one read of the store [default: as many as fit the budget]
    #[arg(long, value_name = "N", value_parser = count)]
    block_size: Option<usize>,
    #[command(flatten)]
    cohort: CohortOptions,
}

/// An array, or else a table of pairs whose values have this `name`.
fn writer(
    path: Option<&Path>,
    labels: Labels,
    name: &str,
    float32: bool,
    common: &Common,
    context: &Context,
) -> Result<SquareWriter> {
    match path.filter(|path| extension_of(path) == "npy") {
        Some(path) => SquareWriter::numpy(
            path,
            labels,
            if float32 { DataType::F32 } else { DataType::F64 },
            common.overwrite,
            context,
        ),
        None => SquareWriter::pairs(labels, name, |fields, rows| common.table(path, fields, rows, context)),
    }
}

pub fn r2(options: &R2Options, common: &Common, context: &Context) -> Result<()> {
    options.cohort.with(Samples::Together, options.output.as_deref(), context, |_, cohort, context| {
        let wanted = popgen::R2Options { filter: options.pairs.filter(), dosages: options.dosages };
        let r2 = R2::new(cohort, options.pairs.haplotypes, &wanted, context)?;
        write_r2(&r2, options.output.as_deref(), options.float32, common, context)
    })
}

pub fn write_r2(r2: &R2, path: Option<&Path>, float32: bool, common: &Common, context: &Context) -> Result<()> {
    let mut matrix = writer(path, r2.labels(), "r2", float32, common, context)?;
    r2.run(matrix.is_full(), &context.holding(matrix.bytes()), |rows, columns, values| {
        matrix.put(rows, columns, values)
    })?;
    matrix.finish(0)
}

pub fn relatedness(
    measure: Relatedness,
    options: &RelatednessOptions,
    common: &Common,
    context: &Context,
) -> Result<()> {
    options.cohort.with(Samples::Together, options.output.as_deref(), context, |vcz, cohort, context| {
        let (ids, path) = (vcz.sample_ids()?, options.output.as_deref());
        let ids: Vec<String> = cohort.samples().into_iter().map(|sample| ids[sample].clone()).collect();
        let mut matrix = match path.filter(|path| ["bin", "grm"].contains(&&extension_of(path)[..])) {
            Some(path) if path.to_string_lossy().ends_with(".grm.bin") => {
                SquareWriter::gcta(path, &ids, common.overwrite, context)?
            }
            Some(path) => {
                return Err(Error::invalid(path.display(), "GCTA's matrix is named NAME.grm.bin: use that, or .npy"));
            }
            None => {
                let name = if measure == Relatedness::Grm { "grm" } else { "ibs" };
                writer(path, vec![(Field::text("sample"), Values::Text(ids))], name, options.float32, common, context)?
            }
        };
        let wanted = popgen::RelatednessOptions {
            min_maf: options.min_maf,
            block_size: options.block_size,
            full: matrix.is_full(),
        };
        let context = context.holding(matrix.bytes());
        let tally = measure.run(cohort, wanted, &context, |rows, columns, values| matrix.put(rows, columns, values))?;
        matrix.finish(tally.used)
    })
}
