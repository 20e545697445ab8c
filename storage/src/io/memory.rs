use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::{Bytes, Listing, Object, Pending, Store, Write, handle};
use crate::parallel::lock;
use crate::{Error, Result};

/// A store in memory.
#[derive(Debug, Default)]
pub struct MemoryStore {
    objects: Mutex<BTreeMap<String, Bytes>>,
}

fn prefix(folder: &str) -> String {
    if folder.is_empty() { String::new() } else { format!("{folder}/") }
}

impl Store for MemoryStore {
    fn location(&self) -> &str {
        "memory://"
    }

    fn open(&self, key: &str) -> Result<Option<Object>> {
        let bytes = lock(&self.objects).get(key).cloned();
        Ok(bytes.map(|bytes| Object { key: key.into(), len: bytes.len() as u64, handle: Arc::new(bytes) }))
    }

    fn start_reads(&self, reads: Vec<(Object, Range<u64>)>) -> Result<Pending<Vec<Bytes>>> {
        let slice = |(object, range): (Object, Range<u64>)| {
            Ok(handle::<Bytes>(self, &object, &range)?.slice(range.start as usize..range.end as usize))
        };
        let slices = reads.into_iter().map(slice).collect();
        Ok(Pending::new(|| slices))
    }

    fn start_writes(&self, writes: Vec<Write>) -> Result<Pending<()>> {
        let mut objects = lock(&self.objects);
        for Write { key, offset, bytes } in writes {
            let object = objects.entry(key).or_default();
            let (mut grown, offset) = (Vec::from(std::mem::take(object)), offset as usize);
            grown.resize(grown.len().max(offset + bytes.len()), 0);
            grown[offset..][..bytes.len()].copy_from_slice(&bytes);
            *object = grown.into();
        }
        Ok(Pending::new(|| Ok(())))
    }

    fn publish(&self, key: &str, bytes: Bytes, replace: bool) -> Result<()> {
        let mut objects = lock(&self.objects);
        if !replace && objects.contains_key(key) {
            return Err(Error::Exists { place: self.place(key) });
        }
        objects.insert(key.into(), bytes);
        Ok(())
    }

    fn flush(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn list(&self, folder: &str) -> Result<Listing> {
        let (prefix, mut listing) = (prefix(folder), Listing::default());
        for name in lock(&self.objects).range(prefix.clone()..).map_while(|(key, _)| key.strip_prefix(&prefix)) {
            match name.split_once('/') {
                None => listing.objects.push(name.into()),
                Some((folder, _)) if listing.folders.last().is_none_or(|last| last != folder) => {
                    listing.folders.push(folder.into());
                }
                Some(_) => {}
            }
        }
        listing.folders.sort();
        Ok(listing)
    }

    fn remove(&self, key: &str) -> Result<()> {
        let prefix = prefix(key);
        lock(&self.objects).retain(|other, _| other != key && !other.starts_with(&prefix));
        Ok(())
    }

    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }
}
