"""Subsets, merges, repacks and exports leave every cell its own counts and labels, and CyteArc opens them."""

import shutil

import anndata
import bio2zarr.vcf
import cytearc as peer
import numpy as np
import pandas as pd
import pytest
import scanpy
import zarr
from runs import imported
from scipy import sparse
from stores import fingerprint, plain, stored
from support import arrays, contents, convert, cytearc, peak_mebibytes, random_counts, refusal, write_vcz
from test_repack import vcztools


def sample(random, name):
    """Cells with some of 70 genes, in any order and type, and with some of the columns."""
    cells, genes = random.integers(1, 150), random.permutation(70)[: random.integers(40, 71)]
    if random.random() < 0.5:
        genes.sort()
    counts = random.geometric(0.2, (cells, len(genes))) * (random.random((cells, len(genes))) < random.random())
    counts = counts * random.choice([1, 1, 100, 30_000, 0.5, -1])
    obs = pd.DataFrame(index=[f"c{cell}" for cell in random.permutation(200)[:cells]])
    obs["label"] = pd.Categorical(random.choice([f"{name} é", "B, naive", "T", None], cells))
    obs["depth"] = random.integers(100, size=cells).astype(random.choice(["u1", "i2", "f4"]))
    if random.random() < 0.6:
        obs["age"] = pd.array(random.choice([1, 70, None], cells), "Int64")
    source = anndata.AnnData(sparse.csr_matrix(counts), obs, pd.DataFrame(index=[f"G{gene}" for gene in genes]))
    source.var["length"] = genes * 10
    source.obsm["spatial"] = random.random((cells, 2))
    return source


