"""`cytearc sfs` against scikit-allel, tskit, moments and the definitions."""

import allel
import moments
import numpy as np
import pytest
from cohorts import each, made
from scipy.stats import hypergeom
from support import cytearc, refusal, table


def spectrum(cohort, folder, *options):
    cytearc("sfs", *cohort.options, *options, "-o", folder / "sfs.npy", "--overwrite")
    return np.load(folder / "sfs.npy")


@each("simulated", "mosquitoes", "gappy", "humans")
def test_spectra_equal_scikit_allel_on_the_complete_sites_of_two_alleles(cohort, tmp_path):
    a, b = cohort.counts("A"), cohort.counts("B")
    sizes = [2 * len(cohort.members(name)) for name in "AB"]
    whole = [own[:, :2].sum(1) == size for own, size in zip([a, b], sizes, strict=True)]
    alone, both = a[whole[0]][:, :2], [own[whole[0] & whole[1]][:, :2] for own in (a, b)]
    for options, expected in {
        ("A",): allel.sfs(alone[:, 1], sizes[0]),
        ("A", "--fold"): allel.sfs_folded(alone, sizes[0]),
        ("A,B", "--joint"): allel.joint_sfs(both[0][:, 1], both[1][:, 1], *sizes),
        ("A,B", "--joint", "--fold"): allel.joint_sfs_folded(*both, *sizes),
    }.items():
        found = spectrum(cohort, tmp_path, "--populations", *options)
        assert found.dtype == "i8" and found.sum() > 20
        np.testing.assert_array_equal(found, expected)


def test_tables_equal_tskit(simulated):
    sets = [(2 * simulated.members(name)[:, None] + [0, 1]).ravel() for name in "ABC"]
    expected = lambda sets: simulated.trees.allele_frequency_spectrum(sets, polarised=True, span_normalise=False)  # noqa: E731
    found = table("sfs", *simulated.options)
    for name, own in zip("ABC", sets, strict=True):
        np.testing.assert_array_equal(found[found.population == name].sites[1:-1], expected([own])[1:-1])
    found, joint = table("sfs", *simulated.options, "--joint", "--populations", "C,A"), np.zeros((29, 29))
    joint[found.count_C, found.count_A] = found.sites
    np.testing.assert_array_equal(joint.ravel()[1:-1], expected([sets[2], sets[0]]).ravel()[1:-1])


@each("simulated", "mosquitoes")
def test_files_open_in_moments_and_equal_its_projection_and_folding(cohort, tmp_path):
    full = moments.Spectrum(spectrum(cohort, tmp_path, "--populations", "A,B", "--joint"), mask_corners=False)
    alone = full.marginalize([1], mask_corners=False)
    for options, expected in {
        ("A,B", "--joint"): full,
        ("A,B", "--joint", "--project", "9,12"): full.project([9, 12]),
        ("A,B", "--joint", "--fold-pooled"): full.fold(),
        ("A,B", "--joint", "--fold-pooled", "--project", "7,10"): full.project([7, 10]).fold(),
        ("A", "--fold"): alone.fold(),
        ("A", "--project", "5"): alone.project([5]),
    }.items():
        cytearc("sfs", *cohort.options, "--populations", *options, "-o", tmp_path / "x.fs", "--overwrite")
        found = moments.Spectrum.from_file(tmp_path / "x.fs")
        np.testing.assert_allclose(found.data, expected.data, rtol=1e-11, atol=1e-15)
        expected = expected.copy()
        expected.mask_corners()
        assert (found.folded, found.pop_ids) == (expected.folded, options[0].split(","))
        np.testing.assert_array_equal(found.mask, expected.mask)


def projected(counts, sizes):
    usable = np.all(
        [(own[:, 2:].sum(1) == 0) & (own.sum(1) >= size) for own, size in zip(counts, sizes, strict=True)], 0
    )
    first, second = (
        hypergeom.pmf(np.arange(size + 1), own[usable].sum(1)[:, None], own[usable, 1:2], size)
        for own, size in zip(counts, sizes, strict=True)
    )
    return first.T @ second


@each("gappy", "humans")
def test_each_site_is_projected_from_its_own_sample(cohort, tmp_path):
    found = spectrum(cohort, tmp_path, "--populations", "A,B", "--joint", "--project", "20,13")
    np.testing.assert_allclose(
        found, projected([np.array(cohort.counts(name)) for name in "AB"], [20, 13]), rtol=1e-10, atol=1e-15
    )


def test_a_biobank_is_projected_and_its_full_joint_spectrum_refused(tmp_path):
    random = np.random.default_rng(0)
    calls = (random.random((24, 100_000, 2), "f4") < np.geomspace(1e-5, 1, 24)[:, None, None]).astype("i1")
    cohort = made(tmp_path, calls, np.arange(24) + 1, "AB", chunks=(24, 10_000))
    found = spectrum(cohort, tmp_path, "--joint", "--project", 200)
    np.testing.assert_allclose(
        found, projected([np.array(cohort.counts(name)) for name in "AB"], [200, 200]), rtol=1e-9, atol=1e-15
    )
    message = refusal(cytearc, "sfs", *cohort.options, "--joint", "--mem-budget", "8G")
    assert "100001 x 100001 cells" in message and "--project" in message


def test_a_spectrum_of_no_sites_is_refused(gappy):
    region = f"c0:{gappy.positions[105]}-{gappy.positions[130]}"
    assert "--project" in refusal(cytearc, "sfs", gappy.vcz, "-r", region)


def test_skipped_sites_are_counted_in_the_log(gappy):
    counts = gappy.counts("A")
    others = counts[:, 2:].sum(1) > 0
    used, short = (counts[:, :2].sum(1) == 28).sum(), (~others & (counts.sum(1) < 28)).sum()
    expected = f"{used} sites; skipped {others.sum()} with an allele above 1, {short} with too few calls"
    assert expected in cytearc("sfs", *gappy.options, "--populations", "A").stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--joint"], "choose them with --populations from A, B, C"),
        (["--populations", "D"], "choose from A, B, C"),
        (["--project", "29"], "from 1 to its 28"),
        (["--project", "2,3"], "one for each of A, B, C"),
        (["-o", "x.fs"], "holds one spectrum"),
        (["-o", "x.png"], "use .fs, .npy"),
        (["--populations", "A,B", "--joint", "--fold", "-o", "x.fs"], "--fold-pooled"),
        (["--region", "c0:1M-2M"], "the store covers c0:"),
    ],
)
def test_refusals_name_the_choices(simulated, tmp_path, options, expected):
    assert expected in refusal(cytearc, "sfs", *simulated.options, *options, cwd=tmp_path)
    assert not list(tmp_path.iterdir())
