//! The loader against a dense matrix in memory, for any sizes, layout, ranks and workers.

use std::sync::Arc;

use cytearc_storage::codecs::{Compressor, Shuffle, Stream};
use cytearc_storage::collection::{Collection, Counts};
use cytearc_storage::io::{MemoryStore, Store};
use cytearc_storage::loader::{Batch, Cells, Classes, Labels, Loader, Matrix, Output, Pass, Sampling, Source};
use cytearc_storage::zarr::{Appender, ArraySpec, Attributes, ElementType, Group, attributes};
use cytearc_storage::{Context, DataType, Draft, Values};
use fastrand::Rng;
use serde_json::json;

const FEATURES: usize = 40;
const BYTE_SHUFFLE: Compressor = Compressor::Blosc { stream: Stream::Lz4, shuffle: Shuffle::Bytes };
const COMPRESSORS: [Compressor; 4] = [Compressor::None, Compressor::BLOSC_LZ4, BYTE_SHUFFLE, Compressor::Zstd];

fn write(draft: &Draft, path: &str, shape: &[usize], values: Values, random: &mut Rng) {
    let chunks: Vec<_> = shape.iter().map(|&len| random.usize(len / 12..=len)).collect();
    let element = values.data_type().map_or(ElementType::Utf8, ElementType::Number);
    let (spec, compressor) = (ArraySpec::new(shape, &chunks, element), COMPRESSORS[random.usize(..4)]);
    Appender::write(draft, path, spec, compressor, &values, Attributes::new()).unwrap();
}

/// These rows in a few matrices, each with chunks and codecs of its own.
fn stored(rows: &[Vec<u16>], dense: bool, random: &mut Rng) -> Source {
    let (mut source, context) = (Source::default(), crate::context());
    for rows in rows.chunks(random.usize(rows.len().div_ceil(3)..=rows.len())) {
        let store: Arc<dyn Store> = Arc::new(MemoryStore::default());
        let (draft, shape) = (Draft::in_store(store.clone()).unwrap(), [rows.len(), FEATURES]);
        let entries = rows.iter().flat_map(|row| (0u8..).zip(row.iter().copied()).filter(|entry| entry.1 != 0));
        let (indices, data): (Vec<_>, Vec<_>) = entries.unzip();
        let mut indptr = vec![0];
        rows.iter()
            .for_each(|row| indptr.push(indptr[indptr.len() - 1] + row.iter().filter(|&&v| v != 0).count() as i64));
        write(&draft, "dense", &shape, rows.concat().into(), random);
        write(&draft, "indptr", &[indptr.len()], indptr.into(), random);
        write(&draft, "indices", &[indices.len()], indices.into(), random);
        write(&draft, "data", &[data.len()], data.into(), random);
        draft.commit(Attributes::new()).unwrap();
        let root = Group::open_root(store).unwrap();
        let [indptr, indices, data, all] = ["indptr", "indices", "data", "dense"].map(|name| root.array(name).unwrap());
        let counts = if dense { Counts::Dense(all) } else { Counts::Sparse { indptr, indices, data } };
        source.add(Matrix::stored(shape, counts, &context).unwrap()).unwrap();
    }
    source
}

fn to_rows(batch: &Batch) -> Vec<Vec<u16>> {
    let values: Vec<u16> = batch.values.as_slice::<f32>().iter().map(|&value| value as u16).collect();
    let Some(sparse) = &batch.sparse else { return values.chunks(FEATURES).map(<[_]>::to_vec).collect() };
    let row = |ends: &[usize]| {
        let mut row = vec![0; FEATURES];
        (ends[0]..ends[1]).for_each(|at| row[sparse.columns.as_slice::<u32>()[at] as usize] += values[at]);
        row
    };
    sparse.indptr.windows(2).map(row).collect()
}

fn any_sampling(random: &mut Rng) -> Sampling {
    Sampling {
        batch_size: [1, random.usize(1..6), random.usize(1..70)][random.usize(..3)],
        chunk_size: random.usize(1..20),
        preload_nchunks: random.usize(1..8),
        shuffle: random.bool(),
        seed: random.u64(..),
        ..Sampling::default()
    }
}

