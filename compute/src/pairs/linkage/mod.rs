//! Two-locus moments of the pairs of sites, summed in bins of distance.
//!
//! Sites go into strips in order, and each strip's pairs with earlier sites are summed in one fixed order. So
//! the sums depend on the sites alone.

use std::collections::VecDeque;

use cytearc_storage::parallel::Workers;
use cytearc_storage::{Context, Result};
use fearless_simd::{dispatch, f64x8, prelude::*};
use serde::{Deserialize, Serialize};

use super::panel::{Crossed, Panel, Product};
use super::products::STRIP;
use super::{Multiplier, OwnedCalls};
use crate::HaplotypeSet;

mod moments;

pub use moments::MOMENTS;
use moments::{Inverses, Table};

/// The strips that are gathered for each thread before they are paired.
const WAITING: usize = 8;
/// The moments; each population's r² and the pairs that have one; all pairs.
const SUMS: usize = MOMENTS.len() + 5;

/// The sums over the pairs in one bin.
#[derive(Debug, Clone, PartialEq)]
pub struct LinkageSums {
    /// The number of pairs.
    pub pairs: u64,
    /// Each of [`MOMENTS`]. With one population, those that name the second are 0.
    pub moments: [f64; MOMENTS.len()],
    /// For each population, r² and the number of pairs in which both sites vary.
    pub r2: [(f64, u64); 2],
}

/// What each of some strips adds to each bin, in order.
#[derive(Default, Serialize, Deserialize)]
pub struct StripSums(Vec<[f64; SUMS]>);

struct Sites {
    /// NaN past the last site, which is then at no distance from any.
    positions: [f64; STRIP],
    panels: Vec<Panel>,
}

impl Sites {
    fn last(&self) -> f64 {
        self.positions[self.panels[0].len - 1]
    }
}

/// Pairs each site with the earlier ones in reach, for one population or two.
pub struct LinkageBins {
    edges: Vec<f64>,
    columns: Vec<Vec<u64>>,
    multiplier: Multiplier,
    context: Context,
    strips: VecDeque<Sites>,
    /// The strips at the front whose pairs have been summed.
    paired: usize,
    bytes: u64,
    sums: Vec<[f64; SUMS]>,
    /// The strips to come that are only paired with later ones.
    passed_over: usize,
    /// The sums of each strip, if they are kept apart.
    apart: Option<StripSums>,
}

impl LinkageBins {
    /// Bins between these ascending `edges`, each with its lower edge and without its upper one.
    pub fn new(edges: &[u64], sets: &[HaplotypeSet], multiplier: Multiplier, context: &Context) -> Self {
        Self {
            edges: edges.iter().map(|&edge| edge as f64).collect(),
            columns: sets.iter().map(HaplotypeSet::everyone).collect(),
            multiplier,
            context: context.clone(),
            strips: VecDeque::new(),
            paired: 0,
            bytes: 0,
            sums: vec![[0.0; SUMS]; edges.len() - 1],
            passed_over: 0,
            apart: None,
        }
    }

    /// Keeps the sums of each strip apart, for other bins to [`add`](Self::add) in order.
    pub fn by_strip(self) -> Self {
        Self { apart: Some(StripSums::default()), ..self }
    }

    /// The memory of one strip's sums, in bins with these edges.
    pub fn strip_bytes(edges: &[u64]) -> u64 {
        ((edges.len() - 1) * size_of::<[f64; SUMS]>()) as u64
    }

    /// Leaves out the pairs among the first `strips` of the stretch that begins.
    pub fn pass_over(&mut self, strips: usize) {
        self.passed_over = strips;
    }

    /// The sums that [`by_strip`](Self::by_strip) has kept.
    pub fn strips(mut self) -> Result<StripSums> {
        self.cut().map(|()| self.apart.unwrap_or_default())
    }

    /// Adds the next strips, which other bins have paired.
    pub fn add(&mut self, StripSums(strips): &StripSums) {
        add_strips(&mut self.sums, strips);
    }

    /// The memory that it takes with the sites that it holds now.
    pub fn bytes(&self) -> u64 {
        let (threads, lanes) =
            (self.context.resources.threads, 11 * self.multiplier.batch() * size_of_val(&self.sums[..]));
        self.bytes + (threads * lanes + self.multiplier.bytes(8 * threads)) as u64
    }

