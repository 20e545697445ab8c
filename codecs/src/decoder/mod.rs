mod elements;

use std::io::Read;
use std::ops::Range;

use ::zstd::zstd_safe::{DCtx, ResetDirective};
use fearless_simd::{Simd, dispatch};

use crate::blosc::{Block, EncodedStream, Frame, reference};
use crate::canvas::Canvas;
use crate::error::expect_size;
use crate::simd::{Level, all_zero, chosen};
use crate::transpose::{elements_to_lane, lane_to_planes};
use crate::{AlignedBuffer, BLOCK_LEN, CodecError, Compressor, Encoding, Planes, Result, SLACK, Shuffle, Stream};
use crate::{lz4, zstd};

/// A block that was compressed to less than its size over this is painted on the canvas.
const SPARSE_RATIO: usize = 150;

/// Decodes chunks, reusing its contexts and buffers. Keep one per thread.
pub struct Decoder {
    streams: StreamDecoder,
    builder: PlaneBuilder,
    decoded: AlignedBuffer,
    /// A block as lanes, and as elements.
    woven: [AlignedBuffer; 2],
    canvas: Canvas,
    sparse_zstd: Box<zstd::SparseDecoder>,
}

struct StreamDecoder {
    zstd: DCtx<'static>,
    deflate: libdeflater::Decompressor,
    spare: Vec<u8>,
}

/// Makes planes of elements that were not stored as planes.
struct PlaneBuilder {
    level: Level,
    lane: AlignedBuffer,
    planes: AlignedBuffer,
}

impl Default for Decoder {
    fn default() -> Self {
        Self::new(chosen().1)
    }
}

impl Decoder {
    /// A decoder that uses the given SIMD level.
    pub fn new(level: Level) -> Self {
        Self {
            streams: StreamDecoder {
                zstd: DCtx::create(),
                deflate: libdeflater::Decompressor::new(),
                spare: Vec::new(),
            },
            builder: PlaneBuilder { level, lane: AlignedBuffer::default(), planes: AlignedBuffer::default() },
            decoded: AlignedBuffer::default(),
            woven: Default::default(),
            canvas: Canvas::default(),
            sparse_zstd: Box::default(),
        }
    }

    /// Checks a chunk of `len` elements, then calls `visit` with its blocks in order.
    ///
    /// Only the blocks that hold any of the elements `wanted` are visited, and those ranges must ascend.
    /// Elements are at most eight bytes wide.
    pub fn for_each_block(
        &mut self,
        encoding: &Encoding,
        chunk: &[u8],
        len: usize,
        wanted: &[Range<usize>],
        mut visit: impl FnMut(&Planes),
    ) -> Result<()> {
        let (payload, item_size) = (encoding.payload(chunk)?, encoding.item_size);
        let (size, visit) = (len * item_size, &mut visit as &mut dyn FnMut(&Planes));
        match encoding.compressor {
            Compressor::None => {
                expect_size(size, payload.len())?;
                self.for_each_block_of(payload, item_size, wanted, visit);
                return Ok(());
            }
            Compressor::Blosc { .. } => {
                let frame = Frame::parse(payload, size)?;
                if let Some(elements) = frame.plain_copy()? {
                    self.for_each_block_of(elements, item_size, wanted, visit);
                    return Ok(());
                }
                if frame.has_plane_blocks(item_size) {
                    for block in frame.blocks(|span| is_wanted(wanted, span.start / item_size..span.end / item_size)) {
                        visit(&self.blosc_block(frame.header.stream, &block?, item_size)?);
                    }
                    return Ok(());
                }
            }
            Compressor::Zstd | Compressor::Gzip | Compressor::Zlib => {
                return self.stream_blocks(encoding, payload, len, wanted, visit);
            }
            Compressor::Lz4 => {}
        }
        let elements = self.decoded.scratch(size);
        self.streams.decode_whole(encoding.compressor, payload, elements)?;
        self.builder.visit_all(elements, item_size, wanted, visit);
        Ok(())
    }

