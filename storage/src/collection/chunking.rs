//! How the `data` and `indices` of a new collection are cut and compressed, which sets the loader's speed.

use cytearc_codecs::Compressor;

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
        const CELLS: usize = 4;
        let chunk = (CELLS * mean_entries).next_power_of_two().clamp(1 << 12, 1 << 16);
        // Counts have few planes. Columns shrink little, and expanding them takes longer than reading them as they are.
        Self { chunk, shard: 1 << 27, data: Compressor::BLOSC_LZ4, indices: Compressor::None }
    }
}
