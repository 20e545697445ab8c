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
