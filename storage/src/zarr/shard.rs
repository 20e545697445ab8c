//! The index of a shard: an offset and a length for each chunk, as little-endian `u64`.

use std::ops::Range;

use cytearc_codecs::checked_payload;

/// Both numbers of a slot that holds no chunk.
const ABSENT: u64 = u64::MAX;

/// Where a shard keeps its index, and whether a crc32c follows it.
#[derive(Debug, Clone, Copy)]
pub(super) struct IndexFormat {
    pub at_start: bool,
    pub checksum: bool,
}

impl IndexFormat {
    pub fn size(self, slots: usize) -> u64 {
        16 * slots as u64 + if self.checksum { 4 } else { 0 }
    }

    /// The bytes of the index in a shard of `len` bytes.
    pub fn range(self, slots: usize, len: u64) -> Result<Range<u64>, String> {
        let size = self.size(slots);
        let body = len.checked_sub(size).ok_or(format!("it has {len} bytes, fewer than its index of {size}"))?;
        Ok(if self.at_start { 0..size } else { body..len })
    }

    pub fn parse(self, bytes: &[u8], len: u64) -> Result<ShardIndex, String> {
        let checked = if self.checksum { checked_payload(bytes) } else { Ok(bytes) };
        let numbers = checked.map_err(|error| format!("in its index, {error}"))?.as_chunks::<8>().0;
        let slots: Vec<[u64; 2]> = numbers.as_chunks().0.iter().map(|pair| pair.map(u64::from_le_bytes)).collect();
        let outside = |&[offset, size]: &[u64; 2]| [offset, size] != [ABSENT; 2] && offset.saturating_add(size) > len;
        match slots.iter().position(outside) {
            Some(slot) => Err(format!("its index puts chunk {slot} past its end")),
            None => Ok(ShardIndex { slots }),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct ShardIndex {
    slots: Vec<[u64; 2]>,
}

impl ShardIndex {
    pub fn empty(slots: usize) -> Self {
        Self { slots: vec![[ABSENT; 2]; slots] }
    }

    pub fn get(&self, slot: usize) -> Option<Range<u64>> {
        let [offset, size] = self.slots[slot];
        (offset != ABSENT).then(|| offset..offset + size)
    }

    pub fn set(&mut self, slot: usize, offset: u64, size: u64) {
        self.slots[slot] = [offset, size];
    }

    /// Its bytes, with a checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        let bytes: &[u8] = bytemuck::cast_slice(&self.slots);
        [bytes, &crc32c::crc32c(bytes).to_le_bytes()].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: IndexFormat = IndexFormat { at_start: false, checksum: false };
    const TWO_SLOTS: [u8; 32] = [
        0x04, 0, 0, 0, 0, 0, 0, 0, 0x0a, 0, 0, 0, 0, 0, 0, 0, // ten bytes at offset 4
        0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, // absent
    ];

    #[test]
    fn reads_and_writes_slots() {
        let index = PLAIN.parse(&TWO_SLOTS, 46).unwrap();
        assert_eq!((index.get(0), index.get(1), PLAIN.range(2, 46)), (Some(4..14), None, Ok(14..46)));
        assert_eq!(IndexFormat { checksum: true, ..PLAIN }.parse(&index.to_bytes(), 50), Ok(index));
    }

    #[test]
    fn refuses_a_short_shard() {
        assert!(PLAIN.range(2, 31).is_err());
        assert_eq!(PLAIN.parse(&TWO_SLOTS, 13).unwrap_err(), "its index puts chunk 0 past its end");
        assert!(IndexFormat { checksum: true, ..PLAIN }.parse(&TWO_SLOTS, 46).is_err());
    }
}
