use crate::{CodecError, Result};

/// The compressor of the streams inside a Blosc container.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    /// LZ4 blocks, from either the fast or the high-compression encoder.
    Lz4,
    /// Zstandard frames.
    Zstd,
    /// Deflate with a zlib header.
    Zlib,
    /// BloscLZ or Snappy, which are left to C-Blosc.
    Other,
}

/// How Blosc rearranges a block before it compresses it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shuffle {
    /// Elements as they are.
    None,
    /// All first bytes, then all second bytes, and so on.
    Bytes,
    /// Bit planes, lowest first.
    Bits,
}

/// The compression of a chunk. On reading, a Blosc header overrides what is said here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compressor {
    /// Plain bytes.
    None,
    /// A Blosc 1 container.
    Blosc {
        /// The compressor of its streams.
        stream: Stream,
        /// The rearrangement of its blocks.
        shuffle: Shuffle,
    },
    /// One Zstandard frame.
    Zstd,
    /// The decoded size in four bytes, then one LZ4 block, as numcodecs writes it.
    Lz4,
    /// Deflate with a gzip header.
    Gzip,
    /// Deflate with a zlib header.
    Zlib,
}

impl Compressor {
    /// Bit planes under LZ4.
    pub const BLOSC_LZ4: Self = Self::Blosc { stream: Stream::Lz4, shuffle: Shuffle::Bits };
    /// Bit planes under Zstandard.
    pub const BLOSC_ZSTD: Self = Self::Blosc { stream: Stream::Zstd, shuffle: Shuffle::Bits };
    /// The level at which Zstandard is written.
    pub const ZSTD_LEVEL: i32 = 3;
    /// The level at which deflate, and LZ4 inside C-Blosc, are written.
    pub const LEVEL: i32 = 5;
}

/// All that is needed to decode or encode the chunks of one array.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Encoding {
    /// The compression.
    pub compressor: Compressor,
    /// Bytes per little-endian element.
    pub item_size: usize,
    /// Whether a crc32c follows the compressed bytes.
    pub checksum: bool,
}

impl Encoding {
    /// The compressed bytes of `chunk`, after checking its checksum if it has one.
    pub fn payload<'a>(&self, chunk: &'a [u8]) -> Result<&'a [u8]> {
        if self.checksum { checked_payload(chunk) } else { Ok(chunk) }
    }

    /// The most memory that [`Decoder::for_each_block`](crate::Decoder::for_each_block) holds for
    /// a chunk of `len` elements, besides the chunk itself.
    pub fn block_reader_bytes(&self, len: usize) -> usize {
        const BLOCKS_AND_WINDOW: usize = 6 << 20;
        let whole = matches!(self.compressor, Compressor::Lz4 | Compressor::Blosc { stream: Stream::Other, .. });
        BLOCKS_AND_WINDOW + if whole { len * self.item_size } else { 0 }
    }
}

/// The bytes before a trailing crc32c, if it matches them.
pub fn checked_payload(bytes: &[u8]) -> Result<&[u8]> {
    let (payload, stored) = bytes.split_last_chunk().ok_or(CodecError::Truncated("checksum"))?;
    let (stored, found) = (u32::from_le_bytes(*stored), crc_fast::crc32_iscsi(payload));
    if stored == found { Ok(payload) } else { Err(CodecError::Checksum { stored, found }) }
}

/// The bare deflate stream inside a zlib or gzip wrapper, unless the wrapper has optional parts.
pub fn raw_deflate(compressor: Compressor, wrapped: &[u8]) -> Option<&[u8]> {
    const HAS_DICTIONARY: u8 = 0x20;
    let (header, trailer) = match (compressor, wrapped) {
        (Compressor::Zlib, [method, flags, ..]) if method & 15 == 8 && flags & HAS_DICTIONARY == 0 => (2, 4),
        (Compressor::Gzip, [0x1f, 0x8b, 8, 0, ..]) => (10, 8),
        _ => return None,
    };
    wrapped.get(header..wrapped.len().checked_sub(trailer)?).filter(|stream| !stream.is_empty())
}
