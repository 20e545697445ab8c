//! The cells of several count stores, one store after another, over their features joined by id.

mod composite;
pub(crate) mod features;
mod matrix;
pub(crate) mod stack;

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

pub use composite::{CompositeOptions, RowChoice, composite};
use cytearc_layout::SettingError;
use cytearc_storage::counts::{self, Assay, CountStore, NewAssay, Written};
use cytearc_storage::table::ColumnSource;
use cytearc_storage::zarr::{Array, Attributes, attributes};
use cytearc_storage::{Context, Draft, Error, Numbers, Result, Values, choices};
use features::Joined;
use matrix::Stacked;
use serde_json::json;
use stack::Stack;

use super::picks::Picks;
use super::{Output, assay_names, carried_attributes, carried_cells, draft_from, membership_name, note_results};
use crate::counts::embeddings::{self, Embedding};
use crate::counts::ids::make_distinct;
use crate::text::IdIndex;

/// Which features a merge keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Join {
    /// Those of any input. A cell has zeros in those that its input lacks.
    #[default]
    Outer,
    /// Those of every input.
    Inner,
}

impl FromStr for Join {
    type Err = SettingError;

    fn from_str(text: &str) -> std::result::Result<Self, SettingError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "outer" | "union" => Ok(Self::Outer),
            "inner" | "intersection" => Ok(Self::Inner),
            _ => Err(SettingError(format!("'{text}' is not a join: choose outer or inner"))),
        }
    }
}

/// How stores are merged.
#[derive(Debug, Clone, Default)]
pub struct MergeOptions {
    /// A name for each input. By default its folder's, without the extension.
    pub names: Vec<String>,
    /// The cell column that holds those names. By default `source`.
    pub source_column: Option<String>,
    /// Whether cells become `NAME__ID` even if no two inputs share an id.
    pub prefix_ids: bool,
    /// Which features are kept.
    pub join: Join,
    /// The assays, of which the first becomes the default. By default all that any input has.
    pub assays: Vec<String>,
    /// How it is written.
    pub output: Output,
}

/// Writes the cells of all `inputs` to a new store, and returns each assay's name and what was written of it.
pub fn merge(
    inputs: &[PathBuf],
    output: &Path,
    options: &MergeOptions,
    context: &Context,
) -> Result<Vec<(String, Written)>> {
    let names = source_names(inputs, &options.names, 2).map_err(|problem| Error::invalid(output.display(), problem))?;
    let stores: Vec<_> = inputs.iter().map(|input| CountStore::open(input, context)).collect::<Result<_>>()?;
    let picks = stores.iter().map(|store| Picks::all(store.cells.rows())).collect();
    Merger::new(names, stores, picks, options, context)?.write(
        inputs,
        output,
        options,
        |draft, cells, assays, context| {
            counts::derive(draft, cells, assays, options.output.profile, options.output.policy, context)
        },
    )
}

/// The inputs of a merge or a composite, with their features joined.
struct Merger {
    names: Vec<String>,
    stores: Vec<CountStore>,
    /// The cells that each gives.
    picks: Vec<Picks>,
    labels: Vec<String>,
    /// For each assay, each input's own.
    assays: Vec<Vec<Option<Assay>>>,
    joined: Vec<Joined>,
    /// What is left beside all that.
    context: Context,
}

impl Merger {
    fn new(
        names: Vec<String>,
        stores: Vec<CountStore>,
        picks: Vec<Picks>,
        options: &MergeOptions,
        context: &Context,
    ) -> Result<Self> {
        let labels = assay_labels(&stores, &options.assays)?;
        let (mut assays, mut joined) = (Vec::new(), Vec::new());
        let mut context = context.holding(picks.iter().map(Picks::bytes).sum());
        for label in &labels {
            let open =
                |store: &CountStore| store.assay_names().any(|own| own == label).then(|| store.assay(Some(label)));
            let parts = stores.iter().map(|store| open(store).transpose()).collect::<Result<Vec<Option<Assay>>>>()?;
            let features = Joined::new(&parts, options.join, joined.is_empty(), &context)?;
            context = context.holding(features.bytes);
            joined.push(features);
            assays.push(parts);
        }
        Ok(Self { names, stores, picks, labels, assays, joined, context })
    }

