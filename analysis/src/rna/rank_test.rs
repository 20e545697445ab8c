//! The two-sided Mann-Whitney test of one group of cells against all the others.

use cytearc_compute::sparse::Ranks;

use super::statistics::two_tails;

/// A group with at most this many ways to be chosen gets the exact test.
const EXACT_WAYS: u64 = 100_000;

/// The test for groups of given sizes.
pub struct RankTest<'a> {
    sizes: &'a [u64],
    cells: u64,
    /// The most cells in the smaller side of a test that is exact, or zero.
    exact_size: u64,
}

impl<'a> RankTest<'a> {
    pub fn new(sizes: &'a [u64]) -> Self {
        let cells = sizes.iter().sum();
        let is_few = |side: &u64| {
            (0..*side)
                .try_fold(1, |ways, at| Some(ways * (cells - at) / (at + 1)).filter(|&it| it <= EXACT_WAYS))
                .is_some()
        };
        let sides = sizes.iter().map(|&size| size.min(cells - size));
        Self { sizes, cells, exact_size: sides.filter(|&side| side >= 2).filter(is_few).max().unwrap_or(0) }
    }

    /// For each number of cells that is tested exactly, the ways to choose them with each doubled sum of ranks.
    pub fn ways(&self, ranks: &Ranks) -> Vec<Vec<u64>> {
        let most = self.exact_size as usize;
        if most == 0 {
            return Vec::new();
        }
        let mut ways: Vec<_> = (0..=most).map(|size| vec![0; 2 * size * self.cells as usize + 1]).collect();
        ways[0][0] = 1;
        let mut below = 0;
        for tied in ranks.tie_sizes() {
            for size in (1..=most).rev() {
                let (fewer, own) = ways.split_at_mut(size);
                let mut choices = 1;
                for taken in 1..=tied.min(size) {
                    choices = choices * (tied + 1 - taken) / taken;
                    let sums = own[0][taken * (2 * below + tied + 1)..].iter_mut().zip(&fewer[size - taken]);
                    sums.for_each(|(sum, ways)| *sum += choices as u64 * ways);
                }
            }
            below += tied;
        }
        ways
    }

    /// The area under the curve of a group, its p-value, and −log₁₀ of that.
    pub fn test(&self, group: usize, ranks: &Ranks, ways: &[Vec<u64>]) -> [f64; 3] {
        let (size, doubled, all) = (self.sizes[group], ranks.groups[group].doubled_ranks, self.cells);
        let (pairs, wins) = ((size * (all - size)) as f64, (doubled - size * (size + 1)) as f64 / 2.0);
        let (side, observed) = if 2 * size <= all { (size, doubled) } else { (all - size, all * (all + 1) - doubled) };
        if let Some(ways) = ways.get(side as usize) {
            let (observed, sum) = (observed as usize, |ways: &[u64]| ways.iter().sum::<u64>() as f64);
            let p = (2.0 * sum(&ways[..=observed]).min(sum(&ways[observed..])) / sum(ways)).min(1.0);
            return [wins / pairs, p, libm::log10(p).abs()];
        }
        let untied = u128::from(all).pow(3) - u128::from(all) - ranks.ties;
        let (variance, excess) = (pairs / 12.0 * untied as f64 / (all * (all - 1)) as f64, (wins - pairs / 2.0).abs());
        let (p, log) = if excess > 0.5 { two_tails((excess - 0.5) / variance.sqrt()) } else { (1.0, 0.0) };
        [wins / pairs, p, log]
    }
}
