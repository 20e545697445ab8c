//! The order of the records in the store, and their entries in that order.
//!
//! Runs of ascending records are merged, and a run is opened only where another overlaps it. So sorted input
//! costs nothing here, in whatever order its files and contigs come.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use cytearc_storage::{Context, Error, Result};

use super::builder::Batch;
use super::column::{ColumnReader, Entry};
use super::schema::fixed;

/// Consecutive records of a batch that stay together.
#[derive(Debug, Clone, Copy)]
struct Run {
    /// The row of the store after its last.
    end: usize,
    batch: u32,
    rows: [u16; 2],
}

/// All batches, with the order of their records.
pub(super) struct Sorted {
    batches: Vec<Batch>,
    runs: Vec<Run>,
}

/// Decompresses buckets, and keeps the last.
#[derive(Default)]
pub(super) struct Reader {
    held: Option<(usize, usize)>,
    column: ColumnReader,
    buffer: Vec<u8>,
}

impl Reader {
    fn load(&mut self, batches: &[Batch], batch: usize, bucket: usize) -> Result<&ColumnReader> {
        if self.held.replace((batch, bucket)) != Some((batch, bucket)) {
            let Batch { buckets, bucket_count, .. } = &batches[batch];
            // A batch has no bucket for a field that was first met after it.
            let bytes = match bucket < *bucket_count {
                true => buckets
                    .load(bucket..bucket + 1, &mut self.buffer)
                    .map(|()| buckets.get(bucket, &(bucket..bucket + 1), &self.buffer))?,
                false => &[],
            };
            self.column.load(bytes).map_err(|error| Error::damaged("a spill file", error))?;
        }
        Ok(&self.column)
    }
}

impl Sorted {
    /// Sorts by the rank of the contig, then by position, then as the input had them.
    pub fn new(batches: Vec<Batch>, contig_ranks: &[usize], context: &Context) -> Result<Self> {
        let count: usize = batches.iter().map(|batch| batch.ascents.len()).sum();
        let admit = |runs: usize| {
            context
                .resources
                .admit((40 * count + 32 * runs) as u64, || format!("sorting {} runs of records", count.max(runs)))
        };
        admit(0)?;
        let mut waiting = BinaryHeap::with_capacity(count);
        for (number, batch) in (0u32..).zip(&batches) {
            waiting.extend(batch.ascents.iter().map(|ascent| {
                Reverse(((contig_ranks[ascent.contig as usize], ascent.first), number, ascent.rows, ascent.last))
            }));
        }
        let (mut runs, mut reader, mut end) = (Vec::new(), Reader::default(), 0);
        while let Some(Reverse(((contig, _), batch, [first, after], last))) = waiting.pop() {
            let next = waiting.peek().map(|Reverse((key, batch, rows, _))| (*key, *batch, rows[0]));
            let goes_first = |position: i64, row: u16| next.is_none_or(|next| ((contig, position), batch, row) < next);
            let mut cut = after;
            if !goes_first(last, after - 1) {
                let positions = reader.load(&batches, batch as usize, fixed::POSITION)?;
                let position = |row: u16| positions.entry(row.into()).integers().next().unwrap_or(0);
                cut = (first + 1..after).find(|&row| !goes_first(position(row), row)).unwrap_or(after - 1);
                waiting.push(Reverse(((contig, position(cut)), batch, [cut, after], last)));
            }
            end += usize::from(cut - first);
            runs.push(Run { end, batch, rows: [first, cut] });
            admit(runs.len())?;
        }
        Ok(Self { batches, runs })
    }

    pub fn rows(&self) -> usize {
        self.runs.last().map_or(0, |run| run.end)
    }

    pub fn bytes(&self) -> u64 {
        (self.runs.capacity() * size_of::<Run>()) as u64
    }

    /// The entry of a row of the store in a bucket. Asking for rows in order is cheap.
    pub fn entry<'a>(&self, reader: &'a mut Reader, bucket: usize, row: usize, hint: &mut usize) -> Result<Entry<'a>> {
        let holds = |run: &Run| (run.end - usize::from(run.rows[1] - run.rows[0])..run.end).contains(&row);
        if !self.runs.get(*hint).is_some_and(holds) {
            *hint = self.runs.partition_point(|run| run.end <= row);
        }
        let run = self.runs[*hint];
        Ok(reader.load(&self.batches, run.batch as usize, bucket)?.entry(usize::from(run.rows[1]) - (run.end - row)))
    }

    /// Calls `visit` with each of `rows`, counted from the first, and its entry in a bucket.
    pub fn for_each(
        &self,
        reader: &mut Reader,
        bucket: usize,
        rows: Range<usize>,
        mut visit: impl FnMut(usize, Entry),
    ) -> Result<()> {
        let mut hint = 0;
        rows.enumerate()
            .try_for_each(|(number, row)| self.entry(reader, bucket, row, &mut hint).map(|entry| visit(number, entry)))
    }
}
