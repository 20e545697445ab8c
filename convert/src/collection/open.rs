//! Inputs of every format, opened alike.

use std::path::Path;
use std::rc::Rc;

use cytearc_storage::collection::Collection;
use cytearc_storage::counts::{CountStore, RowSource};
use cytearc_storage::io::shown;
use cytearc_storage::table::ColumnSource;
use cytearc_storage::zarr::{Group, attributes};
use cytearc_storage::{Context, Error, Result, Values, choices};
use serde_json::json;

use super::input::{Input, Matrix, Part, RAW, X, count_entries};
use super::{CollectionOptions, Source};
use crate::counts::{self, Format, Frame, Given, GivenMatrix, ImportOptions, RowArray, assays, embeddings};
use crate::export::counts::{is_same_text, make_way};
use crate::reshape::all_columns;
use crate::tree::{Tree, Zarr};

/// The column that says which input a cell came from.
pub(super) const SOURCE_COLUMN: &str = "src_path";
/// About the memory of a cell's or a feature's labels in an input of text.
const LABEL_BYTES: u64 = 96;

pub(super) struct Opener<'a> {
    output: &'a Path,
    pub options: &'a CollectionOptions,
    /// It holds what the inputs so far do.
    pub context: Context,
    /// The memory left for matrices that stay open until their turn.
    allowance: u64,
    inputs: Vec<Input>,
}

impl<'a> Opener<'a> {
    pub fn new(output: &'a Path, options: &'a CollectionOptions, context: &Context) -> Self {
        Self { output, options, context: context.clone(), allowance: context.resources.free() / 4, inputs: Vec::new() }
    }

    pub fn finish(self) -> (Vec<Input>, Context) {
        (self.inputs, self.context)
    }

    /// Adds the datasets of the collection that is being extended. It comes first.
    pub fn add_extended(&mut self, root: &Group) -> Result<()> {
        self.add_collection(root, true)
    }

    pub fn add(&mut self, source: Source) -> Result<()> {
        let path = match source {
            Source::Given(given) => return self.add_given(*given),
            Source::Path(path) => path,
        };
        let (name, options) = (shown(&path), self.options);
        self.context.progress.begin(&format!("opening {name}"), 0);
        let input = match Group::open_path(&path, &self.context) {
            Ok(root) if Collection::is_in(&root) => return self.add_collection(&root, false),
            Ok(root) if CountStore::is_at(&root)? => self.count_store(&path)?,
            _ => {
                let (matrix, genome) = (options.matrix.clone(), options.genome.clone());
                let import = ImportOptions { matrix, genome, ..Default::default() };
                match Format::of(&path, &import, &self.context)? {
                    Format::AnnData(tree) => self.anndata(tree.into(), "", false)?,
                    format => self.other_file(&path, format, import)?,
                }
            }
        };
        self.push(input, Some(&name))
    }

    fn add_collection(&mut self, root: &Group, is_extended: bool) -> Result<()> {
        let tree: Rc<dyn Tree> = Rc::new(Zarr(root.clone()));
        for name in Collection::dataset_names(root)? {
            let input = self.anndata(tree.clone(), &name, is_extended)?;
            let is_labelled = input.obs.columns[1..].iter().any(|column| column.name == SOURCE_COLUMN);
            self.push(input, (!is_labelled).then_some(root.store().location()))?;
        }
        Ok(())
    }

