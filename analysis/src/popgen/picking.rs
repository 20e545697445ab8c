//! Choosing the sites that are paired: by their alleles, by frequency and by thinning.

use cytearc_compute::HaplotypeSet;
use cytearc_compute::pairs::{OwnedCalls, count_bits};
use cytearc_storage::layout::OverBudget;
use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

use super::pass::{Band, Needs};
use super::{Cohort, Skip, Tally};

/// Which sites to pair. Those with an allele above 1 never are.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SiteFilter {
    /// The least frequency of the rarer allele, in each population.
    pub min_maf: f64,
    /// The fewest bases from one site to the next.
    pub spacing: u64,
    /// The most sites, which are then evenly spread among those that pass.
    pub max_sites: Option<usize>,
}

pub(super) fn check_frequency(cohort: &Cohort, min_maf: f64) -> Result<()> {
    let problem =
        || cohort.invalid(format!("{min_maf} is no frequency of a rarer allele: give --min-maf from 0 to 0.5"));
    (0.0..=0.5).contains(&min_maf).then_some(()).ok_or_else(problem)
}

/// Whether the rarer allele's frequency is below `min_maf`.
pub(super) fn is_rare(ones: u64, called: u64, min_maf: f64) -> bool {
    (ones.min(called - ones) as f64 / called.max(1) as f64) < min_maf
}

#[derive(Serialize, Deserialize)]
pub(super) struct Picked {
    pub span: usize,
    pub position: u64,
    /// Its row in the store.
    pub variant: usize,
    /// Its calls in each set.
    pub calls: Vec<OwnedCalls>,
}

impl Picked {
    fn place(band: &Band, (span, row): (usize, usize)) -> Self {
        Self { span, position: band.sites[row].position, variant: band.counts.rows.start + row, calls: Vec::new() }
    }
}

pub(super) type PickedPart = (Vec<Picked>, Tally);

/// The haplotypes among which a site must have alleles 0 and 1, and no other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Varies {
    /// It need not vary.
    Anywhere,
    InTheSets,
    /// Those of the one counted set, which has this many.
    InTheStore(u32),
}

pub(super) struct Picker {
    /// The number of each gathered set, and its haplotypes.
    sets: Vec<(usize, u64)>,
    min_maf: f64,
    varies: Varies,
}

impl Picker {
    pub fn new(
        cohort: &Cohort,
        sets: &[HaplotypeSet],
        filter: &SiteFilter,
        varies: Varies,
        needs: &mut Needs,
    ) -> Result<Self> {
        check_frequency(cohort, filter.min_maf)?;
        if filter.max_sites.is_some_and(|sites| sites < 2) {
            return Err(cohort.invalid("pairs take two sites or more: raise --max-sites"));
        }
        needs.bytes.1 += sets.iter().map(|set| 128 + 16 * set.words() as u64).sum::<u64>();
        Ok(Self {
            sets: sets.iter().map(|set| (needs.gather(set), set.len() as u64)).collect(),
            min_maf: filter.min_maf,
            varies,
        })
    }

    /// The sites that pass, among those whose span and position are `wanted`.
    pub fn part(&self, band: &Band, wanted: impl Fn(usize, u64) -> bool) -> PickedPart {
        self.passing(band, wanted, |site| self.pick(band, site))
    }

    /// All the sites that pass, without their calls.
    pub fn places(&self, band: &Band) -> PickedPart {
        self.passing(band, |_, _| true, |site| Picked::place(band, site))
    }

    fn passing(
        &self,
        band: &Band,
        wanted: impl Fn(usize, u64) -> bool,
        pick: impl Fn((usize, usize)) -> Picked,
    ) -> PickedPart {
        let mut tally = Tally::default();
        let rows = band.kept().filter(|&(span, row)| wanted(span, band.sites[row].position));
        let picked = rows.filter(|&(_, row)| tally.count(self.check(band, row)).is_some()).map(pick);
        (picked.collect(), tally)
    }

