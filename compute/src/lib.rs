//! The scan driver and the kernels behind it. This crate knows nothing of file formats or biology.
//!
//! A [`Kernel`] reduces the blocks of a band of rows to a partial result. [`Scan`] reads the bands on
//! all threads, lets the caller finish each partial there, and merges them in a fixed order.

mod alleles;
mod assay_totals;
mod bits;
mod carriers;
mod classes;
mod eigen;
mod exact;
mod gather;
pub mod gpu;
pub mod graph;
mod haplotypes;
mod kernel;
mod math;
pub mod pairs;
mod projection;
mod scan;
pub mod sparse;
mod totals;

pub use alleles::{AlleleCounter, AlleleCounts, OtherAllele};
pub use assay_totals::total_assay;
pub use carriers::CarrierCounter;
pub use classes::Classes;
pub use eigen::symmetric_eigen;
pub use exact::ExactSum;
pub use haplotypes::{Calls, HaplotypeSet, Haplotypes};
pub use kernel::{Backend, Cpu, Kernel};
pub use math::ln_1p;
pub use projection::{Draw, Projection};
pub use scan::{Scan, Shape};
pub use totals::{ColumnTotals, Totaller, Totals};

use cytearc_storage::Context;
use cytearc_storage::cluster::{Answer, Request};

/// Runs a task that one of its passes has handed to a cluster.
pub fn answer(request: &Request, context: &Context) -> Answer {
    assay_totals::answer(request, context).or_else(|| sparse::spread::answer(request, context))
}
