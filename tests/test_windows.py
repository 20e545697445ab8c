"""`cytearc windows` against scikit-allel and against the definitions."""

import gzip
import json
import shutil

import allel
import numcodecs
import numpy as np
import pandas as pd
import pytest
import twins
import zarr
from support import convert, cytearc, refusal, table, write_populations, write_vcz
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, TransposeCodec

LABELS = ["A", "B", "C"] * 6 + ["A", "B"]
POPULATIONS = {name: [at for at, label in enumerate(LABELS) if label == name] for name in "ABC"}


def by_allel(calls, positions, populations, found, **options):
    counts = allel.GenotypeArray(calls).count_alleles_subpops(populations, max_allele=calls.max())
    options["windows"] = np.column_stack([found["start"] + 1, found["end"]])
    expected = {"dxy": allel.windowed_divergence(positions, *counts.values(), **options)[0]}
    for name, own in counts.items():
        expected[f"pi_{name}"], _, _, expected["n_variants"] = allel.windowed_diversity(positions, own, **options)
        expected[f"theta_w_{name}"] = allel.windowed_watterson_theta(positions, own, **options)[0]
        expected[f"tajimas_d_{name}"] = allel.windowed_tajima_d(positions, own, windows=options["windows"])[0]
    expected["fst"] = allel.windowed_hudson_fst(positions, *counts.values(), windows=options["windows"])[0]
    return pd.DataFrame(expected)


@pytest.fixture(scope="module")
def anopheles(unpack):
    return unpack("variants/anopheles_x.vcz.tar.gz")


@pytest.mark.parametrize(
    "grid", [["--size", "50k"], ["--size", "30000", "--step", "7000", "--region", "X:9,000,001-9,400,123"]]
)
def test_real_calls_equal_scikit_allel(anopheles, tmp_path, grid):
    store = zarr.open_group(anopheles, mode="r")
    labels = np.random.default_rng(0).choice(["east", "west"], 100)
    pops = write_populations(tmp_path / "pops.tsv", labels, store["sample_id"][:])
    found = table("windows", anopheles, "--pops", pops, *grid)
    populations = {name: np.flatnonzero(labels == name) for name in ["east", "west"]}
    expected = by_allel(store["call_genotype"][:], store["variant_position"][:], populations, found)
    assert len(found) == (81 if len(grid) == 2 else 61)
    np.testing.assert_allclose(found[expected.columns], expected, rtol=1e-9)


def test_real_missing_and_multiallelic_calls(data, tmp_path):
    fields = allel.read_vcf(str(data / "variants/1kg_multiallelic.vcf"))
    calls, positions = fields["calldata/GT"], fields["variants/POS"]
    populations = {"A": list(range(0, 100, 2)), "B": list(range(1, 100, 2))}
    # Sites with fewer than two calls are where scikit-allel departs from the definitions.
    keep = np.all([(calls[:, members] >= 0).sum((1, 2)) >= 2 for members in populations.values()], axis=0)
    calls, positions = calls[keep], positions[keep]
    assert (calls < 0).any() and (calls > 1).any()
    vcz = write_vcz(tmp_path / "calls.vcz", calls, positions)
    found = table("windows", vcz, "--pops", write_populations(tmp_path / "pops.tsv", ["A", "B"] * 50), "--size", "200k")
    columns = ["pi_A", "pi_B", "dxy", "fst"]
    np.testing.assert_allclose(found[columns], by_allel(calls, positions, populations, found)[columns], rtol=1e-9)
    for _, window in found.iterrows():
        rows = np.flatnonzero((positions > window["start"]) & (positions <= window["end"]))
        sites = [[allele for allele in calls[row, ::2].ravel().tolist() if allele >= 0] for row in rows]
        expected = twins.diversity(sites, positions[rows], window["end"] - window["start"])
        np.testing.assert_allclose([window[f"{name}_A"] for name in expected], list(expected.values()), rtol=1e-9)


@pytest.fixture(scope="module")
def awkward():
    """Three contigs with gaps and repeated positions, and every kind of call."""
    random = np.random.default_rng(1)
    contigs = np.repeat([1, 0, 3], [150, 140, 1])
    positions = np.concatenate([np.sort(random.choice(np.r_[0:130, 400:470], count)) for count in [150, 140]] + [[77]])
    calls = (random.random((291, 20, 2)) < random.random((291, 1, 1)) ** 2).astype("i1")
    calls[random.random(calls.shape) < 0.1 * (random.random((291, 1, 1)) < 0.3)] = 2
    calls[random.random(calls.shape) < 0.01] = 5
    calls[random.random(calls.shape) < random.choice([0, 0.1, 0.9, 1], (291, 1, 1))] = -1
    calls[:150, ::4, 1] = -2
    return calls, positions, contigs


