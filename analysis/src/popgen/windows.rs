use std::collections::HashSet;

use cytearc_compute::{AlleleCounter, AlleleCounts, Scan};
use cytearc_storage::layout::{ByteSize, OverBudget};
use cytearc_storage::table::Field;
use cytearc_storage::vcz::{Population, Region, Span, VariantIndex, Vcz};
use cytearc_storage::zarr::Cursor;
use cytearc_storage::{Context, DataType, Error, Result, Values, choices};

use super::accessible::{Intervals, MASK_REMEDY};
use super::grid::{Grid, Segment, Slider};
use super::sums::{Measures, Sums};
use super::{Accessible, Statistic};

/// The largest window, step and position.
const MAX_BASES: u64 = 1 << 48;
/// The most windows in one run.
const MAX_WINDOWS: u64 = 1 << 34;
/// The most populations, whose pairs then give a million columns.
const MAX_POPULATIONS: usize = 1000;
/// The samples in a chunk of bio2zarr's.
const USUAL_SAMPLE_CHUNK: usize = 10_000;
/// About the numbers that go to the sink at a time.
const BATCH_VALUES: usize = 1 << 16;
/// About the memory of a column here, in a batch and in the sink's header, besides the copies of its name.
const COLUMN_BYTES: u64 = 320;
const NAME_COPIES: u64 = 4;
/// The segments that the ends of bands add to a thread's work in hand.
const EDGE_SEGMENTS: u64 = 8;
const PURPOSE: &str = "counting alleles";

/// Which windows and statistics to compute.
#[derive(Debug, Clone)]
pub struct WindowOptions {
    /// The bases in a window.
    pub size: u64,
    /// The bases from the start of one window to that of the next.
    pub step: u64,
    /// The statistics. If there are none, all that the populations allow.
    pub statistics: Vec<Statistic>,
    /// The populations. If there are none, all samples are one.
    pub populations: Vec<Population>,
    /// The regions, which must not overlap. If there are none, every contig.
    pub regions: Vec<Region>,
    /// The accessible bases, if not all are.
    pub accessible: Option<Accessible>,
}

impl WindowOptions {
    /// Windows of `size` bases, side by side, over the whole store.
    pub fn new(size: u64) -> Self {
        Self { size, step: size, statistics: vec![], populations: vec![], regions: vec![], accessible: None }
    }
}

/// Window statistics that have been checked and planned. No call has been read yet.
pub struct Windows<'a> {
    vcz: &'a Vcz,
    grid: Grid,
    spans: Vec<Span>,
    accessible: Option<Accessible>,
    counter: AlleleCounter,
    measures: Measures,
    /// Each column's name, statistic, and population or pair.
    columns: Vec<(String, Statistic, usize)>,
    /// The memory that is held throughout a run, and the least that a run takes.
    held: u64,
    bytes: u64,
    finish_bytes: (u64, u64),
}

