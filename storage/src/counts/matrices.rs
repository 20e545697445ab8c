//! One pass over a source that writes `counts`, `countsT` and their summaries.

use std::ops::Range;
use std::sync::OnceLock;

use cytearc_codecs::{Encoder, Encoding};
use cytearc_layout::{CountLayout, DataType};
use serde_json::json;

use super::schedule::{Part, Schedule, Task};
use super::spread::Bands;
use super::summaries::{Members, RowSummary, SummaryWriter};
use super::tiles::Orientation;
use super::{LAYOUT_ATTRIBUTE, MatrixPlan, MatrixRequest, RowSource, stored_type};
use crate::cluster::Crew;
use crate::parallel::Workers;
use crate::spill::Spool;
use crate::zarr::{ArraySpec, ArrayWriter, ElementType, attributes};
use crate::{Context, Draft, Error, Numbers, Result, SparseRows, with_element};

/// What was written of an assay's counts.
#[derive(Debug, Clone)]
pub struct Written {
    /// The chunks, shards and stored type.
    pub layout: CountLayout,
    /// The `content_fingerprint` of the counts.
    pub fingerprint: String,
    /// The number of values that are not zero.
    pub entries: u64,
}

/// Writes `counts`, `countsT` if the plan asks for it, and `countSummaries` into the group `assay`.
pub fn write_matrices(
    draft: &Draft,
    assay: &str,
    source: &dyn RowSource,
    mut plan: MatrixPlan,
    context: &Context,
) -> Result<Written> {
    loop {
        let pass = Pass::new(source, &plan, context)?;
        let result = pass.run(draft, assay, context);
        let Some(wider) = pass.wider_type.into_inner().filter(|_| result.is_err()) else { return result };
        log::info!(
            "{} holds values that {} cannot: starting again with {wider}",
            source.place(),
            plan.layout.data_type
        );
        for name in ["counts", "countsT", "countSummaries"] {
            draft.store().remove(&format!("{assay}/{name}"))?;
        }
        plan = MatrixPlan::for_type(source, plan.request, wider, &context.resources)?;
    }
}

pub(super) struct Pass<'a> {
    pub source: &'a dyn RowSource,
    pub plan: &'a MatrixPlan,
    orientations: Vec<Orientation>,
    sets: Vec<Members>,
    spool: Spool,
    /// Set when a value does not fit the planned type.
    pub wider_type: OnceLock<DataType>,
}

#[derive(Default)]
struct Scratch {
    slab: SparseRows,
    converted: Numbers,
    encoder: Encoder,
}

pub(super) enum Output {
    Rows {
        rows: Range<usize>,
        entries: usize,
        summary: RowSummary,
    },
    /// Encoded chunks, each with its coordinates.
    Chunks {
        orientation: usize,
        chunks: Vec<([usize; 2], Vec<u8>)>,
    },
}

impl Output {
    fn bytes(&self) -> usize {
        match self {
            Self::Rows { summary, .. } => summary.bytes(),
            Self::Chunks { chunks, .. } => chunks.iter().map(|(_, bytes)| bytes.len()).sum(),
        }
    }
}

/// A writer for `counts` and, if it is wanted, one for `countsT`.
pub(super) fn writers(
    draft: &Draft,
    assay: &str,
    layout: &CountLayout,
    request: &MatrixRequest,
) -> Result<Vec<ArrayWriter>> {
    let [cells, features] = layout.shape;
    let arrays = [
        ("counts", [cells, features], layout.chunks, layout.shards),
        ("countsT", [features, cells], layout.transposed_chunks, layout.transposed_shards),
    ];
    let start = |&(name, shape, chunks, shards): &(&str, [usize; 2], [usize; 2], [usize; 2])| {
        let spec = ArraySpec::new(&shape, &chunks, ElementType::Number(layout.data_type));
        let spec = ArraySpec { shards: Some(shards.into()), ..spec };
        ArrayWriter::new(draft, &format!("{assay}/{name}"), spec, request.profile.for_counts())
    };
    arrays[..1 + usize::from(request.transposed)].iter().map(start).collect()
}

impl<'a> Pass<'a> {
    pub fn new(source: &'a dyn RowSource, plan: &'a MatrixPlan, context: &Context) -> Result<Self> {
        let transposed = &[false, true][..1 + usize::from(plan.request.transposed)];
        Ok(Self {
            source,
            plan,
            orientations: transposed.iter().map(|&transposed| Orientation::new(&plan.layout, transposed)).collect(),
            sets: plan.request.feature_sets.iter().map(|set| Members::new(set)).collect(),
            spool: Spool::new(plan.tile_allowance, plan.tile_peak, &context.resources)?,
            wider_type: OnceLock::new(),
        })
    }

