//! Zstandard frames (RFC 8878) whose trailing zeros are written and read as run-length blocks.

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, InBuffer, OutBuffer, ResetDirective};
use zstd_safe::zstd_sys::ZSTD_EndDirective;

use crate::error::expect_size;
use crate::{CodecError, Compressor, Result};

const MAX_BLOCK: usize = 128 << 10;
const RUN_BLOCK: u32 = 1;

fn failure(code: usize) -> CodecError {
    CodecError::invalid("Zstandard", zstd_safe::get_error_name(code))
}

pub(crate) fn decode_whole(context: &mut DCtx, frame: &[u8], out: &mut [u8]) -> Result<()> {
    expect_size(out.len(), context.decompress(out, frame).map_err(failure)?)
}

/// Decodes a frame that fills `out`, and returns the length of its live prefix.
pub(crate) fn decode(context: &mut DCtx, frame: &[u8], out: &mut [u8]) -> Result<usize> {
    decode_whole(context, frame, out).map(|()| out.len())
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
            let header = (len as u32) << 3 | RUN_BLOCK << 1 | u32::from(self.remaining == 0);
            // Three bytes of header, and the byte to repeat.
            self.out.extend(header.to_le_bytes());
        }
    }
}
