//! The graph in blocks of cells that move together, a cell to a SIMD lane.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};
use cytearc_storage::Result;

use crate::graph::Points;
use crate::graph::edges::Network;
use crate::graph::team::Team;

pub(super) const LANES: usize = 128;
/// Within this many cells that start near each other, those with like numbers of edges share a block.
const WINDOW: usize = 8192;

/// One edge of each cell of a block. A cell that has no more has a rate of 0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Row {
    pub targets: [u32; LANES],
    /// How often each attracts in an epoch.
    pub rates: [f32; LANES],
}

pub(super) struct Blocks {
    /// The cell at each place. Targets are places.
    pub order: Vec<u32>,
    /// The sum of each place's rates.
    pub rates: Vec<f32>,
    starts: Vec<usize>,
    rows: Vec<Row>,
}

impl Blocks {
    pub fn likely_rows(cells: usize, k: usize) -> usize {
        (9 * k * cells / 4).div_ceil(LANES) + 8 * k + cells / 10
    }

    pub fn bytes(cells: usize, rows: usize) -> u64 {
        (size_of::<Row>() * rows + 24 * (cells + LANES)) as u64
    }

    /// `admit` may refuse the number of rows before they are made.
    pub fn new(
        network: Network,
        k: usize,
        start: Points,
        team: Team,
        admit: impl Fn(usize) -> Result<()>,
    ) -> Result<Self> {
        let (cells, volumes) = (network.len(), network.volumes());
        let degree = |cell: u32| network.of(cell as usize).len();
        // Hubs go first, or each would lengthen a block of its own.
        let mut order = start.equals_together();
        order.sort_by_key(|&cell| Reverse(Some(degree(cell)).filter(|&degree| degree > 8 * k)));
        team.each(order.chunks_mut(WINDOW), |(), window| {
            window.sort_unstable_by_key(|&cell| (Reverse((degree(cell), volumes[cell as usize].to_bits())), cell));
        });
        let mut place_of = vec![0; cells];
        order.iter().zip(0..).for_each(|(&cell, place)| place_of[cell as usize] = place);

        let mut starts = vec![0];
        order.chunks(LANES).for_each(|block| starts.push(starts[starts.len() - 1] + degree(block[0])));
        admit(starts[starts.len() - 1])?;
        let heaviest = network.edges.iter().fold(f32::MIN_POSITIVE, |most, edge| most.max(edge.weight));
        let mut rates = vec![0.0; cells.next_multiple_of(LANES)];
        let mut rows: Vec<Row> = bytemuck::zeroed_vec(starts[starts.len() - 1]);
        let mut rest = &mut rows[..];
        let items = order.chunks(LANES).zip(rates.chunks_mut(LANES));
        let items =
            items.map(|(block, rates)| (block, rates, rest.split_off_mut(..degree(block[0])).unwrap_or_default()));
        team.each(items, |(), (block, rates, rows)| {
            for (lane, &cell) in block.iter().enumerate() {
                rates[lane] = volumes[cell as usize] as f32 / heaviest;
                for (row, edge) in rows.iter_mut().zip(network.of(cell as usize)) {
                    (row.targets[lane], row.rates[lane]) = (place_of[edge.to as usize], edge.weight / heaviest);
                }
            }
        });
        Ok(Self { order, rates, starts, rows })
    }

    /// A block past the last has none.
    pub fn rows(&self, block: usize) -> &[Row] {
        self.starts.get(block + 1).map_or(&[], |&end| &self.rows[self.starts[block]..end])
    }
}
