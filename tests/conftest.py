import os
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of public test files."""
    folder = os.environ.get("CYTEARC_TEST_DATA")
    if not folder:
        pytest.skip("CYTEARC_TEST_DATA does not name the folder of public test files")
    return Path(folder)


@pytest.fixture(scope="session")
def unpack(data, tmp_path_factory):
    def unpacked(name):
        folder = tmp_path_factory.mktemp("unpacked")
        with tarfile.open(data / name) as archive:
            archive.extractall(folder, filter="data")
        return next(folder.iterdir())

    return unpacked
