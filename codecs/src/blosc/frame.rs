use std::ops::Range;

use super::Header;
use crate::error::expect_size;
use crate::{CodecError, Compressor, Result, Shuffle, Stream, lz4, raw_deflate, zstd};

/// A Blosc container, split into blocks and streams without decoding any.
#[derive(Debug, Clone, Copy)]
pub struct Frame<'a> {
    /// The container's header.
    pub header: Header,
    bytes: &'a [u8],
}

/// One block of a container.
#[derive(Debug, Clone)]
pub struct Block<'a> {
    /// The decoded bytes of the container that it holds.
    pub span: Range<usize>,
    /// How those bytes are arranged once its streams are decoded and joined.
    pub shuffle: Shuffle,
    streams: usize,
    rest: &'a [u8],
}

/// One stream of a block.
#[derive(Debug, Clone, Copy)]
pub struct EncodedStream<'a> {
    /// Its bytes.
    pub bytes: &'a [u8],
    /// Its decoded size.
    pub size: usize,
}

impl<'a> Frame<'a> {
    /// Reads the header of a container that must decode to `size` bytes.
    pub fn parse(bytes: &'a [u8], size: usize) -> Result<Self> {
        let header = Header::parse(bytes)?;
        expect_size(size, header.size)?;
        let bytes = bytes.get(..header.encoded_size.max(Header::LEN)).ok_or(CodecError::Truncated("Blosc blocks"))?;
        Ok(Self { header, bytes })
    }

    /// For reading only some `elements` of the container that starts with `head`: the bytes of it that hold them,
    /// and a new head that makes those a container, whose other blocks are errors. `None` if it is needed whole.
    pub fn excerpt(head: &[u8], item_size: usize, elements: Range<usize>) -> Option<(Range<usize>, Vec<u8>)> {
        let header =
            Header::parse(head).ok().filter(|&header| Frame { header, bytes: head }.has_plane_blocks(item_size))?;
        let body = Header::LEN + 4 * header.blocks();
        let offsets =
            head.get(Header::LEN..body)?.as_chunks().0.iter().map(|&offset| u32::from_le_bytes(offset) as usize);
        let blocks = (elements.start * item_size).checked_div(header.block_size)?
            ..(elements.end * item_size).div_ceil(header.block_size);
        // Writers with several threads store blocks in any order.
        let wanted = offsets.clone().take(blocks.end).skip(blocks.start);
        let (first, last) = (wanted.clone().min()?, wanted.max()?);
        let end = offsets.clone().filter(|&offset| offset > last).fold(header.encoded_size, usize::min);
        let mut new = head[..Header::LEN - 4].to_vec();
        let moved =
            |(at, offset): (usize, usize)| if blocks.contains(&at) { (offset - first + body) as u32 } else { u32::MAX };
        let size = u32::try_from(body + end.checked_sub(first)?).ok()?;
        new.extend([size].into_iter().chain(offsets.enumerate().map(moved)).flat_map(u32::to_le_bytes));
        Some((first..end, new))
    }

    /// The decoded bytes, if the container holds them as they are.
    pub fn plain_copy(&self) -> Result<Option<&'a [u8]>> {
        let body = &self.bytes[Header::LEN..];
        self.header.plain_copy.then(|| expect_size(self.header.size, body.len()).map(|()| body)).transpose()
    }

    /// Whether each block can be decoded here and holds whole bytes of the planes of `item_size`-byte elements.
    pub fn has_plane_blocks(&self, item_size: usize) -> bool {
        let header = &self.header;
        !header.plain_copy
            && header.stream != Stream::Other
            && (header.type_size == item_size || header.shuffle == Shuffle::None)
            && (header.block_size >= header.size || header.block_size.is_multiple_of(8 * item_size))
    }

    /// The blocks whose span of decoded bytes is `wanted`.
    pub fn blocks(self, wanted: impl Fn(Range<usize>) -> bool) -> impl Iterator<Item = Result<Block<'a>>> {
        let block_size = self.header.block_size;
        (0..self.header.blocks())
            .filter(move |at| wanted(at * block_size..(at + 1) * block_size))
            .map(move |at| self.block(at))
    }

    fn block(&self, number: usize) -> Result<Block<'a>> {
        let offset = self.bytes.get(Header::LEN + 4 * number..).and_then(<[u8]>::first_chunk);
        let offset = u32::from_le_bytes(*offset.ok_or(CodecError::Truncated("Blosc block offsets"))?);
        let rest = self.bytes.get(offset as usize..).ok_or(CodecError::Truncated("Blosc blocks"))?;
        let (start, size) = (number * self.header.block_size, self.header.size_of_block(number));
        let streams = self.header.streams_in(size);
        if !size.is_multiple_of(streams) {
            return Err(CodecError::invalid("Blosc", "a block does not split evenly"));
        }
        Ok(Block { span: start..start + size, shuffle: self.header.shuffle_in(size), streams, rest })
    }
}

impl<'a> Block<'a> {
    /// Its streams, in order.
    pub fn streams(&self) -> impl Iterator<Item = Result<EncodedStream<'a>>> + use<'a> {
        let (mut rest, size) = (self.rest, self.span.len() / self.streams);
        (0..self.streams).map(move |_| {
            let (len, body) = rest.split_first_chunk().ok_or(CodecError::Truncated("Blosc streams"))?;
            let bytes;
            (bytes, rest) = body
                .split_at_checked(u32::from_le_bytes(*len) as usize)
                .ok_or(CodecError::Truncated("Blosc streams"))?;
            Ok(EncodedStream { bytes, size })
        })
    }
}

impl EncodedStream<'_> {
    /// Whether it is stored as it is, because compression did not shrink it.
    pub fn is_raw(&self) -> bool {
        self.bytes.len() == self.size
    }

    /// For a decoder that cannot skip zeros: appends to `out` an LZ4 block, a Zstandard frame or a bare deflate
    /// stream that decodes to the start of this one, and leaves out zeros at its end in whole `step`s.
    ///
    /// Returns that decoded size, which may be 0. Returns `None` if the stream is raw or cannot be taken apart.
    pub fn write_live(&self, codec: Stream, step: usize, out: &mut Vec<u8>) -> Option<usize> {
        let shortened = match codec {
            _ if self.is_raw() || self.bytes.is_empty() => return None,
            Stream::Lz4 => lz4::shorten(self.bytes, self.size, step, out),
            Stream::Zstd => zstd::shorten(self.bytes, self.size, step, out),
            Stream::Zlib => {
                return raw_deflate(Compressor::Zlib, self.bytes).map(|bare| out.extend(bare)).map(|()| self.size);
            }
            Stream::Other => return None,
        };
        shortened.or_else(|| {
            out.extend(self.bytes);
            Some(self.size)
        })
    }
}
