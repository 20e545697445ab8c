//! Moving nodes to better clusters.
//!
//! All threads propose moves for a batch of the queue, and one makes them in order. A proposal is made anew if a
//! neighbour has moved since, so every move raises the modularity.

use std::collections::VecDeque;

use fastrand::Rng;

use super::Level;
use crate::graph::tally::Tally;
use crate::graph::team::spans;

/// A batch is this fraction of the nodes, so that few of its proposals go stale.
const BATCHES: usize = 48;
/// The nodes that a thread takes at a time.
const ITEM: usize = 1024;
/// The target that stands for a new cluster.
const ALONE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
enum State {
    Idle,
    Queued,
    Proposed,
    Stale,
}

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
    /// Moves nodes until none that was disturbed can gain. Labels are below the number of nodes.
    pub(super) fn move_nodes(&self, labels: &mut [u32], random: &mut Rng) {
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
        let mut queue = VecDeque::with_capacity(len);
        for first in runs.into_iter().map(|run| run as usize * run_len(len)) {
            queue.extend(first as u32..len.min(first + run_len(len)) as u32);
        }
        let (mut states, mut tally) = (vec![State::Queued; len], Tally::default());
        let (mut batch, mut proposals) = (Vec::new(), Vec::new());

        while !queue.is_empty() {
            batch.clear();
            batch.extend(queue.drain(..queue.len().min((len / BATCHES).max(ITEM))));
            let ahead = batch.len() > ITEM;
            batch.iter().for_each(|&node| states[node as usize] = if ahead { State::Proposed } else { State::Stale });
            proposals.resize(batch.len(), Move::default());
            if ahead {
                self.team.each(spans(batch.len(), ITEM).zip(proposals.chunks_mut(ITEM)), |tally, (span, proposals)| {
                    for (proposal, &node) in proposals.iter_mut().zip(&batch[span]) {
                        *proposal = clusters.propose(node as usize, tally);
                    }
                });
            }
            for (node, &early) in batch.iter().map(|&node| node as usize).zip(&proposals) {
                let stale = std::mem::replace(&mut states[node], State::Idle) == State::Stale;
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
                for edge in self.network.of(node) {
                    let state = &mut states[edge.to as usize];
                    if *state == State::Proposed {
                        *state = State::Stale;
                    } else if (*state == State::Idle) & (clusters.labels[edge.to as usize] != target) {
                        *state = State::Queued;
                        queue.push_back(edge.to);
                    }
                }
            }
        }
    }
}

fn run_len(nodes: usize) -> usize {
    (nodes / 1024).clamp(1, 64)
}
