use std::ops::Range;

use cytearc_compute::Classes;
use cytearc_storage::layout::OverBudget;
use cytearc_storage::table::Field;
use cytearc_storage::vcz::Span;
use cytearc_storage::{Context, DataType, Result, Values};
use serde::{Deserialize, Serialize};

use super::cohort::MAX_BASES;
use super::columns::{Batch, column_bytes, columns};
use super::grid::{Grid, Segment, Slider};
use super::measures::{Column, Measures};
use super::pass::{Band, Needs, Pass};
use super::spread::{Parts, Recipe};
use super::sums::{SiteAdder, Sums};
use super::{Cohort, Statistic};

/// The most windows in one run.
const MAX_WINDOWS: u64 = 1 << 34;
/// The segments that the ends of bands add to a thread's work in hand.
const EDGE_SEGMENTS: u64 = 8;

/// Which windows and statistics to compute.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WindowOptions {
    /// The bases in a window. Without a size, each region or contig is one window.
    pub size: Option<u64>,
    /// The bases from the start of one window to that of the next. By default the size.
    pub step: Option<u64>,
    /// The statistics. If there are none, those of [`Statistic::USUAL`] that the populations allow.
    pub statistics: Vec<Statistic>,
    /// Whether the store holds the invariant sites too, so that a position that it lacks is inaccessible.
    pub all_sites: bool,
    /// For Garud's statistics, the haplotypes to take from the start of each population, if not all.
    pub haplotypes: Option<usize>,
    /// Makes a window hold `start <= POS < end`, as in pg_gpu. The number, 0 or 1, is where a contig starts.
    pub half_open_from: Option<u64>,
    /// Whether the statistics that are per base are left as sums.
    pub sums: bool,
}

/// The windows of one table, whose sums a pass feeds.
pub(super) struct WindowPlan<'a> {
    cohort: &'a Cohort<'a>,
    pub grid: Grid,
    pub options: WindowOptions,
    statistics: Vec<Statistic>,
    measures: Measures,
    pub columns: Vec<Column>,
    pairs: usize,
    /// The memory of the segments of one window, and of those with the columns.
    sliding: u64,
    pub held: u64,
}

impl<'a> WindowPlan<'a> {
    /// Checks the options. Pairs grow as the square of the populations, so nothing is made for them before
    /// [`make_columns`](Self::make_columns).
    pub fn new(cohort: &'a Cohort<'a>, options: &WindowOptions, needs: &mut Needs) -> Result<Self> {
        let (populations, spans) = (&cohort.populations, &cohort.spans);
        let size = options.size.unwrap_or(MAX_BASES);
        let step = options.step.unwrap_or(size);
        if options.size.is_none() && options.step.is_some() {
            return Err(cohort.invalid("a step needs a size: add --size, or leave out --step for whole regions"));
        } else if ![size, step].iter().all(|bases| (1..=MAX_BASES).contains(bases)) {
            return Err(cohort
                .invalid(format!("windows of {size} bases every {step} cannot be: give each from 1 to {MAX_BASES}")));
        }
        let windows = spans.iter().fold(0u64, |all, span| all.saturating_add((span.last - span.first + size) / step));
        if windows > MAX_WINDOWS {
            return Err(cohort.invalid(format!(
                "{windows} windows pass the limit of {MAX_WINDOWS}: raise --step, or choose a region"
            )));
        }
        cohort.check_haplotypes(options.haplotypes)?;
        let allowed = |statistic: &Statistic| statistic.populations() <= populations.len();
        let mut statistics = Vec::new();
        for &statistic in &options.statistics {
            statistics.extend((!statistics.contains(&statistic)).then_some(statistic));
        }
        if statistics.is_empty() {
            statistics.extend(Statistic::USUAL.into_iter().filter(allowed));
        } else if let Some(statistic) = statistics.iter().find(|statistic| !allowed(statistic)) {
            let held = match &populations[..] {
                [only] => format!("'{}' is the only one", only.name),
                _ => format!("there are only {}", cohort.names()),
            };
            let least = ["two", "three"][statistic.populations() - 2];
            return Err(cohort
                .invalid(format!("{statistic} compares populations, and {held}: assign {least} or more with --pops")));
        }

        if statistics.contains(&Statistic::FstWc) {
            populations.iter().try_for_each(|population| cohort.check_individuals(&population.samples))?;
        }
        let measures = Measures::new(&statistics, cohort, options.haplotypes, needs);
        let compares = statistics.iter().any(|statistic| statistic.populations() > 1);
        let pairs = if compares { populations.len() * (populations.len() - 1) / 2 } else { 0 };
        let words: usize = measures.classified.iter().map(|(_, set)| set.words()).sum();
        let (segment, classes) = (Sums::bytes(populations.len(), pairs), Classes::bytes(words));
        let variants = spans.iter().map(|span| span.rows.len()).max().unwrap_or(0) as u64;
        let sliding = (segment + classes) * (2 * size / step + 2).min(variants);
        let bases: u64 = spans.iter().map(|span| span.last - span.first).sum();
        let segments = (2 * (bases / step + spans.len() as u64)).min(cohort.vcz.variants() as u64);
        // Classes keep their sites as they are until those take more room than labels.
        needs.bytes.0 += EDGE_SEGMENTS * segment + 3 * classes;
        needs.bytes.1 += (segment * segments).div_ceil(variants.max(1)).min(segment) + 16 * words as u64;
        let held = column_bytes(&statistics, populations) + sliding;
        let (grid, options) = (Grid { size, step, shift: options.half_open_from.is_some().into() }, options.clone());
        Ok(Self { cohort, grid, options, statistics, measures, columns: Vec::new(), pairs, sliding, held })
    }