/// A loader of cells with no features, for the order alone.
fn order_of(cells: usize, sampling: Sampling) -> Loader {
    let mut source = Source::default();
    source.add(Matrix::in_memory([cells, 0], (DataType::U8, Default::default()), None).unwrap()).unwrap();
    Loader::new(source, sampling, Output::default(), &Context::with_limits(Some("1G"), Some(1)).unwrap()).unwrap()
}

/// The batches as they come from workers that take turns.
fn in_turns(loader: &Loader, workers: usize, done: usize) -> Vec<Vec<u32>> {
    let own = |worker| loader.cells(Pass { done, worker, workers, ..Pass::epoch(3) }).unwrap().enumerate();
    let mut batches: Vec<_> = (0..workers).flat_map(own).collect();
    batches.sort_by_key(|batch| batch.0);
    batches.into_iter().map(|batch| batch.1).collect()
}

#[test]
fn each_row_of_a_batch_has_the_counts_and_label_of_its_cell() {
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let row = |_| {
            let density = [0.0, 0.2, 1.0][random.usize(..3)];
            (0..FEATURES).map(|_| if random.f64() < density { random.u16(1..600) } else { 0 }).collect()
        };
        let rows: Vec<Vec<u16>> = (0..1 + seed * 2).map(row).collect();
        let sampling =
            Sampling { replacement: seed % 3 == 0, num_samples: Some(rows.len() * 3 / 2), ..any_sampling(random) };
        let obs = vec![Values::from((0..rows.len() as u32).collect::<Vec<_>>()).into()];
        let (source, output) =
            (stored(&rows, random.bool(), random), Output { dense: Some(random.bool()), obs, ..Output::default() });
        let context = Context::with_limits(Some("1G"), Some(random.usize(1..5))).unwrap();
        let loader = Loader::new(source, sampling, output, &context).unwrap();
        let mut planned = loader.cells(Pass::epoch(seed)).unwrap();
        for batch in loader.batches(Pass::epoch(seed)).unwrap().map(Result::unwrap) {
            assert_eq!(Some(&batch.cells), planned.next().as_ref());
            assert_eq!(batch.obs[0].values, batch.cells.clone().into());
            assert!(to_rows(&batch).iter().eq(batch.cells.iter().map(|&cell| &rows[cell as usize])), "{seed}");
        }
        assert_eq!(planned.next(), None);
    }
}

#[test]
fn ranks_and_workers_share_every_cell_once_and_resume_anywhere() {
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let (ranks, workers, drop_last) = (random.usize(1..5), random.usize(1..5), seed % 4 == 0);
        let (usual, mut seen) = (any_sampling(random), Vec::new());
        // Most counts are at or just past a whole number of steps, where the tail is hardest.
        let count = [random.usize(ranks..300), ranks * usual.batch_size * random.usize(1..4) + random.usize(..ranks)];
        let chosen: Vec<u32> = (0..count[random.usize(..2)] as u32).map(|at| 2 * at + random.u32(..2)).collect();
        let mut lengths = Vec::new();
        for rank in 0..ranks {
            let cells = Cells::List(chosen.clone());
            let sampling = Sampling { rank, ranks, drop_last, cells, seed: random.u64(..), ..usual.clone() };
            let loader = order_of(2 * chosen.len(), sampling);
            let batches = in_turns(&loader, workers, 0);
            let done = random.usize(..=batches.len());
            assert_eq!(in_turns(&loader, workers, done), batches[done..], "{seed}");

            let alone = in_turns(&loader, 1, 0);
            assert!(alone.len() == batches.len() && alone.iter().all(|batch| batches.contains(batch)));
            let full = if drop_last { alone.len() } else { alone.len().saturating_sub(2) };
            assert!(alone[..full].iter().all(|batch| batch.len() == usual.batch_size));
            assert!(alone.iter().all(|batch| (1..=usual.batch_size.max(2)).contains(&batch.len())));
            lengths.extend([alone.len(), loader.batches_per_epoch()]);
            seen.extend(alone.concat());
        }
        assert!(lengths.iter().all(|&len| len == lengths[0]), "{seed}");
        seen.sort();
        if drop_last {
            assert!(seen.is_sorted_by(|one, next| one < next) && chosen.len() - seen.len() < ranks * usual.batch_size);
        } else {
            assert_eq!(seen, chosen, "{seed}");
        }
    }
}

