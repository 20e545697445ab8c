//! AnnData of any age: its matrices, and the tables and embeddings that go with them.

use cytearc_storage::io::join;
use cytearc_storage::{Context, Error, Result};

use super::embeddings::Embedding;
use super::levels::LevelKeeper;
use super::{Matrix, Source, choice, dataframe};
use crate::tree::{Item, Tree};

pub(super) fn is_in(tree: &dyn Tree) -> Result<bool> {
    let children = tree.children("")?;
    Ok(["obs", "var"].iter().all(|table| children.iter().any(|name| name == table)))
}

/// The matrices of cells by features in the AnnData at `base`.
pub(crate) struct Matrices<'a> {
    tree: &'a dyn Tree,
    base: &'a str,
    /// Before 0.7, the parts of `raw` lie at the root.
    raw: &'static str,
    /// Those of `X`, `raw` and `layers/NAME` that it has.
    pub names: Vec<String>,
}

impl<'a> Matrices<'a> {
    pub fn of(tree: &'a dyn Tree, base: &'a str) -> Result<Self> {
        let raw = if tree.children(base)?.iter().any(|name| name == "raw.X") { "raw." } else { "raw/" };
        let mut found = Self { tree, base, raw, names: Vec::new() };
        let layers = tree.children(&join(base, "layers"))?.into_iter().map(|name| join("layers", &name));
        for name in ["X", "raw"].map(String::from).into_iter().chain(layers) {
            let is_matrix = |item| !matches!(item, Item::Dataset(dataset) if dataset.shape().is_empty());
            found.names.extend(tree.item(&found.path_of(&name))?.is_some_and(is_matrix).then_some(name));
        }
        Ok(found)
    }

    pub fn path_of(&self, name: &str) -> String {
        join(self.base, &if name == "raw" { format!("{}X", self.raw) } else { name.to_owned() })
    }

    /// The path of the table of a matrix's features.
    pub fn var_of(&self, name: &str) -> String {
        join(self.base, &format!("{}var", if name == "raw" { self.raw } else { "" }))
    }

    /// Opens the one that is `asked` for, or else the one that holds counts.
    pub fn choose(&self, asked: Option<&str>, context: &Context) -> Result<(&str, Matrix)> {
        choice::choose(self.tree, asked, &self.names, &|name| matrix(self.tree, &self.path_of(name), context), context)
    }
}

pub(super) fn read(tree: &dyn Tree, asked: Option<&str>, context: &Context) -> Result<Source> {
    let mut keeper = LevelKeeper::new(context)?;
    let cells = dataframe::read(tree, "obs", &mut keeper)?;
    let context = &context.holding(keeper.bytes());
    let found = Matrices::of(tree, "")?;
    let (chosen, mut matrix) = found.choose(asked, context)?;
    let mut features = dataframe::read(tree, &found.var_of(chosen), &mut keeper)?;
    dataframe::add_names(&mut features, &[])?;

    let mut left_out: Vec<String> = found.names.iter().filter(|name| *name != chosen).cloned().collect();
    let mut embeddings = Vec::new();
    for name in tree.children("obsm")? {
        match embedding(tree, &name, cells[0].rows(), &mut keeper)? {
            Some(embedding) => embeddings.push(embedding),
            None => left_out.push(join("obsm", &name)),
        }
    }
    let holds_levels = |path: &str| {
        let name = path.strip_prefix("uns/").and_then(|name| name.strip_suffix("_categories"));
        cells.iter().chain(&features).any(|column| Some(&column.name[..]) == name && !column.attributes.is_empty())
    };
    left_out.extend(tree.paths_in(&["varm", "obsp", "varp", "uns"])?.into_iter().filter(|path| !holds_levels(path)));
    matrix.bytes += keeper.bytes();
    Ok(Source { cells, features, matrix, embeddings, left_out })
}

fn embedding(tree: &dyn Tree, name: &str, cells: usize, keeper: &mut LevelKeeper) -> Result<Option<Embedding>> {
    let path = join("obsm", name);
    match tree.item(&path)? {
        Some(Item::Dataset(dataset)) => Ok(Embedding::from_dataset(name, dataset, cells)),
        Some(Item::Group(_)) if tree.attributes(&path)?.contains_key("_index") => {
            Embedding::from_columns(name, dataframe::read(tree, &path, keeper)?.split_off(1), cells)
        }
        _ => Ok(None),
    }
}

pub(crate) fn matrix(tree: &dyn Tree, path: &str, context: &Context) -> Result<Matrix> {
    if let Some(dataset) = tree.find_dataset(path)? {
        return Matrix::dense(dataset, false);
    }
    let found = tree.attributes(path)?;
    let either = |new: &str, old: &str| found.get(new).or(found.get(old));
    let shape =
        either("shape", "h5sparse_shape").and_then(|shape| serde_json::from_value::<[usize; 2]>(shape.clone()).ok());
    match (either("encoding-type", "h5sparse_format").and_then(|kind| kind.as_str()), shape) {
        (Some("csr_matrix" | "csr"), Some(shape)) => Matrix::compressed(tree, path, shape, false, context),
        (Some("csc_matrix" | "csc"), Some([cells, features])) => {
            Matrix::compressed(tree, path, [features, cells], true, context)
        }
        _ => Err(Error::invalid(
            tree.place(path),
            "it is not a CSR, CSC or dense matrix: read and write it with a current anndata",
        )),
    }
}
