//! The kernels over non-zeros against dense loops, and against themselves in other layouts, budgets and levels.

use cytearc_codecs::simd::Level;
use cytearc_compute::sparse::{
    Decomposition, GroupRanks, Moments, Projection, Shares, SparseMatrix, Submatrix, Weighted,
};
use cytearc_compute::{ln_1p, symmetric_eigen};
use cytearc_storage::counts::{Placed, Places};

use super::*;

struct Sample {
    parts: Vec<Placed>,
    rows: Vec<bool>,
    columns: Vec<bool>,
    entries: Vec<u32>,
    /// The rows and columns that belong.
    dense: Vec<Vec<f64>>,
}

impl Sample {
    fn new(seed: u64, axes: [(usize, usize); 2], data_type: DataType, rarity: u32, compressor: usize) -> Self {
        let ([(height, tall), (width, wide)], mut random) = (axes, fastrand::Rng::with_seed(seed));
        let mut pattern = |_| match (random.u32(..1 << rarity), data_type) {
            (1.., _) => 0,
            (0, DataType::F32) => [-0.0, 0.5, 1e-44, random.f32() * 1e3][random.usize(..4)].to_pattern(),
            _ => [1, 1, 1, 2, 127, 256, 0x7F01][random.usize(..if seed.is_multiple_of(2) { 5 } else { 7 })],
        };
        let numbers = numbers(data_type, &(0..height * width).map(&mut pattern).collect::<Vec<_>>());
        let mut marks = |len: usize| (0..len).map(|at| at == len / 2 || at > len / 5 && random.u8(..9) > 0).collect();
        let (rows, columns): (Vec<_>, Vec<_>) = (marks(height), marks(width));
        let all = numbers.to_f64();
        let dense = marked(&all.chunks(width).map(|row| marked(row, &columns)).collect::<Vec<_>>(), &rows);
        let array = stored(&[height, width], &[tall, wide], numbers, COMPRESSORS[compressor]);
        Self { parts: vec![Placed::whole(Arc::new(array))], rows, columns, entries: vec![width as u32; height], dense }
    }

    /// Deals the rows or the columns out to three parts, each in its own chunks and, if `shuffled`, its own order.
    fn deal(&mut self, dealt: usize, shuffled: bool, random: &mut fastrand::Rng) {
        let (array, shape) = (&self.parts[0].array, [self.rows.len(), self.columns.len()]);
        let cytearc_storage::Values::Numbers(all) = array.read_all().unwrap() else { unreachable!() };
        let mut indices = shape.map(|len| Vec::from_iter(0..len));
        let mut shuffle = |indices: &mut [usize]| {
            if shuffled {
                random.shuffle(indices)
            }
        };
        shuffle(&mut indices[dealt]);
        let part = |(number, own): (usize, &[usize])| {
            let mut indices = indices.clone();
            indices[dealt] = own.into();
            shuffle(&mut indices[1 - dealt]);
            let (size, [rows, columns]) = (all.data_type().size(), &indices);
            let elements = rows.iter().flat_map(|row| columns.iter().map(move |column| row * shape[1] + column));
            let bytes: Vec<u8> = elements.flat_map(|at| &all.bytes()[at * size..][..size]).copied().collect();
            let (own, values) = ([rows.len(), columns.len()], Numbers::from_bytes(all.data_type(), &bytes));
            let array = stored(&own, &own.map(|len| len.div_ceil(number + 1)), values, COMPRESSORS[number]);
            let [rows, columns] = [0, 1].map(|axis| {
                let mut stored = vec![None; shape[axis]];
                indices[axis].iter().zip(0..).for_each(|(&place, at)| stored[place] = Some(at));
                Places::listed(own[axis], stored).unwrap()
            });
            Placed { array: Arc::new(array), rows, columns }
        };
        self.parts = indices[dealt].chunks(shape[dealt].div_ceil(3)).enumerate().map(part).collect();
    }

    fn at(&self, level: Level) -> Submatrix<'_> {
        let Self { parts, rows, columns, entries, .. } = self;
        Submatrix { parts, rows, columns, entries, purpose: "testing", level }
    }

    /// Its log-scaled shares, of which up to `allowance` bytes stay in memory.
    fn weighted(&self, level: Level, allowance: u64, context: &Context) -> Weighted {
        let counts = SparseMatrix::read(&self.at(level), allowance, context).unwrap();
        Weighted { totals: counts.sums().into(), factors: vec![1e3; counts.width()], counts, log: true, level }
    }
}

fn marked<T: Clone>(items: &[T], marks: &[bool]) -> Vec<T> {
    items.iter().zip(marks).filter(|it| *it.1).map(|it| it.0.clone()).collect()
}

