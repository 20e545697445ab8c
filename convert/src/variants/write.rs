//! The second step: each array, from its column.

use std::ops::Range;
use std::sync::PoisonError;

use cytearc_codecs::{Compressor, Encoder, Encoding};
use cytearc_storage::parallel::Workers;
use cytearc_storage::vcz::{Axis, Contig, Layout, RegionIndex};
use cytearc_storage::zarr::{ArraySpec, ArrayWriter, Attributes, ElementType, attributes, grid_points};
use cytearc_storage::{Context, DataType, Draft, Error, Result, choices};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Imported;
use super::arrays::{Content, Planned, plan};
use super::fill::Filler;
use super::genotypes::CallChunks;
use super::order::{Reader, Sorted};
use super::records::Records;
use super::schema::fixed;
use super::spread::Parcels;

/// Unless a variant chunk was asked for, it is halved until no chunk decodes to more than this.
const LARGEST_CHUNK: usize = 1 << 30;
/// About the rows that a task takes, which is several batches.
const TASK_ROWS: usize = 4096;
/// What a gathered row takes beside its entry.
const GATHERED_ROW_BYTES: usize = 32;

pub(super) fn write(
    records: Records,
    parcels: Option<Parcels>,
    draft: Draft,
    compressor: Compressor,
    context: &Context,
) -> Result<Imported> {
    let Records { options, schema, spool, regions, samples, mut gathered } = records;
    let (schema, samples) = (schema.into_inner().unwrap_or_else(PoisonError::into_inner), samples.unwrap_or_default());
    let ((contig_order, contig_ranks), (filter_order, filter_ranks)) =
        (schema.contigs.ranked(), schema.filters.ranked());
    let contigs: Vec<_> = contig_order
        .iter()
        .map(|&at| &schema.contigs.entries[at])
        .map(|(name, _, length)| Contig { name: name.clone(), length: *length })
        .collect();
    if let Some(region) = regions.iter().find(|region| !schema.contigs.contains(&region.contig)) {
        let problem = format!(
            "the input has no contig '{}': choose from {}",
            region.contig,
            choices(contigs.iter().map(|contig| &contig.name))
        );
        return Err(Error::invalid("--region", problem));
    }
    let context = context.holding(spool.resident() + gathered.index_bytes);
    let sorted = Sorted::new(gathered.batches, &contig_ranks, &context)?;
    let size = Imported { variants: sorted.rows(), samples: samples.len() };

    if size.variants == 0 && !regions.is_empty() {
        log::warn!("no variant lies in the regions, so the store is empty");
    }
    gathered.seen.resize(schema.columns.len(), Default::default());
    let arrays = plan(&schema, &gathered.seen, size.samples, size.samples.div_ceil(options.layout.sample_chunk()));
    let ranks = &Ranks { contigs: contig_ranks, filters: filter_ranks };
    let mut writer = Writer {
        draft: &draft,
        compressor,
        layout: options.layout,
        sorted: &sorted,
        size,
        ranks,
        context: context.holding(sorted.bytes()),
    };
    while options.layout.variant_chunk.is_none()
        && writer.layout.variant_chunk() > 1
        && arrays.iter().any(|array| decoded_bytes(array, &writer.spec(array)) > LARGEST_CHUNK)
    {
        writer.layout.variant_chunk = Some(writer.layout.variant_chunk() / 2);
    }
    if let Some(parcels) = parcels {
        parcels.write(&writer, arrays)?;
    } else {
        let weight = |array: &Planned| writer.spec(array).grid().iter().product::<usize>() as u64;
        context.progress.begin("writing arrays", arrays.iter().map(weight).sum());
        arrays.iter().try_for_each(|array| array.finish(writer.write(array, 0..size.variants)?))?;
    }
    writer.write_region_index()?;

    let filter = |&at: &usize| {
        let (name, _, description) = &schema.filters.entries[at];
        (
            name.clone(),
            description.clone().unwrap_or_else(|| if at == 0 { "All filters passed".into() } else { String::new() }),
        )
    };
    let (filters, layout): (Vec<_>, _) = (filter_order.iter().map(filter).collect(), writer.layout);
    layout
        .commit(draft, samples, &contigs, &filters, attributes(json!({"vcf_meta_information": schema.meta})))
        .map(|()| size)
}

/// At most the bytes that a chunk decodes to.
fn decoded_bytes(array: &Planned, spec: &ArraySpec) -> usize {
    let (size, text) =
        if spec.element == ElementType::Utf8 { (5, spec.chunks[0] * array.longest) } else { (spec.element.size(), 0) };
    spec.chunks.iter().fold(size, |bytes, &len| bytes.saturating_mul(len)).saturating_add(text)
}

