use std::ops::Range;

use cytearc_codecs::{Compressor, Encoder, Encoding};

use super::region::{chunk_box, copy_overlap, grid_points};
use super::{ArraySpec, ArrayWriter, Attributes, text};
use crate::{Draft, Error, Result, Values};

impl ArraySpec {
    /// Encodes the chunk at `at` from `values`, which are the elements of `region` and cover the chunk.
    pub fn encode_chunk(
        &self,
        encoder: &mut Encoder,
        encoding: &Encoding,
        at: &[usize],
        values: &Values,
        region: &[Range<usize>],
    ) -> Result<Vec<u8>> {
        let chunk = chunk_box(at, &self.chunks);
        if chunk == region {
            return Ok(encoder.encode(encoding, &text::to_bytes(self.element, values))?);
        }
        let mut padded = Values::blank(self.element.data_type(), self.chunk_len());
        copy_overlap(values, region, &mut padded, &chunk);
        Ok(encoder.encode(encoding, &text::to_bytes(self.element, &padded))?)
    }
}

/// Writes an array without shards row by row. Its first axis ends up as long as what was pushed.
pub struct Appender {
    writer: ArrayWriter,
    encoder: Encoder,
    place: String,
    /// One row of chunks.
    band: Values,
    row_len: usize,
    rows: usize,
}

impl Appender {
    /// Starts an array at `path`, with at least one axis and no empty one after the first.
    pub fn new(draft: &Draft, path: &str, spec: ArraySpec, compressor: Compressor) -> Result<Self> {
        let place = draft.store().place(path);
        let row_len: usize = spec.shape.iter().skip(1).product();
        if spec.shape.is_empty() || spec.shards.is_some() || row_len == 0 {
            return Err(Error::invalid(
                place,
                "only an array without shards, whose rows are not empty, grows row by row",
            ));
        }
        let writer = ArrayWriter::new(draft, path, spec, compressor)?;
        let band = Values::blank(writer.spec().element.data_type(), writer.spec().chunks[0] * row_len);
        Ok(Self { writer, encoder: Encoder::default(), place, band, row_len, rows: 0 })
    }

    /// Writes a whole array.
    pub fn write(
        draft: &Draft,
        path: &str,
        spec: ArraySpec,
        compressor: Compressor,
        values: &Values,
        attributes: Attributes,
    ) -> Result<()> {
        let mut appender = Self::new(draft, path, spec, compressor)?;
        appender.push(values)?;
        appender.finish(attributes)
    }

    /// Adds whole rows, in C order.
    pub fn push(&mut self, values: &Values) -> Result<()> {
        let element = self.writer.spec().element;
        if values.data_type() != element.data_type() || !values.len().is_multiple_of(self.row_len) {
            return Err(Error::invalid(
                &self.place,
                format!("it takes whole rows of {} {element} values", self.row_len),
            ));
        }
        let mut done = 0;
        while done < values.len() {
            let filled = self.rows * self.row_len % self.band.len();
            let step = (self.band.len() - filled).min(values.len() - done);
            self.band.copy_from(values, done..done + step, filled);
            (done, self.rows) = (done + step, self.rows + step / self.row_len);
            if filled + step == self.band.len() {
                self.write_band()?;
            }
        }
        Ok(())
    }

    fn write_band(&mut self) -> Result<()> {
        self.writer.set_rows(self.rows);
        let spec = self.writer.spec().clone();
        let mut region = spec.all();
        region[0] = spec.extent(0, spec.grid()[0] - 1);
        for at in grid_points(spec.chunks_in(&region)) {
            let chunk = spec.encode_chunk(&mut self.encoder, &self.writer.encoding(), &at, &self.band, &region)?;
            self.writer.put(&at, chunk)?;
        }
        Ok(())
    }

    /// Writes the finished chunks that are held for a larger batch.
    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush()
    }

    /// Writes the rest, then the metadata with these attributes.
    pub fn finish(mut self, attributes: Attributes) -> Result<()> {
        self.writer.set_rows(self.rows);
        if !self.rows.is_multiple_of(self.writer.spec().chunks[0]) {
            self.write_band()?;
        }
        self.writer.finish(attributes)
    }
}
