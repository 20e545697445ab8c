//! The group `countSummaries` and the counts' fingerprint, gathered while the counts are written.

use cytearc_codecs::Compressor;
use cytearc_codecs::simd::chosen;
use cytearc_layout::fingerprint::{CountsHasher, feature_sums_key, row_digests};
use cytearc_layout::{CountLayout, DataType};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{MatrixRequest, RowSource, Slabs, Written};
use crate::parallel::Workers;
use crate::table::column_appender;
use crate::zarr::{Appender, Attributes, ElementType, attributes};
use crate::{Context, Draft, Element, Result, SparseRows, Values, with_element};

/// What some rows add.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RowSummary {
    digests: Vec<[u8; 16]>,
    sums: Vec<f64>,
    positive: Vec<i64>,
    set_sums: Vec<Vec<f64>>,
    column_positive: Vec<u32>,
}

/// A set of features, as a flag for each feature up to its last.
pub(super) struct Members {
    first: u32,
    flags: Vec<bool>,
}

impl Members {
    pub fn new(features: &[u32]) -> Self {
        let mut flags = vec![false; features.iter().max().map_or(0, |&last| last as usize + 1)];
        features.iter().for_each(|&feature| flags[feature as usize] = true);
        Self { first: features.iter().min().copied().unwrap_or(0), flags }
    }

    fn sum<T: Element>(&self, columns: &[u32], values: &[T]) -> f64 {
        let start = columns.partition_point(|&column| column < self.first);
        let entries = columns[start..].iter().zip(&values[start..]);
        let flagged = entries.map_while(|(&column, value)| Some((*self.flags.get(column as usize)?, value)));
        flagged.filter(|(member, _)| *member).fold(0.0, |sum, (_, value)| sum + value.to_f64())
    }
}

/// The sum that adding in column order in `f64` gives.
fn row_sum<T: Element>(values: &[T]) -> f64 {
    if T::DATA_TYPE.is_unsigned() && size_of::<T>() <= 2 {
        return values.iter().map(|value| value.to_pattern()).sum::<u64>() as f64;
    }
    values.iter().fold(0.0, |sum, value| sum + value.to_f64())
}

impl RowSummary {
    /// Summarises canonical rows of the stored type.
    pub fn new<T: Element>(slab: &SparseRows, features: usize, sets: &[Members]) -> Self {
        let values = slab.values.as_slice::<T>();
        let rows = || (0..slab.rows()).map(|row| (&slab.columns[slab.span(row)], &values[slab.span(row)]));
        let is_positive = |value: &T| T::DATA_TYPE.is_unsigned() || *value > T::default();
        let mut column_positive = vec![0; features];
        for (&column, value) in slab.columns.iter().zip(values) {
            column_positive[column as usize] += u32::from(is_positive(value));
        }
        Self {
            digests: row_digests(chosen().1, &slab.indptr, &slab.columns, values, T::to_pattern),
            sums: rows().map(|(_, values)| row_sum(values)).collect(),
            positive: rows()
                .map(|(_, values)| values.iter().filter(|value| is_positive(value)).count() as i64)
                .collect(),
            set_sums: sets
                .iter()
                .map(|set| rows().map(|(columns, values)| set.sum(columns, values)).collect())
                .collect(),
            column_positive,
        }
    }

    /// Adds the rows that follow.
    pub fn append(&mut self, more: Self) {
        self.digests.extend(more.digests);
        self.sums.extend(more.sums);
        self.positive.extend(more.positive);
        self.set_sums.resize(more.set_sums.len(), Vec::new());
        self.set_sums.iter_mut().zip(more.set_sums).for_each(|(all, more)| all.extend(more));
        self.column_positive.resize(more.column_positive.len(), 0);
        self.column_positive.iter_mut().zip(more.column_positive).for_each(|(all, more)| *all += more);
    }

    pub fn row_bytes(sets: usize) -> usize {
        32 + 8 * sets
    }

    pub fn bytes(&self) -> usize {
        self.sums.len() * Self::row_bytes(self.set_sums.len()) + 4 * self.column_positive.len()
    }
}

