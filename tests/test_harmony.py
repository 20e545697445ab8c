"""Harmony against the real CyteArc, on two real batches and on planted ones."""

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal
from runs import imported, pipeline, planted_counts
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from support import convert, cytearc, refusal


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    counts = planted_counts(2400, 1500, batches=4)
    cells = counts.obs
    cells["donor"], cells["day"] = cells.batch.isin(["batch0", "batch1"]), cells.batch.str[-1].astype(int) % 2
    cells["gaps"], cells["scores"] = cells.batch.where(cells.index != "c7"), np.where(cells.index == "c7", np.nan, 1.0)
    cells["site"] = "one"
    return imported(counts, tmp_path_factory.mktemp("batches") / "planted.zarr")


def columns_of(run, names):
    table = zarr.open_group(run.store / "cellData", mode="r")
    return pd.DataFrame({name: table[name][:][run("filtering")] for name in names})


def assert_as_good_as_cytearc(run, names, types):
    """Returns how well the batches mix before and after."""
    from cytearc.embeddings.harmony import fit_harmony
    from cytearc.metrics.lisi import clisi_knn, ilisi_knn

    batches = columns_of(run, names)

    def scores(points):
        graph = NearestNeighbors(n_neighbors=90).fit(points).kneighbors()
        return np.array([*(ilisi_knn(*graph, batches[name].to_numpy()) for name in names), clisi_knn(*graph, types)])

    ours = scores(run("harmony"))
    assert (ours >= scores(fit_harmony(run("pca").T, batches).corrected.T) - 0.02).all()
    return scores(run("pca"))[:-1], ours[:-1]


def test_two_real_batches(data, tmp_path):
    parts = [tmp_path / f"{name}.zarr" for name in ("10k", "5k")]
    for part in parts:
        convert("counts", data / f"counts/pbmc_batch_{part.stem}.h5ad", part)
    convert("merge", *parts, tmp_path / "both.zarr", "--join", "inner")
    run = pipeline(tmp_path / "both.zarr", "mixed", "--batch-columns", "source")
    # These cells have no labels: each is typed by the marker that it has most of.
    rna = zarr.open_group(run.store / "RNA", mode="r")
    markers = np.isin(rna["featureData/names"][:], ["IL7R", "CD79A", "GNLY", "LYZ"])
    counts = rna["counts"][:][run("filtering")][:, markers]
    before, after = assert_as_good_as_cytearc(run, ["source"], (counts / counts.mean(axis=0)).argmax(axis=1))
    assert after > before + 0.1


@pytest.mark.parametrize("names", [["batch"], ["donor", "day"]])
def test_planted_batches(planted, tmp_path, names):
    run = pipeline(planted, "mixed", "--batch-columns", ",".join(names), results=tmp_path)
    cells = columns_of(run, ["type", "doublet"])
    before, after = assert_as_good_as_cytearc(run, names, cells.type.to_numpy())
    assert (before < 0.4).all() and (after > 0.7).all()
    assert adjusted_rand_score(cells.type[~cells.doublet], run("clusters")[~cells.doublet]) > 0.95
    assert roc_auc_score(cells.doublet, run("doublets")) > 0.9


def test_doublets_are_scored_within_batches_and_only_what_follows_is_redone(planted, tmp_path):
    def run(label, *options):
        return pipeline(planted, label, "--skip", "umap,markers", *options, results=tmp_path)

    pooled, apart = run("pooled"), run("apart", "--set", "doublets.sample_column=batch")
    mixed = run("mixed", "--batch-columns", "batch")
    assert_array_equal(mixed("doublets"), apart("doublets"))
    assert (mixed("doublets") != pooled("doublets")).mean() > 0.9
    assert "pca" in mixed.stages("reused") and {"harmony", "neighbors"} <= mixed.stages("computed")
    assert not run("again", "--batch-columns", "batch", "--threads", 3).stages("computed")
    assert "harmony" in run("softer", "--batch-columns", "batch", "--set", "harmony.theta=1").stages("computed")
    np.testing.assert_allclose(run("one", "--batch-columns", "site")("harmony"), pooled("pca"), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--batch-columns", "Batch"], "no column 'Batch': choose from"),
        (["--batch-columns", "batch,gaps"], "'gaps' has no label for 1 of the selected cells, first 'c7'"),
        (["--batch-columns", "scores"], "'scores' has no label for 1"),
        (["--batch-columns", "ids"], "name a column of batches"),
        (["--batch-columns", "batch,batch"], "named twice"),
        (["--set", "harmony=true"], "pass --batch-columns"),
        (["--batch-columns", "batch", "--pca-dims", 0], "raise --pca-dims"),
        (["--batch-columns", "batch", "--set", "harmony.sigma=0"], "sigma is 0"),
        (
            ["--batch-columns", "batch", "--set", "harmony.n_clusters=2400", "--mem-budget", "100M"]
            + ["--set", "harmony.block_size=0.001"],
            "the stage harmony",
        ),
    ],
)
def test_refusals_leave_nothing(planted, tmp_path, options, message):
    results = tmp_path / "results"
    options = ["--label", "a", "--results", results, "--skip", "filtering", *options]
    assert message in refusal(cytearc, "pipeline", planted, *options)
    assert not results.exists()
