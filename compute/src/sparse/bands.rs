//! How a pass over a [`Submatrix`] is cut into bands, and what each band reads of each part.

use std::ops::Range;

use cytearc_codecs::Compressor;
use cytearc_storage::counts::Placed;
use cytearc_storage::{Context, Result};

use super::Submatrix;
use super::submatrix::Cost;

/// Bands are not cut below this for the sake of more threads.
const SHORT_BAND: usize = 64;
/// About the elements of a Blosc block, which is the least that can be decoded.
const BLOCK_LEN: usize = 1 << 17;
/// About what fetching and checking an element costs, against decoding it.
const FETCH_COST: f64 = 0.2;
/// Bands of several parts grow until they cost no more than this many times the decoding of their own elements.
const MOST_WASTE: f64 = 2.0;
/// A band that holds more than this is cut shorter, where that wastes little.
const AMPLE_BYTES: u64 = 32 << 20;
/// The bands by which waste is judged.
const SAMPLED_BANDS: usize = 8;

/// The rows that a band takes from one row of chunks, ascending: each one's index there, and in the band.
pub(super) type Picks = Vec<(u32, u32)>;

/// Only Blosc can start to decode in the middle of a chunk.
fn is_in_blocks(part: &Placed) -> bool {
    part.array.encoding().is_some_and(|it| matches!(it.compressor, Compressor::Blosc { .. }))
}

/// Whether a row may have entries in more than one part.
pub(super) fn share_rows(parts: &[Placed]) -> bool {
    let end = parts.iter().map(|part| part.rows.span().end).max().unwrap_or(0);
    let mut seen = vec![false; if parts.len() > 1 { end } else { 0 }];
    let mut rows = parts.iter().flat_map(|part| part.rows.within(0..end));
    parts.len() > 1 && rows.any(|(_, row)| std::mem::replace(&mut seen[row], true))
}

impl Submatrix<'_> {
    /// Each row of chunks of `part` that holds rows of `band` which belong, with those rows.
    pub(super) fn picks(&self, part: &Placed, band: &Range<usize>) -> Vec<(usize, Picks)> {
        let height = part.array.spec().chunks[0];
        let mut rows: Vec<_> = part.rows.within(band.clone()).filter(|&(_, row)| self.rows[row]).collect();
        rows.sort_unstable();
        let pick = |&(stored, row): &(usize, usize)| ((stored % height) as u32, (row - band.start) as u32);
        let chunks = rows.chunk_by(|one, other| one.0 / height == other.0 / height);
        chunks.map(|rows| (rows[0].0 / height, rows.iter().map(pick).collect())).collect()
    }

    /// The runs of rows that no band should cross: those of one row of chunks, where each row has only one.
    fn stretches(&self) -> Vec<Range<usize>> {
        let mut starts = vec![0, self.rows.len()];
        for part in if share_rows(self.parts) { &[] } else { self.parts } {
            let height = part.array.spec().chunks[0];
            if let Some(run) = part.rows.run() {
                starts.extend(run.step_by(height));
                continue;
            }
            let mut last = None;
            for (stored, row) in part.rows.within(part.rows.span()) {
                starts.extend((last.replace(stored / height) != Some(stored / height)).then_some(row));
            }
        }
        starts.sort_unstable();
        starts.dedup();
        // Rows that are scattered over the chunks have no such runs.
        let chunks: usize = self.parts.iter().map(|part| part.array.spec().grid()[0]).sum();
        match starts.len() > 2 * chunks + 2 {
            true => std::iter::once(0..self.rows.len()).collect(),
            false => starts.windows(2).map(|ends| ends[0]..ends[1]).collect(),
        }
    }

    /// The cost of reading `bands`, against that of decoding their own elements.
    fn waste(&self, bands: &[Range<usize>]) -> f64 {
        let (mut cost, mut own) = (0.0, 0.0);
        let sampled = bands.iter().step_by(bands.len().div_ceil(SAMPLED_BANDS).max(1));
        for (band, part) in sampled.flat_map(|band| self.parts.iter().map(move |part| (band, part))) {
            let (spec, width) = (part.array.spec(), part.array.spec().shape[1] as f64);
            let block = (BLOCK_LEN / spec.chunks[1]).max(1) as u32;
            for (_, picks) in self.picks(part, band) {
                let decoded = match is_in_blocks(part) {
                    true => picks.chunk_by(|one, other| one.0 / block == other.0 / block).count() as u32 * block,
                    false => picks[picks.len() - 1].0 + 1,
                };
                cost += width * (f64::from(decoded) + FETCH_COST * spec.chunks[0] as f64);
                own += width * picks.len() as f64;
            }
        }
        cost / own
    }

    /// The most threads that fit, and their bands. Those are as tall as a chunk, or as fits and keeps the threads
    /// busy, and taller where short ones would read the same chunks again and again.
    pub(super) fn bands(&self, cost: Cost, context: &Context) -> Result<(usize, Vec<Range<usize>>)> {
        let (resources, stretches) = (&context.resources, self.stretches());
        let cut = |band: usize| {
            let pieces = stretches
                .iter()
                .flat_map(move |rows| rows.clone().step_by(band).map(move |start| start..rows.end.min(start + band)));
            pieces.filter(|rows| self.rows[rows.clone()].contains(&true))
        };
        let (width, reader) = (self.columns.iter().filter(|&&it| it).count() as u64, Self::reader_bytes(self.parts));
        let each = |band: usize| {
            let entries = |row: usize| width.min(self.entries[row].into()) * u64::from(self.rows[row]);
            let most = cut(band).map(|rows| rows.map(entries).sum()).max().unwrap_or(0u64);
            reader + cost.fixed + cost.per_row * band as u64 + cost.per_entry * most
        };
        let shape = [self.rows.len(), self.columns.len()];
        resources.admit(each(1), || format!("{} over {shape:?} in {}", self.purpose, self.place()))?;
        let mut band = self.parts.iter().map(|part| part.array.spec().chunks[0]).max().unwrap_or(1);
        let workers = resources.workers_for(0, each(band.min(SHORT_BAND)), String::new).unwrap_or(1);
        let fits = |band: usize| each(band) <= resources.free() / workers as u64;
        let in_blocks = self.parts.iter().all(is_in_blocks);
        let leaves_idle = |band: usize| in_blocks && band > SHORT_BAND && shape[0] / band < 8 * (workers - 1);
        while band > 1 && (leaves_idle(band) || !fits(band)) {
            band = band.div_ceil(2);
        }
        let mut bands: Vec<_> = cut(band).collect();
        if matches!(self.parts, [only] if only.rows.run().is_some()) {
            return Ok((workers, bands));
        }
        // A chunk's height suits one part, and a band of several may hold many times its entries.
        while band > SHORT_BAND && each(band) > each(1) + AMPLE_BYTES {
            let shorter: Vec<_> = cut(band.div_ceil(2)).collect();
            if self.waste(&shorter) > MOST_WASTE {
                break;
            }
            (band, bands) = (band.div_ceil(2), shorter);
        }
        while self.waste(&bands) > MOST_WASTE && fits(2 * band) {
            let taller: Vec<_> = cut(2 * band).collect();
            if taller.len() < workers || taller.len() == bands.len() {
                break;
            }
            (band, bands) = (2 * band, taller);
        }
        Ok((workers, bands))
    }
}
