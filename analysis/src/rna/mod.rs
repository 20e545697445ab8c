//! The stages of the single-cell pipeline that read counts, each a parameter struct with a memory estimate.
//!
//! The rows of every result are the kept cells, in stored order. An estimate is the stage's peak with one thread,
//! beyond its inputs and with its result. Steps over cells read `counts`, and steps over genes `countsT`.

mod cell_cycle;
mod cells;
mod cycle_genes;
mod doublets;
mod filter;
mod labels;
mod markers;
mod modalities;
mod normalize;
mod pca;
mod rank_test;
mod statistics;
mod summary;
mod threshold;
mod trend;
mod twister;
mod variable_genes;

pub use cell_cycle::{CellCycle, CycleScores, PhaseGenes};
pub use cells::{Cells, Sizes};
use cytearc_compute::sparse::RowPass;
use cytearc_storage::Context;
use cytearc_storage::cluster::{Answer, Request};
pub use doublets::{DoubletScores, Doublets};
pub use filter::{Bound, Filter, FilterMethod, Filtered};
pub use labels::Labels;
pub use markers::{MarkerLimits, Markers};
pub use modalities::{Lsi, Weighting};
pub use normalize::{Normalization, Normalized};
pub use pca::{Components, Pca};
pub use summary::GeneSummary;
pub use variable_genes::{Variable, VariableGenes};

/// What each cell's counts are scaled to add up to.
const LIBRARY_SIZE: f64 = 1000.0;

pub(crate) fn answer(request: &Request, context: &Context) -> Answer {
    markers::Ranking::answer(request, context).or_else(|| cell_cycle::Scoring::answer(request, context))
}

/// Whether a stage's parameters can be used, and if not, which is wrong.
type Checked = Result<(), String>;

fn require(holds: bool, problem: &str) -> Checked {
    if holds { Ok(()) } else { Err(problem.into()) }
}

/// Turns the verdict on a stage's parameters into the engine's error.
fn checked(stage: &str, verdict: Checked) -> cytearc_storage::Result<()> {
    verdict.map_err(|problem| cytearc_storage::Error::invalid(stage, problem))
}
