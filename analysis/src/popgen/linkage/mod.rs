//! The decay of linkage disequilibrium with distance, in the moments of Ragsdale and Gravel.

mod spread;

use cytearc_compute::HaplotypeSet;
use cytearc_compute::pairs::{LinkageBins, LinkageSums, MOMENTS, Multiplier};
use cytearc_storage::table::Field;
use cytearc_storage::{Context, DataType, Result, Values};
use serde::{Deserialize, Serialize};
pub(super) use spread::answer;

use super::cohort::MAX_BASES;
use super::columns::plain_nan;
use super::pass::{Band, Counted, Needs, Pass};
use super::picking::{Picked, PickedPart, Picker, Thinner, Varies, admit_sites};
use super::{Cohort, SiteFilter, Tally};

const MAX_BINS: usize = 10_000;
/// The places in [`MOMENTS`] of DD, Dz and pi2 for the first population, and of DD and pi2 for each sigma_D².
const ALONE: [(usize, &str); 3] = [(0, "DD"), (3, "Dz"), (9, "pi2")];
const SIGMAS: [[usize; 2]; 3] = [[0, 9], [2, 14], [1, 11]];

/// Which pairs of sites to sum.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LinkageOptions {
    /// The one or two populations, by name.
    pub populations: Vec<String>,
    /// The ascending edges of the bins, in bases. A bin has its lower edge, and not its upper one.
    pub edges: Vec<u64>,
    /// The haplotypes to take from the start of each population, if not all. A site must then vary among
    /// those, and otherwise among all the store's samples.
    pub haplotypes: Option<usize>,
    /// Whether the sites that do not vary are paired too.
    pub invariant_sites: bool,
    /// The sites. Its `max_sites` is for each probe.
    pub filter: SiteFilter,
    /// The equal probes that each region or contig is cut into. No pair has sites in two.
    pub probes: u64,
    /// There are fewer probes where they would have fewer bases than this.
    pub probe_bases: u64,
}

impl Default for LinkageOptions {
    fn default() -> Self {
        let edges = vec![0, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000];
        Self {
            populations: Vec::new(),
            edges,
            haplotypes: None,
            invariant_sites: false,
            filter: SiteFilter::default(),
            probes: 1,
            probe_bases: 1,
        }
    }
}

impl LinkageOptions {
    /// The columns of the table: `start`, `end`, `n_pairs`, the moments, sigma_D² and mean r².
    pub fn fields(&self) -> Vec<Field> {
        let floats: Vec<String> = match &self.populations[..] {
            [a, b] => {
                let ratios = [
                    format!("sigma_d2_{a}"),
                    format!("sigma_d2_{b}"),
                    format!("sigma_d2_{a}_{b}"),
                    format!("mean_r2_{a}"),
                    format!("mean_r2_{b}"),
                ];
                MOMENTS.map(String::from).into_iter().chain(ratios).collect()
            }
            _ => ALONE.map(|(_, name)| name).into_iter().chain(["sigma_d2", "mean_r2"]).map(String::from).collect(),
        };
        let place = ["start", "end", "n_pairs"].map(|name| Field::number(name, DataType::I64));
        place.into_iter().chain(floats.iter().map(|name| Field::number(name, DataType::F64))).collect()
    }
}

/// The sums in each bin.
#[derive(Debug, Clone)]
pub struct Linkage {
    /// The populations, which are 0 and 1 in the names of the moments.
    pub populations: Vec<String>,
    /// The edges of the bins.
    pub edges: Vec<u64>,
    /// The sums.
    pub bins: Vec<LinkageSums>,
    /// What became of the sites.
    pub tally: Tally,
}

/// Reads the calls once, and sums the pairs of sites.
pub fn linkage(cohort: &Cohort, options: &LinkageOptions, context: &Context) -> Result<Linkage> {
    let mut needs = Needs::default();
    let plan = LinkagePlan::new(cohort, options, &mut needs)?;
    cohort.warn_if_unphased()?;
    if let Some((crew, sent)) = cohort.crew(context)? {
        return spread::run(&plan, needs, &crew, sent, context);
    }
    let mut pass = Pass::new(cohort, needs, "pairing sites")?;
    pass.admit(0, context).map_err(|over| cohort.blame_mask(over))?;
    pass.load(0, false, context)?;
    let room = pass.room(0, context);
    let mut pairer = plan.begin(&room)?;
    pass.run(room.resources.free(), context, |band| plan.part(&band), |part| pairer.add(part, 0))?;
    pairer.finish()
}

