//! Moving nodes to better clusters.
//!
//! All threads propose moves for a batch of the queued nodes, and one makes them in order. A proposal is made anew if a
//! neighbour has moved since, so every move raises the modularity.

use fastrand::Rng;

use super::Level;
use crate::graph::tally::Tally;
use crate::graph::team::prefetch;

/// A batch is this fraction of the nodes, so that few of its proposals go stale.
const BATCHES: usize = 48;
/// The nodes that a thread takes at a time.
const ITEM: usize = 1024;
/// The target that stands for a new cluster.
const ALONE: u32 = u32::MAX;

/// The bits of a node's state. With both, its proposal is stale.
const QUEUED: u8 = 1;
const PROPOSED: u8 = 2;

#[derive(Clone, Copy, Default)]
struct Move {
    target: u32,
    /// The weight of the node's edges into the target, less that into its own cluster.
    weight: f64,
}

struct Clusters<'a> {
    level: &'a Level<'a>,
    labels: &'a mut [u32],
    volumes: Vec<f64>,
    sizes: Vec<u32>,
}

impl Clusters<'_> {
    /// Brings into the cache what the nodes after `nodes[at]` will need.
    #[inline(always)]
    fn expect(&self, nodes: &[u32], at: usize) {
        if at + 3 < nodes.len() {
            for edge in self.level.network.along(nodes, at + 3) {
                prefetch(&self.labels[edge.to as usize..][..1]);
            }
        }
    }

    #[inline(always)]
    fn propose(&self, node: usize, tally: &mut Tally<f64>) -> Move {
        let (edges, own, volume) = (self.level.network.of(node), self.labels[node], self.level.volumes[node]);
        tally.count(edges.len(), edges.iter().map(|edge| (self.labels[edge.to as usize], f64::from(edge.weight))));
        let (cost, mut inside) = (self.level.chance * volume, 0.0);
        let (mut best, mut best_gain) = (Move { target: ALONE, weight: 0.0 }, 0.0);
        for (target, weight) in tally.sums() {
            let gain = weight - cost * self.volumes[target as usize];
            inside = if target == own { weight } else { inside };
            if (gain > best_gain) & (target != own) {
                (best, best_gain) = (Move { target, weight }, gain);
            }
        }
        Move { weight: best.weight - inside, ..best }
    }

    /// Whether a move gains more than rounding could explain.
    fn gains(&self, node: usize, proposal: Move) -> bool {
        let (own, volume) = (self.labels[node] as usize, self.level.volumes[node]);
        let others = if self.sizes[own] > 1 { self.volumes[own] - volume } else { 0.0 };
        let joined = self.volumes.get(proposal.target as usize).copied().unwrap_or(0.0);
        proposal.weight - self.level.chance * volume * (joined - others) > 1e-6 * volume
    }
}

impl Level<'_> {
    /// Moves nodes until none that was disturbed can gain, or for a number of `sweeps`. Labels are below the number of nodes.
    pub(super) fn move_nodes(&self, labels: &mut [u32], sweeps: usize, random: &mut Rng) {
        let len = labels.len();
        let (mut volumes, mut sizes) = (vec![0.0; len], vec![0; len]);
        for (&label, volume) in labels.iter().zip(self.volumes) {
            volumes[label as usize] += volume;
            sizes[label as usize] += 1;
        }
        let mut unused = Vec::with_capacity(len);
        unused.extend((0..len as u32).filter(|&label| sizes[label as usize] == 0));
        let mut clusters = Clusters { level: self, labels, volumes, sizes };
        // Short runs in a random order read memory nearly as well as one sweep.
        let mut runs: Vec<u32> = (0..len.div_ceil(run_len(len)) as u32).collect();
        random.shuffle(&mut runs);
        let (mut states, mut tally) = (vec![QUEUED; len], Tally::default());
        let (mut batch, mut proposals) = (Vec::new(), Vec::new());
        // The runs are swept round and round, until a whole sweep finds nothing queued.
        let mut sweep = runs.iter().cycle().take(sweeps.saturating_mul(runs.len()));
        loop {
            batch.clear();
            for &run in sweep.by_ref().take(runs.len()) {
                let first = run as usize * run_len(len);
                let nodes = first..len.min(first + run_len(len));
                batch.extend(nodes.filter(|&node| states[node] == QUEUED).map(|node| node as u32));
                if batch.len() >= (len / BATCHES).max(ITEM) {
                    break;
                }
            }
            if batch.is_empty() {
                return;
            }
            let ahead = batch.len() > 3 * ITEM / 2;
            batch.iter().for_each(|&node| states[node as usize] = if ahead { PROPOSED } else { PROPOSED | QUEUED });
            proposals.resize(batch.len(), Move::default());
            if ahead {
                self.team.each(batch.chunks(ITEM).zip(proposals.chunks_mut(ITEM)), |tally, (nodes, proposals)| {
                    for (at, proposal) in proposals.iter_mut().enumerate() {
                        clusters.expect(nodes, at);
                        *proposal = clusters.propose(nodes[at] as usize, tally);
                    }
                });
            }
            for (node, &early) in batch.iter().map(|&node| node as usize).zip(&proposals) {
                let stale = std::mem::take(&mut states[node]) != PROPOSED;
                let proposal = if stale { clusters.propose(node, &mut tally) } else { early };
                if !clusters.gains(node, proposal) {
                    continue;
                }
                let own = clusters.labels[node] as usize;
                clusters.sizes[own] -= 1;
                clusters.volumes[own] -= self.volumes[node];
                if clusters.sizes[own] == 0 {
                    clusters.volumes[own] = 0.0;
                    unused.push(own as u32);
                }
                let target = match proposal.target {
                    ALONE => unused.pop().expect("a node has left its cluster"),
                    target => target,
                };
                clusters.labels[node] = target;
                clusters.sizes[target as usize] += 1;
                clusters.volumes[target as usize] += self.volumes[node];
                for other in self.network.of(node).iter().map(|edge| edge.to as usize) {
                    states[other] |= u8::from((states[other] >= PROPOSED) | (clusters.labels[other] != target));
                }
            }
        }
    }
}

fn run_len(nodes: usize) -> usize {
    (nodes / 1024).clamp(1, 64)
}
