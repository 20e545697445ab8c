"""Site frequency spectra.

A site with an allele above 1 is skipped. So is one with a missing call, unless the spectrum is projected.
"""

from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from .._limits import LimitOptions
from ._matrix import HaplotypeMatrix
from ._view import MissingData, Population


def sfs(
    haplotype_matrix: HaplotypeMatrix,
    population: Population | None = None,
    missing_data: MissingData = "include",
    **limits: Unpack[LimitOptions],
) -> NDArray[np.int64]:
    """The sites with each number of copies of the derived allele, from none to all."""
    return haplotype_matrix._analyses(population, missing_data=missing_data, **limits).spectrum(None, False)


def sfs_folded(
    haplotype_matrix: HaplotypeMatrix,
    population: Population | None = None,
    missing_data: MissingData = "include",
    **limits: Unpack[LimitOptions],
) -> NDArray[np.int64]:
    """The sites with each number of copies of the rarer allele."""
    return haplotype_matrix._analyses(population, missing_data=missing_data, **limits).spectrum(None, True)


def joint_sfs(
    haplotype_matrix: HaplotypeMatrix,
    pop1: Population,
    pop2: Population,
    missing_data: MissingData = "include",
    **limits: Unpack[LimitOptions],
) -> NDArray[np.int64]:
    """The spectrum of two populations, the first on the rows. One that does not fit raises MemoryError."""
    return haplotype_matrix._analyses(pop1, pop2, missing_data=missing_data, **limits).spectrum(None, False)


def joint_sfs_folded(
    haplotype_matrix: HaplotypeMatrix,
    pop1: Population,
    pop2: Population,
    missing_data: MissingData = "include",
    **limits: Unpack[LimitOptions],
) -> NDArray[np.int64]:
    """The joint spectrum, with each population folded on its own rarer allele."""
    return haplotype_matrix._analyses(pop1, pop2, missing_data=missing_data, **limits).spectrum(None, True)


def projected_sfs(
    haplotype_matrix: HaplotypeMatrix,
    population: Population | None = None,
    *,
    target_n: int,
    missing_data: MissingData = "include",
    **limits: Unpack[LimitOptions],
) -> NDArray[np.float64]:
    """The spectrum that is expected of `target_n` of the haplotypes that each site has called."""
    return haplotype_matrix._analyses(population, missing_data=missing_data, **limits).spectrum([target_n], False)


def project_joint_sfs(
    haplotype_matrix: HaplotypeMatrix,
    pop1: Population,
    pop2: Population,
    target_n1: int,
    target_n2: int,
    missing_data: MissingData = "include",
    **limits: Unpack[LimitOptions],
) -> NDArray[np.float64]:
    """The joint spectrum that is expected of so many of the haplotypes that each site has called."""
    return haplotype_matrix._analyses(pop1, pop2, missing_data=missing_data, **limits).spectrum(
        [target_n1, target_n2], False
    )
