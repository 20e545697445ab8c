//! Some cells and features of a count store.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cytearc_storage::counts::{self, Assay, CountStore, NewAssay, StoredRows, Written};
use cytearc_storage::results::Run;
use cytearc_storage::zarr::Array;
use cytearc_storage::{Context, Error, Result, choices};

use super::condition::Condition;
use super::picks::Picks;
use super::runs::{RunChoice, store_column};
use super::{Output, assay_names, carried_attributes, carried_cells, carried_features, draft_from, note_results};
use crate::counts::embeddings::{self, Embedding};
use crate::text::{Ids, read_id_list};

/// Which cells or features are kept: those that meet every part of it.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// A file that lists their ids.
    pub list: Option<PathBuf>,
    /// A flag for each.
    pub mask: Option<Vec<bool>>,
    /// Conditions on their columns, such as `type=B,NK`, `type!=T`, `RNA_nCounts>=500` or `highly_variable`.
    pub conditions: Vec<String>,
}

/// What a subset keeps. Cells and features stay in their order.
#[derive(Debug, Clone, Default)]
pub struct SubsetOptions {
    /// The cells.
    pub cells: Filter,
    /// A run. Only cells that it kept are, and conditions on cells may name its columns, as in `clusters=1,4`.
    pub run: Option<RunChoice>,
    /// The features of the first assay that is kept. The others keep all theirs.
    pub features: Filter,
    /// The column of ids in a list, by its header or its number from 1. By default the store's ids show it.
    pub id_column: Option<String>,
    /// The assays, of which the first becomes the default. By default all.
    pub assays: Vec<String>,
    /// How it is written.
    pub output: Output,
}

/// Writes some cells and features to a new store, and returns each assay's name and what was written of it.
pub fn subset(
    input: &Path,
    output: &Path,
    options: &SubsetOptions,
    context: &Context,
) -> Result<Vec<(String, Written)>> {
    let store = CountStore::open(input, context)?;
    store.refuse_output(output)?;
    let names = if options.assays.is_empty() { assay_names(&store) } else { options.assays.clone() };
    let assays: Vec<Assay> = names.iter().map(|name| store.assay(Some(name))).collect::<Result<_>>()?;
    let run = options.run.as_ref().map(|run| run.open(input, &store, context)).transpose()?;
    let cells = options.cells.pick(Ids::Cells(&store.cells), run.as_ref(), options, context)?;
    let mut context = context.holding(cells.bytes());
    let mut features: Vec<Picks> = assays.iter().map(|assay| Picks::all(assay.shape()[1])).collect();
    if let Some(first) = assays.first() {
        features[0] = options.features.pick(Ids::Features(&first.features), None, options, &context)?;
    }

    let Output { profile, policy, overwrite } = options.output;
    let draft = draft_from(&[input], output, overwrite, &context)?;
    note_results(&store)?;
    let picked = |(name, array): (String, Array)| {
        let (array, cells) = (Arc::new(array), cells.clone());
        Embedding::like(&name, &array.clone(), move |rows| cells.read(&array, rows))
    };
    let kept = embeddings::stored(&store)?.into_iter().filter_map(picked).collect();
    embeddings::write(kept, cells.len(), &draft, profile, &context)?;

    let mut matrices: Vec<StoredRows> = Vec::new();
    for (assay, features) in assays.iter().zip(&features) {
        let columns: Option<Vec<_>> = features.rows().map(|rows| rows.iter().copied().map(Some).collect());
        matrices.push(assay.rows_of(cells.rows(), columns.as_deref(), &context)?);
        context = context.holding(matrices[matrices.len() - 1].bytes());
    }
    let mut derived = Vec::new();
    for ((assay, picks), matrix) in assays.iter().zip(&features).zip(&matrices) {
        let features = carried_features(assay)?.iter().map(|column| picks.column(column)).collect();
        let new = NewAssay { name: assay.name.clone(), kind: assay.kind.clone(), features, matrix };
        derived.push((new, carried_attributes(assay)));
    }
    let whole: Vec<_> = assays.iter().zip(&features).map(|(assay, picks)| (assay, picks.rows().is_none())).collect();
    let columns = carried_cells(&store, &whole)?.iter().map(|column| cells.column(column)).collect();
    Ok(names.into_iter().zip(counts::derive(draft, columns, derived, profile, policy, &context)?).collect())
}

impl Filter {
    /// For each cell of a store, whether it meets the filter. `run` and `id_column` are as in [`SubsetOptions`].
    pub fn cells(
        &self,
        store: &CountStore,
        run: Option<&Run>,
        id_column: Option<&str>,
        context: &Context,
    ) -> Result<Vec<bool>> {
        self.flags(Ids::Cells(&store.cells), run, id_column, context)
    }

    /// It in words, for the record of a run. `within` is the label of the run whose cells it chooses among.
    pub fn describe(&self, within: Option<&str>) -> Vec<String> {
        let mut words = Vec::from_iter(within.map(|label| format!("within the run {label}")));
        words.extend(self.list.iter().map(|path| format!("listed in {}", cytearc_storage::io::shown(path))));
        words.extend(self.mask.iter().map(|_| "chosen by the caller".into()));
        words.extend(self.conditions.iter().map(|condition| format!("where {condition}")));
        words
    }

    fn pick(&self, ids: Ids, run: Option<&Run>, options: &SubsetOptions, context: &Context) -> Result<Picks> {
        Ok(Picks::flagged(&self.flags(ids, run, options.id_column.as_deref(), context)?))
    }

    fn flags(&self, ids: Ids, run: Option<&Run>, id_column: Option<&str>, context: &Context) -> Result<Vec<bool>> {
        let (table, noun) = (ids.table(), ids.noun());
        context.resources.admit(5 * table.rows() as u64, || format!("choosing among {} {noun}s", table.rows()))?;
        let mut kept = match &self.list {
            Some(list) => read_id_list(list, ids, id_column, &context.holding(table.rows() as u64))?,
            None => vec![true; table.rows()],
        };
        if let Some(mask) = &self.mask {
            kept.iter_mut().zip(mask).for_each(|(kept, also)| *kept &= also);
            if mask.len() != kept.len() || !kept.contains(&true) {
                let problem = format!("give a flag for each of its {} {noun}s, and keep at least one", kept.len());
                return Err(Error::invalid(table.group.place(), problem));
            }
        }
        let mut names = table.names()?;
        if let Some(run) = run {
            kept.iter_mut().zip(run.kept()?).for_each(|(kept, also)| *kept &= also);
            if !kept.contains(&true) {
                let problem =
                    format!("the run '{}' kept none of the listed cells: loosen the selection", run.record.label);
                return Err(Error::invalid(table.group.place(), problem));
            }
            names.splice(..0, run.column_names().map(String::from));
        }
        for text in &self.conditions {
            let (condition, before) = (Condition::parse(text, &names), kept.iter().filter(|&&kept| kept).count());
            let column = match run.filter(|run| run.column_names().any(|name| name == condition.column)) {
                Some(run) => store_column(run, condition.column)?,
                None if names.iter().any(|name| name == condition.column) => table.column(condition.column)?,
                None => {
                    let problem = format!("it has no column '{}': choose from {}", condition.column, choices(&names));
                    return Err(Error::invalid(table.group.place(), problem));
                }
            };
            condition.apply(&column, &mut kept)?;
            if !kept.contains(&true) {
                let left = if before < table.rows() { " that were left" } else { "" };
                let problem = format!("none of the {before} {noun}s{left} meets '{text}': loosen the selection");
                return Err(Error::invalid(table.group.place(), problem));
            }
        }
        Ok(kept)
    }
}
