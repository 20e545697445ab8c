//! Count stores against a dense matrix.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use cytearc_storage::counts::{self, Assay, CountStore, MemoryRows, NewAssay, Selection, WriteOptions};
use cytearc_storage::io::{Bytes, Listing, MemoryStore, Object, Pending, Store, Write, ZarrsStore};
use cytearc_storage::table::ColumnSource;
use cytearc_storage::zarr::Group;
use cytearc_storage::{Context, DataType, Draft, Policy, Profile, Result, SparseRows, verify};
use proptest::prelude::*;

use crate::{context, seeded};

/// Rows whose entries come in any order, some repeated and some zero.
fn random_rows(
    seed: u64,
    [cells, features]: [usize; 2],
    per_row: usize,
    value: impl Fn(&mut fastrand::Rng) -> f64,
) -> SparseRows {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut row = |_| {
        (0..random.usize(..=per_row)).map(|_| (random.u32(..features as u32), value(&mut random))).collect::<Vec<_>>()
    };
    SparseRows::from_rows((0..cells).map(&mut row))
}

fn write(rows: &SparseRows, features: usize, options: WriteOptions, context: &Context) -> Result<Arc<dyn Store>> {
    let store = Arc::new(MemoryStore::default());
    let ids = |len| vec![ColumnSource::from_text("ids", 0..len)];
    let assay = NewAssay {
        name: "RNA".into(),
        kind: "RNA".into(),
        features: ids(features),
        matrix: &MemoryRows::new(rows.clone(), features)?,
    };
    counts::create(Draft::in_store(store.clone())?, ids(rows.rows()), vec![assay], &options, context)?;
    Ok(store)
}

fn open(store: &Arc<dyn Store>) -> Assay {
    CountStore::new(Group::open_root(store.clone()).unwrap(), &Context::new().unwrap()).unwrap().assay(None).unwrap()
}

fn options(unit: u64, chunk: u64) -> WriteOptions {
    WriteOptions { profile: Some(Profile::FastLocal), policy: Policy::new(unit, chunk).unwrap() }
}