    fn add_given(&mut self, given: Given) -> Result<()> {
        let Given { name, obs, mut var, raw_var, mut matrices, arrays, frames, left_out } = given;
        let name = shown(name);
        if let Some(asked) = self.options.matrix.as_deref().filter(|&asked| asked != X) {
            let spellings = [asked.into(), format!("{asked}/X"), format!("layers/{asked}")];
            let Some(at) = matrices.iter().position(|(path, _)| spellings.contains(path)) else {
                let known = choices(matrices.iter().map(|(path, _)| path));
                return Err(Error::invalid(name, format!("it has no matrix '{asked}': choose from {known}")));
            };
            let (path, chosen) = matrices.remove(at);
            matrices[0].1 = chosen;
            // The features of raw are not those of the layers.
            if let Some(own) = raw_var.clone().filter(|_| path == RAW) {
                var = own;
                matrices.retain(|(path, _)| !path.starts_with("layers/"));
            }
        }
        let mut input = Input { raw_var, left_out, ..Input::new(name.clone(), obs, var) };
        for (path, matrix) in matrices {
            let matrix = match matrix {
                GivenMatrix::Stored { file, path } => {
                    self.tree_matrix(&Format::tree(&file, &self.context)?.into(), &path, None, false)?
                }
                GivenMatrix::Rows { rows, dense } => {
                    let (shape, entries) = (rows.shape(), count_entries(&*rows)?);
                    Matrix {
                        shape,
                        entries,
                        dense,
                        kept_type: None,
                        open: Box::new(move |context, read| read(&*rows, context)),
                    }
                }
            };
            input.parts.insert(path, Part::Matrix(matrix));
        }
        input.parts.extend(arrays.into_iter().map(|(name, array)| (format!("obsm/{name}"), Part::Array(array))));
        input.parts.extend(frames.into_iter().map(|(name, frame)| (format!("obsm/{name}"), Part::Frame(frame))));
        input
            .left_out
            .extend(input.parts.extract_if(.., |path, _| path != X && !self.wants(path)).map(|(path, _)| path));
        input.assay_rows = self.assay_rows(&input, false)?;
        self.push(input, Some(&name))
    }

    fn push(&mut self, mut input: Input, source: Option<&str>) -> Result<()> {
        input.parts.retain(|path, _| path == X || !self.is_left_out(path));
        input.left_out.retain(|path| !self.is_left_out(path));
        input.check_shapes()?;
        if !input.is_extended && !input.left_out.is_empty() {
            log::info!("left out of {}: {}", input.place, choices(&input.left_out));
        }
        if let Some(source) = source {
            let (levels, source) = (attributes(json!({"levels": [source], "ordered": false})), source.to_owned());
            let read = move |rows: std::ops::Range<usize>| Ok(Values::Text(vec![source.clone(); rows.len()]).into());
            let mut column = ColumnSource::new(SOURCE_COLUMN, input.obs.rows(), read);
            column.attributes = levels;
            make_way(&mut input.obs.columns[1..], SOURCE_COLUMN);
            input.obs.columns.push(column);
        }
        self.inputs.push(input);
        Ok(())
    }

    fn is_left_out(&self, path: &str) -> bool {
        self.options.leave_out.iter().any(|name| Path::new(path).starts_with(name))
    }

    /// Whether a new input gives its part at `path`, which is not `X`.
    pub fn wants(&self, path: &str) -> bool {
        let is_needed = |input: &Input| input.is_extended && input.parts.contains_key(path);
        (self.options.all_parts || self.inputs.iter().any(is_needed)) && !self.is_left_out(path)
    }

    /// Whether the collection that is being extended has whole AnnData objects, whose `X` need not be counts.
    pub fn extends_several_matrices(&self) -> bool {
        let has_more = |input: &Input| input.parts.keys().any(|path| path != X && !path.starts_with("obsm/"));
        self.inputs.iter().any(|input| input.is_extended && has_more(input))
    }

    /// The features of the assay that is asked for. If none is, those of the first assay with `by_default`.
    pub fn assay_rows(&self, input: &Input, by_default: bool) -> Result<Option<Vec<usize>>> {
        let asked = self.options.assay.as_deref();
        if asked.is_none() && !by_default {
            return Ok(None);
        }
        let assays = assays::split(input.var.columns.clone())?;
        let names = choices(assays.iter().map(|assay| &assay.name));
        let Some(assay) = assays.into_iter().find(|assay| asked.is_none_or(|asked| asked == assay.name)) else {
            let problem = format!("it has no assay '{}': choose from {names}", asked.unwrap_or_default());
            return Err(Error::invalid(&input.place, problem));
        };
        if asked.is_none() && assay.columns.is_some() {
            log::info!("{} has the assays {names}: taking {}", input.place, assay.name);
        }
        Ok(assay.columns)
    }

