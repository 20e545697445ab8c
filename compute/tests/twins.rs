//! Each kernel against a loop over a dense array, at every SIMD level.

mod sparse;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cytearc_codecs::Compressor;
use cytearc_codecs::simd::levels;
use cytearc_compute::{AlleleCounter, Cpu, ExactSum, HaplotypeSet, Kernel, Scan, Shape, Totaller};
use cytearc_storage::io::MemoryStore;
use cytearc_storage::zarr::{Appender, Array, ArraySpec, Attributes, ElementType, Group};
use cytearc_storage::{Context, DataType, Draft, Element, Numbers, Values, with_element};
use proptest::prelude::*;

const COMPRESSORS: [Compressor; 3] = [Compressor::BLOSC_LZ4, Compressor::BLOSC_ZSTD, Compressor::Zstd];

fn stored(shape: &[usize], chunks: &[usize], numbers: Numbers, compressor: Compressor) -> Array {
    let store = Arc::new(MemoryStore::default());
    let draft = Draft::in_store(store.clone()).unwrap();
    let spec = ArraySpec::new(shape, chunks, ElementType::Number(numbers.data_type()));
    Appender::write(&draft, "a", spec, compressor, &Values::Numbers(numbers), Attributes::new()).unwrap();
    draft.commit(Attributes::new()).unwrap();
    Group::open_root(store).unwrap().array("a").unwrap()
}

fn numbers(data_type: DataType, patterns: &[u64]) -> Numbers {
    let bytes: Vec<u8> =
        patterns.iter().flat_map(|pattern| pattern.to_le_bytes().into_iter().take(data_type.size())).collect();
    Numbers::from_bytes(data_type, &bytes)
}

/// The partials of `rows` in bands of `band`, from each back end, with its name.
fn partials<K: Kernel>(
    array: &Array,
    kernel: &K,
    rows: &Range<usize>,
    band: usize,
) -> Vec<(&'static str, Vec<K::Partial>)> {
    let scan = Scan { array, rows: std::slice::from_ref(rows), kernel, purpose: "testing", finish_bytes: (0, 0) };
    let context = Context::with_limits(Some("1G"), Some(2)).unwrap();
    let run = |(name, level)| {
        let mut partials = Vec::new();
        let keep = |partial| {
            partials.push(partial);
            Ok(())
        };
        scan.run_on(Shape { workers: 2, band }, &context, || Ok(Cpu::new(level)), |(), partial| Ok(partial), keep)
            .unwrap();
        (name, partials)
    };
    levels().into_iter().map(run).collect()
}

