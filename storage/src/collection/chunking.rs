//! How the `data` and `indices` of a new collection are cut and compressed, which sets the loader's speed.

use cytearc_codecs::{Compressor, Shuffle, Stream};

/// The layout of a sparse matrix's entries. Lengths count entries, so chunks do not end where cells do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Chunking {
    /// The entries in a chunk of `data` and of `indices`.
    pub chunk: usize,
    /// About the entries in a shard.
    pub shard: usize,
    /// The compressor of `data`.
    pub data: Compressor,
    /// The compressor of `indices`.
    pub indices: Compressor,
}

impl Chunking {
    /// The layout for cells that have `mean_entries` each.
    pub fn for_cells(mean_entries: usize) -> Self {
        const CELLS: usize = 8;
        let compressor = Compressor::Blosc { stream: Stream::Lz4, shuffle: Shuffle::Bytes };
        let chunk = (CELLS * mean_entries).next_power_of_two().clamp(1 << 12, 1 << 16);
        Self { chunk, shard: 1 << 27, data: compressor, indices: compressor }
    }
}
