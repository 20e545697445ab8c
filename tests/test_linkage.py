"""`cytearc ld` and `cytearc r2` against moments, tskit, scikit-allel and the definitions."""

import allel
import moments.LD
import numpy as np
import pandas as pd
import pytest
from cohorts import each, made
from scipy.spatial.distance import squareform
from support import cytearc, refusal, table, write_vcz

NAMES = moments.LD.Util.ld_names(2)
EDGES = [0, 100, 1000, 1500, 9000]
BINS = ["--bins", ",".join(map(str, EDGES))]


def tables(haplotypes, left, right):
    """The haplotypes with alleles 11, 10, 01 and 00 at each pair, among those called at both."""
    ones, zeros = (haplotypes == 1).astype(float), (haplotypes == 0).astype(float)
    return np.array([(first @ second.T)[left, right] for first in (ones, zeros) for second in (ones, zeros)])


def squared_correlation(a, b, c, d):
    with np.errstate(invalid="ignore"):
        return (a * d - b * c) ** 2 / ((a + b) * (c + d) * (a + c) * (b + d))


def by_pairs(sets, positions, edges=EDGES):
    """Sums of moments' own estimators for one pair, in floats, where a zero denominator gives 0."""
    left, right = np.triu_indices(len(positions), 1)
    near = positions[right] - positions[left] < edges[-1]
    left, right = left[near], right[near]
    counts = np.array([tables(own, left, right) for own in sets])
    with np.errstate(invalid="ignore", divide="ignore"):
        terms = {
            name: np.nan_to_num(moments.LD.Parsing._call_sgc(name, counts, False), posinf=0, neginf=0) for name in NAMES
        }
    terms = pd.DataFrame(
        {"n_pairs": 1}
        | terms
        | {f"mean_r2_{name}": squared_correlation(*own) for name, own in zip("AB", counts, strict=True)}
    )
    bins = terms.groupby(pd.cut(positions[right] - positions[left], edges, right=False), observed=False)
    return bins.agg({name: "mean" if name.startswith("mean") else "sum" for name in terms}).reset_index(drop=True)


def biallelic(haplotypes):
    return (haplotypes.max(1) == 1) & (haplotypes == 0).any(1)


def assert_sums(found, expected):
    assert expected.n_pairs.sum() > 20
    np.testing.assert_allclose(found[expected.columns], expected, rtol=1e-9, atol=1e-12)


def test_bins_equal_moments_on_a_vcf(simulated, tmp_path):
    vcf = simulated.write_vcf(tmp_path / "calls.vcf")
    expected = moments.LD.Parsing.compute_ld_statistics(
        str(vcf), pop_file=str(simulated.pops), pops=["A", "B"], bp_bins=EDGES, use_genotypes=False, report=False
    )
    sums = pd.DataFrame(expected["sums"][:-1], columns=NAMES)
    found = table("ld", *simulated.options, "--populations", "A,B", *BINS, "--raw")
    np.testing.assert_allclose(found[NAMES], sums, rtol=1e-9)
    np.testing.assert_allclose(found.sigma_d2_A_B, sums.DD_0_1 / sums.pi2_0_0_1_1, rtol=1e-9)
    np.testing.assert_allclose(found.sigma_d2_A, sums.DD_0_0 / sums.pi2_0_0_0_0, rtol=1e-9)
    means = table("ld", *simulated.options, "--populations", "B", *BINS)
    expected = sums[["DD_1_1", "Dz_1_1_1", "pi2_1_1_1_1"]].div(found.n_pairs, axis=0)
    np.testing.assert_allclose(means[["DD", "Dz", "pi2"]], expected, rtol=1e-9)
    np.testing.assert_array_equal(means[["sigma_d2", "mean_r2"]], found[["sigma_d2_B", "mean_r2_B"]])


@each("gappy", "humans")
def test_pairs_count_the_haplotypes_called_at_both_sites(cohort):
    keep = biallelic(cohort.haplotypes())
    expected = by_pairs([cohort.haplotypes(name)[keep] for name in "AB"], cohort.positions[keep])
    assert_sums(table("ld", *cohort.options, "--populations", "A,B", *BINS, "--raw"), expected)


def common(sets, least):
    counts = [np.array([(own == allele).sum(1) for allele in (0, 1)]) for own in sets]
    return np.all([own.min(0) / np.maximum(own.sum(0), 1) >= least for own in counts], 0) & biallelic(np.hstack(sets))


