//! The claim on a place in an object store, which has no locks.
//!
//! The claim is an object that is created, and then renewed every few seconds, by conditional writes. One that
//! stays the same for its whole time-out is a dead writer's. It lists what has been written, as a local claim does.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::draft::{CLAIM, ROOT_DOCUMENTS, occupied};
use crate::io::{Bytes, Extent, Listing, StorageOptions, Store, holds_objects};
use crate::parallel::lock;
use crate::{Context, Error, Result};

pub(crate) const TIMEOUT_OPTION: &str = "claim_timeout";
const TIMEOUT: Duration = Duration::from_secs(30);
/// The renewals in one time-out.
const RENEWALS: u32 = 6;

/// How long a claim at `place` holds without being renewed.
pub(crate) fn timeout(options: &StorageOptions, place: &str) -> Result<Duration> {
    Ok(options.seconds(TIMEOUT_OPTION, place)?.unwrap_or(TIMEOUT))
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// Tells this text from any other, of this writer or of another.
    nonce: u64,
    timeout_ms: u64,
    machine: Option<String>,
    process: i32,
    names: BTreeSet<String>,
}

/// Names the set of processes whose ids mean the same as this one's, where the system can tell.
fn machine() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = std::fs::read_link("/proc/self/ns/pid").ok()?;
    Some(blake2b_simd::blake2b(format!("{boot}{}", namespace.display()).as_bytes()).to_hex()[..16].into())
}

struct Held {
    store: Arc<dyn Store>,
    /// The record, and its text in the store.
    state: Mutex<(Record, Bytes)>,
}

