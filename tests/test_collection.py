"""`cytearc-convert collection`, against anndata and annbatch."""

import json
import shutil
import subprocess
import time

import annbatch
import anndata
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse, stats
from shuffled import assert_holds, datasets, dense, labelled, saved, whole
from support import command, contents, convert, cytearc, peak_mebibytes, refusal


def collect(*arguments, **options):
    return convert("collection", *arguments, **options)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "cells.zarr"


@pytest.fixture
def pair(tmp_path):
    """Two inputs whose genes overlap and are in different orders."""
    one, other = labelled("a"), labelled("b", 75, 110, seed=1, types=("T", "DC"))
    other = other[:, np.random.default_rng(0).permutation(np.arange(20, 110))].copy()
    return one, other, saved(tmp_path, "a", one), saved(tmp_path, "b", other)


def test_every_cell_keeps_its_counts_and_labels(pair, out):
    one, other, *paths = pair
    collect(*paths, out, "--n-obs-per-dataset", 64, "--n-obs-per-chunk", 3, "--shard-size", 20)
    parts, found = datasets(out), whole(out)
    assert [part.n_obs for part in parts] == [64, 64, 64, 3]
    assert list(found.var_names) == list(dict.fromkeys([*one.var_names, *other.var_names]))
    assert_holds(found, one, other)
    assert found.obs.src_path.tolist() == [str(paths[name[0] == "b"]) for name in found.obs_names]
    for part in parts:
        assert list(part.obs.type.cat.categories) == ["B", "T", "NK", "DC"]
        assert part.X.has_canonical_format and part.X.dtype == np.uint16
    described = json.loads(cytearc("info", out, "--json").stdout)
    assert (described["kind"], described["cells"], described["features"]) == ("collection", 195, 110)
    assert "cells in each dataset: 64, 64, 64, 3" in cytearc("info", out).stdout
    assert "no damage" in cytearc("verify", out).stdout


