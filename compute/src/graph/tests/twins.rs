use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Rng, *};

/// Points with their dimensions. Some are rounded to a grid, so that they tie and repeat, and some lie far from 0.
fn any_points(most: usize) -> impl Strategy<Value = (Vec<f32>, usize)> {
    (2..most, 1..40usize, 1..6usize, 0..4u8, any::<u64>()).prop_map(|(len, dims, count, kind, seed)| {
        let change = |value: f32| [value, value * 1e-6, value + 1000.0, (value / 2.0).round()][usize::from(kind)];
        (clouds(len, dims, count, 3.0, seed).into_iter().map(change).collect(), dims)
    })
}

/// The sum of a graph's two directions.
fn dense(graph: &Graph) -> Vec<Vec<f64>> {
    let mut matrix = vec![vec![0.0; graph.cells()]; graph.cells()];
    for (at, (&to, &weight)) in graph.targets.iter().zip(&graph.weights).enumerate() {
        matrix[at / graph.k][to as usize] += f64::from(weight);
        matrix[to as usize][at / graph.k] += f64::from(weight);
    }
    matrix
}

fn between(matrix: &[Vec<f64>], a: &[usize], b: &[usize]) -> f64 {
    a.iter().flat_map(|&a| b.iter().map(move |&b| matrix[a][b])).sum()
}

fn clusters(labels: &[u32]) -> Vec<Vec<usize>> {
    let of = |label| (0..labels.len()).filter(|&cell| labels[cell] == label).collect();
    (1..=*labels.iter().max().unwrap()).map(of).collect()
}

