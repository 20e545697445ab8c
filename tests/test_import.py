"""`cytearc-convert counts` and `cytearc qc`, checked with anndata, h5py and zarr-python."""

import json
import resource

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from support import contents, convert, cytearc, peak_mebibytes, random_counts, refusal, table


@pytest.fixture
def imported(tmp_path):
    def imported(source, *options, **write_options):
        if isinstance(source, anndata.AnnData):
            source.write_h5ad(tmp_path / "in.h5ad", **write_options)
            source = tmp_path / "in.h5ad"
        imported.log = convert("counts", source, tmp_path / "out.zarr", "--overwrite", *options).stderr
        cytearc("verify", tmp_path / "out.zarr")
        return zarr.open_group(tmp_path / "out.zarr", mode="r")

    return imported


def facts(store):
    matrix = np.hstack([store[f"{assay}/counts"][:] for assay in store.attrs["assayTypes"]])
    return (*matrix.shape, np.count_nonzero(matrix), round(matrix.sum(dtype="f8"), 2))


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("pbmc_1k_citeseq.h5", [], (892, 36_611, 2_017_078, 8_671_085)),
        ("pbmc_batch_10k.h5ad", [], (200, 16_727, 317_760, 909_531)),
        ("pbmc_batch_5k.h5ad", [], (200, 16_581, 387_353, 1_351_231)),
        ("tenx_v3.h5", [], (1107, 507, 23_866, 41_549)),
        ("encodings.h5ad", ["--matrix", "layers/counts"], (50, 100, 4317, 9805)),
        ("encodings.h5ad", ["--matrix", "layers/csc_counts"], (50, 100, 4317, 9805)),
        ("encodings.h5ad", ["--matrix", "dense_counts"], (50, 100, 4317, 9805)),
        ("anndata_0_7.h5ad", [], (30, 20, 228, 285)),
        ("anndata_0_7.h5ad", ["--matrix", "raw"], (30, 40, 480, 627)),
        ("anndata_uint16.h5ad", [], (3, 5, 8, 15)),
        ("multiome_corner.h5ad", [], (100, 100, 13, 14)),
        ("pbmc68k_reduced.zarr.zip", ["--matrix", "layers/counts"], (700, 765, 174_400, 486_651)),
        ("pbmc68k_reduced_legacy.h5ad", ["--matrix", "X"], (700, 765, 535_433, -243.68)),
        ("pbmc68k_reduced_legacy.h5ad", ["--matrix", "raw"], (700, 765, 174_400, 319_044.24)),
        ("starmap_cortex.loom", [], (3704, 158, 150_007, 1_616_247)),
        ("tenx_v3_mtx", [], (1107, 507, 23_866, 41_549)),
        ("tenx_v3_mtx/matrix.mtx.gz", [], (1107, 507, 23_866, 41_549)),
        ("tenx_v3_mtx_antibody", [], (5, 5, 8, 80_147)),
        ("tenx_mtx_numeric_ids", [], (5, 6, 3, 8)),
        ("tenx_v2.h5", [], (12, 343, 12, 12)),
        ("tenx_v2_two_genomes.h5", ["--genome", "hg19_chr21"], (12, 343, 12, 12)),
        ("tenx_v2_two_genomes.h5", ["--genome", "another_genome"], (12, 343, 12, 13)),
        ("tenx_v2_mtx", [], (12, 343, 12, 12)),
        ("anndata_0_7.zarr.zip", [], (30, 20, 228, 285)),
        ("anndata_0_7.zarr.zip", ["--matrix", "raw"], (30, 40, 480, 627)),
        ("anndata_0_6.h5ad", [], (3, 5, 8, 15)),
        ("anndata_0_6.h5ad", ["--matrix", "dense"], (3, 5, 8, 15)),
        ("anndata_0_6.h5ad", ["--matrix", "transpose"], (3, 5, 8, 15)),
        ("pbmc_genes_by_cells.tsv", [], (80, 230, 4456, 19_633)),
        ("spots_by_genes.tsv", [], (8, 14_789, 11_250, 19_003)),
    ],
)
def test_public_files_have_their_known_facts(data, imported, name, options, expected):
    assert facts(imported(data / "counts" / name, *options)) == expected


