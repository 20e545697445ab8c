use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use cytearc_storage::layout::{OverBudget, Resources};
use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

/// The intervals from one mark to the next, which a search decodes.
const MARK_EVERY: usize = 64;
/// The fewest intervals that are out of order before they are merged.
const LEAST_LATE: usize = 1 << 12;
/// About the memory of a contig with few intervals, besides its name.
const CONTIG_BYTES: usize = 400;

/// The bases at which variants could have been called. Others count in no window.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Accessible {
    /// Where they came from, for messages.
    pub(super) place: String,
    contigs: BTreeMap<String, Intervals>,
}

/// Gathers [`Accessible`] bases within the budget, from BED intervals that may overlap and come in any order.
pub struct AccessibleBuilder {
    mask: Accessible,
    resources: Resources,
    intervals: u64,
    bytes: u64,
}

/// The intervals of one contig, in a few bytes each.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Intervals {
    /// For intervals that ascend and do not touch, the gap before each and its length, in LEB128.
    packed: Vec<u8>,
    marks: Vec<Mark>,
    len: usize,
    /// The state after the last packed interval.
    end: Mark,
    /// While they are gathered, the latest interval, which the next may extend, and those that came out of order.
    open: Range<u64>,
    late: Vec<Range<u64>>,
}

/// A place between two packed intervals, from which the later ones can be decoded.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Mark {
    offset: usize,
    /// The end of the interval before it, and the bases in all of those.
    position: u64,
    bases: u64,
}

impl Accessible {
    pub(super) fn contig(&self, name: &str) -> Option<&Intervals> {
        self.contigs.get(name)
    }

    pub(super) fn contig_names(&self) -> impl Iterator<Item = &String> {
        self.contigs.keys()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.contigs.iter().map(|(name, intervals)| (CONTIG_BYTES + name.len()) as u64 + intervals.bytes()).sum()
    }
}

/// What else a user whose mask does not fit can do.
pub(super) const MASK_REMEDY: &str = "split the mask, and run each contig or region with its own part";

impl AccessibleBuilder {
    /// Starts a mask that messages call `place`.
    pub fn new(place: impl Display, context: &Context) -> Self {
        let mask = Accessible { place: place.to_string(), contigs: BTreeMap::new() };
        Self { mask, resources: context.resources.clone(), intervals: 0, bytes: 0 }
    }

    /// Adds an interval.
    pub fn push(&mut self, contig: &str, bases: Range<u64>) -> Result<()> {
        let own = match self.mask.contigs.get_mut(contig) {
            Some(own) => own,
            None => {
                self.bytes += (CONTIG_BYTES + contig.len()) as u64;
                self.mask.contigs.entry(contig.into()).or_default()
            }
        };
        let before = own.bytes();
        own.push(bases);
        (self.bytes, self.intervals) = (self.bytes + own.bytes() - before, self.intervals + 1);
        // Waiting for a share of the whole keeps the merges few.
        if own.late.len() >= LEAST_LATE.max(own.len / 8) {
            return self.settle(contig);
        }
        self.admit(0)
    }

    /// The union of the intervals.
    pub fn finish(mut self) -> Result<Accessible> {
        let unsettled = self.mask.contigs.iter().filter(|(_, own)| !own.late.is_empty());
        for contig in unsettled.map(|(contig, _)| contig.clone()).collect::<Vec<_>>() {
            self.settle(&contig)?;
        }
        self.mask.contigs.values_mut().for_each(Intervals::close);
        Ok(self.mask)
    }

    /// Merges in the intervals that came out of order, which takes a second copy of the contig.
    fn settle(&mut self, contig: &str) -> Result<()> {
        let before = self.mask.contigs[contig].bytes();
        self.admit(before)?;
        let own = self.mask.contigs.get_mut(contig).expect("it was just found");
        *own = std::mem::take(own).merged();
        self.bytes = self.bytes - before + own.bytes();
        Ok(())
    }

    fn admit(&self, more: u64) -> Result<()> {
        let step = || format!("holding the first {} intervals of the mask {}", self.intervals, self.mask.place);
        let admitted = self.resources.admit(self.bytes + more, step);
        Ok(admitted.map_err(|over| OverBudget { remedy: Some(MASK_REMEDY.into()), ..over })?)
    }
}

