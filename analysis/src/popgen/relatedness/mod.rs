//! Identity by state and the genetic relationship matrix.

mod spread;

use std::ops::Range;

use cytearc_compute::HaplotypeSet;
use cytearc_compute::pairs::{Covariance, Dosages, Genotypes, Measure, Multiplier, PairSums, Sharing};
use cytearc_storage::layout::OverBudget;
use cytearc_storage::parallel::Workers;
use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};
pub(super) use spread::answer;

use super::pass::{Band, Needs, Pass};
use super::picking::{check_frequency, is_rare};
use super::{Cohort, Skip, Tally};

/// About the values in a tile that goes to the sink, and the fewest rows.
const TILE_VALUES: usize = 1 << 17;
const TILE_ROWS: usize = 8;
/// The most sites, whose counts share eight bytes.
const MAX_SITES: usize = (1 << 31) - 1;

/// A measure of how related two samples are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Relatedness {
    /// The share of alleles in common, over the sites called in both. NaN if there is none.
    Ibs,
    /// The mean product of standardised dosages, over the sites that vary. A missing call adds nothing.
    Grm,
}

/// How a matrix of relatedness is made.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct RelatednessOptions {
    /// The least frequency of a site's rarer allele, among the samples with both calls.
    pub min_maf: f64,
    /// The most rows to make from one read of the calls. By default as many as fit the budget.
    /// No value depends on it.
    pub block_size: Option<usize>,
    /// Whether the sink gets the tiles above the diagonal too.
    pub full: bool,
}

impl Relatedness {
    /// Streams the matrix of the cohort's [`samples`](Cohort::samples) to `sink`, as rows, columns and their values.
    /// The tiles that start at the first column come in row order, and hold the lower triangle.
    pub fn run(
        self,
        cohort: &Cohort,
        options: RelatednessOptions,
        context: &Context,
        sink: impl FnMut(Range<usize>, Range<usize>, &[f64]) -> Result<()> + Send,
    ) -> Result<Tally> {
        let samples = cohort.samples();
        check_frequency(cohort, options.min_maf)?;
        cohort.check_individuals(&samples)?;
        if options.block_size == Some(0) {
            return Err(cohort.invalid("a block must have a row: give --block-size from 1 up"));
        } else if cohort.variants() > MAX_SITES {
            return Err(cohort.invalid(format!("its variants pass the limit of {MAX_SITES}: choose a region")));
        }
        let tally = match (cohort.crew(context)?, self) {
            (Some(crew), _) => spread::run(self, cohort, options, crew, sink),
            (None, Self::Ibs) => run::<Sharing>(cohort, options, context, sink),
            (None, Self::Grm) => run::<Covariance>(cohort, options, context, sink),
        }?;
        log::info!("the matrix of {} samples is over {tally}", samples.len());
        Ok(tally)
    }
}

fn run<M: Measure>(
    cohort: &Cohort,
    options: RelatednessOptions,
    context: &Context,
    mut sink: impl FnMut(Range<usize>, Range<usize>, &[f64]) -> Result<()> + Send,
) -> Result<Tally> {
    sum::<M>(cohort, 0..cohort.samples().len(), None, options, context, |sums, rows, tally| {
        require_sites(cohort, tally).and_then(|()| emit(sums, rows, options.full, context.resources.threads, &mut sink))
    })
}

fn require_sites(cohort: &Cohort, tally: &Tally) -> Result<()> {
    let problem = format!("the matrix would be over {tally}: choose other regions or samples, or lower --min-maf");
    if tally.used == 0 { Err(cohort.invalid(problem)) } else { Ok(()) }
}

