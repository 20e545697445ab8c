//! The samples and the variants that an analysis is of.

use std::collections::HashSet;
use std::str::FromStr;

use cytearc_compute::HaplotypeSet;
use cytearc_storage::codecs::Decoder;
use cytearc_storage::layout::{ByteSize, OverBudget, SettingError};
use cytearc_storage::vcz::{Population, Region, Span, VariantIndex, Vcz};
use cytearc_storage::zarr::ArrayAddress;
use cytearc_storage::{Context, Error, Result, choices};
use serde::{Deserialize, Serialize};

use super::Accessible;
use super::accessible::{Intervals, MASK_REMEDY};
use super::fields::SiteFields;

/// The largest window, step and position.
pub(super) const MAX_BASES: u64 = 1 << 48;
/// The most populations, whose pairs then give a million columns.
const MAX_POPULATIONS: usize = 1000;
/// The samples in a chunk of bio2zarr's.
const USUAL_SAMPLE_CHUNK: usize = 10_000;

/// Whether the calls are streamed from the store, or loaded into memory first. No result depends on it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Streaming {
    /// They are loaded only for a job that reads them several times, and only if they take little of the budget.
    #[default]
    Auto,
    /// They are always streamed.
    Always,
    /// They are loaded, still compressed. A job whose calls do not fit the budget is refused.
    Never,
}

impl FromStr for Streaming {
    type Err = SettingError;

    fn from_str(text: &str) -> std::result::Result<Self, SettingError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "always" => Ok(Self::Always),
            "never" => Ok(Self::Never),
            _ => Err(SettingError(format!("'{text}' is not a streaming mode: choose auto, always or never"))),
        }
    }
}

/// Which part of a store to analyse, and how to read it.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// The populations. If there are none, all samples are one.
    pub populations: Vec<Population>,
    /// More populations, each by its name and its haplotypes. With N samples in the store, haplotype `h` is allele
    /// `h / N` of sample `h % N`. A statistic of individuals takes the samples that have both theirs there.
    pub haplotype_sets: Vec<(String, Vec<usize>)>,
    /// The haplotypes among which a site must vary for LD, if not all the store's.
    pub everyone: Option<Vec<usize>>,
    /// The regions, which must not overlap. If there are none, every contig.
    pub regions: Vec<Region>,
    /// The accessible bases, if not all are.
    pub accessible: Option<Accessible>,
    /// Whether to leave out the variants that failed a filter.
    pub pass_only: bool,
    /// Whether to leave out the variants at which a population has a missing call. Their positions stay accessible.
    pub complete_only: bool,
    /// The INFO field that holds the ancestral allele, such as `AA`. Without one it is REF.
    pub ancestral: Option<String>,
    /// Whether the calls are loaded first.
    pub streaming: Streaming,
    /// About the bases that a thread takes at a time, if the engine is not to choose.
    pub chunk_bp: Option<u64>,
}

/// A [`Selection`] of a store, checked and located. No call has been read yet.
pub struct Cohort<'a> {
    pub(super) vcz: &'a Vcz,
    pub(super) populations: Vec<Population>,
    /// The haplotypes of each population.
    pub(super) sets: Vec<HaplotypeSet>,
    everyone: Option<HaplotypeSet>,
    pub(super) complete_only: bool,
    pub(super) spans: Vec<Span>,
    pub(super) accessible: Option<Accessible>,
    pub(super) fields: SiteFields,
    /// The `pass_only` and `ancestral` that those were opened with.
    field_choice: (bool, Option<String>),
    pub(super) streaming: Streaming,
    pub(super) band_rows: Option<usize>,
}

