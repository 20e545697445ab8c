"""A count store."""

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
from numpy.typing import DTypeLike

from . import _anndata, _native, _stages
from ._artifacts import ArtifactRef, Artifacts
from ._assay import Assay
from ._limits import LimitOptions, Limits, Location, refuse_to_save_secrets
from ._metadata import Table
from ._options import Output, OutputOptions, Profile, absolute, listed
from ._pipeline import Pipeline, PipelineRun
from ._plots import Plots

if TYPE_CHECKING:
    import anndata


class DataStore:
    """A count store, ours or CyteArc's. Opening it reads no counts and writes nothing.

    `mem_budget` (bytes, "8G" or a fraction) and `nthreads` limit each call. `zarrProfile` is the compression of the
    columns, assays and stores that are written from it. With `zarr_mode="r"` nothing is written into it. Results are
    kept inside it, or in the folder `results`. An assay is an attribute, as in `store.RNA`.
    """

    def __init__(
        self,
        zarr_loc: Location,
        *,
        default_assay: str | None = None,
        zarr_mode: Literal["r", "r+"] = "r+",
        zarrProfile: Profile | None = None,
        results: Location | None = None,
        **limits: Unpack[LimitOptions],
    ) -> None:
        if zarr_mode not in ("r", "r+"):
            raise ValueError(f"'{zarr_mode}' is not a mode: choose r or r+")
        if zarrProfile not in (None, "fast_local", "cloud"):
            raise ValueError(f"'{zarrProfile}' is not a profile: choose fast_local or cloud")
        self.zarr_loc, self.zarr_mode, self.zarrProfile = absolute(zarr_loc), zarr_mode, zarrProfile
        self.results_folder = None if results is None else absolute(results)
        self._limit_options, self.limits = limits, Limits.of(**limits)
        self._identity: str | None = None
        self._outline: dict[str, Any] = json.loads(_native.outline(self))
        self._identity = self._outline["identity"]
        self.cells = Table(self, self._outline["cells"])
        self.default_assay: str | None = self._outline["default"]
        if default_assay is not None:
            self.default_assay = self.get_assay(default_assay).name

        self.pipeline = Pipeline(self)
        self.artifacts = Artifacts(self)
        self.plots = Plots(self)
        self.qc = _stages.Qc(self)
        self.scores = _stages.Scores(self)
        self.features = _stages.Features(self)
        self.reduction = _stages.Reduction(self)
        self.graph = _stages.Graph(self)
        self.integration = _stages.Integration(self)
        self.embeddings = _stages.Embeddings(self)
        self.clusters = _stages.Clusters(self)
        self.markers = _stages.Markers(self)

    def __repr__(self) -> str:
        return "\n".join([f"DataStore of {self.cells!r}", *(repr(self.get_assay(name)) for name in self.assay_names)])

    def __getattr__(self, name: str) -> Assay:
        if name.startswith("_") or name not in self.assay_names:
            raise AttributeError(f"a DataStore has no attribute '{name}', and this one no such assay")
        return self.get_assay(name)

    def __getstate__(self) -> dict[str, Any]:
        refuse_to_save_secrets(self.zarr_loc, self.results_folder)
        return vars(self)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.assay_names]

    @property
    def assay_names(self) -> list[str]:
        """The names of its assays."""
        return list(self._outline["assays"])

    def get_assay(self, assay_name: str | None = None) -> Assay:
        """An assay by name, or the default one."""
        name = assay_name or self.default_assay
        if name not in self._outline["assays"]:
            problem = "no default assay" if name is None else f"no assay '{name}'"
            raise ValueError(f"the store has {problem}: choose from {', '.join(self.assay_names)}")
        return Assay(self, str(name), self._outline["assays"][name])

    def _require_writable(self, results: bool = False) -> None:
        if self.zarr_mode == "r" and not (results and self.results_folder):
            remedy = ", or with a folder of results" if results else ""
            raise PermissionError(f"the store was opened read-only: open it with zarr_mode='r+'{remedy}")

    def snapshot_cell_selection(self, cell_key: str = "I", *, cells: Any = None) -> ArtifactRef:
        """Selects the cells that a boolean column marks, or those of them among `cells`: a mask, numbers or ids."""
        return self.qc._run("filtering", {}, cell_key=cell_key, mask=None if cells is None else self.cells._mask(cells))

    def snapshot_cluster_labels(self, labels: str, *, cell_selection: ArtifactRef) -> ArtifactRef:
        """Takes the values of the cell column `labels` as clusters, such as to find their markers."""
        return self.qc._run("labels", {"cell_selection": cell_selection}, column=labels)

    def _exporting(
        self,
        assay: str | None,
        cell_key: str | None,
        run: PipelineRun | str | None,
        cell_selection: ArtifactRef | None,
        gene_names: bool,
    ) -> tuple[dict[str, Any], Any]:
        """The arguments of an export, and the mask of its cells."""
        if sum(choice is not None for choice in (cell_key, run, cell_selection)) > 1:
            raise ValueError("choose the cells by one of cell_key, run and cell_selection")
        run = self.pipeline.open(run) if isinstance(run, str) else run
        if selection := (cell_selection if run is None else run["filtering"]):
            mask = self.artifacts.cell_mask(selection)
        else:
            mask = self.cells._mask(self.cells.active_index(cell_key))
        what = {"assay": assay or self.default_assay, "run": None, "cells": mask, "gene_names": gene_names}
        return what if run is None else what | {"assay": assay or run.assay, "run": run.label, "cells": None}, mask

    def to_anndata(
        self,
        from_assay: str | None = None,
        cell_key: str | None = None,
        *,
        run: PipelineRun | str | None = None,
        cell_selection: ArtifactRef | None = None,
        feature_names: Any = None,
        feature_indexes: Any = None,
        obsm: Mapping[str, ArtifactRef] | None = None,
        obs: Mapping[str, ArtifactRef] | None = None,
        gene_names: bool = False,
        dtype: DTypeLike | None = None,
    ) -> "anndata.AnnData":
        """An assay's counts and tables in memory, with a `run`'s results where Scanpy looks for its own.

        It has the cells of the run, of `cell_selection` or of the column `cell_key`, which by default is "I". `obsm`
        and `obs` add single results under the given names. Features are indexed by id, or with `gene_names` by name.
        Counts of one or two bytes become float32, in which Scanpy's sums do not wrap.
        """
        import anndata

        key = "I" if cell_key is None and run is None and cell_selection is None else cell_key
        what, mask = self._exporting(from_assay, key, run, cell_selection, gene_names)
        assay, members = self.get_assay(what["assay"]), _anndata.assemble(_native.annotations(self, what))
        data = anndata.AnnData(**{name: value for name, value in members.items() if len(value) or name == "obs"})
        for target, results in [(data.obsm, obsm), (data.obs, obs)]:
            for name, ref in (results or {}).items():
                if not np.array_equal(self.artifacts.cell_mask(ref), mask):
                    raise ValueError(f"'{name}' is of other cells than those exported: pass its cell_selection")
                target[name] = self.artifacts.to_pandas(ref).values
        features = feature_indexes if feature_names is None else feature_names
        if features is not None:
            features = assay.feats.indices(features)
            data = data[:, features].copy()
        usual = np.float32 if assay.counts.dtype.itemsize <= 2 else None
        data.X = assay.counts.read(mask, features, dtype=usual if dtype is None else dtype)
        return data

    def export(
        self,
        path: Location,
        *,
        from_assay: str | None = None,
        cell_key: str | None = None,
        run: PipelineRun | str | None = None,
        cell_selection: ArtifactRef | None = None,
        format: Literal["h5ad", "zarr", "mtx"] | None = None,
        gene_names: bool = False,
        profile: Profile | None = None,
        overwrite: bool = False,
    ) -> None:
        """Streams an assay, with a run's results, to h5ad, AnnData Zarr or a Matrix Market folder.

        It has all cells, unless `run`, `cell_selection` or `cell_key` chooses some.
        """
        what, _ = self._exporting(from_assay, cell_key, run, cell_selection, gene_names)
        _native.export_counts(self, absolute(path), format, what, Output(overwrite, profile or self.zarrProfile))

    def subset(
        self,
        zarr_loc: Location,
        *,
        cells: Any = None,
        where: str | Iterable[str] | None = None,
        run: PipelineRun | str | None = None,
        features: Any = None,
        features_where: str | Iterable[str] | None = None,
        assays: str | Iterable[str] | None = None,
        **options: Unpack[OutputOptions],
    ) -> "DataStore":
        """Writes some cells and features, in their stored order, to a new store, and opens it.

        `cells` and `features` are each a mask, numbers, ids or names, or a file of ids. Conditions look like
        "type=B,NK" or "RNA_percentMito<10", and may name the columns of `run`. Features are those of the first assay.
        """
        output, limits = Output.split(options, self.zarrProfile)
        names = listed(assays) or sorted(self.assay_names, key=lambda name: name != self.default_assay)
        choices = self.cells._choice(cells, where), self.get_assay(names[0]).feats._choice(features, features_where)
        source = DataStore(self.zarr_loc, results=self.results_folder, **self._limit_options | limits)
        source._identity = self._identity
        label = run.label if isinstance(run, PipelineRun) else run
        _native.subset(source, absolute(zarr_loc), choices, label, names, output)
        return DataStore(zarr_loc, zarrProfile=self.zarrProfile, **source._limit_options)

    def add_grouped_assay(
        self, groups: str, *, assay_label: str, from_assay: str | None = None, overwrite: bool = False
    ) -> None:
        """Adds an assay of each cell's mean normalised value over the groups in the feature column `groups`."""
        self._require_writable()
        _native.group(self, assay_label, groups, from_assay or self.default_assay, Output(overwrite, self.zarrProfile))
        self._outline = json.loads(_native.outline(self))
