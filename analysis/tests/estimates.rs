//! The estimate of each stage that reads counts, against what it really allocates.

#[path = "../../compute/src/graph/tests/allocator.rs"]
mod allocator;

use cytearc_analysis::rna::*;
use cytearc_compute::graph::Search;
use cytearc_storage::counts::{self, CountStore, MemoryRows, NewAssay, WriteOptions};
use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Context, Draft, Result, SparseRows};

/// Readers are allowed for at their worst, which small chunks do not reach.
const SLACK: u64 = 40 << 20;

/// Runs a step with one worker and a budget of its estimate, which must cover it and not be far above it.
fn within<T>(name: &str, estimate: u64, step: impl FnOnce(&Context) -> Result<T>) -> T {
    let mut context = Context::with_limits(Some("1G"), Some(1)).unwrap();
    (context.resources.memory, context.resources.tmp_dir) = (estimate, env!("CARGO_TARGET_TMPDIR").into());
    let (result, peak) = allocator::with_peak(|| step(&context).unwrap());
    assert!(peak <= estimate && estimate <= 3 * peak + SLACK, "{name} took {peak} bytes, estimated as {estimate}");
    result
}

/// Counts of which one in `rarity` is not zero, and those larger in each cell's own tenth of the genes.
fn store(path: &std::path::Path, names: &[String], cells: usize, rarity: u32) -> Result<CountStore> {
    let (context, mut random) = (Context::new()?, fastrand::Rng::with_seed(1));
    let rows = SparseRows::from_rows((0..cells as u32).map(|cell| {
        let count = |gene: u32| {
            let most = if gene % 10 == cell % 10 { 20 + 10 * (gene % 10) } else { 3 };
            (random.u32(..rarity) == 0).then(|| (gene, random.u32(1..most)))
        };
        (0..names.len() as u32).filter_map(count).collect::<Vec<_>>()
    }));
    let (features, matrix) = (vec![ColumnSource::from_text("ids", names)], &MemoryRows::new(rows, names.len())?);
    let assays = vec![NewAssay { name: "RNA".into(), kind: "RNA".into(), features, matrix }];
    let (draft, ids) = (Draft::create(path, false, &context)?, ColumnSource::from_text("ids", 0..cells));
    counts::create(draft, vec![ids], assays, &WriteOptions::default(), &context)?;
    CountStore::open(path, &context)
}

#[test]
fn each_stage_keeps_within_its_estimate() -> Result<()> {
    for (len, genes, rarity, top_n) in [(60_000, 40, 1, 30), (2000, 1200, 1, 1200), (300, 30_000, 4, 5000)] {
        let (folder, names) = (tempfile::tempdir().unwrap(), (0..genes).map(|it| format!("G{it}")).collect::<Vec<_>>());
        let store = store(&folder.path().join("cells.zarr"), &names, len, rarity)?;
        let (assay, input, filter) = (store.assay(None)?, vec![true; len], Filter::default());
        let sizes = Sizes::new(&assay, len);
        let kept = within("filtering", filter.bytes(&sizes), |c| filter.run(&store, &assay, &input, c)).kept;
        let cells = Cells::new(&store, &assay, kept)?;
        let summary = within("the summary", GeneSummary::bytes(&sizes), |c| GeneSummary::new(&cells, c));
        let [s_genes, g2m_genes] = [&names[..9], &names[9..20]].map(|genes| Some(genes.to_vec()));
        let cycle = CellCycle { s_genes, g2m_genes, n_bins: 3, ctrl_size: Some(genes), ..CellCycle::default() };
        let phases = cycle.find(&names)?.unwrap();
        within("the cell cycle", cycle.bytes(&sizes), |c| cycle.run(&phases, &cells, &summary, c));
        let choice = VariableGenes { top_n, max_cells: Some(len + 1), n_bins: 5, ..VariableGenes::default() };
        let chosen = within("variable genes", choice.bytes(&sizes), |c| choice.run(&summary, &names, c)).genes;
        let normalization = Normalization::default();
        let values = within("normalisation", normalization.bytes(&sizes), |c| normalization.run(&cells, &chosen, c));
        let [_, components] = [0, 3].map(|dims| {
            let pca = Pca { dims, ..Pca::default() };
            within("PCA", pca.bytes(&sizes, top_n), |c| pca.run(&values, c))
        });
        let doublets = Doublets { simulation_ratio: 0.5, save_k: 4, ..Doublets::default() };
        within("doublets", doublets.bytes(&sizes, 3), |c| {
            doublets.run(&values, &components, None, &Search::default(), c)
        });
        let labels: Vec<u32> = (0..cells.count() as u32).map(|cell| cell % 10 + 1).collect();
        within("markers", Markers::bytes(&sizes), |c| Markers::find(&cells, &labels, c, |_| Ok(())));
        let peaks = within("TF-IDF", Weighting::TfIdf.bytes(&sizes), |c| Weighting::TfIdf.run(&cells, c));
        let lsi = Lsi { dims: 2, ..Lsi::default() };
        within("LSI", lsi.bytes(&sizes), |c| lsi.run(&peaks, c));
    }
    Ok(())
}
