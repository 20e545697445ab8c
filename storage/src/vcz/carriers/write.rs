use std::ops::Range;

use cytearc_codecs::simd::{all_zero, chosen, set_bits};
use cytearc_codecs::{Compressor, Decoder, PlaneSet};
use cytearc_layout::DataType;

use super::{BITMAP, CarrierIndex, HEADER, made_for};
use crate::parallel::Workers;
use crate::zarr::{Appender, Array, ArraySpec, Attributes, ElementType, grid_points};
use crate::{Context, Draft, Error, Numbers, Result, Values};

const PAGE_BYTES: usize = 1 << 18;
/// About the bits of a plane that are put in order at a time.
const BAND_BITS: usize = 1 << 23;

impl CarrierIndex {
    /// Writes the index of `calls`, which have been written to `draft` and have no [`refusal`](Self::refusal).
    pub fn write(draft: &Draft, calls: &Array, context: &Context) -> Result<()> {
        let (spec, path) = (calls.spec(), |name: &str| format!("{}/{name}", Self::GROUP));
        let pitch = (spec.shape[1] * spec.shape[2]).next_multiple_of(512);
        let height = (BAND_BITS / pitch).clamp(1, spec.chunks[0]);
        // Eight planes, and the containers of a few bands.
        let each = calls.block_reader_bytes() + (4 * height * pitch) as u64;
        let workers =
            context.resources.workers_for(16 << 20, each, || format!("indexing the carriers of {}", calls.place()))?;
        let bytes = ElementType::Number(DataType::U8);
        let mut pages = Appender::new(
            draft,
            &path("pages"),
            ArraySpec::new(&[0, PAGE_BYTES], &[1, PAGE_BYTES], bytes),
            Compressor::None,
        )?;
        let (mut page, mut first_rows) = (Vec::new(), Vec::new());
        let mut close = |page: &mut Vec<u8>| {
            first_rows.push(page.first_chunk().map_or(0, |&row| u32::from_le_bytes(row)));
            page.resize(PAGE_BYTES, 0);
            pages.push(&Values::Numbers(Numbers::from_slice(page))).map(|()| page.clear())
        };
        let bands = (0..spec.grid()[0])
            .map(|row| spec.extent(0, row))
            .flat_map(|rows| rows.clone().step_by(height).map(move |start| start..rows.end.min(start + height)));
        context.progress.begin("indexing carriers", spec.shape[0] as u64);
        Workers::new(workers).map(
            bands,
            |(decoder, planes): &mut (Decoder, PlaneSet), rows| {
                context.progress.advance(rows.len() as u64);
                put_in_order(calls, decoder, rows.clone(), pitch, planes).map(|()| containers(planes, rows, pitch))
            },
            |containers| {
                let mut rest = &containers[..];
                while let Some(&[.., s0, s1]) = rest.first_chunk::<HEADER>() {
                    let own = rest
                        .split_off(..HEADER + usize::from(u16::from_le_bytes([s0, s1]) & !BITMAP))
                        .unwrap_or_default();
                    if page.len() + own.len() > PAGE_BYTES {
                        close(&mut page)?;
                    }
                    page.extend_from_slice(own);
                }
                Ok(())
            },
        )?;
        close(&mut page)?;
        pages.finish(Attributes::new())?;

        let chunks: Vec<_> = grid_points(spec.chunks_in(&spec.all())).collect();
        let checksums: Option<Vec<u32>> = calls.stored_checksums(&chunks)?.into_iter().collect();
        let checksums = checksums.ok_or_else(|| Error::Changed { place: calls.place() })?;
        for (name, values) in [("first_rows", first_rows), ("checksums", checksums)] {
            let spec =
                ArraySpec::new(&[values.len()], &[values.len().min(1 << 18)], ElementType::Number(DataType::U32));
            Appender::write(draft, &path(name), spec, Compressor::BLOSC_LZ4, &values.into(), Attributes::new())?;
        }
        draft.write_group(Self::GROUP, made_for(calls))
    }
}