/// A length, and a chunk length that may be shorter or longer.
fn axis(most: usize) -> impl Strategy<Value = (usize, usize)> {
    (1..most, 1..6usize, 0..9usize).prop_map(|(len, parts, extra)| (len, len.div_ceil(parts) + extra))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 120, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn allele_counts(
        seed: u64, (variants, variant_chunk) in axis(300), (samples, sample_chunk) in prop_oneof![axis(20), axis(4000)],
        ploidy in 1..4usize, split_ploidy: bool, wide: bool, rarity in 0..14u32, odd_rarity in 0..20u32, compressor in 0..3usize, band in 1..400usize,
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut allele = |_| match (random.u32(..1 << odd_rarity), random.u32(..1 << rarity)) {
            (0, _) => [-1, -1, -2, 2, 3, 100, if wide { 300 } else { 127 }][random.usize(..7)],
            (_, one) => i64::from(one == 0),
        };
        let calls: Vec<i64> = (0..variants * samples * ploidy).map(&mut allele).collect();
        let patterns: Vec<u64> = calls.iter().map(|&allele| allele as u64).collect();
        let chunks = [variant_chunk, sample_chunk, if split_ploidy { ploidy.div_ceil(2) } else { ploidy }];
        let array = stored(&[variants, samples, ploidy], &chunks, numbers(if wide { DataType::I16 } else { DataType::I8 }, &patterns), COMPRESSORS[compressor]);
        // All samples, a run, every third, a random few.
        let sets: [Vec<usize>; 4] =
            [(0..samples).collect(), (samples / 2..samples).collect(), (0..samples).step_by(3).collect(), (0..samples).filter(|_| random.u8(..) < 9).collect()];
        let rows = variants / 7..variants - variants / 9;

        let mut expected = BTreeMap::new();
        for (row, (set, members)) in rows.clone().flat_map(|row| sets.iter().enumerate().map(move |set| (row, set))) {
            for &allele in members.iter().flat_map(|sample| &calls[(row * samples + sample) * ploidy..][..ploidy]).filter(|&&allele| allele != 0) {
                *expected.entry((row, set, allele.max(-1))).or_insert(0) += 1;
            }
        }
        let second = |set: usize| if ploidy > 1 { sets[set].clone() } else { Vec::new() };
        let gathered = [HaplotypeSet { samples: [sets[1].clone(), second(2)] }, HaplotypeSet { samples: [sets[3].clone(), second(0)] }];
        let mut carriers = BTreeMap::new();
        for (row, (number, set)) in rows.clone().flat_map(|row| gathered.iter().enumerate().map(move |set| (row, set))) {
            for (slot, (rank, sample)) in (0..2).flat_map(|slot| set.samples[slot].iter().enumerate().map(move |own| (slot, own))) {
                let (allele, bit) = (calls[(row * samples + sample) * ploidy + slot].max(-1), set.bit(slot, rank));
                if allele != 0 {
                    carriers.entry((row, number, allele)).or_insert_with(|| vec![0u64; set.words()])[bit / 64] |= 1 << (bit % 64);
                }
            }
        }
        for (name, partials) in partials(&array, &AlleleCounter::new(array.spec(), &sets.each_ref().map(Vec::as_slice), &gathered), &rows, band) {
            let (mut found, mut rows) = (Vec::new(), carriers.iter());
            for counts in partials {
                for (row, set) in (0..counts.rows.len()).flat_map(|row| [(row, 0), (row, 1)]) {
                    let (calls, others) = (counts.haplotypes.calls(row, set), counts.haplotypes.others(row, set).map(|(allele, bits)| (allele as i64, bits)));
                    for (allele, bits) in [(-1, calls.missing), (1, calls.ones)].into_iter().chain(others).filter(|own| !own.1.is_empty()) {
                        prop_assert_eq!(rows.next(), Some((&(counts.rows.start + row, set, allele), &bits.to_vec())), "{}", name);
                    }
                }
                for (allele, dense) in [(1, &counts.ones), (-1, &counts.missing)] {
                    found.extend(dense.iter().enumerate().filter(|(_, count)| **count > 0).map(|(at, &count)| ((counts.rows.start + at / 4, at % 4, allele), count)));
                }
                prop_assert!(counts.others.is_sorted());
                found.extend(counts.others.iter().map(|other| ((counts.rows.start + other.row as usize, other.set as usize, other.allele as i64), other.count)));
            }
            found.sort();
            prop_assert!(found.into_iter().eq(expected.clone()) && rows.next().is_none(), "{name}");
        }
    }

    #[test]
    fn totals(
        seed: u64, ((cells, cell_chunk), (features, feature_chunk)) in prop_oneof![(axis(400), axis(2000)), (axis(30_000), axis(9))],
        data_type in prop::sample::select(vec![DataType::U8, DataType::U16, DataType::U16, DataType::U32, DataType::U64, DataType::I16, DataType::F32]),
        rarity in 0..10u32, compressor in 0..3usize, bands in 1..5usize,
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pattern = |_| match (random.u32(..1 << rarity), data_type) {
            (1.., _) => 0,
            (0, DataType::F32) => ((random.f32() - 0.2) * 2f32.powi(random.i32(-40..40))).to_pattern(),
            _ => [1, 1, 2, 255, 256, random.u64(..)][random.usize(..6)],
        };
        let numbers = numbers(data_type, &(0..cells * features).map(&mut pattern).collect::<Vec<_>>());
        let dense: Vec<f64> = with_element!(data_type, T => numbers.as_slice::<T>().iter().map(|value| value.to_f64()).collect());
        let array = stored(&[cells, features], &[cell_chunk, feature_chunk], numbers, COMPRESSORS[compressor]);
        let sets = vec![(0..features as u32).filter(|_| random.bool()).collect::<Vec<_>>(), vec![features as u32 - 1]];
        let rows = cells / 7..cells - cells / 9;

        let dense: Vec<&[f64]> = dense.chunks(features).collect::<Vec<_>>()[rows.clone()].into();
        let sums_over = |columns: &[u32]| dense.iter().map(|row| columns.iter().fold(0.0, |sum, &at| sum + row[at as usize])).collect::<Vec<_>>();
        let column_sum = |at: usize| dense.iter().fold(ExactSum::default(), |mut sum, row| {
            sum.add(row[at]);
            sum
        });
        let kernel = Totaller::new(array.spec(), sets.clone());
        for (name, partials) in partials(&array, &kernel, &rows, cells.div_ceil(bands)) {
            let mut columns = kernel.begin(0..0).columns;
            partials.iter().for_each(|totals| columns.merge(&totals.columns));
            prop_assert!(partials.iter().flat_map(|totals| totals.sums.clone()).eq(sums_over(&(0..features as u32).collect::<Vec<_>>())), "{name}");
            prop_assert!(partials.iter().flat_map(|totals| totals.positive.clone()).eq(dense.iter().map(|row| row.iter().filter(|&&value| value > 0.0).count() as u32)), "{name}");
            for (number, set) in sets.iter().enumerate() {
                prop_assert!(partials.iter().flat_map(|totals| totals.set_sums[number].clone()).eq(sums_over(set)), "{name}");
            }
            prop_assert!(columns.sums().into_iter().eq((0..features).map(|at| column_sum(at).value())), "{name}");
            prop_assert!(columns.positive.into_iter().eq((0..features).map(|at| dense.iter().filter(|row| row[at] > 0.0).count() as u32)), "{name}");
        }
    }
}
