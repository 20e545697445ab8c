//! Zarr stores for the two big matrices of genomics: cells by genes, and variants by samples.
//!
//! This is the crate to link. Without its feature `remote` it needs no async runtime. It never prints: messages go to [`log`], and
//! progress to the [`Context`].
//!
//! | To | See |
//! |---|---|
//! | create a count store from sparse rows, read any cells or genes | [`counts`] |
//! | draw shuffled batches of cells for training | [`loader`] |
//! | write and read genotypes | [`vcz`] |
//! | stream an array as blocks of bit planes | the example below |
//! | keep and reuse results, open a run | [`results`] |
//! | give a zarrs program this I/O | [`io::ZarrsStore`] |
//! | share a pass among machines | [`cluster`] |
//! | write anything whole or not at all | [`Draft`] |
//!
//! ```
//! use cytearc_storage::codecs::{Compressor, Decoder};
//! use cytearc_storage::zarr::{Appender, ArraySpec, Attributes, ElementType, Group};
//! use cytearc_storage::{Context, DataType, Draft, Values};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("numbers.zarr");
//! let context = Context::new()?;
//! let draft = Draft::create(&path, false, &context)?;
//! let spec = ArraySpec::new(&[1000], &[400], ElementType::Number(DataType::U16));
//! let values = Values::from((0..1000).collect::<Vec<u16>>());
//! Appender::write(&draft, "values", spec, Compressor::BLOSC_LZ4, &values, Attributes::new())?;
//! draft.commit(Attributes::new())?;
//!
//! // A sum is a weighted count of the set bits of each plane.
//! let array = Group::open_path(&path, &context)?.array("values")?;
//! let (mut decoder, mut sum) = (Decoder::default(), 0);
//! for chunk in array.stream_region(&[0..1000])? {
//!     array.for_each_block(&mut decoder, &chunk?, &[0..400], |block| {
//!         for bit in 0..block.depth() {
//!             let plane = block.plane(bit).unwrap_or_default();
//!             sum += plane.iter().map(|byte| byte.count_ones()).sum::<u32>() << bit;
//!         }
//!     })?;
//! }
//! assert_eq!(sum, 499_500);
//! # Ok::<(), cytearc_storage::Error>(())
//! ```

mod access;
pub mod cluster;
pub mod collection;
mod context;
pub mod counts;
mod draft;
mod error;
pub mod io;
mod lease;
pub mod loader;
pub mod parallel;
pub mod results;
mod sparse;
pub mod spill;
mod staged;
pub mod table;
pub mod values;
pub mod vcz;
mod verify;
pub mod zarr;

pub use context::{Context, Device, Progress};
pub use cytearc_codecs as codecs;
pub use cytearc_layout::{self as layout, DataType, Policy, Profile};
pub use draft::{Draft, Invitation, Packer, Parcel};
pub use error::{Error, Result, choices};
pub use sparse::{Entries, RowSorter, SparseRows};
pub use staged::Staged;
pub use values::{Element, Numbers, Values};
pub use verify::{Absent, Verified, verify};
