//! What the inputs say of their cells, one input after another.

use std::collections::HashSet;

use cytearc_storage::table::{ColumnSource, bands};
use cytearc_storage::{Context, DataType, Element, Error, Result, Values, choices, with_element};

use super::CollectionOptions;
use super::input::{Input, Part};
use super::open::SOURCE_COLUMN;
use crate::counts::ids::make_distinct;
use crate::counts::{Frame, RowArray};
use crate::export::counts::frame::INDEX;
use crate::reshape::as_labels;
use crate::reshape::merge::stack::{Stack, common_form};

/// The `obs` of all inputs, with distinct ids, and the memory that it holds.
pub(super) fn stack(
    inputs: &[Input],
    stack: &Stack,
    options: &CollectionOptions,
    context: &Context,
) -> Result<(Frame, u64)> {
    let all = column_names(inputs.iter().map(|input| &input.obs));
    if let Some(unknown) = options.obs.iter().flatten().chain(&options.group_by).find(|name| !all.contains(name)) {
        let problem = format!("no input has the column '{unknown}': choose from {}", choices(&all));
        return Err(Error::invalid(&inputs[inputs.len() - 1].place, problem));
    }
    let extended = column_names(inputs.iter().filter(|input| input.is_extended).map(|input| &input.obs));
    let is_kept = |name: &&String| {
        let is_needed = *name == SOURCE_COLUMN || extended.contains(name) || options.group_by.contains(name);
        is_needed || options.obs.as_ref().is_none_or(|chosen| chosen.contains(name))
    };
    let mut columns =
        vec![stack.column("ids", inputs.iter().map(|input| Some(input.obs.columns[0].as_text())).collect())?];
    let held = make_distinct(&mut columns, "cell", context)?;
    columns.truncate(1);
    let mut partial = Vec::new();
    for name in all.iter().filter(is_kept) {
        let parts: Vec<_> = inputs.iter().map(|input| find(&input.obs, name).cloned()).collect();
        partial.extend(parts.iter().any(Option::is_none).then_some(name));
        columns.push(stack_column(name, parts, stack)?);
    }
    if !partial.is_empty() {
        log::warn!("these columns are missing for the cells of the inputs that lack them: {}", choices(partial));
    }
    Ok((Frame { index_name: index_name(inputs.iter().map(|input| (input, &input.obs))), columns }, held))
}

/// The inputs' tables at one path of `obsm`, indexed as `obs` is.
pub(super) fn stack_frames(parts: Vec<Option<Part>>, obs: &Frame, stack: &Stack) -> Result<Frame> {
    let frame = |part| if let Some(Part::Frame(frame)) = part { Some(frame) } else { None };
    let frames: Vec<_> = parts.into_iter().map(frame).collect();
    let mut columns = obs.columns[..1].to_vec();
    for name in column_names(frames.iter().flatten()) {
        columns.push(stack_column(
            &name,
            frames.iter().map(|own| find(own.as_ref()?, &name).cloned()).collect(),
            stack,
        )?);
    }
    Ok(Frame { index_name: obs.index_name.clone(), columns })
}

/// The inputs' arrays at one path of `obsm`, which have rows of one shape.
pub(super) fn stack_arrays(parts: Vec<Option<Part>>, cells: &Stack) -> Result<RowArray> {
    let array = |part| if let Some(Part::Array(array)) = part { Some(array) } else { None };
    let arrays: Vec<_> = parts.into_iter().map(array).collect();
    let (mut shape, width) =
        arrays.iter().flatten().next().map(|own| (own.shape.clone(), own.width())).unwrap_or_default();
    shape[0] = cells.rows();
    let stack = Stack::new((0..arrays.len()).map(|input| cells.span(input).len() * width));
    Ok(RowArray { shape, elements: stack.column("", arrays.into_iter().map(|own| Some(own?.elements)).collect())? })
}

/// Like [`Stack::column`], but as text where no type of number holds every value.
fn stack_column(name: &str, mut parts: Vec<Option<ColumnSource>>, stack: &Stack) -> Result<ColumnSource> {
    if common_form(parts.iter().flatten())?.0 == Some(DataType::F64) {
        let rounds = parts.iter().flatten().map(would_round).collect::<Result<Vec<_>>>()?;
        if rounds.contains(&true) {
            log::warn!("the column '{name}' is written as text, as no type of number holds all its values");
            let as_text =
                |own: ColumnSource| ColumnSource::new(name, own.rows(), move |rows| own.read(rows).map(as_labels));
            parts = parts.into_iter().map(|own| own.map(as_text)).collect();
        }
    }
    stack.column(name, parts)
}

fn would_round(column: &ColumnSource) -> Result<bool> {
    let is_wide = matches!(column.read(0..0)?.values.data_type(), Some(DataType::I64 | DataType::U64));
    for rows in bands(column.rows()).filter(|_| is_wide) {
        let Values::Numbers(band) = column.read(rows)?.values else { continue };
        if with_element!(band.data_type(), T => band.as_slice::<T>().iter().any(|own| own.to_f64() as i128 != own.to_i128()))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The names of the columns of any of `frames`, in the order in which they first occur.
pub(super) fn column_names<'a>(frames: impl Iterator<Item = &'a Frame>) -> Vec<String> {
    let mut seen = HashSet::new();
    frames
        .flat_map(|frame| &frame.columns[1..])
        .map(|own| &own.name)
        .filter(|name| seen.insert(*name))
        .cloned()
        .collect()
}

pub(super) fn find<'a>(frame: &'a Frame, name: &str) -> Option<&'a ColumnSource> {
    frame.columns[1..].iter().find(|column| column.name == name)
}

/// The name of the extended collection's index, else the one that all inputs give theirs.
pub(super) fn index_name<'a>(mut frames: impl Iterator<Item = (&'a Input, &'a Frame)>) -> String {
    match frames.next() {
        Some((input, first)) if input.is_extended || frames.all(|(_, own)| own.index_name == first.index_name) => {
            first.index_name.clone()
        }
        _ => INDEX.into(),
    }
}
