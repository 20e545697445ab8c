"""A shuffled collection of AnnData datasets."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

import numpy as np

from .. import _native
from .._limits import LimitOptions, Limits, Location, refuse_to_save_secrets
from .._options import absolute, listed
from .._store import DataStore

if TYPE_CHECKING:
    import anndata
    import pandas as pd
    import zarr


def _is_from(library: str, item: object) -> bool:
    return type(item).__module__.partition(".")[0] == library


def locate(node: Any) -> tuple[str, str]:
    """The location of the store that holds a Zarr group or array, and the node's path in it."""
    store = node.store
    if hasattr(store, "root"):
        return absolute(store.root), node.path
    if hasattr(store, "fs"):
        return absolute(store.fs.unstrip_protocol(store.path).removeprefix("file://")), node.path
    raise ValueError(f"a {type(store).__name__} cannot be opened by its location: give a path or a URL")


def location_of(group: "zarr.Group | Location") -> str:
    """The location of a Zarr group, or of a path."""
    if isinstance(group, str | os.PathLike):
        return absolute(group)
    if not _is_from("zarr", group):
        raise TypeError(f"a collection is a path or a Zarr group, and not a {type(group).__name__}")
    return "/".join(filter(None, locate(group)))


class DatasetCollection:
    """Cells in random order, in AnnData datasets that have the same genes. annbatch reads and writes the same layout.

    `group` is a path, a URL or a Zarr group. With `mode` "r" or "r+" it must exist, and with "r" it is never changed.
    The limits apply to every call.
    """

    def __init__(
        self,
        group: "zarr.Group | Location",
        *,
        mode: Literal["a", "r", "r+"] = "a",
        is_collection_h5ad: bool = False,
        **limits: Unpack[LimitOptions],
    ) -> None:
        if is_collection_h5ad:
            raise ValueError(
                "collections are written as Zarr, which is all that a loader reads: leave out is_collection_h5ad"
            )
        if mode not in ("a", "r", "r+"):
            raise ValueError(f"mode must be 'a', 'r' or 'r+', and not {mode!r}")
        self.location, self._limits = location_of(group), limits
        self._group: Any = None if isinstance(group, str | os.PathLike) else group
        self._read_only = mode == "r" or self._group is not None and self._group.read_only
        if mode != "a" and self._group is None and self.is_empty and not os.path.exists(self.location):
            raise FileNotFoundError(f"there is no collection at {self.location}")

    def __repr__(self) -> str:
        size = "empty" if self.is_empty else "{:,} cells, {:,} genes".format(*self.shape)
        return f"DatasetCollection({self.location!r}: {size})"

    def __getstate__(self) -> dict[str, Any]:
        refuse_to_save_secrets(self.location, names=Limits.of(**self._limits).storage_options)
        return vars(self)

    def _datasets(self) -> list[str]:
        return _native.collection_datasets(self.location, Limits.of(**self._limits))

    def _open(self) -> "zarr.Group":
        import zarr

        if self._group is None:
            return zarr.open_group(self.location, mode="r", use_consolidated=False)
        return zarr.open_group(self._group.store, path=self._group.path, mode="r", use_consolidated=False)

    def __iter__(self) -> Iterator["zarr.Group"]:
        """The datasets in order, for reading."""
        if names := self._datasets():
            yield from map(self._open().__getitem__, names)

    @property
    def is_empty(self) -> bool:
        """Whether nothing has been added yet."""
        return not self._datasets()

    @property
    def shape(self) -> tuple[int, int]:
        """Cells and genes."""
        cells, genes = (0, 0) if self.is_empty else _native.collection_shape(self.location, Limits.of(**self._limits))
        return cells, genes

    def obs(self, columns: str | Iterable[str] | None = None) -> "pd.DataFrame":
        """The table of all cells in the collection's order, with these columns or all."""
        return self._table(False, None if columns is None else listed(columns))

    @property
    def var(self) -> "pd.DataFrame":
        """The table of genes."""
        return self._table(True, None)

    def _table(self, of_genes: bool, columns: list[str] | None) -> "pd.DataFrame":
        import pandas as pd

        if self.is_empty:
            return pd.DataFrame()
        frames = []
        for (name, ids, *_), *rest in _native.collection_tables(
            self.location, of_genes, columns, Limits.of(**self._limits)
        ):
            found = {
                column: values if categories is None else pd.Categorical.from_codes(values, categories, ordered)
                for column, values, categories, ordered in rest
            }
            frames.append(pd.DataFrame(found, pd.Index(ids, name=None if name == "_index" else name), copy=False))
        table = pd.concat(frames)
        # Where the datasets of another writer differ in their categories, pandas gives plain values.
        return table.astype(dict.fromkeys(frames[0].select_dtypes("category"), "category"))

    def add_adatas(
        self,
        adata_paths: Iterable[Any],
        *,
        load_adata: "Callable[[Any], anndata.AnnData] | None" = None,
        groupby: str | Iterable[str] | None = None,
        var_subset: Location | Iterable[str] | None = None,
        n_obs_per_dataset: int | None = None,
        dataset_size: int | str | None = None,
        shuffle: bool = True,
        rng: np.random.Generator | int | None = None,
        merge: Literal["same", "unique", "first", "only"] | None = None,
        matrix: str | None = None,
        assay: str | None = None,
        genome: str | None = None,
        rows: Literal["cells", "features"] | None = None,
        obs: str | Iterable[str] | None = None,
        gene_names: bool = False,
        new_genes: Literal["add", "drop"] | None = None,
        leave_out: str | Iterable[str] = (),
        dtype: Any = None,
        n_obs_per_chunk: int | None = None,
        shard_size: int | str | None = None,
        profile: Literal["fast_local", "cloud"] | None = None,
        zarr_compressor: object = None,
        h5ad_compressor: object = None,
        shuffle_chunk_size: int | None = None,
        **limits: Unpack[LimitOptions],
    ) -> Self:
        """Shuffles the inputs' cells into the collection, which changes in one step or not at all.

        An input is an AnnData, a Zarr or HDF5 group, or the path of a count store, a collection or anything that
        `import_counts` reads. `load_adata` makes an AnnData of each instead, which may be lazy. `X`, `layers`, `raw`
        and `obsm` are kept but for the paths in `leave_out`; with `matrix` ("X", "raw" or "layers/NAME"), only it is.

        Genes are joined by name, within `var_subset`, a list or a file. `new_genes` says what becomes of those that a
        collection being extended lacks, and `merge` which columns of `var` stay. `obs` chooses the columns of `obs`.

        `rng` is a seed (0 by default) or a generator to draw one from. Each dataset has `n_obs_per_dataset` cells, or
        `dataset_size` cells or bytes ("20GB"), and is sorted by the columns `groupby`. `X` gets the narrowest type that
        holds every value, or `dtype`. `shuffle_chunk_size` and the two compressors are accepted and have no effect, as
        single cells are shuffled and `profile` chooses the compression.
        """
        if self._read_only:
            raise PermissionError(f"{self.location} was opened for reading only")
        if n_obs_per_dataset is not None and dataset_size is not None:
            raise ValueError("give only one of n_obs_per_dataset and dataset_size")
        size = dataset_size if n_obs_per_dataset is None else n_obs_per_dataset
        is_file = isinstance(var_subset, str | os.PathLike)
        options = {
            "extend": not self.is_empty,
            "matrix": matrix,
            "assay": assay,
            "genome": genome,
            "rows": rows,
            "all_parts": matrix is None,
            "leave_out": listed(leave_out),
            "gene_names": gene_names,
            "var_subset": None if is_file or var_subset is None else _genes(var_subset),
            "var_file": var_subset if is_file else None,
            "new_genes": new_genes,
            "merge": merge,
            "obs": None if obs is None else listed(obs),
            "seed": int(rng.integers(1 << 63)) if isinstance(rng, np.random.Generator) else rng or 0,
            "shuffle": bool(shuffle),
            "groupby": listed(groupby),
            "dataset_size": None if size is None else str(size),
            "dtype": None if dtype is None else np.dtype(dtype).name,
            "n_obs_per_chunk": n_obs_per_chunk,
            "shard_size": None if shard_size is None else str(shard_size),
            "profile": profile,
        }
        items, resolved = _items(adata_paths), Limits.of(**self._limits | limits)
        for store in items:
            if isinstance(store, DataStore):
                place, own = store.zarr_loc.partition("?")[0], store.limits.storage_options
                resolved.storage_options.update({name if "@" in name else f"{name}@{place}": own[name] for name in own})
        _native.build_collection(_inputs(items, load_adata), self.location, options, resolved)
        if self._group is not None:
            # The caller's group remembers its metadata, and would write that back over the collection's.
            object.__setattr__(self._group._async_group, "metadata", self._open().metadata)
        return self


