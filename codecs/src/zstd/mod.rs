//! Zstandard frames (RFC 8878).
//!
//! libzstd writes them and reads most. Blocks of planes that are nearly all zero are read by the decoder
//! in `sparse`, which paints a canvas; whatever it does not take is left to libzstd, errors included.

mod entropy;
mod frame;
mod library;
mod sparse;

pub(crate) use library::{FrameEncoder, decode, decode_whole, shorten};
pub(crate) use sparse::SparseDecoder;
