//! What two samples' calls add at a site, and how a tile of common sites is summed.

use std::num::Wrapping;
use std::ops::{Add, Sub};

use cytearc_storage::Result;
use fearless_simd::{dispatch, f64x8, prelude::*};

use super::Multiplier;
use super::dosages::{MISSING, Scores};
use super::products::{Across, STRIP, Strip, Tile};
use super::related::{CommonSites, Rows, for_rows};

/// A measure of how alike two samples are, which is a sum over sites.
pub trait Measure: Sync + Send {
    /// A sum, in eight bytes.
    type Cell: Copy + Default + Send + Sync + Add<Output = Self::Cell> + Sub<Output = Self::Cell>;
    /// Carriers are listed where at most one sample in this many is one.
    const RARITY: u64;
    /// Whether a site that does not vary counts.
    const KEEPS_ALL: bool;
    /// The copies of a tile that [`add_common`](Self::add_common) holds, with the tile itself.
    const TILE_COPIES: usize;

    /// What a site adds for two samples in these states.
    fn term(scores: &Scores, one: usize, other: usize) -> Self::Cell;

    /// Adds the terms of some common sites to `rows`.
    fn add_common(sites: &CommonSites, multiplier: &Multiplier, threads: usize, rows: Rows<Self::Cell>) -> Result<()>;

    /// The measure, from a sum over `sites`.
    fn value(sum: Self::Cell, sites: u64, is_diagonal: bool) -> f64;
}

/// The share of their alleles that two samples have in common, at the sites where both are called.
pub struct Sharing;

/// A cell holds the sites that both call in its high half, and the alleles that differ in its low half.
fn shared(sites: u64, differing: u64) -> Wrapping<u64> {
    Wrapping(sites << 32 | differing)
}

impl Measure for Sharing {
    type Cell = Wrapping<u64>;
    const RARITY: u64 = 40;
    const KEEPS_ALL: bool = true;
    const TILE_COPIES: usize = 4;

    #[inline(always)]
    fn term(_: &Scores, one: usize, other: usize) -> Self::Cell {
        if one == MISSING || other == MISSING { Wrapping(0) } else { shared(1, (one ^ other).count_ones().into()) }
    }

    fn add_common(sites: &CommonSites, multiplier: &Multiplier, threads: usize, rows: Rows<Self::Cell>) -> Result<()> {
        let lost = |word: u64| word >> 1 & !word & (u64::MAX / 3);
        let derived = |bits: &dyn Fn(u64) -> u64| -> Vec<Vec<Across>> {
            sites.strips.iter().map(|strip| strip.iter().map(|across| Across(across.0.map(bits))).collect()).collect()
        };
        // The set bits of called states, their clear bits, and one bit for each missing call.
        let apart = sites.has_missing.then(|| {
            [derived(&|word| word & !(3 * lost(word))), derived(&|word| !word & !(3 * lost(word))), derived(&lost)]
        });
        let planes: Vec<&[Vec<Across>]> =
            apart.as_ref().map_or(vec![sites.strips], |planes| planes.iter().map(Vec::as_slice).collect());
        let planes: Vec<Vec<&Strip>> = planes.iter().map(|plane| plane.iter().map(Vec::as_slice).collect()).collect();
        let count = |strip: &&Strip| {
            let add = |counts: [u64; STRIP], across: &Across| {
                std::array::from_fn(|at| counts[at] + u64::from(across.0[at].count_ones()))
            };
            strip.iter().fold([0; STRIP], add)
        };
        let counts: Vec<u64> = planes[planes.len() - 1].iter().flat_map(count).collect();
        let (batch, len, padded) = (multiplier.batch(), sites.scores.len() as u64, 32 * sites.strips[0].len() as u64);
        for_rows(rows.cells, rows.first, batch * STRIP, threads, |tiles: &mut [Vec<Tile>; 3], rows| {
            let left = rows.first / STRIP..(rows.first + rows.cells.len()).div_ceil(STRIP);
            for right in (0..left.end).step_by(batch).map(|start| start..left.end.min(start + batch)) {
                for (plane, tiles) in planes.iter().zip(&mut *tiles) {
                    multiplier.multiply(&plane[left.clone()], &plane[right.clone()], tiles)?;
                }
                for (cells, row) in rows.cells.iter_mut().zip(rows.first..) {
                    let parts = cells.chunks_mut(STRIP).zip(counts.chunks(STRIP)).skip(right.start).take(right.len());
                    for ((cells, others), tile) in parts.zip((row / STRIP - left.start) * right.len()..) {
                        let product = |plane: usize| &tiles[plane][tile][row % STRIP].0;
                        let cells = cells.iter_mut().zip(others).zip(product(0));
                        if sites.has_missing {
                            for (((cell, other), set), (clear, lost)) in cells.zip(product(1).iter().zip(product(2))) {
                                let uncalled = counts[row] + other - lost;
                                *cell += shared(len - uncalled, 2 * (padded - uncalled) - set - clear);
                            }
                        } else {
                            cells.for_each(|((cell, other), set)| *cell += shared(len, counts[row] + other - 2 * set));
                        }
                    }
                }
            }
            Ok(())
        })
    }

    #[inline(always)]
    fn value(Wrapping(sum): Self::Cell, _: u64, is_diagonal: bool) -> f64 {
        match (sum >> 32, sum as u32) {
            _ if is_diagonal => 1.0,
            (0, _) => f64::NAN,
            (sites, differing) => 1.0 - f64::from(differing) / (2 * sites) as f64,
        }
    }
}

