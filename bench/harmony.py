"""Harmony against CyteArc's and harmonypy's, on the same principal components."""

from pathlib import Path
from typing import Any

import inputs
import numpy as np
import zarr
from measure import peer, publish
from pipeline import imported, our_arrays, pipeline
from sklearn.neighbors import NearestNeighbors

SAMPLE = 10_000


def mixing(points: Any, batches: Any, types: Any) -> Any:
    """Scaled iLISI and cLISI, among a sample of the cells."""
    from cytearc.metrics.lisi import clisi_knn, ilisi_knn

    sample = np.random.default_rng(0).choice(len(points), SAMPLE, replace=False)
    graph = NearestNeighbors(n_neighbors=90).fit(points[sample]).kneighbors()
    return np.array([ilisi_knn(*graph, batches[sample]), clisi_knn(*graph, types[sample])])


def race(folder: Path, work: Path) -> None:
    store, results = imported(inputs.batches(folder, work / "batches.h5ad"), work / "ours.zarr"), work / "results"
    options = ["--batch-columns", "batch", "--skip", "doublets,umap,leiden,paris", "--mem-budget", "1G"]
    records = [pipeline(store, results, *options)[1] for _ in range(3)]
    seconds = sorted(stage["seconds"] for record in records for stage in record["stages"] if stage["name"] == "harmony")
    run, found = our_arrays(results, records[-1]), results / "results" / records[-1]["outputs"]["harmony"] / "values"
    batches, types = (
        np.asarray(zarr.open_array(store / "cellData" / name))[run["kept"]] for name in ["batch", "cell_type"]
    )
    np.savez(work / "inputs.npz", points=run["pca"], batches=batches)

    entrants = {"None": (0.0, run["pca"])}
    for name, job in {"CyteArc 1.3.0": "cytearc_harmony", "harmonypy 2.1.0": "harmonypy"}.items():
        entrants[name] = peer(job, work / "inputs.npz", work / "peer.npy").seconds, np.load(work / "peer.npy")
    entrants["Ours"] = seconds[1], zarr.open_array(found, mode="r")[:]
    scores = {name: mixing(points, batches, types) for name, (_, points) in entrants.items()}
    rows = [
        [
            name,
            *([f"{own:.2f} s", f"**{own / seconds[1]:.1f}×**"] if own else ["", ""]),
            *map("{:.3f}".format, scores[name]),
        ]
        for name, (own, _) in entrants.items()
    ]
    publish("harmony", ["Correction", "Time", "Times ours", "iLISI", "cLISI"], rows)
    assert (scores["Ours"] >= scores["CyteArc 1.3.0"] - 0.02).all()
