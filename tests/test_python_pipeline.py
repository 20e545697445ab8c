"""The pipeline and its single stages from Python."""

import re

import anndata
import cytearc_engine as engine
import matplotlib
import numpy as np
import pandas as pd
import pytest
from runs import Run, imported, pipeline, planted_counts
from support import table

matplotlib.use("Agg")
CYCLE = {"s_genes": [f"G{gene}" for gene in range(100, 140)], "g2m_genes": [f"G{gene}" for gene in range(140, 190)]}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    data = planted_counts(600, 1200, types=4, batches=2)
    data.var["feature_types"] = ["Gene Expression"] * 1170 + ["Antibody Capture"] * 30
    return imported(data, tmp_path_factory.mktemp("python") / "data.zarr")


@pytest.fixture(scope="module")
def store(path):
    return engine.DataStore(path, mem_budget="16G", nthreads=4)


@pytest.fixture(scope="module")
def run(store):
    return store.pipeline.run(
        label="rna_analysis", hvg_count=300, params={"cell_cycle": CYCLE}, membership_strength=True
    )


def test_a_run_is_reported_and_reopened(store, run):
    report = store.pipeline.open(label="rna_analysis").report()
    assert report == run.report() and report["run"]["limits"]["memory_bytes"] == 16 << 30
    stages = {stage["stage"]: stage for stage in report["stages"]}
    assert stages["umap"]["metrics"]["wallSeconds"] > 0 and stages["umap"]["metrics"]["rssPeakBytes"] > 1 << 20
    assert stages["harmony"]["status"] == "skipped" and run["umap"].artifact_id in report["summary"]["createdArtifacts"]
    assert re.search(r"^\| umap \| computed \| [\d.]+ \|", run.report(format="markdown"), re.MULTILINE)
    with pytest.raises(ValueError, match="'rna_analysis' is taken.*pipeline.delete"):
        store.pipeline.run(label="rna_analysis")


def test_python_and_the_command_make_the_same_results(path, store, run, tmp_path):
    lists = [f"--set=cell_cycle.{name}={','.join(genes)}" for name, genes in CYCLE.items()]
    theirs = pipeline(path, "command", "--hvg-count", 300, *lists, "--set=membership_strength=true", results=tmp_path)
    assert theirs.record["outputs"] == {name: ref.artifact_id for name, ref in run.items()}
    for name, ref in run.items():
        for array, values in store.artifacts.load(ref).items():
            np.testing.assert_array_equal(values, theirs(name, array))
    expected = table("report", *theirs.where, "--markers", "-")
    found = store.markers.load(run["markers"])
    assert len(found) > 20 and list(found["group_id"].astype(int)) == list(expected["cluster"])
    pd.testing.assert_frame_equal(found.iloc[:, 4:], expected.iloc[:, 4:], check_exact=True)
    assert set(store.markers.load(run["markers"], group_id=2)["group_id"]) == {"2"}


def test_single_stages_make_the_results_of_a_run(path, run, tmp_path):
    own = engine.DataStore(path, zarr_mode="r", results=tmp_path / "results")
    cells = own.qc.auto_filter(cell_selection=own.snapshot_cell_selection("I"))
    normalized = own.features.normalize(cells, own.features.hvgs(cells, top_n=300, show_plot=False, max_var=np.inf))
    plain = own.features.normalize(cells, own.features.hvgs(cells, top_n=300))
    pca = own.reduction.pca(plain, dims=21)
    neighbors = own.graph.neighbors(own.graph.ann_index(pca, ann_m=48, rand_state=4466), k=11)
    graph = own.graph.connectivity(neighbors)
    clusters = own.clusters.leiden(graph, resolution=0.5)
    made = {
        "filtering": cells,
        "cell_cycle": own.scores.cell_cycle(cells, **CYCLE),
        "normalized": plain,
        "pca": pca,
        "neighbors": neighbors,
        "connectivity_map": graph,
        "umap": own.embeddings.umap(graph, own.embeddings.initialization(pca, n_centroids=1000), n_epochs=300),
        "leiden_0.5": clusters,
        "paris": own.clusters.paris(graph, n_clusters="auto"),
        "doublets": own.qc.doublets(clusters, graph),
    }
    whole = engine.DataStore(path)
    for name, ref in made.items():
        assert ref == run[name]
        for array, values in own.artifacts.load(ref).items():
            np.testing.assert_array_equal(values, whole.artifacts.load(run[name])[array])
    np.testing.assert_array_equal(own.artifacts.load(normalized)["totals"], own.artifacts.load(plain)["totals"])
    assert whole.markers.search(run["clusters"], features=whole.features.universe()) == run["markers"]
    assert whole.clusters.membership_strength(run["clusters"], run["connectivity"]) == run["membership_strength"]


