//! The rank sums of groups of columns in each row. Only the non-zeros are sorted: the zeros are one tie.

use std::hint::select_unpredictable;

use cytearc_storage::{Context, Result};

use super::submatrix::Cost;
use super::{Shares, Submatrix};

/// Shorter rows are not worth clearing the counters of a radix sort.
const SHORT_ROW: usize = 300;
const DIGIT_BITS: usize = 10;

/// What one group of columns has of a row.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct GroupRanks {
    /// Its number of positive values.
    pub positive: u64,
    /// The sum of its values.
    pub sum: f64,
    /// Twice the sum of its ranks from 1, where ties share their mean rank.
    pub doubled_ranks: u64,
    /// The sum of its ranks when the distinct values are ranked 1, 2, ...
    pub dense_ranks: u64,
}

/// A row, ranked.
#[derive(Debug, Clone, Copy)]
pub struct Ranks<'a> {
    /// Each group's sums.
    pub groups: &'a [GroupRanks],
    /// The sum of t³ − t over the sizes t of the ties.
    pub ties: u128,
    zeros: usize,
    sorted: &'a [Item],
}

impl Ranks<'_> {
    /// How many columns have each distinct value, from the lowest.
    pub fn tie_sizes(&self) -> impl Iterator<Item = usize> {
        let positive = self.sorted.chunk_by(|left, right| left.key == right.key).map(<[Item]>::len);
        std::iter::once(self.zeros).filter(|&zeros| zeros > 0).chain(positive)
    }
}

#[derive(Debug, Clone, Copy, Default)]
#[repr(align(8))]
struct Item {
    /// The bits of a positive `f32`, which sort as it does.
    key: u32,
    group: u32,
}

impl Submatrix<'_> {
    /// Ranks each row's `shares`, rounded to `f32`. Each column is in one of `groups`, which have these `sizes`.
    ///
    /// `describe` adds about `row_bytes` to a band's output for each row, and `merge` gets the outputs in order.
    pub fn rank<O: Default + Send>(
        &self,
        shares: Shares,
        (groups, sizes): (&[u32], &[u64]),
        (context, row_bytes): (&Context, u64),
        describe: impl Fn(Ranks, &mut O) + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        let item = |column: u32, value: f64| Item {
            key: ((shares.scale * value / shares.totals[column as usize]) as f32).to_bits(),
            group: groups[column as usize],
        };
        let take = |(spare, sums): &mut (Vec<Item>, Vec<GroupRanks>), _, row: &mut Vec<Item>, output: &mut O| {
            sort(row, spare);
            // A share that is too small for an `f32` is one of the zeros.
            describe(rank(&row[row.partition_point(|item| item.key == 0)..], sizes, sums), output);
        };
        let fixed = (size_of::<Item>() * groups.len() + size_of::<GroupRanks>() * sizes.len()) as u64;
        self.for_each_row((item, false), Cost { fixed, per_row: 4 * row_bytes, per_entry: 0 }, context, take, merge)
    }
}

/// Sorts by key. The keys of a row seldom span more than 30 bits, which is three passes.
fn sort(items: &mut Vec<Item>, spare: &mut Vec<Item>) {
    let (low, high) = items.iter().fold((u32::MAX, 0), |(low, high), item| (low.min(item.key), high.max(item.key)));
    if items.len() < SHORT_ROW || (high - low) >> (3 * DIGIT_BITS) != 0 {
        return items.sort_unstable_by_key(|item| item.key);
    }
    let digit = |item: &Item, pass: usize| ((item.key - low) as usize >> (pass * DIGIT_BITS)) % (1 << DIGIT_BITS);
    let mut starts = [[0u32; 1 << DIGIT_BITS]; 3];
    for item in items.iter() {
        for (pass, counts) in starts.iter_mut().enumerate() {
            counts[digit(item, pass)] += 1;
        }
    }
    spare.resize(items.len(), Item::default());
    for (pass, starts) in starts.iter_mut().enumerate() {
        starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        let out = &mut spare[..];
        for item in items.iter() {
            let start = &mut starts[digit(item, pass)];
            out[*start as usize] = *item;
            *start += 1;
        }
        std::mem::swap(items, spare);
    }
}

/// One pass up finds where each tie starts and one down where it ends, so neither has to branch on ties.
fn rank<'a>(sorted: &'a [Item], sizes: &[u64], groups: &'a mut Vec<GroupRanks>) -> Ranks<'a> {
    groups.clear();
    groups.resize(sizes.len(), GroupRanks::default());
    let (groups, len) = (&mut groups[..], sizes.iter().sum::<u64>());
    let zeros = len - sorted.len() as u64;
    let (mut key, mut edge, mut dense, mut thirds) = (0, 0, u64::from(zeros > 0), 0u128);
    for (item, place) in sorted.iter().zip(zeros..) {
        edge = select_unpredictable(item.key == key, edge, place);
        dense += u64::from(item.key != key);
        key = item.key;
        thirds += u128::from((place - edge) * (place - edge + 1));
        let group = &mut groups[item.group as usize];
        group.positive += 1;
        group.sum += f64::from(f32::from_bits(key));
        group.doubled_ranks += edge + 1;
        group.dense_ranks += dense;
    }
    key = 0;
    for (item, after) in sorted.iter().rev().zip(0..) {
        edge = select_unpredictable(item.key == key, edge, len - after);
        key = item.key;
        groups[item.group as usize].doubled_ranks += edge;
    }
    for (group, size) in groups.iter_mut().zip(sizes) {
        group.doubled_ranks += (size - group.positive) * (zeros + 1);
        group.dense_ranks += size - group.positive;
    }
    Ranks { groups, ties: 3 * thirds + u128::from(zeros).pow(3) - u128::from(zeros), zeros: zeros as usize, sorted }
}
