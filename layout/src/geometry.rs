use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{DataType, Policy};

/// The chunks and shards of a count matrix and of its transpose.
///
/// CyteArc works them out again whenever it opens a store and refuses any others, so the rule here is its rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CountLayout {
    /// The sizes that the shapes follow from.
    pub policy: Policy,
    /// Cells and features.
    pub shape: [usize; 2],
    /// The stored type.
    pub data_type: DataType,
    /// A chunk of `counts`: cells, features.
    pub chunks: [usize; 2],
    /// A shard of `counts`, which spans all features.
    pub shards: [usize; 2],
    /// A chunk of `countsT`: features, cells.
    pub transposed_chunks: [usize; 2],
    /// A shard of `countsT`.
    pub transposed_shards: [usize; 2],
}

impl CountLayout {
    /// The layout of a matrix of this shape and type.
    pub fn new(shape: [usize; 2], data_type: DataType, policy: Policy) -> Self {
        let [cells, features] = shape;
        let layout = |chunks, shards, transposed_chunks, transposed_shards| Self {
            policy,
            shape,
            data_type,
            chunks,
            shards,
            transposed_chunks,
            transposed_shards,
        };
        if cells == 0 || features == 0 {
            return layout([1, 1], [1, 1], [features.max(1), 1], [features.max(1), 1]);
        }
        let unit = policy.unit_bytes() as usize / data_type.size();
        let chunk = policy.chunk_bytes() as usize / data_type.size();

        let mut rows = (unit / features).clamp(1, cells);
        let (width, group) = nest((chunk / rows).clamp(1, features), (unit / cells).clamp(1, features));
        let shard_features = width.max(group);
        let span = |step: usize| step * cells.div_ceil(step).min((unit / (shard_features * step)).max(1));
        let mut shard_cells = span(rows);
        let most = shard_cells.min((chunk / group).max(1));
        let mut chunk_cells = largest_divisor(shard_cells, most);
        if 2 * chunk_cells < most {
            if rows >= most {
                chunk_cells = most;
                rows -= rows % chunk_cells;
                shard_cells = span(rows);
            } else {
                chunk_cells = most - most % rows;
                shard_cells = span(chunk_cells);
            }
        }
        layout(
            [rows, width],
            [rows, features.next_multiple_of(width)],
            [group, chunk_cells],
            [shard_features, shard_cells],
        )
    }

    fn chunks_per_transposed_shard(&self) -> usize {
        (0..2).map(|axis| self.transposed_shards[axis] / self.transposed_chunks[axis]).product()
    }

    /// The SHA-256 by which CyteArc recognises this layout.
    pub fn fingerprint(&self) -> String {
        let ([cells, features], size) = (self.shape, self.data_type.size());
        let ([group, chunk_cells], [shard_features, shard_cells]) = (self.transposed_chunks, self.transposed_shards);
        let line = format!(
            "{{\"chunksPerShard\": {}, \"countsChunks\": {:?}, \"countsShards\": {:?}, \"countsTChunks\": {:?}, \
             \"countsTShards\": {:?}, \"dtype\": \"{}\", \"itemsize\": {size}, \"nCells\": {cells}, \
             \"nFeats\": {features}, \"policy\": {{\"chunkBytes\": {}, \"unitBytes\": {}}}, \"readGroup\": \
             {{\"cellExtent\": {cells}, \"chunkCells\": {chunk_cells}, \"chunkFeatures\": {group}, \
             \"featureWidth\": {group}, \"shardCells\": {shard_cells}, \"shardFeatures\": {shard_features}}}}}",
            self.chunks_per_transposed_shard(),
            self.chunks,
            self.shards,
            self.transposed_chunks,
            self.transposed_shards,
            self.data_type,
            self.policy.chunk_bytes(),
            self.policy.unit_bytes(),
        );
        format!("{:x}", Sha256::digest(line))
    }

