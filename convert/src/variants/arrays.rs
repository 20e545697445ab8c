//! The name, type and shape of each array, from what its column was seen to hold.

use std::collections::HashSet;

use cytearc_storage::zarr::ElementType;
use cytearc_storage::{DataType, choices};
use serde::{Deserialize, Serialize};

use super::builder::Seen;
use super::column::size_for;
use super::schema::{Field, Kind, Number, Schema, fixed};

/// How a column's entries become an array's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Content {
    Numbers,
    /// Values that commas separate, unless the array has room for only one.
    Text,
    Flag,
    /// Whether the text is a dot.
    IsDot,
    /// A contig's number, as its rank.
    Contig,
    /// Filters' numbers, as a flag for each rank.
    Filters,
    /// Planes of calls, which also give the mask and the phases.
    Calls,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Planned {
    pub name: String,
    pub description: String,
    /// The column's first bucket in a batch.
    pub bucket: usize,
    pub content: Content,
    pub element: ElementType,
    pub per_sample: bool,
    /// The axis after variants and samples.
    pub last_axis: Option<(String, usize)>,
    /// The bytes of its longest entry.
    pub longest: usize,
}

fn integers(size: usize) -> ElementType {
    ElementType::Number([DataType::I8, DataType::I16, DataType::I32, DataType::I64][size.ilog2() as usize])
}

pub(super) fn plan(schema: &Schema, seen: &[Seen], samples: usize, sample_chunks: usize) -> Vec<Planned> {
    let alleles = seen[fixed::ALLELES].most.max(2);
    let site =
        |name: &str, column: usize, content, element, last_axis: Option<(&str, usize)>, description: &str| Planned {
            name: format!("variant_{name}"),
            description: description.into(),
            bucket: column,
            content,
            element,
            per_sample: false,
            last_axis: last_axis.map(|(name, len)| (name.into(), len)),
            longest: seen[column].longest,
        };
    let (flag, size_of) =
        (ElementType::Number(DataType::Bool), |column: usize| size_for(seen[column].low, seen[column].high));
    let mut arrays = vec![
        site(
            "contig",
            fixed::CONTIG,
            Content::Contig,
            integers(size_for(0, schema.contigs.entries.len() as i64)),
            None,
            "The index of CHROM in contig_id",
        ),
        // Narrower positions would overflow in readers' arithmetic.
        site(
            "position",
            fixed::POSITION,
            Content::Numbers,
            integers(size_of(fixed::POSITION).max(4)),
            None,
            "POS, counted from 1",
        ),
        site(
            "length",
            fixed::LENGTH,
            Content::Numbers,
            integers(size_of(fixed::LENGTH)),
            None,
            "The bases of the reference that are covered",
        ),
        site("quality", fixed::QUALITY, Content::Numbers, ElementType::Number(DataType::F32), None, "QUAL"),
        site("id", fixed::ID, Content::Text, ElementType::Utf8, None, "ID"),
        site("id_mask", fixed::ID, Content::IsDot, flag, None, ""),
        site("allele", fixed::ALLELES, Content::Text, ElementType::Utf8, Some(("alleles", alleles)), "REF, then ALT"),
        site(
            "filter",
            fixed::FILTERS,
            Content::Filters,
            flag,
            Some(("filters", schema.filters.entries.len())),
            "Which of filter_id are in FILTER",
        ),
    ];

    let fields = || schema.columns.iter().zip(seen).skip(fixed::COUNT);
    let ploidy = fields()
        .find(|(field, _)| field.kind == Kind::Genotype && samples > 0)
        .map(|(_, seen)| if seen.most == 0 { 2 } else { seen.most });
    let genotypes = match ploidy {
        Some(ploidy) => (1..=ploidy).fold(1usize, |count, at| count.saturating_mul(alleles + at - 1) / at),
        None => fields()
            .filter(|(field, _)| field.number == Number::PerGenotype)
            .map(|(_, seen)| seen.most)
            .max()
            .unwrap_or(0),
    };
    let mut names: HashSet<String> = arrays.iter().map(|array| array.name.clone()).collect();
    names.extend(["", "_mask", "_phased"].map(|suffix| format!("call_genotype{suffix}")));
    let mut bucket = fixed::COUNT;
    for (field, seen) in fields() {
        let first_bucket = bucket;
        bucket += if field.per_sample { sample_chunks } else { 1 };
        // An undeclared key that never has a value can only be a flag.
        let is_flag = field.kind == Kind::Flag || field.description.is_none() && !field.per_sample && seen.most == 0;
        let (content, element) = match field.kind {
            _ if field.per_sample && samples == 0 => continue,
            _ if is_flag => (Content::Flag, flag),
            Kind::Genotype => (Content::Calls, integers(size_for(0, seen.high))),
            Kind::Integer => (Content::Numbers, integers(size_for(seen.low, seen.high))),
            Kind::Float => (Content::Numbers, ElementType::Number(DataType::F32)),
            Kind::Character if !seen.has_words => (Content::Text, ElementType::Utf32(1)),
            _ => (Content::Text, ElementType::Utf8),
        };
        let (name, last_axis, description) = match content {
            Content::Calls => ("call_genotype".into(), ploidy.map(|ploidy| ("ploidy".into(), ploidy)), None),
            _ => (
                free_name(field, &mut names),
                last_axis(field, seen, alleles, genotypes).filter(|_| !is_flag),
                field.description.clone(),
            ),
        };
        let (description, per_sample) = (description.unwrap_or_default(), field.per_sample);
        arrays.push(Planned {
            name,
            description,
            bucket: first_bucket,
            content,
            element,
            per_sample,
            last_axis,
            longest: seen.longest,
        });
    }
    warn_of_doubts(fields());
    arrays
}

