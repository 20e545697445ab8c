use std::io::Write;

use ::zstd::zstd_safe::CCtx;

use crate::blosc::{FrameWriter, Header, reference};
use crate::lz4::{ZeroRunEncoder, encode_any, encode_zero_lines};
use crate::simd::{Level, all_zero, chosen, trim_zeros};
use crate::transpose::{elements_to_lane, lane_to_planes};
use crate::zstd::FrameEncoder;
use crate::{AlignedBuffer, BLOCK_LEN, ByteEntry, CodecError, Compressor, Encoding, PlaneSet, Result, Shuffle, Stream};

/// Bytes in each block of a chunk that is encoded from planes or elements.
const PLANE_BLOCK_BYTES: usize = 512 << 10;

/// Encodes chunks, reusing its contexts and buffers. Keep one per thread.
///
/// The bytes depend only on the input, never on the SIMD level.
pub struct Encoder {
    streams: StreamEncoder,
    /// One block, scattered from entries. All zero between blocks.
    scattered: AlignedBuffer,
    planes: AlignedBuffer,
    out: Vec<u8>,
}

struct StreamEncoder {
    level: Level,
    zstd: CCtx<'static>,
    zero_runs: ZeroRunEncoder,
    /// Whether LZ4 leaves out nothing but whole lines of zeros.
    light: bool,
}

impl Default for Encoder {
    fn default() -> Self {
        Self::new(chosen().1)
    }
}

impl Encoder {
    /// An encoder that uses the given SIMD level.
    pub fn new(level: Level) -> Self {
        Self {
            streams: StreamEncoder { level, zstd: CCtx::create(), zero_runs: ZeroRunEncoder::default(), light: false },
            scattered: AlignedBuffer::default(),
            planes: AlignedBuffer::default(),
            out: Vec::new(),
        }
    }

    /// Encodes a chunk from its elements in C order.
    pub fn encode(&mut self, encoding: &Encoding, raw: &[u8]) -> Result<Vec<u8>> {
        let deflate = flate2::Compression::new(Compressor::LEVEL as u32);
        let out = &mut self.out;
        out.clear();
        match encoding.compressor {
            Compressor::None => out.extend_from_slice(raw),
            Compressor::BLOSC_LZ4 | Compressor::BLOSC_ZSTD if encoding.item_size <= 8 && !raw.is_empty() => {
                let mut rest = raw;
                return self.encode_in_parts(encoding, raw.len() / encoding.item_size, |part| {
                    part.copy_from_slice(rest.split_off(..part.len()).expect("the parts add up"));
                    Ok(())
                });
            }
            Compressor::Blosc { stream, shuffle } => {
                let level = if stream == Stream::Zstd { Compressor::ZSTD_LEVEL } else { Compressor::LEVEL };
                *out = reference::compress(raw, stream, shuffle, level, encoding.item_size, 0)?;
            }
            Compressor::Zstd => FrameEncoder::new(&mut self.streams.zstd, raw.len(), out)?.push(raw)?,
            Compressor::Lz4 => *out = lz4_flex::block::compress_prepend_size(raw),
            Compressor::Gzip => flate2::write::GzEncoder::new(out, deflate).write_all(raw).expect("memory takes it"),
            Compressor::Zlib => flate2::write::ZlibEncoder::new(out, deflate).write_all(raw).expect("memory takes it"),
        }
        Ok(self.finish(encoding))
    }

    /// Like [`encode`](Self::encode), for small numbers that are seldom zero and will be read many times. Under LZ4
    /// their low planes stay as they are, which takes more room and is decoded at the speed of a copy.
    pub fn encode_lightly(&mut self, encoding: &Encoding, raw: &[u8]) -> Result<Vec<u8>> {
        self.streams.light = true;
        let chunk = self.encode(encoding, raw);
        self.streams.light = false;
        chunk
    }

