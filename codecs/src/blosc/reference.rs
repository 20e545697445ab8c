//! C-Blosc itself, for whole chunks: table columns, unusual element sizes, BloscLZ and Snappy.
#![allow(unsafe_code)]

use super::Header;
use crate::error::expect_size;
use crate::{CodecError, Result, Shuffle, Stream};

/// The largest chunk that a container can hold, in bytes.
pub const MAX_SIZE: usize = i32::MAX as usize - Header::LEN;

/// Compresses `raw`. A `block_size` of 0 lets C-Blosc choose.
pub fn compress(
    raw: &[u8],
    stream: Stream,
    shuffle: Shuffle,
    level: i32,
    type_size: usize,
    block_size: usize,
) -> Result<Vec<u8>> {
    if raw.len() > MAX_SIZE {
        return Err(CodecError::invalid("Blosc", format!("a chunk may hold at most {MAX_SIZE} bytes")));
    }
    let name = match stream {
        Stream::Lz4 => c"lz4",
        Stream::Zstd => c"zstd",
        Stream::Zlib => c"zlib",
        Stream::Other => c"blosclz",
    };
    let shuffle = match shuffle {
        Shuffle::None => 0,
        Shuffle::Bytes => 1,
        Shuffle::Bits => 2,
    };
    let mut out = vec![0u8; raw.len() + Header::LEN];
    // SAFETY: each pointer comes with its buffer's length, and the `_ctx` call shares no state.
    let written = unsafe {
        blosc::blosc_compress_ctx(
            level,
            shuffle,
            type_size.max(1),
            raw.len(),
            raw.as_ptr().cast(),
            out.as_mut_ptr().cast(),
            out.len(),
            name.as_ptr(),
            block_size,
            1,
        )
    };
    if written <= 0 {
        return Err(CodecError::invalid("Blosc", format!("C-Blosc failed with code {written}")));
    }
    out.truncate(written as usize);
    out.shrink_to_fit();
    Ok(out)
}

/// Decompresses a container that must fill `out` exactly.
pub fn decompress(encoded: &[u8], out: &mut [u8]) -> Result<()> {
    let mut size = 0;
    // SAFETY: the call reads at most `encoded.len()` bytes, and writes only `size`.
    if unsafe { blosc::blosc_cbuffer_validate(encoded.as_ptr().cast(), encoded.len(), &mut size) } != 0 {
        return Err(CodecError::invalid("Blosc", "the header does not match the chunk's length"));
    }
    expect_size(out.len(), size)?;
    // SAFETY: validation showed that the container's stated length, which bounds all reads, is its real one.
    let written = unsafe { blosc::blosc_decompress_ctx(encoded.as_ptr().cast(), out.as_mut_ptr().cast(), size, 1) };
    match usize::try_from(written) {
        Ok(written) => expect_size(size, written),
        Err(_) => Err(CodecError::invalid("Blosc", format!("C-Blosc failed with code {written}"))),
    }
}