    /// Starts the store at `output`, and has `finish` write its cell table and its assays.
    fn write(
        &self,
        inputs: &[PathBuf],
        output: &Path,
        options: &MergeOptions,
        finish: impl FnOnce(Draft, Vec<ColumnSource>, Vec<(NewAssay, Attributes)>, &Context) -> Result<Vec<Written>>,
    ) -> Result<Vec<(String, Written)>> {
        let Self { names, stores, picks, labels, assays, joined, context } = self;
        stores.iter().try_for_each(|store| store.refuse_output(output))?;
        let (stack, mut tables) = (Stack::new(picks.iter().map(Picks::len)), Vec::new());
        for (at, store) in stores.iter().enumerate() {
            let own =
                assays.iter().zip(joined).filter_map(|(parts, joined)| Some((parts[at].as_ref()?, joined.is_whole)));
            let columns = carried_cells(store, &own.collect::<Vec<_>>())?;
            tables.push(columns.iter().map(|column| picks[at].column(column)).collect());
        }
        for (label, parts) in labels.iter().zip(assays) {
            mark_measured(label, parts, picks, &mut tables);
        }
        let mut cells = stack_cells(&stack, names, &tables, options, context)?;
        let mut context = context.holding(make_distinct(&mut cells, "cell", context)?);

        let draft = draft_from(inputs, output, options.output.overwrite, &context)?;
        stores.iter().try_for_each(note_results)?;
        let shared = shared_embeddings(stores, picks, &stack)?;
        embeddings::write(shared, stack.rows(), &draft, options.output.profile, &context)?;
        let mut matrices = Vec::new();
        for (parts, joined) in assays.iter().zip(joined) {
            let matrix = Stacked::new(parts, picks, joined, &stack, &context)?;
            context = context.holding(matrix.bytes());
            matrices.push(matrix);
        }
        let derived = assays.iter().zip(joined).zip(&matrices).filter_map(|((parts, joined), matrix)| {
            let (first, features) = (parts.iter().flatten().next()?, joined.columns.clone());
            Some((
                NewAssay { name: first.name.clone(), kind: first.kind.clone(), features, matrix },
                carried_attributes(first),
            ))
        });
        Ok(labels.iter().cloned().zip(finish(draft, cells, derived.collect(), &context)?).collect())
    }
}

fn source_names(inputs: &[PathBuf], given: &[String], least: usize) -> std::result::Result<Vec<String>, String> {
    let stem = |input: &PathBuf| {
        let named = if input.file_name().is_some() {
            cytearc_storage::io::shown(input).into()
        } else {
            input.canonicalize().unwrap_or_default()
        };
        named.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    };
    let names: Vec<String> = if given.is_empty() { inputs.iter().map(stem).collect() } else { given.into() };
    let mut seen = HashSet::new();
    if inputs.len() < least {
        let what = if least > 1 { "a merge needs two inputs" } else { "a composite needs one input" };
        Err(format!("{what} or more, and then the store to create"))
    } else if names.len() != inputs.len() {
        Err(format!("{} names are given for {} inputs: give one for each in --names", names.len(), inputs.len()))
    } else if let Some(name) = names.iter().find(|name| name.is_empty() || !seen.insert(*name)) {
        Err(format!("'{name}' does not tell one input from the others: give each its own name with --names"))
    } else {
        Ok(names)
    }
}

/// The assays of the merge. Each input must share one with the others, or it has no feature in common with them.
fn assay_labels(stores: &[CountStore], asked: &[String]) -> Result<Vec<String>> {
    let (mut seen, each) = (BTreeSet::new(), stores.iter().map(assay_names).collect::<Vec<_>>());
    let all: Vec<String> = each.iter().flatten().filter(|name| seen.insert(*name)).cloned().collect();
    if let Some(name) = asked.iter().find(|name| !all.contains(name)) {
        return Err(Error::invalid("the inputs", format!("none has an assay '{name}': choose from {}", choices(all))));
    }
    let labels = if asked.is_empty() { all } else { asked.into() };
    let holders = |name: &String| each.iter().filter(|own| own.contains(name)).count();
    let is_shared = |name: &String| labels.contains(name) && holders(name) >= stores.len().min(2);
    match stores.iter().zip(&each).find(|(_, own)| !own.iter().any(is_shared)) {
        Some((store, own)) => Err(Error::invalid(
            store.root.place(),
            format!(
                "it has {}, and so no assay or feature in common with the other inputs: leave it out",
                choices(own)
            ),
        )),
        None => Ok(labels),
    }
}

