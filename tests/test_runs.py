"""Labels, reuse, interruption, settings, odd inputs and the budget of the pipeline."""

import fcntl
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import zarr
from runs import Run, imported, pipeline, planted_counts
from scipy import sparse
from support import command, contents, convert, cytearc, peak_mebibytes, refusal

LEIDEN = {"leiden_0.5", "leiden_0.75", "leiden_1.0", "leiden_1.25"}
AFTER_GRAPH = {"umap", "paris", "cluster_selection", "markers"} | LEIDEN


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    store = imported(planted_counts(500, 1200, batches=2), tmp_path_factory.mktemp("runs") / "cells.zarr")
    return pipeline(store, "first")


@pytest.fixture
def store(original, tmp_path):
    return shutil.copytree(original.store, tmp_path / "cells.zarr")


def listing(store):
    found = json.loads(cytearc("runs", store, "--json").stdout)
    return [run["label"] for run in found["runs"]], found["unfinished"]


def stored(store):
    return {path.name for path in (store / "cytearc_engine/results").iterdir() if path.is_dir()}


def test_results_have_the_same_bytes_at_any_thread_count_budget_and_layout(tmp_path):
    # Enough cells for the approximate search, and for a sample in the silhouette.
    counts = planted_counts(18_000, 400, depth=300)
    usual = imported(counts, tmp_path / "usual.zarr")
    other = imported(counts, tmp_path / "other.zarr", "--unit-bytes", "700k", "--profile", "cloud")
    options = ["--set", "umap.epochs=40", "--hvg-count", 200]
    first = pipeline(usual, "a", *options, "--threads", 1)
    second = pipeline(other, "b", *options, "--threads", 5, "--mem-budget", "64M", "--io", "mmap")
    assert first.record["outputs"] == second.record["outputs"]
    assert contents(first.folder / "results") == contents(second.folder / "results")


@pytest.mark.parametrize(
    "options,computed",
    [
        (["--threads", 1, "--mem-budget", "20M", "--set", "umap.spread=2", "--skip", "paris"], set()),
        (["--set", "umap.min_dist=0.3"], {"umap"}),
        (["--resolutions", "0.5,2"], {"leiden_2.0", "cluster_selection", "markers"}),
        (["--set", "leiden.selected=1"], {"markers"}),
        (["--set", "filtering.min_cells_per_sample=10"], {"filtering"}),
        (["--set", "doublets.sample_column=batch"], {"doublets"}),
        (["--neighbors-k", 15], {"neighbors", "connectivity"} | AFTER_GRAPH),
        (["--pca-dims", 9], {"pca", "doublets", "neighbors", "connectivity", "embedding_initialization"} | AFTER_GRAPH),
    ],
)
def test_a_changed_setting_recomputes_only_what_follows(store, tmp_path, options, computed):
    run = pipeline(store, "second", *options)
    assert run.stages("computed") == computed
    if computed:
        fresh = pipeline(store, "fresh", *options, results=tmp_path / "fresh")
        assert all(contents(run.path(name)) == contents(fresh.path(name)) for name in run.record["outputs"])


def test_a_changed_column_or_gene_name_is_noticed(store):
    group, options = zarr.open_group(store), ["--set", "doublets.sample_column=batch", "--skip", "leiden,umap,paris"]
    pipeline(store, "before", *options)
    group["cellData/batch"][:100] = "batch1"
    assert pipeline(store, "batch", *options).stages("computed") == {"doublets"}
    group["RNA/featureData/names"][100:200] = "RPL1"
    run = pipeline(store, "names", *options)
    assert not run("highly_variable_features")[100:200].any() and "gene_summary" in run.stages("reused")
    group["cellData/I"][:50] = False
    assert not pipeline(store, "cells", *options).stages("reused")


def test_results_come_along_in_a_repack_and_are_verified(store, tmp_path):
    convert("repack", store, tmp_path / "repacked", "--unit-bytes", "100k", "--profile", "cloud")
    run = pipeline(tmp_path / "repacked", "again")
    assert not run.stages("computed")
    cytearc("verify", run.store)
    chunk = run.path("umap") / "values/c/0/0"
    chunk.write_bytes(chunk.read_bytes()[::-1])
    assert "umap-" in refusal(cytearc, "verify", run.store)
    assert "damaged" in refusal(cytearc, "report", *run.where, "--html", tmp_path / "page.html")


