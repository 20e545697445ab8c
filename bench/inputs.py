"""The inputs of the races. Each is simulated, unless the folder already has one of that name."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import anndata
import bio2zarr.tskit
import h5py
import numpy as np
import pandas as pd
import stdpopsim
import zarr
from scipy import sparse

GENES = 33_538


def gene_rates(random: np.random.Generator) -> Any:
    """Each of 16 cell types' share of each gene."""
    rates = random.gamma(0.02, size=(16, GENES)) * 0.2 + random.gamma(0.018, size=GENES)
    rates[:, :13] = 1.6
    return rates / rates.sum(axis=1, keepdims=True)


def tables(kinds: Any) -> tuple[Any, Any]:
    cells = pd.DataFrame({"cell_type": pd.Categorical(kinds)}, index=np.arange(len(kinds)).astype(str))
    return cells, pd.DataFrame(index=[f"{'MT-' * (gene < 13)}gene{gene}" for gene in range(GENES)])


def counts(folder: Path) -> Path:
    """100,000 cells of about 1,600 genes each, as a gzipped h5ad."""
    path = folder / "counts.h5ad"
    if not path.exists():
        random = np.random.default_rng(0)
        rates, bands = gene_rates(random), []
        kinds = random.integers(len(rates), size=200)
        for kind in kinds:
            depths = random.integers(2_000, 7_000, size=500)
            bands.append(sparse.csr_matrix(random.multinomial(depths, rates[kind]), dtype="f4"))
        order = random.permutation(100_000)
        data = anndata.AnnData(sparse.vstack(bands, "csr")[order], *tables(np.repeat(kinds, 500)[order]))
        data.write_h5ad(path, compression="gzip")
    return path


def batches(folder: Path, output: Path) -> Path:
    """The counts or, if they have no batches, a copy in four that each triple their own twentieth of the genes."""
    if "batch" in anndata.read_h5ad(counts(folder), backed="r").obs:
        return counts(folder)
    data, random = anndata.read_h5ad(counts(folder)), np.random.default_rng(0)
    batch, factors = random.integers(4, size=data.n_obs), np.where(random.random((4, data.n_vars)) < 0.05, 3, 1)
    matrix: Any = data.X
    matrix.data *= factors.astype("u1")[np.repeat(batch.astype("u1"), np.diff(matrix.indptr)), matrix.indices]
    data.obs["batch"] = batch
    data.write_h5ad(output)
    return output


def doublets(folder: Path, output: Path) -> Path:
    """The counts, with another cell's added to one cell in twenty."""
    data, random = anndata.read_h5ad(counts(folder)), np.random.default_rng(0)
    cells = data.n_obs
    data.obs["doublet"] = planted = random.random(cells) < 0.05
    pairs = np.flatnonzero(planted), random.choice(np.flatnonzero(~planted), planted.sum(), replace=False)
    data.X = data.X + sparse.csr_matrix((np.ones(planted.sum(), "f4"), pairs), (cells, cells)) @ data.X
    # The cells that were added leave, as each would otherwise have a twin.
    data[~np.isin(np.arange(cells), pairs[1])].write_h5ad(output)
    return output


