"""Statistics in windows, and over a whole matrix."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from .._limits import LimitOptions, Location
from ._matrix import HaplotypeMatrix
from ._view import MissingData, Population, bases

# The native table has `chrom`, `start`, `end` and `n_variants` before its statistics.
_PLACE_COLUMNS = 4


def window_frame(columns: Mapping[str, Any]) -> pd.DataFrame:
    frame = pd.DataFrame(columns, copy=False)
    frame.insert(3, "center", (frame["start"] + frame["end"]) // 2)
    frame.insert(5, "window_id", np.arange(len(frame)))
    return frame


def windowed_analysis(
    haplotype_matrix: HaplotypeMatrix,
    window_size: int = 50_000,
    step_size: int | None = None,
    statistics: Sequence[str] = ("pi",),
    populations: Sequence[Population] | None = None,
    missing_data: MissingData = "include",
    span_normalize: bool = True,
    accessible_bed: Location | None = None,
    chrom: str | None = None,
    progress_bar: bool = True,
    **limits: Unpack[LimitOptions],
) -> pd.DataFrame:
    """A row for each window, which holds `start <= POS < end`, from one read of the calls.

    The columns are `chrom`, `start`, `end`, `center`, `n_variants`, `window_id` and the statistics, which have a
    suffix where several populations or pairs give one: `pi_AFR`, `pi_EUR`, `fst`.
    """
    names = [statistics] if isinstance(statistics, str) else list(statistics)
    chosen = [populations] if isinstance(populations, str) else [] if populations is None else list(populations)
    analyses = haplotype_matrix._masked(accessible_bed, chrom)._analyses(*chosen, missing_data=missing_data, **limits)
    size, step = bases("window_size", window_size), None if step_size is None else bases("step_size", step_size)
    frame = window_frame(analyses.windows(size, step, names, not span_normalize))
    if "fst_hudson" in names and "fst" in frame:
        frame["fst_hudson"] = frame["fst"] if "fst" in names else frame.pop("fst")
    return frame


def whole(
    matrix: HaplotypeMatrix,
    statistics: Sequence[str],
    populations: Sequence[Population | None],
    missing_data: MissingData,
    limits: LimitOptions,
    span_normalize: bool = True,
) -> list[Any]:
    """Some statistics of the one window that is the matrix's whole region or contig."""
    analyses = matrix._masked(None, matrix.chrom)._analyses(*populations, missing_data=missing_data, **limits)
    columns = analyses.windows(None, None, list(statistics), not span_normalize)
    return [column[0].item() for column in list(columns.values())[_PLACE_COLUMNS:]]
