//! One field of a dataset of records, read as a dataset of its own.

use std::ops::Range;
use std::sync::Arc;

use cytearc_storage::io::InputFile;
use cytearc_storage::zarr::for_each_shared_run;
use cytearc_storage::{Error, Result};

use super::heap::Heap;
use super::{Dataset, Holds};

/// About the bytes of whole records that are held at a time.
const STEP_BYTES: usize = 4 << 20;

/// A one-dimensional dataset of records.
pub struct Records {
    pub rows: usize,
    pub record_bytes: usize,
    /// Returns the bytes of some records.
    pub read: Box<dyn Fn(Range<usize>) -> Result<Vec<u8>> + Send + Sync>,
}

/// How a field holds text.
#[derive(Clone)]
pub enum Text {
    /// Padded with zeros, as UTF-8 or as code points.
    Bytes,
    Utf32,
    /// By a reference into the heap of this HDF5 file.
    Heap(Arc<InputFile>),
}

/// Where a field lies in a record, and what it holds.
#[derive(Clone)]
pub struct Member {
    pub offset: usize,
    /// The bytes of an element, and the shape of the elements in one record.
    pub size: usize,
    pub dimensions: Vec<usize>,
    pub holds: Holds,
    pub big_endian: bool,
    pub text: Text,
}

impl Member {
    /// Its bytes in a record.
    pub fn bytes(&self) -> Range<usize> {
        let len = self.dimensions.iter().fold(self.size, |all, &len| all.saturating_mul(len));
        self.offset..self.offset.saturating_add(len)
    }
}

pub struct Field {
    place: String,
    records: Records,
    member: Member,
    shape: Vec<usize>,
    chunks: Vec<usize>,
}

impl Field {
    pub fn new(place: String, records: Records, mut member: Member) -> Self {
        let fits = !member.bytes().is_empty() && member.bytes().end <= records.record_bytes;
        if !fits || member.holds == Holds::Text && !member.dimensions.is_empty() {
            member.holds = Holds::Other;
        }
        let shape = [&[records.rows], &member.dimensions[..]].concat();
        Self { place, records, member, chunks: vec![1; shape.len()], shape }
    }

    fn for_each_row(&self, rows: Range<usize>, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (Records { record_bytes, read, .. }, bytes) = (&self.records, self.member.bytes());
        let step = STEP_BYTES.div_ceil(*record_bytes);
        for first in rows.clone().step_by(step) {
            let count = step.min(rows.end - first);
            let records = read(first..first + count)?;
            if records.len() != count * record_bytes {
                return Err(Error::damaged(&self.place, format!("records are missing from {first} on")));
            }
            records.chunks(*record_bytes).try_for_each(|record| visit(&record[bytes.clone()]))?;
        }
        Ok(())
    }
}

impl Dataset for Field {
    fn place(&self) -> &str {
        &self.place
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn chunks(&self) -> &[usize] {
        &self.chunks
    }

    fn holds(&self) -> Holds {
        self.member.holds
    }

    fn read_numbers(&self, region: &[Range<usize>], out: &mut [u8]) -> Result<()> {
        let (size, mut whole) = (self.data_type()?.size(), Vec::new());
        self.for_each_row(region[0].clone(), |bytes| {
            whole.extend_from_slice(bytes);
            Ok(())
        })?;
        for_each_shared_run(&self.region_of(region[0].clone()), region, |run, to| {
            out[to * size..][..run.len() * size].copy_from_slice(&whole[run.start * size..run.end * size])
        });
        if self.member.big_endian {
            out.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        Ok(())
    }

    fn read_text(&self, rows: Range<usize>) -> Result<Vec<String>> {
        let (mut text, mut heap) = (Vec::with_capacity(rows.len()), Heap::default());
        self.for_each_row(rows.clone(), |bytes| {
            let lost =
                || Error::damaged(&self.place, format!("the text of record {} is lost", rows.start + text.len()));
            let letter =
                |code: &[u8; 4]| char::from_u32(u32::from_le_bytes(*code)).unwrap_or(char::REPLACEMENT_CHARACTER);
            let padded = match &self.member.text {
                Text::Bytes => String::from_utf8_lossy(bytes),
                Text::Utf32 => bytes.as_chunks().0.iter().map(letter).collect(),
                Text::Heap(file) => String::from_utf8_lossy(heap.get(file, bytes).ok_or_else(lost)?),
            };
            text.push(padded.trim_end_matches('\0').to_owned());
            Ok(())
        })?;
        Ok(text)
    }
}
