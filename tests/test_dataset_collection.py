"""`cytearc_engine.batch.DatasetCollection`."""

import annbatch
import anndata
import dask.array
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from anndata.experimental import read_lazy
from cytearc_engine import _given
from cytearc_engine.batch import DatasetCollection
from shuffled import assert_holds, datasets, dense, labelled, saved, whole
from support import contents, convert


def test_the_manuals_workflow(tmp_path):
    one, other = labelled("a"), labelled("b", 80, 100, seed=1)
    normalised = one.copy()
    normalised.raw, normalised.X = one, one.X.log1p()
    normalised.obs["own"] = 1.5
    paths = [str(saved(tmp_path, "a", normalised)), str(saved(tmp_path, "b", other))]
    shared = read_lazy(paths[0]).obs.columns.intersection(read_lazy(paths[1]).obs.columns)

    def counts_only(path):
        lazy = read_lazy(path)
        counts = lazy if lazy.raw is None else lazy.raw
        return anndata.AnnData(X=counts.X, obs=lazy.obs.to_memory()[shared], var=counts.var.to_memory())

    group = zarr.open(tmp_path / "collection", mode="w")
    collection = DatasetCollection(group)
    assert collection.is_empty and list(collection) == [] and collection.obs().empty
    same = collection.add_adatas(
        adata_paths=paths, shuffle=True, n_obs_per_dataset=2_097_152, var_subset=None, load_adata=counts_only
    )
    assert same is collection and not annbatch.DatasetCollection(group).is_empty
    group.attrs["project"] = "atlas"
    assert_holds(whole(tmp_path / "collection"), one, other)
    collection.add_adatas(adata_paths=paths[:1], load_adata=counts_only)
    again = one.copy()
    again.obs_names += "-1"
    found = whole(tmp_path / "collection")
    assert_holds(found, one, other, again)
    assert collection.shape == (320, 100) and [own.path for own in collection] == ["dataset_0"]
    pd.testing.assert_frame_equal(collection.obs(), found.obs)
    assert list(collection.obs(["type"])) == ["type"] and collection.var.index.equals(found.var_names)
    assert list(found.obs.src_path.cat.categories) == paths


def in_memory(path, change):
    adata = anndata.read_h5ad(path)
    adata.X = change(adata.X)
    return adata


def as_zarr(path, change=lambda counts: counts):
    in_memory(path, change).write_zarr(path.with_suffix(".zarr"))
    return read_lazy(path.with_suffix(".zarr"))


