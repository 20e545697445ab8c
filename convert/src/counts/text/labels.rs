//! Columns of text in memory, packed so that a label costs little more than its letters.

use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Result, Values};

use super::file::at_line;
use crate::text::fields::shown;

#[derive(Default, Clone)]
pub(crate) struct Labels {
    text: String,
    ends: Vec<usize>,
}

impl Labels {
    /// Adds a field of this line of the file `name`.
    pub fn push(&mut self, field: &[u8], name: &str, line: u64) -> Result<()> {
        let refuse = |_| at_line(name, line, format!("'{}' is not UTF-8 text: save the file as UTF-8", shown(field)));
        self.text.push_str(str::from_utf8(field).map_err(refuse)?);
        self.ends.push(self.text.len());
        Ok(())
    }

    pub fn append(&mut self, other: &Self) {
        self.ends.extend(other.ends.iter().map(|end| self.text.len() + end));
        self.text.push_str(&other.text);
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, row: usize) -> &str {
        &self.text[row.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[row]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        (0..self.len()).map(|row| self.get(row))
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        (self.text.len() + 8 * self.ends.len()) as u64
    }

    /// The labels after the first `skipped`, as a column.
    pub fn into_column(self, name: &str, skipped: usize) -> ColumnSource {
        ColumnSource::new(name, self.len() - skipped, move |rows| {
            Ok(Values::Text(rows.map(|row| self.get(skipped + row).to_owned()).collect()).into())
        })
    }
}
