//! A sum over sites for each pair of samples, in the lower triangle of their matrix.
//!
//! At a rare site nearly all pairs get the same term. That goes to one constant, what one carrier changes goes
//! to a vector, and only the pairs of two carriers touch the matrix. Common sites are multiplied in tiles.
//! Both kinds are added after fixed amounts of input, so the order of a sum depends on the sites alone.

use std::ops::Range;

use cytearc_storage::Result;
use cytearc_storage::parallel::Workers;
use cytearc_storage::spill::sizes_to_offsets;
use fearless_simd::{Simd, dispatch};

use super::dosages::{Carriers, Scores};
use super::products::{Across, STRIP, transpose};
use super::{Dosages, Measure, Multiplier};
use crate::Calls;

/// The common sites in a tile.
const TILE_SITES: usize = 2048;
/// The carriers of rare sites that are added at a time, or for many samples this many for each.
const LISTED: usize = 1 << 17;
const LISTED_EACH: usize = 32;

/// Some common sites, by strips of samples. A word holds one sample's states at 32 sites.
pub struct CommonSites<'a> {
    pub(crate) strips: &'a [Vec<Across>],
    pub(crate) scores: &'a [Scores],
    pub(crate) has_missing: bool,
}

/// Some consecutive rows of a lower triangle.
pub struct Rows<'a, C> {
    pub(super) first: usize,
    pub(super) cells: &'a mut [Vec<C>],
}

/// The sums of some rows of the matrix.
pub struct PairSums<'a, M: Measure> {
    multiplier: &'a Multiplier,
    threads: usize,
    samples: usize,
    first: usize,
    cells: Vec<Vec<M::Cell>>,
    constant: M::Cell,
    edges: Vec<M::Cell>,
    sites: u64,
    /// The rare sites that wait, each with its start in `listed`.
    rare: Vec<(Scores, usize)>,
    listed: Vec<u32>,
    /// The common sites that wait. The latest, short of 32, are still two rows of bits each.
    common: Vec<Scores>,
    strips: Vec<Vec<Across>>,
    latest: Vec<u64>,
}

fn most_listed(samples: usize) -> usize {
    LISTED.max(LISTED_EACH * samples)
}

impl<'a, M: Measure> PairSums<'a, M> {
    /// Adds a site's `calls`, of both alleles of `samples`, to a batch. Returns whether the site counts.
    pub fn prepare(batch: &mut Dosages, calls: Calls, samples: usize) -> bool {
        batch.push(calls, samples, M::RARITY, M::KEEPS_ALL) || M::KEEPS_ALL
    }

    /// The memory that it takes besides eight bytes for each cell.
    pub fn bytes(samples: usize, threads: usize, multiplier: &Multiplier) -> u64 {
        let waiting = (most_listed(samples) + samples) * (12 + size_of::<(Scores, usize)>());
        let working = (threads << 20) + multiplier.bytes(3 * threads);
        (waiting + samples.next_multiple_of(64) * (M::TILE_COPIES * TILE_SITES / 4 + 96) + working) as u64
    }

    /// Zeros for these `rows` of the matrix of `samples`.
    pub fn new(samples: usize, rows: Range<usize>, threads: usize, multiplier: &'a Multiplier) -> Self {
        let zero = M::Cell::default();
        Self {
            multiplier,
            threads,
            samples,
            first: rows.start,
            strips: vec![Vec::new(); rows.end.div_ceil(STRIP)],
            cells: rows.map(|row| vec![zero; row + 1]).collect(),
            constant: zero,
            edges: vec![zero; samples],
            sites: 0,
            rare: Vec::new(),
            listed: Vec::new(),
            common: Vec::new(),
            latest: Vec::new(),
        }
    }

    /// Adds the next sites.
    pub fn push(&mut self, batch: &Dosages) -> Result<()> {
        for (scores, carriers) in &batch.sites {
            self.sites += 1;
            match carriers {
                Carriers::Listed(range) => {
                    let usual = M::term(scores, 0, 0);
                    self.constant = self.constant + usual;
                    for &carrier in &batch.listed[range.clone()] {
                        let edge = &mut self.edges[carrier as usize / 4];
                        *edge = *edge + (M::term(scores, carrier as usize % 4, 0) - usual);
                    }
                    self.rare.extend((!range.is_empty()).then_some((*scores, self.listed.len())));
                    self.listed.extend(&batch.listed[range.clone()]);
                    if self.listed.len() >= most_listed(self.samples) {
                        self.add_rare()?;
                    }
                }
                Carriers::Bits(start) => {
                    self.latest.extend(&batch.bits[*start..][..2 * self.samples.div_ceil(64)]);
                    self.common.push(*scores);
                    if self.common.len() == TILE_SITES {
                        self.add_common()?;
                    } else if self.common.len().is_multiple_of(32) {
                        self.turn_latest();
                    }
                }
            }
        }
        Ok(())
    }

    /// Adds the sites that still wait.
    pub fn finish(&mut self) -> Result<()> {
        self.add_rare().and_then(|()| self.add_common())
    }

