//! UMAP's stochastic gradient descent, in rounds that any number of threads can share.
//!
//! In each epoch a cell moves step by step, while it sees all others where the last epoch left them. Its
//! random draws depend only on the seed, the epoch and its block.

mod blocks;
mod curve;
mod epoch;

use cytearc_storage::{Context, Result};
use fearless_simd::dispatch;
use serde::{Deserialize, Serialize};

use self::blocks::{Blocks, LANES};
use self::epoch::Epoch;
use super::edges::Network;
use super::team::{Team, random};
use super::{Checked, Graph, Points, invalid, require};

/// The blocks that a thread takes at a time.
const ITEM: usize = 16;
const WORKER_BYTES: u64 = 1 << 17;

/// The parameters of UMAP.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Umap {
    /// The dimensions of the layout, up to 4.
    #[serde(alias = "umap_dims")]
    pub dims: usize,
    /// The passes over the graph.
    #[serde(alias = "n_epochs")]
    pub epochs: usize,
    /// The scale of the layout.
    pub spread: f64,
    /// How closely cells may pack.
    pub min_dist: f64,
    /// The first step size, which falls linearly to 0.
    #[serde(alias = "initial_alpha")]
    pub learning_rate: f64,
    /// The random cells that repel for each edge that attracts.
    #[serde(alias = "negative_sample_rate")]
    pub negatives: usize,
    /// The weight of their repulsion.
    #[serde(alias = "repulsion_strength")]
    pub repulsion: f64,
    /// Seeds their choice.
    #[serde(alias = "random_seed")]
    pub seed: u64,
}

impl Default for Umap {
    fn default() -> Self {
        Self {
            dims: 2,
            epochs: 300,
            spread: 2.0,
            min_dist: 1.0,
            learning_rate: 1.0,
            negatives: 5,
            repulsion: 1.0,
            seed: 4444,
        }
    }
}

impl Umap {
    /// Names a parameter that cannot be used.
    pub fn check(&self) -> Checked {
        let rate = self.learning_rate;
        require((1..=4).contains(&self.dims), "dims", self.dims, "from 1 to 4")?;
        require((1..=100_000).contains(&self.epochs), "epochs", self.epochs, "from 1 to 100,000")?;
        require((0.01..=100.0).contains(&self.spread), "spread", self.spread, "from 0.01 to 100")?;
        require((0.0..=self.spread).contains(&self.min_dist), "min_dist", self.min_dist, "from 0 to the spread")?;
        require(rate > 0.0 && rate <= 100.0, "learning_rate", rate, "above 0 and at most 100")?;
        require(self.negatives <= 1000, "negatives", self.negatives, "at most 1,000")?;
        require((0.0..=1000.0).contains(&self.repulsion), "repulsion", self.repulsion, "from 0 to 1,000")
    }

    /// The memory of [`run`](Self::run). A graph in which one cell is a neighbour of over a tenth of all may take more.
    pub fn bytes(&self, cells: usize, k: usize) -> u64 {
        self.bytes_with(cells, k, Blocks::likely_rows(cells, k))
    }

    fn bytes_with(&self, cells: usize, k: usize, rows: usize) -> u64 {
        let blocks = Blocks::bytes(cells, rows).max(Network::making_bytes(cells, k));
        blocks + Network::bytes(cells, k).max(48 * (cells + 2 * LANES) as u64) + WORKER_BYTES
    }

    /// Lays out the fuzzy union of the graph's two directions. `start` and the result have `dims` values for each cell.
    pub fn run(&self, graph: &Graph, start: &[f32], context: &Context) -> Result<Vec<f32>> {
        self.check().and_then(|()| graph.check()).map_err(invalid("UMAP"))?;
        let (cells, k, start) = (graph.cells(), graph.k, Points::new(start, self.dims)?);
        require(start.len() == cells, "the start's length", start.len(), "the graph's").map_err(invalid("UMAP"))?;
        let step = || format!("UMAP of {cells} cells with {k} neighbours each");
        let team = Team::new(context, self.bytes(cells, k), WORKER_BYTES, step)?;
        context.progress.begin("UMAP", self.epochs as u64);
        let network = Network::new(graph, |a, b| a + b - a * b, team);
        let admit = |rows| Ok(context.resources.admit(self.bytes_with(cells, k, rows), step)?);
        let blocks = Blocks::new(network, k, start, team, admit)?;
        Ok(if self.dims <= 2 {
            self.descend::<2>(&blocks, start, team, context)
        } else {
            self.descend::<4>(&blocks, start, team, context)
        })
    }

    /// An axis beyond `dims` starts at 0 and stays there.
    fn descend<const D: usize>(&self, blocks: &Blocks, start: Points, team: Team, context: &Context) -> Vec<f32> {
        let (cells, padded) = (start.len(), start.len().next_multiple_of(LANES));
        let mut places = vec![[0.0; D]; cells + LANES];
        places
            .iter_mut()
            .zip(start.pick(&blocks.order))
            .for_each(|(place, row)| place[..row.len()].copy_from_slice(row));
        let (mut next, (a, b)) = (places.clone(), curve::fit(self.spread, self.min_dist));
        for number in 0..self.epochs {
            // A run of repelling cells may start anywhere, and wraps around.
            (cells..places.len()).for_each(|at| places[at] = places[at % cells]);
            let epoch = Epoch {
                blocks,
                places: &places,
                number: number as f32,
                rate: (self.learning_rate * (1.0 - number as f64 / self.epochs as f64)) as f32,
                a: a as f32,
                b: b as f32,
                negatives: self.negatives as f32,
                repulsion: self.repulsion as f32,
            };
            team.each(next[..padded].chunks_mut(ITEM * LANES).enumerate(), |gathered, (item, next)| {
                let mut random = random(self.seed, (number as u64) << 32 | item as u64);
                for (block, next) in (item * ITEM..).zip(next.chunks_mut(LANES)) {
                    dispatch!(team.level, simd => epoch.advance(simd, block, &mut random, gathered, next));
                }
            });
            std::mem::swap(&mut places, &mut next);
            context.progress.advance(1);
        }
        let mut layout = vec![0.0; cells * self.dims];
        for (&cell, place) in blocks.order.iter().zip(&places) {
            layout[cell as usize * self.dims..][..self.dims].copy_from_slice(&place[..self.dims]);
        }
        layout
    }
}
