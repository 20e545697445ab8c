use std::ops::Range;

use cytearc_storage::parallel::Workers;
use cytearc_storage::zarr::Array;
use cytearc_storage::{Context, Result};

use crate::gpu::{self, GpuKernel};
use crate::{Backend, Cpu, Kernel};

/// About the chunks in a band: enough to keep a disk busy while the band before is reduced.
const BAND_CHUNKS: usize = 32;
/// The most rows in a band.
const BAND_ROWS: usize = 1 << 16;
/// The partials that each thread may hold: one in hand, and those that wait to be merged.
const PARTIALS: u64 = 4;
/// The fewest rows that a band is cut down to.
const LEAST_ROWS: usize = 256;
/// The rows of shards, or the bands if those are taller, whose indexes are asked for ahead.
pub(crate) const SHARDS_AHEAD: usize = 8;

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

/// How a scan is cut up.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// The threads.
    pub workers: usize,
    /// The most rows in a band.
    pub band: usize,
}

impl<'a, K: Kernel> Scan<'a, K> {
    /// Reduces each band of rows on the context's device, passes its partial to `finish` on the same thread,
    /// and passes what that returns to `merge` in row order.
    ///
    /// Where the bands are cut depends on the chunks, threads, budget and device, so merging must be exact.
    pub fn run<S: Default, O: Send>(
        &self,
        context: &Context,
        finish: impl Fn(&mut S, K::Partial) -> Result<O> + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()>
    where
        K: GpuKernel,
    {
        match gpu::choose(self, context)? {
            Some(plan) => plan.run(self, context, finish, merge),
            None => self.run_on(self.cpu_shape(context)?, context, || Ok(Cpu::default()), finish, merge),
        }
    }

    pub(crate) fn cpu_shape(&self, context: &Context) -> Result<Shape> {
        self.shape(BAND_CHUNKS, BAND_ROWS, |_| 0, context)
    }

    /// The chunks that it reads for some rows.
    pub fn chunks(&self, rows: &Range<usize>) -> impl Iterator<Item = Vec<usize>> + use<'a, K> {
        let (height, columns) = (self.array.spec().chunks[0], self.kernel.columns());
        (rows.start / height..rows.end.div_ceil(height))
            .flat_map(move |row| columns.iter().map(move |column| [&[row], &column[..]].concat()))
    }

    /// The elements in the chunks that it reads, counting only its rows.
    pub(crate) fn elements(&self) -> u64 {
        let (spec, rows) = (self.array.spec(), self.rows.iter().map(Range::len).sum::<usize>());
        (rows * self.kernel.columns().len() * (spec.chunk_len() / spec.chunks[0])) as u64
    }

    /// The least memory in which it runs on the CPU.
    pub fn least_bytes(&self) -> u64 {
        self.worker_bytes(self.array.spec().chunks[0].min(LEAST_ROWS))
    }

    /// The memory of a thread that takes bands of `rows`.
    pub(crate) fn worker_bytes(&self, rows: usize) -> u64 {
        let (fixed, per_row) = self.finish_bytes;
        self.array.block_reader_bytes() + fixed + PARTIALS * (self.kernel.partial_bytes(rows) + per_row * rows as u64)
    }

    /// The most threads that fit, with bands of up to these chunks and rows. A back end holds `backend_bytes(rows)`.
    pub(crate) fn shape(
        &self,
        most_chunks: usize,
        most_rows: usize,
        backend_bytes: impl Fn(usize) -> u64,
        context: &Context,
    ) -> Result<Shape> {
        let (spec, resources) = (self.array.spec(), &context.resources);
        let ahead = context.prefetch.saturating_sub(1) as u64 * self.array.stream_bytes() / 2;
        let (chunk, each) = (spec.chunks[0], |rows| self.worker_bytes(rows) + backend_bytes(rows) + ahead);
        let step = || format!("{} over chunks of {:?} in {}", self.purpose, spec.chunks, self.array.place());
        let workers = resources.workers_for(0, each(chunk.min(LEAST_ROWS)), step)?;

        let total: usize = self.rows.iter().map(Range::len).sum();
        let chunk_rows = (most_chunks / self.kernel.columns().len().max(1)).min(total / chunk / (8 * workers));
        let mut band = (chunk_rows.min(most_rows / chunk).max(1) * chunk).min(most_rows);
        if let Some(rows) = context.band_rows {
            band = if rows < chunk { rows.max(1) } else { (rows / chunk * chunk).min(most_rows.max(chunk)) };
        }
        while band > chunk.min(LEAST_ROWS) && each(band) > resources.free() / workers as u64 {
            band = if band > chunk { band / chunk / 2 * chunk } else { band / 2 };
        }
        Ok(Shape { workers, band })
    }

    /// Like [`run`](Self::run), in this shape and on the back ends that `backend` makes.
    pub fn run_on<B: Backend<K>, S: Default, O: Send>(
        &self,
        shape: Shape,
        context: &Context,
        backend: impl Fn() -> Result<B> + Sync,
        finish: impl Fn(&mut S, K::Partial) -> Result<O> + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        let reduce = |own: &mut Option<B>, rows, chunks| {
            let own = match own {
                Some(own) => own,
                None => own.insert(backend()?),
            };
            own.reduce(self.kernel, self.array, rows, chunks)
        };
        let start = |rows: &Range<usize>| {
            self.expect_shards_from(rows);
            self.array.stream(self.chunks(rows))
        };
        self.drive(shape, context, start, reduce, finish, merge)
    }

    /// Lets a remote store fetch the indexes of the shards that hold these rows and the next.
    fn expect_shards_from(&self, rows: &Range<usize>) {
        let Some(shard) = &self.array.spec().shards else { return };
        let end = self.rows[self.rows.partition_point(|range| range.end < rows.end)].end;
        self.array.expect(self.chunks(&(rows.start..end.min(rows.end + SHARDS_AHEAD * shard[0].max(rows.len())))));
    }

    /// The pass itself: `start` begins the reads of a band, and `reduce` turns them into its partial.
    pub(crate) fn drive<R, B, S: Default, O: Send>(
        &self,
        Shape { workers, band }: Shape,
        context: &Context,
        start: impl Fn(&Range<usize>) -> R + Sync,
        reduce: impl Fn(&mut Option<B>, Range<usize>, R) -> Result<K::Partial> + Sync,
        finish: impl Fn(&mut S, K::Partial) -> Result<O> + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        drive((workers, cut(self.rows, band)), self.purpose, context, start, reduce, finish, merge)?;
        self.array.check_unchanged()
    }
}

/// Takes these bands through [`Scan::drive`]'s steps on this many threads, whatever arrays they are read from.
pub(crate) fn drive<R, B, P, S: Default, O: Send>(
    (workers, bands): (usize, Vec<Range<usize>>),
    purpose: &str,
    context: &Context,
    start: impl Fn(&Range<usize>) -> R + Sync,
    reduce: impl Fn(&mut Option<B>, Range<usize>, R) -> Result<P> + Sync,
    finish: impl Fn(&mut S, P) -> Result<O> + Sync,
    merge: impl FnMut(O) -> Result<()> + Send,
) -> Result<()> {
    context.progress.begin(purpose, bands.iter().map(|rows| rows.len() as u64).sum());
    Workers::new(workers).ahead(context.prefetch).map_prefetching(
        bands.into_iter(),
        |rows| (start(&rows), rows),
        |(own, scratch): &mut (Option<B>, S), (reads, rows)| {
            let partial = reduce(own, rows.clone(), reads)?;
            context.progress.advance(rows.len() as u64);
            finish(scratch, partial)
        },
        merge,
    )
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
