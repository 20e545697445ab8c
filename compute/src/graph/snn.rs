//! One graph from several, by the neighbours that the ends of each edge share.

use cytearc_storage::{Context, Result};
use fearless_simd::{Simd, dispatch};

use super::ranking::Ranking;
use super::team::{Team, prefetch};
use super::{Checked, Graph, invalid, require};

const ITEM: usize = 1024;

/// Shared nearest neighbours, which has no parameters.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Snn;

impl Snn {
    /// The memory of [`run`](Self::run).
    pub fn bytes(&self, cells: usize, k: usize, graphs: usize) -> u64 {
        (8 * cells * k) as u64 + worker_bytes(cells, k, graphs)
    }

    /// Ranks each cell's edges from all graphs by their weight plus the share of neighbours that their ends have in
    /// common there, and keeps the best to k distinct cells with their weights. Ties go to the lower cell.
    pub fn run(&self, graphs: &[Graph], context: &Context) -> Result<Graph> {
        check(graphs).map_err(invalid("SNN"))?;
        let (cells, k) = (graphs[0].cells(), graphs[0].k);
        let step = || format!("SNN of {cells} cells in {} assays", graphs.len());
        let team = Team::new(context, self.bytes(cells, k, graphs.len()), worker_bytes(cells, k, graphs.len()), step)?;
        context.progress.begin("SNN", cells as u64);
        let (mut targets, mut weights) = (vec![0; cells * k], vec![0.0; cells * k]);
        let items = targets.chunks_mut(ITEM * k).zip(weights.chunks_mut(ITEM * k)).enumerate();
        team.each(items, |scratch: &mut Scratch, (item, (targets, weights))| {
            scratch.marks.resize(cells, 0);
            for (cell, (targets, weights)) in (item * ITEM..).zip(targets.chunks_mut(k).zip(weights.chunks_mut(k))) {
                dispatch!(team.level, simd => scratch.choose(simd, graphs, cell, targets, weights));
            }
            context.progress.advance((targets.len() / k) as u64);
        });
        Ok(Graph { k, targets, weights })
    }
}

#[derive(Default)]
struct Scratch {
    /// A byte for each cell, which is zero between uses.
    marks: Vec<u8>,
    edges: Vec<(u32, f32)>,
    ranking: Ranking,
}

impl Scratch {
    #[inline(always)]
    fn choose<S: Simd>(&mut self, simd: S, graphs: &[Graph], cell: usize, targets: &mut [u32], weights: &mut [f32]) {
        let (marks, next) = (&mut self.marks[..], (cell + 1).min(graphs[0].cells() - 1));
        self.edges.clear();
        for graph in graphs {
            let (own, weights) = graph.row(cell);
            graph.row(next).0.iter().for_each(|&coming| prefetch(graph.row(coming as usize).0));
            own.iter().for_each(|&other| marks[other as usize] = 1);
            for (&other, &weight) in own.iter().zip(weights) {
                let shared: u32 = graph.row(other as usize).0.iter().map(|&at| u32::from(marks[at as usize])).sum();
                self.ranking.push(f64::from(weight) + f64::from(shared) / (own.len() - 1) as f64, other);
                self.edges.push((other, weight));
            }
            own.iter().for_each(|&other| marks[other as usize] = 0);
        }
        let mut kept = 0;
        for &at in self.ranking.take_order(simd) {
            (targets[kept], weights[kept]) = self.edges[at as usize];
            kept += usize::from(std::mem::replace(&mut marks[targets[kept] as usize], 1) == 0);
            if kept == targets.len() {
                break;
            }
        }
        targets.iter().for_each(|&other| marks[other as usize] = 0);
    }
}

fn worker_bytes(cells: usize, k: usize, graphs: usize) -> u64 {
    (cells + 64 * k * graphs + 4096) as u64
}

fn check(graphs: &[Graph]) -> Checked {
    require(graphs.len() >= 2, "the number of assays", graphs.len(), "2 or more")?;
    graphs.iter().try_for_each(|graph| {
        require(graph.k >= 2 && graph.k == graphs[0].k, "k", graph.k, "2 or more, and the same in every assay")?;
        require(
            graph.cells() == graphs[0].cells(),
            "an assay's number of cells",
            graph.cells(),
            "the same throughout",
        )?;
        graph.check()
    })
}
