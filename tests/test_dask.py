"""Jobs on a Dask cluster of two processes, which must give the bits of one machine."""

import contextlib
import gzip
import logging
import os
import re
import signal
import threading

import cytearc_engine as engine
import numpy as np
import pandas as pd
import pytest
from cohorts import made
from cytearc_engine import _native, popgen
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from runs import planted_counts
from support import contents, convert, random_counts
from test_vcf import HEADER, random_lines, vcf_text
from vcf_checks import tool

# Several shards in both orientations, which the tasks of an import share.
SMALL = {"unit_bytes": 60_000, "chunk_bytes": 2_500}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("workers")}
    # The scheduler's pages would otherwise listen on every interface.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="1GiB", silence_logs=50, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


class Tasks(logging.Handler):
    """The number of tasks of each pass that went to the cluster."""

    def __init__(self):
        super().__init__()
        self.counts = {}

    def emit(self, record):
        if found := re.fullmatch(r"(.*) in (\d+) tasks", record.getMessage()):
            self.counts[found[1]] = self.counts.get(found[1], 0) + int(found[2])

    def assert_shared(self, *passes):
        counts, self.counts = self.counts, {}
        assert all(counts.get(name, 0) > 1 for name in passes), counts


@pytest.fixture
def tasks():
    handler, level = Tasks(), engine.logger.level
    engine.logger.addHandler(handler)
    engine.logger.setLevel("DEBUG")
    yield handler
    engine.logger.removeHandler(handler)
    engine.logger.setLevel(level)


def bits(result):
    if isinstance(result, pd.DataFrame):
        return {name: bits(column.to_numpy()) for name, column in result.reset_index().items()}
    if isinstance(result, np.ndarray):
        return result.tolist() if result.dtype == object else (result.shape, result.tobytes())
    return {name: bits(own) for name, own in result.items()} if isinstance(result, dict) else result


STATISTICS = ["pi", "tajimas_d", "fst", "fst_wc", "dxy", "fay_wu_h", "garud_h12"]
REDUCERS = {
    "windows": (
        "counting alleles",
        lambda calls: popgen.windowed_analysis(calls, 7_000, 3_000, STATISTICS, ["A", "B"]),
    ),
    "complete": ("counting alleles", lambda calls: popgen.windowed_analysis(calls, 900, missing_data="exclude")),
    "sfs": ("counting alleles", lambda calls: popgen.sfs.joint_sfs(calls, "A", "C")),
    "projection": ("counting alleles", lambda calls: popgen.sfs.project_joint_sfs(calls, "A", "B", 9, 12)),
    "ld": ("pairing sites", lambda calls: calls.ld_decay([0, 300, 2_000, 9_000], "A", "B")),
    "thinned ld": ("pairing sites", lambda calls: calls.ld_decay([0, 10**6], "C", thin=50, max_sites=100)),
    "grm": ("relating samples", popgen.relatedness.grm),
    "ibs": ("relating samples", lambda calls: popgen.relatedness.ibs(calls, block_size=5)),
    # With few samples it is cut by variants too.
    "ibs by variants": ("relating samples", lambda calls: popgen.relatedness.ibs(calls, "A", min_maf=0.05)),
    "scan": ("scanning", lambda calls: vars(popgen.genome_scan(calls, window_sizes=[4_000], project=10, probes=3))),
}


@pytest.fixture(scope="module")
def genotypes(gappy, tmp_path_factory):
    """Three contigs with a mask, cut into chunks within a position."""
    folder, positions = tmp_path_factory.mktemp("genotypes"), np.tile(gappy.positions, 3)
    contigs = np.repeat([0, 1, 2], len(gappy.positions))
    cohort = made(folder, np.tile(gappy.calls, (3, 1, 1)), positions, "ABC", contigs=contigs, chunks=(37, 11))
    (folder / "mask.bed").write_text("c0\t0\t50000\nc1\t3000\t20000\nc1\t21000\t60000\nc2\t0\t60000\n")
    options = {"pop_assignment": cohort.pops, "accessible_bed": folder / "mask.bed"}
    return lambda path=cohort.vcz, **limits: popgen.HaplotypeMatrix.from_zarr(path, **options, **limits)


@pytest.mark.parametrize("name", REDUCERS)
def test_genotype_reducers(client, tasks, genotypes, name):
    step, reduce = REDUCERS[name]
    assert bits(reduce(genotypes(client=client))) == bits(reduce(genotypes()))
    tasks.assert_shared(step)


@pytest.fixture(scope="module")
def lines():
    return random_lines(1500)


def bgzipped(path, text):
    path.write_text(text)
    tool("bcftools", "view", "--no-version", "-Oz", "-o", path.with_suffix(".vcf.gz"), path)
    return path.with_suffix(".vcf.gz")


def assert_converts_alike(client, inputs, folder, **options):
    for name, own in {"alone": None, "shared": client}.items():
        popgen.vcf_to_vcz(
            inputs, folder / name, variant_chunk=64, sample_chunk=8, client=own, overwrite=True, **options
        )
    assert contents(folder / "shared") == contents(folder / "alone")
    assert not list((folder / "shared").glob(".cytearc*"))


