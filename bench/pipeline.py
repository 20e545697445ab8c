"""The RNA pipeline against CyteArc's: time by stage, the quality of the answers, reuse, and a million cells."""

import json
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import zarr
from measure import Cost, ours, peer, publish
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, roc_auc_score

RESOLUTIONS = [0.5, 0.75, 1.0, 1.25]
LEIDEN = [f"leiden_{resolution}" for resolution in RESOLUTIONS]
# The stages of either program that do each job.
JOBS = {
    "filtering": ["input_snapshot", "filtering"],
    "variable genes": ["gene_summary", "highly_variable_features"],
    "normalisation": ["normalization"],
    "PCA": ["pca"],
    "doublets": ["doublets"],
    "index and neighbours": ["ann_index", "neighbors"],
    "connectivity": ["connectivity"],
    "k-means": ["embedding_initialization"],
    "UMAP": ["umap"],
    "Leiden, four resolutions": LEIDEN,
    "Paris": ["paris"],
    "cluster selection": ["cluster_selection"],
    "markers": ["markers"],
}
Arrays = Mapping[str, Any]


def imported(source: Path, store: Path) -> Path:
    ours("cytearc-convert", "counts", source, store, repeats=1)
    return store


def pipeline(store: Path, results: Path, *options: object, repeats: int = 1) -> tuple[Cost, dict[str, Any]]:
    """The median of some runs from nothing, and the record of the last."""
    where, clear = [store, "--results", results, "--label", "race"], partial(shutil.rmtree, results, ignore_errors=True)
    cost = ours("cytearc", "pipeline", *where, *options, repeats=repeats, before=clear)
    return cost, json.loads(ours("cytearc", "report", *where, "--json", repeats=1).output)


def our_arrays(results: Path, record: Mapping[str, Any]) -> Arrays:
    """Under the names that the peer's job saves."""
    places = {"kept": ("filtering", "values"), "neighbors": ("neighbors", "indices")}
    places |= {"weights": ("connectivity", "weights")}
    places |= {name: (name, "values") for name in ["pca", "umap", "clusters", "doublets", *LEIDEN]}
    return {
        name: zarr.open_array(results / "results" / record["outputs"][output] / array, mode="r")[:]
        for name, (output, array) in places.items()
        if output in record["outputs"]
    }


def by_job(seconds: Mapping[str, float]) -> dict[str, float]:
    return {job: sum(seconds.get(stage, 0) for stage in stages) for job, stages in JOBS.items()}


def our_times(record: Mapping[str, Any]) -> dict[str, float]:
    return by_job({stage["name"]: stage["seconds"] for stage in record["stages"]})


def recall_and_trustworthiness(run: Arrays, sample: int = 2000, k: int = 15) -> tuple[float, float]:
    """Of a sample of the cells, each compared with every cell."""
    points, layout, found = run["pca"].astype("f8"), run["umap"], run["neighbors"]
    recalled, excess = 0, 0
    for cell in np.random.default_rng(0).choice(len(points), sample, replace=False):
        far, drawn = (cdist(space[[cell]], space)[0] for space in [points, layout])
        far[cell] = drawn[cell] = np.inf
        recalled += int((far[found[cell]] <= np.partition(far, found.shape[1] - 1)[found.shape[1] - 1]).sum())
        excess += sum(max(0, int((far < far[other]).sum()) + 1 - k) for other in np.argpartition(drawn, k)[:k])
    return recalled / (sample * found.shape[1]), 1 - 2 * excess / (sample * k * (2 * len(points) - 3 * k - 1))


def modularity(run: Arrays, resolution: float) -> float:
    labels, weights = run[f"leiden_{resolution}"].astype("i8"), run["weights"].astype("f8").ravel()
    ends: Any = np.repeat(labels, run["neighbors"].shape[1]), labels[run["neighbors"].ravel()]
    volumes = np.bincount(np.concatenate(ends), np.tile(weights, 2)) / (2 * weights.sum())
    return float(weights[ends[0] == ends[1]].sum() / weights.sum() - resolution * np.square(volumes).sum())


def quality(run: Arrays, types: Any) -> dict[str, tuple[float, float]]:
    """Each measure, and how far it may be below CyteArc's."""
    recall, trust = recall_and_trustworthiness(run)
    measures = {"Recall against exact search": (recall, 0.01), "Trustworthiness of the UMAP": (trust, 0.01)}
    for resolution, name in zip(RESOLUTIONS, LEIDEN, strict=True):
        measures[f"Modularity, resolution {resolution}"] = modularity(run, resolution), 0.002
        measures[f"ARI to the planted types, resolution {resolution}"] = adjusted_rand_score(types, run[name]), 0.05
    return measures


def compare(name: str, found: Mapping[str, tuple[float, float]], theirs: Mapping[str, tuple[float, float]]) -> None:
    rows, short = [], []
    for measure, (value, slack) in found.items():
        least = 1 - slack if measure.startswith("Recall") else theirs[measure][0] - slack
        rows.append([measure, f"{theirs[measure][0]:.4f}", f"{value:.4f}", f"{least:.4f}"])
        short += [measure] * (value < least)
    publish(name, ["Measure", "CyteArc", "Ours", "Least allowed"], rows)
    assert not short, short


