//! A group of points against the cells on its route. `kernels/nearest.cu` does the same arithmetic.

use cytearc_codecs::simd::set_bits;
use fearless_simd::{dispatch, prelude::*};

use super::shortlist::Shortlists;
use super::{Index, Route};
use crate::graph::points::{Line, WIDTH, pack, squares};
use crate::graph::team::{Team, prefetch};

/// The queries that meet a panel at once. With two vectors of sums each, they fill sixteen registers.
const TILE: usize = 6;
/// The most panels that a tile meets before its hits are looked at.
const SPAN: usize = 8;

/// One thread's space for searching.
#[derive(Default)]
pub(super) struct Scanner {
    lists: Shortlists,
    /// The queries, as rows and as panels.
    rows: Vec<f32>,
    panels: Vec<Line>,
    /// For each query, the squared distance within which a centre must lie.
    bounds: Vec<Line>,
    /// The queries that meet each of four cells, with their squared distances to its centre.
    chosen: [Vec<(u32, f32)>; 4],
    /// Their offsets from the one at hand, times -2.
    offsets: Vec<f32>,
    scores: Vec<[Line; TILE]>,
}

impl Scanner {
    /// Finds the `keep` best on the route for each of the points `ids`. Of equals, those that are met first stay.
    pub fn search(&mut self, index: &Index, ids: &[u32], route: &Route, keep: usize, reach: f32, team: Team) {
        let dims = index.points.dims();
        self.rows = index.points.gather(ids);
        pack(self.rows.chunks_exact(dims), dims, &mut self.panels);
        self.bounds = vec![Line([f32::NEG_INFINITY; WIDTH]); ids.len().div_ceil(WIDTH)];
        bytemuck::cast_slice_mut(&mut self.bounds)[..ids.len()].fill(f32::INFINITY);
        self.offsets.resize(ids.len().next_multiple_of(TILE) * dims, 0.0);
        self.scores.resize(SPAN, Default::default());
        self.lists.reset(ids.len(), keep);
        dispatch!(team.level, simd => self.walk(simd, index, route, reach));
    }

    /// The slots that were found, query by query.
    pub fn found(&self) -> Vec<u32> {
        self.lists.slots()
    }

    /// The squared distance to the furthest that a query has found.
    pub fn radius(&self, query: usize) -> f32 {
        self.lists.limits[query].max(0.0)
    }

    #[inline(always)]
    fn walk<S: Simd>(&mut self, simd: S, index: &Index, route: &Route, reach: f32) {
        let (certain, mut others) = route.cells.split_at(route.certain);
        for stage in 0..2 {
            for cells in if stage == 0 { certain } else { others }.chunks(4) {
                let last = cells.len() - 1;
                let centre = |at: usize| index.centre(cells[last.min(at)]);
                self.choose(simd, [centre(0), centre(1), centre(2), centre(3)]);
                for (at, &cell) in cells.iter().enumerate() {
                    if !self.chosen[at].is_empty() {
                        let next = (at + 1..cells.len()).find(|&later| !self.chosen[later].is_empty());
                        self.meet(simd, index, cell, at, next.map(|later| cells[later]));
                    }
                }
            }
            self.lists.trim_all(simd);
            if stage == 0 && reach.is_finite() {
                let horizon = self.narrow(simd, index.centre(route.cells[0]), reach);
                others = &others[..route.squares[route.certain..].partition_point(|&square| square <= horizon)];
            }
        }
    }

    /// Sets the bounds, and returns a squared distance from `home` beyond which no centre is within any.
    #[inline(always)]
    fn narrow<S: Simd>(&mut self, simd: S, home: &[f32], reach: f32) -> f32 {
        let mut horizon = 0f32;
        for (at, panel) in self.panels.chunks_exact(home.len()).enumerate() {
            let [own] = squares(simd, panel, [home]);
            for (lane, query) in (at * WIDTH..self.lists.limits.len()).take(WIDTH).enumerate() {
                self.bounds[at].0[lane] = reach.mul_add(self.radius(query), own.0[lane]);
                horizon = horizon.max(own.0[lane].sqrt() + self.bounds[at].0[lane].sqrt());
            }
        }
        1.01 * horizon * horizon
    }

