//! The carrier index: the calls again, as the places of their alleles that are not REF.
//!
//! Counting alleles from it costs a few bytes for a rare variant, where the calls cost a row of zeros. It is a
//! subgroup, which other readers ignore. `pages` holds containers in row order, `first_rows` the variant at
//! which each page starts, and `checksums` the crc32c of each chunk of calls that it was made from.

mod write;

use std::ops::Range;

use cytearc_codecs::Compressor;
use cytearc_layout::DataType;

use super::Vcz;
use crate::Result;
use crate::zarr::{Array, Attributes, Chunk, ChunkStream, ElementType};

/// A container's row as `u32`, its allele as `i8`, its block as `u8` and its bytes as `u16`, whose top bit marks
/// a bitmap. A page ends with zeros.
const HEADER: usize = 8;
const BITMAP: u16 = 1 << 15;

/// The carriers of one allele at one variant, among a block of [`CarrierIndex::BLOCK`] elements of its row.
pub struct Container<'a> {
    /// The variant.
    pub row: usize,
    /// The allele, which is -1 for all that are not called.
    pub allele: i8,
    /// The block.
    pub block: usize,
    /// Whether `bytes` has a bit for each element, in whole 64-byte lines, and not ascending `u16` places.
    pub is_bitmap: bool,
    /// The carriers.
    pub bytes: &'a [u8],
}

/// A carrier index that is open for reading.
pub struct CarrierIndex {
    pages: Array,
    first_rows: Vec<i64>,
    checksums: Vec<i64>,
}

impl CarrierIndex {
    /// The name of its group.
    pub const GROUP: &str = "carrier_index";
    /// The elements of a row, counted as in the calls, that one container covers.
    pub const BLOCK: usize = 1 << 16;

    /// The index of a store, if it has one that is for calls of its shape.
    pub fn open(vcz: &Vcz) -> Result<Option<Self>> {
        let (Some(group), calls) = (vcz.root.find_group(Self::GROUP)?, vcz.calls()?) else { return Ok(None) };
        if group.attributes != made_for(calls) || Self::refusal(calls).is_some() {
            log::warn!("{} is for other calls, and is not used: `cytearc-convert repack` makes it anew", group.place());
            return Ok(None);
        }
        let pages = group.array("pages")?;
        let first_rows =
            group.array("first_rows")?.read_integers(0..pages.spec().shape.first().copied().unwrap_or(0))?;
        let checksums = group.array("checksums")?.read_integers(0..calls.spec().grid().iter().product())?;
        Ok(Some(Self { pages, first_rows, checksums }))
    }

    /// Why these calls can have no index, if they cannot.
    pub fn refusal(calls: &Array) -> Option<&'static str> {
        let spec = calls.spec();
        match () {
            () if !calls.has_checksums() => Some("it needs the checksums of Zarr v3"),
            () if spec.element != ElementType::Number(DataType::I8) => Some("it needs calls of at most 127 alleles"),
            () if spec.shape.contains(&0) || spec.chunks[2] != spec.shape[2] => Some("it needs chunks of whole calls"),
            () if spec.shape[0] >> 32 != 0 || spec.shape[1] * spec.shape[2] > 256 * Self::BLOCK => {
                Some("it holds at most 2^32 variants and 2^24 haplotypes")
            }
            () => None,
        }
    }

    /// Its memory.
    pub fn bytes(&self) -> u64 {
        8 * (self.first_rows.len() + self.checksums.len()) as u64
    }

    /// Whether these chunks of `calls` are still the ones that it was made from.
    pub fn is_current(&self, calls: &Array, chunks: &[Vec<usize>]) -> Result<bool> {
        let (found, width) = (calls.stored_checksums(chunks)?, calls.spec().grid()[1]);
        Ok(chunks
            .iter()
            .zip(found)
            .all(|(at, found)| found.map(i64::from) == Some(self.checksums[at[0] * width + at[1]])))
    }

    /// Streams the pages that may hold any of `rows`.
    pub fn stream(&self, rows: &Range<usize>) -> ChunkStream<'_> {
        let before = |row: usize| self.first_rows.partition_point(|&first| (first as usize) < row);
        self.pages.stream((before(rows.start).saturating_sub(1)..before(rows.end)).map(|page| vec![page, 0]))
    }

    /// Checks a page, and calls `visit` with its containers. That returns `None` for one that cannot be.
    #[inline(always)]
    pub fn for_each(&self, page: &Chunk, mut visit: impl FnMut(Container) -> Option<()>) -> Result<()> {
        let damaged = || self.pages.damaged(&page.at, "it holds no list of carriers");
        let plain = self.pages.encoding().filter(|encoding| encoding.compressor == Compressor::None);
        let (encoding, bytes) = plain.zip(page.bytes.as_ref()).ok_or_else(damaged)?;
        let mut rest = encoding.payload(bytes).map_err(|error| self.pages.damaged(&page.at, error))?;
        while let Some((&[r0, r1, r2, r3, allele, block, s0, s1], after)) = rest.split_first_chunk::<HEADER>()
            && let size @ 1.. = u16::from_le_bytes([s0, s1])
        {
            let bytes;
            (bytes, rest) = after.split_at_checked(usize::from(size & !BITMAP)).ok_or_else(damaged)?;
            let (row, is_bitmap) = (u32::from_le_bytes([r0, r1, r2, r3]) as usize, size & BITMAP != 0);
            visit(Container { row, allele: allele as i8, block: block.into(), is_bitmap, bytes })
                .ok_or_else(damaged)?;
        }
        Ok(())
    }
}

fn made_for(calls: &Array) -> Attributes {
    let spec = calls.spec();
    [("shape".into(), spec.shape.clone().into()), ("chunks".into(), spec.chunks.clone().into())].into_iter().collect()
}
