//! A matrix of relatedness on a cluster.

use std::num::Wrapping;
use std::ops::Range;

use cytearc_compute::pairs::{Covariance, Measure, PairSums, Sharing};
use cytearc_storage::cluster::{Answer, Crew, Job, Request};
use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

use super::super::cohort::SentCohort;
use super::super::pass::{Needs, Pass};
use super::super::{Cohort, Tally};
use super::{Relatedness, RelatednessOptions, TILE_ROWS, TILE_VALUES, emit, require_sites, sum};

const PURPOSE: &str = "relating samples";
/// With fewer variants than this for each sample, a share takes longer to send than to sum.
const LEAST_VARIANTS_EACH: usize = 8;

/// The GRM. Each task reads all the calls for its own rows, as a sum of floats cannot be split by sites.
#[derive(Serialize, Deserialize)]
struct Covariances(SentCohort, RelatednessOptions);

impl Job for Covariances {
    type Task = Range<usize>;
    /// Some rows at a time, with their values up to the column of the last.
    type Output = (Vec<(Range<usize>, Vec<f64>)>, Tally);
}

/// IBS, whose whole numbers can be added in any order.
#[derive(Serialize, Deserialize)]
struct Shares(SentCohort, RelatednessOptions);

impl Job for Shares {
    /// Rows of the matrix, and rows of the store.
    type Task = [Range<usize>; 2];
    /// The sums of each row up to the diagonal, [`flipped`].
    type Output = (Vec<Vec<u64>>, Tally);
}

/// Exchanges the sites that both samples call for those that they do not, which are few and so travel in few bytes.
fn flipped(sum: u64, sites: u64) -> u64 {
    sites.wrapping_sub(sum >> 32) << 32 | sum & u64::from(u32::MAX)
}

pub(super) fn run(
    measure: Relatedness,
    cohort: &Cohort,
    options: RelatednessOptions,
    (crew, sent): (Crew, SentCohort),
    mut sink: impl FnMut(Range<usize>, Range<usize>, &[f64]) -> Result<()> + Send,
) -> Result<Tally> {
    let samples = cohort.samples().len();
    let mut put = |rows: Range<usize>, values: Vec<f64>| {
        sink(rows.clone(), 0..rows.end, &values)?;
        if !options.full || rows.start == 0 {
            return Ok(());
        }
        let column = |column: usize| values[column..].iter().step_by(rows.end).copied();
        sink(0..rows.start, rows.clone(), &Vec::from_iter((0..rows.start).flat_map(column)))
    };
    // As few blocks as fit and keep these many workers busy, with equal parts of the triangle.
    let fitting = ((4 * samples * samples) as u64).div_ceil(crew.output_bytes) as usize;
    let blocks = |workers: usize| {
        let count = fitting.next_multiple_of(workers);
        let cut = move |block: usize| (samples as f64 * (block as f64 / count as f64).sqrt()) as usize;
        (0..count).map(move |block| cut(block)..cut(block + 1)).filter(|rows| !rows.is_empty())
    };
    let mut tally = Tally::default();
    if measure == Relatedness::Grm {
        crew.run(PURPOSE, &Covariances(sent, options), blocks(crew.slots), |(tiles, own)| {
            tally = own;
            tiles.into_iter().try_for_each(|(rows, values)| put(rows, values))
        })?;
        return cohort.vcz.calls()?.check_unchanged().map(|()| tally);
    }

    let wanted = crew.slots.min(cohort.variants() / (LEAST_VARIANTS_EACH * samples));
    let shares = Pass::new(cohort, Needs::default(), PURPOSE)?.shares(wanted)?;
    let blocks = blocks((crew.slots / shares.len()).max(1));
    let tasks: Vec<_> = blocks.flat_map(|rows| shares.iter().map(move |share| [rows.clone(), share.clone()])).collect();
    let (mut order, mut sums) = (tasks.iter(), Vec::<Vec<u64>>::new());
    crew.run(PURPOSE, &Shares(sent, options), tasks.clone(), |(part, own)| {
        let [rows, share] = order.next().expect("each task has one answer");
        if *share == shares[0] {
            (sums, tally) = (part, own);
        } else {
            sums.iter_mut()
                .zip(part)
                .for_each(|(sums, part)| sums.iter_mut().zip(part).for_each(|(sum, own)| *sum = sum.wrapping_add(own)));
            tally.add(&own);
        }
        if Some(share) != shares.last() {
            return Ok(());
        }
        require_sites(cohort, &tally)?;
        let (sites, height) = (tally.used, TILE_ROWS.max(TILE_VALUES / rows.end));
        let value = |row: usize, column: usize| {
            let sum = sums[row.max(column) - rows.start][row.min(column)];
            Sharing::value(Wrapping(flipped(sum, sites)), sites, row == column)
        };
        rows.clone().step_by(height).map(|start| start..rows.end.min(start + height)).try_for_each(|tile| {
            let mut values = Vec::with_capacity(tile.len() * tile.end);
            tile.clone().for_each(|row| values.extend((0..tile.end).map(|column| value(row, column))));
            put(tile, values)
        })
    })?;
    cohort.vcz.calls()?.check_unchanged().map(|()| tally)
}

pub(in crate::popgen) fn answer(request: &Request, context: &Context) -> Answer {
    let holding = |rows: &Range<usize>| context.holding(2 * 4 * (rows.len() * (rows.start + rows.end)) as u64);
    let covariances = request.answer(|Covariances(cohort, options), rows: Range<usize>| {
        let (context, mut tiles) = (holding(&rows), Vec::new());
        let mut keep = |rows, _, values: &[f64]| {
            tiles.push((rows, values.to_vec()));
            Ok(())
        };
        let tally = cohort.open(&context, |cohort| {
            sum::<Covariance>(cohort, rows, None, options, &context, |sums, rows, tally| {
                require_sites(cohort, tally).and_then(|()| emit(sums, rows, false, 1, &mut keep))
            })
        })?;
        Ok((tiles, tally))
    });
    covariances.or_else(|| {
        request.answer(|Shares(cohort, options), [rows, share]: [Range<usize>; 2]| {
            let (context, mut part) = (holding(&rows), Vec::new());
            let keep = |sums: &PairSums<Sharing>, rows: Range<usize>, tally: &Tally| {
                part.extend(
                    rows.map(|row| (0..=row).map(|column| flipped(sums.sum(row, column).0, tally.used)).collect()),
                );
                Ok(())
            };
            let tally = cohort.open(&context, |cohort| sum(cohort, rows, Some(share), options, &context, keep))?;
            Ok((part, tally))
        })
    })
}