@pytest.mark.parametrize(("size", "step"), [(50, 50), (60, 25), (7, 20), (1, 1), (10_000, 10_000)])
@pytest.mark.parametrize("restricted", [False, True])
def test_awkward_calls_equal_the_definitions(awkward, tmp_path, size, step, restricted):
    calls, positions, contigs = awkward
    vcz = write_vcz(
        tmp_path / "calls.vcz", calls, positions, contigs, None if restricted else [480, 600, 5, 90], chunks=(9, 7)
    )
    options = ["--pops", write_populations(tmp_path / "pops.tsv", LABELS), "--size", size, "--step", step]
    spans, accessible = [(1, 0, 600), (0, 0, 480), (3, 0, 90)], None
    if restricted:
        intervals = [(400, 465), (0, 40), (30, 55), (110, 111), (112, 125)]
        (tmp_path / "mask.bed").write_text("".join(f"c{c}\t{a}\t{b}\n" for c in [0, 1] for a, b in intervals))
        accessible = {base for a, b in intervals for base in range(a + 1, b + 1)}
        options += ["--mask", tmp_path / "mask.bed", "--region", "c0:14-", "-r", "c1:121-455,c1:3-120"]
        spans = [(1, 2, 120), (1, 120, 455), (0, 13, positions[289])]
    expected = pd.DataFrame(
        {"chrom": f"c{contig}"} | row
        for contig, start, end in spans
        for row in twins.windows(
            calls[contigs == contig], positions[contigs == contig], POPULATIONS, size, step, start, end, accessible
        )
    )
    found = table("windows", vcz, *options)
    assert sorted(found.columns) == sorted(expected.columns)
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False, rtol=1e-9, atol=1e-15)


