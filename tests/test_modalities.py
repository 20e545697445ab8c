"""Antibody counts and peaks through the pipeline, against the real CyteArc."""

import shutil

import anndata
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose
from runs import imported, pipeline, planted_counts
from sklearn.metrics import adjusted_rand_score
from support import convert, cytearc, refusal


def normalised_by_cytearc(store, assay):
    """Its store, and its normalised values of the active cells."""
    import cytearc as peer

    peer.configure_output(level="ERROR", progress=False)
    data = peer.DataStore(str(store), nthreads=1)
    return data, data.features.normalize(data.snapshot_cell_selection(), data.features.universe(from_assay=assay))


def test_real_antibodies(data, tmp_path):
    store = tmp_path / "pbmc.zarr"
    convert("counts", data / "counts/pbmc_1k_citeseq.h5", store)
    options = ["--assay", "ADT", "--skip", "filtering"]
    plain, reduced = pipeline(store, "plain", *options, "--pca-dims", 0), pipeline(store, "pca", *options)
    peer, normalised = normalised_by_cytearc(store, "ADT")
    values = peer.artifacts.load(normalised)["data"][:]
    assert_allclose(plain("pca"), values, rtol=1e-6)
    assert_allclose(
        reduced("pca")[:, :6], peer.artifacts.load(peer.reduction.pca(normalised, dims=6))["data"], atol=1e-4
    )
    assert reduced("pca").shape[1] == 10 and "markers" in reduced.stages("skipped")
    # Nearly all cells that are high in a lineage's protein are in clusters of their own.
    names, clusters = zarr.open_array(store / "ADT/featureData/names")[:].tolist(), reduced("clusters")
    for protein, valley in {"CD3": 0.75, "CD14": 0.75, "CD19": 1.15}.items():
        high = values[:, names.index(protein)] > valley
        assert np.mean([high[clusters == cluster].mean() > 0.5 for cluster in clusters[high]]) > 0.9, protein
    cytearc("report", *reduced.where, "--html", tmp_path / "report.html")


@pytest.mark.parametrize("peaks", [900, 5000])
def test_planted_peaks(tmp_path, peaks):
    counts = planted_counts(800, peaks, doublets=0, batches=2)
    counts.var["feature_types"] = "Peaks"
    counts.X.data = np.minimum(counts.X.data, 4)
    store = imported(counts, tmp_path / "peaks.zarr")
    assert not (store / "ATAC/countsT").exists()
    run = pipeline(store, "a", "--skip", "filtering", "--batch-columns", "batch", "--resolutions", 0.3)
    peer, normalised = normalised_by_cytearc(store, "ATAC")
    values = peer.artifacts.load(normalised)["data"][:].astype("f8")
    ours = counts.X.toarray() * run("normalization", "factors") / run("normalization", "totals")[:, None]
    assert_allclose(ours, values, rtol=1e-6)
    assert_allclose(run("lsi"), values @ run("lsi", "loadings"), atol=1e-6)
    captured = np.square(run("lsi")).sum(axis=0)
    assert captured.sum() >= 0.999 * np.square(peer.artifacts.load(peer.reduction.lsi(normalised))["data"]).sum()
    assert_allclose(captured, np.linalg.svd(values, compute_uv=False)[1:12] ** 2, rtol=1e-3)
    assert adjusted_rand_score(counts.obs.type, run("clusters")) > 0.9 and np.isfinite(run("umap")).all()


@pytest.mark.parametrize("assay", ["ADT", "ATAC"])
@pytest.mark.parametrize(
    "counts",
    [np.zeros((30, 5)), np.ones((30, 5)), np.eye(4), np.arange(40).reshape(20, 2)],
    ids=lambda it: str(it.sum()),
)
def test_odd_counts_give_finite_coordinates(tmp_path, assay, counts):
    counts = anndata.AnnData(counts, var={"feature_types": [assay] * counts.shape[1]})
    run = pipeline(imported(counts, tmp_path / "odd.zarr"), "a")
    assert np.isfinite(run("umap")).all() and np.isfinite(run("pca" if assay == "ADT" else "lsi")).all()


def test_cells_that_an_assay_did_not_measure_are_refused(data, tmp_path):
    convert("counts", data / "counts/pbmc_1k_citeseq.h5", tmp_path / "both.zarr")
    shutil.copytree(tmp_path / "both.zarr", tmp_path / "rna.zarr", ignore=shutil.ignore_patterns("ADT*"))
    convert("merge", tmp_path / "both.zarr", tmp_path / "rna.zarr", tmp_path / "merged.zarr")
    options = ["--assay", "ADT", "--skip", "filtering"]
    assert "pass --where ADT_I" in refusal(cytearc, "pipeline", tmp_path / "merged.zarr", "--label", "a", *options)
    merged = pipeline(tmp_path / "merged.zarr", "a", *options, "--where", "ADT_I")
    np.testing.assert_array_equal(merged("pca"), pipeline(tmp_path / "both.zarr", "a", *options)("pca"))
