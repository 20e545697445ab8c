//! How many threads an epoch has, and how far they read ahead, within the budget.

use cytearc_layout::OverBudget;

use super::pool::Pool;
use super::{Loader, Pass};
use crate::Result;
use crate::io::Recycling;

/// The tasks whose reads each thread starts ahead, from a server and from a disk, and then in less and less memory.
const AHEAD: [usize; 4] = [32, 4, 1, 0];
/// About what a window holds for each cell and for each batch, besides the counts.
const CELL_BYTES: usize = 96;
const BATCH_BYTES: usize = 768;

#[derive(Clone, Copy)]
pub(super) struct Team {
    pub threads: usize,
    pub ahead: usize,
}

/// The most entries in a window and in a batch.
#[derive(Clone, Copy, Default)]
struct Entries {
    window: usize,
    batch: usize,
}

impl Team {
    /// The largest team that fits, or a refusal before anything is read.
    pub fn fit(loader: &Loader, pass: Pass) -> Result<Self> {
        let Loader { plan, source, resources, .. } = loader;
        let windows = plan.windows(pass)?;
        let held = resources.held + source.bytes() + plan.bytes() + loader.obs_bytes();
        let needed = |team: Self, entries| {
            let [decoding, waiting] = source.task_sizes().0;
            let own = team.threads as u64 * (Recycling::BYTES as u64 + decoding + (1 + team.ahead as u64) * waiting);
            (held + own + team.batch_bytes(loader, entries) as u64).saturating_mul(pass.workers as u64)
        };
        let (threads, aheads) = ((resources.threads / pass.workers).max(1), &AHEAD[usize::from(!source.is_remote())..]);

        // Most budgets hold windows of nothing but the longest rows. Otherwise this pass's own are measured.
        let mut entries = Entries {
            window: plan.window_cells() * source.longest_row(),
            batch: plan.batch_cells() * source.longest_row(),
        };
        let is_endless = plan.batches * plan.sampling.batch_size > (4 * source.shape()[0]).max(1 << 24);
        if needed(Self { threads, ahead: aheads[0] }, entries) > resources.memory && !is_endless {
            entries = windows.fold(Entries::default(), |most, cells| {
                let sizes = cells.iter().map(|cells| cells.iter().map(|&cell| source.entries(cell)).sum::<usize>());
                Entries { window: most.window.max(sizes.clone().sum()), batch: sizes.fold(most.batch, usize::max) }
            });
        }
        let mut teams =
            (1..=threads).rev().flat_map(|threads| aheads.iter().map(move |&ahead| Self { threads, ahead }));
        let team = teams.find(|&team| needed(team, entries) <= resources.memory).ok_or_else(|| {
            let cells = plan.window_cells().min(plan.window_batches * plan.sampling.batch_size);
            let workers =
                if pass.workers > 1 { format!(" in each of {} workers", pass.workers) } else { String::new() };
            OverBudget {
                step: format!("loading windows of {cells} cells and {} entries{workers}", entries.window),
                needed: needed(Self { threads: 1, ahead: 0 }, entries),
                limit: resources.memory,
                remedy: Some("lower preload_nchunks, chunk_size or batch_size".into()),
            }
        })?;
        loader.pool.set_limit(team.batch_bytes(loader, entries));
        Ok(team)
    }

    /// The most memory in batches at one time.
    fn batch_bytes(self, loader: &Loader, entries: Entries) -> usize {
        let Loader { plan, source, .. } = loader;
        let size = |dense: bool| loader.data_type.size() + if dense { 0 } else { 4 };
        let room = |entries: usize| Pool::room(entries * size(source.is_dense()));
        let window = room(entries.window) + plan.window_cells() * CELL_BYTES + plan.window_batches * BATCH_BYTES;
        // One window is in use and one is being filled or waits, while the other threads start on a third.
        let windows = plan.batches.div_ceil(plan.window_batches).min(if self.threads == 1 { 2 } else { 3 });
        // Finished tasks wait their turn, and each may be a whole small window.
        let small_windows = 3 * (self.threads - 1) * window.min(room(2 * source.task_sizes().1));
        // The caller still has one batch when it is given the next, while a third is being converted.
        let converted = Pool::room(plan.batch_cells() * source.shape()[1] * size(loader.dense));
        let converted = if loader.dense == source.is_dense() { 0 } else { plan.batches.min(3) * converted };
        windows * window + small_windows + room(entries.batch) + converted
    }
}
