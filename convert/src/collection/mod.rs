//! Any count inputs, shuffled into a collection of AnnData datasets for training.
//!
//! Each cell is first given its position. Every matrix and column is then read once, in its own order, and
//! its rows are dealt to their positions by an external sort.

mod anndata;
mod arrays;
mod cells;
mod features;
mod input;
mod kept;
mod matrix;
mod open;
mod options;
mod order;
mod record;
mod sorter;
mod writer;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cytearc_storage::collection::Collection;
use cytearc_storage::zarr::{Dialect, Group};
use cytearc_storage::{Context, DataType, Draft, Error, Profile, Result, choices};
use serde_json::json;

use crate::counts::Given;
use crate::export::counts::container::encoded;
use crate::reshape::merge::stack::Stack;
use arrays::Output;
use features::Features;
use input::{Input, Part, RAW, X};
use open::Opener;
pub use options::{CollectionOptions, NewFeatures, Size, VarColumns};
use order::Order;

/// The cells in a dataset, unless another size is asked for.
pub const DATASET_CELLS: usize = 1 << 21;
/// The root attribute of a collection that holds only chosen features of its inputs.
const SUBSET_ATTRIBUTE: &str = "cytearc:featureSubset";

/// An input of a collection.
pub enum Source {
    /// A count store, a collection, or anything that [`import`](crate::counts::import) reads.
    Path(PathBuf),
    /// An AnnData that is already open.
    Given(Box<Given>),
}

/// What a collection holds once it is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Built {
    /// Cells and features.
    pub shape: [usize; 2],
    /// The number of datasets.
    pub datasets: usize,
    /// The non-zeros of `X`.
    pub entries: u64,
    /// The type of `X`.
    pub data_type: DataType,
}

/// Creates or extends the collection at `output`, whole or not at all.
pub fn build(sources: Vec<Source>, output: &Path, options: &CollectionOptions, context: &Context) -> Result<Built> {
    if sources.is_empty() {
        return Err(Error::invalid(output.display(), "there are no inputs: name at least one"));
    }
    let (mut draft, old) = start(&sources, output, options, context)?;
    let extended = old.as_ref().filter(|_| options.extend);
    if extended.is_some_and(|root| root.zarr_format == 2) {
        draft.dialect = Dialect::V2;
    }
    let mut opener = Opener::new(output, options, context);
    extended.into_iter().try_for_each(|root| opener.add_extended(root))?;
    sources.into_iter().try_for_each(|source| opener.add(source))?;
    let (mut inputs, context) = opener.finish();
    let stack = Stack::new(inputs.iter().map(|input| input.obs.rows()));
    if stack.rows() == 0 {
        return Err(Error::invalid(output.display(), "the inputs have no cells"));
    }

    let mut attributes = old.as_ref().map(|root| root.attributes.clone()).unwrap_or_default();
    let features = Features::of_counts(&inputs, options, attributes.contains_key(SUBSET_ATTRIBUTE), &context)?;
    let raw = Features::of_raw(&inputs, options, &context.holding(features.bytes))?;
    let context = context.holding(features.bytes + raw.as_ref().map_or(0, |raw| raw.bytes));
    let copies = kept::plan(&inputs, &features, raw.as_ref())?;
    let paths = part_paths(&inputs)?;
    let (obs, held) = cells::stack(&inputs, &stack, options, &context)?;
    let order = Order::new(stack.rows(), dataset_cells(&inputs, options), &obs, options, &context.holding(held))?;
    let context = context.holding(held + order.bytes());

    let profile = Profile::resolve(options.profile, draft.store().location())?;
    let out = Output { draft: &draft, profile, order: &order };
    for name in ["layers", "obsm", "obsp", "uns", "varm", "varp"] {
        out.group(name, encoded("dict", json!({})))?;
    }
    out.cell_frame("obs", obs.clone(), &context)?;
    out.feature_frame("var", features.frame.clone())?;
    if let Some(raw) = &raw {
        out.group("raw", encoded("raw", json!({})))?;
        out.group("raw/varm", encoded("dict", json!({})))?;
        out.feature_frame("raw/var", raw.frame.clone())?;
    }
    let mut take = |path: &str| inputs.iter_mut().map(|input| input.parts.remove(path)).collect::<Vec<_>>();
    let (entries, data_type) = matrix::write(&out, X, take(X), &stack, Some(&features), options, &context)?;
    for path in paths.iter().filter(|path| *path != X) {
        let parts = take(path);
        let columns = if path == RAW { raw.as_ref() } else { path.starts_with("layers/").then_some(&features) };
        match parts.iter().flatten().next() {
            Some(Part::Array(_)) => out.cell_array(path, &cells::stack_arrays(parts, &stack)?, &context)?,
            Some(Part::Frame(_)) => out.cell_frame(path, cells::stack_frames(parts, &obs, &stack)?, &context)?,
            _ => drop(matrix::write(&out, path, parts, &stack, columns, options, &context)?),
        }
    }
    kept::finish_datasets(&out, extended, &copies)?;

    attributes.extend(Collection::marker(order.datasets()));
    attributes.extend((options.features.is_some() && !options.extend).then(|| (SUBSET_ATTRIBUTE.into(), json!(true))));
    let built = Built { shape: [stack.rows(), features.frame.rows()], datasets: order.datasets(), entries, data_type };
    draft.commit(attributes).map(|()| built)
}

