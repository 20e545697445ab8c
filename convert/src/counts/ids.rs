//! Ids must be distinct, and real files repeat them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use cytearc_storage::table::{ColumnSource, bands};
use cytearc_storage::{Context, Result, Values};

/// About the memory for each id that is changed.
const RENAME_BYTES: u64 = 200;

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
    let repeats = || hashes.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]);
    let held = RENAME_BYTES * repeats().count() as u64;
    if held == 0 {
        return Ok(0);
    }
    context.resources.admit(8 * ids.rows() as u64 + held, step)?;

    let repeated: HashSet<u64> = repeats().collect();
    let (mut suffixes, mut renamed) = (HashMap::new(), BTreeMap::new());
    each_id(&mut |row, id| match suffixes.get_mut(&id) {
        None if repeated.contains(&hasher.hash_one(&id)) => drop(suffixes.insert(id, 1u64..)),
        None => {}
        Some(numbers) => {
            let mut candidates = numbers.map(|number| format!("{id}-{number}"));
            renamed
                .extend(candidates.find(|id| hashes.binary_search(&hasher.hash_one(id)).is_err()).map(|id| (row, id)));
        }
    })?;
    if let Some((_, example)) = renamed.first_key_value() {
        log::warn!("{} {what} ids repeat earlier ones, and get a number, as in '{example}'", renamed.len());
    }
    if table.iter().all(|column| column.name != "names") {
        table.push(ids.renamed("names"));
    }
    table[0] = ColumnSource::new("ids", ids.rows(), move |rows| {
        let mut text = ids.read(rows.clone())?.values.into_text();
        renamed.range(rows.clone()).for_each(|(row, id)| text[row - rows.start].clone_from(id));
        Ok(Values::Text(text).into())
    });
    Ok(held)
}
