//! Clusters from a hierarchy.

use super::tree::Tree;
use crate::graph::labels::{rank_by_size, renumber};

/// A node with those below it of the same height, which all count as one merge of many children.
#[derive(Clone, Copy, Default)]
struct Event {
    size: usize,
    smallest_child: usize,
    /// The best score of the clusters that it can be cut into, and the sum of its children's.
    score: f64,
    children_score: f64,
    /// The edges of its cells, the sum of the squares of its children's, and the edges between its children.
    degree: f64,
    children_squares: f64,
    between: f64,
}

impl Tree {
    /// Labels the cells, given which merges are made. Those below one that is made are made too.
    fn labels(&self, made: impl Fn(usize) -> bool) -> Vec<u32> {
        let cells = self.degrees.len();
        let mut tops: Vec<u32> = (0..(cells + self.merges.len()) as u32).collect();
        for (at, merge) in self.merges.iter().enumerate().rev() {
            if made(at) || tops[cells + at] as usize != cells + at {
                merge.children.iter().for_each(|&child| tops[child as usize] = tops[cells + at]);
            }
        }
        tops[..cells].to_vec()
    }

    /// Makes the lowest merges, until `clusters` are left.
    pub fn cut_into(&self, clusters: usize) -> Result<Vec<u32>, String> {
        let cells = self.degrees.len();
        let parts = cells - self.merges.len();
        if clusters == 1 {
            return Ok(vec![1; cells]);
        } else if !(parts..=cells).contains(&clusters) {
            return Err(format!(
                "{clusters} clusters cannot be cut from {cells} cells in {parts} unconnected parts: ask for {parts} to {cells}"
            ));
        }
        let key = |at: usize| (self.merges[at].height.to_bits(), at);
        let mut order: Vec<_> = (0..self.merges.len()).map(key).collect();
        order.sort_unstable();
        let mut labels =
            self.labels(|at| order.get(cells - clusters).is_none_or(|&first_unmade| key(at) < first_unmade));
        rank_by_size(&mut labels);
        Ok(labels)
    }

    /// Keeps the clusters that last over the widest range of heights, and refuses any split that leaves fewer than
    /// `min_size` cells or does not raise the unweighted modularity.
    pub fn lasting_cut(&self, min_size: usize) -> Vec<u32> {
        let cells = self.degrees.len();
        let total: f64 = self.degrees.iter().copied().map(f64::from).sum();
        let mut above = vec![None; self.merges.len()];
        for merge in &self.merges {
            let inner = merge.children.iter().filter_map(|&child| (child as usize).checked_sub(cells));
            inner.for_each(|child| above[child] = Some(merge.height));
        }
        let (mut events, mut whole) = (Vec::<Event>::with_capacity(above.len()), Vec::with_capacity(above.len()));
        for (merge, above) in self.merges.iter().zip(above) {
            let mut event = Event { smallest_child: usize::MAX, between: f64::from(merge.edges), ..Event::default() };
            for child in merge.children.map(|child| child as usize) {
                let inner = child.checked_sub(cells);
                let leaf = || Event { size: 1, degree: f64::from(self.degrees[child]), ..Event::default() };
                let part = inner.map_or_else(leaf, |at| events[at]);
                let (smallest, score, squares, between) = match inner {
                    Some(at) if self.merges[at].height == merge.height => {
                        (part.smallest_child, part.children_score, part.children_squares, part.between)
                    }
                    _ => (part.size, part.score, part.degree * part.degree, 0.0),
                };
                event.size += part.size;
                event.degree += part.degree;
                event.smallest_child = event.smallest_child.min(smallest);
                event.children_score += score;
                event.children_squares += squares;
                event.between += between;
            }
            let lasts = above.map_or(0.0, |above| 1.0 / (1.0 + merge.height) - 1.0 / (1.0 + above));
            let splits = event.smallest_child >= min_size && event.children_score > event.size as f64 * lasts;
            event.score = if splits { event.children_score } else { event.size as f64 * lasts };
            let gains =
                (event.degree * event.degree - event.children_squares) / (total * total) > 2.0 * event.between / total;
            // Only the top of an event decides.
            whole.push(above != Some(merge.height) && !(splits && gains));
            events.push(event);
        }
        let mut labels = self.labels(|at| whole[at]);
        renumber(&mut labels);
        labels.iter_mut().for_each(|label| *label += 1);
        labels
    }
}