def conditions(random):
    """Any budget and threads, and blocks of a few cells and genes."""
    limits = ["--mem-budget", random.choice(["80M", "1G"]), "--threads", random.integers(1, 4)]
    unit = int(random.integers(600, 9000))
    layout = ["--unit-bytes", unit, "--chunk-bytes", unit // random.integers(1, 9)]
    return [*limits, "--profile", random.choice(["fast_local", "cloud"])], layout


def assert_holds(store, expected):
    cytearc("verify", store)
    opened = peer.DataStore(str(store), zarr_mode="r")
    np.testing.assert_array_equal(opened.RNA.rawData.compute(), expected.X.toarray())
    np.testing.assert_array_equal(opened.cells.fetch_all("RNA_nCounts"), expected.X.toarray().sum(axis=1))
    assert stored(store, "cellData/ids") == list(expected.obs_names)
    assert stored(store, "RNA/featureData/ids") == list(expected.var_names)
    assert stored(store, "RNA/featureData/length") == [10 * int(gene[1:]) for gene in expected.var_names]
    for name, values in expected.obs.items():
        assert stored(store, f"cellData/{name}") == plain(values), name
    np.testing.assert_array_equal(zarr.open_array(store / "obsm/spatial")[:], expected.obsm["spatial"])


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
@pytest.mark.parametrize("seed", range(8))
def test_every_cell_keeps_its_own_counts_and_labels(tmp_path, seed):
    random, join = np.random.default_rng(seed), ["outer", "inner"][seed % 2]
    samples = {name: sample(random, name) for name in "abc"[: 2 + seed % 3 // 2]}
    stores = [imported(own, tmp_path / f"{name}.zarr", *sum(conditions(random), [])) for name, own in samples.items()]
    merged, part, repacked = (tmp_path / name for name in ["merged", "part", "repacked"])

    convert("merge", *stores, merged, "--join", join, *sum(conditions(random), []))
    expected = anndata.concat(samples, join="outer", label="source")
    if expected.obs_names.has_duplicates:
        expected.obs_names = list(expected.obs["source"].astype(str) + "__" + expected.obs_names)
    genes = pd.Series([gene for own in samples.values() for gene in own.var_names])
    expected = expected[:, genes[genes.map(genes.value_counts()) >= (len(samples) if seed % 2 else 1)].unique()].copy()
    assert_holds(merged, expected)

    cells, genes = (random.random(length) < random.uniform(0.2, 1) for length in expected.shape)
    cells[np.argmin(expected.obs["depth"])] = genes[0] = True
    for name, ids in [("cells", expected.obs_names[cells]), ("genes", expected.var_names[genes])]:
        (tmp_path / name).write_text("\n".join(random.permutation(ids)))
    lists = ["--cells", tmp_path / "cells", "--features", tmp_path / "genes"]
    convert("subset", merged, part, *lists, "--where", "depth<=80", *sum(conditions(random), []))
    expected = expected[cells & (expected.obs["depth"] <= 80), genes].copy()
    assert_holds(part, expected)
    convert("repack", part, repacked, *sum(conditions(random), []))
    assert_holds(repacked, expected)
    assert fingerprint(repacked) == fingerprint(part)

    for name, read in [("e.h5ad", anndata.read_h5ad), ("e.zarr", anndata.read_zarr), ("e", scanpy.read_10x_mtx)]:
        convert("export", repacked, tmp_path / name, *conditions(random)[0])
        found = read(tmp_path / name)
        np.testing.assert_array_equal(found.X.toarray(), expected.X.toarray())
        assert (list(found.obs_names), list(found.var_names)) == (list(expected.obs_names), list(expected.var_names))
        obs = found.obs if "." in name else pd.read_table(tmp_path / "e/metadata.tsv", index_col=0)
        for column, values in expected.obs.items():
            assert plain(obs[column]) == plain(values), column
        assert "." not in name or np.array_equal(found.obsm["spatial"], expected.obsm["spatial"])


def test_many_cells_stay_within_the_budget_and_give_the_same_results_at_any(tmp_path):
    """Enough for two bands of a table, two levels of HDF5's chunk index and a layout that must shrink."""
    cells, each = 110_000, 160
    columns = (np.arange(cells)[:, None] % 7 + 7 * np.arange(each)).ravel()
    counts = sparse.csr_matrix((np.arange(cells * each, dtype="u4") % 70_001 + 1, columns, np.arange(cells + 1) * each))
    source = anndata.AnnData(counts, pd.DataFrame({"third": np.arange(cells) % 3}, [f"c{at}" for at in range(cells)]))
    store = imported(source, tmp_path / "a.zarr")
    small, jobs = 56, {"part": ["subset", store, "--where", "third!=1"], "e.h5ad": ["export", store]}
    jobs["twice"] = ["merge", tmp_path / "part", store]
    for name, job in jobs.items():
        assert peak_mebibytes("cytearc-convert", *job, tmp_path / name, "--mem-budget", f"{small}M") <= small + 64
    convert(*jobs["part"], tmp_path / "roomy")
    convert(*jobs["e.h5ad"], tmp_path / "roomy.h5ad")
    layouts = [zarr.open_array(tmp_path / name / "RNA/counts").chunks for name in ["part", "roomy"]]
    assert layouts[0] != layouts[1] and fingerprint(tmp_path / "part") == fingerprint(tmp_path / "roomy")
    assert (tmp_path / "e.h5ad").read_bytes() == (tmp_path / "roomy.h5ad").read_bytes()

    convert("export", tmp_path / "twice", tmp_path / "twice.zarr")
    kept = np.r_[np.flatnonzero(source.obs["third"] != 1), :cells]
    for found, rows in [
        (anndata.read_h5ad(tmp_path / "e.h5ad"), np.arange(cells)),
        (anndata.read_zarr(tmp_path / "twice.zarr"), kept),
    ]:
        assert (counts[rows] != found.X).nnz == 0 and np.array_equal(found.obs["third"], rows % 3)
        assert [name.rpartition("__")[2] for name in found.obs_names] == list(source.obs_names[rows])


def test_real_batches_merge_as_in_cytearc(data, tmp_path):
    stores = [tmp_path / name for name in ["10k", "5k"]]
    for store in stores:
        convert("counts", data / f"counts/pbmc_batch_{store.name}.h5ad", store)
    convert("merge", *stores, tmp_path / "ours")
    opened = [peer.DataStore(str(store)) for store in stores]
    peer.DataStoreMerge(opened, str(tmp_path / "theirs"), ["10k", "5k"]).dump()
    ours, theirs = (
        pd.DataFrame(own.RNA.rawData.compute(), own.cells.fetch_all("ids"), own.RNA.feats.fetch_all("ids"))
        for own in [peer.DataStore(str(tmp_path / name)) for name in ["ours", "theirs"]]
    )
    assert ours.shape == theirs.shape == (400, 17_516)
    np.testing.assert_array_equal(ours, theirs.loc[ours.index, ours.columns])


def test_an_assay_that_an_input_lacks_is_marked_and_groups_equal_cytearcs(tmp_path):
    source = random_counts()
    source.var["feature_types"] = np.repeat(["Gene Expression", "Antibody Capture", "Peaks"], 30)
    source.var["module"] = np.tile([10, 2, -1, 2, 7], 18)
    stores = [imported(source, tmp_path / "all.zarr"), imported(source[:50, :30].copy(), tmp_path / "rna.zarr")]
    ours = tmp_path / "ours"
    convert("merge", *stores, ours)
    assert stored(ours, "cellData/ADT_I") == [True] * 120 + [False] * 50
    theirs, before = peer.DataStore(str(shutil.copytree(ours, tmp_path / "theirs"))), fingerprint(ours)
    for assay in ["RNA", "ADT", "ATAC"]:
        convert("group", ours, f"{assay}g", "--by", "module", "--assay", assay)
        theirs.add_grouped_assay("module", assay_label=f"{assay}g", from_assay=assay)
        found, expected = (getattr(own, f"{assay}g") for own in [peer.DataStore(str(ours), zarr_mode="r"), theirs])
        assert list(found.feats.fetch_all("ids")) == list(expected.feats.fetch_all("ids"))
        np.testing.assert_allclose(found.rawData.compute(), expected.rawData.compute(), rtol=1e-6)
    assert stored(ours, "cellData/ADTg_I") == stored(ours, "cellData/ADT_I") and fingerprint(ours) == before
    cytearc("verify", ours)

    written = contents(ours)
    assert "already exists" in refusal(convert, "group", ours, "RNAg", "--by", "module")
    assert "other data" in refusal(convert, "group", ours, "ADT", "--by", "module", "--overwrite")
    assert contents(ours) == written
    convert("group", ours, "RNAg", "--by", "feature_types", "--overwrite")
    assert stored(ours, "RNAg/featureData/ids") == ["group_Gene Expression"]
    convert("subset", ours, tmp_path / "adt", "--assays", "ADT", "--where", "ADT_I")
    opened = peer.DataStore(str(tmp_path / "adt"), zarr_mode="r")
    np.testing.assert_array_equal(opened.ADT.rawData.compute(), source.X[:, 30:60].toarray())


@pytest.fixture(scope="module")
def annotated(tmp_path_factory):
    source = random_counts(12)
    source.obs["type"] = pd.Categorical(["B", "T", "T, CD4", None] * 3, ["T", "B", "T, CD4", "unused"], ordered=True)
    source.obs["score"] = np.array([0.1, 0.2, np.nan] * 4, "f4")
    source.obs["a>b"] = np.arange(12) < 2
    return imported(source, tmp_path_factory.mktemp("annotated") / "cells.zarr")


@pytest.mark.parametrize(
    ("asked", "cells"),
    [
        (["type=B,T", "score==0.1"], [0, 9]),
        (["type = T, CD4"], [2, 6, 10]),
        (['type!=B,"T, CD4"'], [1, 5, 9]),
        (["score!=0.1", "a>b=FALSE"], [4, 7, 10]),
        (["a>b", "score>0.1"], [1]),
    ],
)
def test_conditions(annotated, tmp_path, asked, cells):
    convert("subset", annotated, tmp_path / "part", *(f"--where={condition}" for condition in asked))
    assert stored(tmp_path / "part", "cellData/ids") == [f"c{cell}" for cell in cells]


def test_an_export_keeps_categories_and_imports_as_the_same_store(annotated, tmp_path):
    convert("export", annotated, tmp_path / "cells.h5ad", "--profile", "cloud")
    types = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r").obs["type"].cat
    assert (list(types.categories), types.ordered) == (["T", "B", "T, CD4", "unused"], True)
    for name in ["cells.h5ad", "cells.zarr", "cells"]:
        convert("export", annotated, tmp_path / name, "--overwrite")
        convert("counts", tmp_path / name, tmp_path / "again", "--overwrite")
        assert fingerprint(tmp_path / "again") == fingerprint(annotated)


def test_refusals_name_the_cause_and_leave_nothing(annotated, tmp_path):
    other = random_counts(5)
    other.var_names = [f"ENSG{gene}" for gene in range(other.n_vars)]
    other, out = imported(other, tmp_path / "other.zarr"), tmp_path / "out"
    (tmp_path / "ids.txt").write_text("x1\nx2\n")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("keep")
    (tmp_path / "old.h5ad").write_text("keep")
    before = sorted(tmp_path.rglob("*")), contents(tmp_path), contents(annotated)
    for cause, arguments in {
        "none of the 3 cells that were left meets 'score>5'": ["subset", "--where", "type=B", "--where", "score>5"],
        "none of the 90 features": ["subset", "--features-where", "nCells>99"],
        "no column 'tipe': choose from": ["subset", "--where", "tipe=B"],
        "no row is 'b': choose from B, T": ["subset", "--where", "type=T,b"],
        "names no cell of the store": ["subset", "--cells", tmp_path / "ids.txt"],
        "no run 'first'": ["subset", "--run", "first", "--clusters", "1"],
        "say what to keep": ["subset"],
        "no feature in common": ["merge", other],
        "its own name": ["merge", annotated],
        "no assay 'ADT'": ["export", "--assay", "ADT"],
        "raise --mem-budget": ["export", "--format", "h5ad", "--mem-budget", "2M"],
    }.items():
        assert cause in refusal(convert, *arguments[:1], annotated, *arguments[1:], out)
    assert "no column 'module'" in refusal(convert, "group", annotated, "new", "--by", "module")
    assert "would be lost" in refusal(convert, "subset", annotated, annotated, "--where", "a>b", "--overwrite")
    assert "inside the input" in refusal(convert, "export", annotated, annotated / "new/cells.h5ad")
    assert "already exists" in refusal(convert, "export", annotated, tmp_path / "old.h5ad")
    assert "never replaced" in refusal(convert, "export", annotated, tmp_path / "mine", "--overwrite")
    assert (sorted(tmp_path.rglob("*")), contents(tmp_path), contents(annotated)) == before


def test_part_of_a_real_vcz_is_what_vcztools_selects(data, tmp_path):
    whole, part = tmp_path / "whole.vcz", tmp_path / "part.vcz"
    bio2zarr.vcf.convert(
        [data / "variants/1kg_2020_chr22.vcf.gz"], whole, variants_chunk_size=30, samples_chunk_size=40
    )
    before = arrays(zarr.open_group(whole, mode="r"), skip=["region_index"])
    positions, samples = before["variant_position"][:], [95, 3, 4, 41, 5]
    regions = f"chr22:{positions[20]}-{positions[64]},chr22:{positions[80]}-"
    names = ",".join(before["sample_id"][:][samples])
    convert("subset", whole, part, "-r", regions, "-s", names, "--variant-chunk", 16, "--sample-chunk", 3)
    cytearc("verify", part)
    kept = {"variants": np.r_[20:65, 80 : len(positions)], "samples": samples}
    for name, array in before.items():
        expected = array.oindex[tuple(kept.get(axis, slice(None)) for axis in array.attrs["_ARRAY_DIMENSIONS"])]
        np.testing.assert_array_equal(zarr.open_array(part / name)[:], expected, err_msg=name, strict=True)
    query = ["query", "-f", "%POS %REF [%SAMPLE %GT %AD ]", "-r", f"chr22:{positions[30]}-{positions[60]}"]
    assert vcztools(*query, part) == vcztools(*query, "-s", names, whole) != []

    for cause, choice in [("no variant in", "-rchr22:1-5"), ("no contig '22'", "-r22"), ("no sample 'x'", "-sx")]:
        assert cause in refusal(convert, "subset", whole, tmp_path / "none", choice)
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("seed", range(6))
def test_any_part_of_any_chunks_keeps_its_calls(tmp_path, seed):
    random = np.random.default_rng(seed)
    shares = [[0.02, 0.9, 0.07, 0.01], [0, 0.002, 0.998, 0]][seed // 3]
    calls = random.choice(np.array([-1, 0, 1, 2], "i1"), (700, 500, 2), p=shares)
    whole = write_vcz(tmp_path / "whole", calls, 1 + np.arange(700), chunks=(random.integers(50, 700), 333))
    zarr.open_group(whole).create_array("pop", data=np.arange(500))
    samples = [np.arange(500), np.flatnonzero(random.random(500) < 0.8), random.permutation(500)[:99]][seed % 3]
    (tmp_path / "samples").write_text("".join(f"s{at}\n" for at in samples))
    chunks = ["--variant-chunk", random.integers(20, 700), "--sample-chunk", random.integers(20, 500)]
    convert("subset", whole, tmp_path / "part", "-r", "c0:4-90,c0:301-650", "-S", tmp_path / "samples", *chunks)
    part = zarr.open_group(tmp_path / "part")
    np.testing.assert_array_equal(part["call_genotype"][:], calls[np.r_[3:90, 300:650]][:, samples])
    np.testing.assert_array_equal(part["pop"][:], samples)


def test_hashtags_may_differ_and_the_first_totals_outlast_two_cuts(tmp_path):
    source, stores = random_counts(), []
    source.var["feature_types"] = ["Gene Expression"] * 88 + ["Multiplexing Capture"] * 2
    for name, genes in [("a", np.r_[:89]), ("b", np.r_[10:88, 89])]:
        stores.append(imported(source[:, genes].copy(), tmp_path / f"{name}.zarr"))
    assert "shares only 0 of its 1" in convert("merge", *stores, tmp_path / "outer").stderr
    assert "--assays" in refusal(convert, "merge", *stores, tmp_path / "inner", "--join", "inner")
    convert("merge", *stores, tmp_path / "inner", "--join", "inner", "--assays", "RNA")
    convert("subset", tmp_path / "inner", tmp_path / "part", "--features-where", "ids=G20,G21")
    totals = stored(stores[0], "cellData/RNA_nCounts") + stored(stores[1], "cellData/RNA_nCounts")
    assert stored(tmp_path / "part", "cellData/orig_RNA_nCounts") == totals


def test_what_is_made_from_a_private_store_is_private(annotated, tmp_path):
    store = shutil.copytree(annotated, tmp_path / "private.zarr")
    for file in store.rglob("zarr.json"):
        file.chmod(0o600)
    convert("group", store, "groups", "--by", "nCells")
    convert("merge", annotated, store, tmp_path / "merged")
    for name in ["cells.h5ad", "cells.zarr", "cells"]:
        convert("export", store, tmp_path / name)
    made = [store / "groups", store / "cellData", store / "zarr.json", *set(tmp_path.iterdir()) - {store}]
    assert [path.stat().st_mode & 0o077 for path in made] == [0] * 7


def test_part_of_a_tall_chunk_of_cytearcs_is_read_from_its_own_blocks(tmp_path):
    source, store = random_counts(5000, 300, density=0.1), tmp_path / "theirs.zarr"
    source.write_h5ad(tmp_path / "cells.h5ad")
    peer.H5adToZarr(peer.H5adReader(str(tmp_path / "cells.h5ad"), feature_name_key="_index"), str(store)).dump()
    assert zarr.open_array(store / "RNA/counts").chunks == (5000, 300)
    convert("export", store, tmp_path / "again.h5ad")
    assert (source.X != anndata.read_h5ad(tmp_path / "again.h5ad").X).nnz == 0
