//! One matrix, split into assays by the type of its features.

use std::ops::Range;

use cytearc_storage::counts::{RowSource, is_rna_kind};
use cytearc_storage::table::{Column, ColumnSource};
use cytearc_storage::{DataType, Error, Result, SparseRows, choices};

/// About the memory that a feature's row of its table takes.
pub(super) const FEATURE_BYTES: u64 = 200;

/// Each assay with the feature types that Cell Ranger and others give its features. The first is the default.
const KNOWN_TYPES: [(&str, &[&str]); 7] = [
    ("RNA", &["Gene Expression", "GEX", "mRNA"]),
    ("ATAC", &["Peaks", "Peak", "Chromatin Accessibility"]),
    ("ADT", &["Antibody Capture", "AbSeq", "Protein"]),
    ("HTO", &["Multiplexing Capture"]),
    ("CRISPR", &["CRISPR Guide Capture", "CRISPR Direct Capture"]),
    ("ANTIGEN", &["Antigen Capture"]),
    ("CUSTOM", &[]),
];

pub(crate) struct Assay {
    pub name: String,
    pub kind: String,
    pub features: Vec<ColumnSource>,
    /// Its features in the whole matrix, unless it has all.
    pub columns: Option<Vec<usize>>,
}

/// What Cell Ranger calls the features of an assay of this name and type.
pub(crate) fn feature_type<'a>(name: &'a str, kind: &str) -> &'a str {
    let kind = if is_rna_kind(kind) { "RNA" } else { kind };
    KNOWN_TYPES.iter().find(|known| known.0 == kind).and_then(|known| known.1.first()).copied().unwrap_or(name)
}

fn known_rank(feature_type: &str) -> Option<usize> {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.trim().bytes().filter(|byte| !b" _-".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    let is = |known: &&str| letters(known).eq(letters(feature_type));
    KNOWN_TYPES.iter().position(|(name, types)| is(name) || types.iter().any(is))
}

/// Makes a `column` of a feature table its names.
pub(super) fn name_by(features: &mut Vec<ColumnSource>, column: &str, place: &str) -> Result<()> {
    let Some(names) = features.iter().find(|own| own.name == column).map(|own| own.renamed("names").as_text()) else {
        let others = choices(features.iter().map(|own| &own.name));
        return Err(Error::invalid(place, format!("its features have no column '{column}': choose from {others}")));
    };
    features.retain(|own| own.name != "names");
    features.push(names);
    Ok(())
}

/// All features as one assay.
pub(super) fn whole(name: &str, features: Vec<ColumnSource>) -> Assay {
    let is_known = is_rna_kind(name) || KNOWN_TYPES.iter().any(|known| known.0 == name);
    Assay { name: name.into(), kind: if is_known { name } else { "Assay" }.into(), features, columns: None }
}

/// Splits a feature table by its column of feature types. Without one, all features are RNA.
pub(crate) fn split(features: Vec<ColumnSource>) -> Result<Vec<Assay>> {
    let mut groups: Vec<(Option<usize>, String, Vec<usize>)> = Vec::new();
    for column in features.iter().filter(|column| matches!(&column.name[..], "feature_types" | "feature_type")) {
        groups.clear();
        for (feature, feature_type) in column.read_all()?.values.into_text().iter().enumerate() {
            let rank = known_rank(feature_type);
            let cleaned = || feature_type.replace(|letter: char| !letter.is_alphanumeric(), "_");
            let name = rank.map_or_else(
                || if feature_type.is_empty() { "Other".into() } else { cleaned() },
                |rank| KNOWN_TYPES[rank].0.into(),
            );
            match groups.iter_mut().find(|group| group.1 == name) {
                Some(group) => group.2.push(feature),
                None => groups.push((rank, name, vec![feature])),
            }
        }
        // CELLxGENE has gene biotypes in a column of this name, and those are not assays.
        if groups.iter().any(|group| group.0.is_some()) && !groups.iter().any(|group| group.1 == "protein_coding") {
            break;
        }
        groups.clear();
    }
    groups.sort_by_key(|group| group.0.unwrap_or(usize::MAX));
    let kind = |rank: Option<usize>| rank.map_or("Assay", |rank| KNOWN_TYPES[rank].0).to_owned();
    if groups.len() <= 1 {
        let kind = kind(groups.first().map_or(Some(0), |group| group.0));
        return Ok(vec![Assay { name: kind.clone(), kind, features, columns: None }]);
    }
    if groups[0].0 != Some(0) && groups.iter().any(|group| group.0.is_none()) {
        let unknown = choices(groups.iter().filter(|group| group.0.is_none()).map(|group| &group.1));
        let default = &groups[0].1;
        log::warn!(
            "no assay is RNA, so {default} is the default: if genes are among {unknown}, call their type 'Gene Expression'"
        );
    }
    let whole: Vec<Column> = features.iter().map(ColumnSource::read_all).collect::<Result<_>>()?;
    let assay = |(rank, name, columns): (Option<usize>, String, Vec<usize>)| {
        let part = |(source, column): (&ColumnSource, &Column)| {
            let missing = column.missing.as_ref().map(|missing| columns.iter().map(|&at| missing[at]).collect());
            let mut part = ColumnSource::from_values(
                &source.name,
                Column { values: column.values.take(columns.iter().copied().map(Some)), missing },
            );
            part.attributes = source.attributes.clone();
            part
        };
        Assay {
            name,
            kind: kind(rank),
            features: features.iter().zip(&whole).map(part).collect(),
            columns: Some(columns),
        }
    };
    Ok(groups.into_iter().map(assay).collect())
}

impl Assay {
    pub fn view<'a>(&self, whole: &'a dyn RowSource) -> View<'a> {
        View::new(whole, self.columns.as_deref())
    }
}

impl<'a> View<'a> {
    /// These columns of `whole`, or all.
    pub fn new(whole: &'a dyn RowSource, columns: Option<&[usize]>) -> Self {
        let numbers = columns.map(|columns| {
            let mut numbers = vec![None; whole.shape()[1]];
            columns.iter().zip(0..).for_each(|(&column, number)| numbers[column] = Some(number));
            numbers
        });
        Self { whole, features: columns.map_or(whole.shape()[1], <[usize]>::len), numbers, address: None }
    }
}

/// One assay's columns of the whole matrix.
pub(crate) struct View<'a> {
    whole: &'a dyn RowSource,
    features: usize,
    /// The number in the assay of each column of the whole matrix.
    numbers: Option<Vec<Option<u32>>>,
    pub address: Option<Vec<u8>>,
}

impl RowSource for View<'_> {
    fn place(&self) -> String {
        self.whole.place()
    }

    fn shape(&self) -> [usize; 2] {
        [self.whole.shape()[0], self.features]
    }

    fn data_type(&self) -> DataType {
        self.whole.data_type()
    }

    fn entries_before(&self, row: usize) -> u64 {
        self.whole.entries_before(row)
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        self.whole.read_rows(rows, out)?;
        if let Some(numbers) = &self.numbers {
            // An entry outside the whole matrix stays outside, for the writer to refuse.
            out.retain_columns(|column| numbers.get(column as usize).copied().unwrap_or(Some(u32::MAX)));
        }
        Ok(())
    }

    fn read_values(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        if self.numbers.is_some() { self.read_rows(rows, out) } else { self.whole.read_values(rows, out) }
    }

    fn next_boundary(&self, row: usize) -> usize {
        self.whole.next_boundary(row)
    }

    fn address(&self) -> Option<Vec<u8>> {
        self.address.clone()
    }

    fn reader_bytes(&self) -> u64 {
        self.whole.reader_bytes()
    }
}
