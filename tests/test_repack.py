"""A repacked VCZ holds what the original does, for zarr-python and for vcztools."""

import subprocess
import sys

import bio2zarr.vcf
import numpy as np
import pytest
import zarr
from support import arrays, convert, cytearc


def vcztools(*arguments):
    command = [sys.executable, "-m", "vcztools", *map(str, arguments)]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [line for line in text.splitlines() if not line.startswith("##vcztools")]


@pytest.fixture(scope="module")
def original(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("bio2zarr") / "chr22.vcz"
    bio2zarr.vcf.convert([data / "variants/1kg_2020_chr22.vcf.gz"], path, variants_chunk_size=30, samples_chunk_size=40)
    return path


@pytest.mark.parametrize(
    "options", [["--profile", "cloud"], ["--variant-chunk", 7, "--sample-chunk", 99], ["--sample-chunk", 9]]
)
def test_every_field_survives(original, tmp_path, options):
    repacked = tmp_path / "repacked.vcz"
    convert("repack", original, repacked, *options)
    assert cytearc("verify", repacked).stderr == ""
    before, after = (arrays(zarr.open_group(path, mode="r"), skip=["region_index"]) for path in [original, repacked])
    assert before.keys() == after.keys()
    for name, array in before.items():
        assert after[name].metadata.dimension_names == tuple(array.attrs["_ARRAY_DIMENSIONS"])
        if array.dtype.kind == "f":
            # Missing floats are NaNs with a payload.
            assert after[name][:].tobytes() == array[:].tobytes(), name
        np.testing.assert_array_equal(after[name][:], array[:], err_msg=name, strict=True)

    region = f"chr22:{before['variant_position'][20]}-{before['variant_position'][64]}"
    for query in [["view"], ["view", "-H", "-r", region, "-s", before["sample_id"][:][50]]]:
        assert vcztools(*query, repacked) == vcztools(*query, original) != []


def test_vcztools_reads_the_genotypes_that_we_write(tmp_path):
    cytearc("demo", "-o", tmp_path, "--cells", 100, "--variants", 1200)
    calls = zarr.open_array(tmp_path / "cohort.vcz/call_genotype")[990:1010, 4999]
    lines = vcztools("query", "-f", "%REF [%GT]", "-r", "chr1:49501-50500", "-s", "sample4999", tmp_path / "cohort.vcz")
    assert lines == [f"A {first}|{second}" for first, second in calls]
