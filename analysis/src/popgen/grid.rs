//! From sums over runs of sites, in order, to windows on a grid.

use std::ops::Range;

use cytearc_storage::Result;
use serde::{Deserialize, Serialize};

use super::sums::Sums;

/// Window `j` holds the positions with `j * step < POS <= j * step + size`, or with a `shift` of 1 those with
/// `j * step <= POS < j * step + size`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Grid {
    pub size: u64,
    pub step: u64,
    pub shift: u64,
}

impl Grid {
    /// The windows that hold a position, and the last position that the same ones hold.
    pub fn windows_of(self, position: u64) -> (Range<u64>, u64) {
        let position = position + self.shift;
        let windows = position.saturating_sub(self.size).div_ceil(self.step)..position.div_ceil(self.step);
        let last = self.bases(windows.start).end.min(self.bases(windows.end).start);
        (windows, last - self.shift)
    }

    pub fn bases(self, window: u64) -> Range<u64> {
        window * self.step..window * self.step + self.size
    }
}

/// Consecutive sites of one span that lie in the same windows.
#[derive(Serialize, Deserialize)]
pub(super) struct Segment {
    pub span: usize,
    pub windows: Range<u64>,
    /// The one position of its sites, if the segment after it may have more sites there.
    pub position: Option<u64>,
    pub sums: Sums,
}

/// Turns segments into windows, from the first of each span that holds a segment to the last.
///
/// Classes of haplotypes cannot be subtracted. So the segments of a window are a queue made of two stacks, which
/// gives their total with a few additions for each.
pub(super) struct Slider<F> {
    /// The latest segment, which the next may continue.
    latest: Option<Segment>,
    /// The older segments of window `next`, oldest last. The sums of each include those of the ones before it.
    older: Vec<Segment>,
    /// The newer ones, oldest first, and the total of the first `added` of them.
    newer: Vec<Segment>,
    total: Sums,
    added: usize,
    zero: Sums,
    /// The span, and the end of the windows of its last segment.
    reach: Option<(usize, u64)>,
    next: u64,
    emit: F,
}

impl<F: FnMut(usize, u64, &Sums) -> Result<()>> Slider<F> {
    /// `emit` gets the span, the number and the sums of each window.
    pub fn new(zero: Sums, emit: F) -> Self {
        let (older, newer, total) = (Vec::new(), Vec::new(), zero.clone());
        Self { latest: None, older, newer, total, added: 0, zero, reach: None, next: 0, emit }
    }

    pub fn push(&mut self, segment: Segment) -> Result<()> {
        match &mut self.latest {
            Some(latest)
                if segment.position.is_some() && (latest.span, latest.position) == (segment.span, segment.position) =>
            {
                latest.sums.add_at_same_position(&segment.sums);
                Ok(())
            }
            latest => latest.replace(segment).map_or(Ok(()), |done| self.enter(done)),
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.latest.take().map_or(Ok(()), |done| self.enter(done))?;
        self.end_span()
    }

    fn enter(&mut self, segment: Segment) -> Result<()> {
        if self.reach.is_some_and(|(span, _)| span == segment.span) {
            self.emit_before(segment.span, segment.windows.start)?;
        } else {
            self.end_span()?;
            self.next = segment.windows.start;
        }
        self.reach = Some((segment.span, segment.windows.end));
        match self.newer[self.added..].last_mut() {
            Some(last) if last.windows == segment.windows => last.sums.add(&segment.sums),
            _ => self.newer.push(segment),
        }
        Ok(())
    }

    fn end_span(&mut self) -> Result<()> {
        self.reach.map_or(Ok(()), |(span, end)| self.emit_before(span, end))
    }

    fn emit_before(&mut self, span: usize, end: u64) -> Result<()> {
        while self.next < end {
            self.newer[self.added..].iter().for_each(|segment| self.total.add(&segment.sums));
            self.added = self.newer.len();
            match self.older.last() {
                None => (self.emit)(span, self.next, &self.total)?,
                Some(oldest) => {
                    let mut total = oldest.sums.clone();
                    total.add(&self.total);
                    (self.emit)(span, self.next, &total)?;
                }
            }
            self.next += 1;
            self.drop_passed();
        }
        Ok(())
    }

    fn drop_passed(&mut self) {
        let next = self.next;
        while self.older.pop_if(|oldest| oldest.windows.end <= next).is_some() {}
        if self.newer.first().is_some_and(|first| first.windows.end <= next) {
            for mut segment in self.newer.drain(..).rev().take_while(|segment| segment.windows.end > next) {
                self.older.last().inspect(|later| segment.sums.add(&later.sums));
                self.older.push(segment);
            }
            (self.total, self.added) = (self.zero.clone(), 0);
        }
    }
}
