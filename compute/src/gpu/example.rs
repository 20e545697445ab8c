//! Generated inputs for checking and timing kernels.

use std::collections::HashMap;

use cytearc_codecs::{Compressor, Encoder};
use cytearc_storage::zarr::{Array, ArraySpec, ArrayWriter, Attributes, Group, grid_points};
use cytearc_storage::{Draft, Result};

/// How large an example is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Size {
    /// A few blocks, of awkward shapes and values.
    Small,
    /// About this many elements, of a realistic shape and realistic values.
    Large(usize),
}

/// A kernel, with the recipe of an array for it.
pub struct Example<K> {
    pub(super) kernel: K,
    pub(super) spec: ArraySpec,
    pub(super) fill_row: FillRow,
}

/// Fills one row of a chunk with bit patterns. It starts out zero.
type FillRow = Box<dyn Fn(&mut fastrand::Rng, &mut [u64])>;

/// The different chunks in an example. A large one repeats them.
const DISTINCT_CHUNKS: usize = 5;

/// Calls `set` on each element of `row` with the given chance.
pub(super) fn sprinkle(
    random: &mut fastrand::Rng,
    row: &mut [u64],
    chance: f64,
    value: impl Fn(&mut fastrand::Rng) -> u64,
) {
    let gap =
        |random: &mut fastrand::Rng| ((1.0 - random.f64()).ln() / (1.0 - chance.clamp(1e-9, 0.999)).ln()) as usize;
    let mut at = gap(random);
    while at < row.len() {
        row[at] = value(random);
        at += 1 + gap(random);
    }
}

impl<K> Example<K> {
    /// Writes the array as a store of its own. Even the padding of its chunks has values, which must not count.
    pub(super) fn write(&self, draft: Draft, compressor: Compressor) -> Result<Array> {
        let (spec, store) = (&self.spec, draft.store().clone());
        let mut writer = ArrayWriter::new(&draft, "example", spec.clone(), compressor)?;
        let (mut encoder, mut encoded, mut row) =
            (Encoder::default(), HashMap::new(), vec![0; spec.chunk_len() / spec.chunks[0]]);
        for (at, kind) in grid_points(spec.chunks_in(&spec.all())).zip((0..DISTINCT_CHUNKS as u64).cycle()) {
            if let std::collections::hash_map::Entry::Vacant(vacant) = encoded.entry(kind) {
                let (mut random, mut raw) = (fastrand::Rng::with_seed(kind), Vec::with_capacity(spec.chunk_bytes()));
                for _ in 0..spec.chunks[0] {
                    row.fill(0);
                    (self.fill_row)(&mut random, &mut row);
                    row.iter()
                        .for_each(|pattern| raw.extend(pattern.to_le_bytes().into_iter().take(spec.element.size())));
                }
                vacant.insert(encoder.encode(&writer.encoding(), &raw)?);
            }
            writer.put(&at, encoded[&kind].clone())?;
        }
        writer.finish(Attributes::new())?;
        draft.commit(Attributes::new())?;
        Group::open_root(store)?.array("example")
    }
}
