use cytearc_codecs::Compressor;
use cytearc_layout::DataType;

use crate::zarr::{Appender, ArraySpec, Attributes, ElementType};
use crate::{Draft, Result, Values};

/// The array `region_index`, by which vcztools finds a region's chunks.
///
/// It has a row for each run of one contig in a chunk: the chunk, the contig, the first and last position,
/// the furthest end and the number of variants.
#[derive(Debug)]
pub struct RegionIndex {
    variant_chunk: usize,
    variants: usize,
    rows: Vec<[i64; 6]>,
}

impl RegionIndex {
    /// An index for chunks of this many variants.
    pub fn new(variant_chunk: usize) -> Self {
        Self { variant_chunk, variants: 0, rows: Vec::new() }
    }

    /// Adds the next variant, which covers `length` bases.
    pub fn push(&mut self, contig: i64, position: i64, length: i64) {
        let (chunk, end) = ((self.variants / self.variant_chunk) as i64, position.saturating_add(length) - 1);
        self.variants += 1;
        match self.rows.last_mut() {
            Some(row) if row[..2] == [chunk, contig] => {
                (row[3], row[4], row[5]) = (position, row[4].max(end), row[5] + 1)
            }
            _ => self.rows.push([chunk, contig, position, position, end, 1]),
        }
    }

    /// Writes the array, in 32 bits unless it needs more.
    pub fn write(&self, draft: &Draft, compressor: Compressor) -> Result<()> {
        let wide = self.rows.as_flattened();
        let narrow: Option<Vec<i32>> = wide.iter().map(|&number| number.try_into().ok()).collect();
        let values = narrow.map_or_else(|| Values::from(wide.to_vec()), Values::from);
        let (shape, element) = ([self.rows.len(), 6], ElementType::Number(values.data_type().unwrap_or(DataType::I64)));
        let spec = ArraySpec::new(&shape, &shape, element).named(&["region_index_values", "region_index_fields"]);
        Appender::write(draft, "region_index", spec, compressor, &values, Attributes::new())
    }
}
