"""An AnnData object as the native module takes it. No matrix is loaded whole: lazy ones are read block by block."""

import os
import threading
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ._tables import Column

Reader = Callable[[int, int], Any]
# About the elements, zeros included, in a block of a lazy matrix that has no blocks of whole rows.
BLOCK_ELEMENTS = 1 << 27


@dataclass(frozen=True)
class Frame:
    """A table: what reads a range of rows of its index, and of each column."""

    index_name: str
    rows: int
    readers: list[Reader]

    @classmethod
    def of(cls, table: Any) -> "Frame":
        if not isinstance(table, pd.DataFrame):
            index, table = table.true_index, table.to_memory()
            table = table.drop(columns=index.name or "_index", errors="ignore").set_axis(index)
        columns = [("ids", pd.Series(table.index.astype(str))), *table.items()]
        readers: list[Reader] = [partial(_column, str(name), _of_one_type(values)) for name, values in columns]
        is_named = table.index.name not in (None, "_anndata_unnamed_index")
        return cls(str(table.index.name) if is_named else "_index", len(table), readers)


def _of_one_type(values: pd.Series) -> pd.Series:
    values = values.convert_dtypes() if values.dtype == object else values
    return values.astype("string") if values.dtype == object else values


def _column(name: str, values: pd.Series, start: int, stop: int) -> Column:
    return Column.of(name, values.iloc[start:stop])


def _elements(array: Any, start: int, stop: int) -> Column:
    rows = np.asarray(array[start:stop]).reshape(-1)
    return Column.of("", rows if rows.dtype.kind in "biuf" else pd.array(rows, dtype="string"))


@dataclass(frozen=True)
class Stored:
    """A matrix that is exactly an element of an h5ad or a Zarr folder, and so is read without Python."""

    file: str
    path: str

    @classmethod
    def behind(cls, matrix: Any) -> "Stored | None":
        if _is_dask(matrix):
            # What `read_lazy` returns has one step, and whatever is done to it adds another.
            layers = list(matrix.dask.layers.values())
            inputs = getattr(layers[0], "indices", None) if len(layers) == 1 else None
            step = inputs[0][0] if inputs else None
            if not isinstance(step, partial) or step.func.__name__ != "make_dask_chunk" or step.keywords:
                return None
            source, path = step.args
            return cls(str(source), path.strip("/")) if isinstance(source, Path) else cls.behind(source)
        node = getattr(matrix, "group", matrix)
        library = type(node).__module__.partition(".")[0]
        if library == "h5py" and node.file.mode == "r" and node.name and os.path.isfile(node.file.filename):
            return cls(node.file.filename, node.name.strip("/"))
        if library == "zarr" and isinstance(root := getattr(node.store, "root", None), Path) and node.path:
            return cls(str(root), node.path)
        return None


def _is_dask(array: Any) -> bool:
    return hasattr(array, "__dask_graph__")


class Blocks:
    """The blocks of lazy matrices that were computed last, which several threads read parts of."""

    KEPT = 3

    def __init__(self) -> None:
        self._kept: dict[tuple[object, int], Any] = {}
        self._lock = threading.Lock()

    def get(self, compute: Callable[[int], Any], block: int) -> Any:
        with self._lock:
            if (compute, block) not in self._kept:
                if len(self._kept) == self.KEPT:
                    del self._kept[next(iter(self._kept))]
                self._kept[compute, block] = compute(block)
            return self._kept[compute, block]


@dataclass(frozen=True)
class Rows:
    """A matrix of which `read` returns a range of rows. `starts` is its `indptr`, if that is known."""

    shape: tuple[int, int]
    dense: bool
    starts: NDArray[np.uint64] | None
    read: Reader

    @classmethod
    def of(cls, matrix: Any, blocks: Blocks) -> "Rows":
        if sparse.issparse(matrix):
            rows = matrix.tocsr()
            return cls(rows.shape, False, rows.indptr.astype(np.uint64), partial(_entries, rows))
        if isinstance(matrix, np.ndarray):
            return cls(matrix.shape, True, None, lambda start, stop: _entries(_csr(matrix[start:stop])))
        edges, compute = _dask_blocks(matrix) if _is_dask(matrix) else _slices(matrix)
        empty = _csr(np.empty((0, matrix.shape[1]), matrix.dtype))

        def read(start: int, stop: int) -> Any:
            if start == stop:
                return _entries(empty)
            first, last = (bisect_right(edges, row) - 1 for row in (start, stop - 1))
            if first == last:
                rows = blocks.get(compute, first)
                return _entries(rows, start - edges[first], stop - edges[first])
            parts = [
                blocks.get(compute, at)[max(start - edges[at], 0) : stop - edges[at]] for at in range(first, last + 1)
            ]
            return _entries(sparse.vstack(parts, format="csr"))

        return cls(matrix.shape, _is_dense(matrix), None, read)


