"""VCF and BCF to VCZ, beside bio2zarr, bcftools, vcztools and xarray."""

import gzip
import re

import bio2zarr.vcf
import numpy as np
import pytest
import xarray
import zarr
from support import contents, convert, cytearc, peak_mebibytes, refusal
from vcf_checks import MISSING_FLOAT, PADDING_FLOAT, assert_same_arrays, assert_same_records, loaded, tool, viewed

# Variants, samples and non-reference alleles.
FACTS = {
    "1kg_phase3_2504.vcf.gz": (15, 2504, 35_726),
    "1kg_pilot_629.vcf.gz": (381, 629, 19_100),
    "1kg_multiallelic.vcf": (735, 100, 20_790),
    "1kg_2020_chr22.vcf.gz": (100, 100, 144),
    "1kg_2020_chrM.bcf": (23, 3, 0),
    "na12878_gvcf.bcf": (19_910, 1, 1_398),
    "anopheles_two_contigs.vcf.gz": (1_788, 36, 14_312),
    "all_sites_half_missing.vcf.gz": (10_000, 50, 20_805),
    "haploid_x.vcf": (777, 3, 1_439),
    "mixed_ploidy.vcf.gz": (6, 3, 12),
    "sample.vcf.gz": (9, 3, 16),
    "sample.bcf": (9, 3, 16),
    "sample_unsorted.vcf": (9, 3, 16),
}
REFUSED_BY_BIO2ZARR = ["sample_unsorted.vcf", "haploid_x.vcf"]
HEADER = """##fileformat=VCFv4.3
##contig=<ID=a,length=10000000>
##contig=<ID=b,length=10000000>
##FILTER=<ID=low,Description="Low, very">
##INFO=<ID=AF,Number=A,Type=Float,Description="Frequency">
##INFO=<ID=DB,Number=0,Type=Flag,Description="Known">
##INFO=<ID=TAG,Number=.,Type=String,Description="Words">
##INFO=<ID=END,Number=1,Type=Integer,Description="End">
##FORMAT=<ID=GT,Number=1,Type=String,Description="Call">
##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Depths">
##FORMAT=<ID=DS,Number=1,Type=Float,Description="Dosage">
##FORMAT=<ID=FT,Number=1,Type=String,Description="Filter">
"""


def vcf_text(lines, samples, header=HEADER):
    names = "".join(f"\ts{sample}" for sample in range(samples))
    return f"{header}#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT{names}\n" + "".join(f"{x}\n" for x in lines)


