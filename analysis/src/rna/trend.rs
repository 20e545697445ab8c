//! The lower quartile of log variance as a smooth function of log mean: local quantile regressions at anchors.

use cytearc_compute::symmetric_eigen;
use cytearc_storage::Result;
use cytearc_storage::parallel::Workers;

use super::statistics::{median, median_and_deviation, quantile};

const QUANTILE: f64 = 0.25;
/// The nearest genes that a window reaches at least, and those that a narrowed one does.
const SUPPORT: [usize; 2] = [50, 8];
/// The widths over which the corner of the loss is rounded. The last defines the fit; the others lead Newton to it.
const ROUNDINGS: [f64; 4] = [1e-1, 1e-2, 1e-3, 1e-4];
const MOST_STEPS: usize = 200;

/// The coefficients of a quadratic, from the constant up.
type Terms = [f64; 3];

/// The genes in order of x.
pub struct Scatter {
    x: Vec<f64>,
    y: Vec<f64>,
    /// Each distinct x, with the median y there.
    levels: Vec<(f64, f64)>,
    /// Each gene's place in `levels`.
    level_of: Vec<usize>,
}

/// The genes near one anchor.
struct Window<'a> {
    /// Their distance from the anchor, as a signed share of the window's half-width.
    offsets: Vec<f64>,
    y: &'a [f64],
    weights: Vec<f64>,
    /// 2 for a line, 3 for a quadratic.
    terms: usize,
}

impl Scatter {
    /// Takes at least one point.
    pub fn new(mut points: Vec<(f64, f64)>) -> Self {
        points.sort_unstable_by(|left, right| left.0.total_cmp(&right.0).then(left.1.total_cmp(&right.1)));
        let (mut levels, mut level_of) = (Vec::new(), Vec::new());
        for tied in points.chunk_by(|left, right| left.0 == right.0) {
            level_of.extend(std::iter::repeat_n(levels.len(), tied.len()));
            levels.push((tied[0].0, (tied[(tied.len() - 1) / 2].1 + tied[tied.len() / 2].1) / 2.0));
        }
        let (x, y) = points.into_iter().unzip();
        Self { x, y, levels, level_of }
    }

    /// The trend, with anchors in up to `bins` bins and windows that reach `share` of the range of x.
    pub fn trend(&self, bins: usize, share: f64, threads: usize) -> Result<impl Fn(f64) -> f64 + use<>> {
        let mut knots = Vec::new();
        if let [(x, _)] = self.levels[..] {
            knots.push((x, quantile(&self.y, QUANTILE)));
        } else {
            let keep = |knot| {
                knots.push(knot);
                Ok(())
            };
            Workers::new(threads).map(self.anchors(bins).into_iter(), |(), x| Ok((x, self.fit(x, share))), keep)?;
        }
        Ok(move |x: f64| {
            let after = knots.partition_point(|knot| knot.0 < x).min(knots.len() - 1);
            let (left, right) = (knots[after.saturating_sub(1)], knots[after]);
            if after == 0 { right.1 } else { on_line(left, right, x) }
        })
    }

    fn span(&self) -> f64 {
        self.x[self.x.len() - 1] - self.x[0]
    }

    /// Both ends, and the middle of each bin of a scale that is half rank and half value.
    fn anchors(&self, bins: usize) -> Vec<f64> {
        let last = self.x.len() - 1;
        let position = |x: f64| {
            let ranks = self.x.partition_point(|&other| other < x) + self.x.partition_point(|&other| other <= x) - 1;
            0.5 * (ranks as f64 / 2.0 / last as f64) + 0.5 * (x - self.x[0]) / self.span()
        };
        let (low, high) = (position(self.x[0]), position(self.x[last]));
        let bin = |x: f64| ((bins as f64 * ((position(x) - low) / (high - low))) as usize).min(bins - 1);
        let middles = self.x.chunk_by(|&left, &right| bin(left) == bin(right)).map(|bin| median(&mut bin.to_vec()));
        let mut anchors: Vec<f64> = [self.x[0]].into_iter().chain(middles).chain([self.x[last]]).collect();
        anchors.dedup();
        anchors
    }

