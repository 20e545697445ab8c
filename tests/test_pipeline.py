"""Every stage of the pipeline against the real CyteArc, on real and on simulated cells."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from runs import pipeline
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from support import table

RESOLUTIONS = [0.5, 0.75, 1.0, 1.25]
LEIDEN = [f"leiden_{resolution}" for resolution in RESOLUTIONS]


@pytest.fixture(params=["pbmc", "simulation"])
def both(request):
    return request.getfixturevalue(request.param)


def test_filtering_cell_cycle_and_variable_genes(both):
    ours, theirs = both.ours, both.theirs
    assert_array_equal(ours("filtering"), theirs("analysis_cell_selection"))
    assert not ours("filtering").all()
    for score in ["s_score", "g2m_score"]:
        assert_allclose(ours("cell_cycle", score), theirs("cell_cycle", score), rtol=0, atol=1e-9)
    assert_array_equal(ours("cell_cycle", "phase"), theirs("cell_cycle", "phase"))
    genes = "highly_variable_features"
    assert_allclose(ours(genes, "corrected_variance"), theirs(genes, "corrected_variance"), rtol=1e-5)
    assert_array_equal(ours(genes), theirs(genes))


def test_without_components_the_normalised_values_are_the_coordinates(both, tmp_path):
    run = pipeline(both.store, "genes", "--pca-dims", 0, "--skip", "markers", results=tmp_path / "results")
    values = both.theirs("normalized", "data")
    assert_allclose(run("pca"), values, rtol=1e-6)
    assert_allclose(run("neighbors", "distances"), np.sort(cdist(values, values))[:, 1:12], rtol=1e-5)
    assert "doublets" in run.stages("skipped")
    assert np.isfinite(run("umap")).all()


def test_principal_components(both):
    for array in ["variance", "variance_ratio"]:
        assert_allclose(both.ours("pca", array), both.theirs("pca", array), rtol=1e-6)
    assert_allclose(both.ours("pca"), both.theirs("pca", "data"), rtol=0, atol=1e-4)


def test_neighbours(both):
    points, found = both.theirs("pca", "data"), both.ours("neighbors", "indices")
    distances = cdist(points, points)
    exact = np.argsort(distances)[:, 1:12]
    assert (found[:, :, None] == exact[:, None, :]).any(axis=2).mean() >= 0.99
    assert_allclose(both.ours("neighbors", "distances"), np.take_along_axis(distances, found, 1), atol=1e-4)


def test_connectivity_of_cytearcs_neighbours(both, tmp_path):
    inputs = {("neighbors", array): both.theirs("neighbors", array) for array in ["indices", "distances"]}
    run = both.ours.fed(tmp_path / "results", inputs, ["connectivity"])
    assert_array_equal(run("connectivity", "indices").ravel(), both.theirs("connectivity_map", "edges")[:, 1])
    assert_allclose(run("connectivity", "weights").ravel(), both.theirs("connectivity_map", "weights"), atol=1e-4)


@pytest.mark.parametrize("streamed", [False, True])
def test_k_means(simulation, tmp_path, streamed):
    stage, points = "embedding_initialization", simulation.theirs("pca", "data")
    options = ["--set", f"{stage}.streamed={streamed}", "--skip", "leiden,paris,doublets"]
    ours = pipeline(simulation.store, "means", *options, results=tmp_path / "results")
    found, expected = (
        np.square(points - run(stage, "cluster_centers")[run(stage, "cluster_labels")]).sum()
        for run in [ours, simulation.theirs]
    )
    assert ours(stage, "cluster_centers").shape == (1000, 21)
    assert found <= 1.05 * expected


def test_umap(both):
    points = both.theirs("pca", "data")
    ours, theirs = (trustworthiness(points, run("umap"), n_neighbors=15) for run in [both.ours, both.theirs])
    assert ours >= theirs - 0.01


def test_leiden(both):
    edges, cells = both.theirs("connectivity_map", "edges"), both.ours.record["cells"]
    graph = sparse.coo_array((both.theirs("connectivity_map", "weights").astype("f8"), edges.T), (cells, cells))
    graph = (graph + graph.T).tocoo() / (2 * graph.sum())

    def modularity(labels, resolution):
        inner = graph.data[labels[graph.row] == labels[graph.col]].sum()
        return inner - resolution * np.square(np.bincount(labels[graph.row], graph.data)).sum()

    for name, resolution in zip(LEIDEN, RESOLUTIONS, strict=True):
        assert modularity(both.ours(name), resolution) >= modularity(both.theirs(name), resolution) - 0.002, name
        sizes = np.bincount(both.ours(name))
        assert sizes[0] == 0 and (np.diff(sizes[1:]) <= 0).all()


def test_planted_types_and_doublets_are_recovered(simulation):
    runs, doublet = [simulation.ours, simulation.theirs], simulation.column("doublet")
    for name in [*LEIDEN, "clusters"]:
        ours, theirs = (adjusted_rand_score(simulation.column("type"), run(name)) for run in runs)
        assert ours >= theirs - 0.05, name
    assert ours > 0.8
    ours, theirs = (roc_auc_score(doublet, run("doublets")) for run in runs)
    assert ours >= theirs - 0.02 and ours > 0.9


def test_doublet_scores_of_real_cells_follow_cytearcs(pbmc):
    assert np.corrcoef(pbmc.ours("doublets"), pbmc.theirs("doublets"))[0, 1] > 0.9


def test_paris_selection_and_markers_of_cytearcs_graph_and_clusters(both, tmp_path):
    theirs = both.theirs
    inputs = {
        ("pca", "values"): theirs("pca", "data"),
        ("connectivity", "indices"): theirs("connectivity_map", "edges")[:, 1],
        ("connectivity", "weights"): theirs("connectivity_map", "weights"),
    } | {(name, "values"): theirs(name) for name in LEIDEN}
    run = both.ours.fed(tmp_path / "results", inputs, ["paris", "cluster_selection", "membership_strength", "markers"])
    assert_array_equal(run("paris"), theirs("paris", "labels"))
    assert_allclose(run("cluster_selection", "scores"), theirs("cluster_selection", "scores"), rtol=0, atol=1e-6)
    assert_array_equal(run("clusters"), theirs("clusters"))
    assert_allclose(run("membership_strength"), theirs("membership_strength"), atol=1e-6)

    def their_markers(**limits):
        markers = theirs.data.markers.load(theirs.run["markers"], **limits)
        return markers.assign(cluster=markers.group_id.astype(int)).set_index(["cluster", "feature_index"])

    found = table("report", *run.where, "--markers", "-", "--all-genes").set_index(["cluster", "feature_index"])
    expected = their_markers(min_frac_exp=None, min_auc=None, max_p_adj=None).loc[found.index]
    assert len(found) == run("clusters").max() * len(run("highly_variable_features"))
    for name in found.columns.drop(["id", "name", "neg_log10_p_value"]):
        assert_allclose(found[name], expected[name], rtol=1e-6, atol=1e-300, err_msg=name)
    assert_allclose(found.neg_log10_p_value, expected.neg_log10_p_value, rtol=0, atol=1e-4)
    best = table("report", *run.where, "--markers", "-")
    expected = their_markers().reset_index().sort_values("cluster", kind="stable")
    assert_array_equal(best[["cluster", "feature_index"]], expected[["cluster", "feature_index"]])


def test_the_clusters_of_real_blood_show_their_known_markers(pbmc):
    known = {
        "T": {"CD3D", "CD3E", "IL7R"},
        "B": {"MS4A1", "CD79A", "CD79B"},
        "NK": {"NKG7", "GNLY", "KLRD1", "KLRF1"},
        "monocyte": {"LYZ", "CD14", "S100A8"},
    }
    markers = table("report", *pbmc.ours.where, "--markers", "-").groupby("cluster").name.agg(set)
    types = [{kind for kind, genes in known.items() if genes <= found} for found in markers]
    assert all({kind} in types for kind in known), types
    assert max(map(len, types)) == 1