def test_a_label_is_used_once_and_deleting_spares_what_others_use(store, original):
    assert "'first' is taken" in refusal(cytearc, "pipeline", store, "--label", "first", "--overwrite")
    for label in ["", "a/b", "..", "zarr.json", "line\nbreak"]:
        assert "a label has" in refusal(cytearc, "pipeline", store, "--label", label)
    second = pipeline(store, "déjà vu 2", "--pca-dims", 5)
    assert listing(store) == (["first", "déjà vu 2"], [])
    assert "déjà vu 2" in cytearc("runs", store).stdout
    assert "choose from first, déjà vu 2" in refusal(cytearc, "runs", store, "--delete", "first", "--delete", "third")
    cytearc("runs", store, "--delete", "first")
    assert stored(store) == set(second.record["outputs"].values())
    assert "no run 'first'" in refusal(cytearc, "report", store, "--label", "first")
    assert contents(pipeline(store, "first").path("umap")) == contents(original.path("umap"))
    cytearc("runs", store, "--delete", "first", "--delete", second.label)
    assert not stored(store) and listing(store) == ([], [])
    cytearc("verify", store)


def test_a_killed_run_resumes(store, original, tmp_path):
    cytearc("runs", store, "--delete", "first")
    # Another writer seems to be half way through the UMAP, so the run waits there.
    umap = shutil.copytree(original.path("umap"), store / original.path("umap").relative_to(original.store))
    (umap / "zarr.json").unlink()
    with (umap / ".cytearc-claim").open("w") as claim:
        print(".\0values\0", end="", file=claim, flush=True)
        fcntl.flock(claim, fcntl.LOCK_EX)
        with subprocess.Popen(command("cytearc", "pipeline", store, "--label", "x"), stderr=subprocess.PIPE) as run:
            try:
                assert any(b"waiting for another process" in line for line in run.stderr)
                assert "under way" in refusal(cytearc, "pipeline", store, "--label", "x")
                assert "under way" in refusal(cytearc, "runs", store, "--prune")
            finally:
                run.kill()
    assert listing(store) == ([], ["x"])
    assert "has not finished" in refusal(cytearc, "report", store, "--label", "x")
    cytearc("verify", store)
    convert("repack", store, tmp_path / "repacked")
    assert listing(tmp_path / "repacked") == ([], [])
    cytearc("runs", tmp_path / "repacked", "--prune")
    assert not stored(tmp_path / "repacked")

    resumed = pipeline(store, "x")
    assert resumed.stages("computed") == AFTER_GRAPH
    assert contents(resumed.folder / "results") == contents(original.folder / "results")


def test_runs_at_the_same_time_share_results_but_not_a_label(store, original):
    shutil.rmtree(store / "cytearc_engine")
    runs = [subprocess.Popen(command("cytearc", "pipeline", store, "--label", label)) for label in "abcc"]
    codes = [run.wait() for run in runs]
    assert codes[:2] == [0, 0] and sorted(codes[2:]) == [0, 1]
    computed = [name for label in "abc" for name in Run(store, label).stages("computed")]
    assert sorted(computed) == sorted(original.stages("computed"))
    assert contents(store / "cytearc_engine/results") == contents(original.folder / "results")


def test_results_can_be_kept_elsewhere(store, tmp_path):
    shutil.rmtree(store / "cytearc_engine")
    store.chmod(0o500)
    before = contents(store)
    run = pipeline(store, "away", results=tmp_path / "results")
    store.chmod(0o700)
    assert contents(store) == before and run.folder.stat().st_mode & 0o077 == 0
    assert "--results" in refusal(cytearc, "report", store, "--label", "away")
    other = imported(planted_counts(500, 1200, seed=1), tmp_path / "other.zarr")
    assert "other counts" in refusal(cytearc, "report", other, *run.where[1:])
    assert not pipeline(other, "other", results=run.folder).stages("reused")
    assert "not a folder of results" in refusal(cytearc, "pipeline", store, "--label", "x", "--results", other)
    assert "never replaced" in refusal(cytearc, "pipeline", store, "--label", "x", "--results", tmp_path)


def test_a_subset_of_cells_gives_what_a_store_of_them_does(store, tmp_path):
    cells = zarr.open_group(store / "cellData")
    chosen = cells["batch"][:] == "batch1"
    (tmp_path / "ids.txt").write_text("\r\n".join(cells["ids"][:][chosen]))
    cells.create_array("second", data=chosen)
    run = pipeline(store, "where", "--where", "batch=batch1")
    np.testing.assert_array_equal(run("filtering", "input"), chosen)
    assert not pipeline(store, "list", "--cells", tmp_path / "ids.txt").stages("computed")
    assert not pipeline(store, "key", "--cell-key", "second").stages("computed")
    convert("subset", store, tmp_path / "subset", "--where", "second")
    alone = pipeline(tmp_path / "subset", "alone")
    for name in ["pca", "umap", "clusters", "doublets"]:
        np.testing.assert_array_equal(run(name), alone(name))
    closer = pipeline(store, "closer", "--within", "where", "--where", "clusters=1,3")
    expected = np.flatnonzero(run("filtering"))[np.isin(run("clusters"), [1, 3])]
    np.testing.assert_array_equal(np.flatnonzero(closer("filtering", "input")), expected)


