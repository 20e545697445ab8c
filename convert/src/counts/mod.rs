//! Count matrices in foreign files, imported to a prepared count store.

mod anndata;
mod assays;
mod dataframe;
mod ids;
mod matrix;
mod regroup;
mod tenx;

use std::path::Path;

use cytearc_storage::counts::{self, NewAssay, WriteOptions, Written};
use cytearc_storage::io::local_path;
use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Context, Draft, Error, Result};

use crate::tree::{Hdf5, Tree};
use matrix::Matrix;

/// How counts are imported.
#[derive(Debug, Clone, Default)]
pub struct ImportOptions {
    /// Which matrix of an AnnData file: `X`, `raw` or `layers/NAME`. By default, the one that holds counts.
    pub matrix: Option<String>,
    /// Whether a store that is at the output is replaced.
    pub overwrite: bool,
    /// The profile and the layout.
    pub write: WriteOptions,
}

/// What a reader found in a file. The first column of each table is `ids`.
struct Source {
    cells: Vec<ColumnSource>,
    features: Vec<ColumnSource>,
    matrix: Matrix,
}

/// Imports an h5ad or a 10x HDF5 file, and returns each assay's name and what was written of it.
pub fn import(
    input: &Path,
    output: &Path,
    options: &ImportOptions,
    context: &Context,
) -> Result<Vec<(String, Written)>> {
    let input = local_path(input)?;
    let tree = Hdf5::open(input)?;
    let unknown = || {
        Error::invalid(
            input.display(),
            "it is not an h5ad or a 10x HDF5 (v3) file: convert it to one, with anndata for instance",
        )
    };
    let tree = tree.ok_or_else(unknown)?;
    crate::refuse_input_inside(input, output)?;
    let draft = Draft::create(output, options.overwrite, context)?;
    let source = if tenx::is_in(&tree)? {
        if let Some(matrix) = options.matrix.as_ref().filter(|matrix| *matrix != "X") {
            return Err(Error::invalid(
                tree.place(""),
                format!("a 10x file has one matrix, and no '{matrix}': leave out --matrix"),
            ));
        }
        tenx::read(&tree, context)?
    } else if anndata::is_in(&tree)? {
        anndata::read(&tree, options.matrix.as_deref(), context)?
    } else {
        return Err(unknown());
    };
    write(source, draft, &options.write, context)
}

fn write(source: Source, draft: Draft, options: &WriteOptions, context: &Context) -> Result<Vec<(String, Written)>> {
    let Source { mut cells, features, matrix } = source;
    let (place, tables) = (matrix.rows.place(), [cells[0].rows(), features[0].rows()]);
    if matrix.shape() != tables {
        let problem = format!("its shape is {:?}, but there are {tables:?} cell and feature names", matrix.shape());
        return Err(Error::damaged(place, problem));
    }
    let context = context.holding(matrix.bytes);
    let held = ids::make_distinct(&mut cells, "cell", &context)?;
    let context = context.holding(held + assays::FEATURE_BYTES * tables[1] as u64);
    let mut assays = assays::split(features)?;
    for assay in &mut assays {
        ids::make_distinct(&mut assay.features, "feature", &context)?;
    }
    let (rows, held) = matrix.by_cell(&context)?;
    let views: Vec<_> = assays.iter().map(|assay| assay.view(&*rows)).collect();
    let names: Vec<String> = assays.iter().map(|assay| assay.name.clone()).collect();
    let assays = assays.into_iter().zip(&views);
    let assays = assays.map(|(assay, view)| NewAssay {
        name: assay.name,
        kind: assay.kind,
        features: assay.features,
        matrix: view,
    });
    Ok(names
        .into_iter()
        .zip(counts::create(draft, cells, assays.collect(), options, &context.holding(held))?)
        .collect())
}
