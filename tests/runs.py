"""Runs of the pipeline, ours and CyteArc's, and inputs with planted structure."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import zarr
from scipy import sparse
from support import convert, cytearc


def planted_counts(cells=2000, genes=3000, types=8, batches=1, doublets=0.05, depth=1500, seed=0):
    """Cells that mix the genes of a type, of a gradient and of a batch. Doublets add a cell of another type."""
    random = np.random.default_rng(seed)
    base = random.lognormal(0, 1.6, genes)
    base[:5] = base.sum() / 100
    programmes = base * np.where(random.random((types + 2 + batches, genes)) < 0.04, 9, 1)
    programmes /= programmes.sum(axis=1, keepdims=True)

    def draw(kind, batch):
        along = random.random((len(kind), 1))
        gradient = along * programmes[types] + (1 - along) * programmes[types + 1]
        rates = 0.6 * programmes[kind] + 0.2 * gradient + 0.2 * programmes[types + 2 + batch]
        return random.poisson(rates * random.lognormal(np.log(depth), 0.35, (len(kind), 1)))

    kind = random.choice(types, cells, p=random.dirichlet(np.full(types, 6)))
    batch, doublet = np.sort(random.integers(batches, size=cells)), random.random(cells) < doublets
    counts = draw(kind, batch)
    counts[doublet] += draw((kind[doublet] + random.integers(1, max(types, 2), doublet.sum())) % types, batch[doublet])
    table = pd.DataFrame(
        {"type": [f"type{at}" for at in kind], "batch": [f"batch{at}" for at in batch], "doublet": doublet},
        index=[f"c{cell}" for cell in range(cells)],
    )
    names = [f"{'MT-' if gene < 5 else 'RPS' if gene < 25 else 'G'}{gene}" for gene in range(genes)]
    return anndata.AnnData(sparse.csr_matrix(counts, dtype="f4"), table, pd.DataFrame(index=names))


def imported(counts, store, *options):
    """A store of an AnnData object, or of a matrix."""
    if not isinstance(counts, anndata.AnnData):
        counts = anndata.AnnData(sparse.csr_matrix(counts, dtype="f4"))
    counts.write_h5ad(store.with_suffix(".h5ad"))
    convert("counts", store.with_suffix(".h5ad"), store, *options)
    return store


class Run:
    """A finished run of ours, read with zarr-python."""

    def __init__(self, store, label, results=None):
        self.store, self.label, self.folder = store, label, results or store / "cytearc_engine"
        self.where = [store, "--label", label, *(["--results", results] if results else [])]
        self.record = json.loads(cytearc("report", *self.where, "--json").stdout)

    def path(self, output):
        return self.folder / "results" / self.record["outputs"][output]

    def __call__(self, output, array="values"):
        return zarr.open_array(self.path(output) / array, mode="r")[:]

    def stages(self, outcome):
        return {stage["name"] for stage in self.record["stages"] if stage["outcome"] == outcome}

    def fed(self, folder, inputs, again):
        """This run in a copy of its results, with some arrays replaced and the stages `again` recomputed."""
        shutil.copytree(self.folder, folder)
        copy = Run(self.store, self.label, folder)
        for (output, array), values in inputs.items():
            stored = zarr.open_array(copy.path(output) / array)
            stored[:] = values.reshape(stored.shape)
        for output in again:
            shutil.rmtree(copy.path(output))
        settings = folder.with_suffix(".json")
        settings.write_text(json.dumps(self.record["settings"]))
        run = pipeline(self.store, "fed", "--params", settings, results=folder)
        assert run.stages("computed") == set(again)
        return run


def pipeline(store, label, *options, results=None):
    cytearc("pipeline", store, "--label", label, *options, *(["--results", results] if results else []))
    return Run(store, label, results)


class PeerRun:
    """A run of CyteArc's, made here."""

    def __init__(self, store, label, **options):
        import cytearc as peer

        peer.configure_output(level="ERROR", progress=False)
        self.data = peer.DataStore(str(store), default_assay="RNA", nthreads=1)
        self.run = self.data.pipeline.run(label=label, **options)

    def __call__(self, output, array="values"):
        return np.asarray(self.data.artifacts.load(self.run[output])[array][:])


@dataclass(frozen=True)
class Both:
    """One store with a default run of each program. Tests that write to it copy it, or pass `results`."""

    store: Path
    ours: Run
    theirs: PeerRun

    def column(self, name):
        """A cell column of the store, for the kept cells."""
        return zarr.open_array(self.store / "cellData" / name, mode="r")[:][self.ours("filtering")]
