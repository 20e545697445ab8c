"""The loader under torch, which is optional and too large for CI."""

import json
import os
import subprocess
import sys
import zipfile

import anndata as ad
import numpy as np
import pytest
from cytearc_engine.batch import DatasetCollection, Loader
from scipy import sparse
from support import random_counts

torch = pytest.importorskip("torch")

import training  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402

SHUFFLED = {"batch_size": 16, "chunk_size": 8, "preload_nchunks": 6, "shuffle": True, "return_index": True, "seed": 0}
# The commonest type is 34% of the cells.
LEARNT = 0.7


@pytest.fixture(scope="module")
def pbmc_types(data, tmp_path_factory):
    """700 real cells of ten types, from a file that is sorted by type."""
    folder = tmp_path_factory.mktemp("types")
    with zipfile.ZipFile(data / "counts/pbmc68k_reduced.zarr.zip") as archive:
        archive.extractall(folder / "cells.zarr")
    adata = ad.read_zarr(folder / "cells.zarr")
    adata = adata[np.argsort(adata.obs[training.LABEL].cat.codes, kind="stable")]
    ad.AnnData(adata.layers["counts"].copy(), adata.obs[[training.LABEL]].copy()).write_h5ad(folder / "sorted.h5ad")
    DatasetCollection(folder / "collection").add_adatas([folder / "sorted.h5ad"], n_obs_per_dataset=300)
    return folder / "collection"


def order(batches):
    return [batch["index"].tolist() for batch in batches]


@pytest.mark.parametrize("dense", [False, True])
def test_tensors_hold_the_counts_even_of_empty_batches(dense):
    counts = sparse.vstack([random_counts(20).X, sparse.csr_matrix((10, 90), dtype="f4")], "csr")
    batches = [batch["X"] for batch in Loader(batch_size=10, to="torch", dense=dense).add_dataset(counts)]
    assert {(X.layout, X.dtype) for X in batches} == {(torch.strided if dense else torch.sparse_csr, torch.float32)}
    np.testing.assert_array_equal(torch.cat([X.to_dense() for X in batches]), counts.toarray())


@pytest.mark.parametrize("start, persistent", [("fork", False), ("fork", True), ("spawn", False)])
def test_workers_share_the_batches_of_a_new_order_each_epoch(pbmc_types, start, persistent):
    alone, loader = (Loader(to_torch=True, **SHUFFLED).use_collection(pbmc_types) for _ in range(2))
    options = {"num_workers": 3, "multiprocessing_context": start, "persistent_workers": persistent}
    batches = DataLoader(loader, batch_size=None, **options)
    counts = next(iter(Loader(batch_size=700).use_collection(pbmc_types)))["X"].toarray()
    for _ in range(2):
        # Workers then have the same seeds in each epoch.
        torch.manual_seed(0)
        epoch = list(batches)
        assert sorted(order(epoch)) == sorted(order(alone)) and len(epoch) == len(batches)
        for batch in epoch:
            np.testing.assert_array_equal(batch["X"].to_dense(), counts[batch["index"].numpy()])
            assert batch["obs"].equals(loader.obs.iloc[batch["index"].numpy()])


def test_an_epoch_under_workers_resumes(pbmc_types):
    def under_workers(workers, state=None):
        loader = Loader(**SHUFFLED).use_collection(pbmc_types)
        if state:
            loader.load_state_dict(state)
        return loader, DataLoader(loader, batch_size=None, num_workers=workers, multiprocessing_context="fork")

    loader, batches = under_workers(3)
    next(iter(batches))
    epoch = order(batches)
    with pytest.raises(ValueError, match="give the number of batches"):
        loader.state_dict()
    for done in [7, 41]:
        assert order(under_workers(3, loader.state_dict(done))[1]) == epoch[done:]
    with pytest.raises(ValueError, match="began with 3 workers, and cannot resume with 2"):
        order(under_workers(2, loader.state_dict(7))[1])


def test_torch_is_not_imported_and_may_be_imported_later():
    script = """
import sys, numpy
from cytearc_engine.batch import Loader
loader = Loader(batch_size=2).add_dataset(numpy.eye(4))
assert len(list(loader)) == 2 and "torch" not in sys.modules
from torch.utils.data import DataLoader
assert len(list(DataLoader(loader, batch_size=None, num_workers=2, multiprocessing_context="fork"))) == 2
"""
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_preloading_without_a_gpu_is_refused():
    with pytest.raises(RuntimeError, match="torch finds no GPU"):
        Loader(to="torch", preload_to_gpu=True)


def test_a_model_learns_the_cell_types_with_workers(pbmc_types, record_property):
    train, held_out = training.split_loaders(pbmc_types, seed=0)
    model = training.new_model(train)
    assert np.mean(training.hits(model, held_out)) < 0.4
    training.train(model, DataLoader(train, batch_size=None, num_workers=2, multiprocessing_context="fork"))
    record_property("accuracy", accuracy := np.mean(training.hits(model, held_out)))
    assert accuracy > LEARNT


def test_a_model_learns_the_cell_types_on_two_ranks(pbmc_types, tmp_path, record_property):
    loopback = "lo" if sys.platform == "linux" else "lo0"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": loopback}
    ranks = [
        subprocess.Popen([sys.executable, training.__file__, pbmc_types, tmp_path, rank], env=env) for rank in "01"
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01")
    cells = sorted(np.concatenate(order(training.split_loaders(pbmc_types)[0])))
    for own, other in zip(first["seen"], second["seen"], strict=True):
        assert len(own) == len(other) == 9 and sorted(np.concatenate(own + other)) == cells
    assert len({str(epoch) for epoch in first["seen"]}) == len(first["seen"])
    record_property("accuracy", accuracy := np.mean(first["hits"] + second["hits"]))
    assert len(first["hits"] + second["hits"]) == 140 and accuracy > LEARNT
