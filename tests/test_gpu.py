"""The GPU path without a GPU: NVRTC compiles the kernels, and a test double runs their source on the host."""

import importlib.metadata
import runpy
import subprocess
from pathlib import Path

import numcodecs
import numpy as np
import pandas as pd
import pytest
import twins
from runs import Run, imported, planted_counts
from support import contents, convert, cytearc, random_counts, refusal, table, write_populations, write_vcz

DOUBLE = Path(__file__).parent / "gpu_double"
KERNELS = sorted((Path(__file__).parent.parent / "compute/kernels").glob("*.cu"))
NO_CARD = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.stem)
def test_each_kernel_compiles_and_its_embedded_code_is_current(kernel):
    compiled = runpy.run_path(kernel.with_name("compile.py"))["compiled"]
    assert compiled(kernel) == kernel.with_suffix(".ptx").read_bytes(), "run compute/kernels/compile.py"
    assert compiled(kernel, "sm_90").startswith(b"\x7fELF")


class Double:
    def __init__(self, folder):
        self.folder = folder
        sources = [f'#include "{KERNELS[0].with_name("planes.cuh")}"']
        sources += [f'namespace {kernel.stem}_file {{\n#include "{kernel}"\n}}' for kernel in KERNELS]
        listed = ", ".join(f'{{"{kernel.stem}", (void*){kernel.stem}_file::{kernel.stem}}}' for kernel in KERNELS)
        (folder / "kernels.h").write_text("\n".join([*sources, f"#define KERNELS {{{listed}}}\n"]))
        checks = ["-Wall", "-Werror", "-fsanitize=undefined", "-fno-sanitize-recover=all"]
        build = ["c++", "-std=c++17", "-O2", "-shared", "-fPIC", *checks, f"-I{folder}", DOUBLE / "double.cpp"]
        subprocess.run([*build, "-lz", "-l:liblz4.so.1", "-l:libzstd.so.1", "-o", folder / "libcuda.so"], check=True)

    def env(self, **settings):
        paths = {"LD_LIBRARY_PATH": self.folder, "CYTEARC_NVCOMP": self.folder / "libcuda.so"}
        settings = {f"DOUBLE_{name.upper()}": value for name, value in settings.items()}
        return {name: str(value) for name, value in (paths | {"DOUBLE_LOG": self.folder / "log"} | settings).items()}

    def counts(self):
        """What the last run asked of the double."""
        return pd.read_table(self.folder / "log", header=None, index_col=0)[1]


@pytest.fixture(scope="module")
def double(tmp_path_factory):
    return Double(tmp_path_factory.mktemp("double"))


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """120 million alleles as bio2zarr encodes them, and our repacks of them."""
    folder, random = tmp_path_factory.mktemp("cohort"), np.random.default_rng(0)
    calls = np.zeros((3000, 20_000, 2), "i1")
    calls.ravel()[random.integers(calls.size, size=200_000)] = 1
    calls.ravel()[random.integers(calls.size, size=12)] = [-1, 2, 5] * 4
    blosc = numcodecs.Blosc("zstd", 7, shuffle=2)
    write_vcz(folder / "bio2zarr", calls, np.arange(3000) * 3 + 1, chunks=(1000, 8000), compressors=blosc)
    for profile in ["fast_local", "cloud"]:
        convert("repack", folder / "bio2zarr", folder / profile, "--profile", profile)
    pops = write_populations(folder / "pops.tsv", ["A", "B"] * 10_000)
    return lambda store, device="gpu": ["windows", folder / store, "--size", 500, "--pops", pops, "--device", device]


def test_the_doctor_finds_no_difference(double):
    report = cytearc("doctor", "--gpu", "--alleles", "100M", env=double.env()).stdout
    assert "Test double" in report and "226 inputs" in report
    assert all(kernel in report for kernel in ["count_alleles", "nearest", "pair_products"])
    assert (double.counts()[["LZ4", "Zstd", "Deflate"]] > 100).all()


