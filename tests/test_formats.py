"""`cytearc-convert counts` on AnnData Zarr, old h5ad, 10x v2, Matrix Market, loom, CSV and TSV."""

import gzip
import json
import shutil
import zipfile

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import zarr
from cytearc import DataStore
from scipy import sparse
from support import contents, convert, cytearc, peak_mebibytes, random_counts, refusal

BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.fixture
def imported(tmp_path):
    def imported(source, *options):
        imported.log = convert("counts", source, tmp_path / "out", "--overwrite", *options).stderr
        cytearc("verify", tmp_path / "out")
        return zarr.open_group(tmp_path / "out", mode="r")

    return imported


@pytest.fixture
def refused(tmp_path):
    def refused(source, *options):
        message = refusal(convert, "counts", source, tmp_path / "none", *options)
        assert not (tmp_path / "none").exists()
        return message

    return refused


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode(), 1) if path.suffix == ".gz" else text.encode())
    return path


def write_market(folder, matrix, prefix="", ending="", features="features"):
    """`matrix` is a Matrix Market file's text, with features in rows."""
    genes, cells, _ = map(int, next(line for line in matrix.splitlines()[:9] if line[:1].isdigit()).split())
    write(folder / f"{prefix}barcodes.tsv{ending}", "".join(f"{prefix}c{at}\n" for at in range(cells)))
    write(folder / f"{prefix}{features}.tsv{ending}", "".join(f"e{at}\tG{at // 2}\n" for at in range(genes)))
    return write(folder / f"{prefix}matrix.mtx{ending}", matrix)


def assert_holds(store, source):
    np.testing.assert_array_equal(store["RNA/counts"][:], sparse.csr_matrix(source.X).toarray())
    assert list(store["cellData/ids"][:]) == list(source.obs_names)
    assert list(store["RNA/featureData/ids"][:]) == list(source.var_names)


def annotated():
    source = random_counts(cells=300)
    source.obs["kind"] = pd.Categorical(["é", "b", None] * 100)
    source.obs["age"] = pd.array([30, None, 7] * 100, dtype="Int16")
    source.obsm["X_pca"] = np.random.default_rng(0).normal(size=(300, 7)).astype("f4")
    source.obsm["proteins"] = pd.DataFrame({"CD4": range(300), "CD8": 0.5}, index=source.obs_names)
    source.obsm["sparse"] = source.X.copy()
    source.uns["note"] = "x"
    return source


def write_zarr(source, path, version):
    anndata.io.write_elem(zarr.open_group(path, mode="w", zarr_format=version), "/", source)
    return path


def zipped(folder, method=zipfile.ZIP_STORED, top=""):
    with zipfile.ZipFile(folder.with_suffix(".zip"), "w", method) as archive:
        for name, content in contents(folder).items():
            archive.writestr(top + name, b"an older copy")
            archive.writestr(top + name, content)
        archive.writestr("__MACOSX/._x", b"")
    return folder.with_suffix(".zip")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix, lambda matrix: matrix.toarray()])
def test_zarr_gives_the_store_that_h5ad_gives(imported, tmp_path, version, form):
    source = annotated()
    source.X = form(source.X)
    source.write_h5ad(tmp_path / "in.h5ad")
    assert_holds(imported(tmp_path / "in.h5ad"), source)
    expected, folder = contents(tmp_path / "out"), write_zarr(source, tmp_path / "in.zarr", version)
    for method, top in [(None, ""), (zipfile.ZIP_STORED, ""), (zipfile.ZIP_DEFLATED, "in.zarr/")]:
        imported(folder if method is None else zipped(folder, method, top))
        assert contents(tmp_path / "out") == expected


def test_a_large_deflated_shard(imported, tmp_path):
    source = random_counts(cells=2000, genes=2000)
    folder = write_zarr(source, tmp_path / "in.zarr", 3)
    zarr.create_array(
        folder / "X/data", data=source.X.data, chunks=(50_000,), shards=(2_000_000,), compressors=None, overwrite=True
    )
    assert_holds(imported(zipped(folder, zipfile.ZIP_DEFLATED), "--tmp-dir", tmp_path), source)