    /// Like [`for_each_block`](Self::for_each_block), for elements that are already decoded.
    pub fn for_each_block_of(
        &mut self,
        elements: &[u8],
        item_size: usize,
        wanted: &[Range<usize>],
        mut visit: impl FnMut(&Planes),
    ) {
        self.builder.visit_all(elements, item_size, wanted, &mut visit);
    }

    /// Like [`for_each_block`](Self::for_each_block), for a chunk of `len` copies of `element`.
    pub fn for_each_block_filled(&mut self, element: &[u8], len: usize, mut visit: impl FnMut(&Planes)) {
        let elements = element.repeat(BLOCK_LEN.min(len));
        for start in (0..len).step_by(BLOCK_LEN) {
            let block = &elements[..BLOCK_LEN.min(len - start) * element.len()];
            visit(&self.builder.build(block, Shuffle::None, start, element.len()));
        }
    }

    fn blosc_block(&mut self, codec: Stream, block: &Block, item_size: usize) -> Result<Planes<'_>> {
        let size = block.span.len();
        let (start, len) = (block.span.start / item_size, size / item_size);
        let stride = len.div_ceil(8);
        let encoded = block.streams().map(|stream| stream.map(|stream| stream.bytes.len())).sum::<Result<usize>>()?;
        if block.shuffle == Shuffle::Bits
            && encoded * SPARSE_RATIO < size
            && dispatch!(self.builder.level, simd => self.paint(simd, codec, block)).is_some()
        {
            let present = self.canvas.planes_present(stride, 8 * item_size);
            return Ok(Planes {
                bytes: self.canvas.bytes(),
                start,
                len,
                item_size,
                present,
                marks: Some(self.canvas.marks()),
            });
        }
        let bytes = self.decoded.scratch(size + SLACK);
        let (mut at, mut present) = (0, 0);
        for stream in block.streams() {
            let stream = stream?;
            let live = self.streams.decode_stream(codec, stream, &mut bytes[at..])?;
            let keep = if block.shuffle == Shuffle::Bits { live.next_multiple_of(stride) } else { stream.size };
            bytes[at + live..at + keep].fill(0);
            if block.shuffle == Shuffle::Bits {
                for (plane, bit) in bytes[at..at + keep].chunks(stride).zip(at / stride..) {
                    present |= u64::from(!all_zero(self.builder.level, plane)) << bit;
                }
            }
            at += stream.size;
        }
        Ok(match block.shuffle {
            Shuffle::Bits => Planes { bytes, start, len, item_size, present, marks: None },
            shuffle => self.builder.build(&bytes[..size], shuffle, start, item_size),
        })
    }

    /// Paints a block on the canvas, or returns `None` and leaves it to the ordinary decoders.
    #[inline(always)]
    fn paint<S: Simd>(&mut self, simd: S, codec: Stream, block: &Block) -> Option<()> {
        self.canvas.reset(block.span.len());
        for (number, stream) in block.streams().enumerate() {
            let EncodedStream { bytes, size } = stream.ok().filter(|stream| !stream.is_raw())?;
            let brush = &mut self.canvas.brush(simd, number * size..(number + 1) * size);
            match codec {
                Stream::Lz4 => lz4::paint(bytes, &mut self.streams.spare, brush)?,
                Stream::Zstd => self.sparse_zstd.paint(bytes, size, brush)?,
                Stream::Zlib | Stream::Other => return None,
            }
        }
        Some(())
    }

    fn stream_blocks(
        &mut self,
        encoding: &Encoding,
        payload: &[u8],
        len: usize,
        wanted: &[Range<usize>],
        visit: &mut dyn FnMut(&Planes),
    ) -> Result<()> {
        let (format, mut reader): (_, Box<dyn Read>) = match encoding.compressor {
            Compressor::Gzip => ("gzip", Box::new(flate2::bufread::GzDecoder::new(payload))),
            Compressor::Zlib => ("zlib", Box::new(flate2::bufread::ZlibDecoder::new(payload))),
            _ => {
                self.streams.zstd.reset(ResetDirective::SessionOnly).expect("resetting a session cannot fail");
                ("Zstandard", Box::new(::zstd::stream::read::Decoder::with_context(payload, &mut self.streams.zstd)))
            }
        };
        let invalid = |error| CodecError::invalid(format, error);
        for start in (0..wanted.last().map_or(0, |last| last.end.min(len))).step_by(BLOCK_LEN) {
            let end = len.min(start + BLOCK_LEN);
            let elements = self.decoded.scratch((end - start) * encoding.item_size);
            reader.read_exact(elements).map_err(invalid)?;
            // Reading on to the end also makes the format check its own checksum.
            if end == len && reader.read(&mut [0]).map_err(invalid)? != 0 {
                return Err(CodecError::invalid(format, "it decodes past the end of its chunk"));
            }
            if is_wanted(wanted, start..end) {
                visit(&self.builder.build(elements, Shuffle::None, start, encoding.item_size));
            }
        }
        Ok(())
    }
}

