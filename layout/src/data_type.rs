use std::fmt;

use serde::{Deserialize, Serialize};

/// The type of a number in an array. Elements are little-endian, and a boolean is one byte.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum DataType {
    Bool,
    #[default]
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    F32,
    F64,
}

/// Each type with its Zarr v3 name and its NumPy code, in the order of the enum.
const SPELLINGS: [(DataType, &str, &str); 12] = [
    (DataType::Bool, "bool", "|b1"),
    (DataType::U8, "uint8", "|u1"),
    (DataType::U16, "uint16", "<u2"),
    (DataType::U32, "uint32", "<u4"),
    (DataType::U64, "uint64", "<u8"),
    (DataType::I8, "int8", "|i1"),
    (DataType::I16, "int16", "<i2"),
    (DataType::I32, "int32", "<i4"),
    (DataType::I64, "int64", "<i8"),
    (DataType::F16, "float16", "<f2"),
    (DataType::F32, "float32", "<f4"),
    (DataType::F64, "float64", "<f8"),
];

impl DataType {
    /// The type with this Zarr v3 name.
    pub fn from_name(name: &str) -> Option<Self> {
        SPELLINGS.iter().find(|spelling| spelling.1 == name).map(|spelling| spelling.0)
    }

    /// The narrowest unsigned type that holds `largest`.
    pub fn unsigned_for(largest: u64) -> Self {
        match largest {
            0..=0xFF => Self::U8,
            0x100..=0xFFFF => Self::U16,
            0x1_0000..=0xFFFF_FFFF => Self::U32,
            _ => Self::U64,
        }
    }

    /// Its Zarr v3 name, such as `uint16`.
    pub fn name(self) -> &'static str {
        SPELLINGS[self as usize].1
    }

    /// Its NumPy type code, such as `<u2`.
    pub fn code(self) -> &'static str {
        SPELLINGS[self as usize].2
    }

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether it is an unsigned integer.
    #[inline]
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether it is a signed integer.
    #[inline]
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether it is a floating-point number.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
