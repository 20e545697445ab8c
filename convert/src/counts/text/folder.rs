//! The three files of a Matrix Market folder, under the names that Cell Ranger and public archives give them.

use std::path::{Path, PathBuf};

use cytearc_storage::io::{self, Listing, child, with_path};
use cytearc_storage::{Context, Error, Result, choices};

use crate::counts::choose_genome;

/// The words that name each kind of file, best first.
const MATRIX: &[&str] = &["matrix", "counts", "count"];
pub(super) const CELLS: &[&str] = &["barcodes", "barcode", "cell_metadata", "cells"];
pub(super) const FEATURES: &[&str] = &["features", "genes", "peaks", "feature", "gene"];
const TABLE_ENDINGS: &[&str] = &[".tsv", ".txt", ".csv"];
/// What is looked for on a server that lists no folders.
const USUAL_NAMES: [&str; 4] = ["matrix.mtx", "barcodes.tsv", "features.tsv", "genes.tsv"];

/// The names in a folder that are not hidden, sorted.
fn names_in(folder: &Path, context: &Context) -> Result<Vec<String>> {
    let store = io::open(folder, context)?;
    let mut names = match store.list("") {
        Err(error) if error.io_kind() == Some(std::io::ErrorKind::Unsupported) => {
            let usual = USUAL_NAMES.iter().flat_map(|name| [name.to_string(), format!("{name}.gz")]);
            usual.clone().for_each(|name| store.expect(&name, io::Extent::Range(0..1)));
            usual
                .filter_map(|name| store.open(&name).map(|found| found.and(Some(name))).transpose())
                .collect::<Result<_>>()?
        }
        listing => listing.map(|Listing { objects, folders }| [objects, folders].concat())?,
    };
    // Where a file was unpacked beside its archive, they count once.
    let all = names.clone();
    names.retain(|name| {
        !name.starts_with('.') && !name.strip_suffix(".gz").is_some_and(|plain| all.iter().any(|other| other == plain))
    });
    names.sort();
    Ok(names)
}

/// A name in lower case, without `.gz` and one of `endings`, which it must have.
pub(super) fn stem(name: &str, endings: &[&str]) -> Option<String> {
    let name = name.to_lowercase();
    endings.iter().find_map(|ending| name.trim_end_matches(".gz").strip_suffix(ending)).map(String::from)
}

/// The rank of the word for its kind in `stem`, and the rest of the stem, which names the sample.
fn sample(stem: &str, words: &[&str]) -> (Option<usize>, String) {
    let found = words.iter().enumerate().find_map(|(rank, word)| Some((rank, stem.rsplit_once(word)?)));
    let rest = found.map_or(stem.into(), |(_, (before, after))| [before, after].concat());
    (found.map(|found| found.0), rest.replace(['_', '-', '.', ' '], ""))
}

fn matrices_in(folder: &Path, context: &Context) -> Result<Vec<String>> {
    Ok(names_in(folder, context)?.into_iter().filter(|name| stem(name, &[".mtx"]).is_some()).collect())
}

/// The matrix in `folder`, or in a folder in it that is named after its genome.
pub(in crate::counts) fn find_matrix(
    folder: &Path,
    genome: Option<&str>,
    context: &Context,
) -> Result<Option<PathBuf>> {
    let mut folder = folder.to_owned();
    if matrices_in(&folder, context)?.is_empty() {
        let mut genomes = names_in(&folder, context)?;
        genomes.retain(|name| matrices_in(&child(&folder, name), context).is_ok_and(|matrices| !matrices.is_empty()));
        if genomes.is_empty() {
            return Ok(None);
        }
        folder = child(&folder, choose_genome(&io::shown(&folder), &genomes, genome)?);
    }
    match &matrices_in(&folder, context)?[..] {
        [only] => Ok(Some(child(&folder, only))),
        several => Err(Error::invalid(
            folder.display(),
            format!("it has several matrices: give the path of one of {}", choices(several)),
        )),
    }
}

fn folder_of(file: &Path) -> PathBuf {
    with_path(file, |file| file.parent().unwrap_or(Path::new("")).into())
}

/// The table beside `matrix` that one of `words` names: that of its sample, or else one that no other sample claims.
pub(super) fn find_table(matrix: &Path, words: &[&str], context: &Context) -> Result<PathBuf> {
    let folder = folder_of(matrix);
    let names = names_in(if folder.as_os_str().is_empty() { Path::new(".") } else { &folder }, context)?;
    let sample_of = |name: &str| stem(name, &[".mtx"]).map(|stem| sample(&stem, MATRIX).1);
    let own = Path::new(&io::shown(matrix)).file_name().and_then(|name| sample_of(&name.to_string_lossy()));
    let others: Vec<String> = names.iter().filter_map(|name| sample_of(name)).collect();
    let mut tables = Vec::new();
    for name in &names {
        let Some(stem) = stem(name, TABLE_ENDINGS) else { continue };
        let (Some(rank), sample) = sample(&stem, words) else { continue };
        let is_own = Some(&sample) == own.as_ref();
        // "genes_barcodes.tsv" names barcodes, and "cells_genes.tsv" genes.
        let last = |words: &[&str]| words.iter().filter_map(|word| stem.rfind(word)).max();
        if is_own || !others.contains(&sample) && last(words) == last(CELLS).max(last(FEATURES)) {
            tables.push(((!is_own, if is_own { rank } else { 0 }), name));
        }
    }
    tables.sort();
    let best: Vec<_> = tables.iter().filter(|table| table.0 == tables[0].0).map(|table| table.1).collect();
    let problem = match best[..] {
        [only] => return Ok(child(&folder, only)),
        [] => format!("it has no table of {0} beside it: add {0}.tsv, named with the matrix's prefix", words[0]),
        _ => format!("its {} may be any of {}: give one the matrix's prefix, alone", words[0], choices(best)),
    };
    Err(Error::invalid(matrix.display(), problem))
}
