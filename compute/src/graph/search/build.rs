//! Sorting points into cells, and measuring how far a search must reach.

use cytearc_storage::{Context, Error, Result};
use fearless_simd::dispatch;

use super::scan::Scanner;
use super::{Cell, EXACT_UP_TO, GROUP, Index, Route, SPARE, Search, worker_bytes};
use crate::graph::kmeans::Means;
use crate::graph::labels::Groups;
use crate::graph::points::{Line, WIDTH, exact_square, pack, squares};
use crate::graph::team::{Team, random, sample};
use crate::graph::{Points, invalid};

/// The cells are fitted to this many points for each, in this many rounds.
const TRAINING: usize = 24;
const ROUNDS: usize = 4;
/// A cell is cut up if it has more than this many times its share, as equal points do.
const OVERSIZE: usize = 8;
/// The least reach, for rare kinds of points that the sample misses.
const LEAST_REACH: f32 = 0.1;

fn planned_cells(len: usize) -> usize {
    (2 * len.isqrt()).min(len / 128).max(1)
}

/// The points whose exact neighbours set the reach. With more neighbours, fewer tell as much.
fn probes(k: usize) -> usize {
    (16_896 / k.max(1)).clamp(576, 4096)
}

pub(super) fn most_cells(len: usize) -> usize {
    planned_cells(len) + planned_cells(len) / OVERSIZE + 1
}

pub(super) fn bytes(len: usize, dims: usize, k: usize) -> u64 {
    let cells = most_cells(len);
    let probing = if len > EXACT_UP_TO { 8 * probes(k) * k } else { 0 };
    ((len + WIDTH * cells) * (4 * dims + 8) + 12 * len + (cells + WIDTH) * (12 * dims + 32) + probing) as u64
}

pub(super) fn step(len: usize, dims: usize, k: usize) -> String {
    format!("finding {k} neighbours for each of {len} points in {dims} dimensions")
}

/// Each point's nearest centre. Points are first sorted by a few landmarks, and each then meets only the centres
/// that the triangle inequality leaves in question.
fn assign(points: Points, centres: Points, team: Team) -> Vec<u32> {
    let dims = points.dims();
    let landmarks = centres.gather(&(0..centres.len() as u32).step_by(16).collect::<Vec<_>>());
    let landmarks = Points::derived(&landmarks, dims);
    let (mut labels, squares) = points.nearest(landmarks, team);
    let mut groups = Groups::new(&labels, landmarks.len());
    let mut rest = &mut groups.members[..];
    let items = groups.starts.windows(2).map(|ends| rest.split_off_mut(..(ends[1] - ends[0]) as usize));
    team.each(items.flatten(), |(), members| members.sort_unstable_by_key(|&at| (squares[at as usize].to_bits(), at)));

    let items = (0..landmarks.len()).flat_map(|at| groups.of(at).chunks(2 * GROUP).map(move |members| (at, members)));
    let work = |(): &mut (), (landmark, members): (usize, &[u32])| {
        let horizon = 4.01 * f64::from(squares[members[members.len() - 1] as usize]);
        let is_near = |&centre: &u32| exact_square(centres.row(centre as usize), landmarks.row(landmark)) <= horizon;
        let near: Vec<u32> = (0..centres.len() as u32).filter(is_near).collect();
        let (own, theirs) = (points.gather(members), centres.gather(&near));
        let found = Points::derived(&own, dims).nearest(Points::derived(&theirs, dims), Team { threads: 1, ..team }).0;
        members.iter().zip(found).map(|(&member, at)| (member, near[at as usize])).collect::<Vec<_>>()
    };
    team.map(items, work, |found| found.into_iter().for_each(|(member, centre)| labels[member as usize] = centre));
    labels
}

impl<'a> Index<'a> {
    /// Indexes two or more points.
    pub fn build(points: Points<'a>, search: &Search, context: &Context) -> Result<Self> {
        search.check().map_err(invalid("neighbours"))?;
        let (len, dims, k) = (points.len(), points.dims(), search.k.min(points.len() - 1));
        if len < 2 {
            return Err(Error::invalid("neighbours", "one cell has none: select two or more"));
        }
        let team =
            Team::new(context, search.streaming_bytes(len, dims), worker_bytes(len, dims, k), || step(len, dims, k))?;
        context.progress.begin("indexing", 3);
        let (count, mut random) = (planned_cells(len), random(search.seed, 0));
        let mut centres = points.gather(&sample(len, count, &mut random));
        for _ in 0..ROUNDS {
            let mut means = Means::new(centres, dims);
            means.update(Points::derived(&points.gather(&sample(len, TRAINING * count, &mut random)), dims), team);
            centres = means.values;
        }
        context.progress.advance(1);
        let mut index = Self::around(points, k, Points::derived(&centres, dims), team);
        context.progress.advance(1);
        if len > EXACT_UP_TO && search.recall < 1.0 {
            index.reach =
                index.needed_reach(&sample(len, probes(k), &mut random), search.recall, team).max(LEAST_REACH);
        }
        log::debug!("{}: {} cells, reach {}", step(len, dims, k), index.cells.len(), index.reach);
        Ok(index)
    }

