"""The peers' side of each race. Each job prints the seconds that it took, without its imports."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

Job = Callable[[], object]


def cytearc_import(source: str, store: str) -> Job:
    import cytearc

    def job() -> None:
        if source.endswith(".h5ad"):
            cytearc.H5adToZarr(cytearc.H5adReader(source, feature_name_key="_index"), store, assay_name="RNA").dump()
        else:
            cytearc.CrToZarr(cytearc.CrH5Reader(source), store).dump()
        # The first writable open is what prepares a store.
        cytearc.DataStore(store, default_assay="RNA")

    return job


def cytearc_import_text(source: str, store: str) -> Job:
    import cytearc

    def job() -> None:
        if ".csv" in source:
            cytearc.CSVtoZarr(cytearc.CSVReader(source, id_column=0), store, assay_name="RNA").dump()
        else:
            cytearc.CrToZarr(cytearc.CrDirReader(source), store).dump()
        cytearc.DataStore(store, default_assay="RNA")

    return job


def moments_ld(vcf: str, pops: str, bins: str, output: str) -> Job:
    import moments.LD
    import numpy as np

    def job() -> None:
        options = {"pop_file": pops, "pops": ["AFR", "EUR"], "use_genotypes": False, "report": False}
        edges = [int(edge) for edge in bins.split(",")]
        np.save(output, moments.LD.Parsing.compute_ld_statistics(vcf, bp_bins=edges, **options)["sums"][:-1])

    return job


def cytearc_pipeline(store: str) -> Job:
    import cytearc

    # Simulated genes have no cell-cycle names.
    return lambda: cytearc.DataStore(store).pipeline.run(label="race", cell_cycle=False)


def cytearc_subset(store: str, ids: str, output: str) -> Job:
    import cytearc
    import numpy as np

    def job() -> None:
        opened = cytearc.DataStore(store)
        with open(ids) as file:
            kept = set(file.read().split())
        cells = np.flatnonzero([name in kept for name in opened.cells.fetch_all("ids")])
        cytearc.SubsetZarr(output, [opened.RNA], cell_idx=cells).dump()
        cytearc.DataStore(output, default_assay="RNA")

    return job


def cytearc_merge(one: str, other: str, output: str) -> Job:
    import cytearc

    def job() -> None:
        cytearc.DataStoreMerge([cytearc.DataStore(one), cytearc.DataStore(other)], output, ["a", "b"]).dump()
        cytearc.DataStore(output, default_assay="RNA")

    return job


def cytearc_composite(output: str, *parts: str) -> Job:
    import cytearc
    from cytearc.composite import create_composite

    def job() -> None:
        create_composite({Path(part).stem: cytearc.DataStore(part) for part in parts}, at=output, features="union")

    return job


def cytearc_repack(store: str, output: str) -> Job:
    from cytearc.tools.repack_zarr import repack_store

    return lambda: repack_store(store, output)


def cytearc_h5ad(store: str, output: str) -> Job:
    import cytearc

    return lambda: cytearc.to_h5ad(cytearc.DataStore(store).RNA, output)


def cytearc_market(store: str, output: str) -> Job:
    import cytearc

    return lambda: cytearc.to_mtx(cytearc.DataStore(store).RNA, output, compress=True)


def cytearc_saved_run(store: str, saved: str, *skipped: str) -> Job:
    """The pipeline, after a small one that compiles its code. A URL is mounted first. Its results are saved."""
    import json
    import tempfile

    import anndata
    import cytearc
    import numpy as np
    from scipy import sparse

    def run(path: str) -> Any:
        data = cytearc.mount_datastore(path, f"{saved}.mount") if "://" in path else cytearc.DataStore(path)
        return data, data.pipeline.run(label="race", **dict.fromkeys(["cell_cycle", *skipped], False))

    def save(data: Any, done: Any) -> None:
        places = {"kept": ("analysis_cell_selection", "values"), "neighbors": ("neighbors", "indices")}
        places |= {"weights": ("connectivity_map", "weights"), "pca": ("pca", "data")}
        places |= {name: (name, "values") for name in done.keys() if name.startswith(("umap", "doublets", "leiden"))}  # noqa: SIM118
        arrays = {name: data.artifacts.load(done[output])[array][:] for name, (output, array) in places.items()}
        stages = {stage["stage"]: stage["metrics"]["wallSeconds"] for stage in done.report()["stages"]}
        np.savez(saved, stages=json.dumps(stages), **arrays)

    cytearc.configure_output(level="ERROR", progress=False)
    with tempfile.TemporaryDirectory() as folder:
        random = np.random.default_rng(0)
        counts: Any = random.poisson(random.gamma(0.5, size=(4, 1500))[random.integers(4, size=1200)])
        # As wide a type as the real counts', for which the code is compiled.
        counts[0, 0] = 1000
        anndata.AnnData(sparse.csr_matrix(counts, dtype="f4")).write_h5ad(f"{folder}/small.h5ad")
        cytearc_import(f"{folder}/small.h5ad", f"{folder}/small.zarr")()
        run(f"{folder}/small.zarr")
    return lambda: partial(save, *run(store))


def cytearc_harmony(inputs: str, corrected: str) -> Job:
    import os

    import numpy as np
    import pandas as pd
    from cytearc.embeddings.harmony import fit_harmony

    saved, threads = np.load(inputs), os.process_cpu_count()
    points, batches = saved["points"], pd.DataFrame({"batch": saved["batches"]})
    # Its kernels are compiled before the clock starts.
    fit_harmony(points[::100].T, batches[::100], nthreads=threads)
    return lambda: np.save(corrected, fit_harmony(points.T, batches, nthreads=threads).corrected.T)


def harmonypy(inputs: str, corrected: str) -> Job:
    import numpy as np
    import pandas as pd
    from harmonypy import run_harmony

    saved = np.load(inputs)
    points, batches = saved["points"], pd.DataFrame({"batch": saved["batches"]})
    return lambda: np.save(corrected, run_harmony(points, batches, ["batch"], verbose=False).Z_corr)


def cytearc_joins(store: str, saved: str) -> Job:
    """WNN, SNN and t-SNE from CyteArc's own graphs of RNA and ADT. Their times are saved with the results."""
    import cytearc
    import numpy as np

    cytearc.configure_output(level="ERROR", progress=False)
    data = cytearc.DataStore(store, default_assay="RNA")
    run = data.pipeline.run(
        label="race", **dict.fromkeys(["cell_cycle", "umap", "paris", "doublets", "markers"], False)
    )
    proteins = data.features.normalize(run["analysis_cell_selection"], data.features.universe(from_assay="ADT"))
    neighbors = data.graph.neighbors(data.graph.ann_index(data.reduction.pca(proteins)))
    graph, start = data.graph.connectivity(neighbors), data.embeddings.initialization(run["pca"])
    join = partial(data.integration.modalities, invalidate_cache=True)
    calls: dict[str, tuple[Job, int, str]] = {
        "wnn": (partial(join, [run["neighbors"], neighbors]), 4, "modality_weights"),
        "snn": (partial(join, [run["connectivity_map"], graph], method="snn"), 4, "weights"),
        "tsne": (partial(data.embeddings.tsne, run["connectivity_map"], start, verbose=False), 1, "values"),
    }

    def job() -> None:
        arrays: dict[str, Any] = {}
        for name, (call, repeats, array) in calls.items():
            seconds = []
            for _ in range(repeats):
                began, result = time.perf_counter(), call()
                seconds.append(time.perf_counter() - began)
            # The first of several compiles the code.
            arrays |= {name: data.artifacts.load(result)[array][:], f"{name} seconds": np.median(seconds[-3:])}
        np.savez(saved, **arrays)

    return job


