use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Array, Node};
use crate::{Context, Error, Result};

/// What lets another process open the same array.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayAddress {
    /// The root of its store.
    pub store: PathBuf,
    pub(super) path: String,
    /// The crc32c of its metadata.
    pub(super) checksum: u32,
    pub(super) every_object_is_stored: bool,
}

impl ArrayAddress {
    /// Opens the array, which must still be as it was.
    pub fn open(&self, context: &Context) -> Result<Array> {
        let store = crate::io::open(&self.store, context)?;
        match Node::open(&store, &self.path)? {
            Some(Node::Array(array)) if array.address().is_some_and(|found| found.checksum == self.checksum) => {
                Ok(if self.every_object_is_stored { array.requiring_every_shard() } else { *array })
            }
            _ => Err(Error::Changed { place: store.place(&self.path) }),
        }
    }
}
