//! A condition on one column, such as `type=B,NK`, `percentMito<10` or `highly_variable`.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use cytearc_storage::table::{ColumnSource, bands};
use cytearc_storage::values::f16;
use cytearc_storage::{DataType, Element, Error, Numbers, Result, Values, choices, with_element};

use crate::text::{fields, flag};

/// Each operator with the orderings that satisfy it. Longer spellings come first.
const OPERATORS: [(&str, &[Ordering]); 7] = [
    ("==", &[Ordering::Equal]),
    ("!=", &[Ordering::Less, Ordering::Greater]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("=", &[Ordering::Equal]),
    ("<", &[Ordering::Less]),
    (">", &[Ordering::Greater]),
];
/// The distinct labels that are collected for a message.
const SHOWN_LABELS: usize = 1000;

pub(super) struct Condition<'a> {
    text: &'a str,
    pub column: &'a str,
    operator: &'a str,
    accepts: &'a [Ordering],
    values: &'a str,
}

impl<'a> Condition<'a> {
    /// Splits `text` at its first operator, or at the first that follows one of the `columns`.
    pub fn parse(text: &'a str, columns: &[String]) -> Self {
        let mut splits = text.char_indices().filter_map(|(at, _)| {
            let &(operator, accepts) = OPERATORS.iter().find(|(operator, _)| text[at..].starts_with(operator))?;
            Some(Self {
                text,
                column: text[..at].trim(),
                operator,
                accepts,
                values: text[at + operator.len()..].trim(),
            })
        });
        let bare = Self { text, column: text.trim(), operator: "", accepts: &[Ordering::Equal], values: "true" };
        let is_known = |condition: &Self| columns.iter().any(|name| name == condition.column);
        match splits.clone().find(is_known) {
            Some(known) => known,
            None if is_known(&bare) => bare,
            None => splits.next().unwrap_or(bare),
        }
    }

    fn is_list(&self) -> bool {
        !self.operator.starts_with(['<', '>'])
    }

    /// Clears `kept` for each row that fails it. A row whose value is missing always does.
    pub fn apply(&self, column: &ColumnSource, kept: &mut [bool]) -> Result<()> {
        let refuse = |problem: String| Error::invalid(format!("the condition '{}'", self.text), problem);
        let data_type = column.read(0..0)?.values.data_type();
        if self.operator.is_empty() && data_type != Some(DataType::Bool) {
            return Err(refuse(format!("the column is not true or false: compare it, as in '{}=VALUE'", self.column)));
        } else if !self.is_list() && data_type.is_none() {
            return Err(refuse("the column is text: compare it with = or !=".into()));
        }
        let unquoted = self.values.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(self.values);
        let mut values = if self.is_list() { fields(unquoted, ',') } else { vec![unquoted.to_owned()] };
        let mut numbers = Vec::new();
        match data_type {
            Some(data_type) => {
                for value in &values {
                    let kind = if data_type == DataType::Bool { "true or false" } else { "numbers" };
                    let problem = || refuse(format!("the column holds {kind}, unlike '{value}': correct it"));
                    numbers.push(Number::parse(value, data_type).ok_or_else(problem)?);
                }
            }
            None => {
                values = known_labels(column, unquoted, values).map_err(|error| match error {
                    Error::Invalid { problem, .. } => refuse(problem),
                    other => other,
                })?
            }
        }
        values.sort_unstable();
        for rows in bands(column.rows()) {
            let band = column.read(rows.clone())?;
            let passes: Vec<bool> = match &band.values {
                Values::Numbers(found) => self.compare(found, &numbers),
                Values::Text(found) => {
                    found.iter().map(|label| values.binary_search(label).is_ok() != (self.operator == "!=")).collect()
                }
            };
            for (at, kept) in kept[rows].iter_mut().enumerate() {
                *kept &= passes[at] && band.missing.as_ref().is_none_or(|missing| !missing[at]);
            }
        }
        Ok(())
    }

    fn compare(&self, found: &Numbers, numbers: &[Number]) -> Vec<bool> {
        with_element!(found.data_type(), T => {
            let passes = |&value: &T| {
                let holds = |number: &Number| number.order_of(value).is_some_and(|order| self.accepts.contains(&order));
                if self.operator == "!=" { numbers.iter().all(holds) } else { numbers.iter().any(holds) }
            };
            found.as_slice::<T>().iter().map(passes).collect()
        })
    }
}

/// The labels that are meant: the `whole` text if it is one, else its `parts`, none of which may be a slip.
fn known_labels(column: &ColumnSource, whole: &str, parts: Vec<String>) -> Result<Vec<String>> {
    let (mut unseen, mut seen) = (parts.iter().cloned().collect::<BTreeSet<_>>(), BTreeSet::new());
    for level in column.attributes.get("levels").and_then(|levels| levels.as_array()).into_iter().flatten() {
        unseen.remove(level.as_str().unwrap_or_default());
    }
    for rows in bands(column.rows()) {
        for label in column.read(rows)?.values.into_text() {
            if label == whole {
                return Ok(vec![label]);
            }
            unseen.remove(&label);
            if seen.len() < SHOWN_LABELS && !label.is_empty() {
                seen.insert(label);
            }
        }
    }
    match unseen.first() {
        Some(label) => Err(Error::invalid(&column.name, format!("no row is '{label}': choose from {}", choices(seen)))),
        None => Ok(parts),
    }
}

enum Number {
    Whole(i128),
    Other(f64),
}

impl Number {
    /// A float is rounded as the column's are, so that `0.1` equals a stored `0.1`.
    fn parse(text: &str, data_type: DataType) -> Option<Self> {
        let float = || text.parse::<f64>().ok().filter(|value| !value.is_nan());
        match data_type {
            DataType::Bool => flag(text).map(i128::from).or(text.parse().ok()).map(Self::Whole),
            DataType::F16 => float().map(|value| Self::Other(f16::from_f64(value).into())),
            DataType::F32 => float().map(|value| Self::Other((value as f32).into())),
            DataType::F64 => float().map(Self::Other),
            _ => text.parse().ok().map(Self::Whole).or(float().map(Self::Other)),
        }
    }

    fn order_of(&self, value: impl Element) -> Option<Ordering> {
        match self {
            Self::Whole(own) => Some(value.to_i128().cmp(own)),
            Self::Other(own) => value.to_f64().partial_cmp(own),
        }
    }
}