def test_damaged_zarr(refused, tmp_path):
    folder = write_zarr(random_counts(), tmp_path / "in.zarr", 2)
    assert "is the output too" in refusal(convert, "counts", folder, folder, "--overwrite")
    whole, chunk = zipped(folder).read_bytes(), (folder / "X/data/0").read_bytes()
    (tmp_path / "in.zip").write_bytes(whole[:-500])
    assert "in.zip: it is cut short" in refused(tmp_path / "in.zip")
    (tmp_path / "in.zip").write_bytes(whole.replace(chunk, chunk[:-1] + bytes([chunk[-1] ^ 1])))
    assert "in.zip/X/data/0" in refused(tmp_path / "in.zip")
    (folder / "X/data/0").write_bytes(chunk[:-9])
    assert "in.zarr/X/data/0" in refused(folder)
    zarr.open_array(folder / "X/indptr")[5] = 1
    assert "in.zarr/X/indptr is damaged: its element 5 is 1" in refused(folder)


def test_embeddings_are_kept_opened_and_repacked(imported, tmp_path):
    source = annotated()
    source.write_h5ad(tmp_path / "in.h5ad")
    imported(tmp_path / "in.h5ad")
    assert "left out: obsm/sparse, uns/note" in imported.log
    convert("repack", tmp_path / "out", tmp_path / "again", "--profile", "cloud")
    for path in [tmp_path / "out", tmp_path / "again"]:
        opened, kept = DataStore(str(path)), zarr.open_group(path / "obsm", mode="r")
        assert (opened.cells.N, list(opened.assay_names)) == (300, ["RNA"])
        np.testing.assert_array_equal(kept["X_pca"][:], source.obsm["X_pca"], strict=True)
        np.testing.assert_array_equal(kept["proteins"][:], source.obsm["proteins"])
        assert kept["proteins"].attrs["columns"] == ["CD4", "CD8"]


@pytest.mark.parametrize("name", ["pbmc68k_reduced_legacy.h5ad", "anndata_0_6.h5ad"])
def test_old_h5ad_equals_anndata(data, imported, name):
    source, store = anndata.read_h5ad(data / "counts" / name), imported(data / "counts" / name, "--matrix", "X")
    assert_holds(store, source)
    for table, group in [(source.obs, "cellData"), (source.var, "RNA/featureData")]:
        for column in table:
            assert store[group][column][:].tolist() == table[column].tolist()
    for key, values in source.obsm.items():
        if not sparse.issparse(values):
            np.testing.assert_array_equal(store["obsm"][key][:], values, strict=True)


def test_old_h5ad_with_awkward_records(imported, tmp_path):
    ids, text = [f"é{cell}" for cell in range(5000)], h5py.string_dtype()
    with h5py.File(tmp_path / "old.h5ad", "w") as file:
        file["X"] = np.ones((5000, 2), "f4")
        fields = [("cell", text), ("a/b", ">i4"), ("kind", "i1"), ("note", text)]
        file["obs"] = np.array([(id, at, at % 3 - 1, "x" * (at % 2)) for at, id in enumerate(ids)], fields)
        file["var"] = np.array([("G", 7), ("G", 0)], [("index", "S3"), ("kind", "i1")])
        file["uns/kind_categories"] = np.array(["u", "v"], "S")
    store = imported(tmp_path / "old.h5ad")
    assert (list(store["cellData/ids"][:]), list(store["cellData/a_b"][:])) == (ids, list(range(5000)))
    assert (list(store["cellData/kind"][:3]), list(store["cellData/note"][:2])) == (["", "u", "v"], ["", "x"])
    assert (list(store["RNA/featureData/kind"][:]), list(store["RNA/featureData/ids"][:])) == ([7, 0], ["G", "G-1"])


def test_old_zarr_gives_the_store_that_old_h5ad_gives(data, imported, tmp_path):
    path, root = data / "counts/pbmc68k_reduced_legacy.h5ad", zarr.open_group(tmp_path / "in", zarr_format=2)
    with h5py.File(path) as file:
        for name in ["X", "obs", "var", "obsm", *(f"uns/{name}" for name in file["uns"] if "_categories" in name)]:
            values = file[name][:]
            if name == "obs":
                values = values.astype(
                    [("index", "<U16"), *((name, values.dtype[name]) for name in values.dtype.names[1:])]
                )
            if name == "obsm":
                # zarr-python no longer writes fields that are arrays.
                fields = {"dtype": [["X_pca", "<f4", [50]], ["X_umap", "<f8", [2]]], "compressor": None}
                write(tmp_path / "in/obsm/.zarray", json.dumps(fields | {"shape": [700], "chunks": [700]}))
                values.tofile(tmp_path / "in/obsm/0")
            else:
                root.create_array(name, data=values, chunks=(300,) * values.ndim)
    imported(path, "--matrix", "X")
    expected = contents(tmp_path / "out")
    imported(tmp_path / "in")
    assert contents(tmp_path / "out") == expected


