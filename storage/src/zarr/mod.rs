//! Zarr groups and arrays: v2 and v3 are read, and v3 is written.
//!
//! zarrs parses metadata and decodes variable-length text and unusual codecs. Shards, and every codec
//! that [`cytearc_codecs`] knows, take this crate's own path.

use serde::{Deserialize, Serialize};

mod address;
mod appender;
mod array;
mod cursor;
mod metadata;
mod node;
mod region;
mod shard;
mod spec;
pub(crate) mod stamp;
mod stream;
mod text;
mod writer;

pub use address::ArrayAddress;
pub use appender::Appender;
pub use array::Array;
pub use cursor::Cursor;
pub use node::{Group, Node};
pub use region::{chunk_box, for_each_shared_run, grid_points};
pub use spec::{ArraySpec, ElementType};
pub use stamp::FORMAT_VERSION;
pub use stream::{Chunk, ChunkStream};
pub use text::text_bytes;
pub use writer::ArrayWriter;

/// The flavour of Zarr in which a store is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub enum Dialect {
    /// Zarr v3.
    #[default]
    V3,
    /// Zarr v3 with an identity transpose before the sharding codec. zarr-python then takes each shard for
    /// a chunk, without which vcztools mixes up the two and prints wrong records.
    V3WholeShards,
    /// Zarr v2, for readers that know no other. It has no shards, and no checksums that they could all read.
    V2,
}

/// The attributes of a group or an array.
pub type Attributes = serde_json::Map<String, serde_json::Value>;

/// The name of a Zarr v3 node's metadata.
pub(crate) const METADATA: &str = "zarr.json";

/// The attribute in which Zarr v2 keeps an array's dimension names.
const DIMENSIONS: &str = "_ARRAY_DIMENSIONS";

/// The fields of a `json!({..})` object.
pub fn attributes(object: serde_json::Value) -> Attributes {
    match object {
        serde_json::Value::Object(fields) => fields,
        _ => Attributes::new(),
    }
}
