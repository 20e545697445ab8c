//! The three files of a Matrix Market folder, under the names that Cell Ranger and public archives give them.

use std::path::{Path, PathBuf};

use cytearc_storage::{Error, Result, choices};

use crate::counts::choose_genome;

/// The words that name each kind of file, best first.
const MATRIX: &[&str] = &["matrix", "counts", "count"];
pub(super) const CELLS: &[&str] = &["barcodes", "barcode", "cell_metadata", "cells"];
pub(super) const FEATURES: &[&str] = &["features", "genes", "peaks", "feature", "gene"];
const TABLE_ENDINGS: &[&str] = &[".tsv", ".txt", ".csv"];

/// The names in a folder that are not hidden, sorted.
fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let entries = entries.map_err(|error| Error::io("list", folder.display(), error))?;
    let mut names: Vec<String> = entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect();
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

fn matrices_in(folder: &Path) -> Result<Vec<String>> {
    Ok(names_in(folder)?.into_iter().filter(|name| stem(name, &[".mtx"]).is_some()).collect())
}

/// The matrix in `folder`, or in a folder in it that is named after its genome.
pub(in crate::counts) fn find_matrix(folder: &Path, genome: Option<&str>) -> Result<Option<PathBuf>> {
    let mut folder = folder.to_owned();
    if matrices_in(&folder)?.is_empty() {
        let mut genomes = names_in(&folder)?;
        genomes.retain(|name| matrices_in(&folder.join(name)).is_ok_and(|matrices| !matrices.is_empty()));
        if genomes.is_empty() {
            return Ok(None);
        }
        folder.push(choose_genome(&folder.display().to_string(), &genomes, genome)?);
    }
    match &matrices_in(&folder)?[..] {
        [only] => Ok(Some(folder.join(only))),
        several => Err(Error::invalid(
            folder.display(),
            format!("it has several matrices: give the path of one of {}", choices(several)),
        )),
    }
}

/// The table beside `matrix` that one of `words` names: that of its sample, or else one that no other sample claims.
pub(super) fn find_table(matrix: &Path, words: &[&str]) -> Result<PathBuf> {
    let folder = matrix.parent().unwrap_or(Path::new(""));
    let names = names_in(&Path::new(".").join(folder))?;
    let sample_of = |name: &str| stem(name, &[".mtx"]).map(|stem| sample(&stem, MATRIX).1);
    let own = matrix.file_name().and_then(|name| sample_of(&name.to_string_lossy()));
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
        [only] => return Ok(folder.join(only)),
        [] => format!("it has no table of {0} beside it: add {0}.tsv, named with the matrix's prefix", words[0]),
        _ => format!("its {} may be any of {}: give one the matrix's prefix, alone", words[0], choices(best)),
    };
    Err(Error::invalid(matrix.display(), problem))
}
