//! The type of a column of fields: booleans, whole numbers, other numbers or text.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Error, Numbers, Result, Values};

use crate::counts::text::Labels;
use crate::counts::with_missing;

/// The row in a file of a cell or feature that it does not name.
pub(super) const ABSENT: u32 = u32::MAX;

/// How the rows of a file belong to those of a store.
pub(super) struct Rows {
    pub file: String,
    pub delimiter: char,
    /// The line of each row of the file.
    pub lines: Vec<usize>,
    /// For each row of the store, that of the file.
    pub of: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Flags,
    Whole,
    Decimal,
    DecimalComma,
    Text,
}

/// `None` and `-` may be labels, so they are missing only among numbers.
fn is_missing(field: &str, kind: Kind) -> bool {
    let is_any = |blanks: &[&str]| blanks.iter().any(|blank| blank.eq_ignore_ascii_case(field));
    ["", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan"].contains(&field)
        || kind != Kind::Text && is_any(&["na", "n/a", "nan", "null", "none", ".", "-"])
}

/// `true` or `false`, in any case.
pub(crate) fn flag(field: &str) -> Option<bool> {
    [false, true].into_iter().find(|&flag| field.eq_ignore_ascii_case(if flag { "true" } else { "false" }))
}

/// A number as Rust reads it: with a decimal point, and without what stands between its thousands.
fn plain(field: &str, kind: Kind) -> Option<Cow<'_, str>> {
    let (point, other) = if kind == Kind::DecimalComma { (',', '.') } else { ('.', ',') };
    let separators = [other, ' ', '\u{a0}', '\u{202f}', '\''];
    let (whole, rest) = field.split_at(field.find(point).unwrap_or(field.len()));
    match whole.chars().find(|letter| separators.contains(letter)) {
        None if point == '.' => Some(field.into()),
        Some(separator) if !could_be_grouped(whole, separator) => None,
        _ => Some((whole.replace(separators, "") + &rest.replacen(point, ".", 1)).into()),
    }
}

/// A number, unless reading it as one would lose its leading zeros or its last digits.
fn number<T: FromStr>(field: &str, kind: Kind) -> Option<T> {
    let field = plain(field, kind)?;
    let digits = field.trim_start_matches(['-', '+']).as_bytes();
    let is_rounded = kind != Kind::Whole && digits.len() > 15 && digits.iter().all(u8::is_ascii_digit);
    field.parse().ok().filter(|_| !is_rounded && !matches!(digits, [b'0', b'0'..=b'9', ..]))
}

fn suits(kind: Kind, field: &str) -> bool {
    match kind {
        Kind::Flags => flag(field).is_some(),
        Kind::Whole => number::<i64>(field, kind).is_some(),
        _ => number::<f64>(field, kind).is_some(),
    }
}

/// Whether `field` is whole, with `separator` between its thousands if it has any.
fn could_be_grouped(field: &str, separator: char) -> bool {
    let mut groups = field.trim_start_matches('-').split(separator);
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let first = groups.next().unwrap_or_default();
    is_digits(first)
        && groups.all(|group| group.len() == 3 && is_digits(group) && matches!(first.len(), 1..=3) && first != "0")
}

fn kind_of(name: &str, labels: &Labels, rows: &Rows) -> Result<Kind> {
    let fields = || labels.iter().enumerate().filter(|(_, field)| !is_missing(field, Kind::Decimal));
    let kinds = [Kind::Flags, Kind::Whole, Kind::Decimal, Kind::DecimalComma];
    let kind = kinds.into_iter().find(|&kind| fields().next().is_some() && fields().all(|field| suits(kind, field.1)));
    let place = |row: usize| format!("{} line {}", rows.file, rows.lines[row]);

    // Those who separate fields with semicolons mostly group thousands with points.
    for separator in [Some(','), (rows.delimiter == ';').then_some('.')].into_iter().flatten() {
        if let Some((row, field)) = fields().find(|field| field.1.contains(separator))
            && fields().all(|field| could_be_grouped(field.1, separator))
        {
            let problem = format!(
                "in '{field}' of the column '{name}', '{separator}' could group thousands or start the decimals: \
                 save it without thousands separators, with commas between fields, or pass --text {name}"
            );
            return Err(Error::invalid(place(row), problem));
        }
    }
    let numbers = fields().filter(|field| suits(Kind::Decimal, field.1) || suits(Kind::DecimalComma, field.1)).count();
    if kind.is_none()
        && 2 * numbers > fields().count()
        && let Some((row, field)) = fields().find(|field| !suits(Kind::Decimal, field.1))
    {
        log::warn!("{}: '{field}' is not a plain number, so the column '{name}' is text", place(row));
    }
    Ok(kind.unwrap_or(Kind::Text))
}

/// The column that has these `labels` in the file, in the order of the store.
pub(super) fn column(name: &str, labels: Labels, rows: Arc<Rows>, is_text: bool) -> Result<ColumnSource> {
    let kind = if is_text { Kind::Text } else { kind_of(name, &labels, &rows)? };
    // In a column that was asked for as text, NA may well mean North America.
    let is_present = move |field: &&str| if is_text { !field.is_empty() } else { !is_missing(field, kind) };
    Ok(ColumnSource::new(name, rows.of.len(), move |range| {
        let field = |&row: &u32| (row != ABSENT).then(|| labels.get(row as usize)).filter(is_present);
        let found: Vec<_> = rows.of[range].iter().map(field).collect();
        let fields = found.iter().map(|field| field.unwrap_or_default());
        let values = match kind {
            Kind::Flags => {
                Values::Numbers(Numbers::from_bools(&fields.map(|field| flag(field) == Some(true)).collect::<Vec<_>>()))
            }
            Kind::Whole => fields.map(|field| number(field, kind).unwrap_or(0)).collect::<Vec<i64>>().into(),
            Kind::Text => Values::Text(fields.map(String::from).collect()),
            _ => fields.map(|field| number(field, kind).unwrap_or(f64::NAN)).collect::<Vec<_>>().into(),
        };
        Ok(with_missing(values, &found.iter().map(|field| field.map(|_| 0)).collect::<Vec<_>>()))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(fields: &[&str], delimiter: char) -> Option<Kind> {
        let mut labels = Labels::default();
        fields.iter().for_each(|field| labels.push(field.as_bytes(), "", 0).unwrap());
        kind_of("x", &labels, &Rows { file: String::new(), delimiter, lines: vec![1; fields.len()], of: vec![] }).ok()
    }

    #[test]
    fn a_type_loses_nothing_and_is_never_guessed() {
        assert_eq!(kind(&["TRUE", "false", "NA"], ','), Some(Kind::Flags));
        assert_eq!(kind(&["0", "-12", "", "9007199254740993"], ','), Some(Kind::Whole));
        assert_eq!(kind(&["1.200", "3", "1e-3", "None"], ','), Some(Kind::Decimal));
        assert_eq!(kind(&["0,125", "1,250"], ';'), Some(Kind::DecimalComma));
        assert_eq!(kind(&["8\u{a0}387", "12"], ';'), Some(Kind::Whole));
        assert_eq!([number("1,630.87", Kind::Decimal), number("1.630,87", Kind::DecimalComma)], [Some(1630.87); 2]);
        assert_eq!(kind(&["1,2,3", "4 5"], '\t'), Some(Kind::Text));
        assert_eq!(kind(&["007", "12"], ','), Some(Kind::Text));
        assert_eq!(kind(&["123456789012345678901"], ','), Some(Kind::Text));
        assert_eq!((kind(&["1,250", "12"], '\t'), kind(&["1.250", "12"], ';')), (None, None));
    }
}
