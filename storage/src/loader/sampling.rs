//! Which cells make up each batch of an epoch. Nothing here reads counts, or depends on how they are stored.

use std::ops::Range;

use super::classes::{Classes, Draws};
use super::order::{RunOrder, key};
use crate::{Error, Result};

/// The runs in each of the blocks that are dealt to the ranks.
const DEALT_RUNS: usize = 4;

/// The cells that a loader takes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Cells {
    /// All of them.
    #[default]
    All,
    /// A run of them.
    Range(Range<usize>),
    /// These. Without shuffling they come in this order.
    List(Vec<u32>),
}

/// How cells are put into batches.
#[derive(Debug, Clone)]
pub struct Sampling {
    /// The cells in a batch.
    pub batch_size: usize,
    /// The neighbouring cells that are read together, as a run.
    pub chunk_size: usize,
    /// The runs that are mixed together, as a window. A window is rounded up to whole batches.
    pub preload_nchunks: usize,
    /// Whether the order is random.
    pub shuffle: bool,
    /// With the epoch, it decides the order.
    pub seed: u64,
    /// Whether the cells that do not fill a batch on every rank are left out.
    pub drop_last: bool,
    /// The cells to take.
    pub cells: Cells,
    /// The cells in an epoch, over all ranks, if that is not as many as there are.
    pub num_samples: Option<usize>,
    /// Whether each window is drawn on its own, so that a cell may come often or never.
    pub replacement: bool,
    /// Draws by class, which are random and with replacement.
    pub classes: Option<Classes>,
    /// This process's number among those that share each epoch, from 0.
    pub rank: usize,
    /// The number of those processes.
    pub ranks: usize,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            batch_size: 1,
            chunk_size: 512,
            preload_nchunks: 32,
            shuffle: false,
            seed: 0,
            drop_last: false,
            cells: Cells::All,
            num_samples: None,
            replacement: false,
            classes: None,
            rank: 0,
            ranks: 1,
        }
    }
}

/// One pass over a rank's batches, or one worker's part of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pass {
    /// The epoch, which with the seed decides the order.
    pub epoch: u64,
    /// It alone decides which rank has which cells, so every rank must give the same.
    pub deal: u64,
    /// The batches that the rank has already had, from this many workers taking turns.
    pub done: usize,
    /// This worker's number, from 0.
    pub worker: usize,
    /// The workers that share the rank's batches, its threads and its budget.
    pub workers: usize,
}

impl Pass {
    /// A whole epoch.
    pub fn epoch(epoch: u64) -> Self {
        Self { epoch, deal: epoch, done: 0, worker: 0, workers: 1 }
    }
}

/// The cells of the batches that are read together.
pub(super) type Window = Vec<Vec<u32>>;

/// A checked [`Sampling`] of a known number of cells.
pub(super) struct Plan {
    pub sampling: Sampling,
    pub selected: Selected,
    draws: Option<Draws>,
    /// The cells and the batches of this rank in an epoch.
    len: usize,
    pub batches: usize,
    pub window_batches: usize,
}

/// Checked [`Cells`].
pub(super) enum Selected {
    Range(Range<usize>),
    List(Vec<u32>),
}

impl Selected {
    pub fn new(cells: Cells, all: usize) -> Result<Self> {
        let (end, selected) = match cells {
            Cells::All => (all, Self::Range(0..all)),
            Cells::Range(range) => (range.end, Self::Range(range)),
            Cells::List(list) => (list.iter().max().map_or(0, |&last| last as usize + 1), Self::List(list)),
        };
        if end > all {
            return Err(refusal(format!("there is no cell {}: there are {all}, counted from 0", end - 1)));
        }
        if selected.len() == 0 { Err(refusal("it has no cells to load")) } else { Ok(selected) }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::List(list) => list.len(),
        }
    }

    pub fn cell(&self, at: usize) -> u32 {
        match self {
            Self::Range(range) => (range.start + at) as u32,
            Self::List(list) => list[at],
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        (0..self.len()).map(|at| self.cell(at))
    }
}

pub(super) fn refusal(problem: impl std::fmt::Display) -> Error {
    Error::invalid("the loader", problem)
}

impl Plan {
    pub fn new(mut sampling: Sampling, cells: usize) -> Result<Self> {
        let Sampling { batch_size, chunk_size, preload_nchunks, num_samples, rank, ranks, .. } = sampling;
        let sizes = [("batch_size", batch_size), ("chunk_size", chunk_size), ("preload_nchunks", preload_nchunks)];
        if let Some((name, size)) = sizes.into_iter().find(|(_, size)| !(1..=u32::MAX as usize).contains(size)) {
            return Err(refusal(format!("{name} is {size}: give a number from 1 to {}", u32::MAX)));
        }
        if rank >= ranks {
            return Err(refusal(format!("there is no rank {rank} among {ranks}, counted from 0")));
        }
        let mut selected = Selected::new(std::mem::take(&mut sampling.cells), cells)?;
        let classes = sampling.classes.take();
        sampling.shuffle |= sampling.replacement || classes.is_some();
        if let (Selected::List(list), true) = (&mut selected, sampling.shuffle) {
            list.sort_unstable();
        }
        let draws = match classes {
            Some(classes) => Some(Draws::by_class(classes, &selected, cells)?),
            None => sampling.replacement.then(Draws::from_all),
        };
        let total = num_samples.unwrap_or(selected.len());
        let fewest = if draws.is_some() { total } else { total.min(selected.len()) };
        if fewest < ranks {
            return Err(refusal(format!("an epoch has {fewest} cells, and needs one for each of {ranks} ranks")));
        }
        let batches = match sampling.drop_last {
            true => total / ranks / batch_size,
            false => total.div_ceil(ranks).div_ceil(batch_size).min(total / ranks),
        };
        let len = if sampling.drop_last { batches * batch_size } else { share(total, rank, ranks).len() };
        let window_batches = (chunk_size * preload_nchunks).div_ceil(batch_size).min(batches.max(1));
        Ok(Self { sampling, selected, draws, len, batches, window_batches })
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        let listed = if let Selected::List(list) = &self.selected { list.len() } else { 0 };
        4 * listed as u64 + self.draws.as_ref().map_or(0, Draws::bytes)
    }

