//! One column's entries for a batch of records, in one chunk of samples, and their compressed form.
//!
//! An absent field has an empty entry. Numbers are a byte for their size, four for the values per sample, then
//! the values with VCZ's marks for missing and padding. Text ends each sample's values with a tab.

pub(super) const MISSING: i64 = -1;
pub(super) const PADDING: i64 = -2;
/// Two NaNs, as the bits of an `f32`.
pub(super) const FLOAT_MISSING: i64 = 0x7F80_0001;
pub(super) const FLOAT_PADDING: i64 = 0x7F80_0002;

/// Bytes after the last entry, so that bits can be copied by whole words.
pub(super) const SPARE: usize = 8;

#[derive(Debug, Default)]
pub(super) struct ColumnWriter {
    ends: Vec<u32>,
    bytes: Vec<u8>,
}

impl ColumnWriter {
    /// Adds the entry that `write` appends for `row`, unless that row has one. Returns its length.
    pub fn push(&mut self, row: usize, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let start = self.bytes.len();
        if self.ends.len() <= row {
            self.ends.resize(row, start as u32);
            write(&mut self.bytes);
            self.ends.push(self.bytes.len() as u32);
        }
        self.bytes.len() - start
    }

    /// Appends it to `out`, compressed, or nothing if it has no entry. It is then empty.
    pub fn drain_into(&mut self, out: &mut Vec<u8>) {
        if self.ends.is_empty() {
            return;
        }
        self.bytes.extend([0; SPARE]);
        self.bytes.extend(bytemuck::cast_slice::<_, u8>(&self.ends));
        out.extend([self.ends.len(), self.bytes.len()].iter().flat_map(|&number| (number as u32).to_le_bytes()));
        cytearc_codecs::lz4::encode_any(&self.bytes, self.bytes.len(), out);
        self.ends.clear();
        self.bytes.clear();
    }
}

#[derive(Debug, Default)]
pub(super) struct ColumnReader {
    bytes: Vec<u8>,
    rows: usize,
    ends: usize,
}

impl ColumnReader {
    /// Takes what [`ColumnWriter::drain_into`] wrote.
    pub fn load(&mut self, compressed: &[u8]) -> cytearc_codecs::Result<()> {
        let Some(([rows, size], block)) =
            compressed.split_first_chunk::<8>().map(|(head, block)| (bytemuck::cast::<_, [u32; 2]>(*head), block))
        else {
            self.rows = 0;
            return Ok(());
        };
        let size = size as usize;
        self.bytes.resize(self.bytes.len().max(size + cytearc_codecs::SLACK), 0);
        let live = cytearc_codecs::lz4::decode(block, &mut self.bytes, size)?;
        self.bytes[live..size].fill(0);
        (self.rows, self.ends) = (rows as usize, size - 4 * rows as usize);
        Ok(())
    }

    pub fn entry(&self, row: usize) -> Entry<'_> {
        let end = |row: usize| bytemuck::pod_read_unaligned::<u32>(&self.bytes[self.ends + 4 * row..][..4]) as usize;
        let (start, end) = if row < self.rows { (row.checked_sub(1).map_or(0, end), end(row)) } else { (0, 0) };
        Entry { padded: &self.bytes[start..], len: end - start }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Entry<'a> {
    /// Its bytes, and more after them.
    pub padded: &'a [u8],
    pub len: usize,
}

impl<'a> Entry<'a> {
    pub fn bytes(self) -> &'a [u8] {
        &self.padded[..self.len]
    }

    /// The bytes of each number, the values for each sample, and the numbers. `None` if the field is absent.
    pub fn numbers(self) -> Option<(usize, usize, &'a [u8])> {
        let (&[size, count @ ..], values) = self.bytes().split_first_chunk::<5>()?;
        Some((size.into(), u32::from_le_bytes(count) as usize, values))
    }

    pub fn integers(self) -> impl Iterator<Item = i64> + 'a {
        let (size, _, values) = self.numbers().unwrap_or((1, 0, &[]));
        values.chunks_exact(size).map(widen)
    }
}

/// A little-endian signed number of any size.
#[inline(always)]
pub(super) fn widen(bytes: &[u8]) -> i64 {
    let mut word = [0; 8];
    word[8 - bytes.len()..].copy_from_slice(bytes);
    i64::from_le_bytes(word) >> (64 - 8 * bytes.len())
}

/// The fewest bytes that hold every number from `low` to `high`.
pub(super) fn size_for(low: i64, high: i64) -> usize {
    (65 - (!low).max(high).max(0).leading_zeros() as usize).div_ceil(8).next_power_of_two()
}

/// Appends the low `size` bytes of each value.
pub(super) fn push_narrow(values: &[i64], size: usize, out: &mut Vec<u8>) {
    match size {
        1 => out.extend(values.iter().map(|&value| value as u8)),
        2 => out.extend(values.iter().flat_map(|&value| (value as i16).to_le_bytes())),
        4 => out.extend(values.iter().flat_map(|&value| (value as i32).to_le_bytes())),
        _ => out.extend(bytemuck::cast_slice::<_, u8>(values)),
    }
}

/// Appends an entry of numbers.
pub(super) fn push_numbers(values: &[i64], per_sample: usize, size: usize, out: &mut Vec<u8>) {
    out.push(size as u8);
    out.extend((per_sample as u32).to_le_bytes());
    push_narrow(values, size, out);
}
