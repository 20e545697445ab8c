//! The features of one assay in several stores, joined by id.

use std::collections::{BTreeMap, HashMap};

use cytearc_storage::counts::Assay;
use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Context, Error, Result, Values};

use super::Join;
use super::stack::{cast_column, common_form};
use crate::counts::with_missing;
use crate::reshape::{carried_features, missing_rows};

/// About the memory of one feature's id while they are joined, and of one of its values afterwards.
pub(crate) const ID_BYTES: u64 = 160;
pub(crate) const VALUE_BYTES: u64 = 64;

pub(super) struct Joined {
    /// For each input, its own number for each feature of the merge.
    pub sources: Vec<Vec<Option<u32>>>,
    pub columns: Vec<ColumnSource>,
    /// Whether every input keeps all its features.
    pub is_whole: bool,
    /// The memory that it holds.
    pub bytes: u64,
}

impl Joined {
    /// Features are in the order in which the inputs first name them. Only in an outer join of an assay that
    /// is not the `main` one may an input share none, as samples with their own hashtags do.
    pub fn new(parts: &[Option<Assay>], join: Join, main: bool, context: &Context) -> Result<Self> {
        let mut sources = number_features(parts, context)?;
        let (width, present) = (sources[0].len(), parts.iter().flatten().count());
        let holders: Vec<usize> = (0..width).map(|at| sources.iter().filter(|own| own[at].is_some()).count()).collect();
        for (assay, own) in parts.iter().zip(&sources).filter(|_| present > 1) {
            let Some(assay) = assay else { continue };
            let least = if join == Join::Inner { present } else { 2 };
            let shared = own.iter().zip(&holders).filter(|(own, holders)| own.is_some() && **holders >= least).count();
            if shared == 0 && (main || join == Join::Inner) {
                return Err(nothing_in_common(assay, parts)?);
            } else if 2 * shared < assay.shape()[1] {
                log::warn!("{} shares only {shared} of its {} feature ids", assay.group.place(), assay.shape()[1]);
            }
        }
        if join == Join::Inner {
            for own in &mut sources {
                let mut holders = holders.iter();
                own.retain(|_| holders.next() == Some(&present));
            }
        }

        let mut tables: BTreeMap<String, Vec<(usize, ColumnSource)>> = BTreeMap::new();
        for (at, assay) in parts.iter().enumerate().filter_map(|(at, assay)| Some((at, assay.as_ref()?))) {
            for column in carried_features(assay)? {
                tables.entry(column.name.clone()).or_default().push((at, column));
            }
        }
        let bytes = width as u64 * (8 * parts.len() as u64 + VALUE_BYTES * tables.len() as u64);
        let step = || format!("joining {} columns of {width} features", tables.len());
        context.resources.admit(bytes + 2 * VALUE_BYTES * width as u64, step)?;
        let columns =
            tables.iter().filter_map(|(name, own)| join_column(name, own, &sources, name == "names").transpose());
        Ok(Self { columns: columns.collect::<Result<_>>()?, is_whole: sources[0].len() == width, sources, bytes })
    }
}

/// For each input, its own number for each feature of any.
fn number_features(parts: &[Option<Assay>], context: &Context) -> Result<Vec<Vec<Option<u32>>>> {
    let (mut numbers, mut sources) = (HashMap::new(), vec![Vec::new(); parts.len()]);
    let first = parts.iter().flatten().next();
    for (assay, own) in parts.iter().zip(&mut sources).filter_map(|(assay, own)| Some((assay.as_ref()?, own))) {
        if let Some(first) = first.filter(|first| first.kind != assay.kind) {
            let problem =
                format!("it is of type {}, and {} of {}: leave one out", assay.kind, first.group.place(), first.kind);
            return Err(Error::invalid(assay.group.place(), problem));
        }
        let most = numbers.len() + assay.shape()[1];
        let step = || format!("joining up to {most} features of {} inputs", parts.len());
        context.resources.admit(most as u64 * (ID_BYTES + 8 * parts.len() as u64), step)?;
        for (id, feature) in assay.features.read("ids")?.values.into_text().into_iter().zip(0..) {
            let next = numbers.len();
            let number = *numbers.entry(id.clone()).or_insert(next);
            own.resize(numbers.len(), None);
            if own[number].replace(feature).is_some() {
                let problem =
                    format!("two features have the id '{id}': import its source with `cytearc-convert counts`");
                return Err(Error::invalid(assay.group.place(), problem));
            }
        }
    }
    sources.iter_mut().for_each(|own| own.resize(numbers.len(), None));
    Ok(sources)
}

fn nothing_in_common(assay: &Assay, parts: &[Option<Assay>]) -> Result<Error> {
    let examples = |assay: &Assay| {
        assay.features.column("ids")?.read(0..assay.shape()[1].min(2)).map(|ids| ids.values.into_text().join(", "))
    };
    let other = parts.iter().flatten().find(|other| !std::ptr::eq(*other, assay)).unwrap_or(assay);
    let problem = format!(
        "it has no feature in common with the other inputs: its ids are like {}, and those of {} like {}. \
         Import all of them with one kind of id, or leave this assay out with --assays",
        examples(assay)?,
        other.group.place(),
        examples(other)?
    );
    Ok(Error::invalid(assay.group.place(), problem))
}

/// The column in which each feature has the value that its inputs agree on. With `first_wins` they may differ.
pub(crate) fn join_column(
    name: &str,
    parts: &[(usize, ColumnSource)],
    sources: &[Vec<Option<u32>>],
    first_wins: bool,
) -> Result<Option<ColumnSource>> {
    let (data_type, attributes) = common_form(parts.iter().map(|(_, column)| column))?;
    let width = sources[0].len();
    let (mut values, mut present) = (Values::blank(data_type, width), vec![None; width]);
    for (input, column) in parts {
        let own = cast_column(column.read_all()?, data_type);
        let missing = missing_rows(&own);
        let pairs = sources[*input].iter().enumerate().filter_map(|(to, from)| Some(((*from)? as usize, to)));
        for (from, to) in pairs.filter(|(from, _)| !missing[*from]) {
            if present[to].replace(to).is_none() {
                values.copy_from(&own.values, from..from + 1, to);
            } else if !first_wins && !is_same(&own.values, from, &values, to) {
                log::info!("left out the feature column '{name}', in which the inputs disagree");
                return Ok(None);
            }
        }
    }
    let mut column = ColumnSource::from_values(name, with_missing(values, &present));
    column.attributes = attributes;
    Ok(Some(column))
}

fn is_same(one: &Values, at: usize, other: &Values, other_at: usize) -> bool {
    match (one, other) {
        (Values::Text(one), Values::Text(other)) => one[at] == other[other_at],
        _ => one.slice(at..at + 1) == other.slice(other_at..other_at + 1),
    }
}