pub(super) struct LinkagePlan<'a> {
    cohort: &'a Cohort<'a>,
    pub options: LinkageOptions,
    sets: Vec<HaplotypeSet>,
    picker: Picker,
}

impl<'a> LinkagePlan<'a> {
    pub fn new(cohort: &'a Cohort<'a>, options: &LinkageOptions, needs: &mut Needs) -> Result<Self> {
        let LinkageOptions { populations, edges, haplotypes, filter, .. } = options;
        if !(1..=2).contains(&populations.len()) {
            return Err(cohort.invalid(format!(
                "LD is of one population or two: choose with --populations from {}",
                cohort.names()
            )));
        } else if let Some(pair) = edges.windows(2).find(|pair| pair[0] >= pair[1]) {
            let mut sorted = edges.clone();
            sorted.sort_unstable();
            sorted.dedup();
            let sorted = if sorted.len() < 2 {
                "0,1000,10000".into()
            } else {
                sorted.iter().map(u64::to_string).collect::<Vec<_>>().join(",")
            };
            return Err(cohort.invalid(format!(
                "the edges of the bins must rise, and {} comes after {}: give --bins {sorted}",
                pair[1], pair[0]
            )));
        } else if !(2..=MAX_BINS + 1).contains(&edges.len()) || edges[edges.len() - 1] > MAX_BASES {
            return Err(cohort.invalid(format!(
                "give --bins from 2 to {} edges of at most {MAX_BASES}, such as 0,1k,10k",
                MAX_BINS + 1
            )));
        } else if options.probes == 0 {
            return Err(cohort.invalid("there must be a probe: give --probes from 1 up"));
        }
        cohort.check_haplotypes(*haplotypes)?;
        let set = |name: &String| Ok(cohort.sets[cohort.find(name)?].take(*haplotypes));
        let sets = populations.iter().map(set).collect::<Result<Vec<_>>>()?;
        let varies = match haplotypes {
            _ if options.invariant_sites => Varies::Anywhere,
            Some(_) => Varies::InTheSets,
            None => {
                needs.counted = Counted::Everyone;
                Varies::InTheStore(cohort.everyone()?.len() as u32)
            }
        };
        Ok(Self { cohort, picker: Picker::new(cohort, &sets, filter, varies, needs)?, options: options.clone(), sets })
    }

    pub fn part(&self, band: &Band) -> PickedPart {
        self.picker.part(band, |_, _| true)
    }

    /// `room` is for the sites that it holds.
    pub fn begin(&'a self, room: &Context) -> Result<Pairer<'a, LinkageBins>> {
        Ok(Pairer::new(self, self.bins(room)?, room))
    }

    fn bins(&self, room: &Context) -> Result<LinkageBins> {
        let bits = self.cohort.variants() * self.sets.iter().map(HaplotypeSet::len).sum::<usize>();
        Ok(LinkageBins::new(&self.options.edges, &self.sets, Multiplier::new(bits as u64, room)?, room))
    }

    fn finish(&self, bins: LinkageBins, tally: Tally) -> Result<Linkage> {
        let LinkageOptions { populations, edges, .. } = self.options.clone();
        log::info!("the LD of {} is over {tally}", populations.join(" and "));
        Ok(Linkage { populations, edges, bins: bins.finish()?, tally })
    }

    fn probe(&self, site: &Picked) -> (usize, u128) {
        let span = &self.cohort.spans[site.span];
        let bases = span.last - span.first + 1;
        let probes = (bases / self.options.probe_bases.max(1)).clamp(1, self.options.probes);
        (site.span, u128::from(site.position - span.first) * u128::from(probes) / u128::from(bases))
    }
}

/// What takes the sites that stay, one stretch after another.
pub(super) trait Pairing {
    fn push(&mut self, site: &Picked) -> Result<()>;
    fn cut(&mut self) -> Result<()>;
    fn bytes(&self) -> u64;
}

impl Pairing for LinkageBins {
    fn push(&mut self, site: &Picked) -> Result<()> {
        self.push(site.position, &site.calls)
    }

