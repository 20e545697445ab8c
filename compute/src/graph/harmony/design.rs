//! The order in which points are assigned, and the labels of each stretch of it.

use std::collections::HashMap;
use std::ops::Range;

/// The most points in a tile.
pub(super) const TILE: usize = 480;

/// Points of one block that share all their labels.
pub(super) struct Tile {
    /// Their places in the order.
    pub points: Range<usize>,
    pub block: usize,
    pub combination: usize,
}

/// The levels of all label columns are numbered together, from 1. Level 0 is one that every point has.
pub(super) struct Design {
    /// Random blocks of points, each sorted by labels.
    pub order: Vec<u32>,
    pub tiles: Vec<Tile>,
    /// The levels of each combination of labels that occurs.
    pub combinations: Vec<Vec<usize>>,
    /// The points at each level.
    pub counts: Vec<f64>,
    /// The levels of the column that has the most.
    pub largest: Range<usize>,
}

impl Design {
    pub fn new(columns: &[&[u32]], levels: &[usize], block_len: usize, random: &mut fastrand::Rng) -> Self {
        let (len, mut spans) = (columns[0].len(), vec![0..1]);
        levels.iter().for_each(|count| spans.push(spans[spans.len() - 1].end..spans[spans.len() - 1].end + count));
        let mut labels = vec![0u32; len];
        for column in columns {
            let mut known = HashMap::new();
            for (label, &own) in labels.iter_mut().zip(*column) {
                let next = known.len() as u32;
                *label = *known.entry(u64::from(*label) << 32 | u64::from(own)).or_insert(next);
            }
        }
        let (mut combinations, mut counts) = (Vec::new(), vec![0.0; spans[columns.len()].end]);
        for (point, &label) in labels.iter().enumerate() {
            if label as usize == combinations.len() {
                let own = columns.iter().zip(&spans[1..]).map(|(column, span)| span.start + column[point] as usize);
                combinations.push(std::iter::once(0).chain(own).collect::<Vec<_>>());
            }
            combinations[label as usize].iter().for_each(|&level| counts[level] += 1.0);
        }

        let (mut order, mut tiles, mut start) = ((0..len as u32).collect::<Vec<_>>(), Vec::new(), 0);
        // Drawn as 32-bit numbers, so that the order is the same on every system.
        (1..len).for_each(|last| order.swap(last, random.u32(..=last as u32) as usize));
        for (block, points) in order.chunks_mut(block_len).enumerate() {
            points.sort_by_key(|&point| labels[point as usize]);
            let alike = points.chunk_by(|&left, &right| labels[left as usize] == labels[right as usize]);
            for tile in alike.flat_map(|run| run.chunks(run.len().div_ceil(run.len().div_ceil(TILE)))) {
                tiles.push(Tile {
                    points: start..start + tile.len(),
                    block,
                    combination: labels[tile[0] as usize] as usize,
                });
                start += tile.len();
            }
        }
        let largest = spans[1..].iter().max_by_key(|span| span.len()).cloned().unwrap_or_default();
        Self { order, tiles, combinations, counts, largest }
    }

    pub fn levels(&self, tile: &Tile) -> &[usize] {
        &self.combinations[tile.combination]
    }
}
