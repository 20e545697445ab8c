//! Site frequency spectra of one population or two.

use std::ops::Range;

use cytearc_compute::{Draw, Projection};
use cytearc_storage::layout::OverBudget;
use cytearc_storage::table::Field;
use cytearc_storage::{Context, DataType, Result, Values};
use serde::{Deserialize, Serialize};

use super::pass::{Band, Counted, Needs, Pass};
use super::spread::{Parts, Recipe};
use super::{Cohort, Skip, Tally};

/// The cells in a batch of a spectrum's table.
const BATCH_CELLS: usize = 1 << 16;

const FEWER: &str = "project to fewer haplotypes than most sites have called, with --project";

/// How a spectrum is folded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fold {
    /// Each population on its own rarer allele, as in scikit-allel. Each axis is halved.
    Each,
    /// On the allele that is rarer in all together, as in moments and dadi. The shape stays, and ties are shared.
    Pooled,
}

/// Which spectrum to compute.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SpectrumOptions {
    /// The one or two populations, by name.
    pub populations: Vec<String>,
    /// The haplotypes to project each to. Without any, only the sites with no missing call count.
    pub project: Option<Vec<usize>>,
    /// How it is folded, if it is.
    pub fold: Option<Fold>,
}

/// The number of sites with each count of the derived allele, or of the rarer one.
#[derive(Debug, Clone)]
pub struct Spectrum {
    /// The population of each axis.
    pub populations: Vec<String>,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The sites, in C order.
    pub values: Vec<f64>,
    /// Whether those are always whole numbers.
    pub is_whole: bool,
    /// What became of the sites.
    pub tally: Tally,
}

fn plan<'a>(cohort: &'a Cohort, options: &[SpectrumOptions]) -> Result<(Vec<SpectrumPlan>, Pass<'a>)> {
    let mut needs = Needs::default();
    let plans = options.iter().map(|options| SpectrumPlan::new(cohort, options, &mut needs));
    let plans = plans.collect::<Result<Vec<_>>>()?;
    Ok((plans, Pass::new(cohort, needs, "counting alleles")?))
}

impl Recipe for Vec<SpectrumOptions> {
    type Part = Vec<SpectrumPart>;

    fn parts(&self, cohort: &Cohort, rows: Range<usize>, context: &Context) -> Result<Parts<Self::Part>> {
        let (plans, pass) = plan(cohort, self)?;
        pass.parts(rows, 0, context, |band| plans.iter().map(|plan| plan.part(&band)).collect())
    }
}

/// Computes some spectra from one read of the calls.
pub fn spectra(cohort: &Cohort, options: &[SpectrumOptions], context: &Context) -> Result<Vec<Spectrum>> {
    let (plans, mut pass) = plan(cohort, options)?;
    plans.iter().try_for_each(|plan| plan.admit(context))?;
    let held = plans.iter().map(SpectrumPlan::bytes).sum();
    pass.admit(held, context).map_err(|over| match plans.iter().max_by_key(|plan| plan.bytes()) {
        Some(largest) if 2 * held > over.needed => largest.blame(over),
        _ => cohort.blame_mask(over),
    })?;
    pass.load(held, false, context)?;
    let mut sums: Vec<_> = plans.iter().map(SpectrumPlan::begin).collect();
    let merge = |parts: Vec<_>| {
        sums.iter_mut().zip(&parts).for_each(|(sums, part)| sums.add(part));
        Ok(())
    };
    pass.spread(&options.to_vec(), held, context, |band| plans.iter().map(|plan| plan.part(&band)).collect(), merge)?;
    if let Some((plan, sums)) = plans.iter().zip(&sums).next().filter(|_| sums.iter().all(|sums| sums.tally.used == 0))
    {
        let remedy = if sums.tally.skipped(Skip::Uncalled) > 0 { FEWER } else { "choose other variants" };
        return Err(cohort.invalid(format!(
            "the spectrum of {} would be over {}: {remedy}",
            plan.options.populations.join(" and "),
            sums.tally
        )));
    }
    Ok(plans.iter().zip(sums).map(|(plan, sums)| plan.finish(sums)).collect())
}

pub(super) struct SpectrumPlan {
    pub options: SpectrumOptions,
    /// Each population's number and haplotypes.
    sets: Vec<(usize, u32)>,
    /// The haplotypes on each axis. The second of a spectrum of one population is 0.
    sizes: [usize; 2],
}

pub(super) type SpectrumPart = (Vec<[Draw; 2]>, Tally);

pub(super) struct SpectrumSums {
    cells: Cells,
    tally: Tally,
}