    #[inline(always)]
    fn choose<S: Simd>(&mut self, simd: S, centres: [&[f32]; 4]) {
        self.chosen.iter_mut().for_each(Vec::clear);
        for (at, (panel, bounds)) in self.panels.chunks_exact(centres[0].len()).zip(&self.bounds).enumerate() {
            for (line, chosen) in squares(simd, panel, centres).iter().zip(&mut self.chosen) {
                let within = line.half(simd, 0).simd_lt(bounds.half(simd, 0)).to_bitmask()
                    | line.half(simd, 1).simd_lt(bounds.half(simd, 1)).to_bitmask() << 16;
                for lane in set_bits(within) {
                    chosen.push(((at * WIDTH + lane) as u32, line.0[lane % WIDTH]));
                }
            }
        }
    }

    #[inline(always)]
    fn meet<S: Simd>(&mut self, simd: S, index: &Index, cell: u32, which: usize, next: Option<u32>) {
        let centre = index.centre(cell);
        let (dims, chosen) = (centre.len(), &self.chosen[which]);
        for (offsets, &(query, _)) in self.offsets.chunks_exact_mut(dims).zip(chosen) {
            for ((offset, value), middle) in offsets.iter_mut().zip(&self.rows[query as usize * dims..]).zip(centre) {
                *offset = -2.0 * (value - middle);
            }
        }
        let span = (2048 / dims).clamp(1, SPAN);
        let spans = |cell| index.panels_of(cell).chunks(span * (dims + 1));
        let firsts = (index.cells[cell as usize].first as usize / WIDTH..).step_by(span);
        let mut later = spans(cell).skip(1).chain(next.into_iter().flat_map(spans));
        for (panels, first) in spans(cell).zip(firsts) {
            // The panels that come next are fetched meanwhile, a few lines with each product.
            let mut coming = later.next().unwrap_or_default().chunks(3);
            for (tile, offsets) in chosen.chunks(TILE).zip(self.offsets.chunks_exact(TILE * dims)) {
                let (mut lengths, mut limits) = ([0.0; TILE], [f32::NEG_INFINITY; TILE]);
                for (row, &(query, length)) in tile.iter().enumerate() {
                    (lengths[row], limits[row]) = (length, self.lists.limits[query as usize]);
                }
                // Hits are too irregular for branches, so they are noted as bits and taken afterwards.
                let mut hits = 0;
                for (at, (panel, scores)) in panels.chunks_exact(dims + 1).zip(&mut self.scores).enumerate() {
                    if let Some(lines) = coming.next() {
                        prefetch(lines);
                    }
                    hits |= score(simd, panel, offsets, &lengths, &limits, scores) << (8 * at);
                }
                for hit in set_bits(hits) {
                    let (panel, row) = (hit / 8, hit % 8);
                    self.lists.offer(simd, tile[row].0 as usize, &self.scores[panel][row], (first + panel) * WIDTH);
                }
            }
        }
    }
}

/// The squared distances from a tile to a panel, and a bit for each query that has one below its limit.
#[inline(always)]
fn score<S: Simd>(
    simd: S,
    panel: &[Line],
    offsets: &[f32],
    lengths: &[f32; TILE],
    limits: &[f32; TILE],
    scores: &mut [Line; TILE],
) -> u64 {
    let (lanes, axes, mut hits) = (S::f32s::LEN, &panel[1..], 0);
    let offsets: [&[f32]; TILE] = std::array::from_fn(|row| &offsets[row * axes.len()..][..axes.len()]);
    for first in (0..WIDTH).step_by(2 * lanes) {
        let load = |line: &Line, part: usize| S::f32s::from_slice(simd, &line.0[first + part * lanes..][..lanes]);
        let mut sums = [[load(&panel[0], 0), load(&panel[0], 1)]; TILE];
        for row in 0..TILE {
            sums[row] = [sums[row][0] + lengths[row], sums[row][1] + lengths[row]];
        }
        for (axis, line) in axes.iter().enumerate() {
            let values = [load(line, 0), load(line, 1)];
            for row in 0..TILE {
                let offset = S::f32s::splat(simd, offsets[row][axis]);
                sums[row][0] = values[0].mul_add_precise(offset, sums[row][0]);
                sums[row][1] = values[1].mul_add_precise(offset, sums[row][1]);
            }
        }
        for row in 0..TILE {
            sums[row][0].store_slice(&mut scores[row].0[first..][..lanes]);
            sums[row][1].store_slice(&mut scores[row].0[first + lanes..][..lanes]);
            hits |= u64::from(sums[row][0].min(sums[row][1]).simd_lt(limits[row]).any_true()) << row;
        }
    }
    hits
}
