//! A grouped assay: for each cell, the mean normalised value of each group of features.

use std::ops::Range;
use std::path::Path;

use cytearc_storage::counts::{
    Assay, CountStore, NewAssay, RowSource, Slabs, StoredRows, Written, add_assay, is_rna_kind,
};
use cytearc_storage::parallel::Workers;
use cytearc_storage::table::{Column, ColumnSource, bands};
use cytearc_storage::zarr::attributes;
use cytearc_storage::{Context, DataType, Element, Error, Numbers, Result, SparseRows, Values, with_element};
use serde_json::json;

use super::{Output, as_labels, membership_name};

/// The attribute of a grouped assay that names the assay it came from.
pub(super) const SOURCE_ATTRIBUTE: &str = "grouped_from_assay";

/// What is grouped.
#[derive(Debug, Clone, Default)]
pub struct GroupOptions {
    /// The name of the new assay.
    pub name: String,
    /// The feature column whose values are the groups. Missing values and -1 are in none.
    pub by: String,
    /// The assay that has it. By default the store's default.
    pub assay: Option<String>,
    /// How it is written. Only a grouped assay is ever replaced.
    pub output: Output,
}

/// Adds a grouped assay to a store.
pub fn group(store: &Path, options: &GroupOptions, context: &Context) -> Result<Written> {
    let store = CountStore::open(store, context)?;
    let source = store.assay(options.assay.as_deref())?;
    if source.name == options.name {
        return Err(Error::invalid(
            source.group.place(),
            "it would be replaced by its own groups: choose another name",
        ));
    }
    let (labels, groups) = groups_of(source.features.read(&options.by)?);
    if labels.is_empty() {
        let problem = format!("the column '{}' puts no feature in a group: choose another", options.by);
        return Err(Error::invalid(source.features.group.place(), problem));
    }
    let mut sizes = vec![0.0; labels.len()];
    groups.iter().flatten().for_each(|&group| sizes[group as usize] += 1.0);

    // The new assay measures the cells that its source did.
    let marks = store.cells.names()?.into_iter().find(|name| *name == membership_name(&source.name));
    let mut marks = marks.map(|name| store.cells.column(&name)).transpose()?;
    let measured = marks.as_ref().map_or(Ok(store.cells.rows()), count_set)?;
    if let Some(marks) = &mut marks {
        marks.name = membership_name(&options.name);
        marks.attributes.insert("assay".into(), json!(options.name));
    }
    let rows = source.rows_of(None, None, context)?;
    let context = context.holding(rows.bytes() + 16 * groups.len() as u64);
    let matrix = Means { normalisation: Normalisation::fit(&source, &rows, measured, &context)?, rows, groups, sizes };

    let features = vec![ColumnSource::from_text("ids", labels.iter().map(|label| format!("group_{label}")))];
    let assay = NewAssay { name: options.name.clone(), kind: "Assay".into(), features, matrix: &matrix };
    let about = attributes(json!({SOURCE_ATTRIBUTE: source.name, "grouped_group_column": options.by}));
    let Output { profile, policy, overwrite } = options.output;
    let replaces = overwrite.then_some(SOURCE_ATTRIBUTE);
    add_assay(&store, (assay, about), marks.into_iter().collect(), replaces, profile, policy, &context)
}

fn count_set(flags: &ColumnSource) -> Result<usize> {
    let count = |rows| match flags.read(rows)?.values {
        Values::Numbers(flags) => Ok(flags.to_i64().iter().filter(|&&flag| flag != 0).count()),
        Values::Text(_) => Err(Error::damaged(&flags.name, "it holds text where booleans are needed")),
    };
    bands(flags.rows()).map(count).sum()
}

/// The sorted labels of the groups, and the group of each feature.
fn groups_of(column: Column) -> (Vec<String>, Vec<Option<u32>>) {
    let numbers = if let Values::Numbers(numbers) = &column.values { numbers.to_f64() } else { Vec::new() };
    let is_float = column.values.data_type().is_some_and(DataType::is_float);
    let labels = as_labels(column).values.into_text();
    let is_grouped = |&at: &usize| !labels[at].trim().is_empty() && numbers.get(at) != Some(&-1.0);
    let mut members: Vec<usize> = (0..labels.len()).filter(is_grouped).collect();
    members.sort_by(|&one, &other| match numbers.is_empty() {
        true => labels[one].cmp(&labels[other]),
        false => numbers[one].total_cmp(&numbers[other]),
    });
    let (mut names, mut groups) = (Vec::new(), vec![None; labels.len()]);
    for members in members.chunk_by(|&one, &other| labels[one] == labels[other]) {
        members.iter().for_each(|&feature| groups[feature] = Some(names.len() as u32));
        let label = &labels[members[0]];
        // As Python writes a float.
        names.push(if is_float && numbers[members[0]].fract() == 0.0 { format!("{label}.0") } else { label.clone() });
    }
    (names, groups)
}

