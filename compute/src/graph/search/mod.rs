//! Nearest neighbours by k-means cells and blocked distance products.
//!
//! A point first meets the cells nearest to its own. That gives it a radius, and it then meets each cell whose
//! centre is, in squared distance, less than `reach` such squared radii further off than its own. The index
//! sets `reach` from the exact neighbours of a sample, so that the recall holds whatever the shape of the data.

mod build;
mod scan;
mod shortlist;

use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

use self::scan::Scanner;
use super::points::{Line, WIDTH, exact_square};
use super::team::Team;
use super::{Checked, Neighbours, Points, require};
use crate::gpu::Proposer;

/// Up to this many points, every pair is compared.
const EXACT_UP_TO: usize = 16_384;
/// The most points that search together.
pub(crate) const GROUP: usize = 256;
/// Candidates beyond k, so that rounding in their scores does not decide which are the nearest.
const SPARE: usize = 2;

/// The parameters of the search.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// The neighbours of each point, without itself. There are fewer if the points do not suffice.
    pub k: usize,
    /// The share of the true neighbours to aim for. With 1, or up to 16,384 points, the search is exact.
    pub recall: f64,
    /// Seeds the cells and the sample.
    pub seed: u64,
}

impl Default for Search {
    fn default() -> Self {
        Self { k: 11, recall: 0.995, seed: 4466 }
    }
}

impl Search {
    /// Names a parameter that cannot be used.
    pub fn check(&self) -> Checked {
        require(self.k >= 1, "k", self.k, "1 or more")?;
        require((0.5..=1.0).contains(&self.recall), "recall", self.recall, "from 0.5 to 1")
    }

    /// The memory of an index and its [`neighbours`](Index::neighbours).
    pub fn bytes(&self, len: usize, dims: usize) -> u64 {
        self.streaming_bytes(len, dims) + (8 * len * self.k.min(len)) as u64
    }

    /// The memory of an index and its [`count_among`](Index::count_among).
    pub fn streaming_bytes(&self, len: usize, dims: usize) -> u64 {
        build::bytes(len, dims, self.k.min(len)) + worker_bytes(len, dims, self.k.min(len))
    }
}

fn worker_bytes(len: usize, dims: usize, k: usize) -> u64 {
    (GROUP.min(len + WIDTH) * (12 * dims + 56 * k + 1200) + (4 * dims + 64) * build::most_cells(len) + (1 << 16)) as u64
}

/// Some points around a centre.
#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Cell {
    /// The first of its slots, which starts a panel.
    pub first: u32,
    pub len: u32,
}

/// Points of one cell that search together.
#[derive(Debug, Clone)]
pub(crate) struct Group {
    pub home: usize,
    pub slots: std::ops::Range<usize>,
}

/// The order in which a group meets the cells. Each of its points meets the first `certain`.
#[derive(Default)]
pub(crate) struct Route {
    pub cells: Vec<u32>,
    /// The squared distances of their centres from the first.
    pub squares: Vec<f32>,
    pub certain: usize,
}

/// Points sorted into cells, ready to find their own neighbours.
pub struct Index<'a> {
    pub(crate) points: Points<'a>,
    k: usize,
    pub(crate) reach: f32,
    pub(crate) cells: Vec<Cell>,
    /// The centre of each cell, as rows and as panels.
    pub(crate) centres: Vec<f32>,
    centre_panels: Vec<Line>,
    /// Panels of the points' offsets from their centres, each behind a line of their squared lengths.
    /// Small offsets keep the products accurate. An unused slot has an infinite length.
    pub(crate) panels: Vec<Line>,
    /// The point in each slot.
    pub(crate) ids: Vec<u32>,
}

