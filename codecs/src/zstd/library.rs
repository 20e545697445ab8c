//! libzstd, with the trailing zeros of a frame written and read as run-length blocks.

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, InBuffer, OutBuffer, ResetDirective};
use zstd_safe::zstd_sys::ZSTD_EndDirective;

use super::frame::{Kind, MAGIC, MAX_BLOCK, for_each_block};
use crate::error::expect_size;
use crate::{CodecError, Compressor, Result};

/// After the magic number, the start of a frame header for one segment whose size follows in four bytes.
const ONE_SEGMENT: u8 = 0xA0;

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
    spare.clear();
    match shorten(frame, size, 64, spare) {
        Some(0) => Ok(0),
        Some(live) => decode_prefix(context, spare, out, live),
        None => decode_prefix(context, frame, out, size),
    }
}

/// Appends to `out` a frame for the start of `frame`, without as many whole `step`s of zeros as its last
/// run-length blocks hold, and returns its size. Returns `None` if it has no such blocks.
pub(crate) fn shorten(frame: &[u8], size: usize, step: usize, out: &mut Vec<u8>) -> Option<usize> {
    let (mut first, mut last_live, mut zeros, mut largest) = (None, None, 0, 0);
    for_each_block(frame, size, |block| {
        first.get_or_insert(block.body.start - 3);
        if block.kind != Kind::Compressed && frame[block.body.clone()].iter().all(|&byte| byte == 0) {
            zeros += block.len;
        } else {
            (largest, last_live, zeros) = (block.len.max(largest), Some(block.body), 0);
        }
        Some(())
    })?;
    let live = size.checked_sub(zeros).filter(|_| zeros > 0)?;
    let Some(last) = last_live else { return (live == 0).then_some(0) };
    // No block may be larger than its frame's content.
    let (kept, first) = (live.max(largest).next_multiple_of(step).min(size), first?);
    out.extend(MAGIC.into_iter().chain([ONE_SEGMENT]).chain(u32::try_from(kept).ok()?.to_le_bytes()));
    let last_header = out.len() + last.start - 3 - first;
    out.extend(&frame[first..last.end]);
    out[last_header] |= u8::from(kept == live);
    end_with_zeros(kept - live, out);
    Some(kept)
}

fn end_with_zeros(mut zeros: usize, out: &mut Vec<u8>) {
    while zeros > 0 {
        let len = zeros.min(MAX_BLOCK);
        zeros -= len;
        let header = (len as u32) << 3 | (Kind::Run as u32) << 1 | u32::from(zeros == 0);
        // Three bytes of header, and the byte to repeat.
        out.extend(header.to_le_bytes());
    }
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
    pub fn finish_with_zeros(self) {
        end_with_zeros(self.remaining, self.out);
    }
}
