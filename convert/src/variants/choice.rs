//! The fields, samples and regions that are kept.

use std::collections::HashMap;
use std::ops::Range;

use cytearc_storage::choices;
use cytearc_storage::vcz::Region;

use super::ImportOptions;
use super::schema::{Field, Kind};

fn names(pattern: &str, field: &Field) -> bool {
    let pattern = pattern.trim();
    let is_category = |text: &str| {
        text.eq_ignore_ascii_case(field.category()) || field.per_sample && text.eq_ignore_ascii_case("FMT")
    };
    pattern == field.name
        || is_category(pattern) && field.kind != Kind::Genotype
        || pattern.split_once('/').is_some_and(|(category, name)| is_category(category) && name == field.name)
}

impl ImportOptions {
    pub(super) fn keeps(&self, field: &Field) -> bool {
        let any = |patterns: &[String]| patterns.iter().any(|pattern| names(pattern, field));
        (self.fields.is_empty() || field.kind == Kind::Genotype || any(&self.fields)) && !any(&self.excluded_fields)
    }

    /// Refuses to keep a field that is not among the `declared`, which is likely a slip of the pen.
    pub(super) fn check_fields(&self, declared: &[Field]) -> Result<(), String> {
        let is_general = |pattern: &str| {
            ["INFO", "FORMAT", "FMT", "GT", "FORMAT/GT"].iter().any(|general| general.eq_ignore_ascii_case(pattern))
        };
        let is_unknown =
            |pattern: &&String| !is_general(pattern) && !declared.iter().any(|field| names(pattern, field));
        if let Some(pattern) = self.excluded_fields.iter().find(is_unknown) {
            log::warn!("the header declares no field '{pattern}': check its spelling in --exclude-fields");
        }
        match self.fields.iter().find(is_unknown) {
            Some(pattern) => Err(format!(
                "it declares no field '{pattern}': choose from {}",
                choices(declared.iter().map(Field::full_name))
            )),
            None => Ok(()),
        }
    }
}

/// For each of the `wanted` samples, its column among an input's. `None` if they are the same.
pub(crate) fn sample_columns(wanted: &[String], found: &[String]) -> Result<Option<Vec<usize>>, String> {
    if wanted == found {
        return Ok(None);
    }
    let mut columns: HashMap<&String, usize> = found.iter().zip(0..).collect();
    let take = |name| {
        columns.remove(name).ok_or_else(|| match found.contains(name) {
            true => format!("the sample '{name}' is asked for twice: name it once"),
            false => format!(
                "it has no sample '{name}': choose from {}, with --samples or one to a line in --samples-file",
                choices(found)
            ),
        })
    };
    wanted.iter().map(take).collect::<Result<_, _>>().map(Some)
}

/// The positions of a contig that are kept, ascending and apart.
#[derive(Debug, Clone)]
pub(crate) struct Kept(Vec<Range<i64>>);

impl Kept {
    pub fn new(regions: &[Region], contig: &str) -> Self {
        if regions.is_empty() {
            return Self(vec![0..i64::MAX]);
        }
        // A whole contig also has its telomere, at POS 0.
        let positions = |region: &Region| {
            region.start as i64 + i64::from(region.start > 0)..region.end.map_or(i64::MAX, |end| end as i64 + 1)
        };
        let mut ranges: Vec<_> = regions.iter().filter(|region| region.contig == contig).map(positions).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, kept| {
            let overlaps = later.start <= kept.end;
            kept.end = kept.end.max(if overlaps { later.end } else { 0 });
            overlaps
        });
        Self(ranges)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, position: i64) -> bool {
        self.0.get(self.0.partition_point(|range| range.end <= position)).is_some_and(|range| range.start <= position)
    }
}
