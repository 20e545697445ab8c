//! t-SNE of a graph, by the `bhtsne` crate.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use bhtsne::{Neighbor, tSNE};
use cytearc_storage::layout::OverBudget;
use cytearc_storage::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::team::random;
use super::{Checked, Graph, Points, invalid, require};

/// From this many cells on, repulsion is interpolated on a grid. Below, a Barnes-Hut tree is faster.
const GRID_FROM: usize = 1000;
/// The spread of the start.
const SPREAD: f64 = 1e-4;
/// The width of a layout for which the estimate has a grid. With the defaults, 100,000 cells take a tenth.
const LIKELY_WIDTH: f32 = 200.0;

/// The parameters of t-SNE in two dimensions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tsne {
    /// The steps of the descent.
    #[serde(alias = "max_iter")]
    pub iterations: usize,
    /// The first of those, in which attraction is exaggerated.
    #[serde(alias = "early_iter")]
    pub early_iterations: usize,
    /// By how much.
    #[serde(alias = "alpha")]
    pub exaggeration: f64,
    /// Seeds the jitter that parts cells with the same start.
    pub seed: u64,
}

impl Default for Tsne {
    fn default() -> Self {
        Self { iterations: 500, early_iterations: 200, exaggeration: 10.0, seed: 4444 }
    }
}

impl Tsne {
    /// Names a parameter that cannot be used.
    pub fn check(&self) -> Checked {
        let early = self.early_iterations;
        require((1..=100_000).contains(&self.iterations), "iterations", self.iterations, "from 1 to 100,000")?;
        require(early <= self.iterations, "early_iterations", early, "at most the iterations")?;
        require((1.0..=100.0).contains(&self.exaggeration), "exaggeration", self.exaggeration, "from 1 to 100")
    }

    /// The memory of [`run`](Self::run). A layout that grows far wider than usual takes more, and is stopped
    /// if that exceeds the budget.
    pub fn bytes(&self, cells: usize, k: usize) -> u64 {
        bytes_at(cells, k, LIKELY_WIDTH)
    }

    /// Lays out the graph. `start` and the result have two values for each cell.
    ///
    /// It runs on one thread, because on more the library's sums depend on their timing.
    pub fn run(&self, graph: &Graph, start: &[f32], context: &Context) -> Result<Vec<f32>> {
        self.run_expecting(LIKELY_WIDTH, graph, start, context)
    }

    pub(super) fn run_expecting(
        &self,
        width: f32,
        graph: &Graph,
        start: &[f32],
        context: &Context,
    ) -> Result<Vec<f32>> {
        self.check().and_then(|()| graph.check()).map_err(invalid("t-SNE"))?;
        let (cells, k, start) = (graph.cells(), graph.k, Points::new(start, 2)?);
        require(start.len() == cells, "the start's length", start.len(), "the graph's").map_err(invalid("t-SNE"))?;
        let step = || format!("t-SNE of {cells} cells with {k} neighbours each");
        context.resources.admit(bytes_at(cells, k, width), step)?;
        context.progress.begin("t-SNE", self.iterations as u64);

        let order = start.equals_together();
        let mut place_of = vec![0; cells];
        order.iter().zip(0..).for_each(|(&cell, place)| place_of[cell as usize] = place);
        let (neighbours, perplexity) = affinities(graph, &order, &place_of);
        let descend = || {
            let samples = vec![(); cells];
            let mut fit = tSNE::<f32, (), 2>::new(&samples);
            fit.perplexity(perplexity.min((cells - 1) as f32 / 3.0).max(0.5))
                .epochs(self.iterations)
                .stop_lying_epoch(self.early_iterations)
                .momentum_switch_epoch(self.early_iterations)
                .early_exaggeration(self.exaggeration as f32)
                .initial_embedding(self.shrunk(&start.gather(&order)))
                .epoch_callback(|_, layout: &[f32]| {
                    context.progress.advance(1);
                    let (low, high) = layout.iter().fold((0f32, 0f32), |(low, high), &at| (low.min(at), high.max(at)));
                    if let Err(refusal) = context.resources.admit(bytes_at(cells, k, high - low), step) {
                        // The library offers no other way out of its loop.
                        resume_unwind(Box::new(refusal));
                    }
                });
            match cells < GRID_FROM {
                true => fit.barnes_hut_with_neighbors(0.5, &neighbours).embedding(),
                false => fit.fit_sne_with_neighbors(&neighbours).embedding(),
            }
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build();
        let pool = pool.map_err(|error| Error::io("start a thread for", "t-SNE", std::io::Error::other(error)))?;
        let layout = catch_unwind(AssertUnwindSafe(|| pool.install(descend)))
            .map_err(|cause| *cause.downcast::<OverBudget>().unwrap_or_else(|cause| resume_unwind(cause)))?;
        Ok(Points::new(&layout, 2)?.gather(&place_of))
    }

    fn shrunk(&self, start: &[f32]) -> Vec<f32> {
        let mean = |power| start.iter().map(|&value| f64::from(value).powi(power)).sum::<f64>() / start.len() as f64;
        let (middle, mut random) = (mean(1), random(self.seed, 0));
        let spread = (mean(2) - middle * middle).max(1e-30).sqrt();
        let place = |&value: &f32| SPREAD * ((f64::from(value) - middle) / spread + 0.02 * (random.f64() - 0.5));
        start.iter().map(place).map(|value| value as f32).collect()
    }
}

pub(super) fn bytes_at(cells: usize, k: usize, width: f32) -> u64 {
    // The grid has about six points to a unit of width. It and its transforms are doubled as they grow.
    let side = if cells < GRID_FROM { 0 } else { (6.5 * width.clamp(10.0, 1000.0)) as usize };
    (cells * (44 * k + 260) + 32 * side * side + (1 << 20)) as u64
}

/// The edges as distances, with the graph's typical perplexity. The library fits a Gaussian of that perplexity to each
/// row, and so returns to about the weights.
fn affinities(graph: &Graph, order: &[u32], place_of: &[u32]) -> (Vec<Vec<Neighbor<f32>>>, f32) {
    let mut entropy = 0.0;
    let row = |&cell: &u32| {
        let (targets, weights) = graph.row(cell as usize);
        let weights = weights.iter().map(|weight| weight.max(1e-20));
        let (heaviest, total) = (weights.clone().fold(0.0, f32::max), weights.clone().sum::<f32>());
        entropy += f64::from(libm::logf(total / heaviest));
        let neighbour = |(&target, weight): (&u32, f32)| {
            let square = libm::logf(heaviest / weight);
            entropy += f64::from(square * weight / total);
            Neighbor { index: place_of[target as usize] as usize, distance: square.sqrt() }
        };
        targets.iter().zip(weights).map(neighbour).collect()
    };
    (order.iter().map(row).collect(), libm::exp(entropy / order.len() as f64) as f32)
}
