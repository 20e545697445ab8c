//! Mini-batch k-means, seeded by greedy k-means++.

use std::ops::Range;

use cytearc_storage::{Context, Result};
use fastrand::Rng;
use fearless_simd::{dispatch, f32x16, prelude::*};
use serde::{Deserialize, Serialize};

use super::points::{Line, WIDTH, pack, squares};
use super::team::{Team, random, sample, spans};
use super::{Checked, Points, invalid, require};

/// The candidates for each seed, of which the one that lowers the inertia most is taken.
const TRIALS: usize = 8;
/// The fit ends after this many batches in which the smoothed inertia does not fall, or this many passes.
const PATIENCE: usize = 10;
const PASSES: usize = 100;

/// The parameters of k-means.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KMeans {
    /// The most centres.
    #[serde(alias = "n_centroids")]
    pub centres: usize,
    /// The share of the points among which the seeds are chosen.
    #[serde(alias = "kmeans_sampling")]
    pub sampling: f64,
    /// The points of one update.
    #[serde(alias = "kmeans_batch_size")]
    pub batch: usize,
    /// Seeds the random choices.
    #[serde(alias = "rand_state")]
    pub seed: u64,
    /// Whether a caller that has the choice takes [`fit_streamed`](Self::fit_streamed).
    pub streamed: bool,
    /// The same choice as CyteArc spells it: streamed if there are more points than this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_size: Option<usize>,
}

impl Default for KMeans {
    fn default() -> Self {
        Self { centres: 1000, sampling: 0.1, batch: 10_000, seed: 4466, streamed: false, batch_size: None }
    }
}

/// A fit of k-means.
#[derive(Debug, Clone, PartialEq)]
pub struct Centres {
    /// The coordinates of each centre.
    pub dims: usize,
    /// The centres, row by row.
    pub values: Vec<f32>,
    /// Each point's centre, from 0.
    pub labels: Vec<u32>,
    /// The sum of the squared distances to those.
    pub inertia: f64,
}

/// Centres that are each the mean of all the points that they were given.
pub(super) struct Means {
    pub values: Vec<f32>,
    sums: Vec<f64>,
    counts: Vec<u64>,
}

impl Means {
    pub fn new(values: Vec<f32>, dims: usize) -> Self {
        Self { sums: vec![0.0; values.len()], counts: vec![0; values.len() / dims], values }
    }

    /// Gives each point to its nearest centre, and returns their mean squared distance.
    pub fn update(&mut self, points: Points, team: Team) -> f64 {
        let dims = points.dims();
        let (labels, squares) = points.nearest(Points::derived(&self.values, dims), team);
        for (row, label) in points.rows().zip(labels) {
            self.counts[label as usize] += 1;
            self.sums[label as usize * dims..].iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
        }
        for ((centre, sums), &count) in self.values.chunks_mut(dims).zip(self.sums.chunks(dims)).zip(&self.counts) {
            if count > 0 {
                centre.iter_mut().zip(sums).for_each(|(value, sum)| *value = (sum / count as f64) as f32);
            }
        }
        total(&squares) / points.len() as f64
    }
}

fn total(values: &[f32]) -> f64 {
    values.iter().copied().map(f64::from).sum()
}

impl KMeans {
    /// Names a parameter that cannot be used.
    pub fn check(&self) -> Checked {
        require(self.centres >= 2, "centres", self.centres, "2 or more")?;
        require(self.sampling > 0.0 && self.sampling <= 1.0, "sampling", self.sampling, "above 0 and at most 1")?;
        require(self.batch >= 1, "batch", self.batch, "1 or more")
    }

    /// The centres, the points that seed them, and the points of a batch.
    fn sizes(&self, len: usize) -> (usize, usize, usize) {
        let centres = self.centres.min(len);
        (centres, ((len as f64 * self.sampling).ceil() as usize).clamp(centres, len), self.batch.clamp(centres, len))
    }

