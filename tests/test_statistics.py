"""The further window statistics, Garud's H and the filters of sites, against their peers and definitions."""

import itertools

import allel
import numpy as np
import pandas as pd
import pytest
import twins
import zarr
from cohorts import each, made
from support import convert, cytearc, refusal, table

ALL = "pi,theta_w,tajimas_d,segregating_sites,theta_h,fay_wu_h,normalized_fay_wu_h,fst,fst_wc,dxy,da,pbs,pbs_n1"
GARUD = ["garud_h1", "garud_h12", "garud_h123", "garud_h2h1"]


def windows(cohort, command, *options):
    """Each window's row, with the variants in it."""
    found = table(command, *cohort.options, *options)
    for _, window in found[found.n_variants > 0].iterrows():
        yield window, (cohort.positions > window["start"]) & (cohort.positions <= window["end"])


def weir_cockerham(calls, sets):
    # scikit-allel takes frequencies from half-called samples too, which the estimator has no place for.
    calls = np.where((calls < 0).any(2, keepdims=True), -1, calls)
    with np.errstate(invalid="ignore", divide="ignore"):
        a, b, c = allel.weir_cockerham_fst(calls, sets)
    defined = np.isfinite(a + b + c).all(1)
    return a[defined].sum() / (a + b + c)[defined].sum()


@each("simulated", "mosquitoes", "gappy", "humans")
def test_weir_cockerham_pairs_the_two_alleles_of_each_sample(cohort):
    size = (cohort.positions[-1] - cohort.positions[0]) // 3
    for window, rows in windows(cohort, "windows", "--size", size, "--stats", "fst_wc"):
        for pair in itertools.combinations("ABC", 2):
            expected = weir_cockerham(cohort.calls[rows], list(map(cohort.members, pair)))
            assert window["fst_wc_{}_{}".format(*pair)] == pytest.approx(expected, rel=1e-9, abs=1e-14, nan_ok=True)


@each("simulated", "mosquitoes")
def test_counts_branches_and_net_divergence_equal_scikit_allel(cohort):
    for window, rows in windows(cohort, "windows", "--size", "20k", "--stats", ALL):
        counts, bases = {name: cohort.counts(name)[rows] for name in "ABC"}, window["end"] - window["start"]
        within = {name: allel.mean_pairwise_difference(own).sum() / bases for name, own in counts.items()}
        expected = {
            "da_A_C": allel.mean_pairwise_difference_between(counts["A"], counts["C"]).sum() / bases
            - (within["A"] + within["C"]) / 2
        }
        for name in "ABC":
            expected[f"segregating_sites_{name}"] = counts[name].count_segregating()
            ordered = [counts[name], *(own for other, own in counts.items() if other != name)]
            for column, normed in {"pbs": False, "pbs_n1": True}.items():
                (expected[f"{column}_{name}"],) = allel.pbs(*ordered, window_size=rows.sum(), normed=normed)
        assert window[list(expected)].to_dict() == pytest.approx(expected, rel=1e-9, abs=1e-15, nan_ok=True)


def test_sums_equal_tskit(simulated):
    trees, sets = simulated.trees, [(2 * simulated.members(name)[:, None] + [0, 1]).ravel() for name in "AB"]
    (found,) = table(
        "windows",
        *simulated.options,
        "--populations",
        "A,B",
        "--stats",
        "pi,theta_h,segregating_sites,tajimas_d,dxy,fst",
    ).itertuples()
    sums = {"span_normalise": False}
    theta_h = trees.sample_count_stat(sets[:1], lambda k: 2 * k**2 * (k < 28) / (28 * 27), 1, polarised=True, **sums)
    np.testing.assert_allclose(
        [
            found.pi_A * found.end,
            found.theta_h_A * found.end,
            found.dxy * found.end,
            found.segregating_sites_B,
            found.tajimas_d_B,
            found.fst / (2 - found.fst),
        ],
        [
            trees.diversity(sets[0], **sums),
            theta_h[0],
            trees.divergence(sets, **sums),
            trees.segregating_sites(sets[1], **sums),
            trees.Tajimas_D(sets[1]),
            trees.Fst(sets),
        ],
        rtol=1e-9,
    )


