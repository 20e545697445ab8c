"""CyteArc's readers and writers, as spellings of `import_counts`, `subset`, `merge` and `export`."""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, Unpack

from ._assay import Assay
from ._limits import Location
from ._operations import import_counts, merge
from ._options import OutputOptions
from ._store import DataStore


class _Reader:
    def __init__(self, source: Any, **options: Any) -> None:
        self._source, self._options = source, options


class H5adReader(_Reader):
    """An AnnData file. `matrix_key` is "X", "raw/X" or "layers/NAME", and `feature_name_key` a column of `var`."""

    def __init__(self, h5ad_fn: Location, *, feature_name_key: str | None = None, matrix_key: str = "X") -> None:
        names = "ids" if feature_name_key == "_index" else feature_name_key
        super().__init__(h5ad_fn, matrix="raw" if matrix_key == "raw/X" else matrix_key, feature_names=names)


class CrH5Reader(_Reader):
    """Cell Ranger's HDF5 file."""

    def __init__(self, h5_fn: Location) -> None:
        super().__init__(h5_fn)


class CrDirReader(_Reader):
    """Cell Ranger's folder."""

    def __init__(self, loc: Location) -> None:
        super().__init__(loc)


class MtxReader(_Reader):
    """A Matrix Market file, with its tables of features and barcodes beside it."""

    def __init__(self, matrix_path: Location) -> None:
        super().__init__(matrix_path)


class CSVReader(_Reader):
    """A table of counts. Its separator and its column of ids are detected."""

    def __init__(self, csv_fn: Location, *, rows_are_cells: bool = True) -> None:
        super().__init__(csv_fn, rows="cells" if rows_are_cells else "features")


class _Writer:
    _write: Callable[[], DataStore]

    def dump(self, batch_size: int | None = None) -> DataStore:
        """Writes the store, and opens it. The budget sizes the batches."""
        return self._write()


class CrToZarr(_Writer):
    """Imports 10x counts, with an assay for each type of feature."""

    def __init__(self, cr: _Reader, zarr_loc: Location, **options: Unpack[OutputOptions]) -> None:
        self._write = partial(import_counts, cr._source, zarr_loc, **cr._options, **options)


MtxToZarr = CrToZarr


class H5adToZarr(_Writer):
    """Imports counts as one assay."""

    def __init__(
        self, h5ad: _Reader, zarr_loc: Location, assay_name: str | None = None, **options: Unpack[OutputOptions]
    ) -> None:
        assay = assay_name or "RNA"
        self._write = partial(import_counts, h5ad._source, zarr_loc, assay=assay, **h5ad._options, **options)


CSVtoZarr = H5adToZarr


class SparseToZarr(_Writer):
    """Imports a SciPy matrix of cells by features as one assay."""

    def __init__(
        self,
        csr_mat: Any,
        zarr_loc: Location,
        cell_ids: Sequence[str],
        feature_ids: Sequence[str],
        assay_name: str | None = None,
        *,
        feature_names: Sequence[str] | None = None,
        **options: Unpack[OutputOptions],
    ) -> None:
        import pandas as pd

        names = {} if feature_names is None else {"gene_symbols": [str(name) for name in feature_names]}
        tables = {"obs": pd.DataFrame(index=cell_ids), "var": pd.DataFrame(names, index=feature_ids)}
        others: dict[str, Any] = {part: {} for part in ("layers", "obsm", "obsp", "varm", "varp", "uns")}
        source = SimpleNamespace(X=csr_mat, raw=None, **tables, **others)
        self._write = partial(import_counts, source, zarr_loc, assay=assay_name or "RNA", **options)


class SubsetZarr(_Writer):
    """Copies the cells that the column `cell_key` marks, or the numbers `cell_idx`, of some assays of one store."""

    def __init__(
        self,
        zarr_loc: Location,
        assays: Sequence[Assay],
        *,
        cell_key: str | None = None,
        cell_idx: Any = None,
        overwrite_existing_file: bool = False,
        **options: Unpack[OutputOptions],
    ) -> None:
        if (cell_key is None) == (cell_idx is None) or len({assay._store.zarr_loc for assay in assays}) != 1:
            raise ValueError("give the assays of one store, and either cell_key or cell_idx")
        store, names = assays[0]._store, [assay.name for assay in assays]
        cells = store.cells.active_index(cell_key) if cell_idx is None else cell_idx
        options.setdefault("overwrite", overwrite_existing_file)
        self._write = partial(store.subset, zarr_loc, cells=cells, assays=names, **options)


class DataStoreMerge(_Writer):
    """Merges stores. Cells keep their order, and are called NAME__ID."""

    def __init__(
        self, datasets: Sequence[DataStore], zarr_path: Location, names: Sequence[str], **options: Any
    ) -> None:
        self._write = partial(merge, datasets, zarr_path, names=names, prefix_ids=True, **options)


def to_h5ad(assay: Assay, h5ad_filename: Location, **options: Any) -> None:
    """Writes an assay as h5ad. It takes the keywords of `DataStore.export`."""
    assay._store.export(h5ad_filename, from_assay=assay.name, format="h5ad", **options)


def to_mtx(assay: Assay, mtx_directory: Location, **options: Any) -> None:
    """Writes an assay as a compressed Matrix Market folder. It takes the keywords of `DataStore.export`."""
    assay._store.export(mtx_directory, from_assay=assay.name, format="mtx", **options)
