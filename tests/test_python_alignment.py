"""pandas objects are matched by their ids wherever they are taken, in whatever order they come."""

import cytearc_engine as engine
import numpy as np
import pandas as pd
import pytest
from cytearc_engine import batch, popgen
from support import random_counts


@pytest.fixture(scope="module")
def cells():
    data = random_counts(300, 40)
    data.obs["number"] = np.arange(300)
    data.obs["type"] = pd.Categorical(np.repeat(["a", "b", "c"], 100))
    return data


@pytest.fixture
def store(cells, tmp_path):
    return engine.import_counts(cells, tmp_path / "cells.zarr")


def test_masks(cells, store, tmp_path):
    for mask in [(cells.obs["number"] < 5)[::-1], (cells.obs["number"] < 5)[:50]]:
        assert (store.RNA.counts[mask] != cells.X[:5]).nnz == 0
    assert list(store.subset(tmp_path / "part.zarr", cells=mask[::-1]).cells["number"]) == list(range(5))
    for at, source in enumerate([store, store.zarr_loc]):
        composite = engine.create_composite({"one": source}, at=tmp_path / f"{at}.zarr", rows={"one": mask[::-1]})
        assert list(composite.cells["number"]) == list(range(5))
    with pytest.raises(KeyError, match="lacks the cell 'c0'"):
        store.RNA.counts[mask.add_prefix("other")]


def test_columns_and_coordinates(cells, store):
    backwards = cells.obs["number"][::-1]
    store.cells.insert("categorical", backwards.set_axis(pd.CategoricalIndex(backwards.index)))
    store.cells.insert("grouped", cells.obs[::-1].groupby("type")["number"].apply(lambda own: own))
    assert list(store.cells["categorical"]) == list(store.cells["grouped"]) == list(range(300))
    with pytest.raises(ValueError, match="neither names nor in order"):
        store.cells.insert("sorted", store.cells.to_pandas_dataframe().sort_values("RNA_nCounts")["number"])
    kept, frame = store.snapshot_cell_selection(cells=slice(9)), pd.DataFrame({"x": backwards, "y": 0})
    stored = store.reduction.import_coordinates(frame, cell_selection=kept)
    assert list(store.artifacts.load(stored)["values"][:, 0]) == list(np.flatnonzero(store.artifacts.cell_mask(kept)))


def test_labels_in_the_order_from_before_the_shuffle(cells, tmp_path):
    collection = batch.DatasetCollection(tmp_path / "shuffled.zarr").add_adatas([cells])

    def drawn(loader, column):
        return pd.concat([own["obs"][column] for own in loader])

    sampler = batch.samplers.WeightedClassSampler(4, 8, 32, classes=cells.obs["type"], class_weights={"b": 1})
    assert set(drawn(batch.Loader(batch_sampler=sampler).use_collection(collection), "type")) == {"b"}
    masked = batch.Loader(mask=cells.obs["number"] < 5)
    assert sorted(drawn(masked.use_collection(collection), "number")) == list(range(5))
    held_out = batch.Loader(batch_size=30).use_collection(collection).split(0.1, stratify=cells.obs["type"])[1]
    assert list(drawn(held_out, "type").value_counts()) == [10, 10, 10]
    with pytest.raises(ValueError, match="ids are not loaded"):
        len(batch.Loader(mask=cells.obs["number"] < 5).use_collection(collection, obs_columns=[]))


def test_chosen_genes(cells, tmp_path):
    (tmp_path / "genes.txt").write_bytes(b"\xef\xbb\xbfG9\r\nG4\r\n")
    flags = pd.Series(cells.var_names.isin(["G4", "G9"]), cells.var_names)
    for at, chosen in enumerate([tmp_path / "genes.txt", str(tmp_path / "genes.txt"), flags, cells.var[flags]]):
        collection = batch.DatasetCollection(tmp_path / f"{at}.zarr").add_adatas([cells], var_subset=chosen)
        assert list(collection.var.index) == ["G4", "G9"]


def test_counts_are_not_mixed_with_normalised_values_unless_asked(cells, tmp_path):
    other = cells.copy()
    other.layers["counts"], other.X = other.X, other.X.log1p()
    collection = batch.DatasetCollection(tmp_path / "cells.zarr").add_adatas([other], matrix="layers/counts")
    with pytest.raises(ValueError, match="not whole, and those of .*cells.zarr.* are"):
        collection.add_adatas([other])
    assert collection.shape[0] == 300 and collection.add_adatas([other], dtype="float32").shape[0] == 600


def test_populations(simulated):
    matrix = popgen.HaplotypeMatrix.from_zarr(simulated.vcz, pop_assignment=simulated.pops)
    labels = pd.Series(np.resize(list("ABC"), len(matrix.samples)), matrix.samples)
    assert (
        popgen.HaplotypeMatrix.from_zarr(simulated.vcz, pop_assignment=labels[::-1]).sample_sets == matrix.sample_sets
    )
    for given, words in [
        (pd.concat([labels, labels[:1].replace("A", "B")]), "in two populations"),
        (labels.reset_index(drop=True)[::-1], "neither names nor in order"),
        ({"A": matrix.samples}, "several labels"),
    ]:
        with pytest.raises(ValueError, match=words):
            matrix.load_pop_file(given)
