//! A cell's entries on their way through the sorter: a type, the values in it, then their columns.
//!
//! Each cell has its own narrowest type, so the collection's can be chosen once all have been read.

use std::ops::Range;

use cytearc_codecs::simd::chosen;
use cytearc_storage::counts::narrow;
use cytearc_storage::{DataType, Element, Numbers, with_element};
use fearless_simd::dispatch;

use DataType::*;

/// The types of records, by their first byte. The first eight are those of a collection, in order of preference.
const TYPES: [DataType; 12] = [U8, U16, U32, I32, F32, I64, U64, F64, I8, I16, F16, Bool];

/// What is known of some values, which is enough to say whether a type holds them all.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Extent {
    least: f64,
    most: f64,
    pub has_fractions: bool,
    passes_single: bool,
    passes_double: bool,
}

impl Extent {
    pub fn merge(&mut self, other: Self) {
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
        self.has_fractions |= other.has_fractions;
        self.passes_single |= other.passes_single;
        self.passes_double |= other.passes_double;
    }

    fn add<T: Element>(&mut self, values: &[T]) {
        if T::DATA_TYPE == F32 && self.has_fractions {
            return;
        }
        for value in values {
            let number = value.to_f64();
            (self.least, self.most) = (self.least.min(number), self.most.max(number));
            self.has_fractions = self.has_fractions || T::DATA_TYPE.is_float() && number.fract() != 0.0;
            self.passes_double |= matches!(T::DATA_TYPE, I64 | U64) && number as i128 != value.to_i128();
            self.passes_single |= f64::from(number as f32) != number && !number.is_nan();
        }
    }

    /// Whether there are values, and all are whole.
    pub fn is_whole(&self) -> bool {
        !self.has_fractions && self.least < self.most
    }

    pub fn fits(&self, data_type: DataType) -> bool {
        let values = 2f64.powi(8 * data_type.size() as i32);
        match data_type {
            // annbatch cannot load these.
            Bool | F16 => false,
            F32 => !self.passes_single && !self.passes_double,
            F64 => !self.passes_double,
            _ if self.has_fractions => false,
            _ if data_type.is_signed() => -values / 2.0 <= self.least && self.most < values / 2.0,
            _ => 0.0 <= self.least && self.most < values,
        }
    }

    /// The narrowest type that holds the values, if any does.
    pub fn narrowest(&self) -> Option<DataType> {
        TYPES[..8].iter().copied().find(|&data_type| self.fits(data_type))
    }
}

/// Makes records, reusing its buffers.
#[derive(Default)]
pub(super) struct Packer {
    tag: [u8; 1],
    values: Numbers,
    columns: Numbers,
}

impl Packer {
    /// The parts of the record of a cell's entries, whose columns fit `index_type`. `extent` takes in its values.
    pub fn pack<T: Element>(
        &mut self,
        values: &[T],
        columns: &[u32],
        index_type: DataType,
        extent: &mut Extent,
    ) -> [&[u8]; 3] {
        match self.narrowed::<T, u8>(values).or_else(|| self.narrowed::<T, u16>(values)) {
            Some(most) => extent.most = extent.most.max(most),
            None => {
                self.values.reuse(T::DATA_TYPE, values.len()).copy_from_slice(bytemuck::cast_slice(values));
                extent.add(values);
            }
        }
        self.tag = [TYPES.iter().position(|&own| own == self.values.data_type()).unwrap_or_default() as u8];
        self.columns.reuse(index_type, columns.len());
        match index_type {
            U8 => truncate::<u8>(columns, self.columns.as_mut_slice()),
            U16 => truncate::<u16>(columns, self.columns.as_mut_slice()),
            _ => self.columns.as_mut_slice().copy_from_slice(columns),
        }
        [&self.tag, self.values.bytes(), self.columns.bytes()]
    }

    /// The largest of `values`, if they can be held as `N`.
    fn narrowed<T: Element, N: Element + Ord>(&mut self, values: &[T]) -> Option<f64> {
        self.values.reuse(N::DATA_TYPE, values.len());
        let out = self.values.as_mut_slice::<N>();
        narrow(values, out)
            .then(|| dispatch!(chosen().1, _simd => out.iter().copied().fold(N::default(), Ord::max)).to_f64())
    }
}

fn truncate<N: Element>(columns: &[u32], out: &mut [N]) {
    dispatch!(chosen().1, _simd => {
        out.iter_mut().zip(columns).for_each(|(out, &column)| *out = N::from_pattern(column.into()));
    });
}