impl Index<'_> {
    /// The neighbours that each point has.
    pub fn k(&self) -> usize {
        self.k
    }

    /// Each point's neighbours, ranked by their distances in double precision and then by number.
    pub fn neighbours(&self, context: &Context) -> Result<Neighbours> {
        let (len, k) = (self.points.len(), self.k);
        let (team, ref context) = self.team((8 * len * k) as u64, context)?;
        let (mut indices, mut distances) = (vec![0; len * k], vec![0.0; len * k]);
        let keep = len.min(k + 1 + SPARE);
        let rank = |ids: &[u32], slots: &[u32]| {
            let (mut ranked, mut row) = (Vec::with_capacity(ids.len() * k), Vec::with_capacity(keep));
            let found: Vec<u32> = slots.iter().map(|&slot| self.ids[slot as usize]).collect();
            let mut candidates = found.iter().zip(self.points.pick(&found));
            for (id, own) in ids.iter().zip(self.points.pick(ids)) {
                let others = candidates.by_ref().take(keep).filter(|&(other, _)| other != id);
                row.clear();
                row.extend(others.map(|(&other, point)| (exact_square(own, point).to_bits(), other)));
                row.sort_unstable();
                ranked.extend(row[..k].iter().map(|&(square, other)| (other, f64::from_bits(square).sqrt() as f32)));
            }
            ranked
        };
        self.search(keep, team, context, rank, |ids, ranked| {
            for (&id, row) in ids.iter().zip(ranked.chunks(k)) {
                for (at, &found) in (id as usize * k..).zip(row) {
                    (indices[at], distances[at]) = found;
                }
            }
        })?;
        Ok(Neighbours { k, indices, distances })
    }

    /// For each point, how many of its neighbours are numbered `first` or higher. The neighbours are not kept,
    /// and single precision decides which is the last.
    pub fn count_among(&self, first: usize, context: &Context) -> Result<Vec<u32>> {
        let (team, ref context) = self.team(4 * self.points.len() as u64, context)?;
        let mut counts = vec![0; self.points.len()];
        let count = |(&id, slots): (&u32, &[u32])| {
            let (mut among, mut has_itself, mut highest) = (0, false, 0);
            for other in slots.iter().map(|&slot| self.ids[slot as usize]) {
                among += u32::from(other as usize >= first);
                (has_itself, highest) = (has_itself | (other == id), highest.max(other));
            }
            // Among more than k equal points, one may not find itself.
            among - u32::from(if has_itself { id } else { highest } as usize >= first)
        };
        self.search(
            self.k + 1,
            team,
            context,
            |ids, slots| ids.iter().zip(slots.chunks(self.k + 1)).map(count).collect(),
            |ids, found: Vec<u32>| ids.iter().zip(found).for_each(|(&id, count)| counts[id as usize] = count),
        )?;
        Ok(counts)
    }

    fn held(&self) -> u64 {
        (size_of::<Line>() * (self.panels.len() + self.centre_panels.len()) + 4 * (self.ids.len() + self.centres.len()))
            as u64
    }

    /// The team of a search, and the context of what runs beside it.
    fn team(&self, result: u64, context: &Context) -> Result<(Team, Context)> {
        let (len, dims) = (self.points.len(), self.points.dims());
        let each = worker_bytes(len, dims, self.k);
        let team = Team::new(context, self.held() + result + each, each, || build::step(len, dims, self.k))?;
        Ok((team, context.holding(self.held() + result + each * team.threads as u64)))
    }

    /// Gives `finish` each group's points with the slots of the `keep` best for each, and `merge` what it makes of them.
    fn search<O: Send>(
        &self,
        keep: usize,
        team: Team,
        context: &Context,
        finish: impl Fn(&[u32], &[u32]) -> O + Sync,
        mut merge: impl FnMut(&[u32], O) + Send,
    ) -> Result<()> {
        context.progress.begin("finding neighbours", self.points.len() as u64);
        let finish = |group: &Group, slots: &[u32]| {
            let ids = &self.ids[group.slots.clone()];
            (ids, finish(ids, slots))
        };
        let merge = |(ids, output): (&[u32], O)| {
            context.progress.advance(ids.len() as u64);
            merge(ids, output);
        };
        match Proposer::choose(self, keep, team, context)? {
            Some(gpu) => gpu.run(team, finish, merge)?,
            None => self.propose(keep, team, finish, merge),
        }
        Ok(())
    }

    pub(crate) fn propose<O: Send>(
        &self,
        keep: usize,
        team: Team,
        finish: impl Fn(&Group, &[u32]) -> O + Sync,
        merge: impl FnMut(O) + Send,
    ) {
        let work = |scanner: &mut Scanner, group: Group| {
            scanner.search(self, &self.ids[group.slots.clone()], &self.route(group.home, team), keep, self.reach, team);
            finish(&group, &scanner.found())
        };
        team.map(self.groups(), work, merge);
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = Group> + Send {
        self.cells.iter().enumerate().flat_map(|(home, cell)| {
            let (first, len) = (cell.first as usize, cell.len as usize);
            let step = len.div_ceil(len.div_ceil(GROUP)).next_multiple_of(WIDTH);
            super::team::spans(len, step).map(move |span| Group { home, slots: first + span.start..first + span.end })
        })
    }

    #[inline(always)]
    fn panels_of(&self, cell: u32) -> &[Line] {
        let (Cell { first, len }, lines) = (self.cells[cell as usize], self.points.dims() + 1);
        &self.panels[first as usize / WIDTH * lines..][..(len as usize).div_ceil(WIDTH) * lines]
    }

    #[inline(always)]
    fn centre(&self, cell: u32) -> &[f32] {
        Points::derived(&self.centres, self.points.dims()).row(cell as usize)
    }
}
