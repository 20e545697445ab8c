"""What a loader reads: matrices by their place or in memory, with their cells' and features' tables."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from .. import _native
from .._limits import LimitOptions, Limits, refuse_to_save_secrets
from .._options import listed
from .._store import DataStore
from ._collection import DatasetCollection, locate, location_of

# What a forked child inherited. It must not use that, nor free it: threads that it lacks may hold its locks.
INHERITED: list[object] = []


@dataclass(frozen=True)
class Stored:
    """A node in a store. It is opened with the loader's limits, unless it came with its own."""

    location: str
    path: str = ""
    assay: str | None = None
    limits: Limits | None = None


Added: TypeAlias = tuple[Any, pd.DataFrame | None, pd.DataFrame | None]


def opened(source: Any, limits: LimitOptions) -> DatasetCollection | DataStore:
    if not isinstance(source, DatasetCollection | DataStore):
        location = location_of(source)
        if _native.is_count_store(Limits.of(**limits), location):
            return DataStore(location, zarr_mode="r", **limits)
        source = DatasetCollection(location, mode="r", **limits)
    if isinstance(source, DatasetCollection) and source.is_empty:
        raise ValueError("the collection is empty: call its add_adatas first")
    return source  # type: ignore[no-any-return]


def whole(source: DatasetCollection | DataStore, assay: str | None, columns: Sequence[str] | None) -> Added:
    names = None if columns is None else listed(columns)
    if isinstance(source, DatasetCollection):
        part = Stored(source.location, limits=Limits.of(**source._limits))
        return part, None if names == [] else source.obs(names), source.var
    own, obs = source.get_assay(assay), None
    if names != []:
        names = [name for name in source.cells.columns if name != "ids"] if names is None else names
        obs = source.cells.to_pandas_dataframe(names).set_axis(source.cells.fetch_all("ids"))
    var = own.feats.to_pandas_dataframe(["names"]).set_axis(own.feats.fetch_all("ids"))
    return Stored(source.zarr_loc, assay=own.name, limits=source.limits), obs, var


def part_of(matrix: Any) -> Any:
    """A matrix as `Cells` keeps it: its place if it is in Zarr, and itself if it is in memory."""
    if isinstance(matrix, np.ndarray) and matrix.ndim == 2:
        return matrix
    if sparse.issparse(matrix):
        return matrix.tocsr()
    node = getattr(matrix, "group", matrix)
    if hasattr(node, "store_path"):
        return Stored(*locate(node))
    raise TypeError(
        f"cannot load from a {type(matrix).__name__}: give a Zarr array, anndata.io.sparse_dataset of a Zarr group,"
        " or a matrix in memory. Other files must first be added to a DatasetCollection"
    )


class Cells:
    """Matrices, one after another. A copy in another process opens them again."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.parts: list[Any] = []
        self.tables: list[pd.DataFrame] = []
        self.var: pd.DataFrame | None = None
        self._open: tuple[int, _native.LoaderSource] | None = os.getpid(), _native.LoaderSource()
        self._checksum = 0

    def __getstate__(self) -> dict[str, Any]:
        refuse_to_save_secrets(*(part.location for part in self.parts if isinstance(part, Stored)))
        return vars(self) | {"_open": None, "tables": [] if self.obs is None else [self.obs]}

    def _with(self, source: _native.LoaderSource, part: Any) -> _native.LoaderSource:
        if isinstance(part, Stored):
            return source.with_stored(part.limits or self.limits, part.location, part.path, part.assay)
        if isinstance(part, np.ndarray):
            return source.with_arrays(part.shape, part, None)
        return source.with_arrays(part.shape, part.data, (part.indptr.astype(np.uint64), part.indices))

    @property
    def source(self) -> _native.LoaderSource:
        if self._open is None or self._open[0] != os.getpid():
            INHERITED.append(self._open)
            source = _native.LoaderSource()
            for part in self.parts:
                source = self._with(source, part)
            if self.parts and source.checksum() != self._checksum:
                raise OSError("the loader's cells have changed since it was given them: make a new loader")
            self._open = os.getpid(), source
        return self._open[1]

    def extended(self, added: list[Added]) -> "Cells":
        """These cells, and then more: each a part, its `obs` and its `var`."""
        cells, source = Cells(self.limits), self.source
        cells.parts, cells.tables, cells.var = list(self.parts), list(self.tables), self.var
        for part, obs, var in added:
            before, source = source.shape[0], self._with(source, part)
            obs = None if obs is None or obs.shape[1] == 0 else obs
            for name, table, rows in [("obs", obs, source.shape[0] - before), ("var", var, source.shape[1])]:
                if table is not None and not isinstance(table, pd.DataFrame):
                    raise TypeError(f"{name} is a {type(table).__name__}: give a DataFrame, as from to_memory()")
                if table is not None and len(table) != rows:
                    raise ValueError(f"{name} has {len(table)} rows, and the matrix needs {rows}")
            if cells.parts and (obs is not None, var is not None) != (bool(cells.tables), cells.var is not None):
                raise ValueError("obs and var must each be given for every dataset or for none")
            if cells.var is not None and var is not None and not cells.var.index.equals(var.index):
                raise ValueError("the datasets differ in their features: join them in a DatasetCollection")
            cells.parts.append(part)
            cells.tables += [] if obs is None else [obs]
            cells.var = var if cells.var is None else cells.var
        cells._open, cells._checksum = (os.getpid(), source), source.checksum()
        return cells

    @cached_property
    def obs(self) -> pd.DataFrame | None:
        """The cells' table. A column stays categorical where the datasets' categories differ."""
        if len(self.tables) < 2:
            return next(iter(self.tables), None)
        joined = pd.concat(self.tables)
        for name in [name for name in joined if joined[name].dtype != "category"]:
            if all(name in table and table[name].dtype == "category" for table in self.tables):
                levels = pd.concat([table[name].cat.categories.to_series() for table in self.tables]).unique()
                joined[name] = pd.Categorical(joined[name], levels)
        self.tables = [joined]
        return joined
