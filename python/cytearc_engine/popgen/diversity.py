"""Diversity over a whole region or contig. `windowed_analysis` gives several statistics from one read."""

from typing import Unpack

from .._limits import LimitOptions
from ._matrix import HaplotypeMatrix
from ._view import MissingData, Population
from ._windows import whole


def pi(
    haplotype_matrix: HaplotypeMatrix,
    population: Population | None = None,
    span_normalize: bool = True,
    missing_data: MissingData = "include",
    **limits: Unpack[LimitOptions],
) -> float:
    """Nucleotide diversity: per accessible base, or else summed over the sites."""
    return float(whole(haplotype_matrix, ["pi"], [population], missing_data, limits, span_normalize)[0])


def theta_w(
    haplotype_matrix: HaplotypeMatrix,
    population: Population | None = None,
    span_normalize: bool = True,
    missing_data: MissingData = "include",
    **limits: Unpack[LimitOptions],
) -> float:
    """Watterson's estimator: per accessible base, or else summed over the sites."""
    return float(whole(haplotype_matrix, ["theta_w"], [population], missing_data, limits, span_normalize)[0])


def tajimas_d(
    haplotype_matrix: HaplotypeMatrix,
    population: Population | None = None,
    missing_data: MissingData = "include",
    **limits: Unpack[LimitOptions],
) -> float:
    """Tajima's D, which is NaN below three segregating sites."""
    return float(whole(haplotype_matrix, ["tajimas_d"], [population], missing_data, limits)[0])


def segregating_sites(
    haplotype_matrix: HaplotypeMatrix,
    population: Population | None = None,
    missing_data: MissingData = "include",
    **limits: Unpack[LimitOptions],
) -> int:
    """The sites with two alleles or more."""
    return int(whole(haplotype_matrix, ["segregating_sites"], [population], missing_data, limits)[0])
