//! The memory of batches, which is used again once they are dropped: a fresh page costs more than filling it.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, Weak};

use cytearc_codecs::Aligned;
use memmap2::MmapMut;

use crate::parallel::lock;
use crate::{Element, Error, Result};

/// The least that is mapped, so that it can have huge pages and goes back to the system when it is freed.
const MAPPED_BYTES: usize = 256 << 10;
const HUGE_PAGE: usize = 2 << 20;

enum Memory {
    Heap(Aligned<64>),
    Mapped(MmapMut),
}

impl Memory {
    fn new(len: usize) -> Result<Self> {
        if len < MAPPED_BYTES {
            let mut memory = Aligned::with_capacity(len);
            memory.resize(len);
            return Ok(Self::Heap(memory));
        }
        let len = if len >= 8 * HUGE_PAGE { len.next_multiple_of(HUGE_PAGE) } else { len };
        let map = MmapMut::map_anon(len).map_err(|error| Error::io("allocate", format!("{len} bytes"), error))?;
        // It is only advice, so a refusal does not matter.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self::Mapped(map))
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Heap(memory) => memory,
            Self::Mapped(map) => map,
        }
    }
}

/// The values or the columns of a batch. Its memory goes back to the loader when it is dropped.
pub struct Buffer {
    memory: Memory,
    len: usize,
    pool: Weak<Pool>,
}

impl Buffer {
    /// Its bytes as elements.
    pub fn as_slice<T: Element>(&self) -> &[T] {
        bytemuck::cast_slice(self)
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory.bytes()[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Heap(memory) => &mut memory[..self.len],
            Memory::Mapped(map) => &mut map[..self.len],
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // In a forked child the lock may be held for ever.
        let Some(pool) = self.pool.upgrade().filter(|pool| pool.process == std::process::id()) else { return };
        let memory = std::mem::replace(&mut self.memory, Memory::Heap(Aligned::default()));
        let (size, mut stock) = (memory.bytes().len(), lock(&pool.stock));
        if stock.bytes > stock.limit {
            stock.bytes -= size;
        } else {
            stock.returns += 1;
            let place = (size, stock.returns);
            stock.idle.insert(place, memory);
        }
    }
}

pub(super) struct Pool {
    process: u32,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    /// By size, then by the time of return.
    idle: BTreeMap<(usize, u64), Memory>,
    returns: u64,
    /// Those idle and those in use.
    bytes: usize,
    /// Nothing is kept idle beyond this.
    limit: usize,
}

impl Pool {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { process: std::process::id(), stock: Mutex::default() })
    }

    /// The most memory that a buffer of `len` bytes takes.
    pub fn room(len: usize) -> usize {
        len + len / 4 + 64
    }

    pub fn set_limit(&self, bytes: usize) {
        lock(&self.stock).limit = bytes;
    }

    /// `len` bytes of junk.
    pub fn take(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        let mut stock = lock(&self.stock);
        let fit = stock.idle.range((len, 0)..(Self::room(len), u64::MAX)).next().map(|(&place, _)| place);
        let memory = match fit.and_then(|place| stock.idle.remove(&place)) {
            Some(memory) => memory,
            None => {
                // A little more, so that it also fits the next batch.
                let memory = Memory::new(len + len / 16)?;
                stock.bytes += memory.bytes().len();
                while stock.bytes > stock.limit
                    && let Some(((size, _), _)) = stock.idle.pop_first()
                {
                    stock.bytes -= size;
                }
                memory
            }
        };
        Ok(Buffer { memory, len, pool: Arc::downgrade(self) })
    }
}
