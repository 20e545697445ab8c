"""Labelled runs of the whole pipeline."""

import json
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _native, _tables
from ._artifacts import Accessor, ArtifactRef
from ._limits import Location
from ._metadata import Table
from ._options import Output, absolute, as_json, listed

if TYPE_CHECKING:
    import pandas as pd

    from ._store import DataStore

Switch = bool | Mapping[str, Any] | None
_CYTEARC_OUTPUTS = {
    "analysis_cell_selection": "filtering",
    "normalized": "normalization",
    "connectivity_map": "connectivity",
    "ann_index": "neighbors",
}
_SHORTCUTS = {
    "hvg_count": ("hvg", "top_n"),
    "pca_dims": ("pca", "dims"),
    "neighbors_k": ("neighbors", "k"),
    "harmony_batch_columns": ("harmony", "batch_columns"),
}


class PipelineRun(Mapping[str, ArtifactRef]):
    """A finished run: its results by name, as in `run["umap"]`, and the table of the `cells` that it kept."""

    def __init__(self, store: "DataStore", label: str) -> None:
        self._store = store
        self._record: dict[str, Any] = json.loads(_native.run_record(store, label))
        self.label = self.run_id = label
        self.status = "completed"
        self.assay: str = self._record["assay"]
        self.cells = Table(store, self._record["cells"], label=label)

    def __repr__(self) -> str:
        return f"run '{self.label}' of {self.cells.N:,} cells of {self.assay}, with {', '.join(self)}"

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._record["outputs"]))

    def __len__(self) -> int:
        return len(self._record["outputs"])

    def __getitem__(self, name: str) -> ArtifactRef:
        outputs, name = self._record["outputs"], _CYTEARC_OUTPUTS.get(name, name)
        if name not in outputs:
            raise KeyError(f"the run '{self.label}' has no '{name}': choose from {', '.join(self)}")
        # The stages of an assay that was joined to the run's own have its name in front.
        joined = [assay for assay in self._store.assay_names if name.startswith(f"{assay}_")]
        return ArtifactRef(outputs[name], max(joined, key=len, default=self.assay), outputs["filtering"])

    @overload
    def report(self, *, format: Literal["dict"] = "dict") -> dict[str, Any]: ...
    @overload
    def report(self, *, format: Literal["markdown"]) -> str: ...
    def report(self, *, format: str = "dict") -> dict[str, Any] | str:
        """The run's settings and limits, and each stage's time, peak resident memory and reuse."""
        record = self._record
        if format == "markdown":
            return _markdown(record)
        if format != "dict":
            raise ValueError(f"'{format}' is not a format: choose dict or markdown")
        stages = [
            {
                "stage": stage["name"],
                "status": "skipped" if stage["outcome"] == "skipped" else "completed",
                "reused": stage["outcome"] == "reused",
                "note": stage["note"],
                "summary": stage.get("summary", {}),
                "metrics": {
                    "wallSeconds": stage["seconds"],
                    "rssPeakBytes": stage["peak_bytes"],
                    "leastBudgetBytes": stage["estimate_bytes"],
                },
            }
            for stage in record["stages"]
        ]
        summary = {
            key: [record["outputs"][stage["name"]] for stage in record["stages"] if stage["outcome"] == outcome]
            for key, outcome in [("createdArtifacts", "computed"), ("reusedArtifacts", "reused")]
        }
        run = {name: value for name, value in record.items() if name != "stages"} | {"status": self.status}
        return {"run": run, "stages": stages, "summary": summary}

    def to_html(
        self, path: Location | None = None, *, color_by: str | Iterable[str] | None = None, overwrite: bool = False
    ) -> str:
        """One self-contained page with the run's figures, which is also written to `path` if that is given."""
        return _native.run_page(self._store, self.label, listed(color_by), path and absolute(path), overwrite)

    def publish(
        self, columns: str | Iterable[str] | None = None, *, prefix: str | None = None, overwrite: bool = False
    ) -> list[str]:
        """Copies some of its columns, or its clusters and layouts, to the store's cells, and returns their names."""
        self._store._require_writable()
        output = Output(overwrite, self._store.zarrProfile)
        return _native.publish_run(self._store, self.label, listed(columns), prefix, output)