fn objects(store: &Arc<dyn Store>) -> BTreeMap<String, Bytes> {
    let mut objects = BTreeMap::new();
    store
        .walk("", &mut |key| store.get(&key).map(|bytes| objects.extend(bytes.map(|bytes| (key.clone(), bytes)))))
        .unwrap();
    objects
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn any_selection_equals_the_dense_matrix(
        seed: u64, cells in 1..400usize, features in 1..900usize, kind in 0..5usize, cloud: bool, unit in 10..23u32, ratio in 0..5u32,
    ) {
        let rows = random_rows(seed, [cells, features], 60, |random| match kind {
            0 => f64::from(random.u8(..4)),
            1 => f64::from(random.u16(..9000) >> random.u32(..14)),
            2 => (random.u64(..1 << 40) >> random.u32(..40)) as f64,
            3 => f64::from(random.i8(..)),
            _ => f64::from(random.u8(..)) / 8.0,
        });
        let options = WriteOptions { profile: cloud.then_some(Profile::Cloud), ..options(1 << unit, 1 << unit >> ratio) };
        let (store, dense) = (write(&rows, features, options, &context()).unwrap(), rows.to_dense(features));
        let (assay, mut random) = (open(&store), fastrand::Rng::with_seed(seed));
        prop_assert_eq!(verify(&Group::open_root(store).unwrap(), &context()).unwrap().compared, ["RNA"]);

        let mut picks = |len: usize| (0..random.usize(..5)).map(|_| random.usize(..len)).collect::<Vec<_>>();
        let (some_cells, some_features) = (picks(cells), picks(features));
        fn choices(len: usize, some: &[usize]) -> [(Selection<'_>, Vec<usize>); 3] {
            [(Selection::All, (0..len).collect()), (Selection::Range(len / 3..len / 2), (len / 3..len / 2).collect()), (Selection::List(some), some.into())]
        }
        for (by_cell, cell_list) in choices(cells, &some_cells) {
            for (by_feature, feature_list) in choices(features, &some_features) {
                let expected: Vec<f64> = cell_list.iter().flat_map(|cell| feature_list.iter().map(|at| dense[cell * features + at]).collect::<Vec<_>>()).collect();
                prop_assert!(assay.read(by_cell.clone(), by_feature, &context()).unwrap().to_dense(feature_list.len()) == expected);
            }
        }
    }
}

#[test]
fn zarrs_reads_both_orientations() {
    let rows = random_rows(1, [700, 901], 200, |random| f64::from(random.u16(..999) >> random.u32(..10)));
    let (store, dense) = (write(&rows, 901, options(900_000, 300_000), &context()).unwrap(), rows.to_dense(901));
    for (path, strides) in [("/RNA/counts", [901, 1]), ("/RNA/countsT", [1, 700])] {
        let array = zarrs::array::Array::open(Arc::new(ZarrsStore(store.clone())), path).unwrap();
        let found: Vec<u16> = array.retrieve_array_subset(&array.subset_all()).unwrap();
        assert!(
            dense
                .iter()
                .enumerate()
                .all(|(at, &value)| f64::from(found[at / 901 * strides[0] + at % 901 * strides[1]]) == value)
        );
    }
}

#[test]
fn the_bytes_are_the_same_at_any_thread_count_and_when_spilling() {
    let rows = random_rows(2, [6000, 3000], 3000, |random| f64::from(random.u8(1..20)));
    let written = |memory, threads| {
        let mut context = Context::with_limits(Some(memory), Some(threads)).unwrap();
        context.resources.tmp_dir = env!("CARGO_TARGET_TMPDIR").into();
        write(&rows, 3000, options(16_000_000, 200_000), &context).map(|store| objects(&store))
    };
    assert!(written("1G", 1).unwrap() == written("1G", 7).unwrap());
    assert!(written("1G", 1).unwrap() == written("18M", 2).unwrap());

    let mut nowhere = Context::with_limits(Some("18M"), Some(2)).unwrap();
    nowhere.resources.tmp_dir = "/no/such/folder".into();
    let refusal = write(&rows, 3000, options(16_000_000, 200_000), &nowhere).err().expect("that budget needs a spill");
    assert!(refusal.to_string().contains("spill to /no/such/folder"));
}

#[test]
fn a_late_large_value_widens_the_type() {
    let first =
        (0..200).map(|row| (0..3000).map(|column| (column, if row == 0 { 300.0f32 } else { 1.0 })).collect::<Vec<_>>());
    for (last, data_type) in
        [(65_535.0, DataType::U16), (70_000.0, DataType::U32), (0.5, DataType::F32), (-1.0, DataType::F32)]
    {
        let rows = SparseRows::from_rows(first.clone().chain([vec![(7, last)]]));
        let assay = open(&write(&rows, 3000, WriteOptions::default(), &context()).unwrap());
        assert_eq!(assay.data_type(), data_type);
        assert!(assay.read(Selection::All, Selection::All, &context()).unwrap().to_dense(3000) == rows.to_dense(3000));
    }
}

#[test]
fn bad_entries_name_their_cell() {
    for (entry, problem) in [
        ((3, 1.0), "cell 1 (counted from 0) has an entry outside the 3 features"),
        ((2, f32::NAN), "cell 1 (counted from 0) has NaN for feature 2"),
    ] {
        let rows = SparseRows::from_rows([vec![(0, 1.0)], vec![entry]]);
        let error = write(&rows, 3, WriteOptions::default(), &context()).err().unwrap();
        assert!(error.to_string().contains(problem), "{error}");
    }
}

#[test]
fn verify_finds_a_transpose_of_other_counts() {
    let store_of = |value: u8| {
        write(&SparseRows::from_rows([vec![(0, 1)], vec![(1, value)]]), 2, WriteOptions::default(), &context()).unwrap()
    };
    for (shard, problem) in
        [("RNA/countsT/c/0/0", "differ in feature 1"), ("RNA/counts/c/0/0", "do not match its fingerprint")]
    {
        let store = store_of(5);
        store.publish(shard, store_of(6).get(shard).unwrap().unwrap(), true).unwrap();
        assert!(verify(&Group::open_root(store).unwrap(), &context()).unwrap_err().to_string().contains(problem));
    }
}

/// Notes the object and the length of each read.
struct Watched(Arc<dyn Store>, Mutex<Vec<(String, u64)>>);

impl Store for Watched {
    fn start_reads(&self, reads: Vec<(Object, Range<u64>)>) -> Result<Pending<Vec<Bytes>>> {
        self.1
            .lock()
            .unwrap()
            .extend(reads.iter().map(|(object, range)| (object.key.to_string(), range.end - range.start)));
        self.0.start_reads(reads)
    }
    fn location(&self) -> &str {
        self.0.location()
    }
    fn open(&self, key: &str) -> Result<Option<Object>> {
        self.0.open(key)
    }
    fn list(&self, folder: &str) -> Result<Listing> {
        self.0.list(folder)
    }
    fn check_unchanged(&self) -> Result<()> {
        self.0.check_unchanged()
    }
    fn start_writes(&self, _: Vec<Write>) -> Result<Pending<()>> {
        panic!("a reader wrote")
    }
    fn publish(&self, _: &str, _: Bytes, _: bool) -> Result<()> {
        panic!("a reader published")
    }
    fn flush(&self, _: &str) -> Result<()> {
        panic!("a reader flushed")
    }
    fn remove(&self, _: &str) -> Result<()> {
        panic!("a reader removed")
    }
}

#[test]
fn a_small_read_takes_few_chunks_of_the_cheaper_orientation() {
    let store = write(&random_rows(3, [1000, 1000], 300, |_| 1.0), 1000, options(40_000, 10_000), &context()).unwrap();
    let watched = Arc::new(Watched(store.clone(), Mutex::default()));
    let assay = open(&(watched.clone() as Arc<dyn Store>));
    for (cells, features, array) in [
        (Selection::List(&[5]), Selection::All, "RNA/counts/"),
        (Selection::All, Selection::List(&[5]), "RNA/countsT/"),
    ] {
        watched.1.lock().unwrap().clear();
        assay.read(cells, features, &context()).unwrap();
        let reads = watched.1.lock().unwrap();
        assert!(reads.iter().all(|(key, _)| key.starts_with(array)), "{reads:?}");
        assert!(reads.iter().map(|read| read.1).sum::<u64>() < store.size(array.trim_end_matches('/')).unwrap() / 10);
    }
}
