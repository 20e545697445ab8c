//! The neighbour search. The card proposes each point's candidates, and the host ranks them.

use std::sync::OnceLock;
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use cytearc_storage::{Context, Device, Result};
use fastrand::Rng;

use super::buffers::{Buffer, Buffers};
use super::plan::{check_once, decide, is_too_small};
use super::{Gpu, Program, Timing, failure, program};
use crate::graph::search::{GROUP, Group};
use crate::graph::team::Team;
use crate::graph::{Index, Points, Search};

const NEAREST: Program = program!("nearest");
/// The most groups in a launch: several for each multiprocessor of a large card.
const BATCH: usize = 1024;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tables {
    panels: u64,
    centres: u64,
    cells: u64,
    scores: u64,
    cell_count: u32,
    dims: u32,
    keep: u32,
    reach: f32,
}

/// An index on the card, with room for a batch of groups.
pub(crate) struct Proposer<'a> {
    index: &'a Index<'a>,
    keep: usize,
    batch: usize,
    buffers: Buffers,
    tables: Buffer,
    groups: Buffer,
    slots: Buffer,
}

fn group_words(index: &Index) -> usize {
    2 + index.cells.len() + GROUP * index.points.dims()
}

impl<'a> Proposer<'a> {
    /// One that keeps `keep` candidates, or `None` if the search is to run on the CPU.
    /// `context` holds what the search would on the CPU.
    pub fn choose(index: &'a Index, keep: usize, team: Team, context: &Context) -> Result<Option<Self>> {
        let against = || is_too_small(index.points.len() as u64, "CYTEARC_GPU_POINTS_FROM");
        decide("finding neighbours", context, against, || {
            static PASSED: OnceLock<()> = OnceLock::new();
            check_once(&PASSED, || check(0, team, context))?;
            Self::new(index, keep, BATCH, context)
        })
    }

    fn new(index: &'a Index, keep: usize, most: usize, context: &Context) -> Result<Self> {
        let (gpu, input, output) = (Gpu::get()?, 4 * group_words(index), 4 * GROUP * keep);
        context
            .resources
            .admit((Buffers::PINNED + input + output) as u64, || "finding neighbours on the GPU".into())?;
        let arrays: [&[u8]; 3] = [
            bytemuck::cast_slice(&index.panels),
            bytemuck::cast_slice(&index.centres),
            bytemuck::cast_slice(&index.cells),
        ];
        let on_host = (context.resources.free() as usize - Buffers::PINNED) / (input + output);
        let on_card = Buffers::room(gpu)?.saturating_sub(arrays[0].len() + arrays[1].len()) / (input + 2 * output);
        let batch = most.min(index.groups().count()).min(on_host).min(on_card).max(1);
        let [a, b, c] = arrays.map(<[u8]>::len);
        let (mut buffers, [panels, centres, cells, tables, groups, scores, slots]) =
            Buffers::new(gpu, [a, b, c, size_of::<Tables>(), batch * input, batch * output, batch * output])?;
        [&panels, &centres, &cells].into_iter().zip(arrays).try_for_each(|(to, bytes)| buffers.write(to, bytes))?;
        let [panels, centres, cells, scores] = [panels, centres, cells, scores].map(|buffer| buffers.address(&buffer));
        let (cell_count, dims, reach) = (index.cells.len() as u32, index.points.dims() as u32, index.reach);
        buffers
            .write(&tables, &[Tables { panels, centres, cells, scores, cell_count, dims, keep: keep as u32, reach }])?;
        log::debug!("finding neighbours on the GPU, in batches of {batch} groups");
        Ok(Self { index, keep, batch, buffers, tables, groups, slots })
    }