impl<'a> Cohort<'a> {
    /// Checks the store and the selection, and finds the variants.
    pub fn new(vcz: &'a Vcz, selection: Selection, context: &Context) -> Result<Self> {
        let Selection { mut populations, regions, accessible, complete_only, streaming, chunk_bp, .. } = selection;
        let (spec, invalid) = (vcz.calls()?.spec(), |problem: String| Error::invalid(vcz.root.place(), problem));
        if spec.shape[2] != 2 {
            return Err(invalid(format!(
                "its ploidy is {}, and the statistics are for diploids: use a store with two alleles to a call",
                spec.shape[2]
            )));
        }
        if populations.is_empty() && selection.haplotype_sets.is_empty() {
            populations.push(Population { name: "all".into(), samples: (0..spec.shape[1]).collect() });
        }
        let mut sets = sets_of(&mut populations, spec.shape[1]).map_err(invalid)?;
        for (name, haplotypes) in selection.haplotype_sets {
            sets.push(numbered(vcz, &haplotypes)?);
            populations.push(Population { name, samples: sets[sets.len() - 1].individuals() });
        }
        check_names(&populations).map_err(invalid)?;
        let mut cohort = Self {
            vcz,
            populations,
            sets,
            everyone: selection.everyone.map(|haplotypes| numbered(vcz, &haplotypes)).transpose()?,
            complete_only,
            spans: Vec::new(),
            accessible,
            fields: SiteFields::new(vcz, selection.pass_only, selection.ancestral.as_deref())?,
            field_choice: (selection.pass_only, selection.ancestral),
            streaming,
            band_rows: None,
        };

        let index = VariantIndex::new(vcz, &context.holding(cohort.mask_bytes())).map_err(|error| match error {
            Error::OverBudget(over) => cohort.blame_mask(over).into(),
            other => other,
        })?;
        cohort.spans = index.spans(&regions)?;
        if cohort.spans.is_empty() && !regions.is_empty() {
            return Err(invalid(format!(
                "no variant lies in the region: the store covers {}",
                cohort.covered(&index.spans(&[])?)
            )));
        } else if cohort.spans.iter().any(|span| span.last > MAX_BASES) {
            return Err(invalid(format!("its positions pass the limit of {MAX_BASES}: choose a region")));
        }
        warn_of_empty_regions(vcz, &regions, &cohort.spans);
        cohort.check_mask()?;
        if spec.grid()[1] == 1 && spec.shape[1] > USUAL_SAMPLE_CHUNK {
            log::warn!(
                "each chunk holds all {} samples, so all are decoded whichever are wanted: `cytearc-convert repack {} NEW --sample-chunk {USUAL_SAMPLE_CHUNK}` cures that",
                spec.shape[1],
                vcz.root.place()
            );
        }
        let bases: f64 = cohort.spans.iter().map(|span| (span.last - span.first + 1) as f64).sum();
        cohort.band_rows = chunk_bp.map(|chunk| (chunk as f64 * cohort.variants() as f64 / bases).ceil() as usize);
        Ok(cohort)
    }

    /// Its populations, each with its samples in ascending order.
    pub fn populations(&self) -> &[Population] {
        &self.populations
    }

    /// The samples of all its populations, in ascending order.
    pub fn samples(&self) -> Vec<usize> {
        union(self.populations.iter().map(|population| &population.samples))
    }

    /// The haplotypes of all its populations.
    pub(super) fn haplotypes(&self) -> HaplotypeSet {
        HaplotypeSet { samples: [0, 1].map(|slot| union(self.sets.iter().map(|set| &set.samples[slot]))) }
    }

    /// The haplotypes among which a site must vary for LD.
    pub(super) fn everyone(&self) -> Result<HaplotypeSet> {
        let all = self.vcz.calls()?.spec().shape[1];
        Ok(self.everyone.clone().unwrap_or_else(|| HaplotypeSet::first(&Vec::from_iter(0..all), None)))
    }

    /// Where its variants are: a span for each region or contig that has any.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The stored variants in its regions.
    pub fn variants(&self) -> usize {
        self.spans.iter().map(|span| span.rows.len()).sum()
    }

