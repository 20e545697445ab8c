"""Running the two programs, and making small inputs for them."""

import io
import os
import subprocess
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import zarr
from scipy import sparse

PROGRAMS = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parent.parent / "target")) / "release"


def command(program, *arguments):
    return [str(PROGRAMS / program), *map(str, arguments)]


def run(program, *arguments, code=0, env=None, **options):
    own = {name: value for name, value in os.environ.items() if not name.startswith("CYTEARC_")}
    done = subprocess.run(
        command(program, *arguments), capture_output=True, text=True, env=own | (env or {}), **options
    )
    assert done.returncode == code, done.stderr
    return done


def cytearc(*arguments, **options):
    return run("cytearc", *arguments, **options)


def convert(*arguments, **options):
    return run("cytearc-convert", *arguments, **options)


def refusal(program, *arguments, **options):
    """The one error message of a command that must fail cleanly."""
    done = program(*arguments, code=1, **options)
    assert done.stdout == ""
    (message,) = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    return message


def table(*arguments, **options):
    text = cytearc(*arguments, **options).stdout
    return pd.read_table(io.StringIO(text), float_precision="round_trip", dtype={"chrom": str, "id": str})


def peak_mebibytes(program, *arguments):
    done = subprocess.run(["time", "-f%M", *command(program, *arguments)], capture_output=True, text=True, check=True)
    return int(done.stderr.split()[-1]) / 1024


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def arrays(group, skip=()):
    return {
        name: node
        for name, node in group.members(max_depth=None)
        if isinstance(node, zarr.Array) and not any(part in name for part in skip)
    }


def own_attributes(node):
    return {name: value for name, value in node.attrs.items() if name != "cytearc-engine"}


def random_counts(cells=120, genes=90, density=0.3, seed=0):
    random = np.random.default_rng(seed)
    draw = lambda size: random.geometric(0.3, size) ** 2  # noqa: E731
    matrix = sparse.random_array(
        (cells, genes), density=density, format="csr", dtype="f4", rng=random, data_sampler=draw
    )
    names = [f"{['MT-', 'Rps'][gene] if gene < 2 else 'G'}{gene}" for gene in range(genes)]
    index = [f"c{cell}" for cell in range(cells)]
    return anndata.AnnData(sparse.csr_matrix(matrix), pd.DataFrame(index=index), pd.DataFrame(index=names))


def write_vcz(path, calls, positions, contigs=None, lengths=None, chunks=(50, 7), zarr_format=2, **encoding):
    """A minimal VCZ, written by zarr-python. `contigs` gives each variant's index into c0, c1 and so on."""
    contigs = np.zeros(len(positions), "i1") if contigs is None else np.asarray(contigs, "i1")
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    group.create_array("call_genotype", data=calls, chunks=(*chunks, calls.shape[2]), **encoding)
    group.create_array("variant_position", data=np.asarray(positions, "i4"), chunks=(chunks[0] + 3,))
    group.create_array("variant_contig", data=contigs, chunks=chunks[:1])
    group.create_array("contig_id", data=np.array([f"c{at}" for at in range(contigs.max(initial=0) + 1)]))
    group.create_array("sample_id", data=np.array([f"s{at}" for at in range(calls.shape[1])], dtype="T"))
    if lengths:
        group.create_array("contig_length", data=np.array(lengths))
    return path


def write_populations(path, labels, samples=None):
    samples = [f"s{at}" for at in range(len(labels))] if samples is None else samples
    pd.DataFrame({"sample": samples, "pop": labels}).to_csv(path, sep="\t", index=False)
    return path
