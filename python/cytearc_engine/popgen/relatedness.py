"""Relatedness between the samples that `HaplotypeMatrix.individuals` names.

`block_size` is the most rows to make from one read of the calls. No value depends on it.
"""

from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from .._limits import LimitOptions
from ._matrix import HaplotypeMatrix
from ._view import MissingData, Population


def ibs(
    haplotype_matrix: HaplotypeMatrix,
    population: Population | None = None,
    missing_data: MissingData = "include",
    *,
    block_size: int | None = None,
    min_maf: float = 0.0,
    **limits: Unpack[LimitOptions],
) -> NDArray[np.float64]:
    """The share of their alleles that two samples have in common, over the sites called in both."""
    analyses = haplotype_matrix._analyses(population, missing_data=missing_data, **limits)
    return analyses.relatedness(False, min_maf, block_size)


def grm(
    haplotype_matrix: HaplotypeMatrix,
    population: Population | None = None,
    missing_data: MissingData = "include",
    *,
    block_size: int | None = None,
    min_maf: float = 0.0,
    **limits: Unpack[LimitOptions],
) -> NDArray[np.float64]:
    """The mean product of standardised dosages, over the sites that vary."""
    analyses = haplotype_matrix._analyses(population, missing_data=missing_data, **limits)
    return analyses.relatedness(True, min_maf, block_size)