def test_a_citeseq_file_splits_into_assays(data, imported):
    store = imported(data / "counts/pbmc_1k_citeseq.h5")
    with h5py.File(data / "counts/pbmc_1k_citeseq.h5") as file:
        group = file["matrix"]
        whole = sparse.csr_matrix(tuple(group[name][:] for name in ["data", "indices", "indptr"]), (892, 36_611))
        assert list(store["RNA/featureData/names"][:]) == list(group["features/name"].asstr()[:36_601])
    assert store.attrs["assayTypes"] == {"RNA": "RNA", "ADT": "ADT"}
    assert (store["RNA/counts"][:].sum(), store["ADT/counts"][:].sum()) == (6_954_542, 1_716_543)
    np.testing.assert_array_equal(np.hstack([store["RNA/countsT"][:].T, store["ADT/counts"][:]]), whole.toarray())
    assert "countsT" not in store["ADT"]


@pytest.mark.parametrize("compression", [None, "gzip", "lzf"])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix, lambda matrix: matrix.toarray()])
def test_every_matrix_form_gives_the_same_store(imported, form, compression):
    source = random_counts(cells=700, genes=500)
    expected = source.X.toarray()
    source.X = form(source.X)
    store = imported(source, "--unit-bytes", "100k", "--chunk-bytes", "20k", compression=compression)
    assert store["RNA/counts"].dtype == "u2"
    np.testing.assert_array_equal(store["RNA/counts"][:], expected)
    np.testing.assert_array_equal(store["RNA/countsT"][:], expected.T)


@pytest.mark.parametrize("types", [("i8", "i8"), ("u2", ">f8"), (">i4", "f2")])
def test_any_index_and_value_type(imported, tmp_path, types):
    source = random_counts()
    source.write_h5ad(tmp_path / "typed.h5ad")
    with h5py.File(tmp_path / "typed.h5ad", "r+") as file:
        for name, dtype in zip(["X/indices", "X/data"], types, strict=True):
            file.create_dataset(
                name, data=file.pop(name)[:].astype(dtype), chunks=(100,), shuffle=True, fletcher32=dtype == "i8"
            )
    np.testing.assert_array_equal(imported(tmp_path / "typed.h5ad")["RNA/counts"][:], source.X.toarray())


def test_counts_are_found_or_the_choices_are_named(imported, tmp_path):
    source = random_counts()
    counts = source.X.copy()
    source.X = source.X.log1p()
    np.testing.assert_array_equal(imported(source)["RNA/counts"][:], source.X.toarray())
    assert "does not hold whole" in imported.log

    source.layers["scaled"] = source.X.copy()
    source.write_h5ad(tmp_path / "none.h5ad")
    assert "one of X, layers/scaled" in refusal(convert, "counts", tmp_path / "none.h5ad", tmp_path / "no.zarr")

    source.raw = anndata.AnnData(counts, var=source.var)
    assert facts(imported(source[:, :40].copy()))[1:3] == (90, counts.nnz)
    assert "X holds no counts and raw does" in imported.log

    source.layers["umis"] = counts
    source.write_h5ad(tmp_path / "two.h5ad")
    assert "one of raw, layers/umis" in refusal(convert, "counts", tmp_path / "two.h5ad", tmp_path / "no.zarr")
    assert "choose from X, raw" in refusal(
        convert, "counts", tmp_path / "two.h5ad", tmp_path / "no.zarr", "--matrix", "Y"
    )
    assert not (tmp_path / "no.zarr").exists()


def test_every_kind_of_column_survives(imported):
    source = random_counts(cells=4, genes=3)
    source.obs = pd.DataFrame(
        {
            "kind": pd.Categorical(["b", None, "é", "b"], categories=["é", "b", "unused"], ordered=True),
            "dose": pd.Categorical([0.5, 2.0, None, 0.5]),
            "age": pd.array([30, None, 7, 0], dtype="Int16"),
            "sick": pd.array([True, None, False, True], dtype="boolean"),
            "score": np.array([0.5, np.nan, -1, 2], "f4"),
            "flag": [True, False, False, True],
            "note": pd.array(["x", "", None, "=1+1"], dtype="string"),
            "names": list("wxyz"),
            "I": [1, 2, 3, 4],
            "RNA_nCounts": [9, 9, 9, 9],
            "a\\b": [5, 6, 7, 8],
        },
        index=["a", "a", "a-1", "b"],
    )
    source.var = pd.DataFrame({"feature_name": ["MT-X", "Y", "Y"]}, index=["e1", "e2", "e3"])
    store = imported(source, convert_strings_to_categoricals=False)
    cells = store["cellData"]

    def column(name):
        mask = cells[name].attrs.get("missing_mask")
        return [None if mask and cells[mask][at] else value for at, value in enumerate(cells[name][:].tolist())]

    assert (column("ids"), column("names")) == (["a", "a-2", "a-1", "b"], ["a", "a", "a-1", "b"])
    for name in ["kind", "dose", "age", "sick", "flag", "note"]:
        assert column(name) == [None if pd.isna(value) else value for value in source.obs[name]]
    assert (cells["kind"].attrs["levels"], cells["kind"].attrs["ordered"]) == (["é", "b", "unused"], True)
    np.testing.assert_array_equal(cells["score"][:], source.obs["score"].to_numpy(), strict=True)
    assert np.isnan(cells["dose"][2])
    for stored, name in [
        ("orig_names", "names"),
        ("orig_I", "I"),
        ("orig_RNA_nCounts", "RNA_nCounts"),
        ("a_b", "a\\b"),
    ]:
        assert column(stored) == list(source.obs[name])
    assert list(store["RNA/featureData/names"][:]) == ["MT-X", "Y", "Y"]
    assert "RNA_percentMito" in cells


