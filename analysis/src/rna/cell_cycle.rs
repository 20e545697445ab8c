use std::borrow::Cow;
use std::collections::HashMap;

use cytearc_compute::sparse::{RowPass, Submatrix};
use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

use super::twister::Twister;
use super::{Cells, Checked, GeneSummary, LIBRARY_SIZE, Sizes, checked, cycle_genes, require};

/// The stage that scores each cell for the S and G2/M phases, against control genes of like expression.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CellCycle {
    /// The genes of the S phase, if not the standard ones.
    pub s_genes: Option<Vec<String>>,
    /// The genes of the G2/M phase, if not the standard ones.
    pub g2m_genes: Option<Vec<String>>,
    /// The controls to draw from each bin, if not as many as the shorter list has genes.
    pub ctrl_size: Option<usize>,
    /// Whether the scores are means of ln(1 + value).
    pub log_transform: bool,
    /// The bins of mean expression.
    pub n_bins: usize,
    /// The seed for drawing controls.
    pub rand_seed: u32,
}

impl Default for CellCycle {
    fn default() -> Self {
        Self { s_genes: None, g2m_genes: None, ctrl_size: None, log_transform: true, n_bins: 50, rand_seed: 4466 }
    }
}

/// The features that stand for each phase.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PhaseGenes {
    sets: [Vec<usize>; 2],
}

/// Each cell's mean over a phase's genes, less its mean over their controls.
#[derive(Debug, Clone, PartialEq)]
pub struct CycleScores {
    /// For the S phase.
    pub s_score: Vec<f64>,
    /// For the G2/M phase.
    pub g2m_score: Vec<f64>,
}

impl CycleScores {
    /// Each cell's phase: `G1`, `S` or `G2M`.
    pub fn phases(&self) -> Vec<&'static str> {
        let phase = |(&s, &g2m): (&f64, &f64)| match (s < 0.0 && g2m < 0.0, g2m > s) {
            (true, _) => "G1",
            (false, true) => "G2M",
            (false, false) => "S",
        };
        self.s_score.iter().zip(&self.g2m_score).map(phase).collect()
    }
}

impl CellCycle {
    /// Checks the parameters.
    pub fn check(&self) -> Checked {
        require(self.lists().iter().all(|list| !list.is_empty()), "s_genes and g2m_genes must each name a gene")?;
        require(self.ctrl_size != Some(0), "ctrl_size must be at least 1")?;
        require(self.n_bins >= 2, "n_bins must be at least 2")
    }

    /// Its memory.
    pub fn bytes(&self, sizes: &Sizes) -> u64 {
        sizes.reader + (32 * sizes.kept + 64 * sizes.genes) as u64
    }

    fn lists(&self) -> [Vec<&str>; 2] {
        let [s, g2m] = cycle_genes::standard();
        [(&self.s_genes, s), (&self.g2m_genes, g2m)].map(|(given, standard)| {
            given.as_ref().map_or(standard, |genes| genes.iter().map(String::as_str).collect())
        })
    }

    /// Finds the genes among features with these `names`, whatever their case and under earlier symbols too.
    /// If a phase has none, it says so and returns nothing: the stage is then skipped.
    pub fn find(&self, names: &[String]) -> Result<Option<PhaseGenes>> {
        checked("cell_cycle", self.check())?;
        let mut features: HashMap<String, Vec<usize>> = HashMap::new();
        names.iter().enumerate().for_each(|(at, name)| features.entry(name.to_uppercase()).or_default().push(at));
        let find = |gene: &&str| cycle_genes::symbols(&gene.to_uppercase()).find_map(|symbol| features.get(symbol));
        let (lists, mut sets) = (self.lists(), [Vec::new(), Vec::new()]);
        for ((list, set), phase) in lists.iter().zip(&mut sets).zip(["S", "G2M"]) {
            let found: Vec<_> = list.iter().filter_map(find).collect();
            if found.is_empty() {
                log::warn!(
                    "no feature is named like a gene of the {phase} phase, such as {}, so the cell cycle is skipped: \
                     cell_cycle.s_genes and cell_cycle.g2m_genes take other names",
                    list[0]
                );
                return Ok(None);
            }
            if found.len() < list.len() {
                log::info!("the assay has {} of the {} genes of the {phase} phase", found.len(), list.len());
            }
            set.extend(found.into_iter().flatten());
            set.sort_unstable();
            set.dedup();
        }
        Ok(Some(PhaseGenes { sets }))
    }

