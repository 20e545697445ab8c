//! Neighbour graphs over points in memory, with their layouts and clusterings.
//!
//! Each step is a struct of parameters. Its `check` names a value that cannot be used, and its `bytes` is the
//! most that it allocates with one worker, result included and inputs not. A step refuses to exceed the budget.
//! Results have the same bits at any thread count and SIMD level, and on either device.
//!
//! ```
//! use cytearc_compute::graph::{Connectivity, Index, Leiden, Points, Search};
//!
//! let context = cytearc_storage::Context::new()?;
//! let two_rows: Vec<f32> = (0..40).flat_map(|at| [at as f32, (at % 2 * 1000) as f32]).collect();
//! let neighbours = Index::build(Points::new(&two_rows, 2)?, &Search::default(), &context)?.neighbours(&context)?;
//! let graph = Connectivity::default().run(&neighbours, &context)?;
//! assert_eq!(Leiden::default().run(&graph, &[0.2], &context)?[0].labels[..4], [1, 2, 1, 2]);
//! # Ok::<(), cytearc_storage::Error>(())
//! ```

mod connectivity;
mod edges;
mod harmony;
mod kmeans;
mod labels;
mod leiden;
mod math;
mod paris;
mod points;
mod ranking;
pub(crate) mod search;
mod silhouette;
mod snn;
mod start;
mod tally;
pub(crate) mod team;
#[cfg(test)]
mod tests;
mod tsne;
mod umap;
mod wnn;

pub use connectivity::Connectivity;
pub use edges::{Graph, Neighbours};
pub use harmony::{Harmonised, Harmony};
pub use kmeans::{Centres, KMeans};
pub use labels::membership_strength;
pub use leiden::{Leiden, Partition};
pub use paris::Paris;
pub use points::Points;
pub use search::{Index, Search};
pub use silhouette::Silhouette;
pub use snn::Snn;
pub use tsne::Tsne;
pub use umap::Umap;
pub use wnn::{View, Wnn};

/// What `check` returns: a message that names the parameter.
pub type Checked = Result<(), String>;

fn require(holds: bool, name: &str, value: impl std::fmt::Display, rule: &str) -> Checked {
    if holds { Ok(()) } else { Err(format!("{name} is {value}, and must be {rule}")) }
}

fn invalid(step: &str) -> impl Fn(String) -> cytearc_storage::Error {
    move |problem| cytearc_storage::Error::invalid(step, problem)
}
