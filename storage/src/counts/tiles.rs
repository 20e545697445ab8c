//! Sparse rows to chunks, in two steps with no dense matrix between them.
//!
//! First a run of rows becomes a *tile*: its entries, bucketed by the block of the chunk that they go to.
//! Once a whole band of rows has been tiled, each of its chunks is encoded block by block from those buckets.
//! Only the place of an element differs between `counts` and `countsT`, so this is also the transposition.

use std::ops::Range;

use cytearc_codecs::simd::chosen;
use cytearc_codecs::{BLOCK_LEN, ByteEntry, Encoder, Encoding};
use cytearc_layout::CountLayout;
use fearless_simd::dispatch;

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
        let (mut sizes, values) = (vec![0u32; self.chunks * self.blocks_per_chunk], slab.values.as_slice::<T>());
        let runs = if self.transposed { Vec::new() } else { self.runs(slab, rows.clone(), first) };
        runs.iter().for_each(|(entries, place)| sizes[place / BLOCK_LEN] += entries.len() as u32);
        self.for_each_other_byte::<T>(slab, rows.clone(), first, |place, _, _| sizes[place / BLOCK_LEN] += 1);
        let offsets = sizes_to_offsets(&sizes);
        let mut entries: Vec<ByteEntry> = bytemuck::zeroed_vec(offsets[sizes.len()] as usize);
        let mut next = offsets.clone();
        dispatch!(chosen().1, _simd => for (run, place) in runs {
            let (next, columns) = (&mut next[place / BLOCK_LEN], &slab.columns[run.clone()]);
            let shift = ((place % BLOCK_LEN) as u32).wrapping_sub(columns[0]);
            for ((entry, column), value) in entries[*next as usize..].iter_mut().zip(columns).zip(&values[run]) {
                *entry = ByteEntry::new(column.wrapping_add(shift) as usize, 0, value.to_pattern() as u8);
            }
            *next += columns.len() as u32;
        });
        self.for_each_other_byte::<T>(slab, rows, first, |place, lane, byte| {
            let next = &mut next[place / BLOCK_LEN];
            entries[*next as usize] = ByteEntry::new(place % BLOCK_LEN, lane, byte);
            *next += 1;
        });
        (offsets, entries)
    }

    /// In `counts`, neighbours in a row share a block. These are the runs of entries that do, each with the place
    /// of its first.
    fn runs(&self, slab: &SparseRows, rows: Range<usize>, first: usize) -> Vec<(Range<usize>, usize)> {
        let (mut runs, width) = (Vec::new(), self.cell_stride);
        for (mut rest, row_in_band) in rows.map(|row| slab.span(row)).zip(first..) {
            while let Some(&column) = slab.columns[rest.clone()].first() {
                let place = self.first_places[column as usize] + row_in_band * width;
                let room = (width - column as usize % width).min(BLOCK_LEN - place % BLOCK_LEN) as u32;
                let is_in = |other: &&u32| **other - column < room;
                // Sixteen at a time, without a branch for each.
                let full = slab.columns[rest.clone()].chunks_exact(16).take_while(|some| is_in(&&some[15])).count();
                let tail = rest.start + 16 * full;
                let end = tail + slab.columns[tail..rest.end.min(tail + 16)].iter().filter(is_in).count();
                runs.push((rest.start..end, place));
                rest.start = end;
            }
        }
        runs
    }

    /// Visits the bytes that [`runs`](Self::runs) do not cover: all in `countsT`, and in `counts` all but the lowest.
    #[inline(always)]
    fn for_each_other_byte<T: Element>(
        &self,
        slab: &SparseRows,
        rows: Range<usize>,
        first: usize,
        mut visit: impl FnMut(usize, usize, u8),
    ) {
        let (values, first_places) = (slab.values.as_slice::<T>(), &self.first_places[..]);
        for (row, row_in_band) in rows.zip(first..) {
            let (columns, values) = (&slab.columns[slab.span(row)], &values[slab.span(row)]);
            let places = columns.iter().map(|&column| first_places[column as usize] + row_in_band * self.cell_stride);
            if self.transposed {
                places.clone().zip(values).for_each(|(place, value)| visit(place, 0, value.to_pattern() as u8));
            }
            if values.iter().fold(false, |any, value| any | (value.to_pattern() > 0xFF)) {
                for (place, pattern) in
                    places.zip(values.iter().map(|value| value.to_pattern())).filter(|own| own.1 > 0xFF)
                {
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