def test_sorted_input_gives_batches_as_mixed_as_a_random_draw(tmp_path, out):
    cells, batch, types = 20_000, 100, tuple("abcdefghij")
    collect(saved(tmp_path, "sorted", labelled("c", cells, 5, types=types)), out, "--n-obs-per-dataset", "3k")
    obs = whole(out).obs
    counted = pd.crosstab(np.arange(cells) // batch, obs.type.to_numpy())
    assert 0.001 < stats.chi2_contingency(counted).pvalue < 0.999
    # Neighbours in the input are as far apart as any two cells.
    position = np.argsort(obs.index.str[1:].astype(int))
    assert stats.kstest(np.abs(np.diff(position)) / cells, lambda gap: 1 - (1 - gap) ** 2).pvalue > 0.001


def test_only_the_seed_decides_the_bytes(tmp_path):
    random, cells, each = np.random.default_rng(0), 12_000, 1000
    indices = (np.arange(each) * 20 + random.integers(20, size=(cells, each))).ravel()
    matrix = sparse.csr_matrix(
        (random.geometric(0.01, cells * each).astype("f4"), indices, np.arange(cells + 1) * each)
    )
    source = saved(tmp_path, "large", anndata.AnnData(matrix))
    ample, tight, other = (tmp_path / name for name in ["ample", "tight", "other"])
    collect(source, ample, "--threads", 3, "--n-obs-per-dataset", "5k")
    arguments = ["collection", source, tight, "--threads", 1, "--mem-budget", "48M", "--n-obs-per-dataset", "5k"]
    assert peak_mebibytes("cytearc-convert", *arguments, "--io", "plain") < 48 + 20
    assert contents(ample) == contents(tight)
    found = whole(tight)
    assert (matrix[found.obs_names.astype(int)] != found.X).nnz == 0
    collect(source, other, "--seed", 1, "--var-subset", names(tmp_path, ["0"]))
    assert (whole(other).obs_names == found.obs_names).mean() < 0.01
    assert "raise --mem-budget" in refusal(collect, source, tmp_path / "no", "--mem-budget", "20M")
    assert not (tmp_path / "no").exists()


def names(folder, listed):
    (folder / "names.txt").write_text("\r\n".join(listed), encoding="utf-8-sig")
    return folder / "names.txt"


def test_every_kind_of_input(tmp_path, out):
    inputs = {name: labelled(name, 30, seed=seed) for seed, name in enumerate(["csc", "dense", "zarr", "store", "old"])}
    inputs["csc"].X, inputs["dense"].X = inputs["csc"].X.tocsc(), inputs["dense"].X.toarray()
    paths = {name: saved(tmp_path, name, adata) for name, adata in inputs.items()}
    inputs["zarr"].write_zarr(tmp_path / "adata.zarr")
    convert("counts", paths["store"], tmp_path / "store.zarr")
    collect(paths["old"], tmp_path / "old.zarr", "--n-obs-per-dataset", 7)
    text = labelled("text", 30, seed=9)
    text.obs = text.obs[[]]
    text.to_df().to_csv(tmp_path / "text.csv")
    stores = [tmp_path / name for name in ["adata.zarr", "store.zarr", "old.zarr", "text.csv"]]
    collect(paths["csc"], paths["dense"], *stores, out, "--rows", "cells")
    found = whole(out)
    assert_holds(found, *inputs.values(), text)
    assert found.obs.src_path["old3"] == str(paths["old"])


def test_real_files(data, tmp_path, out):
    import scanpy

    files = data / "counts"
    inputs = [anndata.read_h5ad(files / f"pbmc_batch_{name}.h5ad") for name in ["10k", "5k"]]
    inputs[1].obs_names = [name + "-1" * (name in inputs[0].obs_names) for name in inputs[1].obs_names]
    collect(files / "pbmc_batch_10k.h5ad", files / "pbmc_batch_5k.h5ad", out)
    assert_holds(whole(out), *inputs)
    assert isinstance(whole(out).X, np.ndarray)

    source = files / "pbmc_1k_citeseq.h5"
    genes = scanpy.read_10x_h5(source)
    genes.var_names_make_unique()
    collect(source, out, "--gene-names", "--overwrite")
    found = whole(out)[genes.obs_names]
    assert list(found.var_names) == list(genes.var_names) and list(found.var.gene_ids) == list(genes.var.gene_ids)
    assert (found.X != genes.X).nnz == 0
    collect(source, out, "--assay", "ADT", "--overwrite")
    assert whole(out).X.sum() == 1_716_543
    collect(files / "tenx_v3.h5", files / "tenx_v3_mtx", out, "--overwrite")
    assert (whole(out).shape, whole(out).X.sum(), whole(out).obs_names.is_unique) == ((2214, 507), 2 * 41_549, True)


def test_the_choice_of_matrix_genes_and_columns(tmp_path, out):
    adata = labelled("c")
    counts = adata.copy()
    adata.raw = adata
    adata = adata[:, :40].copy()
    adata.layers["half"], adata.X = adata.X / 2, adata.X.log1p()
    adata.var["gene_symbols"] = adata.var_names.str.lower()
    source = saved(tmp_path, "cells", adata)
    collect(source, out)
    assert_holds(whole(out), counts)
    subset = names(tmp_path, ["G7", "g5", "G80"])
    done = collect(source, out, "--overwrite", "--matrix", "layers/half", "--var-subset", subset, "--obs", "type")
    found = whole(out)[adata.obs_names]
    assert "G80" in done.stderr and list(found.var_names) == ["G5", "G7"] and list(found.obs) == ["type", "src_path"]
    np.testing.assert_array_equal(dense(found.X), dense(adata.layers["half"][:, [5, 7]]))
    assert "choose from type, total" in refusal(collect, source, out, "--overwrite", "--obs", "Type")
    assert "like MT-0" in refusal(collect, source, out, "--overwrite", "--var-subset", names(tmp_path, ["ENSG1"]))


def test_repeated_names(tmp_path, out):
    one = anndata.AnnData(sparse.csr_matrix([[1, 2, 3]]), pd.DataFrame(index=["c"]), pd.DataFrame(index=list("ABA")))
    other = anndata.AnnData(sparse.csr_matrix([[4, 5, 6]] * 2), pd.DataFrame(index=["c", "c-1"]))
    other.var_names = list("AAA")
    collect(saved(tmp_path, "a", one), saved(tmp_path, "b", other), out, "--no-shuffle")
    expected = {"A": [1, 4, 4], "B": [2, 0, 0], "A-1": [3, 5, 5], "A-2": [0, 6, 6]}
    assert whole(out).to_df().to_dict("list") == expected and list(whole(out).obs_names) == ["c", "c-2", "c-1"]
    other.var_names = list("XYZ")
    assert "no gene in common" in refusal(collect, tmp_path / "a.h5ad", saved(tmp_path, "b", other), out, "--overwrite")


def test_columns_that_differ_between_inputs(tmp_path, out):
    one, other = labelled("a", 4), labelled("b", 3)
    one.obs = one.obs.assign(
        ids=[1, 2, 3, 4],
        flag=[True, False, True, True],
        note=["é", "", "x", None],
        mixed=[1, 2, 3, 2**40],
        dose=pd.Categorical([5, 1, None, 5], [5, 1, 9], ordered=True),
    )
    other.obs = other.obs.assign(mixed=[0.5, np.nan, 1], dose=one.obs.dose.array[:3], own=pd.array([1, None, 3]))
    inputs = saved(tmp_path, "a", one), saved(tmp_path, "b", other)
    done = collect(*inputs, out, "--n-obs-per-dataset", 2)
    found = whole(out)
    assert_holds(found, one, other)
    assert "ids, flag, note, own" in done.stderr
    assert found.obs.loc[other.obs_names, ["ids", "flag", "note"]].isna().all(axis=None)
    assert [str(found.obs[name].dtype) for name in ["ids", "flag", "mixed"]] == ["Int64", "boolean", "float64"]
    assert all(part.obs.dose.dtype == one.obs.dose.dtype for part in datasets(out))
    one.obs["mixed"] = 2**53 + 1
    collect(saved(tmp_path, "a", one), inputs[1], out, "--overwrite")
    assert whole(out).obs.mixed["a0"] == str(2**53 + 1)


@pytest.mark.parametrize(
    "values, stored",
    [
        ((np.float32(255), np.int64(1)), "uint8"),
        ((np.float32(70_000), np.uint8(1)), "uint32"),
        ((np.int8(-1), np.uint16(300)), "int32"),
        ((np.float32(0.1), np.float64(300.5)), "float32"),
        ((np.float32(0.1), np.float64(2**24 + 0.5)), "float64"),
    ],
)
def test_no_value_is_changed_by_the_type(tmp_path, out, values, stored):
    one, other = (
        saved(tmp_path, str(at), anndata.AnnData(sparse.csr_matrix([[0, own]], dtype=own.dtype)))
        for at, own in enumerate(values)
    )
    collect(one, out)
    collect(other, out, "--extend", "--no-shuffle", "--n-obs-per-dataset", 1)
    assert [(part.X.dtype, part.X[0, 1].item()) for part in datasets(out)] == [(stored, own.item()) for own in values]
    assert "cannot be stored as int8" in refusal(collect, one, other, out, "--overwrite", "--dtype", "int8")


def test_entries_are_summed_sorted_and_checked(tmp_path, out):
    matrix = sparse.csr_matrix((np.array([200, 0, 200, 7], "u1"), [2, 0, 2, 1], [0, 4, 4]), (2, 3))
    collect(saved(tmp_path, "odd", anndata.AnnData(matrix)), out, "--no-shuffle")
    assert (whole(out).X.data.tolist(), whole(out).X.indices.tolist()) == ([7, 400], [1, 2])
    collect(saved(tmp_path, "none", anndata.AnnData(sparse.csr_matrix((2, 3)))), out, "--overwrite")
    assert whole(out).shape == (2, 3) and whole(out).X.nnz == 0
    matrix.indices[0] = 3
    assert "outside the 3" in refusal(collect, saved(tmp_path, "bad", anndata.AnnData(matrix)), out, "--overwrite")


def test_grouping_sorts_each_dataset(pair, out):
    collect(*pair[2:], out, "--group-by", "type,total", "--n-obs-per-dataset", 100)
    assert_holds(whole(out), *pair[:2])
    for part in datasets(out):
        assert part.obs.index.equals(part.obs.sort_values(["type", "total"], kind="stable").index)
        assert part.obs.type.nunique() == 4


def test_extending_mixes_evenly_and_keeps_new_genes(tmp_path, out):
    old, new = labelled("a", 3000, 20), labelled("b", 1000, 300, seed=1)
    collect(saved(tmp_path, "a", old), out, "--n-obs-per-dataset", 1000)
    source = saved(tmp_path, "b", new)
    assert "--extend" in refusal(collect, source, out)
    assert "no collection" in refusal(collect, source, tmp_path / "none.zarr", "--extend")
    assert "280 genes that the collection lacks are added" in collect(source, out, "--extend").stderr
    found, root = whole(out), zarr.open_group(out)
    assert_holds(found, old, new)
    assert list(found.var_names) == list(new.var_names)
    assert [str(root[f"{name}/X/indices"].dtype) for name in root] == ["uint16"] * 3
    assert stats.chi2_contingency(pd.crosstab(np.arange(4000) // 100, found.obs_names.str[0])).pvalue > 0.001


def test_a_collection_of_chosen_genes_keeps_to_them(pair, tmp_path, out):
    one, other, first, second = pair
    collect(first, out, "--var-subset", names(tmp_path, ["G30", "G3"]))
    assert "89 genes that the collection lacks are left out" in collect(second, out, "--extend").stderr
    assert list(whole(out).var_names) == ["G3", "G30"]
    assert_holds(whole(out), one, other)


def rich(name, seed):
    adata = labelled(name, 60, seed=seed)
    adata.raw = adata
    adata = adata[:, :50].copy()
    adata.layers["log"], adata.layers["dense"] = adata.X.log1p(), adata.X.toarray() * 3
    adata.obsm["pca"], adata.obsm["sparse"] = -adata.X[:, :4].toarray(), adata.X[:, 4:9]
    adata.obsm["table"] = adata.obs.rename(columns=str.upper)
    adata.var["length"], adata.varm["loadings"], adata.uns["about"] = np.arange(50), np.eye(50, 2), {"lab": "x"}
    adata.obs.index.name, adata.var.index.name = "barcode", "gene"
    return adata


def test_extending_keeps_all_that_annbatch_wrote(tmp_path, out):
    old, new = rich("a", 0), rich("b", 1)
    old.obsp["graph"] = sparse.eye(60, format="csr")
    new.var["length"] += 1
    annbatch.DatasetCollection(str(out)).add_adatas([saved(tmp_path, "a", old)], dataset_size=30, shuffle_chunk_size=5)
    root = zarr.open_group(out)
    root.attrs["project"], root.create_group("notes").attrs["by"] = "atlas", "us"
    before, source, first = contents(out), saved(tmp_path, "b", new), datasets(out)[0]
    assert "--leave-out obsp/graph" in refusal(collect, source, out, "--extend")
    assert contents(out) == before
    collect(source, out, "--extend", "--leave-out", "obsp")
    found, root = whole(out), zarr.open_group(out)
    assert_holds(found, old, new)
    for adata in old, new:
        own = found[adata.obs_names]
        for part, name in [
            ("layers", "log"),
            ("layers", "dense"),
            ("obsm", "pca"),
            ("obsm", "sparse"),
            ("obsm", "table"),
        ]:
            np.testing.assert_array_equal(dense(getattr(own, part)[name]), dense(getattr(adata, part)[name]))
        np.testing.assert_array_equal(dense(own.raw.X), dense(adata.raw.X))
    for part in datasets(out):
        assert part.X.dtype == np.float32 and isinstance(part.layers["dense"], np.ndarray)
        assert part.uns == old.uns and np.array_equal(part.varm["loadings"], old.varm["loadings"])
        assert part.var.equals(first.var) and part.obs.index.name == first.obs.index.name
    assert (root.attrs["project"], root["notes"].attrs["by"]) == ("atlas", "us")
    assert "--leave-out varm/loadings" in refusal(collect, saved(tmp_path, "c", labelled("c")), out, "--extend")
    done = collect(tmp_path / "c.h5ad", out, "--extend", "--new-genes", "drop")
    assert "obsm/pca is filled" in done.stderr and np.isnan(whole(out)["c0"].obsm["pca"]).all()


@pytest.mark.parametrize("pipeline", ["zarr.core.codec_pipeline.BatchedCodecPipeline", "zarrs.ZarrsCodecPipeline"])
def test_annbatch_and_we_take_turns(tmp_path, out, pipeline):
    inputs = [labelled(name, seed=seed) for seed, name in enumerate("abc")]
    first, second, third = (saved(tmp_path, str(at), adata) for at, adata in enumerate(inputs))

    def assert_annbatch_loads(*expected):
        loader = annbatch.Loader(batch_size=16, chunk_size=4, preload_nchunks=8, shuffle=True, preload_to_gpu=False)
        batches = list(loader.use_collection(annbatch.DatasetCollection(str(out), mode="r")))
        counts, obs = sparse.vstack([own["X"] for own in batches]), pd.concat([own["obs"] for own in batches])
        assert_holds(anndata.AnnData(counts, obs, batches[0]["var"]), *expected)

    with zarr.config.set({"codec_pipeline.path": pipeline}):
        collect(first, out, "--n-obs-per-dataset", 50, "--n-obs-per-chunk", 3)
        assert_annbatch_loads(inputs[0])
        annbatch.DatasetCollection(str(out)).add_adatas([second], shuffle_chunk_size=10)
        assert "no damage" in cytearc("verify", out).stdout
        collect(third, out, "--extend")
        assert_annbatch_loads(*inputs)


def test_a_zarr_v2_collection_stays_one(pair, out):
    one, other, _, source = pair
    root = zarr.open_group(out, mode="w", zarr_format=2)
    anndata.io.write_elem(root, "dataset_3", one)
    root.attrs.update({"encoding-type": "annbatch-preshuffled", "encoding-version": "0.1.0"})
    collect(source, out, "--extend")
    assert zarr.open_group(out).metadata.zarr_format == 2
    assert_holds(whole(out), one, other)


def test_an_extension_that_is_killed_changes_nothing(pair, tmp_path, out):
    one, other, first, second = pair
    collect(first, out)
    before, many = contents(out), saved(tmp_path, "many", labelled("m", 20_000, 20))
    arguments = command("cytearc-convert", "collection", many, out, "--extend", "--n-obs-per-dataset", 1)
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as writer:
        while not any(tmp_path.glob(".cells.zarr.*/store/dataset_0")):
            assert writer.poll() is None
            time.sleep(0.005)
        try:
            assert "another process" in refusal(collect, second, out, "--extend")
        finally:
            writer.kill()
    assert contents(out) == before
    collect(second, out, "--extend")
    assert_holds(whole(out), one, other)
    assert not any(tmp_path.glob(".cells.zarr*"))


def test_an_output_never_takes_the_place_of_an_input(pair, tmp_path, out):
    convert("counts", pair[2], tmp_path / "store.zarr")
    collect(pair[2], out)
    before = contents(tmp_path)
    assert "would be lost" in refusal(collect, out, out, "--extend")
    assert "not a Zarr store" in refusal(collect, pair[2], pair[3], "--overwrite")
    assert "already exists" in refusal(collect, pair[2], tmp_path / "store.zarr")
    assert "no collection" in refusal(collect, pair[2], tmp_path / "store.zarr", "--extend")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "path, problem",
    [("X/indices", "outside the 90"), ("X/indptr", "does not ascend"), ("obs/type/codes", "none of its categories")],
)
def test_verify_finds_what_does_not_fit(pair, out, path, problem):
    collect(pair[2], out, "--n-obs-per-dataset", 50)
    zarr.open_array(out / "dataset_1" / path)[0] = 90
    assert problem in refusal(cytearc, "verify", out)
    shutil.rmtree(out / "dataset_2")
    assert "only 2 of its 3 datasets" in refusal(cytearc, "verify", out)
    assert "only 2 of its 3 datasets" in refusal(collect, pair[3], out, "--extend")
