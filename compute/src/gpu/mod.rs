//! The GPU back end: the host checks chunks and splits them into streams, nvCOMP decodes those, and our
//! kernels reduce the planes where they land.
//!
//! The driver and nvCOMP are loaded at run time. A kernel is a file in `kernels/`, with a [`GpuKernel`].

mod alleles;
mod backend;
mod batch;
mod buffers;
mod check;
#[cfg_attr(not(all(target_os = "linux", not(feature = "portable"))), path = "absent.rs")]
mod cuda;
mod example;
mod plan;
mod products;
mod search;
mod totals;

use std::ops::Range;

pub use check::{Timing, check_all, time_all};
pub use cuda::{Card, Gpu, card, driver_version, nvcomp_version};
use cytearc_storage::Error;
pub use example::{Example, Size};
pub(crate) use plan::{Plan, choose};
pub(crate) use products::CardProducts;
pub(crate) use search::Proposer;

use crate::Kernel;

/// A kernel's name, which is that of its file and of its function, and its PTX.
#[derive(Debug, Clone, Copy)]
pub struct Program {
    name: &'static str,
    ptx: &'static str,
}

macro_rules! program {
    ($name:literal) => {
        $crate::gpu::Program { name: $name, ptx: include_str!(concat!("../../kernels/", $name, ".ptx")) }
    };
}
use program;

/// The launcher of a [`Kernel`]'s twin on the GPU, which gives the same partials.
///
/// Every program takes the blocks of a batch, the constants, a zeroed output and the number of its rows.
pub trait GpuKernel: Kernel<Partial: PartialEq> + Sized {
    /// The program.
    const PROGRAM: Program;

    /// Why the program cannot reduce this array, if it cannot.
    fn refusal(&self) -> Option<String> {
        None
    }

    /// What the program needs to know, which goes up once.
    fn constants(&self) -> Vec<u32>;

    /// The bytes of the program's output for this many rows.
    fn output_bytes(&self, rows: usize) -> usize;

    /// Adds the output for some `rows` to a partial. Returns false, and adds nothing, if the output had no
    /// room for the result: the CPU then reduces that batch.
    fn add_output(&self, output: &[u8], rows: Range<usize>, partial: &mut Self::Partial) -> bool;

    /// An input for checks and timings. Different seeds give different shapes and different awkward values.
    fn example(seed: u64, size: Size) -> Example<Self>;
}

/// The compressors that nvCOMP decodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Codec {
    Lz4,
    Zstd,
    Deflate,
}

/// One call to nvCOMP. Its tables are device addresses of arrays with an element for each stream.
#[derive(Debug, Clone, Copy)]
struct Decode {
    codec: Codec,
    streams: usize,
    inputs: u64,
    input_sizes: u64,
    outputs: u64,
    output_sizes: u64,
    decoded_sizes: u64,
    statuses: u64,
    temp: u64,
    temp_bytes: usize,
}

fn failure(problem: impl std::fmt::Display) -> Error {
    Error::Gpu { problem: problem.to_string() }
}