fn is_wanted(wanted: &[Range<usize>], block: Range<usize>) -> bool {
    wanted.get(wanted.partition_point(|range| range.end <= block.start)).is_some_and(|range| range.start < block.end)
}

impl StreamDecoder {
    fn decode_whole(&mut self, compressor: Compressor, payload: &[u8], out: &mut [u8]) -> Result<()> {
        let found = match compressor {
            Compressor::None => {
                expect_size(out.len(), payload.len())?;
                out.copy_from_slice(payload);
                out.len()
            }
            Compressor::Blosc { .. } => return reference::decompress(payload, out),
            Compressor::Zstd => return zstd::decode_whole(&mut self.zstd, payload, out),
            Compressor::Lz4 => {
                let block = payload.get(4..).ok_or(CodecError::Truncated("LZ4 size"))?;
                lz4_flex::block::decompress_into(block, out).map_err(|error| CodecError::invalid("LZ4", error))?
            }
            Compressor::Gzip => {
                self.deflate.gzip_decompress(payload, out).map_err(|error| CodecError::invalid("gzip", error))?
            }
            Compressor::Zlib => {
                self.deflate.zlib_decompress(payload, out).map_err(|error| CodecError::invalid("zlib", error))?
            }
        };
        expect_size(out.len(), found)
    }

    /// Decodes one Blosc stream, and returns the length of its live prefix: the rest stands for zeros.
    fn decode_stream(&mut self, codec: Stream, stream: EncodedStream, out: &mut [u8]) -> Result<usize> {
        let compressor = match codec {
            _ if stream.is_raw() => Compressor::None,
            Stream::Lz4 => return lz4::decode(stream.bytes, out, stream.size),
            Stream::Zstd => return zstd::decode(&mut self.zstd, stream.bytes, out, stream.size, &mut self.spare),
            Stream::Zlib | Stream::Other => Compressor::Zlib,
        };
        self.decode_whole(compressor, stream.bytes, &mut out[..stream.size]).map(|()| stream.size)
    }
}

impl PlaneBuilder {
    fn visit_all(
        &mut self,
        elements: &[u8],
        item_size: usize,
        wanted: &[Range<usize>],
        visit: &mut dyn FnMut(&Planes),
    ) {
        for (block, start) in elements.chunks(BLOCK_LEN * item_size).zip((0..).step_by(BLOCK_LEN)) {
            if is_wanted(wanted, start..start + BLOCK_LEN) {
                visit(&self.build(block, Shuffle::None, start, item_size));
            }
        }
    }

    fn build(&mut self, bytes: &[u8], shuffle: Shuffle, start: usize, item_size: usize) -> Planes<'_> {
        let len = bytes.len() / item_size;
        let lane_planes = len.div_ceil(8) * 8;
        let planes = self.planes.scratch(lane_planes * item_size + SLACK);
        let mut present = 0;
        for number in 0..item_size {
            let lane = if shuffle == Shuffle::Bytes || item_size == 1 {
                &bytes[number * len..][..len]
            } else {
                elements_to_lane(bytes, item_size, number, self.lane.scratch(len));
                &self.lane[..len]
            };
            if !all_zero(self.level, lane) {
                present |=
                    u64::from(lane_to_planes(self.level, lane, &mut planes[number * lane_planes..])) << (8 * number);
            }
        }
        Planes { bytes: planes, start, len, item_size, present, marks: None }
    }
}
