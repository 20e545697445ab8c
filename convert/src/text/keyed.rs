//! Files with a line for each cell or feature. The store's ids show their delimiter and their column of ids.

use std::collections::BTreeSet;
use std::path::Path;

use cytearc_storage::table::Table;
use cytearc_storage::{Context, Error, Result, choices};

use super::{DELIMITERS, IdIndex, fields, for_each_line};
use crate::counts::text::{Labels, heads_ids, is_heading};

/// The lines on which the delimiter and the column of ids are settled.
const SAMPLED_LINES: usize = 2000;

/// The rows of a store that a file names.
#[derive(Clone, Copy)]
pub(crate) enum Ids<'a> {
    Cells(&'a Table),
    /// These may go by their names too.
    Features(&'a Table),
}

impl Ids<'_> {
    pub fn table(&self) -> &Table {
        let (Self::Cells(table) | Self::Features(table)) = self;
        table
    }

    pub fn noun(&self) -> &'static str {
        if let Self::Cells(_) = self { "cell" } else { "feature" }
    }
}

/// Whether `label` heads a column of ids, as `sample` or `x` need not.
pub(super) fn names_ids(label: &str) -> bool {
    let word = label.trim_matches(|letter: char| !letter.is_alphanumeric()).to_lowercase();
    heads_ids(label) || ["id", "ids", "index"].contains(&&word[..])
}

pub(super) struct Keyed {
    pub name: String,
    lines: Labels,
    numbers: Vec<usize>,
    pub delimiter: char,
    pub id_column: usize,
    pub index: IdIndex,
}

/// For each column, the rows of the store that it names.
type Matches = Vec<BTreeSet<u32>>;

fn most(matches: &Matches) -> usize {
    matches.iter().map(BTreeSet::len).max().unwrap_or(0)
}

impl Keyed {
    /// Reads the file, and finds its ids. `id_column` is their header, or their column's number from 1.
    pub fn read(path: &Path, ids: Ids, id_column: Option<&str>, context: &Context) -> Result<Self> {
        let (name, mut lines, mut numbers) = (cytearc_storage::io::shown(path), Labels::default(), Vec::new());
        for_each_line(path, context, |number, line| {
            numbers.push(number);
            lines.push(line.as_bytes(), &name, number as u64)?;
            let step = || format!("reading {number} lines of {name}");
            Ok(context.resources.admit(2 * (lines.bytes() + 8 * numbers.len() as u64), step)?)
        })?;
        if numbers.is_empty() {
            return Err(Error::invalid(name, format!("it is empty: give the id of a {} on each line", ids.noun())));
        }
        let context = context.holding(lines.bytes() + 8 * numbers.len() as u64);
        let keys: &[&str] = if let Ids::Cells(_) = ids { &["ids"] } else { &["ids", "names"] };
        let mut best: Option<(&str, IdIndex, char, Matches)> = None;
        for key in keys {
            let index = IdIndex::new(&ids.table().column(key)?, &context)?;
            if let Some((delimiter, matches)) = best_delimiter(&lines, &index)
                && best.as_ref().is_none_or(|best| most(&matches) > most(&best.3))
            {
                best = Some((key, index, delimiter, matches));
            }
        }
        let Some((key, index, delimiter, matches)) = best else {
            let own = ids.table().column("ids")?.read(0..ids.table().rows().min(3))?.values.into_text();
            let last: String = lines.get(lines.len() - 1).chars().take(60).collect();
            let problem = format!(
                "it names no {} of the store, as in its line '{last}': write the ids as the store does ({})",
                ids.noun(),
                own.join(", ")
            );
            return Err(Error::invalid(name, problem));
        };
        if key == "names" {
            log::info!("{name} is matched by the features' names");
        }
        let mut keyed = Self { name, lines, numbers, delimiter, id_column: 0, index };
        keyed.id_column =
            keyed.choose_column(&matches, id_column).map_err(|problem| Error::invalid(&keyed.name, problem))?;
        Ok(keyed)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        self.lines.bytes() + 8 * self.numbers.len() as u64 + self.index.bytes()
    }

