//! The state of a fit, and the sweeps over the points that change it.

use fearless_simd::{Simd, dispatch};

use super::design::{Design, Tile};
use super::products::{LANES, multiply, soften, weighted_sums};
use super::regression::Regression;
use super::{Harmony, Shape};
use crate::graph::Points;
use crate::graph::team::{Team, sample};
use crate::math::ln_1p;

/// The points for each cluster among which the first centres are drawn.
const SEEDING_SAMPLE: usize = 100;
/// The logit of a lane that is no cluster.
const NEVER: f32 = -1e30;

/// What gives each point its memberships.
struct Assignment<'a> {
    shape: Shape,
    design: &'a Design,
    /// The centres times 2/σ, in strips of clusters, with a last row for the penalties.
    centres: Vec<f32>,
    /// For each block, the penalty of each level in each cluster.
    penalties: Vec<Vec<f32>>,
}

pub(super) struct Clusters<'a> {
    settings: &'a Harmony,
    team: Team,
    /// The corrected points in the design's order, as [`Shape::stride`] says.
    rows: Vec<f32>,
    assignment: Assignment<'a>,
    /// For each block, the mass of each level in each cluster.
    masses: Vec<Vec<f64>>,
    /// For each place in a row, its sum in each cluster: the next centres, before they are scaled.
    sums: Vec<f64>,
}

#[derive(Default)]
struct Scratch {
    centres: Vec<f32>,
    shares: Vec<f32>,
    rows: Vec<f32>,
}

pub(super) fn add(sums: &mut [f64], terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += f64::from(term));
}

/// Makes a row of the values at its start.
#[inline(always)]
fn to_unit(row: &mut [f32], dims: usize) {
    let length = row[..dims].iter().map(|value| value * value).sum::<f32>().sqrt();
    row[..dims].iter_mut().for_each(|value| *value = if length > 0.0 { *value / length } else { 0.0 });
    (row[dims], row[dims + 1]) = (1.0, length);
}

impl Assignment<'_> {
    /// Sets `scratch.shares` to the memberships of a tile's `rows`, and returns the sum of share × ln share.
    #[inline(always)]
    fn shares<S: Simd>(&self, simd: S, tile: &Tile, rows: &[f32], scratch: &mut Scratch) -> f64 {
        let Shape { dims, stride, clusters, padded } = self.shape;
        scratch.centres.clone_from(&self.centres);
        for cluster in 0..padded {
            let penalty = |&level: &usize| self.penalties[tile.block][level * padded + cluster];
            let logit = if cluster < clusters {
                -self.design.levels(tile)[1..].iter().map(penalty).sum::<f32>()
            } else {
                NEVER
            };
            scratch.centres[(cluster / LANES * (dims + 1) + dims) * LANES + cluster % LANES] = logit;
        }
        multiply(simd, rows, stride, &scratch.centres, dims + 1, &mut scratch.shares);
        soften(simd, &mut scratch.shares, padded)
    }
}

impl<'a> Clusters<'a> {
    pub fn new(
        settings: &'a Harmony,
        shape: Shape,
        points: Points,
        design: &'a Design,
        team: Team,
        random: &mut fastrand::Rng,
    ) -> Self {
        let Shape { dims, stride, padded, .. } = shape;
        let mut rows = vec![0.0; points.len() * stride];
        team.each(Self::tiles_mut(design, &mut rows, stride), |(), (tile, rows)| {
            for (row, &point) in rows.chunks_mut(stride).zip(&design.order[tile.points.clone()]) {
                row[..dims].copy_from_slice(points.row(point as usize));
                to_unit(row, dims);
            }
        });
        let (blocks, table) = (design.tiles[design.tiles.len() - 1].block + 1, design.counts.len() * padded);
        let (centres, penalties) = (vec![0.0; (dims + 1) * padded], vec![vec![0.0; table]; blocks]);
        let (assignment, masses) = (Assignment { shape, design, centres, penalties }, vec![vec![0.0; table]; blocks]);
        let seeds = seeds(&rows, shape, random);
        let mut clusters = Self { settings, team, rows, assignment, masses, sums: seeds.clone() };
        clusters.sweep(0.0);
        clusters.sums = seeds;
        clusters
    }

