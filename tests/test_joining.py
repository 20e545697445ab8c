"""WNN, SNN and t-SNE as stages of a run, against CyteArc."""

import shutil

import anndata
import cytearc as peer
import numpy as np
import pytest
from runs import imported, pipeline, planted_counts
from sklearn.manifold import trustworthiness
from support import convert, cytearc, refusal, table

QUICK = ["--skip", "cell_cycle,doublets,umap,paris,markers", "--resolutions", 0.5]


@pytest.fixture(scope="module")
def cite(pbmc, tmp_path_factory):
    """CyteArc's coordinates, neighbours and graph of each assay of the real cells, as references and as arrays."""
    store = tmp_path_factory.mktemp("cite") / "cite.zarr"
    shutil.copytree(pbmc.store, store)
    data, run = peer.DataStore(str(store), default_assay="RNA", nthreads=1), pbmc.theirs.run
    proteins = data.features.normalize(run["analysis_cell_selection"], data.features.universe(from_assay="ADT"))
    made = {}
    for assay, normalized in [("RNA", run["normalized"]), ("ADT", proteins)]:
        pca = data.reduction.pca(normalized, dims=8)
        neighbors = data.graph.neighbors(data.graph.ann_index(pca))
        made[assay] = {"pca": pca, "neighbors": neighbors, "graph": data.graph.connectivity(neighbors)}
    return data, made, lambda reference, array: np.asarray(data.artifacts.load(reference)[array][:])


def compare_edges(run, output, edges, weights):
    """For each cell, whether it has the same targets, and whether it has the same weights."""
    ours, theirs = run(output, "indices"), edges[:, 1].reshape(-1, 11)
    same = (np.sort(ours) == np.sort(theirs)).all(axis=1)
    found = np.take_along_axis(run(output, "weights"), ours.argsort(), 1)
    expected = np.take_along_axis(weights.reshape(-1, 11), theirs.argsort(), 1)
    return same, np.abs(found - expected).max(axis=1) < 1e-4


@pytest.mark.parametrize("scaled", [True, False])
def test_wnn_gives_cytearcs_graph_and_weights(pbmc, cite, tmp_path, scaled):
    data, made, load = cite
    theirs = data.integration.modalities([own["neighbors"] for own in made.values()], l2_normalize=scaled)
    options = ["--integrate", "ADT", "--pca-dims", 8, "--set", f"integration.l2_normalize={scaled}", *QUICK]
    ours = pipeline(pbmc.store, "wnn", *options, results=tmp_path / "own")
    inputs = {}
    for prefix, own in zip(["", "ADT_"], made.values(), strict=True):
        inputs[f"{prefix}pca", "values"] = load(own["pca"], "data")
        inputs[f"{prefix}neighbors", "indices"] = load(own["neighbors"], "indices")
    fed = ours.fed(tmp_path / "fed", inputs, ["wnn"])
    same, close = compare_edges(fed, "wnn", load(theirs, "edges"), load(theirs, "weights"))
    assert same.all() and close.all()
    np.testing.assert_allclose(fed("wnn", "modality_weights"), load(theirs, "modality_weights"), atol=1e-4)


def test_snn_gives_cytearcs_graph(pbmc, cite, tmp_path):
    data, made, load = cite
    theirs = data.integration.modalities([own["graph"] for own in made.values()], method="snn")
    options = ["--integrate", "RNA,ADT", "--set", "integration.method=snn", *QUICK]
    ours = pipeline(pbmc.store, "snn", *options, results=tmp_path / "own")
    convert("export", pbmc.store, tmp_path / "snn.h5ad", "--run", "snn", "--results", tmp_path / "own")
    exported = anndata.read_h5ad(tmp_path / "snn.h5ad")
    assert (
        set(exported.obsp) == {"connectivities", "RNA_distances"} and "distances_key" not in exported.uns["neighbors"]
    )
    inputs, ranks = {}, []
    for assay, own in made.items():
        targets, weights = load(own["graph"], "edges")[:, 1].reshape(-1, 11), load(own["graph"], "weights")
        inputs[f"{assay}_connectivity", "indices"], inputs[f"{assay}_connectivity", "weights"] = targets, weights
        shared = (targets[targets][..., None] == targets[:, None, None, :]).sum(axis=(2, 3))
        ranks.append(weights.reshape(-1, 11) + shared / 10)
    fed = ours.fed(tmp_path / "fed", inputs, ["snn"])
    same, close = compare_edges(fed, "snn", load(theirs, "edges"), load(theirs, "weights"))
    tied = (np.diff(np.sort(np.hstack(ranks))) == 0).any(axis=1)
    assert (same & close | tied).all() and (same & close).mean() > 0.99


