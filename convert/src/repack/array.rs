//! One array, copied into other chunks.

use std::ops::Range;

use cytearc_codecs::{Compressor, Decoder, Encoder, Encoding, PlaneSet, Shuffle};
use cytearc_storage::parallel::Workers;
use cytearc_storage::zarr::{Array, ArraySpec, ArrayWriter, ChunkStream, Cursor, grid_points};
use cytearc_storage::{Context, Draft, Result};

/// About the most that a task decodes by choice, rather than by need.
const TASK_BYTES: usize = 1 << 20;

type Encoded = Vec<(Vec<usize>, Vec<u8>)>;

#[derive(Default)]
struct Scratch {
    cursor: Cursor,
    decoder: Decoder,
    encoder: Encoder,
    chunks: Vec<PlaneSet>,
}

/// Copies `source`, with its attributes, to the same path of `draft` in the chunks of `spec`.
pub(super) fn copy(
    source: &Array,
    draft: &Draft,
    spec: ArraySpec,
    compressor: Compressor,
    context: &Context,
) -> Result<()> {
    let mut writer = ArrayWriter::new(draft, source.path(), spec.clone(), compressor)?;
    let (from, encoding) = (source.spec(), writer.encoding());
    // Planes are copied as they are when only the first two axes are cut.
    let by_planes = spec.shape.len() >= 2
        && spec.element.data_type().is_some()
        && matches!(compressor, Compressor::Blosc { shuffle: Shuffle::Bits, .. })
        && [&from.chunks, &spec.chunks].iter().all(|chunks| chunks[2..] == spec.shape[2..]);

    // A task takes enough new chunks to span an old one, so that few are decoded twice, unless those do not fit.
    let grid = spec.grid();
    let mut task: Vec<usize> =
        (0..grid.len()).map(|axis| from.chunks[axis].div_ceil(spec.chunks[axis]).min(grid[axis]).max(1)).collect();
    if let Some(rows) = task.first_mut() {
        *rows *= (TASK_BYTES / from.chunk_bytes().max(spec.chunk_bytes())).clamp(1, 32);
    }
    let each = |task: &[usize]| {
        let new = (task.iter().product::<usize>() + 1) * spec.chunk_bytes();
        let old_along = |axis: usize| {
            let (len, chunk) = (task[axis] * spec.chunks[axis], from.chunks[axis]);
            (len.div_ceil(chunk) + usize::from(!len.is_multiple_of(chunk) && !chunk.is_multiple_of(len)))
                .min(from.grid()[axis])
        };
        let old = ((0..task.len()).map(old_along).product::<usize>() + 1) * from.chunk_bytes();
        new as u64 + if by_planes { source.block_reader_bytes() } else { source.stream_bytes() + old as u64 }
    };
    let resources = &context.resources;
    while let Some(axis) = task
        .iter()
        .position(|&chunks| chunks > 1)
        .filter(|_| each(&task) * resources.threads as u64 > resources.free() / 2)
    {
        task[axis] = task[axis].div_ceil(2);
    }
    let step = || format!("repacking {} from chunks of {:?} to {:?}", source.place(), from.chunks, spec.chunks);
    let workers = resources.workers_for(ArrayWriter::MEMORY, each(&task), step)?;

    let region_of = |at: Vec<usize>| -> Vec<Range<usize>> {
        let len = |axis: usize| task[axis] * spec.chunks[axis];
        (0..at.len()).map(|axis| at[axis] * len(axis)..spec.shape[axis].min((at[axis] + 1) * len(axis))).collect()
    };
    context.progress.begin(&format!("repacking {}", source.path()), grid.iter().product::<usize>() as u64);
    let weigh = |chunks: &Encoded| chunks.iter().map(|chunk| chunk.1.len() + 64).sum();
    Workers::new(workers).backlog(4 << 20, weigh).map_prefetching(
        grid_points((0..grid.len()).map(|axis| 0..grid[axis].div_ceil(task[axis])).collect()).map(region_of),
        |region| (by_planes.then(|| source.stream_region(&region)), region),
        |scratch: &mut Scratch, (chunks, region)| match chunks {
            Some(chunks) => copy_planes(scratch, source, chunks?, &spec, &encoding, &region),
            None => {
                let values = scratch.cursor.read(source, &region)?;
                let encode = |at: Vec<usize>| {
                    Ok((at.clone(), spec.encode_chunk(&mut scratch.encoder, &encoding, &at, &values, &region)?))
                };
                grid_points(spec.chunks_in(&region)).map(encode).collect()
            }
        },
        |chunks| {
            context.progress.advance(chunks.len() as u64);
            chunks.into_iter().try_for_each(|(at, bytes)| writer.put(&at, bytes))
        },
    )?;
    source.check_unchanged()?;
    writer.finish(source.attributes.clone())
}

/// Moves the rows of each block to their new chunks, plane by plane.
fn copy_planes(
    scratch: &mut Scratch,
    source: &Array,
    old_chunks: ChunkStream,
    spec: &ArraySpec,
    encoding: &Encoding,
    region: &[Range<usize>],
) -> Result<Encoded> {
    let (from, new, inner) = (source.spec(), spec.chunks_in(region), spec.shape[2..].iter().product::<usize>());
    let (old_row, new_row) = (from.chunks[1] * inner, spec.chunks[1] * inner);
    scratch.chunks.resize_with(new[0].len() * new[1].len(), PlaneSet::default);
    scratch.chunks.iter_mut().for_each(|chunk| chunk.reset(spec.chunk_len(), spec.element.size()));
    for chunk in old_chunks {
        let chunk = chunk?;
        let (first_row, first_column) = (chunk.at[0] * from.chunks[0], chunk.at[1] * old_row);
        let rows = region[0].start.saturating_sub(first_row)..(region[0].end - first_row).min(from.chunks[0]);
        let columns =
            (region[1].start * inner).saturating_sub(first_column)..(region[1].end * inner - first_column).min(old_row);
        source.for_each_block(&mut scratch.decoder, &chunk, &[rows.start * old_row..rows.end * old_row], |block| {
            let held = block.elements();
            for row in rows.start.max(held.start / old_row)..rows.end.min(held.end.div_ceil(old_row)) {
                let mut rest = held.start.max(row * old_row + columns.start)..held.end.min(row * old_row + columns.end);
                while !rest.is_empty() && block.present() != 0 {
                    let (row, column) = (first_row + row, first_column + rest.start - row * old_row);
                    let len = rest.len().min(new_row - column % new_row);
                    let target = (row / spec.chunks[0] - new[0].start) * new[1].len() + column / new_row - new[1].start;
                    let start = rest.start - held.start;
                    scratch.chunks[target].copy_from(
                        block,
                        start..start + len,
                        row % spec.chunks[0] * new_row + column % new_row,
                    );
                    rest.start += len;
                }
            }
        })?;
    }
    grid_points(new)
        .zip(&scratch.chunks)
        .map(|(at, chunk)| Ok((at, scratch.encoder.encode_planes(encoding, chunk)?)))
        .collect()
}
