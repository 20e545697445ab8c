//! LD on a cluster, in two passes: one chooses the sites, and one pairs them.
//!
//! Sums are made strip by strip and added in order, and which strip a site is in depends on all the sites before it.
//! So a task of the second pass gets whole strips, and sends back the sums of each.

use std::ops::Range;

use cytearc_compute::pairs::{LinkageBins, STRIP, StripSums};
use cytearc_storage::cluster::{Answer, Crew, Job, Request};
use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

use super::super::cohort::SentCohort;
use super::super::pass::{Band, Counted, Needs, Pass};
use super::super::picking::{Picked, PickedPart, admit_sites};
use super::super::spread::{Parts, Recipe};
use super::{Cohort, Linkage, LinkageOptions, LinkagePlan, Pairer, Pairing};

/// What a site costs besides its pairs, in pairs.
const SITE_COST: u64 = 64;

impl Recipe for LinkageOptions {
    type Part = PickedPart;

    fn parts(&self, cohort: &Cohort, rows: Range<usize>, context: &Context) -> Result<Parts<PickedPart>> {
        let mut needs = Needs::default();
        let plan = LinkagePlan::new(cohort, self, &mut needs)?;
        places_pass(cohort, needs)?.parts(rows, 0, context, |band| plan.picker.places(&band))
    }
}

fn places_pass<'a>(cohort: &'a Cohort, mut needs: Needs) -> Result<Pass<'a>> {
    needs.bytes.1 = size_of::<Picked>() as u64;
    Pass::new(cohort, needs, "choosing sites")
}

/// The row in the store and the POS of each site that stays, by stretch.
#[derive(Default)]
struct Listed {
    sites: Vec<(usize, u64)>,
    ends: Vec<usize>,
}

impl Pairing for Listed {
    fn push(&mut self, site: &Picked) -> Result<()> {
        self.sites.push((site.variant, site.position));
        Ok(())
    }

    fn cut(&mut self) -> Result<()> {
        self.ends.push(self.sites.len());
        Ok(())
    }

    fn bytes(&self) -> u64 {
        // With the copy that the tasks hold.
        3 * size_of_val(&self.sites[..]) as u64
    }
}

#[derive(Serialize, Deserialize)]
struct Pairs(SentCohort, LinkageOptions);

/// Consecutive sites of one stretch.
#[derive(Serialize, Deserialize)]
struct Run {
    variants: Vec<usize>,
    /// The strips at its start that are only there to be paired with the later ones.
    earlier: usize,
}

impl Job for Pairs {
    type Task = Vec<Run>;
    type Output = StripSums;
}

impl Listed {
    /// Cuts the strips into tasks with about as many pairs in each.
    fn tasks(&self, edges: &[u64], crew: &Crew) -> Vec<Vec<Run>> {
        // Each strip's stretch, its sites, and the start of the first strip in its reach.
        let mut strips = Vec::new();
        for (start, &end) in [0].into_iter().chain(self.ends.iter().copied()).zip(&self.ends) {
            for first in (start..end).step_by(STRIP) {
                let is_far = |site: &(usize, u64)| self.sites[first].1 - site.1 >= edges[edges.len() - 1];
                let reach = start + self.sites[start..first].partition_point(is_far) / STRIP * STRIP;
                strips.push((start, first..end.min(first + STRIP), reach));
            }
        }
        let cost = |(_, own, reach): &(usize, Range<usize>, usize)| (own.end - reach) as u64 + SITE_COST;
        let strip_bytes = LinkageBins::strip_bytes(edges);
        let count = crew.tasks(strip_bytes * strips.len() as u64) as u64;
        let (each, most) = (strips.iter().map(cost).sum::<u64>().div_ceil(count), crew.output_bytes / strip_bytes);
        let (mut rest, mut tasks) = (&strips[..], Vec::new());
        while !rest.is_empty() {
            let before = rest.iter().scan(0, |sum, strip| Some(std::mem::replace(sum, *sum + cost(strip))));
            let len = before.take_while(|&sum| sum < each).count().min(most.max(1) as usize);
            let runs = rest.split_off(..len).unwrap_or_default().chunk_by(|one, next| one.0 == next.0);
            tasks.push(Vec::from_iter(runs.map(|run| {
                let ((_, first, reach), end) = (&run[0], run[run.len() - 1].1.end);
                let variants = self.sites[*reach..end].iter().map(|site| site.0).collect();
                Run { variants, earlier: (first.start - reach) / STRIP }
            })));
        }
        tasks
    }
}

pub(super) fn run(
    plan: &LinkagePlan,
    needs: Needs,
    crew: &Crew,
    sent: SentCohort,
    context: &Context,
) -> Result<Linkage> {
    let pass = places_pass(plan.cohort, needs)?;
    let room = pass.room(0, context);
    let mut pairer = Pairer::new(plan, Listed::default(), &room);
    let held = room.resources.free();
    pass.spread(&plan.options, held, context, |band| plan.picker.places(&band), |part| pairer.add(part, 0))?;
    let (listed, tally) = pairer.end()?;
    let (mut bins, job) = (plan.bins(&room)?, Pairs(sent, plan.options.clone()));
    crew.run("pairing sites", &job, listed.tasks(&plan.options.edges, crew), |sums| {
        bins.add(&sums);
        Ok(())
    })?;
    plan.cohort.vcz.calls()?.check_unchanged()?;
    plan.finish(bins, tally)
}

fn pair(cohort: &Cohort, options: &LinkageOptions, runs: &[Run], context: &Context) -> Result<StripSums> {
    let mut needs = Needs::default();
    let plan = LinkagePlan::new(cohort, options, &mut needs)?;
    needs.counted = Counted::Nobody;
    let variants: Vec<usize> = runs.iter().flat_map(|run| &run.variants).copied().collect();
    let mut pass = Pass::new(cohort, needs, "pairing sites")?;
    pass.narrow(&Vec::from_iter(runs.iter().map(|run| run.variants[0]..run.variants[run.variants.len() - 1] + 1)));
    let held = 2 * LinkageBins::strip_bytes(&options.edges) * (variants.len() / STRIP + runs.len()) as u64;
    let room = pass.room(held, context);
    let (mut bins, mut runs) = (plan.bins(&room)?.by_strip(), runs.iter().peekable());
    let chosen = |band: Band| {
        let is_chosen = |&(_, row): &(usize, usize)| variants.binary_search(&(band.counts.rows.start + row)).is_ok();
        band.kept().filter(is_chosen).map(|site| plan.picker.pick(&band, site)).collect::<Vec<_>>()
    };
    pass.run_quietly(held + room.resources.free(), context, chosen, |sites| {
        sites.iter().try_for_each(|site| {
            if let Some(run) = runs.next_if(|run| run.variants[0] == site.variant) {
                bins.cut()?;
                bins.pass_over(run.earlier);
            }
            bins.push(site.position, &site.calls)?;
            admit_sites(&room, bins.bytes(), cohort, (site.span, site.position), "take shorter --bins")
        })
    })?;
    bins.strips()
}

pub(in crate::popgen) fn answer(request: &Request, context: &Context) -> Answer {
    request.answer(|Pairs(cohort, options), runs| cohort.open(context, |cohort| pair(cohort, &options, &runs, context)))
}