    /// Adds the next site, with its calls in each population.
    pub fn push(&mut self, position: u64, calls: &[OwnedCalls]) -> Result<()> {
        if self.strips.back().is_none_or(|sites| sites.panels[0].len == STRIP) {
            let enough = WAITING.max(self.multiplier.batch()) * self.context.resources.threads;
            if self.strips.len() - self.paired >= enough || 2 * self.bytes > self.context.resources.free() {
                self.pair()?;
            }
            let panels: Vec<_> = self.columns.iter().map(|columns| Panel::new(1, columns)).collect();
            self.bytes += panels.iter().map(Panel::bytes).sum::<u64>();
            self.strips.push_back(Sites { positions: [f64::NAN; STRIP], panels });
            self.paired += self.passed_over.min(1);
            self.passed_over -= self.passed_over.min(1);
        }
        let sites = self.strips.back_mut().expect("one was just made");
        sites.positions[sites.panels[0].len] = position as f64;
        for ((panel, calls), columns) in sites.panels.iter_mut().zip(calls).zip(&self.columns) {
            self.bytes -= panel.bytes();
            panel.push(&[calls.get().ones], calls.get().missing, columns);
            self.bytes += panel.bytes();
        }
        Ok(())
    }

    /// Ends a stretch: no later site pairs with an earlier one.
    pub fn cut(&mut self) -> Result<()> {
        self.pair()?;
        self.strips.clear();
        (self.paired, self.bytes) = (0, 0);
        Ok(())
    }

    /// The sums of each bin.
    pub fn finish(mut self) -> Result<Vec<LinkageSums>> {
        self.cut()?;
        let named = |sums: &[f64; SUMS]| {
            let [moments @ .., first, first_pairs, second, second_pairs, pairs] = *sums;
            LinkageSums {
                pairs: pairs as u64,
                moments,
                r2: [(first, first_pairs as u64), (second, second_pairs as u64)],
            }
        };
        Ok(self.sums.iter().map(named).collect())
    }

    /// Sums the pairs of the strips that wait, and lets go of those that later sites cannot reach.
    fn pair(&mut self) -> Result<()> {
        let Self { strips, edges, multiplier, sums, apart, .. } = self;
        let (strips, reach, batch) = (&*strips.make_contiguous(), edges[edges.len() - 1], multiplier.batch());
        let in_reach = |position: f64| strips.partition_point(|sites| position - sites.last() >= reach);
        Workers::new(self.context.resources.threads).map(
            (self.paired..strips.len()).step_by(batch),
            |crossed: &mut [[Crossed; 4]; 2], first| {
                let right = &strips[first..strips.len().min(first + batch)];
                let mut lanes = vec![vec![[[0.0; 8]; SUMS]; edges.len() - 1]; right.len()];
                for start in (in_reach(right[0].positions[0])..first + right.len()).step_by(batch) {
                    let left = &strips[start..(first + right.len()).min(start + batch)];
                    let panels =
                        |set: usize| [left, right].map(|side| side.iter().map(|sites| &sites.panels[set]).collect());
                    let panels: Vec<[Vec<&Panel>; 2]> = (0..right[0].panels.len()).map(panels).collect();
                    for ([left, right], crossed) in panels.iter().zip(&mut *crossed) {
                        for (crossed, planes) in crossed.iter_mut().zip([[0, 0], [0, 1], [1, 0], [1, 1]]) {
                            crossed.compute(multiplier, [left, right], planes)?;
                        }
                    }
                    let pairs = (0..right.len()).flat_map(|r| (0..left.len()).map(move |l| [l, r]));
                    for [l, r] in pairs.filter(|[l, r]| start + l <= first + r) {
                        let products = |set: usize| {
                            let [left, right] = &panels[set];
                            let is_complete = left[l].is_complete() && right[r].is_complete();
                            (crossed[set].each_ref().map(|crossed| crossed.get([left, right], [l, r])), is_complete)
                        };
                        let pair = Pair { left: &left[l], right: &right[r], is_same: start + l == first + r, edges };
                        dispatch!(multiplier.level, simd => match panels.len() {
                            1 => pair.add(simd, [products(0)], &mut lanes[r]),
                            _ => pair.add(simd, [products(0), products(1)], &mut lanes[r]),
                        });
                    }
                }
                let total = |bin: &[[f64; 8]; SUMS]| bin.map(|lanes| lanes.iter().sum::<f64>());
                Ok(lanes.iter().flatten().map(total).collect::<Vec<_>>())
            },
            |own| {
                match apart {
                    Some(StripSums(apart)) => apart.extend(own),
                    None => add_strips(sums, &own),
                }
                Ok(())
            },
        )?;
        let passed = strips.last().map_or(0, |latest| in_reach(latest.last()));
        self.bytes -=
            self.strips.drain(..passed).flat_map(|sites| sites.panels).map(|panel| panel.bytes()).sum::<u64>();
        self.paired = self.strips.len();
        Ok(())
    }
}

