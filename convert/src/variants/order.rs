//! The order of the records in the store, and their entries in that order.
//!
//! Runs of ascending records are merged, and a run is opened only where another overlaps it. So sorted input
//! costs nothing here, in whatever order its files and contigs come.

use std::cmp::Reverse;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

use cytearc_storage::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::builder::Batch;
use super::column::{ColumnReader, Entry, SPARE};
use super::schema::fixed;

/// Consecutive records of a batch that stay together.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Run {
    /// The row of the store after its last.
    end: usize,
    batch: u32,
    rows: [u16; 2],
}

impl Run {
    /// Its rows in the store.
    fn span(&self) -> Range<usize> {
        self.end - usize::from(self.rows[1] - self.rows[0])..self.end
    }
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
    gathered: Gathered,
}

/// Copies of the entries of some rows of the store.
#[derive(Default)]
struct Gathered {
    first_row: usize,
    spans: Vec<Range<usize>>,
    bytes: Vec<u8>,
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
        // The positions of each ascent that has been cut, from its last back.
        let mut opened: HashMap<(u32, u16), Vec<i64>> = HashMap::new();
        let mut opened_rows = 0;
        while let Some(Reverse(((contig, _), batch, [first, after], last))) = waiting.pop() {
            let next = waiting.peek().map(|Reverse((key, batch, rows, _))| (*key, *batch, rows[0]));
            let goes_first = |position: i64, row: u16| next.is_none_or(|next| ((contig, position), batch, row) < next);
            let mut cut = after;
            if goes_first(last, after - 1) {
                opened_rows -= opened.remove(&(batch, after)).map_or(0, |positions| positions.len());
            } else {
                let positions = match opened.entry((batch, after)) {
                    Occupied(known) => known.into_mut(),
                    Vacant(place) => {
                        let column = reader.load(&batches, batch as usize, fixed::POSITION)?;
                        let position = |row: u16| column.entry(row.into()).integers().next().unwrap_or(0);
                        opened_rows += usize::from(after - first);
                        place.insert((first..after).rev().map(position).collect())
                    }
                };
                let position = |row: u16| positions[usize::from(after - 1 - row)];
                cut = (first + 1..after).find(|&row| !goes_first(position(row), row)).unwrap_or(after - 1);
                waiting.push(Reverse(((contig, position(cut)), batch, [cut, after], last)));
            }
            end += usize::from(cut - first);
            runs.push(Run { end, batch, rows: [first, cut] });
            admit(runs.len() + opened.len() * 4 + opened_rows / 4)?;
        }
        Ok(Self { batches, runs })
    }

    /// The runs that hold `rows`, and the batches that they then refer to by rank.
    pub fn excerpt(&self, rows: &Range<usize>) -> (Vec<Run>, Vec<usize>) {
        let mut batches: Vec<usize> = self.runs_of(rows).map(|run| run.batch as usize).collect();
        batches.sort_unstable();
        batches.dedup();
        let rank = |run: &Run| batches.partition_point(|&batch| batch < run.batch as usize) as u32;
        (self.runs_of(rows).map(|run| Run { batch: rank(run), ..*run }).collect(), batches)
    }

    /// What an [`excerpt`](Self::excerpt) stands for.
    pub fn from_runs(batches: Vec<Batch>, runs: Vec<Run>) -> Self {
        Self { batches, runs }
    }

    fn runs_of(&self, rows: &Range<usize>) -> impl Iterator<Item = &Run> {
        let runs = &self.runs[self.runs.partition_point(|run| run.end <= rows.start)..];
        runs.iter().take_while(|run| run.span().start < rows.end)
    }

    pub fn rows(&self) -> usize {
        self.runs.last().map_or(0, |run| run.end)
    }

    pub fn bytes(&self) -> u64 {
        (self.runs.capacity() * size_of::<Run>()) as u64
    }

    /// Whether reading in order would decompress each batch many times, unless rows are gathered first.
    pub fn is_scrambled(&self) -> bool {
        self.runs.windows(2).filter(|pair| pair[0].batch != pair[1].batch).count() > 2 * self.batches.len()
    }

    /// Copies the entries of `rows` in a bucket, decompressing each batch once. The reader then serves only those.
    pub fn gather(&self, reader: &mut Reader, bucket: usize, rows: Range<usize>) -> Result<()> {
        let (Gathered { mut spans, mut bytes, .. }, first_row) = (std::mem::take(&mut reader.gathered), rows.start);
        let mut runs: Vec<&Run> = self.runs_of(&rows).collect();
        runs.sort_by_key(|run| run.batch);
        spans.resize(rows.len(), 0..0);
        bytes.clear();
        for run in runs {
            let column = reader.load(&self.batches, run.batch as usize, bucket)?;
            for (row, own) in run.span().zip(run.rows[0]..).filter(|(row, _)| rows.contains(row)) {
                let start = bytes.len();
                bytes.extend(column.entry(own.into()).bytes());
                spans[row - first_row] = start..bytes.len();
            }
        }
        bytes.extend([0; SPARE]);
        reader.gathered = Gathered { first_row, spans, bytes };
        Ok(())
    }

    /// The entry of a row of the store in a bucket. Asking for rows in order is cheap.
    pub fn entry<'a>(&self, reader: &'a mut Reader, bucket: usize, row: usize, hint: &mut usize) -> Result<Entry<'a>> {
        if !reader.gathered.spans.is_empty() {
            let span = &reader.gathered.spans[row - reader.gathered.first_row];
            return Ok(Entry { padded: &reader.gathered.bytes[span.start..], len: span.len() });
        }
        if !self.runs.get(*hint).is_some_and(|run| run.span().contains(&row)) {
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
