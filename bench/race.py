"""Races the peers on the same inputs, checks that both sides agree, and writes the tables in docs/benchmarks.md."""

import argparse
import io
import json
import math
import shutil
import tempfile
from functools import partial
from pathlib import Path

import cluster
import collection
import composite
import formats
import harmony
import inputs
import integration
import loader
import numpy as np
import pandas as pd
import pipeline
import popgen
import python_counts
import python_popgen
import remote
import reshape
import zarr
from measure import PROGRAMS, ROOT, Cost, evict, files, megabytes, ours, peer, publish, run

WINDOW = 100_000


def fingerprint(store: Path) -> str:
    return str(json.loads((store / "RNA" / "zarr.json").read_text())["attributes"]["dataset_fingerprint"])


def import_counts(source: Path, store: Path, *options: object, repeats: int = 3) -> Cost:
    clear = partial(shutil.rmtree, store, ignore_errors=True)
    return ours("cytearc-convert", "counts", source, store, *options, repeats=repeats, before=clear)


def race_import(folder: Path, work: Path) -> None:
    source, theirs, store = inputs.counts(folder), work / "theirs.zarr", work / "ours.zarr"
    baseline = peer("cytearc_import", source, theirs)
    rows = [["CyteArc 1.3.0", *baseline.cells(), megabytes(theirs), "1×"]]
    for options in [["--mem-budget", "512M"], ["--mem-budget", "64M"], ["--mem-budget", "512M", "--profile", "cloud"]]:
        cost = import_counts(source, store, *options)
        assert fingerprint(store) == fingerprint(theirs)
        rows.append(
            [f"`{' '.join(options)}`", *cost.cells(), megabytes(store), f"**{baseline.seconds / cost.seconds:.1f}×**"]
        )
    publish("import", ["Importer", "Time", "Peak memory", "On disk", "Speed"], rows)

    import_counts(source, store, repeats=1)
    jobs = {
        "`cytearc qc`": [
            "cytearc",
            "qc",
            store,
            "-o",
            work / "cells.tsv",
            "--genes",
            work / "genes.tsv",
            "--overwrite",
        ],
        "`cytearc verify`": ["cytearc", "verify", store],
        "`cytearc-convert repack` of CyteArc's store": [
            "cytearc-convert",
            "repack",
            theirs,
            work / "again",
            "--overwrite",
        ],
    }
    rows = [[name, *ours(str(job[0]), *job[1:], "--mem-budget", "512M").cells()] for name, job in jobs.items()]
    publish("counts", ["Command", "Time", "Peak memory"], rows)


def race_vcf(folder: Path, work: Path) -> None:
    theirs, store, rows = work / "theirs.vcz", work / "ours.vcz", []
    clear = partial(shutil.rmtree, store, ignore_errors=True)
    convert = partial(ours, "cytearc-convert", "vcf", "--mem-budget", "256M", before=clear)
    for make in [inputs.panel_vcf, inputs.panel_bcf, inputs.cohort_vcf, inputs.rich_vcf]:
        source = make(folder)
        shutil.rmtree(theirs, ignore_errors=True)
        baseline, cost = peer("vcf2zarr", source, theirs), convert(source, store, repeats=5)
        for name, array in zarr.open_group(theirs).arrays():
            assert not name.startswith("call_") or np.array_equal(array[:], zarr.open_array(store / name)[:]), name
        kind = "--bcf" if source.suffix == ".bcf" else "--vcf"
        plink = run("plink2", kind, source, "--threads", 2, "--out", work / "plink")
        peers = [f"{', '.join(other.cells())}: **{other.seconds / cost.seconds:.1f}×**" for other in (baseline, plink)]
        rows.append([source.name, *cost.cells(), f"{megabytes(store)} ({megabytes(theirs)})", *peers])
    cost = convert(*[inputs.panel_vcf(folder)] * 10, store)
    rows.append(["panel.vcf.gz ten times, merged", *cost.cells(), megabytes(store), "", ""])
    publish("vcf", ["Input", "Time", "Peak memory", "On disk (vcf2zarr's)", "vcf2zarr", "plink2"], rows)


def windows(vcz: Path, pops: Path, *options: object, repeats: int = 5) -> Cost:
    return ours(
        "cytearc", "windows", vcz, "--pops", pops, "--size", WINDOW, "--mem-budget", "256M", *options, repeats=repeats
    )