    /// Encodes a chunk of `len` elements that is never held whole: `fill` is given each part of it in turn.
    /// The encoding must be bit-shuffled Blosc.
    pub fn encode_in_parts<E: From<CodecError>>(
        &mut self,
        encoding: &Encoding,
        len: usize,
        mut fill: impl FnMut(&mut [u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<Vec<u8>, E> {
        let (item_size, block_len) = (encoding.item_size, PLANE_BLOCK_BYTES / encoding.item_size);
        let mut frame = start_frame(&mut self.out, encoding, len, block_len)?;
        for count in (0..len).step_by(block_len).map(|start| block_len.min(len - start)) {
            let (block, rest) = self.planes.scratch(count * (2 * item_size + 1)).split_at_mut(count * item_size);
            fill(block)?;
            if !count.is_multiple_of(8) {
                self.streams.push_block(&mut frame, block, false)?;
                continue;
            }
            let (planes, lane) = rest.split_at_mut(count * item_size);
            for (number, planes) in planes.chunks_exact_mut(count).enumerate() {
                elements_to_lane(block, item_size, number, lane);
                lane_to_planes(self.streams.level, lane, planes);
            }
            self.streams.push_block(&mut frame, planes, false)?;
        }
        frame.finish();
        Ok(self.finish(encoding))
    }

    /// Encodes a chunk of `len` elements from its non-zero bytes, as bit planes or as plain Zstandard.
    ///
    /// `entries(block, put)` must call `put` with the entries of that block of [`BLOCK_LEN`] elements,
    /// in any order and any number of slices.
    pub fn encode_entries<E: From<CodecError>>(
        &mut self,
        encoding: &Encoding,
        len: usize,
        mut entries: impl FnMut(usize, &mut dyn FnMut(&[ByteEntry])) -> std::result::Result<(), E>,
    ) -> std::result::Result<Vec<u8>, E> {
        let item_size = encoding.item_size;
        let blocks = (0..len.div_ceil(BLOCK_LEN)).map(|block| (block, BLOCK_LEN.min(len - block * BLOCK_LEN)));
        let scattered = self.scattered.scratch(8 * BLOCK_LEN).first_chunk_mut().expect("it has that length");
        if encoding.compressor == Compressor::Zstd {
            self.out.clear();
            let mut frame = FrameEncoder::new(&mut self.streams.zstd, len * item_size, &mut self.out)?;
            for (block, count) in blocks {
                let block = Scattered::fill(scattered, Some(item_size), |put| entries(block, put))?;
                frame.push(&block.bytes[..count * item_size])?;
            }
            return Ok(self.finish(encoding));
        }

        let mut frame = start_frame(&mut self.out, encoding, len, BLOCK_LEN)?;
        for (block, count) in blocks {
            let as_elements = (!count.is_multiple_of(8)).then_some(item_size);
            let block = Scattered::fill(scattered, as_elements, |put| entries(block, put))?;
            if as_elements.is_some() {
                self.streams.push_block(&mut frame, &block.bytes[..count * item_size], true)?;
                continue;
            }
            let planes = self.planes.scratch(count * block.lanes);
            let mut top = 0;
            for (lane, planes) in planes.chunks_exact_mut(count).enumerate() {
                top = lane_to_planes(self.streams.level, &block.bytes[lane * BLOCK_LEN..][..count], planes);
            }
            let live = (8 * block.lanes - top.leading_zeros() as usize) * count / 8;
            // The planes of floats and negative numbers repeat each other, which zero runs cannot use.
            self.streams.push_block(&mut frame, &planes[..live], block.lanes <= 2)?;
        }
        frame.finish();
        Ok(self.finish(encoding))
    }

    /// Encodes a chunk from its planes. The encoding must be bit-shuffled Blosc.
    pub fn encode_planes(&mut self, encoding: &Encoding, chunk: &PlaneSet) -> Result<Vec<u8>> {
        let (item_size, len) = (encoding.item_size, chunk.elements());
        let block_len = PLANE_BLOCK_BYTES / item_size;
        let mut frame = start_frame(&mut self.out, encoding, len, block_len)?;
        for start in (0..len).step_by(block_len) {
            let count = block_len.min(len - start);
            let stride = count.div_ceil(8);
            let part = |bit| chunk.plane(bit).map(|plane| &plane[start / 8..][..stride]);
            let is_set = |&bit: &usize| part(bit).is_some_and(|plane| !all_zero(self.streams.level, plane));
            let depth = (0..8 * item_size).rfind(is_set).map_or(0, |top| top + 1);
            let shuffled = count.is_multiple_of(8);
            let block = self.planes.scratch(if shuffled { depth * stride } else { count * item_size });
            block.fill(0);
            for (bit, plane) in (0..depth).filter_map(|bit| Some((bit, part(bit)?))) {
                if shuffled {
                    block[bit * stride..][..stride].copy_from_slice(plane);
                } else {
                    for (at, element) in block.chunks_exact_mut(item_size).enumerate() {
                        element[bit / 8] |= (plane[at / 8] >> (at % 8) & 1) << (bit % 8);
                    }
                }
            }
            self.streams.push_block(&mut frame, block, false)?;
        }
        frame.finish();
        Ok(self.finish(encoding))
    }

    fn finish(&mut self, encoding: &Encoding) -> Vec<u8> {
        if encoding.checksum {
            let checksum = crc_fast::crc32_iscsi(&self.out);
            self.out.extend(checksum.to_le_bytes());
        }
        self.out.clone()
    }
}

fn start_frame<'a>(out: &'a mut Vec<u8>, encoding: &Encoding, len: usize, block_len: usize) -> Result<FrameWriter<'a>> {
    let Compressor::Blosc { stream: stream @ (Stream::Lz4 | Stream::Zstd), shuffle: Shuffle::Bits } =
        encoding.compressor
    else {
        return Err(CodecError::invalid("Blosc", "planes are written bit-shuffled, under LZ4 or Zstandard"));
    };
    // Offsets are signed 32-bit numbers, and a block that does not shrink grows by its lengths.
    let most = (reference::MAX_SIZE - Header::LEN) / 1001 * 1000;
    if !(1..=most).contains(&(len * encoding.item_size)) {
        return Err(CodecError::invalid("Blosc", format!("a chunk must hold from 1 to {most} bytes")));
    }
    Ok(FrameWriter::new(out, stream, encoding.item_size, len, block_len))
}

impl StreamEncoder {
    fn push_block(&mut self, frame: &mut FrameWriter, live: &[u8], only_zero_runs: bool) -> Result<()> {
        let codec = frame.header.stream;
        frame.push_block(live, |live, size, out| {
            let live = trim_zeros(live);
            match codec {
                Stream::Lz4 if self.light => encode_zero_lines(live, size, out),
                Stream::Lz4 if only_zero_runs => self.zero_runs.encode(self.level, live, size, out),
                Stream::Lz4 => encode_any(live, size, out),
                _ => {
                    let mut frame = FrameEncoder::new(&mut self.zstd, size, out)?;
                    frame.push(if live.is_empty() { &[0] } else { live })?;
                    frame.finish_with_zeros();
                }
            }
            Ok(())
        })
    }
}

/// One block's entries, put in place. Dropping it makes the buffer all zero again.
struct Scattered<'a> {
    bytes: &'a mut [u8; 8 * BLOCK_LEN],
    lanes: usize,
}

impl<'a> Scattered<'a> {
    /// Lays out whole elements of the given size or, with `None`, one lane after another.
    fn fill<E>(
        bytes: &'a mut [u8; 8 * BLOCK_LEN],
        as_elements: Option<usize>,
        entries: impl FnOnce(&mut dyn FnMut(&[ByteEntry])) -> std::result::Result<(), E>,
    ) -> std::result::Result<Self, E> {
        let mut block = Self { bytes, lanes: as_elements.unwrap_or(1) };
        entries(&mut |entries| {
            let bytes = &mut *block.bytes;
            if let Some(item_size) = as_elements {
                entries.iter().for_each(|entry| bytes[entry.place_by_element(item_size)] = entry.byte());
            } else {
                entries.iter().for_each(|entry| bytes[entry.place_by_lane()] = entry.byte());
                block.lanes =
                    entries.iter().fold(block.lanes as u32 - 1, |top, entry| top.max(entry.lane() as u32)) as usize + 1;
            }
        })?;
        Ok(block)
    }
}

impl Drop for Scattered<'_> {
    fn drop(&mut self) {
        self.bytes[..self.lanes * BLOCK_LEN].fill(0);
    }
}