def _markdown(record: dict[str, Any]) -> str:
    def text(value: str) -> str:
        return "".join(f"\\{letter}" if letter in "\\`*_[]<>|&#" else letter for letter in value)

    lines = [f"# Run {text(record['label'])}", "", "| Stage | Outcome | Seconds | Peak MiB | Note |", "|---" * 5 + "|"]
    for stage in record["stages"]:
        peak = "" if stage["peak_bytes"] is None else f"{stage['peak_bytes'] / 2**20:,.0f}"
        cells = [text(stage["name"]), stage["outcome"], f"{stage['seconds']:.2f}", peak, text(stage["note"])]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


class Pipeline(Accessor):
    """From counts to clusters, an embedding and markers."""

    def run(
        self,
        *,
        label: str | None = None,
        assay: str | None = None,
        cell_key: str = "I",
        cells: Any = None,
        where: str | Iterable[str] | None = None,
        within: "str | PipelineRun | None" = None,
        hvg_count: int | None = None,
        pca_dims: int | None = None,
        neighbors_k: int | None = None,
        harmony_batch_columns: str | Iterable[str] | None = None,
        params: Mapping[str, Any] | None = None,
        **stages: Switch,
    ) -> PipelineRun:
        """Computes the stages whose results are not stored, and binds a new `label` to all the results.

        `params` is `{stage: {setting: value}}`. A stage's name as a keyword, such as `doublets=False` or
        `umap={"min_dist": 0.5}`, switches or sets it too. Of the cells that the column `cell_key` marks, the run takes
        those among `cells` (a mask, numbers, ids, or a file of ids) that meet each condition of `where`, such as
        "type=B,NK", and that the run `within` kept.
        """
        self._store._require_writable(results=True)
        label = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}" if label is None else label
        batches = None if harmony_batch_columns is None else listed(harmony_batch_columns) or None
        shortcuts = {"hvg_count": hvg_count, "pca_dims": pca_dims, "neighbors_k": neighbors_k}
        shortcuts_given = shortcuts | {"harmony_batch_columns": batches}
        self._start(label, assay, cell_key, cells, where, within, params, **shortcuts_given, **stages)
        return self.open(label=label)

    def plan(self, **arguments: Any) -> "pd.DataFrame":
        """What `run` would compute with these arguments, and the least budget of each stage. It writes nothing."""
        arguments.pop("label", None)
        stages = json.loads(self._start(None, **arguments) or "")
        outcomes = {"computed": "due"}
        return _tables.frame(
            {
                "stage": [stage["name"] for stage in stages],
                "outcome": [outcomes.get(stage["outcome"], stage["outcome"]) for stage in stages],
                "least_budget": [stage["estimate_bytes"] for stage in stages],
                "note": [stage["note"] for stage in stages],
            }
        )

    def _start(
        self,
        label: str | None,
        assay: str | None = None,
        cell_key: str = "I",
        cells: Any = None,
        where: str | Iterable[str] | None = None,
        within: "str | PipelineRun | None" = None,
        params: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> str | None:
        store = self._store
        changes = [{"assay": assay or store.default_assay, "cell_key": cell_key}, dict(params or {})]
        for name, value in keywords.items():
            if value is not None:
                stage, setting = _SHORTCUTS.get(name, (name, None))
                changes.append({stage: value if setting is None else {setting: value}})
        earlier = within.label if isinstance(within, PipelineRun) else within
        return _native.run_pipeline(store, label, as_json(changes), store.cells._choice(cells, where), earlier)

    def open(self, label: str | None = None, *, run_id: str | None = None) -> PipelineRun:
        """A finished run. It computes nothing."""
        if (name := label or run_id) is None:
            raise TypeError("give the label of a run")
        return PipelineRun(self._store, name)

    def list_runs(self) -> tuple[PipelineRun, ...]:
        """The finished runs, newest first."""
        return tuple(self.open(label) for label in reversed(_native.run_labels(self._store)))

    def delete(self, *labels: str, prune: bool = False) -> int:
        """Deletes runs and the results that no other run uses, and returns the bytes that this frees.

        With `prune`, every result that no run uses goes, those of single stages too.
        """
        self._store._require_writable(results=True)
        return _native.delete_runs(self._store, list(labels), prune)