/// A record, read in place. An empty one is a cell without entries.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    data_type: DataType,
    index_size: usize,
    values: &'a [u8],
    columns: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn new(bytes: &'a [u8], index_type: DataType) -> Self {
        let (data_type, bytes) = bytes.split_first().map_or((U8, bytes), |(&tag, rest)| (TYPES[tag as usize], rest));
        let (values, columns) = bytes.split_at(bytes.len() / (data_type.size() + index_type.size()) * data_type.size());
        Self { data_type, index_size: index_type.size(), values, columns }
    }

    pub fn len(&self) -> usize {
        self.values.len() / self.data_type.size()
    }

    /// The bytes of the columns of some entries.
    pub fn columns(&self, entries: Range<usize>) -> &'a [u8] {
        &self.columns[entries.start * self.index_size..entries.end * self.index_size]
    }

    /// Fills `out` with the values from `first` on as `data_type`, which holds them.
    pub fn copy_values(&self, first: usize, data_type: DataType, out: &mut [u8]) {
        let size = self.data_type.size();
        let values = &self.values[first * size..][..out.len() / data_type.size() * size];
        match (self.data_type, data_type) {
            (own, _) if own == data_type => out.copy_from_slice(values),
            (U8, U16) => widen::<u8, u16>(values, out),
            (U8, U32) => widen::<u8, u32>(values, out),
            (U8, F32) => widen::<u8, f32>(values, out),
            (U16, U32) => widen::<u16, u32>(values, out),
            (U16, F32) => widen::<u16, f32>(values, out),
            (own, _) => out.copy_from_slice(Numbers::from_bytes(own, values).cast(data_type).bytes()),
        }
    }

    /// Sets its entries in `row`, which is a dense row of zeros of `data_type`.
    pub fn scatter(&self, data_type: DataType, spare: &mut Numbers, row: &mut [u8]) {
        self.copy_values(0, data_type, spare.reuse(data_type, self.len()));
        with_element!(data_type, T => {
            for (column, value) in self.columns.chunks_exact(self.index_size).zip(spare.as_slice::<T>()) {
                let column = column.iter().rev().fold(0, |column, &byte| column << 8 | usize::from(byte));
                row[column * size_of::<T>()..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(value));
            }
        });
    }
}

fn widen<N: Element, W: Element + From<N>>(values: &[u8], out: &mut [u8]) {
    dispatch!(chosen().1, _simd => {
        for (value, out) in values.chunks_exact(size_of::<N>()).zip(out.chunks_exact_mut(size_of::<W>())) {
            out.copy_from_slice(bytemuck::bytes_of(&W::from(bytemuck::pod_read_unaligned::<N>(value))));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The type that is chosen for cells of two kinds, after checking that it changes no value.
    fn chosen_for<A: Element, B: Element>(one: &[A], other: &[B]) -> Option<DataType> {
        let (mut packer, mut extent, columns) = (Packer::default(), Extent::default(), [1, 300, 70_000]);
        let first = packer.pack(one, &columns[..one.len()], U32, &mut extent).concat();
        let second = packer.pack(other, &columns[..other.len()], U32, &mut extent).concat();
        let data_type = extent.narrowest()?;
        for (bytes, given) in [(first, Numbers::from_slice(one)), (second, Numbers::from_slice(other))] {
            let (record, mut found) = (Record::new(&bytes, U32), Numbers::default());
            record.copy_values(0, data_type, found.reuse(data_type, record.len()));
            assert_eq!(
                format!("{:?}", (found.to_f64(), found.to_i64())),
                format!("{:?}", (given.to_f64(), given.to_i64()))
            );
            assert_eq!(record.columns(0..record.len()), bytemuck::cast_slice::<u32, u8>(&columns[..given.len()]));
        }
        Some(data_type)
    }

    #[test]
    fn the_narrowest_exact_type_is_chosen() {
        assert_eq!(chosen_for(&[1f32, 255.0], &[3i64]), Some(U8));
        assert_eq!(chosen_for(&[1f32, 256.0], &[3u8]), Some(U16));
        assert_eq!(chosen_for(&[65_536f64], &[300u16, 1]), Some(U32));
        assert_eq!(chosen_for(&[-1i8], &[70_000f32]), Some(I32));
        assert_eq!(chosen_for(&[0.5f64], &[1u32 << 24]), Some(F32));
        assert_eq!(chosen_for(&[0.5f32], &[(1u32 << 24) + 1]), Some(F64));
        assert_eq!(chosen_for(&[f32::NAN, f32::INFINITY], &[2u8]), Some(F32));
        assert_eq!(chosen_for(&[0.1f64], &[0.1f32]), Some(F64));
        assert_eq!(chosen_for(&[(1i64 << 53) + 1], &[-1f32]), Some(I64));
        assert_eq!(chosen_for(&[(1i64 << 53) + 1], &[0.5f32]), None);
    }
}
