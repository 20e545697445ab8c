use std::ops::Range;

use cytearc_codecs::simd::set_bits;
use cytearc_layout::DataType;

use crate::{Element, Numbers, with_element};

/// Rows of a sparse matrix, as in SciPy's CSR: row `r` has the entries `indptr[r]..indptr[r + 1]`.
#[derive(Debug, Clone, PartialEq)]
pub struct SparseRows {
    /// Where each row starts, and then the number of entries.
    pub indptr: Vec<usize>,
    /// The column of each entry.
    pub columns: Vec<u32>,
    /// The value of each entry.
    pub values: Numbers,
}

impl Default for SparseRows {
    fn default() -> Self {
        Self { indptr: vec![0], columns: Vec::new(), values: Numbers::default() }
    }
}

/// Entries of a sparse matrix in any order: a row, a column and a value's bit pattern.
pub type Entries = Vec<(u32, u32, u64)>;

impl SparseRows {
    /// Rows from each one's columns and values.
    pub fn from_rows<T: Element>(rows: impl IntoIterator<Item = impl IntoIterator<Item = (u32, T)>>) -> Self {
        let (mut indptr, mut entries) = (vec![0], (Vec::new(), Vec::new()));
        for row in rows {
            entries.extend(row);
            indptr.push(entries.0.len());
        }
        Self { indptr, columns: entries.0, values: Numbers::from_slice(&entries.1) }
    }

    /// Makes this `rows` rows that hold `entries`. Within a row they keep their order.
    pub fn set_entries(&mut self, rows: usize, data_type: DataType, entries: &[(u32, u32, u64)]) {
        // Shifted by one row, so that filling each row leaves the start of the next.
        self.indptr.clear();
        self.indptr.resize(rows + 2, 0);
        entries.iter().for_each(|entry| self.indptr[entry.0 as usize + 2] += 1);
        (2..rows + 2).for_each(|row| self.indptr[row] += self.indptr[row - 1]);
        self.columns.resize(entries.len(), 0);
        self.values.reuse(data_type, entries.len());
        with_element!(data_type, T => {
            let values = self.values.as_mut_slice::<T>();
            for &(row, column, pattern) in entries {
                let next = &mut self.indptr[row as usize + 1];
                (self.columns[*next], values[*next]) = (column, T::from_pattern(pattern));
                *next += 1;
            }
        });
        self.indptr.pop();
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.indptr.len() - 1
    }

    /// The entries of a row.
    pub fn span(&self, row: usize) -> Range<usize> {
        self.indptr[row]..self.indptr[row + 1]
    }

    /// The row that holds an entry.
    pub fn row_of(&self, entry: usize) -> usize {
        self.indptr.partition_point(|&start| start <= entry) - 1
    }

    /// All values, zeros included, in C order.
    pub fn to_dense(&self, width: usize) -> Vec<f64> {
        let (mut dense, values) = (vec![0.0; self.rows() * width], self.values.to_f64());
        for row in 0..self.rows() {
            self.span(row).for_each(|entry| dense[row * width + self.columns[entry] as usize] += values[entry]);
        }
        dense
    }

    /// Keeps the entries whose column `renumber` maps to a new one.
    pub fn retain_columns(&mut self, renumber: impl Fn(u32) -> Option<u32>) {
        let (data_type, mut kept, mut start) = (self.values.data_type(), 0, 0);
        with_element!(data_type, T => {
            let values = self.values.as_mut_slice::<T>();
            for end in &mut self.indptr[1..] {
                for entry in start..*end {
                    if let Some(column) = renumber(self.columns[entry]) {
                        (self.columns[kept], values[kept]) = (column, values[entry]);
                        kept += 1;
                    }
                }
                start = std::mem::replace(end, kept);
            }
        });
        self.columns.truncate(kept);
        self.values.reuse(data_type, kept);
    }

    /// Sorts each row by column, adds up entries in one column and drops zeros.
    ///
    /// Where entries are added, the values first widen to 64 bits. The error is a row whose sum passes even that.
    pub fn canonicalise(&mut self) -> Result<(), usize> {
        let ascends = |row| {
            let columns = &self.columns[self.span(row)];
            columns.iter().zip(columns.iter().skip(1)).fold(true, |ascends, (left, right)| ascends & (left < right))
        };
        let sorted = (0..self.rows()).all(ascends);
        let repeats = !sorted && with_element!(self.values.data_type(), T => self.sort::<T>());
        let zeros = with_element!(self.values.data_type(), T => {
            self.values.as_slice::<T>().iter().fold(false, |zeros, &value| zeros | (value == T::default()))
        });
        match self.values.data_type() {
            data_type if !repeats && zeros => with_element!(data_type, T => self.compact::<T>(|_, _| None)),
            _ if !repeats => Ok(()),
            DataType::U64 => self.compact(u64::checked_add),
            data_type if data_type.is_float() => {
                self.values = Numbers::from_slice(&self.values.to_f64());
                self.compact(|a: f64, b| Some(a + b))
            }
            _ => {
                self.values = Numbers::from_slice(&self.values.to_i64());
                self.compact(i64::checked_add)
            }
        }
    }

