//! Merging clusters that are each other's nearest, in rounds.
//!
//! A merge never brings a third cluster nearer, so a cluster looks again only when it or its nearest has merged.
//! Weights are whole numbers, whose sums come out the same from both ends of an edge.

use std::ops::AddAssign;

use cytearc_storage::Context;

use crate::graph::edges::Network;
use crate::graph::tally::Tally;
use crate::graph::team::{Team, prefetch};

const NONE: u32 = u32::MAX;

/// Two nodes that become the next one. The first nodes are the cells.
#[derive(Debug, Clone, Copy)]
pub(super) struct Merge {
    pub children: [u32; 2],
    pub height: f64,
    /// The edges between the two.
    pub edges: u32,
}

/// A tree for each connected part of a graph. No merge is lower than its children.
pub(super) struct Tree {
    /// The edges of each cell.
    pub degrees: Vec<u32>,
    pub merges: Vec<Merge>,
}

#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Bond {
    weight: u64,
    edges: u32,
}

impl AddAssign for Bond {
    fn add_assign(&mut self, other: Self) {
        *self = Self { weight: self.weight + other.weight, edges: self.edges + other.edges };
    }
}

/// A cell of another cluster, and the bond to that. A cluster may have several to the same.
type Link = (u32, Bond);

/// A cluster, which is kept at the place of one of its cells.
#[derive(Clone, Copy)]
struct Cluster {
    volume: f64,
    node: u32,
    nearest: u32,
}

impl Tree {
    pub fn bytes(cells: usize, k: usize) -> u64 {
        (2 * cells * k * size_of::<Link>() + 200 * cells) as u64
    }

    pub fn worker_bytes(cells: usize, _: usize) -> u64 {
        Tally::<Bond>::bytes(cells) + (size_of::<Link>() * cells) as u64
    }

