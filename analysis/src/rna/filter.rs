use cytearc_storage::counts::{Assay, CountStore};
use cytearc_storage::table::BAND_ROWS;
use cytearc_storage::{Context, Error, Result, Values};
use serde::{Deserialize, Serialize};

use super::cells::numbers;
use super::statistics::{median, median_and_deviation, normal_quantile};
use super::{Checked, Labels, Sizes, checked, require};
use crate::Qc;

const COUNTS: [&str; 2] = ["nCounts", "nFeatures"];
const PERCENTAGES: [&str; 2] = ["percentMito", "percentRibo"];
/// Makes the median absolute deviation of a normal distribution its standard deviation.
const MAD_SCALE: f64 = 1.4826;

/// How the bounds on each measure are found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FilterMethod {
    /// So many median absolute deviations from the median.
    #[serde(alias = "auto")]
    Mad,
    /// Quantiles of a normal distribution around the median.
    Gaussian,
    /// As given.
    Manual,
}

/// The stage that drops cells whose quality measures are out of bounds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// How the bounds are found.
    pub method: FilterMethod,
    /// The cell columns to bound, if not the assay's standard measures.
    pub attrs: Option<Vec<String>>,
    /// For `mad`: the deviations that are allowed.
    pub n_mads: f64,
    /// For `mad`: a smaller sample is kept whole.
    pub min_cells_per_sample: usize,
    /// For `mad`: the column whose labels each get their own bounds.
    pub sample_column: Option<String>,
    /// For `gaussian`: the lower quantile.
    pub min_p: f64,
    /// For `gaussian`: the upper quantile.
    pub max_p: f64,
    /// For `manual`: a lower bound, or none, for each column.
    pub lows: Vec<Option<f64>>,
    /// For `manual`: an upper bound, or none, for each column.
    pub highs: Vec<Option<f64>>,
    /// For `manual`: whether a cell on a bound is kept.
    pub keep_bounds: bool,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            method: FilterMethod::Mad,
            attrs: None,
            n_mads: 3.0,
            min_cells_per_sample: 20,
            sample_column: None,
            min_p: 0.01,
            max_p: 0.99,
            lows: Vec::new(),
            highs: Vec::new(),
            keep_bounds: false,
        }
    }
}

/// The bounds that were put on one measure.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bound {
    /// The sample, if there are several.
    pub sample: Option<String>,
    /// The cell column.
    pub column: String,
    /// The lower bound.
    pub low: Option<f64>,
    /// The upper bound.
    pub high: Option<f64>,
}

/// What filtering leaves.
#[derive(Debug, Clone, PartialEq)]
pub struct Filtered {
    /// For each cell of the store, whether it is kept.
    pub kept: Vec<bool>,
    /// The bounds.
    pub bounds: Vec<Bound>,
}

/// Whether a value is between bounds or, if they are `closed`, on one.
pub(super) fn within(value: f64, low: Option<f64>, high: Option<f64>, closed: bool) -> bool {
    let ascends = |below: f64, above: f64| below < above || closed && below == above;
    low.is_none_or(|low| ascends(low, value)) && high.is_none_or(|high| ascends(value, high))
}

fn is_one_of(column: &str, measures: [&str; 2]) -> bool {
    column.rsplit('_').next().is_some_and(|last| measures.contains(&last))
}