@pytest.mark.parametrize("options", [{}, {"variant_shard": 128, "sample_shard": 16}, {"zarr_format": 2, "region": "b"}])
def test_conversion_of_blocks(client, tasks, lines, tmp_path, options):
    assert_converts_alike(client, bgzipped(tmp_path / "calls.vcf", vcf_text(lines * 2, 21)), tmp_path, **options)
    tasks.assert_shared("reading records", "writing arrays")


def test_conversion_of_several_kinds_of_input_with_undeclared_names(client, tasks, lines, tmp_path):
    renamed = [f"n{9 - at // 100}{line[1:]}".replace("low", f"f{at // 130}") for at, line in enumerate(lines[:900])]
    renamed = [line.replace("DB", f"U{at // 200}") for at, line in enumerate(renamed)]
    (tmp_path / "a.vcf").write_text(vcf_text(renamed, 21).rstrip().replace("\n", "\r\n"))
    (tmp_path / "b.vcf.gz").write_bytes(gzip.compress(vcf_text(lines[1200:], 21).encode()))
    (tmp_path / "c.vcf").write_text(vcf_text(lines[900:1200], 21))
    tool("bcftools", "view", "--no-version", "-o", tmp_path / "c.bcf", tmp_path / "c.vcf")
    (tmp_path / "d.vcf").write_text(vcf_text([], 21))
    inputs = [tmp_path / name for name in ["a.vcf", "b.vcf.gz", "c.bcf", "d.vcf"]]
    assert_converts_alike(client, inputs, tmp_path, samples=["s7", "s3"])
    tasks.assert_shared("reading records", "writing arrays")
    assert_converts_alike(client, tmp_path / "d.vcf", tmp_path)


def test_lines_longer_than_a_share(client, tmp_path):
    calls = "\t".join(np.random.default_rng(0).choice(["0|0", "0|1", "1|1", ".|."], 60_000))
    text = vcf_text([f"a\t{at}\t.\tA\tC\t.\t.\t.\tGT\t{calls}" for at in range(1, 4)], 60_000, HEADER)
    for source in [bgzipped(tmp_path / "wide.vcf", text), tmp_path / "wide.vcf"]:
        popgen.vcf_to_vcz(source, tmp_path / "shared", client=client, overwrite=True)
        convert("vcf", source, tmp_path / "alone", "--overwrite")
        assert contents(tmp_path / "shared") == contents(tmp_path / "alone")


def test_a_workers_error_names_its_place_and_leaves_no_store(client, lines, tmp_path):
    (tmp_path / "bad.vcf").write_text(vcf_text([*lines[:1000], "a\tx", *lines[1000:]], 21))
    whole = bgzipped(tmp_path / "calls.vcf", vcf_text(lines * 2, 21)).read_bytes()
    (tmp_path / "short.vcf.gz").write_bytes(whole[:-28])
    for name in ["bad.vcf", "short.vcf.gz"]:
        messages = []
        for own in [None, client]:
            with pytest.raises(ValueError, match=rf"{name} line \d+") as refusal:
                popgen.vcf_to_vcz(tmp_path / name, tmp_path / "out.vcz", client=own)
            messages.append(str(refusal.value))
        assert messages[0] == messages[1] and not (tmp_path / "out.vcz").exists()
    with pytest.raises(TypeError, match="distributed.Client"):
        popgen.vcf_to_vcz(tmp_path / "calls.vcf", tmp_path / "out.vcz", client="localhost")
    with pytest.raises(ValueError, match="has version"):
        _native.answer(b"\x050.0.0\x01x", b"", engine._limits.Limits())


@pytest.mark.parametrize(("cells", "late_value"), [(700, 1), (700, 1e5), (700, 0.5), (9000, 1)])
def test_import(client, tasks, tmp_path, cells, late_value):
    counts = random_counts(cells, 300, 0.1)
    counts.X.data[-1] = late_value
    counts.var["feature_types"] = ["Gene Expression"] * 280 + ["Antibody Capture"] * 20
    counts.write_h5ad(tmp_path / "cells.h5ad")
    for name, own in {"alone": None, "shared": client}.items():
        engine.import_counts(tmp_path / "cells.h5ad", tmp_path / name, client=own, **SMALL)
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")
    tasks.assert_shared("writing RNA", *["joining shards"] * (cells == 700))


def test_a_matrix_by_gene_is_imported_here(client, tasks, tmp_path):
    counts = random_counts()
    counts.X = counts.X.tocsc()
    counts.write_h5ad(tmp_path / "cells.h5ad")
    store = engine.import_counts(tmp_path / "cells.h5ad", tmp_path / "store", client=client)
    assert not tasks.counts
    assert_array_equal(store.to_anndata().X.toarray(), counts.X.toarray())