fn context(memory: &str, threads: usize) -> Context {
    let mut context = Context::with_limits(Some(memory), Some(threads)).unwrap();
    context.resources.tmp_dir = env!("CARGO_TARGET_TMPDIR").into();
    context
}

fn ranked(row: &[f32], groups: &[u32]) -> (Vec<GroupRanks>, u128) {
    let (mut sums, mut ties, mut below) = (vec![GroupRanks::default(); 3], 0, 0);
    let mut sorted: Vec<_> = row.iter().zip(groups).collect();
    sorted.sort_by(|left, right| left.0.partial_cmp(right.0).unwrap());
    for (tied, dense) in sorted.chunk_by(|left, right| left.0 == right.0).zip(1..) {
        for &(&value, &group) in tied {
            let sum = &mut sums[group as usize];
            (sum.positive, sum.sum) = (sum.positive + u64::from(value > 0.0), sum.sum + f64::from(value));
            sum.doubled_ranks += 2 * below + tied.len() as u64 + 1;
            sum.dense_ranks += dense;
        }
        (ties, below) = (ties + (tied.len().pow(3) - tied.len()) as u128, below + tied.len() as u64);
    }
    (sums, ties)
}

fn log_shares(row: &[f64]) -> Vec<f64> {
    let total: f64 = row.iter().sum();
    row.iter().map(|count| f64::from((1e3 * count / total.max(1.0)).ln_1p() as f32)).collect()
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn transposed(rows: &[Vec<f64>]) -> Vec<Vec<f64>> {
    (0..rows[0].len()).map(|at| rows.iter().map(|row| row[at]).collect()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn moments_and_ranks(
        seed: u64, axes in prop_oneof![[axis(300), axis(700)], [axis(30), axis(20_000)]], rarity in 0..8u32, compressor in 0..3usize,
        data_type in prop::sample::select(vec![DataType::U8, DataType::U16, DataType::U16, DataType::U64, DataType::I16, DataType::F32]),
        dealt in prop::option::of((0..2usize, any::<bool>())),
    ) {
        let (mut sample, mut random) = (Sample::new(seed, axes, data_type, rarity, compressor), fastrand::Rng::with_seed(seed));
        dealt.into_iter().for_each(|(axis, shuffled)| sample.deal(axis, shuffled, &mut random));
        let (totals, groups): (Vec<f64>, Vec<u32>) = sample.columns.iter().map(|_| (f64::from(random.u16(1..300)) * 100.0, random.u32(..3))).unzip();
        let (own_totals, own_groups) = (marked(&totals, &sample.columns), marked(&groups, &sample.columns));
        let sizes = [0, 1, 2].map(|group| own_groups.iter().filter(|&&own| own == group).count() as u64);
        let values: Vec<Vec<f64>> = sample.dense.iter().map(|row| row.iter().zip(&own_totals).map(|(count, total)| 1e3 * count / total).collect()).collect();
        let moments: Vec<_> = values.iter().map(|row| Moments {
            count: row.iter().filter(|&&value| value > 0.0).count() as u32, sum: row.iter().sum(), squares: dot(row, row), logs: row.iter().map(|&value| ln_1p(value)).sum(),
        }).collect();
        let ranks: Vec<_> = values.iter().map(|row| ranked(&row.iter().map(|&value| value as f32).collect::<Vec<_>>(), &own_groups)).collect();

        let shares = Shares { scale: 1e3, totals: &totals };
        for ((name, level), context) in levels().into_iter().zip([context("1G", 3), context(if dealt.is_some() { "22M" } else { "17M" }, 1)].iter().cycle()) {
            prop_assert!(marked(&sample.at(level).moments(shares, context).unwrap(), &sample.rows) == moments, "{name}");
            let mut found = Vec::new();
            let keep = |band: Vec<_>| {
                found.extend(band);
                Ok(())
            };
            sample.at(level).rank(shares, (&groups, &sizes), (context, 0), |row, band: &mut Vec<_>| band.push((row.groups.to_vec(), row.ties)), keep).unwrap();
            prop_assert!(found == ranks, "{name}");
        }
    }

    #[test]
    fn small_eigenproblems(seed: u64, len in 1..40usize, rank in 0..50usize, sparse: bool) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut entry = |_| if sparse { f64::from(random.u8(..20) == 0) } else { random.f64() - 0.5 };
        let factors: Vec<Vec<f64>> = (0..len).map(|_| (0..rank).map(&mut entry).collect()).collect();
        let matrix: Vec<Vec<f64>> = factors.iter().map(|left| factors.iter().map(|right| dot(left, right)).collect()).collect();
        let (values, vectors) = symmetric_eigen(matrix.clone());
        prop_assert!(values.is_sorted_by(|left, right| left >= right));
        for (at, (value, vector)) in values.iter().zip(&vectors).enumerate() {
            prop_assert!(matrix.iter().zip(vector).all(|(row, entry)| (dot(row, vector) - value * entry).abs() <= 1e-13 * values[0]));
            prop_assert!(vectors.iter().enumerate().all(|(other, it)| (dot(it, vector) - f64::from(other == at)).abs() < 1e-13));
        }
    }
}

#[test]
fn components_and_projections() {
    // Solved whole; by restarts, and of low rank; with two panels; in many tiles; and in passes, above 4,096 columns.
    for (height, width, dims) in [(50, 40, 5), (25, 400, 21), (150, 700, 40), (9000, 350, 3), (200, 6000, 4)] {
        let sample = Sample::new(2, [(height, 77), (width, 130)], DataType::U16, 1, 0);
        let values: Vec<Vec<f64>> = sample.dense.iter().map(|row| log_shares(row)).collect();
        let centre: Vec<f64> = transposed(&values).iter().map(|it| it.iter().sum::<f64>() / it.len() as f64).collect();
        let weights: Vec<f64> = (0..centre.len()).map(|at| 1.0 + 9.0 / (at + 1) as f64).collect();
        let scale: Vec<f64> = weights.iter().map(|weight| 1.0 / weight).collect();
        let scaled = |row: &Vec<f64>| (0..row.len()).map(|at| (row[at] - centre[at]) * weights[at]).collect::<Vec<_>>();
        let mut random = fastrand::Rng::with_seed(1);
        let pairs: Vec<[u32; 2]> = (0..300).map(|_| [0; 2].map(|_| random.u32(..values.len() as u32))).collect();

        let run = |(number, (_, level))| {
            let (roomy, allowance) = (context("1G", 1 + number), [1 << 29, 0, 3 << 20][number % 3]);
            let matrix = sample.weighted(level, allowance, &roomy);
            let leading = Decomposition { dims, centre: &centre, weights: &weights, tolerance: 1e-9 }
                .run(&matrix, &roomy)
                .unwrap();
            let (projection, mut sums) =
                (Projection::new(&leading.axes, &centre, &scale), vec![0.0; pairs.len() * dims]);
            matrix.project_sums(&pairs, &projection, &mut sums, &context("5M", 2)).unwrap();
            (
                leading.values,
                leading.axes,
                [matrix.project(&projection, &roomy).unwrap(), sums].concat(),
                matrix.dense(&roomy).unwrap(),
            )
        };
        let results: Vec<_> = levels().into_iter().enumerate().map(run).collect();
        assert!(results.iter().all(|result| *result == results[0]), "{height} by {width}");
        let (squares, axes, images, dense) = &results[0];
        assert!(dense.iter().map(|&value| f64::from(value)).eq(values.concat()));

        let (rows, axes): (Vec<_>, _) =
            (values.iter().map(scaled).collect(), transposed(&axes.chunks(dims).map(Vec::from).collect::<Vec<_>>()));
        let columns = transposed(&rows);
        let short = if rows.len() < columns.len() { &rows } else { &columns };
        let (expected, _) =
            symmetric_eigen(short.iter().map(|left| short.iter().map(|right| dot(left, right)).collect()).collect());
        for (at, axis) in axes.iter().enumerate() {
            let (image, near): (Vec<f64>, _) = (rows.iter().map(|row| dot(row, axis)).collect(), 1e-8 * expected[0]);
            assert!(
                (squares[at] - expected.get(at).unwrap_or(&0.0)).abs() < near && (dot(axis, axis) - 1.0).abs() < 1e-12
            );
            assert!(
                columns
                    .iter()
                    .zip(axis)
                    .all(|(column, entry)| (dot(column, &image) - squares[at] * entry).abs() < near)
            );
        }
        let added = |&[a, b]: &[u32; 2]| {
            sample.dense[a as usize].iter().zip(&sample.dense[b as usize]).map(|(a, b)| a + b).collect::<Vec<_>>()
        };
        let points = rows.into_iter().chain(pairs.iter().map(|pair| scaled(&log_shares(&added(pair)))));
        let expected = points.flat_map(|point| axes.iter().map(move |axis| dot(&point, axis)));
        assert!(expected.zip(images).all(|(expected, &image)| (expected - f64::from(image)).abs() < 1e-5));
    }
}

#[test]
fn a_negative_value_is_refused() {
    let array = stored(&[1, 3], &[1, 3], Numbers::from_slice(&[1.0f32, -2.5, 0.0]), COMPRESSORS[0]);
    let parts = vec![Placed::whole(Arc::new(array))];
    let sample = Sample { parts, rows: vec![true], columns: vec![true; 3], entries: vec![3], dense: Vec::new() };
    let refusal = sample.at(Level::new()).moments(Shares { scale: 1.0, totals: &[1.0; 3] }, &context("1G", 1));
    assert!(refusal.unwrap_err().to_string().contains("holds the value -2.5"));
}
