"""A run in Scanpy, in CyteArc's plots and in a subset."""

import shutil

import anndata
import cytearc as peer
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from runs import imported, pipeline, planted_counts
from scipy import sparse
from stores import stored
from support import convert, refusal

plt.switch_backend("agg")


@pytest.fixture(scope="module")
def source():
    counts = planted_counts(cells=500, genes=1200, types=4)
    counts.var = pd.DataFrame({"gene_symbols": counts.var_names}, [f"ENSG{at}" for at in range(counts.n_vars)])
    counts.obs["clusters"] = counts.obs["type"]
    counts.obsm["X_umap"] = np.arange(1000.0).reshape(500, 2)
    return counts


@pytest.fixture(scope="module")
def run(source, tmp_path_factory):
    run = pipeline(imported(source, tmp_path_factory.mktemp("export") / "cells.zarr"), "first")
    assert 400 < run("filtering").sum() < 500
    return run


@pytest.mark.parametrize(("name", "options"), [("run.h5ad", ["--gene-names"]), ("run.zarr", [])])
def test_scanpy_finds_and_plots_an_exported_run(source, run, tmp_path, name, options):
    convert("export", run.store, tmp_path / name, "--run", "first", *options)
    found = (anndata.read_h5ad if name == "run.h5ad" else anndata.read_zarr)(tmp_path / name)
    kept, chosen = source[run("filtering")], run("highly_variable_features")
    assert (found.X != kept.X).nnz == 0 and list(found.obs_names) == list(kept.obs_names)
    assert list(found.var_names) == list(source.var["gene_symbols"] if options else source.var_names)
    assert list(found.obs["clusters"]) == list(run("clusters").astype(str))
    assert list(found.obs["orig_clusters"]) == list(kept.obs["type"])
    for values, expected in [
        (found.obsm["X_umap"], run("umap")),
        (found.obsm["orig_X_umap"], kept.obsm["X_umap"]),
        (found.obsm["X_pca"], run("pca")),
        (found.var["highly_variable"], chosen),
        (found.varm["PCs"][chosen], run("pca", "loadings")),
    ]:
        np.testing.assert_array_equal(values, expected)

    def graph(output, array):
        targets = run(output, "indices")
        starts = np.arange(len(targets) + 1) * targets.shape[1]
        return sparse.csr_matrix((run(output, array).ravel(), targets.ravel(), starts), [len(targets)] * 2).toarray()

    weights = graph("connectivity", "weights")
    np.testing.assert_allclose(found.obsp["connectivities"].toarray(), weights + weights.T - weights * weights.T, 1e-6)
    np.testing.assert_array_equal(found.obsp["distances"].toarray(), graph("neighbors", "distances"))

    sc.pl.umap(found, color=["clusters", "doublet_score", found.var_names[30]], edges=True, show=False)
    sc.pl.pca_variance_ratio(found, show=False)
    sc.pl.rank_genes_groups(found, n_genes=3, show=False)
    sc.pl.rank_genes_groups_dotplot(found, n_genes=2, dendrogram=False, show=False)
    assert len(plt.get_fignums()) == 4
    plt.close("all")

    # Scanpy's own test of the same normalised values gives the same statistic for each gene.
    again = found.copy()
    again.X = (1000 * found.X.toarray().astype("f8") / found.obs[["RNA_nCounts"]].to_numpy()).astype("f4")
    sc.tl.rank_genes_groups(again, "clusters", method="wilcoxon", pts=True)
    ours, theirs = (sc.get.rank_genes_groups_df(own, None).set_index(["group", "names"]) for own in [found, again])
    assert ours["scores"].groupby("group").is_monotonic_decreasing.all()
    for column in ["scores", "pct_nz_group", "pct_nz_reference"]:
        np.testing.assert_allclose(ours[column], theirs.loc[ours.index, column], atol=1e-4)
    np.testing.assert_array_equal(ours.loc["1", "pvals_adj"][found.var_names], run("markers", "p_value_adjusted")[0])


def test_a_matrix_market_folder_has_the_run_beside_it(source, run, tmp_path):
    convert("export", run.store, tmp_path / "folder", "--run", "first")
    found, table = sc.read_10x_mtx(tmp_path / "folder"), pd.read_table(tmp_path / "folder/metadata.tsv", index_col=0)
    assert (source.X[run("filtering")] != found.X).nnz == 0 and list(table.index) == list(found.obs_names)
    assert list(found.var_names) == list(source.var["gene_symbols"])
    np.testing.assert_array_equal(table["clusters"], run("clusters"))
    np.testing.assert_array_equal(table[["umap_1", "umap_2"]].astype("f4"), run("umap"))


def test_cytearc_plots_a_published_run(run, tmp_path):
    store, kept = shutil.copytree(run.store, tmp_path / "cells.zarr"), run("filtering")
    convert("columns", store, "--run", "first")
    labels = np.array(stored(store, "cellData/first_clusters"))
    assert list(labels[kept]) == list(run("clusters").astype(str)) and set(labels[~kept]) == {None}
    assert "already has" in refusal(convert, "columns", store, "--run", "first")

    plots = peer.DataStore(str(store), zarr_mode="r").plots
    plots.embedding(layout_key="first_umap", color_by="first_clusters", show=False)
    drawn = np.vstack([points.get_offsets() for points in plt.gcf().axes[0].collections])
    np.testing.assert_array_equal(np.unique(drawn, axis=0), np.unique(run("umap"), axis=0))
    plt.close("all")
    assert not pipeline(store, "second").stages("computed")


def test_a_subset_by_cluster(source, run, tmp_path):
    choice = [run.store, tmp_path / "part", "--run", "first", "--clusters"]
    assert "no row is '99': choose from 1, 2" in refusal(convert, "subset", *choice, "1,99")
    convert("subset", *choice, "1,3", "--where", "doublet=false")
    expected = source[run("filtering")][np.isin(run("clusters"), [1, 3])].obs.query("not doublet")
    assert stored(tmp_path / "part", "cellData/ids") == list(expected.index)
    assert not (tmp_path / "part/cytearc_engine").exists()


def test_a_run_without_components_or_clusters_exports(run, tmp_path):
    folder = tmp_path / "results"
    bare = pipeline(run.store, "bare", "--pca-dims", 0, "--skip", "doublets,leiden,umap", results=folder)
    convert("export", run.store, tmp_path / "bare.h5ad", "--run", "bare", "--results", folder)
    found = anndata.read_h5ad(tmp_path / "bare.h5ad")
    np.testing.assert_array_equal(found.obsm["X_pca"], bare("pca"))
    assert not found.varm and "rank_genes_groups" not in found.uns


def test_an_export_never_replaces_a_store(run, tmp_path):
    other = shutil.copytree(run.store, tmp_path / "other.zarr")
    assert "never replaces" in refusal(convert, "export", run.store, other, "--overwrite")
    assert (other / "cytearc_engine/runs/first").is_dir()
