"""The Python package on count stores: tables, slices, importers, reshaping and exports."""

import pickle
from pathlib import Path

import anndata
import cytearc_engine as engine
import numpy as np
import pandas as pd
import pytest
import zarr
from support import contents, convert, cytearc, random_counts, table


@pytest.fixture(scope="module")
def cells():
    data = random_counts(700, 90)
    random = np.random.default_rng(1)
    data.obs["type"] = pd.Categorical(random.choice(["T", "B", None], 700), ["T", "NK", "B"], ordered=True)
    data.obs["age"] = pd.array([None if at % 9 == 0 else at for at in range(700)], "Int64")
    data.obs["fresh"] = random.random(700) < 0.5
    data.var["gene_symbols"] = ["twin", "twin", *(f"symbol{at}" for at in range(2, 90))]
    data.obsm["X_own"] = random.random((700, 3))
    return data


@pytest.fixture(scope="module")
def source(cells, tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "cells.h5ad"
    cells.write_h5ad(path)
    return path


@pytest.fixture
def store(source, tmp_path):
    return engine.import_counts(source, tmp_path / "cells.zarr", unit_bytes="16k", chunk_bytes=2000)


def same(one, other):
    assert one.shape == other.shape and (one != other).nnz == 0


def test_an_import_is_the_command_s(source, store, tmp_path):
    convert("counts", source, tmp_path / "command.zarr", "--unit-bytes", "16k", "--chunk-bytes", 2000)
    assert contents(store.zarr_loc) == contents(tmp_path / "command.zarr")
    assert engine.info(store)["cells"] == 700 and engine.verify(store)["compared"] == ["RNA"]


@pytest.mark.parametrize(
    "rows", [slice(None), slice(3, 650), slice(None, None, -7), [5, 5, -1, 0], np.arange(700) % 3 > 0, [], 17]
)
@pytest.mark.parametrize("columns", [slice(None), [80, 2, 2], np.arange(90) % 2 == 0])
def test_slices_are_those_of_the_matrix(cells, store, rows, columns):
    found = store.RNA.counts[rows, columns]
    same(found, cells.X[np.atleast_1d(np.arange(700)[rows])][:, columns])
    found.check_format(full_check=True)
    assert found.dtype == store.RNA.counts.dtype and found.has_sorted_indices


def test_slices_by_name_and_type(cells, store):
    counts = store.RNA.counts
    same(counts[["c9", "c2"], ["symbol7", "G3"]], cells.X[[9, 2]][:, [7, 3]])
    whole = counts.read(dtype="f4")
    same(whole, cells.X)
    assert whole.dtype == "f4" and not whole.data.flags.owndata and whole.data.flags.writeable
    for chosen, error, words in [
        ((slice(None), "twin"), KeyError, "several features are named 'twin'"),
        ("nobody", KeyError, "no cell has the id or name 'nobody'"),
        (700, IndexError, "0 to 699"),
        ([0.5], IndexError, "whole numbers"),
        (np.ones(3, bool), IndexError, "700 cells"),
    ]:
        with pytest.raises(error, match=words):
            counts[chosen]


def test_a_type_that_would_change_a_count_is_refused(tmp_path):
    data = random_counts()
    data.X = data.X.astype("f8")
    data.X.data[-1] = 2**24 + 1
    data.write_h5ad(tmp_path / "large.h5ad")
    counts = engine.import_counts(tmp_path / "large.h5ad", tmp_path / "large.zarr").RNA.counts
    same(counts.read(dtype="f8"), data.X)
    with pytest.raises(ValueError, match="float32 cannot hold"):
        counts.read(dtype="f4")


def test_tables_keep_their_types_and_missing_values(cells, store):
    found = store.cells.to_pandas_dataframe(["type", "age", "fresh"]).set_axis(cells.obs_names)
    pd.testing.assert_frame_equal(found, cells.obs)
    assert list(store.cells.fetch("ids", key="fresh")) == list(cells.obs_names[cells.obs["fresh"]])
    assert list(store.RNA.feats.head(2)["names"]) == ["twin", "twin"]


def test_inserted_columns_land_on_their_cells(cells, store):
    fresh, ids = cells.obs["fresh"].to_numpy(), cells.obs_names
    store.cells.insert("number", np.flatnonzero(fresh), key="fresh")
    store.cells.insert("filled", np.flatnonzero(fresh), key="fresh", fill_value=-1)
    store.cells.insert("backwards", pd.Series(np.arange(700), ids)[::-1])
    store.cells.insert("listed", ["=a", None] * 350)
    store.cells.add(cells.obs.add_prefix("own_").iloc[:100:-1])
    found = store.cells.to_pandas_dataframe().set_index("ids")
    assert found["number"].dtype == "Int64" and list(found["number"].fillna(-1)) == list(found["filled"])
    assert list(found["filled"]) == list(np.where(fresh, np.arange(700), -1))
    assert list(found["backwards"]) == list(range(700)) and list(found["listed"].fillna("none")[:2]) == ["=a", "none"]
    for name in cells.obs:
        assert found[f"own_{name}"][:101].isna().all()
        pd.testing.assert_series_equal(
            found[f"own_{name}"][101:], cells.obs[name][101:], check_names=False, check_dtype=name != "fresh"
        )
    with pytest.raises(ValueError, match="overwrite=True"):
        store.cells.insert("number", np.zeros(700))
    with pytest.raises(ValueError, match="has 3 values"):
        store.cells.insert("short", [1, 2, 3])
    with pytest.raises(ValueError, match="'c1' has two values"):
        store.cells.insert("twice", pd.Series([1, 2], ["c1", "c1"]))


def test_anndata_in_memory_is_the_export(cells, store, tmp_path):
    store.export(tmp_path / "out.h5ad", cell_key="fresh")
    exported, found = anndata.read_h5ad(tmp_path / "out.h5ad"), store.to_anndata(cell_key="fresh")
    same(found.X, cells[cells.obs["fresh"]].X)
    same(found.X, exported.X)
    assert found.X.dtype == exported.X.dtype
    pd.testing.assert_frame_equal(found.obs, exported.obs)
    pd.testing.assert_frame_equal(found.var, exported.var)
    np.testing.assert_array_equal(found.obsm["X_own"], exported.obsm["X_own"])
    part = store.to_anndata(feature_names=["symbol9", "G4"])
    same(part.X, cells[part.obs_names, ["G9", "G4"]].X)
    assert list(part.var_names) == ["G9", "G4"]


def test_quality_measures_are_the_command_s(store):
    found, genes = store.qc.metrics()
    pd.testing.assert_frame_equal(found, table("qc", store.zarr_loc).set_index("id"), check_dtype=False)
    assert genes["nCounts"].sum() == found["nCounts"].sum()


def test_reshaping(cells, store, tmp_path):
    chosen = (cells.obs["type"] == "B").to_numpy() & (np.arange(700) < 500)
    part = store.subset(tmp_path / "part.zarr", cells=slice(500), where="type=B", features=["G5", "G3"])
    same(part.RNA.counts[:], cells.X[chosen][:, [3, 5]])
    both = engine.merge([store, part.zarr_loc], tmp_path / "both.zarr", names=["all", "part"], join="inner")
    assert both.RNA.counts.shape == (700 + chosen.sum(), 2) and both.cells["source"].iloc[-1] == "part"
    engine.repack(both, tmp_path / "small.zarr", profile="cloud")
    same(engine.DataStore(tmp_path / "small.zarr").RNA.counts[:], both.RNA.counts[:])
    assert "zstd" in cytearc("info", tmp_path / "small.zarr").stdout
    store.RNA.feats.insert("module", np.arange(90) % 4)
    store.add_grouped_assay("module", assay_label="modules")
    assert store.modules.counts.shape == (700, 4)


def test_cytearc_s_readers_and_writers(cells, source, tmp_path):
    reader = engine.H5adReader(source, feature_name_key="_index")
    engine.H5adToZarr(reader, zarr_loc=tmp_path / "a.zarr", assay_name="ATAC").dump()
    store = engine.DataStore(tmp_path / "a.zarr")
    assert store.ATAC.assayType == "ATAC" and list(store.ATAC.feats.fetch_all("names")) == list(cells.var_names)
    engine.SubsetZarr(tmp_path / "b.zarr", [store.ATAC], cell_key="fresh").dump()
    part = engine.DataStore(tmp_path / "b.zarr")
    both = engine.DataStoreMerge([store, part], tmp_path / "c.zarr", ["a", "b"]).dump()
    assert both.cells.fetch_all("ids")[0] == "a__c0"
    engine.to_mtx(part.ATAC, tmp_path / "folder")
    back = engine.CrToZarr(engine.CrDirReader(tmp_path / "folder"), tmp_path / "d.zarr").dump()
    same(back.ATAC.counts[:], cells[cells.obs["fresh"]].X)
    engine.to_h5ad(back.ATAC, tmp_path / "back.h5ad")
    same(anndata.read_h5ad(tmp_path / "back.h5ad").X, back.ATAC.counts[:])
    cells.to_df().to_csv(tmp_path / "counts.csv")
    same(
        engine.CSVtoZarr(engine.CSVReader(tmp_path / "counts.csv"), tmp_path / "e.zarr", "RNA").dump().RNA.counts[:],
        cells.X,
    )


def test_errors_are_python_s_own(source, store, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.zarr"):
        engine.DataStore(tmp_path / "absent.zarr")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        engine.import_counts(source, store.zarr_loc)
    with pytest.raises(MemoryError, match="mem_budget"):
        engine.DataStore(store.zarr_loc, mem_budget="1M").pipeline.run(label="small")
    with pytest.raises(ValueError, match="lots"):
        engine.DataStore(store.zarr_loc, mem_budget="lots")
    with pytest.raises(TypeError, match="n_threads"):
        engine.DataStore(store.zarr_loc, n_threads=2)
    before = contents(store.zarr_loc)
    with pytest.raises(PermissionError, match="read-only"):
        engine.DataStore(store.zarr_loc, zarr_mode="r").pipeline.run(label="refused")
    assert contents(store.zarr_loc) == before
    shard = next(path for path in (tmp_path / "cells.zarr/RNA/counts/c").rglob("*") if path.is_file())
    shard.write_bytes(b"\xff" + shard.read_bytes()[1:])
    with pytest.raises(OSError, match="RNA/counts/c/.* is damaged"):
        store.RNA.counts[:]


def test_a_store_outlives_its_process_and_working_folder(cells, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    near = engine.DataStore("cells.zarr")
    monkeypatch.chdir("/")
    same(pickle.loads(pickle.dumps(near)).RNA.counts[:9], cells.X[:9])


def test_an_object_imports_as_its_file_does(cells, store, tmp_path):
    other = cells.copy()
    other.raw = cells
    other = other[:, :50].copy()
    other.obs = cells.obs
    other.layers["counts"], other.X = other.X.toarray(), other.X.log1p()
    found = engine.import_counts(other, tmp_path / "raw.zarr", matrix="raw")
    same(found.RNA.counts[:], cells.X)
    pd.testing.assert_frame_equal(found.cells.to_pandas_dataframe(), store.cells.to_pandas_dataframe())
    pd.testing.assert_frame_equal(found.RNA.feats.to_pandas_dataframe(), store.RNA.feats.to_pandas_dataframe())
    same(engine.import_counts(other, tmp_path / "layer.zarr", matrix="layers/counts").RNA.counts[:], cells.X[:, :50])
    with pytest.raises(ValueError, match="no matrix 'counts': choose from X, layers/counts"):
        engine.import_counts(other, tmp_path / "none.zarr", matrix="counts")
    bare = engine.SparseToZarr(
        cells.X, tmp_path / "bare.zarr", cells.obs_names, range(90), feature_names=cells.var_names
    )
    same(bare.dump().RNA.counts[:, "G7"], cells.X[:, 7])


def test_a_store_that_was_replaced_must_be_opened_again(cells, store, tmp_path):
    other = cells.copy()
    other.X.data[0] += 1
    engine.import_counts(other, store.zarr_loc, overwrite=True)
    for call in [lambda: store.RNA.counts[:], store.to_anndata, lambda: store.subset(tmp_path / "part", cells=[0])]:
        with pytest.raises(OSError, match="changed since it was opened"):
            call()


def test_a_new_column_shows_in_a_store_whose_metadata_was_consolidated(store):
    zarr.consolidate_metadata(store.zarr_loc)
    store.cells.insert("late", np.arange(700))
    assert list(zarr.open_group(store.zarr_loc, mode="r")["cellData/late"][:]) == list(range(700))


def test_a_url_that_went_through_a_path_is_not_taken_for_a_folder(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="a URL starts with http://") as raised:
        engine.import_counts(source, Path("http://user:hidden@127.0.0.1:9") / "cells.zarr")
    assert "hidden" not in str(raised.value) and not list(tmp_path.iterdir())


def test_credentials_are_never_pickled(store):
    own = engine.DataStore(store.zarr_loc, storage_options={"secret_access_key": "hidden"})
    for holder in [own, own.cells, own.RNA.counts, engine.batch.Loader().use_collection(own)]:
        with pytest.raises(TypeError, match="credentials"):
            pickle.dumps(holder)
    assert pickle.dumps(engine.DataStore(store.zarr_loc, storage_options={"anonymous": True}))
    assert "hidden" not in cytearc("info", store.zarr_loc, "--storage-option", "secret", "hidden", code=2).stderr
