//! Graphs with the same number of edges from every cell, and their undirected forms.

use super::points::first_outside;
use super::team::{Team, prefetch};
use super::{Checked, require};

/// Each cell's nearest others, nearest first.
#[derive(Debug, Clone, PartialEq)]
pub struct Neighbours {
    /// The neighbours of each cell.
    pub k: usize,
    /// Which they are, cell by cell.
    pub indices: Vec<u32>,
    /// Their Euclidean distances.
    pub distances: Vec<f32>,
}

/// A directed graph with `k` edges from each cell to distinct others.
#[derive(Debug, Clone, PartialEq)]
pub struct Graph {
    /// The edges from each cell.
    pub k: usize,
    /// Where they lead, cell by cell.
    pub targets: Vec<u32>,
    /// Their weights, from 0 to 1.
    pub weights: Vec<f32>,
}

pub(super) fn check_targets(k: usize, targets: &[u32]) -> Checked {
    if targets.is_empty() || !targets.len().is_multiple_of(k) {
        return Err(format!("{} edges do not make rows of {k}", targets.len()));
    }
    // The last row that named each cell.
    let mut named = vec![u32::MAX; targets.len() / k];
    for (cell, row) in (0..).zip(targets.chunks(k)) {
        named[cell as usize] = cell;
        let is_new =
            |&target: &u32| named.get_mut(target as usize).is_some_and(|by| std::mem::replace(by, cell) != cell);
        if !row.iter().all(is_new) {
            return Err(format!("the neighbours of cell {cell} are not distinct other cells"));
        }
    }
    Ok(())
}

fn check_rows(k: usize, targets: &[u32], values: &[f32], largest: f32) -> Checked {
    check_targets(k, targets)?;
    require(values.len() == targets.len(), "the number of values", values.len(), "that of the edges")?;
    match first_outside(values, 0.0, largest) {
        Some(at) => Err(format!("an edge of cell {} has the value {}, outside 0 to {largest:e}", at / k, values[at])),
        None => Ok(()),
    }
}

impl Neighbours {
    /// The number of cells.
    pub fn cells(&self) -> usize {
        self.indices.len() / self.k.max(1)
    }

    pub(super) fn check(&self) -> Checked {
        check_rows(self.k, &self.indices, &self.distances, f32::MAX)
    }
}

impl Graph {
    /// The number of cells.
    pub fn cells(&self) -> usize {
        self.targets.len() / self.k.max(1)
    }

    pub(super) fn check(&self) -> Checked {
        check_rows(self.k, &self.targets, &self.weights, 1.0)
    }

    pub(super) fn row(&self, cell: usize) -> (&[u32], &[f32]) {
        (&self.targets[cell * self.k..][..self.k], &self.weights[cell * self.k..][..self.k])
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Edge {
    pub to: u32,
    pub weight: f32,
}

/// An undirected graph without loops. Each edge is listed at both ends, and has a positive weight.
pub(super) struct Network {
    /// Where each node's edges start, and where the last one's end.
    pub starts: Vec<usize>,
    pub edges: Vec<Edge>,
}

impl Network {
    /// The memory of one that is made from a graph.
    pub fn bytes(cells: usize, k: usize) -> u64 {
        (16 * cells * k + 8 * cells + 8) as u64
    }

    /// What making it takes besides.
    pub fn making_bytes(cells: usize, k: usize) -> u64 {
        (4 * cells * k + 4096) as u64
    }

    /// Joins the weights of each pair's two directions, where an absent one is 0. `join` must be symmetric.
    pub fn new(graph: &Graph, join: impl Fn(f32, f32) -> f32, team: Team) -> Self {
        const CELLS: usize = 4096;
        let (cells, k) = (graph.cells(), graph.k);
        let mut backs = vec![0.0; cells * k];
        team.each(backs.chunks_mut(CELLS * k).enumerate(), |(), (item, backs)| {
            for (backs, cell) in backs.chunks_mut(k).zip(item * CELLS..) {
                for (back, &target) in backs.iter_mut().zip(graph.row(cell).0) {
                    let (targets, weights) = graph.row(target as usize);
                    let matching = |(&to, weight): (&u32, &f32)| if to as usize == cell { weight.to_bits() } else { 0 };
                    *back = f32::from_bits(targets.iter().zip(weights).map(matching).fold(0, |a, b| a | b));
                }
            }
        });
        // An edge is listed at its source, and at its target too unless that has an edge back.
        let forward = || (0..cells).rev().flat_map(|cell| (cell * k..(cell + 1) * k).rev().map(move |at| (cell, at)));
        let mut starts = vec![0; cells + 1];
        forward().filter(|&(_, at)| graph.weights[at] > 0.0).for_each(|(cell, at)| {
            starts[cell] += 1;
            starts[graph.targets[at] as usize] += usize::from(backs[at] == 0.0);
        });
        (0..cells).for_each(|cell| starts[cell + 1] += starts[cell]);
        let mut edges = vec![Edge::default(); starts[cells]];
        let mut put = |node: usize, edge| {
            starts[node] -= 1;
            edges[starts[node]] = edge;
        };
        forward().filter(|&(_, at)| graph.weights[at] > 0.0).for_each(|(cell, at)| {
            let (to, weight) = (graph.targets[at], join(graph.weights[at], backs[at]));
            put(cell, Edge { to, weight });
            if backs[at] == 0.0 {
                put(to as usize, Edge { to: cell as u32, weight });
            }
        });
        Self { starts, edges }
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub fn of(&self, node: usize) -> &[Edge] {
        &self.edges[self.starts[node]..self.starts[node + 1]]
    }

    /// The edges of `nodes[at]`, while those of later ones are brought into the cache.
    #[inline(always)]
    pub fn along(&self, nodes: &[u32], at: usize) -> &[Edge] {
        if let Some(&[soon, .., later]) = nodes.get(at + 4..at + 9) {
            prefetch(&self.starts[later as usize..][..1]);
            let edges = self.of(soon as usize);
            prefetch(&edges[..edges.len().min(48)]);
        }
        self.of(nodes[at] as usize)
    }

    /// The weight of each node's edges.
    pub fn volumes(&self) -> Vec<f64> {
        (0..self.len()).map(|node| self.of(node).iter().map(|edge| f64::from(edge.weight)).sum()).collect()
    }
}
