use std::ops::Range;

use cytearc_codecs::blosc::{Block, Frame};
use cytearc_codecs::{BLOCK_LEN, Compressor, Decoder, Encoding, Planes, Shuffle, Stream, raw_deflate};
use cytearc_storage::Result;
use cytearc_storage::zarr::{Array, Chunk, ChunkStream};

use super::batch::{Batch, Encoded, Origin, Room};
use super::cuda::Gpu;
use super::{Codec, GpuKernel};
use crate::kernel::elements_of;
use crate::{Backend, Cpu};

/// One thread's share of the GPU: two batches, of which one is packed while the other runs.
pub(super) struct GpuBackend<K: GpuKernel> {
    /// The first is the one that is being packed.
    batches: [Batch; 2],
    host_decodes: bool,
    decoder: Option<Decoder>,
    cpu: Cpu<K>,
    /// The largest stream that nvCOMP is known to have scratch space for, by codec.
    decodable: [usize; 3],
}

/// The band that is being reduced.
struct Job<'a, K: GpuKernel> {
    kernel: &'a K,
    array: &'a Array,
    partial: K::Partial,
}

/// The codec with which the card may decode a stream. Only its LZ4 is safe on bytes that no checksum vouches for.
pub(super) fn codec_for(stream: Stream, encoding: &Encoding) -> Option<Codec> {
    match stream {
        Stream::Lz4 => Some(Codec::Lz4),
        Stream::Zstd if encoding.checksum => Some(Codec::Zstd),
        Stream::Zlib if encoding.checksum => Some(Codec::Deflate),
        _ => None,
    }
}

/// The compressor inside an encoding, by its metadata.
pub(super) fn stream_of(encoding: &Encoding) -> Stream {
    match encoding.compressor {
        Compressor::Blosc { stream, .. } => stream,
        Compressor::Zstd => Stream::Zstd,
        Compressor::Lz4 => Stream::Lz4,
        Compressor::Gzip | Compressor::Zlib => Stream::Zlib,
        Compressor::None => Stream::Other,
    }
}

impl<K: GpuKernel> GpuBackend<K> {
    pub fn new(gpu: &'static Gpu, room: Room, array: &Array, constants: &[u32], host_decodes: bool) -> Result<Self> {
        let batch = || Batch::new(gpu, room, array.spec().element.size(), constants);
        Ok(Self { batches: [batch()?, batch()?], host_decodes, decoder: None, cpu: Cpu::default(), decodable: [0; 3] })
    }

    /// Sends a chunk's streams up where the card can decode them, and otherwise its planes.
    fn add_chunk(&mut self, job: &mut Job<K>, origin: &Origin, encoded: &mut Encoded) -> Result<()> {
        let (array, chunk) = (job.array, origin.chunk);
        let wanted = elements_of(array, &chunk.at, &origin.rows);
        let Some((bytes, encoding)) = chunk.bytes.as_ref().zip(array.encoding()).filter(|_| !self.host_decodes) else {
            return self.add_planes(job, origin, &[wanted]);
        };
        let (len, size, damaged) =
            (array.spec().chunk_len(), encoding.item_size, |error| array.damaged(&chunk.at, error));
        let payload = encoding.payload(bytes).map_err(damaged)?;
        if !matches!(encoding.compressor, Compressor::Blosc { .. }) {
            let stream = match encoding.compressor {
                Compressor::Lz4 => payload.get(4..),
                Compressor::Zstd => Some(payload),
                compressor => raw_deflate(compressor, payload),
            };
            let Some((stream, codec)) = stream.zip(codec_for(stream_of(encoding), encoding)) else {
                return self.add_planes(job, origin, &[wanted]);
            };
            let (bytes, streams) = (stream.into(), vec![(stream.len(), len * size)]);
            *encoded = Encoded {
                bytes,
                streams,
                elements: 0..len,
                present: 0,
                shuffle: Some(Shuffle::None),
                block_len: BLOCK_LEN.min(len),
            };
            return if self.add_encoded(job, origin, codec, encoded)? {
                Ok(())
            } else {
                self.add_planes(job, origin, &[wanted])
            };
        }

        let frame = Frame::parse(payload, len * size).map_err(damaged)?;
        let Some(codec) = codec_for(frame.header.stream, encoding).filter(|_| frame.has_plane_blocks(size)) else {
            return self.add_planes(job, origin, &[wanted]);
        };
        let mut for_host = Vec::new();
        for block in frame.blocks(|span| span.start < wanted.end * size && span.end > wanted.start * size) {
            let is_split = split(&block.map_err(damaged)?, frame.header.stream, size, encoded).map_err(damaged)?;
            if !(is_split && self.add_encoded(job, origin, codec, encoded)?) {
                for_host.push(encoded.elements.clone());
            }
        }
        if for_host.is_empty() { Ok(()) } else { self.add_planes(job, origin, &for_host) }
    }