impl<'a> Windows<'a> {
    /// Checks the store and the options, and finds the variants.
    pub fn new(vcz: &'a Vcz, options: WindowOptions, context: &Context) -> Result<Self> {
        let WindowOptions { size, step, mut statistics, mut populations, regions, accessible } = options;
        let (spec, refuse) = (vcz.calls()?.spec(), |problem: String| Err(Error::invalid(vcz.root.place(), problem)));
        if spec.shape[2] != 2 {
            return refuse(format!(
                "its ploidy is {}, and the statistics are for diploids: use a store with two alleles to a call",
                spec.shape[2]
            ));
        }
        if ![size, step].iter().all(|bases| (1..=MAX_BASES).contains(bases)) {
            return refuse(format!("windows of {size} bases every {step} cannot be: give each from 1 to {MAX_BASES}"));
        }
        if populations.is_empty() {
            populations.push(Population { name: "all".into(), samples: (0..spec.shape[1]).collect() });
        }
        check_populations(&mut populations, spec.shape[1])
            .map_err(|problem| Error::invalid(vcz.root.place(), problem))?;
        if statistics.is_empty() {
            statistics.extend(
                Statistic::ALL.into_iter().filter(|statistic| populations.len() > 1 || !statistic.is_pairwise()),
            );
        }
        let pairwise = statistics.iter().find(|statistic| statistic.is_pairwise());
        if let (Some(statistic), [only]) = (pairwise, &populations[..]) {
            return refuse(format!(
                "{statistic} compares populations, and '{}' is the only one: assign two or more with --pops",
                only.name
            ));
        }

        let mask_bytes = accessible.as_ref().map_or(0, Accessible::bytes);
        let blame_mask = |over: OverBudget| match &accessible {
            Some(mask) if 4 * mask_bytes > over.needed || over.needed - mask_bytes <= over.limit => OverBudget {
                step: format!("a run with the mask {}, which takes {},", mask.place, ByteSize(mask_bytes)),
                remedy: Some(MASK_REMEDY.into()),
                ..over
            },
            _ => over,
        };
        let index = VariantIndex::new(vcz, &context.holding(mask_bytes)).map_err(|error| match error {
            Error::OverBudget(over) => blame_mask(over).into(),
            other => other,
        })?;
        let spans = index.spans(&regions)?;
        if spans.is_empty() && !regions.is_empty() {
            let spans = index.spans(&[])?;
            let held =
                spans.iter().map(|span| format!("{}:{}-{}", vcz.contigs[span.contig].name, span.first, span.last));
            return refuse(format!("no variant lies in the region: the store covers {}", choices(held)));
        }
        warn_of_empty_regions(vcz, &regions, &spans);
        let grid = Grid { size, step };
        let windows = spans.iter().fold(0u64, |all, span| all.saturating_add((span.last - span.first + size) / step));
        if windows > MAX_WINDOWS || spans.iter().any(|span| span.last > MAX_BASES) {
            return refuse(format!(
                "{windows} windows pass the limit of {MAX_WINDOWS}: raise --step, or choose a region"
            ));
        }
        if let Some(accessible) = &accessible {
            let names = || spans.iter().map(|span| &vcz.contigs[span.contig].name);
            let absent: Vec<_> = names().filter(|name| accessible.contig(name).is_none()).collect();
            if !absent.is_empty() && absent.len() == spans.len() {
                let (own, masked) = (choices(absent), choices(accessible.contig_names()));
                return refuse(format!(
                    "the mask has no interval on {own}, only on {masked}: name its contigs as the store does"
                ));
            } else if !absent.is_empty() {
                log::warn!("the mask has no interval on {}, so nothing there is accessible", choices(absent));
            }
        }

        if spec.grid()[1] == 1 && spec.shape[1] > USUAL_SAMPLE_CHUNK {
            log::warn!(
                "each chunk holds all {} samples, so all are decoded whichever are wanted: `cytearc-convert repack {} NEW --sample-chunk {USUAL_SAMPLE_CHUNK}` cures that",
                spec.shape[1],
                vcz.root.place()
            );
        }

        let samples: Vec<&[usize]> = populations.iter().map(|population| &population.samples[..]).collect();
        let counter = AlleleCounter::new(spec, &samples);

        // Pairs grow as the square of the populations, so they are admitted before anything is made for them.
        let pairs = if pairwise.is_some() { samples.len() * (samples.len() - 1) / 2 } else { 0 };
        let segment = Sums::bytes(samples.len(), pairs);
        let variants = spans.iter().map(|span| span.rows.len()).max().unwrap_or(0) as u64;
        let sliding = segment * (2 * size / step + 2).min(variants);
        let held = mask_bytes + column_bytes(&statistics, &populations) + sliding;
        let bases: u64 = spans.iter().map(|span| span.last - span.first).sum();
        let segments = (2 * (bases / step + spans.len() as u64)).min(vcz.variants() as u64);
        let positions = 3 * vcz.positions.spec().chunk_bytes() as u64;
        let finish_bytes =
            (positions + EDGE_SEGMENTS * segment, 16 + (segment * segments).div_ceil(variants.max(1)).min(segment));
        let scan = Scan { array: vcz.calls()?, rows: &[], kernel: &counter, purpose: PURPOSE, finish_bytes };
        let bytes = held + scan.least_bytes();
        let reading = scan.array.block_reader_bytes() + positions;
        let counting = || format!("{PURPOSE} over chunks of {:?} in {}", spec.chunks, scan.array.place());
        context.resources.admit(bytes, counting).map_err(|over| {
            let (step, remedy) = match (bytes - mask_bytes - reading, pairs) {
                (measuring, _) if measuring < mask_bytes.max(reading) => return blame_mask(over),
                (measuring, _) if 2 * sliding > measuring => (
                    format!("sliding windows of {size} bases every {step}"),
                    "raise --step, or choose fewer populations",
                ),
                (_, 0) => (format!("measuring {} populations", samples.len()), "choose fewer with --populations"),
                _ => (
                    format!("comparing the {pairs} pairs of {} populations", samples.len()),
                    "choose fewer with --populations, or leave fst and dxy out of --stats",
                ),
            };
            OverBudget { step, remedy: Some(remedy.into()), ..over }
        })?;

        let measures =
            Measures::new(samples.iter().map(|samples| 2 * samples.len() as u64).collect(), pairwise.is_some());
        let columns = columns(&statistics, &populations, &measures.pairs);
        Ok(Self { vcz, grid, spans, accessible, counter, measures, columns, held, bytes, finish_bytes })
    }

