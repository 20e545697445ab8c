"""The Python mirror of pg_gpu: its workflows, its conventions, and its agreement with the programs."""

import shutil

import allel
import numpy as np
import pandas as pd
import pytest
import zarr
from cohorts import each, made
from cytearc_engine.popgen import (
    HaplotypeMatrix,
    divergence,
    diversity,
    genome_scan,
    selection,
    sfs,
    vcf_to_vcz,
    windowed_analysis,
)
from cytearc_engine.popgen.relatedness import grm, ibs
from cytearc_engine.popgen.zarr_io import allel_zarr_to_vcz
from numpy.testing import assert_allclose, assert_array_equal
from support import contents, convert, cytearc, table

FIVE = ["pi", "theta_w", "tajimas_d", "fst", "dxy"]
BINS = [0, 1_000, 10_000, 100_000]


def opened(cohort, **options):
    return HaplotypeMatrix.from_zarr(cohort.vcz, pop_assignment=cohort.pops, **options)


def counts(haplotypes):
    return allel.HaplotypeArray(haplotypes).count_alleles(max_allele=3)


def squared_correlations(rows):
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.corrcoef(rows) ** 2) * (1 - np.eye(len(rows)))


@pytest.mark.parametrize("streaming", ["always", "auto", "never"])
def test_the_streaming_workflow_agrees_with_scikit_allel(simulated, streaming):
    stream = opened(simulated, streaming=streaming, chunk_bp=5_000)
    positions, (first, second) = simulated.positions, map(simulated.counts, "AB")

    found = windowed_analysis(stream, window_size=10_000, step_size=4_000, statistics=FIVE, populations=["A", "B"])
    assert list(found.columns[:7]) == ["chrom", "start", "end", "center", "n_variants", "window_id", "pi_A"]
    assert found.start.tolist() == list(range(0, positions[-1] + 1, 4_000))
    assert_array_equal(found.end, np.minimum(found.start + 10_000, positions[-1] + 1))
    assert_array_equal(found.center, (found.start + found.end) // 2)
    assert_array_equal(found.window_id, found.index)
    windows = {"windows": np.column_stack([found.start, found.end - 1])}
    assert_allclose(found.pi_B, allel.windowed_diversity(positions, second, **windows)[0])
    assert_allclose(found.theta_w_A, allel.windowed_watterson_theta(positions, first, **windows)[0])
    assert_allclose(found.tajimas_d_A, allel.windowed_tajima_d(positions, first, **windows)[0])
    assert_allclose(found.fst, allel.windowed_hudson_fst(positions, first, second, **windows)[0])
    assert_allclose(found.dxy, allel.windowed_divergence(positions, first, second, **windows)[0])

    assert_array_equal(sfs.sfs(stream, population="A"), allel.sfs(first[:, 1], 28))
    assert_array_equal(sfs.sfs_folded(stream, "A"), allel.sfs_folded(first, 28))
    assert_array_equal(sfs.joint_sfs(stream, "A", "B"), allel.joint_sfs(first[:, 1], second[:, 1], 28, 28))
    assert_array_equal(sfs.joint_sfs_folded(stream, "A", "B"), allel.joint_sfs_folded(first, second, 28, 28))

    region, subsample = (20_000, 40_000), list(stream.sample_sets["A"][:10])
    part = stream.materialize(region=region, sample_subset=subsample)
    expected = simulated.haplotypes("A", 10)[(positions >= 20_000) & (positions < 40_000)]
    assert_array_equal(part.haplotypes.T, expected)
    assert_allclose(part.pairwise_r2(), squared_correlations(expected), atol=1e-12)
    assert_allclose(selection.garud_h(part), allel.garud_h(expected))


@each("simulated", "gappy", "humans")
def test_results_are_those_of_the_program(cohort, tmp_path):
    stream = opened(cohort)
    for name, measure in {"ibs": ibs, "grm": grm}.items():
        cytearc(name, cohort.vcz, "-o", tmp_path / f"{name}.npy")
        assert_array_equal(measure(stream, block_size=17), np.load(tmp_path / f"{name}.npy"))
    pair = [*cohort.options, "--populations", "A,B"]
    cytearc("sfs", *pair, "--joint", "--project", "6,9", "-o", tmp_path / "joint.npy")
    projected = sfs.project_joint_sfs(stream, pop1="A", pop2="B", target_n1=6, target_n2=9)
    assert_array_equal(projected, np.load(tmp_path / "joint.npy"))

    expected = table("ld", *pair, "--bins", ",".join(map(str, BINS)))
    pd.testing.assert_frame_equal(stream.ld_decay(BINS, "A", "B"), expected, check_exact=True, check_dtype=False)
    found = stream.compute_ld_statistics_gpu_two_pops(bp_bins=BINS, pop1="A", pop2="B")
    assert list(found) == [(0.0, 1e3), (1e3, 1e4), (1e4, 1e5)]
    assert found[0, 1000] == expected.iloc[0, 3:18].to_dict()
    alone = table("ld", cohort.vcz, "--bins", "0,1000", "--raw")
    assert stream.compute_ld_statistics_gpu_single_pop([0, 1000], raw=True) == {(0, 1000): tuple(alone.iloc[0, 3:6])}


def test_windows_and_regions_are_half_open(tmp_path):
    cohort = made(tmp_path, np.resize(np.int8([0, 1]), (6, 2, 2)), [1, 9, 10, 19, 20, 35], "A", lengths=[37])
    place = ["start", "end", "n_variants"]
    found = windowed_analysis(opened(cohort), 10)
    assert found[place].values.tolist() == [[0, 10, 2], [10, 20, 2], [20, 30, 1], [30, 38, 1]]
    assert_allclose(found.pi, np.array([2 / 10, 2 / 10, 1 / 10, 1 / 8]) * 2 / 3)
    assert windowed_analysis(opened(cohort, region="c0:1-20"), 10)[place].values.tolist() == [[1, 10, 2], [10, 20, 2]]
    part = opened(cohort, region="c0:5-3_0").materialize(region=(9, 100))
    assert (part.positions.tolist(), part.chrom_start, part.chrom_end) == ([9, 10, 19, 20], 9, 30)
    assert windowed_analysis(part, 10)[place].values.tolist() == [[9, 10, 1], [10, 20, 2], [20, 30, 1]]

    (tmp_path / "mask.bed").write_text("c0\t8\t12\n")
    masked = opened(cohort, accessible_bed=tmp_path / "mask.bed")
    assert masked.shape == masked.haplotypes.shape == (4, 2)
    for found in [
        windowed_analysis(masked, 10),
        windowed_analysis(opened(cohort), 10, accessible_bed=tmp_path / "mask.bed"),
    ]:
        assert_allclose(found.pi, [2 / 3, 2 / 9, np.nan, np.nan])


@pytest.mark.parametrize("indexed", [False, True])
def test_any_haplotypes_make_a_population(gappy, tmp_path, indexed):
    convert("repack", gappy.vcz, tmp_path / "calls.vcz", *["--carrier-index"] * indexed)
    stream = HaplotypeMatrix.from_zarr(tmp_path / "calls.vcz", pop_assignment=gappy.pops)
    chosen = np.random.default_rng(0).permutation(84)[:51]
    part, dense = stream.materialize(sample_subset=chosen), gappy.haplotypes()[:, chosen]
    assert_array_equal(part.haplotypes.T, np.maximum(dense, -1))
    assert part.sample_sets["B"] == np.flatnonzero(gappy.labels[chosen % 42] == "B").tolist()
    assert part.haplotype_samples == [f"s{at % 42}" for at in chosen]

    own = dense[:, part.sample_sets["B"]]
    differences = allel.mean_pairwise_difference(counts(own), fill=0)
    complete = (own >= 0).all(1)
    assert_allclose(diversity.pi(part, "B", span_normalize=False), differences.sum())
    assert_allclose(diversity.pi(part, "B", missing_data="exclude"), differences[complete].sum() / gappy.positions[-1])
    assert diversity.segregating_sites(part, "B") == counts(own).count_segregating()
    assert_array_equal(sfs.sfs(part, "B"), allel.sfs(own[complete & (own < 2).all(1)].sum(1), own.shape[1]))
    assert divergence.fst(part, "A", "B") == divergence.fst(stream, *(chosen[part.sample_sets[name]] for name in "AB"))

    whole = np.intersect1d(chosen, chosen - 42)
    assert part.individuals() == [f"s{at}" for at in whole]
    assert_array_equal(grm(part), grm(stream, np.concatenate([whole, whole + 42])))
    assert grm(part).shape == (len(whole), len(whole))


def test_r2_has_a_row_for_every_variant(gappy, simulated):
    stream, dense = opened(gappy), gappy.haplotypes()
    found, plain = stream.pairwise_r2(), np.isin(dense, [0, 1]).all(1)
    assert found.shape == (len(dense), len(dense)) and not found[(dense > 1).any(1)].any()
    assert_allclose(found[np.ix_(plain, plain)], squared_correlations(dense[plain]), atol=1e-12)
    dosages = opened(simulated).pairwise_r2("rogers_huff")
    assert_allclose(dosages, squared_correlations(simulated.calls.sum(2)), atol=1e-12)
    thinned, positions = stream.thinned_r2(min_maf=0.1, max_sites=20)
    assert thinned.shape == (20, 20) and np.isin(positions, gappy.positions).all()


def test_ld_takes_the_sites_of_its_matrix_and_any_edges(simulated):
    part = opened(simulated).materialize(sample_subset=range(8))
    sites = (np.ptp(part.haplotypes.T, axis=1) > 0).sum()
    assert part.ld_decay([0, 1e6]).n_pairs[0] == sites * (sites - 1) // 2
    assert part.ld_decay([0, 1e6], ac_filter=False).n_pairs[0] == part.num_variants * (part.num_variants - 1) // 2
    found = part.compute_ld_statistics_gpu_single_pop([0.5, 99.2, 99.7, 3162.3])
    whole = part.compute_ld_statistics_gpu_single_pop([1, 100, 3163])
    assert found == {(0.5, 99.2): whole[1, 100], (99.2, 99.7): (0, 0, 0), (99.7, 3162.3): whole[100, 3163]}


def test_every_form_of_pop_assignment(simulated, tmp_path):
    vcz, labels = shutil.copytree(simulated.vcz, tmp_path / "calls.vcz"), simulated.labels
    names = [f"s{at}" for at in range(42)]
    zarr.open_group(vcz).create_array("origin", data=labels)
    sets = lambda given: HaplotypeMatrix.from_zarr(vcz, pop_assignment=given).sample_sets  # noqa: E731
    expected = {name: [*simulated.members(name), *simulated.members(name) + 42] for name in "ABC"}
    by_name = dict(zip(names[::-1], labels[::-1], strict=True))
    forms = [simulated.pops, str(simulated.pops), "origin", labels, labels.astype("S"), list(labels), by_name]
    for given in [*forms, pd.Series(by_name), pd.Series(labels, dtype="category")]:
        assert sets(given) == expected
    assert sets({"s1": 0, "s2": None, "s3": 0, "absent": 1}) == {"0": [1, 3, 43, 45]}
    assert sets(None) == {"all": list(range(84))}
    shutil.copy(simulated.pops, f"{vcz}.pops.tsv")
    assert (sets(None), list(sets(False))) == (expected, ["all"])


def test_a_materialised_matrix_reads_no_call_again(simulated, tmp_path):
    vcz = shutil.copytree(simulated.vcz, tmp_path / "calls.vcz")
    held = [HaplotypeMatrix.from_zarr(vcz, streaming="never"), HaplotypeMatrix.from_zarr(vcz).materialize()]
    for chunk in (vcz / "call_genotype").glob("[0-9]*"):
        chunk.write_bytes(b"damaged")
    for matrix in held:
        assert_array_equal(sfs.sfs(matrix), allel.sfs(simulated.calls.sum((1, 2)), 84))


def test_a_scan_is_its_parts(gappy):
    stream = opened(gappy)
    scan = genome_scan(stream, ["B", "A"], window_sizes=[5_000, 20_000], statistics=FIVE, project=8, heatmap=(1, 9_000))
    pd.testing.assert_frame_equal(scan.windows[20_000], windowed_analysis(stream, 20_000, None, FIVE, ["B", "A"]))
    assert_array_equal(scan.garud.garud_h12_A, windowed_analysis(stream, 5_000, None, ["garud_h12"], ["A"]).garud_h12)
    assert_array_equal(scan.sfs["A"], sfs.projected_sfs(stream, "A", target_n=8))
    assert_array_equal(scan.joint_sfs, sfs.project_joint_sfs(stream, "B", "A", 8, 8))
    assert scan.r2.shape == (len(scan.r2_positions),) * 2 and 0 < scan.r2_positions.max() < 9_000
    assert scan.ld.n_pairs.sum() > 0 and "Tajima" in scan.html


def test_conversions(simulated, tmp_path):
    vcf, positions = simulated.write_vcf(tmp_path / "calls.vcf"), simulated.positions
    vcf_to_vcz(vcf, tmp_path / "python.vcz", variant_chunk=50)
    convert("vcf", vcf, tmp_path / "program.vcz", "--variant-chunk", 50)
    assert contents(tmp_path / "python.vcz") == contents(tmp_path / "program.vcz")
    with pytest.raises(FileExistsError):
        HaplotypeMatrix.vcf_to_zarr([vcf], tmp_path / "python.vcz")

    root = zarr.open_group(tmp_path / "old.zarr", mode="w", zarr_format=2)
    root.create_array("3R/calldata/GT", data=simulated.calls)
    root.create_array("3R/variants/POS", data=positions)
    root.create_array("samples", data=np.array([f"s{at}" for at in range(42)]))
    region = f"3R:{positions[10]:_}-{positions[90]:_}"
    allel_zarr_to_vcz(
        tmp_path / "old.zarr",
        tmp_path / "new.vcz",
        contig="3R",
        region=region,
        variant_chunk=10_000,
        sample_chunk=1_000,
    )
    assert_array_equal(HaplotypeMatrix.from_zarr(tmp_path / "new.vcz").haplotypes.T, simulated.haplotypes()[10:90])


def test_mistakes_are_named(simulated, tmp_path):
    stream = opened(simulated)
    haploid = made(tmp_path / "haploid", simulated.calls[..., :1], simulated.positions, "A")
    two = made(tmp_path / "two", simulated.calls[:4], [1, 2, 1, 2], "A", contigs=[0, 0, 1, 1])
    mistakes = {
        "ploidy is 1": lambda: opened(haploid),
        "streaming cannot be 'yes'": lambda: opened(simulated, streaming="yes"),
        "no contig 'chr9'": lambda: opened(simulated, region="chr9:1-5"),
        "a label for each of 42": lambda: HaplotypeMatrix.from_zarr(simulated.vcz, pop_assignment=["A"]),
        "assigns no sample": lambda: HaplotypeMatrix.from_zarr(simulated.vcz, pop_assignment={"x": "A"}),
        "no population 'D': choose from A, B, C": lambda: sfs.sfs(stream, "D"),
        "from 0 to 83": lambda: stream.materialize(sample_subset=[-1]),
        "each once": lambda: stream.materialize(sample_subset=[1, 1]),
        "is empty": lambda: stream.materialize(region=(5, 5)),
        "names no contig": lambda: opened(two).materialize(region=(1, 5)),
        "has 2 contigs": lambda: diversity.pi(opened(two)),
        "both its haplotypes": lambda: ibs(stream.materialize(sample_subset=range(10))),
        "'zeta' is not a statistic": lambda: windowed_analysis(stream, statistics=["zeta"]),
        "window_size cannot be -1": lambda: windowed_analysis(stream, -1),
        "must rise": lambda: stream.ld_decay([5, 1]),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ValueError, match=message):
            mistake()
    assert windowed_analysis(opened(two), chrom="c1").chrom.tolist() == ["c1"]
    with pytest.raises(FileNotFoundError):
        HaplotypeMatrix.from_zarr(tmp_path / "absent.vcz")
    wide = made(tmp_path / "wide", np.zeros((2, 6000, 2), "i1"), [1, 2], "AB", chunks=(2, 6000))
    for large in [lambda matrix: sfs.joint_sfs(matrix, "A", "B"), grm]:
        with pytest.raises(MemoryError, match="budget"):
            large(opened(wide, mem_budget="100M"))
