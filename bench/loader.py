"""The training loader, raced against annbatch's. Run as a program, it times one side's epochs."""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import inputs
import numpy as np
from measure import PROGRAMS, ROOT, evict, megabytes, ours, publish, run

BATCH, WINDOW, EPOCHS = 4096, 8192, 5
# After this, no further epoch of a kind is begun.
PATIENCE_SECONDS = 8
HEADER = ["`chunk_size`", "Loader", "Source", "Warm: cells/s", "Speed", "Cold: cells/s", "Speed", "Peak memory"]


def annbatch() -> Any:
    import annbatch
    import zarr

    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
    return annbatch


def open_loader(side: str, source: Path, chunk_size: int) -> Any:
    import anndata

    def labelled(group: Any) -> Any:
        obs = anndata.experimental.read_lazy(group).obs[["cell_type"]].to_memory()
        return anndata.AnnData(X=anndata.io.sparse_dataset(group["X"]), obs=obs)

    if side == "annbatch":
        library = annbatch()
    else:
        from cytearc_engine import batch as library
    sizes = {"batch_size": BATCH, "chunk_size": chunk_size, "preload_nchunks": WINDOW // chunk_size}
    loader = library.Loader(**sizes, shuffle=True, preload_to_gpu=False, rng=np.random.default_rng(0))
    if (source / "cellData").exists():
        return loader.use_collection(source, obs_columns=["cell_type"])
    return loader.use_collection(library.DatasetCollection(source, mode="r"), load_adata=labelled)


def time_epochs(side: str, source: Path, chunk_size: int) -> dict[str, Any]:
    """Each epoch's cells a second, with the files cached and not, and a sum over the entries of each cell type."""
    loader, totals = open_loader(side, source, chunk_size), dict[str, float]()
    for batch in loader:
        matrix = batch["X"]
        assert (type(matrix).__name__, matrix.dtype, matrix.indices.dtype) == ("csr_matrix", "float32", "int32")
        weights = matrix.data.astype("f8") * (1 + matrix.indices % 7)
        sums = np.diff(np.append(0, weights.cumsum())[matrix.indptr])
        for label in batch["obs"]["cell_type"].unique():
            totals[str(label)] = totals.get(str(label), 0) + sums[batch["obs"]["cell_type"] == label].sum()

    def rate(cold: bool) -> float:
        if cold:
            evict(source)
        start = time.perf_counter()
        cells: int = sum(len(batch["obs"]) for batch in loader)
        return cells / (time.perf_counter() - start)

    status = Path("/proc/self/status")
    Path("/proc/self/clear_refs").write_text("5")

    def median(cold: bool, count: int) -> float:
        end = time.perf_counter() + PATIENCE_SECONDS
        return statistics.median(rate(cold) for at in range(count) if at == 0 or time.perf_counter() < end)

    warm, cold = median(False, EPOCHS), median(True, 3)
    return {"warm": warm, "cold": cold, "totals": totals, "peak": int(status.read_text().split("VmHWM:")[1].split()[0])}


def race(folder: Path, work: Path) -> None:
    source, theirs, own, store = inputs.counts(folder), work / "theirs.zarr", work / "ours.zarr", work / "store"
    run(sys.executable, __file__, "build", source, theirs)
    ours("cytearc-convert", "collection", source, own, repeats=1)
    ours("cytearc-convert", "counts", source, store, repeats=1)
    names = {theirs: "annbatch's collection", own: "our collection", store: "a count store"}
    names = {path: f"{name}, {megabytes(path)}" for path, name in names.items()}
    rows = []
    for chunk_size in [256, 16]:
        sides = [("annbatch", theirs), ("ours", own), ("ours", theirs), ("ours", store)]
        found = [json.loads(run(sys.executable, __file__, *side, chunk_size).output) for side in sides]
        for (side, path), result in zip(sides, found, strict=True):
            assert result["totals"] == found[0]["totals"], (side, path)
            row = [str(chunk_size), "annbatch 0.3.1" if side == "annbatch" else "ours, from Python", names[path]]
            for cache in ["warm", "cold"]:
                row += [f"{round(result[cache], -3):,.0f}", f"**{result[cache] / found[0][cache]:.1f}×**"]
            rows.append([*row, f"{result['peak'] / 1024:,.0f} MiB"])
        cost = run(PROGRAMS / "examples" / "load_batches", own, chunk_size, EPOCHS)
        rate = statistics.median(int(line.split()[0]) / float(line.split()[-2]) for line in cost.output.splitlines())
        speed = [f"{round(rate, -3):,.0f}", f"**{rate / found[0]['warm']:.1f}×**"]
        rows.append([str(chunk_size), "ours, from Rust", names[own], *speed, "", "", cost.cells()[1]])
    publish("loader", HEADER, rows)


if __name__ == "__main__":
    sys.path.append(str(ROOT / "python"))
    if sys.argv[1] == "build":
        annbatch().DatasetCollection(sys.argv[3]).add_adatas([sys.argv[2]], rng=np.random.default_rng(0))
    else:
        print(json.dumps(time_epochs(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))))