    pub fn new(network: Network, team: Team, context: &Context) -> Self {
        let (cells, volumes) = (network.len(), network.volumes());
        let total: f64 = volumes.iter().sum();
        // A power of two keeps the weights exact, all but those that are lost in the total anyway.
        let scale = libm::ldexp(1.0, 62 - libm::frexp(total).1);
        let link = |to, weight: f32| (to, Bond { weight: ((f64::from(weight) * scale) as u64).max(1), edges: 1 });
        let mut links: Vec<[Box<[Link]>; 2]> = (0..cells)
            .map(|cell| [network.of(cell).iter().map(|edge| link(edge.to, edge.weight)).collect(), Box::default()])
            .collect();
        let degrees = (0..cells).map(|cell| network.of(cell).len() as u32).collect();
        drop(network);
        let mut clusters: Vec<Cluster> =
            volumes.into_iter().zip(0..).map(|(volume, node)| Cluster { volume, node, nearest: NONE }).collect();
        // Each cell's cluster, and the next cell of that in a ring.
        let mut owners: Vec<u32> = (0..cells as u32).collect();
        let (mut rings, mut sizes, mut bonds) = (owners.clone(), vec![1u32; cells], vec![Bond::default(); cells]);
        let (mut merges, mut alive) = (Vec::<Merge>::with_capacity(cells), owners.clone());
        let (mut looking, mut merged, mut all_looked) = (alive.clone(), vec![false; cells], true);

        loop {
            let mut found = vec![(NONE, Bond::default()); looking.len()];
            let (mut rest, mut passed) = (&mut links[..], 0);
            let step = looking.len().div_ceil(8 * team.threads).clamp(8, 1024);
            let items = looking.chunks(step).zip(found.chunks_mut(step)).map(|(looking, found)| {
                let first = std::mem::replace(&mut passed, looking[looking.len() - 1] + 1);
                (looking, found, first, rest.split_off_mut(..(passed - first) as usize).unwrap_or_default())
            });
            team.each(items, |tally, (looking, found, first, links)| {
                for (step, (&at, found)) in looking.iter().zip(found).enumerate() {
                    if let Some(&[next, after, .., last]) = looking.get(step + 1..step + 5) {
                        let of = |at: u32| &links[(at - first) as usize];
                        prefetch(std::slice::from_ref(of(last)));
                        of(after).iter().for_each(|links| prefetch(&links[..links.len().min(64)]));
                        of(next).iter().flatten().take(64).for_each(|link| prefetch(&owners[link.0 as usize..][..1]));
                    }
                    *found = look(at, &mut links[(at - first) as usize], &owners, &clusters, alive.len(), tally);
                }
            });
            for (&at, found) in looking.iter().zip(found) {
                (clusters[at as usize].nearest, bonds[at as usize]) = found;
            }

            let before = merges.len();
            for a in looking.iter().map(|&at| at as usize) {
                let b = clusters[a].nearest as usize;
                if merged[a] || clusters.get(b).is_none_or(|other| other.nearest as usize != a) {
                    continue;
                }
                let [low, high] =
                    if clusters[a].node < clusters[b].node { [a, b] } else { [b, a] }.map(|at| clusters[at]);
                let (children, weight) = ([low.node, high.node], bonds[a].weight as f64 / scale);
                let heights =
                    children.map(|node| (node as usize).checked_sub(cells).map_or(0.0, |at| merges[at].height));
                let height = (low.volume / total * (high.volume / weight)).max(heights[0]).max(heights[1]);
                let (kept, gone) = if sizes[a] >= sizes[b] { (a, b) } else { (b, a) };
                clusters[kept] =
                    Cluster { volume: low.volume + high.volume, node: (cells + merges.len()) as u32, nearest: NONE };
                merges.push(Merge { children, height, edges: bonds[a].edges });
                let mut cell = gone;
                for _ in 0..sizes[gone] {
                    (owners[cell], cell) = (kept as u32, rings[cell] as usize);
                }
                rings.swap(a, b);
                sizes[kept] += sizes[gone];
                links[kept][1] = std::mem::take(&mut links[gone][0]);
                (merged[a], merged[b]) = (true, true);
            }
            context.progress.advance((merges.len() - before) as u64);
            if merges.len() == before && all_looked {
                return Self { degrees, merges };
            }
            // Rounding may leave a stale nearest that pairs with none, and then all look again.
            all_looked = merges.len() == before;
            let disturbed = |at: u32| merged.get(at as usize).is_some_and(|&merged| merged);
            alive.retain(|&at| owners[at as usize] == at);
            let earlier = std::mem::take(&mut looking);
            looking.reserve_exact(alive.len());
            looking.extend(
                alive.iter().filter(|&&at| all_looked || disturbed(at) || disturbed(clusters[at as usize].nearest)),
            );
            drop(earlier);
            looking.iter().for_each(|&at| merged[at as usize] = false);
        }
    }
}

/// Finds a cluster's nearest, and leaves it one link to each other cluster.
fn look(
    at: u32,
    links: &mut [Box<[Link]>; 2],
    owners: &[u32],
    clusters: &[Cluster],
    alive: usize,
    tally: &mut Tally<Bond>,
) -> Link {
    let len = links[0].len() + links[1].len();
    tally.count(len.min(alive), links.iter().flatten().map(|&(cell, bond)| (owners[cell as usize], bond)));
    tally.sums().for_each(|(other, _)| prefetch(&clusters[other as usize..][..1]));
    let outward = tally.sums().filter(|&(other, _)| other != at);
    if !links[1].is_empty() || tally.sums().len() < len - len / 4 {
        *links = Default::default();
        let mut kept = Vec::with_capacity(tally.sums().len());
        kept.extend(outward.clone());
        links[0] = kept.into();
    }
    let (volume, mut best, mut rank) = (clusters[at as usize].volume, (NONE, Bond::default()), (0.0, NONE));
    for (other, bond) in outward {
        let cluster = &clusters[other as usize];
        let similarity = bond.weight as i64 as f64 / (volume * cluster.volume);
        if similarity > rank.0 || similarity == rank.0 && cluster.node < rank.1 {
            (best, rank) = ((other, bond), (similarity, cluster.node));
        }
    }
    best
}
