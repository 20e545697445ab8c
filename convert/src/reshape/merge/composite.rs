//! A merge whose counts stay in its inputs.

use std::path::{Path, PathBuf};

use cytearc_storage::counts::{self, CountStore, Member, Written, source_location};
use cytearc_storage::{Context, Error, Result};

use super::{MergeOptions, Merger, source_names};
use crate::reshape::mount::{refuse_remote, refuse_to_replace_counts};
use crate::reshape::picks::Picks;

/// How a composite is made.
#[derive(Debug, Clone, Default)]
pub struct CompositeOptions {
    /// As for a merge, without a layout.
    pub merge: MergeOptions,
    /// For the first few inputs, the cells that are kept, unless all are.
    pub rows: Vec<Option<RowChoice>>,
}

/// Some cells of an input, which keep their stored order.
#[derive(Debug, Clone, Default)]
pub struct RowChoice {
    /// Their rows, in any order.
    pub rows: Vec<usize>,
    /// The number of cells that the input must have, where the rows come from a mask.
    pub of: Option<usize>,
}

/// Makes a local store that shows what [`merge`](super::merge) would write, and copies no counts. Each is read once,
/// for the fingerprint and the totals. Returns each assay's name and what it holds.
pub fn composite(
    inputs: &[PathBuf],
    output: &Path,
    options: &CompositeOptions,
    context: &Context,
) -> Result<Vec<(String, Written)>> {
    refuse_remote(output, "composite")?;
    refuse_to_replace_counts(output, "composite", context)?;
    let refuse = |problem| Error::invalid(output.display(), problem);
    let locations: Vec<String> = inputs.iter().map(|input| source_location(input)).collect::<Result<_>>()?;
    let names = source_names(inputs, &options.merge.names, 1).map_err(refuse)?;
    let sources: Vec<_> = locations.iter().zip(&names).map(|(location, name)| (&location[..], &name[..])).collect();
    let stores = CountStore::open_sources(&sources, context)?;
    let rows = |at: usize| options.rows.get(at).and_then(Option::as_ref);
    let picks: Vec<_> = stores.iter().enumerate().map(|(at, store)| pick(store, rows(at))).collect::<Result<_>>()?;
    if picks.iter().all(|picks| picks.len() == 0) {
        return Err(refuse("no cell of any input is kept: widen the selection".into()));
    }

    let merger = Merger::new(names, stores, picks, &options.merge, context)?;
    let member = |(at, location): (usize, String)| Member {
        name: &merger.names[at],
        location,
        cells: merger.picks[at].len(),
        rows: merger.picks[at].rows(),
        assays: (merger.assays.iter().zip(&merger.joined))
            .map(|(parts, joined)| (parts[at].as_ref(), &joined.sources[at][..]))
            .collect(),
    };
    let members: Vec<_> = locations.into_iter().enumerate().map(member).collect();
    merger.write(inputs, output, &options.merge, |draft, cells, assays, context| {
        counts::compose(draft, cells, assays, &members, options.merge.output.profile, context)
    })
}

fn pick(store: &CountStore, choice: Option<&RowChoice>) -> Result<Picks> {
    let cells = store.cells.rows();
    let Some(RowChoice { rows, of }) = choice else { return Ok(Picks::all(cells)) };
    if let Some(len) = of.filter(|&len| len != cells) {
        return Err(Error::invalid(store.root.place(), format!("it has {cells} cells, and its mask {len}")));
    }
    let mut flags = vec![false; cells];
    for &row in rows {
        let problem = match flags.get_mut(row).map(|flag| std::mem::replace(flag, true)) {
            Some(false) => continue,
            Some(true) => format!("its row {row} is given twice: a composite holds each cell once"),
            None => format!("there is no cell {row}: it has {cells}, counted from 0"),
        };
        return Err(Error::invalid(store.root.place(), problem));
    }
    Ok(Picks::flagged(&flags))
}
