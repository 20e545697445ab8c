//! Boxes of indices in any number of dimensions.

use std::ops::Range;

use crate::Values;

/// Every point of a box, in C order.
pub fn grid_points(region: Vec<Range<usize>>) -> impl ExactSizeIterator<Item = Vec<usize>> + Send {
    (0..region.iter().map(Range::len).product()).map(move |mut number: usize| {
        let mut point = vec![0; region.len()];
        for (at, range) in point.iter_mut().zip(&region).rev() {
            *at = range.start + number % range.len();
            number /= range.len();
        }
        point
    })
}

/// The box of a chunk, with its padding.
pub fn chunk_box(chunk: &[usize], shape: &[usize]) -> Vec<Range<usize>> {
    chunk.iter().zip(shape).map(|(at, len)| at * len..(at + 1) * len).collect()
}

/// Copies where two boxes overlap. Each set of values is its box in C order.
pub(super) fn copy_overlap(source: &Values, from: &[Range<usize>], target: &mut Values, to: &[Range<usize>]) {
    for_each_shared_run(from, to, |run, at| target.copy_from(source, run, at));
}

/// Calls `visit` for each run of elements that two boxes share, with its offsets in the first box and
/// its start in the second, both in C order.
pub fn for_each_shared_run(from: &[Range<usize>], to: &[Range<usize>], mut visit: impl FnMut(Range<usize>, usize)) {
    let mut overlap: Vec<_> = from.iter().zip(to).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect();
    if overlap.iter().any(Range::is_empty) {
        return;
    }
    // Trailing axes that both boxes span alike are copied as one run with the axis before them.
    let mut run = 1;
    for axis in (0..overlap.len()).rev() {
        run *= overlap[axis].len();
        overlap[axis].end = overlap[axis].start + 1;
        if from[axis] != to[axis] {
            break;
        }
    }
    for point in grid_points(overlap) {
        let offset = |within: &[Range<usize>]| {
            point.iter().zip(within).fold(0, |offset, (at, range)| offset * range.len() + at - range.start)
        };
        visit(offset(from)..offset(from) + run, offset(to));
    }
}
