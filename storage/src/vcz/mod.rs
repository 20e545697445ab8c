//! VCF Zarr: variants by samples, as bio2zarr writes it and vcztools reads it.
//!
//! ```
//! use cytearc_storage::vcz::{Contig, Header, Variants, Vcz, VczWriter};
//! use cytearc_storage::{Context, Draft};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("calls.vcz");
//! let context = Context::new()?;
//! let header = Header::new(vec!["a".into(), "b".into()], vec![Contig { name: "chr1".into(), length: Some(1000) }]);
//! let mut writer = VczWriter::new(Draft::create(&path, false, &context)?, header)?;
//! writer.push(&Variants {
//!     contig: 0,
//!     positions: &[100, 250],
//!     alleles: &[&["A", "T"], &["G", "C"]],
//!     genotypes: &[0, 1, 1, 1, /* the second variant */ 0, 0, -1, 1],
//!     phased: true,
//! })?;
//! writer.finish()?;
//!
//! let vcz = Vcz::open(&path, &context)?;
//! assert_eq!(vcz.read_genotypes(1..2, 0..2)?, [0, 0, -1, 1]);
//! # Ok::<(), cytearc_storage::Error>(())
//! ```

mod carriers;
mod index;
mod layout;
mod region_index;
mod store;
mod writer;

pub use carriers::{CarrierIndex, Container};
pub use index::{Region, Span, VariantIndex};
pub use layout::{Axis, Layout};
pub use region_index::RegionIndex;
pub use store::{Contig, Population, Vcz};
pub use writer::{Header, Variants, VczWriter};