    fn tiles_mut<'b>(
        design: &'b Design,
        mut rows: &'b mut [f32],
        stride: usize,
    ) -> impl Iterator<Item = (&'b Tile, &'b mut [f32])> + Send {
        design
            .tiles
            .iter()
            .map(move |tile| (tile, rows.split_off_mut(..tile.points.len() * stride).unwrap_or_default()))
    }

    fn length(&self, cluster: usize) -> f64 {
        let Shape { dims, padded, .. } = self.assignment.shape;
        self.sums[cluster..].iter().step_by(padded).take(dims).map(|sum| sum * sum).sum::<f64>().sqrt()
    }

    /// How much more of each level each cluster has than it would by chance, as ln(1 + O/(E + 1)).
    fn excess<'b>(&'b self, masses: &'b [f64]) -> impl Iterator<Item = f64> + 'b {
        let (counts, totals) = (&self.assignment.design.counts, &masses[..self.assignment.shape.padded]);
        masses.chunks(totals.len()).zip(counts).flat_map(move |(own, count)| {
            let share = count / counts[0];
            own.iter().zip(totals).map(move |(own, total)| ln_1p(own.max(0.0) / (share * total.max(0.0) + 1.0)))
        })
    }

    /// Moves the centres, assigns each block against the masses of all others, and returns the entropy and the masses.
    fn sweep(&mut self, theta: f64) -> (f64, Vec<f64>) {
        let (Shape { dims, stride, clusters, padded }, design) = (self.assignment.shape, self.assignment.design);
        for cluster in 0..clusters {
            let scale = 2.0 / self.settings.sigma / self.length(cluster).max(1e-30);
            for axis in 0..dims {
                let place = (cluster / LANES * (dims + 1) + axis) * LANES + cluster % LANES;
                self.assignment.centres[place] = (scale * self.sums[axis * padded + cluster]) as f32;
            }
        }
        let (mut entropy, mut all) = (0.0, vec![0.0; self.masses[0].len()]);
        self.masses.iter().for_each(|own| crate::math::add_scaled(&mut all, 1.0, own));
        self.sums.fill(0.0);
        for (block, tiles) in design.tiles.chunk_by(|left, right| left.block == right.block).enumerate() {
            all.iter_mut().zip(&mut self.masses[block]).for_each(|(all, own)| *all -= std::mem::take(own));
            self.assignment.penalties[block] = self.excess(&all).map(|excess| (theta * excess) as f32).collect();
            let assign = |scratch: &mut Scratch, tile: &'a Tile| {
                let rows = &self.rows[tile.points.start * stride..tile.points.end * stride];
                dispatch!(self.team.level, simd => {
                    let entropy = self.assignment.shares(simd, tile, rows, scratch);
                    (tile, entropy, weighted_sums(simd, rows, stride, &scratch.shares))
                })
            };
            self.team.map(tiles.iter(), assign, |(tile, own, sums)| {
                entropy += own;
                add(&mut self.sums, &sums);
                for level in design.levels(tile) {
                    add(&mut self.masses[block][level * padded..][..padded], &sums[dims * padded..]);
                }
            });
            crate::math::add_scaled(&mut all, 1.0, &self.masses[block]);
        }
        (entropy, all)
    }

    /// One pass of clustering. It returns the objective.
    pub fn pass(&mut self) -> f64 {
        let ((entropy, masses), shape) = (self.sweep(self.settings.theta), self.assignment.shape);
        let distance: f64 = (0..shape.clusters).map(|cluster| masses[cluster] - self.length(cluster)).sum();
        let unmixed: f64 =
            self.excess(&masses).zip(&masses).skip(shape.padded).map(|(excess, mass)| excess * mass).sum();
        2.0 / self.settings.sigma * distance + entropy + self.settings.theta * unmixed
    }

    /// Regresses the `original` points on their labels within the last pass's clusters, and takes off the batch terms.
    pub fn correct(&mut self, original: Points) {
        let (assignment, level) = (&self.assignment, self.team.level);
        let (shape @ Shape { dims, stride, clusters, padded }, design) = (assignment.shape, assignment.design);
        let originals =
            |tile: &Tile| design.order[tile.points.clone()].iter().map(|&point| original.row(point as usize));
        let summarise = |scratch: &mut Scratch, tile: &'a Tile| {
            let rows = &self.rows[tile.points.start * stride..tile.points.end * stride];
            rows.clone_into(&mut scratch.rows);
            scratch.rows.chunks_mut(stride).zip(originals(tile)).for_each(|(row, it)| row[..dims].copy_from_slice(it));
            dispatch!(level, simd => {
                assignment.shares(simd, tile, rows, scratch);
                (tile, weighted_sums(simd, &scratch.rows, stride, &scratch.shares))
            })
        };
        let mut regression = Regression::new(shape, design);
        self.team.map(design.tiles.iter(), summarise, |(tile, sums)| regression.add(tile, &sums));
        regression.solve(self.settings);

        let shift = |scratch: &mut Scratch, (tile, rows): (&Tile, &mut [f32])| {
            let terms = regression.terms(tile);
            dispatch!(level, simd => {
                assignment.shares(simd, tile, rows, scratch);
                multiply(simd, &scratch.shares, padded, &terms, clusters, &mut scratch.rows);
                let shifts = scratch.rows.chunks(dims.next_multiple_of(LANES));
                for ((row, point), shift) in rows.chunks_mut(stride).zip(originals(tile)).zip(shifts) {
                    row.iter_mut().zip(point).zip(shift).for_each(|((value, original), shift)| *value = original - shift);
                    to_unit(row, dims);
                }
                weighted_sums(simd, rows, stride, &scratch.shares)
            })
        };
        self.sums.fill(0.0);
        self.team.map(Self::tiles_mut(design, &mut self.rows, stride), shift, |sums| add(&mut self.sums, &sums));
    }

    /// The corrected points, in their own order.
    pub fn points(&self) -> Vec<f32> {
        let (Shape { dims, stride, .. }, order) = (self.assignment.shape, &self.assignment.design.order);
        let mut points = vec![0.0; order.len() * dims];
        for (row, &point) in self.rows.chunks(stride).zip(order) {
            let point = points[point as usize * dims..][..dims].iter_mut();
            point.zip(row).for_each(|(value, unit)| *value = unit * row[dims + 1]);
        }
        points
    }
}

