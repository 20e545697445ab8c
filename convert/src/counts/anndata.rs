//! AnnData: which of its matrices holds the counts, and the tables that go with it.

use cytearc_storage::counts::{RowSource, Slabs};
use cytearc_storage::{Context, Error, Result, SparseRows, choices};

use super::{Matrix, Source, dataframe};
use crate::tree::{Item, Tree};

/// The columns of `var` that may hold gene symbols, best first.
const NAME_COLUMNS: [&str; 6] = ["gene_symbol", "gene_symbols", "gene_name", "feature_name", "gene_short_name", "name"];

pub(super) fn is_in(tree: &dyn Tree) -> Result<bool> {
    let children = tree.children("")?;
    Ok(["obs", "var"].iter().all(|table| children.iter().any(|name| name == table)))
}

pub(super) fn read(tree: &dyn Tree, asked: Option<&str>, context: &Context) -> Result<Source> {
    let cells = dataframe::read(tree, "obs")?;
    let mut names: Vec<String> = tree.children("layers")?.iter().map(|layer| format!("layers/{layer}")).collect();
    names.splice(..0, ["X", "raw"].map(String::from));
    let mut present = Vec::new();
    for name in names {
        let is_matrix = |item| !matches!(item, Item::Dataset(dataset) if dataset.shape().is_empty());
        present.extend(tree.item(path_of(&name))?.is_some_and(is_matrix).then_some(name));
    }
    let chosen = match asked {
        Some(asked) => find(tree, asked, &present)?,
        None => choose(tree, &present, context)?,
    };

    let mut features = dataframe::read(tree, if chosen == "raw" { "raw/var" } else { "var" })?;
    for name in NAME_COLUMNS {
        let Some(column) = features.iter().find(|column| column.name.eq_ignore_ascii_case(name)) else { continue };
        if column.read(0..0)?.values.data_type().is_none() {
            features.push(column.renamed("names"));
            break;
        }
    }
    let mut left_out: Vec<String> = present.iter().filter(|name| *name != chosen).cloned().collect();
    for group in ["obsm", "varm", "obsp", "varp", "uns"] {
        left_out.extend(tree.children(group)?.iter().map(|name| format!("{group}/{name}")));
    }
    if !left_out.is_empty() {
        log::info!("left out: {}", left_out.join(", "));
    }
    Ok(Source { cells, features, matrix: matrix(tree, path_of(chosen), context)? })
}

fn path_of(name: &str) -> &str {
    if name == "raw" { "raw/X" } else { name }
}

fn find<'a>(tree: &dyn Tree, asked: &str, present: &'a [String]) -> Result<&'a str> {
    let spellings = [asked.replace("raw/X", "raw").replace("raw.X", "raw"), format!("layers/{asked}")];
    let exact = spellings.iter().find_map(|asked| present.iter().find(|name| *name == asked));
    let found = exact.or(present.iter().find(|name| !name.contains('/') && name.eq_ignore_ascii_case(asked)));
    found.map(String::as_str).ok_or_else(|| {
        Error::invalid(tree.place(""), format!("it has no matrix '{asked}': choose from {}", choices(present)))
    })
}

fn choose<'a>(tree: &dyn Tree, present: &'a [String], context: &Context) -> Result<&'a str> {
    let mut with_counts = Vec::new();
    for name in present {
        match holds_counts(&*matrix(tree, path_of(name), context)?.rows, context)? {
            Some(true) if name == "X" => return Ok(name),
            Some(true) => with_counts.push(name),
            Some(false) if present.len() == 1 => {
                log::warn!("{name} does not hold whole, non-negative counts: importing its values as they are")
            }
            _ => {}
        }
    }
    let problem = match (&with_counts[..], present) {
        (_, [only]) => return Ok(only),
        ([only], _) => {
            log::info!("X holds no counts and {only} does: importing {only}");
            return Ok(only);
        }
        (_, []) => "it has no matrix: save it with its counts in X".into(),
        ([], _) => format!(
            "no matrix holds whole, non-negative counts: to import one as it is, pass --matrix with one of {}",
            choices(present)
        ),
        _ => format!("X holds no counts, and several others do: pass --matrix with one of {}", choices(with_counts)),
    };
    Err(Error::invalid(tree.place(""), problem))
}

/// Whether a sample from the start, the middle and the end is of whole, non-negative numbers. `None` if all are zero.
fn holds_counts(source: &dyn RowSource, context: &Context) -> Result<Option<bool>> {
    const SAMPLE: u64 = 1 << 16;
    let slabs = Slabs::new(source, 0, context)?.rows;
    let (mut sample, mut verdict) = (SparseRows::default(), None);
    let mut picks = vec![0, slabs.len() / 2, slabs.len().saturating_sub(1)];
    picks.dedup();
    // Rows of zeros say nothing, so the search goes on from each pick until it meets a value.
    for (at, slab) in slabs.iter().enumerate() {
        if verdict.is_some() && !picks.contains(&at) {
            continue;
        }
        let enough = (slab.start + 1..slab.end).find(|&end| source.entries_in(&(slab.start..end)) >= SAMPLE);
        source.read_values(slab.start..enough.filter(|_| picks.contains(&at)).unwrap_or(slab.end), &mut sample)?;
        let values = sample.values.to_f64();
        if !values.iter().all(|value| *value >= 0.0 && value.fract() == 0.0) {
            return Ok(Some(false));
        }
        verdict = verdict.or(values.iter().any(|&value| value != 0.0).then_some(true));
    }
    Ok(verdict)
}

fn matrix(tree: &dyn Tree, path: &str, context: &Context) -> Result<Matrix> {
    if let Some(dataset) = tree.find_dataset(path)? {
        return Matrix::dense(dataset, false);
    }
    let found = tree.attributes(path)?;
    let shape = found.get("shape").and_then(|shape| serde_json::from_value::<[usize; 2]>(shape.clone()).ok());
    match (found.get("encoding-type").and_then(|kind| kind.as_str()), shape) {
        (Some("csr_matrix"), Some(shape)) => Matrix::compressed(tree, path, shape, false, context),
        (Some("csc_matrix"), Some([cells, features])) => {
            Matrix::compressed(tree, path, [features, cells], true, context)
        }
        _ => Err(Error::invalid(
            tree.place(path),
            "it is not a CSR, CSC or dense matrix: read and write it with a current anndata",
        )),
    }
}