/// The mean product of two samples' standardised dosages, in which a missing call is 0.
pub struct Covariance;

impl Measure for Covariance {
    type Cell = f64;
    const RARITY: u64 = 8;
    const KEEPS_ALL: bool = false;
    const TILE_COPIES: usize = 1;

    #[inline(always)]
    fn term(scores: &Scores, one: usize, other: usize) -> f64 {
        scores[one] * scores[other]
    }

    fn add_common(sites: &CommonSites, multiplier: &Multiplier, threads: usize, rows: Rows<f64>) -> Result<()> {
        for_rows(rows.cells, rows.first, LANES, threads, |scratch: &mut Lookups, rows| {
            dispatch!(multiplier.level, simd => scratch.add(simd, sites, rows));
            Ok(())
        })
    }

    #[inline(always)]
    fn value(sum: f64, sites: u64, _: bool) -> f64 {
        sum / sites as f64
    }
}

/// The rows that are summed together.
const LANES: usize = 16;
/// The strips of columns that are summed together.
const COLUMN_STRIPS: usize = 80;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Lanes([[f64; 8]; LANES / 8]);

/// Each site has its own weight, which rules out counting bits. Instead, a table holds what four sites add to
/// sixteen rows for every state of a column there, so that one addition does the work of four multiplications.
#[derive(Default)]
struct Lookups {
    tables: Vec<[Lanes; 256]>,
    sums: Vec<[Lanes; STRIP]>,
}

impl Lookups {
    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, sites: &CommonSites, rows: Rows<f64>) {
        const ZERO: Lanes = Lanes([[0.0; 8]; LANES / 8]);
        let own = rows.first / STRIP;
        self.tables.resize(4, [ZERO; 256]);
        for (number, strips) in sites.strips[..=own].chunks(COLUMN_STRIPS).enumerate() {
            self.sums.clear();
            self.sums.resize(strips.len(), [ZERO; STRIP]);
            for (half, scores) in sites.scores.chunks(16).enumerate() {
                let (word, shift) = (half / 2, half as u32 % 2 * 32);
                let part = rows.first % STRIP / LANES * (LANES / 8);
                let tables: &mut [[Lanes; 256]; 4] = self.tables.first_chunk_mut().expect("there are four");
                for (group, table) in tables.iter_mut().enumerate() {
                    let scores = [0, 1, 2, 3].map(|at| scores.get(4 * group + at).copied().unwrap_or_default());
                    for lanes in 0..LANES / 8 {
                        let states = sites.strips[own][word].load(simd, part + lanes) >> (shift + 8 * group as u32);
                        fill(simd, table, lanes, states, &scores, sites.has_missing);
                    }
                }
                for (sums, strip) in self.sums.iter_mut().zip(strips) {
                    for (sum, states) in sums.iter_mut().zip(&strip[word].0) {
                        let [a, b, c, d] = ((states >> shift) as u32).to_le_bytes().map(usize::from);
                        for (lanes, sum) in sum.0.iter_mut().enumerate() {
                            let load =
                                |table: usize, at: usize| f64x8::load_array_ref(simd, &tables[table][at].0[lanes]);
                            (f64x8::load_array_ref(simd, sum)
                                + ((load(0, a) + load(1, b)) + (load(2, c) + load(3, d))))
                            .store_slice(sum);
                        }
                    }
                }
            }
            for (strip, sums) in self.sums.iter().enumerate() {
                for (cells, row) in rows.cells.iter_mut().zip(rows.first..) {
                    let cells = cells.iter_mut().skip((number * COLUMN_STRIPS + strip) * STRIP);
                    cells.zip(sums).for_each(|(cell, sum)| *cell += sum.0.as_flattened()[row % LANES]);
                }
            }
        }
    }
}

/// Fills eight lanes of a table, for rows whose states at four sites are the low byte of `states`.
#[inline(always)]
fn fill<S: Simd>(
    simd: S,
    table: &mut [Lanes; 256],
    lanes: usize,
    states: fearless_simd::u64x8<S>,
    scores: &[Scores; 4],
    has_missing: bool,
) {
    let mut terms = [[f64x8::splat(simd, 0.0); 4]; 4];
    for (site, (terms, scores)) in terms.iter_mut().zip(scores).enumerate() {
        let states = states >> (2 * site as u32) & 3;
        let mut own = f64x8::splat(simd, 0.0);
        for state in [0, 1, 3] {
            own = states.simd_eq(state as u64).select(f64x8::splat(simd, scores[state]), own);
        }
        terms.iter_mut().zip(scores).for_each(|(term, &score)| *term = own * score);
    }
    const ALL: [usize; 16] = [0, 1, 3, 4, 5, 7, 12, 13, 15, 2, 6, 8, 9, 10, 11, 14];
    // The first nine are the pairs of states without a missing call.
    let pairs = &ALL[..if has_missing { 16 } else { 9 }];
    let mut low = [terms[0][0]; 16];
    for &pair in pairs {
        low[pair] = terms[0][pair % 4] + terms[1][pair / 4];
    }
    for &high in pairs {
        let upper = terms[2][high % 4] + terms[3][high / 4];
        for &pair in pairs {
            (low[pair] + upper).store_slice(&mut table[16 * high + pair].0[lanes]);
        }
    }
}
