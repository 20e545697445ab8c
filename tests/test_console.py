"""Output formats, logs, progress bars and settings."""

import os
import pty
import re
import subprocess
import termios

import numpy as np
import pandas as pd
import pytest
from support import command, convert, cytearc, random_counts, refusal, table

IDS = ['=HYPERLINK("x")', "a,b", "é\tz", "-5"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("console"), random_counts(cells=20_000)
    source.obs_names = IDS + list(source.obs_names[4:])
    source.write_h5ad(folder / "in.h5ad")
    convert("counts", folder / "in.h5ad", folder / "store.zarr")
    return folder / "store.zarr"


def test_every_format_holds_the_same_table_and_text_stays_text(store, tmp_path):
    expected = table("qc", store)
    assert list(expected["id"][:4]) == ["'" + IDS[0], *IDS[1:]]
    for name in ["cells.CSV", "cells.parquet", "cells.npy"]:
        cytearc("qc", store, "-o", tmp_path / name)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "cells.CSV", float_precision="round_trip"), expected)
    expected.loc[0, "id"] = IDS[0]
    for found in [pd.read_parquet(tmp_path / "cells.parquet"), pd.DataFrame(np.load(tmp_path / "cells.npy"))]:
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_exact=True)
    assert ".tsv, .csv, .parquet or .npy" in refusal(cytearc, "qc", store, "-o", tmp_path / "cells.xlsx")


def test_a_closed_pipe_is_a_quiet_success(store):
    with subprocess.Popen(command("cytearc", "qc", store), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_log_level_file_and_timestamps(store, tmp_path):
    arguments = ["repack", store, tmp_path / "out", "--overwrite"]
    assert convert(*arguments, "--log-level", "WARNING").stderr == ""
    log = convert(*arguments, "--timestamps", "--log-file", tmp_path / "log").stderr
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z info: wrote .*\n", log)
    refusal(convert, *arguments[:-1], "--log-file", tmp_path / "log")
    assert (tmp_path / "log").read_text().startswith(log + "error: ")


@pytest.mark.parametrize("options", [[], ["--no-progress"]])
def test_progress_bars_appear_only_on_a_terminal_and_when_wanted(store, options):
    assert cytearc("verify", store).stderr == ""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    arguments = command("cytearc", "qc", store, *options)
    subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=theirs, env={"TERM": "xterm"}, check=True)
    os.write(theirs, b"end")
    assert (b"summing counts" in os.read(ours, 1 << 16)) == (not options)


def test_limits_come_from_options_and_then_the_environment(store):
    def limits(*options, **env):
        log = cytearc("info", store, "--log-level", "debug", *options, env=env).stderr
        return tuple(map(int, re.search(r"memory: (\d+).*threads: (\d+)", log).groups()))

    default, _ = limits()
    assert limits(CYTEARC_MEM_BUDGET="2GiB", CYTEARC_WORKERS="3") == (2 << 30, 3)
    assert limits("--mem-budget", "512m", "--threads", 5, CYTEARC_MEM_BUDGET="2G", CYTEARC_WORKERS="3") == (
        512 << 20,
        5,
    )
    assert limits("--mem-budget", "0.75")[0] == pytest.approx(default, abs=4)
    assert "CYTEARC_WORKERS: 'many'" in refusal(cytearc, "info", store, env={"CYTEARC_WORKERS": "many"})
    assert "raise --mem-budget" in refusal(cytearc, "qc", store, "--mem-budget", "2M")