def test_feature_types_split_but_biotypes_do_not(imported):
    source = random_counts(genes=6)
    source.var["feature_type"] = ["protein_coding", "lncRNA"] * 3
    assert imported(source).attrs["assayTypes"] == {"RNA": "RNA"}
    source.var["feature_types"] = [
        "Antibody Capture",
        "Gene Expression",
        "Peaks",
        "Gene Expression",
        "My tags",
        "Peaks",
    ]
    store = imported(source)
    assert store.attrs["assayTypes"] == {"RNA": "RNA", "ADT": "ADT", "ATAC": "ATAC", "My_tags": "Assay"}
    assert store.attrs["defaultAssay"] == "RNA"
    for assay, columns in [("RNA", [1, 3]), ("ADT", [0]), ("ATAC", [2, 5]), ("My_tags", [4])]:
        np.testing.assert_array_equal(store[f"{assay}/counts"][:], source.X[:, columns].toarray())


@pytest.mark.parametrize("genes", ["GEX", "gene_expression", "rna", "Transcripts"])
def test_genes_are_the_default_assay_or_a_warning_says_why_not(imported, genes):
    source = random_counts(genes=4)
    source.var["feature_types"] = ["ADT", genes] * 2
    known = genes != "Transcripts"
    assert imported(source).attrs["defaultAssay"] == ("RNA" if known else "ADT")
    assert ("if genes are among Transcripts" in imported.log) != known


def test_time_grows_in_step_with_the_columns(tmp_path):
    def seconds(columns):
        source = random_counts(cells=20)
        kinds = [np.arange(20), pd.Categorical(["a", "b"] * 10)]
        source.obs = pd.DataFrame({f"c{at}": kinds[at % 2] for at in range(columns)}, source.obs_names)
        source.write_h5ad(tmp_path / "in.h5ad")
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        convert("counts", tmp_path / "in.h5ad", tmp_path / f"{columns}.zarr")
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before

    assert seconds(2400) < 24 * seconds(200) + 1


def test_a_column_may_be_a_link(imported, tmp_path):
    source = random_counts()
    source.obs["own"] = np.arange(120)
    source.write_h5ad(tmp_path / "linked.h5ad")
    with h5py.File(tmp_path / "linked.h5ad", "r+") as file:
        file["obs/linked"] = h5py.SoftLink("/obs/own")
        file["obs"].attrs["column-order"] = ["own", "linked"]
    np.testing.assert_array_equal(imported(tmp_path / "linked.h5ad")["cellData/linked"][:], np.arange(120))


def test_many_categories_stay_within_the_budget(tmp_path):
    levels = np.array([f"{at}_é" + "y" * 70 for at in range(800_000)], object)
    codes = np.random.default_rng(0).integers(-1, len(levels), 150_000)
    codes[:3] = -1, 0, len(levels) - 1
    source = anndata.AnnData(sparse.csr_matrix((len(codes), 5), dtype="f4"))
    source.obs["kind"] = pd.Categorical.from_codes(codes, levels)
    source.write_h5ad(tmp_path / "in.h5ad")
    tight = ["--mem-budget", "64M", "--tmp-dir", tmp_path]
    assert peak_mebibytes("cytearc-convert", "counts", tmp_path / "in.h5ad", tmp_path / "a", *tight) < 64 + 64
    assert zarr.open_array(tmp_path / "a/cellData/kind")[:].tolist() == np.where(codes < 0, "", levels[codes]).tolist()
    convert("counts", tmp_path / "in.h5ad", tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1, 1)])
