use std::ops::Range;

use cytearc_storage::parallel::Workers;
use cytearc_storage::zarr::Array;
use cytearc_storage::{Context, Result};

use crate::{Backend, Cpu, Kernel};

/// About the chunks in a band: enough to keep a disk busy while the band before is reduced.
const BAND_CHUNKS: usize = 32;
/// The most rows in a band.
const BAND_ROWS: usize = 1 << 16;
/// The partials that each thread may hold: one in hand, and those that wait to be merged.
const PARTIALS: u64 = 4;

/// One pass of a kernel over some rows of an array.
pub struct Scan<'a, K> {
    /// The array.
    pub array: &'a Array,
    /// The rows, as ascending ranges.
    pub rows: &'a [Range<usize>],
    /// The kernel.
    pub kernel: &'a K,
    /// What the pass is for, in progress bars and errors.
    pub purpose: &'a str,
    /// The memory that each thread needs to finish a band: a fixed part, and a part for each row.
    pub finish_bytes: (u64, u64),
}

impl<K: Kernel> Scan<'_, K> {
    /// Reduces each band of rows, passes its partial to `finish` on the same thread, and passes what that
    /// returns to `merge` in row order.
    ///
    /// Where the bands are cut depends on the chunks, threads and budget, so merging must be exact.
    pub fn run<S: Default, O: Send>(
        &self,
        context: &Context,
        finish: impl Fn(&mut S, K::Partial) -> Result<O> + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        let (spec, resources) = (self.array.spec(), &context.resources);
        let each = |rows: usize| {
            let (fixed, per_row) = self.finish_bytes;
            self.array.block_reader_bytes()
                + fixed
                + PARTIALS * (self.kernel.partial_bytes(rows) + per_row * rows as u64)
        };
        let step = || format!("{} over chunks of {:?} in {}", self.purpose, spec.chunks, self.array.place());
        let workers = resources.workers_for(0, each(spec.chunks[0].min(256)), step)?;

        let total: usize = self.rows.iter().map(Range::len).sum();
        let chunk_rows = (BAND_CHUNKS / self.kernel.columns().len().max(1)).min(total / spec.chunks[0] / (8 * workers));
        let mut band = (chunk_rows.min(BAND_ROWS / spec.chunks[0]).max(1) * spec.chunks[0]).min(BAND_ROWS);
        while band > 256 && each(band) > resources.free() / workers as u64 {
            band = if band > spec.chunks[0] {
                (band / 2).next_multiple_of(spec.chunks[0]).min(band - spec.chunks[0])
            } else {
                band / 2
            };
        }
        self.run_on::<Cpu<K>, S, O>(workers, band, context, || Ok(Cpu::default()), finish, merge)
    }

    /// Like [`run`](Self::run), with `workers` threads, bands of `band` rows and the back ends that `backend` makes.
    pub fn run_on<B: Backend<K>, S: Default, O: Send>(
        &self,
        workers: usize,
        band: usize,
        context: &Context,
        backend: impl Fn() -> Result<B> + Sync,
        finish: impl Fn(&mut S, K::Partial) -> Result<O> + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        let (spec, bands) = (self.array.spec(), cut(self.rows, band));
        context.progress.begin(self.purpose, bands.iter().map(|rows| rows.len() as u64).sum());
        Workers::new(workers).map_prefetching(
            bands.into_iter(),
            |rows| {
                let chunks = (rows.start / spec.chunks[0]..rows.end.div_ceil(spec.chunks[0]))
                    .flat_map(|row| self.kernel.columns().iter().map(move |column| [&[row], &column[..]].concat()));
                (rows, self.array.stream(chunks))
            },
            |(own, scratch): &mut (Option<B>, S), (rows, chunks)| {
                let own = match own {
                    Some(own) => own,
                    None => own.insert(backend()?),
                };
                let partial = own.reduce(self.kernel, self.array, rows.clone(), chunks)?;
                context.progress.advance(rows.len() as u64);
                finish(scratch, partial)
            },
            merge,
        )?;
        self.array.check_unchanged()
    }
}

/// Joins ranges that touch, and cuts them at each multiple of `band`.
fn cut(ranges: &[Range<usize>], band: usize) -> Vec<Range<usize>> {
    let mut bands = Vec::new();
    for touching in ranges.chunk_by(|left, right| left.end == right.start) {
        let (mut start, end) = (touching[0].start, touching[touching.len() - 1].end);
        while start < end {
            bands.push(start..end.min((start + 1).next_multiple_of(band)));
            start = bands[bands.len() - 1].end;
        }
    }
    bands
}
