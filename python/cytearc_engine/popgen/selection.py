"""Haplotype homozygosity."""

from typing import Unpack

from .._limits import LimitOptions
from ._matrix import HaplotypeMatrix
from ._view import MissingData, Population
from ._windows import whole


def garud_h(
    matrix: HaplotypeMatrix,
    population: Population | None = None,
    missing_data: MissingData = "include",
    **limits: Unpack[LimitOptions],
) -> tuple[float, float, float, float]:
    """Garud's H1, H12, H123 and H2/H1 over all the variants. A missing call counts as one more allele."""
    names = ["garud_h1", "garud_h12", "garud_h123", "garud_h2h1"]
    h1, h12, h123, h2_h1 = whole(matrix, names, [population], missing_data, limits)
    return h1, h12, h123, h2_h1
