//! Whether the rows of a table are cells or features, where its labels make that plain.

use crate::counts::Rows;

/// What heads a column of ids, in lower case and without a plural, punctuation, `id` or `name`.
const CELL_HEADINGS: [&str; 7] = ["cell", "barcode", "cellbarcode", "spot", "obs", "bc", "bcwell"];
const FEATURE_HEADINGS: [&str; 11] = [
    "gene",
    "feature",
    "symbol",
    "genesymbol",
    "var",
    "peak",
    "ensembl",
    "ensemblgene",
    "entrez",
    "entrezgene",
    "hgncsymbol",
];
const OTHER_HEADINGS: [&str; 7] = ["", "index", "x", "v1", "unnamed0", "row", "sample"];
/// What heads a column that describes its row, though it may hold numbers.
const ANNOTATIONS: [&str; 30] = [
    "chr",
    "chrom",
    "chromosome",
    "start",
    "end",
    "stop",
    "strand",
    "length",
    "width",
    "genelength",
    "effectivelength",
    "gene",
    "entrez",
    "entrezgene",
    "cluster",
    "seuratcluster",
    "leiden",
    "louvain",
    "batch",
    "label",
    "celltype",
    "assignedcluster",
    "ncount",
    "ncountrna",
    "nfeaturerna",
    "ngene",
    "numi",
    "totalcount",
    "percentmt",
    "percentmito",
];
/// Genes that nearly every human or mouse table has.
const COMMON_GENES: [&str; 12] =
    ["ACTB", "B2M", "CD3E", "CD74", "EEF1A1", "FTH1", "GAPDH", "MALAT1", "MT-CO1", "RPL13", "RPS18", "TMSB4X"];

fn is_one_of(headings: &[&str], label: &str) -> bool {
    let label = label.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
    let endings = ["", "s", "id", "ids", "name", "names"];
    endings.iter().filter_map(|ending| label.strip_suffix(ending)).any(|stem| headings.contains(&stem))
}

/// Whether `label` heads a column of ids, rather than being one.
pub(crate) fn is_heading(label: &str) -> bool {
    heads_ids(label) || is_one_of(&OTHER_HEADINGS, label)
}

/// Whether `label` heads a column that is neither a cell nor a feature.
pub(super) fn is_annotation(label: &str) -> bool {
    is_one_of(&ANNOTATIONS, label)
}

/// Whether `label` heads the ids of cells or of features, and nothing else.
pub(crate) fn heads_ids(label: &str) -> bool {
    is_one_of(&CELL_HEADINGS, label) || is_one_of(&FEATURE_HEADINGS, label)
}

/// What these labels plainly name.
fn kind<'a>(labels: impl Iterator<Item = &'a str> + Clone) -> Option<Rows> {
    let most = |is: fn(&str) -> bool| 2 * labels.clone().filter(|label| is(label)).count() > labels.clone().count();
    let is_barcode = |label: &str| label.split(|letter| !"ACGT".contains(letter)).any(|bases| bases.len() >= 8);
    let is_ensembl = |label: &str| label.starts_with("ENS") && label.bytes().filter(u8::is_ascii_digit).count() >= 11;
    let is_common = |label: &str| COMMON_GENES.iter().any(|gene| gene.eq_ignore_ascii_case(label));
    match (most(is_barcode), most(is_ensembl) || labels.clone().any(is_common)) {
        (true, false) => Some(Rows::Cells),
        (false, true) => Some(Rows::Features),
        _ => None,
    }
}

/// What the rows are, if the heading of their labels, those labels or the columns' say so, and none disagrees.
pub(super) fn detect<'a>(
    heading: &str,
    rows: impl Iterator<Item = &'a str> + Clone,
    columns: impl Iterator<Item = &'a str> + Clone,
) -> Option<Rows> {
    let signs = [
        is_one_of(&CELL_HEADINGS, heading).then_some(Rows::Cells),
        is_one_of(&FEATURE_HEADINGS, heading).then_some(Rows::Features),
        kind(rows),
        kind(columns).map(|columns| if columns == Rows::Cells { Rows::Features } else { Rows::Cells }),
    ];
    let mut signs = signs.into_iter().flatten();
    signs.next().filter(|&first| signs.all(|sign| sign == first))
}