    /// The memory of either fit, and of [`Centres::start`] in up to four dimensions.
    pub fn bytes(&self, len: usize, dims: usize) -> u64 {
        let (centres, seeding, batch) = self.sizes(len);
        let fit = (seeding + WIDTH) * (8 * dims + 16) + batch * (4 * dims + 16);
        let start = 16 * len + 32 * dims;
        (4 * len + centres * (20 * dims + 64) + fit.max(start)) as u64 + worker_bytes(dims)
    }

    fn team(&self, len: usize, dims: usize, context: &Context) -> Result<Team> {
        self.check().map_err(invalid("k-means"))?;
        context.progress.begin("k-means", self.sizes(len).0 as u64);
        let step = || format!("k-means of {len} cells in {dims} dimensions");
        Team::new(context, self.bytes(len, dims), worker_bytes(dims), step)
    }

    /// Fits to random batches until they no longer help.
    pub fn fit(&self, points: Points, context: &Context) -> Result<Centres> {
        let (len, dims) = (points.len(), points.dims());
        let (team, mut random) = (self.team(len, dims, context)?, random(self.seed, 0));
        let (centres, seeding, batch) = self.sizes(len);
        let seeding = points.gather(&sample(len, seeding, &mut random));
        let mut means = seeds(seeding, dims, centres, &mut random, team, context);

        let share = (2.0 * batch as f64 / (len + 1) as f64).min(1.0);
        let (mut smoothed, mut least, mut idle) = (0.0, f64::INFINITY, 0);
        for step in 0..PASSES * len / batch {
            let chosen: Vec<u32> = (0..batch).map(|_| random.u32(..len as u32)).collect();
            let inertia = means.update(Points::derived(&points.gather(&chosen), dims), team);
            // The first batch measures only the seeds.
            smoothed = if step <= 1 { inertia } else { smoothed + share * (inertia - smoothed) };
            (least, idle) = if smoothed < least { (smoothed, 0) } else { (least, idle + 1) };
            if idle == PATIENCE {
                break;
            }
        }
        let (labels, squares) = points.nearest(Points::derived(&means.values, dims), team);
        Ok(Centres { dims, values: means.values, labels, inertia: total(&squares) })
    }

    /// Fits to each batch once, in order, and holds one at a time. `read` gives the rows of a range, and is
    /// asked for all of them three times: to seed, to fit and to label.
    pub fn fit_streamed(
        &self,
        len: usize,
        dims: usize,
        mut read: impl FnMut(Range<usize>) -> Result<Vec<f32>>,
        context: &Context,
    ) -> Result<Centres> {
        require(len > 0, "the number of cells", len, "1 or more").map_err(invalid("k-means"))?;
        let (team, mut random) = (self.team(len, dims, context)?, random(self.seed, 0));
        let (centres, seeding, batch) = self.sizes(len);
        let mut pass = |visit: &mut dyn FnMut(usize, Points)| {
            spans(len, batch).try_for_each(|rows| {
                let values = read(rows.clone())?;
                require(values.len() == rows.len() * dims, "a batch's length", values.len(), "that of its rows")
                    .map_err(invalid("k-means"))?;
                Points::new(&values, dims).map(|points| visit(rows.start, points))
            })
        };
        let mut chosen = sample(len, seeding, &mut random).into_iter().map(|at| at as usize).peekable();
        let mut values = Vec::with_capacity(seeding * dims);
        pass(&mut |first, points| {
            while let Some(at) = chosen.next_if(|&at| at < first + points.len()) {
                values.extend_from_slice(points.row(at - first));
            }
        })?;
        let mut means = seeds(values, dims, centres, &mut random, team, context);
        pass(&mut |_, points| _ = means.update(points, team))?;
        let (mut labels, mut inertia) = (Vec::with_capacity(len), 0.0);
        pass(&mut |_, points| {
            let (nearest, squares) = points.nearest(Points::derived(&means.values, dims), team);
            labels.extend(nearest);
            inertia += total(&squares);
        })?;
        Ok(Centres { dims, values: means.values, labels, inertia })
    }
}

