use std::borrow::Cow;
use std::collections::HashMap;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use cytearc_codecs::blosc::Frame;
use cytearc_codecs::{Compressor, Decoder, Encoding, Planes};
use zarrs::array::{ArrayBytes, ArrayToBytesCodecTraits, BytesRepresentation, CodecChain, CodecOptions};

use super::metadata::{Codec, Metadata};
use super::node::Origin;
use super::region::{chunk_box, copy_overlap, grid_points};
use super::shard::ShardIndex;
use super::{ArraySpec, Attributes, Chunk, ChunkStream, ElementType, text};
use crate::io::{Bytes, Extent, Object, Store, join};
use crate::parallel::lock;
use crate::{Error, Numbers, Result, Values};

/// Shards that are kept open with their indexes.
const OPEN_SHARDS: usize = 64;
/// Remote ones hold no file, so they are kept until their indexes take about this much.
const REMOTE_INDEX_BYTES: usize = 4 << 20;
/// The most objects that are announced in one call, and the most that is fetched of each before it is read.
const EXPECTED_OBJECTS: usize = 64;
const EXPECTED_BYTES: u64 = 256 << 10;

type Shard = Arc<(Object, ShardIndex)>;

/// An array that is open for reading. Any number of threads may share it.
pub struct Array {
    store: Arc<dyn Store>,
    path: String,
    metadata: Metadata,
    /// Its attributes.
    pub attributes: Attributes,
    sealed: bool,
    every_object_is_stored: bool,
    origin: Origin,
    shards: Mutex<HashMap<Vec<usize>, Shard>>,
    /// The chunks that were loaded, which streams take from here.
    pub(super) loaded: Mutex<HashMap<Vec<usize>, Option<Bytes>>>,
}

impl Array {
    pub(super) fn new(
        store: Arc<dyn Store>,
        path: String,
        metadata: Metadata,
        attributes: Attributes,
        sealed: bool,
        origin: Origin,
    ) -> Self {
        Self {
            store,
            path,
            metadata,
            attributes,
            sealed,
            every_object_is_stored: sealed,
            origin,
            shards: Mutex::default(),
            loaded: Mutex::default(),
        }
    }

    /// Treats an absent shard as damage, for a format whose writers store them all.
    pub(crate) fn requiring_every_shard(self) -> Self {
        Self { every_object_is_stored: self.sealed || self.spec().shards.is_some(), ..self }
    }

    /// Its shape, chunks and element type.
    pub fn spec(&self) -> &ArraySpec {
        &self.metadata.spec
    }

    /// The store that holds it.
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    /// Its path in the store.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What lets another process open it, if one can.
    pub fn address(&self) -> Option<super::ArrayAddress> {
        let (store, path, checksum) = (self.store.address()?, self.path.clone(), crc32c::crc32c(&self.origin.bytes));
        Some(super::ArrayAddress { store, path, checksum, every_object_is_stored: self.every_object_is_stored })
    }

    /// Where it is, for messages.
    pub fn place(&self) -> String {
        self.store.place(&self.path)
    }

    /// How its chunks are encoded, unless only zarrs can decode them.
    pub fn encoding(&self) -> Option<&Encoding> {
        if let Codec::Own(encoding) = &self.metadata.codec { Some(encoding) } else { None }
    }

    /// The names of its codecs, for people.
    pub fn codec_names(&self) -> &str {
        &self.metadata.codec_names
    }

    /// Whether each chunk carries a crc32c.
    pub fn has_checksums(&self) -> bool {
        self.metadata.checksum
    }

    /// Whether the engine wrote it and no other tool has since, so that an absent chunk is a lost one.
    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    /// The number of chunks that are not stored, and so read as the fill value. A sealed array may have none.
    pub fn absent_chunks(&self) -> Result<usize> {
        if self.sealed {
            return Ok(0);
        }
        let chunks = grid_points(self.spec().chunks_in(&self.spec().all()));
        chunks.map(|at| Ok(usize::from(self.find(&at)?.is_none()))).sum()
    }