    pub(super) fn invalid(&self, problem: impl std::fmt::Display) -> Error {
        Error::invalid(self.vcz.root.place(), problem)
    }

    /// The index of the population with this name.
    pub(super) fn find(&self, name: &str) -> Result<usize> {
        let found = self.populations.iter().position(|population| population.name == name);
        found.ok_or_else(|| self.invalid(format!("it has no population '{name}': choose from {}", self.names())))
    }

    /// Warns, and returns the warning, if the first chunk of phase flags says that no call is phased.
    pub(super) fn warn_if_unphased(&self) -> Result<Option<&'static str>> {
        const WARNING: &str = "the first calls are not marked as phased, and haplotypes made of unphased calls understate LD and homozygosity: phase them, or use `r2 --dosages`";
        let flags = self.vcz.root.find_array("call_genotype_phased")?.filter(|flags| flags.spec().shape.len() == 2);
        let Some((flags, span)) = flags.zip(self.spans.first()) else { return Ok(None) };
        let (spec, mut is_phased) = (flags.spec(), false);
        for chunk in flags.stream([vec![span.rows.start / spec.chunks[0], 0]].into_iter()) {
            flags.for_each_block(&mut Decoder::default(), &chunk?, &[0..spec.chunk_len()], |block| {
                is_phased |= block.present() != 0
            })?;
        }
        Ok((!is_phased).then_some(WARNING).inspect(|warning| log::warn!("{warning}")))
    }

    pub(super) fn check_haplotypes(&self, haplotypes: Option<usize>) -> Result<()> {
        match haplotypes {
            Some(few @ 0..2) => Err(self.invalid(format!("{few} haplotypes cannot be compared: take 2 or more"))),
            _ => Ok(()),
        }
    }

    pub(super) fn check_individuals(&self, samples: &[usize]) -> Result<()> {
        let problem =
            "this is a statistic of individuals, and no sample has both its haplotypes here: choose whole samples";
        if samples.is_empty() { Err(self.invalid(problem)) } else { Ok(()) }
    }

    pub(super) fn names(&self) -> String {
        choices(self.populations.iter().map(|population| &population.name))
    }

    pub(super) fn contig(&self, span: usize) -> &'a str {
        &self.vcz.contigs[self.spans[span].contig].name
    }

    /// Where some spans have variants, for a message.
    pub(super) fn covered(&self, spans: &[Span]) -> String {
        choices(spans.iter().map(|span| format!("{}:{}-{}", self.vcz.contigs[span.contig].name, span.first, span.last)))
    }

    pub(super) fn mask(&self, span: usize) -> Option<&Intervals> {
        Some(self.accessible.as_ref()?.contig(self.contig(span)).unwrap_or(Intervals::NONE))
    }

    pub(super) fn mask_bytes(&self) -> u64 {
        self.accessible.as_ref().map_or(0, Accessible::bytes)
    }

    /// Names the mask in a refusal that it has a large part in.
    pub(super) fn blame_mask(&self, over: OverBudget) -> OverBudget {
        let bytes = self.mask_bytes();
        match &self.accessible {
            Some(mask) if 4 * bytes > over.needed || over.needed - bytes <= over.limit => OverBudget {
                step: format!("a run with the mask {}, which takes {},", mask.place, ByteSize(bytes)),
                remedy: Some(MASK_REMEDY.into()),
                ..over
            },
            _ => over,
        }
    }

    fn check_mask(&self) -> Result<()> {
        let Some(accessible) = &self.accessible else { return Ok(()) };
        let names = (0..self.spans.len()).map(|span| self.contig(span));
        let absent: Vec<_> = names.filter(|name| accessible.contig(name).is_none()).collect();
        if !absent.is_empty() && absent.len() == self.spans.len() {
            let (own, masked) = (choices(absent), choices(accessible.contig_names()));
            return Err(self.invalid(format!(
                "the mask has no interval on {own}, only on {masked}: name its contigs as the store does"
            )));
        } else if !absent.is_empty() {
            log::warn!("the mask has no interval on {}, so nothing there is accessible", choices(absent));
        }
        Ok(())
    }
}