    /// Returns false if the streams are more than a batch can hold or decode.
    fn add_encoded(&mut self, job: &mut Job<K>, origin: &Origin, codec: Codec, encoded: &Encoded) -> Result<bool> {
        let Some(largest) = encoded.streams.iter().map(|stream| stream.1).max() else { return Ok(true) };
        if largest > self.decodable[codec as usize] {
            if !self.batches[0].can_decode(codec, largest)? {
                return Ok(false);
            }
            self.decodable[codec as usize] = largest;
        }
        self.add_with(job, |batch| batch.push_encoded(origin, codec, encoded))
    }

    fn add_planes(&mut self, job: &mut Job<K>, origin: &Origin, wanted: &[Range<usize>]) -> Result<()> {
        let (array, mut decoder, mut added) = (job.array, self.decoder.take().unwrap_or_default(), Ok(()));
        let mut add = |block: &Planes| {
            if block.present() != 0 && !self.add_with(job, |batch| batch.push_planes(origin, block))? {
                self.cpu.add_block(job.kernel, &origin.chunk.at, block, &mut job.partial);
            }
            Ok(())
        };
        array.for_each_block(&mut decoder, origin.chunk, wanted, |block| {
            if added.is_ok() {
                added = add(block);
            }
        })?;
        self.decoder = Some(decoder);
        added
    }

    /// Calls `push`, and again on an empty batch if the current one is full.
    fn add_with(&mut self, job: &mut Job<K>, mut push: impl FnMut(&mut Batch) -> Result<bool>) -> Result<bool> {
        if push(&mut self.batches[0])? {
            return Ok(true);
        }
        self.turn(job)?;
        push(&mut self.batches[0])
    }

    /// Queues the batch that was being packed, and takes in the other one so that it can be packed next.
    fn turn(&mut self, job: &mut Job<K>) -> Result<()> {
        let [packed, other] = &mut self.batches;
        if !packed.is_empty() {
            packed.queue(K::PROGRAM, job.kernel.output_bytes(packed.rows.len()))?;
        }
        if other.is_queued() {
            let rows = other.rows.clone();
            let added = other.output().map(|output| job.kernel.add_output(output, rows, &mut job.partial));
            if !matches!(added, Ok(true)) {
                // If nvCOMP failed on a damaged chunk, this finds it and names it.
                for (chunk, elements) in &other.sources {
                    self.cpu.add_chunk(job.kernel, job.array, chunk, elements.clone(), &mut job.partial)?;
                }
            }
            added?;
            other.clear();
        }
        self.batches.swap(0, 1);
        Ok(())
    }
}

/// Sets `encoded` to a block's streams, without the planes at their ends that are all zero.
/// Returns false if the card cannot take the block.
fn split(block: &Block, codec: Stream, item_size: usize, encoded: &mut Encoded) -> cytearc_codecs::Result<bool> {
    let (elements, is_planes) =
        (block.span.start / item_size..block.span.end / item_size, block.shuffle == Shuffle::Bits);
    let stride = elements.len() / 8;
    encoded.bytes.clear();
    encoded.streams.clear();
    (encoded.block_len, encoded.elements) = (elements.len(), elements);
    (encoded.present, encoded.shuffle) = (0, (!is_planes).then_some(block.shuffle));
    for (number, stream) in block.streams().enumerate() {
        let (stream, start) = (stream?, encoded.bytes.len());
        // Kernels read planes by the word, and nvCOMP wants its outputs aligned.
        let step = if is_planes { stride } else { stream.size };
        let Some(size) = stream.write_live(codec, step, &mut encoded.bytes).filter(|_| step.is_multiple_of(8)) else {
            return Ok(false);
        };
        if size == 0 && !is_planes {
            // Elements are found by their place, so none can be left out.
            encoded.bytes.extend(stream.bytes);
            encoded.streams.push((stream.bytes.len(), stream.size));
        } else if size > 0 {
            encoded.streams.push((encoded.bytes.len() - start, size));
            encoded.present |= (u64::MAX >> (64 - size / step)) << (number * stream.size / step);
        }
    }
    Ok(true)
}

impl<K: GpuKernel> Backend<K> for GpuBackend<K> {
    fn reduce(&mut self, kernel: &K, array: &Array, rows: Range<usize>, chunks: ChunkStream) -> Result<K::Partial> {
        let (mut job, mut encoded) = (Job { kernel, array, partial: kernel.begin(rows.clone()) }, Encoded::default());
        // After an error these may still hold part of an earlier band.
        self.batches.iter_mut().for_each(Batch::clear);
        for (chunk, column) in chunks.zip((0..kernel.columns().len()).cycle()) {
            let chunk: Chunk = chunk?;
            let held = array.spec().extent(0, chunk.at[0]);
            let origin = Origin {
                chunk: &chunk,
                column,
                first_row: held.start,
                rows: held.start.max(rows.start)..held.end.min(rows.end),
            };
            self.add_chunk(&mut job, &origin, &mut encoded)?;
        }
        self.turn(&mut job)?;
        self.turn(&mut job)?;
        kernel.finish(&mut job.partial);
        Ok(job.partial)
    }
}