    /// Gives `finish` each group with its candidates, point by point, and `merge` what it makes of them.
    pub fn run<O: Send>(
        mut self,
        team: Team,
        finish: impl Fn(&Group, &[u32]) -> O + Sync,
        mut merge: impl FnMut(O) + Send,
    ) -> Result<()> {
        let (index, keep, words) = (self.index, self.keep, group_words(self.index));
        let (mut input, mut output) = (vec![0u32; self.batch * words], vec![0u32; self.batch * GROUP * keep]);
        for batch in index.groups().collect::<Vec<_>>().chunks(self.batch) {
            let (input, output) = (&mut input[..batch.len() * words], &mut output[..batch.len() * GROUP * keep]);
            team.each(batch.iter().zip(input.chunks_mut(words)), |(), (group, words)| {
                let route = index.route(group.home, team);
                let (header, axes) = words.split_at_mut(2 + route.cells.len());
                (header[0], header[1]) = (group.slots.len() as u32, route.certain as u32);
                header[2..].copy_from_slice(&route.cells);
                for (thread, point) in index.points.pick(&index.ids[group.slots.clone()]).enumerate() {
                    axes[thread..]
                        .iter_mut()
                        .step_by(GROUP)
                        .zip(point)
                        .for_each(|(word, value)| *word = value.to_bits());
                }
            });
            self.buffers.write(&self.groups, input)?;
            let [tables, groups, slots] = [&self.tables, &self.groups, &self.slots].map(|at| self.buffers.address(at));
            self.buffers.launch(NEAREST, batch.len(), [tables, groups, slots, words as u64])?;
            self.buffers.read(&self.slots, output)?;

            let mut sound = true;
            let work = |(): &mut (), (group, ranks): (&Group, &[u32])| {
                let of = |thread: usize| ranks[thread..].iter().step_by(GROUP).copied();
                let slots: Vec<u32> = (0..group.slots.len()).flat_map(of).collect();
                let filled = |&slot: &u32| index.ids.get(slot as usize).is_some_and(|&id| id != u32::MAX);
                slots.iter().all(filled).then(|| finish(group, &slots))
            };
            team.map(batch.iter().zip(output.chunks(GROUP * keep)), work, |done| {
                sound &= done.map(&mut merge).is_some()
            });
            if !sound {
                return Err(wrong(index));
            }
        }
        Ok(())
    }
}

fn wrong(index: &Index) -> cytearc_storage::Error {
    let input = format!("{} points in {} dimensions", index.points.len(), index.points.dims());
    failure(format!("nearest gave a wrong answer for {input}: please report this, with the output of `cytearc doctor`"))
}

/// Clumps of points. With `grid` they are rounded, so that they tie and repeat.
fn example(len: usize, dims: usize, grid: bool, random: &mut Rng) -> Vec<f32> {
    let centres: Vec<f32> = (0..20 * dims).map(|_| 4.0 * random.f32()).collect();
    let values = centres.iter().cycle().take(len * dims).map(|centre| centre + 3.0 * (random.f32() + random.f32()));
    values.map(|value| if grid { value.round() } else { value }).collect()
}

/// The inputs of [`check`] that differ in kind.
pub(super) const SEEDS: u64 = 6;

/// Fails unless both devices propose the same candidates for a small example.
pub(super) fn check(seed: u64, team: Team, context: &Context) -> Result<()> {
    let (len, dims, k, reach) = [
        (1400, 5, 11, 0.1),
        (3, 1, 2, 0.0),
        (1600, 2, 30, 1.0),
        (300, 70, 5, f32::INFINITY),
        (1500, 21, 90, 0.2),
        (1200, 1, 1, 0.0),
    ][(seed % SEEDS) as usize];
    let values = example(len, dims, dims <= 2, &mut Rng::with_seed(seed));
    let centres = Points::new(&values[..dims * len.div_ceil(if dims == 2 { 400 } else { 40 })], dims)?;
    let mut index = Index::around(Points::new(&values, dims)?, k, centres, team);
    index.reach = reach;
    let sorted = |_: &Group, slots: &[u32]| {
        let mut slots = slots.to_vec();
        slots.chunks_mut(k + 1).for_each(<[u32]>::sort_unstable);
        slots
    };
    let (mut on_gpu, mut on_cpu) = (Vec::new(), Vec::new());
    Proposer::new(&index, k + 1, 16, context)?.run(team, sorted, |slots| on_gpu.push(slots))?;
    index.propose(k + 1, team, sorted, |slots| on_cpu.push(slots));
    if on_gpu == on_cpu { Ok(()) } else { Err(wrong(&index)) }
}

/// Times the search among `len` points of 21 dimensions on both devices, and fails on any difference.
pub(super) fn time(len: usize, context: &Context) -> Result<Timing> {
    let values = example(len.max(2), 21, false, &mut Rng::with_seed(0));
    let context = context.holding((values.len() * 4 + len * 176) as u64);
    let index = Index::build(Points::new(&values, 21)?, &Search::default(), &context)?;
    let timed = |device| {
        let start = Instant::now();
        index.neighbours(&Context { device, ..context.clone() }).map(|found| (found, start.elapsed().as_secs_f64()))
    };
    // The first run loads the card's code.
    timed(Device::Gpu)?;
    let ((on_gpu, gpu_seconds), (on_cpu, cpu_seconds)) = (timed(Device::Gpu)?, timed(Device::Cpu)?);
    let codecs = format!("none: {} points", index.points.len());
    let timing = Timing { kernel: NEAREST.name, codecs, elements: values.len() as u64, cpu_seconds, gpu_seconds };
    if on_gpu == on_cpu { Ok(timing) } else { Err(wrong(&index)) }
}
