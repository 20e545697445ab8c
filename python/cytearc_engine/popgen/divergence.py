"""Divergence over a whole region or contig. `windowed_analysis` gives several statistics from one read."""

from typing import Literal, Unpack

from .._limits import LimitOptions
from ._matrix import HaplotypeMatrix
from ._view import MissingData, Population, choice
from ._windows import whole


def fst(
    haplotype_matrix: HaplotypeMatrix,
    pop1: Population,
    pop2: Population,
    method: Literal["hudson", "weir_cockerham"] = "hudson",
    missing_data: MissingData = "include",
    **limits: Unpack[LimitOptions],
) -> float:
    """Fst as a ratio of sums. Weir and Cockerham's takes the samples that have both their haplotypes."""
    choice("method", method, "hudson", "weir_cockerham")
    return float(
        whole(haplotype_matrix, ["fst" if method == "hudson" else "fst_wc"], [pop1, pop2], missing_data, limits)[0]
    )


def dxy(
    haplotype_matrix: HaplotypeMatrix,
    pop1: Population,
    pop2: Population,
    *,
    missing_data: MissingData = "include",
    **limits: Unpack[LimitOptions],
) -> float:
    """The differences between a haplotype of each population, per accessible base."""
    return float(whole(haplotype_matrix, ["dxy"], [pop1, pop2], missing_data, limits)[0])
