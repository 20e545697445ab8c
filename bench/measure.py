"""Running one command for its time and peak memory, and putting a table into the docs."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "target" / "release"
PAGE = ROOT / "docs" / "benchmarks.md"


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float
    output: str

    def cells(self) -> list[str]:
        return [f"{self.seconds:.3g} s", f"{self.mebibytes:,.0f} MiB"]


def run(*command: object) -> Cost:
    """GNU time gives the peak memory: a child of this process would inherit its own."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        done = subprocess.run(["time", "-f%M", "-o", peak.name, *map(str, command)], capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
        return Cost(seconds, int(peak.read()) / 1024, done.stdout)


def ours(program: str, *arguments: object, repeats: int = 3, before: Callable[[], object] = os.sync) -> Cost:
    """The median run of one of our programs, from its start to its exit."""
    costs = []
    for _ in range(repeats):
        before()
        costs.append(run(PROGRAMS / program, *arguments))
    return sorted(costs, key=lambda cost: cost.seconds)[repeats // 2]


def peer(job: str, *arguments: object) -> Cost:
    """One run of a job in peers.py, without the time that Python takes to start and to import."""
    os.sync()
    cost = run(sys.executable, ROOT / "bench" / "peers.py", job, *arguments)
    return Cost(json.loads(cost.output.splitlines()[-1]), cost.mebibytes, cost.output)


def files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def megabytes(folder: Path) -> str:
    return f"{sum(path.stat().st_size for path in files(folder)) / 1e6:,.0f} MB"


def evict(folder: Path) -> None:
    """Drops a folder's files from the page cache."""
    os.sync()
    for path in files(folder):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def publish(name: str, header: Sequence[str], rows: Sequence[Sequence[str]], page: Path = PAGE) -> None:
    """Prints a table, and puts it between its markers in the docs."""
    table = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
    print(table, flush=True)
    section = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(section.sub(lambda _: table, page.read_text(), count=1))
