"""Making, checking and describing stores."""

import json
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack

from . import _native
from ._limits import LimitOptions, Limits, Location
from ._options import Output, OutputOptions, absolute, listed
from ._store import DataStore

if TYPE_CHECKING:
    import anndata


def _location(store: Location | DataStore) -> str:
    return store.zarr_loc if isinstance(store, DataStore) else absolute(store)


def _limits(stores: Iterable[Location | DataStore], given: LimitOptions) -> LimitOptions:
    """The given limits, over those of the first store that is open."""
    return next((store._limit_options | given for store in stores if isinstance(store, DataStore)), given)


def import_counts(
    source: "Location | anndata.AnnData",
    zarr_loc: Location,
    *,
    matrix: str | None = None,
    genome: str | None = None,
    rows: Literal["cells", "features"] | None = None,
    assay: str | None = None,
    feature_names: str | None = None,
    **options: Unpack[OutputOptions],
) -> DataStore:
    """Imports AnnData, 10x HDF5, Matrix Market, loom, CSV, TSV or an AnnData object to a new store, and opens it.

    `matrix` is "X", "raw" or "layers/NAME": by default the one that holds counts in a file, and X of an object. `rows`
    says what the rows of a text matrix are. `assay` puts all features in one assay of that name, and `feature_names` is
    the column of their names.
    """
    output, limits = Output.split(options)
    what = {"matrix": matrix, "genome": genome, "rows": rows, "assay": assay, "feature_names": feature_names}
    if isinstance(source, str | os.PathLike):
        _native.import_counts(absolute(source), absolute(zarr_loc), what, output, Limits.of(**limits))
    else:
        from ._given import Given

        _native.import_anndata(Given.of(source, "the object"), absolute(zarr_loc), what, output, Limits.of(**limits))
    return DataStore(zarr_loc, zarrProfile=options.get("profile"), **limits)


def merge(
    stores: Sequence[Location | DataStore],
    zarr_loc: Location,
    *,
    names: Iterable[str] | None = None,
    source_column: str | None = None,
    prefix_ids: bool = False,
    join: Literal["outer", "inner"] = "outer",
    assays: str | Iterable[str] | None = None,
    **options: Unpack[OutputOptions],
) -> DataStore:
    """Puts the cells of several stores in a new one, joining their features by id, and opens it.

    The column `source_column` ("source") gets each cell's entry of `names`, by default its store's folder.
    """
    output, limits = Output.split(options)
    limits, inputs = _limits(stores, limits), [_location(store) for store in stores]
    how = {"names": listed(names), "source_column": source_column, "prefix_ids": prefix_ids, "join": join}
    _native.merge(inputs, absolute(zarr_loc), how | {"assays": listed(assays)}, output, Limits.of(**limits))
    return DataStore(zarr_loc, zarrProfile=options.get("profile"), **limits)


def repack(
    store: Location | DataStore,
    zarr_loc: Location,
    *,
    variant_chunk: int | None = None,
    sample_chunk: int | None = None,
    variant_shard: int | None = None,
    sample_shard: int | None = None,
    carrier_index: bool = False,
    **options: Unpack[OutputOptions],
) -> None:
    """Writes a count store or a VCZ again, with another profile, layout or chunking. No value changes."""
    output, limits = Output.split(options)
    chunks, resolved = (variant_chunk, sample_chunk, variant_shard, sample_shard), Limits.of(**_limits([store], limits))
    _native.repack_store(_location(store), absolute(zarr_loc), chunks, carrier_index, output, resolved)


def info(store: Location | DataStore, **limits: Unpack[LimitOptions]) -> dict[str, Any]:
    """Describes a count store, a VCZ or a collection, and each of its arrays."""
    return dict(json.loads(_native.describe(_location(store), Limits.of(**_limits([store], limits)))))


def verify(store: Location | DataStore, **limits: Unpack[LimitOptions]) -> dict[str, Any]:
    """Checks every chunk of a store, and says what was checked. Damage raises an OSError that names the object."""
    return dict(json.loads(_native.verify(_location(store), Limits.of(**_limits([store], limits)))))