def test_the_doctor_fails_on_a_wrong_answer(double):
    assert "gave a wrong answer" in cytearc("doctor", "--gpu", code=1, env=double.env(fault="bit:300")).stderr


@pytest.mark.parametrize("profile", ["fast_local", "cloud"])
def test_the_kernels_equal_their_naive_twins(double, tmp_path, profile):
    random = np.random.default_rng(2)
    calls = random.choice(
        np.array([0, 1, -1, -2, 2, 3, 9], "i1"), (200, 24, 2), p=[0.6, 0.2, 0.1, 0.03, 0.03, 0.02, 0.02]
    )
    positions, populations = np.arange(1, 201), {"A": list(range(0, 24, 2)), "B": list(range(1, 24, 2))}
    convert(
        "repack", write_vcz(tmp_path / "in", calls, positions, chunks=(64, 11)), tmp_path / "vcz", "--profile", profile
    )
    pops = write_populations(tmp_path / "pops", ["A", "B"] * 12)
    found = table("windows", tmp_path / "vcz", "--size", 7, "--pops", pops, "--device", "gpu", env=double.env())
    expected = pd.DataFrame(twins.windows(calls, positions, populations, 7, 7, 0, 200))
    expected.columns = expected.columns.str.removesuffix("_A_B")
    np.testing.assert_allclose(found[expected.columns], expected, rtol=1e-9)

    source = random_counts(cells=640, genes=700)
    source.write_h5ad(tmp_path / "in.h5ad")
    convert(
        "counts",
        tmp_path / "in.h5ad",
        tmp_path / "counts",
        "--profile",
        profile,
        "--unit-bytes",
        448_000,
        "--chunk-bytes",
        300_000,
    )
    dense, qc = source.X.toarray().astype("f8"), ["qc", tmp_path / "counts", "--device", "gpu"]
    cells, genes = (table(*qc, *options, env=double.env()) for options in [[], ["--genes", "-"]])
    np.testing.assert_array_equal(
        cells[["nCounts", "nFeatures", "percentMito"]].T,
        [dense.sum(1), (dense > 0).sum(1), 100 * dense[:, 0] / dense.sum(1)],
    )
    np.testing.assert_array_equal(genes[["nCounts", "nCells"]].T, [dense.sum(0), (dense > 0).sum(0)])


def test_pairs_and_gathered_haplotypes_are_the_same_on_both_devices(double, gappy, tmp_path):
    found = {}
    for device in ["cpu", "gpu"]:
        options = [*gappy.options, "--device", device]
        cytearc("scan", *options, "--stats", "pi,fst_wc", "-o", tmp_path / device, env=double.env())
        found[device] = [table(*job, *options, env=double.env()) for job in [["ibs"], ["r2", "--dosages"], ["grm"]]]
    assert contents(tmp_path / "gpu") == contents(tmp_path / "cpu")
    for on_gpu, on_cpu in zip(found["gpu"], found["cpu"], strict=True):
        pd.testing.assert_frame_equal(on_gpu, on_cpu, check_exact="grm" not in on_cpu, rtol=0, atol=1e-12)


def test_real_files_give_the_same_bytes_on_both_devices(double, data, unpack, tmp_path):
    vcz = unpack("variants/anopheles_x.vcz.tar.gz")
    convert("repack", vcz, tmp_path / "vcz")
    convert("counts", data / "counts/pbmc_1k_citeseq.h5", tmp_path / "counts")
    stores = [tmp_path / "counts", unpack("cytearc/fast_local.zarr.tar.gz"), unpack("cytearc/cloud.zarr.tar.gz")]
    region = ["--size", "10k", "-r", "X:9M-9.5M"]
    for job in [
        ["windows", vcz, *region],
        ["windows", tmp_path / "vcz", *region],
        *(["qc", store] for store in stores),
    ]:
        assert cytearc(*job, "--device", "gpu", env=double.env()).stdout == cytearc(*job, "--device", "cpu").stdout