/// Claims the output, and opens what carries over from it: the collection to extend, or an empty group.
fn start(
    sources: &[Source],
    output: &Path,
    options: &CollectionOptions,
    context: &Context,
) -> Result<(Draft, Option<Group>)> {
    let refuse = |problem: &str| Err(Error::invalid(output.display(), problem));
    let carries_over = match Group::open_path(output, context) {
        _ if options.extend && options.overwrite => return refuse("pass only one of --extend and --overwrite"),
        Ok(root) if Collection::is_in(&root) && !options.extend && !options.overwrite => {
            return refuse("it is a collection already: pass --extend to add to it, or --overwrite to replace it");
        }
        Ok(root) if Collection::is_in(&root) => options.extend,
        Err(error @ (Error::Damaged { .. } | Error::NewerFormat { .. })) if options.extend => return Err(error),
        _ if options.extend => {
            return refuse("there is no collection to extend: check the path, or leave out --extend");
        }
        Ok(root) => !options.overwrite && kept::is_empty(&root)?,
        Err(_) => false,
    };
    if options.extend && cytearc_storage::io::is_remote(output) {
        return refuse("a bucket cannot exchange it for its extension: give it as an input of a new collection");
    }
    let mut files: Vec<&Path> = Vec::new();
    for source in sources {
        match source {
            Source::Path(path) => files.push(path),
            Source::Given(given) => files.extend(given.files()),
        }
    }
    let draft = crate::reshape::draft_from(&files, output, options.overwrite || carries_over, context)?;
    // It is opened again under the claim, as another writer may have committed since.
    match carries_over.then(|| Group::open_path(output, context)).transpose()? {
        Some(root) if !options.extend && !kept::is_empty(&root)? => Err(Error::Exists { place: root.place() }),
        old => Ok((draft, old)),
    }
}

/// The paths of the inputs' matrices, arrays and further tables, each of which must be of one form in all.
fn part_paths(inputs: &[Input]) -> Result<BTreeSet<String>> {
    let paths: BTreeSet<String> = inputs.iter().flat_map(|input| input.parts.keys().cloned()).collect();
    for path in &paths {
        let forms = || inputs.iter().filter_map(|input| Some((&input.place, input.parts.get(path)?.form(path))));
        let (first, form) = forms().next().unwrap_or_else(|| unreachable!("an input has it"));
        if let Some((place, other)) = forms().find(|(_, other)| *other != form) {
            let problem = format!("its {path} is {other}, and that of {first} {form}: pass --leave-out {path}");
            return Err(Error::invalid(place, problem));
        }
        let lacking: Vec<_> = inputs.iter().filter(|input| !input.parts.contains_key(path)).collect();
        if !lacking.is_empty() {
            let places = choices(lacking.iter().map(|input| &input.place));
            log::warn!("{path} is filled with zeros or missing values for the cells of {places}, which lack it");
        }
    }
    Ok(paths)
}

/// The cells in each dataset but the last. An extended collection keeps its number of datasets.
fn dataset_cells(inputs: &[Input], options: &CollectionOptions) -> usize {
    let cells: usize = inputs.iter().map(|input| input.obs.rows()).sum();
    let entries: u64 = inputs.iter().filter_map(|input| input.parts.get(X)).map(Part::entries).sum();
    match (options.dataset_size, inputs.iter().filter(|input| input.is_extended).count()) {
        (Some(size), _) => size.cells(entries as f64 / cells as f64),
        (None, 0) => DATASET_CELLS,
        (None, datasets) => cells.div_ceil(datasets),
    }
}