    /// The half-width of the window at `anchor` that reaches past its `support` nearest genes.
    fn reach(&self, anchor: f64, support: usize, share: f64) -> f64 {
        let at = self.x.partition_point(|&x| x < anchor);
        let near = &self.x[at.saturating_sub(support)..self.x.len().min(at + support)];
        let mut distances: Vec<f64> = near.iter().map(|x| (x - anchor).abs()).collect();
        distances.sort_unstable_by(f64::total_cmp);
        let reach = (share * self.span()).max(1.05 * distances[support.min(self.x.len()) - 1]);
        let others = self.levels.iter().map(|level| (level.0 - anchor).abs()).filter(|&distance| distance > 0.0);
        if reach > 0.0 { reach } else { 1.05 * others.fold(f64::MAX, f64::min) }
    }

    fn fit(&self, anchor: f64, share: f64) -> f64 {
        let [wide, narrow] = SUPPORT.map(|support| self.reach(anchor, support, share));
        let (window, levels, noise) = self.window(anchor, wide, |_| 1.0);
        let (value, terms) = window.fit(noise);
        if narrow >= wide || window.terms < 3 {
            return value;
        }
        let mut errors: Vec<f64> = window.points().map(|(offset, y, _)| y - evaluate(terms, offset)).collect();
        if median_and_deviation(&mut errors).1 <= (2.0 * noise).max(1e-4) {
            return value;
        }
        // The curve bends more than a quadratic can here: narrow the window, and distrust its sharpest corners.
        let slope = |left: (f64, f64), right: (f64, f64)| (right.1 - left.1) / (right.0 - left.0);
        let bend = |level: usize| {
            let three = &self.levels[level.clamp(levels.start + 1, levels.end - 2) - 1..];
            ((slope(three[1], three[2]) - slope(three[0], three[1])) / (three[2].0 - three[0].0)).abs()
        };
        let usual = (3.0 * median(&mut levels.clone().map(bend).collect::<Vec<_>>())).max(1e-8);
        let (window, _, noise) = self.window(anchor, narrow, |level| {
            let trust = (usual / bend(level)).min(1.0);
            trust * trust
        });
        window.fit(noise).0
    }

    /// A window, the levels in it, and the median distance of its genes from the line through their neighbours.
    fn window(
        &self,
        anchor: f64,
        reach: f64,
        trust: impl Fn(usize) -> f64,
    ) -> (Window<'_>, std::ops::Range<usize>, f64) {
        let genes = self.x.partition_point(|x| anchor - x >= reach)..self.x.partition_point(|x| x - anchor < reach);
        let levels = self.level_of[genes.start]..self.level_of[genes.end - 1] + 1;
        let offsets: Vec<f64> = self.x[genes.clone()].iter().map(|x| (x - anchor) / reach).collect();
        let weight = |(offset, &level): (&f64, _)| (0.5 + 0.5 * cube(1.0 - cube(offset.abs()))) * trust(level);
        let weights = offsets.iter().zip(&self.level_of[genes.clone()]).map(weight).collect();
        let terms = if offsets.chunk_by(|left, right| left == right).count() >= 5 { 3 } else { 2 };
        let noise = |gene: usize| {
            let level = self.level_of[gene];
            let (&before, &after) = (self.levels.get(level.checked_sub(1)?)?, self.levels.get(level + 1)?);
            Some((self.y[gene] - on_line(before, after, self.x[gene])).abs())
        };
        let noise = median(&mut genes.clone().filter_map(noise).collect::<Vec<_>>());
        (Window { offsets, y: &self.y[genes], weights, terms }.levelled(), levels, noise)
    }
}

fn cube(value: f64) -> f64 {
    value * value * value
}

fn on_line(left: (f64, f64), right: (f64, f64), x: f64) -> f64 {
    left.1 + (x - left.0) / (right.0 - left.0) * (right.1 - left.1)
}