@pytest.mark.parametrize("method", ["wnn", "snn"])
def test_single_stages_correct_batches_and_join_assays(store, run, method):
    joined = {"assays": ["ADT"], "method": method}
    off = dict.fromkeys(["doublets", "cell_cycle", "umap", "leiden", "paris"], False)
    whole = store.pipeline.run(hvg_count=300, harmony_batch_columns=["batch"], integration=joined, **off)
    proteins = store.features.normalize(run["filtering"], store.features.universe(from_assay="ADT"))
    corrected = [store.reduction.harmony(pca, "batch") for pca in (run["pca"], store.reduction.pca(proteins))]
    sources = [store.graph.neighbors(coordinates) for coordinates in corrected]
    sources = sources if method == "wnn" else [store.graph.connectivity(source) for source in sources]
    assert store.integration.modalities(sources, method) == whole[method] and corrected[1] == whole["ADT_harmony"]


def test_the_caller_s_own_coordinates_labels_and_genes(store, run):
    cells = run["filtering"]
    points = np.random.default_rng(0).normal(size=(run.cells.N, 5))
    neighbors = store.graph.neighbors(store.reduction.import_coordinates(points, cell_selection=cells), k=3)
    nearest = np.argsort(np.linalg.norm(points[:, None] - points, axis=2))[:, 1:4]
    np.testing.assert_array_equal(store.graph.load(neighbors).indices.reshape(-1, 3), np.sort(nearest))

    types = store.snapshot_cluster_labels("type", cell_selection=cells)
    assert list(store.artifacts.to_pandas(types)) == list(run.cells.fetch("type"))
    best = store.markers.load(store.markers.search(types), group_id="type2").iloc[0]
    counts = store.RNA.counts[run.cells.fetch("ids"), best["feature_id"]].toarray()[:, 0]
    assert best["frac_exp"] == pytest.approx((counts[run.cells.fetch("type") == "type2"] > 0).mean())

    genes = store.features.snapshot(feature_indexes=range(30, 90))
    values = store.artifacts.load(store.reduction.pca(store.features.normalize(cells, genes), dims=0))["data"]
    raw = store.RNA.counts[store.artifacts.cell_mask(cells), 30:90].toarray().astype(float)
    np.testing.assert_allclose(values, np.log1p(1000 * raw / raw.sum(axis=1, keepdims=True)), rtol=1e-6)


