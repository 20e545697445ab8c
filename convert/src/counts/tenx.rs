//! Cell Ranger's HDF5: features by cells in CSC, which has the arrays of cells by features in CSR.

use cytearc_storage::io::join;
use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Context, Error, Result};

use super::dataframe::plain_column;
use super::{Matrix, Source, choose_genome};
use crate::tree::{Holds, Tree};

/// The group of version 3. Version 2 has one for each genome instead.
pub(super) const MATRIX: &str = "matrix";

/// The groups that hold a matrix.
pub(super) fn groups(tree: &dyn Tree) -> Result<Vec<String>> {
    let mut groups = Vec::new();
    for name in tree.children("")? {
        groups.extend(tree.children(&name)?.iter().any(|child| child == "barcodes").then_some(name));
    }
    Ok(groups)
}

pub(super) fn read(tree: &dyn Tree, groups: &[String], genome: Option<&str>, context: &Context) -> Result<Source> {
    let group = choose_genome(&tree.place(""), groups, genome)?;
    let shape = tree.dataset(&join(group, "shape"))?;
    let Ok(&[features @ (0..), cells @ (0..)]) =
        <&[i64; 2]>::try_from(&shape.read_integers(0..shape.rows().min(3))?[..])
    else {
        return Err(Error::damaged(shape.place(), "it is not two lengths"));
    };
    let mut left_out: Vec<String> = groups.iter().filter(|other| *other != group).cloned().collect();
    Ok(Source {
        cells: vec![plain_column("ids", tree.dataset(&join(group, "barcodes"))?)],
        features: feature_table(tree, group, features as usize, &mut left_out)?,
        matrix: Matrix::compressed(tree, group, [cells as usize, features as usize], false, context)?,
        embeddings: Vec::new(),
        left_out,
    })
}

fn feature_table(tree: &dyn Tree, group: &str, rows: usize, left_out: &mut Vec<String>) -> Result<Vec<ColumnSource>> {
    let mut paths = tree.paths_in(&[&join(group, "features")])?;
    let spellings = if paths.is_empty() { ["genes", "gene_names"] } else { ["features/id", "features/name"] };
    let [ids, names] = spellings.map(|name| join(group, name));
    if paths.is_empty() {
        paths = tree.paths_in(&[group])?.into_iter().filter(|path| [&ids, &names].contains(&path)).collect();
    }
    let ids = if paths.contains(&ids) { &ids } else { &names };
    let mut columns = vec![plain_column("ids", tree.dataset(ids)?)];
    for path in paths.iter().filter(|path| *path != ids && !path.contains("/_")) {
        let name = if *path == names { "names" } else { path.rsplit('/').next().unwrap_or(path) };
        match tree.find_dataset(path)?.filter(|dataset| dataset.shape() == [rows] && dataset.holds() != Holds::Other) {
            Some(dataset) => columns.push(plain_column(name, dataset)),
            None => left_out.push(path.clone()),
        }
    }
    Ok(columns)
}