    /// Returns whether any row repeats a column.
    fn sort<T: Element>(&mut self) -> bool {
        let (values, mut repeats) = (self.values.as_mut_slice::<T>(), false);
        let mut pairs = Vec::new();
        for ends in self.indptr.windows(2) {
            let (columns, values) = (&mut self.columns[ends[0]..ends[1]], &mut values[ends[0]..ends[1]]);
            // Cell Ranger's rows descend.
            if columns.is_sorted_by(|left, right| left > right) {
                columns.reverse();
                values.reverse();
                continue;
            }
            pairs.clear();
            pairs.extend(columns.iter().copied().zip(values.iter().copied()));
            pairs.sort_by_key(|pair| pair.0);
            for ((column, value), pair) in columns.iter_mut().zip(values).zip(&pairs) {
                (*column, *value) = *pair;
            }
            repeats |= columns.windows(2).any(|pair| pair[0] == pair[1]);
        }
        repeats
    }

    fn compact<T: Element>(&mut self, add: impl Fn(T, T) -> Option<T>) -> Result<(), usize> {
        let (values, mut kept, mut entry) = (self.values.as_mut_slice::<T>(), 0, 0);
        for (row, end) in self.indptr[1..].iter_mut().enumerate() {
            while entry < *end {
                let (column, mut sum) = (self.columns[entry], values[entry]);
                entry += 1;
                while entry < *end && self.columns[entry] == column {
                    sum = add(sum, values[entry]).ok_or(row)?;
                    entry += 1;
                }
                (self.columns[kept], values[kept]) = (column, sum);
                kept += usize::from(sum != T::default());
            }
            *end = kept;
        }
        self.columns.truncate(kept);
        self.values.reuse(self.values.data_type(), kept);
        Ok(())
    }
}

/// Sorts the entries of rows that repeat no column.
#[derive(Default)]
pub struct RowSorter<T> {
    marks: Vec<u64>,
    dense: Vec<T>,
    pairs: Vec<(u32, T)>,
}

impl<T: Copy + Default> RowSorter<T> {
    /// The most that it holds for rows of this width.
    pub fn bytes(width: usize) -> u64 {
        (width * (size_of::<T>() + 1)) as u64
    }

    /// Sorts one row of `width` columns: through a bitmap, unless it is so sparse that comparing is faster.
    pub fn sort(&mut self, columns: &mut [u32], values: &mut [T], width: usize) {
        if columns.is_sorted() {
            return;
        }
        if 1024 * columns.len() < width {
            self.pairs.clear();
            self.pairs.extend(columns.iter().copied().zip(values.iter().copied()));
            self.pairs.sort_unstable_by_key(|pair| pair.0);
            (self.pairs.iter().enumerate()).for_each(|(at, &pair)| (columns[at], values[at]) = pair);
            return;
        }
        self.marks.resize(width.div_ceil(64), 0);
        self.dense.resize(width, T::default());
        for (&column, &value) in columns.iter().zip(&*values) {
            let column = column as usize;
            self.marks[column / 64] |= 1 << (column % 64);
            self.dense[column] = value;
        }
        let mut entry = 0;
        for (at, word) in self.marks.iter_mut().enumerate() {
            for column in set_bits(std::mem::take(word)).map(|bit| 64 * at + bit) {
                (columns[entry], values[entry]) = (column as u32, self.dense[column]);
                entry += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_add_up_past_their_type_and_zeros_go() {
        let mut rows =
            SparseRows::from_rows([vec![(5, 200u8), (1, 0), (5, 200), (2, 1)], vec![], vec![(9, 1), (3, 2)]]);
        rows.canonicalise().unwrap();
        assert_eq!(rows, SparseRows::from_rows([vec![(2, 1i64), (5, 400)], vec![], vec![(3, 2), (9, 1)]]));
        assert_eq!(SparseRows::from_rows([vec![], vec![(0, u64::MAX), (0, 1)]]).canonicalise(), Err(1));
    }
}
