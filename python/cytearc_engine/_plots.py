"""Figures, drawn with Matplotlib."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from ._artifacts import Accessor, ArtifactRef
from ._limits import Location
from ._pipeline import PipelineRun

if TYPE_CHECKING:
    import pandas as pd

_MISSING = "lightgrey"
#: With more labels than this, a legend would hide the figure.
_MOST_LABELS = 40


@dataclass(frozen=True)
class PlotResult:
    """A Matplotlib `figure`, and its `axes` by title."""

    figure: Any
    axes: dict[str, Any]

    def save(self, path: Location, **options: Any) -> None:
        """Writes the figure, in the format that the extension names."""
        self.figure.savefig(path, **{"dpi": 150, "bbox_inches": "tight"} | options)


class Plots(Accessor):
    """Draws results."""

    def embedding(
        self,
        *,
        run: PipelineRun | str | None = None,
        layout: ArtifactRef | str = "umap",
        color_by: str | ArtifactRef | Sequence[str | ArtifactRef] | None = None,
        from_assay: str | None = None,
        point_size: float | None = None,
        point_alpha: float = 1.0,
        legend_loc: Literal["auto", "on_data", "right", "none"] = "auto",
        n_columns: int = 3,
        target: Any = None,
        figsize: tuple[float, float] | None = None,
        show: bool = True,
    ) -> PlotResult:
        """Draws the cells at the first two coordinates of a `layout`, with a panel for each of `color_by`.

        A colour is a column of the run or the store, a result, or a feature, which is shown as ln(1 + 1000 c/T) of its
        count c in a total T. By default it is the run's clusters. `target` is Matplotlib axes to draw on.
        """
        from matplotlib import pyplot

        run = self._store.pipeline.open(run) if isinstance(run, str) else run
        if isinstance(layout, str):
            if run is None:
                raise ValueError("give a run, or the result of a layout")
            layout = run[layout]
        places = self._store.artifacts.to_pandas(layout)
        if places.ndim != 2 or places.shape[1] < 2:
            raise ValueError(f"{layout.artifact_id} does not have two coordinates for each cell")
        if color_by is None and run is not None and "clusters" in run:
            color_by = "clusters"
        colours = [color_by] if isinstance(color_by, str | ArtifactRef) else list(color_by or [])
        panels = [self._values(colour, run, from_assay or layout.assay).reindex(places.index) for colour in colours]

        count = max(len(panels), 1)
        if target is None:
            grid = math.ceil(count / n_columns), min(count, n_columns)
            size = figsize or (4.8 * grid[1], 4.2 * grid[0])
            target = pyplot.subplots(*grid, figsize=size, squeeze=False, layout="constrained")[1]
            for unused in target.flat[count:]:
                unused.remove()
        axes = list(np.ravel(target))[:count]
        if len(axes) < count:
            raise ValueError(f"{count} panels need as many axes")
        style = {"s": point_size or min(20, max(0.3, 20_000 / len(places))), "alpha": point_alpha, "linewidths": 0}
        for own, values in zip(axes, panels or [None], strict=True):
            _draw(own, places, values, legend_loc, style | {"rasterized": len(places) > 20_000})
        if show:
            pyplot.show()
        return PlotResult(axes[0].figure, {own.get_title(): own for own in axes})

    def _values(self, colour: str | ArtifactRef, run: PipelineRun | None, assay: str) -> "pd.Series":
        store = self._store
        if isinstance(colour, ArtifactRef):
            return store.artifacts.to_pandas(colour).rename(colour.kind)
        for table in ([] if run is None else [run.cells]) + [store.cells]:
            if colour in table.columns:
                return table[colour]
        try:
            counts = store.get_assay(assay).counts[:, colour].toarray()[:, 0].astype(float)
        except KeyError as error:
            raise KeyError(f"'{colour}' is not a cell column, and {error.args[0]}") from None
        totals = store.cells[f"{assay}_nCounts"]
        return (1000 * counts / totals.where(totals > 0)).fillna(0).pipe(np.log1p).rename(colour)


def _draw(axes: Any, places: "pd.DataFrame", values: "pd.Series | None", legend: str, style: dict[str, Any]) -> None:
    from matplotlib import colormaps

    points = places.to_numpy()[:, :2]
    axes.set(xticks=[], yticks=[], xlabel=places.columns[0], ylabel=places.columns[1])
    axes.spines[["top", "right"]].set_visible(False)
    if values is None:
        axes.scatter(*points.T, color="steelblue", **style)
        return
    axes.set_title(str(values.name), parse_math=False)
    missing = values.isna().to_numpy()
    axes.scatter(*points[missing].T, color=_MISSING, **style)
    points, values = points[~missing], values[~missing]
    if values.dtype.kind in "iuf":
        # The highest values go on top.
        order = np.argsort(values.to_numpy(float), kind="stable")
        dots = axes.scatter(*points[order].T, c=values.to_numpy(float)[order], cmap="viridis", **style)
        axes.figure.colorbar(dots, ax=axes, shrink=0.7)
        return
    labels = values.astype("category").cat.remove_unused_categories().cat
    codes, names = labels.codes.to_numpy(), [str(name) for name in labels.categories]
    palette = colormaps["tab10" if len(names) <= 10 else "tab20"](np.arange(len(names)))
    if len(names) > 20:
        palette = colormaps["turbo"](np.arange(len(names)) * 0.618 % 1)
    # Stored order would let the last batch cover the others.
    order = np.random.default_rng(0).permutation(len(points))
    axes.scatter(*points[order].T, c=palette[codes[order]], **style)
    if legend != "none" and len(names) <= _MOST_LABELS:
        on_data = legend == "on_data" or legend == "auto" and all(name.isdigit() for name in names)
        (_label_groups if on_data else _add_legend)(axes, names, palette, points, codes)


def _label_groups(axes: Any, names: list[str], _: Any, points: NDArray[Any], codes: NDArray[Any]) -> None:
    for code, name in enumerate(names):
        x, y = np.median(points[codes == code], axis=0)
        axes.text(x, y, name, ha="center", va="center", weight="bold", parse_math=False)


def _add_legend(axes: Any, names: list[str], palette: Any, *_: Any) -> None:
    from matplotlib.lines import Line2D

    marks = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in palette]
    box = axes.legend(
        marks, names, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, ncols=1 + len(names) // 21
    )
    for text in box.get_texts():
        text.set_parse_math(False)
