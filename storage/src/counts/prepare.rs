//! What CyteArc's first writable open would add to a store, so that ours open read-only at once.

use std::sync::Arc;

use cytearc_layout::fingerprint::{DatasetHasher, feature_selection};
use serde_json::json;

use super::summaries::set_sums_path;
use crate::table::{ColumnSource, bands};
use crate::zarr::{Array, Attributes, Node, attributes};
use crate::{Draft, Error, Numbers, Result, Values};

/// Cells with this many features or fewer start out inactive.
const MIN_FEATURES: f64 = 10.0;

/// The features whose share of each cell's counts is a standard measure of its quality.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FeatureSet {
    /// `percentMito` or `percentRibo`.
    pub name: &'static str,
    /// The regular expression that their names match, ignoring case.
    pub pattern: &'static str,
    /// Their indices, ascending.
    pub features: Vec<u32>,
}

/// The mitochondrial and the ribosomal set of features with these `names`, leaving out an empty one.
pub fn feature_sets(names: &[String]) -> Vec<FeatureSet> {
    let set = |(name, pattern): (&'static str, &'static str)| {
        let matches = |name: &str| {
            let starts =
                |prefix: &str| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
            pattern.split('|').any(|choice| starts(&choice[1..]))
        };
        let features: Vec<u32> = (0..).zip(names).filter(|(_, name)| matches(name)).map(|(index, _)| index).collect();
        (!features.is_empty()).then_some(FeatureSet { name, pattern, features })
    };
    [("percentMito", "^MT-"), ("percentRibo", "^RPS|^RPL|^MRPS|^MRPL")].into_iter().filter_map(set).collect()
}

/// The names of the columns that preparing `assay` may add to the cell table.
pub fn cell_column_names(assay: &str) -> [String; 4] {
    ["nCounts", "nFeatures", "percentMito", "percentRibo"].map(|name| format!("{assay}_{name}"))
}

/// The names of the columns that preparation adds to a feature table.
pub const FEATURE_COLUMN_NAMES: [&str; 2] = ["nCells", "dropOuts"];

/// The columns that follow from an assay's summaries, which are read back band by band.
pub(super) struct Prepared {
    /// The total, the number of features, then the percentages.
    pub cell_columns: Vec<ColumnSource>,
    pub feature_columns: [ColumnSource; 2],
    percent_patterns: Attributes,
}

impl Prepared {
    pub fn new(draft: &Draft, assay: &str, sets: &[FeatureSet], feature_ids: &[String]) -> Result<Self> {
        let open = |name: &str| match Node::open(draft.store(), &format!("{assay}/countSummaries/{name}"))? {
            Some(Node::Array(array)) => Ok(Arc::<Array>::from(array)),
            _ => Err(Error::Changed { place: draft.store().location().into() }),
        };
        let floats = |array: &Array, rows| match array.read_rows(rows)? {
            Values::Numbers(numbers) => Ok(numbers.to_f64()),
            Values::Text(_) => Err(Error::Changed { place: array.place() }),
        };
        let sums = open("rowSums")?;
        let cells = sums.spec().shape[0];
        let copy = |name: &str, array: Arc<Array>| {
            ColumnSource::new(&format!("{assay}_{name}"), cells, move |rows| {
                Ok(Values::from(floats(&array, rows)?).into())
            })
        };
        let mut cell_columns = vec![copy("nCounts", sums.clone()), copy("nFeatures", open("rowPositive")?)];
        let mut percent_patterns = Attributes::new();
        for set in sets {
            let (sums, parts) = (sums.clone(), open(&set_sums_path(&set.features))?);
            let mut column = ColumnSource::new(&format!("{assay}_{}", set.name), cells, move |rows| {
                let pairs = floats(&parts, rows.clone())?.into_iter().zip(floats(&sums, rows)?);
                Ok(Values::from(pairs.map(|(part, sum)| percentage(part, sum)).collect::<Vec<_>>()).into())
            });
            let ids: Vec<&str> = set.features.iter().map(|&feature| feature_ids[feature as usize].as_str()).collect();
            column.attributes = attributes(
                json!({"feature_selection_fingerprint": feature_selection(set.pattern, &set.features, &ids)}),
            );
            percent_patterns.insert(column.name.clone(), json!(set.pattern));
            cell_columns.push(column);
        }
        let present = open("columnPositive")?.read_integers(0..feature_ids.len())?;
        let absent: Vec<i64> = present.iter().map(|present| cells as i64 - present).collect();
        let [present_name, absent_name] = FEATURE_COLUMN_NAMES;
        let feature_columns = [(present_name, present), (absent_name, absent)]
            .map(|(name, values)| ColumnSource::from_values(name, Values::from(values)));
        Ok(Self { cell_columns, feature_columns, percent_patterns })
    }

    /// The attributes that mark the assay as prepared.
    pub fn attributes(
        &self,
        fingerprint: &str,
        cell_ids: &ColumnSource,
        feature_ids: &ColumnSource,
    ) -> Result<Attributes> {
        let mut hasher = DatasetHasher::new(fingerprint);
        for (label, column) in [
            ("cell_ids", cell_ids),
            ("feature_ids", feature_ids),
            ("cell_n_counts", &self.cell_columns[0]),
            ("cell_n_features", &self.cell_columns[1]),
            ("feature_n_cells", &self.feature_columns[0]),
        ] {
            hasher.begin_column(label, column.rows(), column.read(0..0)?.values.data_type());
            for rows in bands(column.rows()) {
                match column.read(rows)?.values {
                    Values::Numbers(numbers) => hasher.push_numbers(numbers.bytes()),
                    Values::Text(text) => text.iter().for_each(|value| hasher.push_text(value.trim_end_matches('\0'))),
                }
            }
        }
        Ok(attributes(json!({
            "is_assay": true, "prepared": true, "misc": {}, "percentFeatures": self.percent_patterns,
            "counts_fingerprint": fingerprint, "dataset_fingerprint": hasher.finish(),
        })))
    }

    /// The column `I` of the cell table and that table's attributes, when this is the default `assay`.
    /// Cells with few features are switched off, unless that would be half of them or more.
    pub fn active_cells(&self, assay: &str) -> Result<(ColumnSource, Attributes)> {
        let features = self.cell_columns[1].clone();
        let cells = features.rows();
        let passes = move |rows| match features.read(rows)?.values {
            Values::Numbers(counts) => {
                Ok::<_, Error>(counts.to_f64().iter().map(|&count| count > MIN_FEATURES).collect::<Vec<_>>())
            }
            Values::Text(_) => unreachable!("the column is made of numbers"),
        };
        let failing: Result<usize> =
            bands(cells).map(|rows| Ok(passes(rows)?.iter().filter(|&&passes| !passes).count())).sum();
        let filters = 2 * failing? < cells;
        let column = ColumnSource::new("I", cells, move |rows| {
            let active = if filters { passes(rows)? } else { vec![true; rows.len()] };
            Ok(Values::Numbers(Numbers::from_bools(&active)).into())
        });
        Ok((column, attributes(json!({"minFeaturesPerCell": {"assay": assay, "threshold": MIN_FEATURES as i64}}))))
    }
}

/// `part` as a percentage of `sum`, or NaN if that is zero.
pub fn percentage(part: f64, sum: f64) -> f64 {
    if sum == 0.0 { f64::NAN } else { 100.0 * part / sum }
}
