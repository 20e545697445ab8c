"""Stores and files at URLs: the results of local ones, in few requests, whatever the network does."""

import base64
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import urllib.parse
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import anndata
import cytearc_engine
import numpy as np
import pytest
import zarr
from cohorts import made
from runs import imported, planted_counts
from servers import SECRET, Handler, Proxy, Server, flaky, python_server, static_server
from support import command, contents, convert, cytearc, peak_mebibytes, refusal

CLAIM = ".cytearc-claim"
WINDOWS = ["--size", 5000, "--stats", "pi,fst"]
SMALL_SHARDS = ["--unit-bytes", "100k", "--chunk-bytes", "10k"]
STAGES = ["--skip", "cell_cycle,doublets,umap,paris", "--resolutions", 1, "--hvg-count", 200]


@pytest.fixture(scope="module")
def site(s3, tmp_path_factory):
    """Inputs and stores in a folder, and under `site` in the bucket."""
    folder = tmp_path_factory.mktemp("site")
    counts = planted_counts(cells=500, genes=800, depth=500)
    counts.write_h5ad(folder / "cells.h5ad", compression="gzip")
    convert("counts", folder / "cells.h5ad", folder / "cells.zarr", "--profile", "cloud", *SMALL_SHARDS)
    calls = (np.random.default_rng(0).random((3000, 48, 2)) < 0.2).astype("i1")
    cohort = made(folder / "cohort", calls, np.arange(1, 3001) * 10, "AB", chunks=(300, 16))
    convert("vcf", cohort.write_vcf(folder / "calls.vcf"), folder / "ours.vcz", "--profile", "cloud")
    (folder / "mask.bed").write_text("c0\t100\t20000\n")
    s3.upload(folder, "site")
    qc, windows = cytearc("qc", folder / "cells.zarr"), cytearc("windows", *cohort.options, *WINDOWS)
    return SimpleNamespace(folder=folder, counts=counts.X, qc=qc.stdout, windows=windows.stdout)


def windows(base, *options, **how):
    return cytearc(
        "windows", f"{base}/cohort/calls.vcz", "--pops", f"{base}/cohort/pops.tsv", *WINDOWS, *options, **how
    )


def as_options(options):
    return [f"--storage-option={name}={value}" for name, value in options.items()]


# Reading.


@pytest.mark.parametrize(
    "arguments",
    [
        "qc {}/cells.zarr --genes -",
        "info {}/cells.zarr --json",
        "info {}/cohort/calls.vcz --json",
        "sfs {}/ours.vcz --pops {}/cohort/pops.tsv",
        "grm {}/ours.vcz",
        "windows {}/cohort/calls.vcz --pops {}/cohort/pops.tsv --size 5k --accessible {}/mask.bed",
        "verify {}/cells.zarr",
    ],
)
def test_commands_give_the_local_result(s3, site, arguments):
    local, url = str(site.folder), s3.url("site")
    expected = cytearc(*arguments.replace("{}", local).split()).stdout
    assert cytearc(*arguments.replace("{}", url).split(), env=s3.env).stdout == expected.replace(local, url)


def test_a_region_reads_only_its_chunks(s3, site):
    region = ["--region", "c0:6001-9000", "--threads", 1]
    with Proxy(s3.endpoint, delay=0.03) as proxy:
        assert windows(s3.url("site"), *region, env=proxy.env).stdout == windows(site.folder, *region).stdout
    calls = [passed for passed in proxy.passed if "/call_genotype/" in passed.path and "/." not in passed.path]
    chunks = sorted((site.folder / "cohort/calls.vcz/call_genotype").glob("2.*"))
    assert sorted(passed.path.rsplit("/")[-1] for passed in calls if passed.status < 300) == [c.name for c in chunks]
    assert sum(passed.bytes for passed in calls if passed.status < 300) == sum(c.stat().st_size for c in chunks)
    assert len(proxy.passed) <= 70
    assert sum(passed.bytes for passed in proxy.passed) < 40_000


