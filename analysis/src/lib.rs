//! Analyses as thin layers over the engine. This crate knows nothing of bytes, threads or devices.
//!
//! Each analysis names its columns first, and then streams its rows to a sink that the caller supplies.

mod describe;
pub mod html;
pub mod pipeline;
pub mod popgen;
mod qc;
pub mod report;
pub mod rna;

pub use describe::describe;
pub use qc::Qc;

use cytearc_storage::Context;
use cytearc_storage::cluster::{Answer, Request};

/// Runs a task that an analysis has handed to a cluster.
pub fn answer(request: &Request, context: &Context) -> Answer {
    [popgen::spread::answer, rna::answer, cytearc_compute::answer]
        .into_iter()
        .find_map(|answer| answer(request, context))
}