enum Cells {
    Counted { width: usize, values: Vec<f64> },
    Projected(Projection),
}

impl SpectrumPlan {
    pub fn new(cohort: &Cohort, options: &SpectrumOptions, needs: &mut Needs) -> Result<Self> {
        let SpectrumOptions { populations, project, .. } = options;
        if !(1..=2).contains(&populations.len()) {
            return Err(cohort.invalid(format!(
                "a spectrum is of one population or two: choose with --populations from {}",
                cohort.names()
            )));
        }
        let set = |name: &String| cohort.find(name).map(|set| (set, cohort.sets[set].len() as u32));
        let sets = populations.iter().map(set).collect::<Result<Vec<_>>>()?;
        if let Some(targets) = project.as_ref().filter(|targets| targets.len() != sets.len()) {
            let (targets, names) = (targets.len(), populations.join(" and "));
            return Err(
                cohort.invalid(format!("{targets} sizes cannot project the spectrum of {names}: give one for each"))
            );
        }
        let mut sizes = [0; 2];
        for (axis, &(_, haplotypes)) in sets.iter().enumerate() {
            sizes[axis] = project.as_ref().map_or(haplotypes as usize, |targets| targets[axis]);
            if !(1..=haplotypes as usize).contains(&sizes[axis]) {
                let (name, size) = (&populations[axis], sizes[axis]);
                return Err(cohort.invalid(format!(
                    "{name} cannot be projected to {size} haplotypes: give a size from 1 to its {haplotypes}"
                )));
            }
        }
        needs.counted = Counted::Populations;
        needs.bytes.1 += size_of::<[Draw; 2]>() as u64;
        Ok(Self { options: options.clone(), sets, sizes })
    }

    /// Refuses a spectrum that does not fit by itself.
    pub fn admit(&self, context: &Context) -> Result<()> {
        Ok(context.resources.admit(self.bytes(), String::new).map_err(|over| self.blame(over))?)
    }

    pub fn bytes(&self) -> u64 {
        let cells = (self.sizes[0] as u64 + 1) * (self.sizes[1] as u64 + 1);
        8 * cells + if self.options.project.is_some() { Projection::bytes(self.sizes) } else { 0 }
    }

    fn blame(&self, over: OverBudget) -> OverBudget {
        let shape: Vec<_> = self.sizes[..self.sets.len()].iter().map(|size| (size + 1).to_string()).collect();
        let step =
            format!("the spectrum of {}, with {} cells,", self.options.populations.join(" and "), shape.join(" x "));
        OverBudget { step, remedy: Some("project it to fewer haplotypes, as with --project 200".into()), ..over }
    }

    pub fn part(&self, band: &Band) -> SpectrumPart {
        let mut tally = Tally::default();
        let mut draws = Vec::with_capacity(band.sites.len());
        draws.extend(band.kept().filter_map(|(_, row)| tally.count(self.draws(band, row))));
        (draws, tally)
    }

    #[inline]
    fn draws(&self, band: &Band, row: usize) -> std::result::Result<[Draw; 2], Skip> {
        let (ones, missing, others) = band.counts(row);
        if others.iter().any(|other| self.sets.iter().any(|&(set, _)| set == other.set as usize)) {
            return Err(Skip::Multiallelic);
        }
        let flips = match band.sites[row].ancestral {
            _ if self.options.fold.is_some() => false,
            Some(ancestral @ (0 | 1)) => ancestral == 1,
            _ => return Err(Skip::Unpolarised),
        };
        let mut draws = [[0; 2]; 2];
        for ((draw, &(set, haplotypes)), size) in draws.iter_mut().zip(&self.sets).zip(self.sizes) {
            let called = haplotypes - missing[set];
            if (called as usize) < size {
                return Err(Skip::Uncalled);
            }
            *draw = [called, if flips { called - ones[set] } else { ones[set] }];
        }
        Ok(draws)
    }

    pub fn begin(&self) -> SpectrumSums {
        let cells = match self.options.project {
            Some(_) => Cells::Projected(Projection::new(
                [0, 1].map(|axis| self.sets.get(axis).map_or(0, |set| set.1)),
                self.sizes,
            )),
            None => Cells::Counted {
                width: self.sizes[1] + 1,
                values: vec![0.0; (self.sizes[0] + 1) * (self.sizes[1] + 1)],
            },
        };
        SpectrumSums { cells, tally: Tally::default() }
    }