def random_lines(variants=300, samples=21, seed=0):
    """Records on two contigs, of which a third have only GT, with every kind of call and of gap."""
    random, lines = np.random.default_rng(seed), []
    pick = lambda *choices: choices[random.integers(len(choices))]  # noqa: E731
    for at in range(variants):
        alts = pick(1, 1, 1, 2, 11)
        allele = lambda: pick("0", "0", ".", str(random.integers(alts + 1)))  # noqa: B023, E731
        calls = [allele() + pick("|", "/") + allele() if at % 7 else allele() for _ in range(samples)]
        if at % 3:
            depths = lambda: ",".join(map(str, random.integers(10 ** pick(1, 3, 6), size=alts + 1)))  # noqa: B023, E731
            calls = [f"{call}:{pick('.', depths())}{pick('', ':.', ':0.25', ':1e-3:bad')}" for call in calls]
        info = pick(".", "DB;TAG=x,yz", "AF=" + ",".join(["0.125"] * alts), f"END={10 * at + 40}")
        site = [
            "ab"[2 * at // variants],
            10 * at + 1,
            pick(".", f"rs{at}"),
            "A",
            ",".join("C" * n for n in range(1, alts + 1)),
        ]
        rest = [pick(".", "29.5"), pick(".", "PASS", "low"), info, "GT:AD:DS:FT" if at % 3 else "GT", *calls]
        lines.append("\t".join(map(str, site + rest)))
    return lines


def imported(folder, name, text, *options):
    (folder / f"{name}.vcf").write_text(text)
    convert("vcf", folder / f"{name}.vcf", folder / f"{name}.vcz", *options)
    return folder / f"{name}.vcz"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with made.vcf, the same as indexed BGZF and BCF, and its store."""
    folder = tmp_path_factory.mktemp("made")
    imported(folder, "made", vcf_text(random_lines(), 21))
    for kind, name in [("z", "made.vcf.gz"), ("b", "made.bcf")]:
        tool("bcftools", "view", "--no-version", f"-O{kind}", "-o", folder / name, folder / "made.vcf")
        tool("bcftools", "index", folder / name)
    return folder


def assert_equals_bio2zarr(store, indexed, folder):
    bio2zarr.vcf.convert([indexed], folder / "theirs.vcz", worker_processes=0)
    ours, theirs = loaded(store), loaded(folder / "theirs.vcz")
    for name, array in zarr.open_group(folder / "theirs.vcz").arrays():
        own = zarr.open_array(store / name)
        assert list(own.metadata.dimension_names) == array.attrs["_ARRAY_DIMENSIONS"]
        # Its region index wraps in a narrow type, and it pads a sample's floats with the mark for missing.
        if name == "region_index":
            ours[name] = ours[name].astype(array.dtype)
        elif name.startswith("call_") and array.dtype == "f4":
            theirs[name][(ours[name] == PADDING_FLOAT) & (theirs[name] == MISSING_FLOAT)] = PADDING_FLOAT
        assert own.dtype.kind == array.dtype.kind
    assert_same_arrays(ours, theirs)


@pytest.mark.parametrize("name", FACTS)
def test_real_files_keep_their_facts_and_records(data, tmp_path, name):
    source, store = data / "variants" / name, tmp_path / "ours.vcz"
    convert("vcf", source, store)
    calls = zarr.open_array(store / "call_genotype")[:]
    assert (*calls.shape[:2], (calls > 0).sum()) == FACTS[name]
    cytearc("verify", store)
    place = lambda record: record[:2]  # noqa: E731
    assert_same_records(sorted(viewed("vcztools", store), key=place), sorted(viewed("bcftools", source), key=place))


@pytest.mark.parametrize("name", [name for name in FACTS if name not in REFUSED_BY_BIO2ZARR])
def test_real_files_equal_bio2zarr(data, tmp_path, name):
    source, indexed = data / "variants" / name, tmp_path / f"indexed.{'bcf' if name.endswith('bcf') else 'vcf.gz'}"
    raw = source.read_bytes()
    if raw[:4] != b"\x1f\x8b\x08\x04":
        (tmp_path / "plain").write_bytes(gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw)
        tool("bgzip", tmp_path / "plain")
        raw = (tmp_path / "plain.gz").read_bytes()
    indexed.write_bytes(raw)
    tool("bcftools", "index", indexed)
    convert("vcf", source, tmp_path / "ours.vcz")
    assert_equals_bio2zarr(tmp_path / "ours.vcz", indexed, tmp_path)


def test_made_records_equal_both_peers(made, tmp_path):
    assert_equals_bio2zarr(made / "made.vcz", made / "made.vcf.gz", tmp_path)
    assert_same_records(viewed("vcztools", made / "made.vcz"), viewed("bcftools", made / "made.vcf"))


def test_every_container_gives_the_same_arrays(made, tmp_path):
    text, expected = (made / "made.vcf").read_bytes(), loaded(made / "made.vcz")
    (tmp_path / "members.gz").write_bytes(gzip.compress(text[:5000]) + gzip.compress(text[5000:]))
    (tmp_path / "windows.vcf").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n")
    tool("bcftools", "view", "-Ou", "-o", tmp_path / "raw.bcf", made / "made.vcf")
    for source in [made / "made.vcf.gz", made / "made.bcf", *list(tmp_path.iterdir())]:
        convert("vcf", source, tmp_path / "file.vcz", "--overwrite")
        assert_same_arrays(loaded(tmp_path / "file.vcz"), expected)
        with source.open("rb") as pipe:
            convert("vcf", "-", tmp_path / "pipe.vcz", "--overwrite", "--threads", 3, stdin=pipe)
        assert contents(tmp_path / "pipe.vcz") == contents(tmp_path / "file.vcz")


@pytest.mark.parametrize(
    "options", ["", "--profile cloud", "--zarr-format 2", "--variant-shard 128 --sample-shard 16", "--variant-shard 64"]
)
def test_the_peers_read_every_form(made, tmp_path, options):
    store = tmp_path / "form.vcz"
    convert("vcf", made / "made.bcf", store, "--variant-chunk", 32, "--sample-chunk", 8, *options.split())
    assert_same_arrays(*({**loaded(path), "region_index": np.zeros(1)} for path in (store, made / "made.vcz")))
    for query in [[], ["-r", "a:700-1400,b:2000-2900"], ["-r", "b:1600-2600", "-s", "s19,s2", "-I"]]:
        assert_same_records(viewed("vcztools", store, *query), viewed("bcftools", made / "made.bcf", *query))
    dataset = xarray.open_zarr(store, concat_characters=False, consolidated=False, chunks=None).load()
    assert dataset["call_genotype"].dims == ("variants", "samples", "ploidy")
    np.testing.assert_array_equal(dataset["call_genotype"].values, loaded(store)["call_genotype"], strict=True)
    assert (
        cytearc("windows", store, "--size", 500).stdout == cytearc("windows", made / "made.vcz", "--size", 500).stdout
    )


def test_shuffled_records_and_several_inputs_give_the_sorted_store(made, tmp_path):
    lines, expected = random_lines(), loaded(made / "made.vcz")
    shuffled = np.random.default_rng(1).permutation(lines)
    assert_same_arrays(loaded(imported(tmp_path, "shuffled", vcf_text(shuffled, 21))), expected)
    parts = [(lines[90:150], "b"), (lines[150:], "a"), (lines[:90], "b")]
    for number, (part, absent) in enumerate(parts):
        (tmp_path / f"{number}.vcf").write_text(vcf_text(part, 21, re.sub(f"##contig=<ID={absent}.*\n", "", HEADER)))
    convert("vcf", *(tmp_path / f"{number}.vcf" for number in range(3)), tmp_path / "parts.vcz")
    assert_same_arrays(loaded(tmp_path / "parts.vcz"), expected)
    (tmp_path / "other.vcf").write_text(vcf_text(lines, 21).replace("\ts20", "\tstranger"))
    assert "other.vcf" in refusal(convert, "vcf", tmp_path / "0.vcf", tmp_path / "other.vcf", tmp_path / "no.vcz")


def test_undeclared_names_are_taken_as_bcftools_takes_them(tmp_path):
    lines = ["z\t5\t.\tA\tC\t.\todd\tX=1,2;Y\tGT:Z\t0/1:7\t1|1:8", "y\t2\t.\tA\tC\t.\t.\tX=w\tGT\t0/0\t./."]
    store = imported(tmp_path, "bare", vcf_text(lines, 2, "##fileformat=VCFv4.2\n"))
    assert_same_records(viewed("vcztools", store), viewed("bcftools", tmp_path / "bare.vcf"))


def test_many_alleles_and_large_values_widen_their_arrays(tmp_path):
    alts = ",".join("A" + "C" * length for length in range(1, 301))
    lines = [
        "a\t1\t.\tA\tC\t.\t.\t.\tGT:AD\t0/1:1,2\t./1",
        f"a\t3000000000\t.\tA\t{alts}\t.\t.\t.\tGT:AD\t300/0/128:70000\t.",
    ]
    found = loaded(imported(tmp_path, "wide", vcf_text(lines, 2)))
    assert found["call_genotype"].tolist() == [[[0, 1, -2], [-1, 1, -2]], [[300, 0, 128], [-1, -2, -2]]]
    assert found["variant_position"].tolist() == [1, 3_000_000_000]
    assert found["call_AD"][:, 0, :2].tolist() == [[1, 2], [70_000, -2]]


@pytest.mark.parametrize("name", ["made.vcf", "made.bcf"])
def test_options_choose_regions_samples_and_fields(made, tmp_path, name):
    options = ["-r", "a:100-900", "-r", "b", "-s", "s9,s0,s20", "--fields", "INFO,AD", "--exclude-fields", "INFO/TAG"]
    convert("vcf", made / name, tmp_path / "part.vcz", *options)
    chosen = tool("bcftools", "view", "-I", "-t", "a:100-900,b", "-s", "s9,s0,s20", made / name)
    (tmp_path / "part.vcf").write_text(tool("bcftools", "annotate", "-x", "INFO/TAG,FORMAT/DS,FORMAT/FT", input=chosen))
    assert_same_records(viewed("vcztools", tmp_path / "part.vcz"), viewed("bcftools", tmp_path / "part.vcf"))
    for option, word in [("--samples", "nobody"), ("--fields", "INFO/NONE"), ("--region", "nowhere")]:
        assert word in refusal(convert, "vcf", made / name, tmp_path / "no.vcz", option, word)


def test_no_records_and_no_samples_give_valid_stores(tmp_path):
    store = imported(tmp_path, "empty", vcf_text([], 3))
    assert zarr.open_array(store / "call_genotype").shape[:2] == (0, 3)
    assert tool("vcztools", "view", store).splitlines()[-1].endswith("s0\ts1\ts2")
    cytearc("verify", store)
    sites = imported(tmp_path, "sites", vcf_text(["a\t1\t.\tA\tC\t.\t.\tDB"], 0).replace("\tFORMAT\n", "\n"))
    assert_same_records(viewed("vcztools", sites), viewed("bcftools", tmp_path / "sites.vcf"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda line: line.rsplit("\t", 1)[0], "20 samples"),
        (lambda line: line + "\t0/1", "22 samples"),
        (lambda line: "\t".join(line.split("\t")[:5]), "columns"),
        (lambda line: line.replace("\t", "\tx", 1), "POS"),
        (lambda line: line[:-1] + "x", "s20"),
    ],
)
def test_a_bad_line_is_named_and_leaves_no_store(tmp_path, spoil, cause):
    lines = random_lines()
    lines[201] = spoil(lines[201])
    (tmp_path / "bad.vcf").write_text(vcf_text(lines, 21))
    message = refusal(convert, "vcf", tmp_path / "bad.vcf", tmp_path / "bad.vcz")
    assert f"bad.vcf line {HEADER.count(chr(10)) + 203}" in message and cause in message
    assert [path.name for path in tmp_path.iterdir()] == ["bad.vcf"]


def test_truncated_and_damaged_files_are_refused(made, tmp_path):
    text, blocked, binary = ((made / name).read_bytes() for name in ["made.vcf", "made.vcf.gz", "made.bcf"])
    cut = [
        whole[: len(whole) * 2 // 3] for whole in [text, blocked, binary, gzip.compress(text), gzip.decompress(binary)]
    ]
    for damaged in [*cut, blocked[:-28], blocked[:-900] + b"\0\0" + blocked[-898:]]:
        (tmp_path / "cut").write_bytes(damaged)
        assert re.search(r"cut.*(line|record|header)", refusal(convert, "vcf", tmp_path / "cut", tmp_path / "cut.vcz"))
        assert [path.name for path in tmp_path.iterdir()] == ["cut"]


def test_unsorted_input_larger_than_the_budget_stays_within_it(tmp_path):
    random, samples = np.random.default_rng(2), 1000
    depths = random.integers(10**9, size=(50, samples))
    rows = ["\t".join(f"0/{depth % 2}:{depth},{depth // 7}" for depth in row) for row in depths]
    positions = random.permutation(12_000) + 1
    text = vcf_text((f"a\t{at}\t.\tA\tC\t.\t.\t.\tGT:AD\t{rows[at % 50]}" for at in positions), samples)
    (tmp_path / "big.vcf").write_text(text)
    options = ["--mem-budget", "48M", "--variant-chunk", 500]
    assert peak_mebibytes("cytearc-convert", "vcf", tmp_path / "big.vcf", tmp_path / "big.vcz", *options) <= 48 + 64
    found = zarr.open_array(tmp_path / "big.vcz" / "call_AD")[:, :, 0]
    np.testing.assert_array_equal(found, depths[np.arange(1, 12_001) % 50])


def test_doubtful_records_are_kept_with_warnings(made, tmp_path):
    lines = ["a\t1\t.\tA\tC\t.\t.\tTAG=x;TAG=y;NEW=1\tGT:AD\t0/2:-2,1", "a\t2\t.\tA\t.\t.\t.\t.\tGT\t0/1"]
    (tmp_path / "odd.vcf").write_text(vcf_text(lines, 1))
    log = convert("vcf", tmp_path / "odd.vcf", tmp_path / "odd.vcz").stderr
    for words in ["first value: INFO/TAG", "as text: INFO/NEW", "for missing: FORMAT/AD", "2 records have a call"]:
        assert words in log
    assert loaded(tmp_path / "odd.vcz")["call_genotype"].tolist() == [[[0, 2]], [[0, 1]]]
    assert "warning" not in convert("vcf", made / "made.vcf", tmp_path / "clean.vcz").stderr


def test_many_contigs_count_against_the_budget(tmp_path):
    contigs = "".join(f"##contig=<ID=scaffold{at},length=1000>\n" for at in range(400_000))
    (tmp_path / "many.vcf").write_text(vcf_text(["a\t1\t.\tA\tC\t.\t.\t.\tGT\t0/1"], 1, HEADER + contigs))
    arguments = ["vcf", tmp_path / "many.vcf", tmp_path / "many.vcz", "--mem-budget"]
    assert "header" in refusal(convert, *arguments, "140M")
    assert peak_mebibytes("cytearc-convert", *arguments, "480M") <= 480
