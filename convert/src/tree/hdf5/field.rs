//! One field of a dataset of records, read as a dataset of its own.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use cytearc_storage::Result;
use cytearc_storage::zarr::for_each_shared_run;
use hdf5_pure::{CompoundMember, Datatype};

use super::heap::{Heap, REFERENCE_BYTES};
use super::{holds, unreadable};
use crate::tree::{Dataset, Holds};

/// About the bytes of whole records that are held at a time.
const STEP_BYTES: usize = 4 << 20;

pub struct Field {
    place: String,
    records: hdf5_pure::Dataset,
    file: Arc<File>,
    record_bytes: usize,
    /// Its bytes in a record.
    bytes: Range<usize>,
    shape: Vec<usize>,
    chunks: Vec<usize>,
    holds: Holds,
    big_endian: bool,
    in_heap: bool,
}

impl Field {
    pub fn new(place: String, records: hdf5_pure::Dataset, member: &CompoundMember, file: Arc<File>) -> Result<Self> {
        let failed = |error| unreadable(&place, error);
        let record_bytes = records.datatype().map_err(failed)?.type_size() as usize;
        let mut shape: Vec<usize> = records.shape().map_err(failed)?.iter().map(|&len| len as usize).collect();
        let (element, dimensions) = match &member.datatype {
            Datatype::Array { base_type, dimensions } => (&**base_type, &dimensions[..]),
            other => (other, &[][..]),
        };
        let in_heap = matches!(element, Datatype::VariableLength(_));
        let size = if in_heap { REFERENCE_BYTES } else { element.type_size() as usize };
        let len = dimensions.iter().fold(size, |all, &len| all.saturating_mul(len as usize));
        let bytes = member.byte_offset as usize..(member.byte_offset as usize).saturating_add(len);
        let (holds, big_endian) = holds(element);
        let is_sound = shape.len() == 1 && !bytes.is_empty() && bytes.end <= record_bytes;
        let holds = if is_sound && (holds != Holds::Text || dimensions.is_empty()) { holds } else { Holds::Other };
        shape.extend(dimensions.iter().map(|&len| len as usize));
        let chunks = vec![1; shape.len()];
        Ok(Self { place, records, file, record_bytes, bytes, shape, chunks, holds, big_endian, in_heap })
    }

    fn for_each_row(&self, rows: Range<usize>, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let step = STEP_BYTES.div_ceil(self.record_bytes);
        for first in rows.clone().step_by(step) {
            let count = step.min(rows.end - first);
            let records = self.records.read_raw_rows(first as u64, count as u64);
            let records = records.map_err(|error| unreadable(&self.place, error))?;
            if records.len() != count * self.record_bytes {
                return Err(unreadable(&self.place, format!("records are missing from {first} on")));
            }
            records.chunks(self.record_bytes).try_for_each(|record| visit(&record[self.bytes.clone()]))?;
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
        self.holds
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
        if self.big_endian {
            out.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        Ok(())
    }

    fn read_text(&self, rows: Range<usize>) -> Result<Vec<String>> {
        let (mut text, mut heap) = (Vec::with_capacity(rows.len()), Heap::default());
        self.for_each_row(rows.clone(), |bytes| {
            let lost = || unreadable(&self.place, format!("the text of record {} is lost", rows.start + text.len()));
            let bytes = if self.in_heap { heap.get(&self.file, bytes).ok_or_else(lost)? } else { bytes };
            text.push(String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned());
            Ok(())
        })?;
        Ok(text)
    }
}
