//! The filters of an HDF5 chunk, undone here so that threads can decode chunks side by side.

use cytearc_codecs::{Compressor, Decoder, Encoding, unshuffle_bytes};

const DEFLATE: u16 = 1;
const SHUFFLE: u16 = 2;
const BLOSC: u16 = 32_001;
const ZSTD: u16 = 32_015;

/// The usual pipelines: an optional byte shuffle, then an optional compressor.
#[derive(Debug, Clone, Copy)]
pub struct Filters {
    shuffled: bool,
    compressor: Compressor,
}

impl Filters {
    /// The pipeline of these filter ids, in the order that they were applied, if it is a usual one.
    pub fn new(ids: &[u16]) -> Option<Self> {
        let rest = ids.strip_prefix(&[SHUFFLE]);
        let compressor = match rest.unwrap_or(ids) {
            [] => Compressor::None,
            [DEFLATE] => Compressor::Zlib,
            [BLOSC] => Compressor::BLOSC_LZ4,
            [ZSTD] => Compressor::Zstd,
            _ => return None,
        };
        Some(Self { shuffled: rest.is_some(), compressor })
    }

    /// Decodes a chunk that must fill `out`.
    pub fn decode(
        self,
        decoder: &mut Decoder,
        chunk: &[u8],
        item_size: usize,
        spare: &mut Vec<u8>,
        out: &mut [u8],
    ) -> Result<(), String> {
        if self.shuffled {
            spare.resize(out.len(), 0);
            Self { shuffled: false, ..self }.decode(decoder, chunk, item_size, &mut Vec::new(), spare)?;
            unshuffle_bytes(spare, item_size, out);
            return Ok(());
        }
        decoder
            .decode(&Encoding { compressor: self.compressor, item_size, checksum: false }, chunk, out)
            .map_err(|error| error.to_string())
    }
}
