use cytearc_codecs::simd::levels;

use super::*;
use crate::graph::team::LEVEL;

/// Runs every step, and returns all results as text, which tells any two floats apart.
fn everything(values: &[f32], dims: usize, search: &Search, context: &Context) -> String {
    let points = Points::new(values, dims).unwrap();
    let index = Index::build(points, search, context).unwrap();
    let (neighbours, counts) = (index.neighbours(context).unwrap(), index.count_among(5, context).unwrap());
    let graph = Connectivity::default().run(&neighbours, context).unwrap();
    let centres = KMeans { centres: 40, batch: 500, ..KMeans::default() }.fit(points, context).unwrap();
    let layout = Umap { epochs: 8, ..Umap::default() }.run(&graph, &centres.start(2), context).unwrap();
    let leiden = Leiden { iterations: 2, seed: 1 }.run(&graph, &[1.0], context).unwrap();
    let paris = Paris::default().run(&graph, context).unwrap();
    let scores = Silhouette { sample: 500, seed: 1 }.run(points, &[&leiden[0].labels, &paris], context).unwrap();
    let other = self::graph(Points::new(&layout, 2).unwrap(), search.k, context);
    let views = [(points, &graph.targets[..]), (Points::new(&layout, 2).unwrap(), &other.targets[..])];
    let joined = (Wnn::default().run(&views, context).unwrap(), Snn.run(&[graph.clone(), other], context).ok());
    let tsne = Tsne { iterations: 40, early_iterations: 20, ..Tsne::default() };
    let tsne = (points.len() <= 3000).then(|| tsne.run(&graph, &centres.start(2), context).unwrap());
    format!("{:?}", (joined, tsne, neighbours, counts, graph.weights, centres, layout, leiden, paris, scores))
}

#[test]
fn every_simd_level_gives_the_same_bits() {
    let values = clouds(17_000, 3, 5, 2.0, 3);
    let on = |(_, level)| {
        LEVEL.set(Some(level));
        everything(&values, 3, &Search { k: 5, ..Search::default() }, &context(2))
    };
    let results: Vec<String> = levels().into_iter().map(on).collect();
    assert!(results.iter().all(|result| *result == results[0]));
}

#[test]
fn every_thread_count_gives_the_same_bits() {
    let values = clouds(80_000, 4, 5, 2.0, 4);
    let [one, five] =
        [1, 5].map(|threads| everything(&values, 4, &Search { k: 4, ..Search::default() }, &context(threads)));
    assert!(one == five);

    let graph = graph(Points::new(&values[..8000], 4).unwrap(), 11, &context(1));
    let together = Leiden::default().run(&graph, &[0.5, 1.0, 2.0], &context(2)).unwrap();
    assert_eq!(together[1..2], Leiden::default().run(&graph, &[1.0], &context(1)).unwrap());
}

#[test]
fn odd_inputs_give_finite_results() {
    let mut outlier = clouds(300, 3, 1, 0.0, 5);
    outlier[0] = 1e15;
    let repeats = clouds(7, 3, 7, 5.0, 6).repeat(40);
    for values in [clouds(2, 3, 1, 0.0, 7), clouds(10, 3, 1, 0.0, 8), vec![0.0; 6], vec![2.5; 9000], outlier, repeats] {
        for (k, dims) in [(1, 1), (11, 3)] {
            let text = everything(&values, dims, &Search { k, ..Search::default() }, &context(2));
            assert!(!text.contains("NaN") && !text.contains("inf"), "{} values in {dims} dimensions", values.len());
        }
    }
    let unjoined = Graph { k: 1, targets: vec![1, 2, 0], weights: vec![0.0; 3] };
    assert_eq!(Leiden::default().run(&unjoined, &[1.0], &context(1)).unwrap()[0].labels, [1, 2, 3]);
    assert_eq!(Paris::default().run(&unjoined, &context(1)).unwrap(), [1, 2, 3]);
    assert_eq!(Umap::default().run(&unjoined, &[1.0; 6], &context(1)).unwrap(), [1.0; 6]);
}

#[test]
fn what_cannot_be_used_is_named() {
    let (context, looped) = (context(1), Graph { k: 1, targets: vec![1, 1], weights: vec![1.0; 2] });
    let one = Points::new(&[1.0], 1).unwrap();
    for (error, expected) in [
        (Points::new(&[0.0, 1.0, f32::NAN, 2.0], 2).err(), "row 1 has NaN"),
        (Points::new(&[0.0], 0).err(), "rows of 0"),
        (Index::build(one, &Search::default(), &context).err(), "select two or more"),
        (Index::build(one, &Search { k: 0, ..Search::default() }, &context).err(), "k is 0"),
        (Paris::default().run(&looped, &context).err(), "cell 1 are not distinct other cells"),
        (Leiden::default().run(&looped, &[f64::NAN], &context).err(), "a resolution is NaN"),
        (Umap { min_dist: 3.0, ..Umap::default() }.run(&looped, &[], &context).err(), "min_dist is 3"),
        (KMeans::default().fit(one, &context.holding(4 << 30)).err(), "k-means of 1 cells in 1 dimensions needs"),
    ] {
        assert!(error.is_some_and(|error| error.to_string().contains(expected)), "{expected}");
    }
}
