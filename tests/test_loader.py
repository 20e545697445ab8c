"""The training loader, on our collections, annbatch's, count stores and matrices in memory."""

import copy
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import annbatch
import anndata as ad
import numpy as np
import pandas as pd
import pytest
import zarr
from cytearc_engine import DataStore
from cytearc_engine.batch import DatasetCollection, Loader, samplers
from scipy import sparse, stats
from support import convert, random_counts

CELLS, GENES = 1003, 300
SHUFFLED = {"chunk_size": 16, "preload_nchunks": 8, "shuffle": True, "return_index": True}


@pytest.fixture(scope="module")
def cells():
    """Sorted by type, with an empty cell, and each cell's own number among its labels."""
    adata = random_counts(CELLS, GENES, 0.2)
    adata.X.data[: adata.X.indptr[1]] = 0
    adata.X.eliminate_zeros()
    adata.obs["type"] = pd.Categorical(np.repeat(list("ABCDE"), [500, 250, 150, 83, 20]))
    adata.obs["number"] = np.arange(CELLS)
    return adata


@pytest.fixture(scope="module")
def sources(cells, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    cells.write_h5ad(folder / "cells.h5ad")
    ad.AnnData(cells.X.toarray(), cells.obs, cells.var).write_h5ad(folder / "dense.h5ad")
    DatasetCollection(folder / "ours").add_adatas([folder / "cells.h5ad"], n_obs_per_dataset=400)
    for name, file in [("theirs", "cells.h5ad"), ("dense", "dense.h5ad")]:
        theirs = annbatch.DatasetCollection(folder / name)
        theirs.add_adatas([folder / file], dataset_size=600, shuffle_chunk_size=10, rng=np.random.default_rng(0))
    convert("counts", folder / "cells.h5ad", folder / "store")
    # The second part has its genes in another order.
    for name, part in [("a", cells[:400]), ("b", cells[400:, ::-1])]:
        part.copy().write_h5ad(folder / f"{name}.h5ad")
        convert("counts", folder / f"{name}.h5ad", folder / name)
    convert("composite", folder / "a", folder / "b", folder / "composite")
    convert("mount", folder / "store", folder / "mount")
    return folder


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def order(batches):
    return [batch["index"].tolist() for batch in batches]


def numbers(batches, cells):
    """Each row's cell, after a check that it has that cell's counts and label."""
    seen, counts = [], cells.X.toarray()
    for batch in batches:
        own = batch["obs"]["number"].to_numpy(int)
        np.testing.assert_array_equal(
            dense(batch["X"]), counts[own][:, cells.var_names.get_indexer(batch["var"].index)]
        )
        assert batch["obs"]["type"].tolist() == cells.obs["type"].iloc[own].tolist()
        seen += own.tolist()
    return seen


def memory(cells, **options):
    return Loader(**options).add_adata(cells)


@pytest.mark.parametrize("name", ["ours", "theirs", "dense", "store", "composite", "mount"])
@pytest.mark.parametrize("size, as_dense", [(7, None), (128, True), (5000, False)])
def test_every_cell_comes_once_with_its_counts_and_labels(cells, sources, name, size, as_dense):
    loader = Loader(batch_size=size, dense=as_dense, **SHUFFLED).use_collection(sources / name)
    batches = list(loader)
    assert sorted(numbers(batches, cells)) == list(range(CELLS))
    assert [len(batch["obs"]) for batch in batches] == [size] * (CELLS // size) + [CELLS % size]
    assert len(loader) == len(batches) and (loader.n_obs, loader.n_var) == cells.shape
    first = batches[0]
    assert type(first["X"]) is (
        np.ndarray if (name == "dense" if as_dense is None else as_dense) else sparse.csr_matrix
    )
    assert first["X"].dtype == np.float32 and first["obs"].equals(loader.obs.iloc[first["index"]])


@pytest.mark.parametrize("name", ["ours", "theirs", "dense"])
def test_unshuffled_batches_are_annbatchs(sources, name):
    options = {"batch_size": 64, "chunk_size": 32, "preload_nchunks": 4, "return_index": True, "preload_to_gpu": False}
    theirs = annbatch.Loader(**options).use_collection(annbatch.DatasetCollection(sources / name, mode="r"))
    ours = Loader(**options).use_collection(zarr.open_group(sources / name, mode="r"))
    for own, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(dense(own["X"]), dense(other["X"]))
        np.testing.assert_array_equal(own["index"], other["index"])
        assert own["obs"].astype(str).to_dict() == other["obs"].astype(str).to_dict()
        assert own["var"].index.tolist() == other["var"].index.tolist()
        assert type(own["X"]) is type(other["X"])


def test_the_quickstart_builds_loads_and_extends(cells, tmp_path):
    """Two files that share some columns and genes, one with its counts in `raw`."""
    first, second = cells[:600, :200].copy(), cells[600:, 100:].copy()
    first.raw, first.obs["only_here"] = first.copy(), 1
    first.X = first.X.log1p()
    paths = [str(tmp_path / name) for name in ["first.h5ad", "second.h5ad"]]
    first.write_h5ad(paths[0])
    second.write_h5ad(paths[1])

    def counts_and_shared_labels(path):
        lazy = ad.experimental.read_lazy(path)
        holder = lazy if lazy.raw is None else lazy.raw
        return ad.AnnData(X=holder.X, obs=lazy.obs.to_memory()[["type", "number"]], var=holder.var.to_memory())

    def labelled(group):
        obs = ad.experimental.read_lazy(group).obs[["type", "number"]].to_memory()
        return ad.AnnData(X=ad.io.sparse_dataset(group["X"]), obs=obs)

    expected = cells.X.toarray()
    expected[:600, 200:] = expected[600:, :100] = 0
    collection = DatasetCollection(zarr.open(tmp_path / "collection", mode="w"))
    options = {"shuffle": True, "n_obs_per_dataset": 2_097_152, "var_subset": None}
    for added, extra, total in [(paths, options, [*range(CELLS)]), (paths[:1], {}, [*range(CELLS), *range(600)])]:
        collection.add_adatas(adata_paths=added, load_adata=counts_and_shared_labels, **extra)
        loader = Loader(batch_size=4096, chunk_size=256, preload_nchunks=32, preload_to_gpu=False, to_torch=False)
        loader.use_collection(collection, load_adata=labelled)
        (batch,) = loader
        own, genes = batch["obs"]["number"], cells.var_names.get_indexer(collection.var.index)
        assert sorted(own) == sorted(total) and batch["index"] is None
        np.testing.assert_array_equal(batch["X"].toarray(), expected[own][:, genes])


def test_single_cells_from_matrices_in_memory_and_in_zarr(cells, tmp_path):
    cells[300:700].copy().write_zarr(tmp_path / "middle.zarr")
    middle = ad.io.sparse_dataset(zarr.open_group(tmp_path / "middle.zarr", mode="r")["X"])
    matrices = [cells.X[:300].astype("i8"), middle, cells.X[700:700], cells.X[700:].tocsc()]
    tables = [cells.obs.iloc[start:end].copy() for start, end in [(0, 300), (300, 700), (700, 700), (700, CELLS)]]
    for table in tables:
        table["type"] = table["type"].cat.remove_unused_categories()
    loader = Loader(shuffle=True, chunk_size=3, preload_nchunks=5).add_datasets(matrices, tables, [cells.var] * 4)
    assert sorted(numbers(loader, cells)) == list(range(CELLS)) and len(loader) == CELLS
    assert loader.obs["type"].cat.categories.tolist() == list("ABCDE")


def test_repeated_entries_add_up_and_types_hold_their_values():
    matrix = sparse.csr_matrix((np.array([200, 7, 200, 16_777_217], "u4"), [2, 0, 2, 1], [0, 3, 4]), (2, 3))
    (batch,) = Loader(batch_size=2, dense=True, dtype="float64").add_dataset(matrix)
    assert batch["X"].tolist() == [[7, 0, 400], [0, 16_777_217, 0]] and batch["obs"] is None
    with pytest.raises(ValueError, match="row 1 holds 16777217, which float32 cannot: ask for batches of uint32"):
        list(Loader(batch_size=2).add_dataset(matrix))
    (batch,) = Loader(batch_size=2).add_dataset(np.array([[0.1, 2], [3, 4]]).T)
    assert batch["X"].tolist() == [[0.1, 3], [2, 4]]


def test_a_seed_fixes_each_epoch_whatever_the_threads_and_the_layout(cells, sources):
    def epochs(source, **options):
        loader = Loader(batch_size=50, **SHUFFLED, **options).use_collection(sources / source, obs_columns=[])
        return [order(loader), order(loader)]

    usual = epochs("ours", seed=1, nthreads=1)
    assert usual == epochs("ours", rng=1, nthreads=5) == epochs("theirs", seed=1, mem_budget="16M")
    assert usual == epochs("store", seed=1) and usual[0] != usual[1] and usual != epochs("ours", seed=2)
    assert epochs("ours", rng=np.random.default_rng(3)) == epochs("ours", rng=np.random.default_rng(3))
    assert epochs("ours") != epochs("ours")


def test_batches_that_are_kept_do_not_change_and_can_be_written(cells, sources):
    loader = Loader(batch_size=100, **SHUFFLED).use_collection(sources / "ours")
    kept = [next(iter(loader)) for _ in range(3)]
    for batch in loader:
        batch["X"].data[:] = -1
    del loader
    assert len(numbers(kept, cells)) == 300 and not kept[0]["X"].data.flags.owndata


def label_spread(loader, cells):
    """The chi-square of the full batches' labels, over what true random draws give on average."""
    shares = cells.obs["type"].value_counts(sort=False) / CELLS
    counts = [batch["obs"]["type"].value_counts()[shares.index] for _ in range(10) for batch in loader]
    return np.mean([stats.chisquare(own, shares * own.sum()).statistic for own in counts]) / (len(shares) - 1)


def test_sorted_input_comes_as_mixed_as_a_random_draw(cells, sources):
    options = {"batch_size": 100, "drop_last": True, "seed": 0, "shuffle": True}
    collection = Loader(chunk_size=50, preload_nchunks=4, **options).use_collection(sources / "ours")
    assert 0.6 < label_spread(collection, cells) < 1.3 and collection.mixing("type").ratio > 0.95
    store = Loader(chunk_size=8, preload_nchunks=50, **options).use_collection(DataStore(sources / "store"))
    assert label_spread(store, cells) < 1.3 and store.mixing("type").ratio > 0.95


def test_poor_mixing_is_measured_and_reported(cells, sources, capsys):
    loader = Loader(batch_size=100, chunk_size=100, preload_nchunks=1, shuffle=True, seed=0)
    loader.use_collection(sources / "store", obs_columns=["type"])
    assert f"batches are {loader.mixing().ratio:.0%} as mixed as a random draw" in capsys.readouterr().err
    found = loader.mixing("type")
    entropies, sizes = zip(
        *((stats.entropy(b["obs"]["type"].value_counts()), len(b["obs"])) for b in loader), strict=True
    )
    assert found.classes == pytest.approx(np.exp(np.average(entropies, weights=sizes)))
    assert found.random_classes == pytest.approx(np.exp(stats.entropy(cells.obs["type"].value_counts())), rel=0.1)
    assert found.ratio < 0.5 and loader.mixing().ratio < 0.2


def test_masks_choose_cells(cells):
    flags = (cells.obs["type"] == "D").to_numpy()
    for mask, rows in [(slice(900, None), range(900, CELLS)), (flags, range(900, 983)), ([9, 3, 9], [9, 3, 9])]:
        assert numbers(memory(cells, batch_size=10, mask=mask), cells) == list(rows)
        assert sorted(numbers(memory(cells, batch_size=10, mask=mask, **SHUFFLED), cells)) == sorted(rows)
    loader = memory(cells, batch_sampler=samplers.SequentialSampler(4, 4, 8, mask=slice(0, 8)))
    assert len(loader) == 1
    loader.batch_sampler.mask = slice(8, 24)
    assert numbers(loader, cells) == list(range(8, 24))


def test_a_split_is_disjoint_complete_and_stratified(cells, sources):
    loader = Loader(batch_size=64, **SHUFFLED).use_collection(sources / "ours")
    train, test = (numbers(part, cells) for part in loader.split(0.2, stratify="type"))
    assert sorted(train + test) == list(range(CELLS)) == sorted(numbers(loader, cells))
    held_out = cells.obs["type"].iloc[test].value_counts(sort=False)
    assert (abs(held_out - 0.2 * cells.obs["type"].value_counts(sort=False)) < 1).all()
    assert test == numbers(loader.split(0.2, stratify="type")[1], cells)
    assert test != numbers(loader.split(0.2, stratify="type", seed=1)[1], cells)
    with pytest.raises(ValueError, match="leaves one side empty"):
        loader.split(1.5)


@pytest.mark.parametrize("name", ["ours", "store"])
def test_classes_are_drawn_by_their_weights(cells, sources, name):
    weights = {"A": 1, "D": 1, "E": 2}
    sampler = samplers.WeightedClassSampler(10, 20, 50, classes="type", class_weights=weights, num_samples=2000)
    batches = list(Loader(batch_sampler=sampler).use_collection(sources / name))
    drawn = cells.obs["type"].iloc[numbers(batches, cells)].value_counts(sort=False)
    assert drawn.tolist() == [500, 0, 0, 500, 1000] and all(batch["obs"]["type"].nunique() > 1 for batch in batches)

    loader = Loader().use_collection(sources / name)
    sampler = samplers.ClassSampler(4, 10, 8, classes=loader.obs["type"].values, num_samples=4000, rng=0)
    labels = [batch["obs"]["type"] for batch in Loader(batch_sampler=sampler).use_collection(sources / name)]
    assert all(own.nunique() == 1 for own in labels)
    assert stats.chisquare(pd.Series([own.iloc[0] for own in labels]).value_counts(), [100] * 5).pvalue > 0.001


@pytest.mark.parametrize("size, ranks", [(1, 3), (32, 2), (501, 2), (100, 7)])
def test_ranks_share_every_cell_in_equal_numbers_of_batches(cells, size, ranks):
    """Each has a seed of its own, and the first is an epoch ahead."""
    loaders = [memory(cells, batch_size=size, dist_info=(rank, ranks), seed=rank, **SHUFFLED) for rank in range(ranks)]
    next(iter(loaders[0]))
    shares = [order(loader) for loader in loaders]
    assert sorted(row for share in shares for batch in share for row in batch) == list(range(CELLS))
    assert len({*map(len, shares), *map(len, loaders)}) == 1
    loaders[0].set_epoch(5)
    assert set(np.concatenate(order(loaders[0]))) != set(np.concatenate(shares[0]))


def test_an_epoch_resumes_where_it_stopped(cells):
    loader = memory(cells, batch_size=30, **SHUFFLED)
    list(loader)
    batches = iter(loader)
    for _ in range(11):
        next(batches)
    state, later = loader.state_dict(), memory(cells, batch_size=30, **SHUFFLED)
    later.load_state_dict(state)
    later.set_epoch(1)
    assert (state["epoch"], state["done"]) == (1, 11) and later.state_dict() == state
    assert order(later) == order(batches) and later.state_dict()["epoch"] == 2 and order(later) == order(loader)
    with pytest.raises(ValueError, match="saved with batch_size = 30, and this loader has 31"):
        memory(cells, batch_size=31, **SHUFFLED).load_state_dict(state)


def test_copies_go_on_alike_and_notice_a_changed_collection(sources, tmp_path):
    shutil.copytree(sources / "ours", tmp_path / "own")
    loader = Loader(batch_size=100, **SHUFFLED).use_collection(tmp_path / "own")
    list(loader)
    saved = pickle.dumps(loader)
    assert order(copy.deepcopy(loader)) == order(pickle.loads(saved)) == order(loader)
    DatasetCollection(tmp_path / "own").add_adatas([sources / "a.h5ad"])
    for stale in [loader, pickle.loads(saved)]:
        with pytest.raises(OSError, match="changed"):
            list(stale)


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_child_that_is_forked_in_mid_epoch_loads_on_its_own(cells, sources, request, is_remote):
    source, options = sources / "ours", None
    if is_remote:
        s3 = request.getfixturevalue("s3")
        source, options = s3.upload(source, "loader/ours"), s3.options
    loader = Loader(batch_size=10, storage_options=options, **SHUFFLED).use_collection(source)
    held = [iter(loader)]
    first = next(held[0])

    def work():
        held.clear()
        assert sorted(numbers(loader, cells)) == list(range(CELLS))

    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0 and sorted(numbers([first, *held[0]], cells)) == list(range(CELLS))


@pytest.mark.parametrize("array", ["data", "indices"])
def test_damage_is_an_error_and_no_batch_is_wrong(cells, sources, tmp_path, array):
    shutil.copytree(sources / "ours", tmp_path / "own")
    shard = tmp_path / "own/dataset_1/X" / array / "c/0"
    stored = bytearray(shard.read_bytes())
    stored[len(stored) // 2] ^= 1
    shard.write_bytes(stored)
    with pytest.raises(OSError, match=f"dataset_1/X/{array}/c/0.* is damaged: its crc32c"):
        numbers(Loader(batch_size=10, **SHUFFLED).use_collection(tmp_path / "own"), cells)


def test_a_broken_matrix_is_refused(cells):
    outside, unordered = cells.X.copy(), cells.X.copy()
    outside.indices[-1], unordered.indptr[5] = GENES, 0
    with pytest.raises(OSError, match="row 1002 has an entry outside its 300 features"):
        list(Loader(batch_size=500).add_dataset(outside))
    with pytest.raises(OSError, match="do not make a matrix"):
        Loader().add_dataset(unordered)


def test_mistakes_are_named(cells, sources):
    weighted = lambda **options: samplers.WeightedClassSampler(1, 1, 1, **options)  # noqa: E731
    unlabelled = cells.obs["type"].where(cells.obs["number"] != 7)
    mistakes = {
        "batch_size is 0": lambda: Loader(batch_size=0),
        "a batch_sampler sets": lambda: Loader(batch_sampler=weighted(classes="type"), shuffle=True),
        "import it from there": lambda: Loader(batch_sampler=annbatch.samplers.RandomSampler(1, 1, 1)),
        "to is 'numpy'": lambda: Loader(to="numpy"),
        "no rank 2 among 2": lambda: Loader(dist_info=(2, 2)),
        "call use_collection first": lambda: len(Loader()),
        "takes one": lambda: Loader().use_collection(sources / "ours").use_collection(sources / "theirs"),
        "'kind'": lambda: Loader().use_collection(sources / "ours", obs_columns=["kind"]),
        "absent": lambda: Loader().use_collection(sources / "absent"),
        "reaches past": lambda: len(memory(cells, mask=slice(0, 2000))),
        "a mask is a slice": lambda: len(memory(cells, mask=[True, False])),
        "one for each of 4 ranks": lambda: len(memory(cells, mask=[1, 2], dist_info=(0, 4))),
        "cell 7 is in no class": lambda: len(memory(cells, batch_sampler=weighted(classes=unlabelled))),
        "2 labels for 1003 cells": lambda: len(memory(cells, batch_sampler=weighted(classes=[0, 1]))),
        "names 'F'": lambda: len(memory(cells, batch_sampler=weighted(classes="type", class_weights={"F": 1}))),
        "it has 5 features": lambda: memory(cells).add_adata(cells[:, :5].copy()),
        "differ in their features": lambda: memory(cells).add_adata(cells[:, ::-1].copy()),
        "obs has 3 rows": lambda: Loader().add_dataset(cells.X, cells.obs.head(3)),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((ValueError, TypeError, RuntimeError, FileNotFoundError), match=message):
            mistake()


def loader_threads():
    names = []
    for task in Path("/proc/self/task").iterdir():
        try:
            names.append((task / "comm").read_text().strip())
        except OSError:
            continue
    return names.count("cytearc-loader")


def threads_end():
    deadline = time.monotonic() + 30
    while loader_threads() and time.monotonic() < deadline:
        time.sleep(0.01)
    return loader_threads() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")
@pytest.mark.parametrize("as_dense", [False, True])
def test_ctrl_c_and_an_abandoned_iterator_stop_the_threads(sources, request, as_dense):
    # A job in the background starts with the signal ignored.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    endless = samplers.RandomSampler(16, 64, 1024, num_samples=10**12)
    loader = Loader(batch_sampler=endless, dense=as_dense, nthreads=3).use_collection(sources / "ours")
    for _ in loader:
        assert loader_threads() > 0
        break
    assert threads_end()
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        sum(1 for _ in loader)
    assert threads_end() and caught.tb


PEAK = """
import resource, sys
import numpy as np
from cytearc_engine.batch import Loader, samplers
sampler = samplers.RandomSampler(64, 512, 4096, num_samples=250_000)
loader = Loader(batch_sampler=sampler, dense=True, mem_budget=sys.argv[2], nthreads=4)
loader.use_collection(sys.argv[1], obs_columns=[])
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
before = peak()
print(sum(batch["X"].shape[0] for batch in loader), peak() - before, "torch" in sys.modules)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_the_budget_is_kept_or_the_epoch_is_refused(sources):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", PEAK, sources / "ours", "80M"]
    cells, mebibytes, has_torch = subprocess.check_output(command, text=True, env=env).split()
    assert (cells, has_torch) == ("250000", "False") and 15 < float(mebibytes) < 80
    loader = Loader(batch_sampler=samplers.RandomSampler(64, 512, 4096, num_samples=250_000), mem_budget="30M")
    with pytest.raises(MemoryError, match=r"windows of 32768 cells .* needs .* 30.0 MiB.* lower preload_nchunks"):
        iter(loader.use_collection(sources / "ours"))
