//! A whole genome scan from one read of the calls.

use std::ops::Range;

use cytearc_compute::HaplotypeSet;
use cytearc_storage::table::Field;
use cytearc_storage::vcz::Region;
use cytearc_storage::{Context, Result, Values};
use serde::{Deserialize, Serialize};

use super::columns::Batch;
use super::grid::Segment;
use super::linkage::LinkagePlan;
use super::pass::{Band, Needs, Pass};
use super::picking::{PickedPart, Picker};
use super::r2::Collector;
use super::spectrum::{SpectrumPart, SpectrumPlan};
use super::spread::{Parts, Recipe};
use super::tracks::Tracks;
use super::windows::WindowPlan;
use super::{
    Cohort, Linkage, LinkageOptions, R2, R2Options, SiteFilter, Spectrum, SpectrumOptions, Statistic, WindowOptions,
};

/// The bases of a heatmap whose region is not given.
const HEATMAP_BASES: u64 = 1_000_000;
const JOINT_HAPLOTYPES: usize = 200;
/// The most window sizes.
const MAX_SIZES: usize = 16;

/// What a scan computes. The joint spectrum and LD are of the first two populations, and r² of the first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ScanOptions {
    /// The sizes of the windows, which lie side by side.
    pub sizes: Vec<u64>,
    /// Their statistics. If there are none, the nine usual ones that the populations allow.
    pub statistics: Vec<Statistic>,
    /// Whether a position that the store lacks is inaccessible.
    pub all_sites: bool,
    /// As in [`WindowOptions`].
    pub half_open_from: Option<u64>,
    /// The haplotypes of each population for Garud's statistics, in windows of the least size.
    pub garud_haplotypes: usize,
    /// The haplotypes that every spectrum is projected to, in each population that has as many. Without a
    /// number, only the joint spectrum is, to 200.
    pub project: Option<usize>,
    /// The haplotypes of each population for LD and r².
    pub haplotypes: usize,
    /// The bins, sites and probes of LD. Its populations and haplotypes are not used.
    pub linkage: LinkageOptions,
    /// The region of r². By default the megabase around the middle variant of the region or contig with the most.
    pub heatmap: Option<Region>,
    /// The sites of r².
    pub heatmap_sites: SiteFilter,
}

impl Default for ScanOptions {
    fn default() -> Self {
        let sites = |min_maf, most| SiteFilter { min_maf, spacing: 0, max_sites: Some(most) };
        Self {
            sizes: vec![10_000, 100_000, 1_000_000],
            statistics: Vec::new(),
            all_sites: false,
            half_open_from: None,
            garud_haplotypes: 1000,
            project: None,
            haplotypes: 5000,
            linkage: LinkageOptions {
                filter: sites(0.15, 12_000),
                probes: 16,
                probe_bases: 5_000_000,
                ..Default::default()
            },
            heatmap: None,
            heatmap_sites: sites(0.05, 2000),
        }
    }
}

/// A table of windows that a scan streams.
#[derive(Debug, Clone)]
pub struct ScanTable {
    /// Its name: `windows_` and the size, or `garud`.
    pub name: String,
    /// Its columns.
    pub fields: Vec<Field>,
    /// About its most rows.
    pub rows: u64,
}

/// A scan that has been checked and planned.
pub struct GenomeScan<'a> {
    cohort: &'a Cohort<'a>,
    pass: Pass<'a>,
    /// Those of each size, and then Garud's.
    windows: Vec<WindowPlan<'a>>,
    spectra: Vec<SpectrumPlan>,
    linkage: LinkagePlan<'a>,
    heatmap: Heatmap,
    sites: Collector<'a>,
    options: ScanOptions,
    held: u64,
}

/// What a scan found, besides the tables that it streamed.
pub struct ScanResult<'a> {
    pub(super) cohort: &'a Cohort<'a>,
    pub(super) options: ScanOptions,
    pub(super) phase_warning: Option<&'static str>,
    pub(super) tracks: Vec<Tracks<'a>>,
    /// The spectrum of each population.
    pub spectra: Vec<Spectrum>,
    /// The projected joint spectrum, if there are two populations or more.
    pub joint: Option<Spectrum>,
    /// The decay of LD.
    pub linkage: Linkage,
    /// The sites of the heatmap, which may be none.
    pub r2: R2,
}

