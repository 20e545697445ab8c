"""Wide tables and large masks stay under the memory cap, or are refused by name before they pass it."""

import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from support import command, table, write_populations, write_vcz


def capped(budget, *arguments):
    """The error of a run that kept to the cap of `budget` MiB, or None if it succeeded."""
    arguments = command("cytearc", "windows", *arguments, "--mem-budget", f"{budget}M")
    done = subprocess.run(["time", "-f%M", *arguments], capture_output=True, text=True)
    assert int(done.stderr.split()[-1]) / 1024 <= budget + 64
    errors = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    assert done.returncode == len(errors), done.stderr
    return errors[0] if errors else None


def needed_mebibytes(message):
    return int(re.search(r"\((\d+) bytes\)", message)[1]) // 2**20 + 1


@pytest.fixture(scope="module")
def vcz(tmp_path_factory):
    calls = np.random.default_rng(0).integers(2, size=(120, 1000, 2), dtype="i1")
    path = tmp_path_factory.mktemp("budget") / "calls.vcz"
    return write_vcz(path, calls, 1 + 101 * np.arange(120), chunks=(50, 1000))


def populations(folder, count):
    return ["--pops", write_populations(folder / "pops.tsv", [f"P{at % count}" for at in range(1000)])]


def test_a_wide_table_fits_the_budget_that_its_refusals_name(vcz, tmp_path):
    options = [vcz, "--size", 400, *populations(tmp_path, 200)]
    message = capped(8, *options)
    assert "19900 pairs of 200 populations" in message
    budget = needed_mebibytes(message)
    assert capped(budget, *options, "-o", tmp_path / "wide.tsv") is None

    message = capped(budget, *options, "-o", tmp_path / "wide.parquet")
    assert "40404 columns" in message and "write .tsv or .npy" in message
    assert capped(needed_mebibytes(message), *options, "-o", tmp_path / "wide.parquet") is None
    expected = np.loadtxt(tmp_path / "wide.tsv", skiprows=1, usecols=range(1, 40404))
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "wide.parquet").iloc[:, 1:], expected)


def test_parquet_rows_cross_groups_unchanged(vcz, tmp_path):
    options = [vcz, "--size", 300, "--step", 1, *populations(tmp_path, 9)]
    assert capped(32, *options, "-o", tmp_path / "long.parquet") is None
    expected = table("windows", *options)
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "long.parquet"), expected, check_dtype=False, check_exact=True
    )


def test_too_many_pairs_are_refused_before_they_are_made(vcz, tmp_path):
    options = [vcz, "--size", 400, *populations(tmp_path, 1000)]
    message = capped(16, *options)
    assert "499500 pairs of 1000 populations" in message and "--populations" in message and "chunk" not in message
    assert capped(40, *options, "--stats", "pi") is None


@pytest.mark.parametrize("order", [1, -1])
def test_a_large_mask(vcz, tmp_path, order):
    with open(tmp_path / "large.bed", "w") as mask:
        mask.writelines(f"c0\t{start}\t{start + 1}\n" for start in range(0, 6_000_000, 2)[::order])
    options = [vcz, "--size", 1000, "--mask", tmp_path / "large.bed"]
    for budget in [4, 10]:
        message = capped(budget, *options)
        assert "large.bed" in message and "split the mask" in message and "chunk" not in message
    assert capped(32, *options, "-o", tmp_path / "masked.tsv") is None
    assert pd.read_table(tmp_path / "masked.tsv")["n_variants"].sum() == 60


def test_a_large_file_given_as_populations(vcz, tmp_path):
    (tmp_path / "wrong.tsv").write_text("chr1\t100\n" * 3_000_000)
    assert "wrong.tsv" in capped(16, vcz, "--size", 1000, "--pops", tmp_path / "wrong.tsv")