/// Joins the parts of some `rows` of one row of chunks, each `pitch` bits after the one before.
fn put_in_order(
    calls: &Array,
    decoder: &mut Decoder,
    rows: Range<usize>,
    pitch: usize,
    planes: &mut PlaneSet,
) -> Result<()> {
    let spec = calls.spec();
    let (row_len, first) = (spec.chunks[1] * spec.chunks[2], rows.start % spec.chunks[0]);
    planes.reset(rows.len() * pitch, 1);
    for chunk in calls.stream_region(&[rows.clone(), 0..spec.shape[1], 0..spec.shape[2]])? {
        let chunk = chunk?;
        let len = spec.extent(1, chunk.at[1]).len() * spec.shape[2];
        calls.for_each_block(decoder, &chunk, &[first * row_len..(first + rows.len()) * row_len], |block| {
            let held = block.elements();
            for row in first.max(held.start / row_len)..(first + rows.len()).min(held.end.div_ceil(row_len)) {
                let own = held.start.max(row * row_len)..held.end.min(row * row_len + len);
                if !own.is_empty() {
                    let to = (row - first) * pitch + chunk.at[1] * row_len + own.start - row * row_len;
                    planes.copy_from(block, own.start - held.start..own.end - held.start, to);
                }
            }
        })?;
    }
    Ok(())
}

fn containers(planes: &PlaneSet, rows: Range<usize>, pitch: usize) -> Vec<u8> {
    let mut out = Vec::new();
    for (row, block) in
        rows.clone().flat_map(|row| (0..pitch.div_ceil(CarrierIndex::BLOCK)).map(move |block| (row, block)))
    {
        let bits = block * CarrierIndex::BLOCK..pitch.min((block + 1) * CarrierIndex::BLOCK);
        let part = |bit: usize| {
            let bytes = &planes.plane(bit)?[((row - rows.start) * pitch + bits.start) / 8..][..bits.len() / 8];
            (!all_zero(chosen().1, bytes)).then_some(bytes)
        };
        let mut push = |allele: i8, bitmap: &[u8]| {
            let words = || bitmap.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
            let listed = 2 * words().map(|word| word.count_ones() as usize).sum::<usize>();
            // A place takes as long to count as four bytes of a bitmap do to read.
            let size = if 2 * listed < bitmap.len() { listed as u16 } else { bitmap.len() as u16 | BITMAP };
            out.extend(
                (row as u32).to_le_bytes().into_iter().chain([allele as u8, block as u8]).chain(size.to_le_bytes()),
            );
            if size & BITMAP != 0 {
                return out.extend_from_slice(bitmap);
            }
            for (at, word) in words().enumerate() {
                set_bits(word).for_each(|bit| out.extend_from_slice(&((64 * at + bit) as u16).to_le_bytes()));
            }
        };
        match std::array::from_fn(part) {
            [ones, None, None, None, None, None, None, None] => ones.into_iter().for_each(|ones| push(1, ones)),
            parts => split_by_allele(&parts, bits.len() / 8, push),
        }
    }
    out
}

/// Calls `visit` with each allele but 0 that some planes hold, and its bitmap.
fn split_by_allele(planes: &[Option<&[u8]>; 8], len: usize, mut visit: impl FnMut(i8, &[u8])) {
    let mut rest = vec![0; len];
    planes.iter().flatten().for_each(|plane| rest.iter_mut().zip(*plane).for_each(|(rest, byte)| *rest |= byte));
    while let Some(at) = rest.iter().position(|&byte| byte != 0) {
        let is_set = |bit: usize| planes[bit].map_or(0, |plane| plane[at] >> rest[at].trailing_zeros() & 1);
        let (allele, mut carriers) = (((0..8).map(|bit| is_set(bit) << bit).sum::<u8>() as i8).max(-1), rest.clone());
        // The sign alone tells the calls that are missing.
        for (bit, plane) in planes.iter().enumerate().filter(|&(bit, _)| allele > 0 || bit == 7) {
            let flip = if allele >> bit & 1 == 1 { 0 } else { u8::MAX };
            carriers.iter_mut().zip(plane.unwrap_or_default()).for_each(|(own, byte)| *own &= byte ^ flip);
        }
        visit(allele, &carriers);
        rest.iter_mut().zip(&carriers).for_each(|(rest, own)| *rest ^= own);
    }
}
