//! A source of rows, streamed to AnnData's CSR form.

use std::ops::Range;

use cytearc_storage::counts::{RowSource, Slabs};
use cytearc_storage::parallel::Workers;
use cytearc_storage::zarr::{ArraySpec, ArrayWriter, Attributes, ElementType};
use cytearc_storage::{Context, DataType, Element, Error, Numbers, Result, SparseRows, with_element};
use serde_json::json;

use super::container::{Container, NewArray, Packer, Packing, by_rows, encoded};
use super::file::FileWriter;

/// The entries in a chunk of `data` and of `indices`.
const CHUNK_LEN: usize = 1 << 18;
/// A worker's buffers for one chunk.
const PACKER_BYTES: u64 = 12 << 20;

/// The `data` and the `indices` of some entries.
enum Piece {
    Chunk([Vec<u8>; 2]),
    /// Raw bytes of a chunk that two slabs share, or of the last one.
    Part([Vec<u8>; 2]),
}

/// Runs `work` on each slab of `source`, whose entries must be counted exactly, and `merge` on the outputs in order.
pub(super) fn for_each_slab<S: Default, O: Send>(
    source: &dyn RowSource,
    context: &Context,
    work: impl Fn(&mut S, &SparseRows, Range<usize>) -> Result<O> + Sync,
    merge: impl FnMut(O) -> Result<()> + Send,
) -> Result<()> {
    let slabs = Slabs::new(source, PACKER_BYTES, &context.holding(FileWriter::MEMORY.max(2 * ArrayWriter::MEMORY)))?;
    context.progress.begin(&format!("exporting {}", source.place()), source.shape()[0] as u64);
    Workers::new(slabs.workers).backlog(slabs.workers, |_| 1).map(
        slabs.rows.into_iter(),
        |(slab, scratch): &mut (SparseRows, S), rows| {
            source.read_rows(rows.clone(), slab)?;
            if (0..rows.len())
                .any(|at| slab.indptr[at + 1] as u64 != source.entries_in(&(rows.start..rows.start + at + 1)))
            {
                return Err(Error::damaged(source.place(), "it does not have the entries that its summaries count"));
            }
            context.progress.advance(rows.len() as u64);
            work(scratch, slab, rows)
        },
        merge,
    )
}

/// Counts of one or two bytes become `float32`, which holds them exactly, and in which Scanpy's sums do not wrap.
fn exported_type(stored: DataType) -> DataType {
    if stored.size() <= 2 { DataType::F32 } else { stored }
}

pub(super) fn write(
    container: &mut dyn Container,
    path: &str,
    source: &dyn RowSource,
    context: &Context,
) -> Result<()> {
    let (rows, data_type) = (source.shape()[0], exported_type(source.data_type()));
    let entries = source.entries_before(rows) as usize;
    container.group(path, encoded("csr_matrix", json!({"shape": source.shape()})))?;
    let len = CHUNK_LEN.min(entries).max(1);
    let mut start = |name: &str, data_type| {
        let (path, spec) =
            (format!("{path}/{name}"), ArraySpec::new(&[entries], &[len], ElementType::Number(data_type)));
        container.start(NewArray { path: &path, spec, fields: &[], attributes: Attributes::new() })
    };
    let arrays = [start("data", data_type)?, start("indices", DataType::I32)?];
    let (packings, sizes) = (arrays.map(|array| array.1), [data_type.size(), size_of::<i32>()]);

    let (mut packer, mut held) = (Packer::default(), [Vec::new(), Vec::new()]);
    let mut put = |piece: Piece| {
        let chunk = match piece {
            Piece::Chunk(chunk) => chunk,
            Piece::Part(part) => {
                held.iter_mut().zip(part).for_each(|(held, part)| held.extend(part));
                if held[1].len() < len * sizes[1] {
                    return Ok(());
                }
                let chunk = pack(&mut packer, packings, [&held[0], &held[1]])?;
                held.iter_mut().for_each(Vec::clear);
                chunk
            }
        };
        arrays.iter().zip(chunk).try_for_each(|(array, chunk)| container.put(array.0, chunk))
    };
    for_each_slab(
        source,
        context,
        |(packer, floats): &mut (Packer, Vec<f32>), slab, rows| {
            let (first, mut pieces, mut done) = (source.entries_before(rows.start) as usize, Vec::new(), 0);
            while done < slab.columns.len() {
                let part = done..slab.columns.len().min(done + len - (first + done) % len);
                done = part.end;
                let raw = [
                    value_bytes(&slab.values, part.clone(), floats),
                    bytemuck::cast_slice(&slab.columns[part.clone()]),
                ];
                pieces.push(if part.len() == len {
                    Piece::Chunk(pack(packer, packings, raw)?)
                } else {
                    Piece::Part(raw.map(Vec::from))
                });
            }
            Ok(pieces)
        },
        |pieces| pieces.into_iter().try_for_each(&mut put),
    )?;
    put(Piece::Part(sizes.map(|size| vec![0; (entries.next_multiple_of(len) - entries) * size])))?;
    arrays.iter().try_for_each(|array| container.end(array.0))?;

    let is_narrow = i32::try_from(entries).is_ok();
    let spec = by_rows(&[rows + 1], ElementType::Number(if is_narrow { DataType::I32 } else { DataType::I64 }));
    container.write(
        NewArray { path: &format!("{path}/indptr"), spec, fields: &[], attributes: Attributes::new() },
        |rows| {
            let starts = rows.map(|row| source.entries_before(row) as i64);
            Ok(if is_narrow {
                starts.map(|start| start as i32).collect::<Vec<_>>().into()
            } else {
                starts.collect::<Vec<_>>().into()
            })
        },
    )
}

fn pack(packer: &mut Packer, packings: [Packing; 2], raw: [&[u8]; 2]) -> Result<[Vec<u8>; 2]> {
    Ok([packer.pack(packings[0], raw[0])?, packer.pack(packings[1], raw[1])?])
}

/// Some of `values` as they are exported.
fn value_bytes<'a>(values: &'a Numbers, part: Range<usize>, floats: &'a mut Vec<f32>) -> &'a [u8] {
    let stored = values.data_type();
    if exported_type(stored) == stored {
        return &values.bytes()[part.start * stored.size()..part.end * stored.size()];
    }
    floats.clear();
    with_element!(stored, T => floats.extend(values.as_slice::<T>()[part].iter().map(|value| value.to_f64() as f32)));
    bytemuck::cast_slice(floats)
}
