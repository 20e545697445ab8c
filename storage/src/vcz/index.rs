//! From contigs and positions to rows.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Vcz;
use crate::parallel::Workers;
use crate::zarr::Cursor;
use crate::{Context, Error, Result, choices};

/// The fewest positions that are read at a time.
const BAND_ROWS: usize = 1 << 15;
/// The bands of a remote store that are on their way meanwhile.
const BANDS_AHEAD: usize = 8;

/// Part of a contig, as in BED: the positions with `start < POS <= end`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    /// The contig's name.
    pub contig: String,
    /// The bases before it.
    pub start: u64,
    /// Its last position, or `None` for the end of the contig.
    pub end: Option<u64>,
}

/// The variants of one contig or region.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The index of the contig.
    pub contig: usize,
    /// The bases that it covers. Where no end was given, that is the contig's length, else its last variant.
    pub bases: Range<u64>,
    /// Its rows, of which there is at least one.
    pub rows: Range<usize>,
    /// The position of its first variant.
    pub first: u64,
    /// The position of its last variant.
    pub last: u64,
}

struct Run {
    contig: usize,
    rows: Range<usize>,
    first: u64,
    last: u64,
}

/// Where each contig's variants are, in a store whose positions have been checked to be in order.
///
/// It is made from the positions, as a store's own `region_index` may be absent or have overflowed.
pub struct VariantIndex<'a> {
    vcz: &'a Vcz,
    runs: Vec<Run>,
    /// The runs of each contig.
    contigs: Vec<Range<usize>>,
}

impl<'a> VariantIndex<'a> {
    /// Reads all positions, and refuses a store that is not sorted.
    pub fn new(vcz: &'a Vcz, context: &Context) -> Result<Self> {
        let arrays = [&vcz.positions, &vcz.variant_contigs];
        let step = BAND_ROWS.next_multiple_of(arrays[0].spec().chunks[0]);
        let each = 32 * step + 3 * arrays[1].spec().chunk_bytes();
        let workers = context.resources.workers_for(0, each as u64, || format!("reading {}", arrays[0].place()))?;
        let mut index = Self { vcz, runs: Vec::new(), contigs: vec![0..0; vcz.contigs.len()] };
        Workers::new(workers).map(
            (0..vcz.variants()).step_by(step),
            |cursors: &mut [Cursor; 2], start| {
                let rows = start..vcz.variants().min(start + step);
                arrays.iter().for_each(|array| array.expect_rows(start..start + BANDS_AHEAD * step));
                let [positions, contigs] = [0, 1].map(|at| cursors[at].read_integers(arrays[at], rows.clone()));
                runs(vcz, start, &positions?, &contigs?)
            },
            |runs| runs.into_iter().try_for_each(|run| index.push(run)),
        )?;
        Ok(index)
    }

    fn push(&mut self, run: Run) -> Result<()> {
        let own = &mut self.contigs[run.contig];
        if Range::is_empty(own) {
            own.start = self.runs.len();
        } else if own.end != self.runs.len() || self.runs[own.end - 1].last > run.first {
            return Err(unsorted(self.vcz, run.contig, run.rows.start, run.first));
        }
        own.end = self.runs.len() + 1;
        self.runs.push(run);
        Ok(())
    }

    /// The spans of these regions or, given none, of every contig, in stored order. Those without variants
    /// are left out.
    pub fn spans(&self, regions: &[Region]) -> Result<Vec<Span>> {
        let vcz = self.vcz;
        let mut wanted = Vec::new();
        for Region { contig, start, end } in regions {
            let Some(index) = vcz.contigs.iter().position(|known| known.name == *contig) else {
                let names = choices(vcz.contigs.iter().map(|known| &known.name));
                return Err(Error::invalid(
                    vcz.root.place(),
                    format!("it has no contig '{contig}': choose from {names}"),
                ));
            };
            wanted.push((index, *start, *end));
        }
        if regions.is_empty() {
            wanted.extend((0..vcz.contigs.len()).map(|contig| (contig, 0, None)));
        }
        wanted.sort_by_key(|&(contig, start, _)| (self.contigs[contig].start, contig, start));
        if let Some(pair) =
            wanted.windows(2).find(|pair| pair[0].0 == pair[1].0 && pair[0].2.is_none_or(|end| end > pair[1].1))
        {
            let problem =
                format!("two regions of {} overlap: join them, or run each by itself", vcz.contigs[pair[0].0].name);
            return Err(Error::invalid(vcz.root.place(), problem));
        }

        let mut spans = Vec::new();
        for (contig, start, end) in wanted {
            let runs = &self.runs[self.contigs[contig].clone()];
            let Some(last_run) = runs.last() else { continue };
            let length = vcz.contigs[contig].length.map(|length| length.max(last_run.last));
            let end = end.into_iter().chain(length).min().unwrap_or(last_run.last);
            if let ((first_row, _, Some(first)), (end_row, Some(last), _)) =
                (self.cut(runs, start)?, self.cut(runs, end)?)
                && first_row < end_row
            {
                spans.push(Span { contig, bases: start..end, rows: first_row..end_row, first, last });
            }
        }
        Ok(spans)
    }

    /// The first row past `position`, with the positions before and at that row.
    fn cut(&self, runs: &[Run], position: u64) -> Result<(usize, Option<u64>, Option<u64>)> {
        let at = runs.partition_point(|run| run.last <= position);
        let before = at.checked_sub(1).map(|before| runs[before].last);
        match runs.get(at) {
            None => Ok((runs[at - 1].rows.end, before, None)),
            Some(run) if run.first > position => Ok((run.rows.start, before, Some(run.first))),
            Some(run) => {
                let positions = self.vcz.positions.read_integers(run.rows.clone())?;
                let cut = positions.partition_point(|&found| found as u64 <= position);
                let found = |at: usize| positions.get(at).map(|&found| found as u64);
                Ok((run.rows.start + cut, found(cut.wrapping_sub(1)), found(cut)))
            }
        }
    }
}

fn runs(vcz: &Vcz, mut row: usize, mut positions: &[i64], contigs: &[i64]) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    for same in contigs.chunk_by(|left, right| left == right) {
        let own = positions.split_off(..same.len()).expect("the arrays are of one length");
        let Some(contig) = usize::try_from(same[0]).ok().filter(|&contig| contig < vcz.contigs.len() && own[0] >= 0)
        else {
            let problem =
                format!("variant {row} has contig {} of {}, and position {}", same[0], vcz.contigs.len(), own[0]);
            return Err(Error::damaged(vcz.root.place(), problem));
        };
        if !own.is_sorted() {
            let at = own.windows(2).take_while(|pair| pair[0] <= pair[1]).count() + 1;
            return Err(unsorted(vcz, contig, row + at, own[at]));
        }
        runs.push(Run { contig, rows: row..row + own.len(), first: own[0] as u64, last: own[own.len() - 1] as u64 });
        row += own.len();
    }
    Ok(runs)
}

fn unsorted(vcz: &Vcz, contig: usize, row: usize, position: impl std::fmt::Display) -> Error {
    let variant = format!("variant {row} ({}:{position})", vcz.contigs[contig].name);
    Error::invalid(
        vcz.root.place(),
        format!("{variant} is out of order: run `bcftools sort` on the VCF and convert it again"),
    )
}