#[test]
fn every_cell_is_equally_likely_to_come_first_or_to_be_dropped() {
    let sampling = Sampling {
        batch_size: 10,
        chunk_size: 4,
        preload_nchunks: 5,
        shuffle: true,
        drop_last: true,
        ..Sampling::default()
    };
    let (loader, mut first, mut dropped) = (order_of(57, sampling), [0.0f64; 57], [2000.0f64; 57]);
    for epoch in 0..2000 {
        let batches: Vec<_> = loader.cells(Pass::epoch(epoch)).unwrap().collect();
        batches[0].iter().for_each(|&cell| first[cell as usize] += 1.0);
        batches.iter().flatten().for_each(|&cell| dropped[cell as usize] -= 1.0);
    }
    for (counts, share) in [(first, 10.0 / 57.0), (dropped, 7.0 / 57.0)] {
        let spread = (2000.0f64 * share * (1.0 - share)).sqrt();
        assert!(counts.iter().all(|count| (count - 2000.0 * share).abs() < 4.0 * spread), "{counts:?}");
    }
}

#[test]
fn each_window_holds_the_classes_in_the_proportion_of_their_weights() {
    let labels: Vec<u32> = (0..1000).map(|cell| [0, 0, 0, 0, 0, 0, 1, 1, 2, 3][cell % 10]).collect();
    let classes = Some(Classes { labels: labels.clone(), weights: vec![1.0, 1.0, 2.0, 0.0], one_per_batch: false });
    let sampling = Sampling {
        batch_size: 400,
        chunk_size: 8,
        preload_nchunks: 50,
        drop_last: true,
        classes,
        ..Sampling::default()
    };
    for batch in order_of(1000, sampling).cells(Pass::epoch(0)).unwrap() {
        let counts = [0, 1, 2, 3].map(|class| batch.iter().filter(|&&cell| labels[cell as usize] == class).count());
        assert_eq!(counts, [100, 100, 200, 0]);
        assert_eq!(batch.iter().collect::<std::collections::HashSet<_>>().len(), 300);
    }
}

#[test]
fn labels_keep_their_meaning_where_datasets_list_other_categories() {
    let (store, random): (Arc<dyn Store>, _) = (Arc::new(MemoryStore::default()), &mut Rng::with_seed(0));
    let draft = Draft::in_store(store.clone()).unwrap();
    for (name, categories) in [("dataset_0", ["B", "T"]), ("dataset_1", ["T", "NK"])] {
        let groups = [
            ("", json!({})),
            ("/obs", json!({"_index": "_index"})),
            ("/obs/type", json!({"encoding-type": "categorical"})),
        ];
        groups
            .into_iter()
            .for_each(|(path, own)| draft.write_group(&format!("{name}{path}"), attributes(own)).unwrap());
        write(&draft, &format!("{name}/X"), &[3, 1], vec![0u8; 3].into(), random);
        write(&draft, &format!("{name}/obs/type/codes"), &[3], vec![1i8, -1, 0].into(), random);
        write(
            &draft,
            &format!("{name}/obs/type/categories"),
            &[2],
            Values::Text(categories.map(String::from).into()),
            random,
        );
    }
    draft.commit(Collection::marker(1)).unwrap();
    let labels = Labels::read(&Group::open_root(store).unwrap(), "type", &crate::context()).unwrap();
    assert_eq!(labels.categories.unwrap(), ["B", "T", "NK"]);
    assert_eq!(labels.column.values, vec![1, -1, 0, 2, -1, 1].into());
}