@pytest.fixture(scope="module")
def three_assays(tmp_path_factory):
    """Eight types, of which each assay can tell only two halves apart."""
    random, cells = np.random.default_rng(0), 800
    counts = planted_counts(cells, genes=600, doublets=0)
    kinds = random.integers(2, size=(3, cells))
    rates = random.lognormal(0, 1, (2, 3, 200))
    counts.X = random.poisson(np.hstack([rates[kinds[assay], assay] for assay in range(3)])).astype("f4")
    counts.var["feature_types"] = np.repeat(["Gene Expression", "Antibody Capture", "Peaks"], 200)
    return counts, imported(counts, tmp_path_factory.mktemp("three") / "cells.zarr"), kinds


def test_three_assays_join_and_each_result_is_reused(three_assays, tmp_path):
    _, store, kinds = three_assays
    options = ["--skip", "filtering,cell_cycle,doublets,paris,markers", "--integrate", "ADT,ATAC"]
    run = pipeline(store, "wnn", *options, "--tsne", results=tmp_path)
    assert run.record["outputs"]["connectivity"] == run.record["outputs"]["wnn"]
    cells = table("report", *run.where, "--cells", "-")
    shares = cells[["RNA_weight", "ADT_weight", "ATAC_weight"]]
    np.testing.assert_array_equal(shares.astype("f4"), run("wnn", "modality_weights"))
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-6)
    assert np.isfinite(cells[["umap_1", "umap_2", "tsne_1", "tsne_2"]]).all(axis=None)
    targets = run("wnn", "indices")
    # Neighbours share the half that an assay knows as far as that assay counts, and otherwise by chance.
    for kind, share in zip(kinds, shares.to_numpy().T, strict=True):
        alike = (kind[targets] == kind[:, None]).mean(axis=1)
        assert alike[share >= 0.5].mean() > 0.5 + 0.5 / 2 > alike[share < 0.01].mean()

    other = pipeline(store, "snn", *options, "--set", "integration.method=snn", results=tmp_path)
    assert {"neighbors", "ADT_neighbors", "ATAC_neighbors"} <= other.stages("reused") and "snn" in other.stages(
        "computed"
    )
    assert not pipeline(store, "again", *options, "--tsne", results=tmp_path).stages("computed")
    alone = pipeline(store, "alone", *options, "--tsne", "--threads", 1, results=tmp_path / "alone")
    assert all(np.array_equal(alone(*array), run(*array)) for array in [("wnn", "weights"), ("tsne", "values")])


def test_cells_that_an_assay_did_not_measure_are_refused(three_assays, tmp_path):
    counts, store, _ = three_assays
    genes = imported(counts[:100, :200].copy(), tmp_path / "genes.zarr")
    convert("merge", store, genes, tmp_path / "merged.zarr")
    options = ["--integrate", "ADT", *QUICK, "--skip", "filtering"]
    assert "did not measure 100" in refusal(cytearc, "pipeline", tmp_path / "merged.zarr", "--label", "all", *options)
    run = pipeline(tmp_path / "merged.zarr", "wnn", *options, "--where", "ADT_I")
    assert run("filtering").tolist() == [True] * 800 + [False] * 100


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--integrate", "HTO"], "ADT"),
        (["--integrate", "RNA"], "name another"),
        (["--set", "integration=true"], "--integrate ADT"),
        (["--integrate", "ADT", "--set", "integration.method=mnn"], "'wnn'"),
        (["--integrate", "ADT", "--set", "integration.method=snn", "--neighbors-k", 1], "2 or more"),
        (["--set", "tsne.iterations=100"], "early_iterations is 200"),
    ],
)
def test_what_cannot_be_joined_is_refused_before_any_work(three_assays, tmp_path, options, expected):
    where = [three_assays[1], "--label", "a", "--results", tmp_path / "results"]
    assert expected in refusal(cytearc, "pipeline", *where, *options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("both", ["pbmc", "simulation"])
def test_tsne_is_as_trustworthy_as_cytearcs(both, request, tmp_path):
    pytest.importorskip("sgtsnepi")
    both = request.getfixturevalue(both)
    store = shutil.copytree(both.store, tmp_path / "cells.zarr")
    data, run = peer.DataStore(str(store), default_assay="RNA", nthreads=1), both.theirs.run
    theirs = data.embeddings.tsne(run["connectivity_map"], run["embedding_initialization"], verbose=False)
    ours = pipeline(store, "tsne", "--tsne", *QUICK)
    layouts = [ours("tsne"), data.artifacts.load(theirs)["values"][:]]
    found, expected = (trustworthiness(ours("pca"), layout, n_neighbors=15) for layout in layouts)
    assert found >= expected - 0.01
