//! Weighted nearest neighbours: one graph from several views of the same cells.
//!
//! A view counts for more in a cell if the cell's neighbours in it predict its coordinates there better than
//! those from the other views do.

use cytearc_storage::{Context, Result};
use fearless_simd::dispatch;
use serde::{Deserialize, Serialize};

use super::edges::check_targets;
use super::points::exact_square;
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
    fn at(self, distance: f64) -> f64 {
        let (excess, rounding) = (distance - self.nearest, 8.0 * f64::EPSILON * self.nearest);
        match (excess <= rounding, self.width <= rounding) {
            (true, _) => 1.0,
            (false, true) => 0.0,
            (false, false) => libm::exp(-excess / self.width),
        }
    }
}

#[derive(Default)]
struct Scratch {
    /// The cell's neighbours in any view, and where each view's are among them.
    pool: Vec<u32>,
    places: Vec<usize>,
    /// Their coordinates in the view at hand, then the cell's own, then a mean.
    rows: Vec<f64>,
    /// Their distances, view by view.
    distances: Vec<f64>,
    decays: Vec<Decay>,
    /// For each view, how well the neighbours of each predict the cell.
    predictions: Vec<f64>,
    shares: Vec<f64>,
    ranked: Vec<(std::cmp::Reverse<u64>, u32)>,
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
        let scale = |row: &[f32]| match row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() {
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
                dispatch!(team.level, _simd => scratch.measure(cell, views, &sizes, &scales));
                scratch.weigh();
                for ((target, weight), found) in targets.iter_mut().zip(weights).zip(&scratch.ranked) {
                    (*target, *weight) = (found.1, (f64::from_bits(found.0.0) as f32).clamp(f32::MIN_POSITIVE, 1.0));
                }
                shares.iter_mut().zip(&scratch.shares).for_each(|(share, &found)| *share = found as f32);
            }
            context.progress.advance((targets.len() / k) as u64);
        });
        Ok((Graph { k, targets, weights }, shares))
    }
}

fn worker_bytes(views: &[(usize, usize)]) -> u64 {
    let (dims, pool) = views.iter().fold((0, 2), |(widest, pool), (dims, k)| (widest.max(*dims), pool + k));
    (16 * pool * (dims + views.len() + 4) + 4096) as u64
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
    fn measure(&mut self, cell: usize, views: &[View], sizes: &[(usize, usize)], scales: &[Vec<f64>]) {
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
            self.rows.resize((self.pool.len() + 2) * dims, 0.0);
            for (row, at) in self.rows.chunks_exact_mut(dims).zip(self.pool.iter().map(|&at| at as usize).chain([cell]))
            {
                row.iter_mut().zip(points.row(at)).for_each(|(scaled, &value)| *scaled = f64::from(value) * scales[at]);
            }
            let (rows, rest) = self.rows.split_at_mut(self.pool.len() * dims);
            let (own, mean) = rest.split_at_mut(dims);
            let first = self.distances.len();
            for row in rows.chunks_exact(dims) {
                self.distances.push(exact_square(own, row).sqrt());
            }
            let mut places = &self.places[..];
            for (source, &(_, k)) in sizes.iter().enumerate() {
                let places = places.split_off(..k).unwrap_or_default();
                mean.fill(0.0);
                for place in places {
                    mean.iter_mut().zip(&rows[place * dims..]).for_each(|(sum, value)| *sum += value);
                }
                mean.iter_mut().for_each(|sum| *sum /= places.len() as f64);
                self.predictions.push(exact_square(own, mean).sqrt());
                if source == view {
                    let distances = places.iter().map(|place| self.distances[first + place]);
                    let nearest = distances.clone().fold(f64::INFINITY, f64::min);
                    self.decays.push(Decay { nearest, width: distances.fold(0.0, f64::max) - nearest });
                }
            }
            self.predictions[view * views.len()..].iter_mut().for_each(|value| *value = self.decays[view].at(*value));
        }
    }

    fn weigh(&mut self) {
        self.shares.clear();
        for (view, predictions) in self.predictions.chunks(self.decays.len()).enumerate() {
            let others = predictions.iter().enumerate().filter(|&(source, _)| source != view);
            self.shares.push(others.map(|(_, other)| libm::exp((predictions[view] / (other + 1e-4)).min(200.0))).sum());
        }
        let total: f64 = self.shares.iter().sum();
        self.shares.iter_mut().for_each(|share| *share /= total);
        self.ranked.clear();
        for (place, &other) in self.pool.iter().enumerate() {
            let views = self.distances[place..].iter().step_by(self.pool.len()).zip(&self.decays).zip(&self.shares);
            let weight: f64 = views.map(|((&distance, decay), share)| share * decay.at(distance)).sum();
            self.ranked.push((std::cmp::Reverse(weight.to_bits()), other));
        }
        self.ranked.sort_unstable();
    }
}
