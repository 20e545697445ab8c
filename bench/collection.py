"""Building a shuffled collection of the counts, raced against annbatch."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import inputs
import numpy as np
import zarr
from measure import Cost, megabytes, ours, peer, publish


def digest(collection: Path) -> object:
    """For each cell by name, its label and a sum that changes with any of its entries."""
    found: dict[str, object] = {}
    for _, group in zarr.open_group(collection, mode="r").groups():
        obs: Any = anndata.io.read_elem(group["obs"])
        counts: Any = anndata.io.sparse_dataset(group["X"])
        weights = np.random.default_rng(0).integers(1 << 20, size=counts.shape[1]).astype(float)
        sums = np.concatenate([counts[at : at + 10_000] @ weights for at in range(0, len(obs), 10_000)])
        found |= dict(zip(obs.index, zip(obs["cell_type"], sums, strict=True), strict=True))
    return found


def race(folder: Path, work: Path) -> None:
    source, theirs, own = inputs.counts(folder), work / "theirs.zarr", work / "ours.zarr"
    clear = partial(shutil.rmtree, own, ignore_errors=True)
    baseline, expected = peer("annbatch_collection", source, theirs), digest(theirs)
    rows = [["annbatch 0.3.1", *baseline.cells(), megabytes(theirs), "1×"]]
    shutil.rmtree(theirs)

    def add(name: str, cost: Cost, copies: int = 1) -> None:
        assert copies > 1 or digest(own) == expected, name
        rows.append([name, *cost.cells(), megabytes(own), f"**{copies * baseline.seconds / cost.seconds:.1f}×**"])

    build = partial(ours, "cytearc-convert", "collection", "--tmp-dir", work, before=clear)
    for budget in ["512M", "64M"]:
        add(f"`--mem-budget {budget}`", build(source, own, "--mem-budget", budget))
    add("`--profile cloud`", build(source, own, "--mem-budget", "512M", "--profile", "cloud"))
    for name, how in [("Python, a path", "path"), ("Python, `read_lazy`", "lazy"), ("Python, through Dask", "dask")]:
        clear()
        add(name, peer("our_collection", source, own, how))
    add("The counts ten times", build(*[source] * 10, own, "--mem-budget", "512M", repeats=1), copies=10)
    publish("collection", ["Builder", "Time", "Peak memory", "On disk", "Speed"], rows)
