"""The stages of the pipeline, one at a time.

Each takes the results of earlier ones, stores its own unless it is stored, and returns its name. Other keywords are
the settings of the stage's section, under the engine's names or CyteArc's.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from . import _native, _tables
from ._alignment import aligned
from ._artifacts import Accessor, ArtifactRef
from ._options import as_json, listed

if TYPE_CHECKING:
    import pandas as pd
    from scipy import sparse


@dataclass(frozen=True)
class AllFeatures:
    """Every feature of an assay."""

    assay: str


class Stages(Accessor):
    def _run(
        self,
        stage: str,
        inputs: dict[str, ArtifactRef | None],
        settings: dict[str, Any] | None = None,
        *,
        section: str | None = None,
        assay: str | None = None,
        mask: Any = None,
        coordinates: Any = None,
        **fields: Any,
    ) -> ArtifactRef:
        """The first input decides the assay. Choices of features say nothing of the cells."""
        store, given = self._store, {role: ref for role, ref in inputs.items() if ref is not None}
        for role, ref in given.items():
            if not isinstance(ref, ArtifactRef):
                raise TypeError(f"{role} must be the ArtifactRef that an earlier stage returned, not {ref!r:.60}")
        store._require_writable(results=True)
        assay = assay or next((ref.assay for ref in given.values()), store.default_assay)
        request = {"stage": stage, **{role: ref.artifact_id for role, ref in given.items()}, **fields}
        changes = [{"assay": assay, "filtering": False}, *([{section or stage: settings}] if settings else [])]
        changes += [{"cell_key": fields["cell_key"]}] if "cell_key" in fields else []
        cells = [ref.cells for role, ref in given.items() if role != "features"]
        made = json.loads(_native.run_stage(store, as_json(request), as_json(changes), cells, mask, coordinates))
        return ArtifactRef(made["id"], made["assay"], made["cells"])


class Qc(Stages):
    """Quality control."""

    def metrics(self, from_assay: str | None = None) -> tuple["pd.DataFrame", "pd.DataFrame"]:
        """The totals of each cell and of each feature, from one pass over the counts."""
        cells, features = _native.qc(self._store, from_assay or self._store.default_assay)
        return _tables.frame(cells).set_index("id"), _tables.frame(features).set_index("id")

    def auto_filter(
        self,
        attrs: Sequence[str] | None = None,
        *,
        cell_selection: ArtifactRef | None = None,
        from_assay: str | None = None,
        method: Literal["mad", "gaussian", "manual"] = "mad",
        **settings: Any,
    ) -> ArtifactRef:
        """Selects the cells whose measures are not outliers."""
        settings |= {"attrs": attrs, "method": method}
        return self._run("filtering", {"cell_selection": cell_selection}, settings, assay=from_assay)

    def filter(
        self, attrs: Sequence[str], lows: Sequence[float | None], highs: Sequence[float | None], **settings: Any
    ) -> ArtifactRef:
        """Selects the cells whose columns `attrs` are between bounds."""
        return self.auto_filter(attrs, method="manual", lows=lows, highs=highs, **settings)

    def doublets(self, source: ArtifactRef, graph: ArtifactRef | None = None, **settings: Any) -> ArtifactRef:
        """Scores doublets, given principal components or a graph or clusters that were made from them."""
        return self._run("doublets", {"source": graph or source}, settings)


class Scores(Stages):
    """Scores of each cell."""

    def cell_cycle(self, cell_selection: ArtifactRef, *, from_assay: str | None = None, **settings: Any) -> ArtifactRef:
        """Stores `s_score`, `g2m_score` and `phase`."""
        settings = {name: value for name, value in settings.items() if value is not None}
        return self._run("cell_cycle", {"cell_selection": cell_selection}, settings, assay=from_assay)


class Features(Stages):
    """Choosing and normalising features."""

    def hvgs(self, cell_selection: ArtifactRef, *, from_assay: str | None = None, **settings: Any) -> ArtifactRef:
        """Chooses the `top_n` highly variable genes."""
        return self._run("hvg", {"cell_selection": cell_selection}, settings, assay=from_assay)

    def universe(self, *, from_assay: str | None = None) -> AllFeatures:
        """Chooses every feature."""
        return AllFeatures(self._store.get_assay(from_assay).name)

    def snapshot(self, *, from_assay: str | None = None, mask: Any = None, feature_indexes: Any = None) -> ArtifactRef:
        """Chooses features by a mask, or by their numbers, ids or names."""
        if (mask is None) == (feature_indexes is None):
            raise ValueError("give either mask or feature_indexes")
        assay = self._store.get_assay(from_assay)
        indices = assay.feats.indices(feature_indexes if mask is None else mask)
        return self._run("features", {}, assay=assay.name, indices=indices)

    def normalize(
        self, cell_selection: ArtifactRef, features: ArtifactRef | AllFeatures, **settings: Any
    ) -> ArtifactRef:
        """Normalises the chosen features. Only the factors are stored: the values are quicker to make again."""
        inputs = {"cell_selection": cell_selection, "features": None if isinstance(features, AllFeatures) else features}
        settings = {name: value for name, value in settings.items() if value is not None}
        return self._run("normalization", inputs, settings, assay=getattr(features, "assay", None))


class Reduction(Stages):
    """Coordinates of the cells."""

    def pca(self, normalized: ArtifactRef, **settings: Any) -> ArtifactRef:
        """Finds `dims` principal components."""
        return self._run("pca", {"normalized": normalized}, settings)

    def lsi(self, normalized: ArtifactRef, **settings: Any) -> ArtifactRef:
        """Finds `dims` dimensions by latent semantic indexing."""
        return self._run("lsi", {"normalized": normalized}, settings)

    def harmony(self, reduction: ArtifactRef, batch_columns: str | Iterable[str], **settings: Any) -> ArtifactRef:
        """Corrects coordinates for the batches in some cell columns."""
        return self._run("harmony", {"coordinates": reduction}, {"batch_columns": listed(batch_columns), **settings})

    def import_coordinates(
        self, values: ArrayLike, *, cell_selection: ArtifactRef, name: str = "", from_assay: str | None = None
    ) -> ArtifactRef:
        """Stores coordinates that were made elsewhere, with a row for each selected cell. Its content names it."""
        matrix = np.asarray(aligned(values, lambda: self._store.artifacts._ids(cell_selection), "cell"), np.float32)
        dims = matrix.shape[1] if matrix.ndim == 2 else 0
        inputs: dict[str, ArtifactRef | None] = {"cell_selection": cell_selection}
        return self._run("coordinates", inputs, assay=from_assay, coordinates=matrix.reshape(-1), dims=dims)


class Graph(Stages):
    """Neighbours, and the graph that they make."""

    def ann_index(self, coordinates: ArtifactRef, **settings: Any) -> ArtifactRef:
        """Checks that a search fits the budget, and fixes its `recall` and `seed`.

        The index itself is not stored: `neighbors` builds it.
        """
        return self._run("ann_index", {"coordinates": coordinates}, settings)

    def neighbors(self, ann_index: ArtifactRef, **settings: Any) -> ArtifactRef:
        """Finds each cell's `k` nearest, given an index or just coordinates."""
        return self._run("neighbors", {"source": ann_index}, settings)

    def connectivity(self, neighbors: ArtifactRef, **settings: Any) -> ArtifactRef:
        """Weighs the edges to each cell's neighbours."""
        return self._run("connectivity", {"neighbors": neighbors}, settings)

    def load(self, graph: ArtifactRef, *, symmetric: bool | None = None) -> "sparse.csr_matrix":
        """A graph's weights W, or the distances of neighbours, as cells by cells. `symmetric` gives W + Wᵀ − W∘Wᵀ."""
        matrix = _native.read_graph(self._store, graph.artifact_id, bool(symmetric))
        matrix.sort_indices()
        return matrix


