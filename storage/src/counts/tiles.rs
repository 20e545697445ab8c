//! Sparse rows to chunks, in two steps with no dense matrix between them.
//!
//! First a run of rows becomes a *tile*: its entries, bucketed by the block of the chunk that they go to.
//! Once a whole band of rows has been tiled, each of its chunks is encoded block by block from those buckets.
//! Only the place of an element differs between `counts` and `countsT`, so this is also the transposition.

use std::ops::Range;

use cytearc_codecs::{BLOCK_LEN, ByteEntry, Encoder, Encoding};
use cytearc_layout::CountLayout;

use crate::spill::{Buckets, sizes_to_offsets};
use crate::{Element, Result, SparseRows};

/// Blocks whose entries are fetched together from a tile that was spilled.
const BLOCKS_PER_LOAD: usize = 8;

pub(super) type Tile = Buckets<ByteEntry>;

/// Where the elements of a band of cells go in `counts` or in `countsT`.
pub(super) struct Orientation {
    transposed: bool,
    /// The cells in a chunk.
    pub band_rows: usize,
    /// The chunks in a band.
    pub chunks: usize,
    pub chunk_len: usize,
    blocks_per_chunk: usize,
    /// The place of each feature in a band's first cell, when the band's chunks follow each other in whole blocks.
    first_places: Vec<usize>,
    /// From one cell's place to the next's.
    cell_stride: usize,
}

impl Orientation {
    pub fn new(layout: &CountLayout, transposed: bool) -> Self {
        let [group, cells] = layout.transposed_chunks;
        let [band_rows, width] = if transposed { [cells, group] } else { layout.chunks };
        let (cell_stride, feature_stride) = if transposed { (1, band_rows) } else { (width, 1) };
        let (chunk_len, features) = (band_rows * width, layout.shape[1]);
        let place =
            |feature| feature / width * chunk_len.next_multiple_of(BLOCK_LEN) + feature % width * feature_stride;
        Self {
            transposed,
            band_rows,
            chunks: features.div_ceil(width),
            chunk_len,
            blocks_per_chunk: chunk_len.div_ceil(BLOCK_LEN),
            first_places: (0..features).map(place).collect(),
            cell_stride,
        }
    }

    /// The coordinates of a band's chunk in its array.
    pub fn coordinates(&self, band: usize, chunk: usize) -> [usize; 2] {
        if self.transposed { [chunk, band] } else { [band, chunk] }
    }

    /// Buckets the `rows` of `slab`, which lie in one band, starting at row `first` of it.
    pub fn tile<T: Element>(&self, slab: &SparseRows, rows: Range<usize>, first: usize) -> (Vec<u32>, Vec<ByteEntry>) {
        let mut sizes = vec![0u32; self.chunks * self.blocks_per_chunk];
        self.for_each_byte::<T>(slab, rows.clone(), first, |place, _, _| sizes[place / BLOCK_LEN] += 1);
        let offsets = sizes_to_offsets(&sizes);
        let mut entries: Vec<ByteEntry> = bytemuck::zeroed_vec(offsets[sizes.len()] as usize);
        let mut next = offsets.clone();
        self.for_each_byte::<T>(slab, rows, first, |place, lane, byte| {
            let next = &mut next[place / BLOCK_LEN];
            entries[*next as usize] = ByteEntry::new(place % BLOCK_LEN, lane, byte);
            *next += 1;
        });
        (offsets, entries)
    }

    #[inline(always)]
    fn for_each_byte<T: Element>(
        &self,
        slab: &SparseRows,
        rows: Range<usize>,
        first: usize,
        mut visit: impl FnMut(usize, usize, u8),
    ) {
        let (values, first_places) = (slab.values.as_slice::<T>(), &self.first_places[..]);
        for (row, row_in_band) in rows.zip(first..) {
            let shift = row_in_band * self.cell_stride;
            for (&column, value) in slab.columns[slab.span(row)].iter().zip(&values[slab.span(row)]) {
                let (place, pattern) = (first_places[column as usize] + shift, value.to_pattern());
                visit(place, 0, pattern as u8);
                if pattern > 0xFF {
                    (1..size_of::<T>()).for_each(|lane| visit(place, lane, (pattern >> (8 * lane)) as u8));
                }
            }
        }
    }

    /// Encodes some `chunks` of the band that `tiles` cover.
    pub fn encode(
        &self,
        encoder: &mut Encoder,
        encoding: &Encoding,
        tiles: &[&Tile],
        chunks: Range<usize>,
    ) -> Result<Vec<Vec<u8>>> {
        let end = chunks.end * self.blocks_per_chunk;
        let mut buffers = vec![Vec::new(); tiles.len()];
        let mut loaded = 0..0;
        let encode = |chunk: usize| {
            encoder.encode_entries(encoding, self.chunk_len, |block, put| {
                let bucket = chunk * self.blocks_per_chunk + block;
                if !loaded.contains(&bucket) {
                    loaded = bucket..end.min(bucket + BLOCKS_PER_LOAD);
                    tiles.iter().zip(&mut buffers).try_for_each(|(tile, buffer)| tile.load(loaded.clone(), buffer))?;
                }
                tiles.iter().zip(&buffers).for_each(|(tile, buffer)| put(tile.get(bucket, &loaded, buffer)));
                Ok(())
            })
        };
        chunks.map(encode).collect()
    }
}