    /// The value of the attribute `cytearc:countMatrixLayout`.
    pub fn record(&self) -> Value {
        let ([cells, features], size) = (self.shape, self.data_type.size());
        let ([group, chunk_cells], [shard_features, shard_cells]) = (self.transposed_chunks, self.transposed_shards);
        json!({
            "policy": {"unitBytes": self.policy.unit_bytes(), "chunkBytes": self.policy.chunk_bytes()},
            "nCells": cells, "nFeats": features, "dtype": self.data_type.name(), "itemsize": size,
            "chunksPerShard": self.chunks_per_transposed_shard(),
            "counts": {"shape": self.shape, "chunks": self.chunks, "shards": self.shards},
            "countsT": {"shape": [features, cells], "chunks": self.transposed_chunks, "shards": self.transposed_shards},
            "readGroup": {
                "featureWidth": group, "cellExtent": cells, "chunkFeatures": group, "chunkCells": chunk_cells,
                "shardFeatures": shard_features, "shardCells": shard_cells,
                "shardsTouched": cells.div_ceil(shard_cells), "chunksTouched": cells.div_ceil(chunk_cells),
                "readGroupBytes": cells * group * size, "physicalShardBytes": shard_cells * shard_features * size,
            },
            "sourceDecodeAmplification": 1.0,
            "fingerprint": self.fingerprint(),
        })
    }
}

/// Shrinks two widths as little as possible until one is a multiple of the other.
fn nest(width: usize, group: usize) -> (usize, usize) {
    let (wide, narrow) = (width.max(group), width.min(group));
    let candidates = [1, wide / narrow, wide.div_ceil(narrow)].map(|times| {
        let base = narrow.min(wide / times);
        if width >= group { (times * base, base) } else { (base, times * base) }
    });
    let merit = |&(w, g): &(usize, usize)| ((w * group).min(g * width), w * group + g * width, g, w);
    candidates.into_iter().max_by_key(merit).expect("there are three")
}

fn largest_divisor(of: usize, most: usize) -> usize {
    let small = (1..=of.isqrt()).filter(|&divisor| of.is_multiple_of(divisor));
    small.flat_map(|divisor| [divisor, of / divisor]).filter(|&divisor| divisor <= most).max().unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::DataType::{U8, U16};

    #[test]
    fn matches_cytearc_on_its_own_layouts() {
        let default = (1_000_000_000, 100_000_000);
        for (shape, data_type, (unit, chunk), shapes, fingerprint) in [
            ([2, 3], U16, default, [[2, 3], [3, 2], [3, 2]], "a71d5236d3fe"),
            ([300, 400], U16, (64_000, 8_000), [[80, 50], [100, 40], [100, 320]], "0449e5453c1f"),
            ([10_007, 2000], U8, (1_000_000_000, 1_000_000), [[9595, 99], [1980, 505], [1980, 19190]], "8cda8cda1dce"),
            ([100_000, 33_538], U16, default, [[14908, 2500], [5000, 7454], [5000, 89448]], "69a15e42a940"),
            ([329_955, 33_538], U16, default, [[14908, 3030], [1515, 29816], [3030, 149_080]], "625a33c571b8"),
            ([1_000_000, 33_538], U16, default, [[14908, 3353], [479, 74540], [3353, 149_080]], "04313961180c"),
            (
                [1_000_000, 33_538],
                U16,
                (128_000_000, 4_000_000),
                [[1908, 1024], [64, 30528], [1024, 61056]],
                "3eebece47f3f",
            ),
            ([100_000_000, 62_710], U16, default, [[7973, 6270], [5, 79730], [6270, 79730]], "8d642d1e62af"),
        ] {
            let layout = CountLayout::new(shape, data_type, Policy::new(unit, chunk).unwrap());
            assert_eq!([layout.chunks, layout.transposed_chunks, layout.transposed_shards], shapes);
            assert_eq!(&layout.fingerprint()[..12], fingerprint);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn chunks_tile_their_shards(cells in 0..3_000_000usize, features in 0..70_000usize, unit in 0..32u32, ratio in 0..12u32) {
            let policy = Policy::new(1 << unit, (1u64 << unit >> ratio).clamp(1, 1 << 30)).unwrap();
            let layout = CountLayout::new([cells, features], U16, policy);
            for axis in 0..2 {
                prop_assert_eq!(layout.shards[axis] % layout.chunks[axis], 0);
                prop_assert_eq!(layout.transposed_shards[axis] % layout.transposed_chunks[axis], 0);
            }
        }
    }
}
