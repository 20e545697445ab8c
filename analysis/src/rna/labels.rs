use std::collections::HashMap;
use std::hash::Hash;

use cytearc_storage::table::{Table, bands};
use cytearc_storage::{Error, Result, Values};

/// A label, such as its sample or batch, for each of some cells.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Labels {
    /// Each cell's place in `names`.
    pub codes: Vec<u32>,
    /// The labels, in the order in which they first occur.
    pub names: Vec<String>,
}

fn code_of<K: Eq + Hash>(known: &mut HashMap<K, u32>, key: K, on_new: impl FnOnce(&K)) -> u32 {
    let next = known.len() as u32;
    *known.entry(key).or_insert_with_key(|key| {
        on_new(key);
        next
    })
}

impl Labels {
    /// The labels in a column for the cells marked in `among`, each of which must have one.
    pub fn read(table: &Table, column: &str, among: &[bool]) -> Result<Self> {
        let (source, mut known, mut lacking) = (table.column(column)?, HashMap::new(), Vec::new());
        let mut labels = Self { codes: Vec::new(), names: Vec::new() };
        for rows in bands(table.rows()) {
            let band = source.read(rows.clone())?;
            let mut missing = band.missing.unwrap_or_else(|| vec![false; rows.len()]);
            if let Values::Numbers(numbers) = &band.values {
                missing.iter_mut().zip(numbers.to_f64()).for_each(|(missing, number)| *missing |= number.is_nan());
            }
            for ((row, label), missing) in rows.zip(band.values.into_text()).zip(missing).filter(|it| among[it.0.0]) {
                if missing || label.trim().is_empty() {
                    lacking.push(row);
                } else {
                    labels.codes.push(code_of(&mut known, label, |label| labels.names.push(label.clone())));
                }
            }
        }
        let Some(&first) = lacking.first() else { return Ok(labels) };
        let id = table.column("ids")?.read(first..first + 1)?.values.into_text().concat();
        let problem = format!(
            "the column '{column}' has no label for {} of the selected cells, first '{id}': \
             fill in the missing labels, or leave those cells out",
            lacking.len()
        );
        Err(Error::invalid(table.group.place(), problem))
    }

    /// The same label for each of `cells`.
    pub(super) fn uniform(cells: usize) -> Self {
        Self { codes: vec![0; cells], names: vec!["all cells".into()] }
    }

    /// A label for each combination of the labels in `columns`, of which there is at least one.
    pub fn combined(columns: &[Self]) -> Self {
        columns[1..].iter().fold(columns[0].clone(), |left, right| {
            let (mut known, mut names) = (HashMap::new(), Vec::new());
            let name = |&(a, b): &(u32, u32)| format!("{}, {}", left.names[a as usize], right.names[b as usize]);
            let pairs = left.codes.iter().copied().zip(right.codes.iter().copied());
            Self { codes: pairs.map(|pair| code_of(&mut known, pair, |pair| names.push(name(pair)))).collect(), names }
        })
    }

    /// The cells that have each label.
    pub(super) fn members(&self) -> Vec<Vec<u32>> {
        let mut members = vec![Vec::new(); self.names.len()];
        self.codes.iter().zip(0..).for_each(|(&code, cell)| members[code as usize].push(cell));
        members
    }
}
