use super::{MIN_MATCH, MORE};
use crate::error::expect_size;
use crate::{CodecError, Result, SLACK};

/// Decodes a block of `size` bytes into `out`, and returns the length of its live prefix.
///
/// The bytes after that prefix are zero in the block, but junk in `out`, which must have
/// [`SLACK`] bytes to spare.
pub fn decode(block: &[u8], out: &mut [u8], size: usize) -> Result<usize> {
    let out = &mut out[..size + SLACK];
    let (mut read, mut written) = (0, 0);
    loop {
        (read, written) = short_sequences(block, read, out, written, size);

        let token = usize::from(*block.get(read).ok_or(ENDS_EARLY)?);
        read += 1;
        let literals = length(token >> 4, block, &mut read)?;
        let bytes = block.get(read..read + literals).ok_or(ENDS_EARLY)?;
        out[..size].get_mut(written..written + literals).ok_or_else(overrun)?.copy_from_slice(bytes);
        (read, written) = (read + literals, written + literals);
        if read == block.len() {
            return expect_size(size, written).map(|()| size);
        }

        let distance = usize::from(u16::from_le_bytes(*block[read..].first_chunk().ok_or(ENDS_EARLY)?));
        read += 2;
        let len = length(token & MORE, block, &mut read)? + MIN_MATCH;
        if distance == 0 || distance > written {
            return Err(CodecError::invalid("LZ4", "a match starts before the block"));
        }
        if len > size - written {
            return Err(overrun());
        }
        let from = written - distance;
        if is_only_zeros(&block[read..], size - written - len) && all_zero(&out[from..from + distance.min(len)]) {
            return Ok(written);
        }
        repeat(out, from, written, len);
        written += len;
    }
}

const ENDS_EARLY: CodecError = CodecError::Truncated("LZ4 sequences");

fn overrun() -> CodecError {
    CodecError::invalid("LZ4", "it decodes past the end of its block")
}

/// Runs the usual sequences with fixed-size copies, and stops before the first that needs more care.
#[inline(always)]
fn short_sequences(block: &[u8], mut read: usize, out: &mut [u8], mut written: usize, size: usize) -> (usize, usize) {
    while let Some(input) = block.get(read..).and_then(<[u8]>::first_chunk::<20>) {
        let (literals, short_len) = (usize::from(input[0] >> 4), usize::from(input[0]) & MORE);
        let distance = usize::from(u16::from_le_bytes([input[1 + literals], input[2 + literals]]));
        let extended = short_len == MORE;
        let len = MIN_MATCH + short_len + if extended { usize::from(input[3 + literals]) } else { 0 };
        let to = written + literals;
        if literals == MORE || len == MIN_MATCH + MORE + 255 || distance < len || distance > to || to + len > size {
            break;
        }
        out[written..written + 16].copy_from_slice(&input[1..17]);
        let mut done = 0;
        while {
            let line: [u8; 64] = *out[to - distance + done..].first_chunk().expect("the output has slack");
            out[to + done..][..64].copy_from_slice(&line);
            done += 64;
            done < len
        } {}
        (read, written) = (read + 3 + literals + usize::from(extended), to + len);
    }
    (read, written)
}

#[inline(always)]
pub(super) fn length(nibble: usize, block: &[u8], read: &mut usize) -> Result<usize> {
    if nibble < MORE {
        return Ok(nibble);
    }
    let rest = &block[*read..];
    let mut full = 0;
    while rest[full..].first_chunk() == Some(&[255; 16]) {
        full += 16;
    }
    full += rest[full..].iter().position(|&byte| byte != 255).ok_or(ENDS_EARLY)?;
    *read += full + 1;
    Ok(MORE + 255 * full + usize::from(rest[full]))
}

/// Whether `rest` is a last sequence of `len` literal zeros.
fn is_only_zeros(rest: &[u8], len: usize) -> bool {
    len < MORE && rest.len() == len + 1 && usize::from(rest[0] >> 4) == len && all_zero(&rest[1..])
}

fn all_zero(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |any, byte| any | byte) == 0
}

/// Copies a match that may overlap its source, in steps that double.
fn repeat(out: &mut [u8], from: usize, to: usize, len: usize) {
    if to - from == 1 {
        let byte = out[from];
        return out[to..to + len].fill(byte);
    }
    let mut done = 0;
    while done < len {
        let step = (to + done - from).min(len - done);
        out.copy_within(from..from + step, to + done);
        done += step;
    }
}
