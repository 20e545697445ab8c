//! The arithmetic of a store: chunk and shard geometry, profiles, the memory budget and fingerprints.
//! This crate knows nothing of files.

mod data_type;
pub mod fingerprint;
mod geometry;
mod policy;
mod profile;
mod resources;
mod size;
mod watch;

pub use data_type::DataType;
pub use geometry::CountLayout;
pub use policy::Policy;
pub use profile::Profile;
pub use resources::{OverBudget, Resources, detected_memory};
pub use size::{ByteSize, parse_count, parse_memory};
pub use watch::{release_freed_memory, share_one_heap, with_peak_memory};

/// A setting that cannot be used. The message says what would do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingError(pub String);

/// The value of an environment variable, read by `parse`. An empty one counts as unset.
pub fn from_environment<T>(
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, SettingError>,
) -> Result<Option<T>, SettingError> {
    let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else { return Ok(None) };
    parse(&text.to_string_lossy()).map(Some).map_err(|error| SettingError(format!("{name}: {error}")))
}
