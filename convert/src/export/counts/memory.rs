//! AnnData's elements in memory.

use cytearc_storage::zarr::Attributes;
use cytearc_storage::{Result, Values};

use super::container::{Container, NewArray, Packing};

/// A group or an array of an AnnData object.
pub struct Element {
    /// Where it is, as in `obs/type/codes`. The root is `""`.
    pub path: String,
    /// Its `encoding-type` and the like.
    pub attributes: Attributes,
    /// An array's shape, and its elements in C order.
    pub array: Option<(Vec<usize>, Values)>,
    /// If there are any, the array's second axis is the fields of a record, which have these names.
    pub fields: Vec<String>,
}

impl Container for Vec<Element> {
    fn group(&mut self, path: &str, attributes: Attributes) -> Result<()> {
        self.push(Element { path: path.into(), attributes, array: None, fields: Vec::new() });
        Ok(())
    }

    fn start(&mut self, NewArray { path, spec, fields, attributes }: NewArray) -> Result<(usize, Packing)> {
        let array = Some((spec.shape, Values::blank(spec.element.data_type(), 0)));
        self.push(Element { path: path.into(), attributes, array, fields: fields.into() });
        Ok((self.len() - 1, Packing::Plain))
    }

    fn text_bytes(&mut self, array: usize, text: &[String]) -> Result<Vec<u8>> {
        if let Some((_, Values::Text(all))) = &mut self[array].array {
            all.extend_from_slice(text);
        }
        Ok(Vec::new())
    }

    fn put(&mut self, array: usize, chunk: Vec<u8>) -> Result<()> {
        if let Some((_, Values::Numbers(all))) = &mut self[array].array {
            all.extend_from_bytes(&chunk);
        }
        Ok(())
    }

    /// Takes off the padding of the last chunk.
    fn end(&mut self, array: usize) -> Result<()> {
        if let Some((shape, values)) = &mut self[array].array {
            *values = values.slice(0..shape.iter().product());
        }
        Ok(())
    }
}
