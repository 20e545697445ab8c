"""A mount gives its source's results, and a composite those of the merge, without a count of their own."""

import itertools
import json
import shutil
from pathlib import Path

import anndata
import cytearc as peer
import cytearc_engine as engine
import numpy as np
import pandas as pd
import pytest
import zarr
from cytearc.composite import create_composite
from runs import imported, pipeline, planted_counts
from servers import KEY, SECRET, Proxy, flaky, python_server
from stores import fingerprint
from support import contents, convert, cytearc, own_attributes, random_counts, refusal
from test_reshape import conditions, sample

SMALL_CHUNKS = ["--unit-bytes", "200k", "--chunk-bytes", "40k"]


def attributes(store):
    return json.loads((store / "zarr.json").read_text())["attributes"]


def results(store, *options):
    """Every stored result of a run that has all the stages of one assay."""
    run = pipeline(store, "all", "--set", "membership_strength=true", *options)
    assert {"markers", "doublets"} <= set(run.stages("computed"))
    return contents(run.folder / "results")


def measures(store):
    genes = store.with_suffix(".genes.tsv")
    return cytearc("qc", store, "--genes", genes, "--overwrite").stdout, genes.read_text()


def own_counts(store):
    return [name for name in contents(store) if "/counts/" in name or "/countsT/" in name]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Three samples. The second lacks some genes, and the third has its own order, a wider type and Zstandard."""
    folder, cells = tmp_path_factory.mktemp("samples"), planted_counts(600, 900, types=4)
    third = cells[400:, np.random.default_rng(0).permutation(900)[:850]].copy()
    third.X.data[0] = 70_000
    return [
        imported(cells[:250].copy(), folder / "a.zarr", *SMALL_CHUNKS),
        imported(cells[250:400, np.arange(900) % 11 != 7].copy(), folder / "b.zarr"),
        imported(third, folder / "c.zarr", *SMALL_CHUNKS, "--profile", "cloud"),
    ]


@pytest.fixture
def small(tmp_path):
    cells = random_counts()
    cells.obs["type"], cells.var["family"] = ["B", "T"] * 60, ["x", "y", "z"] * 30
    cells.obsm["spatial"] = np.arange(240.0).reshape(120, 2)
    return imported(cells, tmp_path / "source.zarr")


def test_a_mount_gives_the_results_of_its_source_and_leaves_it_alone(samples, tmp_path):
    source, mount, before = samples[0], tmp_path / "mount.zarr", contents(samples[0])
    convert("mount", source.name, mount, cwd=source.parent)
    assert not own_counts(mount) and str(source) in cytearc("info", mount).stdout
    assert "both orientations of RNA agree" in cytearc("verify", mount).stdout
    copy = shutil.copytree(source, tmp_path / "copy.zarr")
    assert results(mount) == results(copy) and measures(mount) == measures(copy)
    cytearc("report", mount, "--label", "all", "--html", tmp_path / "report.html")
    convert("columns", mount, "--run", "all")
    convert("repack", mount, mount, "--overwrite")
    assert own_counts(mount) and "matrixSource" not in attributes(mount)
    assert cytearc("report", mount, "--label", "all").stdout and contents(source) == before


def test_a_mount_reuses_the_sound_results_of_its_source(samples, tmp_path):
    source, mount = shutil.copytree(samples[0], tmp_path / "source.zarr"), tmp_path / "mount.zarr"
    first = pipeline(source, "first")

    def values(run):
        files = {name: data for name, data in contents(run.folder / "results").items() if name.count("/") > 1}
        return files, [own_attributes(zarr.open_group(run.path(name), mode="r")) for name in run.record["outputs"]]

    expected = values(first)
    (first.path("pca") / "values/c/0/0").write_bytes(b"damaged")
    before = contents(source)
    convert("mount", source, mount)
    again = pipeline(mount, "first")
    assert again.stages("computed") == {"pca"} and values(again) == expected
    cytearc("report", mount, "--label", "first", "--results", first.folder)
    assert "a source of" in refusal(cytearc, "runs", mount, "--delete", "first", "--results", first.folder)
    assert contents(source) == before


@pytest.mark.parametrize("join", ["outer", "inner"])
def test_the_pipeline_on_a_composite_gives_the_bits_of_the_merge(samples, tmp_path, join):
    merged, composite, before = tmp_path / "merged.zarr", tmp_path / "composite.zarr", contents(samples[0].parent)
    convert("merge", *samples, merged, "--join", join)
    convert("composite", *samples, composite, "--join", join)
    assert not own_counts(composite) and fingerprint(composite) == fingerprint(merged)
    assert results(composite, "--threads", 3) == results(merged)
    assert measures(composite) == measures(merged) and contents(samples[0].parent) == before


@pytest.mark.parametrize("seed", range(10))
def test_every_command_reads_a_composite_as_it_reads_the_merge(tmp_path, seed):
    random, inputs = np.random.default_rng(seed), []
    for name in "abc"[: random.integers(2, 4)]:
        limits, layout = conditions(random)
        inputs.append(imported(sample(random, name), tmp_path / f"{name}.zarr", *limits, *layout))
    options, outputs = ["--join", random.choice(["outer", "inner"]), *conditions(random)[0]], []
    for command in ["merge", "composite"]:
        store, folder = tmp_path / f"{command}.zarr", tmp_path / command
        folder.mkdir()
        convert(command, *inputs, store, *options)
        cytearc("verify", store)
        convert("subset", store, folder / "part", "--where", "depth<70", "--features-where", "length>=100")
        convert("merge", store, inputs[0], folder / "more", "--names", "x,y", "--source-column", "again")
        convert("export", store, folder / "cells.h5ad")
        convert("export", store, folder / "market")
        convert("repack", store, folder / "whole")
        outputs.append((contents(folder), measures(store)))
    assert outputs[0][1] == outputs[1][1] and outputs[0][0].keys() == outputs[1][0].keys()
    assert [name for name, data in outputs[0][0].items() if data != outputs[1][0][name]] == []
    dense = [
        peer.DataStore(str(tmp_path / f"{name}.zarr"), zarr_mode="r").RNA.rawData for name in ["merge", "composite"]
    ]
    np.testing.assert_array_equal(dense[0].compute(), dense[1].compute())


def test_several_assays_and_an_input_that_lacks_one(data, tmp_path):
    whole, first, second, third = (tmp_path / f"{name}.zarr" for name in ["whole", "first", "second", "third"])
    convert("counts", data / "counts/pbmc_1k_citeseq.h5", whole)
    convert("subset", whole, first, "--where", "RNA_nCounts<3000")
    convert("subset", whole, second, "--where", "RNA_nCounts>9000")
    convert("subset", whole, third, "--where", "RNA_nCounts>12000", "--assays", "RNA")
    found = []
    for command in ["merge", "composite"]:
        both, gappy = tmp_path / f"{command}.zarr", tmp_path / f"{command}_gappy.zarr"
        convert(command, first, second, both)
        run = pipeline(both, "wnn", "--integrate", "ADT", "--pca-dims", 8, "--skip", "umap,doublets")
        convert(command, first, third, second, gappy)
        cytearc("verify", gappy)
        found.append((contents(run.folder / "results"), cytearc("qc", gappy, "--assay", "ADT").stdout))
    assert found[0] == found[1]


def test_cytearc_opens_our_mount_and_we_open_its(small, tmp_path):
    ours, theirs = tmp_path / "ours.zarr", tmp_path / "theirs.zarr"
    convert("mount", small, ours)
    convert("group", ours, "families", "--by", "family")
    opened = peer.DataStore(str(ours))
    np.testing.assert_array_equal(opened.RNA.rawData.compute(), random_counts().X.toarray())
    assert opened.families.rawData.compute().shape == (120, 3)
    peer.mount_datastore(str(small), str(theirs))
    assert attributes(theirs)["matrixSource"] == attributes(ours)["matrixSource"]
    assert measures(theirs) == measures(small)
    cytearc("verify", theirs)


def test_we_open_a_composite_that_cytearc_shuffled(samples, tmp_path):
    theirs, whole = tmp_path / "theirs.zarr", tmp_path / "whole.zarr"
    sources = {store.stem: peer.DataStore(str(store), zarr_mode="r") for store in samples}
    made = create_composite(sources, at=theirs, features="union", rows={"a": np.arange(3, 250, 2)}, nthreads=1)
    assert np.any(np.diff(zarr.open_array(theirs / "_composite/sourceRows")[:30]) < 0)
    cytearc("verify", theirs)
    convert("repack", theirs, whole)
    np.testing.assert_array_equal(zarr.open_array(whole / "RNA/counts")[:], made.RNA.rawData.compute())
    assert results(theirs) == results(whole) and measures(theirs) == measures(whole)
    zarr.open_array(theirs / "_composite/sourceRows", mode="r+")[0] += 1
    assert "not the map that the composite was made with" in refusal(cytearc, "info", theirs)


def test_mounts_and_composites_nest(samples, tmp_path):
    mount, again, inner, outer, top, merged = (tmp_path / f"{name}.zarr" for name in "mnopqr")
    convert("mount", samples[0], mount)
    convert("mount", mount, again)
    convert("composite", samples[2], again, inner, "--join", "inner", "--source-column", "first")
    convert("composite", samples[1], inner, outer)
    convert("merge", samples[1], inner, merged)
    convert("mount", outer, top)
    shutil.rmtree(mount)
    shutil.rmtree(again)
    cytearc("verify", top)
    assert fingerprint(top) == fingerprint(merged) and measures(top) == measures(merged)
    assert "would change" in refusal(convert, "repack", top, samples[0], "--overwrite")


@pytest.mark.parametrize("command", ["mount", "composite"])
def test_no_output_touches_a_source(small, tmp_path, command):
    store, other = tmp_path / "view.zarr", imported(random_counts(seed=1), tmp_path / "other.zarr")
    convert(command, small, store)
    (tmp_path / "link").symlink_to(small)
    before = contents(small)
    for output in [small, "link", "./missing/../source.zarr/", small / "RNA", "link/new/deeper", f"file://{small}"]:
        for arguments in [["repack"], ["subset", "--where", "type=B"], ["export"], ["mount"], ["merge", other]]:
            assert "a source of" in refusal(convert, *arguments, store, output, "--overwrite", cwd=tmp_path)
        refusal(convert, command, small, output, "--overwrite", cwd=tmp_path)
    assert "a source of" in refusal(cytearc, "pipeline", store, "--label", "a", "--results", small / "results")
    assert "a source of" in refusal(cytearc, "qc", store, "-o", small / "zarr.json", "--overwrite")
    assert "never replaces" in refusal(convert, command, other, small, "--overwrite")
    convert(command, small, store, "--overwrite")
    assert "already exists" in refusal(convert, command, small, store)
    (tmp_path / "extra.csv").write_text("id,extra\nc1,5\n")
    convert("columns", store, tmp_path / "extra.csv")
    convert("group", store, "families", "--by", "family")
    convert("group", store, "families", "--by", "family", "--overwrite")
    assert contents(small) == before


@pytest.mark.parametrize("command", ["mount", "composite"])
def test_a_source_is_known_by_its_identity(small, tmp_path, command):
    store, moved = tmp_path / "view.zarr", tmp_path / "moved.zarr"
    convert(command, small, store)
    expected = measures(store)
    convert("repack", small, small, "--overwrite", "--profile", "cloud", "--unit-bytes", 2000, "--chunk-bytes", 500)
    store = store.rename(tmp_path / "renamed.zarr")
    assert measures(store) == expected

    small.rename(moved)
    assert "cytearc-convert relink" in refusal(cytearc, "qc", store)
    one_count, one_name = random_counts(), random_counts()
    one_count.X.data[5] += 1
    one_name.obs_names = ["other", *one_name.obs_names[1:]]
    for changed in [one_count, one_name, random_counts(cells=50)]:
        imported(changed, small, "--overwrite")
        assert f"its source {small} has changed" in refusal(cytearc, "qc", store)
        assert "those of no source" in refusal(convert, "relink", store, small)
    convert("relink", store, moved)
    assert measures(store) == expected

    assert "lead back to itself" in refusal(convert, "relink", store, store)
    shutil.rmtree(moved)
    assert "lead back to itself" in refusal(cytearc, "info", store.rename(moved))


def test_a_store_that_cytearc_has_not_prepared_can_be_a_source(tmp_path):
    source, mount = tmp_path / "source.zarr", tmp_path / "mount.zarr"
    random_counts().write_h5ad(tmp_path / "cells.h5ad")
    reader = peer.H5adReader(str(tmp_path / "cells.h5ad"), feature_name_key="_index")
    peer.H5adToZarr(reader, str(source), assay_name="RNA").dump()
    convert("mount", source, mount)
    expected = measures(source)
    assert measures(mount) == expected
    peer.DataStore(str(source))
    assert measures(mount) == expected


def test_a_mount_keeps_tables_and_embeddings(small, tmp_path):
    convert("mount", small, tmp_path / "mount.zarr")
    for store in ["mount", "source"]:
        convert("export", tmp_path / f"{store}.zarr", tmp_path / f"{store}_out.h5ad")
    ours, expected = (anndata.read_h5ad(tmp_path / f"{store}_out.h5ad") for store in ["mount", "source"])
    pd.testing.assert_frame_equal(ours.obs, expected.obs)
    np.testing.assert_array_equal(ours.obsm["spatial"], np.arange(240.0).reshape(120, 2))


@pytest.mark.parametrize("command", ["mount", "composite"])
def test_an_address_with_a_secret_is_not_recorded(tmp_path, command):
    for address in ["http://me:hunter2@127.0.0.1:9/a.zarr", "http://127.0.0.1:9/a.zarr?token=hunter2"]:
        message = refusal(convert, command, address, tmp_path / "view.zarr")
        assert "never recorded" in message and "hunter2" not in message
    assert not list(tmp_path.iterdir())


def test_python_mounts_and_relinks(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="no assay 'ADT'"):
        engine.mount_datastore("source.zarr", "mount.zarr", default_assay="ADT")
    mount = engine.mount_datastore("source.zarr", at="mount.zarr", nthreads=1)
    mount.cells.insert("mine", np.arange(120))
    assert "mine" not in engine.DataStore(small).cells.columns
    with pytest.raises(ValueError, match="a source of"):
        engine.DataStore("mount.zarr", results=small / "results").snapshot_cell_selection()
    again = engine.relink("mount.zarr", small.rename("moved.zarr"))
    assert (again.RNA.counts.read() != random_counts().X).nnz == 0


@pytest.mark.parametrize("features", ["union", "intersection"])
def test_python_reads_any_slice_of_a_composite_of_some_rows(samples, tmp_path, features):
    random, stores = np.random.default_rng(1), {path.stem: engine.DataStore(path) for path in samples}
    rows = {"a": random.permutation(250)[:70], "c": random.random(200) < 0.5}
    composite = engine.create_composite(stores | {"b": samples[1]}, at=tmp_path / "c", features=features, rows=rows)
    kept = {"a": np.sort(rows["a"]), "b": slice(None), "c": rows["c"]}
    parts = {
        name: anndata.read_h5ad(path.with_suffix(".h5ad"))[kept[name]]
        for name, path in zip("abc", samples, strict=True)
    }
    expected = anndata.concat(parts, join={"union": "outer", "intersection": "inner"}[features], label="dataset")
    genes = composite.RNA.feats.fetch_all("ids")
    assert sorted(genes) == sorted(expected.var_names)
    dense = expected[:, genes].X.toarray()
    assert list(composite.cells.fetch_all("ids")) == list(expected.obs.dataset.astype(str) + "__" + expected.obs_names)
    assert list(composite.cells.fetch_all("type")) == list(expected.obs.type)
    picks = lambda size: [slice(None), slice(60, 240), random.integers(size, size=9), [size - 1]]  # noqa: E731
    for cells, columns in itertools.product(picks(len(dense)), picks(len(genes))):
        np.testing.assert_array_equal(composite.RNA.counts.read(cells, columns).toarray(), dense[cells][:, columns])
    np.testing.assert_array_equal(peer.DataStore(str(tmp_path / "c")).RNA.rawData.compute(), dense)
    assert results(tmp_path / "c") == results(Path(composite.subset(tmp_path / "whole").zarr_loc))


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ({"x": [1]}, "no source 'x'"),
        ({"a": [1, 1]}, "given twice"),
        ({"a": [120]}, "no cell 120"),
        ({"a": [-1]}, "neither a mask nor"),
        ({"a": [True]}, "120 cells, and its mask 1"),
        ({"a": []}, "no cell of any input"),
    ],
)
def test_bad_rows_are_refused(small, tmp_path, rows, problem):
    with pytest.raises(ValueError, match=problem):
        engine.create_composite({"a": small}, at=tmp_path / "composite.zarr", rows=rows)
    assert not (tmp_path / "composite.zarr").exists()


def test_a_composite_of_stores_in_a_bucket_on_the_web_and_on_disk(samples, s3, tmp_path):
    merged, composite, mount = (tmp_path / f"{name}.zarr" for name in ["merged", "composite", "mount"])
    convert("merge", *samples, merged)
    url, before = s3.upload(samples[0], "composite/a.zarr"), contents(samples[0])
    own = [f"--source-option=a:{name}={value}" for name, value in s3.options.items()]
    with python_server(samples[1].parent) as web:
        convert("composite", url, f"{web.endpoint}/b.zarr", samples[2], composite, *own)
        assert fingerprint(composite) == fingerprint(merged)
        with Proxy(s3.endpoint, fault=flaky(0.05)) as proxy:
            cytearc("pipeline", composite, "--label", "all", "--set", "membership_strength=true", env=proxy.env)
        assert contents(composite / "cytearc_engine/results") == results(merged)
        opened = engine.DataStore(composite, source_storage_options={"a": s3.options})
        assert (opened.RNA.counts[:, [3, 700]] != engine.DataStore(merged).RNA.counts[:, [3, 700]]).nnz == 0
        assert "a source of" in refusal(convert, "repack", composite, f"{url}/inside", env=s3.env)
        convert("relink", composite, samples[1], samples[0])
    assert measures(composite) == measures(merged)

    mounted = engine.mount_datastore(url, mount, storage_options=s3.options)
    assert engine.create_composite({"a": mounted}, at=tmp_path / "over.zarr").RNA.counts[0].nnz > 0
    files = [data for store in [composite, mount, tmp_path / "over.zarr"] for data in contents(store).values()]
    assert not any(secret.encode() in data for secret in [KEY, SECRET, s3.endpoint] for data in files)
    assert s3.contents("composite/a.zarr") == before
    s3.delete("composite/a.zarr")
    s3.upload(samples[1], "composite/a.zarr")
    assert f"its source {url} has changed" in refusal(cytearc, "qc", mount, env=s3.env)
    assert "a mount is a local store" in refusal(convert, "mount", samples[0], s3.url("composite/m"), env=s3.env)