    pub fn make_columns(&mut self) {
        if self.pairs > 0 {
            self.measures.add_pairs();
        }
        self.columns = columns(&self.statistics, &self.cohort.populations);
    }

    /// Names what takes the memory, in the refusal of a pass that holds its windows.
    pub fn blame(&self, over: OverBudget) -> OverBudget {
        let (Self { cohort, grid: Grid { size, step, .. }, .. }, count) = (self, self.cohort.populations.len());
        let reading = cohort.vcz.calls().map_or(0, |calls| calls.block_reader_bytes());
        let (step, remedy) = match ((over.needed - cohort.mask_bytes()).saturating_sub(reading), self.pairs) {
            (measuring, _) if measuring < cohort.mask_bytes().max(reading) => return cohort.blame_mask(over),
            (measuring, _) if 2 * self.sliding > measuring => {
                (format!("sliding windows of {size} bases every {step}"), "raise --step, or choose fewer populations")
            }
            _ if !self.measures.classified.is_empty() => {
                ("comparing whole haplotypes".into(), "take fewer with --haplotypes")
            }
            (_, 0) => (format!("measuring {count} populations"), "choose fewer with --populations"),
            (_, pairs) => (
                format!("comparing the {pairs} pairs of {count} populations"),
                "choose fewer with --populations, or leave fst and dxy out of --stats",
            ),
        };
        OverBudget { step, remedy: Some(remedy.into()), ..over }
    }

    pub fn rows(&self) -> u64 {
        self.cohort.spans.iter().map(|span| (span.last - span.first + self.grid.size) / self.grid.step + 1).sum()
    }

    pub fn fields(&self) -> Vec<Field> {
        let place = ["start", "end", "n_variants"].map(|name| Field::number(name, DataType::I64));
        let data_type = |column: &Column| if column.statistic.is_count() { DataType::I64 } else { DataType::F64 };
        let statistics = self.columns.iter().map(|column| Field::number(&column.name, data_type(column)));
        [Field::text("chrom")].into_iter().chain(place).chain(statistics).collect()
    }

    pub fn segments(&self, band: &Band) -> Vec<Segment> {
        let (sites, mut segments, mut adder) = (&band.sites, Vec::new(), SiteAdder::new(&self.measures, band));
        for (span, rows) in &band.runs {
            let (mut start, end) = (rows.start, rows.end);
            // The first and the last position are kept apart, as the next band may have more variants there.
            let edges = [sites[start].position, sites[end - 1].position];
            while start < end {
                let (windows, last) = self.grid.windows_of(sites[start].position);
                let position = Some(sites[start].position).filter(|position| edges.contains(position));
                let last = position.unwrap_or_else(|| last.min(edges[1] - 1));
                let own = start..start + sites[start..end].partition_point(|site| site.position <= last).max(1);
                start = own.end;
                if windows.is_empty() {
                    continue;
                }
                let mut sums = self.measures.zero();
                for row in own.clone() {
                    adder.add(row, row > own.start && sites[row - 1].position == sites[row].position, &mut sums);
                }
                segments.push(Segment { span: *span, windows, position, sums });
            }
        }
        segments
    }

