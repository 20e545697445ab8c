use cytearc_compute::graph::{Index, Points, Search};
use cytearc_compute::sparse::{Projection, Weighted};
use cytearc_storage::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::threshold::threshold;
use super::{Checked, Components, Labels, Normalized, Sizes, checked, require};

/// The stage that scores each cell by the simulated doublets among its neighbours, as Scrublet does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Doublets {
    /// The doublets to simulate for each cell.
    pub simulation_ratio: f64,
    /// The share of cells that are expected to be doublets.
    pub expected_doublet_rate: f64,
    /// The neighbours to look at, before they are scaled up for the simulated points.
    pub save_k: usize,
    /// The score above which a cell is flagged, if it is not to be found from the simulation.
    pub threshold: Option<f64>,
    /// The cell column whose samples are scored apart.
    pub sample_column: Option<String>,
    /// The seed for drawing pairs.
    pub random_seed: u64,
}

impl Default for Doublets {
    fn default() -> Self {
        Self {
            simulation_ratio: 2.0,
            expected_doublet_rate: 0.05,
            save_k: 30,
            threshold: None,
            sample_column: None,
            random_seed: 4444,
        }
    }
}

/// How likely each cell is to be a doublet.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DoubletScores {
    /// Each cell's score, from 0 to 1.
    pub scores: Vec<f64>,
    /// Whether it is above its sample's threshold.
    pub predicted: Vec<bool>,
    /// The scores of the simulated doublets, sample after sample.
    pub simulated_scores: Vec<f64>,
    /// Each sample's threshold.
    pub thresholds: Vec<f64>,
}

impl Doublets {
    /// Checks the parameters.
    pub fn check(&self) -> Checked {
        let rate = self.expected_doublet_rate;
        require(self.simulation_ratio > 0.0 && self.simulation_ratio <= 100.0, "simulation_ratio must be in (0, 100]")?;
        require(rate > 0.0 && rate < 1.0, "expected_doublet_rate must be between 0 and 1")?;
        require(self.save_k >= 1, "save_k must be at least 1")?;
        require(self.threshold.is_none_or(|score| (0.0..=1.0).contains(&score)), "threshold must be from 0 to 1")
    }

    /// The doublets that are simulated from `cells`, and the search among both.
    fn plan(&self, cells: usize, search: &Search) -> (usize, Search) {
        let simulated = ((self.simulation_ratio * cells as f64).round_ties_even() as usize).max(1);
        let k = self.save_k.min(cells.max(2) - 1) as f64 * (1.0 + simulated as f64 / cells.max(1) as f64);
        (simulated, Search { k: k.round_ties_even() as usize, ..search.clone() })
    }

    /// What it holds beside the search: the points, the pairs and the scores.
    fn own_bytes(cells: usize, simulated: usize, dims: usize) -> u64 {
        ((cells + simulated) * (4 * dims + 24)) as u64
    }

    /// Its memory, with coordinates of `dims` dimensions.
    pub fn bytes(&self, sizes: &Sizes, dims: usize) -> u64 {
        let (simulated, search) = self.plan(sizes.kept, &Search::default());
        let adding = Weighted::worker_bytes(sizes.genes) + Projection::bytes(sizes.genes, dims);
        Self::own_bytes(sizes.kept, simulated, dims) + adding + search.streaming_bytes(sizes.kept + simulated, dims)
    }

    /// Scores the cells of each sample, given the values and the components that their coordinates came from.
    /// The search's `k` is replaced.
    pub fn run(
        &self,
        normalized: &Normalized,
        components: &Components,
        samples: Option<&Labels>,
        search: &Search,
        context: &Context,
    ) -> Result<DoubletScores> {
        checked("doublets", self.check())?;
        if components.loadings.is_empty() {
            return Err(Error::invalid("doublets", "they are scored on components: set pca.dims, or switch them off"));
        }
        let ([cells, genes], dims, projection) = (normalized.shape(), components.dims, components.projection());
        let held = Self::own_bytes(cells, self.plan(cells, search).0, dims) + Projection::bytes(genes, dims);
        context.resources.admit(held, || format!("simulating doublets of {cells} cells"))?;
        let (context, mut random) = (context.holding(held), fastrand::Rng::with_seed(self.random_seed));
        let samples = samples.cloned().unwrap_or_else(|| Labels::uniform(cells));
        let scores = vec![self.expected_doublet_rate; cells];
        let mut result = DoubletScores { scores, predicted: vec![false; cells], ..DoubletScores::default() };
        for (members, name) in samples.members().iter().zip(&samples.names) {
            if members.len() < 2 {
                log::warn!("{name}: a single cell makes no doublets, so its score is the expected rate");
                result.thresholds.push(1.0);
                continue;
            }
            let (simulated, search) = self.plan(members.len(), search);
            let mut draw = || members[random.u32(..members.len() as u32) as usize];
            let mut pairs: Vec<[u32; 2]> = (0..simulated).map(|_| [draw(), draw()]).collect();
            // The first cells of the pairs are then read in order.
            pairs.sort_unstable();
            let mut points = vec![0.0; (members.len() + simulated) * dims];
            let (observed, sums) = points.split_at_mut(members.len() * dims);
            for (point, &cell) in observed.chunks_mut(dims).zip(members) {
                point.copy_from_slice(&components.coordinates[cell as usize * dims..][..dims]);
            }
            normalized.matrix.project_sums(&pairs, &projection, sums, &context)?;

            let index = Index::build(Points::new(&points, dims)?, &search, &context)?;
            let counts = index.count_among(members.len(), &context)?;
            let score = |&count: &u32| self.score(count, index.k(), simulated as f64 / members.len() as f64);
            let first = result.simulated_scores.len();
            result.simulated_scores.extend(counts[members.len()..].iter().map(score));
            let found = || {
                self.believed(
                    threshold(&result.simulated_scores[first..]),
                    counts[..members.len()].iter().map(score),
                    name,
                )
            };
            let limit = self.threshold.unwrap_or_else(found);
            for (&cell, score) in members.iter().zip(counts.iter().map(score)) {
                (result.scores[cell as usize], result.predicted[cell as usize]) = (score, score > limit);
            }
            result.thresholds.push(limit);
        }
        Ok(result)
    }

    /// A threshold that was found from the simulated scores, or 1 if what it flags among `scores` cannot be doublets.
    fn believed(&self, limit: f64, scores: impl ExactSizeIterator<Item = f64>, sample: &str) -> f64 {
        /// Below this many cells, the simulated scores are too few to show their two heaps.
        const FEW: usize = 500;
        let (cells, flagged) = (scores.len(), scores.filter(|&score| score > limit).count());
        if flagged as f64 <= 4.0 * self.expected_doublet_rate * cells as f64 {
            return limit;
        }
        let is_void = cells < FEW || 2 * flagged > cells;
        let outcome = if is_void { "none is flagged" } else { "check their scores" };
        log::warn!(
            "{sample}: {flagged} of {cells} cells score like doublets, far more than doublets.expected_doublet_rate, so {outcome}; doublets.threshold sets the limit"
        );
        if is_void { 1.0 } else { limit }
    }

    /// The chance that a point is a doublet, if `simulated` of its `k` neighbours are simulated ones.
    fn score(&self, simulated: u32, k: usize, ratio: f64) -> f64 {
        let share = f64::from(simulated + 1) / (k + 2) as f64;
        let doublet = share * self.expected_doublet_rate / ratio;
        doublet / (doublet + (1.0 - share) * (1.0 - self.expected_doublet_rate))
    }
}