def test_neighbours_and_doublets_are_the_same_on_both_devices(double, tmp_path):
    store = imported(planted_counts(cells=600, genes=400), tmp_path / "cells.zarr")
    options = ["--label", "a", "--pca-dims", 8, "--skip", "cell_cycle,umap,leiden,paris", "--log-level", "debug"]
    runs = []
    for device, settings in [("cpu", {}), ("gpu", {}), ("auto", {"CYTEARC_GPU_POINTS_FROM": "1k"})]:
        where = ["--results", tmp_path / device, "--device", device]
        log = cytearc("pipeline", store, *options, *where, env=double.env() | settings).stderr
        # Only the doublets' search has a thousand points.
        assert ("neighbours on the CPU" in log, "neighbours on the GPU" in log) == (device == "auto", device != "cpu")
        run = Run(store, "a", tmp_path / device)
        runs.append([run("neighbors", "indices"), run("neighbors", "distances"), run("doublets")])
    np.testing.assert_equal(runs[1:], [runs[0]] * 2)

    where = ["--results", tmp_path / "failed", "--device", "gpu"]
    failed = refusal(cytearc, "pipeline", store, *options, *where, env=double.env(memory=1 << 20))
    assert "the card has 1.0 MiB free" in failed


def test_only_what_matters_goes_up_and_unchecked_zstd_never_does(double, cohort):
    expected = cytearc(*cohort("bio2zarr", "cpu")).stdout
    done = cytearc(*cohort("bio2zarr"), env=double.env())
    assert done.stdout == expected and "the CPU decodes" in done.stderr and "cytearc-convert repack" in done.stderr
    planes = double.counts()
    assert planes["bytes up"] < 144e6 / 5 and planes["Zstd"] < 10
    for profile, codec, version in [("fast_local", "LZ4", 5300), ("cloud", "Zstd", 6000)]:
        assert cytearc(*cohort(profile), env=double.env(nvcomp=version)).stdout == expected
        streams = double.counts()
        assert streams[codec] > 200 and streams["bytes up"] < 2e6 and streams["bytes decoded"] < 144e6 / 5


def test_batches_shrink_to_the_free_memory_and_overlap(double, cohort):
    expected, launches = cytearc(*cohort("cloud", "cpu")).stdout, []
    for memory in [1 << 30, 26 << 20]:
        assert cytearc(*cohort("cloud"), "--threads", 1, env=double.env(memory=memory)).stdout == expected
        assert double.counts()["most memory"] < memory
        launches.append(double.counts()["cuLaunchKernel"])
    assert launches[0] < launches[1]
    assert "the card has 10.0 MiB free" in refusal(cytearc, *cohort("cloud"), env=double.env(memory=10 << 20))

    assert cytearc(*cohort("bio2zarr"), "--threads", 1, "--mem-budget", "24M", env=double.env()).stdout == expected
    assert double.counts()["cuLaunchKernel"] > 2 * double.counts()["cuMemAlloc_v2"]
    assert double.counts()["most busy streams"] == 2


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("cuInit:1", "found no card"),
        ("cuMemAlloc_v2:4", "could not allocate memory on the card"),
        ("cuMemHostAlloc:3", "could not pin memory"),
        ("cuModuleLoadData:1", "could not load a kernel"),
        ("cuMemcpyHtoDAsync_v2:9", "could not copy to the card"),
        ("cuLaunchKernel:4", "could not launch a kernel"),
        ("cuStreamSynchronize:9", "could not finish a batch"),
        ("decompress:3", "nvCOMP could not start decoding (status 1000)"),
        ("status:50", "nvCOMP gave status 12"),
        ("size:50", "nvCOMP gave status 0 and"),
        ("bit:1", "gave a wrong answer"),
    ],
)
def test_every_failure_is_reported(double, cohort, tmp_path, fault, expected):
    assert expected in refusal(cytearc, *cohort("fast_local"), "-o", tmp_path / "out.tsv", env=double.env(fault=fault))
    assert not list(tmp_path.iterdir())