    /// What takes the segments in order. It sends full batches to `sink`, and leaves the rest in `batch`.
    pub fn slider(
        &self,
        batch: &mut Batch,
        mut sink: impl FnMut(Vec<Values>) -> Result<()> + Send,
    ) -> Slider<impl FnMut(usize, u64, &Sums) -> Result<()> + Send> {
        Slider::new(self.measures.zero(), move |span, window, sums: &Sums| {
            let (bounds, bases) = (&self.cohort.spans[span].bases, self.grid.bases(window));
            let (&WindowOptions { half_open_from, all_sites, .. }, shift) = (&self.options, self.grid.shift);
            let first = if bounds.start > 0 { bounds.start + shift } else { half_open_from.unwrap_or(0) };
            let bases = bases.start.max(first)..bases.end.min(bounds.end + shift);
            let accessible = match self.cohort.mask(span) {
                _ if all_sites => sums.positions,
                Some(mask) => mask.count(bases.start.saturating_sub(shift)..bases.end - shift),
                None => bases.end - bases.start,
            };
            let values = self.measures.values(&self.columns, sums, (!self.options.sums).then_some(accessible));
            batch.push(self.cohort.contig(span), [bases.start as i64, bases.end as i64, sums.variants], values);
            if batch.is_full() { sink(batch.take()) } else { Ok(()) }
        })
    }
}

/// Window statistics that have been checked and planned.
pub struct Windows<'a> {
    plan: WindowPlan<'a>,
    pass: Pass<'a>,
}

impl<'a> Windows<'a> {
    /// Checks the options against the cohort and the budget.
    pub fn new(cohort: &'a Cohort<'a>, options: &WindowOptions, context: &Context) -> Result<Self> {
        let windows = Self::plan(cohort, options, context)?;
        let plan = &windows.plan;
        if !plan.measures.classified.is_empty() {
            cohort.warn_if_unphased()?;
        } else if options.haplotypes.is_some() {
            return Err(cohort.invalid("only Garud's statistics take some of the haplotypes: leave out --haplotypes"));
        }
        if options.size.is_none()
            && !plan.measures.haplotypes.is_empty()
            && !options.all_sites
            && cohort.accessible.is_none()
        {
            warn_of_long_regions(cohort);
        }
        Ok(windows)
    }

    fn plan(cohort: &'a Cohort<'a>, options: &WindowOptions, context: &Context) -> Result<Self> {
        let mut needs = Needs::default();
        let mut plan = WindowPlan::new(cohort, options, &mut needs)?;
        let mut pass = Pass::new(cohort, needs, "counting alleles")?;
        pass.admit(plan.held, context).map_err(|over| plan.blame(over))?;
        pass.load(plan.held, false, context)?;
        plan.make_columns();
        Ok(Self { plan, pass })
    }

    /// The least memory that a run takes, with a sink that keeps a copy of the fields.
    pub fn bytes(&self) -> u64 {
        self.plan.held + self.pass.least_bytes()
    }

    /// About the most windows that a run gives.
    pub fn rows(&self) -> u64 {
        self.plan.rows()
    }

    /// The columns: `chrom`, `start`, `end`, `n_variants`, then the statistics.
    pub fn fields(&self) -> Vec<Field> {
        self.plan.fields()
    }

    /// Reads the calls once, and streams the windows to `sink` as batches of columns.
    pub fn run(&self, context: &Context, mut sink: impl FnMut(Vec<Values>) -> Result<()> + Send) -> Result<()> {
        let mut batch = Batch::new(&self.plan.columns);
        let mut slider = self.plan.slider(&mut batch, &mut sink);
        let merge = |segments: Vec<_>| segments.into_iter().try_for_each(|segment| slider.push(segment));
        self.pass.spread(&self.plan.options, self.plan.held, context, |band| self.plan.segments(&band), merge)?;
        slider.finish()?;
        sink(batch.take())
    }
}

impl Recipe for WindowOptions {
    type Part = Vec<Segment>;

    fn parts(&self, cohort: &Cohort, rows: Range<usize>, context: &Context) -> Result<Parts<Self::Part>> {
        let Windows { plan, pass } = Windows::plan(cohort, self, context)?;
        pass.parts(rows, plan.held, context, |band| plan.segments(&band))
    }
}

/// A store of part of a contig does not say that the rest was never looked at.
fn warn_of_long_regions(cohort: &Cohort) {
    let is_long = |span: &&Span| 2 * (span.last - span.first) < span.bases.end - span.bases.start;
    let spans: Vec<Span> = cohort.spans.iter().filter(is_long).cloned().collect();
    if !spans.is_empty() {
        log::warn!(
            "the variants at {} fill under half of their region, whose other bases count as invariant: if only a part was called, give it with --region or --mask",
            cohort.covered(&spans)
        );
    }
}