impl Filter {
    /// Checks the parameters.
    pub fn check(&self) -> Checked {
        let usual = Self::default();
        let mad = (self.n_mads, self.min_cells_per_sample, &self.sample_column);
        let for_mad = mad != (usual.n_mads, usual.min_cells_per_sample, &None);
        let for_gaussian = (self.min_p, self.max_p) != (usual.min_p, usual.max_p);
        let for_manual = !self.lows.is_empty() || !self.highs.is_empty() || self.keep_bounds;
        let is = |method| self.method == method;
        require(is(FilterMethod::Mad) || !for_mad, "n_mads, min_cells_per_sample and sample_column need method=mad")?;
        require(is(FilterMethod::Gaussian) || !for_gaussian, "min_p and max_p need method=gaussian")?;
        require(is(FilterMethod::Manual) || !for_manual, "lows, highs and keep_bounds need method=manual")?;
        require(self.n_mads > 0.0 && self.n_mads.is_finite(), "n_mads must be above 0")?;
        require(self.min_cells_per_sample >= 2, "min_cells_per_sample must be at least 2")?;
        require(0.0 < self.min_p && self.min_p < self.max_p && self.max_p < 1.0, "it needs 0 < min_p < max_p < 1")?;
        require(self.attrs.as_ref().is_none_or(|attrs| !attrs.is_empty()), "attrs must name a column")?;
        let paired = !self.lows.is_empty() && self.lows.len() == self.highs.len();
        require(!is(FilterMethod::Manual) || paired, "method=manual needs as many lows as highs, one for each column")?;
        let ordered = |(low, high): (&Option<f64>, _)| low.is_none_or(|low| within(low, None, high, true));
        require(self.lows.iter().zip(self.highs.iter().copied()).all(ordered), "each of lows must be below its high")
    }

    /// The measures that are bounded and that the store has as cell columns.
    fn stored_measures(&self, store: &CountStore, assay: &Assay) -> Result<Vec<String>> {
        if let Some(attrs) = &self.attrs {
            return Ok(attrs.clone());
        }
        let standard = COUNTS.iter().chain(&PERCENTAGES).map(|measure| format!("{}_{measure}", assay.name));
        let cells = &store.cells.group;
        cells.expect(standard.clone());
        standard.filter_map(|name| cells.find_array(&name).map(|found| found.and(Some(name))).transpose()).collect()
    }

    /// The cell columns that it reads, all of which must exist.
    pub fn columns(&self, store: &CountStore, assay: &Assay) -> Result<Vec<String>> {
        let mut columns = self.stored_measures(store, assay)?;
        columns.extend(self.sample_column.clone());
        columns.iter().try_for_each(|column| store.cells.column(column).map(drop))?;
        Ok(columns)
    }

    /// Its memory.
    pub fn bytes(&self, sizes: &Sizes) -> u64 {
        let measures = self.attrs.as_ref().map_or(4, Vec::len);
        (sizes.cells * (8 * measures + 20) + 24 * sizes.kept + 256 * sizes.cells.min(BAND_ROWS)) as u64 + sizes.reader
    }

    /// Each measure's name and its value for every cell.
    fn measures(&self, store: &CountStore, assay: &Assay, context: &Context) -> Result<Vec<(String, Vec<f64>)>> {
        let stored = self.stored_measures(store, assay)?;
        if !stored.is_empty() {
            return stored.into_iter().map(|name| numbers(&store.cells, &name).map(|values| (name, values))).collect();
        }
        // CyteArc adds the measures only when it first opens a store that it imported.
        let qc = Qc::new(store, assay)?;
        let names = qc.cell_fields().into_iter().skip(1).map(|field| format!("{}_{}", assay.name, field.name));
        let mut measures: Vec<_> = names.map(|name| (name, Vec::with_capacity(store.cells.rows()))).collect();
        qc.run(&context.holding(32 * store.cells.rows() as u64), |band| {
            for ((_, all), values) in measures.iter_mut().zip(&band[1..]) {
                if let Values::Numbers(values) = values {
                    all.extend(values.to_f64());
                }
            }
            Ok(())
        })?;
        Ok(measures)
    }

