"""The options of the stages that read counts, against the real CyteArc."""

import json
import re

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from runs import PeerRun, imported, pipeline, planted_counts
from scipy.linalg import subspace_angles
from scipy.stats import false_discovery_control, mannwhitneyu, permutation_test
from support import cytearc, refusal

GENES = "highly_variable_features"
LATER = {"cell_cycle": False, "umap": False, "leiden": False, "paris": False, "doublets": False, "markers": False}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    counts = planted_counts(500, 700, batches=3)
    counts.obs.iloc[:7, 1] = "tiny"
    return imported(counts, tmp_path_factory.mktemp("options") / "cells.zarr")


def both(store, tmp_path, params):
    (tmp_path / "params.json").write_text(json.dumps(LATER | params))
    ours = pipeline(store, "ours", "--params", tmp_path / "params.json", results=tmp_path / "results")
    return ours, PeerRun(store, None, params=LATER | params)


@pytest.mark.parametrize(
    "params",
    [
        {
            "filtering": {"sample_column": "batch", "n_mads": 2},
            "cell_cycle": {
                "s_genes": ["g30", "G31", "G31", "absent"],
                "g2m_genes": ["G50", "G600"],
                "log_transform": False,
                "ctrl_size": 5,
                "n_bins": 20,
                "rand_seed": 7,
            },
            "hvg": {"top_n": 150, "n_bins": 40, "lowess_frac": 0.0, "blacklist": "g1|.*7$"},
            "normalization": {"renormalize_subset": False},
        },
        {
            "filtering": {"method": "gaussian", "min_p": 0.05},
            "hvg": {"top_n": 90, "min_cells": 100, "max_cells": 400, "min_mean": 0.2, "max_var": 2, "blacklist": ""},
            "normalization": {"log_transform": False},
            "pca": {"dims": 35},
        },
        {
            "filtering": {"method": "manual", "attrs": ["RNA_nFeatures"], "lows": [400], "highs": [None]},
            "hvg": {"top_n": 300},
            "pca": {"dims": 5, "feat_scaling": False},
        },
    ],
    ids=lambda params: params["filtering"].get("method", "by sample"),
)
def test_options(store, tmp_path, params):
    ours, theirs = both(store, tmp_path, params)
    assert_array_equal(ours("filtering"), theirs("analysis_cell_selection"))
    assert not ours("filtering").all()
    for score in ["s_score", "g2m_score"] if "cell_cycle" in params else []:
        assert_allclose(ours("cell_cycle", score), theirs("cell_cycle", score), rtol=0, atol=1e-9)
    assert_allclose(ours(GENES, "corrected_variance"), theirs(GENES, "corrected_variance"), rtol=1e-5)
    assert_array_equal(ours(GENES), theirs(GENES))
    assert_allclose(ours("pca", "variance"), theirs("pca", "variance"), rtol=1e-6)
    assert_allclose(ours("pca"), theirs("pca", "data"), rtol=0, atol=1e-4)


def test_float_counts_of_more_than_4096_genes(tmp_path):
    counts = planted_counts(400, 6000, depth=8000)
    counts.X.data *= np.random.default_rng(0).uniform(0.5, 1.5, counts.X.nnz).astype("f4")
    store = imported(counts, tmp_path / "wide.zarr", "--profile", "cloud")
    ours, theirs = both(store, tmp_path, {"hvg": {"top_n": 4500}, "pca": {"dims": 12}})
    assert_array_equal(ours(GENES), theirs(GENES))
    assert np.degrees(subspace_angles(ours("pca", "loadings"), theirs("pca", "loadings"))).max() <= 0.1
    values = theirs("normalized", "data").astype("f8")
    exact = np.linalg.svd((values - values.mean(axis=0)) / values.std(axis=0), compute_uv=False)
    assert_allclose(ours("pca", "variance"), exact[:12] ** 2 / (len(values) - 1), rtol=1e-6)


@pytest.mark.parametrize("sizes", [[2, 3, 9], [1, 2, 40, 30], [10, 2]])
def test_small_clusters_get_the_exact_test(tmp_path, sizes):
    counts = np.random.default_rng(1).poisson(np.linspace(0, 3, 25), (sum(sizes), 25))
    labels = np.repeat(np.arange(len(sizes)), sizes) + 1
    first = pipeline(imported(counts, tmp_path / "few.zarr"), "a", "--skip", "filtering", "--resolutions", 1)
    run = first.fed(tmp_path / "results", {("clusters", "values"): labels}, ["markers"])
    assert run("markers", "clusters").tolist() == [at + 1 for at, size in enumerate(sizes) if size > 1]
    values = (1000 * counts / counts.sum(axis=1, keepdims=True)).astype("f4").astype("f8")
    for row, cluster in enumerate(run("markers", "clusters")):
        sides = values[labels == cluster], values[labels != cluster]
        if min(map(len, sides)) < 10:
            wins = lambda a, b, axis: np.sign(a[..., None] - b[..., None, :]).sum(axis=(-1, -2))  # noqa: E731
            expected = permutation_test(sides, wins, n_resamples=np.inf).pvalue
        else:
            expected = np.nan_to_num(mannwhitneyu(*sides, method="asymptotic").pvalue, nan=1)
        assert_allclose(run("markers", "p_value")[row], expected, rtol=1e-9)
        assert_allclose(run("markers", "p_value_adjusted")[row], false_discovery_control(expected), rtol=1e-9)


def test_a_store_that_cytearc_has_imported_but_never_opened(store, tmp_path):
    import cytearc as peer

    reader, fresh = peer.H5adReader(str(store.with_suffix(".h5ad")), feature_name_key="_index"), tmp_path / "new.zarr"
    peer.H5adToZarr(reader, str(fresh), assay_name="RNA").dump()
    assert "RNA_nCounts" not in zarr.open_group(fresh / "cellData", mode="r")
    runs = [pipeline(own, "a", "--skip", "umap", results=tmp_path / own.stem) for own in (store, fresh)]
    for output in ["filtering", "pca", "clusters"]:
        assert_array_equal(*(run(output) for run in runs))


def test_scaled_values_are_not_taken_for_counts(tmp_path):
    store = imported(np.random.default_rng(0).normal(3, 1, (60, 80)), tmp_path / "scaled.zarr")
    assert "import the raw counts" in refusal(cytearc, "pipeline", store, "--label", "a")


def test_the_estimate_allows_for_fewer_candidates_than_were_asked_for(tmp_path):
    counts = np.random.default_rng(0).poisson(0.5, (60, 4200))
    counts[:, 3000:] = 0
    options = ["pipeline", imported(counts, tmp_path / "wide.zarr"), "--label", "a", "--hvg-count", 4200]
    least = re.search(r"\((\d+) bytes", refusal(cytearc, *options, "--mem-budget", "40M"))[1]
    assert "only 3000 genes are candidates" in cytearc(*options, "--mem-budget", least).stderr
