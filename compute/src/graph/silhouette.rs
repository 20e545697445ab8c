//! The mean silhouette of several partitions, from one pass over the distances within a sample.

use cytearc_storage::{Context, Result};
use fearless_simd::{dispatch, prelude::*};
use serde::{Deserialize, Serialize};

use super::labels::{Groups, renumber};
use super::points::{Line, WIDTH, four, pack, squares};
use super::team::{Team, random, sample, spans};
use super::{Checked, Points, invalid, require};

/// The parameters of the silhouette.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Silhouette {
    /// The most cells that are scored.
    pub sample: usize,
    /// Seeds their choice.
    pub seed: u64,
}

impl Default for Silhouette {
    fn default() -> Self {
        Self { sample: 10_000, seed: 4466 }
    }
}

/// The sample's cells in runs that share their cluster in every partition.
struct Runs {
    /// For each partition, each cell's cluster from 0, and the size of each of those.
    partitions: Vec<(Vec<u32>, Vec<u32>)>,
    ends: Vec<usize>,
}

impl Silhouette {
    /// Names a parameter that cannot be used.
    pub fn check(&self) -> Checked {
        require(self.sample >= 3, "sample", self.sample, "3 or more")
    }

    /// The memory of [`run`](Self::run), for up to 16 partitions.
    pub fn bytes(&self, cells: usize, dims: usize) -> u64 {
        (16 * cells + self.sample.min(cells) * (4 * dims + 160)) as u64 + self.worker_bytes(cells, dims)
    }

    fn worker_bytes(&self, cells: usize, dims: usize) -> u64 {
        (size_of::<Line>() * dims + 16 * WIDTH * self.sample.min(cells) + 4096) as u64
    }

    /// The cells that are scored, ascending: two from each cluster of each partition, and others at random.
    /// If the clusters are too many for that, the first partitions get theirs.
    pub fn choose(&self, cells: usize, partitions: &[&[u32]]) -> Vec<u32> {
        let (mut random, mut chosen, mut left) = (random(self.seed, 0), vec![false; cells], self.sample.min(cells));
        for labels in partitions {
            let groups = Groups::new(labels, labels.iter().max().map_or(0, |&last| last as usize + 1));
            for members in (0..groups.starts.len() - 1).map(|group| groups.of(group)) {
                for at in sample(members.len(), 2.min(left), &mut random) {
                    left -= usize::from(!std::mem::replace(&mut chosen[members[at as usize] as usize], true));
                }
            }
        }
        let others: Vec<u32> = (0..cells as u32).filter(|&cell| !chosen[cell as usize]).collect();
        sample(others.len(), left, &mut random).iter().for_each(|&at| chosen[others[at as usize] as usize] = true);
        (0..cells as u32).filter(|&cell| chosen[cell as usize]).collect()
    }

    /// Each partition's mean Euclidean silhouette, or `None` if it has one cluster, or one for each cell.
    pub fn run(&self, points: Points, partitions: &[&[u32]], context: &Context) -> Result<Vec<Option<f64>>> {
        let (cells, dims) = (points.len(), points.dims());
        let fit = |labels: &&[u32]| labels.len() == cells && labels.iter().all(|&label| label as usize <= cells);
        self.check()
            .and(require(
                partitions.iter().all(fit),
                "a partition",
                "unfit",
                "a label up to their number for each cell",
            ))
            .map_err(invalid("silhouette"))?;
        let step = || format!("the silhouette of {} cells in {dims} dimensions", self.sample.min(cells));
        let team = Team::new(context, self.bytes(cells, dims), self.worker_bytes(cells, dims), step)?;

        let mut chosen = self.choose(cells, partitions);
        let labels_of = |cell: u32| partitions.iter().map(move |labels| labels[cell as usize]);
        chosen.sort_by(|&a, &b| labels_of(a).cmp(labels_of(b)));
        let differs = |&at: &usize| at == chosen.len() || labels_of(chosen[at - 1]).ne(labels_of(chosen[at]));
        let ends = (1..=chosen.len()).filter(differs).collect();
        let within_sample = |labels: &&[u32]| {
            let mut labels: Vec<u32> = chosen.iter().map(|&cell| labels[cell as usize]).collect();
            let mut sizes = vec![0; renumber(&mut labels)];
            labels.iter().for_each(|&label| sizes[label as usize] += 1);
            (labels, sizes)
        };
        let runs = Runs { partitions: partitions.iter().map(within_sample).collect(), ends };

        let (values, mut totals) = (points.gather(&chosen), vec![0.0; partitions.len()]);
        let points = Points::derived(&values, dims);
        context.progress.begin("scoring clusters", chosen.len() as u64);
        team.map(
            spans(chosen.len(), WIDTH),
            |(panel, sums): &mut (Vec<Line>, Vec<[f64; WIDTH]>), rows| {
                pack(rows.clone().map(|at| points.row(at)), dims, panel);
                sums.resize(runs.ends.len(), [0.0; WIDTH]);
                dispatch!(team.level, simd => sum_distances(simd, panel, points, &runs.ends, sums));
                context.progress.advance(rows.len() as u64);
                runs.partitions.iter().map(|(labels, sizes)| runs.score(labels, sizes, rows.clone(), sums)).collect()
            },
            |scores: Vec<f64>| totals.iter_mut().zip(scores).for_each(|(total, score)| *total += score),
        );
        let mean = |(total, (_, sizes)): (f64, &(_, Vec<u32>))| {
            (2..chosen.len()).contains(&sizes.len()).then(|| total / chosen.len() as f64)
        };
        Ok(totals.into_iter().zip(&runs.partitions).map(mean).collect())
    }
}

impl Runs {
    /// The summed silhouette of a panel's `rows`, from their distances to each run.
    fn score(&self, labels: &[u32], sizes: &[u32], rows: std::ops::Range<usize>, to_runs: &[[f64; WIDTH]]) -> f64 {
        let mut to_clusters = vec![[0.0; WIDTH]; sizes.len()];
        for (end, sums) in self.ends.iter().zip(to_runs) {
            to_clusters[labels[end - 1] as usize].iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
        }
        let silhouette = |(lane, &own): (usize, &u32)| {
            let own = own as usize;
            let others = (0..sizes.len()).filter(|&cluster| cluster != own);
            let outside =
                others.map(|other| to_clusters[other][lane] / f64::from(sizes[other])).fold(f64::MAX, f64::min);
            let inside = to_clusters[own][lane] / f64::from(sizes[own] - 1);
            if sizes[own] == 1 || outside == inside { 0.0 } else { (outside - inside) / outside.max(inside) }
        };
        labels[rows].iter().enumerate().map(silhouette).sum()
    }
}

#[inline(always)]
fn sum_distances<S: Simd>(simd: S, panel: &[Line], points: Points, ends: &[usize], sums: &mut [[f64; WIDTH]]) {
    let mut start = 0;
    for (&end, out) in ends.iter().zip(sums) {
        let mut sums = [0.0; WIDTH];
        for first in (start..end).step_by(4) {
            for line in squares(simd, panel, four(points, first, end)).iter().take(end - first) {
                for (sum, square) in sums.iter_mut().zip(line.0) {
                    *sum += f64::from(square.sqrt());
                }
            }
        }
        (*out, start) = (sums, end);
    }
}
