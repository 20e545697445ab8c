//! Ids must be distinct, and real files repeat them.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use cytearc_storage::table::{ColumnSource, bands};
use cytearc_storage::{Context, Result, Values};

/// About the memory for each id that occurs more than once.
const REPEATED_BYTES: u64 = 64;

/// Adds `-1`, `-2` and so on to the repeats in the first column of `table`, as anndata does. The ids as
/// they were are kept as `names`, unless the table has those. Returns the memory that this holds.
pub(crate) fn make_distinct(table: &mut Vec<ColumnSource>, what: &str, context: &Context) -> Result<u64> {
    let (ids, hasher) = (table[0].as_text(), RandomState::new());
    let each_id = |visit: &mut dyn FnMut(usize, String)| {
        bands(ids.rows()).try_for_each(|rows| {
            ids.read(rows.clone()).map(|band| rows.zip(band.values.into_text()).for_each(|(row, id)| visit(row, id)))
        })
    };
    let step = || format!("checking that {} {what} ids are distinct", ids.rows());
    context.resources.admit(8 * ids.rows() as u64, step)?;
    let mut hashes = Vec::with_capacity(ids.rows());
    each_id(&mut |_, id| hashes.push(hasher.hash_one(id)))?;
    hashes.sort_unstable();
    let repeated = || hashes.chunk_by(|one, other| one == other).filter(|run| run.len() > 1);
    let (count, held) = (repeated().count(), 4 * ids.rows() as u64);
    if count == 0 {
        return Ok(0);
    }
    context.resources.admit(8 * ids.rows() as u64 + held + REPEATED_BYTES * count as u64, step)?;

    // The last number of each repeated id, which is known by two hashes so that no text is held.
    let (mut last, second) = (HashMap::with_capacity(count), RandomState::new());
    let (mut numbers, mut renamed, mut example) = (vec![0u32; ids.rows()], 0, None);
    each_id(&mut |row, id| {
        let hash = hasher.hash_one(&id);
        if hashes.get(hashes.partition_point(|&other| other < hash) + 1) != Some(&hash) {
            return;
        }
        let is_free = |number: &u32| hashes.binary_search(&hasher.hash_one(format!("{id}-{number}"))).is_err();
        let next = |number: &mut u32| *number = (*number + 1..).find(is_free).unwrap_or_default();
        numbers[row] = *last.entry((hash, second.hash_one(&id))).and_modify(next).or_default();
        if numbers[row] > 0 {
            renamed += 1;
            example.get_or_insert_with(|| format!("{id}-{}", numbers[row]));
        }
    })?;
    if let Some(example) = example {
        log::warn!("{renamed} {what} ids repeat earlier ones, and get a number, as in '{example}'");
    }
    if table.iter().all(|column| column.name != "names") {
        table.push(ids.renamed("names"));
    }
    table[0] = ColumnSource::new("ids", ids.rows(), move |rows| {
        let mut text = ids.read(rows.clone())?.values.into_text();
        for (id, number) in text.iter_mut().zip(&numbers[rows]).filter(|(_, number)| **number > 0) {
            *id = format!("{id}-{number}");
        }
        Ok(Values::Text(text).into())
    });
    Ok(held)
}
