//! A table of annotations, as columns in the order of a store's cells or features.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Context, Error, Result, choices};

use super::keyed::{Ids, Keyed, Unknown, names_ids};
use super::typed::{self, ABSENT, Rows};
use crate::counts::text::Labels;

/// The rows by which a header is told from the rows around it.
const SAMPLED_ROWS: usize = 2000;

/// How a table of annotations is read.
#[derive(Debug, Clone, Default)]
pub struct TableOptions {
    /// The column of ids, by its header or its number from 1. By default the store's ids show it.
    pub id_column: Option<String>,
    /// The columns to take. By default all.
    pub only: Vec<String>,
    /// The columns that are text even if they hold numbers.
    pub text: Vec<String>,
}

/// The columns of the file. Rows of the store that it does not name are missing in them.
pub(crate) fn read_columns(
    path: &Path,
    ids: Ids,
    options: &TableOptions,
    context: &Context,
) -> Result<(Vec<ColumnSource>, u64)> {
    let keyed = Keyed::read(path, ids, options.id_column.as_deref(), context)?;
    let at_line = |line: usize, problem: String| Error::invalid(format!("{} line {line}", keyed.name), problem);
    let (header_line, header) = find_header(&keyed).map_err(|problem| Error::invalid(&keyed.name, problem))?;
    let wanted = choose_columns(&header, keyed.id_column, options).map_err(|problem| at_line(header_line, problem))?;

    let stored = ids.table().rows();
    let context = context.holding(keyed.bytes() + 4 * stored as u64);
    let mut rows =
        Rows { file: keyed.name.clone(), delimiter: keyed.delimiter, lines: vec![], of: vec![ABSENT; stored] };
    let (mut columns, mut unknown, mut held) = (vec![Labels::default(); wanted.len()], Unknown::default(), 0);
    for (line, row) in keyed.rows().filter(|(line, _)| *line > header_line) {
        let field = |at: usize| row.get(at).map_or("", String::as_str);
        let id = field(keyed.id_column);
        let Some(first) = keyed.index.rows(id).next() else {
            unknown.push(line, id);
            continue;
        };
        // Only blanks between fields could hide which one is absent.
        if used(&row) > header.len() || keyed.delimiter == ' ' && row.len() < header.len() {
            let (found, named, delimiter) = (row.len(), header.len(), keyed.delimiter);
            let remedy = format!("put quotes around any value that is empty or holds a {delimiter:?}");
            return Err(at_line(line, format!("it has {found} fields, and the header {named}: {remedy}")));
        }
        let earlier = rows.of[first as usize];
        if earlier != ABSENT {
            if wanted.iter().zip(&columns).any(|(&at, column)| column.get(earlier as usize) != field(at)) {
                let earlier = rows.lines[earlier as usize];
                return Err(at_line(line, format!("'{id}' has other values on line {earlier}: keep one")));
            }
            continue;
        }
        keyed.index.rows(id).for_each(|row| rows.of[row as usize] = rows.lines.len() as u32);
        rows.lines.push(line);
        for (&at, column) in wanted.iter().zip(&mut columns) {
            column.push(field(at).as_bytes(), &keyed.name, line as u64)?;
        }
        held = 8 * rows.lines.len() as u64 + columns.iter().map(Labels::bytes).sum::<u64>();
        context.resources.admit(2 * held, || format!("holding {} columns of {}", wanted.len(), keyed.name))?;
    }
    keyed.warn_of_unknown(&unknown, ids);
    match rows.of.iter().filter(|&&row| row == ABSENT).count() {
        0 => {}
        absent => {
            log::warn!("{absent} of {stored} {}s are not in {}, so their values are missing", ids.noun(), keyed.name)
        }
    }

    let rows = Arc::new(rows);
    // Without a header, a column is empty or numbers the rows.
    let is_wanted = |(at, labels): &(usize, Labels)| {
        !header[*at].is_empty() || *at > 0 && labels.iter().any(|label| !label.is_empty())
    };
    let column = |(at, labels): (usize, Labels)| {
        let name = if header[at].is_empty() { format!("column_{}", at + 1) } else { header[at].clone() };
        typed::column(&name, labels, rows.clone(), options.text.contains(&name))
    };
    let columns = wanted.into_iter().zip(columns).filter(is_wanted).map(column).collect::<Result<Vec<_>>>()?;
    if columns.is_empty() {
        return Err(Error::invalid(&keyed.name, "it has only ids: put the values beside them, under a header"));
    }
    Ok((columns, held + 4 * stored as u64))
}