/// Sums the `wanted` rows of the triangle over all sites or a `share` of the store's rows, a block at a time.
fn sum<M: Measure>(
    cohort: &Cohort,
    wanted: Range<usize>,
    share: Option<Range<usize>>,
    RelatednessOptions { min_maf, block_size, .. }: RelatednessOptions,
    context: &Context,
    mut take: impl FnMut(&PairSums<M>, Range<usize>, &Tally) -> Result<()>,
) -> Result<Tally> {
    let (set, threads, mut needs) =
        (HaplotypeSet::first(&cohort.samples(), None), context.resources.threads, Needs::default());
    let samples = set.samples[0].len();
    needs.gather(&set);
    needs.bytes.1 = 64 + (8 * set.words()).max(4 * samples / M::RARITY as usize) as u64;
    let mut pass = Pass::new(cohort, needs, "relating samples")?;
    share.into_iter().for_each(|share| pass.narrow(&[share]));
    let multiplier = Multiplier::new((cohort.variants() * set.len()) as u64, context)?;

    let tile = TILE_VALUES.max(TILE_ROWS * samples);
    let fixed = PairSums::<M>::bytes(samples, threads, &multiplier) + (8 * tile * (3 * threads + 1)) as u64;
    let row_bytes = |row: usize| 8 * row as u64 + 48;
    let least = fixed + row_bytes(samples) * block_size.unwrap_or(TILE_ROWS).min(samples) as u64;
    pass.admit(least, context).map_err(|over| match block_size {
        Some(rows) => OverBudget {
            step: format!("a block of {rows} rows of {samples} samples"),
            remedy: Some("lower --block-size".into()),
            ..over
        },
        None => cohort.blame_mask(OverBudget { step: format!("relating {samples} samples"), ..over }),
    })?;
    let all: u64 = wanted.clone().map(row_bytes).sum();
    pass.load(
        least,
        block_size.is_some_and(|rows| rows < samples) || all > pass.room(fixed, context).resources.free(),
        context,
    )?;
    let room = pass.room(fixed, context).resources.free().max(least - fixed);

    let (mut start, mut tally) = (wanted.start, Tally::default());
    while start < wanted.end {
        let (mut end, mut bytes) = (start, 0);
        while end < wanted.end && end - start < block_size.unwrap_or(samples) && bytes + row_bytes(end) <= room {
            (bytes, end) = (bytes + row_bytes(end), end + 1);
        }
        log::debug!("relating rows {start} to {end} of {samples}");
        let mut sums = PairSums::<M>::new(samples, start..end, threads, &multiplier);
        tally = Tally::default();
        pass.run(
            fixed + bytes,
            context,
            |band| part::<M>(&band, samples, min_maf),
            |(sites, own)| {
                tally.add(&own);
                sums.push(&sites)
            },
        )?;
        sums.finish()?;
        take(&sums, start..end, &tally)?;
        start = end;
    }
    Ok(tally)
}

fn part<M: Measure>(band: &Band, samples: usize, min_maf: f64) -> (Dosages, Tally) {
    let (mut sites, mut tally, haplotypes) = (Dosages::default(), Tally::default(), &band.counts.haplotypes);
    let has_few = |calls| {
        let [some, both, missing] = Genotypes::count(calls);
        is_rare(some + both, 2 * (samples as u64 - missing), min_maf)
    };
    for (_, row) in band.kept() {
        tally.count(match haplotypes.has_others(row, 0..1) {
            true => Err(Skip::Multiallelic),
            false if min_maf > 0.0 && has_few(haplotypes.calls(row, 0)) => Err(Skip::Rare),
            false => PairSums::<M>::prepare(&mut sites, haplotypes.calls(row, 0), samples)
                .then_some(())
                .ok_or(Skip::Invariant),
        });
    }
    (sites, tally)
}

/// Sends a block's rows and, if `full`, their mirror image in the rows before it.
fn emit<M: Measure>(
    sums: &PairSums<M>,
    block: Range<usize>,
    full: bool,
    threads: usize,
    sink: &mut (impl FnMut(Range<usize>, Range<usize>, &[f64]) -> Result<()> + Send),
) -> Result<()> {
    let bands = |rows: Range<usize>, width: usize| {
        let height = TILE_ROWS.max(TILE_VALUES / width);
        rows.clone().step_by(height).map(move |start| start..rows.end.min(start + height))
    };
    let own = bands(block.clone(), block.end).map(|rows| (0..if full { block.end } else { rows.end }, rows));
    let mirrored = bands(0..if full { block.start } else { 0 }, block.len()).map(|rows| (block.clone(), rows));
    Workers::new(threads).map(
        own.chain(mirrored),
        |(), (columns, rows)| Ok((sums.values(rows.clone(), columns.clone()), rows, columns)),
        |(values, rows, columns)| sink(rows, columns, &values),
    )
}