@pytest.mark.parametrize(("file", "folder"), [("tenx_v2.h5", "tenx_v2_mtx"), ("tenx_v3.h5", "tenx_v3_mtx")])
def test_a_10x_file_equals_its_folder(data, imported, file, folder):
    def parts(store):
        return [store[name][:].tolist() for name in ["RNA/counts", "cellData/ids", "RNA/featureData/names"]]

    assert parts(imported(data / "counts" / file)) == parts(imported(data / "counts" / folder))


def test_genomes_are_named(data, imported, refused, tmp_path):
    file = data / "counts/tenx_v2_two_genomes.h5"
    assert "--genome with one of another_genome, hg19_chr21" in refused(file)
    assert "no genome 'mm10'" in refused(file, "--genome", "mm10")
    assert "leave out --genome" in refused(data / "counts/tenx_v3.h5", "--genome", "mm10")
    for genome in ["hg19", "mm10"]:
        write_market(tmp_path / "in" / genome, f"{BANNER}1 1 1\n1 1 {genome[2:]}\n", features="genes")
    assert "--genome with one of hg19, mm10" in refused(tmp_path / "in")
    assert imported(tmp_path / "in", "--genome", "mm10")["RNA/counts"][0, 0] == 10


def test_a_loom_keeps_its_attributes(data, imported):
    store = imported(data / "counts/starmap_cortex.loom")
    with h5py.File(data / "counts/starmap_cortex.loom") as file:
        np.testing.assert_array_equal(store["RNA/countsT"][:], file["matrix"])
        np.testing.assert_array_equal(store["obsm/Spatial_coordinates"][:], file["col_attrs/Spatial_coordinates"])
        assert list(store["RNA/featureData/names"][:]) == list(file["row_attrs/Gene"].asstr())
    assert list(np.unique_counts(store["cellData/BatchID"][:]).counts) == [1123, 1367, 1214]
    assert "has no CellID" in imported.log


@pytest.mark.parametrize("chunks", [None, (7, 50)])
def test_a_loom_of_many_cells(imported, tmp_path, chunks):
    source = random_counts(cells=20_000, genes=20)
    with h5py.File(tmp_path / "in.loom", "w") as file:
        file.create_dataset("matrix", data=source.X.toarray().T, chunks=chunks)
        file["col_attrs/obs_names"], file["row_attrs/var_names"] = list(source.obs_names), list(source.var_names)
    assert_holds(imported(tmp_path / "in.loom"), source)


def test_loom_layers(imported, tmp_path):
    with h5py.File(tmp_path / "in.loom", "w") as file:
        file["matrix"], file["layers/spliced"] = [[1, 0, 2], [0, 0, 3]], [[0.5, 0, 0], [0, 0, 1]]
        file["row_attrs/Accession"], file["row_attrs/Gene"] = ["e1", "e2"], ["G", "G"]
        file["col_attrs/CellID"], file["col_attrs/a/b"] = ["x", "y", "z"], [[b"p"], [b"q"], [b"r"]]
    store = imported(tmp_path / "in.loom", "--matrix", "spliced")
    assert store["RNA/countsT"][:].tolist() == [[0.5, 0, 0], [0, 0, 1]]
    assert [list(store["RNA/featureData"][name][:]) for name in ["ids", "names"]] == [["e1", "e2"], ["G", "G"]]
    assert [list(store["cellData"][name][:]) for name in ["ids", "a_b"]] == [list("xyz"), list("pqr")]
    assert "left out: X" in imported.log


@pytest.mark.parametrize("ending", ["", ".gz"])
def test_market_entries_in_any_order_and_spelling(imported, tmp_path, ending):
    entries = "3 4 1\r\n1 1 0\n\n  2\t1   2.50e+00 \n% note\n3 4 300\n1e+00 4 -1\n1 3 123456789012"
    store = imported(write_market(tmp_path / "in", f"{BANNER}% note\n\n3 4 6\n{entries}", ending=ending))
    assert store["RNA/counts"][:].tolist() == [[0, 2.5, 0], [0, 0, 0], [123456789012, 0, 0], [-1, 0, 301]]
    assert list(store["RNA/featureData/names"][:]) == ["G0", "G0", "G1"]
    pattern = write_market(tmp_path / "other", f"{BANNER.replace('real', 'pattern')}2 1 1\n2 1\n", ending=ending)
    assert imported(pattern)["RNA/counts"][:].tolist() == [[0, 1]]


