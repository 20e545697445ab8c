//! An external sort of records whose positions are known: one for each of a range.
//!
//! Records are appended to the bucket of their position, in blocks that spill once memory is full. Buckets are
//! then loaded in turn. One that is too large for that is sorted in the same way first.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cytearc_storage::Result;
use cytearc_storage::parallel::Workers;
use cytearc_storage::spill::{Buckets, Spool};

/// A record's position and length come before it.
const HEADER: usize = 8;
const BLOCK_BYTES: u64 = 256 << 10;
/// Blocks grow so that there are no more than about this many, whose places take the memory below.
const MOST_BLOCKS: u64 = 1 << 16;
const PLACE_BYTES: u64 = 128;
const MOST_BUCKETS: u64 = 4096;
/// Small buckets are loaded together, up to this size.
const BATCH_BYTES: u64 = 32 << 20;

/// What takes records in order, some at a time, with the position of the first.
pub(super) type Visit<'a> = &'a mut dyn FnMut(usize, &[&[u8]]) -> Result<()>;

pub(super) struct Sorter<'a> {
    spool: &'a Spool,
    positions: Range<usize>,
    /// The positions in a bucket.
    width: usize,
    block_bytes: usize,
    buckets: Vec<Mutex<Bucket>>,
}

#[derive(Default)]
struct Bucket {
    open: Vec<u8>,
    full: Vec<Buckets<u8>>,
    bytes: u64,
}

impl<'a> Sorter<'a> {
    /// The memory that the places of about `bytes` of records take.
    pub fn index_bytes(bytes: u64) -> u64 {
        2 * PLACE_BYTES * (bytes / BLOCK_BYTES).min(MOST_BLOCKS)
    }

    /// A sorter of about `bytes` of records, whose unfinished blocks take up to `room`.
    pub fn new(spool: &'a Spool, positions: Range<usize>, bytes: u64, room: u64) -> Self {
        let block = (bytes / MOST_BLOCKS).max(BLOCK_BYTES).min(room / 16).max(1);
        let buckets = (room / block).min(bytes / block + 1).clamp(2, MOST_BUCKETS) as usize;
        let width = positions.len().div_ceil(buckets).max(1);
        let buckets = (0..positions.len().div_ceil(width)).map(|_| Mutex::default()).collect();
        Self { spool, positions, width, block_bytes: block as usize, buckets }
    }

    /// Adds the record at `position`, which is these `parts` joined. Any thread may.
    pub fn push(&self, position: u32, parts: &[&[u8]]) -> Result<()> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let shared = &self.buckets[(position as usize - self.positions.start) / self.width];
        let mut bucket = lock(shared);
        let is_full = bucket.open.len() + HEADER + len > bucket.open.capacity();
        let full = is_full
            .then(|| std::mem::replace(&mut bucket.open, Vec::with_capacity(self.block_bytes.max(HEADER + len))));
        bucket.open.extend_from_slice(bytemuck::bytes_of(&[position, len as u32]));
        parts.iter().for_each(|part| bucket.open.extend_from_slice(part));
        bucket.bytes += (HEADER + len) as u64;
        // A record that is larger than a block must not wait in memory.
        let large = (HEADER + len > self.block_bytes).then(|| std::mem::take(&mut bucket.open));
        drop(bucket);
        full.into_iter().chain(large).try_for_each(|block| self.keep(shared, block))
    }

    fn keep(&self, bucket: &Mutex<Bucket>, mut block: Vec<u8>) -> Result<()> {
        if block.len() < block.capacity() / 16 * 15 {
            block.shrink_to_fit();
        }
        if !block.is_empty() {
            let kept = self.spool.keep(vec![0, block.len() as u32], block)?;
            lock(bucket).full.push(kept);
        }
        Ok(())
    }

    /// Hands over all the records in order, holding up to `room` of them at a time, or one if it is larger.
    pub fn drain(self, room: u64, threads: usize, visit: Visit) -> Result<()> {
        for bucket in &self.buckets {
            let block = std::mem::take(&mut lock(bucket).open);
            self.keep(bucket, block)?;
        }
        let (mut batch, mut buffers) = (Batch::at(self.positions.start), Vec::new());
        for (bucket, first) in self.buckets.iter().zip(self.positions.clone().step_by(self.width)) {
            let (bucket, end) = (std::mem::take(&mut *lock(bucket)), self.positions.end.min(first + self.width));
            // Buffers keep a whole block's room, and the readers of records hold a few numbers for each.
            let spare = bucket.full.len() * self.block_bytes;
            let bytes = bucket.bytes.max(spare as u64) + 32 * (end - first) as u64;
            if batch.bytes + bytes > room.min(BATCH_BYTES) {
                std::mem::replace(&mut batch, Batch::at(first)).visit(&mut buffers, threads, visit)?;
            }
            if bytes <= room || end - first == 1 {
                (batch.positions.end, batch.bytes) = (end, batch.bytes + bytes);
                batch.blocks.extend(bucket.full);
                continue;
            }
            (batch, buffers) = (Batch::at(end), Vec::new());
            let (inner, mut buffer) = (Sorter::new(self.spool, first..end, bytes, room), Vec::new());
            for block in bucket.full {
                block.load(0..1, &mut buffer)?;
                records(block.get(0, &(0..1), &buffer)).try_for_each(|(at, record)| inner.push(at, &[record]))?;
            }
            inner.drain(room, threads, visit)?;
        }
        batch.visit(&mut buffers, threads, visit)
    }
}

