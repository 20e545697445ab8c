"""One matrix of a store."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._metadata import Table

if TYPE_CHECKING:
    from scipy import sparse

    from ._store import DataStore


class Counts:
    """The counts of an assay, cells by features. Indexing reads only what it needs, as a SciPy CSR matrix.

    Each axis takes a slice, a mask, numbers, or ids or names: `counts[:1000]`, `counts[:, ["CD3E", "MS4A1"]]`.
    """

    def __init__(self, assay: "Assay", dtype: str) -> None:
        self._assay = assay
        self.shape = (assay.cells.N, assay.feats.N)
        self.dtype = np.dtype(dtype)

    def __repr__(self) -> str:
        return f"{self.shape[0]:,} cells by {self.shape[1]:,} features of {self.dtype}, in the store"

    def __getitem__(self, chosen: Any) -> "sparse.csr_matrix":
        return self.read(*(chosen if isinstance(chosen, tuple) else (chosen,)))

    def read(self, cells: Any = None, features: Any = None, *, dtype: DTypeLike | None = None) -> "sparse.csr_matrix":
        """Like indexing, as the stored type or as a `dtype` that holds each value exactly."""

        def indices(table: Table, chosen: Any) -> Any:
            is_all = chosen is None or chosen is ... or isinstance(chosen, slice) and chosen == slice(None)
            return None if is_all else table.indices(chosen).view(np.uintp)

        assay, name = self._assay, np.dtype(self.dtype if dtype is None else dtype).name
        rows, columns = indices(assay.cells, cells), indices(assay.feats, features)
        return _native.read_counts(assay._store, assay.name, rows, columns, name)


class Assay:
    """A matrix of `counts`, with the tables of its `cells` and of its features, `feats`."""

    def __init__(self, store: "DataStore", name: str, about: dict[str, Any]) -> None:
        self._store = store
        self.name = name
        self.assayType: str = about["type"]
        self.cells = store.cells
        self.feats = Table(store, about["features"], assay=name)
        self.counts = self.rawData = Counts(self, about["dtype"])

    def __repr__(self) -> str:
        return f"assay {self.name} of type {self.assayType}: {self.feats!r}"