def race_peer(folder: Path, work: Path) -> None:
    """CyteArc's side, on its own import. It is kept beside the inputs."""
    peer("cytearc_import", inputs.counts(folder), work / "theirs.zarr")
    cost = peer("cytearc_saved_run", work / "theirs.zarr", folder / "pipeline.peer.npz")
    (folder / "pipeline.peer.json").write_text(json.dumps([cost.seconds, cost.mebibytes]))


def race(folder: Path, work: Path) -> None:
    if not (folder / "pipeline.peer.json").exists():
        race_peer(folder, work)
    seconds, mebibytes = json.loads((folder / "pipeline.peer.json").read_text())
    baseline, theirs = Cost(seconds, mebibytes, ""), dict(np.load(folder / "pipeline.peer.npz"))
    store, results = imported(inputs.counts(folder), work / "ours.zarr"), work / "results"
    cost, record = pipeline(store, results, "--mem-budget", "1G", repeats=3)
    again = ours("cytearc", "pipeline", store, "--results", results, "--label", "again", repeats=1)

    before = by_job(json.loads(str(theirs["stages"])))
    rows = [
        [job, f"{before[job]:.2f} s", f"{own:.2f} s", f"{before[job] / own:.1f}×"]
        for job, own in our_times(record).items()
    ]
    rows.append(["**The whole run**", baseline.cells()[0], cost.cells()[0], f"**{seconds / cost.seconds:.1f}×**"])
    rows += [["Peak memory", baseline.cells()[1], cost.cells()[1], ""], ["Again, all reused", "", again.cells()[0], ""]]
    publish("pipeline", ["Stage", "CyteArc 1.3.0", "`cytearc pipeline`", "Speed"], rows)

    found = our_arrays(results, record)
    assert np.array_equal(found["kept"], theirs["kept"]) and cost.mebibytes <= 1024 + 64
    np.testing.assert_allclose(found["pca"], theirs["pca"], rtol=0, atol=1e-4)
    types = np.asarray(zarr.open_array(store / "cellData" / "cell_type")[:])[found["kept"]]
    compare("pipeline-quality", quality(found, types), quality(theirs, types))


def race_doublets(folder: Path, work: Path) -> None:
    store, results = imported(inputs.doublets(folder, work / "doublets.h5ad"), work / "doublets.zarr"), work / "results"
    found = our_arrays(results, pipeline(store, results, "--skip", "umap,leiden,paris", "--mem-budget", "1G")[1])
    peer("cytearc_saved_run", store, work / "peer.npz", "umap", "paris", "markers")
    planted = np.asarray(zarr.open_array(store / "cellData" / "doublet")[:])

    def measures(run: Arrays) -> dict[str, tuple[float, float]]:
        return {"AUROC on planted doublets": (roc_auc_score(planted[run["kept"]], run["doublets"]), 0.02)}

    compare("pipeline-doublets", measures(found), measures(np.load(work / "peer.npz")))


def race_million(folder: Path, work: Path) -> None:
    if not (folder / "million.zarr").exists():
        imported(inputs.million(work / "million.h5ad"), folder / "million.zarr")
    small = imported(inputs.counts(folder), work / "small.zarr"), "1G"
    large, results = (folder / "million.zarr", "4G"), work / "results"
    (first, before), (second, after) = (
        pipeline(store, results, "--mem-budget", limit) for store, limit in [small, large]
    )
    times = [(job, own, our_times(after)[job]) for job, own in our_times(before).items()]
    times.append(("**The whole run**", first.seconds, second.seconds))
    rows = [[job, f"{few:.2f} s", f"{many:.1f} s", f"{many / few:.1f}×"] for job, few, many in times]
    recall, _ = recall_and_trustworthiness(our_arrays(results, after), sample=300)
    where = [large[0], "--results", results, "--label"]
    again = ours("cytearc", "pipeline", *where, "again", repeats=1)
    page = ours("cytearc", "report", *where, "race", "--html", work / "page.html", repeats=1)
    rows += [
        ["Peak memory", first.cells()[1], second.cells()[1], ""],
        ["Recall against exact search", "", f"{recall:.4f}", ""],
        ["Again, all reused", "", again.cells()[0], ""],
        ["The HTML report", "", f"{page.cells()[0]}, {(work / 'page.html').stat().st_size / 1e6:.1f} MB", ""],
    ]
    publish("pipeline-million", ["Stage", "100,000 cells, 1 GiB", "1,000,000 cells, 4 GiB", "Times as long"], rows)
    assert second.mebibytes <= 4096 + 64


RACES: dict[str, Callable[[Path, Path], None]] = {
    "pipeline-peer": race_peer,
    "pipeline": race,
    "pipeline-doublets": race_doublets,
    "pipeline-million": race_million,
}
