use crate::{CodecError, Result, Shuffle, Stream};

const VERSION: u8 = 2;
const STREAM_VERSION: u8 = 1;
const BYTE_SHUFFLE: u8 = 0x01;
const PLAIN_COPY: u8 = 0x02;
const BIT_SHUFFLE: u8 = 0x04;
const NOT_SPLIT: u8 = 0x10;

/// The first 16 bytes of a Blosc container.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// The compressor of the streams.
    pub stream: Stream,
    /// The rearrangement of each block.
    pub shuffle: Shuffle,
    /// Whether the bytes follow the header as they are, with no blocks and no shuffle.
    pub plain_copy: bool,
    /// Whether whole blocks may be split into one stream per byte of the element type.
    pub split: bool,
    /// Bytes per element, as the shuffle sees them.
    pub type_size: usize,
    /// Decoded bytes in the container.
    pub size: usize,
    /// Decoded bytes in each block but the last.
    pub block_size: usize,
    /// Bytes in the container, with this header.
    pub encoded_size: usize,
}

impl Header {
    /// The length of a header.
    pub const LEN: usize = 16;

    /// Reads the header at the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let bytes: &[u8; Self::LEN] = bytes.first_chunk().ok_or(CodecError::Truncated("Blosc header"))?;
        let number = |at: usize| u32::from_le_bytes(bytes.as_chunks().0[at]) as usize;
        let [version, _, flags, type_size, ..] = *bytes;
        if version != VERSION {
            return Err(CodecError::invalid("Blosc", format!("format version {version} is not Blosc 1")));
        }
        let header = Self {
            stream: match flags >> 5 {
                1 => Stream::Lz4,
                3 => Stream::Zlib,
                4 => Stream::Zstd,
                _ => Stream::Other,
            },
            shuffle: match (flags & BYTE_SHUFFLE != 0 && type_size > 1, flags & BIT_SHUFFLE != 0) {
                (true, _) => Shuffle::Bytes,
                (false, true) => Shuffle::Bits,
                (false, false) => Shuffle::None,
            },
            plain_copy: flags & PLAIN_COPY != 0,
            split: flags & NOT_SPLIT == 0,
            type_size: type_size.into(),
            size: number(1),
            block_size: number(2),
            encoded_size: number(3),
        };
        if header.type_size == 0 || header.block_size == 0 {
            return Err(CodecError::invalid("Blosc", "the type size or the block size is zero"));
        }
        Ok(header)
    }

    pub(super) fn to_bytes(self) -> [u8; Self::LEN] {
        let stream = match self.stream {
            Stream::Other => 0,
            Stream::Lz4 => 1,
            Stream::Zlib => 3,
            Stream::Zstd => 4,
        };
        let shuffle = match self.shuffle {
            Shuffle::None => 0,
            Shuffle::Bytes => BYTE_SHUFFLE,
            Shuffle::Bits => BIT_SHUFFLE,
        };
        let flags =
            stream << 5 | shuffle | (u8::from(self.plain_copy) * PLAIN_COPY) | (u8::from(!self.split) * NOT_SPLIT);
        let [size, block_size, encoded_size] =
            [self.size, self.block_size, self.encoded_size].map(|number| (number as u32).to_le_bytes());
        bytemuck::cast([[VERSION, STREAM_VERSION, flags, self.type_size as u8], size, block_size, encoded_size])
    }

    /// The number of blocks.
    pub fn blocks(&self) -> usize {
        self.size.div_ceil(self.block_size)
    }

    /// The decoded bytes in block `number`.
    pub fn size_of_block(&self, number: usize) -> usize {
        self.block_size.min(self.size - number * self.block_size)
    }

    /// The streams in a block of `size` bytes. A short last block, or a tiny one, is never split.
    pub fn streams_in(&self, size: usize) -> usize {
        let split = self.split && size == self.block_size && self.type_size <= 16 && size / self.type_size >= 128;
        if split { self.type_size } else { 1 }
    }

    /// The shuffle of a block of `size` bytes. Bits are shuffled only among a multiple of 8 elements.
    pub fn shuffle_in(&self, size: usize) -> Shuffle {
        match self.shuffle {
            Shuffle::Bits if !(size / self.type_size).is_multiple_of(8) => Shuffle::None,
            shuffle => shuffle,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNTS: [u8; 16] = [
        0x02, 0x01, 0x24, 0x02, // versions; LZ4, bit shuffle, split; two-byte elements
        0x40, 0x1f, 0x00, 0x00, // 8,000 bytes
        0x40, 0x1f, 0x00, 0x00, // in one block
        0x10, 0x02, 0x00, 0x00, // encoded in 528
    ];

    #[test]
    fn reads_and_writes_a_count_header() {
        let header = Header::parse(&COUNTS).unwrap();
        assert_eq!((header.stream, header.shuffle, header.encoded_size), (Stream::Lz4, Shuffle::Bits, 528));
        assert_eq!((header.blocks(), header.streams_in(8000)), (1, 2));
        assert_eq!((header.shuffle_in(8000), header.shuffle_in(8002)), (Shuffle::Bits, Shuffle::None));
        assert_eq!(header.to_bytes(), COUNTS);
    }

    #[test]
    fn refuses_short_and_foreign_headers() {
        assert_eq!(Header::parse(&COUNTS[..15]), Err(CodecError::Truncated("Blosc header")));
        assert!(Header::parse(&[5; 16]).unwrap_err().to_string().contains("version 5"));
    }
}
