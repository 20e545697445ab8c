//! Numbers and text whose type is known only at run time.

use std::fmt::{self, Debug, Display};
use std::ops::Range;

use cytearc_codecs::Aligned;
use cytearc_layout::DataType;
pub use half::f16;

/// A Rust type that stands for a [`DataType`].
pub trait Element: bytemuck::Pod + PartialOrd + Default + Display + Debug + Send + Sync {
    /// The type that it stands for.
    const DATA_TYPE: DataType;
    /// Its value, rounded if it is a very large integer.
    fn to_f64(self) -> f64;
    /// Its value, truncated if it is not whole.
    fn to_i128(self) -> i128;
    /// Its bit pattern, zero-extended.
    fn to_pattern(self) -> u64;
    /// The element whose bit pattern is the low bytes of `pattern`.
    #[inline(always)]
    fn from_pattern(pattern: u64) -> Self {
        bytemuck::pod_read_unaligned(&pattern.to_le_bytes()[..size_of::<Self>()])
    }
}

macro_rules! elements {
    ($($rust:ty: $data_type:ident, $unsigned:ty, $number:expr;)*) => {$(
        #[allow(clippy::unnecessary_cast)]
        impl Element for $rust {
            const DATA_TYPE: DataType = DataType::$data_type;
            #[inline(always)]
            fn to_f64(self) -> f64 {
                $number(self) as f64
            }
            #[inline(always)]
            fn to_i128(self) -> i128 {
                $number(self) as i128
            }
            #[inline(always)]
            fn to_pattern(self) -> u64 {
                bytemuck::cast::<_, $unsigned>(self) as u64
            }
        }
    )*};
}

elements! {
    u8: U8, u8, u8::from;
    u16: U16, u16, u16::from;
    u32: U32, u32, u32::from;
    u64: U64, u64, u64::from;
    i8: I8, u8, i8::from;
    i16: I16, u16, i16::from;
    i32: I32, u32, i32::from;
    i64: I64, u64, i64::from;
    f16: F16, u16, f32::from;
    f32: F32, u32, f32::from;
    f64: F64, u64, f64::from;
}

/// Evaluates an expression with a name bound to the [`Element`] type of a [`DataType`]. Booleans are `u8`.
#[macro_export]
macro_rules! with_element {
    ($data_type:expr, $name:ident => $body:expr) => {
        $crate::with_element!(@each $data_type, $name, $body, Bool: u8, U8: u8, U16: u16, U32: u32, U64: u64,
            I8: i8, I16: i16, I32: i32, I64: i64, F16: $crate::values::f16, F32: f32, F64: f64)
    };
    (@each $data_type:expr, $name:ident, $body:expr, $($variant:ident: $rust:ty),*) => {
        match $data_type {$(
            $crate::DataType::$variant => {
                type $name = $rust;
                $body
            }
        )*}
    };
}

/// A vector of numbers of one type.
#[derive(Default)]
pub struct Numbers {
    data_type: DataType,
    len: usize,
    /// On a cache line, not a page: a wide table has a million of these, of one number each.
    buffer: Aligned<64>,
}

impl Numbers {
    /// `len` zeros.
    pub fn zeros(data_type: DataType, len: usize) -> Self {
        let mut numbers = Self::default();
        numbers.reuse(data_type, len);
        numbers
    }

    /// A copy of `values`.
    pub fn from_slice<T: Element>(values: &[T]) -> Self {
        Self::from_bytes(T::DATA_TYPE, bytemuck::cast_slice(values))
    }

    /// A copy of `values`, as booleans.
    pub fn from_bools(values: &[bool]) -> Self {
        Self::from_bytes(DataType::Bool, bytemuck::cast_slice(values))
    }

    /// A copy of little-endian elements.
    pub fn from_bytes(data_type: DataType, bytes: &[u8]) -> Self {
        let mut numbers = Self { data_type, ..Self::default() };
        numbers.extend_from_bytes(bytes);
        numbers
    }

    /// Changes the type and the length, keeping the memory, and returns the bytes to fill.
    pub fn reuse(&mut self, data_type: DataType, len: usize) -> &mut [u8] {
        (self.data_type, self.len) = (data_type, len);
        self.buffer.scratch(len * data_type.size())
    }

    /// Appends little-endian elements of its own type.
    pub fn extend_from_bytes(&mut self, bytes: &[u8]) {
        self.buffer.resize(self.len * self.data_type.size());
        self.buffer.extend_from_slice(bytes);
        self.len += bytes.len() / self.data_type.size();
    }