    /// The least memory that a run takes, with a sink that keeps a copy of the fields.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// About the most windows that a run gives.
    pub fn rows(&self) -> u64 {
        self.spans.iter().map(|span| (span.last - span.first + self.grid.size) / self.grid.step + 1).sum()
    }

    /// The columns: `chrom`, `start`, `end`, `n_variants`, then the statistics.
    pub fn fields(&self) -> Vec<Field> {
        let place = ["start", "end", "n_variants"].map(|name| Field::number(name, DataType::I64));
        let statistics = self.columns.iter().map(|(name, ..)| Field::number(name, DataType::F64));
        [Field::text("chrom")].into_iter().chain(place).chain(statistics).collect()
    }

    /// Reads the calls once, and streams the windows to `sink` as batches of columns.
    pub fn run(&self, context: &Context, mut sink: impl FnMut(Vec<Values>) -> Result<()> + Send) -> Result<()> {
        let mut batch = Batch::new(self.columns.len());
        let mut slider = Slider::new(self.measures.zero(), |span, window, sums| {
            let (span, bases) = (&self.spans[span], self.grid.bases(window));
            let bases = bases.start.max(span.bases.start)..bases.end.min(span.bases.end);
            let accessible = self.mask(span).map_or(bases.end - bases.start, |mask| mask.count(bases.clone()));
            let values = self
                .columns
                .iter()
                .map(|&(_, statistic, index)| self.measures.value(statistic, index, sums, accessible));
            batch.push(
                &self.vcz.contigs[span.contig].name,
                [bases.start as i64, bases.end as i64, sums.variants],
                values,
            );
            if batch.contigs.len() * (4 + self.columns.len()) >= BATCH_VALUES { sink(batch.take()) } else { Ok(()) }
        });

        let rows: Vec<_> = self.spans.iter().map(|span| span.rows.clone()).collect();
        let scan = Scan {
            array: self.vcz.calls()?,
            rows: &rows,
            kernel: &self.counter,
            purpose: PURPOSE,
            finish_bytes: self.finish_bytes,
        };
        scan.run(
            &context.holding(self.held),
            |cursor: &mut Cursor, counts| {
                Ok(self.segments(&cursor.read_integers(&self.vcz.positions, counts.rows.clone())?, &counts))
            },
            |segments| segments.into_iter().try_for_each(|segment| slider.push(segment)),
        )?;
        slider.finish()?;
        sink(batch.take())
    }

    fn mask(&self, span: &Span) -> Option<&Intervals> {
        Some(self.accessible.as_ref()?.contig(&self.vcz.contigs[span.contig].name).unwrap_or(Intervals::NONE))
    }

    fn segments(&self, positions: &[i64], counts: &AlleleCounts) -> Vec<Segment> {
        let (rows, sets) = (&counts.rows, counts.ones.len() / counts.rows.len());
        let (mut segments, mut adder, mut others) = (Vec::new(), self.measures.adder(), &counts.others[..]);
        let first_span = self.spans.partition_point(|span| span.rows.end <= rows.start);
        for (number, span) in
            self.spans.iter().enumerate().skip(first_span).take_while(|(_, span)| span.rows.start < rows.end)
        {
            let (mut start, end) =
                (span.rows.start.max(rows.start) - rows.start, span.rows.end.min(rows.end) - rows.start);
            // The first and the last position are kept apart, as the next band may have more variants there.
            let edges = [positions[start] as u64, positions[end - 1] as u64];
            let mut mask = self.mask(span).map(|mask| mask.walk(edges[0]));
            while start < end {
                let (windows, last) = self.grid.windows_of(positions[start] as u64);
                let position = Some(positions[start] as u64).filter(|position| edges.contains(position));
                let last = position.unwrap_or_else(|| last.min(edges[1] - 1));
                let own =
                    start..start + positions[start..end].partition_point(|&position| position as u64 <= last).max(1);
                start = own.end;
                if windows.is_empty() {
                    continue;
                }
                let mut sums = self.measures.zero();
                for row in
                    own.clone().filter(|&row| mask.as_mut().is_none_or(|contains| contains(positions[row] as u64)))
                {
                    others = &others[others.iter().take_while(|other| (other.row as usize) < row).count()..];
                    let here = &others[..others.iter().take_while(|other| other.row as usize == row).count()];
                    let (at, repeats) =
                        (row * sets..(row + 1) * sets, row > own.start && positions[row - 1] == positions[row]);
                    adder.add(&counts.ones[at.clone()], &counts.missing[at], here, repeats, &mut sums);
                }
                segments.push(Segment { span: number, windows, position, sums });
            }
        }
        segments
    }
}

