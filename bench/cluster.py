"""Each job that Dask can share: without a cluster, and on one and on two workers of one thread."""

import hashlib
import math
import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cytearc_engine as engine
import inputs
import zarr
from cytearc_engine import popgen
from distributed import Client, LocalCluster
from measure import ROOT, files, publish

REPEATS = 3
VCF_COPIES = 8
START_VARIANTS = 2_000_000
RELATED_SAMPLES = 5_000
PASSES = ["gene_summary", "cell_cycle", "normalization", "markers"]
# What the projection is for.
WORKERS, CELLS, GENOMES, VARIANTS = 100, 100_000_000, 500_000, 1_000_000_000
# Reads of one remote shard are merged up to this size, and larger uploads go in parts of that.
READ_BYTES, PART_BYTES = 4 << 20, 6 << 20


@dataclass
class Job:
    """`run` takes the limits. Its result must not depend on them, and a path stands for the files under it."""

    input: str
    run: Callable[..., Any]
    # The seconds that count, if not those of the whole call.
    seconds: Callable[[], float] | None = None


@contextmanager
def cluster(workers: int, work: Path) -> Iterator[Any]:
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, local_directory=work, **options) as own,
        Client(own) as client,
    ):
        yield client


def digest(result: Any) -> str:
    if isinstance(result, Path):
        parts = [path.read_bytes() for path in sorted(files(result)) if path.name != "zarr.json"]
    else:
        parts = [result.to_csv().encode() if hasattr(result, "to_csv") else result.tobytes()]
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def chromosome_start(folder: Path) -> Any:
    whole = popgen.HaplotypeMatrix.from_zarr(inputs.chromosome(folder))
    region = f"{whole.chrom}:0-{whole.positions[START_VARIANTS]}"
    return popgen.HaplotypeMatrix.from_zarr(inputs.chromosome(folder), region, None, folder / "cohort.pops.tsv")