class Integration(Stages):
    """Several assays of the same cells."""

    def modalities(
        self, sources: Sequence[ArtifactRef], method: Literal["wnn", "snn"] = "wnn", **settings: Any
    ) -> ArtifactRef:
        """Makes one graph: by WNN from each assay's neighbours, or by SNN from each one's graph."""
        inputs: dict[str, ArtifactRef | None] = {f"source {at}": ref for at, ref in enumerate(sources)}
        pairs = [(ref.assay, ref.artifact_id) for ref in sources]
        settings |= {"method": method, "assays": [ref.assay for ref in sources]}
        return self._run("integration", inputs, settings, sources=pairs)


class Embeddings(Stages):
    """Layouts of a graph."""

    def initialization(self, coordinates: ArtifactRef, **settings: Any) -> ArtifactRef:
        """Finds the k-means centres that a layout starts from."""
        return self._run("embedding_initialization", {"coordinates": coordinates}, settings)

    def umap(self, graph: ArtifactRef, initialization: ArtifactRef, **settings: Any) -> ArtifactRef:
        """Lays a graph out by UMAP."""
        return self._run("umap", {"graph": graph, "initialization": initialization}, settings)

    def tsne(self, graph: ArtifactRef, initialization: ArtifactRef, **settings: Any) -> ArtifactRef:
        """Lays a graph out by t-SNE."""
        return self._run("tsne", {"graph": graph, "initialization": initialization}, settings)


