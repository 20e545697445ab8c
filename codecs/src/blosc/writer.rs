use super::Header;
use crate::{Result, Shuffle, Stream};

/// Builds a bit-shuffled container in a byte vector, block by block.
pub(crate) struct FrameWriter<'a> {
    pub header: Header,
    out: &'a mut Vec<u8>,
    blocks_begun: usize,
}

impl<'a> FrameWriter<'a> {
    /// Starts a container of `len` elements in blocks of `block_len`.
    pub fn new(out: &'a mut Vec<u8>, stream: Stream, item_size: usize, len: usize, block_len: usize) -> Self {
        let header = Header {
            stream,
            shuffle: Shuffle::Bits,
            plain_copy: false,
            split: stream == Stream::Lz4,
            type_size: item_size,
            size: len * item_size,
            block_size: block_len.min(len) * item_size,
            encoded_size: 0,
        };
        out.clear();
        out.resize(Header::LEN + 4 * header.blocks(), 0);
        Self { header, out, blocks_begun: 0 }
    }

    /// Adds the next block. `live` is the start of its shuffled bytes, and the rest count as zero.
    /// `compress` appends one stream, given its live bytes and its full size.
    pub fn push_block(
        &mut self,
        live: &[u8],
        mut compress: impl FnMut(&[u8], usize, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let offset = (self.out.len() as u32).to_le_bytes();
        self.out[Header::LEN + 4 * self.blocks_begun..][..4].copy_from_slice(&offset);
        let block_size = self.header.size_of_block(self.blocks_begun);
        self.blocks_begun += 1;
        let size = block_size / self.header.streams_in(block_size);
        for start in (0..block_size).step_by(size) {
            let live = &live[start.min(live.len())..(start + size).min(live.len())];
            self.out.extend([0; 4]);
            let body = self.out.len();
            compress(live, size, self.out)?;
            if self.out.len() - body >= size {
                self.out.truncate(body);
                self.out.extend_from_slice(live);
                self.out.resize(body + size, 0);
            }
            let len = ((self.out.len() - body) as u32).to_le_bytes();
            self.out[body - 4..body].copy_from_slice(&len);
        }
        Ok(())
    }

    pub fn finish(mut self) {
        self.header.encoded_size = self.out.len();
        self.out[..Header::LEN].copy_from_slice(&self.header.to_bytes());
    }
}