    /// Whether an absent chunk reads as zeros.
    pub fn fills_with_zero(&self) -> bool {
        matches!(&self.metadata.fill, Values::Numbers(fill) if fill.bytes().iter().all(|&byte| byte == 0))
    }

    /// The most memory that one thread holds while it streams blocks from this array.
    pub fn block_reader_bytes(&self) -> u64 {
        let spec = self.spec();
        let decoder =
            self.encoding().map_or(3 * spec.chunk_bytes(), |encoding| encoding.block_reader_bytes(spec.chunk_len()));
        decoder as u64 + self.stream_bytes()
    }

    /// The memory of a stream of its chunks and of the one that is started after it, unless single chunks are larger.
    pub fn stream_bytes(&self) -> u64 {
        self.store.read_ahead().map_or(ChunkStream::MEMORY, |batch| 10 * batch)
    }

    /// Says that these chunks will soon be read, so that a remote store opens their objects side by side.
    pub fn expect(&self, chunks: impl Iterator<Item = Vec<usize>>) {
        let mut objects = Vec::new();
        for at in chunks.take_while(|_| self.store.read_ahead().is_some()) {
            let object = self.spec().locate(&at).0;
            if !objects.contains(&object) {
                self.expect_object(&object, EXPECTED_BYTES);
                objects.push(object);
            }
            if objects.len() == EXPECTED_OBJECTS {
                break;
            }
        }
    }

    /// Like [`expect`](Self::expect), for those of these `rows` of the first axis that it has.
    pub fn expect_rows(&self, rows: Range<usize>) {
        let mut region = self.spec().all();
        region.iter_mut().take(1).for_each(|all| *all = rows.start.min(all.end)..rows.end.min(all.end));
        self.expect(grid_points(self.spec().chunks_in(&region)));
    }

    /// Asks early for the index of a shard, or for up to `bytes` of a chunk that is an object of its own.
    pub(super) fn expect_object(&self, object: &[usize], bytes: u64) {
        let slots = self.spec().chunks_per_object().iter().product();
        let first = match self.metadata.index {
            Some(_) if lock(&self.shards).contains_key(object) => return,
            Some(index) if index.at_start => Extent::Range(0..index.size(slots)),
            Some(index) => Extent::Tail(index.size(slots)),
            None => Extent::Range(0..bytes),
        };
        self.store.expect(&self.key(object), first);
    }

    /// Streams these chunks in this order. The first reads start at once.
    pub fn stream<'a>(&'a self, chunks: impl Iterator<Item = Vec<usize>> + 'a) -> ChunkStream<'a> {
        ChunkStream::new(self, Box::new(chunks))
    }

    /// The last four bytes of each of these chunks, which are its crc32c if it has one, or `None` if it is absent.
    pub(crate) fn stored_checksums(&self, chunks: &[Vec<usize>]) -> Result<Vec<Option<u32>>> {
        const OPEN_FILES: usize = 32;
        let mut checksums = Vec::new();
        for chunks in chunks.chunks(OPEN_FILES) {
            self.expect(chunks.iter().cloned());
            let found = chunks.iter().map(|at| self.find(at)).collect::<Result<Vec<_>>>()?;
            let ends =
                found.iter().flatten().map(|(object, range)| (object.clone(), range.end.saturating_sub(4)..range.end));
            let mut ends = self.store.start_reads(ends.collect())?.wait()?.into_iter();
            checksums.extend(
                found
                    .iter()
                    .map(|found| Some(u32::from_le_bytes(*found.as_ref().and_then(|_| ends.next())?.first_chunk()?))),
            );
        }
        Ok(checksums)
    }

    /// About the memory that [`load`](Self::load) takes for these chunks. None is read.
    pub fn stored_bytes(&self, chunks: impl Iterator<Item = Vec<usize>>) -> Result<u64> {
        const ENTRY_BYTES: u64 = 200;
        chunks.map(|at| Ok(ENTRY_BYTES + self.find(&at)?.map_or(0, |(_, range)| range.end - range.start))).sum()
    }

