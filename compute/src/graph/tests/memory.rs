//! The estimates against what is really allocated.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::allocator::{peak, with_peak};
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

/// Notes the peak of the thread that reports progress.
struct Watcher(AtomicU64);

impl cytearc_storage::Progress for Watcher {
    fn begin(&self, _: &str, _: u64) {}

    fn advance(&self, _: u64) {
        self.0.store(peak(), Ordering::Relaxed);
    }
}

#[test]
fn tsne_keeps_within_its_estimate_or_stops() {
    let tsne = Tsne { iterations: 300, early_iterations: 10, ..Tsne::default() };
    for (len, k) in [(900, 40), (2000, 11)] {
        let values = clouds(len, 2, 4, 3.0, 9);
        let (graph, watcher) = (graph(Points::new(&values, 2).unwrap(), k, &context(1)), Arc::new(Watcher(0.into())));
        let mut context = Context { progress: watcher.clone(), ..context(1) };
        let (layout, own) = with_peak(|| tsne.run(&graph, &values, &context).unwrap());
        let width = layout.iter().copied().fold(0.0, f32::max) - layout.iter().copied().fold(0.0, f32::min);
        let (taken, estimate) = (own + watcher.0.load(Ordering::Relaxed), tsne::bytes_at(len, k, width));
        assert!(taken <= estimate && estimate <= tsne.bytes(len, k), "{taken} bytes, estimated as {estimate}");

        context.resources.memory = tsne::bytes_at(len, k, 0.0);
        let stopped = tsne.run_expecting(0.0, &graph, &values, &context).err().map(|error| error.to_string());
        assert_eq!(stopped.is_some_and(|message| message.starts_with("t-SNE of 2000 cells")), len == 2000, "{width}");
    }
}