    /// The most cells in a window.
    pub fn window_cells(&self) -> usize {
        self.len.min(self.window_batches * self.sampling.batch_size + 1)
    }

    /// The most cells in a batch.
    pub fn batch_cells(&self) -> usize {
        self.len.min(self.sampling.batch_size + 1)
    }

    /// The rank's cells before a batch. Batches are full for as long as each later one can still have a cell.
    fn cells_before(&self, batch: usize) -> usize {
        match self.batches - batch {
            0 => self.len,
            later => (batch * self.sampling.batch_size).min(self.len - later),
        }
    }

    /// The windows of a pass. Workers take them in turn, so the batches are the same for any number of workers.
    pub fn windows(&self, pass: Pass) -> Result<impl Iterator<Item = Window> + Send> {
        let Pass { done, worker, workers, .. } = pass;
        if worker >= workers {
            return Err(refusal(format!("there is no worker {worker} among {workers}, counted from 0")));
        }
        if done > self.batches {
            return Err(refusal(format!("it cannot resume after {done} batches, as an epoch has {}", self.batches)));
        }
        let (each, cycle) = (self.window_batches, self.window_batches * workers);
        let owned = |worker: usize| {
            self.batches / cycle * each + (self.batches % cycle).saturating_sub(worker * each).min(each)
        };
        // Replays the turns of the last cycle, in which workers run out. The one whose turn is next becomes the first.
        let (mut had, mut next) = (vec![done / cycle * each; workers], 0);
        for _ in 0..done % cycle {
            while had[next] == owned(next) {
                next = (next + 1) % workers;
            }
            had[next] += 1;
            next = (next + 1) % workers;
        }
        let role = (next + worker) % workers;
        let (first, mut skipped) = (role + had[role] / each * workers, had[role] % each);
        let windows = (first..self.batches.div_ceil(each)).step_by(workers);
        Ok(windows
            .map(move |number| self.window(number, pass).split_off(std::mem::take(&mut skipped)))
            .filter(|window| !window.is_empty()))
    }

    fn window(&self, number: usize, pass: Pass) -> Window {
        let Sampling { chunk_size, batch_size, shuffle, seed, rank, ranks, .. } = self.sampling;
        let batches = number * self.window_batches..self.batches.min((number + 1) * self.window_batches);
        let sizes = batches.clone().map(|batch| self.cells_before(batch + 1) - self.cells_before(batch));
        let seed = key([seed, pass.epoch, rank as u64]);
        let mut random = fastrand::Rng::with_seed(key([seed, number as u64, 0]));
        let (places, own) =
            (self.cells_before(batches.start)..self.cells_before(batches.end), share(self.selected.len(), rank, ranks));
        let cells: Vec<u32> = match &self.draws {
            Some(draws) => draws.window(&self.selected, sizes.clone(), chunk_size, &mut random),
            None if shuffle => {
                let order =
                    RunOrder { len: own.len(), run: chunk_size, window: self.window_batches * batch_size, seed };
                let mut items = order.items(places);
                random.shuffle(&mut items);
                items.into_iter().map(|item| self.selected.cell(self.dealt(item, pass.deal))).collect()
            }
            None => places.map(|place| self.selected.cell(own.start + place % own.len())).collect(),
        };
        let mut rest = &cells[..];
        sizes.map(|size| rest.split_off(..size).expect("the sizes add up").to_vec()).collect()
    }

    /// The place among the selected cells of this rank's `item`. Blocks are dealt round, and the rest is divided.
    fn dealt(&self, item: usize, deal: u64) -> usize {
        let Sampling { chunk_size, rank, ranks, .. } = self.sampling;
        if ranks == 1 {
            return item;
        }
        let (all, block) = (self.selected.len(), DEALT_RUNS * chunk_size);
        let (rounds, round) = (all / block / ranks, item / block);
        let place = match round < rounds {
            true => {
                (round * ranks + (rank + key([deal, round as u64]) as usize % ranks) % ranks) * block + item % block
            }
            false => {
                let dealt = rounds * ranks * block;
                dealt + share(all - dealt, rank, ranks).start + item - rounds * block
            }
        };
        (place + key([deal]) as usize % all) % all
    }
}

/// One of `ranks` parts of `0..len`, of which the first may be longer by one.
fn share(len: usize, rank: usize, ranks: usize) -> Range<usize> {
    let before = |rank: usize| len / ranks * rank + rank.min(len % ranks);
    before(rank)..before(rank + 1)
}
