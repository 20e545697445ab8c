//! One lane's load of blocks: packed on the host, queued in one go, and checked when it comes back.
//!
//! ```text
//! pinned and mirrored:  constants | streams and host-decoded planes | tables | statuses, sizes, output
//! on the card only:     decoded streams and planes | nvCOMP's scratch space
//! ```

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use cytearc_codecs::simd::set_bits;
use cytearc_codecs::{Planes, Shuffle};
use cytearc_storage::Result;
use cytearc_storage::zarr::Chunk;

use super::cuda::{Gpu, Lane};
use super::{Codec, Decode, Program, failure, program};

/// Every part starts on this boundary, which is more than nvCOMP needs of any.
const ALIGNMENT: usize = 16;
/// Pinned bytes for one block's or one stream's entries in the tables, and for aligning the tables.
const TABLE_BYTES: usize = 96;
const TABLES_ALIGNMENT: usize = 16 * ALIGNMENT;

/// The sizes of a lane.
#[derive(Debug, Clone, Copy)]
pub(super) struct Room {
    /// Pinned bytes for the kernel's constants, for the load, and for the kernel's output.
    pub constants: usize,
    pub load: usize,
    pub output: usize,
    /// Bytes on the card for what is decoded there, and for nvCOMP's scratch space.
    pub decoded: usize,
    pub temp: usize,
}

impl Room {
    fn load_start(&self) -> usize {
        self.constants.next_multiple_of(ALIGNMENT)
    }

    pub fn host(&self) -> usize {
        (self.load_start() + self.load + TABLES_ALIGNMENT + self.output).next_multiple_of(256)
    }

    fn temp_start(&self) -> usize {
        (self.host() + self.decoded).next_multiple_of(256)
    }

    pub fn device(&self) -> usize {
        self.temp_start() + self.temp
    }
}

/// As in kernels/planes.cuh.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Block {
    planes: u64,
    present: u64,
    first_row: i64,
    pitch: u32,
    start: u32,
    len: u32,
    column: u32,
}

/// As in kernels/to_planes.cu.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Unshuffled {
    bytes: u64,
    planes: u64,
    pitch: u32,
    len: u32,
    element_stride: u32,
    byte_stride: u32,
}

/// The chunk that blocks come from.
pub(super) struct Origin<'a> {
    pub chunk: &'a Chunk,
    /// Its place among the kernel's columns.
    pub column: usize,
    /// Its first row, and those of its rows that count.
    pub first_row: usize,
    pub rows: Range<usize>,
}

/// Streams for nvCOMP, which decode back to back to some of a chunk's elements.
#[derive(Default)]
pub(super) struct Encoded {
    pub bytes: Vec<u8>,
    /// Each stream's length in `bytes`, and decoded.
    pub streams: Vec<(usize, usize)>,
    pub elements: Range<usize>,
    /// If they decode to planes, which those are.
    pub present: u64,
    pub shuffle: Option<Shuffle>,
    /// The elements in each of the blocks that they are cut into.
    pub block_len: usize,
}

pub(super) struct Batch {
    lane: Lane,
    room: Room,
    item_size: usize,
    /// The next free bytes of the load, and of the room for what is decoded.
    loaded: usize,
    decoded: usize,
    codec: Codec,
    /// For each stream: its address and size, and where and to what size it decodes.
    streams: [Vec<u64>; 4],
    unshuffled: Vec<Unshuffled>,
    blocks: Vec<Block>,
    /// The chunks of the blocks, with the elements taken from each, for the CPU to do again if need be.
    pub sources: Vec<(Chunk, Range<usize>)>,
    /// The rows of its output.
    pub rows: Range<usize>,
    /// Once it is queued, where its statuses, decoded sizes and output come back.
    results: Option<[Range<usize>; 3]>,
}

