//! The totals of an assay, whatever parts it is made of.

use std::ops::Range;

use cytearc_storage::cluster::{Answer, Crew, Job, Request};
use cytearc_storage::counts::{Assay, Part, RowSource, Slabs};
use cytearc_storage::parallel::Workers;
use cytearc_storage::zarr::{Array, ArrayAddress, ArraySpec, ElementType};
use cytearc_storage::{Context, Result, SparseRows};
use serde::{Deserialize, Serialize};

use crate::{ColumnTotals, Kernel, Scan, Totaller, Totals};

const PURPOSE: &str = "summing counts";

/// Reads the counts of `assay` once, with these sets of ascending features. It passes the totals of its cells to
/// `cells` in order, and returns those of its features.
pub fn total_assay(
    assay: &Assay,
    sets: &[Vec<u32>],
    context: &Context,
    mut cells: impl FnMut(Totals) -> Result<()> + Send,
) -> Result<ColumnTotals> {
    let spec =
        ArraySpec::new(&assay.shape(), &assay.shape().map(|len| len.max(1)), ElementType::Number(assay.data_type()));
    let whole = Totaller::new(&spec, sets.to_vec());
    let (mut columns, context) = (whole.begin(0..0).columns, context.holding(whole.partial_bytes(0)));
    if !is_stack(assay, whole.is_small_unsigned()) {
        return total_rows(assay, &whole, &context, |totals| {
            columns.merge(&totals.columns);
            cells(totals)
        })
        .map(|()| columns);
    }
    for Part { counts, cells: rows, features, .. } in &assay.parts {
        let stored = |set: &Vec<u32>| {
            let mut set: Vec<u32> = set.iter().filter_map(|&own| Some(features.stored(own as usize)? as u32)).collect();
            set.sort_unstable();
            set
        };
        let (sets, first) = (sets.iter().map(stored).collect(), rows.span().start);
        let placed = |totals: Totals| {
            columns.merge_placed(&totals.columns, features);
            cells(Totals { rows: first + totals.rows.start..first + totals.rows.end, ..totals })
        };
        total_array(counts, sets, &context, placed)?;
    }
    Ok(columns)
}

/// The totals of an array, with these sets of its columns, as a cluster's job.
#[derive(Serialize, Deserialize)]
struct Totalling(ArrayAddress, Vec<Vec<u32>>);

impl Job for Totalling {
    type Task = Range<usize>;
    type Output = Totals;
}

fn scan(
    array: &Array,
    kernel: &Totaller,
    rows: Range<usize>,
    context: &Context,
    merge: impl FnMut(Totals) -> Result<()> + Send,
) -> Result<()> {
    let scan = Scan { array, rows: &[rows], kernel, purpose: PURPOSE, finish_bytes: (0, 0) };
    scan.run(context, |(), totals| Ok(totals), merge)
}

fn total_array(
    array: &Array,
    sets: Vec<Vec<u32>>,
    context: &Context,
    merge: impl FnMut(Totals) -> Result<()> + Send,
) -> Result<()> {
    let (spec, kernel) = (array.spec(), Totaller::new(array.spec(), sets));
    let Some((crew, address)) = Crew::with(context, &array.place(), || Ok(array.address()))? else {
        return scan(array, &kernel, 0..spec.shape[0], context, merge);
    };
    let shares = crew.shares(spec.shape[0], spec.chunks[0], kernel.partial_bytes(spec.shape[0]));
    crew.run(PURPOSE, &Totalling(address, kernel.sets), shares, merge)?;
    array.check_unchanged()
}

pub(crate) fn answer(request: &Request, context: &Context) -> Answer {
    request.answer(|Totalling(address, sets), rows: Range<usize>| {
        let array = address.open(context)?;
        let kernel = Totaller::new(array.spec(), sets);
        let (mut all, held) = (kernel.begin(rows.start..rows.start), 2 * kernel.partial_bytes(rows.len()));
        scan(&array, &kernel, rows, &context.holding(held), |totals| {
            all.append(totals);
            Ok(())
        })?;
        Ok(all)
    })
}

/// Whether the totals of each part, from its bit planes, are those of its cells in the assay.
fn is_stack(assay: &Assay, in_any_order: bool) -> bool {
    let next = |end: usize, part: &Part| {
        let rows = part.cells.run().filter(|rows| rows.start == end)?;
        let keeps_all = part.features.count() == part.counts.spec().shape[1];
        let is_small = Totaller::new(part.counts.spec(), Vec::new()).is_small_unsigned();
        (keeps_all && (is_small || !in_any_order && part.features.ascends())).then_some(rows.end)
    };
    assay.parts.iter().try_fold(0, next) == Some(assay.shape()[0])
}

/// Totals the assay from its sparse rows.
fn total_rows(
    assay: &Assay,
    whole: &Totaller,
    context: &Context,
    merge: impl FnMut(Totals) -> Result<()> + Send,
) -> Result<()> {
    let (source, [cells, features]) = (assay.rows_of(None, None, context)?, assay.shape());
    let mut members = vec![vec![false; features]; whole.sets.len()];
    for (flags, set) in members.iter_mut().zip(&whole.sets) {
        set.iter().for_each(|&feature| flags[feature as usize] = true);
    }
    let slabs = Slabs::new(&source, 4 * whole.partial_bytes(0), &context.holding(source.bytes()))?;
    context.progress.begin(PURPOSE, cells as u64);
    let total = |slab: &mut SparseRows, rows: Range<usize>| {
        source.read_rows(rows.clone(), slab)?;
        context.progress.advance(rows.len() as u64);
        let (mut totals, values) = (whole.begin(rows), slab.values.to_f64());
        for row in 0..slab.rows() {
            let entries = || slab.columns[slab.span(row)].iter().map(|&own| own as usize).zip(&values[slab.span(row)]);
            let (mut sum, mut positive) = (0.0, 0);
            for (column, &value) in entries() {
                (sum, positive) = (sum + value, positive + u32::from(value > 0.0));
                totals.columns.positive[column] += u32::from(value > 0.0);
                match totals.columns.exact.get_mut(column) {
                    Some(exact) => exact.add(value),
                    None => totals.columns.whole[column] += u64::from(value as u32),
                }
            }
            (totals.sums[row], totals.positive[row]) = (sum, positive);
            for (flags, sums) in members.iter().zip(&mut totals.set_sums) {
                sums[row] = entries().filter(|entry| flags[entry.0]).fold(0.0, |sum, entry| sum + entry.1);
            }
        }
        Ok(totals)
    };
    Workers::new(slabs.workers).map(slabs.rows.into_iter(), total, merge)
}
