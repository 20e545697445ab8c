"""A whole genome scan from one read of the calls."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._limits import LimitOptions
from ._matrix import HaplotypeMatrix
from ._view import bases, region_of
from ._windows import window_frame


@dataclass(frozen=True)
class GenomeScan:
    """What `genome_scan` found. `windows` is by size, `sfs` by population, and `html` is a whole page."""

    windows: dict[int, pd.DataFrame]
    garud: pd.DataFrame
    sfs: dict[str, NDArray[Any]]
    joint_sfs: NDArray[np.float64] | None
    ld: pd.DataFrame
    r2: NDArray[np.float64]
    r2_positions: NDArray[np.int64]
    html: str = field(repr=False)


def genome_scan(
    haplotype_matrix: HaplotypeMatrix,
    populations: Sequence[str] | None = None,
    *,
    window_sizes: Sequence[int] | None = None,
    statistics: Sequence[str] = (),
    project: int | None = None,
    garud_haplotypes: int | None = None,
    haplotypes: int | None = None,
    bp_bins: Sequence[int] | None = None,
    min_maf: float | None = None,
    max_sites: int | None = None,
    probes: int | None = None,
    heatmap: str | Sequence[int] | None = None,
    heatmap_maf: float | None = None,
    heatmap_sites: int | None = None,
    **limits: Unpack[LimitOptions],
) -> GenomeScan:
    """Windows, Garud's H, spectra, the decay of LD and a heatmap of r², of some or all of `sample_sets`.

    The options and their defaults are those of `cytearc scan`.
    """
    names = list(haplotype_matrix.sample_sets if populations is None else populations)
    keywords = {
        "window_sizes": None if window_sizes is None else [bases("a window size", size) for size in window_sizes],
        "statistics": list(statistics),
        "project": project,
        "garud_haplotypes": garud_haplotypes,
        "haplotypes": haplotypes,
        "bp_bins": None if bp_bins is None else [bases("an edge of bp_bins", edge) for edge in bp_bins],
        "min_maf": min_maf,
        "max_sites": max_sites,
        "probes": probes,
        "heatmap": None if heatmap is None else region_of(heatmap, haplotype_matrix.contigs),
        "heatmap_maf": heatmap_maf,
        "heatmap_sites": heatmap_sites,
    }
    tables, spectra, r2, positions, page = haplotype_matrix._analyses(*names, **limits).scan(keywords)
    *windows, (_, garud), (_, ld) = tables
    return GenomeScan(
        {int(name.removeprefix("windows_")): window_frame(columns) for name, columns in windows},
        window_frame(garud),
        dict(zip(names, spectra, strict=False)),
        spectra[-1] if len(names) > 1 else None,
        pd.DataFrame(ld),
        r2,
        positions,
        page,
    )