def _genes(chosen: Any) -> list[str]:
    """Names, or the index of a table of genes, or of a boolean Series where it is true."""
    if getattr(getattr(chosen, "dtype", None), "kind", "") == "b" and hasattr(chosen, "index"):
        chosen = chosen.index[chosen]
    genes = list(chosen.index if hasattr(chosen, "columns") else chosen)
    if not all(isinstance(gene, str) for gene in genes):
        raise TypeError("var_subset must be the names of genes, a file of them, or a pandas object indexed by them")
    return genes


def _items(given: Any) -> list[Any]:
    libraries = "anndata", "zarr", "h5py", "cytearc_engine"
    is_one = isinstance(given, str | os.PathLike) or any(_is_from(name, given) for name in libraries)
    return [given] if is_one else list(given)


def _inputs(items: list[Any], load_adata: Callable[[Any], Any] | None) -> list[object]:
    """A path for each item that the engine can open by itself, and else its AnnData."""
    inputs: list[object] = []
    blocks = None
    for at, item in enumerate(items):
        path = _path_of(item)
        if load_adata is None and path is not None:
            inputs.append(path)
            continue
        from .._given import Blocks, Given

        if load_adata is not None:
            item = load_adata(item)
        elif _is_from("zarr", item) or _is_from("h5py", item):
            from anndata.experimental import read_lazy

            item = read_lazy(item)
        blocks = blocks or Blocks()
        inputs.append(Given.of(item, path or f"input {at}", blocks))
    return inputs


def _path_of(item: Any) -> str | None:
    if isinstance(item, str | os.PathLike):
        return os.path.expanduser(os.fspath(item))
    if _is_from("cytearc_engine", item):
        return str(item.location if isinstance(item, DatasetCollection) else item.zarr_loc)
    if _is_from("zarr", item) and hasattr(item.store, "root"):
        return location_of(item)
    if _is_from("h5py", item) and item.name == "/" and item.file.mode == "r" and os.path.isfile(item.file.filename):
        return str(item.file.filename)
    return None
