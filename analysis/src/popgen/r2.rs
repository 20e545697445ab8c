//! The matrix of r² between sites.

use std::ops::Range;

use cytearc_compute::HaplotypeSet;
use cytearc_compute::pairs::Correlation;
use cytearc_storage::table::Field;
use cytearc_storage::{Context, DataType, Result, Values};

use super::pass::{Needs, Pass};
use super::picking::{Picked, PickedPart, Picker, Thinner, Varies, admit_sites};
use super::{Cohort, SiteFilter, Tally};

/// The most sites, whose matrix takes two terabytes.
const MAX_SITES: usize = 500_000;

/// How to compute r².
#[derive(Debug, Clone, Default)]
pub struct R2Options {
    /// The sites.
    pub filter: SiteFilter,
    /// Whether to correlate diploid dosages, as Rogers and Huff do. That needs no phase.
    pub dosages: bool,
}

/// Sites in memory, whose r² can be streamed.
pub struct R2 {
    correlation: Correlation,
    /// Each site's contig.
    pub contigs: Vec<String>,
    /// Each site's POS.
    pub positions: Vec<i64>,
    /// Each site's row in the store, which tells apart those at one position.
    pub variants: Vec<i64>,
    /// What became of the sites.
    pub tally: Tally,
}

impl R2 {
    /// Reads the sites that pass, for the first `haplotypes` of all the cohort's samples together, or for all.
    pub fn new(cohort: &Cohort, haplotypes: Option<usize>, options: &R2Options, context: &Context) -> Result<Self> {
        cohort.check_haplotypes(haplotypes)?;
        let (mut needs, samples) = (Needs::default(), cohort.samples());
        let set = match haplotypes.filter(|_| options.dosages) {
            Some(most) => HaplotypeSet::first(&samples[..samples.len().min(most / 2)], None),
            None if options.dosages => HaplotypeSet::first(&samples, None),
            None => cohort.haplotypes().take(haplotypes),
        };
        if options.dosages {
            cohort.check_individuals(&samples)?;
        }
        let (picker, mut sites) = Collector::new(cohort, &set, options, &mut needs)?;
        if !options.dosages {
            cohort.warn_if_unphased()?;
        }
        let mut pass = Pass::new(cohort, needs, "gathering haplotypes")?;
        pass.admit(0, context).map_err(|over| cohort.blame_mask(over))?;
        pass.load(0, false, context)?;
        let room = pass.room(0, context);
        pass.run(
            room.resources.free(),
            context,
            |band| picker.part(&band, |_, _| true),
            |part| sites.add(part, &room),
        )?;
        sites.finish().filled(cohort)
    }

    /// Refuses a matrix of no sites.
    pub(super) fn filled(self, cohort: &Cohort) -> Result<Self> {
        match self.tally {
            tally @ Tally { used: 0, .. } => {
                Err(cohort.invalid(format!("r² would be over {tally}: widen the region, or lower --min-maf")))
            }
            _ => Ok(self),
        }
    }

    /// The columns that say what each row of the matrix is.
    pub fn labels(&self) -> Vec<(Field, Values)> {
        site_fields()
            .into_iter()
            .zip([Values::Text(self.contigs.clone()), self.positions.clone().into(), self.variants.clone().into()])
            .collect()
    }

    /// Streams the matrix to `sink` as rows, columns and their values: whole, or unless `full` its lower triangle
    /// and a little more. The diagonal is 0, and so is a pair in which either site does not vary.
    pub fn run(
        &self,
        full: bool,
        context: &Context,
        sink: impl FnMut(Range<usize>, Range<usize>, &[f64]) -> Result<()> + Send,
    ) -> Result<()> {
        self.correlation.run(full, &context.holding(LABEL_BYTES * self.positions.len() as u64), sink)
    }
}

pub(super) fn site_fields() -> [Field; 3] {
    [Field::text("chrom"), Field::number("pos", DataType::I64), Field::number("variant", DataType::I64)]
}

/// About the memory of a site's labels, here and in a sink.
const LABEL_BYTES: u64 = 160;

/// Takes the picked sites in order.
pub(super) struct Collector<'a> {
    cohort: &'a Cohort<'a>,
    thinner: Thinner,
    r2: R2,
}

impl<'a> Collector<'a> {
    pub fn new(
        cohort: &'a Cohort<'a>,
        set: &HaplotypeSet,
        options: &R2Options,
        needs: &mut Needs,
    ) -> Result<(Picker, Self)> {
        if options.dosages && set.samples[0] != set.samples[1] {
            return Err(cohort.invalid("dosages take both haplotypes of each sample: choose whole samples"));
        }
        // Thinning is for the sites that have any r².
        let thins = options.filter.spacing > 0 || options.filter.max_sites.is_some();
        let varies = if thins { Varies::InTheSets } else { Varies::Anywhere };
        let picker = Picker::new(cohort, std::slice::from_ref(set), &options.filter, varies, needs)?;
        let correlation = Correlation::new(set, options.dosages);
        let r2 = R2 {
            correlation,
            contigs: Vec::new(),
            positions: Vec::new(),
            variants: Vec::new(),
            tally: Tally::default(),
        };
        Ok((picker, Self { cohort, thinner: Thinner::new(&options.filter), r2 }))
    }

    /// Sites that wait are copied into strips at the end, where a complete one may take twice the room.
    pub fn bytes(&self) -> u64 {
        3 * self.thinner.bytes + self.r2.correlation.bytes() + LABEL_BYTES * self.r2.positions.len() as u64
    }

    pub fn add(&mut self, (sites, tally): PickedPart, room: &Context) -> Result<()> {
        self.thinner.tally.add(&tally);
        for site in sites {
            let place = (site.span, site.position);
            self.thinner.push(site).into_iter().for_each(|site| self.keep(&site));
            if self.r2.positions.len() > MAX_SITES {
                let remedy = "choose a region, or thin them with --min-maf, --thin or --max-sites";
                return Err(self.cohort.invalid(format!("the sites for r² pass the limit of {MAX_SITES}: {remedy}")));
            }
            admit_sites(room, self.bytes(), self.cohort, place, "choose a smaller region")?;
        }
        Ok(())
    }

    fn keep(&mut self, site: &Picked) {
        self.r2.correlation.push(site.calls[0].get());
        self.r2.contigs.push(self.cohort.contig(site.span).into());
        self.r2.positions.push(site.position as i64);
        self.r2.variants.push(site.variant as i64);
    }

    pub fn finish(mut self) -> R2 {
        self.thinner.cut().for_each(|site| self.keep(&site));
        log::info!("r² is over {}", self.thinner.tally);
        R2 { tally: self.thinner.tally, ..self.r2 }
    }
}
