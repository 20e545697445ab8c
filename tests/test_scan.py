"""`cytearc scan` and `cytearc materialize`, and that the way in which a store is read changes no result."""

import re
import shutil

import moments
import numpy as np
import pandas as pd
import pytest
import zarr
from cohorts import each, made
from support import contents, convert, cytearc, peak_mebibytes, refusal, write_populations, write_vcz

SCAN = [
    "--sizes",
    "2k,15k",
    "--project",
    12,
    "--garud-haplotypes",
    20,
    "--haplotypes",
    24,
    "--bins",
    "0,1k,10k",
    "--probes",
    2,
    "--max-sites",
    25,
]
STATISTICS = "pi,theta_w,tajimas_d,segregating_sites,fay_wu_h,normalized_fay_wu_h,fst,dxy,da"


def scan(options, folder, *more, **settings):
    cytearc("scan", *options, *SCAN, *more, "-o", folder, **settings)
    return contents(folder)


@each("gappy", "mosquitoes")
def test_a_scan_equals_the_single_commands(cohort, tmp_path):
    found = scan(cohort.options, tmp_path / "scan", "--heatmap-sites", 40)
    for name, command in {
        "windows_2000.tsv": ["windows", "--size", "2k", "--stats", STATISTICS],
        "windows_15000.tsv": ["windows", "--size", "15k", "--stats", STATISTICS],
        "garud.tsv": ["garud", "--size", "2k", "--haplotypes", 20],
        "sfs.tsv": ["sfs", "--project", 12],
        "joint_sfs.fs": ["sfs", "--joint", "--populations", "A,B", "--project", 12],
        "ld.tsv": ["ld", "--populations", "A,B", *SCAN[6:], "--min-maf", 0.15],
        "r2.npy": ["r2", "--populations", "A", "--haplotypes", 24, "--min-maf", 0.05, "--max-sites", 40],
    }.items():
        cytearc(*command, *cohort.options, "-o", tmp_path / "single" / name)
    page = found.pop("report.html").decode()
    assert found == contents(tmp_path / "single")
    assert moments.Spectrum.from_file(tmp_path / "scan/joint_sfs.fs").shape == (13, 13)
    assert page.count("<figure") == 2 * 9 + 5 + 2 + 3 and not re.search("NaN|https?:|<script", page)


def test_no_way_of_reading_changes_a_bit(gappy, tmp_path):
    expected = scan(gappy.options, tmp_path / "expected")
    ways = [
        (gappy.vcz, ["--streaming", "never", "--threads", 3], {}),
        (gappy.vcz, ["--streaming", "always", "--chunk-bp", 1, "--prefetch", 5], {}),
        (gappy.vcz, ["--chunk-bp", "7k", "--prefetch", 0, "--io", "mmap"], {"CYTEARC_SIMD": "avx2"}),
        (gappy.vcz, ["--mem-budget", "48M", "--threads", 1], {"CYTEARC_SIMD": "baseline"}),
    ]
    for number, (variants, samples) in enumerate([(1000, 42), (3, 5), (64, 32)]):
        ways.append((tmp_path / str(number) / "calls.vcz", [], {}))
        convert("repack", gappy.vcz, ways[-1][0], "--variant-chunk", variants, "--sample-chunk", samples)
    grm = cytearc("grm", gappy.vcz).stdout
    for number, (vcz, options, env) in enumerate(ways):
        assert scan([vcz, "--pops", gappy.pops], tmp_path / f"scan{number}", *options, env=env) == expected, options
        assert cytearc("grm", vcz, *options, env=env).stdout == grm