ENCODINGS = [
    {"compressors": numcodecs.Blosc("zstd", 7, shuffle=2), "chunks": (300, 20)},
    {"compressors": numcodecs.Blosc("lz4", shuffle=1), "chunks": (1, 1)},
    {"compressors": numcodecs.Blosc("blosclz", shuffle=2), "chunks": (64, 8)},
    {"compressors": numcodecs.LZ4(), "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    {"compressors": numcodecs.Zlib(), "order": "F"},
    {"compressors": numcodecs.GZip(), "fill_value": -1, "chunks": (1, 20)},
    {"compressors": None, "fill_value": None},
    {"zarr_format": 3, "shards": (100, 14, 2)},
    {"zarr_format": 3, "compressors": [GzipCodec(), Crc32cCodec()], "filters": TransposeCodec(order=(1, 2, 0))},
    {"zarr_format": 3, "compressors": BloscCodec(cname="zlib", shuffle="bitshuffle"), "dtype": "i2"},
]


def test_no_encoding_thread_count_or_back_end_changes_a_bit(awkward, tmp_path):
    calls, positions, contigs = awkward
    options = ["--pops", write_populations(tmp_path / "pops.tsv", LABELS), "--size", 60, "--step", 25]
    outputs = set()
    for number, encoding in enumerate(map(dict, ENCODINGS)):
        vcz = write_vcz(
            tmp_path / "calls.vcz", calls.astype(encoding.pop("dtype", "i1")), positions, contigs, **encoding
        )
        env = {
            "CYTEARC_SIMD": ["avx2", "baseline", ""][number % 3],
            "CYTEARC_IO": ["mmap", "plain", "", ""][number % 4],
        }
        outputs.add(cytearc("windows", vcz, *options, "--threads", 1 + number, env=env).stdout)
        profile = ["cloud", "fast_local"][number % 2]
        convert(
            "repack",
            vcz,
            vcz,
            "--overwrite",
            "--profile",
            profile,
            "--variant-chunk",
            13 * number + 5,
            "--sample-chunk",
            3 * number + 1,
        )
        np.testing.assert_array_equal(zarr.open_array(vcz / "call_genotype")[:], calls)
        outputs.add(cytearc("windows", vcz, *options).stdout)
    assert len(outputs) == 1


@pytest.fixture
def small(awkward, tmp_path):
    return write_vcz(tmp_path / "calls.vcz", *awkward)


def test_columns_are_suffixed_only_where_there_are_several(small, tmp_path):
    names = lambda *options: list(table("windows", small, "--size", 100, *options).columns[4:])  # noqa: E731
    assert names() == ["pi", "theta_w", "tajimas_d"]
    write_populations(tmp_path / "calls.vcz.pops.tsv", LABELS)
    assert names("--stats", "fst,pi", "--populations", "C,A") == ["fst", "pi_C", "pi_A"]
    assert names("--stats", "DXY") == ["dxy_A_B", "dxy_A_C", "dxy_B_C"]


def test_population_files_and_masks_as_people_save_them(small, tmp_path):
    def result(pops, mask, *options):
        (tmp_path / "pops").write_bytes(pops.encode())
        (tmp_path / "mask").write_bytes(mask if isinstance(mask, bytes) else mask.encode())
        return cytearc(
            "windows", small, "--size", 100, "--pops", tmp_path / "pops", "--mask", tmp_path / "mask", *options
        ).stdout

    def lines(form):
        return "".join(form.format(f"s{at}", label) for at, label in enumerate(LABELS))

    mask = "c0\t0\t100\nc1\t50\t420\n"
    clean = result(lines("{}\t{}\n"), mask)
    for pops in [
        "\ufeffSample_ID,Population\r\n" + lines("{},{}\r\n") + ",\r\n\r\n",
        "My samples, 2026\n\nid;region;POP\n" + lines('"{}";north;"{}"\n'),
        "# a comment\n" + lines("{}   {}\r") + "stranger A\n",
        "pop\tsample\n" + lines("{1}\t{0}\n"),
        lines("{0} {0} {1}\n"),
    ]:
        assert result(pops, mask) == clean, pops
    assert result("sample\tpop\tsuper_pop\n" + lines("{}\tX\t{}\n"), mask, "--pop-column", "super_pop") == clean
    for other in [
        gzip.compress(mask.encode()),
        "track name=x\nchrom,start,end\r\nc1,50,4.2e2\r\n,,\r\nc0,0,100",
        "c0 0 100 a\nc1 50 420 b",
    ]:
        assert result(lines("{}\t{}\n"), other) == clean, other

    zarr.open_group(small).create_array("sample_cohort", data=np.array(LABELS))
    assert (
        cytearc("windows", small, "--size", 100, "--pops", "sample_cohort", "--mask", tmp_path / "mask").stdout == clean
    )


@pytest.mark.parametrize(
    ("header", "form", "options", "column"),
    [
        ("Sample name\tSex\tPopulation code\tSuperpopulation code", "{0}\tmale\t{1}\tX", [], "3 ('Population code')"),
        ("id,group,pop_id", "{0},cases,{1}", [], "3 ('pop_id')"),
        ("id;sex;Source population", "{0};male;{1}", [], "3 ('Source population')"),
        ("# id sex pop", "{0} male {1}", [], "3 ('pop')"),
        ('"id" "sex" "pop"', '"7" "{0}" "male" "{1}"', [], "4 ('pop')"),
        ("Sample name Population", "{0} {1}", [], "2"),
        ("", "{0}\tmale\t{1}", ["--pop-column", 3], "3"),
    ],
)
def test_the_column_of_populations_is_found_and_logged(small, tmp_path, header, form, options, column):
    pops = tmp_path / "pops"
    pops.write_text("\n".join([header, *(form.format(f"s{at}", label) for at, label in enumerate(LABELS))]))
    log = cytearc("windows", small, "--size", 100, "--pops", pops, *options).stderr
    assert f"populations from column {column} of {pops}: A (7), B (7), C (6)\n" in log


def test_a_region_without_variants_is_named_beside_others(small):
    done = cytearc("windows", small, "--size", 100, "-r", "c0:1-100", "-r", "c0:200-300,c2")
    assert "no variant lies in c0:200-300, c2," in done.stderr
    alone = cytearc("windows", small, "--size", 100, "-r", "c0:1-100")
    assert (alone.stdout, alone.stderr) == (done.stdout, "")


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        ("s0\tA\ns1\tB\n", ["--pops", "FILE", "--populations", "A,Z"], "'Z': choose from A, B"),
        ("x\tA\ny\tB\n", ["--pops", "FILE"], "name samples as the store does (s0, s1, s2)"),
        ("s0\tA\ns1\tB\ns0\tB\n", ["--pops", "FILE"], "line 3: 's0' is in 'B' here, and in 'A' on line 1"),
        ("id\tsex\tsite\ns0\tmale\tA\n", ["--pops", "FILE"], "2 ('male'), 3 ('A'): choose one with --pop-column"),
        ("id\tsubpop\tsuperpop\ns0\tA\tX\n", ["--pops", "FILE"], "2 ('A'), 3 ('X'): choose one with --pop-column"),
        ("s0 West Africa\ns1 West Asia\n", ["--pops", "FILE"], "2 ('West'), 3 ('Africa'): choose one"),
        ("s0 Mali\ns1 West Asia\n", ["--pops", "FILE"], "put quotes around any name that holds a ' '"),
        ("id pop\ns0 West Africa\n", ["--pops", "FILE"], "line 2 has 3 fields and the header 2"),
        ("id,pop\ns0,Mali\ns1,Kenya, coast\n", ["--pops", "FILE"], "line 3 has 3 fields and the header 2"),
        ("id,site\ns1,Kenya, coast\n", ["--pops", "FILE", "--pop-column", "site"], "3 fields and the header 2"),
        ("sex\tpop\ns0\tmale\tA\n", ["--pops", "FILE"], "3 fields and the header 2"),
        ("s0\tA\tmale\n", ["--pops", "FILE", "--pop-column", "9"], "no column '9': give a number from 1 to 3"),
        ("", ["--stats", "fst"], "assign two or more with --pops"),
        ("", ["--region", "chr1"], "choose from c0, c1, c2, c3"),
        ("", ["--region", "c0:200-300"], "the store covers c1:"),
        ("", ["--region", "c0:1-50,c0:50-60"], "overlap"),
        ("", ["--step", "0"], "from 1 to"),
        ("chr1\t0\t9\n", ["--mask", "FILE"], "no interval on c1, c0, c3, only on chr1"),
        ("c0\t0\t9\nc0\t12\n", ["--mask", "FILE"], "line 2"),
        ("c0\t9\t2\n", ["--mask", "FILE"], "line 1: the start 9 lies after the end 2"),
    ],
)
def test_bad_requests_name_the_remedy(small, tmp_path, file, options, expected):
    (tmp_path / "file").write_text(file)
    options = [tmp_path / "file" if option == "FILE" else option for option in options]
    assert expected in refusal(cytearc, "windows", small, "--size", 100, *options)


