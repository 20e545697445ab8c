"""A composite against the merge of the same stores."""

import shutil
from pathlib import Path
from typing import Any

import anndata
import inputs
import numpy as np
import zarr
from measure import files, ours, peer, publish
from pipeline import imported, pipeline
from reshape import convert, size

PARTS = 4
HEADER = ["Store", "Making it", "On disk", "`cytearc pipeline`", "Against the merge", "`cytearc qc`"]


def parts_of(whole: Path, work: Path) -> list[Path]:
    ids: Any = zarr.open_array(whole / "cellData/ids")[:]
    parts = [work / f"part{number}.zarr" for number in range(PARTS)]
    for part, kept in zip(parts, np.array_split(ids, PARTS), strict=True):
        (work / "cells.txt").write_text("\n".join(kept))
        ours("cytearc-convert", "subset", whole, part, "--cells", work / "cells.txt", repeats=1)
    return parts


def with_shuffled_genes(part: Path, work: Path) -> Path:
    file = work / "shuffled.h5ad"
    ours("cytearc-convert", "export", part, file, repeats=1)
    cells = anndata.read_h5ad(file)
    cells.obs = cells.obs[[name for name in cells.obs if not name.startswith("RNA_")]]
    cells[:, np.random.default_rng(0).permutation(cells.n_vars)].write_h5ad(file)
    return imported(file, work / "shuffled.zarr")


def race(folder: Path, work: Path) -> None:
    whole = imported(inputs.counts(folder), work / "whole.zarr")
    parts, store, results = parts_of(whole, work), work / "store.zarr", work / "results"
    shutil.rmtree(whole)
    commands = {
        "`merge`": ["merge", *parts],
        "`composite`": ["composite", *parts],
        "the same, with one part's genes in random order": [
            "composite",
            *parts[:-1],
            with_shuffled_genes(parts[-1], work),
        ],
    }
    rows, outcomes, seconds = [], [], []
    for name, command in commands.items():
        made, (run, _) = convert(store, *command), pipeline(store, results, repeats=3)
        qc = ours("cytearc", "qc", store)
        outcomes.append((qc.output, {file: hash(file.read_bytes()) for file in files(results / "results")}))
        assert outcomes[-1] == outcomes[0], name
        seconds.append(run.seconds)
        costs = [", ".join(cost.cells()) for cost in (made, run, qc)]
        rows.append([name, costs[0], size(store), costs[1], f"{run.seconds / seconds[0]:.2f}×", costs[2]])
    shutil.rmtree(store)
    made = peer("cytearc_composite", store, *parts)
    rows.append(["CyteArc's `create_composite`", ", ".join(made.cells()), size(store), "", "", ""])
    publish("composite", HEADER, rows)
