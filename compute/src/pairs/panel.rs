//! Sites in strips, and the sums over the columns that two sites both call.

use cytearc_codecs::simd::chosen;
use cytearc_storage::Result;
use fearless_simd::{dispatch, f64x8, prelude::*};
use serde::{Deserialize, Serialize};

use super::Multiplier;
use super::products::{Across, STRIP, Strip, Tile};
use crate::Calls;
use crate::haplotypes::word_of;

/// The set bits of a row.
pub fn count_bits(row: &[u64]) -> u64 {
    #[inline(always)]
    fn count<S: Simd>(_: S, row: &[u64]) -> u64 {
        row.iter().map(|word| u64::from(word.count_ones())).sum()
    }
    if row.is_empty() { 0 } else { dispatch!(chosen().1, simd => count(simd, row)) }
}

/// [`Calls`] that outlive their band.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct OwnedCalls {
    ones: Box<[u64]>,
    missing: Box<[u64]>,
}

impl OwnedCalls {
    /// The calls.
    pub fn get(&self) -> Calls<'_> {
        Calls { ones: &self.ones, missing: &self.missing }
    }

    /// Their memory.
    pub fn bytes(&self) -> u64 {
        (2 * size_of::<Self>() + 8 * (self.ones.len() + self.missing.len())) as u64
    }
}

impl From<Calls<'_>> for OwnedCalls {
    fn from(calls: Calls) -> Self {
        Self { ones: calls.ones.into(), missing: calls.missing.into() }
    }
}

/// One bit of each call at a strip of sites, with the number that are set at each site.
struct Plane {
    /// No words stand for a set bit in every column.
    strip: Vec<Across>,
    counts: Across,
}

impl Plane {
    fn set(&mut self, site: usize, words: impl Iterator<Item = u64>) {
        self.counts.0[site] = 0;
        for (across, word) in self.strip.iter_mut().zip(words) {
            across.0[site] = word;
            self.counts.0[site] += u64::from(word.count_ones());
        }
    }
}

/// Up to [`STRIP`] sites: some planes of values, and a last plane of the columns that are called.
pub(super) struct Panel {
    planes: Vec<Plane>,
    pub len: usize,
}

impl Panel {
    /// No sites yet, of these `columns`.
    pub fn new(values: usize, columns: &[u64]) -> Self {
        let value = || Plane { strip: vec![Across::ZERO; columns.len()], counts: Across::ZERO };
        let called = Plane { strip: Vec::new(), counts: Across([count_bits(columns); STRIP]) };
        Self { planes: std::iter::repeat_with(value).take(values).chain([called]).collect(), len: 0 }
    }

    /// Adds a site, whose values must be zero where they are `missing`.
    pub fn push(&mut self, values: &[&[u64]], missing: &[u64], columns: &[u64]) {
        for (plane, row) in self.planes.iter_mut().zip(values) {
            plane.set(self.len, row.iter().copied());
        }
        if missing.iter().any(|&word| word != 0) {
            let called = &mut self.planes[values.len()];
            if called.strip.is_empty() {
                called.strip = columns.iter().map(|&word| Across([word; STRIP])).collect();
            }
            called.set(self.len, columns.iter().enumerate().map(|(at, word)| word & !word_of(missing, at)));
        }
        self.len += 1;
    }

    pub fn is_complete(&self) -> bool {
        self.planes[self.planes.len() - 1].strip.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        self.planes.iter().map(|plane| (size_of::<Plane>() + size_of_val(&plane.strip[..])) as u64).sum()
    }
}

/// The products of one plane of some panels with one plane of others.
#[derive(Default)]
pub(super) struct Crossed {
    tiles: Vec<Tile>,
    /// For each panel on each side, its place among those whose plane is stored.
    ranks: [Vec<usize>; 2],
    width: usize,
    planes: [usize; 2],
}

/// The product of two planes of two panels. Where one plane is all ones, it is the other's counts.
#[derive(Clone, Copy)]
pub(super) enum Product<'a> {
    Tile(&'a Tile),
    Left(&'a Across),
    Right(&'a Across),
}

impl Crossed {
    pub fn compute(&mut self, multiplier: &Multiplier, sides: [&[&Panel]; 2], planes: [usize; 2]) -> Result<()> {
        let mut strips: [Vec<&Strip>; 2] = Default::default();
        for side in 0..2 {
            self.ranks[side].clear();
            for panel in sides[side] {
                self.ranks[side].push(strips[side].len());
                strips[side].extend(Some(&panel.planes[planes[side]].strip[..]).filter(|strip| !strip.is_empty()));
            }
        }
        (self.width, self.planes) = (strips[1].len(), planes);
        multiplier.multiply(&strips[0], &strips[1], &mut self.tiles)
    }

    /// The product for the panels with these numbers among the `sides` that it was computed for.
    #[inline(always)]
    pub fn get<'a>(&'a self, sides: [&[&'a Panel]; 2], [left, right]: [usize; 2]) -> Product<'a> {
        let planes = (&sides[0][left].planes[self.planes[0]], &sides[1][right].planes[self.planes[1]]);
        match (planes.0.strip.is_empty(), planes.1.strip.is_empty()) {
            (_, true) => Product::Left(&planes.0.counts),
            (true, false) => Product::Right(&planes.1.counts),
            _ => Product::Tile(&self.tiles[self.ranks[0][left] * self.width + self.ranks[1][right]]),
        }
    }
}

impl Product<'_> {
    /// For the left site `row`, with the eight right sites from `8 * part` on.
    #[inline(always)]
    pub fn load<S: Simd>(self, simd: S, row: usize, part: usize) -> f64x8<S> {
        // A count put into the low bits of 2^52 needs no conversion, which AVX2 lacks.
        const BASE: f64 = (1u64 << 52) as f64;
        let counts = match self {
            Self::Tile(tile) => tile[row].load(simd, part),
            Self::Right(counts) => counts.load(simd, part),
            Self::Left(counts) => return f64x8::splat(simd, counts.0[row] as i64 as f64),
        };
        (counts | BASE.to_bits()).bitcast::<f64x8<S>>() - BASE
    }
}