@pytest.mark.parametrize(
    "options,message",
    [
        (["--set", "umap.epocs=3"], "no setting 'epocs'.*'epochs'"),
        (["--set", "pca.dims=many"], "pca.dims.*many"),
        (["--set", "pca.dims=-1"], "pca.dims"),
        (["--set", "umap"], "STAGE.NAME=VALUE"),
        (["--set", "umap.spread=0"], "umap.*spread"),
        (["--set", "leiden.selected=0.6"], "one of the partitions"),
        (["--resolutions", "1,1.0"], "twice"),
        (["--resolutions", "nan"], "partitions"),
        (["--neighbors-k", 0], "neighbors.*k"),
        (["--set", "hvg.blacklist=("], "expression: unclosed group"),
        (["--skip", "pca"], "cannot be switched"),
        (["--skip", "umaps"], "no setting 'umaps'"),
        (["--assay", "ADT"], "choose from RNA"),
        (["--cell-key", "batch"], "not true or false.*I, doublet"),
        (["--where", "RNA_nCounts<0"], "none of the 500 cells"),
        (["--set", "doublets.sample_column=lane"], "no column 'lane'"),
        (["--set", "filtering.attrs=RNA_nCounts,depth"], "no column 'depth'"),
        (["--mem-budget", "20M"], r"the stage \w+.*on 4\d\d cells.*bytes.*20.0 MiB"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(original, tmp_path, options, message):
    where = [original.store, "--label", "x", "--results", tmp_path / "results"]
    assert re.search(message, refusal(cytearc, "pipeline", *where, *options))
    assert not (tmp_path / "results").exists()


def test_an_absent_gpu_is_refused_at_the_start(original, tmp_path):
    where = [original.store, "--label", "x", "--results", tmp_path / "results"]
    assert "GPU" in refusal(cytearc, "pipeline", *where, "--device", "gpu", env={"CUDA_VISIBLE_DEVICES": ""})
    assert not (tmp_path / "results").exists()


def test_settings_from_a_file(store, tmp_path):
    file = tmp_path / "params.json"
    file.write_text('\ufeff{\r\n"pca": {"dims": 7}, "paris": false, "umap": {"n_epochs": 20}}')
    before = contents(store)
    assert re.search(r"\npca +due ", cytearc("pipeline", store, "--params", file, "--dry-run").stdout)
    assert contents(store) == before
    run = pipeline(store, "file", "--params", file, "--pca-dims", 6)
    assert run("pca").shape[1] == 6 and run.record["settings"]["umap"]["epochs"] == 20
    assert run.stages("skipped") >= {"paris", "cell_cycle"}
    file.write_text('{"highly_variable_features": {"top_n": 50}, "umap": {"n_epochs": 20, "spread": 3}}')
    done = cytearc(
        "pipeline",
        store,
        "--params",
        file,
        "--hvg-count",
        70,
        "--set",
        "umap.epochs=9",
        "--set",
        "lsi.dims=3",
        "--dry-run",
    )
    assert all(setting in done.stdout for setting in ["top_n=70", "epochs=9", "spread=3"])
    assert "the settings of lsi have no effect" in done.stderr
    assert "cannot be cut" in refusal(cytearc, "pipeline", store, "--set", "paris.clusters=5000", "--dry-run")
    for text, message in [("pca: 3", "line 1"), ('{"pca": {"dim": 3}}', "pca.dim"), ("[]", "JSON such as")]:
        file.write_text(text)
        assert re.search(
            f"params.json.*{message}", refusal(cytearc, "pipeline", store, "--label", "x", "--params", file)
        )


def test_mouse_names_give_the_same_results(pbmc, tmp_path):
    store = shutil.copytree(pbmc.store, tmp_path / "mouse.zarr")
    names = zarr.open_array(store / "RNA/featureData/names")
    names[:] = np.char.capitalize(names[:])
    run = pipeline(store, "mouse", "--skip", "leiden,umap,paris,doublets")
    assert {"cell_cycle", "highly_variable_features"} <= run.stages("computed")
    for output in [("cell_cycle", "s_score"), ("cell_cycle", "g2m_score"), ("highly_variable_features",)]:
        np.testing.assert_array_equal(run(*output), pbmc.ours(*output))


def odd_inputs():
    random = np.random.default_rng(0)
    some = lambda cells, genes=200: random.poisson(random.random(genes), (cells, genes))  # noqa: E731
    return {
        "ten cells": (some(10), None),
        "three cells": (some(3), None),
        "two cells": (some(2), "a run needs 3"),
        "one gene": (some(50, 1), None),
        "five genes": (some(50, 5), None),
        "genes of zeros": (np.hstack([some(80), np.zeros((80, 500))]), None),
        "only zeros": (np.zeros((40, 30)), "gene"),
        "identical cells": (np.repeat(some(1), 60, axis=0), "gene"),
        "copies of three cells": (np.repeat(some(3), 40, axis=0), None),
        "mostly empty cells": (np.vstack([some(40), np.zeros((60, 200))]), None),
        "a disconnected graph": (sparse.block_diag([some(40) * 5 for _ in range(4)]), None),
        "fractions": (some(80) * 0.37, None),
    }


@pytest.mark.parametrize("name", odd_inputs())
def test_odd_inputs_give_a_result_or_a_plain_message(tmp_path, name):
    counts, message = odd_inputs()[name]
    store = imported(counts, tmp_path / "odd.zarr")
    if message:
        assert message in refusal(cytearc, "pipeline", store, "--label", "odd")
        assert listing(store) == ([], [])
        return
    run = pipeline(store, "odd")
    assert all(np.isfinite(run(output)).all() for output in ["pca", "umap", "doublets"])
    assert run("clusters").min() == 1 and run("doublets", "predicted_doublets").mean() <= 0.2
    if name == "a disconnected graph":
        blocks = np.repeat(range(4), 40)[run("filtering")]
        assert len(set(zip(blocks, run("clusters"), strict=True))) == run("clusters").max()
    cytearc("report", *run.where, "--html", tmp_path / "odd.html", "--markers", "-", "--cells", tmp_path / "cells.csv")


def test_a_refusal_names_a_budget_that_is_enough(store):
    message = refusal(cytearc, "pipeline", store, "--label", "small", "--mem-budget", "2M", "--hvg-count", 300)
    pipeline(store, "small", "--mem-budget", re.search(r"\((\d+) bytes\)", message)[1], "--hvg-count", 300)


def test_normalised_values_are_pointed_out(tmp_path):
    store = imported(planted_counts(100, 300).X.log1p(), tmp_path / "logs.zarr")
    assert "not whole numbers" in cytearc("pipeline", store, "--label", "logs").stderr


def test_one_cluster(store, tmp_path):
    run = pipeline(store, "one", "--where", "type=type0", "--resolutions", "1e-6,2e-6")
    assert "(where type=type0)" in cytearc("report", *run.where).stdout
    assert set(run("clusters")) == {1} and np.isnan(run("cluster_selection", "scores")).all()
    done = cytearc("report", *run.where, "--html", tmp_path / "one.html", "--markers", "-")
    assert len(done.stdout.splitlines()) == 1


def test_markers_that_do_not_fit_at_once_take_several_passes(pbmc, tmp_path):
    options = ["--resolutions", 6, "--skip", "doublets,umap,paris"]
    whole = pipeline(pbmc.store, "whole", *options, results=tmp_path / "whole")
    parts = pipeline(pbmc.store, "parts", *options, "--mem-budget", "72M", results=tmp_path / "parts")
    assert 10 * whole("markers", "auc").nbytes > 100 * 2**20
    assert contents(parts.path("markers")) == contents(whole.path("markers"))
    assert parts.record["stages"][-1]["peak_bytes"] <= (72 + 64) * 2**20


def test_spilled_values_stay_out_of_memory(tmp_path):
    # 16 million non-zeros of variable genes, which take 128 MB in memory.
    counts = np.random.default_rng(0).integers(0, 6, (20_000, 1000), dtype="u1")
    store = imported(counts, tmp_path / "dense.zarr")
    options = ["--label", "a", "--pca-dims", 3, "--skip", "umap,leiden,paris", "--threads", 8, "--mem-budget", "48M"]
    assert peak_mebibytes("cytearc", "pipeline", store, *options) <= 48 + 64


def test_a_run_stays_within_the_least_budget_that_it_accepts(tmp_path):
    random, cells = np.random.default_rng(0), 250_000
    rates = random.gamma(0.3, size=(30, 60)).astype("f4") * 4
    store = imported(random.poisson(rates[random.integers(30, size=cells)]), tmp_path / "many.zarr")
    options = ["pipeline", store, "--label", "a", "--set", "umap.epochs=10", "--pca-dims", 12, "--threads", 6]
    least = int(re.search(r"\((\d+) bytes", refusal(cytearc, *options, "--mem-budget", "80M"))[1])
    refusal(cytearc, *options, "--mem-budget", least - 1)
    peak = peak_mebibytes("cytearc", *options, "--mem-budget", least)
    assert least / 2**20 / 2 < peak <= least / 2**20 + 64
    peaks = [stage["peak_bytes"] or 0 for stage in Run(store, "a").record["stages"]]
    assert max(peaks) / 2**20 == pytest.approx(peak, abs=4)