    pub fn finish(&self, SpectrumSums { cells, tally }: SpectrumSums) -> Spectrum {
        let mut values = match cells {
            Cells::Counted { values, .. } => values,
            Cells::Projected(projection) => projection.finish(),
        };
        let mut shape = self.sizes.map(|size| size + 1);
        match self.options.fold {
            Some(Fold::Each) => shape = fold_each(&mut values, self.sizes),
            Some(Fold::Pooled) => fold_pooled(&mut values, self.sizes),
            None => {}
        }
        let populations = self.options.populations.clone();
        match tally.skipped(Skip::Uncalled) > tally.used {
            true => log::warn!("the spectrum of {} is over only {tally}: {FEWER}", populations.join(" and ")),
            false => log::info!("the spectrum of {} is over {tally}", populations.join(" and ")),
        }
        Spectrum {
            shape: shape[..populations.len()].into(),
            populations,
            values,
            is_whole: self.options.is_whole(),
            tally,
        }
    }
}

impl SpectrumSums {
    pub fn add(&mut self, (draws, tally): &SpectrumPart) {
        self.tally.add(tally);
        match &mut self.cells {
            Cells::Projected(projection) => draws.iter().for_each(|&draws| projection.add(draws)),
            Cells::Counted { width, values } => {
                draws
                    .iter()
                    .for_each(|[[_, first], [_, second]]| values[*first as usize * *width + *second as usize] += 1.0);
            }
        }
    }
}

/// Returns the new shape. Each cell is written at or before the first that it is made from.
fn fold_each(values: &mut Vec<f64>, sizes: [usize; 2]) -> [usize; 2] {
    let shape = sizes.map(|size| size / 2 + 1);
    let both = |count: usize, size: usize| [count, size - count].into_iter().take(1 + usize::from(2 * count < size));
    for at in 0..shape[0] * shape[1] {
        let cells = both(at / shape[1], sizes[0])
            .flat_map(|row| both(at % shape[1], sizes[1]).map(move |column| (row, column)));
        values[at] = cells.map(|(row, column)| values[row * (sizes[1] + 1) + column]).sum();
    }
    values.truncate(shape[0] * shape[1]);
    shape
}

fn fold_pooled(values: &mut [f64], sizes: [usize; 2]) {
    for (at, mirror) in (0..values.len() / 2).zip((0..values.len()).rev()) {
        let (copies, sum) = (at / (sizes[1] + 1) + at % (sizes[1] + 1), values[at] + values[mirror]);
        values[at] = match (2 * copies).cmp(&(sizes[0] + sizes[1])) {
            std::cmp::Ordering::Less => sum,
            std::cmp::Ordering::Equal => sum / 2.0,
            std::cmp::Ordering::Greater => 0.0,
        };
        values[mirror] = sum - values[at];
    }
}

impl SpectrumOptions {
    fn is_whole(&self) -> bool {
        self.project.is_none() && (self.fold != Some(Fold::Pooled) || self.populations.len() == 1)
    }

    /// The columns of its table: `population`, `count` and `sites`, or for two populations a count of each and `sites`.
    pub fn fields(&self) -> Vec<Field> {
        let place = match &self.populations[..] {
            [first, second] => [first, second].map(|name| Field::number(&format!("count_{name}"), DataType::I64)),
            _ => [Field::text("population"), Field::number("count", DataType::I64)],
        };
        place
            .into_iter()
            .chain([Field::number("sites", if self.is_whole() { DataType::I64 } else { DataType::F64 })])
            .collect()
    }
}

impl Spectrum {
    /// Some of its values, as whole numbers if they all are.
    pub fn typed(&self, values: impl Iterator<Item = f64>) -> Values {
        if self.is_whole {
            values.map(|sites| sites as i64).collect::<Vec<_>>().into()
        } else {
            values.collect::<Vec<_>>().into()
        }
    }

    /// Its table, in batches of columns. For two populations the cells without sites are left out.
    pub fn rows(&self) -> impl Iterator<Item = Vec<Values>> {
        let width = self.shape.get(1).copied();
        self.values.chunks(BATCH_CELLS).zip((0..).step_by(BATCH_CELLS)).map(move |(values, first)| {
            let cells: Vec<usize> =
                (first..first + values.len()).filter(|&at| width.is_none() || self.values[at] != 0.0).collect();
            let counts = |of: &dyn Fn(usize) -> usize| cells.iter().map(|&at| of(at) as i64).collect::<Vec<_>>().into();
            let [first, second] = match width {
                Some(width) => [counts(&|at| at / width), counts(&|at| at % width)],
                None => [Values::Text(vec![self.populations[0].clone(); cells.len()]), counts(&|at| at)],
            };
            vec![first, second, self.typed(cells.iter().map(|&at| self.values[at]))]
        })
    }
}
