"""The calls of `cytearc_engine.popgen` beside the commands that do the same."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import inputs
from cytearc_engine import popgen
from measure import ours, peer, publish

STATISTICS = ["pi", "theta_w", "tajimas_d", "fst", "dxy"]
BINS = [0, 1000, 10_000, 100_000]
CALLS: dict[str, Callable[[Any], Any]] = {
    "windows": lambda matrix: popgen.windowed_analysis(matrix, 100_000, None, STATISTICS, ["AFR", "EUR"]),
    "sfs": lambda matrix: popgen.sfs.project_joint_sfs(matrix, "AFR", "EUR", 200, 200),
    "scan": popgen.genome_scan,
    "ld": lambda matrix: matrix.compute_ld_statistics_gpu_two_pops(BINS, "AFR", "EUR"),
    "grm": popgen.relatedness.grm,
    "ibs": popgen.relatedness.ibs,
}


def race(folder: Path, work: Path) -> None:
    long = (inputs.chromosome(folder), folder / "cohort.pops.tsv")
    panel = (inputs.panel(folder), folder / "panel.pops.tsv")
    jobs: list[tuple[str, tuple[Path, Path], list[object]]] = [
        ("windows", long, ["--size", "100k", "-o", work / "windows.tsv"]),
        ("sfs", long, ["--joint", "--project", 200, "-o", work / "joint.npy"]),
        ("scan", long, ["-o", work / "scan"]),
        ("ld", panel, ["--bins", ",".join(map(str, BINS)), "-o", work / "ld.tsv"]),
        ("grm", panel, ["-o", work / "grm.npy"]),
        ("ibs", panel, ["-o", work / "ibs.npy"]),
    ]
    rows = []
    for name, (vcz, pops), options in jobs:
        repeats = 1 if vcz == long[0] else 5
        program = ours("cytearc", name, vcz, "--pops", pops, *options, "--overwrite", repeats=repeats)
        calls = sorted((peer("our_popgen", name, vcz, pops) for _ in range(repeats)), key=lambda cost: cost.seconds)
        call = calls[repeats // 2]
        rows.append(
            [f"`{name}`", vcz.stem, program.cells()[0], call.cells()[0], f"**{call.seconds / program.seconds:.2f}**"]
        )
    publish("python-popgen", ["Job", "Store", "Program", "Python", "Ratio"], rows)
