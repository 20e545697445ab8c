//! The Blosc 1 container, as C-Blosc's `README_CHUNK_FORMAT` specifies it.
//!
//! A 16-byte header, one offset per block, then the blocks. A block is one stream, or one per byte of
//! the element type, and each stream is its length followed by its compressed bytes.

mod frame;
mod header;
pub mod reference;
mod writer;

pub use frame::{Block, EncodedStream, Frame};
pub use header::Header;
pub(crate) use writer::FrameWriter;