fn warn_of_empty_regions(vcz: &Vcz, regions: &[Region], spans: &[Span]) {
    let found: HashSet<_> = spans.iter().map(|span| (&vcz.contigs[span.contig].name, span.bases.start)).collect();
    let written = |region: &Region| match (&region.contig, region.start, region.end) {
        (contig, 0, None) => contig.clone(),
        (contig, start, end) => format!("{contig}:{}-{}", start + 1, end.map_or(String::new(), |end| end.to_string())),
    };
    let empty: Vec<_> = regions.iter().filter(|region| !found.contains(&(&region.contig, region.start))).collect();
    if !empty.is_empty() {
        log::warn!("no variant lies in {}, so there are no windows there", choices(empty.into_iter().map(written)));
    }
}

/// The memory of the columns, worked out before they are made.
fn column_bytes(statistics: &[Statistic], populations: &[Population]) -> u64 {
    let count = populations.len() as u64;
    let names: u64 = populations.iter().map(|population| population.name.len() as u64 + 1).sum();
    let bytes = |statistic: Statistic| {
        let (columns, names) =
            if statistic.is_pairwise() { (count * (count - 1) / 2, (count - 1) * names) } else { (count, names) };
        columns * COLUMN_BYTES + NAME_COPIES * (columns * statistic.name().len() as u64 + names)
    };
    Statistic::ALL.into_iter().filter(|statistic| statistics.contains(statistic)).map(bytes).sum()
}

fn check_populations(populations: &mut [Population], samples: usize) -> std::result::Result<(), String> {
    if populations.len() > MAX_POPULATIONS {
        return Err(format!(
            "{} populations pass the limit of {MAX_POPULATIONS}: choose some with --populations",
            populations.len()
        ));
    }
    let mut names = HashSet::new();
    for Population { name, samples: members } in populations {
        members.sort_unstable();
        members.dedup();
        if members.last().is_none_or(|&last| last >= samples) || !names.insert(name.clone()) {
            return Err(format!(
                "the population '{name}' must be named once, and hold some of the store's {samples} samples"
            ));
        }
    }
    Ok(())
}

fn columns(
    statistics: &[Statistic],
    populations: &[Population],
    pairs: &[(usize, usize)],
) -> Vec<(String, Statistic, usize)> {
    let (mut columns, mut names) = (Vec::new(), HashSet::new());
    let distinct = statistics.iter().enumerate().filter(|&(at, statistic)| !statistics[..at].contains(statistic));
    for (_, &statistic) in distinct {
        let suffixes: Vec<String> = match statistic.is_pairwise() {
            true => pairs.iter().map(|&(a, b)| format!("_{}_{}", populations[a].name, populations[b].name)).collect(),
            false => populations.iter().map(|population| format!("_{}", population.name)).collect(),
        };
        for (index, suffix) in suffixes.iter().enumerate() {
            let mut name = format!("{statistic}{}", if suffixes.len() > 1 { suffix } else { "" });
            // The pairs (a_b, c) and (a, b_c) would share a name.
            while !names.insert(name.clone()) {
                name.push('_');
            }
            columns.push((name, statistic, index));
        }
    }
    columns
}

/// Windows on their way to the sink.
struct Batch {
    contigs: Vec<String>,
    places: [Vec<i64>; 3],
    values: Vec<Vec<f64>>,
}

impl Batch {
    fn new(columns: usize) -> Self {
        Self { contigs: Vec::new(), places: Default::default(), values: vec![Vec::new(); columns] }
    }

    fn push(&mut self, contig: &str, place: [i64; 3], values: impl Iterator<Item = f64>) {
        self.contigs.push(contig.into());
        self.places.iter_mut().zip(place).for_each(|(column, number)| column.push(number));
        // Dividing zero by zero gives a NaN whose sign depends on the processor.
        self.values
            .iter_mut()
            .zip(values)
            .for_each(|(column, value)| column.push(if value.is_nan() { f64::NAN } else { value }));
    }

    fn take(&mut self) -> Vec<Values> {
        let Self { contigs, places, values } = std::mem::replace(self, Self::new(self.values.len()));
        [Values::Text(contigs)]
            .into_iter()
            .chain(places.map(Values::from))
            .chain(values.into_iter().map(Values::from))
            .collect()
    }
}