def test_market_files_of_an_archive(imported, refused, tmp_path):
    folder = tmp_path / "GSE1_RAW"
    first = write_market(folder, f"{BANNER}2 1 1\n1 1 5\n", "GSM1_a.", ".gz", "genes")
    assert list(imported(folder)["cellData/ids"][:]) == ["GSM1_a.c0"]
    second = write_market(folder, f"{BANNER}2 1 1\n2 1 7\n", "GSM1_a2_")
    assert "one of GSM1_a.matrix.mtx.gz, GSM1_a2_matrix.mtx" in refused(folder)
    assert list(imported(second)["cellData/ids"][:]) == ["GSM1_a2_c0"]
    (folder / "GSM1_a.genes.tsv.gz").unlink()
    assert "no table of features" in refused(first)
    (folder / "GSM1_a2_features.tsv").rename(folder / "GSE1_features.tsv")
    assert [imported(path)["RNA/counts"][:].tolist() for path in [first, second]] == [[[5, 0]], [[0, 7]]]


def test_market_with_cells_in_rows_and_headed_tables(imported, tmp_path):
    write(tmp_path / "in/count_matrix.mtx", f"{BANNER}2 3 1\n1 3 4\n")
    write(tmp_path / "in/all_genes.csv", "gene_id,gene_name\ne1,A\ne2,B\ne3,C\n")
    write(tmp_path / "in/cell_metadata.csv", 'bc_wells,sample\nx,"a,b"\ny,c\n')
    store = imported(tmp_path / "in")
    assert store["RNA/counts"][:].tolist() == [[0, 0, 4], [0, 0, 0]]
    assert (list(store["RNA/featureData/names"][:]), list(store["cellData/sample"][:])) == (list("ABC"), ["a,b", "c"])


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("1 1 1\n", "line 3: it ends after 1 entries, and line 2 promises 2"),
        ("1 1 1\n2 2", "line 4: it has 2 fields"),
        ("1 1\n2 2 1\n", "line 3: it has 2 fields"),
        ("1 1 1\n2 4 1\n", "line 4: its column '4' is not from 1 to 3"),
        ("0 1 1\n2 2 1\n", "line 3: its row '0'"),
        ("1 1 nan\n2 2 1\n", "line 3: 'nan' is not a number"),
        ("1 1 1\n2 2 1\n2 3 1\n", "line 5: it ends after 3 entries"),
    ],
)
def test_bad_market_entries(refused, tmp_path, entries, expected):
    assert f"matrix.mtx {expected}" in refused(write_market(tmp_path / "in", f"{BANNER}2 3 2\n{entries}"))


def test_market_tables_must_fit(refused, tmp_path):
    matrix = write_market(tmp_path / "in", f"{BANNER}2 5 0\n")
    write(tmp_path / "in/barcodes.tsv", "a\nb\nc\nd\ne\nf\n")
    assert "barcodes.tsv has 6 lines" in refused(matrix)
    write(tmp_path / "in/features.tsv", "e1\tA\ne2")
    assert "features.tsv line 2: it has 1 fields" in refused(matrix)


@pytest.mark.parametrize("rows", ["cells", "features"])
@pytest.mark.parametrize(
    ("name", "data_type", "options"),
    [
        ("in.csv", "i4", {}),
        ("in.tsv.gz", "f8", {"sep": "\t"}),
        ("in.txt", "i4", {"sep": " ", "index_label": False, "quoting": 2}),
        ("in.csv", "f8", {"sep": ";", "lineterminator": "\r\n", "encoding": "utf-8-sig", "float_format": "%.3e"}),
        ("in.csv", "i4", {"lineterminator": "\r", "quoting": 1}),
    ],
)
def test_tables_as_people_save_them(imported, refused, tmp_path, rows, name, data_type, options):
    source = random_counts(cells=700, genes=500, density=0.1)
    source.obs_names = ['a, "b"', *source.obs_names[1:]]
    source.X = source.X.toarray().astype(data_type)
    source.X[3], source.X[-1, -1] = 0, 2.5
    (source.to_df() if rows == "cells" else source.to_df().T).to_csv(tmp_path / name, **options)
    assert_holds(imported(tmp_path / name, "--rows", rows), source)
    assert "pass --rows cells or --rows features" in refused(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("gene,a,b\nx,1,2\n", ["a", "b"]),
        ("Barcode,a,b\nx,1,2\n", ["x"]),
        (",a,b\nAAACCTGAGC-1,1,2\n", ["AAACCTGAGC-1"]),
        (",Actb,b\nx,1,2\n", ["x"]),
        ("A title,,\n,,\n,0,1\nENSG00000243485,1,2\n,,\n", ["0", "1"]),
    ],
)
def test_labels_show_the_orientation(imported, tmp_path, text, cells):
    assert list(imported(write(tmp_path / "in.csv", text))["cellData/ids"][:]) == cells