impl<'a> GenomeScan<'a> {
    /// Checks the options against the cohort and the budget.
    pub fn new(cohort: &'a Cohort<'a>, mut options: ScanOptions, context: &Context) -> Result<Self> {
        let (populations, mut needs) = (&cohort.populations, Needs::default());
        options.sizes.sort_unstable();
        options.sizes.dedup();
        if !(1..=MAX_SIZES).contains(&options.sizes.len()) {
            return Err(cohort.invalid(format!("give --sizes from 1 to {MAX_SIZES} sizes of window, such as 10k,100k")));
        }
        if options.statistics.is_empty() {
            use Statistic::*;
            options.statistics = vec![Pi, ThetaW, TajimasD, SegregatingSites, FayWuH, NormalizedFayWuH, Fst, Dxy, Da];
            options.statistics.retain(|statistic| statistic.populations() <= populations.len());
        }
        let (all_sites, half_open_from, haplotypes) =
            (options.all_sites, options.half_open_from, Some(options.garud_haplotypes));
        let tables = options.sizes.iter().map(|&size| (size, options.statistics.clone()));
        let mut windows = Vec::new();
        for (size, statistics) in tables.chain([(options.sizes[0], Statistic::GARUD.into())]) {
            let wanted = WindowOptions {
                size: Some(size),
                step: None,
                statistics,
                all_sites,
                haplotypes,
                half_open_from,
                sums: false,
            };
            windows.push(WindowPlan::new(cohort, &wanted, &mut needs)?);
        }

        let pair = &populations[..populations.len().min(2)];
        let names: Vec<String> = pair.iter().map(|population| population.name.clone()).collect();
        if populations.len() > 2 {
            log::info!("the joint spectrum and LD are of {}: --populations sets the order", names.join(" and "));
        }
        let projected = |own: &[HaplotypeSet], most: usize| own.iter().map(|own| most.min(own.len())).collect();
        let alone = populations.iter().zip(cohort.sets.chunks(1)).map(|(population, set)| SpectrumOptions {
            populations: vec![population.name.clone()],
            project: options.project.map(|most| projected(set, most)),
            fold: None,
        });
        let project = Some(projected(&cohort.sets[..pair.len()], options.project.unwrap_or(JOINT_HAPLOTYPES)));
        let joint = (pair.len() == 2).then(|| SpectrumOptions { populations: names.clone(), project, fold: None });
        let spectra = alone.chain(joint).map(|wanted| SpectrumPlan::new(cohort, &wanted, &mut needs));
        let spectra = spectra.collect::<Result<Vec<_>>>()?;
        spectra.iter().try_for_each(|plan| plan.admit(context))?;

        let pairs =
            LinkageOptions { populations: names, haplotypes: Some(options.haplotypes), ..options.linkage.clone() };
        let linkage = LinkagePlan::new(cohort, &pairs, &mut needs)?;
        let (set, filter) = (cohort.sets[0].take(pairs.haplotypes), options.heatmap_sites.clone());
        let (picker, collector) = Collector::new(cohort, &set, &R2Options { filter, dosages: false }, &mut needs)?;
        let (contig, bases) = heatmap_place(cohort, options.heatmap.as_ref())?;

        let tables: u64 = windows.iter().map(|plan| plan.held + Tracks::BYTES).sum();
        let held = tables + spectra.iter().map(SpectrumPlan::bytes).sum::<u64>();
        let mut pass = Pass::new(cohort, needs, "scanning")?;
        pass.admit(held, context)
            .map_err(|over| if 2 * tables > over.needed { windows[0].blame(over) } else { cohort.blame_mask(over) })?;
        pass.load(held, false, context)?;
        windows.iter_mut().for_each(WindowPlan::make_columns);
        Ok(Self {
            cohort,
            pass,
            windows,
            spectra,
            linkage,
            heatmap: Heatmap { picker, contig, bases },
            sites: collector,
            options,
            held,
        })
    }

    /// The least memory that a run takes.
    pub fn bytes(&self) -> u64 {
        self.held + self.pass.least_bytes()
    }

    /// The tables that a run streams.
    pub fn tables(&self) -> Vec<ScanTable> {
        let names = self.options.sizes.iter().map(|size| format!("windows_{size}")).chain(["garud".into()]);
        names
            .zip(&self.windows)
            .map(|(name, plan)| ScanTable { name, fields: plan.fields(), rows: plan.rows() })
            .collect()
    }

    /// The columns of the table of each population's spectrum, and of the table of LD.
    pub fn fields(&self) -> [Vec<Field>; 2] {
        [self.spectra[0].options.fields(), self.linkage.options.fields()]
    }

