use std::borrow::Cow;

use cytearc_compute::sparse::{Ranks, RowPass, Shares, Submatrix};
use cytearc_storage::parallel::Workers;
use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

use super::rank_test::RankTest;
use super::statistics::adjust;
use super::{Cells, LIBRARY_SIZE, Sizes};

/// A row of the table, in the order of [`Markers::COLUMNS`].
type Row = [f64; 10];
const FEWEST_AT_ONCE: usize = 8;

/// Every gene's statistics for each cluster against all other cells, on counts scaled to add up to 1,000.
#[derive(Debug, Clone, PartialEq)]
pub struct Markers {
    /// The clusters that were tested, ascending. One needs two cells inside it and two outside.
    pub clusters: Vec<u32>,
    /// The number of genes.
    pub genes: usize,
    /// Each of [`COLUMNS`](Self::COLUMNS), with all genes of one cluster after another.
    pub columns: [Vec<f64>; 10],
}

/// What a gene needs to count as a marker.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MarkerLimits {
    /// The least share of the cluster's cells that have it.
    pub min_frac_exp: Option<f64>,
    /// The least area under the curve.
    pub min_auc: Option<f64>,
    /// The largest adjusted p-value.
    pub max_p_adj: Option<f64>,
}

impl Default for MarkerLimits {
    fn default() -> Self {
        Self { min_frac_exp: Some(0.2), min_auc: Some(0.6), max_p_adj: Some(0.05) }
    }
}

impl Markers {
    /// The names of the statistics.
    pub const COLUMNS: [&str; 10] = [
        "score",
        "mean",
        "mean_rest",
        "frac_exp",
        "frac_exp_rest",
        "fold_change",
        "auc",
        "p_value",
        "p_value_adjusted",
        "neg_log10_p_value",
    ];

    fn held(sizes: &Sizes, clusters: usize) -> u64 {
        ((size_of::<Row>() * sizes.genes + 1024) * clusters + 4 * sizes.cells) as u64
    }

    /// The memory for testing a few clusters at a time, however many there are.
    pub fn bytes(sizes: &Sizes) -> u64 {
        Self::held(sizes, FEWEST_AT_ONCE) + sizes.reader + (16 * sizes.genes + 4 * sizes.kept) as u64
    }

    /// Tests every gene, and passes the clusters in order to `sink`: as many as fit for each pass over the counts.
    /// `labels` has the cluster of each kept cell.
    pub fn find(
        cells: &Cells,
        labels: &[u32],
        context: &Context,
        mut sink: impl FnMut(Self) -> Result<()>,
    ) -> Result<()> {
        let mut names = labels.to_vec();
        names.sort_unstable();
        let sizes: Vec<u64> = names.chunk_by(u32::eq).map(|cluster| cluster.len() as u64).collect();
        names.dedup();
        names.shrink_to_fit();
        let is_tested = |&group: &usize| sizes[group] >= 2 && labels.len() as u64 - sizes[group] >= 2;
        let tested: Vec<usize> = (0..sizes.len()).filter(is_tested).collect();
        if tested.len() < sizes.len() {
            let (untested, all) = (sizes.len() - tested.len(), sizes.len());
            log::warn!("{untested} of {all} clusters get no markers: each needs two cells inside it and two outside");
        }
        let shape = Sizes::new(cells.assay, labels.len());
        context
            .resources
            .admit(Self::bytes(&shape), || format!("testing {} genes in {} cells", shape.genes, shape.kept))?;
        // A quarter of what is spare stays for more threads.
        let spare = (context.resources.free() - Self::bytes(&shape)) as usize / 4 * 3;
        let at_once = FEWEST_AT_ONCE + spare / (size_of::<Row>() * shape.genes + 1024);

        let mut kept_groups = labels.iter().map(|label| names.partition_point(|name| name < label) as u32);
        let groups: Vec<u32> =
            cells.kept.iter().map(|kept| kept.then(|| kept_groups.next()).flatten().unwrap_or(0)).collect();
        tested.chunks(at_once).try_for_each(|part| {
            let columns = Self::test(cells, (&groups, &sizes), part, &context.holding(Self::held(&shape, part.len())))?;
            sink(Self { clusters: part.iter().map(|&at| names[at]).collect(), genes: shape.genes, columns })
        })
    }

