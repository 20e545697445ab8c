use std::ops::Range;

use cytearc_codecs::Decoder;

use super::Array;
use super::region::copy_overlap;
use crate::{Result, Values};

/// Reads regions of one array in turn, and keeps the last chunks that it decoded.
///
/// So reading in steps that are smaller than the chunks decodes each chunk once.
#[derive(Default)]
pub struct Cursor {
    decoder: Decoder,
    held: Option<(Vec<Range<usize>>, Values)>,
}

impl Cursor {
    /// The elements of `region`, in C order. It must be given the same array each time.
    pub fn read(&mut self, array: &Array, region: &[Range<usize>]) -> Result<Values> {
        let spec = array.spec();
        let covers = |held: &[Range<usize>]| held.iter().zip(region).all(|(a, b)| a.start <= b.start && b.end <= a.end);
        let (from, held) = match self.held.take().filter(|(held, _)| covers(held)) {
            Some(held) => held,
            None => {
                let widen = |(axis, chunks): (usize, Range<usize>)| {
                    chunks.start * spec.chunks[axis]
                        ..(chunks.end * spec.chunks[axis]).min(spec.shape[axis]).max(region[axis].end)
                };
                let whole: Vec<_> = spec.chunks_in(region).into_iter().enumerate().map(widen).collect();
                let values = array.read_with(&mut self.decoder, &whole)?;
                if whole == region {
                    return Ok(values);
                }
                (whole, values)
            }
        };
        let mut values = Values::blank(held.data_type(), region.iter().map(Range::len).product());
        copy_overlap(&held, &from, &mut values, region);
        self.held = Some((from, held));
        Ok(values)
    }

    /// Some rows of a one-dimensional array of whole numbers.
    pub fn read_integers(&mut self, array: &Array, rows: Range<usize>) -> Result<Vec<i64>> {
        array.integers(self.read(array, &[rows])?)
    }
}
