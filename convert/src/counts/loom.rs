//! Loom: a dense HDF5 matrix of features by cells, with the attributes of its rows and columns.

use std::sync::Arc;

use cytearc_storage::io::join;
use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Context, Result, Values};

use super::dataframe::{add_names, plain_column, stored_name};
use super::embeddings::Embedding;
use super::{Matrix, Source, choice};
use crate::tree::{Dataset, Holds, Tree};

/// The attributes that may hold ids, best first.
const CELL_IDS: [&str; 7] = ["CellID", "obs_names", "cell_id", "cell_names", "barcode", "index", "_index"];
const FEATURE_IDS: [&str; 8] =
    ["Accession", "var_names", "Gene", "gene_id", "gene_names", "gene_name", "index", "_index"];

type Named = Vec<(String, Arc<dyn Dataset>)>;

pub(super) fn is_in(tree: &dyn Tree) -> Result<bool> {
    let children = tree.children("")?;
    Ok(["matrix", "row_attrs", "col_attrs"].iter().all(|part| children.iter().any(|name| name == part)))
}

pub(super) fn read(tree: &dyn Tree, asked: Option<&str>, context: &Context) -> Result<Source> {
    let present = [vec!["X".into()], tree.paths_in(&["layers"])?].concat();
    let open = |name: &str| Matrix::dense(tree.dataset(if name == "X" { "matrix" } else { name })?, true);
    let (chosen, matrix) =
        choice::choose(tree, asked.map(|name| if name == "matrix" { "X" } else { name }), &present, &open, context)?;
    let mut left_out: Vec<String> = present.iter().filter(|name| *name != chosen).cloned().collect();

    let [cell_count, feature_count] = matrix.shape();
    let (cells, wide) = table(tree, "col_attrs", &CELL_IDS, cell_count)?;
    let mut embeddings = Vec::new();
    for (name, dataset) in wide {
        match Embedding::from_dataset(&name, dataset, cell_count) {
            Some(embedding) => embeddings.push(embedding),
            None => left_out.push(join("col_attrs", &name)),
        }
    }
    let (mut features, wide) = table(tree, "row_attrs", &FEATURE_IDS, feature_count)?;
    add_names(&mut features, &["Gene"])?;
    left_out.extend(wide.iter().map(|(name, _)| join("row_attrs", name)));
    left_out.extend(tree.paths_in(&["col_graphs", "row_graphs", "col_edges", "row_edges"])?);
    Ok(Source { cells, features, matrix, embeddings, left_out })
}

/// The columns in `group`, with `ids` first, and its other datasets.
fn table(tree: &dyn Tree, group: &str, id_names: &[&str], rows: usize) -> Result<(Vec<ColumnSource>, Named)> {
    let (mut columns, mut others, mut names) = (Vec::new(), Vec::new(), tree.children(group)?);
    while let Some(name) = names.pop() {
        let path = join(group, &name);
        match tree.find_dataset(&path)? {
            Some(dataset)
                if (dataset.shape() == [rows] || dataset.shape() == [rows, 1]) && dataset.holds() != Holds::Other =>
            {
                columns.push(plain_column(&stored_name(&name), dataset))
            }
            Some(dataset) => others.push((name, dataset)),
            // A `/` in a name makes nested groups.
            None => names.extend(tree.children(&path)?.iter().map(|child| join(&name, child))),
        }
    }
    let found = id_names.iter().find_map(|id| columns.iter().position(|column| column.name.eq_ignore_ascii_case(id)));
    let ids = found.map(|at| columns.remove(at).renamed("ids")).unwrap_or_else(|| {
        log::warn!("{} has no {}: the ids are numbers from 0", tree.place(group), id_names[0]);
        ColumnSource::new("ids", rows, |rows| Ok(Values::Text(rows.map(|row| row.to_string()).collect()).into()))
    });
    columns.insert(0, ids);
    Ok((columns, others))
}