def jobs(folder: Path, work: Path) -> dict[str, Job]:
    output, store, stages = work / "output", work / "counts.zarr", dict[str, float]()
    if not store.exists():
        engine.import_counts(inputs.counts(folder), store)
    start = chromosome_start(folder)
    panel = popgen.HaplotypeMatrix.from_zarr(inputs.panel(folder), pop_assignment=folder / "panel.pops.tsv")
    related = [*range(RELATED_SAMPLES), *range(start.num_haplotypes // 2, start.num_haplotypes // 2 + RELATED_SAMPLES)]
    five, part = ["pi", "theta_w", "tajimas_d", "fst", "dxy"], f"chr15's first {START_VARIANTS:,} variants"

    def convert(**limits: Any) -> Path:
        popgen.vcf_to_vcz([inputs.cohort_vcf(folder)] * VCF_COPIES, output, **limits)
        return output

    def import_counts(**limits: Any) -> Path:
        return Path(engine.import_counts(inputs.counts(folder), output, **limits).zarr_loc)

    def run_pipeline(**limits: Any) -> Path:
        run = engine.DataStore(store, results=output, **limits).pipeline.run(umap=False, doublets=False, paris=False)
        stages.update({own["stage"]: own["metrics"]["wallSeconds"] for own in run.report()["stages"]})
        return output / "results"

    return {
        "VCF conversion": Job(f"cohort.vcf.gz {VCF_COPIES} times, merged", convert),
        "Count import": Job("counts", import_counts),
        "Windows": Job(
            part, lambda **limits: popgen.windowed_analysis(start, 100_000, None, five, ["AFR", "EUR"], **limits)
        ),
        "Joint spectrum": Job(
            part, lambda **limits: popgen.sfs.project_joint_sfs(start, "AFR", "EUR", 200, 200, **limits)
        ),
        "LD": Job("panel", lambda **limits: panel.ld_decay([0, 1_000, 10_000, 100_000], "AFR", "EUR", **limits)),
        "GRM": Job(
            f"{RELATED_SAMPLES:,} samples of those", lambda **limits: popgen.relatedness.grm(start, related, **limits)
        ),
        "IBS": Job(
            f"{RELATED_SAMPLES:,} samples of those", lambda **limits: popgen.relatedness.ibs(start, related, **limits)
        ),
        "QC totals": Job("counts", lambda **limits: engine.DataStore(store, **limits).qc.metrics()[0]),
        "The pipeline's passes": Job("counts", run_pipeline, lambda: sum(stages[name] for name in PASSES)),
    }


def timed(job: Job, work: Path, **limits: Any) -> tuple[float, str]:
    shutil.rmtree(work / "output", ignore_errors=True)
    os.sync()
    start = time.perf_counter()
    result = job.run(**limits)
    seconds = time.perf_counter() - start
    return job.seconds() if job.seconds else seconds, digest(result)


def race(folder: Path, work: Path) -> None:
    engine.set_verbosity("WARNING")
    every = jobs(folder, work)
    alone = {name: timed(job, work, nthreads=1) for name, job in every.items()}
    shared: dict[str, list[float]] = {name: [] for name in every}
    for workers in [1, 2]:
        with cluster(workers, work) as client:
            for name, job in every.items():
                runs = [timed(job, work, client=client, nthreads=1) for _ in range(REPEATS)]
                assert {found for _, found in runs} == {alone[name][1]}, name
                shared[name].append(statistics.median(seconds for seconds, _ in runs))
    rows = [
        [name, every[name].input, *(f"{own:.2f} s" for own in [alone[name][0], one, two]), f"**{one / two:.2f}×**"]
        for name, (one, two) in shared.items()
    ]
    publish("dask", ["Job", "Input", "No cluster", "One worker", "Two workers", "Speed-up"], rows)
    project(folder, work, {name: 2 * two for name, (_, two) in shared.items()})


def project(folder: Path, work: Path, worker_seconds: dict[str, float]) -> None:
    """Scales the measured times, and the objects of the measured stores, to 100 million cells and 500,000 genomes."""

    def sizes(*folders: Path) -> list[int]:
        return [path.stat().st_size for own in folders for path in files(own)]

    def row(name: str, job: str, scale: float, read: float, written: float, requests: float) -> list[str]:
        hours = worker_seconds[job] * scale / 3600
        shared = f"{60 * hours / WORKERS:,.1f} min" if hours < WORKERS else f"{hours / WORKERS:,.1f} h"
        amounts = [f"{own / 1e12:,.2f} TB" if own else "" for own in (read, written)]
        return [name, *amounts, f"{float(f'{requests:.2g}'):,.0f}", f"{hours:,.1f}", shared]

    def reading(name: str, job: str, shards: list[int]) -> list[str]:
        return row(
            name, job, cells, cells * sum(shards), 0, cells * sum(1 + math.ceil(own / READ_BYTES) for own in shards)
        )

    rna, source = work / "counts.zarr" / "RNA", inputs.counts(folder).stat().st_size
    cells, both = CELLS / zarr.open_array(rna / "counts").shape[0], sizes(rna / "counts", rna / "countsT")
    uploads = sum(1 if own <= PART_BYTES else 2 + math.ceil(own / PART_BYTES) for own in both)
    rows = [
        row("Import 100 M cells", "Count import", cells, cells * source, cells * sum(both), cells * uploads),
        reading("Their QC totals", "QC totals", sizes(rna / "counts")),
        reading("The pipeline's passes", "The pipeline's passes", 2 * both),
    ]

    alleles, chunks = 2 * GENOMES * VARIANTS, VARIANTS / 1000 * GENOMES / 10_000
    popgen.vcf_to_vcz(inputs.cohort_vcf(folder), work / "once.vcz")
    vcfs = alleles / math.prod(popgen.HaplotypeMatrix.from_zarr(work / "once.vcz").shape)
    whole = popgen.HaplotypeMatrix.from_zarr(inputs.chromosome(folder))
    stored = alleles / math.prod(whole.shape) * sum(sizes(inputs.chromosome(folder) / "call_genotype"))
    part = alleles / math.prod(chromosome_start(folder).shape)
    text = vcfs * inputs.cohort_vcf(folder).stat().st_size
    rows += [
        # Genotypes, their mask and their phases are an array each.
        row("Convert 500,000 genomes", "VCF conversion", vcfs / VCF_COPIES, text, stored, 3 * chunks),
        row("Their windows", "Windows", part, stored, 0, chunks),
        row("Their joint spectrum", "Joint spectrum", part, stored, 0, chunks),
    ]
    header = ["Job", "Read", "Written", "Requests", "Worker-hours", f"On {WORKERS} workers"]
    publish("projection", header, rows, ROOT / "docs" / "dask.md")