fn lock(bucket: &Mutex<Bucket>) -> MutexGuard<'_, Bucket> {
    bucket.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The blocks of neighbouring buckets.
struct Batch {
    positions: Range<usize>,
    blocks: Vec<Buckets<u8>>,
    bytes: u64,
}

impl Batch {
    fn at(first: usize) -> Self {
        Self { positions: first..first, blocks: Vec::new(), bytes: 0 }
    }

    fn visit(self, buffers: &mut Vec<Vec<u8>>, threads: usize, visit: Visit) -> Result<()> {
        if self.positions.is_empty() {
            return Ok(());
        }
        buffers.resize(self.blocks.len(), Vec::new());
        let loads = self.blocks.iter().zip(buffers.iter_mut());
        Workers::new(threads).map(loads, |(), (block, buffer)| block.load(0..1, buffer), |()| Ok(()))?;
        let mut sorted: Vec<&[u8]> = vec![&[]; self.positions.len()];
        for (block, buffer) in self.blocks.iter().zip(&*buffers) {
            records(block.get(0, &(0..1), buffer))
                .for_each(|(at, record)| sorted[at as usize - self.positions.start] = record);
        }
        visit(self.positions.start, &sorted)
    }
}

/// The position and the bytes of each record in a block.
fn records(mut block: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let [position, len]: [u32; 2] = bytemuck::pod_read_unaligned(block.split_off(..HEADER)?);
        Some((position, block.split_off(..len as usize)?))
    })
}

#[cfg(test)]
mod tests {
    use cytearc_layout::Resources;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn records_come_in_order_within_any_room(
            lengths in prop::collection::vec(prop_oneof![9 => 0..40usize, 1 => 0..3000usize], 1..400),
            room in 16..20_000u64,
            estimate in 0..100_000u64,
            seed: u64,
        ) {
            let record = |at: usize| (0..lengths[at]).map(|byte| (at + 7 * byte) as u8).collect::<Vec<_>>();
            let mut order: Vec<_> = (0..lengths.len()).collect();
            fastrand::Rng::with_seed(seed).shuffle(&mut order);
            let spool = Spool::new(u64::MAX / 2, 0, &Resources::resolve(Some("1G"), Some(1)).unwrap()).unwrap();
            let sorter = Sorter::new(&spool, 0..lengths.len(), estimate, room);
            order.into_iter().for_each(|at| sorter.push(at as u32, &[&record(at)]).unwrap());
            let mut found = Vec::new();
            sorter.drain(room, 1, &mut |first, records| {
                assert_eq!(first, found.len());
                assert!(records.len() == 1 || records.concat().len() as u64 <= room);
                found.extend(records.iter().map(|record| record.to_vec()));
                Ok(())
            }).unwrap();
            prop_assert_eq!(found, (0..lengths.len()).map(record).collect::<Vec<_>>());
        }
    }
}
