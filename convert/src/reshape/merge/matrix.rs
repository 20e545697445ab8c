//! The counts of one assay in several stores, as one source of rows.

use std::ops::Range;

use cytearc_storage::counts::{Assay, RowSource, StoredRows};
use cytearc_storage::{Context, DataType, Result, SparseRows};

use super::features::Joined;
use super::stack::{Stack, wider};
use crate::reshape::picks::Picks;

pub(super) struct Stacked<'a> {
    /// `None` for an input that lacks the assay, whose cells are empty.
    parts: Vec<Option<StoredRows<'a>>>,
    stack: Stack,
    /// The entries before each input.
    entries: Vec<u64>,
    width: usize,
    data_type: DataType,
}

impl<'a> Stacked<'a> {
    pub fn new(
        assays: &'a [Option<Assay>],
        picks: &'a [Picks],
        joined: &Joined,
        stack: &Stack,
        context: &Context,
    ) -> Result<Self> {
        let data_type = assays.iter().flatten().map(Assay::data_type).reduce(wider).unwrap_or_default();
        let mut stacked =
            Self { parts: vec![], stack: stack.clone(), entries: vec![0], width: joined.sources[0].len(), data_type };
        for (at, (assay, features)) in assays.iter().zip(&joined.sources).enumerate() {
            let context = context.holding(stacked.bytes());
            let part =
                assay.as_ref().map(|assay| assay.rows_of(picks[at].rows(), Some(features), &context)).transpose()?;
            let entries = part.as_ref().map_or(0, |part| part.entries_before(stack.span(at).len()));
            stacked.entries.push(stacked.entries[at] + entries);
            stacked.parts.push(part);
        }
        Ok(stacked)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        self.parts.iter().flatten().map(StoredRows::bytes).sum()
    }
}

impl RowSource for Stacked<'_> {
    fn place(&self) -> String {
        format!("the merge of {}", cytearc_storage::choices(self.parts.iter().flatten().map(StoredRows::place)))
    }

    fn shape(&self) -> [usize; 2] {
        [self.stack.rows(), self.width]
    }

    fn data_type(&self) -> DataType {
        self.data_type
    }

    fn entries_before(&self, row: usize) -> u64 {
        let part = self.stack.part_of(row);
        self.entries[part]
            + self.parts[part].as_ref().map_or(0, |own| own.entries_before(row - self.stack.span(part).start))
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        let parts: Vec<_> = self.stack.parts(rows).collect();
        // The writer widens the values of a whole slab faster than they could be here.
        if let [(part, rows)] = &parts[..]
            && let Some(part) = &self.parts[*part]
        {
            return part.read_rows(rows.clone(), out);
        }
        *out = SparseRows::default();
        out.values.reuse(self.data_type, 0);
        for (part, rows) in parts {
            let mut own = SparseRows { indptr: vec![0; rows.len() + 1], ..Default::default() };
            self.parts[part].iter().try_for_each(|part| part.read_rows(rows.clone(), &mut own))?;
            out.indptr.extend(own.indptr[1..].iter().map(|end| out.columns.len() + end));
            out.columns.extend(own.columns);
            out.values.extend_from_bytes(own.values.cast(self.data_type).bytes());
        }
        Ok(())
    }

    fn next_boundary(&self, row: usize) -> usize {
        let part = self.stack.part_of(row);
        let span = self.stack.span(part);
        self.parts[part].as_ref().map_or(span.end, |own| span.start + own.next_boundary(row - span.start))
    }

    fn reader_bytes(&self) -> u64 {
        self.parts.iter().flatten().map(StoredRows::reader_bytes).max().unwrap_or(0)
    }
}