    /// An exact index with each point in the cell of its nearest centre.
    pub(crate) fn around(points: Points<'a>, k: usize, centres: Points, team: Team) -> Self {
        let (dims, groups) = (points.dims(), Groups::new(&assign(points, centres, team), centres.len()));
        let (most, mut pieces, mut kept) = (OVERSIZE * points.len().div_ceil(centres.len()), Vec::new(), Vec::new());
        for centre in 0..centres.len() {
            for members in groups.of(centre).chunks(most) {
                pieces.push(members);
                kept.push(centre as u32);
            }
        }
        let slots = pieces.iter().map(|members| members.len().next_multiple_of(WIDTH)).sum::<usize>();
        let (mut cells, mut ids) = (Vec::with_capacity(pieces.len()), Vec::with_capacity(slots));
        for members in &pieces {
            cells.push(Cell { first: ids.len() as u32, len: members.len() as u32 });
            ids.extend_from_slice(members);
            ids.resize(ids.len().next_multiple_of(WIDTH), u32::MAX);
        }
        let mut panels: Vec<Line> = bytemuck::zeroed_vec(slots / WIDTH * (dims + 1));
        let mut rest = &mut panels[..];
        let items = pieces.iter().zip(centres.pick(&kept)).map(|(members, centre)| {
            (members, centre, rest.split_off_mut(..members.len().div_ceil(WIDTH) * (dims + 1)).unwrap_or_default())
        });
        team.each(items, |(), (members, centre, panels)| {
            for (members, panel) in members.chunks(WIDTH).zip(panels.chunks_mut(dims + 1)) {
                panel[0] = Line([f32::INFINITY; WIDTH]);
                for (lane, row) in points.pick(members).enumerate() {
                    panel[0].0[lane] = exact_square(row, centre) as f32;
                    (0..dims).for_each(|axis| panel[axis + 1].0[lane] = row[axis] - centre[axis]);
                }
            }
        });
        let mut centre_panels = Vec::new();
        pack(centres.pick(&kept), dims, &mut centre_panels);
        Self { points, k, reach: f32::INFINITY, cells, centres: centres.gather(&kept), centre_panels, panels, ids }
    }

    /// The cells by their distance from `home`, which comes first.
    pub(crate) fn route(&self, home: usize, team: Team) -> Route {
        let (centre, mut keys) = (self.centre(home as u32), Vec::with_capacity(self.cells.len() + WIDTH));
        dispatch!(team.level, simd => {
            for panel in self.centre_panels.chunks_exact(centre.len()) {
                for square in squares(simd, panel, [centre])[0].0 {
                    keys.push((u64::from(square.to_bits()) + 1) << 32 | keys.len() as u64);
                }
            }
        });
        keys.truncate(self.cells.len());
        keys[home] = home as u64;
        keys.sort_unstable();
        let squares = keys.iter().map(|key| f32::from_bits(((key >> 32) as u32).saturating_sub(1))).collect();
        let cells: Vec<u32> = keys.into_iter().map(|key| key as u32).collect();
        let mut met = 0;
        let enough = cells.iter().position(|&cell| {
            met += self.cells[cell as usize].len as usize;
            met >= (4 * (self.k + 1 + SPARE)).max(1024)
        });
        Route { certain: enough.map_or(cells.len(), |last| last + 1), cells, squares }
    }

    /// The reach at which `probes` find a share `recall` of their true neighbours.
    fn needed_reach(&self, probes: &[u32], recall: f64, team: Team) -> f32 {
        let mut homes = vec![0; probes.len()];
        for (cell, Cell { first, len }) in self.cells.iter().enumerate() {
            for id in &self.ids[*first as usize..][..*len as usize] {
                if let Ok(probe) = probes.binary_search(id) {
                    homes[probe] = cell;
                }
            }
        }
        let (keep, mut needed) = (self.k + 1, Vec::with_capacity(probes.len() * (self.k + 1)));
        let everywhere = self.route(0, team);
        let work = |scanner: &mut Scanner, (probes, homes): (&[u32], &[usize])| {
            scanner.search(self, probes, &everywhere, keep, f32::INFINITY, team);
            let mut needed = Vec::new();
            for ((&probe, &home), truth) in probes.iter().zip(homes).zip(scanner.found().chunks(keep)) {
                let mut route = self.route(home, team);
                route.cells.truncate(route.certain);
                route.squares.truncate(route.certain);
                scanner.search(self, &[probe], &route, keep, 0.0, team);
                let square = |cell: u32| exact_square(self.points.row(probe as usize), self.centre(cell));
                let (radius, own) = (f64::from(scanner.radius(0)), square(home as u32));
                for &slot in truth {
                    let cell = self.cells.partition_point(|cell| cell.first <= slot) as u32 - 1;
                    // Within a radius of 0, any of the equal points will do.
                    if radius > 0.0 && !route.cells.contains(&cell) {
                        needed.push(((square(cell) - own) / radius) as f32);
                    }
                }
            }
            needed
        };
        team.map(probes.chunks(96).zip(homes.chunks(96)), work, |found| needed.extend(found));
        needed.sort_unstable_by(|a, b| b.total_cmp(a));
        needed.get(((1.0 - recall) * (probes.len() * self.k) as f64) as usize).copied().unwrap_or(0.0)
    }
}