/// The first centres, laid out as sums are: k-means++ on a sample of the rows.
fn seeds(rows: &[f32], Shape { dims, stride, clusters, padded }: Shape, random: &mut fastrand::Rng) -> Vec<f64> {
    let len = rows.len() / stride;
    let pool = sample(len, len.min(SEEDING_SAMPLE * clusters), random);
    let axis = |axis: usize| pool.iter().map(|&point| rows[point as usize * stride + axis]).collect::<Vec<_>>();
    let (axes, mut sums): (Vec<_>, _) = ((0..dims).map(axis).collect(), vec![0.0; stride * padded]);
    // No two unit vectors are further apart than this, so the first draw is uniform.
    let (mut nearest, mut distances) = (vec![4f32; pool.len()], vec![0f32; pool.len()]);
    for cluster in 0..clusters {
        let mut left = random.f64() * nearest.iter().map(|&distance| f64::from(distance)).sum::<f64>();
        let is_drawn = |&distance: &f32| {
            left -= f64::from(distance);
            left < 0.0
        };
        let drawn = nearest.iter().position(is_drawn).unwrap_or(cluster);
        distances.fill(0.0);
        for (number, values) in axes.iter().enumerate() {
            let own = values[drawn];
            sums[number * padded + cluster] = own.into();
            distances.iter_mut().zip(values).for_each(|(distance, value)| *distance += (value - own) * (value - own));
        }
        nearest.iter_mut().zip(&distances).for_each(|(nearest, distance)| *nearest = nearest.min(*distance));
    }
    sums
}