fn worker_bytes(dims: usize) -> u64 {
    (size_of::<Line>() * dims + 4096) as u64
}

/// Greedy k-means++ among the rows of `values`.
fn seeds(values: Vec<f32>, dims: usize, count: usize, random: &mut Rng, team: Team, context: &Context) -> Means {
    let (points, mut panels) = (Points::derived(&values, dims), Vec::new());
    pack(points.rows(), dims, &mut panels);
    // Each point's squared distance to the seeds so far. What fills the last panel counts for nothing.
    let mut least = vec![Line::default(); panels.len() / dims];
    bytemuck::cast_slice_mut(&mut least)[..points.len()].fill(f32::INFINITY);
    let (mut chosen, step) = (vec![random.u32(..points.len() as u32)], (1 << 14usize) / dims + 1);
    let mut running = vec![0.0; least.len()];
    while chosen.len() < count {
        let newest = points.row(chosen[chosen.len() - 1] as usize);
        let items = panels.chunks(step * dims).zip(least.chunks_mut(step).zip(running.chunks_mut(step)));
        team.each(items, |(), (panels, (least, sums))| {
            dispatch!(team.level, simd => {
                for (panel, (least, sum)) in panels.chunks_exact(dims).zip(least.iter_mut().zip(sums)) {
                    let [to_newest] = squares(simd, panel, [newest]);
                    let halves = [0, 1].map(#[inline(always)] |half| least.half(simd, half).min(to_newest.half(simd, half)));
                    *least = bytemuck::cast([halves[0].to_array(), halves[1].to_array()]);
                    *sum = f64::from((halves[0] + halves[1]).reduce_sum());
                }
            });
        });
        (1..running.len()).for_each(|at| running[at] += running[at - 1]);
        let trials: [usize; TRIALS] = std::array::from_fn(|_| draw(&running, &least, random).min(points.len() - 1));

        let mut left = [0.0; TRIALS];
        team.map(
            panels.chunks(step * dims).zip(least.chunks(step)),
            |(), (panels, least)| {
                dispatch!(team.level, simd => inertia_left(simd, panels, least, trials.map(|at| points.row(at))))
            },
            |sums| left.iter_mut().zip(sums).for_each(|(left, sum)| *left += f64::from(sum)),
        );
        chosen.push(trials[(0..TRIALS).min_by(|&a, &b| left[a].total_cmp(&left[b])).unwrap_or(0)] as u32);
        context.progress.advance(1);
    }
    Means::new(points.gather(&chosen), dims)
}

/// A point, with a chance in proportion to its weight. `running` has the totals up to each line of those.
fn draw(running: &[f64], weights: &[Line], random: &mut Rng) -> usize {
    let mut target = random.f64() * running[running.len() - 1];
    let line = running.partition_point(|&sum| sum <= target).min(running.len() - 1);
    target -= line.checked_sub(1).map_or(0.0, |before| running[before]);
    let lane = weights[line].0.iter().position(|&weight| {
        target -= f64::from(weight);
        target < 0.0
    });
    line * WIDTH + lane.unwrap_or(0)
}

/// The inertia of some panels if each of `trials` became a seed.
#[inline(always)]
fn inertia_left<S: Simd>(simd: S, panels: &[Line], least: &[Line], trials: [&[f32]; TRIALS]) -> [f32; TRIALS] {
    let mut sums = [f32x16::splat(simd, 0.0); TRIALS];
    for (panel, least) in panels.chunks_exact(trials[0].len()).zip(least) {
        for (trials, sums) in trials.as_chunks::<4>().0.iter().zip(sums.as_chunks_mut::<4>().0) {
            for (line, sum) in squares(simd, panel, *trials).iter().zip(sums) {
                *sum += line.half(simd, 0).min(least.half(simd, 0)) + line.half(simd, 1).min(least.half(simd, 1));
            }
        }
    }
    sums.map(
        #[inline(always)]
        |sum| sum.reduce_sum(),
    )
}
