//! A Matrix Market file, with the tables of cells and features beside it.

use std::path::Path;

use cytearc_storage::{Context, Result};

use super::batch::{Batch, Expected, Gathered, Placed};
use super::file::{Block, STEP, TextFile, at_line};
use super::folder;
use super::side_table::Table;
use crate::counts::dataframe::add_names;
use crate::counts::{Matrix, Rows, Source};
use crate::text::fields::{Fields, digits, number, shown};

const BANNER: &str = "%%matrixmarket";
/// Cell Ranger's columns of features. The last three are a multiome's.
const FEATURE_COLUMNS: [&str; 6] = ["ids", "names", "feature_type", "chrom", "start", "end"];

pub(in crate::counts) fn has_banner(start: &[u8]) -> bool {
    start.trim_ascii_start().get(..BANNER.len()).is_some_and(|word| word.eq_ignore_ascii_case(BANNER.as_bytes()))
}

/// What the banner and the line of sizes say.
struct Header {
    name: String,
    shape: [u64; 2],
    entries: u64,
    has_values: bool,
    line: u64,
}

pub(in crate::counts) fn read(
    path: &Path,
    mut file: TextFile,
    rows: Option<Rows>,
    context: &Context,
) -> Result<Source> {
    let header = Header::read(&mut file)?;
    let cells = Table::read(&folder::find_table(path, folder::CELLS, context)?, Rows::Cells, context)?;
    let features = Table::read(
        &folder::find_table(path, folder::FEATURES, context)?,
        Rows::Features,
        &context.holding(cells.bytes()),
    )?;
    log::info!("reading {} with {} and {}", header.name, cells.name, features.name);
    let shape_if = |rows| if rows == Rows::Cells { header.shape } else { [header.shape[1], header.shape[0]] };
    // The best fit has the fewest header lines, and then Cell Ranger's orientation.
    let fits = [Rows::Features, Rows::Cells].into_iter().filter(|&tried| rows.is_none_or(|rows| rows == tried));
    let fits = fits.filter_map(|rows| {
        Some((rows, [cells.header_lines(shape_if(rows)[0])?, features.header_lines(shape_if(rows)[1])?]))
    });
    let Some((rows, skipped)) = fits.min_by_key(|(_, skipped)| skipped[0] + skipped[1]) else {
        let ([rows, columns], lines) =
            (header.shape, |table: &Table| format!("{} has {} lines", table.name, table.rows()));
        let problem = format!(
            "it has {rows} rows and {columns} columns, but {} and {}: check that they are whole and belong together",
            lines(&features),
            lines(&cells)
        );
        return Err(at_line(&header.name, header.line, problem));
    };
    if rows == Rows::Cells {
        log::info!("the rows of {} are cells", header.name);
    }

    let (bytes, mut found, mut last_line) = (cells.bytes() + features.bytes(), 0, header.line);
    let count = |(entries, line): (u64, u64)| {
        (found, last_line) = (found + entries, line);
        Ok(Placed { first_row: 0, bytes: 0 })
    };
    // No entry is shorter than four bytes, nor does gzip shrink text much more than a thousandfold.
    let expected =
        Expected { rows, entries: Some(header.entries.min(file.len.saturating_mul(256))), values_in_line: 1 };
    let gathered =
        Gathered::read(&mut file, expected, |block, batch| header.parse(block, batch), count, &context.holding(bytes))?;
    if found != header.entries {
        let remedy = if found < header.entries {
            "it is cut short, so download or export it again"
        } else {
            "correct that line"
        };
        let problem =
            format!("it ends after {found} entries, and line {} promises {}: {remedy}", header.line, header.entries);
        return Err(at_line(&header.name, last_line, problem));
    }
    let matrix = Matrix::regrouped(gathered.finish(header.name.clone(), shape_if(rows).map(|len| len as usize)), bytes);
    let mut features = features.into_columns(&FEATURE_COLUMNS, skipped[1]);
    if skipped[1] > 0 {
        add_names(&mut features, &["symbol", "gene"])?;
    }
    Ok(Source {
        cells: cells.into_columns(&["ids"], skipped[0]),
        features,
        matrix,
        embeddings: vec![],
        left_out: vec![],
    })
}

fn whole(field: &[u8]) -> Option<u64> {
    // R writes 100000 as 1e+05.
    number(field).ok().filter(|value| *value >= 0.0 && value.fract() == 0.0).map(|value| value as u64)
}

