"""The pipeline on a mount of a store in S3, behind a proxy that adds 30 ms to every request."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

import inputs
import numpy as np
import pipeline
from measure import ROOT, Cost, ours, peer, publish

sys.path.append(str(ROOT / "tests"))
from servers import S3, Proxy

DELAY = 0.03


def race(folder: Path, work: Path) -> None:
    source, mount, cache, rows = inputs.counts(folder), work / "mount", work / "cache", []
    peer("cytearc_import", source, work / "theirs.zarr")
    pipeline.imported(source, work / "ours.zarr")
    (work / "s3").mkdir()
    with contextlib.closing(S3(work / "s3")) as s3, Proxy(s3.endpoint, DELAY) as proxy:
        theirs, own = (s3.upload(work / name, name) for name in ["theirs.zarr", "ours.zarr"])
        os.environ |= proxy.env

        def row(name: str, cost: Cost) -> None:
            traffic = [f"{len(proxy.passed):,}", f"{sum(passed.bytes for passed in proxy.passed) / 1e6:,.0f} MB"]
            rows.append([name, *cost.cells(), *traffic, f"**{baseline.seconds / cost.seconds:.1f}×**"])

        def mount_and_run(url: str, *options: object) -> Cost:
            shutil.rmtree(mount, ignore_errors=True)
            proxy.passed.clear()
            made = ours("cytearc-convert", "mount", url, mount, repeats=1)
            run = ours("cytearc", "pipeline", mount, "--label", "race", *options, repeats=1)
            return Cost(made.seconds + run.seconds, max(made.mebibytes, run.mebibytes), "")

        baseline = peer("cytearc_saved_run", theirs, work / "peer.npz")
        row("CyteArc 1.3.0, on its own store", baseline)
        kept = ["--local-cache", cache]
        for name, url, options in [
            ("`cytearc pipeline`, on CyteArc's store", theirs, []),
            ("`cytearc pipeline`, on ours", own, kept),
            ("the same, with its `--local-cache` kept", own, kept),
        ]:
            row(name, mount_and_run(url, "--mem-budget", "1G", *options))

    record = pipeline.pipeline(work / "ours.zarr", work / "results")[1]
    local = pipeline.our_arrays(work / "results", record)
    for name, array in pipeline.our_arrays(mount / "cytearc_engine", record).items():
        assert np.array_equal(array, local[name], equal_nan=True), name
    saved = np.load(work / "peer.npz")
    assert np.array_equal(saved["kept"], local["kept"])
    assert abs(np.corrcoef(saved["pca"][:, 0], local["pca"][:, 0])[0, 1]) > 0.99
    publish("remote", ["Mount and pipeline", "Time", "Peak memory", "Requests", "Fetched", "Speed"], rows)
