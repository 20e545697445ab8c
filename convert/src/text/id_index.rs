use std::hash::{DefaultHasher, Hasher};

use cytearc_storage::table::{ColumnSource, bands};
use cytearc_storage::{Context, Result};

/// From ids to their rows, in 16 bytes a row: 96 bits of each id's hash, too many to collide, then its row.
pub(crate) struct IdIndex(Vec<u128>);

fn key(id: &str) -> u128 {
    let mut hasher = DefaultHasher::new();
    hasher.write(id.as_bytes());
    let high = hasher.finish();
    hasher.write_u8(0xFF);
    u128::from(high) << 64 | u128::from(hasher.finish() >> 32) << 32
}

impl IdIndex {
    pub fn new(ids: &ColumnSource, context: &Context) -> Result<Self> {
        context.resources.admit(16 * ids.rows() as u64, || format!("indexing {} ids", ids.rows()))?;
        let mut keys = Vec::with_capacity(ids.rows());
        for rows in bands(ids.rows()) {
            let text = ids.read(rows.clone())?.values.into_text();
            keys.extend(rows.zip(&text).map(|(row, id)| key(id) | row as u128));
        }
        keys.sort_unstable();
        Ok(Self(keys))
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        16 * self.0.len() as u64
    }

    /// The rows that have this id, ascending.
    pub fn rows(&self, id: &str) -> impl Iterator<Item = u32> + '_ {
        let key = key(id);
        let from = self.0.partition_point(|&entry| entry < key);
        self.0[from..].iter().take_while(move |&&entry| entry >> 32 == key >> 32).map(|&entry| entry as u32)
    }

    /// The first row whose id an earlier one has.
    pub fn first_repeat(&self) -> Option<usize> {
        self.0.windows(2).filter(|pair| pair[0] >> 32 == pair[1] >> 32).map(|pair| pair[1] as u32 as usize).min()
    }
}
