//! The second step: all arrays for a range of variants, from the parcels that hold it.

use std::ops::Range;

use cytearc_storage::cluster::{Answer, Crew, Job, Request};
use cytearc_storage::spill::Spool;
use cytearc_storage::vcz::Layout;
use cytearc_storage::zarr::ArrayWriter;
use cytearc_storage::{Context, Draft, Invitation, Packer, Parcel, Profile, Result};
use serde::{Deserialize, Serialize};

use super::super::Imported;
use super::super::arrays::Planned;
use super::super::builder::Batch;
use super::super::order::{Run, Sorted};
use super::super::write::{Ranks, Writer};

/// The batches that a crew has left in a draft, each with the offsets of its buckets.
pub(in crate::variants) struct Parcels<'a> {
    pub(super) crew: Crew<'a>,
    pub(super) draft: Invitation,
    pub(super) batches: Vec<(Parcel, Vec<u32>)>,
}

#[derive(Serialize, Deserialize)]
struct Encode {
    draft: Invitation,
    layout: Layout,
    profile: Profile,
    size: Imported,
    arrays: Vec<Planned>,
    ranks: Ranks,
}

#[derive(Serialize, Deserialize)]
struct Variants {
    rows: Range<usize>,
    runs: Vec<Run>,
    batches: Vec<(Parcel, Vec<u32>)>,
}

impl Job for Encode {
    type Task = Variants;
    /// The chunks that were written of each array.
    type Output = Vec<usize>;
    const WRITES: bool = true;
}

impl Parcels<'_> {
    /// Has the crew write the chunks of the arrays, and then finishes them.
    pub fn write(self, writer: &Writer, arrays: Vec<Planned>) -> Result<()> {
        let &Writer { draft, layout, size, sorted, .. } = writer;
        let profile = Profile::resolve(layout.profile, draft.store().location())?;
        let job = Encode { draft: self.draft, layout, profile, size, arrays, ranks: writer.ranks.clone() };
        let mut outputs = job.arrays.iter().map(|array| writer.outputs(array)).collect::<Result<Vec<_>>>()?;
        let bytes = self.batches.iter().map(|(_, offsets)| u64::from(offsets[offsets.len() - 1])).sum();
        let tasks = self.crew.shares(size.variants, layout.variant_object(), bytes).into_iter().map(|rows| {
            let (runs, used) = sorted.excerpt(&rows);
            Variants { rows, runs, batches: used.into_iter().map(|batch| self.batches[batch].clone()).collect() }
        });
        self.crew.run("writing arrays", &job, tasks, |chunks| {
            outputs.iter_mut().flatten().zip(chunks).for_each(|(output, chunks)| output.add_share(chunks));
            Ok(())
        })?;
        draft.dismiss()?;
        job.arrays.iter().zip(outputs).try_for_each(|(array, outputs)| array.finish(outputs))
    }
}

fn encode(job: &Encode, task: Variants, draft: &Draft, context: &Context) -> Result<Vec<usize>> {
    let spool = Spool::new(context.resources.free() / 4, 0, &context.resources)?;
    let (parcels, offsets): (Vec<_>, Vec<_>) = task.batches.into_iter().unzip();
    let mut batches = Vec::new();
    draft.unpack(&parcels, |number, bytes| {
        let (buckets, bucket_count) = (spool.keep(offsets[number].clone(), bytes.into())?, offsets[number].len() - 1);
        batches.push(Batch { buckets, bucket_count, ascents: Vec::new() });
        Ok(())
    })?;
    let sorted = &Sorted::from_runs(batches, task.runs);
    let context = context.holding(Packer::MEMORY + spool.resident() + sorted.bytes());
    let (compressor, ranks) = (job.profile.for_genotypes(), &job.ranks);
    let writer = Writer { draft, compressor, layout: job.layout, sorted, size: job.size, ranks, context };
    let mut chunks = Vec::new();
    for array in &job.arrays {
        let outputs = writer.write(array, task.rows.clone())?;
        chunks.extend(outputs.into_iter().map(ArrayWriter::finish_share).collect::<Result<Vec<_>>>()?);
    }
    Ok(chunks)
}

pub(super) fn answer(request: &Request, context: &Context) -> Answer {
    request.answer(|job: Encode, task| Draft::join(&job.draft, context, |draft| encode(&job, task, draft, context)))
}
