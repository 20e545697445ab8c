use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use cytearc_storage::Values;
use cytearc_storage::table::Field;

use super::Format;

/// A NumPy structured array. Its header needs the rows and the widths of text, so rows wait in a second file.
pub(super) struct Npy {
    out: File,
    waiting: BufWriter<File>,
    fields: Vec<Field>,
    /// The longest text of each field, in characters.
    widths: Vec<usize>,
    rows: usize,
}

/// The header of a `.npy` file, format 2.0, for a C-ordered array. `descr` and `shape` are Python literals.
pub(super) fn header(descr: &str, shape: &str) -> Vec<u8> {
    let text = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}");
    let len = (12 + text.len() + 1).next_multiple_of(64) - 12;
    let padding = " ".repeat(len - 1 - text.len());
    [&b"\x93NUMPY\x02\x00"[..], &(len as u32).to_le_bytes(), text.as_bytes(), padding.as_bytes(), b"\n"].concat()
}

/// A Python string literal in ASCII.
fn literal(text: &str) -> String {
    let escape = |letter: char| {
        if letter.is_ascii_alphanumeric() || letter == '_' {
            letter.into()
        } else {
            format!("\\U{:08x}", u32::from(letter))
        }
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}

impl Npy {
    pub fn new(out: File, fields: &[Field], folder: &Path) -> io::Result<Self> {
        Ok(Self {
            out,
            waiting: BufWriter::new(tempfile::tempfile_in(folder)?),
            fields: fields.into(),
            widths: vec![1; fields.len()],
            rows: 0,
        })
    }
}

impl Format for Npy {
    fn push(&mut self, columns: &[Values]) -> io::Result<()> {
        for row in 0..columns.first().map_or(0, Values::len) {
            for (column, width) in columns.iter().zip(&mut self.widths) {
                match column {
                    Values::Numbers(numbers) => self
                        .waiting
                        .write_all(numbers.bytes().chunks(numbers.data_type().size()).nth(row).unwrap_or_default())?,
                    Values::Text(text) => {
                        let len = text[row].chars().count();
                        *width = len.max(*width);
                        std::iter::once(len as u32)
                            .chain(text[row].chars().map(u32::from))
                            .try_for_each(|word| self.waiting.write_all(&word.to_le_bytes()))?;
                    }
                }
            }
            self.rows += 1;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        let describe = |(field, width): (&Field, &usize)| {
            format!(
                "({}, '{}')",
                literal(&field.name),
                field.data_type.map_or(format!("<U{width}"), |data_type| data_type.code().into())
            )
        };
        let descr: Vec<String> = self.fields.iter().zip(&self.widths).map(describe).collect();
        let (mut waiting, mut out) = (BufReader::new(self.waiting.into_inner()?), BufWriter::new(self.out));
        waiting.rewind()?;
        out.write_all(&header(&format!("[{}]", descr.join(", ")), &format!("({},)", self.rows)))?;
        let mut value = Vec::new();
        for (field, width) in (0..self.rows).flat_map(|_| self.fields.iter().zip(&self.widths)) {
            let (stored, size) = match field.data_type {
                Some(data_type) => (data_type.size(), data_type.size()),
                None => {
                    let mut len = [0; 4];
                    waiting.read_exact(&mut len)?;
                    (4 * u32::from_le_bytes(len) as usize, 4 * width)
                }
            };
            value.clear();
            value.resize(size, 0);
            waiting.read_exact(&mut value[..stored])?;
            out.write_all(&value)?;
        }
        out.flush()
    }
}