def test_empty_matrices(imported, tmp_path, shape):
    assert imported(anndata.AnnData(sparse.csr_matrix(shape, dtype="f4")))["RNA/countsT"].shape == shape[::-1]
    assert len(table("qc", tmp_path / "out.zarr")) == shape[0]


@pytest.mark.parametrize("scale", [1, -0.37])
def test_qc_equals_numpy_in_any_layout(imported, tmp_path, scale):
    source = random_counts(cells=300)
    source.X *= np.float32(scale)
    dense, outputs = source.X.toarray().astype("f8"), set()
    for layout in [[], ["--unit-bytes", "3k", "--chunk-bytes", "700", "--profile", "cloud"]]:
        imported(source, *layout)
        outputs.add(tuple(cytearc("qc", tmp_path / "out.zarr", *options).stdout for options in [[], ["--genes", "-"]]))
    assert len(outputs) == 1
    cells, genes = table("qc", tmp_path / "out.zarr"), table("qc", tmp_path / "out.zarr", "--genes", "-")
    assert (list(cells["id"]), list(genes["name"])) == (list(source.obs_names), list(source.var_names))
    expected = [dense.sum(1), (dense > 0).sum(1), *(100 * dense[:, gene] / dense.sum(1) for gene in [0, 1])]
    np.testing.assert_allclose(cells[["nCounts", "nFeatures", "percentMito", "percentRibo"]].T, expected, rtol=1e-14)
    expected = [dense.sum(0), dense.mean(0), (dense > 0).sum(0), (dense <= 0).sum(0)]
    np.testing.assert_allclose(genes[["nCounts", "mean", "nCells", "dropOuts"]].T, expected, rtol=1e-14)


def test_the_profile_follows_the_option_and_then_the_environment(tmp_path):
    random_counts().write_h5ad(tmp_path / "in.h5ad")
    cloud = {"CYTEARC_ZARR_PROFILE": "cloud"}
    for options, env, codecs in [
        ([], {}, "blosc lz4"),
        ([], cloud, "zstd"),
        (["--profile", "fast_local"], cloud, "blosc lz4"),
    ]:
        convert("counts", tmp_path / "in.h5ad", f"file://{tmp_path}/out.zarr", "--overwrite", *options, env=env)
        described = json.loads(cytearc("info", tmp_path / "out.zarr", "--json").stdout)
        assert described["arrays"][0]["codecs"].startswith(codecs)
        assert (described["cells"], described["assays"][0]["features"], described["format_version"]) == (120, 90, 1)


def test_a_layout_that_cannot_fit_names_one_that_does(tmp_path):
    random_counts(cells=5000, genes=5000, density=0.01).write_h5ad(tmp_path / "in.h5ad")
    arguments = ["counts", tmp_path / "in.h5ad", tmp_path / "out.zarr"]
    small = {"CYTEARC_MEM_BUDGET": "100M"}
    message = refusal(convert, *arguments, "--unit-bytes", "1G", "--chunk-bytes", "100M", env=small)
    assert "the memory budget is 100.0 MiB" in message
    assert not (tmp_path / "out.zarr").exists()
    convert(*arguments, *message.split("or pass ")[1].split(",")[0].split(), env=small)


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_the_budget_is_a_cap_and_changes_no_byte(tmp_path, form):
    source = anndata.concat([random_counts(cells=2000, genes=2000)] * 25, index_unique="-")
    source.X = source.X.asformat(form)
    source.write_h5ad(tmp_path / "in.h5ad")
    assert source.X.nnz * 8 > (64 + 64) << 20
    tight = ["--mem-budget", "64M", "--threads", 8, "--tmp-dir", tmp_path]
    assert peak_mebibytes("cytearc-convert", "counts", tmp_path / "in.h5ad", tmp_path / "a", *tight) < 64 + 64
    assert peak_mebibytes("cytearc-convert", "repack", tmp_path / "a", tmp_path / "b", *tight) < 64 + 64
    assert peak_mebibytes("cytearc", "verify", tmp_path / "a", *tight) < 64 + 64
    convert("counts", tmp_path / "in.h5ad", tmp_path / "c", "--io", "plain", env={"CYTEARC_SIMD": "baseline"})
    assert contents(tmp_path / "a") == contents(tmp_path / "c")