fn add_strips(sums: &mut [[f64; SUMS]], strips: &[[f64; SUMS]]) {
    for strip in strips.chunks(sums.len()) {
        sums.as_flattened_mut().iter_mut().zip(strip.as_flattened()).for_each(|(sum, own)| *sum += own);
    }
}

/// Two strips, of which the left is not the later.
struct Pair<'a> {
    left: &'a Sites,
    right: &'a Sites,
    is_same: bool,
    edges: &'a [f64],
}

impl Pair<'_> {
    #[inline(always)]
    fn add<S: Simd, const SETS: usize>(
        &self,
        simd: S,
        sets: [([Product; 4], bool); SETS],
        bins: &mut [[[f64; 8]; SUMS]],
    ) {
        let (zero, edges, columns) = (f64x8::splat(simd, 0.0), self.edges, self.right.panels[0].len);
        let mut inverses = [Inverses::new(zero); SETS];
        for (inverses, (products, _)) in inverses.iter_mut().zip(&sets) {
            *inverses = Inverses::new(products[3].load(simd, 0, 0));
        }
        for (row, &position) in self.left.positions[..self.left.panels[0].len].iter().enumerate() {
            let mut bin = edges[1..].partition_point(|&edge| edge <= self.right.positions[0] - position);
            for part in usize::from(self.is_same) * (row / 8)..columns.div_ceil(8) {
                let others = &self.right.positions.as_chunks::<8>().0[part];
                let (nearest, farthest) = (others[0] - position, others[(columns - 8 * part).min(8) - 1] - position);
                bin += edges[1..][bin..].iter().take_while(|&&edge| edge <= nearest).count();
                if bin == bins.len() || farthest < edges[0] {
                    continue;
                }
                let mut distances = f64x8::load_array_ref(simd, others) - position;
                if self.is_same {
                    let sites = f64x8::load_array(simd, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]) + (8 * part) as f64;
                    distances = sites.simd_gt(row as f64).select(distances, f64x8::splat(simd, f64::NAN));
                }
                let mut tables = [Table::new([zero; 4], inverses[0]); SETS];
                for (set, ([a, p, q, n], is_complete)) in sets.iter().enumerate() {
                    let counts = [
                        a.load(simd, row, part),
                        p.load(simd, row, part),
                        q.load(simd, row, part),
                        n.load(simd, row, part),
                    ];
                    tables[set] =
                        Table::new(counts, if *is_complete { inverses[set] } else { Inverses::new(counts[3]) });
                }
                let mut terms = [zero; SUMS];
                terms[..MOMENTS.len()].copy_from_slice(&moments::of(&tables));
                for (set, table) in tables.iter().enumerate() {
                    terms[MOMENTS.len() + 2 * set..][..2].copy_from_slice(&table.r2());
                }
                terms[SUMS - 1] = f64x8::splat(simd, 1.0);
                for (sums, edges) in bins[bin..].iter_mut().zip(edges[bin..].windows(2)) {
                    let inside = distances.simd_ge(edges[0]) & distances.simd_lt(edges[1]);
                    for (sum, term) in sums.iter_mut().zip(terms) {
                        let before = f64x8::load_array_ref(simd, sum);
                        inside.select(before + term, before).store_slice(sum);
                    }
                    if farthest < edges[1] {
                        break;
                    }
                }
            }
        }
    }
}
