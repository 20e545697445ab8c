//! The squared correlation of each pair of sites, over the columns that both call.

use std::ops::Range;

use cytearc_storage::parallel::Workers;
use cytearc_storage::{Context, Result};
use fearless_simd::{dispatch, f64x8, prelude::*};

use super::panel::{Crossed, Panel};
use super::products::STRIP;
use super::{Genotypes, Multiplier};
use crate::haplotypes::first_bits;
use crate::{Calls, HaplotypeSet};

/// Sites whose correlations are wanted.
pub struct Correlation {
    /// The planes of values: one for haplotypes, or two for dosages of at least one and of two.
    values: usize,
    columns: Vec<u64>,
    panels: Vec<Panel>,
    len: usize,
    bytes: u64,
}

impl Correlation {
    /// No sites yet. With `of_dosages` the columns are samples, and `set` must hold both alleles of each.
    pub fn new(set: &HaplotypeSet, of_dosages: bool) -> Self {
        let columns = if of_dosages { first_bits(set.samples[0].len()).collect() } else { set.everyone() };
        Self { values: 1 + usize::from(of_dosages), columns, panels: Vec::new(), len: 0, bytes: 0 }
    }

    /// Adds a site.
    pub fn push(&mut self, calls: Calls) {
        if self.len.is_multiple_of(STRIP) {
            self.bytes += self.panels.last().map_or(0, Panel::bytes);
            self.panels.push(Panel::new(self.values, &self.columns));
        }
        let panel = &mut self.panels[self.len / STRIP];
        if self.values == 1 {
            panel.push(&[calls.ones], calls.missing, &self.columns);
        } else {
            let words = (0..self.columns.len()).map(|word| Genotypes::at(calls, word));
            let (some, both, missing): (Vec<_>, Vec<_>, Vec<_>) =
                words.map(|at| (at.some, at.both, at.missing)).collect();
            panel.push(&[&some, &both], &missing, &self.columns);
        }
        self.len += 1;
    }

    /// The memory of its sites.
    pub fn bytes(&self) -> u64 {
        self.bytes + self.panels.last().map_or(0, Panel::bytes)
    }

    /// Streams the matrix to `sink`, some rows at a time: whole, or unless `full` up to the diagonal's strip.
    ///
    /// The diagonal is 0, and so is a pair in which either site does not vary.
    pub fn run(
        &self,
        full: bool,
        context: &Context,
        mut sink: impl FnMut(Range<usize>, Range<usize>, &[f64]) -> Result<()> + Send,
    ) -> Result<()> {
        let multiplier = Multiplier::new((self.len * 64 * self.values * self.columns.len()) as u64, context)?;
        let (batch, planes) = (multiplier.batch(), self.values + 1);
        // Its own rows, two bands that wait their turn, and the sink's copy.
        let each = 4 * 8 * STRIP * batch * self.len + multiplier.bytes(planes * planes);
        let step = || format!("correlating {} sites", self.len);
        let workers = context.resources.workers_for(self.bytes(), each as u64, step)?;
        let panels: Vec<&Panel> = self.panels.iter().collect();
        context.progress.begin("correlating sites", self.len as u64);
        Workers::new(workers).map(
            panels.chunks(batch).enumerate(),
            |crossed: &mut [[Crossed; 3]; 3], (number, left)| {
                let rows = number * batch * STRIP..self.len.min((number + 1) * batch * STRIP);
                let width = if full { self.len } else { rows.end };
                let mut values = vec![0.0; rows.len() * width];
                for (number, right) in panels[..width.div_ceil(STRIP)].chunks(batch).enumerate() {
                    for [p, q] in (0..planes * planes).map(|at| [at / planes, at % planes]) {
                        crossed[p][q].compute(&multiplier, [left, right], [p, q])?;
                    }
                    for [l, r] in (0..left.len() * right.len()).map(|at| [at / right.len(), at % right.len()]) {
                        let out = (&mut values[(l * width + number * batch + r) * STRIP..], width);
                        dispatch!(multiplier.level, simd => match self.values {
                            1 => fill::<_, 1>(simd, crossed, [left, right], [l, r], out),
                            _ => fill::<_, 2>(simd, crossed, [left, right], [l, r], out),
                        });
                    }
                }
                rows.clone().for_each(|row| values[(row - rows.start) * width + row] = 0.0);
                Ok((rows, width, values))
            },
            |(rows, width, values)| {
                context.progress.advance(rows.len() as u64);
                sink(rows, 0..width, &values)
            },
        )
    }
}

#[inline(always)]
fn fill<S: Simd, const VALUES: usize>(
    simd: S,
    crossed: &[[Crossed; 3]; 3],
    sides: [&[&Panel]; 2],
    pair: [usize; 2],
    (out, width): (&mut [f64], usize),
) {
    let products = [0, 1, 2].map(|p| [0, 1, 2].map(|q| crossed[p.min(VALUES)][q.min(VALUES)].get(sides, pair)));
    let (zero, columns) = (f64x8::splat(simd, 0.0), sides[1][pair[1]].len);
    for row in 0..sides[0][pair[0]].len {
        let mut line = [0.0; STRIP];
        for part in 0..STRIP / 8 {
            let [mut x, mut y, mut xx, mut yy, mut xy] = [zero; 5];
            // A dosage is the sum of its planes, and its square counts the second thrice.
            for (p, weight) in [1.0, 3.0].into_iter().enumerate().take(VALUES) {
                let (left, right) = (products[p][2].load(simd, row, part), products[2][p].load(simd, row, part));
                (x, y, xx, yy) = (x + left, y + right, xx + left * weight, yy + right * weight);
                for product in &products[p][..VALUES] {
                    xy += product.load(simd, row, part);
                }
            }
            let n = products[2][2].load(simd, row, part);
            let (covariance, variances) = (n * xy - x * y, (n * xx - x * x) * (n * yy - y * y));
            variances
                .simd_gt(0.0)
                .select(covariance * covariance / variances, zero)
                .store_slice(&mut line[8 * part..][..8]);
        }
        out[row * width..][..columns].copy_from_slice(&line[..columns]);
    }
}