def test_damage_is_named_and_never_reaches_an_unsafe_decoder(double, tmp_path):
    calls = (np.random.default_rng(0).random((64, 512, 2)) < 0.02).astype("i1")
    unchecked = write_vcz(
        tmp_path / "lz4", calls, range(1, 65), chunks=(64, 512), compressors=numcodecs.Blosc("lz4", shuffle=2)
    )
    convert("repack", unchecked, tmp_path / "zstd", "--profile", "cloud")
    for chunk in [unchecked / "call_genotype/0.0.0", tmp_path / "zstd/call_genotype/c/0/0/0"]:
        chunk.write_bytes(chunk.read_bytes()[:30] + b"\xf0" * 100 + chunk.read_bytes()[130:])
        store = tmp_path / chunk.relative_to(tmp_path).parts[0]
        assert f"{chunk} is damaged" in refusal(
            cytearc, "windows", store, "--size", 9, "--device", "gpu", env=double.env()
        )


def test_auto_takes_the_gpu_only_where_it_is_known_to_win(double, cohort):
    def log(store, least, **settings):
        done = cytearc(
            *cohort(store, "auto"), "--log-level", "debug", env=double.env(**settings) | {"CYTEARC_GPU_FROM": least}
        )
        assert done.stdout == cytearc(*cohort(store, "cpu")).stdout
        return done.stderr

    assert "on the CPU: no measurement" in log("cloud", "")
    assert "on the CPU: 144000000 elements are fewer" in log("cloud", "1G")
    assert "on the CPU: it would have to decode" in log("bio2zarr", "1M")
    assert "counting alleles on the GPU" in log("cloud", "1M")
    for fault in ["cuInit:1", "bit:1"]:
        assert "warning: counting alleles on the CPU instead" in log("cloud", "1M", fault=fault)


def test_what_is_absent_or_too_old_is_named_with_its_remedy(double, cohort, tmp_path):
    for env, expected in [
        (NO_CARD, "driver"),
        (double.env(driver=12080), "the driver is for CUDA 12.8"),
        (double.env(nvcomp=4200), "is not version 5 or 6"),
        (double.env() | {"CYTEARC_NVCOMP": str(tmp_path)}, "pip install nvidia-libnvcomp-cu13"),
    ]:
        assert expected in refusal(cytearc, *cohort("cloud"), env=env)
        assert expected in cytearc("doctor", env=env).stdout
        cytearc("doctor", "--gpu", env=env, code=1)


def test_the_real_nvcomp_is_found_and_has_every_call_that_we_make():
    library = next(file for file in importlib.metadata.files("nvidia-libnvcomp-cu13") if file.name == "libnvcomp.so.6")
    environment = Path(library.locate()).parents[6]
    assert f"6.0 ({environment}" in cytearc("doctor", env=NO_CARD | {"VIRTUAL_ENV": str(environment)}).stdout


def test_floats_are_refused_by_name(double, tmp_path):
    source = random_counts()
    source.X /= 3
    source.write_h5ad(tmp_path / "in.h5ad")
    convert("counts", tmp_path / "in.h5ad", tmp_path / "store")
    assert "only the CPU" in refusal(cytearc, "qc", tmp_path / "store", "--device", "gpu", env=double.env())


def test_whole_sample_chunks_work_with_one_warning(double, cohort, tmp_path):
    arguments = cohort("bio2zarr")
    expected = cytearc(*arguments, env=double.env()).stdout
    convert("repack", arguments[1], tmp_path / "wide", "--sample-chunk", "20k")
    done = cytearc("windows", tmp_path / "wide", *arguments[2:], env=double.env())
    assert done.stdout == expected
    assert done.stderr.count("warning") == done.stderr.count("--sample-chunk 10000") == 1