    /// The columns of the `tested` groups, given each cell's group and each group's size.
    fn test(
        cells: &Cells,
        (groups, sizes): (&[u32], &[u64]),
        tested: &[usize],
        context: &Context,
    ) -> Result<[Vec<f64>; 10]> {
        let genes = cells.assay.shape()[1];
        let mut columns: [Vec<f64>; 10] = std::array::from_fn(|_| vec![0.0; tested.len() * genes]);
        if genes == 0 {
            return Ok(columns);
        }
        let (totals, mut done) = (Cow::from(&cells.totals), 0);
        cells.by_gene("ranking genes")?.spread(
            &Ranking { totals, groups: groups.into(), sizes: sizes.into(), tested: tested.into() },
            context,
            |rows| {
                for (number, column) in columns.iter_mut().enumerate() {
                    for (cluster, values) in column.chunks_mut(genes).enumerate() {
                        let own = rows.iter().skip(cluster).step_by(tested.len());
                        values[done..].iter_mut().zip(own).for_each(|(value, row)| *value = row[number]);
                    }
                }
                done += rows.len() / tested.len();
                Ok(())
            },
        )?;
        let [.., p_values, adjusted, _] = &mut columns;
        let by_cluster = p_values.chunks(genes).zip(adjusted.chunks_mut(genes));
        let adjust = |(): &mut (), (p_values, adjusted)| {
            adjust(p_values, adjusted);
            Ok(())
        };
        let step = || format!("adjusting the p-values of {genes} genes");
        Workers::new(context.resources.workers_for(0, 16 * genes as u64, step)?).map(by_cluster, adjust, Ok)?;
        Ok(columns)
    }

    /// One of [`COLUMNS`](Self::COLUMNS). Any other name has no values.
    pub fn column(&self, name: &str) -> &[f64] {
        Self::COLUMNS.iter().position(|&known| known == name).map_or(&[], |at| &self.columns[at])
    }

    /// The genes within `limits` for the cluster at `index`: by falling score, then significance, name and index.
    pub fn best(&self, index: usize, limits: &MarkerLimits, names: &[String]) -> Vec<usize> {
        let [score, _, _, share, _, _, auc, _, adjusted, significance] =
            self.columns.each_ref().map(|column| &column[index * self.genes..][..self.genes]);
        let passes = |&gene: &usize| {
            limits.min_frac_exp.is_none_or(|least| share[gene] >= least)
                && limits.min_auc.is_none_or(|least| auc[gene] >= least)
                && limits.max_p_adj.is_none_or(|most| adjusted[gene] <= most)
        };
        let mut genes: Vec<usize> = (0..self.genes).filter(passes).collect();
        genes.sort_by(|&left, &right| {
            let falling = |values: &[f64]| values[right].total_cmp(&values[left]);
            falling(score).then(falling(significance)).then_with(|| names[left].cmp(&names[right]))
        });
        genes
    }
}

/// The pass that gives each gene's rows.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ranking<'a> {
    totals: Cow<'a, [f64]>,
    groups: Cow<'a, [u32]>,
    sizes: Cow<'a, [u64]>,
    tested: Cow<'a, [usize]>,
}

impl RowPass for Ranking<'_> {
    type Output = Vec<Row>;

    fn run(
        &self,
        genes: &Submatrix,
        context: &Context,
        merge: impl FnMut(Vec<Row>) -> Result<()> + Send,
    ) -> Result<()> {
        let (Self { totals, groups, sizes, tested }, test) = (self, RankTest::new(&self.sizes));
        let describe = |ranks: Ranks, rows: &mut Vec<Row>| describe(&ranks, sizes, tested, &test, rows);
        let shares = Shares { scale: LIBRARY_SIZE, totals };
        genes.rank(shares, (groups, sizes), (context, 2 * self.row_bytes(0)), describe, merge)
    }

    fn row_bytes(&self, _: u64) -> u64 {
        (size_of::<Row>() * self.tested.len()) as u64
    }
}

/// Adds a gene's row for each `tested` group. Its adjusted p-value is left for later.
fn describe(ranks: &Ranks, sizes: &[u64], tested: &[usize], test: &RankTest, rows: &mut Vec<Row>) {
    let (groups, ways) = (ranks.groups, test.ways(ranks));
    let mean_rank = |group: usize| groups[group].dense_ranks as f64 / sizes[group] as f64;
    let (cells, all_ranks) = (sizes.iter().sum::<u64>(), (0..sizes.len()).map(mean_rank).sum::<f64>());
    let (sum, positive) = groups.iter().fold((0.0, 0), |all, group| (all.0 + group.sum, all.1 + group.positive));
    rows.extend(tested.iter().map(|&group| {
        let (own, inside, outside) = (&groups[group], sizes[group] as f64, (cells - sizes[group]) as f64);
        let (mean, mean_rest, [auc, p, log]) =
            (own.sum / inside, (sum - own.sum) / outside, test.test(group, ranks, &ways));
        let (share, share_rest) = (own.positive as f64 / inside, (positive - own.positive) as f64 / outside);
        // Dividing zero by zero gives a NaN whose sign depends on the processor.
        let fold_change = if positive == 0 { f64::NAN } else { mean / mean_rest };
        [mean_rank(group) / all_ranks, mean, mean_rest, share, share_rest, fold_change, auc, p, 0.0, log]
    }));
}
