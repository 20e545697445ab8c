"""scikit-allel stores to VCZ."""

import allel
import numpy as np
import pytest
import zarr
from support import convert, refusal
from test_vcf import random_lines, vcf_text
from vcf_checks import loaded, viewed


def write_tree(group, fields, rows=slice(None)):
    for name, values in fields.items():
        if name != "samples":
            values = values[rows].astype("T") if values.dtype == object else values[rows]
            group.create_array(name, data=values, chunks=(37, 4, 99)[: values.ndim])


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    path = tmp_path_factory.mktemp("allel") / "made.vcf"
    path.write_text(vcf_text(random_lines(), 21))
    return allel.read_vcf(str(path), fields="*", alt_number=11, numbers={"AD": 12}, types={"calldata/AD": "i4"})


def assert_keeps(store, fields, rows):
    found = loaded(store)
    assert found["sample_id"].tolist() == fields["samples"].tolist()
    assert found["contig_id"][found["variant_contig"]].tolist() == fields["variants/CHROM"][rows].tolist()
    alleles = np.column_stack([fields["variants/REF"], fields["variants/ALT"]])[rows]
    assert found["variant_allele"].tolist() == alleles[:, : found["variant_allele"].shape[1]].tolist()
    pairs = {"call_genotype": "calldata/GT", "variant_position": "variants/POS"}
    for ours, theirs in (pairs | {"variant_DB": "variants/DB"}).items():
        np.testing.assert_array_equal(found[ours], fields[theirs][rows], err_msg=ours)
    # scikit-allel pads with its mark for missing.
    np.testing.assert_array_equal(np.maximum(found["call_AD"], -1), fields["calldata/AD"][rows])
    low = found["variant_filter"][:, found["filter_id"].tolist().index("low")]
    np.testing.assert_array_equal(low, fields["variants/FILTER_low"][rows])
    assert [record[1] for record in viewed("vcztools", store)] == fields["variants/POS"][rows].tolist()


@pytest.mark.parametrize("grouped", [False, True])
def test_flat_and_grouped_stores_keep_their_fields(fields, tmp_path, grouped):
    source, contigs, positions = tmp_path / "in.zarr", fields["variants/CHROM"], fields["variants/POS"]
    root = zarr.open_group(source, mode="w", zarr_format=2)
    root.create_array("samples", data=fields["samples"].astype("S"))
    for contig in "ab" if grouped else "":
        own = {name: values for name, values in fields.items() if "CHROM" not in name}
        write_tree(root.create_group(contig), own, contigs == contig)
    write_tree(root, {} if grouped else fields)
    convert("allel", source, tmp_path / "all.vcz", "--variant-chunk", 50, "--sample-chunk", 8)
    assert_keeps(tmp_path / "all.vcz", fields, slice(None))
    assert zarr.open_array(tmp_path / "all.vcz" / "call_genotype").chunks == (50, 8, 2)
    convert("allel", source, tmp_path / "part.vcz", "--contig", "b", "--region", "1601-2_001")
    assert_keeps(tmp_path / "part.vcz", fields, (contigs == "b") & (positions >= 1601) & (positions <= 2001))
    assert "nowhere" in refusal(convert, "allel", source, tmp_path / "no.vcz", "--contig", "nowhere")


def test_the_real_zipped_store_has_the_calls_of_its_vcf(data, tmp_path):
    convert("allel", data / "variants" / "sample_allel.zarr.zip", tmp_path / "allel.vcz")
    convert("vcf", data / "variants" / "sample.vcf.gz", tmp_path / "vcf.vcz")
    found, expected = loaded(tmp_path / "allel.vcz"), loaded(tmp_path / "vcf.vcz")
    assert (*found["call_genotype"].shape[:2], (found["call_genotype"] > 0).sum()) == (9, 3, 16)
    # scikit-allel has one mark for both a missing allele and a shorter call.
    np.testing.assert_array_equal(found["call_genotype"], np.maximum(expected["call_genotype"], -1))
    for name in ["variant_position", "variant_allele", "variant_id", "sample_id", "contig_id"]:
        np.testing.assert_array_equal(found[name], expected[name])


def test_failed_variants_and_absent_chunks_are_not_passed_over(fields, tmp_path):
    root = zarr.open_group(tmp_path / "in.zarr", mode="w", zarr_format=2)
    root.create_array("samples", data=fields["samples"].astype("T"))
    write_tree(root, {name: values for name, values in fields.items() if "FILTER_low" not in name})
    (tmp_path / "in.zarr/calldata/GT/0.0.0").unlink()
    assert "1 of 54 in calldata/GT" in convert("allel", tmp_path / "in.zarr", tmp_path / "out.vcz").stderr
    found = loaded(tmp_path / "out.vcz")
    assert found["filter_id"].tolist() == ["PASS", "not_PASS"]
    np.testing.assert_array_equal(found["variant_filter"][:, 1], ~fields["variants/FILTER_PASS"])
