"""The part of a store that a call is about, as the native module takes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._limits import Limits

Indices: TypeAlias = Sequence[int] | NDArray[np.integer[Any]]
# A name in `sample_sets`, or rows of the matrix.
Population: TypeAlias = str | Indices
MissingData = Literal["include", "exclude"]
# A contig, and the positions with left <= POS < right.
Region = tuple[str, int, int | None]


@dataclass(frozen=True)
class View:
    calls: _native.Calls
    limits: Limits
    region: Region | None
    mask: _native.Mask | None
    pass_only: bool
    ancestral: str | None
    all_sites: bool
    chunk_bp: int | None
    prefetch: int
    # Haplotypes are by their numbers in the store.
    haplotypes: NDArray[np.int64] | None = None
    sets: Sequence[tuple[str, NDArray[np.int64]]] = ()
    complete_only: bool = False


def choice(name: str, value: object, *allowed: str) -> None:
    if value not in allowed:
        raise ValueError(f"{name} cannot be {value!r}: choose {' or '.join(map(repr, allowed))}")


def bases(name: str, value: Any) -> int:
    """A whole number of bases, which may be written 1e5."""
    if not 0 <= value < 2**63 or value != int(value):
        raise ValueError(f"{name} cannot be {value!r}: give a whole number of bases, from 0 up")
    return int(value)


def indices(given: Indices, width: int, what: str) -> NDArray[np.int64]:
    array = np.asarray(given)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= width:
        raise ValueError(f"{what} must list some of the matrix's haplotypes, as whole numbers from 0 to {width - 1}")
    return array.astype(np.int64, copy=False)


def region_of(given: str | Sequence[int], contigs: Sequence[str]) -> Region:
    """Text such as `chr1:100-200`, or two positions on the only one of `contigs`."""
    if isinstance(given, str):
        contig, left, right = _native.split_region(given)
    else:
        contig, (left, right) = "", (bases("an end of a region", end) for end in given)
    if right is not None and right <= left:
        raise ValueError(f"the region {given!r} is empty: it holds left <= POS < right")
    if not contig and len(contigs) != 1:
        raise ValueError(f"the region {given!r} names no contig: write it like 'chr1:{left}-{right or ''}'")
    return contig or contigs[0], left, right