/// The fields of a row, without the empty ones at its end.
fn used(row: &[String]) -> usize {
    row.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)
}

/// The kinds of letters in an id, in their order, which most ids of one store share.
fn outline(id: &str) -> Vec<char> {
    let kind = |letter: char| match letter {
        '0'..='9' => '9',
        'A'..='Z' => 'A',
        'a'..='z' => 'a',
        other => other,
    };
    let mut kinds: Vec<char> = id.chars().map(kind).collect();
    kinds.dedup();
    kinds
}

/// The header, with a field above each column, among the titles and the unknown ids before the first known one.
fn find_header(keyed: &Keyed) -> std::result::Result<(usize, Vec<String>), String> {
    let at = keyed.id_column;
    let known: Vec<_> =
        keyed.rows().map(|row| row.1).filter(|row| keyed.is_known(row, at)).take(SAMPLED_ROWS).collect();
    let widest = known.iter().map(|row| used(row)).max().unwrap_or(0);
    let narrowest = known.iter().map(Vec::len).min().unwrap_or(0);
    if widest < 2 && narrowest < 2 {
        return Err("it has only ids: put the values beside them, under a header".into());
    }
    let outlines: HashSet<_> = known.iter().map(|row| outline(&row[at])).collect();
    let values: HashSet<(usize, &String)> = known.iter().flat_map(|row| row.iter().enumerate()).collect();
    let is_data = |row: &[String]| {
        let mut others = row.iter().enumerate().filter(|(column, _)| *column != at);
        row.len() >= narrowest
            && (outlines.contains(&outline(&row[at]))
                || others.all(|field| field.1.parse::<f64>().is_ok() || values.contains(&field)))
    };

    let before = keyed.rows().take_while(|(_, row)| !keyed.is_known(row, at)).take(SAMPLED_ROWS);
    let rank = |row: &[String]| match row.get(at) {
        Some(heading) if names_ids(heading) && used(row) > 1 => Some(0),
        Some(heading) if heading.is_empty() && used(row) >= widest => Some(1),
        _ if is_data(row) => None,
        _ if used(row) >= widest.min(narrowest) => Some(2),
        _ => (row.len() + 1 == narrowest && used(row) + 1 >= widest).then_some(3),
    };
    let ranked: Vec<_> = before.filter_map(|(line, row)| Some((rank(&row)?, line, row))).collect();
    let best = ranked.iter().map(|found| found.0).min();
    let mut best: Vec<_> = ranked.into_iter().filter(|found| Some(found.0) == best).collect();
    match best.pop() {
        None => Err("no header names its columns: add one above them, with 'id' over the ids".into()),
        Some((2, line, _)) if !best.is_empty() => {
            Err(format!("line {} or {line} could be its header: put 'id' over the ids", best[0].1))
        }
        Some((rank, line, mut header)) => {
            // R gives its row names no header.
            header.splice(..0, (rank == 3).then(String::new));
            Ok((line, header))
        }
    }
}

fn choose_columns(header: &[String], ids: usize, options: &TableOptions) -> std::result::Result<Vec<usize>, String> {
    let others = || (0..header.len()).filter(|&at| at != ids);
    let named = || others().map(|at| &header[at]).filter(|name| !name.is_empty());
    if let Some(name) = options.only.iter().chain(&options.text).find(|name| !named().any(|own| own == *name)) {
        return Err(format!("it has no column '{name}': choose from {}", choices(named())));
    }
    let wanted: Vec<_> = others().filter(|&at| options.only.is_empty() || options.only.contains(&header[at])).collect();
    let mut seen = HashSet::new();
    match wanted.iter().map(|&at| &header[at]).find(|name| !name.is_empty() && !seen.insert(*name)) {
        Some(name) => Err(format!("two columns are named '{name}': rename one")),
        None => Ok(wanted),
    }
}