    /// The sum of one of its rows with a column up to the diagonal.
    #[inline]
    pub fn sum(&self, row: usize, column: usize) -> M::Cell {
        self.cells[row - self.first][column] + (self.constant + self.edges[row] + self.edges[column])
    }

    /// The measure of each of `rows` with each of `columns`, in C order. The later of each two must be among its rows.
    pub fn values(&self, rows: Range<usize>, columns: Range<usize>) -> Vec<f64> {
        let value = |row: usize, column: usize| M::value(self.sum(row, column), self.sites, row == column);
        let mut values = vec![0.0; rows.len() * columns.len()];
        for (values, row) in values.chunks_mut(columns.len()).zip(rows.clone()) {
            values.iter_mut().zip(columns.start..row + 1).for_each(|(own, column)| *own = value(row, column));
        }
        // Above the diagonal, going by columns reads the triangle along its rows.
        for (at, column) in columns.clone().enumerate() {
            let above = values[at..].iter_mut().step_by(columns.len()).zip(rows.start..column);
            above.for_each(|(own, row)| *own = value(column, row));
        }
        values
    }

    fn add_rare(&mut self) -> Result<()> {
        let (rare, listed) = (&self.rare, &self.listed);
        let mut sizes = vec![0; self.samples];
        listed.iter().for_each(|&carrier| sizes[carrier as usize / 4] += 1);
        let offsets = sizes_to_offsets(&sizes);
        // For each sample, its sites and its places in their lists.
        let (mut carried, mut next) = (vec![[0u32; 2]; listed.len()], offsets.clone());
        for (site, &(_, start)) in rare.iter().enumerate() {
            for place in start..rare.get(site + 1).map_or(listed.len(), |next| next.1) {
                let next = &mut next[listed[place] as usize / 4];
                carried[*next as usize] = [site as u32, place as u32];
                *next += 1;
            }
        }
        for_rows(&mut self.cells, self.first, 4 * STRIP, self.threads, |(), rows| {
            for (cells, row) in rows.cells.iter_mut().zip(rows.first..) {
                for &[site, place] in &carried[offsets[row] as usize..offsets[row + 1] as usize] {
                    let ((scores, start), own) = (&rare[site as usize], listed[place as usize] as usize % 4);
                    let change = |state| M::term(scores, own, state) - M::term(scores, 0, state);
                    let terms = [0, 1, 2, 3].map(|state| change(state) - change(0));
                    for &carrier in &listed[*start..=place as usize] {
                        let cell = &mut cells[carrier as usize / 4];
                        *cell = *cell + terms[carrier as usize % 4];
                    }
                }
            }
            Ok(())
        })?;
        self.rare.clear();
        self.listed.clear();
        Ok(())
    }

    /// Turns the latest sites into one more word for each sample.
    fn turn_latest(&mut self) {
        #[inline(always)]
        fn turn<S: Simd>(_: S, rows: &[u64], words: usize, strips: &mut [Vec<Across>]) {
            for (word, strips) in strips.chunks_mut(64 / STRIP).enumerate() {
                let mut square = [0; 64];
                square.iter_mut().zip(rows.chunks(words)).for_each(|(own, row)| *own = row[word]);
                transpose(&mut square);
                strips.iter_mut().zip(square.as_chunks().0).for_each(|(strip, &across)| strip.push(Across(across)));
            }
        }
        dispatch!(self.multiplier.level, simd => turn(simd, &self.latest, self.samples.div_ceil(64), &mut self.strips));
        self.latest.clear();
    }

    fn add_common(&mut self) -> Result<()> {
        if self.common.is_empty() {
            return Ok(());
        } else if !self.latest.is_empty() {
            self.turn_latest();
        }
        let lost =
            self.strips.iter().flatten().flat_map(|across| across.0).fold(0, |lost, word| lost | word >> 1 & !word);
        let sites = CommonSites { strips: &self.strips, scores: &self.common, has_missing: lost & (u64::MAX / 3) != 0 };
        M::add_common(&sites, self.multiplier, self.threads, Rows { first: self.first, cells: &mut self.cells })?;
        self.common.clear();
        self.strips.iter_mut().for_each(Vec::clear);
        Ok(())
    }
}

/// Cuts the rows from `first` on at each multiple of `step`, and shares them among threads, the longest first.
pub(super) fn for_rows<C: Send, S: Default>(
    cells: &mut [Vec<C>],
    first: usize,
    step: usize,
    threads: usize,
    work: impl Fn(&mut S, Rows<C>) -> Result<()> + Sync,
) -> Result<()> {
    let (head, rest) = cells.split_at_mut((first.next_multiple_of(step) - first).min(cells.len()));
    let parts = [head].into_iter().chain(rest.chunks_mut(step)).filter(|cells| !cells.is_empty());
    let parts: Vec<_> = parts.map(|cells| Rows { first: cells[0].len() - 1, cells }).collect();
    Workers::new(threads).backlog(usize::MAX, |()| 0).map(parts.into_iter().rev(), work, Ok)
}
