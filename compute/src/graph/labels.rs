//! Cluster labels.

use std::cmp::Reverse;

use super::Graph;

/// The members of each group, ascending.
pub(super) struct Groups {
    /// Where each group starts among the members, and where the last ends.
    pub starts: Vec<u32>,
    pub members: Vec<u32>,
}

impl Groups {
    /// Groups the places of `labels`, which are below `count`.
    pub fn new(labels: &[u32], count: usize) -> Self {
        let (mut starts, mut members) = (vec![0; count + 1], vec![0; labels.len()]);
        labels.iter().for_each(|&label| starts[label as usize] += 1);
        (0..count).for_each(|group| starts[group + 1] += starts[group]);
        for (member, &label) in labels.iter().enumerate().rev() {
            starts[label as usize] -= 1;
            members[starts[label as usize] as usize] = member as u32;
        }
        Self { starts, members }
    }

    pub fn span(&self, group: usize) -> std::ops::Range<usize> {
        self.starts[group] as usize..self.starts[group + 1] as usize
    }

    pub fn of(&self, group: usize) -> &[u32] {
        &self.members[self.span(group)]
    }
}

/// Renumbers labels from 0 in the order in which they first come, and returns their number.
pub(super) fn renumber(labels: &mut [u32]) -> usize {
    let (mut new, mut count) = (vec![u32::MAX; labels.iter().max().map_or(0, |&last| last as usize + 1)], 0);
    for label in labels {
        if new[*label as usize] == u32::MAX {
            (new[*label as usize], count) = (count, count + 1);
        }
        *label = new[*label as usize];
    }
    count as usize
}

/// Renumbers labels from 1 by falling size, with equals in the order in which they first come.
pub(super) fn rank_by_size(labels: &mut [u32]) -> usize {
    let mut sizes = vec![0; renumber(labels)];
    labels.iter().for_each(|&label| sizes[label as usize] += 1);
    let mut order: Vec<u32> = (0..sizes.len() as u32).collect();
    order.sort_unstable_by_key(|&label| (Reverse(sizes[label as usize]), label));
    let mut ranks = sizes;
    order.iter().zip(1u32..).for_each(|(&label, rank)| ranks[label as usize] = rank);
    labels.iter_mut().for_each(|label| *label = ranks[*label as usize]);
    order.len()
}

/// The share of each cell's neighbours that have its label, to three decimals. There must be a label for each cell.
pub fn membership_strength(graph: &Graph, labels: &[u32]) -> Vec<f32> {
    assert_eq!(labels.len(), graph.cells(), "a label for each cell");
    let strength = |(targets, own): (&[u32], &u32)| {
        let alike = targets.iter().filter(|&&target| labels[target as usize] == *own).count();
        ((alike as f64 / graph.k as f64 * 1000.0).round_ties_even() / 1000.0) as f32
    };
    graph.targets.chunks(graph.k.max(1)).zip(labels).map(strength).collect()
}