fn warn_of_doubts<'a>(fields: impl Iterator<Item = (&'a Field, &'a Seen)> + Clone) {
    let warn = |problem: &str, applies: fn(&Field, &Seen) -> bool| {
        let names: Vec<_> =
            fields.clone().filter(|(field, seen)| applies(field, seen)).map(|(field, _)| field.full_name()).collect();
        if !names.is_empty() {
            log::warn!("these fields {problem}: {}", choices(names));
        }
    };
    warn("have values of -1 or -2, which are stored, but which VCZ's readers take for missing", |_, seen| {
        seen.has_marks
    });
    warn("come twice in a record, and keep their first value", |_, seen| seen.repeats > 0);
    warn("are not declared in the header, so any values are kept as text", |field, _| {
        field.description.is_none() && field.kind != Kind::Genotype
    });
    if let records @ 1.. = fields.map(|(_, seen)| seen.unknown_alleles).sum::<usize>() {
        log::warn!("{records} records have a call of an allele that is not in their ALT, which is stored as it is");
    }
}

fn last_axis(field: &Field, seen: &Seen, alleles: usize, genotypes: usize) -> Option<(String, usize)> {
    let own = |len: usize| {
        (len > 1 || field.full_name() == "FORMAT/LAA")
            .then(|| (format!("{}_{}_dim", field.category(), field.name), len.max(1)))
    };
    let (name, len) = match field.number {
        Number::Fixed(declared) => return own(declared.max(seen.most)),
        Number::PerAllele => ("alleles", alleles),
        Number::PerAlternate => ("alt_alleles", alleles - 1),
        Number::PerGenotype => ("genotypes", genotypes),
    };
    if seen.most > len {
        log::warn!(
            "{} has up to {} values where its Number allows {len}, so it gets an axis of its own",
            field.full_name(),
            seen.most
        );
        return own(seen.most);
    }
    (len > 0).then(|| (name.into(), len))
}

/// The name of a field's array, changed if it cannot be stored or is taken.
fn free_name(field: &Field, taken: &mut HashSet<String>) -> String {
    let prefix = if field.per_sample { "call" } else { "variant" };
    let wanted = format!("{prefix}_{}", field.name);
    let mut name = wanted[..wanted.floor_char_boundary(200)].replace(['/', '\\', '\0'], "_");
    // macOS would put two names that differ only in case in one folder.
    while !taken.insert(if cfg!(target_os = "macos") { name.to_lowercase() } else { name.clone() }) {
        name.push('_');
    }
    if name != wanted {
        log::warn!("{} is stored as {name}", field.full_name());
    }
    name
}
