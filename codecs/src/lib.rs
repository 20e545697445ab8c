//! One Zarr chunk to bytes and back. This crate knows nothing of files.
//!
//! A bit-shuffled Blosc block is a stack of bit planes, and [`Decoder::for_each_block`] hands it over
//! as such, with no un-shuffling. Chunks in other encodings are turned into the same [`Planes`], so a
//! kernel is written once. [`Encoder`] is the mirror image: it takes sparse entries, planes or bytes.
//!
//! ```
//! use cytearc_codecs::{Compressor, Decoder, Encoder, Encoding};
//!
//! let encoding = Encoding { compressor: Compressor::BLOSC_LZ4, item_size: 1, checksum: true };
//! let chunk = Encoder::default().encode(&encoding, &[0, 1, 0, 3, 0, 0, 0, 1])?;
//!
//! let mut odd_values = 0;
//! Decoder::default().for_each_block(&encoding, &chunk, 8, &[0..8], |block| {
//!     odd_values += block.plane(0).map_or(0, |bits| bits.iter().map(|byte| byte.count_ones()).sum());
//! })?;
//! assert_eq!(odd_values, 3);
//! # Ok::<(), cytearc_codecs::CodecError>(())
//! ```

#[cfg(target_endian = "big")]
compile_error!("chunks are read in place as little-endian words");

pub mod blosc;
mod buffer;
mod canvas;
mod decoder;
mod encoder;
mod encoding;
mod entries;
mod error;
pub mod lz4;
mod plane_set;
mod planes;
pub mod simd;
mod transpose;
mod zstd;

pub use buffer::{Aligned, AlignedBuffer};
pub use decoder::Decoder;
pub use encoder::Encoder;
pub use encoding::{Compressor, Encoding, Shuffle, Stream, checked_payload, raw_deflate};
pub use entries::{BLOCK_LEN, ByteEntry};
pub use error::{CodecError, Result};
pub use plane_set::PlaneSet;
pub use planes::{EntryReader, Planes, SLACK};
pub use transpose::{elements_to_lane, lane_to_planes, unshuffle_bytes};
