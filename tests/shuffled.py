"""Inputs for collections, and what a collection must hold, as anndata reads it."""

import anndata
import numpy as np
import pandas as pd
import zarr
from scipy import sparse
from support import random_counts


def labelled(name, cells=120, genes=90, seed=0, types=("B", "T", "NK")):
    """Cells with names of their own, sorted by their label."""
    adata = random_counts(cells, genes, seed=seed)
    adata.obs_names = [f"{name}{cell}" for cell in range(cells)]
    adata.obs["type"] = pd.Categorical(np.array(types)[np.arange(cells) * len(types) // cells], types)
    adata.obs["total"] = np.asarray(adata.X.sum(1)).ravel().astype(int)
    return adata


def saved(folder, name, adata):
    adata.write_h5ad(folder / f"{name}.h5ad", convert_strings_to_categoricals=False)
    return folder / f"{name}.h5ad"


def datasets(path):
    root = zarr.open_group(path, mode="r")
    names = sorted((name for name in root if name.startswith("dataset_")), key=lambda name: int(name[8:]))
    return [anndata.io.read_elem(root[name]) for name in names]


def whole(path):
    parts = datasets(path)
    return parts[0] if len(parts) == 1 else anndata.concat(parts, merge="same", uns_merge="same")


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def assert_holds(found, *inputs):
    """Every cell once, with its own counts and labels, and zeros for the genes that its input lacks."""
    assert sorted(found.obs_names) == sorted(name for adata in inputs for name in adata.obs_names)
    for adata in inputs:
        own = found[adata.obs_names]
        np.testing.assert_array_equal(dense(own.X), adata.to_df().reindex(columns=own.var_names, fill_value=0))
        for name, column in adata.obs.items():
            assert own.obs[name].isna().tolist() == column.isna().tolist(), name
            assert own.obs[name].dropna().tolist() == column.dropna().tolist(), name