def test_unsuitable_stores_are_refused_before_any_call_is_read(tmp_path):
    def refused(ploidy=2, positions=(1, 2, 3), contigs=None, **metadata):
        vcz = write_vcz(tmp_path / "calls.vcz", np.ones((3, 4, ploidy), "i1"), positions, contigs)
        (vcz / "call_genotype/0.0.0").write_bytes(b"reading this would fail otherwise")
        path = vcz / "call_genotype/.zarray"
        path.write_text(json.dumps(json.loads(path.read_text()) | metadata))
        return refusal(cytearc, "windows", vcz, "--size", 10)

    assert "its ploidy is 1" in refused(ploidy=1)
    assert "its ploidy is 3" in refused(ploidy=3)
    assert "unsupported codec lzma" in refused(compressor={"id": "lzma"})
    assert 'bz2 with configuration {"level":1}' in refused(compressor={"id": "bz2", "level": 1})
    assert 'unsupported data type [["a","<i4"]]' in refused(dtype=[["a", "<i4"]])
    assert "variant 2 (c0:2) is out of order" in refused(positions=(1, 5, 2))
    assert "variant 2 (c0:3) is out of order" in refused(contigs=[0, 1, 0])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_wrong_length_of_a_string_is_damage(small, zarr_format):
    shutil.rmtree(small / "contig_id")
    names = np.array(["c0", "c1", "c2", "c3"], dtype="T")
    zarr.create_array(small / "contig_id", data=names, compressors=None, zarr_format=zarr_format)
    chunk = small / "contig_id" / ("0" if zarr_format == 2 else "c/0")
    original = chunk.read_bytes()
    cytearc("verify", small)
    for at, bit in [(0, 1), (4, 1), (4, 2), (4, 64), (7, 128), (22, 1), (22, 2), (24, 1)]:
        chunk.write_bytes(original[:at] + bytes([original[at] ^ bit]) + original[at + 1 :])
        for arguments in [["info"], ["verify"], ["windows", "--size", 100]]:
            assert f"{chunk} is damaged" in refusal(cytearc, *arguments, small)


def test_absent_chunks_are_counted_by_array(tmp_path):
    vcz = write_vcz(tmp_path / "calls.vcz", np.ones((100, 14, 2), "i1"), range(1, 101), [1] * 100)
    whole = cytearc("verify", vcz)
    assert "unchecked" not in whole.stdout and "absent chunks" not in whole.stderr and " 10 chunks" in whole.stdout
    (vcz / "call_genotype/0.0.0").unlink()
    done = cytearc("verify", vcz)
    assert " 9 chunks" in done.stdout and "absent and so unchecked: 1" in done.stdout
    for log in [done.stderr, convert("repack", vcz, tmp_path / "new.vcz").stderr]:
        assert "read as the fill value" in log and ": 1 of 4 in call_genotype\n" in log


def test_a_region_reads_only_its_chunks_and_populations(small, tmp_path):
    options = [
        "windows",
        small,
        "--size",
        100,
        "-r",
        "c1:1-20",
        "--pops",
        write_populations(tmp_path / "pops", ["A"] * 7),
    ]
    expected = cytearc(*options).stdout
    for chunk in (small / "call_genotype").glob("[0-9]*"):
        if chunk.name != "0.0.0":
            chunk.write_bytes(b"not needed")
    assert cytearc(*options).stdout == expected