/// Where an assay did not measure every cell, gives each table the column that says which it did.
fn mark_measured(label: &str, parts: &[Option<Assay>], picks: &[Picks], tables: &mut [Vec<ColumnSource>]) {
    let name = membership_name(label);
    let is_marked = |table: &Vec<ColumnSource>| table.iter().any(|column| column.name == name);
    if parts.iter().all(Option::is_some) && !tables.iter().any(is_marked) {
        return;
    }
    for ((table, picks), part) in tables.iter_mut().zip(picks).zip(parts).filter(|((table, _), _)| !is_marked(table)) {
        let measured = part.is_some();
        let mut column = ColumnSource::new(&name, picks.len(), move |rows| {
            Ok(Values::Numbers(Numbers::from_bools(&vec![measured; rows.len()])).into())
        });
        column.attributes = attributes(json!({"role": "assay_membership", "assay": label}));
        table.push(column);
    }
}

/// The cell table: the ids, the source, then every column of any input.
fn stack_cells(
    stack: &Stack,
    sources: &[String],
    tables: &[Vec<ColumnSource>],
    options: &MergeOptions,
    context: &Context,
) -> Result<Vec<ColumnSource>> {
    let parts = |name: &str| tables.iter().map(|table| table.iter().find(|own| own.name == name).cloned()).collect();
    let (source_name, labels) = (options.source_column.as_deref().unwrap_or("source"), Arc::<[String]>::from(sources));
    if ["ids", "names", "I"].contains(&source_name) {
        return Err(Error::invalid(
            "--source-column",
            format!("the store uses '{source_name}' itself: choose another"),
        ));
    }
    let own_stack = stack.clone();
    let mut source = ColumnSource::new(source_name, stack.rows(), move |rows| {
        let repeated = own_stack.parts(rows).flat_map(|(part, own)| vec![labels[part].clone(); own.len()]);
        Ok(Values::Text(repeated.collect()).into())
    });
    source.attributes = attributes(json!({"levels": sources, "ordered": false}));

    let mut ids = stack.column("ids", parts("ids"))?.as_text();
    let repeat = if options.prefix_ids { None } else { IdIndex::new(&ids, context)?.first_repeat() };
    if let Some(row) = repeat {
        let id = ids.read(row..row + 1)?.values.into_text().remove(0);
        log::info!("the inputs share cell ids, such as '{id}', so each cell gets its source's name and '__' in front");
    }
    if options.prefix_ids || repeat.is_some() {
        let (plain, source) = (ids, source.clone());
        ids = ColumnSource::new("ids", stack.rows(), move |rows| {
            let pairs =
                source.read(rows.clone())?.values.into_text().into_iter().zip(plain.read(rows)?.values.into_text());
            Ok(Values::Text(pairs.map(|(source, id)| format!("{source}__{id}")).collect()).into())
        });
    }
    let mut names: BTreeSet<&str> = tables.iter().flatten().map(|column| &column.name[..]).collect();
    let all_filtered = tables.iter().all(|table| table.iter().any(|column| column.name == "I"));
    names.retain(|&name| name != "ids" && (name != "I" || all_filtered));
    [Ok(ids), Ok(source)].into_iter().chain(names.into_iter().map(|name| stack.column(name, parts(name)))).collect()
}

/// The embeddings that every input has, in one width and type.
fn shared_embeddings(stores: &[CountStore], picks: &[Picks], stack: &Stack) -> Result<Vec<Embedding>> {
    let mut each: Vec<Vec<(String, Array)>> = stores.iter().map(embeddings::stored).collect::<Result<_>>()?;
    let names: BTreeSet<String> = each.iter().flatten().map(|(name, _)| name.clone()).collect();
    let mut shared = Vec::new();
    for name in names {
        let take = |own: &mut Vec<(String, Array)>| Some(own.remove(own.iter().position(|own| own.0 == name)?).1);
        let arrays: Arc<[Array]> = each.iter_mut().filter_map(take).collect();
        let form = |array: &Array| (array.spec().shape[1], array.spec().element, array.attributes.clone());
        if arrays.len() < stores.len() || arrays.iter().any(|array| form(array) != form(&arrays[0])) {
            log::info!("left out the embedding '{name}', which the inputs do not all have in one form");
            continue;
        }
        let (stack, picks) = (stack.clone(), picks.to_vec());
        shared.extend(Embedding::like(&name, &arrays.clone()[0], move |rows| {
            let (spec, mut done) = (arrays[0].spec(), 0);
            let mut values = Values::blank(spec.element.data_type(), rows.len() * spec.shape[1]);
            for (part, own) in stack.parts(rows) {
                let part = picks[part].read(&arrays[part], own)?;
                values.copy_from(&part, 0..part.len(), done);
                done += part.len();
            }
            Ok(values)
        }));
    }
    Ok(shared)
}
