"""Our count stores in the real CyteArc, and its stores here."""

import shutil

import anndata
import cytearc as peer
import numpy as np
import pytest
import zarr
from cytearc.storage.count_matrix import CountMatrixPolicy
from cytearc.tools.repack_zarr import repack_store
from support import arrays, contents, convert, cytearc, own_attributes, refusal, table

PROFILES = ["fast_local", "cloud"]


def assert_same_store(ours, theirs, cosmetic=("display",)):
    """Every array and attribute of CyteArc's store is in ours, apart from results and colours."""
    ours, theirs = (zarr.open_group(path, mode="r") for path in [ours, theirs])
    assert own_attributes(ours) == own_attributes(theirs)
    for name, expected in theirs.members(max_depth=None):
        if "artifacts" not in name:
            attributes = [
                {key: value for key, value in own_attributes(node).items() if key not in cosmetic}
                for node in [ours[name], expected]
            ]
            assert attributes[0] == attributes[1], name
            if isinstance(expected, zarr.Array):
                np.testing.assert_array_equal(ours[name][:], expected[:], err_msg=name, strict=True)


@pytest.mark.parametrize("profile", PROFILES)
def test_cytearc_runs_its_pipeline_on_our_import_of_real_counts(data, tmp_path, profile):
    source, ours, theirs = data / "counts/pbmc_1k_citeseq.h5", tmp_path / "ours.zarr", tmp_path / "theirs.zarr"
    convert("counts", source, ours, "--profile", profile)
    policy = CountMatrixPolicy(unitBytes=128_000_000, chunkBytes=4_000_000)
    peer.CrToZarr(peer.CrH5Reader(str(source)), str(theirs), profile=profile, policy=policy).dump()
    peer.DataStore(str(theirs), default_assay="RNA")
    assert_same_store(ours, theirs)

    written = contents(ours)
    assert peer.DataStore(str(ours), zarr_mode="r").RNA.rawData.compute().sum() == 6_954_542
    assert peer.DataStore(str(ours)).pipeline.run(label="check", umap=profile == "fast_local").status == "completed"
    assert written.items() <= contents(ours).items()
    cytearc("verify", ours)

    # The results come along in a repack, and still belong to its counts.
    convert("repack", ours, ours, "--overwrite", "--unit-bytes", "8M")
    assert peer.DataStore(str(ours)).pipeline.open(label="check").status == "completed"


@pytest.mark.parametrize("profile", PROFILES)
def test_our_import_equals_cytearcs_and_we_read_its_store_exactly(data, unpack, tmp_path, profile):
    source, theirs = data / "cytearc/source.h5ad", unpack(f"cytearc/{profile}.zarr.tar.gz")
    convert("counts", source, tmp_path / "ours", "--profile", profile, "--unit-bytes", "64k", "--chunk-bytes", "8k")
    assert_same_store(tmp_path / "ours", theirs)

    assert "both orientations of RNA agree" in cytearc("verify", theirs).stdout
    cells, stored = table("qc", theirs), zarr.open_group(theirs, mode="r")
    for name in ["nCounts", "nFeatures", "percentMito", "percentRibo"]:
        np.testing.assert_array_equal(cells[name], stored[f"cellData/RNA_{name}"][:])

    other = PROFILES[profile == "fast_local"]
    convert("repack", theirs, tmp_path / "repacked", "--profile", other)
    assert_same_store(tmp_path / "repacked", theirs, cosmetic=["cytearc:countMatrixLayout"])
    assert contents(theirs / "artifacts") == contents(tmp_path / "repacked/artifacts")
    dense = peer.DataStore(str(tmp_path / "repacked"), zarr_mode="r").RNA.rawData.compute()
    np.testing.assert_array_equal(dense, anndata.read_h5ad(source).X.toarray())


def test_cytearc_may_edit_and_repack_our_store(data, tmp_path):
    convert("counts", data / "cytearc/source.h5ad", tmp_path / "ours")
    cells = peer.DataStore(str(tmp_path / "ours")).cells
    # A column of nothing but false has no stored chunk, which must not look like a lost one.
    cells.update_key(np.zeros(cells.N, bool), "I")
    cytearc("verify", tmp_path / "ours")
    convert("repack", tmp_path / "ours", tmp_path / "repacked")
    assert not zarr.open_array(tmp_path / "repacked/cellData/I")[:].any()

    repack_store(str(tmp_path / "ours"), str(tmp_path / "theirs"))
    cytearc("verify", tmp_path / "theirs")
    assert arrays(zarr.open_group(tmp_path / "theirs")).keys() >= {"RNA/counts", "cellData/age"}


def test_unfinished_and_incomplete_stores_of_cytearc_are_refused(unpack, tmp_path):
    store = shutil.copytree(unpack("cytearc/fast_local.zarr.tar.gz"), tmp_path / "store")
    (store / "RNA/counts/c/2/0").unlink()
    assert "RNA/counts/c/2/0" in refusal(cytearc, "qc", store, "-o", tmp_path / "cells.tsv")
    assert not (tmp_path / "cells.tsv").exists()
    zarr.open_array(store / "RNA/counts").attrs["complete"] = False
    assert "did not finish" in refusal(cytearc, "qc", store)