impl Batch {
    pub fn new(gpu: &'static Gpu, room: Room, item_size: usize, constants: &[u32]) -> Result<Self> {
        let mut lane = gpu.lane(room.host(), room.device())?;
        lane.host()?[..room.constants].copy_from_slice(bytemuck::cast_slice(constants));
        lane.upload(0..room.constants)?;
        lane.host()?;
        let (streams, unshuffled, blocks, sources) = Default::default();
        let (loaded, decoded) = (room.load_start(), room.host());
        Ok(Self {
            lane,
            room,
            item_size,
            loaded,
            decoded,
            codec: Codec::Lz4,
            streams,
            unshuffled,
            blocks,
            sources,
            rows: 0..0,
            results: None,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn is_queued(&self) -> bool {
        self.results.is_some()
    }

    /// Empties it for the next load.
    pub fn clear(&mut self) {
        (self.loaded, self.decoded, self.results) = (self.room.load_start(), self.room.host(), None);
        self.streams.iter_mut().for_each(Vec::clear);
        self.unshuffled.clear();
        self.blocks.clear();
        self.sources.clear();
    }

    fn has_room(&self, load: usize, entries: usize, decoded: usize) -> bool {
        let tables = (self.blocks.len() + self.streams[0].len() + entries) * TABLE_BYTES;
        self.loaded + load + tables <= self.room.load_start() + self.room.load
            && self.decoded + decoded <= self.room.host() + self.room.decoded
    }

    fn push_block(&mut self, origin: &Origin, planes: usize, present: u64, pitch: usize, elements: Range<usize>) {
        self.rows = if self.is_empty() { origin.rows.clone() } else { self.rows.start..origin.rows.end };
        self.blocks.push(Block {
            planes: self.lane.address(planes),
            present,
            first_row: origin.first_row as i64 - self.rows.start as i64,
            pitch: (pitch / 4) as u32,
            start: elements.start as u32,
            len: elements.len() as u32,
            column: origin.column as u32,
        });
        match self.sources.last_mut() {
            Some((chunk, taken)) if chunk.at == origin.chunk.at && taken.end == elements.start => {
                taken.end = elements.end
            }
            _ => self.sources.push((origin.chunk.clone(), elements)),
        }
    }

    /// Adds the planes that have bits of a block that the host decoded, if there is room.
    pub fn push_planes(&mut self, origin: &Origin, block: &Planes) -> Result<bool> {
        let pitch = block.plane_bytes().next_multiple_of(ALIGNMENT);
        if !self.has_room(pitch * block.present().count_ones() as usize, 1, 0) {
            return Ok(false);
        }
        self.push_block(origin, self.loaded, block.present(), pitch, block.elements());
        let host = self.lane.host()?;
        for plane in set_bits(block.present()).filter_map(|bit| block.plane(bit)) {
            host[self.loaded..][..plane.len()].copy_from_slice(plane);
            self.loaded += pitch;
        }
        Ok(true)
    }

    /// Adds streams for the card to decode, if there is room and the batch has no others of another codec.
    pub fn push_encoded(&mut self, origin: &Origin, codec: Codec, encoded: &Encoded) -> Result<bool> {
        let Encoded { streams, elements, block_len, .. } = encoded;
        let (size, blocks) = (
            streams.iter().map(|stream| stream.1).sum::<usize>().next_multiple_of(ALIGNMENT),
            elements.len().div_ceil(*block_len),
        );
        let pitch = block_len.div_ceil(8).next_multiple_of(ALIGNMENT);
        let planes = if encoded.shuffle.is_some() { blocks * 8 * self.item_size * pitch } else { 0 };
        let load = encoded.bytes.len() + ALIGNMENT * streams.len();
        if !self.has_room(load, streams.len() + blocks, size + planes)
            || codec != self.codec && !self.streams[0].is_empty()
        {
            return Ok(false);
        }
        let (start, mut bytes, mut to) = (self.decoded, &encoded.bytes[..], self.decoded);
        for &(len, size) in streams {
            self.lane.host()?[self.loaded..][..len]
                .copy_from_slice(bytes.split_off(..len).expect("the lengths add up"));
            let entry = [self.lane.address(self.loaded), len as u64, self.lane.address(to), size as u64];
            self.streams.iter_mut().zip(entry).for_each(|(table, number)| table.push(number));
            (self.loaded, to) = (self.loaded + len.next_multiple_of(ALIGNMENT), to + size);
        }
        (self.codec, self.decoded) = (codec, start + size);
        let Some(shuffle) = encoded.shuffle else {
            self.push_block(origin, start, encoded.present, elements.len() / 8, elements.clone());
            return Ok(true);
        };
        for first in elements.clone().step_by(*block_len) {
            let block = first..elements.end.min(first + block_len);
            let [element_stride, byte_stride] =
                if shuffle == Shuffle::Bytes { [1, block.len()] } else { [self.item_size, 1] };
            self.unshuffled.push(Unshuffled {
                bytes: self.lane.address(start + (first - elements.start) * self.item_size),
                planes: self.lane.address(self.decoded),
                pitch: (pitch / 4) as u32,
                len: block.len() as u32,
                element_stride: element_stride as u32,
                byte_stride: byte_stride as u32,
            });
            self.push_block(origin, self.decoded, u64::MAX >> (64 - 8 * self.item_size), pitch, block);
            self.decoded += 8 * self.item_size * pitch;
        }
        Ok(true)
    }

    /// Whether nvCOMP's scratch space is enough for one stream of this size.
    pub fn can_decode(&self, codec: Codec, size: usize) -> Result<bool> {
        Ok(self.lane.temp_bytes(codec, &[size as u64])? <= self.room.temp)
    }

    /// Queues the upload, the decoding, the program and the download, and returns at once.
    pub fn queue(&mut self, program: Program, output_bytes: usize) -> Result<()> {
        let (host, count, mut end) = (self.lane.host()?, self.streams[0].len(), self.loaded);
        let mut append = |bytes: &[u8]| {
            let place = end..end + bytes.len();
            host[place.clone()].copy_from_slice(bytes);
            end = place.end.next_multiple_of(ALIGNMENT);
            place
        };
        let tables = self.streams.each_ref().map(|table| append(bytemuck::cast_slice(table)).start);
        let (unshuffled, blocks) =
            (append(bytemuck::cast_slice(&self.unshuffled)), append(bytemuck::cast_slice(&self.blocks)));
        // A stream that nvCOMP never reports on must not pass for a success.
        let (statuses, sizes) = (append(&vec![0xFF; 4 * count]), append(&vec![0xFF; 8 * count]));
        let output = end..end + output_bytes;
        self.lane.upload(self.room.load_start()..end)?;
        self.lane.zero(output.clone())?;

        let mut first = 0;
        while first < count {
            // Calls follow each other on the stream, so they can share the scratch space.
            let mut streams = count - first;
            while streams > 1
                && self.lane.temp_bytes(self.codec, &self.streams[3][first..][..streams])? > self.room.temp
            {
                streams /= 2;
            }
            let [inputs, input_sizes, outputs, output_sizes] = tables.map(|table| self.lane.address(table + 8 * first));
            let (decoded_sizes, statuses) =
                (self.lane.address(sizes.start + 8 * first), self.lane.address(statuses.start + 4 * first));
            let (codec, temp, temp_bytes) = (self.codec, self.lane.address(self.room.temp_start()), self.room.temp);
            self.lane.decode(&Decode {
                codec,
                streams,
                inputs,
                input_sizes,
                outputs,
                output_sizes,
                decoded_sizes,
                statuses,
                temp,
                temp_bytes,
            })?;
            first += streams;
        }
        if !self.unshuffled.is_empty() {
            self.lane.launch(
                program!("to_planes"),
                self.unshuffled.len(),
                [self.lane.address(unshuffled.start), 0, 0, self.item_size as u64],
            )?;
        }
        let [blocks, constants, results] = [blocks.start, 0, output.start].map(|offset| self.lane.address(offset));
        self.lane.launch(program, self.blocks.len(), [blocks, constants, results, self.rows.len() as u64])?;
        self.lane.download(statuses.start..output.end)?;
        self.results = Some([statuses, sizes, output]);
        Ok(())
    }

    /// Waits for a queued batch, checks every stream's status and size, and returns the output.
    pub fn output(&mut self) -> Result<&[u8]> {
        let ([statuses, sizes, output], host) =
            (self.results.clone().expect("the batch is queued"), &*self.lane.host()?);
        let found =
            bytemuck::cast_slice::<_, i32>(&host[statuses]).iter().zip(bytemuck::cast_slice::<_, u64>(&host[sizes]));
        match found.zip(&self.streams[3]).find(|((status, size), expected)| **status != 0 || size != expected) {
            Some(((status, size), expected)) => Err(failure(format!(
                "nvCOMP gave status {status} and {size} bytes for a sound {:?} stream of {expected}",
                self.codec
            ))),
            None => Ok(&host[output]),
        }
    }
}
