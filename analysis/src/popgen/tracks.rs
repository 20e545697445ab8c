//! A table of windows, shrunk as it streams by to what a chart along the genome can show.

use cytearc_storage::Values;

use super::windows::WindowPlan;
use super::{Cohort, Statistic};

/// The points along a track, and the tracks of one statistic.
const POINTS: u64 = 1100;
pub(super) const MOST_SERIES: usize = 10;

/// Where the spans lie on a chart's axis: at their own positions on one contig, and end to end on several.
pub(super) struct Genome<'a> {
    cohort: &'a Cohort<'a>,
    /// The place of each span's first variant, and of the last span's end.
    pub starts: Vec<u64>,
    pub is_one_contig: bool,
}

impl<'a> Genome<'a> {
    pub fn new(cohort: &'a Cohort<'a>) -> Self {
        let (spans, mut starts, mut end) = (&cohort.spans, Vec::new(), 0);
        let is_one_contig = spans.iter().all(|span| span.contig == spans[0].contig);
        for span in spans {
            starts.push(if is_one_contig { span.first } else { end });
            end = starts[starts.len() - 1] + span.last - span.first + 1;
        }
        starts.push(end);
        Self { cohort, starts, is_one_contig }
    }

    fn place(&self, span: usize, position: u64) -> u64 {
        let own = &self.cohort.spans[span];
        self.starts[span] + position.clamp(own.first, own.last) - own.first
    }
}

/// The windows that share a point.
#[derive(Clone, Copy, Default)]
struct Point {
    place: u64,
    span: usize,
    windows: u32,
    /// Those with a value, and their sum or their peak.
    values: u32,
    value: f64,
}

pub(super) struct Track {
    pub statistic: Statistic,
    /// The population or the pair.
    pub name: String,
    /// The lowest and the highest value, each with the span and the bases of its window.
    pub extremes: [Option<(f64, usize, [u64; 2])>; 2],
    column: usize,
    points: Vec<Point>,
}

impl Track {
    /// A sweep is a narrow peak, which a mean would hide.
    pub fn shows_peaks(statistic: Statistic) -> bool {
        matches!(statistic, Statistic::GarudH1 | Statistic::GarudH12 | Statistic::GarudH123)
    }

    /// Its line, in megabases, with a gap between spans.
    pub fn line(&self) -> Vec<(f64, f64)> {
        let mut line = Vec::new();
        let points: Vec<_> = self.points.iter().filter(|point| point.windows > 0).collect();
        for span in points.chunk_by(|left, right| left.span == right.span) {
            let weight =
                |point: &Point| if Self::shows_peaks(self.statistic) { point.values.min(1) } else { point.values };
            line.extend(span.iter().map(|point| (point.place as f64 / 1e6, point.value / f64::from(weight(point)))));
            line.push((f64::NAN, f64::NAN));
        }
        line
    }
}

pub(super) struct Tracks<'a> {
    pub genome: Genome<'a>,
    pub size: u64,
    pub tracks: Vec<Track>,
    span: usize,
}

impl<'a> Tracks<'a> {
    /// About the most memory that one takes.
    pub const BYTES: u64 = 10 * MOST_SERIES as u64 * POINTS * size_of::<Point>() as u64;

    pub fn new(cohort: &'a Cohort<'a>, plan: &WindowPlan) -> Self {
        let columns: Vec<_> = plan.columns.iter().enumerate().collect();
        let shown = columns
            .chunk_by(|left, right| left.1.statistic == right.1.statistic)
            .flat_map(|own| own.iter().take(MOST_SERIES));
        let tracks = shown.map(|&(at, column)| {
            let names: Vec<_> = column.of[..column.statistic.populations()]
                .iter()
                .map(|&own| &cohort.populations[own].name[..])
                .collect();
            Track {
                statistic: column.statistic,
                name: names.join(" – "),
                extremes: [None; 2],
                column: 4 + at,
                points: vec![Point::default(); POINTS as usize],
            }
        });
        Self { genome: Genome::new(cohort), size: plan.grid.size, tracks: tracks.collect(), span: 0 }
    }

    /// Adds the next rows of the table, and passes them on.
    pub fn add<'r>(&mut self, rows: &'r [Values]) -> &'r [Values] {
        let numbers =
            |column: usize| if let Values::Numbers(numbers) = &rows[column] { numbers.to_f64() } else { Vec::new() };
        let (Values::Text(contigs), Genome { cohort, starts, .. }) = (&rows[0], &self.genome) else { return rows };
        let mut places = Vec::new();
        for ((contig, start), end) in contigs.iter().zip(numbers(1)).zip(numbers(2)) {
            while cohort.contig(self.span) != contig || start as u64 >= cohort.spans[self.span].bases.end {
                self.span += 1;
            }
            places.push((
                self.span,
                self.genome.place(self.span, start.midpoint(end) as u64),
                [start as u64, end as u64],
            ));
        }
        let width = (starts[starts.len() - 1] - starts[0]).div_ceil(POINTS);
        for track in &mut self.tracks {
            for (&(span, place, bases), value) in places.iter().zip(numbers(track.column)) {
                let point = &mut track.points[((place - starts[0]) / width) as usize];
                (point.place, point.span, point.windows) = (place, span, point.windows + 1);
                if !value.is_nan() {
                    for (extreme, sign) in track.extremes.iter_mut().zip([-1.0, 1.0]) {
                        if extreme.is_none_or(|(known, ..)| sign * value > sign * known) {
                            *extreme = Some((value, span, bases));
                        }
                    }
                    point.values += 1;
                    point.value =
                        if Track::shows_peaks(track.statistic) { point.value.max(value) } else { point.value + value };
                }
            }
        }
        rows
    }
}