pub(super) struct SummaryWriter<'a> {
    draft: &'a Draft,
    path: String,
    sets: &'a [Vec<u32>],
    hasher: CountsHasher,
    sums: Appender,
    positive: Appender,
    set_sums: Vec<Appender>,
    column_positive: Vec<i64>,
}

fn start(draft: &Draft, path: &str, name: &str, rows: usize, data_type: DataType) -> Result<Appender> {
    column_appender(draft, &format!("{path}/{name}"), rows, ElementType::Number(data_type), Compressor::Zstd)
}

/// The path, below `countSummaries`, of each cell's total over these features.
pub(super) fn set_sums_path(features: &[u32]) -> String {
    format!("featureSums/{}", feature_sums_key(features))
}

impl<'a> SummaryWriter<'a> {
    pub fn new(draft: &'a Draft, assay: &str, layout: &CountLayout, sets: &'a [Vec<u32>]) -> Result<Self> {
        let (path, [cells, features]) = (format!("{assay}/countSummaries"), layout.shape);
        Ok(Self {
            hasher: CountsHasher::new(layout.shape, layout.data_type),
            sums: start(draft, &path, "rowSums", cells, DataType::F64)?,
            positive: start(draft, &path, "rowPositive", cells, DataType::I64)?,
            set_sums: (sets.iter().map(|set| start(draft, &path, &set_sums_path(set), cells, DataType::F64)))
                .collect::<Result<_>>()?,
            column_positive: vec![0; features],
            draft,
            path,
            sets,
        })
    }

    pub fn push(&mut self, rows: RowSummary) -> Result<()> {
        self.hasher.push(&rows.digests);
        self.column_positive.iter_mut().zip(rows.column_positive).for_each(|(all, more)| *all += i64::from(more));
        self.sums.push(&rows.sums.into())?;
        self.positive.push(&rows.positive.into())?;
        self.set_sums.iter_mut().zip(rows.set_sums).try_for_each(|(array, sums)| array.push(&sums.into()))
    }

    /// Returns the fingerprint of the counts.
    pub fn finish(self) -> Result<String> {
        let fingerprint = self.hasher.finish();
        let mut columns = start(self.draft, &self.path, "columnPositive", self.column_positive.len(), DataType::I64)?;
        columns.push(&Values::from(self.column_positive))?;
        [self.sums, self.positive, columns].into_iter().try_for_each(|array| array.finish(Attributes::new()))?;
        for (array, set) in self.set_sums.into_iter().zip(self.sets) {
            array.finish(attributes(json!({"features": set, "source_fingerprint": fingerprint})))?;
        }
        if !self.sets.is_empty() {
            self.draft.write_group(&format!("{}/featureSums", self.path), Attributes::new())?;
        }
        self.draft.write_group(&self.path, attributes(json!({"source_fingerprint": fingerprint})))?;
        Ok(fingerprint)
    }
}

/// Writes `countSummaries` alone into the group `assay`, for stored counts that stay where they are.
pub(super) fn write_summaries(
    draft: &Draft,
    assay: &str,
    source: &dyn RowSource,
    request: &MatrixRequest,
    context: &Context,
) -> Result<Written> {
    let (layout, mut entries) = (CountLayout::new(source.shape(), source.data_type(), request.policy), 0);
    let ([cells, features], sets) = (layout.shape, &request.feature_sets);
    let slabs = Slabs::new(source, 16 * features as u64, &context.holding(8 * features as u64))?;
    let mut writer = SummaryWriter::new(draft, assay, &layout, sets)?;
    let sets: Vec<_> = sets.iter().map(|set| Members::new(set)).collect();
    context.progress.begin(&format!("summarising {assay}"), cells as u64);
    Workers::new(slabs.workers).map(
        slabs.rows.into_iter(),
        |slab: &mut SparseRows, rows| {
            source.read_rows(rows.clone(), slab)?;
            slab.values = std::mem::take(&mut slab.values).cast(layout.data_type);
            slab.canonicalise().expect("a stored matrix repeats no entry");
            context.progress.advance(rows.len() as u64);
            Ok((slab.columns.len(), with_element!(layout.data_type, T => RowSummary::new::<T>(slab, features, &sets))))
        },
        |(more, summary)| {
            entries += more as u64;
            writer.push(summary)
        },
    )?;
    Ok(Written { layout, fingerprint: writer.finish()?, entries })
}
