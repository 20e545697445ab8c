//! The type that counts are stored in: the narrowest unsigned one that holds them all, else the source's.

use std::sync::atomic::{AtomicBool, Ordering};

use cytearc_codecs::simd::chosen;
use cytearc_layout::DataType;
use fearless_simd::dispatch;

use super::source::{RowSource, Slabs};
use crate::parallel::Workers;
use crate::{Context, Element, Numbers, Result, SparseRows, with_element};

/// Converts `values` to `data_type` in `out`, and returns whether every one was finite and kept its value.
pub(super) fn convert(values: &Numbers, data_type: DataType, out: &mut Numbers) -> bool {
    out.reuse(data_type, values.len());
    with_element!(values.data_type(), S => {
        let values = values.as_slice::<S>();
        match data_type {
            DataType::U8 => narrow::<S, u8>(values, out.as_mut_slice()),
            DataType::U16 => narrow::<S, u16>(values, out.as_mut_slice()),
            DataType::U32 => narrow::<S, u32>(values, out.as_mut_slice()),
            // Only sums of repeated entries are ever rounded here.
            DataType::F16 => each(values, out.as_mut_slice(), |value| Some(half::f16::from_f64(value.to_f64())).filter(|x| x.is_finite())),
            DataType::F32 => each(values, out.as_mut_slice(), |value| Some(value.to_f64() as f32).filter(|x| x.is_finite())),
            DataType::F64 => each(values, out.as_mut_slice(), |value| Some(value.to_f64()).filter(|x| x.is_finite())),
            _ => with_element!(data_type, T => each(values, out.as_mut_slice::<T>(), whole)),
        }
    })
}

/// Converts `values` to an unsigned type of up to 32 bits, and returns whether every one kept its value.
pub fn narrow<S: Element, T: Element>(values: &[S], out: &mut [T]) -> bool {
    // Adding 2^52 leaves a whole number in the low bits, which vectorises where a checked cast does not.
    const SHIFT: f64 = (1u64 << 52) as f64;
    dispatch!(chosen().1, _simd => {
        let mut exact = true;
        for (value, out) in values.iter().zip(out) {
            *out = T::from_pattern((value.to_f64() + SHIFT).to_bits());
            exact &= out.to_f64() == value.to_f64();
        }
        exact
    })
}

fn whole<S: Element, T: Element>(value: S) -> Option<T> {
    let converted = T::from_pattern(value.to_i128() as u64);
    (converted.to_i128() == value.to_i128() && value.to_f64().fract() == 0.0).then_some(converted)
}

fn each<S: Element, T: Element>(values: &[S], out: &mut [T], convert: impl Fn(S) -> Option<T>) -> bool {
    values.iter().zip(out).all(|(&value, out)| convert(value).map(|value| *out = value).is_some())
}

/// The type to try next, after `values` of a `source` type did not fit `tried`. `None` if no type will do.
pub(super) fn widen(tried: DataType, values: &Numbers, source: DataType) -> Option<DataType> {
    let largest = with_element!(values.data_type(), S => {
        values.as_slice::<S>().iter().try_fold(0, |largest, &value| Some(whole::<S, u64>(value)?.max(largest)))
    });
    match largest {
        _ if tried.is_signed() && tried != DataType::I64 => Some(DataType::I64),
        _ if !tried.is_unsigned() => None,
        Some(largest) => Some(DataType::unsigned_for(largest)),
        None if source == DataType::F16 => Some(DataType::F32),
        None => Some(source),
    }
}

/// A first guess at the stored type, which is never too wide.
///
/// Reading stops at the first value above 255, so it is usually over at once. The rare matrix that turns
/// out to need more is written again, which costs less on the whole than reading every matrix twice.
pub(super) fn guess(source: &dyn RowSource, context: &Context) -> Result<DataType> {
    if matches!(source.data_type(), DataType::U8 | DataType::Bool) {
        return Ok(DataType::U8);
    }
    let slabs = Slabs::new(source, 0, context)?;
    context.progress.begin("finding the largest count", source.shape()[0] as u64);
    // A cluster writes the matrix again sooner than this process reads all of it.
    let most = if context.cluster.is_some() && source.address().is_some() { 8 } else { usize::MAX };
    let (found, mut guess) = (AtomicBool::new(false), None);
    Workers::new(slabs.workers).map(
        slabs.rows.into_iter().take(most).take_while(|_| !found.load(Ordering::Relaxed)),
        |(slab, bytes): &mut (SparseRows, Numbers), rows| {
            context.progress.advance(rows.len() as u64);
            source.read_values(rows, slab)?;
            let fits = convert(&slab.values, DataType::U8, bytes);
            found.fetch_or(!fits, Ordering::Relaxed);
            Ok(if fits { None } else { widen(DataType::U8, &slab.values, source.data_type()) })
        },
        |needed| {
            guess = guess.or(needed);
            Ok(())
        },
    )?;
    Ok(guess.unwrap_or(DataType::U8))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored<T: Element>(values: &[T]) -> Option<(DataType, Vec<f64>)> {
        let (values, mut out, mut data_type) = (Numbers::from_slice(values), Numbers::default(), DataType::U8);
        while !convert(&values, data_type, &mut out) {
            data_type = widen(data_type, &values, T::DATA_TYPE)?;
        }
        Some((data_type, out.to_f64()))
    }

    #[test]
    fn no_value_changes() {
        assert_eq!(stored(&[1.0f32, 255.0]), Some((DataType::U8, vec![1.0, 255.0])));
        assert_eq!(stored(&[256i64]), Some((DataType::U16, vec![256.0])));
        assert_eq!(stored(&[65_536.0f64]), Some((DataType::U32, vec![65_536.0])));
        assert_eq!(stored(&[1i64 << 52]), Some((DataType::U64, vec![2f64.powi(52)])));
        assert_eq!(stored(&[3i16, -1]), Some((DataType::I16, vec![3.0, -1.0])));
        assert_eq!(stored(&[half::f16::from_f32(0.5)]), Some((DataType::F32, vec![0.5])));
        assert_eq!(stored(&[1e30f64]), Some((DataType::F64, vec![1e30])));
        assert_eq!((stored(&[f32::NAN]), stored(&[f64::INFINITY])), (None, None));
    }
}
