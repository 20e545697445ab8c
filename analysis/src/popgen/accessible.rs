use std::collections::BTreeMap;
use std::ops::Range;

/// The bases at which variants could have been called. Others count in no window.
#[derive(Debug, Clone, Default)]
pub struct Accessible {
    contigs: BTreeMap<String, Intervals>,
}

/// Intervals of one contig that ascend and do not touch, each with the bases in those before it.
#[derive(Debug, Clone, Default)]
pub(super) struct Intervals(Vec<(Range<u64>, u64)>);

impl Accessible {
    /// The union of these BED intervals, by contig. They may overlap and come in any order.
    pub fn new(intervals: impl IntoIterator<Item = (String, Vec<Range<u64>>)>) -> Self {
        Self { contigs: intervals.into_iter().map(|(name, intervals)| (name, Intervals::new(intervals))).collect() }
    }

    pub(super) fn contig(&self, name: &str) -> Option<&Intervals> {
        self.contigs.get(name)
    }

    pub(super) fn contig_names(&self) -> impl Iterator<Item = &String> {
        self.contigs.keys()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.contigs.values().map(|intervals| size_of_val(&intervals.0[..]) as u64).sum()
    }
}

impl Intervals {
    pub const NONE: &'static Self = &Self(Vec::new());

    fn new(mut intervals: Vec<Range<u64>>) -> Self {
        intervals.sort_unstable_by_key(|interval| interval.start);
        intervals.dedup_by(|later, kept| {
            let touches = later.start <= kept.end;
            kept.end = if touches { kept.end.max(later.end) } else { kept.end };
            touches
        });
        let with_bases = |bases: &mut u64, interval: Range<u64>| {
            let before = std::mem::replace(bases, *bases + (interval.end - interval.start));
            Some((interval, before))
        };
        let mut joined = Vec::with_capacity(intervals.len());
        joined.extend(intervals.into_iter().scan(0, with_bases));
        Self(joined)
    }

    /// The accessible bases among `bases`.
    pub fn count(&self, bases: Range<u64>) -> u64 {
        let before = |end: u64| match self.0[..self.0.partition_point(|(interval, _)| interval.start < end)].last() {
            Some((interval, earlier)) => earlier + interval.end.min(end) - interval.start,
            None => 0,
        };
        before(bases.end) - before(bases.start)
    }

    /// Whether a POS is accessible.
    pub fn contains(&self, position: u64) -> bool {
        let next = self.0.get(self.0.partition_point(|(interval, _)| interval.end < position));
        next.is_some_and(|(interval, _)| interval.start < position)
    }
}
