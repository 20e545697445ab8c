//! Leiden clustering: move nodes, refine the clusters, merge the refined parts into nodes, and repeat.

mod moving;
mod refine;

use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

use super::edges::{Edge, Network};
use super::labels::{Groups, rank_by_size, renumber};
use super::tally::Tally;
use super::team::{Team, random, spans};
use super::{Checked, Graph, invalid, require};

/// The randomness of the refinement, in mean edge weights.
const RANDOMNESS: f64 = 0.01;
/// On more nodes than this, the first of several iterations merges after two sweeps. Growing clusters node by node
/// takes dozens, and ends at a lower modularity.
const LARGE: usize = 200_000;
/// Luck matters most in small graphs, so those get the best of as many starts as have this many edges in all.
const SMALL: usize = 400_000;

/// The parameters of Leiden.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Leiden {
    /// The runs of the algorithm, each from the result of the last.
    pub iterations: usize,
    /// Seeds the order of the moves and the refinement.
    #[serde(alias = "random_seed")]
    pub seed: u64,
}

impl Default for Leiden {
    fn default() -> Self {
        Self { iterations: 3, seed: 4444 }
    }
}

/// The clusters at one resolution.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Partition {
    /// Each cell's cluster, from 1 by falling size.
    pub labels: Vec<u32>,
    /// Their number.
    pub clusters: usize,
    /// Their modularity at that resolution.
    pub modularity: f64,
}

/// A graph whose nodes are cells or sets of them.
#[derive(Clone, Copy)]
struct Level<'a> {
    network: &'a Network,
    /// The weight of the edges of each node's cells, those within it included.
    volumes: &'a [f64],
    /// Two sets are expected to be joined by this times the product of their volumes.
    chance: f64,
    team: Team,
}

impl Leiden {
    /// Names a parameter that cannot be used.
    pub fn check(&self) -> Checked {
        require((1..=1000).contains(&self.iterations), "iterations", self.iterations, "from 1 to 1,000")
    }

    /// The memory of [`run`](Self::run).
    pub fn bytes(&self, cells: usize, k: usize, resolutions: usize) -> u64 {
        Network::bytes(cells, k) + ((8 + 4 * resolutions) * cells) as u64 + run_bytes(cells, k) + worker_bytes(cells, k)
    }

    /// Maximises the modularity of the sum of the graph's two directions, at each resolution apart.
    pub fn run(&self, graph: &Graph, resolutions: &[f64], context: &Context) -> Result<Vec<Partition>> {
        let positive = |&value: &f64| require(value.is_finite() && value > 0.0, "a resolution", value, "above 0");
        self.check()
            .and(resolutions.iter().try_for_each(positive))
            .and_then(|()| graph.check())
            .map_err(invalid("Leiden"))?;
        let (cells, k) = (graph.cells(), graph.k);
        let (bytes, each) = (self.bytes(cells, k, resolutions.len()), worker_bytes(cells, k));
        let step = || format!("Leiden clustering of {cells} cells with {k} neighbours each");
        let all = Team::new(context, bytes, each, step)?;
        // Resolutions run side by side as far as the memory goes, and share out the threads.
        let spare = context.resources.free() - bytes - (all.threads as u64 - 1) * each;
        let side_by_side = all.threads.min(resolutions.len()).min(1 + (spare / run_bytes(cells, k)) as usize).max(1);
        let team = Team { threads: all.threads / side_by_side, ..all };

        let starts = (SMALL / (cells * k)).clamp(1, 12);
        context.progress.begin("Leiden", (resolutions.len() * starts * self.iterations) as u64);
        let network = Network::new(graph, |a, b| a + b, all);
        let volumes = network.volumes();
        let total = volumes.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let randomness = RANDOMNESS * total / network.edges.len().max(1) as f64;
        let mut partitions = vec![Partition::default(); resolutions.len()];
        Team { threads: side_by_side, ..all }.each(
            partitions.iter_mut().zip(resolutions),
            |(), (partition, resolution)| {
                let base =
                    Level { network: &network, volumes: &volumes, chance: (resolution / total).min(1e100), team };
                let mut random = random(self.seed, 0);
                for start in 0..starts {
                    let mut labels: Vec<u32> = (0..cells as u32).collect();
                    for iteration in 0..self.iterations {
                        labels =
                            base.improve(labels, iteration == 0 && self.iterations > 1, randomness, random.u64(..));
                        context.progress.advance(1);
                    }
                    let clusters = rank_by_size(&mut labels);
                    let modularity = base.quality(&labels, clusters) / total;
                    if start == 0 || modularity > partition.modularity {
                        *partition = Partition { labels, clusters, modularity };
                    }
                }
            },
        );
        Ok(partitions)
    }
}

