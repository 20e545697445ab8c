"""Stores whose counts stay in other stores."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np

from . import _native
from ._alignment import flags_aligned
from ._limits import LimitOptions, Limits, Location
from ._operations import _limits, _location
from ._options import Output, Profile, absolute, listed
from ._store import DataStore


def mount_datastore(
    source: Location | DataStore,
    at: Location,
    *,
    default_assay: str | None = None,
    zarrProfile: Profile | None = None,
    overwrite: bool = False,
    **limits: Unpack[LimitOptions],
) -> DataStore:
    """Makes a local store for tables and results, whose counts stay in `source`, and opens it.

    It reads no counts and records no credentials, so give `storage_options` again to the `DataStore` that reopens it.
    """
    limits = _limits([source], limits)
    if default_assay is not None:
        DataStore(_location(source), default_assay=default_assay, **limits)
    _native.mount(_location(source), absolute(at), Output(overwrite, zarrProfile), Limits.of(**limits))
    return DataStore(at, default_assay=default_assay, zarrProfile=zarrProfile, **limits)


def create_composite(
    sources: Mapping[str, Location | DataStore],
    *,
    at: Location,
    features: Literal["union", "intersection"] = "union",
    assay: str | Iterable[str] | None = "RNA",
    rows: Mapping[str, Any] | None = None,
    source_column: str = "dataset",
    prefix_ids: bool = True,
    overwrite: bool = False,
    **limits: Unpack[LimitOptions],
) -> DataStore:
    """Makes a local store that shows the named `sources` as one, without copying their counts, and opens it.

    `assay` is one name, several, or None for all. `rows` keeps only some cells of a source, by their numbers or a
    mask, in their stored order. Cells are called NAME__ID. An open source is read with its own `storage_options`.
    """
    rows = rows or {}
    if unknown := rows.keys() - sources.keys():
        raise ValueError(f"rows names no source '{min(unknown)}': choose from {', '.join(sources)}")
    opened = {name: store for name, store in sources.items() if isinstance(store, DataStore)}
    own = {name: store.limits.storage_options for name, store in opened.items() if store.limits.storage_options}
    # One source's credentials are not for the others.
    limits = _limits(opened.values(), limits) | {
        "storage_options": limits.get("storage_options"),
        "source_storage_options": {**own, **(limits.get("source_storage_options") or {})},
    }

    def cell_ids(name: str) -> Any:
        given = (limits["source_storage_options"] or {}).get(name, limits["storage_options"])
        settings: LimitOptions = {"storage_options": given}
        return (opened.get(name) or DataStore(_location(sources[name]), **limits | settings)).cells.fetch_all("ids")

    how = {"names": list(sources), "source_column": source_column, "prefix_ids": prefix_ids, "join": features}
    _native.composite(
        [_location(store) for store in sources.values()],
        absolute(at),
        how | {"assays": listed(assay)},
        [_rows(name, flags_aligned(rows.get(name), partial(cell_ids, name), "cell")) for name in sources],
        Output(overwrite),
        Limits.of(**limits),
    )
    return DataStore(at, **limits)


def _rows(name: str, rows: Any) -> tuple[Any, int | None] | None:
    """The numbers of some rows and, if they came as a mask, its length."""
    if rows is None:
        return None
    rows = np.asarray(rows)
    if rows.ndim == 1 and rows.dtype == bool:
        return np.flatnonzero(rows).astype(np.uintp), len(rows)
    if rows.ndim != 1 or (rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0)):
        raise ValueError(f"rows['{name}'] is neither a mask nor a list of row numbers from 0")
    return rows.astype(np.uintp), None


def relink(store: Location, sources: Location | Iterable[Location], **limits: Unpack[LimitOptions]) -> DataStore:
    """Tells a mount or a composite the new places of sources that have moved, in any order, and opens it."""
    moved = [sources] if isinstance(sources, str) or not isinstance(sources, Iterable) else sources
    _native.relink(absolute(store), [absolute(source) for source in moved], Limits.of(**limits))
    return DataStore(store, **limits)
