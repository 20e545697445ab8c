"""What every long Python call does: it lets other threads run, shows progress, logs, and stops on Ctrl-C."""

import os
import re
import signal
import subprocess
import sys
import threading

import cytearc_engine as engine
import pytest
from runs import imported, planted_counts
from support import cytearc

#: A layout that would take many minutes.
ENDLESS = {"hvg_count": 100, "doublets": False, "cell_cycle": False, "umap": {"n_epochs": 100_000, "negatives": 100}}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return imported(planted_counts(2000, 300, depth=300), tmp_path_factory.mktemp("calls") / "data.zarr")


@pytest.fixture(autouse=True)
def usual_output():
    yield
    engine.configure_output(progress=True, timestamps=False)
    engine.set_verbosity()


@pytest.mark.parametrize("progress", [True, False])
def test_ctrl_c_from_another_thread_stops_a_run_and_leaves_no_trace(path, tmp_path, monkeypatch, capfd, progress):
    store, reached = engine.DataStore(path, results=tmp_path / "results", nthreads=3), threading.Event()

    def watch(record):
        if record.getMessage().startswith("embedding_initialization"):
            reached.set()
        return True

    def interrupt():
        # It gets this far only if the run has let go of the GIL.
        reached.wait()
        threading.Event().wait(0.5)
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setattr(engine.logger, "filters", [watch])
    engine.configure_output(progress=progress)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        store.pipeline.run(label="endless", **ENDLESS)

    errors = capfd.readouterr().err
    assert bool(re.search(r"UMAP: +\d+%", errors)) == progress and "panicked" not in errors
    assert not list(tmp_path.rglob(".cytearc-*")) and not list(tmp_path.glob("results/*/umap*"))
    stages = store.pipeline.run(label="endless", **ENDLESS | {"umap": False}).report()["stages"]
    assert next(stage for stage in stages if stage["stage"] == "pca")["reused"]


def test_logs_follow_the_settings(path, tmp_path, capfd):
    store = engine.DataStore(path, results=tmp_path / "results")
    engine.configure_output(progress=False, timestamps=True)
    engine.set_verbosity(level="INFO", filepath=tmp_path / "run.log")
    store.qc.auto_filter()
    assert re.fullmatch(r"\d{4}-.* info: filtering: .* kept \d+ of 2000 cells\n", (tmp_path / "run.log").read_text())
    engine.set_verbosity("warning")
    store.qc.auto_filter()
    assert capfd.readouterr() == ("", "")
    engine.configure_output(level="INFO", timestamps=False)
    store.qc.auto_filter()
    assert capfd.readouterr().err.startswith("info: filtering: reused")
    with pytest.raises(ValueError, match="'loud' is not a level"):
        engine.set_verbosity("loud")


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def test_the_scripts_are_the_programs_and_import_nothing_heavy(path):
    script = "import sys; from cytearc_engine._programs import cytearc as main; code = main()"
    done = python(f"{script}; assert not {{'numpy', 'logging'}} & set(sys.modules); sys.exit(code)", "qc", path)
    assert (done.returncode, done.stdout) == (0, cytearc("qc", path).stdout)
    done = python(f"{script}; sys.exit(code)", "qc", path / "absent")
    assert done.returncode == 1 and done.stderr.startswith("error: cannot open")


def test_every_public_name_is_there_and_documented():
    for module in (engine, engine.popgen, engine.batch):
        names = [name for name in module.__all__ if name != "__version__"]
        assert names and all(getattr(module, name).__doc__ for name in names)