def _is_dense(array: Any) -> bool:
    return not hasattr(getattr(array, "_meta", array), "format")


def _csr(block: Any) -> Any:
    if sparse.issparse(block):
        return block.tocsr()
    return sparse.csr_matrix(block.astype(np.float32) if block.dtype == np.float16 else block)


def _entries(rows: Any, start: int = 0, stop: int | None = None) -> tuple[NDArray[Any], ...]:
    indptr = rows.indptr[start : None if stop is None else stop + 1]
    entries = slice(indptr[0], indptr[-1])
    return rows.data[entries], rows.indices[entries].astype(np.uint32), (indptr - indptr[0]).astype(np.uintp)


def _block_rows(matrix: Any) -> int:
    return max(1, BLOCK_ELEMENTS // max(1, int(matrix.shape[1])) // (8 if _is_dense(matrix) else 1))


def _slices(matrix: Any) -> tuple[list[int], Callable[[int], Any]]:
    step = _block_rows(matrix)
    return list(range(0, matrix.shape[0], step)), lambda block: _csr(matrix[block * step : (block + 1) * step])


def _dask_blocks(matrix: Any) -> tuple[list[int], Callable[[int], Any]]:
    import dask
    from dask.optimization import cull

    if matrix.numblocks[1] > 1 and max(matrix.chunks[0]) > (step := 8 * _block_rows(matrix)):
        matrix = matrix.rechunk({0: step})
    graph, keys = dict(matrix.__dask_graph__()), matrix.__dask_keys__()

    def compute(block: int) -> Any:
        parts = [_csr(dask.get(cull(graph, key)[0], key)) for key in keys[block]]
        rows = parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csr")
        if rows.shape != (matrix.chunks[0][block], matrix.shape[1]):
            raise ValueError(f"a block of the matrix has the shape {rows.shape}, which is not what dask was told")
        return rows

    return [0, *accumulate(matrix.chunks[0])], compute


@dataclass
class Given:
    """The parts of an AnnData that have a row for each cell, and the paths of the others."""

    name: str
    obs: Frame
    var: Frame
    raw_var: Frame | None = None
    matrices: list[tuple[str, Stored | Rows]] = field(default_factory=list)
    arrays: list[tuple[str, tuple[int, ...], Reader]] = field(default_factory=list)
    frames: list[tuple[str, Frame]] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, adata: Any, name: str, blocks: Blocks | None = None) -> "Given":
        """`name` stands for it in messages. Inputs that are read in turn should share their `blocks`."""
        if not all(hasattr(adata, part) for part in ("X", "obs", "var")):
            raise TypeError(f"{name} gave a {type(adata).__name__}, where an AnnData is needed")
        given = cls(name, Frame.of(adata.obs), Frame.of(adata.var))
        matrices = {"X": adata.X} | {f"layers/{key}": layer for key, layer in adata.layers.items() if key is not None}
        if matrices["X"] is None:
            raise ValueError(f"{name} has no X: put its counts there")
        if adata.raw is not None:
            given.raw_var, matrices["raw/X"] = Frame.of(adata.raw.var), adata.raw.X
        for key, value in adata.obsm.items():
            if hasattr(value, "columns"):
                given.frames.append((key, Frame.of(value)))
            elif not hasattr(value, "dtype") or 0 in value.shape[1:]:
                given.left_out.append(f"obsm/{key}")
            elif _is_dense(value):
                given.arrays.append((key, value.shape, partial(_elements, value)))
            else:
                matrices[f"obsm/{key}"] = value
        blocks = blocks or Blocks()
        given.matrices = [(path, Stored.behind(own) or Rows.of(own, blocks)) for path, own in matrices.items()]
        given.left_out += [f"{part}/{key}" for part in ("obsp", "varm", "varp", "uns") for key in getattr(adata, part)]
        return given