@pytest.mark.parametrize("is_composite", [False, True])
def test_count_passes(client, tasks, tmp_path, is_composite):
    planted_counts(400, 600, 3).write_h5ad(tmp_path / "cells.h5ad")
    store = engine.import_counts(tmp_path / "cells.h5ad", tmp_path / "store", **SMALL).zarr_loc
    if is_composite:
        engine.import_counts(tmp_path / "cells.h5ad", tmp_path / "other", unit_bytes=90_000, chunk_bytes=4_000)
        convert("composite", store, tmp_path / "other", store := tmp_path / "both", "--prefix-ids")
    genes = [f"G{gene}" for gene in range(100, 140)]
    params = {"cell_cycle": {"s_genes": genes[:20], "g2m_genes": genes[20:]}}
    found = {}
    for name, own in {"alone": None, "shared": client}.items():
        opened = engine.DataStore(store, results=tmp_path / name, client=own)
        opened.pipeline.run(label="run", params=params)
        arrays = {key: value for key, value in contents(tmp_path / name / "results").items() if "/c/" in key}
        found[name] = [arrays, *map(bits, opened.qc.metrics())]
    assert found["shared"] == found["alone"] and len(found["alone"][0]) > 20
    tasks.assert_shared("summing counts", "summarising genes", "ranking genes", "scoring the cell cycle", "normalising")


def arm(marker, spared):
    """What has the first worker to pass `spared` tasks die in its next, after that has written all its output."""

    def on_worker():
        answer, answered = _native.answer, []

        def fatal(*arguments):
            answered.append(answer(*arguments))
            if len(answered) > spared:
                with contextlib.suppress(FileExistsError):
                    marker.touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
            return answered[-1]

        _native.answer = fatal

    return on_worker


@pytest.mark.parametrize("job", ["conversion", "import", "ld"])
def test_a_worker_that_is_killed_changes_nothing(client, genotypes, lines, tmp_path, job):
    (tmp_path / "calls.vcf").write_text(vcf_text(lines, 21))
    random_counts(700, 300).write_h5ad(tmp_path / "cells.h5ad")

    def run(output, own):
        if job == "ld":
            return bits(REDUCERS[job][1](genotypes(client=own)))
        if job == "import":
            engine.import_counts(tmp_path / "cells.h5ad", output, client=own, **SMALL)
        else:
            popgen.vcf_to_vcz(tmp_path / "calls.vcf", output, variant_chunk=50, variant_shard=100, client=own)
        return contents(output)

    client.wait_for_workers(2)
    client.run(arm(tmp_path / "died", 1 if job == "import" else 4))
    assert run(tmp_path / "shared", client) == run(tmp_path / "alone", None)
    assert (tmp_path / "died").exists()
    client.wait_for_workers(2)


def test_ctrl_c_leaves_no_store(client, lines, tmp_path):
    (tmp_path / "calls.vcf").write_text(vcf_text(lines, 21))
    parent, marker = os.getpid(), tmp_path / "sent"

    def interrupt_once():
        answer = _native.answer

        def slow(*arguments):
            _native.answer = answer
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                return answer(*arguments)
            os.kill(parent, signal.SIGINT)
            threading.Event().wait(0.5)
            return answer(*arguments)

        _native.answer = slow

    client.run(interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        popgen.vcf_to_vcz(tmp_path / "calls.vcf", tmp_path / "out.vcz", client=client)
    assert not any(client.processing().values()) and not (tmp_path / "out.vcz").exists()


def test_workers_write_and_read_an_object_store(client, tasks, s3, lines, tmp_path):
    source, remote = bgzipped(tmp_path / "calls.vcf", vcf_text(lines * 2, 21)), {"storage_options": s3.options}
    layout = {"variant_chunk": 250, "variant_shard": 500, "fields": ["AF"], "profile": "cloud"}
    popgen.vcf_to_vcz(source, tmp_path / "calls.vcz", **layout)
    popgen.vcf_to_vcz(s3.upload(source, "dask/in.vcf.gz"), s3.url("dask/calls.vcz"), client=client, **layout, **remote)
    assert s3.contents("dask/calls.vcz") == contents(tmp_path / "calls.vcz")
    shared = popgen.HaplotypeMatrix.from_zarr(s3.url("dask/calls.vcz"), client=client, **remote)
    alone = popgen.HaplotypeMatrix.from_zarr(tmp_path / "calls.vcz")
    assert bits(popgen.windowed_analysis(shared, 900)) == bits(popgen.windowed_analysis(alone, 900))

    random_counts(700, 300).write_h5ad(tmp_path / "cells.h5ad")
    alone = engine.import_counts(tmp_path / "cells.h5ad", tmp_path / "cells.zarr", profile="cloud", **SMALL)
    shared = engine.import_counts(tmp_path / "cells.h5ad", s3.url("dask/cells.zarr"), client=client, **SMALL, **remote)
    assert s3.contents("dask/cells.zarr") == contents(tmp_path / "cells.zarr")
    assert list(map(bits, shared.qc.metrics())) == list(map(bits, alone.qc.metrics()))
    tasks.assert_shared(
        "reading records", "writing arrays", "counting alleles", "writing RNA", "joining shards", "summing counts"
    )
