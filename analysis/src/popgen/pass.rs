//! One read of a cohort's calls, which any number of analyses share.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Once;

use cytearc_compute::{AlleleCounter, AlleleCounts, CarrierCounter, HaplotypeSet, OtherAllele, Scan};
use cytearc_storage::layout::{ByteSize, OverBudget};
use cytearc_storage::vcz::CarrierIndex;
use cytearc_storage::zarr::{Array, Cursor};
use cytearc_storage::{Context, Device, Error, Result};
use serde::{Deserialize, Serialize};

use super::{Cohort, Streaming};

/// The samples whose alleles a pass counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Counted {
    #[default]
    Nobody,
    /// A set for each population, in order.
    Populations,
    /// One set, of the cohort's [`everyone`](Cohort::everyone).
    Everyone,
}

/// What the analyses of a pass need of it.
#[derive(Default)]
pub(super) struct Needs {
    pub counted: Counted,
    gathered: Vec<HaplotypeSet>,
    /// The memory of a thread's results: a fixed part, and a part for each row.
    pub bytes: (u64, u64),
}

impl Needs {
    /// Asks for some haplotypes, and returns their number among the gathered sets.
    pub fn gather(&mut self, set: &HaplotypeSet) -> usize {
        self.gathered.iter().position(|known| known == set).unwrap_or_else(|| {
            self.gathered.push(set.clone());
            self.gathered.len() - 1
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Kept,
    /// It lies outside the mask.
    Masked,
    /// It failed a filter.
    Failed,
    /// It has a missing call, and only complete variants count.
    Incomplete,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Site {
    pub position: u64,
    pub status: Status,
    pub ancestral: Option<u32>,
}

/// Consecutive variants, with their counts and their gathered haplotypes.
pub(super) struct Band {
    pub sites: Vec<Site>,
    /// The spans that it has sites of, and those sites.
    pub runs: Vec<(usize, Range<usize>)>,
    pub counts: AlleleCounts,
    sets: usize,
}

const LEFT_OUT: [&str; 4] =
    ["lie outside the mask", "failed a filter", "have a missing call", "have no known ancestral allele"];

/// The sites that are each of [`LEFT_OUT`].
#[derive(Default, Clone, Copy, Serialize, Deserialize)]
pub(super) struct LeftOut([usize; LEFT_OUT.len()]);

impl LeftOut {
    pub fn add(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(all, own)| *all += own);
    }
}

impl Band {
    fn left_out(&self) -> LeftOut {
        let with = |status| self.sites.iter().filter(move |site| site.status == status);
        LeftOut([
            with(Status::Masked).count(),
            with(Status::Failed).count(),
            with(Status::Incomplete).count(),
            with(Status::Kept).filter(|site| site.ancestral.is_none()).count(),
        ])
    }

    /// The span and the row of each site that counts.
    pub fn kept(&self) -> impl Iterator<Item = (usize, usize)> {
        let rows = self.runs.iter().flat_map(|(span, rows)| rows.clone().map(|row| (*span, row)));
        rows.filter(|&(_, row)| self.sites[row].status == Status::Kept)
    }

    /// A site's copies of allele 1 and missing calls in each counted set, and its alleles above 1.
    #[inline]
    pub fn counts(&self, row: usize) -> (&[u32], &[u32], &[OtherAllele]) {
        let (at, others) = (row * self.sets..(row + 1) * self.sets, &self.counts.others[..]);
        let others = &others[others.partition_point(|other| (other.row as usize) < row)..];
        let own = others.iter().take_while(|other| other.row as usize == row).count();
        (&self.counts.ones[at.clone()], &self.counts.missing[at], &others[..own])
    }
}

pub(super) struct Pass<'a> {
    pub cohort: &'a Cohort<'a>,
    calls: &'a Array,
    counter: AlleleCounter,
    /// What counts the same alleles faster, if the store has an index and only counts are needed.
    carriers: Option<CarrierCounter>,
    pub rows: Vec<Range<usize>>,
    pub purpose: &'static str,
    /// The memory of a row's results.
    row_bytes: u64,
    finish_bytes: (u64, u64),
    /// The memory of the calls that were loaded.
    loaded: u64,
    /// A job that reads the calls again says only once what the selection left out.
    reported: Once,
}

impl<'a> Pass<'a> {
    pub fn new(cohort: &'a Cohort<'a>, needs: Needs, purpose: &'static str) -> Result<Self> {
        let calls = cohort.vcz.calls()?;
        let counted = match needs.counted {
            Counted::Nobody if !cohort.complete_only => Cow::default(),
            Counted::Everyone => vec![cohort.everyone()?].into(),
            _ => Cow::from(&cohort.sets),
        };
        let (positions, fields) = (3 * cohort.vcz.positions.spec().chunk_bytes() as u64, cohort.fields.bytes());
        let only_counts = needs.gathered.is_empty() && cohort.streaming != Streaming::Never;
        let index = only_counts.then(|| CarrierIndex::open(cohort.vcz)).transpose()?.flatten();
        Ok(Self {
            carriers: index.map(|index| CarrierCounter::new(index, calls.spec().shape[1], &counted)),
            cohort,
            calls,
            counter: AlleleCounter::of_haplotypes(calls.spec(), &counted, &needs.gathered),
            rows: cohort.spans.iter().map(|span| span.rows.clone()).collect(),
            purpose,
            row_bytes: needs.bytes.1,
            finish_bytes: (positions + fields.0 + needs.bytes.0, size_of::<Site>() as u64 + fields.1 + needs.bytes.1),
            loaded: 0,
            reported: Once::new(),
        })
    }

    fn scan(&self) -> Scan<'_, AlleleCounter> {
        let Self { calls, rows, counter, purpose, finish_bytes, .. } = self;
        Scan { array: calls, rows, kernel: counter, purpose, finish_bytes: *finish_bytes }
    }

    /// Leaves out the rows that are in none of these ascending ranges.
    pub fn narrow(&mut self, ranges: &[Range<usize>]) {
        let within = |range: &Range<usize>| {
            let rows = &self.rows[self.rows.partition_point(|own| own.end <= range.start)..];
            let rows = rows.iter().take_while(|own| own.start < range.end);
            rows.map(|own| own.start.max(range.start)..own.end.min(range.end)).collect::<Vec<_>>()
        };
        self.rows = ranges.iter().flat_map(within).collect();
    }

    /// About the most memory of the results of so many rows.
    pub fn part_bytes(&self, rows: usize) -> u64 {
        self.row_bytes * rows as u64
    }

    /// The least memory in which it runs.
    pub fn least_bytes(&self) -> u64 {
        self.held() + self.scan().least_bytes()
    }

    fn held(&self) -> u64 {
        self.cohort.mask_bytes() + self.loaded + self.carriers.as_ref().map_or(0, CarrierCounter::bytes)
    }

    /// Refuses a pass that does not fit beside `held` bytes.
    pub fn admit(&self, held: u64, context: &Context) -> std::result::Result<(), OverBudget> {
        let step =
            || format!("{} over chunks of {:?} in {}", self.purpose, self.calls.spec().chunks, self.calls.place());
        context.resources.admit(held + self.least_bytes(), step)
    }

    /// Loads the calls if the streaming mode says so, for a job that holds `held` bytes and may read them again.
    pub fn load(&mut self, held: u64, repeats: bool, context: &Context) -> Result<()> {
        let never = self.cohort.streaming == Streaming::Never;
        if !(never || repeats && self.cohort.streaming == Streaming::Auto) {
            return Ok(());
        }
        self.loaded = self
            .load_if(held, |bytes| never || 8 * bytes <= context.resources.free(), context)
            .or_else(|error| if never || !matches!(error, Error::OverBudget(_)) { Err(error) } else { Ok(0) })?;
        Ok(())
    }

    /// Loads the calls that it reads if `is_wanted` says so of their size, and returns the memory that they take.
    pub fn load_if(&self, held: u64, is_wanted: impl Fn(u64) -> bool, context: &Context) -> Result<u64> {
        let mut chunks: Vec<_> = self.rows.iter().flat_map(|rows| self.scan().chunks(rows)).collect();
        chunks.sort_unstable();
        chunks.dedup();
        let chunks = || chunks.iter().cloned();
        let bytes = self.calls.stored_bytes(chunks())?;
        let step = || format!("loading {} of calls from {}", ByteSize(bytes), self.calls.place());
        let remedy = Some("stream them with --streaming auto".into());
        context
            .resources
            .admit(held + self.least_bytes() + bytes, step)
            .map_err(|over| OverBudget { remedy, ..over })?;
        if !is_wanted(bytes) {
            return Ok(0);
        }
        self.calls.load(chunks())?;
        log::debug!("loaded {} of calls", ByteSize(bytes));
        Ok(bytes)
    }

    /// Splits what the budget has left beside `held` bytes: a share for the sites that an analysis keeps as it
    /// goes, whose number only the calls can tell, and the rest for more threads and longer bands.
    pub fn room(&self, held: u64, context: &Context) -> Context {
        let spare = context.resources.free().saturating_sub(held + self.least_bytes());
        let reading = (spare / 4).min(8 * self.scan().least_bytes() * context.resources.threads as u64);
        context.holding(held + self.least_bytes() + reading)
    }

    /// Passes each band to `finish`, on any thread, and what that returns to `merge`, in order.
    pub fn run<O: Send>(
        &self,
        held: u64,
        context: &Context,
        finish: impl Fn(Band) -> O + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        self.run_quietly(held, context, finish, merge).map(|left_out| self.report(left_out))
    }

    /// Like [`run`](Self::run), but returns what the selection left out instead of logging it.
    pub fn run_quietly<O: Send>(
        &self,
        held: u64,
        context: &Context,
        finish: impl Fn(Band) -> O + Sync,
        mut merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<LeftOut> {
        let mut context = context.holding(held + self.held());
        context.band_rows = self.cohort.band_rows.or(context.band_rows);
        let finish = |cursors: &mut _, counts| self.band(cursors, counts).map(|band| (band.left_out(), finish(band)));
        let mut left_out = LeftOut::default();
        let merge = |(own, output)| {
            left_out.add(own);
            merge(output)
        };
        match self.carriers.as_ref().filter(|_| context.device != Device::Gpu) {
            Some(carriers) => carriers.run(&self.scan(), &context, finish, merge)?,
            None => self.scan().run(&context, finish, merge)?,
        }
        Ok(left_out)
    }

    pub fn report(&self, LeftOut(left_out): LeftOut) {
        self.reported.call_once(|| {
            for (sites, reason) in left_out.into_iter().zip(LEFT_OUT).filter(|&(sites, _)| sites > 0) {
                let level = if sites == self.cohort.variants() { log::Level::Warn } else { log::Level::Info };
                log::log!(level, "{sites} of the {} variants {reason}", self.cohort.variants());
            }
        });
    }

    fn band(&self, (cursor, cursors): &mut (Cursor, [Cursor; 3]), counts: AlleleCounts) -> Result<Band> {
        let (Cohort { vcz, spans, fields, .. }, rows) = (self.cohort, &counts.rows);
        let site = |position: i64| Site { position: position as u64, status: Status::Kept, ancestral: Some(0) };
        let mut sites: Vec<Site> = cursor.read_integers(&vcz.positions, rows.clone())?.into_iter().map(site).collect();
        let first = spans.partition_point(|span| span.rows.end <= rows.start);
        let runs: Vec<_> = (first..spans.partition_point(|span| span.rows.start < rows.end))
            .map(|span| {
                (
                    span,
                    spans[span].rows.start.max(rows.start) - rows.start
                        ..spans[span].rows.end.min(rows.end) - rows.start,
                )
            })
            .collect();
        for (mask, own) in runs.iter().filter_map(|(span, own)| Some((self.cohort.mask(*span)?, own.clone()))) {
            let mut contains = mask.walk(sites[own.start].position);
            sites[own].iter_mut().filter(|site| !contains(site.position)).for_each(|site| site.status = Status::Masked);
        }
        fields.apply(cursors, rows, &mut sites)?;
        let sets = counts.ones.len() / rows.len();
        if self.cohort.complete_only {
            let lacks = |(site, missing): &(&mut Site, &[u32])| {
                site.status == Status::Kept && missing.iter().any(|&calls| calls > 0)
            };
            let lacking = sites.iter_mut().zip(counts.missing.chunks(sets)).filter(lacks);
            lacking.for_each(|(site, _)| site.status = Status::Incomplete);
        }
        Ok(Band { sets, sites, runs, counts })
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if self.loaded > 0 {
            // Loading nothing reads nothing, and so cannot fail.
            let _ = self.calls.load(std::iter::empty());
        }
    }
}
