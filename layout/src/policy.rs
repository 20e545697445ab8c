use std::fmt;

use serde::{Deserialize, Serialize};

use crate::SettingError;

/// The two sizes, in decoded bytes, from which a count matrix's chunks and shards follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    unit_bytes: u64,
    chunk_bytes: u64,
}

impl Default for Policy {
    /// Small enough that one cell or gene is cheap to read, and large enough for 100 million cells.
    fn default() -> Self {
        Self { unit_bytes: 128_000_000, chunk_bytes: 4_000_000 }
    }
}

impl Policy {
    /// CyteArc's own default.
    pub const CYTEARC: Self = Self { unit_bytes: 1_000_000_000, chunk_bytes: 100_000_000 };
    /// The largest chunk size, which keeps a chunk within what Blosc can hold.
    pub const MAX_CHUNK_BYTES: u64 = 2_000_000_000;

    /// A policy whose shards hold about `unit_bytes` and whose chunks hold about `chunk_bytes`.
    pub fn new(unit_bytes: u64, chunk_bytes: u64) -> Result<Self, SettingError> {
        if !(1..=unit_bytes.min(Self::MAX_CHUNK_BYTES)).contains(&chunk_bytes) {
            return Err(SettingError(format!(
                "a chunk of {chunk_bytes} bytes does not go into a unit of {unit_bytes}: \
                 --chunk-bytes must be at least 1, and at most --unit-bytes and 2G"
            )));
        }
        Ok(Self { unit_bytes, chunk_bytes })
    }

    /// The policy that a user asked for, if either size is given. A chunk is by default the usual share of a unit.
    pub fn given(unit_bytes: Option<u64>, chunk_bytes: Option<u64>) -> Result<Option<Self>, SettingError> {
        let usual = Self::default();
        let unit = unit_bytes.unwrap_or(usual.unit_bytes);
        let chunk =
            chunk_bytes.unwrap_or((unit / (usual.unit_bytes / usual.chunk_bytes)).clamp(1, Self::MAX_CHUNK_BYTES));
        unit_bytes.or(chunk_bytes).map(|_| Self::new(unit, chunk)).transpose()
    }

    /// About the size of a shard.
    pub fn unit_bytes(self) -> u64 {
        self.unit_bytes
    }

    /// About the size of a chunk.
    pub fn chunk_bytes(self) -> u64 {
        self.chunk_bytes
    }

    /// The first of this policy and its halvings that `fits`. It gives up below two rows to a unit.
    pub fn fit(self, row_bytes: u64, mut fits: impl FnMut(Self) -> bool) -> Option<Self> {
        let halve = |policy: &Self| {
            let half = Self { unit_bytes: policy.unit_bytes / 2, chunk_bytes: (policy.chunk_bytes / 2).max(1) };
            (policy.unit_bytes >= 2 * row_bytes.max(1)).then_some(half)
        };
        std::iter::successors(Some(self), halve).find(|&policy| fits(policy))
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "--unit-bytes {} --chunk-bytes {}", self.unit_bytes, self.chunk_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fitting_halves_both_sizes_and_gives_up_at_one_row() {
        let under = |limit| move |policy: Policy| policy.unit_bytes() <= limit;
        assert_eq!(Policy::CYTEARC.fit(60_000, under(300_000_000)), Policy::new(250_000_000, 25_000_000).ok());
        assert_eq!(Policy::CYTEARC.fit(60_000, under(50_000)), None);
        assert!(Policy::new(10, 11).is_err() && Policy::new(10, 0).is_err());
    }
}
