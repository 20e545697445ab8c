use std::path::PathBuf;

use crate::{Common, count};
use cytearc_analysis::popgen::{Fold, Spectrum, SpectrumOptions, spectra};
use cytearc_convert::export::{ArrayFile, OutputFile, TableWriter, extension_of, write_spectrum};
use cytearc_storage::{Context, DataType, Error, Result, Values};

use super::cohort::{CohortOptions, Samples, names};

/// About the most rows in a table of spectra.
pub const ROWS: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// One joint spectrum of two populations, and not a spectrum of each
    #[arg(long)]
    joint: bool,
    /// Count the rarer allele, in each population by itself as scikit-allel does
    #[arg(long, alias = "folded")]
    fold: bool,
    /// Count the allele that is rarer in both populations together, as moments and dadi do
    #[arg(long, conflicts_with = "fold")]
    fold_pooled: bool,
    /// Project to this many haplotypes, or to a number for each population; sites with missing calls then count too
    #[arg(long, value_name = "N[,M]", value_delimiter = ',', value_parser = count)]
    project: Vec<usize>,
    /// The result: .fs for moments and dadi, an array in .npy, or a table in .tsv, .csv or .parquet [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    cohort: CohortOptions,
}

pub fn run(options: &Options, common: &Common, context: &Context) -> Result<()> {
    options.cohort.with(Samples::ByPopulation, options.output.as_deref(), context, |vcz, cohort, context| {
        let (names, output) = (names(cohort), options.output.as_deref());
        let (format, listed) = (output.map(extension_of).unwrap_or_default(), cytearc_storage::choices(&names));
        let (is_single, place) = (["fs", "sfs", "npy"].contains(&&format[..]), vcz.root.place());
        let is_for_moments = is_single && format != "npy";
        let sizes = if let [size] = options.project[..] { vec![size; names.len()] } else { options.project.clone() };
        let problem = match names.len() {
            count if options.joint && count != 2 => {
                format!("a joint spectrum is of two populations: choose them with --populations from {listed}")
            }
            2.. if is_single && !options.joint => {
                format!("a .{format} file holds one spectrum: add --joint, or choose with --populations from {listed}")
            }
            _ if is_for_moments && options.joint && options.fold => {
                "moments and dadi fold both populations together: use --fold-pooled, or write .npy".into()
            }
            1 if sizes.len() > 1 => {
                "there is one population: give --project one size, or assign more with --pops".into()
            }
            count if ![0, count].contains(&sizes.len()) => {
                format!("give --project one size, or one for each of {listed}")
            }
            _ => String::new(),
        };
        if !problem.is_empty() {
            return Err(Error::invalid(place, problem));
        }
        let fold = match (options.fold, options.fold_pooled) {
            (false, false) => None,
            (true, _) if !is_for_moments => Some(Fold::Each),
            _ => Some(Fold::Pooled),
        };
        let each = if options.joint { 2 } else { 1 };
        let wanted = names.chunks(each).enumerate().map(|(at, own)| SpectrumOptions {
            populations: own.into(),
            project: sizes.chunks(each).nth(at).map(Vec::from),
            fold,
        });
        let wanted: Vec<_> = wanted.collect();

        if let Some(path) = output.filter(|_| is_single) {
            let file = OutputFile::create(path, common.overwrite, context)?;
            let spectrum = &spectra(cohort, &wanted, context)?[0];
            return if is_for_moments { for_moments(file, spectrum, fold.is_some()) } else { as_array(file, spectrum) };
        } else if let Some(path) = output.filter(|_| !["", "tsv", "txt", "csv", "parquet"].contains(&&format[..])) {
            return Err(Error::invalid(
                path.display(),
                "its extension names no format: use .fs, .npy, .tsv, .csv or .parquet",
            ));
        }
        as_table(common.table(output, &wanted[0].fields(), ROWS, context)?, &spectra(cohort, &wanted, context)?)
    })
}

pub fn as_table(mut table: TableWriter, spectra: &[Spectrum]) -> Result<()> {
    spectra.iter().flat_map(Spectrum::rows).try_for_each(|rows| table.push(&rows))?;
    table.finish()
}

pub fn for_moments(file: OutputFile, spectrum: &Spectrum, folded: bool) -> Result<()> {
    write_spectrum(file, &spectrum.shape, &spectrum.populations, &spectrum.values, folded)
}

fn as_array(file: OutputFile, spectrum: &Spectrum) -> Result<()> {
    let array = ArrayFile::new(file, if spectrum.is_whole { DataType::I64 } else { DataType::F64 }, &spectrum.shape)?;
    let width = spectrum.shape[spectrum.shape.len() - 1];
    for (row, values) in spectrum.values.chunks(width).enumerate() {
        if let Values::Numbers(numbers) = spectrum.typed(values.iter().copied()) {
            array.put(row, 0..width, numbers.bytes())?;
        }
    }
    array.finish()
}