    /// The type of its elements.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its elements as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len * self.data_type.size()]
    }

    /// Its elements as little-endian bytes, for writing.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.reuse(self.data_type, self.len)
    }

    /// Its elements. Panics unless `T` is their type.
    pub fn as_slice<T: Element>(&self) -> &[T] {
        self.expect::<T>();
        if self.is_empty() { &[] } else { bytemuck::cast_slice(self.bytes()) }
    }

    /// Its elements, for writing. Panics unless `T` is their type.
    pub fn as_mut_slice<T: Element>(&mut self) -> &mut [T] {
        self.expect::<T>();
        if self.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(self.reuse(self.data_type, self.len)) }
    }

    fn expect<T: Element>(&self) {
        let own = if self.data_type == DataType::Bool { DataType::U8 } else { self.data_type };
        assert_eq!(own, T::DATA_TYPE, "the numbers are of another type");
    }

    /// Its values in a type that holds them all.
    pub fn cast(self, data_type: DataType) -> Self {
        match data_type {
            _ if data_type == self.data_type => self,
            DataType::F16 => Self::from_slice(&self.to_f64().into_iter().map(f16::from_f64).collect::<Vec<_>>()),
            DataType::F32 => Self::from_slice(&self.to_f64().into_iter().map(|own| own as f32).collect::<Vec<_>>()),
            DataType::F64 => Self::from_slice(&self.to_f64()),
            _ => with_element!(data_type, T => {
                Self::from_slice(&self.to_i64().into_iter().map(|own| T::from_pattern(own as u64)).collect::<Vec<_>>())
            }),
        }
    }

    /// Its values as `f64`.
    pub fn to_f64(&self) -> Vec<f64> {
        with_element!(self.data_type, T => self.as_slice::<T>().iter().map(|value| value.to_f64()).collect())
    }

    /// Its values as `i64`, which is exact for every integer type but the upper half of `u64`.
    pub fn to_i64(&self) -> Vec<i64> {
        with_element!(self.data_type, T => self.as_slice::<T>().iter().map(|value| value.to_i128() as i64).collect())
    }
}

impl Clone for Numbers {
    fn clone(&self) -> Self {
        Self::from_bytes(self.data_type, self.bytes())
    }
}

impl PartialEq for Numbers {
    /// Compares types and bit patterns, so a NaN equals itself.
    fn eq(&self, other: &Self) -> bool {
        self.data_type == other.data_type && self.bytes() == other.bytes()
    }
}

impl Debug for Numbers {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        with_element!(self.data_type, T => write!(formatter, "{} {:?}", self.data_type, self.as_slice::<T>()))
    }
}

/// The elements of an array or a table column, in C order.
#[derive(Debug, Clone, PartialEq)]
pub enum Values {
    /// Numbers or booleans.
    Numbers(Numbers),
    /// Text.
    Text(Vec<String>),
}

impl Values {
    /// The number of elements.
    pub fn len(&self) -> usize {
        match self {
            Self::Numbers(numbers) => numbers.len(),
            Self::Text(text) => text.len(),
        }
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The type of the numbers, or `None` for text.
    pub fn data_type(&self) -> Option<DataType> {
        match self {
            Self::Numbers(numbers) => Some(numbers.data_type()),
            Self::Text(_) => None,
        }
    }

    /// `len` zeros of the given type, or empty strings.
    pub fn blank(data_type: Option<DataType>, len: usize) -> Self {
        match data_type {
            Some(data_type) => Self::Numbers(Numbers::zeros(data_type, len)),
            None => Self::Text(vec![String::new(); len]),
        }
    }

    /// Overwrites the elements from `to` on with the elements `from` of `source`, which has the same type.
    pub fn copy_from(&mut self, source: &Self, from: Range<usize>, to: usize) {
        match (self, source) {
            (Self::Text(text), Self::Text(source)) => text[to..][..from.len()].clone_from_slice(&source[from]),
            (Self::Numbers(numbers), Self::Numbers(source)) if numbers.data_type == source.data_type => {
                let size = source.data_type.size();
                numbers.buffer[to * size..][..from.len() * size]
                    .copy_from_slice(&source.bytes()[from.start * size..from.end * size]);
            }
            _ => panic!("values are copied only within one type"),
        }
    }

    /// A copy of the elements in `range`.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let mut part = Self::blank(self.data_type(), range.len());
        part.copy_from(self, range, 0);
        part
    }

    /// The elements at `indices`, with zero or an empty string for each `None`.
    pub fn take(&self, indices: impl ExactSizeIterator<Item = Option<usize>>) -> Self {
        let mut taken = Self::blank(self.data_type(), indices.len());
        for (to, from) in indices.enumerate() {
            if let Some(from) = from {
                taken.copy_from(self, from..from + 1, to);
            }
        }
        taken
    }

    /// The elements as text. Numbers are written out.
    pub fn into_text(self) -> Vec<String> {
        match self {
            Self::Text(text) => text,
            Self::Numbers(numbers) => {
                with_element!(numbers.data_type, T => numbers.as_slice::<T>().iter().map(T::to_string).collect())
            }
        }
    }
}

impl<T: Element> From<Vec<T>> for Values {
    fn from(values: Vec<T>) -> Self {
        Self::Numbers(Numbers::from_slice(&values))
    }
}