    /// Keeps `matrix` open if there is room, and else has `reopen` open it again when its turn comes.
    pub fn matrix(
        &mut self,
        matrix: counts::Matrix,
        reopen: impl FnOnce(&Context) -> Result<counts::Matrix> + 'static,
    ) -> Result<Matrix> {
        let (shape, entries) = (matrix.shape(), count_entries(&*matrix.rows)?);
        let kept = (matrix.bytes <= self.allowance).then_some(matrix);
        let bytes = kept.as_ref().map_or(0, |matrix| matrix.bytes);
        (self.allowance, self.context) = (self.allowance - bytes, self.context.holding(bytes));
        let open = move |context: &Context, read: super::input::Reader| {
            let matrix = kept.map_or_else(|| reopen(context), Ok)?;
            let context = context.holding(matrix.bytes - bytes);
            let (rows, held) = matrix.by_cell(&context)?;
            read(&*rows, &context.holding(held))
        };
        Ok(Matrix { shape, entries, dense: false, kept_type: None, open: Box::new(open) })
    }

    fn other_file(&mut self, path: &Path, format: Format, import: ImportOptions) -> Result<Input> {
        let is_text = matches!(format, Format::Market(..) | Format::Delimited(_));
        // Text is parsed whole, into whatever memory it is given.
        let free = self.context.resources.free();
        let context = self.context.holding(free - self.allowance.max(free / 8).max(free.min(32 << 20)).min(free));
        // Inputs of other formats may stand beside text, so `rows` is refused for none.
        let reading = ImportOptions { rows: self.options.rows, ..import.clone() };
        let counts::Source { cells, features, matrix, left_out, .. } = format.read(&reading, &context)?;
        let mut input = Input { left_out, ..Input::new(shown(path), Frame::new(cells), with_symbols(features)?) };
        if is_text {
            self.context = self.context.holding(LABEL_BYTES * (input.obs.rows() + input.var.rows()) as u64);
        }
        let path = path.to_owned();
        let reopen = move |context: &Context| Ok(Format::of(&path, &import, context)?.read(&reading, context)?.matrix);
        input.parts.insert(X.into(), Part::Matrix(self.matrix(matrix, reopen)?));
        input.assay_rows = self.assay_rows(&input, true)?;
        Ok(input)
    }

    fn count_store(&mut self, path: &Path) -> Result<Input> {
        if self.options.matrix.as_ref().is_some_and(|matrix| matrix != X) {
            return Err(Error::invalid(path.display(), "it is a count store: leave out --matrix, or pass --assay"));
        }
        let store = CountStore::open(path, &self.context)?;
        store.refuse_output(self.output)?;
        let assay = store.assay(self.options.assay.as_deref())?;
        let (mut cells, mut features) = (all_columns(&store.cells)?, all_columns(&assay.features)?);
        features.retain(|column| column.name != "I");
        [&mut cells, &mut features].into_iter().for_each(|table| table.sort_by_key(|column| column.name != "ids"));
        drop_names_if_same(&mut cells)?;
        let mut input = Input::new(shown(path), Frame::new(cells), with_symbols(features)?);
        for (name, array) in embeddings::stored(&store)? {
            let path = format!("obsm/{name}");
            if self.wants(&path) {
                let array = RowArray::new(array.spec().shape.clone(), move |rows| array.read_rows(rows));
                input.parts.insert(path, Part::Array(array));
            } else {
                input.left_out.push(path);
            }
        }
        let (shape, entries) = assay.rows().and_then(|rows| Ok((rows.shape(), count_entries(&rows)?)))?;
        let open = move |context: &Context, read: super::input::Reader| {
            let rows = assay.rows()?;
            read(&rows, &context.holding(rows.bytes()))
        };
        let matrix = Matrix { shape, entries, dense: false, kept_type: None, open: Box::new(open) };
        input.parts.insert(X.into(), Part::Matrix(matrix));
        Ok(input)
    }
}

fn drop_names_if_same(table: &mut Vec<ColumnSource>) -> Result<()> {
    match table.iter().position(|column| column.name == "names") {
        Some(at) if is_same_text(&table[0], &table[at])? => drop(table.remove(at)),
        _ => {}
    }
    Ok(())
}

/// A table of features with its `names` as `gene_symbols`, where Scanpy keeps them.
fn with_symbols(mut features: Vec<ColumnSource>) -> Result<Frame> {
    const SYMBOLS: &str = "gene_symbols";
    drop_names_if_same(&mut features)?;
    if features.iter().all(|column| column.name != SYMBOLS) {
        features.iter_mut().filter(|column| column.name == "names").for_each(|column| column.name = SYMBOLS.into());
    }
    Ok(Frame::new(features))
}
