//! Where the rows or the columns of a stored array lie in a matrix that is made of several.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const ABSENT: u32 = u32::MAX;

/// For each stored index along one axis, its place in the whole, if it has one. No two share a place.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "Sent", into = "Sent")]
pub struct Places {
    /// From the first place to the last.
    span: Range<usize>,
    /// `None` if every index is kept, in order and side by side.
    list: Option<Arc<List>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct List {
    places: Vec<u32>,
    /// Each place, ascending, with its stored index.
    by_place: Vec<(u32, u32)>,
    ascends: bool,
}

/// Places as they travel to a worker.
type Sent = (Range<usize>, Option<List>);

impl From<Places> for Sent {
    fn from(places: Places) -> Self {
        (places.span, places.list.map(Arc::unwrap_or_clone))
    }
}

impl From<Sent> for Places {
    fn from((span, list): Sent) -> Self {
        Self { span, list: list.map(Arc::new) }
    }
}

/// Collects the places of an axis as runs, so that the usual case takes no memory.
pub(super) struct PlacesBuilder {
    len: usize,
    /// The first stored index, the first place and the length of each.
    runs: Vec<[u32; 3]>,
}

impl PlacesBuilder {
    pub fn new(len: usize) -> Self {
        Self { len, runs: Vec::new() }
    }

    /// Places come in ascending order.
    pub fn push(&mut self, stored: u32, place: u32) {
        match self.runs.last_mut() {
            Some([from, to, len]) if from.wrapping_add(*len) == stored && *to + *len == place => *len += 1,
            _ => self.runs.push([stored, place, 1]),
        }
    }

    /// About how many places [`finish`](Self::finish) will list, as things stand.
    pub fn listed(&self) -> usize {
        if self.runs.len() > 1 { self.len } else { 0 }
    }

    /// Returns `None` if a stored index is repeated or does not exist.
    pub fn finish(self) -> Option<Places> {
        let ends = self.runs.first().zip(self.runs.last());
        let span = ends.map_or(0..0, |(first, last)| first[1] as usize..(last[1] + last[2]) as usize);
        if matches!(self.runs[..], [[0, _, len]] if len as usize == self.len) {
            return Some(Places::side_by_side(span));
        }
        let (mut places, mut by_place) = (vec![ABSENT; self.len], Vec::new());
        by_place.reserve_exact(self.runs.iter().map(|run| run[2] as usize).sum());
        for &[from, to, len] in &self.runs {
            for (stored, place) in (from as usize..).zip(to..to + len) {
                *places.get_mut(stored).filter(|slot| **slot == ABSENT)? = place;
                by_place.push((place, stored as u32));
            }
        }
        let ascends = self.runs.is_sorted();
        Some(Places { span, list: Some(Arc::new(List { places, by_place, ascends })) })
    }
}

impl Places {
    /// Every stored index, in order, at these places.
    pub fn side_by_side(span: Range<usize>) -> Self {
        Self { span, list: None }
    }

    /// The places of an axis of `len`, from the stored index that each place has, if any.
    /// Returns `None` if one is repeated or does not exist.
    pub fn listed(len: usize, stored: impl IntoIterator<Item = Option<u32>>) -> Option<Self> {
        let mut builder = PlacesBuilder::new(len);
        (0..).zip(stored).for_each(|(place, stored)| stored.into_iter().for_each(|stored| builder.push(stored, place)));
        builder.finish()
    }

    /// The places, if every stored index is kept, in order and side by side.
    pub fn run(&self) -> Option<Range<usize>> {
        self.list.is_none().then(|| self.span.clone())
    }

    /// From the first place to the last.
    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// How many stored indices have a place.
    pub fn count(&self) -> usize {
        self.list.as_ref().map_or(self.span.len(), |list| list.by_place.len())
    }

    /// Whether those that have a place keep their order.
    pub fn ascends(&self) -> bool {
        self.list.as_ref().is_none_or(|list| list.ascends)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        self.list.as_ref().map_or(0, |list| (4 * list.places.len() + 8 * list.by_place.len()) as u64)
    }

    /// The place of a stored index, unless it is left out.
    #[inline]
    pub fn place(&self, stored: usize) -> Option<usize> {
        match &self.list {
            None => Some(self.span.start + stored),
            Some(list) => Some(list.places[stored]).filter(|&place| place != ABSENT).map(|place| place as usize),
        }
    }

    /// Replaces stored indices, none of which is left out, by their places.
    #[inline(always)]
    pub fn renumber(&self, stored: &mut [u32]) {
        match &self.list {
            None if self.span.start == 0 => {}
            None => stored.iter_mut().for_each(|index| *index += self.span.start as u32),
            Some(list) => stored.iter_mut().for_each(|index| *index = list.places[*index as usize]),
        }
    }

    /// The stored index that lies at `place`, if one does.
    pub fn stored(&self, place: usize) -> Option<usize> {
        self.within(place..place + 1).next().map(|(stored, _)| stored)
    }

    /// Each stored index that lies in `places`, with its place, in the order of the places.
    pub fn within(&self, places: Range<usize>) -> impl Iterator<Item = (usize, usize)> + '_ {
        let places = places.start.max(self.span.start)..places.end.min(self.span.end);
        let (run, listed) = match &self.list {
            Some(list) if !places.is_empty() => {
                let before = |end: usize| list.by_place.partition_point(|pair| (pair.0 as usize) < end);
                (0..0, &list.by_place[before(places.start)..before(places.end)])
            }
            _ => (places, &[][..]),
        };
        let listed = listed.iter().map(|&(place, stored)| (stored as usize, place as usize));
        run.map(|place| (place - self.span.start, place)).chain(listed)
    }

    /// The places in a larger whole, in which the present one lies at `outer`.
    pub(super) fn inside(&self, outer: &Self) -> Self {
        let len = self.list.as_ref().map_or(self.span.len(), |list| list.places.len());
        match (&self.list, &outer.list) {
            (None, None) => Self::side_by_side(outer.span.start + self.span.start..outer.span.start + self.span.end),
            (None, Some(list)) if self.span == (0..list.places.len()) => outer.clone(),
            _ => {
                let mut builder = PlacesBuilder::new(len);
                for (between, place) in outer.within(outer.span()) {
                    self.stored(between).into_iter().for_each(|stored| builder.push(stored as u32, place as u32));
                }
                builder.finish().expect("neither repeats an index")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(places: &Places) -> Vec<(usize, usize)> {
        places.within(0..100).collect()
    }

    #[test]
    fn places_map_both_ways_and_nest() {
        let inner = Places::listed(4, [None, Some(3), Some(0), None, Some(1)]).unwrap();
        assert_eq!(pairs(&inner), [(3, 1), (0, 2), (1, 4)]);
        assert_eq!((inner.place(2), inner.place(3), inner.stored(3), inner.ascends()), (None, Some(1), None, false));
        assert_eq!(pairs(&inner.inside(&Places::side_by_side(10..15))), [(3, 11), (0, 12), (1, 14)]);
        assert_eq!(pairs(&inner.inside(&Places::listed(5, [Some(4), Some(0), Some(1)]).unwrap())), [(1, 0), (3, 2)]);
        assert_eq!(Places::listed(2, [None, Some(0), Some(1)]).unwrap().run(), Some(1..3));
        assert!(Places::listed(2, [Some(1), Some(1)]).is_none() && Places::listed(2, [Some(2)]).is_none());
    }
}
