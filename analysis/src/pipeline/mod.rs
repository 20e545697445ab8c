//! From counts to clusters and markers, as a labelled run whose results are stored and reused.
//!
//! A [`Plan`] is a list of stages. Planning reads only small tables, yet it names every result and knows the
//! memory of every stage, so whatever cannot work is refused before anything is written. [`Plan::of`] plans
//! the whole pipeline; the other methods each add one stage, and take the [`Output`]s of earlier ones.
//! A [`Single`] stage takes results that are already stored.
//!
//! ```no_run
//! use cytearc_analysis::pipeline::{Changes, Plan};
//! use cytearc_storage::counts::CountStore;
//! use cytearc_storage::Context;
//!
//! let (path, context) = (std::path::Path::new("cells.zarr"), Context::new()?);
//! let store = CountStore::open(path, &context)?;
//! let mut changes = Changes::default();
//! changes.set_text("pca.dims", "30")?;
//! let run = Plan::of(&store, &changes.settings()?, None, &context)?.run("first", path, None)?;
//! let clusters = run.column("clusters")?.read_all()?;
//! # Ok::<(), cytearc_storage::Error>(())
//! ```

mod batches;
mod cells;
mod changes;
mod clusters;
mod execute;
mod genes;
mod graph;
mod joining;
mod plan;
mod recipe;
mod reduction;
mod settings;
mod single;
mod spellings;

pub use cells::Counts;
pub use changes::Changes;
pub use clusters::Clustering;
pub use joining::{Integration, Method};
pub use plan::{Output, Plan, Stage, Work};
pub use reduction::{Matrix, Scaling};
pub use settings::{NoSettings, Settings, Switch};
pub use single::{Artifact, Single};