    /// Each gene's bin: its rank by mean, the lowest among ties, over the genes that a bin holds.
    fn bins(&self, means: &[f64]) -> Vec<usize> {
        let mut sorted = means.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        let width = ((means.len() as f64 / (self.n_bins - 1) as f64).round_ties_even() as usize).max(1);
        means.iter().map(|mean| (sorted.partition_point(|other| other < mean) + 1) / width).collect()
    }

    fn controls(&self, set: &[usize], bins: &[usize]) -> Vec<usize> {
        let size = self.ctrl_size.unwrap_or_else(|| self.lists().iter().map(Vec::len).min().unwrap_or(1));
        let (mut random, mut controls) = (Twister::new(self.rand_seed), Vec::new());
        let mut used: Vec<usize> = set.iter().map(|&gene| bins[gene]).collect();
        used.sort_unstable();
        used.dedup();
        for bin in used {
            let mut members: Vec<usize> = (0..bins.len()).filter(|&gene| bins[gene] == bin).collect();
            if members.len() > size {
                random.shuffle(&mut members);
            }
            controls.extend(members.into_iter().take(size).filter(|gene| !set.contains(gene)));
        }
        controls
    }

    /// Scores the cells in one pass.
    pub fn run(
        &self,
        genes: &PhaseGenes,
        cells: &Cells,
        summary: &GeneSummary,
        context: &Context,
    ) -> Result<CycleScores> {
        let bins = self.bins(if self.log_transform { &summary.log_mean } else { &summary.mean });
        let ([s, g2m], controls) = (&genes.sets, genes.sets.each_ref().map(|set| self.controls(set, &bins)));
        if controls.iter().any(Vec::is_empty) {
            log::warn!("the assay has too few genes for controls, so a cell-cycle score is its genes' plain mean");
        }
        let sets = [s, &controls[0], g2m, &controls[1]];
        // For each gene, 1 for each set that it is in.
        let mut weights = vec![[0.0; 4]; bins.len()];
        for (number, set) in sets.iter().enumerate() {
            set.iter().for_each(|&gene| weights[gene][number] = 1.0);
        }
        let used: Vec<bool> = weights.iter().map(|weights| *weights != [0.0; 4]).collect();
        let sizes = sets.map(|set| set.len());
        let scoring =
            Scoring { totals: Cow::from(&cells.totals), weights: Cow::from(&weights), sizes, logs: self.log_transform };
        let (context, mut scores) =
            (context.holding((16 * cells.count() + 48 * bins.len()) as u64), (Vec::new(), Vec::new()));
        cells.by_cell(&used, "scoring the cell cycle").spread(&scoring, &context, |own| {
            scores.extend(own);
            Ok(())
        })?;
        Ok(CycleScores { s_score: scores.0, g2m_score: scores.1 })
    }
}

/// The pass that gives each cell's two scores, from four sets of genes.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Scoring<'a> {
    totals: Cow<'a, [f64]>,
    weights: Cow<'a, [[f64; 4]]>,
    sizes: [usize; 4],
    logs: bool,
}

impl RowPass for Scoring<'_> {
    type Output = Vec<(f64, f64)>;

    fn run(
        &self,
        cells: &Submatrix,
        context: &Context,
        mut merge: impl FnMut(Self::Output) -> Result<()> + Send,
    ) -> Result<()> {
        merge(cells.map_rows(context, |cell, counts| {
            let mut sums = [0.0; 4];
            for &(gene, count) in counts {
                let value = LIBRARY_SIZE * count / self.totals[cell];
                let value = if self.logs { cytearc_compute::ln_1p(value) } else { value };
                sums.iter_mut().zip(self.weights[gene as usize]).for_each(|(sum, weight)| *sum += weight * value);
            }
            let mean = |set: usize| sums[set] / self.sizes[set].max(1) as f64;
            (mean(0) - mean(1), mean(2) - mean(3))
        })?)
    }

    fn row_bytes(&self, _: u64) -> u64 {
        16
    }
}
