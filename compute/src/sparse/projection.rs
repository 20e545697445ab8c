//! Sparse rows, and sums of pairs of them, times a narrow dense matrix.

use std::hint::select_unpredictable;
use std::ops::Range;

use cytearc_storage::parallel::Workers;
use cytearc_storage::{Context, Result};
use fearless_simd::dispatch;

use super::matrix::Entry;
use super::{SparseMatrix, Weighted};
use crate::math::{LANES, Lanes};

/// The pairs that a thread takes at once.
const PAIRS: usize = 2048;

/// `sums` plus the rows of `panel` that `entries` name, each times its value.
#[inline(always)]
pub(super) fn add_products(mut sums: Lanes, entries: &[Entry], panel: &[Lanes]) -> Lanes {
    for entry in entries {
        sums.add(entry.value.into(), &panel[entry.column as usize]);
    }
    sums
}

/// The map from a row x to ((x − centre) ÷ scale) · axes. Centring is one subtraction after the sparse product.
pub struct Projection {
    dims: usize,
    /// For each [`LANES`] axes, the image of a row of zeros and the weights of each column.
    panels: Vec<(Lanes, Vec<Lanes>)>,
}

impl Projection {
    /// The memory of one.
    pub fn bytes(width: usize, dims: usize) -> u64 {
        8 * ((width + 1) * dims.next_multiple_of(LANES)) as u64
    }

    /// A projection on `axes`, which has a row for each column. There is at least one of each.
    pub fn new(axes: &[f64], centre: &[f64], scale: &[f64]) -> Self {
        let dims = axes.len() / centre.len();
        let panel = |first: usize| {
            let (mut origin, mut weights) = (Lanes::default(), vec![Lanes::default(); centre.len()]);
            for (column, weights) in weights.iter_mut().enumerate() {
                let axes = &axes[column * dims..][first..dims];
                weights.0.iter_mut().zip(axes).for_each(|(weight, axis)| *weight = axis / scale[column]);
                origin.add(-centre[column], weights);
            }
            (origin, weights)
        };
        Self { dims, panels: (0..dims).step_by(LANES).map(panel).collect() }
    }

    #[inline(always)]
    fn apply(&self, row: &[Entry], out: &mut [f32]) {
        for ((origin, weights), out) in self.panels.iter().zip(out.chunks_mut(LANES)) {
            let sums = add_products(*origin, row, weights).0.map(|sum| sum as f32);
            out.copy_from_slice(&sums[..out.len()]);
        }
    }
}

#[derive(Default)]
struct PairScratch {
    /// For each column, one more than its place in `sum`, or zero.
    places: Vec<u32>,
    sum: Vec<Entry>,
    values: Vec<f64>,
}

impl PairScratch {
    /// Adds two rows without the unpredictable branches of a merge. The sum is not in column order.
    #[inline(always)]
    fn add(&mut self, left: &[Entry], right: &[Entry]) {
        self.sum.clear();
        self.sum.extend_from_slice(left);
        self.sum.resize(left.len() + right.len(), Entry::default());
        let (places, sum, mut len) = (&mut self.places[..], &mut self.sum[..], left.len());
        left.iter().zip(1..).for_each(|(entry, place)| places[entry.column as usize] = place);
        for entry in right {
            let place = places[entry.column as usize] as usize;
            let slot = &mut sum[select_unpredictable(place == 0, len, place.wrapping_sub(1))];
            *slot = Entry { column: entry.column, value: slot.value + entry.value };
            len += usize::from(place == 0);
        }
        left.iter().for_each(|entry| places[entry.column as usize] = 0);
        self.sum.truncate(len);
    }
}

impl Weighted {
    /// The image of each row.
    pub fn project(&self, projection: &Projection, context: &Context) -> Result<Vec<f32>> {
        let (len, dims) = (self.counts.rows() * projection.dims, projection.dims);
        let workers = self.workers(4 * len as u64, "the projection", context)?;
        let mut images = vec![0.0; len];
        let mut rest = &mut images[..];
        let parts = self.counts.tiles.iter().map(|tile| (tile, rest.split_off_mut(..tile.rows.len() * dims)));
        let project = |buffer: &mut Vec<Entry>, (tile, out): (_, Option<&mut [f32]>)| {
            let rows = self.values(tile, buffer)?;
            dispatch!(self.level, _simd => for (row, out) in rows.iter().zip(out.unwrap_or_default().chunks_mut(dims)) {
                projection.apply(row, out);
            });
            Ok(())
        };
        Workers::new(workers).map(parts, project, Ok)?;
        Ok(images)
    }

    /// Writes to `images` the image of each pair of rows, whose counts and totals are added before they are weighted.
    pub fn project_sums(
        &self,
        pairs: &[[u32; 2]],
        projection: &Projection,
        images: &mut [f32],
        context: &Context,
    ) -> Result<()> {
        let (tiles, width, dims) = (&self.counts.tiles, self.counts.width(), projection.dims);
        let (least, own) = (2 * SparseMatrix::tile_bytes(width), 40 * width as u64);
        let workers = context.resources.workers_for(least, own, || format!("adding rows of {width} values"))?;
        let tile_of = |row: u32| tiles.partition_point(|tile| tile.rows.end <= row as usize);
        // Spilled tiles come back two groups at a time.
        let (lowest, highest) = pairs.iter().flatten().fold((u32::MAX, 0), |(a, b), &row| (a.min(row), b.max(row)));
        let groups =
            self.groups(tile_of(lowest)..tile_of(highest) + 1, (context.resources.free() - own * workers as u64) / 2);
        let mut buffers = vec![Vec::new(); tiles.len()];
        for (number, left) in groups.iter().enumerate() {
            left.clone().try_for_each(|tile| tiles[tile].load(&mut buffers[tile]))?;
            for right in &groups[number..] {
                let others = if right == left { 0..0 } else { right.clone() };
                others.clone().try_for_each(|tile| tiles[tile].load(&mut buffers[tile]))?;
                let project = |scratch: &mut PairScratch, (pairs, images): (&[[u32; 2]], &mut [f32])| {
                    scratch.places.resize(width, 0);
                    dispatch!(self.level, _simd => for (pair, out) in pairs.iter().zip(images.chunks_mut(dims)) {
                        let ([a, b], [first, second]) = (pair.map(tile_of), pair.map(|row| row as usize));
                        if left.contains(&a.min(b)) && right.contains(&a.max(b)) {
                            scratch.add(tiles[a].row(first, &buffers[a]), tiles[b].row(second, &buffers[b]));
                            self.weigh(&mut scratch.sum, self.totals[first] + self.totals[second], &mut scratch.values);
                            projection.apply(&scratch.sum, out);
                        }
                    });
                    Ok(())
                };
                Workers::new(workers).map(pairs.chunks(PAIRS).zip(images.chunks_mut(PAIRS * dims)), project, Ok)?;
                buffers[others].fill_with(Vec::new);
            }
            buffers[left.clone()].fill_with(Vec::new);
        }
        Ok(())
    }

    /// Cuts `tiles` into runs that each load in `room`.
    fn groups(&self, tiles: Range<usize>, room: u64) -> Vec<Range<usize>> {
        let (mut groups, mut used) = (Vec::<Range<usize>>::new(), 0);
        for tile in tiles {
            let bytes = self.counts.tiles[tile].spilled;
            match groups.last_mut() {
                Some(group) if used + bytes <= room => (group.end, used) = (tile + 1, used + bytes),
                _ => {
                    groups.push(tile..tile + 1);
                    used = bytes;
                }
            }
        }
        groups
    }
}