@each("simulated", "gappy", "humans")
def test_fay_and_wu_equal_the_definitions(cohort):
    for window, rows in windows(
        cohort, "windows", "--size", (cohort.positions[-1] - cohort.positions[0]) // 4, "--stats", ALL
    ):
        sites = [[allele for allele in row if allele >= 0] for row in cohort.haplotypes("B")[rows].tolist()]
        expected = twins.fay_wu(sites, [0] * len(sites), cohort.positions[rows], window["end"] - window["start"])
        assert {name: window[f"{name}_B"] for name in expected} == pytest.approx(expected, rel=1e-9, nan_ok=True)


@each("simulated", "mosquitoes", "gappy", "humans")
def test_garud_equals_scikit_allel_in_sliding_windows(cohort):
    step = (cohort.positions[-1] - cohort.positions[0]) // 23
    for most, size in [(1000, 5 * step // 2), (19, step // 9), (19, 7 * step)]:
        for window, rows in windows(
            cohort, "garud", "--size", size, "--step", step, "--haplotypes", most, "--populations", "C"
        ):
            own = np.maximum(cohort.haplotypes("C", most)[rows], -1)
            own = allel.HaplotypeArray(own[:, (own >= 0).any(0)])
            expected = [*allel.garud_h(own), len(own.distinct())] if own.size else [np.nan] * 4 + [0]
            assert window[[*GARUD, "haplotype_count"]].tolist() == pytest.approx(expected, rel=1e-12, nan_ok=True)


def test_garud_is_exact_for_thousands_of_haplotypes_that_differ_in_one_site(tmp_path):
    haplotypes = np.zeros((1500, 6000), "i1")
    haplotypes[np.arange(1500), np.arange(1500) * 4] = 1
    cohort = made(tmp_path, haplotypes.reshape(1500, 3000, 2), np.arange(1500) + 1, "A", chunks=(400, 1000))
    (found,) = table("garud", cohort.vcz).itertuples()
    assert (found.haplotype_count, found.garud_h1) == (1501, (4500**2 + 1500) / 6000**2)


def test_whole_regions_equal_one_window_and_no_statistic_changes_another(gappy):
    options = ["windows", *gappy.options, "--region", "c0:5001-42000"]
    everything = table(*options, "--stats", ",".join([ALL, *GARUD]))
    assert everything[["start", "end"]].values.tolist() == [[5000, 42000]]
    pd.testing.assert_frame_equal(
        table(*options, "--stats", ",".join([ALL, *GARUD]), "--size", "1M"), everything, check_exact=True
    )
    for name in [*ALL.split(","), "garud_h12"]:
        alone = table(*options, "--stats", name)
        assert len(alone.columns) == 7
        pd.testing.assert_frame_equal(alone, everything[alone.columns], check_exact=True)


@pytest.fixture(scope="module")
def annotated(gappy, tmp_path_factory):
    """The gappy calls with filters and ancestral alleles. A line in five failed, and a line in four is unpolarised."""
    cohort = made(tmp_path_factory.mktemp("annotated"), gappy.calls, gappy.positions, "ABC")
    random, store, count = np.random.default_rng(0), zarr.open_group(cohort.vcz), len(gappy.calls)
    flags = np.array([[1, 0], [1, 0], [1, 0], [0, 0], [0, 1]], bool)[random.integers(5, size=count)]
    ancestors = {"A": 0, "a": 0, "C": 1, "c|||": 1, "G": 2, "N": None, ".": None}
    named = random.choice(list(ancestors), count)
    store.create_array("variant_filter", data=flags, chunks=(70, 2))
    store.create_array("filter_id", data=np.array(["PASS", "q10"], "T"))
    store.create_array("variant_AA", data=named.astype("T"), chunks=(90,))
    store.create_array("variant_allele", data=np.tile(np.array(list("ACGT"), "T"), (count, 1)), chunks=(50, 4))
    return cohort, ~flags[:, 1], [ancestors[name] for name in named]


def test_a_variant_that_failed_counts_as_one_without_calls(annotated, tmp_path):
    cohort, passed, _ = annotated
    blanked = made(tmp_path / "blanked", np.where(passed[:, None, None], cohort.calls, -1), cohort.positions, "ABC")
    found = table("windows", *cohort.options, "--size", "9k", "--stats", ALL, "--pass-only")
    expected = table("windows", *blanked.options, "--size", "9k", "--stats", ALL)
    pd.testing.assert_frame_equal(
        found.drop(columns="n_variants"), expected.drop(columns="n_variants"), check_exact=True
    )
    assert found.n_variants.sum() == passed.sum()
    dropped = made(tmp_path / "dropped", cohort.calls[passed], cohort.positions[passed], "ABC")
    for command in [["sfs"], ["ld", "--populations", "A"], ["r2"], ["ibs"], ["grm"], ["garud", "--region", "c0:1-50k"]]:
        both = table(*command, *cohort.options, "--pass-only"), table(*command, *dropped.options)
        pd.testing.assert_frame_equal(*(own.filter(regex="^(?!variant_)") for own in both), check_exact=True)


def test_the_ancestral_allele_polarises(annotated):
    cohort, _, ancestors = annotated
    (found,) = table("windows", *cohort.options, "--stats", ALL, "--ancestral", "AA").to_dict("records")
    sites = [[allele for allele in row if allele >= 0] for row in cohort.haplotypes("A").tolist()]
    expected = twins.fay_wu(sites, ancestors, cohort.positions, found["end"])
    assert {name: found[f"{name}_A"] for name in expected} == pytest.approx(expected, rel=1e-9)
    pairs = zip(sites, ancestors, strict=True)
    derived = [
        28 - site.count(ancestor)
        for site, ancestor in pairs
        if ancestor in (0, 1) and len(site) == 28 and max(site) < 2
    ]
    spectrum = ["sfs", *cohort.options, "--populations", "A"]
    np.testing.assert_array_equal(table(*spectrum, "--ancestral", "INFO/AA").sites, np.bincount(derived, minlength=29))
    assert cytearc(*spectrum, "--fold", "--ancestral", "AA").stdout == cytearc(*spectrum, "--fold").stdout
    unknown = [row for row, site in enumerate(sites) if ancestors[row] is None and len(set(site)) > 1]
    lone = next(position for position in cohort.positions[unknown] if (cohort.positions == position).sum() == 1)
    options = [
        "windows",
        *cohort.options,
        "--ancestral",
        "AA",
        "--stats",
        "theta_h,fay_wu_h",
        "-r",
        f"c0:{lone}-{lone}",
    ]
    assert table(*options)[["theta_h_A", "fay_wu_h_A"]].isna().all(axis=None)
    assert "choose from AA" in refusal(cytearc, *spectrum, "--ancestral", "ANC")


def test_positions_that_an_all_sites_store_lacks_are_inaccessible(data, gappy, tmp_path):
    (tmp_path / "stored.bed").write_text("".join(f"c0\t{position - 1}\t{position}\n" for position in gappy.positions))
    options = ["windows", *gappy.options, "--size", "4k", "--step", "1500", "--stats", ALL]
    assert cytearc(*options, "--all-sites").stdout == cytearc(*options, "--mask", tmp_path / "stored.bed").stdout

    source = data / "variants/all_sites_half_missing.vcf.gz"
    convert("vcf", source, tmp_path / "all.vcz")
    counts = allel.GenotypeArray(allel.read_vcf(str(source))["calldata/GT"]).count_alleles()
    (found,) = table("windows", tmp_path / "all.vcz", "--all-sites").pi
    assert found == pytest.approx(np.nanmean(allel.mean_pairwise_difference(counts)), rel=1e-9)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--stats", "pbs", "--populations", "A,B"], "only A, B: assign three or more"),
        (["--haplotypes", "4"], "only Garud's statistics"),
        (["--step", "5"], "add --size"),
        (["--pass-only"], "it has no FILTER"),
    ],
)
def test_refusals_name_the_remedy(simulated, options, expected):
    assert expected in refusal(cytearc, "windows", *simulated.options, *options)