def race_windows(folder: Path, work: Path) -> None:
    rows, rates, expected = [], {}, {}
    stores = [("panel", inputs.panel(folder)), ("cohort", inputs.cohort(folder)), ("cohort", inputs.chromosome(folder))]
    for population_set, vcz in stores:
        pops, alleles = folder / f"{population_set}.pops.tsv", math.prod(zarr.open_array(vcz / "call_genotype").shape)
        # scikit-allel would take most of an hour on the chromosome, which starts with the cohort's variants.
        repeats_cohort = population_set in rates
        if not repeats_cohort:
            cost = peer("allel_windows", vcz, pops, WINDOW, work / "allel.tsv")
            rates[population_set], expected[population_set] = alleles / cost.seconds, pd.read_table(work / "allel.tsv")
            rows.append([vcz.stem, "scikit-allel 1.3.13", *cost.cells(), f"{alleles / cost.seconds / 1e9:.2f}", "1×"])
        cost = windows(vcz, pops, repeats=3 if repeats_cohort else 9)
        theirs = expected[population_set].head(1 if repeats_cohort else 10**9)
        found = pd.read_table(io.StringIO(cost.output)).head(len(theirs))
        np.testing.assert_allclose(found[theirs.columns], theirs, rtol=1e-9)
        ratio = alleles / cost.seconds / rates[population_set]
        rows.append(
            [vcz.stem, "`cytearc windows`", *cost.cells(), f"{alleles / cost.seconds / 1e9:.0f}", f"**{ratio:.0f}×**"]
        )
    publish("windows", ["Store", "Program", "Time", "Peak memory", "G alleles/s", "Speed"], rows)


def race_io(folder: Path, work: Path) -> None:
    store, vcz, rows = work / "counts.zarr", inputs.chromosome(folder), []
    import_counts(inputs.counts(folder), store, repeats=1)
    jobs: dict[str, tuple[Path, list[object]]] = {
        "`windows` on chr15": (vcz, ["windows", vcz, "--size", WINDOW]),
        "`qc` on counts": (store, ["qc", store, "--genes", "-"]),
    }
    modes = ["uring", "plain", "mmap"]
    for name, (data, command) in jobs.items():
        cold = [ours("cytearc", *command, "--io", mode, before=partial(evict, data)) for mode in modes]
        warm = [ours("cytearc", *command, "--io", mode, repeats=1 if data == vcz else 5) for mode in modes]
        assert len({cost.output for cost in cold + warm}) == 1
        rows += [
            [name, cache, *(cost.cells()[0] for cost in costs)] for cache, costs in [("cold", cold), ("warm", warm)]
        ]
    publish("io", ["Job", "Page cache", *(f"`{mode}`" for mode in modes)], rows)


def race_policy(folder: Path, work: Path) -> None:
    source, store, rows = inputs.counts(folder), work / "store.zarr", []
    for unit, chunk in [(0, 0), (256, 16), (128, 4), (32, 1)]:
        shutil.rmtree(store, ignore_errors=True)
        if unit:
            import_counts(source, store, "--unit-bytes", f"{unit}M", "--chunk-bytes", f"{chunk}M", repeats=1)
        else:
            peer("cytearc_import", source, store)
        shards = len(files(store / "RNA" / "counts" / "c")) * 2 * 1000
        reads = [
            line.split(" ", 1)[1] for line in run(PROGRAMS / "examples" / "small_reads", store).output.splitlines()
        ]
        name = f"{unit}M, {chunk}M" if unit else "1G, 100M (CyteArc's own store)"
        rows.append([name, *reads, f"{shards:,}", peer("cytearc_pipeline", store).cells()[0]])
    publish("policy", ["Unit, chunk", "One cell", "One gene", "Shards at 100 M cells", "CyteArc's pipeline"], rows)


RACES = {
    "import": race_import,
    "formats": formats.race,
    **pipeline.RACES,
    "harmony": harmony.race,
    "reshape": reshape.race,
    "composite": composite.race,
    "collection": collection.race,
    "integration": integration.race,
    "loader": loader.race,
    "vcf": race_vcf,
    "windows": race_windows,
    **popgen.RACES,
    "python-counts": python_counts.race,
    "python-popgen": python_popgen.race,
    "dask": cluster.race,
    "remote": remote.race,
    "io": race_io,
    "policy": race_policy,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", choices=RACES, help="default: all")
    parser.add_argument(
        "--inputs", type=Path, default=ROOT / "bench" / "inputs", help="where the inputs are, or are made"
    )
    arguments = parser.parse_args()
    arguments.inputs.mkdir(parents=True, exist_ok=True)
    for race in arguments.races or RACES:
        with tempfile.TemporaryDirectory(dir=arguments.inputs) as scratch:
            RACES[race](arguments.inputs, Path(scratch))
