"""Bad input, damage, existing outputs and killed writers."""

import json
import resource
import shutil
import signal
import subprocess
import time

import anndata
import cytearc as peer
import h5py
import numpy as np
import pytest
import zarr
from support import command, contents, convert, cytearc, random_counts, refusal


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "counts.h5ad"
    random_counts().write_h5ad(path, compression="gzip")
    return path


@pytest.fixture
def store(source, tmp_path):
    convert("counts", source, tmp_path / "store.zarr", "--unit-bytes", "8k", "--chunk-bytes", "2k")
    return tmp_path / "store.zarr"


@pytest.mark.parametrize("kept", [0, 0.001, 0.3, 0.7, 0.999])
def test_a_truncated_input(source, tmp_path, kept):
    whole = source.read_bytes()
    (tmp_path / "cut.h5ad").write_bytes(whole[: int(len(whole) * kept)])
    message = refusal(convert, "counts", tmp_path / "cut.h5ad", tmp_path / "out")
    assert "cut.h5ad" in message and ("cut short" in message if kept else "not an h5ad" in message)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("dataset", "at", "value", "expected"),
    [
        ("X/indptr", 5, 0, "(X/indptr) is damaged: its element 5 is 0"),
        ("X/indptr", 0, 3, "(X/indptr) is damaged: it starts at 3"),
        ("X/indices", -1, 90, "cell 119 (counted from 0) has an entry outside the 90 features"),
        ("X/indices", 0, -1, "cell 0 (counted from 0) has an entry outside"),
        ("X/data", -1, np.inf, "cell 119 (counted from 0) has inf"),
    ],
)
def test_a_broken_matrix(source, tmp_path, dataset, at, value, expected):
    with h5py.File(shutil.copy(source, tmp_path / "bad.h5ad"), "r+") as file:
        file[dataset][at] = value
    assert expected in refusal(convert, "counts", tmp_path / "bad.h5ad", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_flipped_bit_or_a_lost_file_anywhere_is_found(store):
    random = np.random.default_rng(0)
    for name, original in contents(store).items():
        damaged = bytearray(original)
        damaged[random.integers(len(damaged))] ^= 1 << random.integers(8)
        (store / name).write_bytes(damaged)
        assert name in refusal(cytearc, "verify", store)
        if name.startswith("RNA/counts/"):
            assert name in refusal(cytearc, "qc", store, "--genes", "-")
        (store / name).unlink()
        refusal(cytearc, "verify", store)
        (store / name).write_bytes(original)
    cytearc("verify", store)


def test_a_newer_format_is_refused_by_name(store):
    metadata = json.loads((store / "zarr.json").read_text())
    metadata["attributes"]["cytearc-engine"]["format"] = 2
    (store / "zarr.json").write_text(json.dumps(metadata))
    assert "is in store format 2, and this version reads up to 1" in refusal(cytearc, "info", store)


def test_existing_outputs_are_kept_unless_asked(source, store, tmp_path):
    before = contents(store)
    assert "already exists" in refusal(convert, "counts", source, store)
    assert "already exists" in refusal(convert, "repack", store, store)
    assert "inside the input" in refusal(convert, "repack", store, store / "RNA", "--overwrite")
    assert "never replaced" in refusal(convert, "counts", source, tmp_path, "--overwrite")
    assert contents(store) == before

    (tmp_path / "cells.tsv").write_text("mine")
    assert "--overwrite" in refusal(cytearc, "qc", store, "-o", tmp_path / "cells.tsv")
    assert (tmp_path / "cells.tsv").read_text() == "mine"
    cytearc("qc", store, "-o", tmp_path / "cells.tsv", "--overwrite")
    assert (tmp_path / "cells.tsv").read_text().startswith("id\t")


def test_two_tables_cannot_share_a_file_under_any_spelling(store, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    for other in ["./x.tsv", tmp_path / "x.tsv", "link/x.tsv", "new/../x.tsv"]:
        arguments = ["qc", store, "-o", "x.tsv", "--genes", other, "--overwrite"]
        assert "cannot hold both tables" in refusal(cytearc, *arguments, cwd=tmp_path)
    assert not (tmp_path / "x.tsv").exists()


def mode(path):
    return path.stat().st_mode & 0o777


def test_what_is_private_stays_private(source, store, tmp_path):
    for name, private in [("cells.tsv", 0o600), ("cells.parquet", 0o640)]:
        (tmp_path / name).touch()
        (tmp_path / name).chmod(private)
        cytearc("qc", store, "-o", tmp_path / name, "--overwrite", umask=0o022)
        assert mode(tmp_path / name) == private

    for private in [0o700, 0o750]:
        store.chmod(private)
        convert("counts", source, store, "--overwrite", umask=0o022)
        convert("repack", store, store, "--overwrite", umask=0o022)
        convert("repack", store, tmp_path / f"{private}.zarr", umask=0o022)
        assert mode(store) == mode(tmp_path / f"{private}.zarr") == private

    store.chmod(0o755)
    (store / "zarr.json").chmod(0o600)
    convert("repack", store, tmp_path / f"{0o750}.zarr", "--overwrite", umask=0o022)
    assert mode(tmp_path / f"{0o750}.zarr") == 0o700


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "counts.h5ad"
    anndata.concat([random_counts(cells=1000, genes=3000)] * 20, index_unique="-").write_h5ad(path)
    return path


def stopped_midway(large, output, *options):
    """An import that is paused once its first shard is on disk."""
    before = set(output.parent.rglob("c/0/0"))
    arguments = command(
        "cytearc-convert", "counts", large, output, "--profile", "cloud", "--unit-bytes", "4M", "--threads", 1, *options
    )
    process = subprocess.Popen(arguments)
    while not set(output.parent.rglob("c/0/0")) - before:
        assert process.poll() is None
        time.sleep(0.002)
    process.send_signal(signal.SIGSTOP)
    return process


def test_a_killed_import_leaves_no_store_and_can_be_run_again(source, large, tmp_path):
    output = tmp_path / "out.zarr"
    process = stopped_midway(large, output)
    try:
        assert "being written by another process" in refusal(convert, "counts", source, output, "--overwrite")
    finally:
        process.kill()
        process.wait()
    assert "unfinished" in refusal(cytearc, "info", output)
    with pytest.raises(FileNotFoundError):
        zarr.open_group(output, mode="r")
    with pytest.raises((FileNotFoundError, ValueError)):
        peer.DataStore(str(output))

    convert("counts", source, output)
    convert("counts", source, tmp_path / "fresh.zarr")
    assert contents(output) == contents(tmp_path / "fresh.zarr")


def test_a_killed_replacement_harms_nothing(source, large, store, tmp_path):
    before = contents(store)
    process = stopped_midway(large, store, "--overwrite")
    process.kill()
    process.wait()
    assert contents(store) == before
    convert("counts", source, store, "--overwrite")
    assert [path.name for path in tmp_path.iterdir()] == ["store.zarr"]


def test_the_draft_of_a_private_store_is_private(large, store, tmp_path):
    store.chmod(0o700)
    process = stopped_midway(large, store, "--overwrite")
    process.kill()
    process.wait()
    assert mode(tmp_path / ".store.zarr.cytearc-staging/store") == 0o700


@pytest.mark.parametrize("mode", ["uring", "plain"])
def test_a_failed_write_harms_nothing(large, store, tmp_path, mode):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    before = contents(tmp_path)
    for output in [store, tmp_path / "new.zarr"]:
        assert "cannot write" in refusal(
            convert, "counts", large, output, "--overwrite", "--io", mode, preexec_fn=limit_files
        )
    assert contents(tmp_path) == before
