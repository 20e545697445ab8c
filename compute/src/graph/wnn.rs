//! Weighted nearest neighbours: one graph from several views of the same cells.
//!
//! A view counts for more in a cell if the cell's neighbours in it predict its coordinates there better than
//! those from the other views do.

use cytearc_storage::{Context, Result};
use fearless_simd::{dispatch, f32x16, f64x8, prelude::*};
use serde::{Deserialize, Serialize};

use super::edges::check_targets;
use super::math::decay;
use super::points::exact_square;
use super::ranking::Ranking;
use super::team::{Team, prefetch};
use super::{Checked, Graph, Points, invalid, require};

const ITEM: usize = 1024;

/// The parameters of WNN.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wnn {
    /// Whether each cell's coordinates are first scaled to a length of 1.
    pub l2_normalize: bool,
}

impl Default for Wnn {
    fn default() -> Self {
        Self { l2_normalize: true }
    }
}

/// One view of the cells: their coordinates, and the same number of neighbours for each.
pub type View<'a> = (Points<'a>, &'a [u32]);

/// How a distance in one view becomes an affinity for one cell.
#[derive(Clone, Copy)]
struct Decay {
    nearest: f64,
    width: f64,
}

impl Decay {
    /// The logarithm of the affinity.
    #[inline(always)]
    fn exponent(self, distance: f64) -> f64 {
        let (excess, rounding) = (distance - self.nearest, 8.0 * f64::EPSILON * self.nearest);
        let falling = if self.width <= rounding { f64::NEG_INFINITY } else { -excess / self.width };
        if excess <= rounding { 0.0 } else { falling }
    }
}

#[derive(Default)]
struct Scratch {
    /// The cell's neighbours in any view, and where each view's are among them.
    pool: Vec<u32>,
    places: Vec<usize>,
    /// Their coordinates in the view at hand, less the cell's, eight axes at a time.
    offsets: Vec<[f64; 8]>,
    /// The squares of those, and then of their mean over each view's neighbours, summed lane by lane.
    squares: Vec<[f64; 8]>,
    /// Their distances, view by view.
    distances: Vec<f64>,
    decays: Vec<Decay>,
    /// For each view, how well the neighbours of each predict the cell.
    predictions: Vec<f64>,
    shares: Vec<f64>,
    weights: Vec<[f32; 16]>,
    ranking: Ranking,
}

impl Wnn {
    /// The memory of [`run`](Self::run), for views with these dimensions and numbers of neighbours.
    pub fn bytes(&self, cells: usize, views: &[(usize, usize)]) -> u64 {
        let k = views.iter().map(|view| view.1).min().unwrap_or(0);
        (cells * (8 * k + 12 * views.len())) as u64 + worker_bytes(views)
    }

    /// The graph with as many edges from each cell as the fewest of any view, heaviest first, and the share of
    /// each view in each cell.
    pub fn run(&self, views: &[View], context: &Context) -> Result<(Graph, Vec<f32>)> {
        check(views).map_err(invalid("WNN"))?;
        let sizes: Vec<_> =
            views.iter().map(|(points, neighbours)| (points.dims(), neighbours.len() / points.len())).collect();
        let (cells, k) = (views[0].0.len(), sizes.iter().map(|size| size.1).min().unwrap_or(0));
        let step = || format!("WNN of {cells} cells in {} assays", views.len());
        let team = Team::new(context, self.bytes(cells, &sizes), worker_bytes(&sizes), step)?;
        context.progress.begin("WNN", cells as u64);
        let origin = vec![0.0f32; sizes.iter().map(|size| size.0).max().unwrap_or(0)];
        let scale = |row: &[f32]| match exact_square(row, &origin[..row.len()]) {
            square if self.l2_normalize && square > 0.0 => 1.0 / square.sqrt(),
            _ => 1.0,
        };
        let mut scales = vec![Vec::new(); views.len()];
        team.each(scales.iter_mut().zip(views), |(), (scales, view)| *scales = view.0.rows().map(scale).collect());

        let (mut targets, mut weights) = (vec![0; cells * k], vec![0.0; cells * k]);
        let mut shares = vec![0.0; cells * views.len()];
        let items =
            targets.chunks_mut(ITEM * k).zip(weights.chunks_mut(ITEM * k)).zip(shares.chunks_mut(ITEM * views.len()));
        team.each(items.enumerate(), |scratch: &mut Scratch, (item, ((targets, weights), shares))| {
            let rows = targets.chunks_mut(k).zip(weights.chunks_mut(k)).zip(shares.chunks_mut(views.len()));
            for (cell, ((targets, weights), shares)) in (item * ITEM..).zip(rows) {
                dispatch!(team.level, simd => {
                    scratch.measure(simd, cell, views, &sizes, &scales);
                    scratch.choose(simd, targets, weights);
                });
                shares.iter_mut().zip(&scratch.shares).for_each(|(share, &found)| *share = found as f32);
            }
            context.progress.advance((targets.len() / k) as u64);
        });
        Ok((Graph { k, targets, weights }, shares))
    }
}

fn worker_bytes(views: &[(usize, usize)]) -> u64 {
    let (dims, pool) = views.iter().fold((0, 0), |(widest, pool), (dims, k)| (widest.max(*dims), pool + k));
    (16 * (pool + views.len()) * (views.len() + 14) + 4 * dims + 4096) as u64
}

fn check(views: &[View]) -> Checked {
    require(views.len() >= 2, "the number of assays", views.len(), "2 or more")?;
    views.iter().try_for_each(|(points, neighbours)| {
        let fits = points.len() == views[0].0.len() && neighbours.len().is_multiple_of(points.len());
        require(fits, "an assay's number of cells", points.len(), "the same throughout")?;
        check_targets(neighbours.len() / points.len(), neighbours)
    })
}