impl Intervals {
    pub const NONE: &'static Self = &Self {
        packed: Vec::new(),
        marks: Vec::new(),
        len: 0,
        end: Mark { offset: 0, position: 0, bases: 0 },
        open: 0..0,
        late: Vec::new(),
    };

    fn bytes(&self) -> u64 {
        (self.packed.len() + size_of_val(&self.marks[..]) + size_of_val(&self.late[..])) as u64
    }

    fn push(&mut self, bases: Range<u64>) {
        if bases.start < self.open.start {
            self.late.push(bases);
        } else if bases.start <= self.open.end {
            self.open.end = self.open.end.max(bases.end);
        } else {
            self.close();
            self.open = bases;
        }
    }

    /// Packs the open interval.
    fn close(&mut self) {
        let Range { start, end } = std::mem::take(&mut self.open);
        if start >= end {
            return;
        }
        self.marks.extend(self.len.is_multiple_of(MARK_EVERY).then_some(self.end));
        for mut number in [start - self.end.position, end - start] {
            while number >= 0x80 {
                self.packed.push(number as u8 | 0x80);
                number >>= 7;
            }
            self.packed.push(number as u8);
        }
        self.len += 1;
        self.end = Mark { offset: self.packed.len(), position: end, bases: self.end.bases + (end - start) };
    }

    fn merged(mut self) -> Self {
        self.close();
        self.late.sort_unstable_by_key(|interval| interval.start);
        let (mut merged, mut late) = (Self::default(), self.late.iter().cloned().peekable());
        for interval in self.after(Mark::default()) {
            while let Some(earlier) = late.next_if(|late| late.start < interval.start) {
                merged.push(earlier);
            }
            merged.push(interval);
        }
        late.for_each(|interval| merged.push(interval));
        merged
    }

    fn after(&self, mark: Mark) -> impl Iterator<Item = Range<u64>> {
        let (mut bytes, mut position) = (self.packed[mark.offset..].iter(), mark.position);
        let mut advance = move || {
            for shift in (0..).step_by(7) {
                let byte = bytes.next()?;
                position += u64::from(byte & 0x7f) << shift;
                if byte & 0x80 == 0 {
                    break;
                }
            }
            Some(position)
        };
        std::iter::from_fn(move || Some(advance()?..advance()?))
    }

    /// The last mark before which every interval ends short of `position`.
    fn mark(&self, position: u64) -> Mark {
        self.marks[..self.marks.partition_point(|mark| mark.position < position)].last().copied().unwrap_or_default()
    }

    /// The accessible bases among `bases`.
    pub fn count(&self, bases: Range<u64>) -> u64 {
        let before = |end: u64| {
            let mark = self.mark(end);
            let begun = self.after(mark).take_while(|interval| interval.start < end);
            mark.bases + begun.map(|interval| interval.end.min(end) - interval.start).sum::<u64>()
        };
        before(bases.end) - before(bases.start)
    }

    /// Tells whether each POS is accessible, of those that ascend from `first`.
    pub fn walk(&self, first: u64) -> impl FnMut(u64) -> bool {
        let mut intervals = self.after(self.mark(first)).peekable();
        move |position| {
            while intervals.next_if(|interval| interval.end < position).is_some() {}
            intervals.peek().is_some_and(|interval| interval.start < position)
        }
    }
}

#[cfg(test)]
mod tests {
    use cytearc_storage::layout::fingerprint::mix;

    use super::*;

    #[test]
    fn intervals_in_any_order_equal_a_flag_for_each_base() {
        const BASES: u64 = 400_000;
        let draw = |at: u64| (mix(at) % BASES, if at.is_multiple_of(500) { 300 } else { mix(!at) % 9 });
        let mut intervals: Vec<_> = (0..20_000).map(draw).map(|(start, len)| start..BASES.min(start + len)).collect();
        let mut flags = vec![false; BASES as usize];
        intervals.iter().flat_map(Range::clone).for_each(|base| flags[base as usize] = true);
        for _ in 0..2 {
            let mut builder = AccessibleBuilder::new("mask", &Context::new().unwrap());
            intervals.iter().try_for_each(|interval| builder.push("X", interval.clone())).unwrap();
            let mask = builder.finish().unwrap();
            let mask = mask.contig("X").unwrap();
            let (mut walk, mut count) = (mask.walk(0), 0);
            for (position, &flag) in (1..).zip(&flags) {
                count += u64::from(flag);
                assert_eq!((walk(position), mask.walk(position)(position)), (flag, flag));
                assert_eq!(mask.count(0..position), count);
            }
            intervals.sort_by_key(|interval| interval.start);
        }
    }
}
