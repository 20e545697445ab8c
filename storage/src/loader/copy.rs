//! Stored numbers into a batch: checked, converted and written past the cache in one step.

use bytemuck::{Pod, Zeroable, cast_slice_mut, pod_read_unaligned};
use cytearc_codecs::simd::Level;
use fearless_simd::dispatch;

use crate::values::f16;
use crate::{DataType, Element, with_element};

/// A cache line of a batch.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u32; 16]);

#[inline(always)]
fn elements<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).map(pod_read_unaligned)
}

/// Nothing reads a batch before its whole window is written, and an ordinary store would first fetch each line.
#[inline(always)]
#[allow(unsafe_code)]
fn store(to: &mut Line, line: Line) {
    #[cfg(target_arch = "x86_64")]
    for (to, part) in cast_slice_mut(&mut to.0).iter_mut().zip(bytemuck::cast::<_, [_; 4]>(line)) {
        // SAFETY: `to` is an aligned reference, and `publish` is called before any other thread sees it.
        unsafe { std::arch::x86_64::_mm_stream_si128(to, part) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        *to = line;
    }
}

/// Finishes this thread's copies, and must be called before what they wrote is read or handed on.
#[allow(unsafe_code)]
pub(super) fn publish() {
    // SAFETY: every x86-64 processor has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}

#[inline(always)]
fn stream<T: Pod>(from: &[u8], to: &mut [u8], convert: impl Fn(T) -> u32) {
    let (head, lines, tail) = bytemuck::pod_align_to_mut::<u32, Line>(cast_slice_mut(to));
    let (first, rest) = from.split_at(head.len() * size_of::<T>());
    let (middle, last) = rest.split_at(lines.len() * 16 * size_of::<T>());
    for (to, from) in lines.iter_mut().zip(middle.chunks_exact(16 * size_of::<T>())) {
        let mut line = Line::zeroed();
        line.0.iter_mut().zip(elements(from)).for_each(|(to, value)| *to = convert(value));
        store(to, line);
    }
    head.iter_mut().zip(elements(first)).for_each(|(to, value)| *to = convert(value));
    tail.iter_mut().zip(elements(last)).for_each(|(to, value)| *to = convert(value));
}

#[inline(always)]
fn largest<T: Pod + Ord>(bytes: &[u8]) -> T {
    elements(bytes).fold(T::zeroed(), T::max)
}

/// Copies whole numbers as `u32`, and returns whether each is a column of a matrix of `width`.
pub(super) fn columns(level: Level, stored: DataType, from: &[u8], width: usize, to: &mut [u8]) -> bool {
    // A negative number has the pattern of one from the upper half.
    let end = if stored.is_signed() { (width as u64).min(1 << (8 * stored.size() - 1)) } else { width as u64 };
    from.is_empty()
        || end
            > dispatch!(level, _simd => match stored.size() {
                1 => (u64::from(largest::<u8>(from)), stream::<u8>(from, to, u32::from)).0,
                2 => (u64::from(largest::<u16>(from)), stream::<u16>(from, to, u32::from)).0,
                4 => (u64::from(largest::<u32>(from)), stream::<u32>(from, to, |column| column)).0,
                _ => (largest::<u64>(from), stream::<u64>(from, to, |column| column as u32)).0,
            })
}

/// Copies values as the type `wanted`. Floats may be rounded to other floats: the error is any other that would change.
pub(super) fn values(level: Level, stored: DataType, from: &[u8], wanted: DataType, to: &mut [u8]) -> Result<(), f64> {
    const EXACT_IN_F32: u32 = 1 << f32::MANTISSA_DIGITS;
    dispatch!(level, _simd => {
        match (stored, wanted) {
            (DataType::U8, DataType::F32) => stream(from, to, |value: u8| f32::from(value).to_bits()),
            (DataType::U16, DataType::F32) => stream(from, to, |value: u16| f32::from(value).to_bits()),
            (DataType::U32 | DataType::I32, DataType::F32) if largest::<u32>(from) <= EXACT_IN_F32 => {
                stream(from, to, |value: i32| (value as f32).to_bits());
            }
            _ if stored != wanted => return through_f64(stored, from, wanted, to),
            _ if stored.size() >= 4 => stream(from, to, |value: u32| value),
            _ => to.copy_from_slice(from),
        }
        Ok(())
    })
}

#[inline(never)]
fn through_f64(stored: DataType, from: &[u8], wanted: DataType, to: &mut [u8]) -> Result<(), f64> {
    const STEP: usize = 512;
    const EXACT_IN_F64: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let (mut wide, may_round) = ([0.0; STEP], stored.is_float() && wanted.is_float());
    for (from, to) in from.chunks(STEP * stored.size()).zip(to.chunks_mut(STEP * wanted.size())) {
        with_element!(stored, T => wide.iter_mut().zip(elements(from)).for_each(|(to, value)| *to = T::to_f64(value)));
        with_element!(wanted, T => for (to, &value) in cast_slice_mut::<_, T>(to).iter_mut().zip(&wide) {
            *to = T::from_pattern(match T::DATA_TYPE {
                DataType::F16 => f16::from_f64(value).to_pattern(),
                DataType::F32 => (value as f32).to_pattern(),
                DataType::F64 => value.to_bits(),
                _ => value as i64 as u64,
            });
            let kept = match may_round {
                true => Element::to_f64(*to).is_finite() == value.is_finite(),
                false => Element::to_f64(*to) == value && value.abs() < EXACT_IN_F64,
            };
            if !kept {
                return Err(value);
            }
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use bytemuck::cast_slice;
    use cytearc_codecs::simd::levels;

    use super::*;
    use crate::Numbers;

    #[test]
    fn every_level_copies_as_a_plain_loop_does_at_any_alignment() {
        use DataType::*;
        let mut random = fastrand::Rng::with_seed(1);
        for ((_, level), stored) in
            levels().into_iter().flat_map(|level| [U8, U16, I32, U32, I64].map(|to| (level, to)))
        {
            for _ in 0..20 {
                let (numbers, skip): (Vec<u32>, _) =
                    ((0..random.usize(1..90)).map(|_| random.u32(..200)).collect(), random.usize(..16));
                let bytes =
                    numbers.iter().flat_map(|&number| u64::from(number).to_le_bytes().into_iter().take(stored.size()));
                let (from, top): (Vec<u8>, _) =
                    ([0].into_iter().chain(bytes).collect(), *numbers.iter().max().unwrap());
                let mut to = vec![0u32; skip + numbers.len()];
                assert!(!columns(level, stored, &from[1..], top as usize, cast_slice_mut(&mut to[skip..])));
                assert!(columns(level, stored, &from[1..], top as usize + 1, cast_slice_mut(&mut to[skip..])));
                publish();
                assert_eq!(to[skip..], numbers);
                values(level, stored, &from[1..], F32, cast_slice_mut(&mut to[skip..])).unwrap();
                publish();
                assert!(to[skip..].iter().zip(&numbers).all(|(&bits, &number)| f32::from_bits(bits) == number as f32));
            }
        }
    }

    #[test]
    fn a_value_that_would_change_is_an_error() {
        let level = levels()[0].1;
        let copy = |from: Numbers, wanted| {
            let mut to = Numbers::zeros(wanted, from.len());
            values(level, from.data_type(), from.bytes(), wanted, to.bytes_mut()).map(|()| to.to_f64())
        };
        assert_eq!(copy(Numbers::from_slice(&[-3, 1 << 25]), DataType::F32), Ok(vec![-3.0, 33_554_432.0]));
        assert_eq!(copy(Numbers::from_slice(&[1, 16_777_217u32]), DataType::F32), Err(16_777_217.0));
        assert_eq!(copy(Numbers::from_slice(&[2.0, 0.5f32]), DataType::I32), Err(0.5));
        assert_eq!(copy(Numbers::from_slice(&[255, 256u16]), DataType::U8), Err(256.0));
        assert_eq!(copy(Numbers::from_slice(&[0.1f64]), DataType::F32), Ok(vec![f64::from(0.1f32)]));
        assert!(!columns(level, DataType::I16, cast_slice(&[-30_000i16]), 60_000, cast_slice_mut(&mut [0u32])));
    }
}