FORMS = {
    "lazy": (read_lazy, True),
    "lazy Zarr": (as_zarr, True),
    "backed": (lambda path: anndata.read_h5ad(path, backed="r"), True),
    "lazy view": (lambda path: read_lazy(path)[:, np.arange(90)[::-1]][:, ::-1], False),
    "CSR": (anndata.read_h5ad, False),
    "CSC": (lambda path: in_memory(path, lambda counts: counts.tocsc()), False),
    "dask": (lambda path: in_memory(path, lambda counts: dask.array.from_array(counts, (7, 40))), False),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_anndata_gives_the_programs_bytes(tmp_path, form):
    adata = labelled("c")
    adata.obs = adata.obs.assign(score=np.linspace(0, 1, 120), flag=True, note=[None, *adata.obs_names[1:]])
    adata.obs.index.name = "barcode"
    source = saved(tmp_path, "cells", adata)
    load, is_read_directly = FORMS[form]
    assert (_given.Stored.behind(load(source).X) is not None) == is_read_directly
    DatasetCollection(tmp_path / "ours").add_adatas([source], load_adata=load, dataset_size=50, rng=7, nthreads=3)
    convert("collection", source, tmp_path / "program", "--n-obs-per-dataset", 50, "--seed", 7)
    assert contents(tmp_path / "ours") == contents(tmp_path / "program")


def test_a_changed_lazy_matrix_is_computed_a_block_at_a_time(tmp_path):
    adata, sizes = labelled("c", 3500, 30), []

    def double(block):
        sizes.append(block.shape[0])
        return block * 2

    def load(path):
        lazy = read_lazy(path)
        lazy.X = lazy.X.map_blocks(double, meta=lazy.X._meta)
        return lazy[np.arange(3500) % 5 > 0]

    DatasetCollection(tmp_path / "cells.zarr").add_adatas([saved(tmp_path, "a", adata)], load_adata=load)
    adata.X *= 2
    assert_holds(whole(tmp_path / "cells.zarr"), adata[np.arange(3500) % 5 > 0])
    assert max(sizes) == 1000


@pytest.mark.parametrize("given", ["path", "object", "lazy", "h5py", "zarr"])
def test_layers_raw_and_obsm_go_with_their_cells(tmp_path, given):
    adata = labelled("c")
    adata.raw = adata
    adata = adata[:, :50].copy()
    adata.layers["counts"], adata.X = adata.X, adata.X.log1p().toarray()
    adata.obsm["pca"], adata.obsm["sparse"] = adata.X[:, :3].copy(), adata.layers["counts"][:, :5]
    adata.obsm["table"] = adata.obs.copy()
    path = saved(tmp_path, "cells", adata)
    adata.write_zarr(tmp_path / "adata.zarr")
    opened = {"lazy": read_lazy(path), "h5py": h5py.File(path), "zarr": zarr.open_group(tmp_path / "adata.zarr")}
    item = (opened | {"path": path, "object": adata})[given]
    DatasetCollection(tmp_path / "all").add_adatas([item])
    found = whole(tmp_path / "all")[adata.obs_names]
    assert_holds(found, adata)
    assert isinstance(found.X, np.ndarray) and found.obsm["table"].equals(adata.obs)
    for part in [
        lambda own: own.raw.X,
        lambda own: own.layers["counts"],
        lambda own: own.obsm["pca"],
        lambda own: own.obsm["sparse"],
    ]:
        np.testing.assert_array_equal(dense(part(found)), dense(part(adata)))
    DatasetCollection(tmp_path / "raw").add_adatas([item], matrix="raw", dtype=np.float32)
    found = whole(tmp_path / "raw")
    assert_holds(found, adata.raw.to_adata())
    assert found.X.dtype == np.float32 and found.raw is None and not found.obsm


def test_annbatchs_arguments(tmp_path):
    one, other = labelled("a"), labelled("b", seed=1)
    one.var["length"], other.var["length"], one.var["own"] = 1, 2, "x"

    def build(name, **options):
        collection = DatasetCollection(tmp_path / name).add_adatas(
            [one, other], var_subset=one.var_names[:9], **options
        )
        assert_holds(whole(tmp_path / name), one, other)
        return collection

    for merge, columns in [("same", []), ("unique", ["own"]), ("first", ["length", "own"]), ("only", ["own"])]:
        assert list(build(merge, merge=merge).var) == columns
    assert list(build("plain", shuffle=False).obs().index) == [*one.obs_names, *other.obs_names]
    orders = [list(build(f"r{at}", rng=np.random.default_rng(at // 2)).obs().index) for at in range(3)]
    assert orders[0] == orders[1] != orders[2]
    build("grouped", groupby="type", dataset_size="20KB", shard_size="1GB", n_obs_per_chunk=64, shuffle_chunk_size=10)
    parts = datasets(tmp_path / "grouped")
    assert len(parts) == 3 and all(part.obs.type.is_monotonic_increasing for part in parts)


def test_a_failure_leaves_the_collection_as_it_was(tmp_path):
    path, adata = tmp_path / "cells.zarr", labelled("b")
    collection = DatasetCollection(path).add_adatas([labelled("a")])
    before = contents(tmp_path)

    def fail(block, block_id=None):
        if block_id == (1, 0):
            raise ZeroDivisionError("in the callback")
        return block

    adata.X = dask.array.from_array(adata.X.toarray(), (50, 90)).map_blocks(fail, dtype="f4")
    with pytest.raises(ZeroDivisionError, match="in the callback"):
        collection.add_adatas([adata])
    with pytest.raises(FileNotFoundError):
        collection.add_adatas([tmp_path / "absent.h5ad"])
    with pytest.raises(MemoryError):
        collection.add_adatas([labelled("b")], mem_budget="8M")
    with pytest.raises(TypeError, match="AnnData"):
        collection.add_adatas([path], load_adata=str)
    with pytest.raises(ValueError, match="no column 'Type'"):
        collection.obs("Type")
    with pytest.raises(PermissionError):
        DatasetCollection(zarr.open_group(path, mode="r")).add_adatas([labelled("b")])
    with pytest.raises(FileNotFoundError):
        DatasetCollection(tmp_path / "absent.zarr", mode="r")
    assert contents(tmp_path) == before
