//! The first step: parts of the inputs, parsed into parcels.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use cytearc_storage::cluster::{Answer, Crew, Job, Request, decode, encode};
use cytearc_storage::io::InputFile;
use cytearc_storage::vcz::Region;
use cytearc_storage::{Context, Draft, Error, Invitation, Packer, Parcel, Result};
use serde::{Deserialize, Serialize};

use super::super::ImportOptions;
use super::super::builder::{Ascent, Batch, Seen};
use super::super::records::Records;
use super::super::schema::{Schema, fixed};
use super::super::vcf::{Opened, Parsed};
use super::Parcels;

/// The buckets from which the caller sorts the records and indexes their regions.
const KEYS: usize = fixed::LENGTH + 1;

#[derive(Serialize, Deserialize)]
struct Parse {
    draft: Invitation,
    options: ImportOptions,
    regions: Vec<Region>,
    samples: Option<Vec<String>>,
    /// The names that are known so far, encoded.
    schema: Vec<u8>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Part {
    /// Its place among all parts.
    number: usize,
    input: PathBuf,
    /// Its bytes of the input, unless that cannot be cut.
    bytes: Option<Range<u64>>,
}

impl Part {
    /// The number of the piece that is its input's header. Its own pieces follow, and come before the next part's.
    fn header_piece(number: usize) -> usize {
        (number << 32) + 1
    }
}

#[derive(Serialize, Deserialize)]
struct PackedBatch {
    parcel: Parcel,
    offsets: Vec<u32>,
    keys: Vec<u8>,
    ascents: Vec<Ascent>,
}

#[derive(Serialize, Deserialize)]
struct Packed {
    parsed: Parsed,
    batches: Vec<PackedBatch>,
    seen: Vec<Seen>,
    /// The names as its batches number them.
    schema: Schema,
}

impl Job for Parse {
    type Task = Part;
    type Output = Packed;
    const WRITES: bool = true;
}

/// Reads the inputs into `records` on the context's cluster. `None` if there is none that can.
pub(in crate::variants) fn read<'a>(
    inputs: &[PathBuf],
    records: &mut Records,
    draft: &Draft,
    context: &'a Context,
) -> Result<Option<Parcels<'a>>> {
    let describe = || {
        let inputs: Option<Vec<_>> = inputs.iter().map(|input| crate::shared_location(input)).collect();
        inputs.map_or(Ok(None), |inputs| Ok(draft.invite()?.map(|draft| (inputs, draft))))
    };
    let Some((crew, (inputs, draft))) = Crew::with(context, "this input", describe)? else { return Ok(None) };
    let total = inputs.iter().map(|input| Ok(InputFile::open(input, context)?.size())).sum::<Result<u64>>()?;
    let (each, mut parts, mut ends) = (total.div_ceil(crew.tasks(total) as u64).max(1), Vec::new(), Vec::new());
    for input in inputs {
        let (opened, file) = (Opened::new(&input, context)?, InputFile::open(&input, context)?);
        records.gathered.pieces = Part::header_piece(parts.len());
        records.open(&opened.header, &opened.input.place)?;
        let ranges = opened.cut(&file, file.size().div_ceil(each))?;
        for bytes in ranges.map_or(vec![None], |ranges| ranges.into_iter().map(Some).collect()) {
            parts.push(Part { number: parts.len(), input: input.clone(), bytes });
        }
        ends.push((parts.len(), opened.tally()));
    }

    // Each task numbers the names that no header declares as it meets them. One whose numbers clash with an earlier
    // task's runs again, by when all names are known.
    let (mut kept, mut waiting) = (Vec::from_iter(parts.iter().map(|_| None)), parts);
    while !waiting.is_empty() {
        let schema = records.schema.get_mut().unwrap_or_else(PoisonError::into_inner);
        let (options, regions, samples) = (records.options.clone(), records.regions.clone(), records.samples.clone());
        let job = Parse { draft: draft.clone(), options, regions, samples, schema: encode(schema)? };
        let (tasks, spool, gathered) = (std::mem::take(&mut waiting), &records.spool, &mut records.gathered);
        let mut order = tasks.iter();
        crew.run("reading records", &job, tasks.clone(), |packed: Packed| {
            let part = order.next().expect("each task has one answer");
            if let Some(input) = ends.iter_mut().find(|(end, _)| part.number < *end) {
                input.1.add(packed.parsed)?;
            }
            if !schema.absorb(packed.schema).map_err(|problem| Error::invalid(part.input.display(), problem))? {
                waiting.push(part.clone());
                return Ok(());
            }
            let (mut batches, mut parcels) = (Vec::new(), Vec::new());
            for PackedBatch { parcel, offsets, keys, ascents } in packed.batches {
                gathered.index_bytes += (size_of::<Parcel>() + 32 + 8 * offsets.len()) as u64;
                batches.push(Batch {
                    buckets: spool.keep(offsets[..=KEYS].into(), keys)?,
                    bucket_count: KEYS,
                    ascents,
                });
                parcels.push((parcel, offsets));
            }
            kept[part.number] = Some(((batches, packed.seen), parcels));
            Ok(())
        })?;
        ends.clear();
    }
    let mut batches = Vec::new();
    for (own, parcels) in kept.into_iter().flatten() {
        records.gathered.add(own, context)?;
        batches.extend(parcels);
    }
    Ok(Some(Parcels { crew, draft, batches }))
}

fn parse(job: Parse, part: Part, draft: &Draft, context: &Context) -> Result<Packed> {
    let context = &context.holding(Packer::MEMORY);
    let mut records = Records::new(&job.options, context)?;
    (records.schema, records.regions, records.samples) = (Mutex::new(decode(&job.schema)?), job.regions, job.samples);
    records.gathered.pieces = Part::header_piece(part.number);
    let mut opened = Opened::new(&part.input, context)?;
    if let Some(bytes) = part.bytes {
        opened.narrow(InputFile::open(&part.input, context)?, bytes);
    }
    let (shared, gathered) = records.open(&opened.header, &opened.input.place)?;

    let (mut packer, mut batches, mut buffer) = (Packer::new(draft), Vec::new(), Vec::new());
    let parsed = opened.read(&shared, gathered.pieces, context, |(own, seen)| {
        for Batch { buckets, ascents, .. } in own {
            let (offsets, bytes) = buckets.all(&mut buffer)?;
            let keys = bytes[..offsets[KEYS] as usize].into();
            batches.push(PackedBatch { parcel: packer.push(bytes)?, offsets: offsets.into(), keys, ascents });
        }
        gathered.add((Vec::new(), seen), context)
    })?;
    packer.flush()?;
    let schema = records.schema.into_inner().unwrap_or_else(PoisonError::into_inner);
    Ok(Packed { parsed, batches, seen: records.gathered.seen, schema })
}

pub(super) fn answer(request: &Request, context: &Context) -> Answer {
    request
        .answer(|job: Parse, part| Draft::join(&job.draft.clone(), context, |draft| parse(job, part, draft, context)))
}