    /// The site at a span and a row.
    pub fn pick(&self, band: &Band, (span, row): (usize, usize)) -> Picked {
        let calls = self.sets.iter().map(|&(set, _)| band.counts.haplotypes.calls(row, set).into()).collect();
        Picked { calls, ..Picked::place(band, (span, row)) }
    }

    #[inline]
    fn check(&self, band: &Band, row: usize) -> std::result::Result<(), Skip> {
        let (mut ones, mut called, mut is_few, mut has_others) = (0, 0, false, false);
        for &(set, len) in &self.sets {
            let calls = band.counts.haplotypes.calls(row, set);
            let (own_ones, own_called) = (count_bits(calls.ones), len - count_bits(calls.missing));
            (ones, called) = (ones + own_ones, called + own_called);
            has_others |= band.counts.haplotypes.has_others(row, set..set + 1);
            is_few |= is_rare(own_ones, own_called, self.min_maf);
        }
        if let Varies::InTheStore(haplotypes) = self.varies {
            let (all_ones, missing, others) = band.counts(row);
            (ones, called, has_others) = (all_ones[0].into(), (haplotypes - missing[0]).into(), !others.is_empty());
        }
        match () {
            () if has_others => Err(Skip::Multiallelic),
            () if self.varies != Varies::Anywhere && (ones == 0 || ones == called) => Err(Skip::Invariant),
            () if is_few => Err(Skip::Rare),
            () => Ok(()),
        }
    }
}

/// Thins the sites of one stretch after another.
pub(super) struct Thinner {
    filter: SiteFilter,
    pub tally: Tally,
    /// The span and the position of the last site that was far enough from the one before.
    last: Option<(usize, u64)>,
    /// The sites of the stretch, if only their number can tell which stay.
    waiting: Vec<Picked>,
    pub bytes: u64,
}

impl Thinner {
    pub fn new(filter: &SiteFilter) -> Self {
        Self { filter: filter.clone(), tally: Tally::default(), last: None, waiting: Vec::new(), bytes: 0 }
    }

    /// Returns the site if it is already known to stay.
    pub fn push(&mut self, site: Picked) -> Option<Picked> {
        if self.last.is_some_and(|(span, last)| span == site.span && site.position - last < self.filter.spacing) {
            self.tally.thin(1);
            return None;
        }
        self.last = Some((site.span, site.position));
        if self.filter.max_sites.is_none() {
            return Some(site);
        }
        self.bytes += 2 * size_of::<Picked>() as u64 + site.calls.iter().map(OwnedCalls::bytes).sum::<u64>();
        self.waiting.push(site);
        None
    }

    /// Ends a stretch, and returns those of its waiting sites that stay. The first and the last always do.
    pub fn cut(&mut self) -> impl Iterator<Item = Picked> + use<> {
        let (sites, count) = (std::mem::take(&mut self.waiting), self.tally.used as usize);
        let kept = self.filter.max_sites.unwrap_or(count).min(sites.len());
        self.tally.thin((sites.len() - kept) as u64);
        self.bytes = 0;
        let last = sites.len().saturating_sub(1);
        let mut ranks = (0..kept).map(move |rank| rank * last / (kept - 1).max(1)).peekable();
        sites.into_iter().enumerate().filter(move |(at, _)| ranks.next_if_eq(at).is_some()).map(|(_, site)| site)
    }
}

/// Refuses to go on once the sites that are held outgrow their `room`.
pub(super) fn admit_sites(
    room: &Context,
    bytes: u64,
    cohort: &Cohort,
    (span, position): (usize, u64),
    remedy: &str,
) -> Result<()> {
    let step = || format!("holding the sites to pair, up to {}:{position},", cohort.contig(span));
    let remedy = || Some(format!("{remedy}, or hold less with --haplotypes, --min-maf or --thin"));
    Ok(room.resources.admit(bytes, step).map_err(|over| OverBudget { remedy: remedy(), ..over })?)
}