/// A cohort as it travels to a worker, which need not check or locate it again.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SentCohort {
    calls: ArrayAddress,
    names: Vec<String>,
    sets: Vec<HaplotypeSet>,
    everyone: Option<HaplotypeSet>,
    complete_only: bool,
    spans: Vec<Span>,
    accessible: Option<Accessible>,
    field_choice: (bool, Option<String>),
    band_rows: Option<usize>,
}

impl Cohort<'_> {
    /// `None` if no other process can open its store.
    pub(super) fn sent(&self) -> Result<Option<SentCohort>> {
        Ok(self.vcz.calls()?.address().filter(|_| self.vcz.root.path().is_empty()).map(|calls| SentCohort {
            calls,
            names: self.populations.iter().map(|population| population.name.clone()).collect(),
            sets: self.sets.clone(),
            everyone: self.everyone.clone(),
            complete_only: self.complete_only,
            spans: self.spans.clone(),
            accessible: self.accessible.clone(),
            field_choice: self.field_choice.clone(),
            band_rows: self.band_rows,
        }))
    }
}

impl SentCohort {
    pub fn open<T>(self, context: &Context, work: impl FnOnce(&Cohort) -> Result<T>) -> Result<T> {
        let Self { calls, names, sets, everyone, complete_only, spans, accessible, field_choice, band_rows } = self;
        let vcz = &Vcz::open(&calls.store, context)?;
        if vcz.calls()?.address() != Some(calls) {
            return Err(Error::Changed { place: vcz.root.place() });
        }
        work(&Cohort {
            vcz,
            populations: (names.into_iter().zip(&sets))
                .map(|(name, set)| Population { name, samples: set.individuals() })
                .collect(),
            sets,
            everyone,
            complete_only,
            spans,
            accessible,
            fields: SiteFields::new(vcz, field_choice.0, field_choice.1.as_deref())?,
            field_choice,
            streaming: Streaming::Always,
            band_rows,
        })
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

fn union<'a>(lists: impl Iterator<Item = &'a Vec<usize>>) -> Vec<usize> {
    let mut samples: Vec<usize> = lists.flatten().copied().collect();
    samples.sort();
    samples.dedup();
    samples
}

pub(super) fn numbered(vcz: &Vcz, haplotypes: &[usize]) -> Result<HaplotypeSet> {
    let all = vcz.calls()?.spec().shape[1];
    let problem = || format!("choose some haplotypes from 0 to {}, each once", (2 * all).saturating_sub(1));
    HaplotypeSet::numbered(haplotypes, all).ok_or_else(|| Error::invalid(vcz.root.place(), problem()))
}

/// Sorts each population's samples, and returns their haplotypes.
fn sets_of(populations: &mut [Population], samples: usize) -> std::result::Result<Vec<HaplotypeSet>, String> {
    let set = |Population { name, samples: members }: &mut Population| {
        members.sort_unstable();
        members.dedup();
        match members.last() {
            Some(&last) if last < samples => Ok(HaplotypeSet::first(members, None)),
            _ => Err(format!("the population '{name}' must hold some of the store's {samples} samples")),
        }
    };
    populations.iter_mut().map(set).collect()
}

fn check_names(populations: &[Population]) -> std::result::Result<(), String> {
    let mut names = HashSet::new();
    match populations.iter().find(|population| !names.insert(&population.name)) {
        _ if populations.len() > MAX_POPULATIONS => Err(format!(
            "{} populations pass the limit of {MAX_POPULATIONS}: choose some with --populations",
            populations.len()
        )),
        Some(Population { name, .. }) => Err(format!("the population '{name}' must be named once")),
        None => Ok(()),
    }
}
