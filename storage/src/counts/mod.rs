//! Count stores: cells by features, in the format of CyteArc 1.3.
//!
//! ```
//! use cytearc_storage::counts::{self, CountStore, MemoryRows, NewAssay, Selection, WriteOptions};
//! use cytearc_storage::table::ColumnSource;
//! use cytearc_storage::{Context, Draft, SparseRows};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("cells.zarr");
//! let context = Context::new()?;
//! let rows = SparseRows::from_rows([vec![(0, 1u32), (2, 2)], vec![(2, 300)]]);
//! let assay = NewAssay {
//!     name: "RNA".into(),
//!     kind: "RNA".into(),
//!     features: vec![ColumnSource::from_text("ids", ["MT-A", "B", "C"])],
//!     matrix: &MemoryRows::new(rows, 3)?,
//! };
//! let cells = vec![ColumnSource::from_text("ids", ["c1", "c2"])];
//! counts::create(Draft::create(&path, false, &context)?, cells, vec![assay], &WriteOptions::default(), &context)?;
//!
//! let rna = CountStore::open(&path, &context)?.assay(None)?;
//! let second_cell = rna.read(Selection::List(&[1]), Selection::All, &context)?;
//! assert_eq!(second_cell.to_dense(3), [0.0, 0.0, 300.0]);
//! let third_gene = rna.read(Selection::All, Selection::List(&[2]), &context)?;
//! assert_eq!(third_gene.values.as_slice::<u16>(), [2, 300]);
//! # Ok::<(), cytearc_storage::Error>(())
//! ```

mod composite;
mod create;
mod extend;
mod load;
mod matrices;
mod mount;
mod part;
mod places;
mod plan;
mod prepare;
mod read;
mod schedule;
mod source;
mod sources;
mod spread;
mod store;
mod stored_rows;
mod stored_type;
mod summaries;
mod tiles;

pub use composite::{MAPS, Member, compose};
pub use create::{NewAssay, WriteOptions, create, derive};
pub use extend::{add_assay, add_columns};
pub use matrices::{Written, write_matrices};
pub use part::{Part, Placed};
pub use places::Places;
pub use plan::{MatrixPlan, MatrixRequest};
pub use prepare::{FEATURE_COLUMN_NAMES, FeatureSet, cell_column_names, feature_sets, percentage};
pub use read::Selection;
pub(crate) use read::{for_each_piece, whole_chunk};
pub use source::{MemoryRows, RowSource, Slabs};
pub use sources::{Source, forget_sources, relink, source_location};
pub use spread::{Share, answer};
pub use store::{Assay, CountStore, is_rna_kind};
pub use stored_rows::StoredRows;
pub use stored_type::narrow;

/// The attribute of an assay and of its matrices that records their layout.
pub const LAYOUT_ATTRIBUTE: &str = "cytearc:countMatrixLayout";
