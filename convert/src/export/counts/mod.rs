//! An assay of a count store, with a run's results, as AnnData or as a Matrix Market folder.

mod anndata;
pub(crate) mod container;
mod file;
pub(crate) mod frame;
mod graph;
mod hdf5;
mod market;
mod matrix;
mod memory;
mod results;
mod zarr;

use std::path::Path;
use std::str::FromStr;

use cytearc_layout::SettingError;
use cytearc_storage::counts::{Assay, CountStore, RowSource};
use cytearc_storage::results::{Run, Stored};
use cytearc_storage::table::{ColumnSource, bands};
use cytearc_storage::vcz::Vcz;
use cytearc_storage::zarr::Group;
use cytearc_storage::{Context, Error, Profile, Result, SparseRows, Staged};

use self::container::Container;
pub use self::memory::Element;
use crate::counts::ids::make_distinct;
use crate::reshape::picks::Picks;
use crate::reshape::runs::{RunChoice, as_text_labels};
use crate::reshape::{all_columns, draft_from};

/// What counts are exported as.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CountFormat {
    /// AnnData in HDF5.
    H5ad,
    /// AnnData in Zarr v3.
    Zarr,
    /// A folder as Cell Ranger 3 writes it.
    MatrixMarket,
}

impl FromStr for CountFormat {
    type Err = SettingError;

    fn from_str(text: &str) -> std::result::Result<Self, SettingError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "h5ad" => Ok(Self::H5ad),
            "zarr" => Ok(Self::Zarr),
            "mtx" => Ok(Self::MatrixMarket),
            _ => Err(SettingError(format!("'{text}' is not a format: give --format h5ad, zarr or mtx"))),
        }
    }
}

/// What is exported, and how.
#[derive(Debug, Clone, Default)]
pub struct ExportOptions {
    /// By default the output's extension decides, and without one it is a Matrix Market folder.
    pub format: Option<CountFormat>,
    /// The assay. By default the run's, else the store's default.
    pub assay: Option<String>,
    /// The run whose cells and results are exported. Without one, all cells are.
    pub run: Option<RunChoice>,
    /// Without a run, a flag for each cell that says whether it is exported.
    pub cells: Option<Vec<bool>>,
    /// Whether AnnData's features are indexed by their names, made distinct, rather than by their ids.
    pub gene_names: bool,
    /// The compression: `fast_local` leaves an h5ad uncompressed.
    pub profile: Option<Profile>,
    /// Whether an export that is at the output is replaced.
    pub overwrite: bool,
}

/// What every format takes from the store.
struct Source<'a> {
    store: &'a CountStore,
    assay: &'a Assay,
    run: Option<&'a Run>,
    cells: &'a Picks,
    /// The ids, then the other columns of the store, then the run's.
    obs: Vec<ColumnSource>,
}

/// Exports one assay, and returns the number of its cells and of its features.
pub fn export_counts(input: &Path, output: &Path, options: &ExportOptions, context: &Context) -> Result<[usize; 2]> {
    let format = match (options.format, Path::new(&cytearc_storage::io::shown(output)).extension()) {
        (Some(format), _) => format,
        (None, Some(extension)) => {
            extension.to_string_lossy().parse().map_err(|error| Error::invalid(output.display(), error))?
        }
        (None, None) => CountFormat::MatrixMarket,
    };
    let (store, assay, run, cells) = open(input, options, context)?;
    store.refuse_output(output)?;
    let matrix = assay.rows_of(cells.rows(), None, &context.holding(cells.bytes()))?;
    let context = context.holding(cells.bytes() + matrix.bytes());
    let obs = cell_columns(&store, &cells, run.as_ref(), format == CountFormat::MatrixMarket)?;
    let source = Source { store: &store, assay: &assay, run: run.as_ref(), cells: &cells, obs };

    let profile = Profile::resolve(options.profile, &output.to_string_lossy())?;
    crate::refuse_nesting(input, output).and_then(|()| crate::refuse_same(input, output))?;
    let write_anndata = |container: &mut dyn Container| {
        anndata::write(container, &source, feature_columns(&assay, options.gene_names, &context)?, &context)?;
        matrix::write(container, "X", &matrix, &context)
    };
    match format {
        CountFormat::MatrixMarket => {
            market::write(&source, &matrix, input, output, options.overwrite, profile, &context)?
        }
        CountFormat::Zarr if is_own_kind(output, &context) => {
            return Err(Error::invalid(
                output.display(),
                "it is a count store or a VCZ, which an export never replaces: choose another name",
            ));
        }
        CountFormat::Zarr => {
            let mut zarr = zarr::Zarr::new(draft_from(&[input], output, options.overwrite, &context)?, profile);
            write_anndata(&mut zarr)?;
            zarr.commit()?;
        }
        CountFormat::H5ad if output.is_dir() => {
            return Err(Error::invalid(output.display(), "it is a folder: name a file"));
        }
        CountFormat::H5ad => {
            let staged = Staged::new(output, options.overwrite, &context)?;
            let file = file::FileWriter::create(&staged.path(), output, &context)?;
            staged.limit_access_to(input)?;
            let mut hdf5 = hdf5::Hdf5::new(file, profile == Profile::Cloud)?;
            write_anndata(&mut hdf5)?;
            hdf5.finish()?;
            let made = staged.path();
            staged.publish(&made)?;
        }
    }
    Ok([cells.len(), assay.shape()[1]])
}