def opentsne(inputs: str, saved: str) -> Job:
    """On two threads, with the graph, start, steps and exaggeration of our run."""
    import numpy as np
    import openTSNE
    from scipy import sparse

    given = np.load(inputs)
    cells, k = given["neighbors"].shape
    weights = given["weights"] / given["weights"].sum(axis=1, keepdims=True)
    graph = sparse.csr_matrix((weights.ravel(), given["neighbors"].ravel(), np.arange(cells + 1) * k), dtype="f8")
    affinities = openTSNE.affinity.PrecomputedAffinities(graph + graph.T)
    start = openTSNE.initialization.rescale(given["pca"][:, :2].astype("f8"))
    fit = openTSNE.TSNE(early_exaggeration_iter=200, early_exaggeration=10, n_iter=300, n_jobs=2).fit
    return lambda: np.save(saved, np.asarray(fit(affinities=affinities, initialization=start)))


def vcf2zarr(source: str, store: str) -> Job:
    import bio2zarr.vcf

    return lambda: bio2zarr.vcf.convert([source], store, worker_processes=2)


def allel_windows(vcz: str, pops: str, size: str, table: str) -> Job:
    import allel
    import numpy as np
    import pandas as pd
    import zarr

    def job() -> None:
        group = zarr.open_group(vcz, mode="r")
        genotypes, positions = group["call_genotype"], group["variant_position"][:]
        labels = pd.read_table(pops, index_col=0).squeeze("columns").reindex(group["sample_id"][:].tolist())
        sets = {name: np.flatnonzero(labels == name) for name in labels.unique()}
        parts = [
            allel.GenotypeArray(genotypes.blocks[row]).count_alleles_subpops(sets, max_allele=3)
            for row in range(genotypes.cdata_shape[0])
        ]
        # Its own 32-bit counts overflow when they are multiplied, from 46,342 haplotypes on.
        counts = {name: np.vstack([part[name] for part in parts]).astype("i8") for name in sets}
        step = int(size)
        starts = np.arange(max(positions[0] - 1, 0) // step * step, positions[-1], step)
        windows = np.column_stack([starts + 1, starts + step])
        columns = {}
        for name, own in counts.items():
            columns[f"pi_{name}"] = allel.windowed_diversity(positions, own, windows=windows)[0]
            columns[f"theta_w_{name}"] = allel.windowed_watterson_theta(positions, own, windows=windows)[0]
            columns[f"tajimas_d_{name}"] = allel.windowed_tajima_d(positions, own, windows=windows)[0]
        columns["fst"] = allel.windowed_hudson_fst(positions, *counts.values(), windows=windows)[0]
        columns["dxy"] = allel.windowed_divergence(positions, *counts.values(), windows=windows)[0]
        pd.DataFrame(columns).to_csv(table, sep="\t", index=False)

    return job


def our_popgen(call: str, vcz: str, pops: str) -> Job:
    from cytearc_engine.popgen import HaplotypeMatrix
    from python_popgen import CALLS

    return lambda: CALLS[call](HaplotypeMatrix.from_zarr(vcz, pop_assignment=pops))


def annbatch_collection(source: str, collection: str) -> Job:
    import annbatch
    import zarr

    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
    return lambda: annbatch.DatasetCollection(collection).add_adatas([source])


def our_collection(source: str, collection: str, how: str) -> Job:
    import cytearc_engine._given  # noqa: F401
    from anndata.experimental import read_lazy
    from cytearc_engine.batch import DatasetCollection

    def through_dask(path: str) -> Any:
        lazy = read_lazy(path)
        lazy.X = lazy.X.map_blocks(lambda block: block, meta=lazy.X._meta)
        return lazy

    load = {"path": None, "lazy": read_lazy, "dask": through_dask}[how]
    if load is not None:
        # anndata imports Dask and xarray on first use.
        load(source)
    return lambda: DatasetCollection(collection, mem_budget="512M").add_adatas([source], load_adata=load)


def our_counts(call: str, source: str, store: str, out: str) -> Job:
    import importlib

    from cytearc_engine import DataStore
    from python_counts import BUDGET, CALLS

    # The package imports these on first use.
    for module in ["anndata", "pandas", "scipy.sparse"]:
        importlib.import_module(module)
    results = out if call == "pipeline" else None
    return lambda: CALLS[call](source, DataStore(store, mem_budget=BUDGET, results=results), out)


if __name__ == "__main__":
    job = globals()[sys.argv[1]](*sys.argv[2:])
    start = time.perf_counter()
    untimed = job()
    seconds = time.perf_counter() - start
    if isinstance(untimed, partial):
        untimed()
    print(seconds)