/// Two merged levels, neither larger than the first, and the state of their nodes.
fn run_bytes(cells: usize, k: usize) -> u64 {
    2 * Network::bytes(cells, k) + 72 * cells as u64
}

fn worker_bytes(cells: usize, k: usize) -> u64 {
    Tally::<f64>::bytes(cells) + 24 * cells as u64 + (48 * cells * k).min(8 << 20) as u64
}

impl Level<'_> {
    /// One run of the algorithm from `labels`.
    fn improve(self, mut labels: Vec<u32>, first: bool, randomness: f64, seed: u64) -> Vec<u32> {
        let (mut random, mut merged) = (random(seed, 0), None::<(Network, Vec<f64>)>);
        let mut node_of: Vec<u32> = (0..labels.len() as u32).collect();
        loop {
            let level = merged.as_ref().map_or(self, |(network, volumes)| Level { network, volumes, ..self });
            let sweeps = if first && labels.len() > LARGE { 2 } else { usize::MAX };
            level.move_nodes(&mut labels, sweeps, &mut random);
            let clusters = renumber(&mut labels);
            if clusters == labels.len() {
                break;
            }
            let (parts, count) = level.refine(&labels, clusters, randomness, random.u64(..));
            // If nothing is worth joining, the clusters themselves become the nodes.
            let (parts, count) = if count < labels.len() { (parts, count) } else { (labels.clone(), clusters) };
            let groups = Groups::new(&parts, count);
            labels = (0..count).map(|part| labels[groups.of(part)[0] as usize]).collect();
            node_of.iter_mut().for_each(|node| *node = parts[*node as usize]);
            merged = Some(level.merge(&parts, &groups));
        }
        node_of.iter_mut().for_each(|node| *node = labels[*node as usize]);
        node_of
    }

    /// The graph whose nodes are the parts, and their volumes.
    fn merge(&self, parts: &[u32], groups: &Groups) -> (Network, Vec<f64>) {
        let (count, old) = (groups.starts.len() - 1, self.network);
        let mut network = Network { starts: Vec::with_capacity(count + 1), edges: Vec::with_capacity(old.edges.len()) };
        network.starts.push(0);
        let work = |tally: &mut Tally<f64>, span: std::ops::Range<usize>| {
            let (mut ends, mut edges) = (Vec::with_capacity(span.len()), Vec::new());
            for part in span {
                let rows = groups.span(part).map(|at| old.along(&groups.members, at));
                let keys = rows.clone().map(<[Edge]>::len).sum::<usize>().min(count);
                tally.count(keys, rows.flatten().map(|edge| (parts[edge.to as usize], f64::from(edge.weight))));
                let outward = tally.sums().filter(|&(to, _)| to as usize != part);
                edges.extend(outward.map(|(to, weight)| Edge { to, weight: weight as f32 }));
                ends.push(edges.len());
            }
            (ends, edges)
        };
        self.team.map(spans(count, (count << 15) / (old.edges.len() + 1) + 1), work, |(ends, edges)| {
            network.starts.extend(ends.iter().map(|end| network.edges.len() + end));
            network.edges.extend(edges);
        });
        let volume = |part| groups.of(part).iter().map(|&node| self.volumes[node as usize]).sum();
        (network, (0..count).map(volume).collect())
    }

    /// The weight within clusters beyond what chance would give, for labels from 1.
    fn quality(&self, labels: &[u32], clusters: usize) -> f64 {
        let (mut inner, mut volumes) = (0.0, vec![0.0; clusters + 1]);
        for (node, &label) in labels.iter().enumerate() {
            volumes[label as usize] += self.volumes[node];
            let within = self.network.of(node).iter().filter(|edge| labels[edge.to as usize] == label);
            inner += within.map(|edge| f64::from(edge.weight)).sum::<f64>();
        }
        inner - self.chance * volumes.iter().map(|volume| volume * volume).sum::<f64>()
    }
}
