//! What two samples' calls add at a site, and how a tile of common sites is summed.

use std::num::Wrapping;
use std::ops::{Add, Range, Sub};

use cytearc_storage::Result;
use fearless_simd::dispatch;

use super::Multiplier;
use super::dosages::{MISSING, Scores};
use super::lookups::{LANES, Lookups};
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
        let (len, padded) = (sites.scores.len() as u64, 32 * sites.strips[0].len() as u64);
        let multiply = |left: Range<usize>, right: Range<usize>, tiles: &mut [Vec<Tile>; 3]| {
            planes
                .iter()
                .zip(tiles)
                .try_for_each(|(plane, tiles)| multiplier.multiply(&plane[left.clone()], &plane[right.clone()], tiles))
        };
        in_tiles(rows, multiplier, threads, multiply, |cells, [row, column], [set, clear, lost]| {
            let (own, cells) = (counts[row], cells.iter_mut().zip(&counts[column..]).zip(set));
            if sites.has_missing {
                for (((cell, other), set), (clear, lost)) in cells.zip(clear.iter().zip(lost)) {
                    let uncalled = own + other - lost;
                    *cell += shared(len - uncalled, 2 * (padded - uncalled) - set - clear);
                }
            } else {
                cells.for_each(|((cell, other), set)| *cell += shared(len, own + other - 2 * set));
            }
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

/// Has `multiply` make up to three products of some left and right strips, and passes `add` the cells of each row
/// of each tile, with the place of the first and with their products.
fn in_tiles<C: Send>(
    rows: Rows<C>,
    multiplier: &Multiplier,
    threads: usize,
    multiply: impl Fn(Range<usize>, Range<usize>, &mut [Vec<Tile>; 3]) -> Result<()> + Sync,
    add: impl Fn(&mut [C], [usize; 2], [&[u64; STRIP]; 3]) + Sync,
) -> Result<()> {
    let batch = multiplier.batch();
    for_rows(rows.cells, rows.first, batch * STRIP, threads, |tiles: &mut [Vec<Tile>; 3], rows| {
        let left = rows.first / STRIP..(rows.first + rows.cells.len()).div_ceil(STRIP);
        for right in (0..left.end).step_by(batch).map(|start| start..left.end.min(start + batch)) {
            multiply(left.clone(), right.clone(), tiles)?;
            for (cells, row) in rows.cells.iter_mut().zip(rows.first..) {
                for (cells, strip) in cells.chunks_mut(STRIP).skip(right.start).zip(right.clone()) {
                    let tile = (row / STRIP - left.start) * right.len() + strip - right.start;
                    let products =
                        tiles.each_ref().map(|tiles| tiles.get(tile).map_or(&[0; STRIP], |tile| &tile[row % STRIP].0));
                    add(cells, [row, strip * STRIP], products);
                }
            }
        }
        Ok(())
    })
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
        if let Some(card) = &multiplier.card {
            let strips: Vec<&Strip> = sites.strips.iter().map(Vec::as_slice).collect();
            return in_tiles(
                rows,
                multiplier,
                threads,
                |left, right, [tiles, ..]| {
                    tiles.resize(left.len() * right.len(), [Across::ZERO; STRIP]);
                    card.multiply([&strips[left], &strips[right]], Some(sites.scores), tiles)
                },
                |cells, _, [sums, ..]| cells.iter_mut().zip(sums).for_each(|(cell, &sum)| *cell += f64::from_bits(sum)),
            );
        }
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
