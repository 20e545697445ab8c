"""The inputs of the races. Each is simulated, unless the folder already has one of that name."""

import json
import shutil
from pathlib import Path
from typing import Any

import anndata
import bio2zarr.tskit
import numpy as np
import pandas as pd
import stdpopsim
import zarr
from scipy import sparse

GENES = 33_538


def counts(folder: Path) -> Path:
    """100,000 cells of about 1,600 genes each, as a gzipped h5ad."""
    path = folder / "counts.h5ad"
    if not path.exists():
        random = np.random.default_rng(0)
        rates = random.gamma(0.1, size=(16, GENES)) * 0.2 + random.gamma(0.09, size=GENES)
        rates[:, :13] = 8.0
        bands = []
        for kind in random.integers(len(rates), size=200):
            depths = random.integers(2_000, 7_000, size=500)
            bands.append(sparse.csr_matrix(random.multinomial(depths, rates[kind] / rates[kind].sum()), dtype="f4"))
        order = random.permutation(100_000)
        genes = pd.DataFrame(index=[f"{'MT-' * (gene < 13)}gene{gene}" for gene in range(GENES)])
        anndata.AnnData(sparse.vstack(bands, "csr")[order], var=genes).write_h5ad(path, compression="gzip")
    return path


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


def chromosome(folder: Path) -> Path:
    """The cohort's chunks over and over, to the 11.6 million variants of a biobank's chromosome 15."""
    path, variants = folder / "chr15.vcz", 11_600_000
    if not path.exists():
        source = cohort(folder)
        calls, positions = (zarr.open_array(source / name) for name in ["call_genotype", "variant_position"])
        rows = calls.chunks[0]
        whole_chunks = calls.shape[0] // rows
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
