"""Stored results."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _native

if TYPE_CHECKING:
    import pandas as pd

    from ._store import DataStore


@dataclass(frozen=True)
class ArtifactRef:
    """The name of a stored result. It holds no data, and stays valid in other processes."""

    artifact_id: str
    assay: str
    #: The id of the result that marks its cells.
    cells: str

    @property
    def kind(self) -> str:
        """The operation that made it."""
        return self.artifact_id.rpartition("-")[0]


class Arrays(Mapping[str, NDArray[Any]]):
    """The arrays of a result, each read when it is asked for. `attrs` says what made it."""

    def __init__(self, store: "DataStore", artifact_id: str) -> None:
        self._store, self._id = store, artifact_id
        self.attrs: dict[str, Any] = json.loads(_native.inspect_result(store, artifact_id))
        self._names: list[str] = self.attrs.pop("arrays")

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"{self._id}, with {', '.join(self._names) or 'no arrays'}"

    def __getitem__(self, name: str) -> NDArray[Any]:
        # CyteArc has other names for the main array of some results.
        own = "values" if name in ("data", "labels") else name
        if own not in self._names:
            raise KeyError(f"{self!r}, has no array '{name}'")
        values, shape = _native.read_result(self._store, self._id, own)
        return np.asarray(values).reshape(shape)


@dataclass(frozen=True)
class Accessor:
    _store: "DataStore"


class Artifacts(Accessor):
    """Reads stored results."""

    def load(self, ref: ArtifactRef) -> Arrays:
        """A result's arrays by name. Most have a row for each of its cells, and call the main one `values`."""
        return Arrays(self._store, ref.artifact_id)

    def inspect(self, ref: ArtifactRef) -> dict[str, Any]:
        """A result's operation, parameters, inputs and summary."""
        return self.load(ref).attrs

    def cell_mask(self, ref: ArtifactRef) -> NDArray[np.bool_]:
        """For each cell of the store, whether a result has a row for it."""
        return Arrays(self._store, ref.cells)["values"]

    def to_pandas(self, ref: ArtifactRef, name: str = "values") -> "pd.Series | pd.DataFrame":
        """An array with a row for each of a result's cells, indexed by their ids. Clusters are a categorical."""
        import pandas as pd

        ids, arrays = self._ids(ref), self.load(ref)
        values = arrays[name]
        if ref.kind in ("filtering", "features", "highly_variable_features") or len(values) != len(ids):
            raise ValueError(f"'{name}' of {ref.artifact_id} has no row for each cell: read it with load")
        if values.ndim == 2:
            return pd.DataFrame(values, ids, [f"{ref.kind}_{at + 1}" for at in range(values.shape[1])], copy=False)
        if ref.kind in ("leiden", "paris", "cluster_selection", "labels"):
            return pd.Series(self._labels(ref.artifact_id, values), ids, name=ref.kind)
        return pd.Series(values, ids, name=name, copy=False)

    def _ids(self, ref: ArtifactRef) -> NDArray[Any]:
        return self._store.cells.fetch_all("ids")[self.cell_mask(ref)]

    def _labels(self, clusters: str, numbers: NDArray[Any]) -> "pd.Categorical":
        import pandas as pd

        names = Arrays(self._store, clusters).attrs["summary"].get("names")
        names = names or [str(number) for number in range(1, numbers.max(initial=0) + 1)]
        return pd.Categorical.from_codes(numbers.astype(np.int64) - 1, names)
