use std::sync::Arc;

use zarrs_storage::byte_range::{ByteRange, ByteRangeIterator, InvalidByteRangeError};
use zarrs_storage::{ListableStorageTraits, ReadableStorageTraits, WritableStorageTraits, store_set_partial_many};
use zarrs_storage::{MaybeBytesIterator, OffsetBytesIterator, StorageError};
use zarrs_storage::{StoreKey, StoreKeys, StoreKeysPrefixes, StorePrefix};

use super::{Bytes, Store, join};
use crate::Error;

/// Any [`Store`] as a back end for zarrs. The ranges of one request go out as one batch, and each
/// object is written whole or not at all.
///
/// ```
/// use std::sync::Arc;
/// use cytearc_storage::io::{IoMode, LocalStore, ZarrsStore};
/// use zarrs::array::{ArrayBuilder, data_type};
///
/// # let folder = tempfile::tempdir()?;
/// let store = Arc::new(ZarrsStore(Arc::new(LocalStore::new(&folder, IoMode::Uring)?)));
/// let array = ArrayBuilder::new(vec![4], vec![2], data_type::uint16(), 0u16).build(store, "/values")?;
/// array.store_array_subset(&array.subset_all(), &[1u16, 2, 3, 4])?;
/// assert_eq!(array.retrieve_array_subset::<Vec<u16>>(&[1..3])?, [2, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct ZarrsStore(pub Arc<dyn Store>);

impl From<Error> for StorageError {
    fn from(error: Error) -> Self {
        Self::Other(error.to_string())
    }
}

fn folder(prefix: &StorePrefix) -> &str {
    prefix.as_str().trim_end_matches('/')
}

impl ReadableStorageTraits for ZarrsStore {
    fn get_partial_many<'a>(
        &'a self,
        key: &StoreKey,
        ranges: ByteRangeIterator<'a>,
    ) -> Result<MaybeBytesIterator<'a>, StorageError> {
        let Some(object) = self.0.open(key.as_str())? else { return Ok(None) };
        let resolve = |range: ByteRange| {
            let (start, end) = match range {
                ByteRange::FromStart(start, len) => {
                    (Some(start), len.map_or(Some(object.len), |len| start.checked_add(len)))
                }
                ByteRange::Suffix(len) => (object.len.checked_sub(len), Some(object.len)),
            };
            let within = start.zip(end).filter(|&(start, end)| start <= end && end <= object.len);
            within.map(|(start, end)| (object.clone(), start..end)).ok_or(InvalidByteRangeError::new(range, object.len))
        };
        let parts = self.0.start_reads(ranges.map(resolve).collect::<Result<_, _>>()?)?.wait()?;
        Ok(Some(Box::new(parts.into_iter().map(Ok))))
    }

    fn size_key(&self, key: &StoreKey) -> Result<Option<u64>, StorageError> {
        Ok(self.0.open(key.as_str())?.map(|object| object.len))
    }

    fn supports_get_partial(&self) -> bool {
        true
    }
}

impl WritableStorageTraits for ZarrsStore {
    fn set(&self, key: &StoreKey, value: Bytes) -> Result<(), StorageError> {
        Ok(self.0.publish(key.as_str(), value, true)?)
    }

    fn set_partial_many(&self, key: &StoreKey, parts: OffsetBytesIterator) -> Result<(), StorageError> {
        store_set_partial_many(self, key, parts)
    }

    fn erase(&self, key: &StoreKey) -> Result<(), StorageError> {
        Ok(self.0.open(key.as_str())?.map_or(Ok(()), |_| self.0.remove(key.as_str()))?)
    }

    fn erase_prefix(&self, prefix: &StorePrefix) -> Result<(), StorageError> {
        Ok(self.0.remove(folder(prefix))?)
    }

    fn supports_set_partial(&self) -> bool {
        false
    }
}

impl ListableStorageTraits for ZarrsStore {
    fn list(&self) -> Result<StoreKeys, StorageError> {
        self.list_prefix(&StorePrefix::root())
    }

    fn list_prefix(&self, prefix: &StorePrefix) -> Result<StoreKeys, StorageError> {
        let mut keys = Vec::new();
        self.0.walk(folder(prefix), &mut |key| {
            keys.push(key);
            Ok(())
        })?;
        keys.sort();
        Ok(keys.into_iter().map(StoreKey::new).collect::<Result<_, _>>()?)
    }

    fn list_dir(&self, prefix: &StorePrefix) -> Result<StoreKeysPrefixes, StorageError> {
        let listing = self.0.list(folder(prefix))?;
        let keys = listing.objects.iter().map(|name| StoreKey::new(join(prefix.as_str(), name)));
        let mut prefixes = Vec::new();
        for name in listing.folders.iter().map(|name| join(prefix.as_str(), name)) {
            // To zarrs, a folder exists only while it holds something.
            if self.0.list(&name)? != super::Listing::default() {
                prefixes.push(StorePrefix::new(name + "/")?);
            }
        }
        Ok(StoreKeysPrefixes::new(keys.collect::<Result<_, _>>()?, prefixes))
    }

    fn size_prefix(&self, prefix: &StorePrefix) -> Result<u64, StorageError> {
        Ok(self.0.size(folder(prefix))?)
    }
}
