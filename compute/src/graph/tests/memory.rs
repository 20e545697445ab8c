//! The estimates against what is really allocated.

use super::allocator::with_peak;
use super::*;

/// Runs a step with one worker and a budget of its estimate, which must cover it and not be far above it.
pub(super) fn within<T>(name: &str, estimate: u64, step: impl FnOnce(&Context) -> cytearc_storage::Result<T>) -> T {
    let mut context = context(1);
    context.resources.memory = estimate;
    let (result, peak) = with_peak(|| step(&context).unwrap());
    assert!(peak <= estimate && estimate <= 3 * peak + (12 << 20), "{name} took {peak} bytes, estimated as {estimate}");
    result
}

#[test]
fn each_step_keeps_within_its_estimate() {
    for (len, dims, k) in [(40, 2, 3), (600, 300, 60), (30_000, 12, 11)] {
        let values = clouds(len, dims, 4, 1.0, 9);
        let (points, search) = (Points::new(&values, dims).unwrap(), Search { k, ..Search::default() });
        within("counting", search.streaming_bytes(len, dims), |c| Index::build(points, &search, c)?.count_among(9, c));
        let found = within("search", search.bytes(len, dims), |c| Index::build(points, &search, c)?.neighbours(c));
        let connectivity = Connectivity::default();
        let graph = within("connectivity", connectivity.bytes(len, k), |c| connectivity.run(&found, c));
        let kmeans = KMeans { centres: 50, ..KMeans::default() };
        let start = within("k-means", kmeans.bytes(len, dims), |c| Ok(kmeans.fit(points, c)?.start(4)));
        let read = |rows: std::ops::Range<usize>| Ok(values[rows.start * dims..rows.end * dims].to_vec());
        within("streamed k-means", kmeans.bytes(len, dims), |c| kmeans.fit_streamed(len, dims, read, c));
        let umap = Umap { dims: 4, epochs: 2, ..Umap::default() };
        within("UMAP", umap.bytes(len, k), |c| umap.run(&graph, &start, c));
        let leiden = Leiden { iterations: 2, seed: 0 };
        let found = within("Leiden", leiden.bytes(len, k, 2), |c| leiden.run(&graph, &[0.1, 30.0], c));
        within("Paris", Paris::default().bytes(len, k), |c| Paris::default().run(&graph, c));
        let (views, graphs) = ([(points, &graph.targets[..]); 3], [graph.clone(), graph.clone()]);
        within("WNN", Wnn::default().bytes(len, &[(dims, k); 3]), |c| Wnn::default().run(&views, c));
        within("SNN", Snn.bytes(len, k, 2), |c| Snn.run(&graphs, c));
        let silhouette = Silhouette { sample: 2000, seed: 0 };
        within("silhouette", silhouette.bytes(len, dims), |c| {
            silhouette.run(points, &[&found[0].labels, &found[1].labels], c)
        });
    }
}
