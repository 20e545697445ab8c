//! The tables of cells and of features that go with a Matrix Market file.

use std::path::Path;

use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Context, Error, Result};

use super::file::{STEP, TextFile, at_line};
use super::labels::Labels;
use super::{folder, orientation};
use crate::counts::Rows;
use crate::counts::dataframe::stored_name;
use crate::text::fields::Fields;

/// A table of cells or of features.
pub(super) struct Table {
    pub name: String,
    columns: Vec<Labels>,
}

impl Table {
    pub fn read(path: &Path, rows: Rows, context: &Context) -> Result<Self> {
        let mut file = TextFile::open(path, context)?;
        let mut table = Self { name: file.name.clone(), columns: Vec::new() };
        let delimiter = if folder::stem(&table.name, &[".csv"]).is_some() { b',' } else { b'\t' };
        while let Some(block) = file.next_block(STEP, STEP)? {
            for (line, text) in block.lines() {
                let (found, wanted) = (Fields::new(text, delimiter).count(), table.columns.len());
                if found == 1 && memchr::memmem::find(text, b"\" \"").is_some() {
                    return Err(at_line(
                        &table.name,
                        line,
                        "its fields are separated by spaces: save it with tabs, and without row names",
                    ));
                } else if wanted == 0 {
                    table.columns.resize(found, Labels::default());
                } else if found != wanted {
                    let problem = format!(
                        "it has {found} fields, and the first line {wanted}: correct it, or download the file again"
                    );
                    return Err(at_line(&table.name, line, problem));
                }
                for (column, field) in table.columns.iter_mut().zip(Fields::new(text, delimiter)) {
                    column.push(&field, &table.name, line)?;
                }
            }
            context.resources.admit(2 * table.bytes(), || format!("reading {}", table.name))?;
        }
        if table.rows() > i32::MAX as usize {
            return Err(Error::invalid(
                &table.name,
                format!("it passes the limit of {} lines: split the matrix", i32::MAX),
            ));
        }
        table.columns.resize(table.columns.len().max(1), Labels::default());
        if table.rows() > 0 {
            table.put_ids_first(rows)?;
        }
        Ok(table)
    }

    /// Finds the ids where the first column holds row numbers, samples or chromosomes.
    fn put_ids_first(&mut self, rows: Rows) -> Result<()> {
        let is_whole = |column: &Labels| column.iter().all(|label| label.parse::<u64>().is_ok());
        let counts_from =
            |first: u64| self.columns[0].iter().skip(1).zip(first..).all(|(label, at)| label.parse() == Ok(at));
        match &self.columns[..] {
            // R and pandas number the rows, and call a column without a name x or 0.
            [first, second, ..] if first.get(0).is_empty() && (counts_from(0) || counts_from(1)) => {
                let mut ids = Labels::default();
                let labels = ["id"].into_iter().chain(second.iter().skip(1));
                labels.zip(1..).try_for_each(|(label, line)| ids.push(label.as_bytes(), &self.name, line))?;
                self.columns.splice(..2, [ids]);
            }
            [chroms, starts, ends] if rows == Rows::Features && is_whole(starts) && is_whole(ends) => {
                let (mut ids, mut types) = (Labels::default(), Labels::default());
                for (row, line) in (0..self.rows()).zip(1..) {
                    ids.push(
                        format!("{}:{}-{}", chroms.get(row), starts.get(row), ends.get(row)).as_bytes(),
                        &self.name,
                        line,
                    )?;
                    types.push(b"Peaks", &self.name, line)?;
                }
                self.columns.splice(..0, [ids.clone(), ids, types]);
            }
            [first, ..] if first.get(0).to_lowercase().starts_with("sample") => {
                let ids = self.columns.iter().position(|column| orientation::heads_ids(column.get(0)));
                self.columns[..=ids.unwrap_or(0)].rotate_right(1);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.columns.first().map_or(0, Labels::len)
    }

    pub fn bytes(&self) -> u64 {
        self.columns.iter().map(Labels::bytes).sum()
    }

    /// The lines before its rows, if it can have so many `rows`. One more line is a header only if it looks like
    /// one, since it could as well belong to another matrix.
    pub fn header_lines(&self, rows: u64) -> Option<usize> {
        let is_heading = |column: &Labels| orientation::is_heading(column.get(0));
        match (self.rows() as u64).checked_sub(rows)? {
            0 => Some(0),
            1 if is_heading(&self.columns[0]) => Some(1),
            _ => None,
        }
    }

    /// Its columns, named by its header or else by `usual`.
    pub fn into_columns(self, usual: &[&str], header_lines: usize) -> Vec<ColumnSource> {
        let column = |(at, labels): (usize, Labels)| {
            let name = match usual.get(at) {
                _ if at > 0 && header_lines > 0 => stored_name(labels.get(0)),
                Some(&name) => name.into(),
                None => format!("column_{}", at + 1),
            };
            labels.into_column(&name, header_lines)
        };
        self.columns.into_iter().enumerate().map(column).collect()
    }
}