def million(output: Path, cells: int = 1_000_000) -> Path:
    """More cells like those of `counts`, each drawn on its own, written in bands."""
    random = np.random.default_rng(0)
    urns = np.array(
        [np.searchsorted(own.cumsum(), (np.arange(2**20) + 0.5) / 2**20) for own in gene_rates(random)], "i4"
    )
    kinds = random.integers(len(urns), size=cells)
    sizes: list[Any] = [[0]]
    with h5py.File(output, "w") as file:
        for name, table in zip(["obs", "var"], tables(kinds), strict=True):
            anndata.io.write_elem(file, name, table)
        matrix = file.create_group("X")
        matrix.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": [cells, GENES]})
        arrays = [
            matrix.create_dataset(name, (0,), "u2", maxshape=[None], chunks=(2**20,)) for name in ["indices", "data"]
        ]
        for band in np.array_split(kinds, cells // 500):
            rows: Any = np.repeat(np.arange(len(band), dtype="i4"), random.integers(2_000, 7_000, size=len(band)))
            drawn = rows * GENES + urns[band[rows], random.integers(2**20, size=len(rows))]
            entries, values = np.unique(drawn, return_counts=True)
            sizes.append(np.bincount(entries // GENES, minlength=len(band)))
            for array, more in zip(arrays, [entries % GENES, values], strict=True):
                array.resize(len(array) + len(more), axis=0)
                array[-len(more) :] = more.astype("u2")
        matrix["indptr"] = np.concatenate(sizes).cumsum()
    return output


def genotypes(folder: Path, name: str, diploids: int, bases: int) -> Path:
    """Two human populations of `diploids` each, in bio2zarr's default encoding, beside NAME.pops.tsv."""
    path = folder / f"{name}.vcz"
    if not path.exists():
        human = stdpopsim.get_species("HomSap")
        history = human.get_demographic_model("OutOfAfrica_2T12")
        sizes = {population.name: diploids for population in history.populations}
        region = human.get_contig(length=bases, mutation_rate=history.mutation_rate)
        bio2zarr.tskit.convert(stdpopsim.get_engine("msprime").simulate(history, region, sizes, seed=7), path)
        samples = zarr.open_array(path / "sample_id")[:]
        table = pd.DataFrame({"sample": samples, "pop": np.repeat(list(sizes), diploids)})
        table.to_csv(folder / f"{name}.pops.tsv", sep="\t", index=False)
    return path


def cohort(folder: Path) -> Path:
    return genotypes(folder, "cohort", 50_000, 200_000)


def panel(folder: Path) -> Path:
    return genotypes(folder, "panel", 1_250, 5_000_000)


def chromosome(folder: Path, name: str = "chr15", copies: int = 0) -> Path:
    """The cohort's chunks over and over: so many times, or to the 11.6 million variants of a biobank's chr15."""
    path = folder / f"{name}.vcz"
    if not path.exists():
        source = cohort(folder)
        calls, positions = (zarr.open_array(source / name) for name in ["call_genotype", "variant_position"])
        rows = calls.chunks[0]
        whole_chunks = calls.shape[0] // rows
        variants = copies * whole_chunks * rows or 11_600_000
        group = zarr.open_group(path, mode="w", zarr_format=2)
        repeated: Any = np.resize(np.diff(positions[: whole_chunks * rows], prepend=0), variants).cumsum(dtype="i4")
        for name, values in [("variant_position", repeated), ("variant_contig", repeated * 0)]:
            group.create_array(name, data=values, chunks=(rows,), compressors=positions.compressors)
        for name in ["sample_id", "contig_id"]:
            shutil.copytree(source / name, path / name)
        (path / "call_genotype").mkdir()
        metadata = json.loads((source / "call_genotype" / ".zarray").read_text())
        (path / "call_genotype" / ".zarray").write_text(json.dumps(metadata | {"shape": [variants, *calls.shape[1:]]}))
        for chunk in (source / "call_genotype").glob("[0-9]*"):
            row, rest = chunk.name.split(".", 1)
            for copy in range(int(row), variants // rows, whole_chunks) if int(row) < whole_chunks else []:
                shutil.copy(chunk, path / "call_genotype" / f"{copy}.{rest}")
    return path


def indexed_vcf(path: Path, text: Iterable[bytes]) -> Path:
    if not path.exists():
        with path.open("wb") as file, subprocess.Popen(["bgzip", "-@2"], stdin=subprocess.PIPE, stdout=file) as bgzip:
            assert bgzip.stdin
            bgzip.stdin.writelines(text)
        subprocess.run(["tabix", path], check=True)
    return path


def printed(vcz: Path, *options: str) -> Iterator[bytes]:
    command = [sys.executable, "-m", "vcztools", "view", *options, str(vcz)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as vcztools:
        yield from vcztools.stdout or []


def panel_vcf(folder: Path) -> Path:
    return indexed_vcf(folder / "panel.vcf.gz", printed(panel(folder)))


def panel_bcf(folder: Path) -> Path:
    path = folder / "panel.bcf"
    if not path.exists():
        subprocess.run(["bcftools", "view", "--threads", "2", "-Ob", "-o", path, panel_vcf(folder)], check=True)
        subprocess.run(["bcftools", "index", path], check=True)
    return path


def cohort_vcf(folder: Path) -> Path:
    """The first tenth of the cohort."""
    contig = zarr.open_array(cohort(folder) / "contig_id")[:].item()
    return indexed_vcf(folder / "cohort.vcf.gz", printed(cohort(folder), "-r", f"{contig}:1-20000"))


def rich_vcf(folder: Path, variants: int = 8_000, samples: int = 2_500) -> Path:
    """Calls as GATK writes them at a depth of 30, with GT, AD, DP, GQ and PL."""

    def call(random: np.random.Generator, alts: int) -> bytes:
        depth = random.poisson(30)
        reads = random.binomial(depth, [0.003, 0.5, 0.997][alts])
        costs = np.array([33 * reads, 3 * depth, 33 * (depth - reads)]) + random.integers(12, size=3)
        costs -= costs.min()
        genotype, quality = ["0/0", "0/1", "1/1"][alts], min(99, np.sort(costs)[1])
        return f"{genotype}:{depth - reads},{reads}:{depth}:{quality}:{','.join(map(str, costs))}".encode()

    def lines() -> Iterator[bytes]:
        random = np.random.default_rng(0)
        calls = np.array([[call(random, alts) for _ in range(20_000)] for alts in range(3)], dtype=object)
        yield b"##fileformat=VCFv4.2\n##contig=<ID=1>\n"
        for name, number in {"GT": 1, "AD": "R", "DP": 1, "GQ": 1, "PL": "G"}.items():
            kind = "String" if name == "GT" else "Integer"
            yield f'##FORMAT=<ID={name},Number={number},Type={kind},Description="{name}">\n'.encode()
        yield b"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT"
        yield b"".join(b"\ts%d" % sample for sample in range(samples)) + b"\n"
        for variant in range(variants):
            row = calls[random.binomial(2, random.beta(0.2, 2), samples), random.integers(20_000, size=samples)]
            yield b"1\t%d\t.\tA\tC\t50\tPASS\t.\tGT:AD:DP:GQ:PL\t%s\n" % (40 * variant + 1, b"\t".join(row))

    return indexed_vcf(folder / "rich.vcf.gz", lines())
