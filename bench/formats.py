"""The same counts in every format that is imported, raced against CyteArc where it reads that format."""

import gzip
import shutil
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import h5py
import inputs
import numpy as np
import scipy.io
import zarr
from measure import Cost, files, ours, peer, publish
from scipy import sparse

CELLS = 10_000
BUDGET = ["--mem-budget", "256M"]
HEADER = ["Format", "Time", "Peak memory", "CyteArc", "Its memory", "Speed", "Time at 10×", "Memory at 10×"]


def write_zarr(source: Any, path: Path, version: int) -> None:
    anndata.io.write_elem(zarr.open_group(path, mode="w", zarr_format=version), "/", source)


def write_zip(source: Any, path: Path) -> None:
    folder = path.with_suffix(".unzipped")
    write_zarr(source, folder, 3)
    with zipfile.ZipFile(path, "w") as archive:
        for file in files(folder):
            archive.write(file, file.relative_to(folder))
    shutil.rmtree(folder)


def write_arrays(group: Any, matrix: Any, **options: object) -> None:
    for name in ["data", "indices", "indptr"]:
        group.create_dataset(name, data=getattr(matrix, name), compression="gzip", compression_opts=1, **options)


def write_old_h5ad(source: Any, path: Path) -> None:
    with h5py.File(path, "w") as file:
        for name, index in [("obs", source.obs_names), ("var", source.var_names)]:
            file[name] = np.array([(label,) for label in index], [("index", "S24")])
        write_arrays(file.create_group("X"), source.X)
        file["X"].attrs.update(h5sparse_format="csr", h5sparse_shape=source.shape)


def write_tenx(source: Any, path: Path) -> None:
    with h5py.File(path, "w") as file:
        group = file.create_group("GRCh38")
        write_arrays(group, source.X.astype("i4"), shuffle=True)
        group["shape"], group["barcodes"] = source.shape[::-1], np.array(source.obs_names, "S")
        group["genes"] = group["gene_names"] = np.array(source.var_names, "S")


def write_loom(source: Any, path: Path) -> None:
    with h5py.File(path, "w") as file:
        matrix = file.create_dataset("matrix", source.shape[::-1], "f4", chunks=(64, 64), compression=2)
        for start in range(0, source.n_obs, 512):
            matrix[:, start : start + 512] = source.X[start : start + 512].toarray().T
        file["col_attrs/CellID"] = np.array(source.obs_names, "S")
        file["row_attrs/Gene"] = np.array(source.var_names, "S")


def opened(path: Path) -> Any:
    return gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb")


def write_market(source: Any, path: Path, ending: str = "", shuffled: bool = False) -> None:
    path.mkdir()
    matrix = source.X.astype("i4").tocoo().T
    if shuffled:
        order = np.random.default_rng(0).permutation(matrix.nnz)
        matrix = sparse.coo_matrix((matrix.data[order], (matrix.row[order], matrix.col[order])), matrix.shape)
    scipy.io.mmwrite(path / "plain.mtx", matrix)
    with (path / "plain.mtx").open("rb") as plain, opened(path / f"matrix.mtx{ending}") as file:
        shutil.copyfileobj(plain, file)
    (path / "plain.mtx").unlink()
    genes = [f"{name}\t{name}\tGene Expression" for name in source.var_names]
    for name, lines in [("barcodes", source.obs_names), ("features", genes)]:
        with opened(path / f"{name}.tsv{ending}") as file:
            file.write("".join(f"{line}\n" for line in lines).encode())


def write_table(source: Any, path: Path, by_gene: bool = False) -> None:
    source = source.T if by_gene else source
    matrix = sparse.csr_matrix(source.X, dtype="i4")
    with opened(path) as file:
        file.write(",".join(["gene" if by_gene else "cell", *source.var_names]).encode() + b"\n")
        for row, label in enumerate(source.obs_names):
            entries = slice(*matrix.indptr[row : row + 2])
            *gaps, last = (np.diff([-1, *matrix.indices[entries].tolist(), source.n_vars]) - 1).tolist()
            values = (f"{',0' * gap},{value}" for gap, value in zip(gaps, matrix.data[entries].tolist(), strict=True))
            file.write(f"{label}{''.join(values)}{',0' * last}\n".encode())


# Each format's file name and writer, and CyteArc's job if it reads the format.
FORMATS: dict[str, tuple[str, Callable[[Any, Path], None], str | None]] = {
    "h5ad before 0.7, gzip": ("old.h5ad", write_old_h5ad, "cytearc_import"),
    "10x HDF5 v2": ("v2.h5", write_tenx, "cytearc_import"),
    "Matrix Market": ("market", write_market, "cytearc_import_text"),
    "Matrix Market, gzip": ("market_gz", partial(write_market, ending=".gz"), "cytearc_import_text"),
    "Matrix Market, shuffled": ("market_shuffled", partial(write_market, shuffled=True), "cytearc_import_text"),
    "CSV, cells in rows": ("cells.csv", write_table, "cytearc_import_text"),
    "CSV, genes in rows, gzip": ("genes.csv.gz", partial(write_table, by_gene=True), None),
    "AnnData Zarr v2": ("v2.zarr", partial(write_zarr, version=2), None),
    "AnnData Zarr v3": ("v3.zarr", partial(write_zarr, version=3), None),
    "AnnData Zarr v3, zipped": ("v3.zarr.zip", write_zip, None),
    "loom": ("counts.loom", write_loom, None),
}


def prepared(folder: Path, name: str, cells: int) -> Path:
    """The first `cells` of the counts in one format."""
    file, write, _ = FORMATS[name]
    path = folder / f"formats_{cells}" / file
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        whole = anndata.read_h5ad(inputs.counts(folder), backed="r")
        source = anndata.AnnData(whole.X[:cells], whole.obs[[]][:cells], whole.var[[]])
        write(source, path)
    return path


def fingerprint(store: Path) -> str:
    return str(zarr.open_array(store / "RNA" / "counts").attrs["content_fingerprint"])


def imported(source: Path, store: Path, repeats: int) -> Cost:
    clear = partial(shutil.rmtree, store, ignore_errors=True)
    return ours("cytearc-convert", "counts", source, store, *BUDGET, repeats=repeats, before=clear)


def against_cytearc(name: str, folder: Path, work: Path) -> list[str]:
    source, job = prepared(folder, name, CELLS), FORMATS[name][2]
    cost = imported(source, work / "ours.zarr", 3)
    if job is None:
        return [*cost.cells(), "", "", ""]
    shutil.rmtree(work / "theirs.zarr", ignore_errors=True)
    baseline = peer(job, source, work / "theirs.zarr")
    assert fingerprint(work / "ours.zarr") == fingerprint(work / "theirs.zarr")
    return [*cost.cells(), *baseline.cells(), f"**{baseline.seconds / cost.seconds:.1f}×**"]


def at_ten_times(name: str, folder: Path, work: Path) -> list[str]:
    source = prepared(folder, name, 10 * CELLS)
    cost = imported(source, work / "ours.zarr", 1)
    # Together these inputs would take 13 GB.
    shutil.rmtree(source.parent)
    return cost.cells()


def race(folder: Path, work: Path) -> None:
    rows = [[name] for name in FORMATS]
    for measure in [against_cytearc, at_ten_times]:
        found = set()
        for row in rows:
            row += measure(row[0], folder, work)
            found.add(fingerprint(work / "ours.zarr"))
        assert len(found) == 1
    publish("formats", HEADER, rows)