fn open(input: &Path, options: &ExportOptions, context: &Context) -> Result<(CountStore, Assay, Option<Run>, Picks)> {
    let store = CountStore::open(input, context)?;
    let run = options.run.as_ref().map(|run| run.open(input, &store, context)).transpose()?;
    let assay = store.assay(options.assay.as_deref().or(run.as_ref().map(|run| &run.record.assay[..])))?;
    let cells = match (&run, &options.cells) {
        (None, None) => Picks::all(store.cells.rows()),
        (Some(run), None) => Picks::flagged(&run.kept()?),
        (None, Some(flags)) if flags.len() == store.cells.rows() => Picks::flagged(flags),
        _ => return Err(Error::invalid(store.root.place(), "choose its cells by a run, or by a flag for each")),
    };
    Ok((store, assay, run, cells))
}

/// All that [`export_counts`] would write of an AnnData object but `X`. Each group comes before what is in it.
pub fn annotations(input: &Path, options: &ExportOptions, context: &Context) -> Result<Vec<Element>> {
    let (store, assay, run, cells) = open(input, options, context)?;
    let (obs, mut elements) = (cell_columns(&store, &cells, run.as_ref(), false)?, Vec::new());
    let source = Source { store: &store, assay: &assay, run: run.as_ref(), cells: &cells, obs };
    anndata::write(&mut elements, &source, feature_columns(&assay, options.gene_names, context)?, context)?;
    Ok(elements)
}

/// The columns of the cells that a run kept: the store's, then the run's, with its clusters as labels.
pub fn run_columns(store: &CountStore, run: &Run) -> Result<Vec<ColumnSource>> {
    cell_columns(store, &Picks::flagged(&run.kept()?), Some(run), true)
}

/// A stored graph, or the distances of stored neighbours, as cells by cells. A `symmetric` graph is W + Wᵀ − W∘Wᵀ.
pub fn graph_rows(stored: &Stored, symmetric: bool, context: &Context) -> Result<SparseRows> {
    let is_graph = stored.operation() != "neighbors";
    if symmetric && !is_graph {
        return Err(Error::invalid(stored.group.place(), "distances are not made symmetric: give a graph"));
    }
    let graph = graph::Graph::read(stored, if is_graph { "weights" } else { "distances" }, symmetric, context)?;
    let mut rows = SparseRows::default();
    graph.read_rows(0..graph.shape()[0], &mut rows).map(|()| rows)
}

/// AnnData's folders end in `.zarr` as ours do, so one is easily typed for the other.
fn is_own_kind(path: &Path, context: &Context) -> bool {
    let root = Group::open_path(path, context);
    root.and_then(|root| Ok(CountStore::is_at(&root)? || Vcz::is_at(&root)?)).unwrap_or(false)
}

fn cell_columns(
    store: &CountStore,
    cells: &Picks,
    run: Option<&Run>,
    with_coordinates: bool,
) -> Result<Vec<ColumnSource>> {
    let mut columns: Vec<_> = all_columns(&store.cells)?.iter().map(|column| cells.column(column)).collect();
    columns.sort_by_key(|column| column.name != "ids");
    if is_same_text(&store.cells.column("ids")?, &store.cells.column("names")?)? {
        columns.retain(|column| column.name != "names");
    }
    for (run, about) in run.iter().flat_map(|run| run.record.columns.iter().map(move |about| (run, about))) {
        if with_coordinates || !run.record.embeddings.contains(&about.output) || about.array != "values" {
            let column = run.column(&about.name)?;
            push_column(&mut columns, if about.categorical { as_text_labels(column)? } else { column });
        }
    }
    Ok(columns)
}

/// The index, then the other columns.
fn feature_columns(assay: &Assay, by_name: bool, context: &Context) -> Result<Vec<ColumnSource>> {
    let (ids, names) = (assay.features.column("ids")?, assay.features.column("names")?);
    let (index, other) =
        if by_name { (&names, ids.renamed("gene_ids")) } else { (&ids, names.renamed("gene_symbols")) };
    let mut columns = vec![index.renamed("ids")];
    make_distinct(&mut columns, "feature", context)?;
    columns.truncate(1);
    let mut rest = all_columns(&assay.features)?;
    rest.retain(|column| !["ids", "names", "I"].contains(&&column.name[..]));
    let own = rest.iter().find(|column| column.name == other.name);
    if !is_same_text(&columns[0], &other)? && !own.map_or(Ok(false), |own| is_same_text(own, &other))? {
        push_column(&mut rest, other);
    }
    columns.extend(rest);
    Ok(columns)
}

/// Adds `column`. One that has its name already gets `orig_` in front.
fn push_column(columns: &mut Vec<ColumnSource>, column: ColumnSource) {
    make_way(columns, &column.name);
    columns.push(column);
}

pub(crate) fn make_way(columns: &mut [ColumnSource], name: &str) {
    if let Some(at) = columns.iter().position(|own| own.name == name) {
        let mut free = name.to_owned();
        while columns.iter().any(|own| own.name == free) {
            free.insert_str(0, "orig_");
        }
        log::info!("the store's column '{name}' is exported as '{free}'");
        columns[at].name = free;
    }
}

pub(crate) fn is_same_text(one: &ColumnSource, other: &ColumnSource) -> Result<bool> {
    for rows in bands(one.rows()) {
        if one.read(rows.clone())?.values != other.read(rows)?.values {
            return Ok(false);
        }
    }
    Ok(true)
}
