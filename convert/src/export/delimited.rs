use std::fmt::Write as _;
use std::io::{self, Write};

use cytearc_storage::table::Field;
use cytearc_storage::{Values, with_element};

use super::Format;

/// A number that takes this many characters without an exponent gets one.
const LONGEST_DECIMAL: usize = 26;

/// TSV or CSV. Numbers have the fewest digits that read back exactly.
pub(super) struct Delimited<W: Write> {
    out: csv::Writer<W>,
    /// Held back until the first rows, so that a run that fails early prints nothing.
    header: Option<Vec<String>>,
}

/// Text that a spreadsheet would run as a formula gets an apostrophe in front.
fn as_text(text: &str) -> String {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err() {
        format!("'{text}")
    } else {
        text.into()
    }
}

/// Keeps the kind of an I/O error, by which a closed pipe is known.
fn unwrapped(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

impl<W: Write> Delimited<W> {
    pub fn new(out: W, delimiter: u8, fields: &[Field]) -> Self {
        let out = csv::WriterBuilder::new().delimiter(delimiter).buffer_capacity(1 << 16).from_writer(out);
        Self { out, header: Some(fields.iter().map(|field| as_text(&field.name)).collect()) }
    }
}

impl<W: Write + Send> Format for Delimited<W> {
    fn push(&mut self, columns: &[Values]) -> io::Result<()> {
        self.header.take().map_or(Ok(()), |header| self.out.write_record(header)).map_err(unwrapped)?;
        let mut cell = String::new();
        for row in 0..columns.first().map_or(0, Values::len) {
            for column in columns {
                cell.clear();
                let _ = match column {
                    Values::Text(text) => cell.write_str(&as_text(&text[row])),
                    Values::Numbers(numbers) => {
                        with_element!(numbers.data_type(), T => write!(cell, "{}", numbers.as_slice::<T>()[row]))
                    }
                };
                if let (Values::Numbers(_), LONGEST_DECIMAL..) = (column, cell.len()) {
                    cell = cell.parse::<f64>().map_or(cell, |number| format!("{number:e}"));
                }
                self.out.write_field(&cell).map_err(unwrapped)?;
            }
            self.out.write_record(None::<&[u8]>).map_err(unwrapped)?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.push(&[])?;
        self.out.flush()
    }
}
