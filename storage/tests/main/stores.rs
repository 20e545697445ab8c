//! The one suite that every byte source passes.

use cytearc_storage::Error;
use cytearc_storage::codecs::AlignedBuffer;
use cytearc_storage::io::{Bytes, IoMode, LocalStore, Store, Write, ZarrsStore};
use zarrs_storage::store_test;

use crate::on_every_store;

fn noise(len: usize) -> Bytes {
    let (mut buffer, mut random) = (AlignedBuffer::default(), fastrand::Rng::with_seed(len as u64));
    buffer.scratch(len).fill_with(|| random.u8(..));
    Bytes::from_owner(buffer)
}

#[test]
fn batches_deeper_than_a_ring_come_back_in_order() {
    on_every_store(|store| {
        // Aligned parts that may bypass the page cache, a ragged end, and many small objects.
        let large = noise(1_000_003);
        let part = |start: usize, end: usize| Write {
            key: "a/large".into(),
            offset: start as u64,
            bytes: large.slice(start..end),
        };
        let small = (0..200).map(|at| Write { key: format!("a/b/{at}"), offset: 0, bytes: noise(at) });
        let pending = [vec![part(262_144, large.len())], small.chain([part(0, 262_144)]).collect()]
            .map(|writes| store.start_writes(writes));
        pending.into_iter().for_each(|batch| batch.unwrap().wait().unwrap());
        store.flush("").unwrap();

        let object = store.open("a/large").unwrap().unwrap();
        let ranges: Vec<_> = (0..300).map(|at| at * 3001..at * 3001 + at * 7).chain([0..object.len]).collect();
        let reads = || store.start_reads(ranges.iter().map(|range| (object.clone(), range.clone())).collect()).unwrap();
        drop(reads());
        for (range, bytes) in ranges.iter().zip(reads().wait().unwrap()) {
            assert!(bytes == large.slice(range.start as usize..range.end as usize));
        }
        assert!((0..200).all(|at| store.get(&format!("a/b/{at}")).unwrap() == Some(noise(at))));
        assert_eq!(store.size("a").unwrap(), 1_000_003 + 199 * 100);
    });
}

#[test]
fn a_batch_outlives_the_thread_that_started_it() {
    on_every_store(|store| {
        let write = Write { key: "x".into(), offset: 0, bytes: noise(1 << 22) };
        std::thread::scope(|scope| scope.spawn(|| store.start_writes(vec![write])).join())
            .unwrap()
            .unwrap()
            .wait()
            .unwrap();
        assert!(store.get("x").unwrap() == Some(noise(1 << 22)));
    });
}

#[test]
fn absence_is_none_and_a_short_object_is_damage() {
    on_every_store(|store| {
        store.put("a/x", noise(10)).unwrap();
        assert!(["b", "a", "a/x/y"].iter().all(|key| store.get(key).unwrap().is_none()));
        assert!(matches!(store.read(&store.open("a/x").unwrap().unwrap(), 5..11), Err(Error::Damaged { .. })));
        assert_eq!(store.list("").unwrap().folders, ["a"]);
        store.remove("a").unwrap();
        assert_eq!(store.list("").unwrap(), Default::default());
    });
}

#[test]
fn publishing_replaces_only_when_asked_and_spares_open_objects() {
    on_every_store(|store| {
        store.publish("a/x", noise(10), false).unwrap();
        let old = store.open("a/x").unwrap().unwrap();
        assert!(matches!(store.publish("a/x", noise(20), false), Err(Error::Exists { .. })));
        store.publish("a/x", noise(30), true).unwrap();
        assert_eq!((store.read(&old, 0..10).unwrap(), store.get("a/x").unwrap()), (noise(10), Some(noise(30))));
        assert_eq!(store.list("a").unwrap().objects, ["x"]);
    });
}

#[test]
fn each_passes_the_suite_of_zarrs() {
    on_every_store(|store| {
        let store = ZarrsStore(store);
        store_test::store_write(&store).unwrap();
        store_test::store_read(&store).unwrap();
        store_test::store_list(&store).unwrap();
        store_test::store_list_size(&store).unwrap();
    });
}

#[test]
fn keys_cannot_leave_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("store")).unwrap();
    let store = LocalStore::new(folder.path().join("store"), IoMode::Plain).unwrap();
    assert!(store.put("../outside", noise(1)).is_err() && store.remove("a/../..").is_err());
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}

#[cfg(feature = "portable")]
#[test]
fn the_portable_build_has_no_ring() {
    assert_eq!(IoMode::Uring.effective(), IoMode::Plain);
}
