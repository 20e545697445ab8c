"""The races of population genetics: with plink, with moments, and of the scan with one pass of windows."""

import io
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import pandas as pd
import zarr
from measure import PROGRAMS, Cost, megabytes, ours, peer, publish, run

LD_SITES = 1180
LD_BINS = "0,1000,10000,100000"


def plink_files(vcz: Path, prefix: Path, variants: int | None = None) -> Path:
    """The first variants of a store as plink 1's files, with every other allele taken as the first ALT."""
    store: Any = zarr.open_group(vcz, mode="r")
    positions, calls = store["variant_position"][:variants], store["call_genotype"]
    with prefix.with_suffix(".bed").open("wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        for start in range(0, len(positions), 1000):
            block = calls[start : min(start + 1000, len(positions))]
            copies = (block[..., 0] > 0).view("u1") + (block[..., 1] > 0).view("u1")
            fours = (3 - copies - (copies >> 1)).view("<u4")
            fours |= fours >> 6
            bed.write((fours | fours >> 12).astype("u1").tobytes())
    prefix.with_suffix(".bim").write_text("".join(f"1\tv{at}\t0\t{pos}\tC\tA\n" for at, pos in enumerate(positions)))
    prefix.with_suffix(".fam").write_text("".join(f"0 {name} 0 0 0 -9\n" for name in store["sample_id"][:]))
    return prefix


def plink2(*options: object) -> None:
    subprocess.run(["plink2", "--silent", *map(str, options)], check=True)


def lengthened_pgen(folder: Path, work: Path, vcz: Path) -> Path:
    """`vcz`, which repeats the cohort, in plink 2's own format."""
    prefix = folder / vcz.stem
    if not prefix.with_suffix(".pgen").exists():
        positions = np.asarray(zarr.open_array(vcz / "variant_position")[:])
        period = zarr.open_array(inputs.cohort(folder) / "call_genotype").shape[0] // 1000 * 1000
        plink2("--bfile", plink_files(vcz, work / "part", period), "--make-pgen", "--out", work / "part")
        copies = []
        for start in range(0, len(positions) - period + 1, period):
            lines = (f"1\t{positions[at]}\tv{at}\tA\tC\n" for at in range(start, start + period))
            (work / f"{start}.pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n" + "".join(lines))
            for ending in ["pgen", "psam"]:
                (work / f"{start}.{ending}").symlink_to(f"part.{ending}")
            copies.append(f"{work / str(start)}\n")
        (work / "copies").write_text("".join(copies))
        plink2("--pmerge-list", work / "copies", "--indiv-sort", "none", "--out", prefix)
    return prefix


def ratio(theirs: Cost, own: Cost) -> str:
    return f"**{theirs.seconds / own.seconds:,.{1 if theirs.seconds < 100 * own.seconds else 0}f}×**"


def race_fst(folder: Path, work: Path) -> None:
    source = inputs.chromosome(folder, "long", 20)
    pops, pgen = folder / "cohort.pops.tsv", lengthened_pgen(folder, work, source)
    (work / "pheno.tsv").write_text("#IID\tpop\n" + pops.read_text().split("\n", 1)[1])
    command = ["plink2", "--pfile", pgen, "--pheno", work / "pheno.tsv", "--fst", "pop", "--threads", 2]
    theirs = sorted((run(*command, "--out", work / "fst") for _ in range(5)), key=lambda cost: cost.seconds)[2]
    size = pgen.with_suffix(".pgen").stat().st_size
    rows = [["`plink2 --fst` on its pgen", *theirs.cells(), f"{size / 1e6:,.0f} MB", "1×"]]
    for name, options in {"fast_local": [], "fast_local_index": ["--carrier-index"]}.items():
        if not (store := folder / f"long_{name}.vcz").exists():
            ours("cytearc-convert", "repack", source, store, *options, repeats=1)
        cost = ours("cytearc", "windows", store, "--pops", pops, "--size", "100k", "--mem-budget", "256M", repeats=5)
        whole = pd.read_table(io.StringIO(ours("cytearc", "windows", store, "--pops", pops, repeats=1).output))
        # plink's copy pools the few alleles above 1.
        np.testing.assert_allclose(whole.fst, pd.read_table(work / "fst.fst.summary").HUDSON_FST, rtol=0.01)
        rows.append(
            [
                f"`cytearc windows` after `{' '.join(['repack', *options])}`",
                *cost.cells(),
                megabytes(store),
                ratio(theirs, cost),
            ]
        )
    publish("fst", ["Program", "Time", "Peak memory", "On disk", "Speed"], rows)


def race_scan(folder: Path, work: Path) -> None:
    vcz = inputs.chromosome(folder)
    options = [vcz, "--pops", folder / "cohort.pops.tsv", "--mem-budget", "2G"]
    ours("cytearc", "windows", *options, repeats=1)
    windows = ours("cytearc", "windows", *options, "--size", "100k", repeats=1)
    scan = ours("cytearc", "scan", *options, "-o", work / "scan", repeats=1)
    table = pd.read_table(io.StringIO(windows.output))
    assert pd.read_table(work / "scan/windows_100000.tsv")[table.columns].equals(table)
    loaded = run(PROGRAMS / "examples" / "materialize", vcz, table.chrom[0], 50_000_000, 55_000_000, 10_000)
    rows = [
        ["`cytearc windows`", *windows.cells(), "1"],
        ["`cytearc scan`", *scan.cells(), f"**{scan.seconds / windows.seconds:.2f}**"],
        [
            f"`materialize` of 5 Mb by 10,000 haplotypes ({int(loaded.output.split()[0]):,} variants)",
            *loaded.cells(),
            "",
        ],
    ]
    publish("scan", ["Job", "Time", "Peak memory", "Window passes"], rows)


def race_pairs(folder: Path, work: Path) -> None:
    # The peers pool or mishandle alleles above 1, so all get the panel without them.
    vcf, vcz, pops, plink = work / "panel.vcf.gz", work / "panel.vcz", folder / "panel.pops.tsv", work / "plink"
    subprocess.run(["bcftools", "view", "-M2", "-Ob1", "-o", work / "panel.bcf", inputs.panel_bcf(folder)], check=True)
    ours("cytearc-convert", "vcf", work / "panel.bcf", vcz, "--profile", "cloud", repeats=1)
    theirs = partial(run, "plink1.9", "--bfile", plink_files(vcz, plink), "--threads", 2, "--out", plink)
    rows = []
    jobs: list[tuple[str, list[object], list[object], str]] = [
        ("GRM", ["grm"], ["--mac", 1, "--make-rel", "square", "bin"], "rel"),
        ("IBS", ["ibs"], ["--distance", "ibs", "flat-missing", "square", "bin"], "mibs"),
        (
            "r² of dosages, MAF ≥ 0.05",
            ["r2", "--min-maf", 0.05, "--dosages"],
            ["--maf", 0.05, "--r2", "square", "bin"],
            "ld",
        ),
        ("r² of haplotypes, beside the same", ["r2", "--min-maf", 0.05], [], ""),
    ]
    for name, own, flags, ending in jobs:
        if flags:
            baseline = theirs(*flags)
        cost = ours("cytearc", *own, vcz, "-o", work / "ours.npy", "--overwrite")
        found = np.load(work / "ours.npy", "r")
        if ending:
            expected: Any = np.memmap(f"{plink}.{ending}.bin", "f8", "r", shape=found.shape)
            np.testing.assert_allclose(
                np.tril(found[-200:], len(found) - 201), np.tril(expected[-200:], len(found) - 201), atol=1e-9
            )
        rows.append(
            [
                f"{name}: {len(found):,} rows",
                f"plink 1.9: {', '.join(baseline.cells())}",
                *cost.cells(),
                ratio(baseline, cost),
            ]
        )

    last = np.asarray(zarr.open_array(vcz / "variant_position")[:])[LD_SITES - 1]
    subprocess.run(["bcftools", "view", "-t", f"1:1-{last}", "-Oz", "-o", vcf, work / "panel.bcf"], check=True)
    baseline = peer("moments_ld", vcf, pops, LD_BINS, work / "moments.npy")
    cost = ours("cytearc", "ld", vcz, "--pops", pops, "-r", f"1:1-{last}", "--bins", LD_BINS, "--raw", repeats=9)
    np.testing.assert_allclose(
        pd.read_table(io.StringIO(cost.output)).iloc[:, 3:18], np.load(work / "moments.npy"), rtol=1e-9
    )
    rows.append(
        [
            f"LD bins of {LD_SITES:,} sites, two populations",
            f"moments 1.7.2: {', '.join(baseline.cells())}",
            *cost.cells(),
            ratio(baseline, cost),
        ]
    )
    publish("pairs", ["Job", "Peer", "Time", "Peak memory", "Speed"], rows)


RACES = {"fst": race_fst, "scan": race_scan, "pairs": race_pairs}