impl Held {
    /// Writes the claim again, with one more name.
    fn renew(&self, name: Option<&str>) -> Result<()> {
        let (record, stored) = &mut *lock(&self.state);
        record.names.extend(name.map(String::from));
        record.nonce = record.nonce.wrapping_add(1);
        let text = text_of(record);
        let lost = || Error::invalid(self.store.location(), "another writer has taken it over: choose another name");
        match self.store.publish_over(CLAIM, stored, text.clone()) {
            Ok(()) => *stored = text,
            Err(Error::Changed { .. }) => return Err(lost()),
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn text_of(record: &Record) -> Bytes {
    serde_json::json!(record).to_string().into()
}

/// Dropping it removes what it lists, unless that is to be kept, and then the claim.
pub(crate) struct Lease {
    held: Arc<Held>,
    heartbeat: Option<(Sender<()>, JoinHandle<()>)>,
    process: u32,
    pub keep: bool,
}

impl Lease {
    /// Claims an empty place, or one that a dead writer left.
    pub fn take(store: Arc<dyn Store>, context: &Context) -> Result<Self> {
        let place = store.location().to_owned();
        store.expect(CLAIM, Extent::All);
        let dead = dead_claim(&*store, &store.list("")?)?;
        let left = dead.as_ref().map(|(record, _)| record.names.clone()).unwrap_or_default();
        let mut lease = Self::start(store.clone(), left.clone(), dead.map(|dead| dead.1), context)?;

        // Another writer may have finished since the listing.
        let mut listing = store.list("")?;
        refuse_store(&listing, &place)?;
        lease.keep = false;
        if !left.is_empty() {
            log::info!("removing what an earlier writer left in {place}");
            left.iter().try_for_each(|name| store.remove(name))?;
            listing = store.list("")?;
        }
        if holds_more_than_claim(&*store, &listing)? { Err(occupied(&place)) } else { Ok(lease) }
    }

    /// Writes a claim that lists `names`, in place of the one whose text is `old`, and keeps it alive.
    fn start(store: Arc<dyn Store>, names: BTreeSet<String>, old: Option<Bytes>, context: &Context) -> Result<Self> {
        let (place, process) = (store.location().to_owned(), std::process::id());
        let timeout = timeout(&context.storage_options, &place)?;
        // The generator's state may be a copy of a parent's.
        let (nonce, timeout_ms) = (fastrand::u64(..) ^ u64::from(process) << 32, timeout.as_millis() as u64);
        let record = Record { nonce, timeout_ms, machine: machine(), process: process as i32, names };
        let text = text_of(&record);
        let claimed = match old {
            Some(old) => store.publish_over(CLAIM, &old, text.clone()),
            None => store.publish(CLAIM, text.clone(), false),
        };
        match claimed {
            Err(Error::Exists { .. } | Error::Changed { .. }) => return Err(Error::Busy { place }),
            claimed => claimed?,
        }
        let held = Arc::new(Held { store, state: Mutex::new((record, text)) });
        let mut lease = Self { held: held.clone(), heartbeat: None, process, keep: true };
        let (stop, stopped) = mpsc::channel();
        let beat = move || {
            while stopped.recv_timeout(timeout / RENEWALS) == Err(RecvTimeoutError::Timeout) {
                // The writer meets the error at its next write.
                let _ = held.renew(None);
            }
        };
        let thread = std::thread::Builder::new().spawn(beat).map_err(|error| Error::io("claim", &place, error))?;
        lease.heartbeat = Some((stop, thread));
        Ok(lease)
    }

    /// Removes all that is at a place that no live writer holds. If that is cut short, the next writer goes on with it.
    pub fn empty(store: Arc<dyn Store>, context: &Context) -> Result<()> {
        let (Listing { objects, folders }, old) = (store.list("")?, store.get(CLAIM)?);
        let names = objects.into_iter().chain(folders).filter(|name| name != CLAIM).collect();
        Self::start(store, names, old, context)?.clear()
    }

    /// Removes what it lists, starting with what makes it a store.
    fn clear(&self) -> Result<()> {
        self.held.renew(None)?;
        let mut names = Vec::from_iter(lock(&self.held.state).0.names.clone());
        names.sort_by_key(|name| !ROOT_DOCUMENTS.contains(&&name[..]));
        names.iter().try_for_each(|name| self.held.store.remove(name))
    }

    /// Lists a name at the root before anything is written there. It fails if the claim has been lost.
    pub fn note(&self, name: &str) -> Result<()> {
        self.held.renew(Some(name))
    }

    /// Whether a live writer holds the place.
    pub fn is_held(store: &dyn Store) -> Result<bool> {
        store.forget(CLAIM);
        store.get(CLAIM)?.map_or(Ok(false), |text| is_alive(store, &text))
    }
}

fn refuse_store(listing: &Listing, place: &str) -> Result<()> {
    match listing.objects.iter().any(|name| ROOT_DOCUMENTS.contains(&&name[..])) {
        true => Err(Error::Exists { place: place.into() }),
        false => Ok(()),
    }
}

fn holds_more_than_claim(store: &dyn Store, listing: &Listing) -> Result<bool> {
    let has_objects = listing.objects.iter().any(|name| name != CLAIM);
    listing.folders.iter().try_fold(has_objects, |holds, name| Ok(holds || holds_objects(store, name)?))
}

/// The claim that a dead writer left, if the place may be claimed at all.
fn dead_claim(store: &dyn Store, listing: &Listing) -> Result<Option<(Record, Bytes)>> {
    refuse_store(listing, store.location())?;
    match store.get(CLAIM)? {
        None if !listing.is_unfinished() && holds_more_than_claim(store, listing)? => Err(occupied(store.location())),
        None => Ok(None),
        Some(text) if is_alive(store, &text)? => Err(Error::Busy { place: store.location().into() }),
        Some(text) => Ok(Some((serde_json::from_slice(&text).unwrap_or_default(), text))),
    }
}

/// Watches the claim, unless its writer was on this machine and has ended. No clocks are compared.
fn is_alive(store: &dyn Store, text: &Bytes) -> Result<bool> {
    let record: Record = serde_json::from_slice(text).unwrap_or_default();
    let is_gone = Pid::from_raw(record.process.max(0)).is_some_and(|id| test_kill_process(id) == Err(Errno::SRCH));
    if is_gone && record.machine.is_some() && record.machine == machine() {
        return Ok(false);
    }
    let (started, timeout) = (Instant::now(), Duration::from_millis(record.timeout_ms));
    log::info!("{} is claimed: waiting up to {timeout:?} to see whether its writer lives", store.location());
    // A little longer, for a write that was on its way when the claim lapsed.
    while started.elapsed() < timeout + timeout / RENEWALS {
        std::thread::sleep(timeout / RENEWALS / 4);
        store.forget(CLAIM);
        if store.get(CLAIM)?.as_ref() != Some(text) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A forked child has a copy, but neither the thread nor the claim.
        if self.process != std::process::id() {
            return std::mem::forget(self.heartbeat.take());
        }
        let is_done = self.keep || self.clear().is_ok();
        if let Some((stop, thread)) = self.heartbeat.take() {
            drop(stop);
            let _ = thread.join();
        }
        // If anything cannot be removed the claim stays, so that the next writer tries again.
        if is_done {
            let _ = self.held.store.remove(CLAIM);
        }
    }
}