impl Header {
    fn read(file: &mut TextFile) -> Result<Self> {
        let (name, mut has_values, mut last) = (file.name.clone(), None, 1);
        while let Some(block) = file.next_block(STEP, 16 * STEP)? {
            for (line, text) in block.lines() {
                last = line;
                let Some(has_values) = has_values else {
                    has_values = Some(banner(text).map_err(|problem| at_line(&name, line, problem))?);
                    continue;
                };
                if text.trim_ascii_start().starts_with(b"%") {
                    continue;
                }
                let sizes: Option<Vec<u64>> = Fields::new(text, b' ').map(|field| whole(&field)).collect();
                let Some(&[rows, columns, entries]) = sizes.as_deref() else {
                    let problem =
                        format!("'{}' is not the numbers of rows, columns and entries: correct it", shown(text));
                    return Err(at_line(&name, line, problem));
                };
                file.unread(&block, line + 1);
                return Ok(Self { name, shape: [rows, columns], entries, has_values, line });
            }
        }
        Err(at_line(&name, last, "it ends before its sizes: it is cut short, so download or export it again"))
    }

    /// Returns the number of entries, zeros included, and that of the last line.
    fn parse(&self, block: &Block, batch: &mut Batch) -> Result<(u64, u64)> {
        let (mut rest, mut entries) = (&block.bytes[..], 0);
        while !rest.is_empty() {
            if let Some(after) = self.parse_usual(rest, batch) {
                (rest, entries) = (after, entries + 1);
                continue;
            }
            let (line, after) = rest.split_at(memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1));
            if !matches!(line.trim_ascii(), [] | [b'%', ..]) {
                self.parse_any(line.trim_ascii(), batch)
                    .map_err(|problem| at_line(&self.name, block.line_of(block.bytes.len() - rest.len()), problem))?;
                entries += 1;
            }
            rest = after;
        }
        Ok((entries, block.line_of(block.bytes.len() - 1)))
    }

    /// Takes a line of two short indices and a value, each after one blank, and returns what follows it.
    #[inline(always)]
    fn parse_usual<'a>(&self, text: &'a [u8], batch: &mut Batch) -> Option<&'a [u8]> {
        let index = |text: &'a [u8], len: u64| {
            let (index, digits) = digits(text);
            let [b' ' | b'\t', rest @ ..] = &text[digits..] else { return None };
            (u64::from(index).wrapping_sub(1) < len).then(|| (index - 1, rest))
        };
        let (row, text) = index(text, self.shape[0])?;
        let (column, text) = index(text, self.shape[1]).filter(|_| self.has_values)?;
        let (value, len) = digits(text);
        if let (1.., [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..]) = (len, &text[len..]) {
            batch.push_whole(row, column, value);
            return Some(rest);
        }
        let end = memchr::memchr(b'\n', text)?;
        batch.push(row, column, number(text[..end].trim_ascii()).ok()?);
        Some(&text[end + 1..])
    }

    fn parse_any(&self, line: &[u8], batch: &mut Batch) -> std::result::Result<(), String> {
        let (mut fields, wanted) = (Fields::new(line, b' '), 2 + usize::from(self.has_values));
        let found = fields.clone().count();
        if found != wanted {
            return Err(format!(
                "it has {found} fields, and an entry has {wanted}: correct it, or export the file again"
            ));
        }
        let mut at = [0; 2];
        for (((at, len), axis), field) in at.iter_mut().zip(self.shape).zip(["row", "column"]).zip(&mut fields) {
            let index = whole(&field).filter(|index| (1..=len).contains(index));
            let refuse = || format!("its {axis} '{}' is not from 1 to {len}: export the file again", shown(&field));
            *at = (index.ok_or_else(refuse)? - 1) as u32;
        }
        batch.push(at[0], at[1], fields.next().map_or(Ok(1.0), |field| number(&field))?);
        Ok(())
    }
}

/// Whether the entries that this banner announces have values.
fn banner(line: &[u8]) -> std::result::Result<bool, String> {
    let text = String::from_utf8_lossy(line).to_lowercase();
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [BANNER, "matrix", "coordinate", values, "general"] if values != "complex" => Ok(values != "pattern"),
        _ => Err("only '%%MatrixMarket matrix coordinate ... general' is read: export the matrix in that form".into()),
    }
}
