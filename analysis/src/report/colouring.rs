//! A cell column as the colours of an embedding.

use std::collections::HashMap;

use cytearc_storage::table::{ColumnSource, bands};
use cytearc_storage::{DataType, Result};

use super::{numbers, picked};
use crate::html::{Figure, Shades, Spots};

/// The most distinct whole numbers that are taken for labels.
const FEW: usize = 24;
/// The most labels that are told apart.
const MOST: usize = 5000;

pub(super) enum Colouring {
    Labels(Vec<Option<u32>>, Vec<String>),
    Values(Vec<f64>),
}

impl Colouring {
    /// Reads the rows that `kept` marks. Text with too many labels, such as ids, gives `None`.
    pub fn read(column: &ColumnSource, kept: &[bool], categorical: bool) -> Result<Option<Self>> {
        let Some(data_type) = column.read(0..0)?.values.data_type() else { return Self::of_text(column, kept) };
        let values = numbers(column, kept)?;
        let most = if categorical || column.attributes.contains_key("levels") { MOST } else { FEW };
        let mut distinct: Vec<f64> = Vec::new();
        let find = |distinct: &[f64], value: &f64| distinct.binary_search_by(|other| other.total_cmp(value));
        for value in values.iter().filter(|value| !value.is_nan()) {
            if let Err(at) = find(&distinct, value) {
                if distinct.len() == most || most == FEW && data_type.is_float() {
                    return Ok(Some(Self::Values(values)));
                }
                distinct.insert(at, *value);
            }
        }
        let name =
            |&value: &f64| if data_type == DataType::Bool { (value != 0.0).to_string() } else { value.to_string() };
        let codes = values.iter().map(|value| find(&distinct, value).ok().map(|code| code as u32)).collect();
        Ok(Some(Self::Labels(codes, distinct.iter().map(name).collect())))
    }

    fn of_text(column: &ColumnSource, kept: &[bool]) -> Result<Option<Self>> {
        let (mut seen, mut codes) = (HashMap::new(), Vec::new());
        for rows in bands(kept.len()) {
            for label in picked(column.read(rows.clone())?, &kept[rows]).into_text() {
                let next = seen.len() as u32;
                codes.push((!label.is_empty()).then(|| *seen.entry(label).or_insert(next)));
            }
            if seen.len() > MOST {
                return Ok(None);
            }
        }
        let mut names: Vec<(String, u32)> = seen.into_iter().collect();
        // So that type2 comes before type10.
        let stem = |name: &str| name.trim_end_matches(|letter: char| letter.is_ascii_digit()).to_owned();
        names.sort_by_cached_key(|(name, _)| (stem(name), name.len(), name.clone()));
        let mut ranks = vec![0; names.len()];
        (0..).zip(&names).for_each(|(rank, (_, code))| ranks[*code as usize] = rank);
        codes.iter_mut().flatten().for_each(|code| *code = ranks[*code as usize]);
        Ok(Some(Self::Labels(codes, names.into_iter().map(|(name, _)| name).collect())))
    }

    pub fn figure(&self, spots: &Spots, name: &str, axes: [&str; 2]) -> Figure {
        match self {
            Self::Labels(codes, names) => spots.by_label(name, axes, codes, names),
            Self::Values(values) => {
                // A few extreme cells would leave all the others one colour.
                let mut finite: Vec<f64> = values.iter().copied().filter(|value| value.is_finite()).collect();
                let (shades, last) = (Shades::linear(name), finite.len().saturating_sub(1));
                let mut at =
                    |rank| (!finite.is_empty()).then(|| *finite.select_nth_unstable_by(rank, f64::total_cmp).1);
                let shades = match at(last / 200).zip(at(last - last / 200)) {
                    Some((low, high)) if low < high => shades.range(low, high),
                    _ => shades,
                };
                spots.by_value(name, axes, values, shades)
            }
        }
    }
}