fn modularity(matrix: &[Vec<f64>], labels: &[u32], resolution: f64) -> f64 {
    let all: Vec<usize> = (0..labels.len()).collect();
    let share = |a: &[usize], b: &[usize]| between(matrix, a, b) / between(matrix, &all, &all);
    clusters(labels).iter().map(|cells| share(cells, cells) - resolution * share(cells, &all).powi(2)).sum()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn small_searches_are_exact((values, dims) in any_points(700), k in 1..100usize) {
        let (points, context) = (Points::new(&values, dims).unwrap(), context(2));
        let found = neighbours(points, k, &context);
        prop_assert_eq!((found.check(), found.k), (Ok(()), k.min(points.len() - 1)));
        for (cell, (indices, distances)) in found.indices.chunks(found.k).zip(found.distances.chunks(found.k)).enumerate() {
            prop_assert_eq!(distances, true_distances(points, cell, found.k));
            prop_assert!(indices.iter().zip(distances).all(|(&other, &d)| distance(points, cell, other as usize) as f32 == d));
        }
    }

    #[test]
    fn counts_are_those_of_the_neighbours(len in 2..900usize, k in 1..100usize, seed: u64) {
        let (values, context) = (clouds(len, 9, 3, 2.0, seed), context(2));
        let points = Points::new(&values, 9).unwrap();
        let index = Index::build(points, &Search { k, ..Search::default() }, &context).unwrap();
        let (counts, wider) = (index.count_among(len / 3, &context).unwrap(), neighbours(points, k + 1, &context));
        for (&count, (row, distances)) in counts.iter().zip(wider.indices.chunks(wider.k).zip(wider.distances.chunks(wider.k))) {
            let later = row.iter().take(k).filter(|&&other| other as usize >= len / 3).count() as u32;
            prop_assert!(count == later || distances[k] < distances[k - 1] * 1.000_001);
        }
    }

    #[test]
    fn weights_decay_to_the_bandwidth(len in 30..200usize, k in 8..25usize, local in 0..3usize, seed: u64) {
        let values = clouds(len, 5, 2, 1.0, seed);
        let found = neighbours(Points::new(&values, 5).unwrap(), k, &context(1));
        let graph = Connectivity { local_connectivity: local as f64, bandwidth: 1.25 }.run(&found, &context(1)).unwrap();
        for (weights, distances) in graph.weights.chunks(k).zip(found.distances.chunks(k)) {
            let near = if local == 0 { 0.0 } else { distances[local - 1] };
            let scale = (near - distances[k - 1]) / weights[k - 1].ln();
            prop_assert!((weights.iter().sum::<f32>() - 1.25 * (k as f32 + 1.0).log2()).abs() < 1e-4);
            prop_assert!(weights.iter().zip(distances).all(|(w, d)| (w - ((near - d) / scale).exp().min(1.0)).abs() < 1e-5));
        }
    }

    #[test]
    fn kmeans_labels_each_point_with_its_nearest_centre((values, dims) in any_points(300), centres in 2..20usize) {
        let (points, context) = (Points::new(&values, dims).unwrap(), context(2));
        let kmeans = KMeans { centres, batch: 64, ..KMeans::default() };
        let read = |rows: std::ops::Range<usize>| Ok(values[rows.start * dims..rows.end * dims].to_vec());
        for fit in [kmeans.fit(points, &context), kmeans.fit_streamed(points.len(), dims, read, &context)] {
            let (fit, mut inertia) = (fit.unwrap(), 0.0);
            let both = [&values[..], &fit.values].concat();
            let both = Points::new(&both, dims).unwrap();
            for (cell, &label) in fit.labels.iter().enumerate() {
                let own = distance(both, cell, points.len() + label as usize);
                prop_assert!((points.len()..both.len()).all(|centre| own <= distance(both, cell, centre) * 1.00001));
                inertia += own * own;
            }
            prop_assert!((fit.inertia - inertia).abs() <= 1e-5 * inertia);
        }
    }

    #[test]
    fn silhouettes_follow_the_definition((values, dims) in any_points(150), sample in 20..150usize, seed: u64) {
        let (points, mut random) = (Points::new(&values, dims).unwrap(), Rng::with_seed(seed));
        let partitions = [1, 3, 6].map(|count| (0..points.len()).map(|_| random.u32(1..=count.min(points.len() as u32))).collect::<Vec<_>>());
        let (partitions, silhouette) = (partitions.each_ref().map(Vec::as_slice), Silhouette { sample, seed });
        let chosen: Vec<usize> = silhouette.choose(points.len(), &partitions).iter().map(|&cell| cell as usize).collect();
        prop_assert_eq!(chosen.len(), sample.min(points.len()));
        for (labels, found) in partitions.iter().zip(silhouette.run(points, &partitions, &context(2)).unwrap()) {
            let mut groups = clusters(labels);
            for group in &mut groups {
                let whole = group.len();
                group.retain(|cell| chosen.contains(cell));
                prop_assert!(group.len() >= whole.min(2));
            }
            groups.retain(|group| !group.is_empty());
            let score = |cell: &usize| {
                let sum = |group: &Vec<usize>| group.iter().map(|&other| distance(points, *cell, other)).sum::<f64>();
                let (own, others): (Vec<_>, Vec<_>) = groups.iter().partition(|group| group.contains(cell));
                let inside = sum(own[0]) / (own[0].len() - 1) as f64;
                let outside = others.iter().map(|group| sum(group) / group.len() as f64).fold(f64::MAX, f64::min);
                if own[0].len() == 1 || inside == outside { 0.0 } else { (outside - inside) / outside.max(inside) }
            };
            let expected = chosen.iter().map(score).sum::<f64>() / chosen.len() as f64;
            prop_assert_eq!(found.is_some(), groups.len() > 1 && groups.len() < chosen.len());
            prop_assert!(found.is_none_or(|found| (found - expected).abs() < 1e-6));
        }
    }

    #[test]
    fn no_two_of_leidens_clusters_should_merge((values, dims) in any_points(120), k in 1..12usize, resolution in 0.1..3.0) {
        let graph = graph(Points::new(&values, dims).unwrap(), k, &context(1));
        let found = Leiden::default().run(&graph, &[resolution], &context(2)).unwrap().remove(0);
        let (matrix, groups) = (dense(&graph), clusters(&found.labels));
        prop_assert!((found.modularity - modularity(&matrix, &found.labels, resolution)).abs() < 1e-6);
        prop_assert!(groups.len() == found.clusters && groups.is_sorted_by_key(|cells| (std::cmp::Reverse(cells.len()), cells[0])));
        let all: Vec<usize> = (0..graph.cells()).collect();
        let volumes: Vec<f64> = groups.iter().map(|cells| between(&matrix, cells, &all)).collect();
        for (a, b) in (0..groups.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let chance = resolution * volumes[a] * volumes[b] / volumes.iter().sum::<f64>();
            prop_assert!(between(&matrix, &groups[a], &groups[b]) <= chance + 1e-3);
        }
    }

    #[test]
    fn wnn_follows_the_definition(len in 12..60usize, ks in prop::collection::vec(2..9usize, 2..4), seed: u64) {
        let values: Vec<_> = (0..ks.len()).map(|view| clouds(len, [3, 21, 8][view], 3, 2.0, seed ^ view as u64)).collect();
        let points: Vec<_> = (0..ks.len()).map(|view| Points::new(&values[view], [3, 21, 8][view]).unwrap()).collect();
        let lists: Vec<_> = points.iter().zip(&ks).map(|(&points, &k)| neighbours(points, k, &context(1)).indices).collect();
        let views: Vec<View> = points.iter().zip(&lists).map(|(&points, list)| (points, &list[..])).collect();
        let (graph, shares) = Wnn::default().run(&views, &context(2)).unwrap();
        let unit = |view: usize, cell: u32| {
            let row = points[view].row(cell as usize).iter().map(|&value| f64::from(value));
            let length = row.clone().map(|value| value * value).sum::<f64>().sqrt();
            row.map(|value| value / length).collect::<Vec<_>>()
        };
        for cell in 0..len {
            let list = |view: usize| &lists[view][cell * ks[view]..][..ks[view]];
            let to_mean = |view: usize, of: &[u32]| {
                let mean = |axis: usize| of.iter().map(|&other| unit(view, other)[axis]).sum::<f64>() / of.len() as f64;
                unit(view, cell as u32).iter().enumerate().map(|(axis, own)| (own - mean(axis)).powi(2)).sum::<f64>().sqrt()
            };
            let affinity = |view: usize, of: &[u32]| {
                let own = list(view).iter().map(|&other| to_mean(view, &[other]));
                let (least, most) = (own.clone().fold(f64::MAX, f64::min), own.fold(0.0, f64::max));
                (-(to_mean(view, of) - least).max(0.0) / (most - least)).exp()
            };
            let strength = |view: usize| -> f64 {
                let ratio = |source| affinity(view, list(view)) / (affinity(view, list(source)) + 1e-4);
                (0..ks.len()).filter(|&source| source != view).map(|source| ratio(source).min(200.0).exp()).sum()
            };
            let share: Vec<f64> = (0..ks.len()).map(|view| strength(view) / (0..ks.len()).map(strength).sum::<f64>()).collect();
            prop_assert!(share.iter().zip(&shares[cell * ks.len()..]).all(|(a, &b)| (a - f64::from(b)).abs() < 1e-6));
            let weight = |other: u32| (0..ks.len()).map(|view| share[view] * affinity(view, &[other])).sum::<f64>();
            let (targets, weights) = graph.row(cell);
            prop_assert!(targets.iter().zip(weights).all(|(&other, &found)| (weight(other) - f64::from(found)).abs() < 1e-6));
            let dropped = (0..ks.len()).flat_map(list).filter(|other| !targets.contains(other));
            prop_assert!(dropped.into_iter().all(|&other| weight(other) <= f64::from(weights[graph.k - 1]) + 1e-6));
        }
        prop_assert_eq!((graph.check(), Some(&graph.k)), (Ok(()), ks.iter().min()));
    }

    #[test]
    fn snn_follows_the_definition(len in 40..60usize, k in prop_oneof![2..9usize, 20..36usize], count in 2..4u64, seed: u64) {
        let of = |view| graph(Points::new(&clouds(len, 3, 3, 2.0, seed ^ view), 3).unwrap(), k, &context(1));
        let graphs: Vec<Graph> = (0..count).map(of).collect();
        let joined = Snn.run(&graphs, &context(2)).unwrap();
        for cell in 0..len {
            let mut edges = Vec::new();
            for graph in &graphs {
                for (&other, &weight) in graph.row(cell).0.iter().zip(graph.row(cell).1) {
                    let shared = graph.row(other as usize).0.iter().filter(|at| graph.row(cell).0.contains(at)).count();
                    edges.push((f64::from(weight) + shared as f64 / (k - 1) as f64, other, weight));
                }
            }
            edges.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
            let mut seen = std::collections::HashSet::new();
            let (targets, weights): (Vec<_>, Vec<_>) = edges.iter().filter(|edge| seen.insert(edge.1)).map(|edge| (edge.1, edge.2)).take(k).unzip();
            prop_assert_eq!(joined.row(cell), (&targets[..], &weights[..]));
        }
    }

    #[test]
    fn paris_merges_the_nearest_pair_each_time(len in 8..40usize, k in 2..6usize, count in 1..8usize, seed: u64) {
        let (values, mut random) = (clouds(len, 3, 3, 3.0, seed), Rng::with_seed(seed));
        let mut graph = graph(Points::new(&values, 3).unwrap(), k, &context(1));
        graph.weights.fill_with(|| f32::from(random.u16(1..)) / 65536.0);
        let (matrix, all) = (dense(&graph), (0..len).collect::<Vec<_>>());
        let mut groups: Vec<Vec<usize>> = all.iter().map(|&cell| vec![cell]).collect();
        while groups.len() > count {
            let volumes: Vec<f64> = groups.iter().map(|cells| between(&matrix, cells, &all)).collect();
            let height = |(a, b): (usize, usize)| volumes[a] * volumes[b] / between(&matrix, &groups[a], &groups[b]);
            let pairs = (0..groups.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
            let (a, b) = pairs.min_by(|&x, &y| height(x).total_cmp(&height(y))).unwrap();
            if height((a, b)).is_infinite() && count > 1 {
                break;
            }
            let gone = groups.remove(a);
            groups[b].extend(gone);
            groups[b].sort_unstable();
        }
        groups.sort_by_key(|cells| (std::cmp::Reverse(cells.len()), cells[0]));
        let expected = format!("in {} unconnected parts", groups.len());
        match (Paris { clusters: Some(count), min_size: None }).run(&graph, &context(2)) {
            Ok(labels) => prop_assert_eq!(clusters(&labels), groups),
            Err(error) => prop_assert!(error.to_string().contains(&expected)),
        }
    }
}

#[test]
fn large_searches_reach_their_recall_on_any_shape() {
    let (len, context) = (24_000, context(2));
    for (dims, count, apart) in [(2, 1, 0.0), (21, 1, 0.0), (21, 30, 2.0), (80, 400, 1.0)] {
        let values = clouds(len, dims, count, apart, 1);
        let points = Points::new(&values, dims).unwrap();
        let (found, mut right) = (neighbours(points, 11, &context), 0);
        for cell in (0..len).step_by(61) {
            let furthest = true_distances(points, cell, 11)[10];
            right += found.distances[cell * 11..][..11].iter().filter(|&&distance| distance <= furthest).count();
        }
        assert!(right * 100 >= 99 * 11 * len.div_ceil(61), "{right} in {dims} dimensions");
    }
}

#[test]
fn planted_clouds_are_found_and_kept_apart() {
    let (values, context) = (clouds(1200, 10, 6, 4.0, 2), context(2));
    let points = Points::new(&values, 10).unwrap();
    let (graph, planted) = (graph(points, 11, &context), (0..1200).map(|cell| cell % 6 + 1).collect::<Vec<u32>>());
    assert_eq!(Leiden::default().run(&graph, &[0.5], &context).unwrap()[0].labels, planted);
    assert_eq!(Paris { clusters: None, min_size: Some(150) }.run(&graph, &context).unwrap(), planted);
    assert_eq!(membership_strength(&graph, &planted), [1.0; 1200]);
    let centres = KMeans { centres: 6, ..KMeans::default() }.fit(points, &context).unwrap();
    assert!(centres.inertia < 1.05 * 1200.0 * 10.0);
    for dims in [2, 3] {
        let layout = Umap { dims, ..Umap::default() }.run(&graph, &centres.start(dims), &context).unwrap();
        let in_layout = self::graph(Points::new(&layout, dims).unwrap(), 30, &context);
        assert_eq!(membership_strength(&in_layout, &planted), [1.0; 1200]);
    }
    let tsne = Tsne { iterations: 250, early_iterations: 150, ..Tsne::default() };
    let [layout, again] = [1, 4].map(|threads| tsne.run(&graph, &centres.start(2), &self::context(threads)).unwrap());
    assert_eq!(
        membership_strength(&self::graph(Points::new(&layout, 2).unwrap(), 30, &context), &planted),
        [1.0; 1200]
    );
    assert_eq!(layout, again);
}

#[test]
fn the_start_is_on_the_principal_components() {
    let values = vec![5.0, 9.0, 1.0, 5.0, 7.0, 1.0, 5.0, 8.0, -9.0, 5.0, 8.0, 11.0];
    let start = Centres { dims: 3, values, labels: vec![3, 0, 2], inertia: 0.0 }.start(2);
    let (far, near) = (1.281_551_6 * 50f32.sqrt(), 1.281_551_6 * 0.5f32.sqrt());
    assert!(start.iter().zip([far, 0.0, 0.0, near, -far, 0.0]).all(|(a, b)| (a - b).abs() < 1e-5), "{start:?}");
    let graph = Graph { k: 3, targets: vec![1, 2, 3, 0, 2, 3, 0, 1, 3, 0, 1, 2], weights: vec![1.0; 12] };
    assert_eq!(membership_strength(&graph, &[1, 1, 1, 2]), [0.667, 0.667, 0.667, 0.0]);
}
