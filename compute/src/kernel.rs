use std::ops::Range;

use cytearc_codecs::simd::{Level, chosen};
use cytearc_codecs::{Decoder, Planes};
use cytearc_storage::Result;
use cytearc_storage::zarr::{Array, Chunk, ChunkStream};

/// A reduction over the rows of an array, which sees only blocks of bit planes.
pub trait Kernel: Sync {
    /// What a band of rows reduces to.
    type Partial: Send;
    /// What a thread keeps between blocks.
    type Scratch: Default;

    /// The chunks of each row of chunks that it needs, by their coordinates after the first.
    fn columns(&self) -> &[Vec<usize>];

    /// The memory that a partial takes for `rows` rows.
    fn partial_bytes(&self, rows: usize) -> u64;

    /// The partial of these rows when they are all zero.
    fn begin(&self, rows: Range<usize>) -> Self::Partial;

    /// Adds a block of the chunk at `chunk`. Its elements outside the partial's rows do not count.
    fn add(
        &self,
        level: Level,
        scratch: &mut Self::Scratch,
        chunk: &[usize],
        block: &Planes,
        partial: &mut Self::Partial,
    );

    /// Completes a partial after its last block.
    fn finish(&self, _partial: &mut Self::Partial) {}
}

/// What turns a band's encoded chunks into its partial. Each thread of a scan has its own.
///
/// This is where a device plugs in: the planning and reading before it, and the statistics after it, stay as they are.
pub trait Backend<K: Kernel> {
    /// Checks, decodes and reduces `chunks`, which are those that hold `rows` of `array`.
    fn reduce(&mut self, kernel: &K, array: &Array, rows: Range<usize>, chunks: ChunkStream) -> Result<K::Partial>;
}

/// The back end that keeps each block in one core's cache from decompression to result.
pub struct Cpu<K: Kernel> {
    level: Level,
    decoder: Decoder,
    scratch: K::Scratch,
}

impl<K: Kernel> Cpu<K> {
    /// A back end that uses the given SIMD level.
    pub fn new(level: Level) -> Self {
        Self { level, decoder: Decoder::new(level), scratch: K::Scratch::default() }
    }

    /// Adds the blocks of a chunk that hold any of `elements`.
    pub(crate) fn add_chunk(
        &mut self,
        kernel: &K,
        array: &Array,
        chunk: &Chunk,
        elements: Range<usize>,
        partial: &mut K::Partial,
    ) -> Result<()> {
        array.for_each_block(&mut self.decoder, chunk, &[elements], |block| {
            kernel.add(self.level, &mut self.scratch, &chunk.at, block, partial)
        })
    }

    pub(crate) fn add_block(&mut self, kernel: &K, chunk: &[usize], block: &Planes, partial: &mut K::Partial) {
        kernel.add(self.level, &mut self.scratch, chunk, block, partial);
    }
}

impl<K: Kernel> Default for Cpu<K> {
    fn default() -> Self {
        Self::new(chosen().1)
    }
}

impl<K: Kernel> Backend<K> for Cpu<K> {
    fn reduce(&mut self, kernel: &K, array: &Array, rows: Range<usize>, chunks: ChunkStream) -> Result<K::Partial> {
        let mut partial = kernel.begin(rows.clone());
        for chunk in chunks {
            let chunk = chunk?;
            self.add_chunk(kernel, array, &chunk, elements_of(array, &chunk.at, &rows), &mut partial)?;
        }
        kernel.finish(&mut partial);
        Ok(partial)
    }
}

/// The elements of a chunk that lie in `rows` of its array.
pub(crate) fn elements_of(array: &Array, chunk: &[usize], rows: &Range<usize>) -> Range<usize> {
    let spec = array.spec();
    let (first, row_len) = (chunk[0] * spec.chunks[0], spec.chunk_len() / spec.chunks[0]);
    rows.start.saturating_sub(first) * row_len..(rows.end - first).min(spec.chunks[0]) * row_len
}

/// The rows of a block that lie in `rows`, for a chunk whose first row is `first`. Each comes as its index
/// among `rows` and the place in the block of its first element, which is negative if it began in an earlier block.
#[inline(always)]
pub(crate) fn rows_in(
    block: &Planes,
    first: usize,
    row_len: usize,
    rows: &Range<usize>,
) -> impl Iterator<Item = (usize, isize)> + use<> {
    let (elements, start) = (block.elements(), rows.start);
    let held =
        (first + elements.start / row_len).max(rows.start)..(first + elements.end.div_ceil(row_len)).min(rows.end);
    held.map(move |row| (row - start, ((row - first) * row_len) as isize - elements.start as isize))
}
