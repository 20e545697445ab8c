//! LZ4 blocks, specialised for bit planes: mostly zeros, and ending in planes that hold nothing else.
//!
//! The bytes are ordinary LZ4, which any decoder reads. Both directions pass a stream as its *live*
//! prefix and its full size, so the zeros after the prefix are never written out or searched.

mod decode;
mod encode;
mod sparse;

pub use decode::decode;
pub use encode::{ZeroRunEncoder, encode_any};
pub(crate) use encode::{encode_zero_lines, shorten};
pub(crate) use sparse::paint;

/// The shortest match.
const MIN_MATCH: usize = 4;
/// A four-bit length of this value goes on in the following bytes.
const MORE: usize = 15;
