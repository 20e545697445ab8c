//! Blocks of bytes in one file of a fixed size.
//!
//! The file is a row of sets. Each has a page of entries, then a slot for each entry, and a block's name picks its
//! set. Nothing is locked: a block is served only if its checksum, which covers its name, matches. So whatever
//! another process, a crash or a bad disk does to the file, the worst is that a block is fetched again.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use bytemuck::{Pod, Zeroable};

pub(super) const BLOCK_BYTES: u64 = 128 << 10;
const PAGE: u64 = 4096;
const WAYS: usize = 16;

/// The hashes of which block of which object it is, and of the object's version.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Name {
    pub block: [u8; 16],
    pub version: [u8; 16],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    name: Name,
    /// When it was last used, or 0 if the slot is free.
    used: u64,
    len: u32,
    checksum: u32,
}

pub(super) struct Slots {
    file: File,
    sets: u64,
    ways: usize,
}

fn checksum(name: &Name, bytes: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(bytemuck::bytes_of(name)), bytes)
}

impl Slots {
    /// The least size that holds anything.
    pub const LEAST_BYTES: u64 = PAGE + BLOCK_BYTES;

    /// Uses up to `bytes` of the file, and cuts off what an earlier user left beyond them.
    pub fn new(file: File, bytes: u64) -> std::io::Result<Self> {
        let ways = (((bytes - PAGE) / BLOCK_BYTES) as usize).min(WAYS);
        if file.metadata()?.len() > bytes {
            file.set_len(bytes)?;
        }
        Ok(Self { file, sets: bytes / (PAGE + ways as u64 * BLOCK_BYTES), ways })
    }

    /// Where a block's set starts, and its entries.
    fn set_of(&self, block: &[u8; 16]) -> (u64, Vec<Entry>) {
        let number = (u128::from_le_bytes(*block) % u128::from(self.sets)) as u64;
        let (start, mut entries) = (number * (PAGE + self.ways as u64 * BLOCK_BYTES), vec![Entry::zeroed(); self.ways]);
        // What lies past the end of the file is free.
        let _ = self.file.read_at(bytemuck::cast_slice_mut(&mut entries), start);
        (start, entries)
    }

    fn note_use(&self, start: u64, way: usize, entry: Entry) -> std::io::Result<()> {
        let used = SystemTime::UNIX_EPOCH.elapsed().map_or(1, |time| time.as_nanos() as u64);
        self.file.write_all_at(bytemuck::bytes_of(&Entry { used, ..entry }), start + (way * size_of::<Entry>()) as u64)
    }

    /// Whether it seems to have this block, of any version.
    pub fn has(&self, block: &[u8; 16]) -> bool {
        self.set_of(block).1.iter().any(|entry| entry.name.block == *block)
    }

    /// Fills `bytes` with a block of that length, if it has one.
    pub fn get(&self, name: &Name, bytes: &mut [u8]) -> bool {
        let (start, entries) = self.set_of(&name.block);
        let Some(way) = entries.iter().position(|entry| entry.name == *name && entry.len as usize == bytes.len())
        else {
            return false;
        };
        let is_sound = self.file.read_exact_at(bytes, start + PAGE + way as u64 * BLOCK_BYTES).is_ok()
            && checksum(name, bytes) == entries[way].checksum;
        if is_sound {
            let _ = self.note_use(start, way, entries[way]);
        }
        is_sound
    }

    /// Keeps a block in place of another version of it, or of the one in its set that was used longest ago.
    pub fn put(&self, name: &Name, bytes: &[u8]) -> std::io::Result<()> {
        let (start, entries) = self.set_of(&name.block);
        let way = (0..self.ways).min_by_key(|&way| (entries[way].name.block != name.block, entries[way].used));
        let way = way.expect("a set has a slot");
        // The entry goes first, so that another writer picks another slot.
        let entry = Entry { name: *name, used: 0, len: bytes.len() as u32, checksum: checksum(name, bytes) };
        self.note_use(start, way, entry)?;
        self.file.write_all_at(bytes, start + PAGE + way as u64 * BLOCK_BYTES)
    }
}
