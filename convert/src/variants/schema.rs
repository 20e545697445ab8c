//! The fields, contigs and filters of all inputs, declared or not.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// The columns that every record has, which come before the fields.
pub(super) mod fixed {
    pub const CONTIG: usize = 0;
    pub const POSITION: usize = 1;
    pub const LENGTH: usize = 2;
    pub const QUALITY: usize = 3;
    pub const ID: usize = 4;
    pub const ALLELES: usize = 5;
    pub const FILTERS: usize = 6;
    pub const COUNT: usize = 7;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Kind {
    Integer,
    Float,
    Flag,
    Character,
    String,
    Genotype,
}

/// How many values a field has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Number {
    /// So many, or with 0 any number.
    Fixed(usize),
    PerAllele,
    PerAlternate,
    PerGenotype,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Field {
    pub name: String,
    /// Whether it is in FORMAT, and not in INFO.
    pub per_sample: bool,
    pub kind: Kind,
    pub number: Number,
    /// `None` if no header declares it.
    pub description: Option<String>,
}

impl Field {
    /// A field that no header declares, which is text, as it is for bcftools.
    pub fn undeclared(name: &str, per_sample: bool) -> Self {
        let kind = if per_sample && name == "GT" { Kind::Genotype } else { Kind::String };
        Self { name: name.into(), per_sample, kind, number: Number::Fixed(1), description: None }
    }

    pub fn category(&self) -> &'static str {
        if self.per_sample { "FORMAT" } else { "INFO" }
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.category(), self.name)
    }
}

/// Where in the input a name is met: the piece, and a count within it. Threads meet names in any order.
pub(super) type Moment = (usize, usize);

/// Names that are numbered as they are met, and ranked by where they first come in the input.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Names<T> {
    numbers: HashMap<String, usize>,
    pub entries: Vec<(String, Moment, Option<T>)>,
}

impl<T> Names<T> {
    pub fn number(&mut self, name: &str, moment: Moment) -> usize {
        let number = *self.numbers.entry(name.into()).or_insert_with(|| {
            self.entries.push((name.into(), moment, None));
            self.entries.len() - 1
        });
        self.entries[number].1 = self.entries[number].1.min(moment);
        number
    }

    /// Takes in the names of a copy that has gone its own way, and returns whether they keep their numbers.
    fn absorb(&mut self, other: Self) -> bool {
        let moved =
            other.entries.iter().enumerate().filter(|(at, (name, moment, _))| self.number(name, *moment) != *at);
        moved.count() == 0
    }

    pub fn contains(&self, name: &str) -> bool {
        self.numbers.contains_key(name)
    }

    /// The numbers in order of first appearance, and the place of each number in that order.
    pub fn ranked(&self) -> (Vec<usize>, Vec<usize>) {
        let mut order: Vec<usize> = (0..self.entries.len()).collect();
        order.sort_by_key(|&number| self.entries[number].1);
        let mut ranks = vec![0; order.len()];
        order.iter().enumerate().for_each(|(rank, &number)| ranks[number] = rank);
        (order, ranks)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Schema {
    /// The fixed columns, then the fields that are kept.
    pub columns: Vec<Field>,
    numbers: HashMap<(bool, String), usize>,
    /// With their lengths.
    pub contigs: Names<u64>,
    /// With their descriptions.
    pub filters: Names<String>,
    /// The other `##key=value` lines.
    pub meta: Vec<(String, String)>,
}

/// The most fields. Junk in an INFO column would otherwise make one for each word.
const MAX_FIELDS: usize = 10_000;

impl Schema {
    pub fn new() -> Self {
        let kinds =
            [Kind::Integer, Kind::Integer, Kind::Integer, Kind::Float, Kind::String, Kind::String, Kind::Integer];
        let columns = kinds.map(|kind| Field { kind, ..Field::undeclared("", false) }).into();
        let mut filters = Names::default();
        filters.number("PASS", (0, 0));
        Self { columns, numbers: HashMap::new(), contigs: Names::default(), filters, meta: Vec::new() }
    }

    /// Takes in the names that a copy of it has met, and returns whether they all keep their numbers.
    pub fn absorb(&mut self, other: Self) -> Result<bool, String> {
        let mut is_same = self.contigs.absorb(other.contigs) & self.filters.absorb(other.filters);
        for (at, field) in other.columns.into_iter().enumerate().skip(fixed::COUNT) {
            is_same &= self.column(Field { description: None, ..field })? == at;
        }
        Ok(is_same)
    }

    /// The column of a field, which is added if it is new.
    pub fn column(&mut self, field: Field) -> Result<usize, String> {
        let Some(&column) = self.numbers.get(&(field.per_sample, field.name.clone())) else {
            if self.columns.len() >= MAX_FIELDS + fixed::COUNT {
                return Err(format!("it has more than {MAX_FIELDS} fields: choose some with --fields"));
            }
            self.numbers.insert((field.per_sample, field.name.clone()), self.columns.len());
            self.columns.push(field);
            return Ok(self.columns.len() - 1);
        };
        let known = &mut self.columns[column];
        if field.description.is_some() {
            if known.kind != field.kind {
                let name = field.full_name();
                return Err(format!(
                    "{name} is {:?} here and {:?} in an earlier input: pass --exclude-fields {name}, or mend the header",
                    field.kind, known.kind
                ));
            }
            known.number = if known.number == field.number || known.description.is_none() {
                field.number
            } else {
                Number::Fixed(0)
            };
            known.description = known.description.take().or(field.description);
        }
        Ok(column)
    }
}
