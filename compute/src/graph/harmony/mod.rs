//! Harmony2 (Korsunsky et al. 2019, Patikas et al. 2026): soft clusters that are pushed to mix the batches, and
//! in each a ridge regression whose batch terms are taken off the points.
//!
//! The points' memberships are never held: they are worked out again, a tile at a time, from the centres and the
//! penalties that gave them. Tiles depend only on the labels and the seed, and their sums are merged in order.

mod clusters;
mod design;
mod products;
mod regression;

use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

use self::clusters::Clusters;
use self::design::{Design, TILE};
use self::products::{GROUP, LANES};
use super::team::Team;
use super::{Checked, Points, invalid, require};

/// The correction of points for their batches.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Harmony {
    /// The names under which a caller finds the label columns.
    pub batch_columns: Vec<String>,
    /// The soft clusters, if not one for every 30 points and at most 100.
    pub n_clusters: Option<usize>,
    /// How hard clusters are pushed to mix the batches.
    pub theta: f64,
    /// How soft they are.
    pub sigma: f64,
    /// The ridge penalty, as a share of the mass that a batch would have in a cluster by chance.
    pub ridge_alpha: f64,
    /// A batch with less than this share of its points in a cluster is left out of that cluster's regression.
    pub prune_threshold: f64,
    /// The share of the points that is assigned at once.
    pub block_size: f64,
    /// The most clustering passes in a round.
    pub max_iter_cluster: usize,
    /// The most rounds of clustering and correction.
    pub max_iter_harmony: usize,
    /// The relative change of the objective at which passes stop.
    pub epsilon_cluster: f64,
    /// The relative change at which rounds stop.
    pub epsilon_harmony: f64,
    /// The seed of the blocks and the first centres.
    pub random_state: u64,
}

impl Default for Harmony {
    fn default() -> Self {
        Self {
            batch_columns: Vec::new(),
            n_clusters: None,
            theta: 2.0,
            sigma: 0.1,
            ridge_alpha: 0.2,
            prune_threshold: 1e-5,
            block_size: 0.05,
            max_iter_cluster: 200,
            max_iter_harmony: 40,
            epsilon_cluster: 1e-5,
            epsilon_harmony: 1e-4,
            random_state: 4466,
        }
    }
}

/// Corrected points.
#[derive(Debug, Clone, PartialEq)]
pub struct Harmonised {
    /// A row for each point.
    pub values: Vec<f32>,
    /// The objective after each round's clustering.
    pub objectives: Vec<f64>,
    /// Whether it settled before the last round allowed.
    pub converged: bool,
}

/// The sizes of the tables.
#[derive(Clone, Copy)]
struct Shape {
    dims: usize,
    /// The floats in a point's row: its unit vector, a 1 that picks up constants and masses, its length, padding.
    stride: usize,
    clusters: usize,
    /// The clusters, padded to whole vectors.
    padded: usize,
}

impl Harmony {
    /// Names a parameter that cannot be used.
    pub fn check(&self) -> Checked {
        require(self.n_clusters != Some(0), "n_clusters", 0, "1 or more")?;
        require((0.0..=1e3).contains(&self.theta), "theta", self.theta, "from 0 to 1000")?;
        require((1e-3..=1e3).contains(&self.sigma), "sigma", self.sigma, "from 0.001 to 1000")?;
        require((1e-6..=1e6).contains(&self.ridge_alpha), "ridge_alpha", self.ridge_alpha, "from 1e-6 to 1e6")?;
        require(
            (0.0..1.0).contains(&self.prune_threshold),
            "prune_threshold",
            self.prune_threshold,
            "at least 0 and below 1",
        )?;
        require((1e-3..=1.0).contains(&self.block_size), "block_size", self.block_size, "from 0.001 to 1")?;
        require(self.max_iter_cluster >= 1, "max_iter_cluster", self.max_iter_cluster, "1 or more")?;
        require(self.max_iter_harmony >= 1, "max_iter_harmony", self.max_iter_harmony, "1 or more")?;
        require(self.epsilon_cluster >= 0.0, "epsilon_cluster", self.epsilon_cluster, "0 or more")?;
        require(self.epsilon_harmony >= 0.0, "epsilon_harmony", self.epsilon_harmony, "0 or more")
    }

