//! The commands of population genetics.

mod cohort;
mod linkage;
mod materialize;
mod matrices;
pub mod scan;
mod spectrum;
mod windows;

use crate::Common;
use cytearc_analysis::popgen::Relatedness;
use cytearc_storage::{Context, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Diversity and divergence in windows along the genome, or in whole regions
    Windows(windows::Options),
    /// Garud's haplotype statistics in windows, or in whole regions
    Garud(windows::GarudOptions),
    /// Site frequency spectra: plain, folded, joint and projected
    Sfs(spectrum::Options),
    /// The decay of linkage disequilibrium, in bins of distance
    Ld(linkage::Options),
    /// The matrix of r² between the sites of a region
    R2(matrices::R2Options),
    /// Identity by state between all samples
    Ibs(matrices::RelatednessOptions),
    /// The genetic relationship matrix
    Grm(matrices::RelatednessOptions),
    /// Some haplotypes of a region, as a NumPy array
    Materialize(materialize::Options),
    /// Windows, spectra, Garud's H, LD and r² from one read, as tables and a report
    Scan(scan::Options),
}

impl Command {
    pub fn run(self, common: &Common, context: &Context) -> Result<()> {
        match self {
            Self::Windows(options) => windows::run(options, common, context),
            Self::Garud(options) => windows::garud(options, common, context),
            Self::Sfs(options) => spectrum::run(&options, common, context),
            Self::Ld(options) => linkage::run(&options, common, context),
            Self::R2(options) => matrices::r2(&options, common, context),
            Self::Ibs(options) => matrices::relatedness(Relatedness::Ibs, &options, common, context),
            Self::Grm(options) => matrices::relatedness(Relatedness::Grm, &options, common, context),
            Self::Materialize(options) => materialize::run(&options, common, context),
            Self::Scan(options) => scan::run(&options, common, context),
        }
    }
}
