use std::path::{Path, PathBuf};

use crate::{count, is_same_output};
use cytearc_analysis::popgen::{AccessibleBuilder, Cohort, Selection, SiteFilter, Streaming};
use cytearc_convert::text::{PopulationOptions, parse_regions, populations, read_bed};
use cytearc_storage::layout::parse_count;
use cytearc_storage::vcz::Vcz;
use cytearc_storage::{Context, Error, Result};

const HEADING: &str = "Samples, variants and reading";

/// The options that every command of population genetics takes.
#[derive(clap::Args)]
pub struct CohortOptions {
    /// A VCZ of diploid calls
    vcz: PathBuf,
    /// A table of samples and populations, or an array of labels in the store [default: VCZ.pops.tsv if it exists]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pops: Option<PathBuf>,
    /// That table's column of populations, by header or number
    #[arg(long, value_name = "COLUMN", help_heading = HEADING)]
    pop_column: Option<String>,
    /// The populations to take, in this order [default: all]
    #[arg(long, alias = "population", value_name = "A,B", value_delimiter = ',', help_heading = HEADING)]
    populations: Vec<String>,
    /// A contig, or part of one such as chr1:1M-2M, counted from 1 and closed; may be repeated
    #[arg(short, long, alias = "regions", help_heading = HEADING)]
    region: Vec<String>,
    /// A BED file of the accessible sites; all others are left out
    #[arg(long, value_name = "BED", alias = "accessible", help_heading = HEADING)]
    mask: Option<PathBuf>,
    /// Leave out the variants whose FILTER is neither PASS nor '.'
    #[arg(long, help_heading = HEADING)]
    pass_only: bool,
    /// The INFO field with the ancestral allele, such as AA [default: REF is ancestral]
    #[arg(long, value_name = "FIELD", help_heading = HEADING)]
    ancestral: Option<String>,
    /// The store has the invariant sites too, so a position that it lacks is inaccessible
    #[arg(long, help_heading = HEADING)]
    pub all_sites: bool,
    /// Whether to stream the calls: auto, always, or never (load them first, and refuse if they do not fit)
    #[arg(long, value_name = "MODE", default_value = "auto", help_heading = HEADING)]
    streaming: Streaming,
    /// About the bases that a thread takes at a time [default: a few stored chunks]
    #[arg(long, value_name = "N", value_parser = parse_count, help_heading = HEADING)]
    chunk_bp: Option<u64>,
    /// The pieces that each thread reads ahead
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u8).range(..=16), help_heading = HEADING)]
    prefetch: u8,
}

/// Whether a command keeps populations apart, or takes their samples together.
#[derive(PartialEq)]
pub enum Samples {
    ByPopulation,
    /// A table that lies beside the store then drops no sample unless it is asked for.
    Together,
}

impl CohortOptions {
    /// Opens the store, and runs a command that writes `output` on the cohort.
    pub fn with(
        &self,
        samples: Samples,
        output: Option<&Path>,
        context: &Context,
        run: impl FnOnce(&Vcz, &Cohort, &Context) -> Result<()>,
    ) -> Result<()> {
        let beside = PathBuf::from(format!("{}.pops.tsv", self.vcz.to_string_lossy().trim_end_matches('/')));
        let mut inputs =
            [Some(&self.vcz), self.pops.as_ref().or(Some(&beside)), self.mask.as_ref()].into_iter().flatten();
        if let Some(input) = inputs.find(|input| output.is_some_and(|output| is_same_output(input, output))) {
            return Err(Error::invalid(input.display(), "it is an input: choose another name for the output"));
        }
        let context = &Context { prefetch: self.prefetch.into(), ..context.clone() };
        let (vcz, mut regions) = (Vcz::open(&self.vcz, context)?, Vec::new());
        for text in &self.region {
            regions.extend(parse_regions(text, &vcz.contigs)?);
        }
        let read_mask = |path: &Path| {
            let mut mask = AccessibleBuilder::new(cytearc_storage::io::shown(path), context);
            read_bed(path, context, |contig, bases| mask.push(contig, bases))?;
            mask.finish()
        };
        let table = PopulationOptions {
            source: self.pops.clone(),
            column: self.pop_column.clone(),
            chosen: self.populations.clone(),
        };
        let is_asked = table.source.is_some() || table.column.is_some() || !table.chosen.is_empty();
        let selection = Selection {
            populations: if is_asked || samples == Samples::ByPopulation {
                populations(&vcz, &table, context)?
            } else {
                Vec::new()
            },
            regions,
            accessible: self.mask.as_deref().map(read_mask).transpose()?,
            pass_only: self.pass_only,
            ancestral: self.ancestral.clone(),
            streaming: self.streaming,
            chunk_bp: self.chunk_bp,
            ..Default::default()
        };
        run(&vcz, &Cohort::new(&vcz, selection, context)?, context)
    }
}

pub fn names(cohort: &Cohort) -> Vec<String> {
    cohort.populations().iter().map(|population| population.name.clone()).collect()
}

/// Which haplotypes and sites are paired.
#[derive(clap::Args)]
pub struct PairOptions {
    /// Take only the first N haplotypes, where every sample's first comes before any second
    #[arg(long, value_name = "N", value_parser = count)]
    pub haplotypes: Option<usize>,
    /// The least frequency of a site's rarer allele
    #[arg(long, alias = "maf", value_name = "F", default_value = "0")]
    min_maf: f64,
    /// The fewest bases from one site to the next
    #[arg(long, value_name = "N", default_value = "0", value_parser = parse_count)]
    thin: u64,
    /// The most sites, evenly spread among those that pass
    #[arg(long, value_name = "N", value_parser = count)]
    max_sites: Option<usize>,
}

impl PairOptions {
    pub fn filter(&self) -> SiteFilter {
        SiteFilter { min_maf: self.min_maf, spacing: self.thin, max_sites: self.max_sites }
    }
}
