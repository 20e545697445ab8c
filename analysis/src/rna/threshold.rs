//! Where to cut the scores of simulated doublets, which fall in two heaps: those like a cell, and those like none.

const BINS: usize = 256;
const MOST_SMOOTHINGS: usize = 10_000;

/// The bottom of the valley in the smoothed histogram of `scores` or, if it has none, Otsu's threshold.
pub fn threshold(scores: &[f64]) -> f64 {
    let (low, high) = scores.iter().fold((f64::MAX, f64::MIN), |(low, high), &it| (low.min(it), high.max(it)));
    if low == high {
        return low;
    }
    let (width, mut counts) = ((high - low) / BINS as f64, [0.0; BINS]);
    scores.iter().for_each(|score| counts[(((score - low) / width) as usize).min(BINS - 1)] += 1.0);
    low + width * (valley(counts).unwrap_or_else(|| otsu(&counts)) as f64 + 0.5)
}

/// The middle of each run of equal heights that has nothing higher beside it.
fn peaks(heights: &[f64]) -> Vec<usize> {
    let (mut start, mut peaks) = (0usize, Vec::new());
    for run in heights.chunk_by(|left, right| left == right) {
        let beside = [start.checked_sub(1), Some(start + run.len())];
        if beside.into_iter().flatten().filter_map(|at| heights.get(at)).all(|&other| other < run[0]) {
            peaks.push(start + (run.len() - 1) / 2);
        }
        start += run.len();
    }
    peaks
}

fn valley(mut heights: [f64; BINS]) -> Option<usize> {
    for _ in 0..MOST_SMOOTHINGS {
        match peaks(&heights)[..] {
            [left, right] => return (left..=right).min_by(|&a, &b| heights[a].total_cmp(&heights[b])),
            [] | [_] => return None,
            _ => {}
        }
        let third = |at: usize| heights[at.min(BINS - 1)] * (1.0 / 3.0);
        heights = std::array::from_fn(|at| third(at.saturating_sub(1)) + third(at) + third(at + 1));
    }
    None
}

/// The last bin of the lower class, in the split with the most variance between the classes.
fn otsu(counts: &[f64; BINS]) -> usize {
    let weigh = |(count, sum): (f64, f64), at: usize| (count + counts[at], sum + counts[at] * at as f64);
    let (all, mut below, mut best) = ((0..BINS).fold((0.0, 0.0), weigh), (0.0, 0.0), (0, 0.0));
    for at in 0..BINS - 1 {
        below = weigh(below, at);
        let gap = below.1 / below.0 - (all.1 - below.1) / (all.0 - below.0);
        let between = below.0 * (all.0 - below.0) * gap * gap;
        if between > best.1 {
            best = (at, between);
        }
    }
    best.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_heaps_are_cut_at_their_valley_and_one_in_its_middle() {
        let scores = |height: fn(usize) -> usize| -> Vec<f64> {
            (0..BINS).flat_map(|at| std::iter::repeat_n(at as f64, height(at))).collect()
        };
        assert_eq!(threshold(&scores(|at| 1 + at.abs_diff(40) + at % 2 * 3)).round(), 40.0);
        assert_eq!(threshold(&scores(|at| 300 - (2 * at).abs_diff(BINS - 1))).round(), 127.0);
        assert_eq!(threshold(&[0.25; 3]), 0.25);
    }
}
