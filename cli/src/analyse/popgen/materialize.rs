use std::path::PathBuf;

use crate::{Common, count};
use cytearc_convert::export::{ArrayFile, OutputFile, extension_of, labels_beside};
use cytearc_storage::table::Field;
use cytearc_storage::{Context, DataType, Error, Result, Values};

use super::cohort::{CohortOptions, Samples};

/// About the bytes that are written at a time.
const BATCH_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// Take only the first N haplotypes of each population, where every sample's first comes before any second
    #[arg(long, value_name = "N", value_parser = count)]
    haplotypes: Option<usize>,
    /// An int8 array of variants by haplotypes in .npy. NAME.ids.tsv gets its rows, and NAME.haplotypes.tsv its columns
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    cohort: CohortOptions,
}

pub fn run(options: &Options, common: &Common, context: &Context) -> Result<()> {
    let path = &options.output;
    if extension_of(path) != "npy" {
        return Err(Error::invalid(
            path.display(),
            "haplotypes go to .npy: for a smaller store use `cytearc-convert subset`",
        ));
    }
    options.cohort.with(Samples::Together, Some(path), context, |vcz, cohort, context| {
        let (file, ids) = (OutputFile::create(path, common.overwrite, context)?, vcz.sample_ids()?);
        let (mut haplotypes, mut names) = (Vec::new(), Vec::new());
        for population in cohort.populations() {
            haplotypes.extend(
                cohort.haplotypes_of(&population.samples)?.into_iter().take(options.haplotypes.unwrap_or(usize::MAX)),
            );
            names.resize(haplotypes.len(), population.name.clone());
        }
        let fields = [Field::text("sample"), Field::number("haplotype", DataType::I64), Field::text("population")];
        let mut columns = common.table(
            Some(&cytearc_convert::export::with_extension(path, "haplotypes.tsv")),
            &fields,
            0,
            context,
        )?;
        let (samples, slots): (_, Vec<_>) =
            haplotypes.iter().map(|&own| (ids[own % ids.len()].clone(), (own / ids.len()) as i64)).unzip();
        columns.push(&[Values::Text(samples), slots.into(), Values::Text(names)])?;

        let matrix = cohort.materialize(&haplotypes, context)?;
        log::info!("holding {} variants of {} haplotypes", matrix.sites().count(), haplotypes.len());
        let mut rows = labels_beside(path, &matrix.fields(), common.overwrite, context)?;
        matrix.labels().try_for_each(|labels| rows.push(&labels))?;
        let array = ArrayFile::new(file, DataType::I8, &[matrix.sites().count(), haplotypes.len()])?;
        let mut written = 0;
        matrix.for_each_batch(BATCH_BYTES.div_ceil(haplotypes.len()), |alleles| {
            array.put(written, 0..haplotypes.len(), alleles.bytes())?;
            written += alleles.len() / haplotypes.len();
            Ok(())
        })?;
        columns.finish().and_then(|()| rows.finish()).and_then(|()| array.finish())
    })
}