@pytest.mark.parametrize("samples", [42, 70_001])
def test_a_carrier_index_changes_no_result_even_after_the_calls_change(tmp_path, samples):
    random = np.random.default_rng(0)
    calls = (random.random((150, samples, 2), "f4") < random.random((150, 1, 1)) ** 4).astype("i1")
    for row, allele in enumerate([-1, -2, 2, 3, 127, -1] * 4):
        calls[row * 3 // 2][random.random((samples, 2)) < [0.02, 0.4, 1][row % 3] ** (1 + row % 2)] = allele
    labels = np.where(np.arange(samples) < samples // 2, "A", np.resize(["B", "C", ""], samples))
    cohort, indexed = made(tmp_path, calls, np.arange(150) + 1, labels, chunks=(64, 9999)), tmp_path / "indexed"
    convert("repack", cohort.vcz, indexed, "--carrier-index")

    def results(vcz):
        jobs = [["windows", "--size", 1], ["sfs", "--project", 5, "--chunk-bp", 7, "-r", "c0:20-140"]]
        return [cytearc(*job, vcz, "--pops", cohort.pops).stdout for job in jobs]

    expected = results(cohort.vcz)
    assert results(indexed) == expected
    # Were the calls read, this would be an error.
    chunk = indexed / "call_genotype/c/0/0/0"
    whole = chunk.read_bytes()
    chunk.write_bytes(b"junk" + whole[4:])
    assert results(indexed) == expected
    chunk.write_bytes(whole)

    for vcz in [cohort.vcz, indexed]:
        zarr.open_array(vcz / "call_genotype")[70, 5:20] = 1
    assert results(indexed) == results(cohort.vcz) != expected
    assert "has changed" in cytearc("windows", indexed).stderr
    convert("repack", indexed, tmp_path / "again", "--variant-chunk", 50)
    assert results(tmp_path / "again") == results(cohort.vcz)
    assert "has changed" not in cytearc("windows", tmp_path / "again").stderr
    cytearc("verify", tmp_path / "again")
    page = tmp_path / "again/carrier_index/pages/c/0/0"
    page.write_bytes(b"junk" + page.read_bytes()[4:])
    assert "carrier_index/pages/c/0/0 is damaged" in refusal(cytearc, "windows", tmp_path / "again")


def test_never_refuses_what_does_not_fit_and_streaming_keeps_to_the_budget(tmp_path):
    calls = np.random.default_rng(0).integers(0, 2, (20_000, 3000, 2), "i1")
    cohort = made(tmp_path, calls, np.arange(20_000) * 500 + 1, "AB", chunks=(200, 3000), compressors=None)
    options = [*cohort.options, "--mem-budget", "100M", "--threads", 2, "-o", tmp_path / "scan"]
    message = refusal(cytearc, "scan", *options, "--streaming", "never")
    assert "loading 114.5 MiB of calls" in message and "--streaming auto" in message
    assert not (tmp_path / "scan").exists()
    assert peak_mebibytes("cytearc", "scan", *options, "--probes", 8) < 100 + 64
    assert "holding the sites to pair, up to c0:" in refusal(cytearc, "r2", cohort.vcz, "--mem-budget", "24M")


def test_several_contigs_one_population_and_names_that_look_like_markup(simulated, tmp_path):
    count = len(simulated.calls)
    vcz = write_vcz(
        tmp_path / "x.vcz",
        np.tile(simulated.calls, (2, 1, 1)),
        np.tile(simulated.positions, 2),
        np.repeat([1, 0], count),
    )
    pops = write_populations(tmp_path / "pops.tsv", ["<b>x</b>"] * 42)
    found = scan(
        [vcz, "--pops", pops], tmp_path / "scan", "--format", "parquet", "--heatmap", "c0:1-1000", "--heatmap-maf", 0.5
    )
    assert "joint_sfs.fs" not in found and np.load(tmp_path / "scan/r2.npy").shape == (0, 0)
    assert b"<b>" not in found["report.html"] and b"&lt;b&gt;x" in found["report.html"]
    assert pd.read_parquet(tmp_path / "scan/garud.parquet").groupby("chrom").n_variants.sum().tolist() == [count] * 2
    assert "already exists" in refusal(cytearc, "scan", vcz, "-o", tmp_path / "scan")
    assert "within c1:" in refusal(cytearc, "scan", vcz, "--heatmap", "c0:1M-2M", "-o", tmp_path / "other")


def test_overwriting_leaves_nothing_of_an_earlier_scan_and_never_takes_an_input(simulated, tmp_path):
    cytearc("scan", *simulated.options, "--format", "csv", "-o", tmp_path / "scan")
    (tmp_path / "scan/windows_notes.tsv").write_text("mine")
    found = scan([simulated.vcz], tmp_path / "scan", "--overwrite")
    assert found == scan([simulated.vcz], tmp_path / "fresh") | {"windows_notes.tsv": b"mine"}
    for command, output in {"windows": simulated.pops, "scan": simulated.vcz}.items():
        assert "it is an input" in refusal(cytearc, command, *simulated.options, "-o", output, "--overwrite")
    assert "two or more" in refusal(cytearc, "scan", simulated.vcz, "--stats", "fst", "-o", tmp_path / "other")


def test_unphased_calls_are_pointed_out(data, humans, tmp_path):
    convert("vcf", data / "variants/1kg_phase3_2504.vcf.gz", tmp_path / "phased")
    for job in [["garud"], ["ld"], ["r2", "--max-sites", 5], ["scan", "-o", tmp_path / "scan", "--overwrite"]]:
        assert "not marked as phased" not in cytearc(*job, tmp_path / "phased").stderr
        assert "not marked as phased" in cytearc(*job, humans.vcz).stderr
    assert "not marked as phased" in (tmp_path / "scan/report.html").read_text()


def test_materialize_reads_only_its_chunks_and_labels_its_columns(gappy, tmp_path):
    vcz = shutil.copytree(gappy.vcz, tmp_path / "calls.vcz")
    rows = (gappy.positions >= gappy.positions[80]) & (gappy.positions <= gappy.positions[140])
    for chunk in (vcz / "call_genotype").glob("[0-9]*"):
        if not re.match(r"[23]\.[01]\.", chunk.name):
            chunk.write_bytes(b"not a chunk")
    region = f"c0:{gappy.positions[80]}-{gappy.positions[140]}"
    cytearc(
        "materialize",
        vcz,
        "--pops",
        gappy.pops,
        "--populations",
        "C,A",
        "--haplotypes",
        7,
        "-r",
        region,
        "-o",
        tmp_path / "h.npy",
    )
    expected = np.hstack([gappy.haplotypes(name, 7)[rows] for name in "CA"])
    np.testing.assert_array_equal(np.load(tmp_path / "h.npy"), np.maximum(expected, -1))
    np.testing.assert_array_equal(pd.read_table(tmp_path / "h.ids.tsv").pos, gappy.positions[rows])
    columns = pd.read_table(tmp_path / "h.haplotypes.tsv").values.tolist()
    assert columns == [[f"s{sample}", 0, name] for name in "CA" for sample in gappy.members(name)[:7]]


@pytest.mark.parametrize("command", ["windows", "garud", "sfs", "ld", "r2", "ibs", "grm"])
def test_a_mask_selects_by_contig_in_every_command(simulated, tmp_path, command):
    count = len(simulated.calls)
    calls, positions = np.concatenate([simulated.calls[::-1], simulated.calls]), np.tile(simulated.positions, 2)
    vcz = write_vcz(tmp_path / "two.vcz", calls, positions, np.repeat([0, 1], count), chunks=(20, 42))
    (tmp_path / "mask.bed").write_text("c0\t0\t60000\nc1\t20000\t45000\n")
    found = cytearc(command, vcz, "--mask", tmp_path / "mask.bed", "-r", "c1:1-45000").stdout
    expected = cytearc(command, vcz, "-r", "c1:20001-45000").stdout
    assert found == expected.replace("c1\t20000\t", "c1\t0\t")