@pytest.mark.parametrize("text", ["gene,a\nx,1\nTotal,1\n", "gene,a,Total\nx,1,1\n"])
def test_totals_are_not_taken_for_counts(tmp_path, text):
    assert "'Total' comes last" in refusal(convert, "counts", write(tmp_path / "in.csv", text), tmp_path / "out.zarr")


def test_columns_of_text_at_either_end_are_kept(imported, tmp_path):
    store = imported(write(tmp_path / "in.csv", "gene_id,gene_name,a,note\n7,G,1,u\n8,G,0,v\n9,H,2,w\n"))
    assert list(store["RNA/featureData/note"][:]) == list("uvw")
    assert (list(store["RNA/featureData/names"][:]), store["RNA/counts"][:].tolist()) == (list("GGH"), [[1, 0, 2]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gene,a,b\nx,1,2\n\ny,1\nz,3,4\n", " line 4: it has 2 fields where 3 are needed"),
        ("gene,a,b\nx,1,2\ny,1,2,3\nz,3,4\n", " line 3: it has 4 fields"),
        ("gene,a,b\nx,1,2\ny,,2\n", " line 3: under 'a', a value is missing"),
        ("gene,a,b\n,1,2\n", " line 2: its first field is empty"),
        ("gene,a,b\nx,NA,2\n", " line 2: under 'a', 'NA' is not a number"),
        ("gene;a;b\nx;1;2,5\n", " line 2: under 'b', '2,5' is not a number"),
        ("ACTB,1,2\ny,3,4\n", " line 1: it holds values where a header is needed"),
        ("ACTB,B2M\n1,2\n3,4\n", " line 1: the first column, 'ACTB', holds numbers"),
        ("gene,ACTB,b\nx,1,2\n", ": its labels do not show"),
    ],
)
def test_bad_tables(refused, tmp_path, text, expected):
    assert f"in.csv{expected}" in refused(write(tmp_path / "in.csv", text))


def test_faults_far_into_a_file(refused, tmp_path):
    lines = ["gene,a,b", *(f"g{at},{at},0" for at in range(600_000))]
    path = write(tmp_path / "in.csv.gz", "\n".join(lines))
    path.write_bytes(path.read_bytes()[:-4])
    assert "in.csv.gz line 600001: it is cut short" in refused(path)
    lines[500_000] = "short,1"
    assert "in.csv line 500001: it has 2 fields" in refused(write(tmp_path / "in.csv", "\n".join(lines)))


@pytest.mark.parametrize("form", ["market", "cells", "features"])
def test_text_larger_than_the_budget(tmp_path, form):
    part = random_counts(cells=600, genes=1000, density=0.9).X.astype("i4")
    whole, source = sparse.vstack([part] * 24), tmp_path / "in.csv"
    assert whole.nnz * 12 > (64 + 64) << 20
    if form == "market":
        source, whole = write_market(tmp_path / "in", f"{BANNER}1000 {whole.shape[0]} 0\n"), whole.tocoo()
        order = np.random.default_rng(0).permutation(whole.nnz)
        scipy.io.mmwrite(source, sparse.coo_array((whole.data[order], (whole.col[order], whole.row[order]))))
    else:
        dense = part.toarray() if form == "cells" else part.toarray().T
        lines = ["".join(f",{value}" for value in row) for row in dense.tolist()]
        lines = lines * 24 if form == "cells" else [line * 24 for line in lines]
        header = "".join(f",x{at}" for at in range(lines[0].count(",")))
        write(source, "\n".join([header, *(f"y{at}{line}" for at, line in enumerate(lines))]))
    arguments = ["counts", source, tmp_path / "out", *(["--rows", form] if form != "market" else [])]
    tight = ["--mem-budget", "64M", "--threads", 8, "--tmp-dir", tmp_path]
    assert peak_mebibytes("cytearc-convert", *arguments, *tight) < 64 + 64
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out/RNA/counts")[:], whole.toarray())
    spilled = contents(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    convert(*arguments)
    assert contents(tmp_path / "out") == spilled
