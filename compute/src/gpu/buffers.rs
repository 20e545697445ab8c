//! Plain buffers on the card, for programs that work on arrays in memory and not on stored chunks.

use std::ops::Range;

use bytemuck::Pod;
use cytearc_storage::Result;
use cytearc_storage::layout::ByteSize;

use super::cuda::Lane;
use super::{Gpu, Program, failure};

const ALIGN: usize = 256;

/// One allocation on the card that is handed out in parts. Copies pass through a small pinned buffer.
pub(super) struct Buffers {
    lane: Lane,
    used: usize,
}

/// A part of [`Buffers`].
#[derive(Clone)]
pub(super) struct Buffer(Range<usize>);

impl Buffers {
    /// The pinned memory, which counts against the budget.
    pub const PINNED: usize = 4 << 20;

    /// The bytes that buffers may have in all. The rest is left for the driver and for other programs.
    pub fn room(gpu: &Gpu) -> Result<usize> {
        Ok((gpu.free_memory()? / 5 * 4).saturating_sub(Self::PINNED))
    }

    /// Buffers of these sizes in bytes, which hold junk.
    pub fn new<const N: usize>(gpu: &'static Gpu, sizes: [usize; N]) -> Result<(Self, [Buffer; N])> {
        let mut used = Self::PINNED;
        let buffers = sizes.map(|size| {
            let start = used;
            used += size.next_multiple_of(ALIGN);
            Buffer(start..start + size)
        });
        let free = gpu.free_memory()?;
        if used > free {
            let (free, used) = (ByteSize(free as u64), ByteSize(used as u64));
            return Err(failure(format!("the card has {free} free, and {used} is needed: end other work on it")));
        }
        Ok((Self { lane: gpu.lane(Self::PINNED, used)?, used }, buffers))
    }

    /// Makes them usable on this thread, if another made them.
    pub fn adopt(&self) -> Result<()> {
        self.lane.adopt()
    }

    /// A buffer's address on the card.
    pub fn address(&self, buffer: &Buffer) -> u64 {
        assert!(buffer.0.end <= self.used);
        self.lane.address(buffer.0.start)
    }

    /// Copies `values` to the start of a buffer, after all that is queued.
    pub fn write<T: Pod>(&mut self, buffer: &Buffer, values: &[T]) -> Result<()> {
        assert!(size_of_val(values) <= buffer.0.len());
        for (piece, bytes) in bytemuck::cast_slice::<T, u8>(values).chunks(Self::PINNED).enumerate() {
            self.lane.host()?[..bytes.len()].copy_from_slice(bytes);
            self.lane.upload_to(0..bytes.len(), buffer.0.start + piece * Self::PINNED)?;
        }
        Ok(())
    }

    /// Fills `values` from the start of a buffer, once all that is queued is done.
    pub fn read<T: Pod>(&mut self, buffer: &Buffer, values: &mut [T]) -> Result<()> {
        assert!(size_of_val(values) <= buffer.0.len());
        for (piece, bytes) in bytemuck::cast_slice_mut::<T, u8>(values).chunks_mut(Self::PINNED).enumerate() {
            self.lane.download_from(0..bytes.len(), buffer.0.start + piece * Self::PINNED)?;
            bytes.copy_from_slice(&self.lane.host()?[..bytes.len()]);
        }
        Ok(())
    }

    /// Queues a program, with a group of threads for each of `blocks`.
    pub fn launch(&mut self, program: Program, blocks: usize, arguments: [u64; 4]) -> Result<()> {
        self.lane.launch(program, blocks, arguments)
    }
}