fn evaluate(terms: Terms, offset: f64) -> f64 {
    terms[0] + offset * (terms[1] + offset * terms[2])
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

/// Adds `weight` times each power of `offset`.
fn add_powers<const N: usize>(sums: &mut [f64; N], mut weight: f64, offset: f64) {
    for sum in sums {
        *sum += weight;
        weight *= offset;
    }
}

impl Window<'_> {
    fn points(&self) -> impl Iterator<Item = (f64, f64, f64)> {
        self.offsets.iter().zip(self.y).zip(&self.weights).map(|((&offset, &y), &weight)| (offset, y, weight))
    }

    /// What solves the normal equations with these sums of powers, and `ridge` added for the last term.
    fn solver(&self, powers: [f64; 5], ridge: f64) -> impl Fn(Terms) -> Terms + use<> {
        let entry = |row: usize, column: usize| powers[row + column] + if row + column == 4 { ridge } else { 0.0 };
        let matrix = (0..self.terms).map(|row| (0..self.terms).map(|column| entry(row, column)).collect());
        let (values, vectors) = symmetric_eigen(matrix.collect());
        move |target| {
            let mut solution = [0.0; 3];
            for (value, vector) in values.iter().zip(&vectors).filter(|(value, _)| **value > 1e-15 * values[0]) {
                let along = dot(vector, &target) / value;
                solution.iter_mut().zip(vector).for_each(|(sum, entry)| *sum += along * entry);
            }
            solution
        }
    }

    /// Scales the weights to add up to one, and lowers those of the genes with the most leverage.
    fn levelled(mut self) -> Self {
        for round in 0..4 {
            if round > 0 {
                let mut powers = [0.0; 5];
                self.points().for_each(|(offset, _, weight)| add_powers(&mut powers, weight, offset));
                let inverse = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]].map(self.solver(powers, 0.0));
                let limit = 1.25 * self.terms as f64 * dot(&self.weights, &self.weights);
                for (weight, &offset) in self.weights.iter_mut().zip(&self.offsets) {
                    let leverage = *weight * evaluate(inverse.map(|row| evaluate(row, offset)), offset);
                    *weight *= (limit / leverage.max(1e-15)).min(1.0);
                }
            }
            let total: f64 = self.weights.iter().sum();
            self.weights.iter_mut().for_each(|weight| *weight /= total);
        }
        self
    }

    /// The loss of `terms`, the direction in which it falls, and the sums of powers that make its curvature.
    fn loss(&self, terms: Terms, rounding: f64, penalty: f64) -> (f64, Terms, [f64; 5]) {
        let (mut loss, mut descent, mut powers) = (0.0, [0.0, 0.0, -2.0 * penalty * terms[2]], [0.0; 5]);
        for (offset, y, weight) in self.points() {
            let error = y - evaluate(terms, offset);
            let size = (error * error + rounding * rounding).sqrt();
            let inverse = 1.0 / size;
            loss += weight * (0.5 * size + (QUANTILE - 0.5) * error);
            add_powers(&mut descent, weight * (0.5 * error * inverse + QUANTILE - 0.5), offset);
            add_powers(&mut powers, 0.5 * weight * rounding * rounding * inverse * inverse * inverse, offset);
        }
        (loss + penalty * terms[2] * terms[2], descent, powers)
    }

    /// The trend at the anchor and its terms, by damped Newton steps. Curvature is penalised by `noise`.
    fn fit(&self, noise: f64) -> (f64, Terms) {
        let penalty = noise * dot(&self.weights, &self.weights).sqrt();
        let mut terms = [dot(&self.weights, self.y), 0.0, 0.0];
        for rounding in ROUNDINGS {
            let mut here = self.loss(terms, rounding, penalty);
            for _ in 0..MOST_STEPS {
                let step = self.solver(here.2, 2.0 * penalty)(here.1);
                let (gain, moved) = (dot(&step, &here.1), |by: f64| [0, 1, 2].map(|at| terms[at] + by * step[at]));
                if gain < 1e-10 * rounding {
                    terms = moved(1.0);
                    break;
                }
                let tries = std::iter::successors(Some(1.0), |by| Some(by / 2.0)).take(80);
                let mut tries = tries.map(|by| (by, self.loss(moved(by), rounding, penalty)));
                let Some((by, there)) = tries.find(|(by, there)| there.0 < here.0 - 0.1 * by * gain) else { break };
                (terms, here) = (moved(by), there);
            }
        }
        // Beyond the bulk of its genes the fit goes on as a straight line.
        let edge = 0f64.max(quantile(&self.offsets, 0.1)).min(quantile(&self.offsets, 0.9));
        (terms[0] - terms[2] * edge * edge, terms)
    }
}
