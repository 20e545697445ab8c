//! Our shards against those of zarrs, both ways.

use std::sync::Arc;

use cytearc_storage::codecs::{Compressor, Encoder};
use cytearc_storage::io::{MemoryStore, Store, ZarrsStore};
use cytearc_storage::zarr::{ArraySpec, ArrayWriter, Attributes, Cursor, ElementType, Group, Node, grid_points};
use cytearc_storage::{DataType, Draft, Values};
use proptest::prelude::*;
use serde_json::json;

use crate::seeded;

/// For each axis: its length, its chunk and the chunks in a shard.
fn axes() -> impl Strategy<Value = Vec<(usize, usize, usize)>> {
    prop::collection::vec((1..30usize, 1..9usize, 1..4usize), 1..4)
}

fn spec(axes: &[(usize, usize, usize)]) -> ArraySpec {
    let (shape, chunks, shards): (Vec<_>, Vec<_>, _) =
        axes.iter().map(|&(len, chunk, times)| (len, chunk, chunk * times)).collect();
    ArraySpec { shards: Some(shards), ..ArraySpec::new(&shape, &chunks, ElementType::Number(DataType::I16)) }
}

/// Runs of noise between runs of the fill value.
fn values(spec: &ArraySpec, fill: i16) -> Vec<i16> {
    (0..spec.shape.iter().product::<usize>()).map(|at| if at / 97 % 2 == 0 { (at * 31) as i16 } else { fill }).collect()
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn zarrs_reads_our_shards_whatever_order_they_were_filled_in(axes in axes(), seed: u64, sharded: bool) {
        let (store, mut spec) = (Arc::new(MemoryStore::default()), spec(&axes));
        spec.shards.take_if(|_| !sharded);
        let (draft, expected) = (Draft::in_store(store.clone()).unwrap(), values(&spec, 0));
        let mut writer = ArrayWriter::new(&draft, "a", spec.clone(), Compressor::BLOSC_LZ4).unwrap();
        let mut chunks: Vec<_> = grid_points(spec.chunks_in(&spec.all())).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut chunks);
        let (all, mut encoder) = (Values::from(expected.clone()), Encoder::default());
        for at in chunks {
            writer.put(&at, spec.encode_chunk(&mut encoder, &writer.encoding(), &at, &all, &spec.all()).unwrap()).unwrap();
        }
        writer.finish(Attributes::new()).unwrap();
        draft.commit(Attributes::new()).unwrap();

        let theirs = zarrs::array::Array::open(Arc::new(ZarrsStore(store.clone())), "/a").unwrap();
        prop_assert_eq!(theirs.retrieve_array_subset::<Vec<i16>>(&theirs.subset_all()).unwrap(), expected);
        prop_assert_eq!(Group::open_root(store).unwrap().array("a").unwrap().read_all().unwrap(), all);
    }

    #[test]
    fn we_read_the_shards_of_zarrs(axes in axes(), fill in -1..1i16, at_start: bool, index_checksum: bool, unusual in 0..3usize) {
        let (store, spec): (Arc<dyn Store>, _) = (Arc::new(MemoryStore::default()), spec(&axes));
        let bytes = |endian| json!({"name": "bytes", "configuration": {"endian": endian}});
        let transpose = json!({"name": "transpose", "configuration": {"order": (0..axes.len()).rev().collect::<Vec<_>>()}});
        let zstd = json!({"name": "zstd", "configuration": {"level": 1, "checksum": false}});
        let codecs = [json!([bytes("little"), zstd]), json!([bytes("big")]), json!([transpose, bytes("little")])];
        let index = [bytes("little"), json!({"name": "crc32c"})];
        let metadata = json!({
            "zarr_format": 3, "node_type": "array", "shape": spec.shape, "data_type": "int16", "fill_value": fill,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": spec.shards}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "codecs": [{"name": "sharding_indexed", "configuration": {
                "chunk_shape": spec.chunks, "codecs": codecs[unusual], "index_codecs": index[..1 + usize::from(index_checksum)],
                "index_location": if at_start { "start" } else { "end" },
            }}],
        });
        store.put("a/zarr.json", metadata.to_string().into()).unwrap();
        let theirs = zarrs::array::Array::open(Arc::new(ZarrsStore(store.clone())), "/a").unwrap();
        theirs.store_array_subset(&theirs.subset_all(), values(&spec, fill)).unwrap();

        let Some(Node::Array(ours)) = Node::open(&store, "a").unwrap() else { panic!("there is no array") };
        let mut cursor = Cursor::default();
        for shrink in [0, 3, 2] {
            let region: Vec<_> = spec.shape.iter().map(|&len| len * shrink / 7..len - len * shrink / 8).collect();
            let subset: Vec<_> = region.iter().map(|range| range.start as u64..range.end as u64).collect();
            let expected = Values::from(theirs.retrieve_array_subset::<Vec<i16>>(&subset).unwrap());
            prop_assert_eq!(&ours.read(&region).unwrap(), &expected);
            prop_assert_eq!(cursor.read(&ours, &region).unwrap(), expected);
        }
    }
}