/// How CyteArc normalises each type of assay.
enum Normalisation {
    /// A count's share of its cell's total, times a factor for its feature: library size, or TF-IDF.
    Share(Vec<f64>),
    /// The centred log ratio, with each feature's geometric mean over the cells.
    LogRatio(Vec<f64>),
    None,
}

impl Normalisation {
    fn fit(assay: &Assay, rows: &StoredRows, cells: usize, context: &Context) -> Result<Self> {
        let cells = cells.max(1) as f64;
        Ok(match &assay.kind[..] {
            kind if is_rna_kind(kind) => {
                let factor = assay.group.attributes.get("size_factor").and_then(|factor| factor.as_f64());
                Self::Share(vec![factor.unwrap_or(1000.0); assay.shape()[1]])
            }
            "ATAC" => {
                let having = feature_sums(rows, |_| 1.0, context)?;
                Self::Share(having.iter().map(|having| (1.0 + cells / (1.0 + having)).log2()).collect())
            }
            "ADT" | "HTO" => {
                Self::LogRatio(feature_sums(rows, f64::ln_1p, context)?.iter().map(|sum| (sum / cells).exp()).collect())
            }
            _ => Self::None,
        })
    }
}

/// For each feature, the sum of `term` over its entries, added in the order of the cells.
fn feature_sums(rows: &StoredRows, term: fn(f64) -> f64, context: &Context) -> Result<Vec<f64>> {
    let (slabs, mut sums) = (Slabs::new(rows, 0, context)?, vec![0.0; rows.shape()[1]]);
    context.progress.begin("fitting the normalisation", rows.shape()[0] as u64);
    Workers::new(slabs.workers).backlog(slabs.workers, |_| 1).map(
        slabs.rows.into_iter(),
        |slab: &mut SparseRows, range| {
            context.progress.advance(range.len() as u64);
            rows.read_rows(range, slab)?;
            Ok((std::mem::take(&mut slab.columns), slab.values.to_f64().into_iter().map(term).collect::<Vec<_>>()))
        },
        |(columns, terms)| {
            columns.iter().zip(terms).for_each(|(&column, term)| sums[column as usize] += term);
            Ok(())
        },
    )?;
    Ok(sums)
}

struct Means<'a> {
    rows: StoredRows<'a>,
    normalisation: Normalisation,
    groups: Vec<Option<u32>>,
    sizes: Vec<f64>,
}

impl Means<'_> {
    /// Adds the normalised values of one cell to the `sums` of their groups.
    fn add<T: Element>(&self, columns: &[u32], values: &[T], sums: &mut [f64]) {
        let entries = columns.iter().zip(values).map(|(&column, value)| (column as usize, value.to_f64()));
        let total = Some(values.iter().map(|value| value.to_f64()).sum()).filter(|&total| total != 0.0).unwrap_or(1.0);
        for (column, count) in entries {
            let Some(group) = self.groups[column] else { continue };
            sums[group as usize] += match &self.normalisation {
                Normalisation::Share(factors) => factors[column] * count / total,
                Normalisation::LogRatio(means) => (count / means[column]).ln_1p(),
                Normalisation::None => count,
            };
        }
    }
}

impl RowSource for Means<'_> {
    fn place(&self) -> String {
        format!("the groups of {}", self.rows.place())
    }

    fn shape(&self) -> [usize; 2] {
        [self.rows.shape()[0], self.sizes.len()]
    }

    fn data_type(&self) -> DataType {
        DataType::F64
    }

    /// A row has no more entries than the one that it is made from, which is held beside it.
    fn entries_before(&self, row: usize) -> u64 {
        self.rows.entries_before(row)
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        let (mut slab, mut sums, mut means) = (SparseRows::default(), vec![0.0; self.sizes.len()], Vec::new());
        self.rows.read_rows(rows, &mut slab)?;
        *out = SparseRows::default();
        for span in (0..slab.rows()).map(|row| slab.span(row)) {
            let columns = &slab.columns[span.clone()];
            with_element!(slab.values.data_type(), T => self.add(columns, &slab.values.as_slice::<T>()[span], &mut sums));
            for (group, sum) in (0..).zip(&mut sums).filter(|(_, sum)| **sum != 0.0) {
                out.columns.push(group);
                means.push(std::mem::take(sum) / self.sizes[group as usize]);
            }
            out.indptr.push(means.len());
        }
        out.values = Numbers::from_slice(&means);
        Ok(())
    }

    fn next_boundary(&self, row: usize) -> usize {
        self.rows.next_boundary(row)
    }

    fn reader_bytes(&self) -> u64 {
        self.rows.reader_bytes() + 8 * self.sizes.len() as u64
    }
}
