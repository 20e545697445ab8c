"""Subset, merge, repack and export of the counts, raced against CyteArc."""

import gzip
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import inputs
import numpy as np
import zarr
from measure import Cost, files, ours, peer, publish

BUDGET = ["--mem-budget", "512M"]
HEADER = ["Job", "CyteArc", "Ours, on its store", "Speed", "Ours, on our store", "Speed", "On disk (CyteArc's)"]


def clear(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def size(path: Path) -> str:
    return f"{sum(file.stat().st_size for file in files(path) or [path]) / 1e6:,.0f} MB"


def convert(output: Path, *arguments: object, repeats: int = 3) -> Cost:
    return ours("cytearc-convert", *arguments, output, *BUDGET, repeats=repeats, before=partial(clear, output))


def fingerprint(store: Path) -> object:
    return zarr.open_array(store / "RNA/counts").attrs["content_fingerprint"]


def totals(store: Path) -> object:
    """Each cell's and each gene's totals, by id, as CyteArc's merge shuffles the cells."""
    group: Any = zarr.open_group(store, mode="r")
    cells = zip(
        *(group[name][:] for name in ["RNA/countSummaries/rowSums", "RNA/countSummaries/rowPositive"]), strict=True
    )
    genes = zip(group["RNA/featureData/ids"][:], group["RNA/countSummaries/columnPositive"][:], strict=True)
    return dict(zip(group["cellData/ids"][:], cells, strict=True)), dict(genes)


def some_rows(path: Path) -> object:
    """The length of each row, and the entries of the last thousand."""
    group = h5py.File(path)["X"]
    starts = group["indptr"][:]
    return starts.tolist(), group["indices"][starts[-1001] :].tolist(), group["data"][starts[-1001] :].tolist()


def entries(folder: Path) -> object:
    """A hash of all the text after the comments."""
    return hash(re.sub(rb"\A(%.*\n)*", b"", gzip.decompress((folder / "matrix.mtx.gz").read_bytes())))


def race(folder: Path, work: Path) -> None:
    source, theirs, own = inputs.counts(folder), work / "theirs.zarr", work / "ours.zarr"
    peer("cytearc_import", source, theirs)
    convert(own, "counts", source, repeats=1)
    ids: Any = zarr.open_array(own / "cellData/ids")[:]
    half = np.random.default_rng(0).random(len(ids)) < 0.5
    for name, kept in [("a", ids[half]), ("b", ids[~half]), ("tenth", ids[::10])]:
        (work / f"{name}.txt").write_text("\n".join(kept))
        # The parts that are merged and exported, in either layout.
        for store, layout in [(theirs, ["--unit-bytes", "1G", "--chunk-bytes", "100M"]), (own, [])]:
            part = work / f"{store.stem}_{name}.zarr"
            ours("cytearc-convert", "subset", store, part, "--cells", work / f"{name}.txt", *layout, repeats=1)

    def halves(store: Path) -> list[Path]:
        return [work / f"{store.stem}_{name}.zarr" for name in "ab"]

    def tenth(store: Path) -> Path:
        return work / f"{store.stem}_tenth.zarr"

    # Each job's output, CyteArc's side, our command for a store, and what must agree.
    jobs: dict[str, tuple[str, list[object], Callable[[Path], list[object]], Callable[[Path], object]]] = {
        "`subset` to half the cells": (
            "part.zarr",
            ["cytearc_subset", theirs, work / "a.txt"],
            lambda store: ["subset", "--cells", work / "a.txt", store],
            fingerprint,
        ),
        "`merge` of the two halves": (
            "merged.zarr",
            ["cytearc_merge", *halves(theirs)],
            lambda store: ["merge", "--names", "a,b", "--prefix-ids", *halves(store)],
            totals,
        ),
        "`repack`": ("again.zarr", ["cytearc_repack", theirs], lambda store: ["repack", store], fingerprint),
        "`export` to h5ad": ("counts.h5ad", ["cytearc_h5ad", theirs], lambda store: ["export", store], some_rows),
        "the same, gzipped": (
            "counts.h5ad",
            ["cytearc_h5ad", theirs],
            lambda store: ["export", "--profile", "cloud", store],
            some_rows,
        ),
        "`export` of a tenth to Matrix Market": (
            "market",
            ["cytearc_market", tenth(theirs)],
            lambda store: ["export", tenth(store)],
            entries,
        ),
    }
    rows, baselines = [], {}
    for name, (file, job, command, digest) in jobs.items():
        output = work / file
        if job[0] not in baselines:
            baselines[job[0]] = peer(str(job[0]), *job[1:], output), digest(output), size(output)
        baseline, expected, their_size = baselines[job[0]]
        row = [name, ", ".join(baseline.cells())]
        for store in [theirs, own]:
            cost = convert(output, *command(store))
            assert digest(output) == expected, name
            row += [", ".join(cost.cells()), f"**{baseline.seconds / cost.seconds:.1f}×**"]
        rows.append([*row, f"{size(output)} ({their_size})"])
        clear(output)
    publish("reshape", HEADER, rows)