impl Scratch {
    #[inline(always)]
    fn measure<S: Simd>(
        &mut self,
        simd: S,
        cell: usize,
        views: &[View],
        sizes: &[(usize, usize)],
        scales: &[Vec<f64>],
    ) {
        let rows_of = |cell: usize| {
            views.iter().zip(sizes).filter_map(move |(view, (_, k))| view.1.get(cell * k..(cell + 1) * k))
        };
        self.pool.clear();
        self.places.clear();
        self.distances.clear();
        self.decays.clear();
        self.predictions.clear();
        for row in rows_of(cell) {
            let earlier = self.pool.len();
            for &other in row {
                let place = self.pool[..earlier].iter().position(|&known| known == other).unwrap_or(self.pool.len());
                self.places.push(place);
                self.pool.extend((place == self.pool.len()).then_some(other));
            }
        }
        for (view, ((points, _), scales)) in views.iter().zip(scales).enumerate() {
            let dims = points.dims();
            for &coming in rows_of(cell + 1).flatten() {
                prefetch(&points.row(coming as usize)[..dims.min(32)]);
                prefetch(&scales[coming as usize..][..1]);
            }
            let (len, zero) = (self.pool.len(), f64x8::splat(simd, 0.0));
            self.offsets.resize(len, [0.0; 8]);
            self.squares.clear();
            self.squares.resize(len + views.len(), [0.0; 8]);
            let (squares, mean_squares) = self.squares.split_at_mut(len);
            for first in (0..dims).step_by(8) {
                // The last eight axes may overlap those before, which then count for nothing.
                let start = first.min(dims.saturating_sub(8));
                let fresh = f64x8::from_fn(simd, |lane| f64::from(start + lane >= first));
                let own = axes(simd, points.row(cell), start) * scales[cell];
                for ((&other, offset), square) in self.pool.iter().zip(&mut self.offsets).zip(&mut *squares) {
                    let apart = (axes(simd, points.row(other as usize), start) * scales[other as usize] - own) * fresh;
                    apart.store_slice(offset);
                    (f64x8::load_array_ref(simd, square) + apart * apart).store_slice(square);
                }
                let mut places = &self.places[..];
                for (square, &(_, k)) in mean_squares.iter_mut().zip(sizes) {
                    let mut sum = zero;
                    for &place in places.split_off(..k).unwrap_or_default() {
                        sum += f64x8::load_array_ref(simd, &self.offsets[place]);
                    }
                    let mean = sum / k as f64;
                    (f64x8::load_array_ref(simd, square) + mean * mean).store_slice(square);
                }
            }
            let length = |&[a, b, c, d, e, f, g, h]: &[f64; 8]| (((a + e) + (c + g)) + ((b + f) + (d + h))).sqrt();
            let first = self.distances.len();
            self.distances.extend(squares.iter().map(length));
            let own = &self.places[sizes[..view].iter().map(|size| size.1).sum()..][..sizes[view].1];
            let distances = own.iter().map(|place| self.distances[first + place]);
            let nearest = distances.clone().fold(f64::INFINITY, f64::min);
            let decay = Decay { nearest, width: distances.fold(0.0, f64::max) - nearest };
            self.decays.push(decay);
            self.predictions.extend(mean_squares.iter().map(|square| libm::exp(decay.exponent(length(square)))));
        }
    }

    #[inline(always)]
    fn choose<S: Simd>(&mut self, simd: S, targets: &mut [u32], weights: &mut [f32]) {
        self.shares.clear();
        for (view, predictions) in self.predictions.chunks(self.decays.len()).enumerate() {
            let others = predictions.iter().enumerate().filter(|&(source, _)| source != view);
            self.shares.push(others.map(|(_, other)| libm::exp((predictions[view] / (other + 1e-4)).min(200.0))).sum());
        }
        let total: f64 = self.shares.iter().sum();
        self.shares.iter_mut().for_each(|share| *share /= total);
        self.weights.clear();
        self.weights.resize(self.pool.len().div_ceil(16), [0.0; 16]);
        for ((distances, own), &share) in self.distances.chunks(self.pool.len()).zip(&self.decays).zip(&self.shares) {
            for (distances, sums) in distances.chunks(16).zip(&mut self.weights) {
                let mut exponents = [0.0; 16];
                exponents
                    .iter_mut()
                    .zip(distances)
                    .for_each(|(exponent, &distance)| *exponent = own.exponent(distance).max(-100.0) as f32);
                (f32x16::load_array_ref(simd, sums) + decay(f32x16::load_array(simd, exponents)) * share as f32)
                    .store_slice(sums);
            }
        }
        let sums = self.weights.as_flattened();
        self.pool.iter().zip(sums).for_each(|(&other, &sum)| self.ranking.push(sum.into(), other));
        for ((target, weight), &at) in targets.iter_mut().zip(weights).zip(self.ranking.take_order(simd)) {
            (*target, *weight) = (self.pool[at as usize], sums[at as usize].clamp(f32::MIN_POSITIVE, 1.0));
        }
    }
}

/// Eight axes of a row from `start` on, with zeros past its end.
#[inline(always)]
fn axes<S: Simd>(simd: S, row: &[f32], start: usize) -> f64x8<S> {
    match row[start..].first_chunk::<8>() {
        Some(eight) => f64x8::load_array(simd, eight.map(f64::from)),
        None => f64x8::from_fn(simd, |lane| row.get(lane).map_or(0.0, |&value| value.into())),
    }
}
