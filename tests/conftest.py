import contextlib
import json
import os
import signal
import tarfile
from pathlib import Path

import pytest
from cohorts import cohort, gappy, humans, mosquitoes, simulated  # noqa: F401
from runs import Both, PeerRun, pipeline, planted_counts
from servers import S3
from support import convert


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background jobs ignore Ctrl-C, and so would the tests' children."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The folder of public test files."""
    folder = os.environ.get("CYTEARC_TEST_DATA")
    if not folder:
        pytest.skip("CYTEARC_TEST_DATA does not name the folder of public test files")
    return Path(folder)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with contextlib.closing(S3(tmp_path_factory.mktemp("s3"))) as server:
        yield server


@pytest.fixture(scope="session")
def unpack(data, tmp_path_factory):
    def unpacked(name):
        folder = tmp_path_factory.mktemp("unpacked")
        with tarfile.open(data / name) as archive:
            archive.extractall(folder, filter="data")
        return next(folder.iterdir())

    return unpacked


@pytest.fixture(scope="session")
def pbmc(data, tmp_path_factory):
    """Real cells in our store, where CyteArc runs after us."""
    store = tmp_path_factory.mktemp("pbmc") / "pbmc.zarr"
    convert("counts", data / "counts/pbmc_1k_citeseq.h5", store)
    ours = pipeline(store, "ours", "--set", "membership_strength=true")
    return Both(store, ours, PeerRun(store, "theirs", params={"membership_strength": True}))


@pytest.fixture(scope="session")
def simulation(tmp_path_factory):
    """Planted types and doublets in CyteArc's store, where we run after it."""
    import cytearc as peer

    folder = tmp_path_factory.mktemp("simulation")
    source, store = folder / "cells.h5ad", folder / "cells.zarr"
    planted_counts().write_h5ad(source)
    peer.H5adToZarr(peer.H5adReader(str(source), feature_name_key="_index"), str(store), assay_name="RNA").dump()
    genes = [f"G{gene}" for gene in range(100, 197)]
    params = {"cell_cycle": {"s_genes": genes[:43], "g2m_genes": genes[43:]}, "membership_strength": True}
    (folder / "params.json").write_text(json.dumps(params))
    theirs = PeerRun(store, "theirs", params=params)
    return Both(store, pipeline(store, "ours", "--params", folder / "params.json"), theirs)
