//! Cell Ranger's HDF5, version 3: features by cells in CSC, which has the arrays of cells by features in CSR.

use cytearc_storage::{Context, Error, Result};

use super::dataframe::plain_column;
use super::{Matrix, Source};
use crate::tree::{Holds, Tree};

pub(super) fn is_in(tree: &dyn Tree) -> Result<bool> {
    Ok(tree.children("matrix")?.iter().any(|name| name == "barcodes"))
}

pub(super) fn read(tree: &dyn Tree, context: &Context) -> Result<Source> {
    let shape = tree.dataset("matrix/shape")?;
    let Ok(&[features @ (0..), cells @ (0..)]) =
        <&[i64; 2]>::try_from(&shape.read_integers(0..shape.rows().min(3))?[..])
    else {
        return Err(Error::damaged(shape.place(), "it is not two lengths"));
    };
    let names = tree.children("matrix/features")?;
    let ids = if names.iter().any(|name| name == "id") { "id" } else { "name" };
    let mut columns = vec![plain_column("ids", tree.dataset(&format!("matrix/features/{ids}"))?)];
    for name in names.iter().filter(|name| *name != ids && !name.starts_with('_')) {
        let dataset = tree.find_dataset(&format!("matrix/features/{name}"))?;
        let dataset =
            dataset.filter(|dataset| dataset.shape() == [features as usize] && dataset.holds() != Holds::Other);
        columns.extend(dataset.map(|dataset| plain_column(if name == "name" { "names" } else { name }, dataset)));
    }
    Ok(Source {
        cells: vec![plain_column("ids", tree.dataset("matrix/barcodes")?)],
        features: columns,
        matrix: Matrix::compressed(tree, "matrix", [cells as usize, features as usize], false, context)?,
    })
}
