//! Counts read into memory in the type that a caller wants.

use super::{Assay, RowSource, Selection, Slabs};
use crate::parallel::Workers;
use crate::{Context, DataType, Element, Error, Numbers, Result, SparseRows, with_element};

/// Fewer cells than this are not worth planning a pass for.
const FEW_CELLS: usize = 256;

impl Assay {
    /// Like [`read`](Self::read), with values of `data_type`, which must hold each exactly.
    ///
    /// Whole cells in their stored order are streamed straight into place, which takes no memory beside the result.
    pub fn read_as(
        &self,
        cells: Selection,
        features: Selection,
        data_type: DataType,
        context: &Context,
    ) -> Result<SparseRows> {
        let is_in_order =
            |list: &[usize]| list.is_sorted_by(|one, next| one < next) && list.last() < Some(&self.shape()[0]);
        let listed = match (&cells, &features) {
            (Selection::All, Selection::All) => None,
            (Selection::List(list), Selection::All) if list.len() >= FEW_CELLS && is_in_order(list) => {
                Some(list.iter().map(|&cell| cell as u32).collect::<Vec<_>>())
            }
            _ => {
                let rows = self.read(cells, features, context)?;
                let mut values = Numbers::zeros(data_type, rows.values.len());
                convert(&rows.values, data_type, values.bytes_mut(), || self.group.place())?;
                return Ok(SparseRows { values, ..rows });
            }
        };
        load(&self.rows_of(listed.as_deref(), None, context)?, data_type, context)
    }
}

/// All of a source whose entries are counted exactly.
fn load(source: &dyn RowSource, data_type: DataType, context: &Context) -> Result<SparseRows> {
    let indptr: Vec<usize> = (0..=source.shape()[0]).map(|row| source.entries_before(row) as usize).collect();
    let (entries, slabs) = (indptr[indptr.len() - 1], Slabs::new(source, 0, context)?);
    let (mut columns, mut values) = (vec![0; entries], Numbers::zeros(data_type, entries));
    let mut rest = (&mut columns[..], values.bytes_mut());
    let parts = slabs.rows.into_iter().map(|rows| {
        let len = indptr[rows.end] - indptr[rows.start];
        (rows, rest.0.split_off_mut(..len).zip(rest.1.split_off_mut(..len * data_type.size())))
    });
    context.progress.begin(&format!("reading {}", source.place()), source.shape()[0] as u64);
    Workers::new(slabs.workers).map(
        parts,
        |slab: &mut SparseRows, (rows, part)| {
            source.read_rows(rows.clone(), slab)?;
            let starts = indptr[rows.start..=rows.end].iter().map(|start| start - indptr[rows.start]);
            let Some((columns, values)) = part.filter(|_| starts.eq(slab.indptr.iter().copied())) else {
                return Err(Error::damaged(source.place(), "it does not have the entries that its summaries count"));
            };
            slab.canonicalise().expect("a stored matrix repeats no entry");
            columns.copy_from_slice(&slab.columns);
            context.progress.advance(rows.len() as u64);
            convert(&slab.values, data_type, values, || source.place())
        },
        |()| Ok(()),
    )?;
    Ok(SparseRows { indptr, columns, values })
}

fn convert(from: &Numbers, to: DataType, out: &mut [u8], place: impl Fn() -> String) -> Result<()> {
    if from.data_type() == to {
        out.copy_from_slice(from.bytes());
        return Ok(());
    }
    let exact = from.is_empty()
        || with_element!(from.data_type(), F => match to {
            DataType::F32 => cast(from.as_slice::<F>(), out, |value| value as f32),
            DataType::F64 => cast(from.as_slice::<F>(), out, |value| value),
            DataType::I32 => cast(from.as_slice::<F>(), out, |value| value as i32),
            DataType::I64 => cast(from.as_slice::<F>(), out, |value| value as i64),
            _ => return Err(Error::invalid(place(), "ask for its own type, float32, float64, int32 or int64")),
        });
    if exact {
        Ok(())
    } else {
        Err(Error::invalid(place(), format!("{to} cannot hold its values: ask for a wider type")))
    }
}

/// Returns whether every value stayed the same.
fn cast<F: Element, T: Element>(from: &[F], out: &mut [u8], cast: impl Fn(f64) -> T) -> bool {
    from.iter().zip(bytemuck::cast_slice_mut(out)).fold(true, |exact, (value, out): (_, &mut T)| {
        *out = cast(value.to_f64());
        exact & (out.to_f64() == value.to_f64())
    })
}
