//! libzstd, with the trailing zeros of a frame written and read as run-length blocks.

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, InBuffer, OutBuffer, ResetDirective};
use zstd_safe::zstd_sys::ZSTD_EndDirective;

use super::frame::{Kind, MAGIC, MAX_BLOCK, for_each_block};
use crate::error::expect_size;
use crate::{CodecError, Compressor, Result};

/// After the magic number, a frame header with no content size and a window of 128 MiB.
const OPEN_HEADER: [u8; 2] = [0, 17 << 3];

fn failure(code: usize) -> CodecError {
    CodecError::invalid("Zstandard", zstd_safe::get_error_name(code))
}

pub(crate) fn decode_whole(context: &mut DCtx, frame: &[u8], out: &mut [u8]) -> Result<()> {
    decode_prefix(context, frame, out, out.len()).map(drop)
}

/// Decodes a frame of `size` bytes into `out`, and returns the length of its live prefix.
///
/// Run-length blocks of zeros at its end are read from their headers and not expanded. `spare` holds the
/// frame without them.
pub(crate) fn decode(
    context: &mut DCtx,
    frame: &[u8],
    out: &mut [u8],
    size: usize,
    spare: &mut Vec<u8>,
) -> Result<usize> {
    let (mut first, mut last_live, mut zeros) = (None, None, 0);
    let walked = for_each_block(frame, size, |block| {
        first.get_or_insert(block.body.start - 3);
        if block.kind == Kind::Run && frame[block.body.start] == 0 {
            zeros += block.len;
        } else {
            (last_live, zeros) = (Some(block.body), 0);
        }
        Some(())
    });
    let (Some(()), Some(first), Some(last), 1..) = (walked, first, last_live, zeros.min(size.saturating_sub(zeros)))
    else {
        return decode_prefix(context, frame, out, size);
    };
    spare.clear();
    spare.extend(MAGIC.iter().chain(&OPEN_HEADER));
    let last_header = spare.len() + last.start - 3 - first;
    spare.extend(&frame[first..last.end]);
    spare[last_header] |= 1;
    decode_prefix(context, spare, out, size - zeros)
}

/// The library copies faster when `out` has room to spare.
fn decode_prefix(context: &mut DCtx, frame: &[u8], out: &mut [u8], size: usize) -> Result<usize> {
    expect_size(size, context.decompress(out, frame).map_err(failure)?).map(|()| size)
}

/// Writes one frame in pieces.
pub(crate) struct FrameEncoder<'a> {
    context: &'a mut CCtx<'static>,
    out: &'a mut Vec<u8>,
    remaining: usize,
}

impl<'a> FrameEncoder<'a> {
    /// Starts a frame of `size` bytes at the end of `out`.
    pub fn new(context: &'a mut CCtx<'static>, size: usize, out: &'a mut Vec<u8>) -> Result<Self> {
        context.reset(ResetDirective::SessionOnly).map_err(failure)?;
        context.set_parameter(CParameter::CompressionLevel(Compressor::ZSTD_LEVEL)).map_err(failure)?;
        context.set_pledged_src_size(Some(size as u64)).map_err(failure)?;
        Ok(Self { context, out, remaining: size })
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.remaining -= bytes.len();
        let last = self.remaining == 0;
        let directive = if last { ZSTD_EndDirective::ZSTD_e_end } else { ZSTD_EndDirective::ZSTD_e_flush };
        let mut input = InBuffer::around(bytes);
        loop {
            self.out.reserve(CCtx::out_size());
            let at = self.out.len();
            let mut output = OutBuffer::around_pos(self.out, at);
            if self.context.compress_stream2(&mut output, &mut input, directive).map_err(failure)? == 0 {
                return Ok(());
            }
        }
    }

    /// Ends the frame with zeros, which the compressor never sees. Some bytes must have been pushed.
    pub fn finish_with_zeros(mut self) {
        while self.remaining > 0 {
            let len = self.remaining.min(MAX_BLOCK);
            self.remaining -= len;
            let header = (len as u32) << 3 | (Kind::Run as u32) << 1 | u32::from(self.remaining == 0);
            // Three bytes of header, and the byte to repeat.
            self.out.extend(header.to_le_bytes());
        }
    }
}
