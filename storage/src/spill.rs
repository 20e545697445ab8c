//! Items grouped into buckets, held in memory while they fit and in a temporary file when they do not.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use cytearc_layout::{ByteSize, Resources};

use crate::parallel::lock;
use crate::{Error, Result};

/// The keeper of one step's buckets.
pub struct Spool {
    allowance: u64,
    resident: Arc<AtomicU64>,
    folder: PathBuf,
    /// A file is left at this size, so that its space is freed once its buckets are dropped.
    file_bytes: u64,
    current: Mutex<Option<(Arc<File>, u64)>>,
}

impl Spool {
    /// A spool that keeps up to `allowance` bytes in memory, for a step that holds at most `peak` at once.
    /// It refuses now if the rest cannot be spilled. With a `peak` of 0 for unknown, it checks as it goes.
    pub fn new(allowance: u64, peak: u64, resources: &Resources) -> Result<Self> {
        let folder = resources.tmp_dir.clone();
        if peak > allowance {
            check_room(&folder, peak - allowance)?;
        }
        let file_bytes = if peak == 0 { 4 << 30 } else { (peak / 32).max(64 << 20) };
        Ok(Self { allowance, resident: Arc::default(), folder, file_bytes, current: Mutex::default() })
    }

    /// The bytes that it holds in memory.
    pub fn resident(&self) -> u64 {
        self.resident.load(Ordering::Relaxed)
    }

    /// Takes items that are sorted by bucket, where bucket `b` is `items[offsets[b]..offsets[b + 1]]`.
    pub fn keep<T: Pod>(&self, offsets: Vec<u32>, items: Vec<T>) -> Result<Buckets<T>> {
        let bytes = size_of_val(&items[..]) as u64;
        let fits = |held: u64| Some(held + bytes).filter(|&held| held <= self.allowance);
        if self.resident.fetch_update(Ordering::Relaxed, Ordering::Relaxed, fits).is_ok() {
            return Ok(Buckets { offsets, home: Home::Memory { items, resident: self.resident.clone() } });
        }
        let failed = |error| Error::io("spill to", self.folder.display(), error);
        let mut current = lock(&self.current);
        let (file, start) = match current.take().filter(|(_, len)| *len < self.file_bytes) {
            Some(open) => open,
            None => {
                check_room(&self.folder, bytes)?;
                (Arc::new(tempfile::tempfile_in(&self.folder).map_err(failed)?), 0)
            }
        };
        *current = Some((file.clone(), start + bytes));
        drop(current);
        file.write_all_at(bytemuck::cast_slice(&items), start).map_err(failed)?;
        Ok(Buckets { offsets, home: Home::Disk { file, start } })
    }
}

/// The folder for spills or, if that is in memory, the system's temporary folder on disk.
pub fn disk_folder(resources: &Resources) -> PathBuf {
    let on_disk = std::path::Path::new("/var/tmp");
    let is_better = is_in_memory(&resources.tmp_dir) && on_disk.is_dir() && !is_in_memory(on_disk);
    if is_better { on_disk.into() } else { resources.tmp_dir.clone() }
}

fn check_room(folder: &std::path::Path, bytes: u64) -> Result<()> {
    let space = rustix::fs::statvfs(folder).map_err(|errno| Error::io("spill to", folder.display(), errno))?;
    let (spill, free) = (ByteSize(bytes), ByteSize(space.f_bavail.saturating_mul(space.f_frsize)));
    let why = match is_in_memory(folder) {
        true => "it is a tmpfs, which counts as memory".into(),
        false if free.0 < bytes => format!("only {free} is free"),
        false => {
            log::debug!("spilling to {}", folder.display());
            return Ok(());
        }
    };
    Err(Error::invalid(
        folder.display(),
        format!("{spill} must be spilled here, but {why}: raise --mem-budget, or pass another --tmp-dir"),
    ))
}

#[cfg(target_os = "linux")]
fn is_in_memory(folder: &std::path::Path) -> bool {
    const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
    rustix::fs::statfs(folder).is_ok_and(|system| system.f_type == TMPFS_MAGIC)
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_: &std::path::Path) -> bool {
    false
}

/// Items grouped into buckets, wherever their [`Spool`] put them.
pub struct Buckets<T> {
    offsets: Vec<u32>,
    home: Home<T>,
}

enum Home<T> {
    Memory { items: Vec<T>, resident: Arc<AtomicU64> },
    Disk { file: Arc<File>, start: u64 },
}

impl<T: Pod> Buckets<T> {
    fn span(&self, buckets: Range<usize>) -> Range<usize> {
        self.offsets[buckets.start] as usize..self.offsets[buckets.end] as usize
    }

    /// Makes these buckets ready for [`get`](Self::get), by reading them into `buffer` if they were spilled.
    pub fn load(&self, buckets: Range<usize>, buffer: &mut Vec<T>) -> Result<()> {
        let (Home::Disk { file, start }, span) = (&self.home, self.span(buckets)) else { return Ok(()) };
        buffer.resize(span.len(), T::zeroed());
        file.read_exact_at(bytemuck::cast_slice_mut(buffer), start + (span.start * size_of::<T>()) as u64)
            .map_err(|error| Error::io("read", "a spill file", error))
    }

    /// Its offsets and all its items, which are read into `buffer` if they were spilled.
    pub fn all<'a>(&'a self, buffer: &'a mut Vec<T>) -> Result<(&'a [u32], &'a [T])> {
        self.load(0..self.offsets.len() - 1, buffer)?;
        Ok((&self.offsets, if let Home::Memory { items, .. } = &self.home { items } else { buffer }))
    }

    /// The items of one of the buckets that were `loaded` with `buffer`.
    pub fn get<'a>(&'a self, bucket: usize, loaded: &Range<usize>, buffer: &'a [T]) -> &'a [T] {
        let span = self.span(bucket..bucket + 1);
        match &self.home {
            Home::Memory { items, .. } => &items[span],
            Home::Disk { .. } => &buffer[span.start - self.offsets[loaded.start] as usize..][..span.len()],
        }
    }
}

impl<T> Drop for Buckets<T> {
    fn drop(&mut self) {
        if let Home::Memory { items, resident } = &self.home {
            resident.fetch_sub(size_of_val(&items[..]) as u64, Ordering::Relaxed);
        }
    }
}

/// Turns the size of each bucket into its start, and appends the total.
pub fn sizes_to_offsets(sizes: &[u32]) -> Vec<u32> {
    let ends = sizes.iter().scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    std::iter::once(0).chain(ends).collect()
}