    /// Reads these chunks into memory, as they are stored, in place of any before. Streams then read them no more.
    pub fn load(&self, chunks: impl Iterator<Item = Vec<usize>>) -> Result<()> {
        lock(&self.loaded).clear();
        // A copy lets go of the buffer or the map that a read filled.
        let own = |chunk: Chunk| (chunk.at, chunk.bytes.map(|bytes| Bytes::copy_from_slice(&bytes)));
        let loaded = self.stream(chunks).map(|chunk| chunk.map(own)).collect::<Result<_>>()?;
        *lock(&self.loaded) = loaded;
        Ok(())
    }

    /// Streams, in C order, the chunks that hold any of `region`.
    pub fn stream_region(&self, region: &[Range<usize>]) -> Result<ChunkStream<'_>> {
        let spec = self.spec();
        if region.len() != spec.shape.len() || region.iter().zip(&spec.shape).any(|(range, &len)| range.end > len) {
            return Err(Error::invalid(
                self.place(),
                format!("{region:?} does not lie within its shape {:?}", spec.shape),
            ));
        }
        Ok(self.stream(grid_points(spec.chunks_in(region))))
    }

    /// A chunk for [`for_each_block`](Self::for_each_block) on these `elements` alone. Of a large Blosc chunk
    /// with no checksum to check, as CyteArc's are, only their blocks are read.
    pub(crate) fn excerpt(&self, at: Vec<usize>, elements: Range<usize>) -> Result<Chunk> {
        const HEAD_BYTES: u64 = 16 << 10;
        let Some((object, all)) = self.find(&at)? else { return Ok(Chunk { at, bytes: None }) };
        let read = |part: Range<u64>| {
            self.store.read(&object, all.end.min(all.start + part.start)..all.end.min(all.start + part.end))
        };
        let head = self.has_excerpts().then(|| read(0..HEAD_BYTES)).transpose()?;
        let bytes = match head.and_then(|head| Frame::excerpt(&head, self.spec().element.size(), elements)) {
            Some((part, head)) => [&head, &read(part.start as u64..part.end as u64)?[..]].concat().into(),
            None => read(0..all.end - all.start)?,
        };
        Ok(Chunk { at, bytes: Some(bytes) })
    }

    /// Whether [`excerpt`](Self::excerpt) can read less than a chunk.
    pub(crate) fn has_excerpts(&self) -> bool {
        self.encoding().is_some_and(|own| !own.checksum && matches!(own.compressor, Compressor::Blosc { .. }))
    }

    /// Checks and decodes a chunk of numbers, and calls `visit` with its blocks of bit planes in order.
    ///
    /// Every block that holds any of the elements `wanted` is visited, unless the chunk is absent and so zero.
    pub fn for_each_block(
        &self,
        decoder: &mut Decoder,
        chunk: &Chunk,
        wanted: &[Range<usize>],
        visit: impl FnMut(&Planes),
    ) -> Result<()> {
        let Values::Numbers(fill) = &self.metadata.fill else { return Err(self.holds_text()) };
        let len = self.spec().chunk_len();
        match (&chunk.bytes, self.encoding()) {
            (Some(bytes), Some(encoding)) => {
                decoder
                    .for_each_block(encoding, bytes, len, wanted, visit)
                    .map_err(|error| self.damaged(&chunk.at, error))?;
            }
            (Some(_), None) => {
                let elements = self.decode(decoder, chunk)?;
                decoder.for_each_block_of(
                    &text::to_bytes(self.spec().element, &elements),
                    fill.bytes().len(),
                    wanted,
                    visit,
                );
            }
            (None, _) if self.fills_with_zero() => {}
            (None, _) => decoder.for_each_block_filled(fill.bytes(), len, visit),
        }
        Ok(())
    }

    /// Checks and decodes a whole chunk, with its padding.
    pub fn decode(&self, decoder: &mut Decoder, chunk: &Chunk) -> Result<Values> {
        let (element, len) = (self.spec().element, self.spec().chunk_len());
        let Some(bytes) = &chunk.bytes else {
            return Ok(match &self.metadata.fill {
                Values::Numbers(fill) => {
                    Values::Numbers(Numbers::from_bytes(fill.data_type(), &fill.bytes().repeat(len)))
                }
                Values::Text(fill) => Values::Text(vec![fill[0].clone(); len]),
            });
        };
        let fixed = |bytes: &[u8]| match element {
            ElementType::Number(data_type) => Values::Numbers(Numbers::from_bytes(data_type, bytes)),
            _ => Values::Text(text::from_fixed(element, bytes)),
        };
        let values = match &self.metadata.codec {
            Codec::Own(encoding) => {
                let mut elements = vec![0; len * element.size()];
                decoder.decode(encoding, bytes, &mut elements).map_err(|error| self.damaged(&chunk.at, error))?;
                fixed(&elements)
            }
            Codec::Zarrs { chain, data_type, fill, has_lengths } => {
                let shape: Vec<_> = self.spec().chunks.iter().filter_map(|&len| NonZeroU64::new(len as u64)).collect();
                let options = CodecOptions::default().with_concurrent_target(1);
                let mut bytes = Cow::Borrowed(&bytes[..]);
                // zarrs trusts the lengths of strings, and panics at one that runs past the chunk.
                let decoded = if *has_lengths {
                    for codec in chain.bytes_to_bytes_codecs().iter().rev() {
                        let inner = codec.decode(bytes, &BytesRepresentation::UnboundedSize, &options);
                        bytes = inner.map_err(|error| self.damaged(&chunk.at, error))?;
                    }
                    if !text::lengths_add_up(&bytes) {
                        return Err(self.damaged(&chunk.at, "the lengths of its strings do not add up to its size"));
                    }
                    CodecChain::new(chain.array_to_array_codecs().into(), chain.array_to_bytes_codec().clone(), vec![])
                        .decode(bytes, &shape, data_type, fill, &options)
                } else {
                    chain.decode(bytes, &shape, data_type, fill, &options)
                };
                match decoded {
                    Ok(ArrayBytes::Fixed(elements)) => fixed(&elements),
                    Ok(ArrayBytes::Variable(text)) => {
                        let string =
                            |ends: &[usize]| String::from_utf8_lossy(&text.bytes()[ends[0]..ends[1]]).into_owned();
                        Values::Text(text.offsets().windows(2).map(string).collect())
                    }
                    Ok(_) => return Err(self.damaged(&chunk.at, "it holds optional values")),
                    Err(error) => return Err(self.damaged(&chunk.at, error)),
                }
            }
        };
        if values.len() != len {
            return Err(
                self.damaged(&chunk.at, format!("it holds {} elements where {len} were expected", values.len()))
            );
        }
        Ok(values)
    }

    /// The elements of `region`, in C order.
    pub fn read(&self, region: &[Range<usize>]) -> Result<Values> {
        self.read_with(&mut Decoder::default(), region)
    }

    /// Like [`read`](Self::read), with a decoder that the caller keeps between reads.
    pub fn read_with(&self, decoder: &mut Decoder, region: &[Range<usize>]) -> Result<Values> {
        let (spec, chunks) = (self.spec(), self.stream_region(region)?);
        let mut values = Values::blank(spec.element.data_type(), region.iter().map(Range::len).product());
        for chunk in chunks {
            let chunk = chunk?;
            if chunk.bytes.is_none() && self.fills_with_zero() {
                continue;
            }
            let (decoded, from) = (self.decode(decoder, &chunk)?, chunk_box(&chunk.at, &spec.chunks));
            if from == region {
                return Ok(decoded);
            }
            copy_overlap(&decoded, &from, &mut values, region);
        }
        Ok(values)
    }

    /// The elements of some `rows` of the first axis, in C order.
    pub fn read_rows(&self, rows: Range<usize>) -> Result<Values> {
        let mut region = self.spec().all();
        region.splice(..region.len().min(1), [rows]);
        self.read(&region)
    }

    /// Like [`read_rows`](Self::read_rows), for an array of whole numbers or booleans.
    pub fn read_integers(&self, rows: Range<usize>) -> Result<Vec<i64>> {
        self.integers(self.read_rows(rows)?)
    }

    pub(super) fn integers(&self, values: Values) -> Result<Vec<i64>> {
        match values {
            Values::Numbers(numbers) => Ok(numbers.to_i64()),
            Values::Text(_) => Err(self.holds_text()),
        }
    }

    fn holds_text(&self) -> Error {
        Error::damaged(self.place(), "it holds text where numbers are needed")
    }

    /// All its elements, in C order.
    pub fn read_all(&self) -> Result<Values> {
        self.read(&self.spec().all())
    }

    /// Fails with [`Error::Changed`] if the store or this array was replaced since it was opened.
    /// Scans call this last, so that a result never mixes two versions.
    pub fn check_unchanged(&self) -> Result<()> {
        self.store.forget(&self.origin.key);
        self.store.expect(&self.origin.key, Extent::All);
        self.store.check_unchanged()?;
        match self.store.get(&self.origin.key)? {
            Some(bytes) if bytes == self.origin.bytes => Ok(()),
            _ => Err(Error::Changed { place: self.place() }),
        }
    }

    /// The error for a chunk that is not what it should be.
    pub fn damaged(&self, chunk: &[usize], problem: impl std::fmt::Display) -> Error {
        let place = self.store.place(&self.key(&self.spec().locate(chunk).0));
        let place = if self.spec().shards.is_some() { format!("{place} (chunk {chunk:?})") } else { place };
        self.check_unchanged().err().unwrap_or_else(|| Error::damaged(place, problem))
    }

    fn key(&self, object: &[usize]) -> String {
        join(&self.path, &self.metadata.key(object))
    }

    /// The bytes of a chunk, or `None` if it is absent and may be.
    pub(super) fn find(&self, chunk: &[usize]) -> Result<Option<(Object, Range<u64>)>> {
        let ArraySpec { shape, chunks, .. } = self.spec();
        if chunk.len() != shape.len() || (0..shape.len()).any(|axis| chunk[axis] >= shape[axis].div_ceil(chunks[axis]))
        {
            return Err(Error::invalid(self.place(), format!("it has no chunk {chunk:?}")));
        }
        let (at, slot) = self.spec().locate(chunk);
        let cached = lock(&self.shards).get(&at).cloned();
        let shard = match cached {
            Some(shard) => shard,
            None => {
                let is_remote = self.store.read_ahead().is_some();
                if is_remote {
                    self.expect_object(&at, 1);
                }
                let Some(object) = self.store.open(&self.key(&at))? else {
                    return if self.every_object_is_stored {
                        Err(self.damaged(chunk, "the file is missing"))
                    } else {
                        Ok(None)
                    };
                };
                let Some(format) = self.metadata.index else {
                    let all = 0..object.len;
                    return Ok(Some((object, all)));
                };
                let damaged = |problem| Error::damaged(self.store.place(&object.key), problem);
                let slots = self.spec().chunks_per_object().iter().product();
                let range = format.range(slots, object.len).map_err(damaged)?;
                let index = format.parse(&self.store.read(&object, range)?, object.len).map_err(damaged)?;
                let (shard, mut shards) = (Arc::new((object, index)), lock(&self.shards));
                if shards.len() >= OPEN_SHARDS && !(is_remote && shards.len() * (32 * slots + 512) < REMOTE_INDEX_BYTES)
                {
                    shards.clear();
                }
                shards.insert(at, shard.clone());
                shard
            }
        };
        match shard.1.get(slot) {
            None if self.sealed => Err(self.damaged(chunk, "the chunk is missing")),
            range => Ok(range.map(|range| (shard.0.clone(), range))),
        }
    }
}