    fn run(&self, draft: &Draft, assay: &str, context: &Context) -> Result<Written> {
        let MatrixPlan { layout, request, .. } = self.plan;
        let (mut writers, cells) = (writers(draft, assay, layout, request)?, layout.shape[0]);
        let (mut summaries, mut total) = (SummaryWriter::new(draft, assay, layout, &request.feature_sets)?, 0);
        if let Some((crew, job)) = Crew::with(context, &self.source.place(), || Bands::new(self, draft, assay))? {
            let entries = job.run(&crew, self, &mut writers, &mut summaries);
            total = draft.dismiss().and(entries)?;
        } else {
            context.progress.begin(&format!("writing {assay}"), cells as u64);
            self.stream(&[0..cells, 0..cells], &writers[0].encoding(), |output| match output {
                Output::Rows { rows, entries, summary } => {
                    context.progress.advance(rows.len() as u64);
                    total += entries as u64;
                    summaries.push(summary)
                }
                Output::Chunks { orientation, chunks } => {
                    chunks.into_iter().try_for_each(|(at, bytes)| writers[orientation].put(&at, bytes))
                }
            })?;
        }

        let fingerprint = summaries.finish()?;
        for (writer, key) in writers.into_iter().zip(["content_fingerprint", "source_fingerprint"]) {
            writer
                .finish(attributes(json!({LAYOUT_ATTRIBUTE: layout.record(), "complete": true, key: fingerprint})))?;
        }
        Ok(Written { layout: *layout, fingerprint, entries: total })
    }

    /// Encodes whole bands of `cells` in each orientation. No slab lies across an end of those of `counts`.
    pub fn stream(
        &self,
        cells: &[Range<usize>; 2],
        encoding: &Encoding,
        merge: impl FnMut(Output) -> Result<()> + Send,
    ) -> Result<()> {
        let [own, other] = [&cells[0], &cells[usize::from(!cells[1].is_empty())]];
        let parts = [other.start..own.start.min(other.end), own.clone(), own.end.max(other.start)..other.end];
        let within = |part: Range<usize>| {
            self.plan.slabs.iter().map(move |slab| slab.start.max(part.start)..slab.end.min(part.end))
        };
        let slabs: Vec<_> = parts.into_iter().flat_map(within).filter(|slab| !slab.is_empty()).collect();
        Workers::new(self.plan.workers).backlog(self.plan.backlog as usize, Output::bytes).map(
            Schedule::new(&self.orientations, cells, &slabs, self.plan.workers),
            |scratch, task| self.work(scratch, task, encoding),
            merge,
        )
    }

    fn work(&self, scratch: &mut Scratch, task: Task, encoding: &Encoding) -> Result<Output> {
        match task {
            Task::Read { rows, parts } => {
                self.read(scratch, rows.clone())?;
                std::mem::swap(&mut scratch.slab.values, &mut scratch.converted);
                let output = self.tile(&scratch.slab, rows, parts);
                std::mem::swap(&mut scratch.slab.values, &mut scratch.converted);
                output
            }
            Task::Encode { orientation, band, chunks, tiles } => {
                let tiles: Option<Vec<_>> = tiles.iter().map(|tile| tile.wait().as_ref()).collect();
                let tiles =
                    tiles.ok_or_else(|| Error::invalid(self.source.place(), "earlier rows could not be read"))?;
                let shape = &self.orientations[orientation];
                let encoded = shape.encode(&mut scratch.encoder, encoding, &tiles, chunks.clone())?;
                let chunks = chunks.map(|chunk| shape.coordinates(band, chunk)).zip(encoded).collect();
                Ok(Output::Chunks { orientation, chunks })
            }
        }
    }

    /// Leaves canonical rows in `scratch.slab`, and their values as they are stored in `scratch.converted`.
    fn read(&self, scratch: &mut Scratch, rows: Range<usize>) -> Result<()> {
        let (slab, layout) = (&mut scratch.slab, &self.plan.layout);
        let refuse = |row: usize, problem: String| {
            Error::invalid(self.source.place(), format!("cell {} (counted from 0) {problem}", rows.start + row))
        };
        self.source.read_rows(rows.clone(), slab)?;
        slab.canonicalise()
            .map_err(|row| refuse(row, "has repeated entries whose sum passes 64 bits: correct them".into()))?;
        let features = layout.shape[1];
        let last_column = |row| slab.columns[slab.span(row)].last().map(|&column| column as usize);
        if let Some(row) = (0..slab.rows()).find(|&row| last_column(row) >= Some(features)) {
            return Err(refuse(row, format!("has an entry outside the {features} features: export the matrix again")));
        }
        if stored_type::convert(&slab.values, layout.data_type, &mut scratch.converted) {
            return Ok(());
        }
        let values = slab.values.to_f64();
        if let Some(entry) = values.iter().position(|value| !value.is_finite()) {
            let problem = format!(
                "has {} for feature {}: replace it, or choose a matrix of counts",
                values[entry], slab.columns[entry]
            );
            return Err(refuse(slab.row_of(entry), problem));
        }
        if self.plan.request.data_type.is_none()
            && let Some(wider) = stored_type::widen(layout.data_type, &slab.values, self.source.data_type())
        {
            let _ = self.wider_type.set(wider);
        }
        Err(refuse(
            0,
            format!("or a later one has a value that does not fit {}: choose a wider type", layout.data_type),
        ))
    }

    fn tile(&self, slab: &SparseRows, rows: Range<usize>, parts: Vec<Part>) -> Result<Output> {
        with_element!(slab.values.data_type(), T => {
            for part in parts {
                let orientation = &self.orientations[part.orientation];
                let within = part.rows.start - rows.start..part.rows.end - rows.start;
                let (offsets, entries) = orientation.tile::<T>(slab, within, part.rows.start % orientation.band_rows);
                let _ = part.tile.set(Some(self.spool.keep(offsets, entries)?));
            }
            let summary = RowSummary::new::<T>(slab, self.plan.layout.shape[1], &self.sets);
            Ok(Output::Rows { rows, entries: slab.columns.len(), summary })
        })
    }
}
