use cytearc_storage::{Context, Error, Result};
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::filter::within;
use super::trend::Scatter;
use super::{Checked, GeneSummary, Sizes, checked, require};

/// Mitochondrial, ribosomal, cyclin, MHC, histone and sex-linked genes, of humans and mice.
const BLACKLIST: &str = concat!(
    r"^(MT-|M?RP[SL]|CCN[A-Z]|HLA-|H2-|HIST)|",
    r"^(H1[-F][1-6]|(H2A|H2B|H3|H4)C\d+|H2AW|H3-4|H4-16|XIST|DDX3Y|USP9Y|EIF1AY|KDM5D|SRY|ZFY|UTY|TMSB4Y|NLGN4Y)$"
);
/// What the fit holds for each gene, and what each of its threads does.
const GENE_BYTES: [u64; 2] = [128, 64];
/// About what compiling and matching the blacklist takes.
const PATTERN_BYTES: u64 = 1 << 20;

/// The stage that picks the genes whose variance most exceeds that of others with a like mean.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VariableGenes {
    /// How many to pick.
    pub top_n: usize,
    /// The fewest cells that must have a gene, if not 1% of them, from 3 up to 20.
    pub min_cells: Option<usize>,
    /// A gene must be in fewer cells than this, if not in at most 99.5% of them.
    pub max_cells: Option<usize>,
    /// A lower bound on log₂ of a gene's mean in the cells that have it.
    pub min_mean: Option<f64>,
    /// An upper bound on the same.
    pub max_mean: Option<f64>,
    /// A lower bound on log₂ of a gene's score.
    pub min_var: Option<f64>,
    /// An upper bound on the same.
    pub max_var: Option<f64>,
    /// Whether a gene on one of those bounds is a candidate.
    pub keep_bounds: bool,
    /// The most anchors of the trend, beside its ends.
    pub n_bins: usize,
    /// The share of the range of log means that each anchor looks at on either side.
    pub lowess_frac: f64,
    /// A regular expression for the names to leave out, whatever their case, if not the standard one. It may be empty.
    pub blacklist: Option<String>,
}

impl Default for VariableGenes {
    fn default() -> Self {
        Self {
            top_n: 1000,
            min_cells: None,
            max_cells: None,
            min_mean: None,
            max_mean: None,
            min_var: None,
            max_var: None,
            keep_bounds: false,
            n_bins: 200,
            lowess_frac: 0.1,
            blacklist: None,
        }
    }
}

/// The highly variable genes.
#[derive(Debug, Clone, PartialEq)]
pub struct Variable {
    /// Their indices, ascending.
    pub genes: Vec<u32>,
    /// Every gene's variance over the trend's, or zero if it does not vary.
    pub scores: Vec<f64>,
}

impl VariableGenes {
    /// Checks the parameters.
    pub fn check(&self) -> Checked {
        require(self.top_n >= 1, "top_n must be at least 1")?;
        require(self.n_bins >= 1, "n_bins must be at least 1")?;
        require((0.0..=1.0).contains(&self.lowess_frac), "lowess_frac must be from 0 to 1")?;
        self.excluded().map(drop)
    }

    /// Its memory.
    pub fn bytes(&self, sizes: &Sizes) -> u64 {
        PATTERN_BYTES + GENE_BYTES.iter().sum::<u64>() * sizes.genes as u64
    }

    fn excluded(&self) -> std::result::Result<Option<Regex>, String> {
        let pattern = Some(self.blacklist.as_deref().unwrap_or(BLACKLIST)).filter(|pattern| !pattern.is_empty());
        // As in Python's `re.match`, a pattern is tied to the start of a name.
        let build = |pattern| RegexBuilder::new(&format!("^(?:{pattern})")).case_insensitive(true).build();
        pattern.map(build).transpose().map_err(|error| {
            let why = error.to_string();
            format!("blacklist is not a regular expression: {}", why.rsplit("error: ").next().unwrap_or_default())
        })
    }

    fn scores(&self, summary: &GeneSummary, context: &Context) -> Result<Vec<f64>> {
        let genes = summary.mean.len();
        let [shared, each] = GENE_BYTES.map(|bytes| bytes * genes as u64);
        let threads = context.resources.workers_for(shared, each, || format!("scoring {genes} genes"))?;
        let logs = |(&mean, &variance): (&f64, &f64)| (variance > 0.0).then(|| (libm::log(mean), libm::log(variance)));
        let points: Vec<_> = summary.mean.iter().zip(&summary.variance).map(logs).collect();
        if points.iter().all(Option::is_none) {
            let problem = format!("no gene varies among the {} cells, so there is nothing to analyse", summary.cells);
            return Err(Error::invalid("highly variable genes", problem));
        }
        let scatter = Scatter::new(points.iter().flatten().copied().collect());
        let trend = scatter.trend(self.n_bins, self.lowess_frac, threads)?;
        Ok(points.iter().map(|point| point.map_or(0.0, |(x, y)| libm::exp(y - trend(x)))).collect())
    }

    /// Scores the genes that have these `names`, and picks the best.
    pub fn run(&self, summary: &GeneSummary, names: &[String], context: &Context) -> Result<Variable> {
        checked("hvg", self.check())?;
        let (scores, excluded, cells) = (self.scores(summary, context)?, self.excluded().ok().flatten(), summary.cells);
        let fewest = self.min_cells.unwrap_or(cells.div_ceil(100).clamp(3, 20).min((cells / 5).max(1)));
        let most = self.max_cells.map_or(cells * 199 / 200, |most| most.saturating_sub(usize::from(!self.keep_bounds)));
        let inside = |value, low: Option<f64>, high: Option<f64>| {
            within(value, low.map(libm::exp2), high.map(libm::exp2), self.keep_bounds)
        };
        let is_candidate = |&gene: &usize| {
            let detected = summary.detected[gene] as usize;
            (fewest..=most).contains(&detected)
                && inside(summary.mean[gene] * cells as f64 / detected.max(1) as f64, self.min_mean, self.max_mean)
                && inside(scores[gene], self.min_var, self.max_var)
                && !excluded.as_ref().is_some_and(|excluded| excluded.is_match(&names[gene]))
        };
        let mut best: Vec<usize> = (0..scores.len()).filter(is_candidate).collect();
        if best.is_empty() {
            let problem = format!(
                "no gene is a candidate: each must be in {fewest} to {most} of the {cells} cells, within the bounds \
                 and off the blacklist. Widen hvg.min_cells or hvg.max_cells, or change hvg.blacklist"
            );
            return Err(Error::invalid("highly variable genes", problem));
        }
        if best.len() < self.top_n {
            log::warn!("only {} genes are candidates, and not {}: all of them are used", best.len(), self.top_n);
        }
        best.sort_by(|&left, &right| scores[right].total_cmp(&scores[left]));
        let mut genes: Vec<u32> = best.into_iter().take(self.top_n).map(|gene| gene as u32).collect();
        genes.sort_unstable();
        Ok(Variable { genes, scores })
    }
}