@each("gappy", "mosquitoes")
def test_subsets_frequency_thinning_and_probes(cohort):
    sets, positions = [cohort.haplotypes(name, 20) for name in "AB"], cohort.positions.astype(int)
    rows = []
    for row in np.flatnonzero(common(sets, 0.1)):
        if not rows or positions[row] - positions[rows[-1]] >= 30:
            rows.append(row)
    probes = (positions[rows] - positions[0]) * 2 // (positions[-1] - positions[0] + 1)
    rows = [np.array(rows)[probes == probe] for probe in range(2)]
    assert min(map(len, rows)) > 12
    rows = [own[np.arange(12) * (len(own) - 1) // 11] for own in rows]
    # Moving the second probe far away keeps its sites from pairing with the first's.
    apart = np.concatenate([positions[rows[0]], positions[rows[1]] + 10**6])
    expected = by_pairs([own[np.concatenate(rows)] for own in sets], apart)
    options = ["--haplotypes", 20, "--min-maf", 0.1, "--thin", 30, "--probes", 2, "--max-sites", 12]
    assert_sums(table("ld", *cohort.options, "--populations", "A,B", *BINS, "--raw", *options), expected)


def test_nothing_overflows_at_200_000_haplotypes_a_population(tmp_path, monkeypatch):
    # moments' own integers overflow here, so its formulas get floats.
    for name in ["DD", "Dz", "pi2"]:
        formula = getattr(moments.LD.Parsing.shc, name)
        monkeypatch.setattr(moments.LD.Parsing.shc, name, lambda counts, sets, own=formula: own(counts * 1.0, sets))
    random = np.random.default_rng(0)
    calls = (random.random((1, 200_000, 2), "f4") < 0.4) ^ (random.random((9, 200_000, 2), "f4") < 0.15)
    cohort = made(tmp_path, calls.astype("i1"), np.arange(9) * 300 + 1, "AB", chunks=(4, 50_000))
    found = table("ld", *cohort.options, *BINS, "--raw")
    assert_sums(found, by_pairs([cohort.haplotypes(name) for name in "AB"], cohort.positions))
    assert found.DD_0_0[1] / found.n_pairs[1] == pytest.approx((0.24 * 0.7**2) ** 2, rel=0.05)


def test_contigs_do_not_pair_and_a_stretch_without_sites_gives_zeros(simulated, tmp_path):
    calls, positions = np.tile(simulated.calls, (3, 1, 1)), np.tile(simulated.positions, 3)
    calls[2 * len(simulated.calls) :] = 0
    vcz = write_vcz(tmp_path / "three.vcz", calls, positions, np.repeat([0, 1, 2], len(simulated.calls)))
    once, twice = table("ld", simulated.vcz, *BINS), table("ld", vcz, *BINS)
    pd.testing.assert_frame_equal(twice, once.assign(n_pairs=2 * once.n_pairs), rtol=1e-12)
    assert not table("ld", vcz, *BINS, "--region", "c2")[["n_pairs", "DD", "Dz", "pi2"]].any(axis=None)


def r2(cohort, folder, *options):
    cytearc("r2", *cohort.options, *options, "-o", folder / "r2.npy", "--overwrite")
    return np.load(folder / "r2.npy"), pd.read_table(folder / "r2.ids.tsv").pos


def test_r2_equals_tskit_and_rogers_huff(simulated, tmp_path):
    found, positions = r2(simulated, tmp_path)
    np.testing.assert_array_equal(positions, simulated.positions)
    np.testing.assert_allclose(found, simulated.trees.ld_matrix(stat="r2") - np.eye(len(found)), rtol=1e-9, atol=1e-14)
    pairs = table("r2", *simulated.options)
    np.testing.assert_array_equal(pairs.r2, found[np.tril_indices(len(found))])
    np.testing.assert_array_equal(
        pairs[["pos_b", "pos_a"]].T, simulated.positions[np.array(np.tril_indices(len(found)))]
    )
    _, thinned = r2(simulated, tmp_path, "--populations", "A", "--max-sites", 1000)
    np.testing.assert_array_equal(thinned, simulated.positions[biallelic(simulated.haplotypes("A"))])
    found, _ = r2(simulated, tmp_path, "--dosages", "--float32")
    # scikit-allel works in 32-bit floats.
    expected = np.nan_to_num(squareform(allel.rogers_huff_r(simulated.calls.sum(2)))) ** 2
    np.testing.assert_allclose(found, expected, atol=1e-5)


@each("gappy", "humans", "mosquitoes")
def test_r2_takes_all_its_counts_from_those_called_at_both_sites(cohort, tmp_path):
    haplotypes = cohort.haplotypes("B")
    keep = common([haplotypes], 0.05)
    found, positions = r2(cohort, tmp_path, "--populations", "B", "--min-maf", 0.05)
    np.testing.assert_array_equal(positions, cohort.positions[keep])
    expected = np.nan_to_num(squared_correlation(*tables(haplotypes[keep], *np.indices(found.shape))))
    np.fill_diagonal(expected, 0)
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    assert found.max() <= 1 and (found == found.T).all()

    calls = cohort.calls[keep][:, cohort.members("B")]
    expected = pd.DataFrame(np.where((calls < 0).any(2), np.nan, calls.sum(2)).T).corr().fillna(0).to_numpy() ** 2
    found, _ = r2(cohort, tmp_path, "--populations", "B", "--min-maf", 0.05, "--dosages")
    np.testing.assert_allclose(found, expected * (1 - np.eye(len(found))), rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["ld"], "choose with --populations from A, B, C"),
        (["ld", "--populations", "A,X"], "choose from A, B, C"),
        (["ld", "--populations", "A", "--bins", "0,10k,1k"], "1000 comes after 10000: give --bins 0,1000,10000"),
        (["ld", "--populations", "A", "--bins", "5"], "from 2 to 10001 edges"),
        (["ld", "--populations", "A", "--min-maf", "5"], "from 0 to 0.5"),
        (["ld", "--populations", "A", "--region", "c0:1M-2M"], "the store covers c0:"),
        (["r2", "--haplotypes", "1"], "take 2 or more"),
        (["r2", "--region", "c0:1-5k", "--min-maf", "0.5"], "lower --min-maf"),
    ],
)
def test_refusals_name_the_choices(simulated, options, expected):
    assert expected in refusal(cytearc, *options, *simulated.options)