    /// Reads the calls once. Each of [`tables`](Self::tables) goes to its own of `sinks`, in batches of columns.
    pub fn run(
        self,
        context: &Context,
        sinks: &mut [impl FnMut(&[Values]) -> Result<()> + Send],
    ) -> Result<ScanResult<'a>> {
        let Self { cohort, pass, windows, spectra, linkage, heatmap, mut sites, options, held } = self;
        let (room, phase_warning) = (pass.room(held, context), cohort.warn_if_unphased()?);
        let mut tracks: Vec<_> = windows.iter().map(|plan| Tracks::new(cohort, plan)).collect();
        let mut batches: Vec<_> = windows.iter().map(|plan| Batch::new(&plan.columns)).collect();
        let outputs = batches.iter_mut().zip(&mut tracks).zip(&mut *sinks);
        let mut sliders: Vec<_> = (windows.iter().zip(outputs))
            .map(|(plan, ((batch, tracks), sink))| plan.slider(batch, |rows| sink(tracks.add(&rows))))
            .collect();
        let (mut sums, mut pairer) =
            (spectra.iter().map(SpectrumPlan::begin).collect::<Vec<_>>(), linkage.begin(&room)?);

        pass.spread(
            &options,
            held + room.resources.free(),
            context,
            |band| part(cohort, (&windows, &spectra, &linkage, &heatmap), &band),
            |(segments, draws, linked, correlated)| {
                for (slider, segments) in sliders.iter_mut().zip(segments) {
                    segments.into_iter().try_for_each(|segment| slider.push(segment))?;
                }
                sums.iter_mut().zip(&draws).for_each(|(sums, draws)| sums.add(draws));
                sites.add(correlated, &room)?;
                pairer.add(linked, sites.bytes())
            },
        )?;
        sliders.into_iter().try_for_each(|slider| slider.finish())?;
        for ((batch, tracks), sink) in batches.iter_mut().zip(&mut tracks).zip(sinks) {
            sink(tracks.add(&batch.take()))?;
        }
        let mut spectra: Vec<_> = spectra.iter().zip(sums).map(|(plan, sums)| plan.finish(sums)).collect();
        let joint = spectra.pop_if(|last| last.shape.len() == 2);
        Ok(ScanResult {
            cohort,
            options,
            phase_warning,
            tracks,
            spectra,
            joint,
            linkage: pairer.finish()?,
            r2: sites.finish(),
        })
    }
}

/// The sites of the heatmap.
struct Heatmap {
    picker: Picker,
    contig: usize,
    bases: Range<u64>,
}

/// What a band gives to the windows, the spectra, LD and the heatmap.
type Part = (Vec<Vec<Segment>>, Vec<SpectrumPart>, PickedPart, PickedPart);

fn part(cohort: &Cohort, plans: (&[WindowPlan], &[SpectrumPlan], &LinkagePlan, &Heatmap), band: &Band) -> Part {
    let (windows, spectra, linkage, Heatmap { picker, contig, bases }) = plans;
    let in_heatmap =
        |span: usize, position: u64| cohort.spans[span].contig == *contig && bases.contains(&(position - 1));
    let segments = windows.iter().map(|plan| plan.segments(band)).collect();
    (segments, spectra.iter().map(|plan| plan.part(band)).collect(), linkage.part(band), picker.part(band, in_heatmap))
}

impl Recipe for ScanOptions {
    type Part = Part;

    fn parts(&self, cohort: &Cohort, rows: Range<usize>, context: &Context) -> Result<Parts<Part>> {
        let GenomeScan { pass, windows, spectra, linkage, heatmap, .. } =
            GenomeScan::new(cohort, self.clone(), context)?;
        let held = windows.iter().map(|plan| plan.held).sum();
        pass.parts(rows, held, context, |band| part(cohort, (&windows, &spectra, &linkage, &heatmap), &band))
    }
}

/// The contig and the bases of the heatmap.
fn heatmap_place(cohort: &Cohort, region: Option<&Region>) -> Result<(usize, Range<u64>)> {
    let Some(Region { contig, start, end }) = region else {
        let span = cohort.spans.iter().rev().max_by_key(|span| span.rows.len());
        let span = span.ok_or_else(|| cohort.invalid("it has no variants to scan: convert a VCF that has some"))?;
        let middle = span.rows.start.midpoint(span.rows.end - 1);
        let start =
            (cohort.vcz.positions.read_integers(middle..middle + 1)?[0] as u64).saturating_sub(HEATMAP_BASES / 2);
        return Ok((span.contig, start..start + HEATMAP_BASES));
    };
    let bases = *start..end.unwrap_or(u64::MAX);
    let mut spans = cohort.spans.iter().enumerate().filter(|&(number, _)| cohort.contig(number) == contig);
    match spans.find(|(_, span)| span.first <= bases.end && span.last > bases.start) {
        Some((_, span)) => Ok((span.contig, bases)),
        None => Err(cohort.invalid(format!(
            "the heatmap lies outside the scan: choose its region within {}",
            cohort.covered(&cohort.spans)
        ))),
    }
}