    fn shape(&self, len: usize, dims: usize) -> Shape {
        let clusters =
            self.n_clusters.unwrap_or(((len as f64 / 30.0).round_ties_even() as usize).clamp(1, 100)).min(len);
        Shape { dims, stride: (dims + 2).next_multiple_of(GROUP), clusters, padded: clusters.next_multiple_of(LANES) }
    }

    /// What each thread holds: a tile's memberships, rows and corrections, and the sums that wait to be merged.
    fn worker_bytes(Shape { stride, padded, .. }: Shape) -> u64 {
        4 * (TILE * (padded + 2 * stride + LANES) + 8 * padded * (stride + LANES)) as u64
    }

    /// The memory for `len` points with label columns that have these numbers of `levels`.
    pub fn bytes(&self, len: usize, dims: usize, levels: &[usize]) -> u64 {
        let (shape, blocks) = (self.shape(len, dims), (1.0 / self.block_size).ceil() as usize);
        let (all, largest) = (levels.iter().sum::<usize>(), levels.iter().copied().max().unwrap_or(0));
        let combinations = levels.iter().fold(1, |product: usize, &count| product.saturating_mul(count)).min(len);
        let tiles = (blocks * combinations).min(len) + len / TILE;
        let tables = shape.padded * (12 * (blocks + 2) * (all + 1) + 8 * (all + 4) * shape.stride + 8 * combinations);
        let solving = 8 * (all + 1) * (all - largest + 1 + 2 * shape.stride);
        let points = len * (4 * (shape.stride + dims) + 16) + 64 * tiles + (96 + 8 * levels.len()) * combinations;
        (points + tables + solving) as u64 + Self::worker_bytes(shape)
    }

    /// Corrects `points`. Each of `columns`, of which there is at least one, has a label from 0 for each point.
    pub fn run(&self, points: Points, columns: &[&[u32]], context: &Context) -> Result<Harmonised> {
        let (len, dims) = (points.len(), points.dims());
        let fits = !columns.is_empty() && columns.iter().all(|column| column.len() == len);
        let labelled =
            require(fits, "the number of label columns", columns.len(), "1 or more, each as long as the points");
        self.check().and(labelled).map_err(invalid("Harmony"))?;
        let levels: Vec<usize> =
            columns.iter().map(|it| it.iter().max().map_or(0, |&last| last as usize + 1)).collect();
        let step = || format!("Harmony of {len} points in {dims} dimensions with {levels:?} batch levels");
        let shape = self.shape(len, dims);
        let team = Team::new(context, self.bytes(len, dims, &levels), Self::worker_bytes(shape), step)?;
        let mut random = fastrand::Rng::with_seed(self.random_state);
        let design = Design::new(columns, &levels, (self.block_size * len as f64).ceil() as usize, &mut random);
        let mut clusters = Clusters::new(self, shape, points, &design, team, &mut random);

        let (mut objectives, mut converged) = (Vec::new(), false);
        context.progress.begin("correcting batches", self.max_iter_harmony as u64);
        while !converged && objectives.len() < self.max_iter_harmony {
            let mut objective = clusters.pass();
            for _ in 1..self.max_iter_cluster {
                let before = std::mem::replace(&mut objective, clusters.pass());
                if (objective - before).abs() <= self.epsilon_cluster * before.abs() {
                    break;
                }
            }
            clusters.correct(points);
            objectives.push(objective);
            converged = self.has_settled(&objectives);
            context.progress.advance(1);
        }
        Ok(Harmonised { values: clusters.points(), objectives, converged })
    }

    fn has_settled(&self, objectives: &[f64]) -> bool {
        let is_small = |change: f64, level: f64| change.abs() <= self.epsilon_harmony * level.abs();
        let is_still =
            objectives.len() > 1 && objectives.windows(2).rev().take(2).all(|it| is_small(it[1] - it[0], it[0]));
        // Rounds may swing between two states: this slope is blind to that.
        is_still || matches!(objectives, [.., a, b, _, d, e] if is_small((e - a + 2.0 * (d - b)) / 8.0, (d + e) / 2.0))
    }
}