    fn cut(&mut self) -> Result<()> {
        self.cut()
    }

    fn bytes(&self) -> u64 {
        self.bytes()
    }
}

/// Takes the picked sites in order.
pub(super) struct Pairer<'a, P> {
    plan: &'a LinkagePlan<'a>,
    room: Context,
    thinner: Thinner,
    bins: P,
    probe: Option<(usize, u128)>,
}

impl<'a, P: Pairing> Pairer<'a, P> {
    fn new(plan: &'a LinkagePlan<'a>, bins: P, room: &Context) -> Self {
        Self { plan, room: room.clone(), thinner: Thinner::new(&plan.options.filter), bins, probe: None }
    }

    /// Another analysis holds `beside` bytes of its room.
    pub fn add(&mut self, (sites, tally): PickedPart, beside: u64) -> Result<()> {
        self.thinner.tally.add(&tally);
        for site in sites {
            let (probe, place) = (self.plan.probe(&site), (site.span, site.position));
            if self.probe.replace(probe).is_some_and(|before| before != probe) {
                self.end_probe()?;
            }
            self.thinner.push(site).map_or(Ok(()), |site| self.bins.push(&site))?;
            // Sites that wait are copied into strips at the end of their probe, where a complete one may take twice the room.
            let bytes = beside + 3 * self.thinner.bytes + self.bins.bytes();
            admit_sites(&self.room, bytes, self.plan.cohort, place, "take shorter --bins or more --probes")?;
        }
        Ok(())
    }

    fn end_probe(&mut self) -> Result<()> {
        self.thinner.cut().try_for_each(|site| self.bins.push(&site))?;
        self.bins.cut()
    }

    fn end(mut self) -> Result<(P, Tally)> {
        self.end_probe().map(|()| (self.bins, self.thinner.tally))
    }
}

impl Pairer<'_, LinkageBins> {
    pub fn finish(self) -> Result<Linkage> {
        let plan = self.plan;
        self.end().and_then(|(bins, tally)| plan.finish(bins, tally))
    }
}

impl Linkage {
    /// In each bin, sigma_D² of the first population, of the second, or for 2 between them.
    pub fn sigma_d2(&self, which: usize) -> Vec<f64> {
        self.bins.iter().map(|bin| plain_nan(bin.moments[SIGMAS[which][0]] / bin.moments[SIGMAS[which][1]])).collect()
    }

    /// In each bin, a population's mean r² over the pairs whose sites both vary in it.
    pub fn mean_r2(&self, population: usize) -> Vec<f64> {
        self.bins.iter().map(|bin| plain_nan(bin.r2[population].0 / bin.r2[population].1 as f64)).collect()
    }

    /// The values of its [`fields`](LinkageOptions::fields), with each moment as a mean over the bin's pairs or,
    /// if `raw`, as their sum.
    pub fn columns(&self, raw: bool) -> Vec<Values> {
        let whole = |values: &[u64]| values.iter().map(|&value| value as i64).collect::<Vec<_>>().into();
        let moment = |at: usize| {
            self.bins.iter().map(|bin| bin.moments[at] / if raw { 1.0 } else { bin.pairs.max(1) as f64 }).collect()
        };
        let (moments, sigmas): (Vec<usize>, _) = match self.populations.len() {
            1 => (ALONE.map(|(at, _)| at).into(), 1),
            _ => ((0..MOMENTS.len()).collect(), SIGMAS.len()),
        };
        let pairs: Vec<u64> = self.bins.iter().map(|bin| bin.pairs).collect();
        let ratios =
            (0..sigmas).map(|at| self.sigma_d2(at)).chain((0..self.populations.len()).map(|at| self.mean_r2(at)));
        let floats = moments.into_iter().map(moment).chain(ratios).map(Values::from);
        [&self.edges[..pairs.len()], &self.edges[1..], &pairs].map(whole).into_iter().chain(floats).collect()
    }
}
