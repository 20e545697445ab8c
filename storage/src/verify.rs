//! Reading a whole store to check it.

use std::collections::HashSet;
use std::sync::Arc;

use cytearc_codecs::simd::chosen;
use cytearc_codecs::{Decoder, EntryReader};
use cytearc_layout::fingerprint::{CountsHasher, mix, row_digests};

use crate::collection::Collection;
use crate::counts::{Assay, CountStore, Part, RowSource, Slabs, for_each_piece, whole_chunk};
use crate::parallel::Workers;
use crate::vcz::Vcz;
use crate::zarr::{Array, Chunk, Group, Node, grid_points};
use crate::{Context, Element, Error, Result, SparseRows, with_element};

const CHUNKS_PER_TASK: usize = 16;

/// What a store that passed [`verify`] was found to hold.
#[derive(Debug, Default, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Verified {
    /// The number of arrays.
    pub arrays: usize,
    /// The number of chunks that are stored in them.
    pub chunks: usize,
    /// The arrays with chunks that are not stored.
    pub absent: Vec<Absent>,
    /// The arrays without checksums. They decode, but a changed value would go unseen.
    pub without_checksums: Vec<String>,
    /// The arrays that another tool wrote or changed, in which a lost chunk would read as the fill value.
    pub unsealed: Vec<String>,
    /// The assays whose two orientations were compared.
    pub compared: Vec<String>,
}

impl Verified {
    fn add(&mut self, array: &Array, name: &str) -> Result<()> {
        let absent = Absent::of(array)?.map(|own| Absent { array: name.into(), ..own });
        self.arrays += 1;
        self.chunks += array.spec().grid().iter().product::<usize>() - absent.as_ref().map_or(0, |own| own.chunks);
        self.absent.extend(absent);
        self.without_checksums.extend((!array.has_checksums()).then(|| name.to_owned()));
        self.unsealed.extend((!array.is_sealed()).then(|| name.to_owned()));
        Ok(())
    }
}

/// The chunks of an array that are not stored. Zarr writers leave out those that hold only the fill value,
/// and a lost one looks the same.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Absent {
    /// The array's path.
    pub array: String,
    /// How many are absent.
    pub chunks: usize,
    /// How many it has room for.
    pub total: usize,
}

impl Absent {
    /// The absent chunks of `array`, if it has any.
    pub fn of(array: &Array) -> Result<Option<Self>> {
        let (chunks, total) = (array.absent_chunks()?, array.spec().grid().iter().product());
        Ok((chunks > 0).then(|| Self { array: array.path().into(), chunks, total }))
    }

    /// Logs one warning that names them all.
    pub fn warn(arrays: &[Self]) {
        let counts: Vec<_> =
            arrays.iter().map(|own| format!("{} of {} in {}", own.chunks, own.total, own.array)).collect();
        if !counts.is_empty() {
            log::warn!(
                "absent chunks were read as the fill value, which is right if their writer left them out and wrong if they were lost: {}",
                counts.join(", ")
            );
        }
    }
}

/// Checks and decodes every chunk of every array under `root`. In a count store it also checks each
/// assay's counts against their fingerprint and against their transpose, also where they are in sources.
/// In a collection it checks that every entry, feature and category that is pointed to exists.
pub fn verify(root: &Group, context: &Context) -> Result<Verified> {
    let (mut verified, mut done) = (Verified::default(), HashSet::new());
    if CountStore::is_at(root)? {
        let store = CountStore::new(root.clone(), context)?;
        for name in store.assay_names() {
            let assay = store.assay(Some(name))?;
            verify_assay(&assay, context)?;
            for array in assay.parts.iter().flat_map(Part::arrays) {
                match Arc::ptr_eq(array.store(), root.store()) {
                    true => drop(done.insert(array.path().to_owned())),
                    false => verified.add(array, &array.place())?,
                }
            }
            verified.compared.extend(assay.is_transposed().then_some(assay.name));
        }
    } else if Collection::is_in(root) {
        done = Collection::from_root(root.clone())?.check(context)?;
    } else if Vcz::is_at(root)? {
        Vcz::new(root.clone())?;
    }
    verify_group(root, &done, &mut verified, context)?;
    Ok(verified)
}

fn verify_group(group: &Group, done: &HashSet<String>, verified: &mut Verified, context: &Context) -> Result<()> {
    for name in group.names()? {
        match group.child(&name)? {
            Some(Node::Group(child)) => verify_group(&child, done, verified, context)?,
            Some(Node::Array(array)) => {
                if !done.contains(array.path()) {
                    verify_array(&array, context)?;
                }
                verified.add(&array, array.path())?;
            }
            None if group.format_version.is_some() && !name.starts_with('.') && has_nodes_or_chunks(group, &name)? => {
                return Err(Error::damaged(group.place(), format!("'{name}' has lost its zarr.json")));
            }
            None => {}
        }
    }
    Ok(())
}

fn has_nodes_or_chunks(group: &Group, name: &str) -> Result<bool> {
    let listing = group.store().list(&crate::io::join(group.path(), name))?;
    if listing.is_unfinished() {
        return Ok(false);
    }
    let found =
        listing.folders.iter().map(|folder| Ok(folder == "c" || group.child(&format!("{name}/{folder}"))?.is_some()));
    found.collect::<Result<Vec<bool>>>().map(|found| found.contains(&true))
}

