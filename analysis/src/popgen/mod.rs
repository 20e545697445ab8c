//! Population statistics on a VCZ, in place.
//!
//! A [`Cohort`] is a checked selection of samples and variants. Each analysis reads its calls once.
//!
//! ```no_run
//! use cytearc_analysis::popgen::{Cohort, Selection, Statistic, WindowOptions, Windows};
//! use cytearc_storage::Context;
//! use cytearc_storage::vcz::Vcz;
//!
//! let context = Context::new()?;
//! let vcz = Vcz::open("cohort.vcz", &context)?;
//! let cohort = Cohort::new(&vcz, Selection::default(), &context)?;
//! let options = WindowOptions { size: Some(100_000), statistics: vec![Statistic::Pi], ..Default::default() };
//! Windows::new(&cohort, &options, &context)?.run(&context, |columns| {
//!     println!("{columns:?}");
//!     Ok(())
//! })?;
//! # Ok::<(), cytearc_storage::Error>(())
//! ```

mod accessible;
mod cohort;
mod columns;
mod fields;
mod garud;
mod grid;
mod linkage;
mod matrix;
mod measures;
mod pass;
mod picking;
mod r2;
mod relatedness;
mod report;
mod scan;
mod spectrum;
pub(crate) mod spread;
mod statistic;
mod sums;
mod tally;
mod tracks;
mod weir_cockerham;
mod windows;

pub use accessible::{Accessible, AccessibleBuilder};
pub use cohort::{Cohort, Selection, Streaming};
pub use garud::Garud;
pub use linkage::{Linkage, LinkageOptions, linkage};
pub use matrix::HaplotypeMatrix;
pub use picking::SiteFilter;
pub use r2::{R2, R2Options};
pub use relatedness::{Relatedness, RelatednessOptions};
pub use scan::{GenomeScan, ScanOptions, ScanResult, ScanTable};
pub use spectrum::{Fold, Spectrum, SpectrumOptions, spectra};
pub use statistic::Statistic;
pub use tally::{Skip, Tally};
pub use windows::{WindowOptions, Windows};
