//! Chunks to their elements, for readers that want those and not planes.

use std::ops::Range;

use super::{Decoder, is_wanted};
use crate::blosc::{Block, Frame};
use crate::error::expect_size;
use crate::transpose::{lanes_to_elements, planes_to_lane};
use crate::{Compressor, Encoding, Result, SLACK, Shuffle, Stream};

impl Decoder {
    /// Decodes a whole chunk, which must fill `out` exactly.
    pub fn decode(&mut self, encoding: &Encoding, chunk: &[u8], out: &mut [u8]) -> Result<()> {
        let payload = encoding.payload(chunk)?;
        // C-Blosc makes a Zstandard context for each stream, which costs more than decoding a small one.
        let Some(frame) = own_frame(encoding, payload, out.len())? else {
            return self.streams.decode_whole(encoding.compressor, payload, out);
        };
        for block in frame.blocks(|_| true) {
            let block = block?;
            out[block.span.clone()].copy_from_slice(self.elements(frame.header.stream, &block, encoding.item_size)?);
        }
        Ok(())
    }

    /// Checks a chunk of `len` elements, then calls `visit` with runs of them in order: the first's place, and their
    /// bytes, which need not be aligned. The runs cover the ascending ranges `wanted`, and as little else as can be.
    pub fn for_each_run(
        &mut self,
        encoding: &Encoding,
        chunk: &[u8],
        len: usize,
        wanted: &[Range<usize>],
        mut visit: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let (payload, item_size) = (encoding.payload(chunk)?, encoding.item_size);
        if encoding.compressor == Compressor::None {
            return expect_size(len * item_size, payload.len()).map(|()| visit(0, payload));
        }
        let Some(frame) = own_frame(encoding, payload, len * item_size)? else {
            let elements = self.decoded.scratch(len * item_size);
            return self.streams.decode_whole(encoding.compressor, payload, elements).map(|()| visit(0, elements));
        };
        for block in frame.blocks(|span| is_wanted(wanted, span.start / item_size..span.end / item_size)) {
            let block = block?;
            visit(block.span.start / item_size, self.elements(frame.header.stream, &block, item_size)?);
        }
        Ok(())
    }

    fn elements(&mut self, codec: Stream, block: &Block, item_size: usize) -> Result<&[u8]> {
        let (level, size) = (self.builder.level, block.span.len());
        let mut lanes = std::mem::take(&mut self.woven[0]);
        let bytes = lanes.scratch(size + SLACK);
        if block.shuffle == Shuffle::Bits {
            let planes = self.blosc_block(codec, block, item_size)?;
            for number in 0..item_size {
                // What runs over into the next lane is then overwritten.
                let lane = &mut bytes[number * planes.len..][..planes.len.next_multiple_of(64)];
                match (planes.present >> (8 * number)) as u8 {
                    0 => lane.fill(0),
                    _ => planes_to_lane(level, &planes, number, lane),
                }
            }
        } else {
            let mut at = 0;
            for stream in block.streams() {
                let stream = stream?;
                let live = self.streams.decode_stream(codec, stream, &mut bytes[at..])?;
                bytes[at + live..at + stream.size].fill(0);
                at += stream.size;
            }
        }
        self.woven[0] = lanes;
        let [lanes, elements] = &mut self.woven;
        if block.shuffle == Shuffle::None || item_size == 1 {
            return Ok(&lanes[..size]);
        }
        lanes_to_elements(level, &lanes[..size], item_size, elements.scratch(size));
        Ok(&elements[..size])
    }
}

/// The chunk as a Blosc container, if it is one whose blocks are decoded here.
fn own_frame<'a>(encoding: &Encoding, payload: &'a [u8], size: usize) -> Result<Option<Frame<'a>>> {
    let frame = matches!(encoding.compressor, Compressor::Blosc { .. }).then(|| Frame::parse(payload, size));
    Ok(frame.transpose()?.filter(|frame| encoding.item_size <= 8 && frame.has_plane_blocks(encoding.item_size)))
}