/// Calls `work` on every chunk of `array`, and `merge` on what each run of chunks gave.
pub(crate) fn each_chunk<S: Default, O: Default + Send>(
    array: &Array,
    each: u64,
    context: &Context,
    work: impl Fn(&mut S, &Chunk, &mut O) -> Result<()> + Sync,
    mut merge: impl FnMut(O) + Send,
) -> Result<()> {
    let workers = context.resources.workers_for(0, each, || format!("checking {}", array.place()))?;
    let mut chunks = grid_points(array.spec().chunks_in(&array.spec().all()));
    context.progress.begin(&format!("checking {}", array.path()), chunks.len() as u64);
    let tasks =
        (0..chunks.len().div_ceil(CHUNKS_PER_TASK)).map(|_| chunks.by_ref().take(CHUNKS_PER_TASK).collect::<Vec<_>>());
    Workers::new(workers).map_prefetching(
        tasks,
        |chunks| array.stream(chunks.into_iter()),
        |scratch, chunks| {
            let mut output = O::default();
            for chunk in chunks {
                work(scratch, &chunk?, &mut output)?;
                context.progress.advance(1);
            }
            Ok(output)
        },
        |output| {
            merge(output);
            Ok(())
        },
    )?;
    array.check_unchanged()
}

pub(crate) fn verify_array(array: &Array, context: &Context) -> Result<()> {
    let spec = array.spec();
    let is_text = spec.element.data_type().is_none();
    let each = if is_text { 3 * spec.chunk_bytes() as u64 } else { array.block_reader_bytes() };
    let check = |decoder: &mut Decoder, chunk: &Chunk, (): &mut ()| match is_text {
        true => array.decode(decoder, chunk).map(drop),
        false => array.for_each_block(decoder, chunk, &[0..spec.chunk_len()], |_| {}),
    };
    each_chunk(array, each, context, check, drop)
}

/// What an entry adds to its feature's hash, which is a sum and so the same in any order.
fn entry_hash(cell: usize, pattern: u64) -> u64 {
    mix(mix(cell as u64 + 1) ^ pattern)
}

fn verify_assay(assay: &Assay, context: &Context) -> Result<()> {
    let ([cells, features], source) = (assay.shape(), assay.rows()?);
    let context = context.holding(source.bytes() + 8 * features as u64);
    let slabs = Slabs::new(&source, 24 * features as u64, &context)?;

    let (mut hasher, mut hashes) = (CountsHasher::new(assay.shape(), assay.data_type()), vec![0u64; features]);
    context.progress.begin(&format!("checking {}/counts", assay.name), cells as u64);
    Workers::new(slabs.workers).map(
        slabs.rows.into_iter(),
        |slab: &mut SparseRows, rows| {
            source.read_rows(rows.clone(), slab)?;
            slab.canonicalise().expect("a stored matrix repeats no entry");
            context.progress.advance(rows.len() as u64);
            with_element!(assay.data_type(), T => {
                let (values, mut hashes) = (slab.values.as_slice::<T>(), vec![0u64; features]);
                for (row, cell) in rows.enumerate() {
                    for (&column, value) in slab.columns[slab.span(row)].iter().zip(&values[slab.span(row)]) {
                        hashes[column as usize] = hashes[column as usize].wrapping_add(entry_hash(cell, value.to_pattern()));
                    }
                }
                Ok((row_digests(chosen().1, &slab.indptr, &slab.columns, values, T::to_pattern), hashes))
            })
        },
        |(digests, more)| {
            hasher.push(&digests);
            hashes.iter_mut().zip(more).for_each(|(hash, more)| *hash = hash.wrapping_add(more));
            Ok(())
        },
    )?;
    if assay.fingerprint().is_some_and(|recorded| recorded != hasher.finish()) {
        return Err(Error::damaged(source.place(), "its values do not match its fingerprint"));
    }

    if !assay.is_transposed() {
        return Ok(());
    }
    let negative_zero = if assay.data_type().is_float() { 1 << (8 * assay.data_type().size() - 1) } else { 0 };
    for (part, array) in assay.parts.iter().filter_map(|part| Some((part, part.transposed.as_deref()?))) {
        let hash_chunk = |scratch: &mut (Decoder, EntryReader), chunk: &Chunk, found: &mut Vec<(usize, u64)>| {
            let first_cell = array.spec().extent(1, chunk.at[1]).start as u32;
            for_each_piece(array, scratch, chunk, &whole_chunk(array, chunk), |feature, shift, places, patterns| {
                let Some(feature) = part.features.place(feature as usize) else { return };
                let hash = |(place, &pattern): (&u32, &u64)| {
                    let cell = part.cells.place(place.wrapping_add(shift).wrapping_add(first_cell) as usize);
                    cell.filter(|_| pattern != negative_zero).map_or(0, |cell| entry_hash(cell, pattern))
                };
                let patterns = part.widen(patterns, assay.data_type());
                found.push((feature, places.iter().zip(&*patterns).map(hash).fold(0, u64::wrapping_add)));
            })
        };
        each_chunk(array, array.block_reader_bytes(), &context, hash_chunk, |found| {
            found.into_iter().for_each(|(feature, hash)| hashes[feature] = hashes[feature].wrapping_sub(hash));
        })?;
    }
    match hashes.iter().position(|&difference| difference != 0) {
        Some(feature) => {
            Err(Error::damaged(assay.group.place(), format!("counts and countsT differ in feature {feature}")))
        }
        None => Ok(()),
    }
}