    fn choose_column(&self, matches: &Matches, asked: Option<&str>) -> std::result::Result<usize, String> {
        let top: Vec<_> = self.rows().take(20).map(|(_, row)| row).collect();
        let is_headed = |at: usize, is: &dyn Fn(&str) -> bool| {
            // R's header leaves out the first column.
            let shift = |row: &Vec<String>| usize::from(row.len() + 1 == matches.len());
            top.iter().any(|row| at.checked_sub(shift(row)).and_then(|at| row.get(at)).is_some_and(|field| is(field)))
        };
        let mut columns = (0..matches.len()).filter(|&at| !matches[at].is_empty());
        if let Some(asked) = asked {
            let is_asked = |field: &str| field.eq_ignore_ascii_case(asked);
            return (columns.find(|&at| asked.parse() == Ok(at + 1) || is_headed(at, &is_asked)))
                .ok_or_else(|| format!("it has no column '{asked}' with ids of the store: check --id-column"));
        }
        // Where ids are numbers, a column of row numbers names as many, or more.
        let is_best = |at: usize| 10 * matches[at].len() >= 9 * most(matches);
        let likely: Vec<_> = columns.filter(|&at| is_best(at) || is_headed(at, &names_ids)).collect();
        let first = (0..matches.len()).find(|&at| matches[at].len() == most(matches)).unwrap_or(0);
        let repeats_first = |&at: &usize| {
            let is_same = |row: &[String]| !self.is_known(row, at) || row.get(at) == row.get(first);
            at == first || self.rows().all(|(_, row)| is_same(&row))
        };
        match likely.iter().filter(|&&at| is_best(at) && is_headed(at, &names_ids)).collect::<Vec<_>>()[..] {
            _ if likely.iter().all(repeats_first) || self.numbers.len() == 1 => Ok(first),
            [&only] => Ok(only),
            _ => Err(format!(
                "its ids could be in any of the columns {}: choose one with --id-column",
                choices(likely.iter().map(|at| at + 1))
            )),
        }
    }

    pub fn is_known(&self, row: &[String], column: usize) -> bool {
        row.get(column).is_some_and(|id| self.index.rows(id).next().is_some())
    }

    /// The rows that hold anything, each with the number of its first line. A quoted field may span lines.
    pub fn rows(&self) -> impl Iterator<Item = (usize, Vec<String>)> {
        const MOST_LINES: usize = 100;
        // Inside quotes, one more delimiter starts no field.
        let is_open = |row: &[String], text: &str| {
            text.matches('"').count() % 2 == 1
                && fields(&format!("{text}{}x", self.delimiter), self.delimiter).len() == row.len()
        };
        let mut next = 0;
        let rows = std::iter::from_fn(move || {
            let (first, number) = (next, *self.numbers.get(next)?);
            let (mut text, mut row) = (String::new(), Vec::new());
            while next == first || is_open(&row, &text) && next < self.lines.len().min(first + MOST_LINES) {
                text.extend(["\n"; 1].into_iter().take(next - first).chain([self.lines.get(next)]));
                (row, next) = (fields(&text, self.delimiter), next + 1);
            }
            if is_open(&row, &text) {
                // A quote that never closes is part of the text, and does not swallow the lines after it.
                (row, next) = (fields(self.lines.get(first), self.delimiter), first + 1);
            }
            Some((number, row))
        });
        rows.filter(|(_, row)| row.iter().any(|field| !matches!(&field[..], "" | "\u{1a}")))
    }

    pub fn warn_of_unknown(&self, unknown: &Unknown, ids: Ids) {
        if let Some((line, id)) = &unknown.first {
            let (count, noun, name) = (unknown.count, ids.noun(), &self.name);
            log::warn!("{count} ids in {name} name no {noun} of the store, such as '{id}' on line {line}");
        }
    }
}

/// The ids of a file that the store lacks.
#[derive(Default)]
pub(super) struct Unknown {
    count: usize,
    first: Option<(usize, String)>,
}

impl Unknown {
    pub fn push(&mut self, line: usize, id: &str) {
        if !id.starts_with('#') {
            self.count += 1;
            self.first.get_or_insert_with(|| (line, id.chars().take(60).collect()));
        }
    }
}

/// The delimiter with which one column names the most rows of the store.
fn best_delimiter(lines: &Labels, index: &IdIndex) -> Option<(char, Matches)> {
    let best_among = |step: usize| {
        let matches = |delimiter| {
            let mut matches = Matches::new();
            for row in lines.iter().step_by(step).map(|line| fields(line, delimiter)) {
                matches.resize(matches.len().max(row.len()), BTreeSet::new());
                matches.iter_mut().zip(&row).for_each(|(rows, field)| rows.extend(index.rows(field).next()));
            }
            (delimiter, matches)
        };
        let all = DELIMITERS.into_iter().map(matches).filter(|(_, matches)| most(matches) > 0);
        all.reduce(|best, next| if most(&next.1) > most(&best.1) { next } else { best })
    };
    best_among(lines.len().div_ceil(SAMPLED_LINES)).or_else(|| best_among(1))
}

/// Which rows of the store a list names: in a column of any table, or all on one line.
pub(crate) fn read_id_list(path: &Path, ids: Ids, id_column: Option<&str>, context: &Context) -> Result<Vec<bool>> {
    let mut listed = vec![false; ids.table().rows()];
    let (keyed, mut unknown) = (Keyed::read(path, ids, id_column, context)?, Unknown::default());
    let is_one_line = keyed.numbers.len() == 1 && id_column.is_none();
    for (line, row) in keyed.rows() {
        let (first, count) = if is_one_line { (0, row.len()) } else { (keyed.id_column, 1) };
        for id in row.iter().skip(first).take(count) {
            if keyed.index.rows(id).map(|row| listed[row as usize] = true).count() == 0 && !is_heading(id) {
                unknown.push(line, id);
            }
        }
    }
    keyed.warn_of_unknown(&unknown, ids);
    Ok(listed)
}
