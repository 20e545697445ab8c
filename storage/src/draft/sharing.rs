//! A draft that several processes write.
//!
//! Its owner holds the claim and commits. A guest writes whole shards, which depend on the input alone, so it may
//! write them again. What another task has to finish it leaves in parcels, under names that no other attempt uses.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::Draft;
use crate::io::{self, Bytes, join};
use crate::zarr::Dialect;
use crate::{Context, Error, Result};

/// The folder of parcels, which is gone before the commit.
const PARCELS: &str = ".cytearc-parcels";
/// About the size of an object of parcels, and of one read of them.
const OBJECT_BYTES: usize = 8 << 20;
const OPEN_OBJECTS: usize = 64;

/// What lets another process write to a draft.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Invitation {
    address: PathBuf,
    dialect: Dialect,
    /// An object that exists for as long as guests are welcome.
    token: u64,
}

/// Some bytes that a guest has left in the draft.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parcel {
    object: u64,
    range: Range<u64>,
    checksum: u32,
}

fn key_of(object: u64) -> String {
    join(PARCELS, &format!("{object:016x}"))
}

/// Forked workers may share the state of a generator, so the process and the time go in too.
fn unique() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}

impl Draft {
    /// Lets other processes [`join`](Self::join), if they can reach its store. The owner must call
    /// [`writer_of`](Self::writer_of) for what they will write, and [`dismiss`](Self::dismiss) when they are done.
    pub fn invite(&self) -> Result<Option<Invitation>> {
        let (Some(address), token) = (self.store.address(), unique()) else { return Ok(None) };
        self.writer_of(PARCELS)?.publish(&key_of(token), Bytes::new(), false)?;
        Ok(Some(Invitation { address, dialect: self.dialect, token }))
    }

    /// Ends all invitations, and removes the parcels.
    pub fn dismiss(&self) -> Result<()> {
        self.store.remove(PARCELS)
    }

    /// Does `work` as a guest of another process's draft, and returns once all that it wrote has been stored.
    pub fn join<T>(invitation: &Invitation, context: &Context, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let store = io::open(&invitation.address, context)?;
        if store.open(&key_of(invitation.token))?.is_none() {
            let problem = "this worker finds no unfinished store there: write to a place that all machines share";
            return Err(Error::invalid(store.location(), problem));
        }
        let (dialect, names) = (invitation.dialect, Mutex::default());
        let guest =
            Self { dialect, store, names, claim: None, lease: None, replaces: None, committed: false, is_guest: true };
        let done = work(&guest)?;
        // Files are flushed once, by the commit.
        if io::is_remote(&invitation.address) {
            guest.store.flush("")?;
        }
        Ok(done)
    }

    /// Passes the number and the bytes of each parcel to `take`, in order.
    pub fn unpack(&self, parcels: &[Parcel], mut take: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let follows = |one: &Parcel, next: &Parcel| (one.object, one.range.end) == (next.object, next.range.start);
        let (mut runs, mut taken) = (parcels.chunk_by(follows).peekable(), 0);
        while runs.peek().is_some() {
            let (mut held, mut reads, mut bytes) = (Vec::new(), Vec::new(), 0);
            while let Some(run) = runs.next_if(|_| bytes < OBJECT_BYTES as u64 && reads.len() < OPEN_OBJECTS) {
                let (key, range) = (key_of(run[0].object), run[0].range.start..run[run.len() - 1].range.end);
                let object = self.store.open(&key)?.ok_or_else(|| Error::Changed { place: self.store.place(&key) })?;
                bytes += range.end - range.start;
                reads.push((object, range));
                held.push(run);
            }
            for (run, mut bytes) in held.into_iter().zip(self.store.start_reads(reads)?.wait()?) {
                for Parcel { object, range, checksum } in run {
                    let own = bytes.split_to((range.end - range.start) as usize);
                    if crc32c::crc32c(&own) != *checksum {
                        return Err(Error::damaged(self.store.place(&key_of(*object)), "its checksum differs"));
                    }
                    take(taken, &own)?;
                    taken += 1;
                }
            }
        }
        Ok(())
    }
}

/// Gathers a guest's parcels into objects.
pub struct Packer<'a> {
    draft: &'a Draft,
    object: u64,
    bytes: Vec<u8>,
}

impl<'a> Packer<'a> {
    /// About the memory of a packer, or of [`Draft::unpack`], besides the largest parcel.
    pub const MEMORY: u64 = 2 * OBJECT_BYTES as u64;

    /// One that has no parcels yet.
    pub fn new(draft: &'a Draft) -> Self {
        Self { draft, object: unique(), bytes: Vec::new() }
    }

    /// Adds a parcel, which can be read after the next [`flush`](Self::flush).
    pub fn push(&mut self, bytes: &[u8]) -> Result<Parcel> {
        if self.bytes.len() + bytes.len() > OBJECT_BYTES {
            self.flush()?;
        }
        let start = self.bytes.len() as u64;
        self.bytes.reserve(OBJECT_BYTES.saturating_sub(self.bytes.len()));
        self.bytes.extend_from_slice(bytes);
        Ok(Parcel { object: self.object, range: start..self.bytes.len() as u64, checksum: crc32c::crc32c(bytes) })
    }

    /// Writes the parcels that it holds.
    pub fn flush(&mut self) -> Result<()> {
        let (object, bytes) = (std::mem::replace(&mut self.object, unique()), std::mem::take(&mut self.bytes));
        if bytes.is_empty() { Ok(()) } else { self.draft.store.put(&key_of(object), bytes.into()) }
    }
}
