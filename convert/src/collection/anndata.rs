//! An AnnData in a file or a collection, as an input.

use std::rc::Rc;

use cytearc_storage::io::join;
use cytearc_storage::{Context, Result};

use super::input::{Input, Matrix, Part, RAW, X};
use super::open::Opener;
use crate::counts::anndata::{self, Matrices};
use crate::counts::dataframe::read_frame;
use crate::counts::levels::LevelKeeper;
use crate::counts::{self, RowArray};
use crate::tree::{Holds, Item, Tree};

/// The members of an AnnData that are read with its matrices, and those that hold what has no row for each cell.
const READ: [&str; 8] = ["X", "obs", "var", "layers", "obsm", "raw", "raw.X", "raw.var"];
const OTHERS: [&str; 5] = ["obsp", "varm", "varp", "uns", "raw/varm"];

impl Opener<'_> {
    /// Opens the AnnData at `base`.
    pub fn anndata(&mut self, tree: Rc<dyn Tree>, base: &str, is_extended: bool) -> Result<Input> {
        let context = self.context.clone();
        let (mut keeper, found) = (LevelKeeper::new(&context)?, Matrices::of(&*tree, base)?);
        let asked = match self.options.matrix.as_deref() {
            _ if is_extended => Some(X),
            None if self.options.all_parts || self.extends_several_matrices() => Some(X),
            asked => asked,
        };
        let (chosen, matrix) = found.choose(asked, &context)?;
        let obs = read_frame(&*tree, &join(base, "obs"), &mut keeper)?;
        let var = read_frame(&*tree, &found.var_of(chosen), &mut keeper)?;
        let mut input = Input { is_extended, ..Input::new(tree.place(base), obs, var) };
        let matrix = self.tree_matrix(&tree, &found.path_of(chosen), Some(matrix), is_extended)?;
        input.parts.insert(X.into(), Part::Matrix(matrix));

        for name in found.names.iter().filter(|name| *name != X || chosen != X) {
            let path = if name == "raw" { RAW } else { name };
            // The features of raw are not those of the layers.
            if path == X || chosen == "raw" && path != RAW || !is_extended && !self.wants(path) {
                input.left_out.extend((name != chosen).then(|| name.clone()));
                continue;
            } else if path == RAW {
                input.raw_var = Some(read_frame(&*tree, &found.var_of(name), &mut keeper)?);
            }
            let matrix = self.tree_matrix(&tree, &found.path_of(name), None, is_extended)?;
            input.parts.insert(path.into(), Part::Matrix(matrix));
        }
        for path in tree.children(&join(base, "obsm"))?.iter().map(|name| join("obsm", name)) {
            let is_wanted = is_extended || self.wants(&path);
            let part = is_wanted.then(|| self.embedding(&tree, &join(base, &path), is_extended, &mut keeper));
            match part.transpose()?.flatten() {
                Some(part) => drop(input.parts.insert(path, part)),
                None => input.left_out.push(path),
            }
        }
        for group in OTHERS {
            input.left_out.extend(tree.children(&join(base, group))?.iter().map(|name| join(group, name)));
        }
        input.left_out.extend(
            tree.children(base)?.into_iter().filter(|name| !READ.contains(&&name[..]) && !OTHERS.contains(&&name[..])),
        );
        self.context = self.context.holding(keeper.bytes());
        if !is_extended {
            input.assay_rows = self.assay_rows(&input, false)?;
        }
        Ok(input)
    }

    /// The matrix at `path`, which may be `opened` already.
    pub fn tree_matrix(
        &mut self,
        tree: &Rc<dyn Tree>,
        path: &str,
        opened: Option<counts::Matrix>,
        is_extended: bool,
    ) -> Result<Matrix> {
        let (dense, tree, path) = (tree.find_dataset(path)?.is_some(), tree.clone(), path.to_owned());
        let open = move |context: &Context| anndata::matrix(&*tree, &path, context);
        let matrix = opened.map_or_else(|| open(&self.context), Ok)?;
        let kept_type = is_extended.then(|| matrix.rows.data_type());
        Ok(Matrix { dense, kept_type, ..self.matrix(matrix, open)? })
    }

    fn embedding(
        &mut self,
        tree: &Rc<dyn Tree>,
        path: &str,
        is_extended: bool,
        keeper: &mut LevelKeeper,
    ) -> Result<Option<Part>> {
        Ok(match tree.item(path)? {
            Some(Item::Dataset(dataset)) => {
                let shape = dataset.shape().to_vec();
                let is_array = dataset.holds() != Holds::Other && !shape.is_empty() && !shape[1..].contains(&0);
                is_array.then(|| Part::Array(RowArray::new(shape, move |rows| dataset.read(rows))))
            }
            Some(Item::Group(_)) if tree.attributes(path)?.contains_key("_index") => {
                Some(Part::Frame(read_frame(&**tree, path, keeper)?))
            }
            Some(Item::Group(names)) if names.iter().any(|name| name == "indptr") => {
                Some(Part::Matrix(self.tree_matrix(tree, path, None, is_extended)?))
            }
            _ => None,
        })
    }
}