def test_one_gene_is_an_index_and_a_range_in_each_of_its_shards(s3, site):
    # In so small a store, a gene has less to decode in the cell-major orientation.
    stored = zarr.open_array(site.folder / "cells.zarr/RNA/counts", mode="r")
    shards = list((site.folder / "cells.zarr/RNA/counts/c").glob("*/0"))
    with Proxy(s3.endpoint) as proxy:
        store = cytearc_engine.DataStore(s3.url("site/cells.zarr"), storage_options=proxy.options)
        assert np.array_equal(store.RNA.rawData.read(features=[300]).toarray(), site.counts[:, [300]].toarray())
    data = [passed for passed in proxy.passed if "/counts" in passed.path and "/c/" in passed.path]
    slots = [shard // chunk for shard, chunk in zip(stored.shards, stored.chunks, strict=True)]
    index_bytes, column = 16 * slots[0] * slots[1] + 4, 300 // stored.chunks[1]
    indexes = [np.frombuffer(shard.read_bytes()[-index_bytes:-4], "<u8").reshape(*slots, 2) for shard in shards]
    needed = sum(int(size) for index in indexes for size in index[:, column, 1])
    assert Counter(passed.range.startswith("bytes=-") for passed in data) == {True: len(shards), False: len(shards)}
    assert sum(passed.bytes for passed in data) == needed + index_bytes * len(shards)
    assert len(proxy.passed) <= 2 * len(shards) + 40


def test_a_scan_fetches_each_byte_once(s3, site):
    with Proxy(s3.endpoint) as proxy:
        cytearc("qc", s3.url("site/cells.zarr"), "--genes", "-", env=proxy.env)
    data = [passed for passed in proxy.passed if "/RNA/counts/c/" in passed.path]
    shards = contents(site.folder / "cells.zarr/RNA/counts/c")
    assert sum(passed.range.startswith("bytes=-") for passed in data) == len(shards) > 1
    assert sum(passed.bytes for passed in data) == sum(map(len, shards.values()))


def test_reads_are_exact_through_faults_or_name_the_object(s3, site, tmp_path):
    with Proxy(s3.endpoint, delay=0.03, fault=flaky(0.2)) as proxy:
        assert cytearc("qc", s3.url("site/cells.zarr"), env=proxy.env).stdout == site.qc
        assert windows(f"{proxy.endpoint}/bucket/site").stdout == site.windows
    for fault in ["drop", "cut", "503"]:
        with Proxy(s3.endpoint, fault=lambda _, path, fault=fault: fault if "counts/c/1/0" in path else None) as proxy:
            for base in [s3.url("site"), f"{proxy.endpoint}/bucket/site"]:
                message = refusal(
                    cytearc,
                    "qc",
                    f"{base}/cells.zarr",
                    "-o",
                    tmp_path / "never.tsv",
                    "--storage-option=retries=1",
                    env=proxy.env,
                )
                assert f"cannot read {base}/cells.zarr/RNA/counts/c/1/0" in message and "try 2" in message


def test_a_silent_server_times_out(s3, site):
    with Proxy(s3.endpoint, delay=5) as proxy:
        options = as_options({"timeout": 0.1, "retries": 0})
        message = refusal(cytearc, "info", s3.url("site/cells.zarr"), *options, env=proxy.env)
    assert "site/cells.zarr/zarr.json: the server was silent" in message


@pytest.mark.parametrize("changed", ["RNA/counts/c/0/0", "zarr.json"])
def test_a_change_during_a_read_is_an_error(s3, site, tmp_path, changed):
    key, seen = f"changing/{changed.replace('/', '')}", []
    url = s3.upload(site.folder / "cells.zarr", key)

    def change(_, path):
        seen.extend([path] * path.endswith("counts/c/0/0"))
        if len(seen) == 2:
            s3.put(f"{key}/{changed}", b" " + s3.get(f"{key}/{changed}")[:-1])

    with Proxy(s3.endpoint, fault=change) as proxy:
        message = refusal(
            cytearc,
            "qc",
            url,
            "--threads",
            1,
            "--genes",
            tmp_path / "genes.tsv",
            "-o",
            tmp_path / "cells.tsv",
            env=proxy.env,
        )
    assert "changed while it was being read" in message
    assert not os.listdir(tmp_path)


def test_a_forked_child_reads_what_its_parent_opened(s3, site):
    script = f"""if True:
        import os, signal, cytearc_engine
        assay = cytearc_engine.DataStore({s3.url("site/cells.zarr")!r}).RNA.rawData
        before = assay.read(features=[3]).sum()
        if not (child := os.fork()):
            signal.alarm(20)
            print(assay.read(features=[700]).sum(), flush=True)
            del assay
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        print(before, assay.read(features=[400]).sum())"""
    environment = os.environ | s3.env | {"PYTHONPATH": os.pathsep.join(sys.path)}
    found = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert list(map(float, found.stdout.split())) == [site.counts[:, gene].sum() for gene in [700, 3, 400]]


# Plain HTTP.


def test_a_server_that_lists_folders_and_ignores_ranges(site, tmp_path):
    big = anndata.AnnData(np.random.default_rng(0).integers(0, 60000, (600, 500)).astype("f4"))
    big.write_h5ad(tmp_path / "big.h5ad")
    shutil.copytree(site.folder, tmp_path / "my site")
    with python_server(tmp_path) as server:
        assert windows(f"{server.endpoint}/my site").stdout == site.windows
        convert("counts", f"{server.endpoint}/big.h5ad", tmp_path / "big.zarr")
        fetched = cytearc("qc", f"{server.endpoint}/big.zarr", "--genes", "-")
        convert("repack", f"{server.endpoint}/my%20site/cohort/calls.vcz", tmp_path / "fetched.vcz")
    assert "ignores ranges" in fetched.stderr
    assert fetched.stdout == cytearc("qc", tmp_path / "big.zarr", "--genes", "-").stdout
    assert np.array_equal(zarr.open_array(tmp_path / "big.zarr/RNA/counts")[:], big.X)
    convert("repack", site.folder / "cohort/calls.vcz", tmp_path / "local.vcz")
    assert contents(tmp_path / "fetched.vcz") == contents(tmp_path / "local.vcz")


def test_a_server_that_lists_nothing(site, tmp_path):
    shutil.copytree(site.folder, tmp_path / "site")
    with static_server(tmp_path / "site") as server:
        url = f"{server.endpoint}/cells.zarr"
        assert (cytearc("qc", url).stdout, windows(server.endpoint).stdout) == (site.qc, site.windows)
        assert "zarr.consolidate_metadata" in refusal(convert, "mount", url, tmp_path / "mount")
        zarr.consolidate_metadata(tmp_path / "site/cells.zarr")
        convert("mount", url, tmp_path / "mount")
        assert cytearc("qc", tmp_path / "mount").stdout == site.qc
        assert "of unknown size" in cytearc("info", url).stdout
        assert "can only be read" in refusal(convert, "repack", url, f"{server.endpoint}/new.zarr")
        assert "--results FOLDER" in refusal(cytearc, "pipeline", url, "--label", "a", *STAGES)


def test_a_server_that_refuses_requests_for_what_it_lacks(site, tmp_path):
    shutil.copytree(site.folder, tmp_path / "site")
    with static_server(tmp_path / "site", lambda got: (tmp_path / "site" / got.path[1:]).is_file()) as server:
        assert cytearc("sfs", f"{server.endpoint}/ours.vcz").stdout == cytearc("sfs", site.folder / "ours.vcz").stdout
        assert "variant_contig/0: the server answered 401" in refusal(
            cytearc, "sfs", f"{server.endpoint}/cohort/calls.vcz"
        )


# Foreign files, and writing.


@pytest.mark.parametrize(
    ("kind", "name", "store", "options"),
    [("counts", "cells.h5ad", "cells.zarr", SMALL_SHARDS), ("vcf", "calls.vcf", "ours.vcz", [])],
)
def test_an_import_through_faults_writes_the_local_store_in_the_cloud_profile(s3, site, kind, name, store, options):
    with Proxy(s3.endpoint, fault=flaky(0.1)) as proxy:
        convert(kind, s3.url(f"site/{name}"), s3.url(f"imported/{store}"), *options, env=proxy.env)
    assert s3.contents(f"imported/{store}") == contents(site.folder / store)


def test_real_files_import_from_urls(s3, data, tmp_path):
    source = data / "counts/pbmc_1k_citeseq.h5"
    convert("counts", s3.upload(source, "real/10x.h5"), tmp_path / "fetched", env=s3.env)
    convert("counts", source, tmp_path / "local")
    assert contents(tmp_path / "fetched") == contents(tmp_path / "local")


@pytest.mark.parametrize("name", ["out.h5ad", "out.zarr", "market"])
def test_exports_go_up_and_come_back(s3, site, tmp_path, name):
    url = s3.url(f"exported/{name}")
    convert("export", s3.url("site/cells.zarr"), url, env=s3.env)
    convert("export", site.folder / "cells.zarr", tmp_path / name, "--profile", "cloud")
    if name.endswith(".h5ad"):
        assert s3.get(f"exported/{name}") == (tmp_path / name).read_bytes()
    else:
        assert s3.contents(f"exported/{name}") == contents(tmp_path / name)
    if name.endswith(".zarr"):
        url = s3.upload(tmp_path / shutil.make_archive(tmp_path / "out", "zip", tmp_path / name), "exported/out.zip")
    elif name == "market":
        url = f"{s3.endpoint}/bucket/exported/market/matrix.mtx.gz?signature=none"
    convert("counts", url, tmp_path / "back", env=s3.env)
    assert np.array_equal(zarr.open_array(tmp_path / "back/RNA/counts")[:], site.counts.toarray())


def test_tables_go_up_whole_and_replace_only_if_asked(s3, site, tmp_path):
    windows(site.folder, "-o", s3.url("tables/w.tsv"), env=s3.env)
    assert "already exists" in refusal(
        cytearc, "grm", site.folder / "ours.vcz", "-o", s3.url("tables/w.tsv"), env=s3.env
    )
    assert s3.get("tables/w.tsv").decode() == site.windows
    for output in [s3.url("tables"), tmp_path]:
        cytearc("grm", site.folder / "ours.vcz", "-o", f"{output}/w.tsv", "--overwrite", env=s3.env)
        cytearc("grm", site.folder / "ours.vcz", "-o", f"{output}/grm.npy", env=s3.env)
        cytearc("scan", site.folder / "ours.vcz", "-o", f"{output}/scan", env=s3.env)
    found, expected = s3.contents("tables"), contents(tmp_path)
    assert found.keys() == expected.keys()
    assert [name for name in found if found[name] != expected[name] and not name.endswith(".html")] == []


def test_large_objects_go_up_in_parts_within_the_budget(s3, site, tmp_path):
    shutil.copytree(site.folder / "ours.vcz", tmp_path / "large.vcz")
    blob = np.random.default_rng(0).bytes(120 << 20)
    (tmp_path / "large.vcz/blob").write_bytes(blob)
    options = [*as_options(s3.options), "--mem-budget", "48M", "--threads", 1]
    assert peak_mebibytes("cytearc-convert", "repack", tmp_path / "large.vcz", s3.url("large"), *options) < 48 + 64
    assert peak_mebibytes("cytearc-convert", "repack", s3.url("large"), tmp_path / "back.vcz", *options) < 48 + 64
    assert (tmp_path / "back.vcz/blob").read_bytes() == blob
    s3.delete("large")


def test_a_run_kept_in_the_bucket_equals_a_local_one(s3, site, tmp_path):
    url = s3.upload(site.folder / "cells.zarr", "run.zarr")
    cytearc("pipeline", url, "--label", "a", *STAGES, env=s3.env)
    cytearc("pipeline", site.folder / "cells.zarr", "--label", "a", *STAGES, "--results", tmp_path / "results")
    assert s3.contents("run.zarr/cytearc_engine/results") == contents(tmp_path / "results/results")
    cytearc("pipeline", url, "--label", "b", *STAGES, env=s3.env)
    record = json.loads(cytearc("report", url, "--label", "b", "--json", env=s3.env).stdout)
    assert {stage["outcome"] for stage in record["stages"]} <= {"reused", "skipped"}
    cytearc("runs", url, "--delete", "a", "--delete", "b", env=s3.env)
    assert sorted(s3.keys("run.zarr/cytearc_engine")) == ["results/zarr.json", "runs/zarr.json", "zarr.json"]


def test_nothing_in_a_bucket_is_replaced_or_changed_in_place(s3, site, tmp_path):
    before, source = s3.contents("site/ours.vcz"), site.folder / "calls.vcf"
    for target, options, problem in [
        ("site/ours.vcz", [], "already exists"),
        ("site/ours.vcz", ["--overwrite"], "cannot replace a folder in one step"),
        ("site/cohort", ["--overwrite"], "is not a Zarr store"),
    ]:
        assert problem in refusal(convert, "vcf", source, s3.url(target), *options, env=s3.env)
    assert "inside the input" in refusal(
        convert, "repack", s3.url("site/ours.vcz"), s3.url("site/ours.vcz/a"), env=s3.env
    )
    cells = s3.url("site/cells.h5ad")
    assert "output too" in refusal(convert, "counts", cells, cells, "--overwrite", env=s3.env)
    assert s3.contents("site/ours.vcz") == before
    assert s3.get(f"site/cohort/{CLAIM}") is None


class Stalled(Proxy):
    """An import whose upload of the calls waits to be let through."""

    def __init__(self, s3, site, key, *options):
        self.reached, self.released = threading.Event(), threading.Event()
        super().__init__(s3.endpoint, fault=self.stall)
        self.arguments = ["vcf", site.folder / "calls.vcf", s3.url(key), *options]

    def stall(self, method, path):
        if method == "PUT" and "call_genotype/c" in path and not self.released.is_set():
            self.reached.set()
            self.released.wait(60)
            return "drop"
        return None

    def __enter__(self):
        super().__enter__()
        started = command("cytearc-convert", *self.arguments)
        self.writer = subprocess.Popen(started, env=os.environ | self.env, stderr=subprocess.PIPE, text=True)
        assert self.reached.wait(60)
        return self

    def __exit__(self, *_):
        self.writer.kill()
        self.writer.wait()
        self.released.set()
        super().__exit__()


def test_a_killed_upload_never_opens_and_is_taken_over(s3, site):
    with Stalled(s3, site, "killed", "--storage-option=claim_timeout=3") as stalled:
        assert "another process" in refusal(convert, *stalled.arguments, env=s3.env)
    assert "unfinished" in refusal(cytearc, "info", s3.url("killed"), env=s3.env)
    s3.put("killed/notes.txt", b"mine")
    assert "is not a Zarr store" in refusal(convert, *stalled.arguments, env=s3.env)
    assert s3.contents("killed") == {"notes.txt": b"mine"}
    s3.delete("killed")
    with Stalled(s3, site, "killed"):
        pass
    convert(*stalled.arguments, env=s3.env)
    assert s3.contents("killed") == contents(site.folder / "ours.vcz")


def test_a_writer_elsewhere_that_falls_silent_loses_its_claim(s3, site):
    with Stalled(s3, site, "silent", "--storage-option=claim_timeout=0.6") as stalled:
        stalled.writer.send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        s3.put(f"silent/{CLAIM}", json.dumps(json.loads(s3.get(f"silent/{CLAIM}")) | {"machine": "other"}).encode())
        assert (
            "waiting up to 600ms"
            in convert(*stalled.arguments, "--exclude-fields", "INFO", "--variant-chunk", 500, env=s3.env).stderr
        )
        winner = s3.contents("silent")
        stalled.writer.send_signal(signal.SIGCONT)
        stalled.released.set()
        assert stalled.writer.wait(60) == 1
    assert s3.contents("silent").items() >= winner.items()
    cytearc("verify", s3.url("silent"), env=s3.env)


def test_a_failed_upload_leaves_nothing(s3, site):
    with Proxy(s3.endpoint, fault=lambda method, path: "503" if "call_genotype/c" in path else None) as proxy:
        arguments = ["vcf", site.folder / "calls.vcf", s3.url("failed"), "--storage-option=retries=1"]
        assert "cannot write s3://bucket/failed/call_genotype/c/0" in refusal(convert, *arguments, env=proxy.env)
    assert s3.keys("failed") == []


# Credentials and services.


def test_credentials_come_from_options_the_environment_or_a_profile(s3, site, tmp_path):
    url, wrong = s3.url("site/cells.zarr"), s3.env | {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}
    message = refusal(cytearc, "qc", url, "--log-level", "debug", env=wrong)
    assert "403" in message and "anonymous=true" in message and "dummy-key" not in message
    for options in [s3.options, {"anonymous": "true"}, {"anon@s3://bucket/site": "true"}]:
        assert cytearc("qc", url, *as_options(options), env=wrong).stdout == site.qc
    assert "403" in refusal(cytearc, "qc", url, "--storage-option=anon@s3://bucket/sit=true", env=wrong)
    assert "403" in refusal(convert, "repack", url, s3.url("denied"), "--storage-option=anonymous=true", env=s3.env)
    assert "no storage option 'regoin'" in refusal(cytearc, "qc", url, "--storage-option=regoin=x", env=s3.env)
    keys = f"[other]\naws_access_key_id=no\n[lab]\r\naws_access_key_id = dummy-key\r\naws_secret_access_key = {SECRET}"
    (tmp_path / "keys").write_text(keys)
    profile = wrong | {"AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "keys")}
    assert cytearc("qc", url, "--storage-option=profile=lab", env=profile).stdout == site.qc


def test_no_credential_is_shown_or_stored(s3, site, tmp_path):
    basic = "Basic " + base64.b64encode(b"me:s3cret/1").decode()
    admits = lambda got: got.headers["Authorization"] == basic and got.path.endswith("?sig=s3cret2")  # noqa: E731
    shutil.copytree(site.folder, tmp_path / "site")
    zarr.consolidate_metadata(tmp_path / "site/cells.zarr")
    out, said = tmp_path / "out", []
    out.mkdir()
    with static_server(tmp_path / "site", admits) as server:
        at = lambda name, end="": server.endpoint.replace("//", "//me:s3cret%2F1@") + f"/{name}?sig=s3cret2{end}"  # noqa: E731
        cohort = [at("cohort/calls.vcz"), "--pops", at("cohort/pops.tsv"), "--accessible", at("mask.bed")]
        for program, code, *arguments in [
            (cytearc, 0, "info", at("cells.zarr")),
            (cytearc, 0, "verify", at("cells.zarr")),
            (cytearc, 0, "scan", *cohort, "-o", out / "scan"),
            (cytearc, 0, "pipeline", at("cells.zarr"), "--label", "a", *STAGES, "--results", out / "results"),
            (
                cytearc,
                0,
                "report",
                at("cells.zarr"),
                "--label",
                "a",
                "--results",
                out / "results",
                "--html",
                out / "a.html",
            ),
            (convert, 0, "counts", at("cells.h5ad"), out / "cells"),
            (convert, 0, "vcf", at("calls.vcf"), out / "calls"),
            (convert, 1, "vcf", at("cells.h5ad"), out / "not"),
            (convert, 1, "counts", at("absent.h5ad"), out / "not"),
            (cytearc, 2, "info", "one", at("too many")),
            (convert, 1, "mount", at("cells.zarr"), out / "not"),
            (cytearc, 1, "qc", at("cells.zarr", "x")),
            (cytearc, 1, "qc", at("cells.zarr"), "--mem-budget", "1M"),
            (cytearc, 1, "qc", "s3://dummy-key:s3cret/3@bucket/cells.zarr"),
        ]:
            done = program(*arguments, "--log-level", "debug", code=code, env=s3.env)
            said += [done.stdout.encode(), done.stderr.encode()]
        options = {"http_username": "me", "http_password": "s3cret/1", "http_query": "sig=s3cret2"}
        convert("mount", f"{server.endpoint}/cells.zarr", out / "mount", *as_options(options))
        for store in [
            cytearc_engine.DataStore(at("cells.zarr")),
            cytearc_engine.DataStore(out / "mount", storage_options=options),
        ]:
            said += [repr(shown).encode() for shown in [store, store.RNA, store.cells]]
    assert [text for text in [*said, *contents(out).values()] if b"s3cret" in text] == []


def test_google_and_azure_through_their_endpoint_settings(s3, site):
    """SeaweedFS answers the reads of both clients, as they differ from S3's only in how they are signed."""
    google = {"google_base_url": s3.endpoint, "anonymous": "true"}
    assert cytearc("qc", "gs://bucket/site/cells.zarr", *as_options(google)).stdout == site.qc
    azure = {"azure_endpoint": s3.endpoint, "account_name": "dummy", "anonymous": "true"}
    assert (
        cytearc("grm", "az://bucket/site/ours.vcz", *as_options(azure)).stdout
        == cytearc("grm", site.folder / "ours.vcz").stdout
    )


@pytest.mark.parametrize(("location", "revision"), [("datasets/lab/atlas@v1", "/v1"), ("buckets/lab/atlas", "")])
def test_the_hub_through_its_endpoint_setting(site, location, revision):
    repository, tokens = location.removesuffix("@v1"), set()

    class Hub(Handler):
        def do_GET(self):
            path, _, query = urllib.parse.unquote(self.path).partition("?")
            if self.headers["Authorization"] != "Bearer dummy-token":
                self.answer(401)
            elif path.startswith(files := f"/{repository}/resolve{revision}/"):
                self.answer(302, headers={"Location": f"{store.endpoint}/{path.removeprefix(files)}"})
            elif (folder := site.folder / path.removeprefix(f"/api/{repository}/tree{revision}/")).is_dir():
                entries = [
                    {"type": "directory" if entry.is_dir() else "file", "path": str(entry.relative_to(site.folder))}
                    for entry in sorted(folder.iterdir())
                ]
                more = {} if query == "rest" else {"Link": f'<{hub.endpoint}{path}?rest>; rel="next"'}
                self.answer(200, json.dumps(entries[:1] if more else entries[1:]).encode(), more)
            else:
                self.answer(404)

    with (
        static_server(site.folder, lambda got: not tokens.add(got.headers["Authorization"])) as store,
        Server(Hub) as hub,
    ):
        environment = {"HF_ENDPOINT": hub.endpoint, "HF_TOKEN": "dummy-token"}
        assert cytearc("qc", f"hf://{location}/cells.zarr", env=environment).stdout == site.qc
        found = cytearc("info", f"hf://{location}/cells.zarr", "--json", env=environment).stdout
    assert found == cytearc("info", site.folder / "cells.zarr", "--json").stdout
    assert tokens == {None}


# The source cache.


def test_the_source_cache(s3, site, tmp_path):
    url, cache = s3.upload(site.folder / "cells.zarr", "cached.zarr"), tmp_path / "cache"
    convert("mount", url, tmp_path / "mount", env=s3.env)
    expected = cytearc("qc", site.folder / "cells.zarr", "--genes", "-").stdout

    def fetched(*options, **variables):
        """The requests for chunks of counts, as against their indexes."""
        with Proxy(s3.endpoint) as proxy:
            assert (
                cytearc("qc", tmp_path / "mount", "--genes", "-", *options, env=proxy.env | variables).stdout
                == expected
            )
        return {got.path for got in proxy.passed if "/counts/c/" in got.path and not got.range.startswith("bytes=-")}

    everything = fetched()
    assert fetched("--local-cache", cache, CYTEARC_SOURCE_CACHE_BYTES="0") == everything and not cache.exists()
    assert fetched("--local-cache", cache) == everything
    assert fetched("--local-cache", cache) == set()
    (file,) = cache.iterdir()
    assert (cache.stat().st_mode & 0o777, file.stat().st_mode & 0o777) == (0o700, 0o600)

    # Another version of an object is not served from it, though it has the same bytes.
    time.sleep(1)
    s3.put("cached.zarr/RNA/counts/c/0/0", s3.get("cached.zarr/RNA/counts/c/0/0"))
    assert fetched("--local-cache", cache) == {"/bucket/cached.zarr/RNA/counts/c/0/0"}

    # Nor is a damaged block. A smaller bound cuts the file down.
    small = {"CYTEARC_SOURCE_CACHE_BYTES": "2200k"}
    fetched("--local-cache", cache, **small)
    assert fetched("--local-cache", cache, **small) == set()
    damaged = np.fromfile(file, "u1")
    assert len(damaged) <= 2_200_000
    damaged[4096 + 100 :: 128 << 10] ^= 1
    damaged.tofile(file)
    assert fetched("--local-cache", cache, **small) == everything

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: fetched("--local-cache", cache, CYTEARC_SOURCE_CACHE_BYTES="300k"), range(4)))
    file.chmod(0o644)
    assert "others may read" in refusal(cytearc, "qc", tmp_path / "mount", "--local-cache", cache, env=s3.env)


@pytest.mark.parametrize("bound", ["2G", "700k"])
def test_any_ranges_come_exactly_from_the_cache(s3, tmp_path, monkeypatch, bound):
    """Shards of many blocks, whose chunks start anywhere in them."""
    random = np.random.default_rng(0)
    counts = random.integers(0, 60000, (900, 700)).astype("f4")
    url = s3.upload(imported(counts, tmp_path / "dense.zarr", "--chunk-bytes", "90k", "--unit-bytes", "2M"), bound)
    convert("mount", url, tmp_path / "mount", env=s3.env)
    monkeypatch.setenv("CYTEARC_SOURCE_CACHE_BYTES", bound)
    stored = cytearc_engine.DataStore(tmp_path / "mount", storage_options=s3.options, tmp_dir=tmp_path).RNA.counts
    for _ in range(12):
        cells, genes = (random.choice(size, random.choice([1, 3, size // 2])) for size in counts.shape)
        assert np.array_equal(stored.read(cells, genes).toarray(), counts[cells][:, genes])
