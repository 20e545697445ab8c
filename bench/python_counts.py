"""The calls of `DataStore` beside the commands that do the same."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cytearc_engine as engine
import inputs
from measure import ours, peer, publish

BUDGET = "1G"
#: Each takes the source, the store and an output.
CALLS: dict[str, Callable[[str, Any, str], object]] = {
    "import": lambda source, _, out: engine.import_counts(source, out, mem_budget=BUDGET),
    "qc": lambda _, store, __: store.qc.metrics(),
    "pipeline": lambda _, store, __: store.pipeline.run(label="timed"),
    "subset": lambda _, store, out: store.subset(out, where="RNA_nFeatures>1500"),
    "export": lambda _, store, out: store.export(out, format="h5ad"),
    "to_anndata": lambda _, store, __: store.to_anndata(),
}
REPEATS = 3


def race(folder: Path, work: Path) -> None:
    source, store, out = inputs.counts(folder), work / "counts.zarr", work / "out"
    ours("cytearc-convert", "counts", source, store, repeats=1)
    export: list[object] = ["cytearc-convert", "export", store, out, "--format", "h5ad"]
    commands: dict[str, list[object]] = {
        "import": ["cytearc-convert", "counts", source, out],
        "qc": ["cytearc", "qc", store, "--genes", work / "genes.npy", "-o", work / "cells.npy", "--overwrite"],
        "pipeline": ["cytearc", "pipeline", store, "--label", "timed", "--results", out],
        "subset": ["cytearc-convert", "subset", store, out, "--where", "RNA_nFeatures>1500"],
        "export": export,
        "to_anndata": export,
    }

    def clear() -> None:
        shutil.rmtree(out, ignore_errors=True)
        out.unlink(missing_ok=True)

    rows = []
    for name, (program, *arguments) in commands.items():
        programs, calls = [], []
        # In turns, so that a slow minute of the machine costs both alike.
        for _ in range(REPEATS):
            programs.append(ours(str(program), *arguments, "--mem-budget", BUDGET, repeats=1, before=clear))
            clear()
            calls.append(peer("our_counts", name, source, store, out))
        command, call = (sorted(costs, key=lambda cost: cost.seconds)[REPEATS // 2] for costs in (programs, calls))
        rows.append([f"`{name}`", *command.cells(), *call.cells(), f"**{call.seconds / command.seconds:.2f}**"])
    publish("python-counts", ["Job", "Program", "Peak memory", "Python", "Peak memory", "Ratio"], rows)
