//! A matrix written by a cluster, in which each task takes a range of cells.
//!
//! A shard of `counts` is one band of cells, but a shard of `countsT` spans many. Where tasks share one, they leave
//! its chunks in parcels, and a second round of tasks puts it together.

use std::collections::BTreeSet;
use std::ops::Range;

use cytearc_layout::{CountLayout, DataType};
use serde::{Deserialize, Serialize};

use super::matrices::{Output, Pass, writers};
use super::summaries::{RowSummary, SummaryWriter};
use super::{MatrixPlan, MatrixRequest, RowSource};
use crate::cluster::{Answer, Crew, Job, Request};
use crate::zarr::ArrayWriter;
use crate::{Context, Draft, Error, Invitation, Packer, Parcel, Result};

#[derive(Clone, Serialize, Deserialize)]
struct Target {
    draft: Invitation,
    assay: String,
    shape: [usize; 2],
    data_type: DataType,
    request: MatrixRequest,
}

impl Target {
    fn layout(&self) -> CountLayout {
        CountLayout::new(self.shape, self.data_type, self.request.policy)
    }

    fn writers(&self, draft: &Draft) -> Result<Vec<ArrayWriter>> {
        writers(draft, &self.assay, &self.layout(), &self.request)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Bands {
    target: Target,
    source: Vec<u8>,
    entries: u64,
}

/// A chunk of `countsT`, by its coordinates.
type Loose = ([usize; 2], Parcel);

#[derive(Default, Serialize, Deserialize)]
struct Done {
    summary: RowSummary,
    entries: u64,
    /// The chunks that were written of each orientation.
    chunks: Vec<usize>,
    loose: Vec<Loose>,
}

impl Job for Bands {
    /// The cells of each orientation.
    type Task = [Range<usize>; 2];
    type Output = Share;
    const WRITES: bool = true;
}

#[derive(Serialize, Deserialize)]
struct Shards(Target);

impl Job for Shards {
    type Task = Vec<Loose>;
    type Output = usize;
    const WRITES: bool = true;
}

impl Bands {
    /// `None` if workers cannot reach the source or the draft.
    pub fn new(pass: &Pass, draft: &Draft, assay: &str) -> Result<Option<Self>> {
        let Some(source) = pass.source.address() else { return Ok(None) };
        let CountLayout { shape, data_type, policy, .. } = pass.plan.layout;
        let (request, entries) =
            (MatrixRequest { policy, ..pass.plan.request.clone() }, pass.source.entries_before(shape[0]));
        let target = |draft| Target { draft, assay: assay.into(), shape, data_type, request };
        Ok(draft.invite()?.map(|draft| Self { target: target(draft), source, entries }))
    }

    /// Has the crew write all chunks, and returns the number of entries.
    pub fn run(
        &self,
        crew: &Crew,
        pass: &Pass,
        writers: &mut [ArrayWriter],
        summaries: &mut SummaryWriter,
    ) -> Result<u64> {
        let (layout, request) = (self.target.layout(), &self.target.request);
        let (cells, band, shard) = (layout.shape[0], layout.transposed_chunks[1], layout.transposed_shards[1]);
        let bytes = (cells * RowSummary::row_bytes(request.feature_sets.len())) as u64;
        let unit = if cells / shard >= crew.tasks(bytes) { shard } else { layout.chunks[0] };
        let nearest = |cell: usize| if cell == cells { cell } else { cells.min((cell + band / 2) / band * band) };
        let tasks = crew.shares(cells, unit, bytes).into_iter().map(|own| {
            let transposed = if request.transposed { nearest(own.start)..nearest(own.end) } else { 0..0 };
            [own, transposed]
        });
        let (mut entries, mut loose) = (0, Vec::new());
        crew.run(&format!("writing {}", self.target.assay), self, tasks, |Share(output)| {
            let Ok(done) = output.map_err(|wider| pass.wider_type.set(wider)) else { return Ok(()) };
            writers.iter_mut().zip(done.chunks).for_each(|(writer, chunks)| writer.add_share(chunks));
            entries += done.entries;
            loose.extend(done.loose);
            summaries.push(done.summary)
        })?;
        if let Some(wider) = pass.wider_type.get() {
            return Err(Error::invalid(pass.source.place(), format!("its values need {wider}")));
        }

        let shard_of = |(at, _): &Loose| writers[1].spec().locate(at).0;
        let shards = Vec::from_iter(loose.iter().map(shard_of).collect::<BTreeSet<_>>());
        let shares = crew.shares(shards.len(), 1, 0);
        let mut tasks = vec![Vec::new(); shares.len()];
        for chunk in loose {
            let shard = shard_of(&chunk);
            tasks[shares.partition_point(|share| shards[share.end - 1] < shard)].push(chunk);
        }
        crew.run("joining shards", &Shards(self.target.clone()), tasks, |chunks| {
            writers[1].add_share(chunks);
            Ok(())
        })?;
        Ok(entries)
    }

    fn work(
        &self,
        source: &dyn RowSource,
        cells: &[Range<usize>; 2],
        draft: &Draft,
        context: &Context,
    ) -> Result<Share> {
        let (layout, request) = (self.target.layout(), &self.target.request);
        if source.shape() != layout.shape || source.entries_before(layout.shape[0]) != self.entries {
            return Err(Error::Changed { place: source.place() });
        }
        let held = Packer::MEMORY + (2 * cells[0].len() * RowSummary::row_bytes(request.feature_sets.len())) as u64;
        let context = &context.holding(held);
        let plan = MatrixPlan::for_layout(source, request, layout, &context.resources)?;
        let (pass, mut writers) = (Pass::new(source, &plan, context)?, self.target.writers(draft)?);
        let (mut done, mut packer) = (Done::default(), Packer::new(draft));
        let is_own = |band: usize| {
            let [chunk, shard] = [layout.transposed_chunks[1], layout.transposed_shards[1]];
            let start = band * chunk / shard * shard;
            cells[1].start <= start && layout.shape[0].min(start + shard) <= cells[1].end
        };
        let streamed = pass.stream(cells, &writers[0].encoding(), |output| {
            match output {
                Output::Rows { rows, .. } if !cells[0].contains(&rows.start) => {}
                Output::Rows { entries, summary, .. } => {
                    done.entries += entries as u64;
                    done.summary.append(summary);
                }
                Output::Chunks { orientation, chunks } => {
                    for (at, bytes) in chunks {
                        match orientation == 0 || is_own(at[1]) {
                            true => writers[orientation].put(&at, bytes)?,
                            false => done.loose.push((at, packer.push(&bytes)?)),
                        }
                    }
                }
            }
            Ok(())
        });
        if let Some(&wider) = pass.wider_type.get() {
            // What is still on its way to the store must not arrive after the next attempt's shards.
            return writers.iter_mut().try_for_each(ArrayWriter::flush).map(|()| Share(Err(wider)));
        }
        streamed.and_then(|()| packer.flush())?;
        done.chunks = writers.into_iter().map(ArrayWriter::finish_share).collect::<Result<_>>()?;
        Ok(Share(Ok(done)))
    }
}

/// What a worker has written of a matrix, or the type that its values need. That is no failure, so that no task is
/// still writing when all start again.
#[derive(Serialize, Deserialize)]
pub struct Share(std::result::Result<Done, DataType>);

/// Runs a task of [`write_matrices`](super::write_matrices). `open` gets the source's [`address`](RowSource::address),
/// and passes the source on with the memory that it holds.
pub fn answer(
    request: &Request,
    context: &Context,
    open: impl FnOnce(&[u8], &dyn Fn(&dyn RowSource, u64) -> Result<Share>) -> Result<Share>,
) -> Answer {
    let bands = request.answer(|job: Bands, cells| {
        open(&job.source, &|source, held| {
            Draft::join(&job.target.draft, context, |draft| job.work(source, &cells, draft, &context.holding(held)))
        })
    });
    bands.or_else(|| {
        request.answer(|Shards(target), loose| {
            Draft::join(&target.draft, context, |draft| {
                let (places, parcels): (Vec<_>, Vec<_>) = loose.into_iter().unzip();
                let mut writer = target.writers(draft)?.remove(1);
                draft.unpack(&parcels, |number, bytes| writer.put(&places[number], bytes.into()))?;
                writer.finish_share()
            })
        })
    })
}
