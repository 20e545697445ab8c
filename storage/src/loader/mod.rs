//! Batches of cells for training, from a collection, a count store or matrices in memory.
//!
//! Runs of neighbouring cells are read from all over the source, mixed in a window, and cut into batches. Threads
//! fill the next window while the caller works on the last.
//!
//! ```
//! use cytearc_storage::loader::{Loader, Matrix, Output, Pass, Sampling, Source};
//! use cytearc_storage::{Context, DataType};
//!
//! let context = Context::new()?;
//! // For a collection or a count store: `Source::open(path, &context)?`.
//! let mut source = Source::default();
//! source.add(Matrix::in_memory([100, 2], (DataType::U8, (0..200).collect()), None)?)?;
//!
//! let sampling = Sampling { batch_size: 32, chunk_size: 4, shuffle: true, seed: 7, ..Sampling::default() };
//! let loader = Loader::new(source, sampling, Output::default(), &context)?;
//! for batch in loader.batches(Pass::epoch(0))? {
//!     let batch = batch?;
//!     assert_eq!(batch.values.as_slice::<f32>()[0], 2.0 * batch.cells[0] as f32);
//! }
//! assert_eq!(loader.batches_per_epoch(), 4);
//! # Ok::<(), cytearc_storage::Error>(())
//! ```

mod batch;
mod classes;
mod copy;
mod epoch;
mod labels;
mod matrix;
mod order;
mod pool;
mod sampling;
mod source;
mod team;
mod vector;
mod window;

use std::sync::Arc;

pub use batch::{Batch, Sparse};
pub use classes::{Classes, Mixing, split};
use cytearc_layout::Resources;
pub use epoch::Epoch;
pub use labels::Labels;
pub use matrix::Matrix;
pub use pool::Buffer;
use pool::Pool;
pub use sampling::{Cells, Pass, Sampling};
use sampling::{Plan, refusal};
pub use source::Source;

use crate::table::Column;
use crate::{Context, DataType, Result, Values};

/// What batches hold.
#[derive(Debug, Clone, Default)]
pub struct Output {
    /// The type of the values: by default `float64` if that is stored, and otherwise `float32`. Only floats are
    /// ever rounded: any other value that the type cannot hold is an error.
    pub data_type: Option<DataType>,
    /// Whether batches are dense. By default they are if the source is.
    pub dense: Option<bool>,
    /// Columns with a row for every cell of the source, of which each batch gets its own.
    pub obs: Vec<Column>,
}

/// A source, and the way to make batches of it. The batches depend on neither the threads nor the budget.
#[derive(Clone)]
pub struct Loader {
    source: Source,
    plan: Arc<Plan>,
    data_type: DataType,
    dense: bool,
    obs: Arc<[Column]>,
    pool: Arc<Pool>,
    resources: Resources,
}

impl Loader {
    /// Checks the settings. No counts are read.
    pub fn new(source: Source, sampling: Sampling, output: Output, context: &Context) -> Result<Self> {
        let cells = source.shape()[0];
        if let Some(column) = output.obs.iter().find(|column| column.values.len() != cells) {
            return Err(refusal(format!("a column of obs has {} rows for {cells} cells", column.values.len())));
        }
        if output.data_type == Some(DataType::Bool) {
            return Err(refusal("batches cannot be of booleans: ask for uint8"));
        }
        Ok(Self {
            plan: Arc::new(Plan::new(sampling, cells)?),
            data_type: output.data_type.unwrap_or(source.usual_type()),
            dense: output.dense.unwrap_or(source.is_dense()),
            obs: output.obs.into(),
            pool: Pool::new(),
            resources: context.resources.clone(),
            source,
        })
    }

    /// The batches that this rank has in an epoch, over all its workers. It is the same for every rank.
    pub fn batches_per_epoch(&self) -> usize {
        self.plan.batches
    }

    /// Starts a pass, or refuses one whose windows do not fit the budget.
    pub fn batches(&self, pass: Pass) -> Result<Epoch> {
        Epoch::start(self, pass)
    }

    /// The cells of each batch of a pass. No counts are read.
    pub fn cells(&self, pass: Pass) -> Result<impl Iterator<Item = Vec<u32>>> {
        Ok(self.plan.windows(pass)?.flatten())
    }

    /// How well the first batches mix these `labels`, one for every cell of the source. No counts are read.
    ///
    /// Without labels, the source is taken to be sorted into [`Mixing::STRETCHES`] equal classes.
    pub fn mixing(&self, labels: Option<&[u32]>) -> Result<Mixing> {
        Mixing::of(&self.plan, labels, self.source.shape()[0])
    }

    fn obs_of(&self, cells: &[u32]) -> Vec<Column> {
        let rows = || cells.iter().map(|&cell| cell as usize);
        let take = |column: &Column| Column {
            values: column.values.take(rows().map(Some)),
            missing: column.missing.as_ref().map(|missing| rows().map(|row| missing[row]).collect()),
        };
        self.obs.iter().map(take).collect()
    }

    fn obs_bytes(&self) -> u64 {
        let bytes = |column: &Column| match &column.values {
            Values::Numbers(numbers) => numbers.bytes().len(),
            Values::Text(text) => text.iter().map(|value| size_of::<String>() + value.len()).sum(),
        };
        self.obs.iter().map(bytes).sum::<usize>() as u64
    }
}