def test_inputs_that_do_not_fit_are_refused(store, run):
    few = store.snapshot_cell_selection(cells=slice(100))
    other = store.embeddings.initialization(store.reduction.import_coordinates(np.eye(100), cell_selection=few))
    for call, error, words in [
        (lambda: store.embeddings.umap(run["connectivity"], other), ValueError, "different cells"),
        (lambda: store.clusters.leiden(run["pca"]), ValueError, "takes a result of connectivity"),
        (lambda: store.graph.connectivity("neighbors"), TypeError, "ArtifactRef"),
        (lambda: store.graph.ann_index(run["pca"], ann_metric="cosine"), ValueError, 'only "l2"'),
        (lambda: store.reduction.pca(run["normalized"], dimensions=3), ValueError, "no setting 'dimensions'"),
        (lambda: store.reduction.import_coordinates(np.eye(9), cell_selection=few), ValueError, "100 selected cells"),
        (lambda: store.pipeline.run(umapp=False), ValueError, "no setting 'umapp'"),
        (lambda: store.artifacts.load(engine.ArtifactRef("../runs", "RNA", "")), ValueError, "not stored here"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_a_step_over_the_budget_raises_before_it_reads(path, run):
    with pytest.raises(MemoryError, match=f"ann_index.* {run.cells.N} cells"):
        engine.DataStore(path, mem_budget="100K").graph.ann_index(run["pca"], seed=1)


def test_genes_as_coordinates_with_a_streamed_start(store):
    params = {"embedding_initialization": {"batch_size": 100}, "umap": {"n_epochs": 10}}
    run = store.pipeline.run(hvg_count=40, pca_dims=0, params=params, where="type=type1,type2", leiden=False)
    assert store.artifacts.inspect(run["embedding_initialization"])["parameters"]["streamed"]
    assert store.artifacts.load(run["pca"])["values"].shape == (run.cells.N, 40)
    assert set(run.cells.fetch("type")) == {"type1", "type2"}
    assert store.pipeline.delete(run.label) > 0 and run.label not in [run.label for run in store.pipeline.list_runs()]


def test_a_plan_writes_nothing(store, run):
    before = len(store.pipeline.list_runs())
    outcomes = store.pipeline.plan(hvg_count=300, neighbors_k=7).set_index("stage")["outcome"]
    assert (outcomes["pca"], outcomes["neighbors"], len(store.pipeline.list_runs())) == ("reused", "due", before)


def test_a_run_as_anndata_is_the_export(path, store, run, tmp_path):
    import scanpy

    store.export(tmp_path / "run.h5ad", run=run)
    found, exported = store.to_anndata(run=run), anndata.read_h5ad(tmp_path / "run.h5ad")
    for name in ["obs", "var"]:
        pd.testing.assert_frame_equal(getattr(found, name), getattr(exported, name))
    assert (found.X != exported.X).nnz == 0 and found.uns["neighbors"] == exported.uns["neighbors"]
    assert (found.obsp["connectivities"] != store.graph.load(run["connectivity"], symmetric=True)).nnz == 0
    np.testing.assert_array_equal(found.obsm["X_umap"], Run(path, run.label)("umap"))
    np.testing.assert_array_equal(found.varm["PCs"], exported.varm["PCs"])
    pd.testing.assert_frame_equal(*(scanpy.get.rank_genes_groups_df(data, None) for data in (found, exported)))
    found.write_h5ad(tmp_path / "again.h5ad")
    single = store.to_anndata(
        cell_selection=run["filtering"], obsm={"X_umap": run["umap"]}, obs={"own": run["clusters"]}
    )
    assert list(single.obs["own"]) == list(found.obs["clusters"]) == list(run.cells["clusters"])
    np.testing.assert_array_equal(single.obsm["X_umap"], found.obsm["X_umap"])


def test_an_embedding_shows_each_cell_at_its_place_in_its_colour(store, run, tmp_path):
    drawn = store.plots.embedding(run=run, color_by=["clusters", "type", "doublet_score", "G30"], show=False)
    assert list(drawn.axes) == ["clusters", "type", "doublet_score", "G30"]
    places = store.artifacts.to_pandas(run["umap"])
    cell_at = {tuple(place): cell for cell, place in enumerate(places.to_numpy(float))}

    def dots(title):
        own = drawn.axes[title].collections[-1]
        return own, [cell_at[tuple(place)] for place in own.get_offsets().data]

    own, cells = dots("G30")
    counts = store.RNA.counts[places.index].toarray().astype(float)
    np.testing.assert_allclose(own.get_array(), np.log1p(1000 * counts[:, 30] / counts.sum(axis=1))[cells])
    (own, cells), legend = dots("type"), drawn.axes["type"].get_legend()
    named = {
        tuple(mark.get_color()): text.get_text()
        for mark, text in zip(legend.get_lines(), legend.get_texts(), strict=True)
    }
    assert [named[tuple(colour)] for colour in own.get_facecolors()] == list(run.cells.fetch("type")[cells])
    drawn.save(tmp_path / "umap.png")
    matplotlib.pyplot.close(drawn.figure)
    assert run.to_html(tmp_path / "run.html") == (tmp_path / "run.html").read_text()
