//! From sums over runs of sites, in order, to windows on a grid.

use std::collections::VecDeque;
use std::ops::Range;

use cytearc_storage::Result;

use super::sums::Sums;

/// Window `j` holds the positions with `j * step < POS <= j * step + size`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Grid {
    pub size: u64,
    pub step: u64,
}

impl Grid {
    /// The windows that hold a position, and the last position that the same ones hold.
    pub fn windows_of(self, position: u64) -> (Range<u64>, u64) {
        let windows = position.saturating_sub(self.size).div_ceil(self.step)..position.div_ceil(self.step);
        let last = self.bases(windows.start).end.min(self.bases(windows.end).start);
        (windows, last)
    }

    pub fn bases(self, window: u64) -> Range<u64> {
        window * self.step..window * self.step + self.size
    }
}

/// Consecutive sites of one span that lie in the same windows.
pub(super) struct Segment {
    pub span: usize,
    pub windows: Range<u64>,
    /// The one position of its sites, if the segment after it may have more sites there.
    pub position: Option<u64>,
    pub sums: Sums,
}

/// Turns segments into windows, from the first of each span that holds a segment to the last.
pub(super) struct Slider<F> {
    /// The latest segment, which the next may continue.
    latest: Option<Segment>,
    /// The segments of window `next`, and their total.
    inside: VecDeque<Segment>,
    total: Sums,
    next: u64,
    emit: F,
}

impl<F: FnMut(usize, u64, &Sums) -> Result<()>> Slider<F> {
    /// `emit` gets the span, the number and the sums of each window.
    pub fn new(zero: Sums, emit: F) -> Self {
        Self { latest: None, inside: VecDeque::new(), total: zero, next: 0, emit }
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
        if self.inside.back().is_some_and(|last| last.span == segment.span) {
            self.emit_before(segment.span, segment.windows.start)?;
        } else {
            self.end_span()?;
            self.next = segment.windows.start;
        }
        self.total.add(&segment.sums, 1);
        match self.inside.back_mut() {
            Some(last) if last.windows == segment.windows => last.sums.add(&segment.sums, 1),
            _ => self.inside.push_back(segment),
        }
        Ok(())
    }

    fn end_span(&mut self) -> Result<()> {
        let end = self.inside.back().map(|last| (last.span, last.windows.end));
        end.map_or(Ok(()), |(span, end)| self.emit_before(span, end))
    }

    fn emit_before(&mut self, span: usize, end: u64) -> Result<()> {
        while self.next < end {
            (self.emit)(span, self.next, &self.total)?;
            self.next += 1;
            while let Some(left) = self.inside.pop_front_if(|first| first.windows.end <= self.next) {
                self.total.add(&left.sums, -1);
            }
        }
        Ok(())
    }
}