impl Planned {
    pub(super) fn finish(&self, outputs: Vec<ArrayWriter>) -> Result<()> {
        let attributes = || Attributes::from_iter([("description".into(), json!(self.description))]);
        outputs.into_iter().try_for_each(|output| output.finish(attributes()))
    }
}

/// The place in the store of each contig and filter, by its number.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ranks {
    contigs: Vec<usize>,
    filters: Vec<usize>,
}

pub(super) struct Writer<'a> {
    pub draft: &'a Draft,
    pub compressor: Compressor,
    pub layout: Layout,
    pub sorted: &'a Sorted,
    pub size: Imported,
    pub ranks: &'a Ranks,
    pub context: Context,
}

#[derive(Default)]
struct Scratch {
    reader: Reader,
    encoder: Encoder,
    bytes: Vec<u8>,
    calls: CallChunks,
}

impl Writer<'_> {
    fn axes<'p>(&self, array: &'p Planned) -> Vec<Axis<'p>> {
        let samples = array.per_sample.then_some(("samples", self.size.samples));
        [Some(("variants", self.size.variants)), samples, array.last_axis.as_ref().map(|(name, len)| (&name[..], *len))]
            .into_iter()
            .flatten()
            .collect()
    }

    fn spec(&self, array: &Planned) -> ArraySpec {
        self.layout.spec(&self.axes(array), array.element)
    }

    /// A writer for each array that a column gives.
    pub fn outputs(&self, array: &Planned) -> Result<Vec<ArrayWriter>> {
        let (spec, axes, flag) = (self.spec(array), self.axes(array), ElementType::Number(DataType::Bool));
        let mut outputs = vec![(array.name.clone(), spec)];
        if array.content == Content::Calls {
            outputs.extend(
                [("mask", &axes[..]), ("phased", &axes[..2])]
                    .map(|(suffix, axes)| (format!("{}_{suffix}", array.name), self.layout.spec(axes, flag))),
            );
        }
        outputs.into_iter().map(|(name, spec)| ArrayWriter::new(self.draft, &name, spec, self.compressor)).collect()
    }

    /// Puts the chunks of these `variants`, which are whole shards, and returns the writers.
    pub fn write(&self, array: &Planned, variants: Range<usize>) -> Result<Vec<ArrayWriter>> {
        let (spec, mut writers) = (self.spec(array), self.outputs(array)?);
        let ranks = if array.content == Content::Contig { &self.ranks.contigs } else { &self.ranks.filters };
        let wanted = variants.start / spec.chunks[0]..variants.end.div_ceil(spec.chunks[0]);
        let encodings: Vec<Encoding> = writers.iter().map(ArrayWriter::encoding).collect();

        // Numbers are encoded as they come, and do not compress to more than their entries take.
        let entries = spec.chunks[0] * array.longest;
        let held = match array.content {
            Content::Calls => decoded_bytes(array, &spec) * 5 / 4,
            Content::Text => 3 * decoded_bytes(array, &spec),
            _ => 2 * entries + decoded_bytes(array, &spec) / spec.chunks[0],
        };
        let step = || format!("writing {} in chunks of {:?}", array.name, spec.chunks);
        let is_scrambled = self.sorted.is_scrambled();
        // Gathered entries are held as they are, and encoded.
        let gathered = if is_scrambled { 2 * entries + GATHERED_ROW_BYTES * spec.chunks[0] } else { 0 };
        let each = held + entries.min(16 << 20) + (4 << 20);
        let workers = self.context.resources.workers_for(ArrayWriter::MEMORY, (each + gathered) as u64, step);
        let is_cut_by_shard = !array.per_sample && self.layout.variant_shard.is_some();
        let remedy = Some(
            if is_cut_by_shard { "lower --variant-shard" } else { "lower --variant-chunk or --sample-chunk" }.into(),
        );
        let workers = workers.map_err(|refusal| cytearc_layout::OverBudget { remedy, ..refusal })?;

        let (grid, room) =
            (spec.grid(), (self.context.resources.free() - ArrayWriter::MEMORY) as usize / workers - each);
        let together = match is_scrambled {
            true => (room / gathered).min(grid[0].div_ceil(workers)).max(1),
            false => (TASK_ROWS / spec.chunks[0]).min((1 << 20) / entries.max(1)).max(1),
        };
        let sample_chunks = if array.per_sample { grid[1] } else { 1 };
        Workers::new(workers)
            .backlog(4 << 20, |chunks: &Vec<(usize, Vec<usize>, Vec<u8>)>| {
                chunks.iter().map(|chunk| chunk.2.len() + 64).sum()
            })
            .map(
                grid_points(vec![wanted.start / together..wanted.end.div_ceil(together), 0..sample_chunks]),
                |scratch: &mut Scratch, task| {
                    let (mut encoded, rows) =
                        (Vec::new(), wanted.start.max(task[0] * together)..wanted.end.min((task[0] + 1) * together));
                    if is_scrambled {
                        let variants = spec.extent(0, rows.start).start..spec.extent(0, rows.end - 1).end;
                        self.sorted.gather(&mut scratch.reader, array.bucket + task[1], variants)?;
                    }
                    for row in rows {
                        let at = [row, task[1], 0];
                        let chunks = self.encode(scratch, array, &spec, &encodings, ranks, at)?;
                        let axes = |output: usize| if output == 2 { 2 } else { grid.len() };
                        encoded.extend(
                            chunks
                                .into_iter()
                                .enumerate()
                                .map(|(output, bytes)| (output, at[..axes(output)].to_vec(), bytes)),
                        );
                        self.context.progress.advance(1);
                    }
                    Ok(encoded)
                },
                |chunks| chunks.into_iter().try_for_each(|(output, at, bytes)| writers[output].put(&at, bytes)),
            )?;
        Ok(writers)
    }

    /// The chunk at `at` of each array that the column gives.
    fn encode(
        &self,
        scratch: &mut Scratch,
        array: &Planned,
        spec: &ArraySpec,
        encodings: &[Encoding],
        ranks: &[usize],
        at: [usize; 3],
    ) -> Result<Vec<Vec<u8>>> {
        let Scratch { reader, encoder, bytes, calls } = scratch;
        let (mut rows, bucket) = (spec.extent(0, at[0]), array.bucket + at[1]);
        let (samples, row_len) =
            (if array.per_sample { spec.extent(1, at[1]).len() } else { 1 }, spec.chunk_len() / spec.chunks[0]);
        if array.content == Content::Calls {
            calls.reset(&spec.chunks, samples, spec.element.size());
            self.sorted.for_each(reader, bucket, rows, |row, entry| calls.put(row, entry))?;
            return encodings
                .iter()
                .zip(&calls.planes)
                .map(|(encoding, planes)| Ok(encoder.encode_planes(encoding, planes)?))
                .collect();
        }

        let filler = Filler { array, width: array.last_axis.as_ref().map_or(1, |axis| axis.1), samples, ranks };
        // Zeros are also what an empty string is: its length.
        let (size, mut hint) = (if spec.element == ElementType::Utf8 { 4 } else { spec.element.size() }, 0);
        let mut push_row = |bytes: &mut Vec<u8>| {
            let filled = rows
                .next()
                .map(|row| self.sorted.entry(reader, bucket, row, &mut hint).map(|entry| filler.push_row(entry, bytes)))
                .transpose()?;
            bytes.resize(bytes.len() + size * (row_len - filled.map_or(0, |()| samples * filler.width)), 0);
            Ok::<(), Error>(())
        };
        bytes.clear();
        if spec.element == ElementType::Utf8 {
            bytes.extend((spec.chunk_len() as u32).to_le_bytes());
            (0..spec.chunks[0]).try_for_each(|_| push_row(bytes))?;
            return Ok(vec![encoder.encode(&encodings[0], bytes)?]);
        }
        let mut used = 0;
        let chunk = encoder.encode_in_parts(&encodings[0], spec.chunk_len(), |mut part| {
            while !part.is_empty() {
                if used == bytes.len() {
                    bytes.clear();
                    used = 0;
                    push_row(bytes)?;
                }
                let len = part.len().min(bytes.len() - used);
                part.split_off_mut(..len).expect("it is that long").copy_from_slice(&bytes[used..used + len]);
                used += len;
            }
            Ok::<(), Error>(())
        });
        Ok(vec![chunk?])
    }

    fn write_region_index(&self) -> Result<()> {
        let (mut index, mut readers) =
            (RegionIndex::new(self.layout.variant_object()), <[(Reader, usize); 3]>::default());
        let gathered_rows = self
            .sorted
            .is_scrambled()
            .then(|| (self.context.resources.free() as usize / 16 / GATHERED_ROW_BYTES).max(1));
        for row in 0..self.size.variants {
            let mut numbers = [0; 3];
            for ((number, (reader, hint)), column) in
                numbers.iter_mut().zip(&mut readers).zip([fixed::CONTIG, fixed::POSITION, fixed::LENGTH])
            {
                if let Some(len) = gathered_rows.filter(|len| row % len == 0) {
                    self.sorted.gather(reader, column, row..self.size.variants.min(row + len))?;
                }
                *number = self.sorted.entry(reader, column, row, hint)?.integers().next().unwrap_or(1);
            }
            index.push(self.ranks.contigs[numbers[0] as usize] as i64, numbers[1], numbers[2]);
        }
        index.write(self.draft, self.compressor)
    }
}
