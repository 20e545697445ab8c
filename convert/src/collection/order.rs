//! Where each cell goes.

use std::collections::HashMap;
use std::ops::Range;

use cytearc_layout::fingerprint::mix;
use cytearc_storage::table::{ColumnSource, bands};
use cytearc_storage::{Context, Error, Result};

use super::{CollectionOptions, cells};
use crate::counts::Frame;
use crate::export::counts::frame::{categories, labels_of};

/// About the memory of a distinct value of a column that cells are grouped by, besides its text.
const GROUP_BYTES: usize = 128;

pub(super) struct Order {
    /// The position in the collection of each cell of the inputs.
    pub positions: Vec<u32>,
    /// The cells in each dataset but the last.
    dataset_cells: usize,
}

impl Order {
    pub fn new(
        cells: usize,
        dataset_cells: usize,
        obs: &Frame,
        options: &CollectionOptions,
        context: &Context,
    ) -> Result<Self> {
        let Ok(count) = u32::try_from(cells) else {
            return Err(Error::invalid("the inputs", format!("they have {cells} cells: make several collections")));
        };
        let bytes = if options.group_by.is_empty() { 8 } else { 12 } * cells as u64;
        context.resources.admit(bytes, || format!("shuffling {cells} cells"))?;
        let mut order: Vec<u32> = (0..count).collect();
        if !options.unshuffled {
            shuffle(&mut order, options.seed);
        }
        for column in options.group_by.iter().rev().filter_map(|name| cells::find(obs, name)) {
            let ranks = ranks(column, &context.holding(bytes))?;
            order.chunks_mut(dataset_cells).for_each(|dataset| dataset.sort_by_key(|&cell| ranks[cell as usize]));
        }
        let mut positions = vec![0; cells];
        order.into_iter().zip(0..).for_each(|(cell, position)| positions[cell as usize] = position);
        Ok(Self { positions, dataset_cells })
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        size_of_val(&self.positions[..]) as u64
    }

    pub fn datasets(&self) -> usize {
        self.positions.len().div_ceil(self.dataset_cells)
    }

    pub fn dataset_of(&self, position: usize) -> usize {
        position / self.dataset_cells
    }

    /// The positions in a dataset.
    pub fn span(&self, dataset: usize) -> Range<usize> {
        dataset * self.dataset_cells..self.positions.len().min((dataset + 1) * self.dataset_cells)
    }
}

/// Fisher and Yates's shuffle, drawing from SplitMix64 so that a seed means the same in every release.
fn shuffle(items: &mut [u32], seed: u64) {
    let mut state = mix(seed);
    for last in (1..items.len()).rev() {
        state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        items.swap(last, ((u128::from(mix(state)) * (last as u128 + 1)) >> 64) as usize);
    }
}

/// Each cell's rank in the order of the column's categories, else of its values. Missing ones come last.
fn ranks(column: &ColumnSource, context: &Context) -> Result<Vec<u32>> {
    let data_type = column.read(0..0)?.values.data_type();
    let listed =
        categories(column, data_type)?.map(|(values, _)| labels_of(values.into()).flatten().collect::<Vec<_>>());
    let mut numbers: HashMap<String, u32> = listed.iter().flatten().cloned().zip(0..).collect();
    let (mut found, mut held) = (Vec::with_capacity(column.rows()), 0);
    for rows in bands(column.rows()) {
        for label in labels_of(column.read(rows)?) {
            let next = numbers.len() as u32;
            found.push(label.map_or(u32::MAX, |label| {
                *numbers.entry(label).or_insert_with_key(|label| {
                    held += GROUP_BYTES + label.len();
                    next
                })
            }));
        }
        context
            .resources
            .admit(held as u64, || format!("grouping by {} values of '{}'", numbers.len(), column.name))?;
    }
    if listed.is_none() {
        let key = |label: &str| data_type.and_then(|_| label.parse::<f64>().ok()).unwrap_or_default();
        let mut sorted: Vec<_> = numbers.into_iter().map(|(label, number)| (key(&label), label, number)).collect();
        sorted.sort_by(|one, other| one.0.total_cmp(&other.0).then_with(|| one.1.cmp(&other.1)));
        let mut ranks = vec![0; sorted.len()];
        sorted.into_iter().zip(0..).for_each(|((.., number), rank)| ranks[number as usize] = rank);
        found.iter_mut().for_each(|number| *number = ranks.get(*number as usize).copied().unwrap_or(u32::MAX));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_order_is_as_likely() {
        const EACH: f64 = 1000.0;
        let mut seen = HashMap::new();
        for seed in 0..24 * EACH as u64 {
            let mut items = [0, 1, 2, 3];
            shuffle(&mut items, seed);
            *seen.entry(items).or_insert(0.0) += 1.0;
        }
        let chi_square: f64 = seen.values().map(|count| (count - EACH) * (count - EACH) / EACH).sum();
        // With 23 degrees of freedom, chance passes 50 once in a thousand times.
        assert!(seen.len() == 24 && chi_square < 50.0, "{chi_square}");
    }
}