class Clusters(Stages):
    """Clusters of a graph, numbered from 1."""

    def leiden(self, graph: ArtifactRef, *, resolution: float = 1.0, **settings: Any) -> ArtifactRef:
        """Clusters by Leiden."""
        return self._run("leiden", {"graph": graph}, {**settings, "partitions": [resolution]})

    def paris(self, graph: ArtifactRef, **settings: Any) -> ArtifactRef:
        """Clusters by Paris, into `n_clusters` or where they last longest."""
        return self._run("paris", {"graph": graph}, settings)

    def membership_strength(self, clusters: ArtifactRef, graph: ArtifactRef) -> ArtifactRef:
        """Finds the share of each cell's neighbours that are in its own cluster."""
        return self._run("membership_strength", {"graph": graph, "clusters": clusters})


class Markers(Stages):
    """The genes that tell clusters apart."""

    def search(
        self, clusters: ArtifactRef, *, from_assay: str | None = None, features: AllFeatures | None = None
    ) -> ArtifactRef:
        """Tests every gene in every cluster against the other cells."""
        if not isinstance(features, AllFeatures | None):
            raise ValueError("every gene is tested: leave out features, and filter the table")
        return self._run("markers", {"clusters": clusters}, assay=from_assay or getattr(features, "assay", None))

    def load(
        self,
        marker: ArtifactRef,
        *,
        group_id: str | int | None = None,
        min_frac_exp: float | None = 0.2,
        min_auc: float | None = 0.6,
        max_p_adj: float | None = 0.05,
    ) -> "pd.DataFrame":
        """The markers of one cluster or of all, best first. A limit of None is lifted."""
        store, limits = self._store, (min_frac_exp, min_auc, max_p_adj)
        table = _tables.frame(_native.read_markers(store, marker.artifact_id, marker.assay, limits))
        clusters = store.artifacts.inspect(marker)["inputs"]["clusters"]
        table["cluster"] = store.artifacts._labels(clusters, table["cluster"].to_numpy())
        table = table.rename(columns={"cluster": "group_id", "id": "feature_id", "name": "feature_name"})
        if group_id is None:
            return table
        tested = store.artifacts._labels(clusters, store.artifacts.load(marker)["clusters"])
        if str(group_id) not in tested:
            raise ValueError(f"no cluster '{group_id}' was tested: choose from {', '.join(tested)}")
        return table[table["group_id"] == str(group_id)].reset_index(drop=True)
