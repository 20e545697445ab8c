"""WNN, SNN and t-SNE against their peers, each from stored inputs to a stored result."""

import json
import shutil
from pathlib import Path
from typing import Any

import anndata
import h5py
import inputs
import numpy as np
import zarr
from measure import ours, peer, publish
from pipeline import imported, our_arrays, recall_and_trustworthiness

PROTEINS = 50
SKIPPED = ["--skip", "cell_cycle,doublets,umap,leiden,paris,markers"]


def cite_seq(folder: Path, output: Path) -> Path:
    """The counts, with the genes that vary most among the first cells taken for proteins."""
    shutil.copy(inputs.counts(folder), output)
    with h5py.File(output, "a") as file:
        some: Any = anndata.io.sparse_dataset(file["X"])[:2000].toarray()
        genes: Any = anndata.io.read_elem(file["var"])
        varied = np.argsort(np.log1p(some).var(axis=0))[-PROTEINS:]
        genes["feature_types"] = np.where(np.isin(np.arange(len(genes)), varied), "Antibody Capture", "Gene Expression")
        del file["var"]
        anndata.io.write_elem(file, "var", genes)
    return output


def stage(store: Path, results: Path, name: str, *options: object, repeats: int) -> tuple[float, Any, dict[str, Any]]:
    """The median time of one stage, its result, and the record of its last run."""
    seconds: list[float] = []
    record: dict[str, Any] = {}
    for repeat in range(repeats):
        if record:
            shutil.rmtree(results / "results" / record["outputs"][name])
        where = [store, "--results", results, "--label", f"{name}{repeat}"]
        ours("cytearc", "pipeline", *where, *SKIPPED, *options, repeats=1)
        record = json.loads(ours("cytearc", "report", *where, "--json", repeats=1).output)
        seconds += [own["seconds"] for own in record["stages"] if (own["name"], own["outcome"]) == (name, "computed")]
    return float(np.median(seconds)), zarr.open_group(results / "results" / record["outputs"][name], mode="r"), record


def race(folder: Path, work: Path) -> None:
    store, results = imported(cite_seq(folder, work / "cite.h5ad"), work / "cite.zarr"), work / "results"
    peer("cytearc_joins", store, work / "peer.npz")
    theirs, rows = np.load(work / "peer.npz"), []

    def add_row(job: str, name: str, before: float, seconds: float, agreement: str) -> None:
        rows.append([job, name, f"{before:.2f} s", f"{seconds:.2f} s", f"**{before / seconds:.1f}×**", agreement])

    exact = ["--integrate", "ADT", "--set", "neighbors.recall=1"]
    seconds, wnn, _ = stage(store, results, "wnn", *exact, repeats=5)
    share = (np.abs(wnn["modality_weights"][:] - theirs["wnn"]).max(axis=1) < 1e-3).mean()
    add_row("WNN", "CyteArc 1.3.0", theirs["wnn seconds"], seconds, f"same assay weights in {share:.1%} of cells")
    assert share > 0.9

    seconds, snn, _ = stage(store, results, "snn", *exact, "--set", "integration.method=snn", repeats=5)
    weights = snn["weights"][:]
    share = (np.abs(np.sort(weights) - np.sort(theirs["snn"].reshape(weights.shape))).max(axis=1) < 1e-3).mean()
    add_row("SNN", "CyteArc 1.3.0", theirs["snn seconds"], seconds, f"same edge weights in {share:.1%} of cells")
    assert share > 0.9

    seconds, tsne, record = stage(store, results, "tsne", "--tsne", repeats=1)
    run = dict(our_arrays(results, record))
    np.savez(work / "inputs.npz", **run)
    trust = recall_and_trustworthiness(run | {"umap": tsne["values"][:]})[1]
    open_seconds = peer("opentsne", work / "inputs.npz", work / "open.npy").seconds
    for name, before, layout in [
        ("CyteArc 1.3.0 (sgtsnepi 0.7)", theirs["tsne seconds"], theirs["tsne"]),
        ("openTSNE 1.0.4", open_seconds, np.load(work / "open.npy")),
    ]:
        other = recall_and_trustworthiness(run | {"umap": layout})[1]
        add_row("t-SNE", name, before, seconds, f"trustworthiness {trust:.4f}, theirs {other:.4f}")
        assert trust >= other - 0.01
    publish("integration", ["Job", "Peer", "Its time", "Ours", "Speed", "Answers"], rows)
