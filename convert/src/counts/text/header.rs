//! What the first lines of a CSV or TSV file say of the rest.

use std::collections::HashSet;

use cytearc_storage::{Context, Error, Result};

use super::file::{Block, STEP, TextFile, at_line};
use super::labels::Labels;
use super::orientation::{self, is_heading};
use crate::counts::Rows;
use crate::text::fields::{Fields, number, shown};

/// Likeliest first, except that a comma may be a decimal mark beside a semicolon.
const DELIMITERS: [u8; 5] = *b"\t;,| ";
/// The lines that show the form of a table, unless they are very long.
const SAMPLE_LINES: usize = 12;
const SAMPLE_BYTES: usize = 8 * STEP;

pub(super) struct Header {
    pub delimiter: u8,
    /// The headings of the columns of text. The first holds the ids of the rows.
    pub headings: Vec<String>,
    /// How many of those come before the values. The others follow them.
    pub leading: usize,
    /// The labels of the columns of values.
    pub columns: Labels,
    pub rows: Rows,
}

/// The fields of a line up to the last that is not empty.
fn width(line: &[u8], delimiter: u8) -> usize {
    Fields::new(line, delimiter).zip(1..).filter(|(field, _)| !field.is_empty()).last().map_or(0, |(_, width)| width)
}

/// The delimiter that ends the most of these lines with something like a number.
fn delimiter(lines: &[(u64, &[u8])]) -> u8 {
    let is_numeric = |field: &[u8]| field.iter().all(|byte| b"0123456789.,eE+-".contains(byte));
    let splits = |line: &[u8], delimiter| {
        let last = || Fields::new(line, delimiter).skip(1).filter(|field| !field.is_empty()).last();
        memchr::memchr(delimiter, line).and_then(|_| last()).map_or(0, |field| 1 + usize::from(is_numeric(&field)))
    };
    let score = |&delimiter: &u8| lines.iter().map(|(_, line)| splits(line, delimiter)).sum::<usize>();
    DELIMITERS.into_iter().rev().max_by_key(score).unwrap_or(b'\t')
}

fn sample(file: &mut TextFile, context: &Context) -> Result<Block> {
    let (mut sample, longest) = (Block { bytes: Vec::new(), first_line: 1 }, (context.resources.free() / 16) as usize);
    let lacks = |lines: usize, bytes: usize| lines < 3 || lines < SAMPLE_LINES && bytes < SAMPLE_BYTES;
    while lacks(sample.lines().count(), sample.bytes.len())
        && sample.bytes.len() < 3 * longest
        && let Some(block) = file.next_block(STEP, longest)?
    {
        sample.bytes.extend(block.bytes);
    }
    Ok(sample)
}

impl Header {
    /// Reads up to the first row.
    pub fn read(file: &mut TextFile, rows: Option<Rows>, context: &Context) -> Result<Self> {
        let (sample, name) = (sample(file, context)?, file.name.clone());
        let is_comment = |line: &[u8]| line.starts_with(b"# ") || line.starts_with(b"##");
        let lines = sample.lines().skip_while(|(_, line)| is_comment(line));
        let delimiter = delimiter(&lines.clone().take(SAMPLE_LINES).collect::<Vec<_>>());
        // A title has one field, and a spreadsheet's empty row has none.
        let mut lines = lines.skip_while(|(_, line)| width(line, delimiter) < 2);
        let Some((line, header)) = lines.next() else {
            let problem = "it is not an h5ad, a Matrix Market file or a table with a header: check the path";
            return Err(Error::invalid(name, problem));
        };
        if sample.lines().next().is_some_and(|(first, _)| first < line) {
            log::info!("the header of {name} is on line {line}: left out the lines before it");
        }
        let body = lines.filter(|(_, line)| Fields::new(line, delimiter).any(|field| !field.is_empty()));
        let first: Vec<&[u8]> = body.clone().take(SAMPLE_LINES).map(|(_, line)| line).collect();

        let (mut widths, named): (Vec<_>, _) =
            (first.iter().map(|line| width(line, delimiter)).collect(), width(header, delimiter));
        widths.sort_unstable();
        // R leaves out the heading of the ids.
        let lacks_heading = widths.get(widths.len() / 2) == Some(&(named + 1));
        let labels = lacks_heading.then(Default::default).into_iter().chain(Fields::new(header, delimiter).take(named));
        let holds_numbers = |column: usize| {
            first
                .iter()
                .map(move |line| Fields::new(line, delimiter).nth(column).is_some_and(|field| number(&field).is_ok()))
        };
        let is_word = |field: &[u8]| {
            field.first().is_some_and(u8::is_ascii_alphabetic)
                && !field.eq_ignore_ascii_case(b"NA")
                && !field.eq_ignore_ascii_case(b"NaN")
        };
        let holds_text = |&column: &usize| {
            let words = first
                .iter()
                .filter(|line| Fields::new(line, delimiter).nth(column).is_some_and(|field| is_word(&field)));
            2 * words.count() > first.len().max(2)
        };
        let (mut headings, mut columns) = (Labels::default(), Labels::default());
        let all = named + usize::from(lacks_heading);
        let leading = 1 + (1..all - 1).take_while(holds_text).count();
        let values = leading..all - (leading + 1..all).rev().take_while(holds_text).count();
        for (at, label) in labels.enumerate() {
            if values.contains(&at) { &mut columns } else { &mut headings }.push(&label, &name, line)?;
        }

        let heading = headings.get(0);
        if columns.iter().all(|label| number(label.as_bytes()).is_ok()) {
            let mut seen = HashSet::new();
            if !is_heading(heading) || !columns.iter().all(|label| seen.insert(label)) {
                return Err(at_line(
                    &name,
                    line,
                    "it holds values where a header is needed: add a line that names the columns",
                ));
            }
        }
        if !is_heading(heading) && !first.is_empty() && holds_numbers(0).all(|is_number| is_number) {
            let problem = format!(
                "the first column, '{}', holds numbers: head it 'id' if they are ids, or else add a column of ids",
                shown(heading.as_bytes())
            );
            return Err(at_line(&name, line, problem));
        }

        let ids: Vec<String> =
            body.filter_map(|(_, line)| Fields::new(line, delimiter).next().map(|id| shown(&id))).collect();
        let detected = orientation::detect(heading, ids.iter().map(String::as_str), columns.iter());
        let what = |rows| if rows == Rows::Cells { "cells" } else { "features" };
        let rows = match (rows, detected) {
            (Some(rows), Some(detected)) if rows != detected => {
                log::warn!(
                    "the rows of {name} are read as {}, but their labels suggest {}",
                    what(rows),
                    what(detected)
                );
                rows
            }
            (Some(rows), _) => rows,
            (None, Some(rows)) => {
                log::info!("the labels of {name} show that its rows are {}", what(rows));
                rows
            }
            (None, None) => {
                let problem = "its labels do not show what its rows are: pass --rows cells or --rows features";
                return Err(Error::invalid(name, problem));
            }
        };
        file.unread(&sample, line + 1);
        Ok(Self { delimiter, headings: headings.iter().map(String::from).collect(), leading, columns, rows })
    }
}