    /// Filters the cells marked in `input`. One that lacks a measure is dropped.
    pub fn run(&self, store: &CountStore, assay: &Assay, input: &[bool], context: &Context) -> Result<Filtered> {
        checked("filtering", self.check())?;
        let count = |marks: &[bool]| marks.iter().filter(|&&marked| marked).count();
        let sizes = Sizes::new(assay, count(input));
        context.resources.admit(self.bytes(&sizes), || format!("filtering {} cells", sizes.cells))?;
        let measures = self.measures(store, assay, context)?;
        if self.method == FilterMethod::Manual && self.lows.len() != measures.len() {
            let names: Vec<_> = measures.iter().map(|measure| measure.0.as_str()).collect();
            return Err(Error::invalid("filtering", format!("give a low and a high for each of {}", names.join(", "))));
        }
        let is_complete = |cell: usize| input[cell] && measures.iter().all(|(_, values)| values[cell].is_finite());
        let mut kept: Vec<bool> = (0..input.len()).map(is_complete).collect();
        let complete: Vec<usize> = (0..input.len()).filter(|&cell| kept[cell]).collect();
        let samples = match &self.sample_column {
            Some(column) => Labels::read(&store.cells, column, &kept)?,
            None => Labels::uniform(complete.len()),
        };
        let mut bounds = Vec::new();
        for (members, sample) in samples.members().iter().zip(&samples.names).filter(|it| !it.0.is_empty()) {
            if self.method == FilterMethod::Mad && members.len() < self.min_cells_per_sample {
                log::warn!("{sample}: {} cells are too few to filter, so all are kept", members.len());
                continue;
            }
            let cells = || members.iter().map(|&member| complete[member as usize]);
            for (number, (column, values)) in measures.iter().enumerate() {
                let (low, high) = self.bounds(number, column, cells().map(|cell| values[cell]).collect())?;
                let closed = self.keep_bounds || self.method == FilterMethod::Gaussian && low == high;
                cells().for_each(|cell| kept[cell] &= within(values[cell], low, high, closed));
                let sample = self.sample_column.as_ref().map(|_| sample.clone());
                bounds.push(Bound { sample, column: column.clone(), low, high });
            }
        }
        if count(&kept) == 0 {
            let problem = format!("none of {} cells passes: widen the bounds, or switch the stage off", sizes.kept);
            return Err(Error::invalid("filtering", problem));
        }
        if self.method != FilterMethod::Manual && 2 * count(&kept) < sizes.kept {
            log::warn!("filtering keeps only {} of {} cells: check for empty droplets", count(&kept), sizes.kept);
        }
        Ok(Filtered { kept, bounds })
    }

    /// The bounds on measure `number`, given its values in one sample.
    fn bounds(&self, number: usize, column: &str, mut values: Vec<f64>) -> Result<(Option<f64>, Option<f64>)> {
        match self.method {
            FilterMethod::Manual => Ok((self.lows[number], self.highs[number])),
            FilterMethod::Gaussian => {
                let mean = values.iter().sum::<f64>() / values.len() as f64;
                let squares: f64 = values.iter().map(|value| (value - mean) * (value - mean)).sum();
                let (spread, centre) = ((squares / values.len() as f64).sqrt(), median(&mut values));
                Ok([self.min_p, self.max_p].map(|chance| Some(centre + spread * normal_quantile(chance))).into())
            }
            FilterMethod::Mad => {
                let is_count = is_one_of(column, COUNTS);
                if is_count && values.iter().any(|&value| value < 0.0) {
                    return Err(Error::invalid("filtering", format!("'{column}' is negative: import the raw counts")));
                }
                values.iter_mut().filter(|_| is_count).for_each(|value| *value = libm::log1p(*value));
                let (centre, deviation) = median_and_deviation(&mut values);
                let reach = self.n_mads * (MAD_SCALE * deviation);
                let (low, high) = (centre - reach, centre + reach);
                Ok(match () {
                    () if deviation == 0.0 => (None, None),
                    () if is_count => (Some(libm::expm1(low).max(0.0)), Some(libm::expm1(high).min(f64::MAX))),
                    () if is_one_of(column, PERCENTAGES) => (None, Some(high.clamp(0.0, 100.0))),
                    () => (Some(low), Some(high)),
                })
            }
        }
    }
}
