"""The tables of cells and of features."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _native, _tables
from ._alignment import flags_aligned, names_of
from ._options import Choice, absolute, listed

if TYPE_CHECKING:
    import pandas as pd

    from ._store import DataStore


class Table:
    """The columns of a store's cells, of an assay's features or of the cells that a run kept."""

    def __init__(self, store: "DataStore", rows: int, assay: str | None = None, label: str | None = None) -> None:
        self._store, self._assay, self._label = store, assay, label
        self._noun = "cell" if assay is None else "feature"
        self.N = rows

    def __len__(self) -> int:
        return self.N

    def __repr__(self) -> str:
        return f"{self.N:,} {self._noun}s, with {', '.join(self.columns)}"

    def __getitem__(self, column: str) -> "pd.Series":
        """A whole column, indexed by id."""
        return self.to_pandas_dataframe([column])[column].set_axis(self.fetch_all("ids"))

    @property
    def columns(self) -> list[str]:
        """The names of its columns."""
        return _native.column_names(self)

    def fetch_all(self, column: str) -> NDArray[Any]:
        """A column, for all rows."""
        return np.asarray(_native.read_columns(self, [column], None)[column])

    def fetch(self, column: str, key: str | None = "I") -> NDArray[Any]:
        """A column, for the rows that the boolean column `key` marks. A run's table has all its rows marked."""
        return self.fetch_all(column)[self.active_index(key)]

    def active_index(self, key: str | None = "I") -> NDArray[np.intp]:
        """The numbers of the rows that the boolean column `key` marks. A missing value marks none."""
        if key is None or key == "I" and self._label is not None:
            return np.arange(self.N)
        flags = self.to_pandas_dataframe([key])[key]
        if flags.dtype.kind != "b":
            raise ValueError(f"the column '{key}' is not true or false, so it marks no {self._noun}s")
        return np.flatnonzero(flags.to_numpy(bool, na_value=False))

    def to_pandas_dataframe(self, columns: str | Iterable[str] | None = None, key: str | None = None) -> "pd.DataFrame":
        """Some columns, or all, for the rows that the boolean column `key` marks, or all."""
        frame = _tables.frame(_native.read_columns(self, None if columns is None else listed(columns), None))
        return frame if key is None else frame.iloc[self.active_index(key)]

    def head(self, n: int = 5) -> "pd.DataFrame":
        """The first rows."""
        return _tables.frame(_native.read_columns(self, None, n))

    def insert(
        self, column_name: str, values: Any, fill_value: Any = None, key: str = "I", overwrite: bool = False
    ) -> None:
        """Stores a column with a value for each row, or for each row that `key` marks.

        The other rows get `fill_value`, or are missing. A series that is indexed by ids is matched by them.
        """
        import pandas as pd

        series = pd.Series(values)
        if (names := names_of(series)) is not None:
            rows = self.indices(names)
        elif len(series) == self.N:
            rows = np.arange(self.N)
        elif len(rows := self.active_index(key)) != len(series):
            expected = f"each of the {self.N} {self._noun}s, or of the {len(rows)} that '{key}' marks"
            raise ValueError(f"'{column_name}' has {len(series)} values: give one for {expected}")
        self._add(self._spread(series.to_frame(column_name), rows, fill_value), overwrite)

    def add(self, frame: "pd.DataFrame", overwrite: bool = False) -> list[str]:
        """Stores the columns of a data frame that is indexed by ids, all or none, and returns their names."""
        if (names := names_of(frame)) is None:
            raise ValueError(f"the data frame is not indexed by the ids of {self._noun}s: use set_index")
        return self._add(self._spread(frame, self.indices(names), None), overwrite)

    def _spread(self, frame: "pd.DataFrame", rows: NDArray[np.intp], fill_value: Any) -> "pd.DataFrame":
        frame = frame.set_axis(rows)
        if frame.index.has_duplicates:
            twice = self.fetch_all("ids")[frame.index[frame.index.duplicated()][0]]
            raise ValueError(f"the {self._noun} '{twice}' has two values: give each once")
        if fill_value is not None:
            return frame.reindex(range(self.N), fill_value=fill_value)
        return _tables.nullable(frame).reindex(range(self.N))

    def _add(self, frame: "pd.DataFrame", overwrite: bool) -> list[str]:
        if self._label is not None:
            raise ValueError("the table of a run cannot change: add the column to the store's cells")
        self._store._require_writable()
        return _native.insert_columns(self, _tables.columns(frame), overwrite, self._store.zarrProfile)

    def indices(self, chosen: Any) -> NDArray[np.intp]:
        """The numbers of the rows that a slice, a mask, some numbers, or some ids or names choose."""
        if isinstance(chosen, slice):
            return np.arange(*chosen.indices(self.N))
        chosen = np.atleast_1d(np.asarray(flags_aligned(chosen, lambda: self.fetch_all("ids"), self._noun)))
        if chosen.ndim != 1 or chosen.dtype.kind == "b" and len(chosen) != self.N:
            raise IndexError(f"an array of the shape {chosen.shape} cannot choose among {self.N} {self._noun}s")
        if chosen.dtype.kind == "b":
            return np.flatnonzero(chosen)
        if chosen.dtype.kind in "OUT" and len(chosen):
            return self._find(chosen)
        if len(chosen) and (chosen.dtype.kind not in "iu" or chosen.min() < -self.N or chosen.max() >= self.N):
            raise IndexError(f"{self._noun}s are numbered by whole numbers from 0 to {self.N - 1}")
        return chosen.astype(np.intp) % max(self.N, 1)

    def _find(self, wanted: NDArray[Any]) -> NDArray[np.intp]:
        import pandas as pd

        rows: NDArray[np.intp] = pd.Index(self.fetch_all("ids")).get_indexer(wanted)
        if (rows >= 0).all():
            return rows
        names = pd.Series(np.arange(self.N), self.fetch_all("names"))
        shared = names.index.duplicated(keep=False)
        rows = np.where(rows < 0, names[~shared].reindex(wanted, fill_value=-1), rows)
        for name in wanted[rows < 0][:1]:
            problem = "several {}s are named '{}': give an id" if name in names else "no {} has the id or name '{}'"
            raise KeyError(problem.format(self._noun, name))
        return rows

    def _mask(self, chosen: Any) -> NDArray[np.bool_]:
        mask: NDArray[np.bool_] = np.zeros(self.N, bool)
        mask[self.indices(chosen)] = True
        return mask

    def _choice(self, chosen: Any, where: str | Iterable[str] | None) -> Choice:
        if isinstance(chosen, str | os.PathLike):
            return Choice(absolute(chosen), None, listed(where))
        return Choice(None, None if chosen is None else self._mask(chosen), listed(where))
