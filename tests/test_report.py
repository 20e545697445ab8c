"""A run's report: as text, as tables and as a page."""

import base64
import io
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from runs import imported, pipeline, planted_counts
from support import cytearc, refusal, table

HOSTILE = '<img src=x onerror="alert(1)">'


@pytest.fixture(scope="module")
def counts():
    counts = planted_counts(400, 800, types=4)
    counts.obs["note"] = np.where(np.arange(400) % 2, HOSTILE, "=1+1")
    counts.obs["age"] = pd.array([None if cell % 5 == 0 else cell for cell in range(400)], dtype="Int64")
    counts.obs["clusters"] = "older"
    counts.var_names = [name.replace("G", "<b>") for name in counts.var_names]
    return counts


@pytest.fixture(scope="module")
def run(counts, tmp_path_factory):
    store = imported(counts, tmp_path_factory.mktemp("report") / "cells.zarr")
    return pipeline(store, "<i>run", "--threads", 2, "--mem-budget", "1G")


def test_text_and_json_name_stages_limits_and_settings(run):
    text = cytearc("report", *run.where).stdout
    assert run.record["version"] in cytearc("--version").stdout and run.record["version"] in text
    assert "budget 1.0 GiB, threads 2" in text and "dims=21" in text
    assert re.search(r"\numap +computed +\d\.\d\d s +[\d.]+ MiB", text)
    assert re.search(r"\ncell_cycle +skipped .*no gene", text)
    assert 0 < sum(stage["seconds"] for stage in run.record["stages"]) <= run.record["seconds"]


def test_the_cell_table_has_each_kept_cells_own_values(run, counts, tmp_path):
    cytearc("report", *run.where, "--cells", tmp_path / "cells.parquet")
    cells, expected = pd.read_parquet(tmp_path / "cells.parquet"), counts.obs[run("filtering")]
    assert len(expected) < 400 and list(cells.id) == list(expected.index) and list(cells.note) == list(expected.note)
    np.testing.assert_array_equal(cells.age, expected.age.astype(float))
    np.testing.assert_array_equal(cells[["umap_1", "umap_2"]], run("umap"))
    np.testing.assert_array_equal(cells.clusters, run("clusters"))
    assert set(cells.store_clusters) == {"older"}
    text = table("report", *run.where, "--cells", "-")
    assert list(text) == list(cells) and "'=1+1" in set(text.note)
    np.testing.assert_array_equal(text.doublet_score, run("doublets"))


def test_the_marker_table_obeys_its_limits(run, tmp_path):
    cytearc("report", *run.where, "--markers", tmp_path / "all.parquet", "--all-genes")
    expected = pd.read_parquet(tmp_path / "all.parquet").query(
        "auc >= 0.9 & frac_exp >= 0.2 & p_value_adjusted <= 0.05"
    )
    found = table("report", *run.where, "--markers", "-", "--min-auc", 0.9)
    assert len(found) > 0 and list(found.name) == list(expected.name) and list(found.score) == list(expected.score)


def test_a_refused_report_writes_nothing(run, tmp_path):
    page, cells = ["--html", tmp_path / "page.html"], ["--cells", tmp_path / "cells.tsv"]
    assert "choose from clusters" in refusal(cytearc, "report", *run.where, *page, *cells, "--color", "clustres")
    assert "extension" in refusal(cytearc, "report", *run.where, *page, "--markers", tmp_path / "markers.xlsx")
    assert "two outputs" in refusal(cytearc, "report", *run.where, *cells, "--markers", cells[1])
    assert not list(tmp_path.iterdir())


def test_the_page_puts_each_cell_in_its_place_and_colour(run, tmp_path):
    cytearc("report", *run.where, "--html", tmp_path / "page.html", "--color", "clusters")
    html = (tmp_path / "page.html").read_text()
    (image,) = re.findall('base64,([^"]*)', html)
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(image))).convert("RGB"))
    places = run("umap").astype(float)
    x, y = (((places - places.min(0)) / np.ptp(places, axis=0) + 0.03) / 1.06 * len(pixels)).T
    drawn = [bytes(pixel).hex() for pixel in pixels[(len(pixels) - y).astype(int), x.astype(int)]]
    legend = {name: colour for colour, name in re.findall(r'background:#(\w+)"></i>(\d+)<', html)}
    assert len(set(legend.values())) == run("clusters").max()
    assert np.mean([legend[str(label)] == own for label, own in zip(run("clusters"), drawn, strict=True)]) > 0.97


def test_a_browser_shows_the_page_and_users_text_stays_text(run, tmp_path):
    page = tmp_path / "page.html"
    cytearc("report", *run.where, "--html", page)
    assert not re.search(r"<(script|img|b|link)\b|<i>|https?:", page.read_text())
    browser = shutil.which("chromium")
    if not browser:
        pytest.skip("chromium is not on the PATH")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    flags += [f"--screenshot={tmp_path / 'page.png'}", "--window-size=1200,3000", "--dump-dom"]
    dom = subprocess.run([browser, *flags, page.as_uri()], capture_output=True, text=True, check=True).stdout
    assert re.findall("<h2>([^<:]*)", dom) == ["Quality control", "Variance", "Embedding", "Markers", "Stages"]
    assert "&lt;img src=x" in dom and "&lt;b&gt;" in dom and dom.count("<circle") > 20
    colours = {bytes(colour).hex() for _, colour in Image.open(tmp_path / "page.png").convert("RGB").getcolors(2**24)}
    assert {"1f6fb4", "ee7a1a", "2c9a48", "d13434", "fde725"} <= colours


def test_the_demo_finds_its_planted_types(tmp_path):
    assert "markers" in cytearc("demo", "-o", tmp_path, "--cells", 1500, "--variants", 10).stdout
    cells = table("report", tmp_path / "cells.zarr", "--label", "demo", "--cells", "-")
    assert (pd.crosstab(cells.cell_type, cells.clusters) > 0).to_numpy().sum() == cells.clusters.nunique() == 8
    assert "cell_type" in (tmp_path / "cells.html").read_text()
