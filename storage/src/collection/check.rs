//! Whether the arrays of a collection suit each other.

use std::collections::HashSet;

use cytearc_codecs::Decoder;

use super::{Collection, Counts, Frame};
use crate::table::bands;
use crate::verify::each_chunk;
use crate::zarr::{Array, Chunk, ChunkStream};
use crate::{Context, Element, Error, Result, Values, with_element};

impl Collection {
    /// Checks its features, tables and sparse matrices, and returns the paths of the arrays that it read whole.
    pub(crate) fn check(&self, context: &Context) -> Result<HashSet<String>> {
        self.features()?;
        let mut read = HashSet::new();
        for dataset in &self.datasets {
            check_codes(&dataset.obs()?, &dataset.group.place())?;
            check_codes(&dataset.var()?, &dataset.group.place())?;
            if let Counts::Sparse { indptr, indices, .. } = &dataset.counts {
                check_starts(indptr, dataset.entries())?;
                check_columns(indices, dataset.shape[1], context)?;
                read.insert(indices.path().to_owned());
            }
        }
        Ok(read)
    }
}

fn check_codes(frame: &Frame, place: &str) -> Result<()> {
    for name in frame.names() {
        let column = frame.column(&name)?;
        let Some(categories) = column.categories else { continue };
        for rows in bands(column.source.rows()) {
            let is_code = |code: &i64| (-1..categories.len() as i64).contains(code);
            if !matches!(column.source.read(rows)?.values, Values::Numbers(codes) if codes.to_i64().iter().all(is_code))
            {
                return Err(Error::damaged(place, format!("'{name}' has a code that is none of its categories")));
            }
        }
    }
    Ok(())
}

fn check_starts(indptr: &Array, entries: usize) -> Result<()> {
    let (mut last, mut ascends) = (0, indptr.read_integers(0..1)? == [0]);
    for rows in bands(indptr.spec().shape[0]) {
        indptr
            .read_integers(rows)?
            .into_iter()
            .for_each(|start| ascends &= std::mem::replace(&mut last, start) <= start);
    }
    if ascends && last == entries as i64 {
        return Ok(());
    }
    Err(Error::damaged(indptr.place(), format!("it does not ascend from 0 to the {entries} entries")))
}

fn check_columns(indices: &Array, features: usize, context: &Context) -> Result<()> {
    let check = |decoder: &mut Decoder, chunk: &Chunk, (): &mut ()| {
        let len = indices.spec().extent(0, chunk.at[0]).len();
        let is_inside = match indices.decode(decoder, chunk)? {
            Values::Numbers(columns) => with_element!(columns.data_type(), T => {
                let is_inside = |column: &T| (0.0..features as f64).contains(&column.to_f64());
                columns.as_slice::<T>()[..len].iter().fold(true, |all, column| all & is_inside(column))
            }),
            Values::Text(_) => false,
        };
        if is_inside {
            Ok(())
        } else {
            Err(indices.damaged(&chunk.at, format!("an entry lies outside the {features} features")))
        }
    };
    each_chunk(indices, 3 * indices.spec().chunk_bytes() as u64 + ChunkStream::MEMORY, context, check, drop)
}
