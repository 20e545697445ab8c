"""`cytearc ibs` and `cytearc grm` against plink and the definitions."""

import subprocess

import numpy as np
import pandas as pd
import pytest
from cohorts import each, made
from support import cytearc, peak_mebibytes, refusal, table


def matrix(name, vcz, folder, *options):
    cytearc(name, vcz, *options, "-o", folder / "matrix.npy", "--overwrite")
    return np.load(folder / "matrix.npy")


def by_definition(calls):
    calls = calls[calls.max((1, 2)) <= 1]
    called = (calls >= 0).all(2)
    dosages = np.where(called, calls.sum(2), -1)
    states = [(dosages == copies).astype(float) for copies in range(3)]
    differing = sum(abs(a - b) * states[a].T @ states[b] for a in range(3) for b in range(3) if a != b)
    with np.errstate(invalid="ignore", divide="ignore"):
        ibs = 1 - differing / (2 * called.T.astype(float) @ called)
        p = (dosages * called).sum(1, keepdims=True) / (2 * called.sum(1, keepdims=True))
        scores = np.where(called, (dosages - 2 * p) / np.sqrt(2 * p * (1 - p)), 0)[((p > 0) & (p < 1))[:, 0]]
    np.fill_diagonal(ibs, 1)
    return {"ibs": ibs, "grm": scores.T @ scores / len(scores)}


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Several tiles of common sites, of which only some have missing calls, and several lists of carriers."""
    random = np.random.default_rng(0)
    frequencies = random.permutation(
        np.r_[random.random(4500), random.random(9000) * 0.03, 1 - random.random(500) * 0.02]
    )
    calls = (random.random((len(frequencies), 333, 2), "f4") < frequencies[:, None, None]).astype("i1")
    calls[:2000][random.random((2000, 333)) < random.choice([0, 0.01, 0.1], (2000, 1))] = -1
    return made(tmp_path_factory.mktemp("many"), calls, np.arange(len(calls)) + 1, "AB", chunks=(1000, 100))


@each("simulated", "mosquitoes", "many")
def test_matrices_equal_plink(cohort, tmp_path):
    rows = slice(0, 3000)
    part = made(tmp_path / "part", cohort.calls[rows], cohort.positions[rows], "A")
    source = [
        "--vcf",
        part.write_vcf(tmp_path / "calls.vcf"),
        "--out",
        tmp_path / "plink",
        "--silent",
        "--memory",
        "1000",
    ]
    subprocess.run(
        ["plink1.9", *source, "--const-fid", "--distance", "ibs", "flat-missing", "square", "bin"], check=True
    )
    subprocess.run(
        ["plink2", *source, "--mac", "1", "--bad-freqs", "--make-rel", "meanimpute", "square", "bin"], check=True
    )
    for name, theirs in {"ibs": "plink.mibs.bin", "grm": "plink.rel.bin"}.items():
        np.testing.assert_allclose(
            matrix(name, part.vcz, tmp_path).ravel(), np.fromfile(tmp_path / theirs), rtol=1e-9, atol=1e-12
        )


@each("gappy", "humans", "many")
def test_matrices_equal_the_definitions_and_no_block_changes_a_bit(cohort, tmp_path):
    for name, expected in by_definition(cohort.calls).items():
        found = matrix(name, cohort.vcz, tmp_path)
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-13)
        assert (found == found.T).all()
        for options in [
            ["--block-size", 29, "--threads", 3],
            ["--block-size", 70, "--streaming", "always", "--chunk-bp", 900],
        ]:
            np.testing.assert_array_equal(matrix(name, cohort.vcz, tmp_path, *options), found)
    expected = by_definition(cohort.calls[:, cohort.members("B")])["grm"]
    found = matrix("grm", cohort.vcz, tmp_path, "--pops", cohort.pops, "--populations", "B")
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-13)


def test_rare_sites_can_be_left_out(gappy, tmp_path):
    whole = np.where((gappy.calls < 0).any(2, keepdims=True), -1, gappy.calls)
    counts = np.array([(whole == allele).sum((1, 2)) for allele in (0, 1)])
    for name, expected in by_definition(gappy.calls[counts.min(0) / np.maximum(counts.sum(0), 1) >= 0.1]).items():
        np.testing.assert_allclose(
            matrix(name, gappy.vcz, tmp_path, "--min-maf", 0.1), expected, rtol=1e-10, atol=1e-13
        )


def test_samples_with_no_site_in_common_have_no_ibs(tmp_path):
    calls = np.array([[[0, 1], [-1, -1], [1, 1]], [[-1, 0], [0, 0], [0, 1]]], "i1")
    found = matrix("ibs", made(tmp_path, calls, [1, 2], "A").vcz, tmp_path)
    np.testing.assert_array_equal(found, [[1, np.nan, 0.5], [np.nan, 1, 0.5], [0.5, 0.5, 1]])


def test_gcta_files_and_tables_hold_the_lower_triangle(simulated, tmp_path):
    found, ids = matrix("grm", simulated.vcz, tmp_path), [f"s{at}" for at in range(42)]
    assert pd.read_table(tmp_path / "matrix.ids.tsv")["sample"].tolist() == ids
    lower = np.tril_indices(42)
    pairs = table("grm", simulated.vcz, "--block-size", 10)
    assert pairs.values.tolist() == [[ids[b], ids[a], found[a, b]] for a, b in zip(*lower, strict=True)]

    cytearc("grm", simulated.vcz, "--block-size", 10, "-o", tmp_path / "x.grm.bin")
    np.testing.assert_array_equal(np.fromfile(tmp_path / "x.grm.bin", "f4"), found[lower].astype("f4"))
    assert np.fromfile(tmp_path / "x.grm.N.bin", "f4").tolist() == [len(simulated.calls)] * len(lower[0])
    assert (tmp_path / "x.grm.id").read_text() == "".join(f"{name}\t{name}\n" for name in ids)
    assert "already exists" in refusal(cytearc, "grm", simulated.vcz, "-o", tmp_path / "x.grm.bin")


def test_a_matrix_larger_than_the_budget_is_made_within_it(tmp_path):
    random = np.random.default_rng(0)
    calls = (random.random((60, 7000, 2), "f4") < random.random((60, 1, 1)) ** 3).astype("i1")
    vcz, path = made(tmp_path, calls, np.arange(60) + 1, "A", chunks=(60, 7000)).vcz, tmp_path / "grm.npy"
    assert (
        peak_mebibytes("cytearc", "grm", vcz, "-o", path, "--float32", "--mem-budget", "80M", "--threads", 2) < 80 + 64
    )
    np.testing.assert_allclose(np.load(path, "r")[::97], by_definition(calls)["grm"][::97], rtol=1e-6, atol=1e-9)
    assert "lower --block-size" in refusal(cytearc, "grm", vcz, "--block-size", 5000, "--mem-budget", "80M")
