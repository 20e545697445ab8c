"""The haplotypes of a store, or of a part of it."""

import copy
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .. import _native
from .._alignment import names_of
from .._limits import LimitOptions, Limits, Location
from .._options import absolute
from .._output import logger
from ._view import Indices, MissingData, Population, View, bases, choice, indices, region_of
from .zarr_io import vcf_to_vcz

Assignment = Location | Mapping[Any, Any] | Iterable[Any] | Literal[False] | None
Bin = tuple[float, float]
_MOST_PREFETCH = 16


class HaplotypeMatrix:
    """Haplotypes by variants. Make one with `from_zarr`.

    With N samples, haplotype h is allele h // N of sample h % N: all first alleles come before any second.
    Every statistic takes any matrix, streamed or in memory, and gives the same bits either way.
    """

    def __init__(self, path: Location, view: View, options: LimitOptions, hold: bool) -> None:
        self._path, self._view, self._options, self._is_held = path, view, options, hold
        self._diploids = view.calls.diploids()
        self._sample_sets: dict[str, list[int]] = {}
        self._spans = self._analyses().locate(hold)

    @classmethod
    def from_zarr(
        cls,
        path: Location,
        region: str | None = None,
        accessible_bed: Location | None = None,
        pop_assignment: Assignment = None,
        streaming: Literal["auto", "always", "never"] = "auto",
        chunk_bp: int | None = None,
        prefetch: int = 1,
        backend: Literal["auto", "host", "kvikio"] = "auto",
        *,
        pop_column: str | int | None = None,
        pass_only: bool = False,
        ancestral: str | None = None,
        all_sites: bool = False,
        **limits: Unpack[LimitOptions],
    ) -> Self:
        """Opens a VCZ, or the `region` of it, such as `chr1:1_000-2_000`, which holds 1000 <= POS < 2000.

        `pop_assignment` is a table's path, the name of an array in the store, a mapping from sample to
        population, or a label for each sample. By default it is `PATH.pops.tsv` if that exists, and False is none.
        `streaming="never"` loads the calls now, still compressed, or raises MemoryError.
        `limits` hold for every call on the matrix that does not give its own.
        """
        choice("streaming", streaming, "auto", "always", "never")
        choice("backend", backend, "auto", "host", "kvikio")
        if not 0 <= prefetch <= _MOST_PREFETCH:
            raise ValueError(f"prefetch cannot be {prefetch}: give a number from 0 to {_MOST_PREFETCH}")
        own = Limits.of(**limits)
        path = absolute(path)
        view = View(
            _native.Calls(path, own),
            own,
            None if region is None else region_of(region, ()),
            None if accessible_bed is None else _native.Mask(accessible_bed, own),
            pass_only,
            ancestral,
            all_sites,
            None if chunk_bp is None else bases("chunk_bp", chunk_bp),
            prefetch,
        )
        matrix = cls(path, view, limits, hold=streaming == "never")
        matrix.load_pop_file(pop_assignment, column=pop_column)
        return matrix

    vcf_to_zarr = staticmethod(vcf_to_vcz)

    def load_pop_file(
        self, pop_assignment: Assignment, pops: Sequence[str] | None = None, *, column: str | int | None = None
    ) -> None:
        """Sets `sample_sets` from any form that `from_zarr` takes. `pops` keeps only those populations."""
        calls, limits = self._view.calls, self._view.limits
        if pop_assignment is False:
            found = []
        elif pop_assignment is None or isinstance(pop_assignment, str | os.PathLike):
            found = calls.populations(None, pop_assignment, None if column is None else str(column), limits)
        else:
            found = calls.populations(self._labels(pop_assignment), None, None, limits)
        sets = {name: np.concatenate([samples, samples + self._diploids]) for name, samples in found}
        if unknown := [name for name in pops or () if name not in sets]:
            raise ValueError(f"no sample is in {unknown[0]!r}: choose from {', '.join(sets)}")
        self._take_sets({name: sets[name] for name in pops or sets})

    def _labels(self, given: Any) -> list[str]:
        def text(label: Any) -> str:
            return "" if pd.isna(label) else label.decode() if isinstance(label, bytes) else str(label)

        if (names := list(given) if isinstance(given, Mapping) else names_of(given)) is not None:
            by_name, samples = dict[str, str](), self.samples
            for name, label in zip(names, given.values() if isinstance(given, Mapping) else given.values, strict=True):
                if not pd.api.types.is_scalar(label):
                    raise ValueError(f"pop_assignment gives {name!r} several labels: map each sample to one population")
                if by_name.setdefault(text(name), text(label)) != text(label):
                    raise ValueError(f"pop_assignment puts {name!r} in two populations: give each sample one")
            if unknown := by_name.keys() - set(samples):
                logger.warning(
                    "%d samples in pop_assignment are not in the store, such as %r", len(unknown), min(unknown)
                )
            return [by_name.get(sample, "") for sample in samples]
        labels = np.asarray(given, dtype=object)
        if labels.shape != (self._diploids,):
            raise ValueError(
                f"pop_assignment has the shape {labels.shape}: give a label for each of {self._diploids} samples"
            )
        return [text(label) for label in labels]

    def _take_sets(self, sets: Mapping[str, NDArray[np.int64]]) -> None:
        """Keeps what the matrix has of some sets of the store's haplotypes."""
        columns = np.full(2 * self._diploids, -1)
        columns[self._haplotypes] = np.arange(self.num_haplotypes)
        found = {name: np.sort(columns[haplotypes]) for name, haplotypes in sets.items()}
        self._sample_sets = {name: own[own >= 0].tolist() for name, own in found.items() if own[-1] >= 0}

    @property
    def sample_sets(self) -> dict[str, list[int]]:
        """Each population's rows of this matrix. Without populations, `all` has every one. It may be set."""
        if not self._sample_sets:
            self._sample_sets = {"all": list(range(self.num_haplotypes))}
        return self._sample_sets

    @sample_sets.setter
    def sample_sets(self, sets: Mapping[str, Indices]) -> None:
        self._sample_sets = {name: indices(own, self.num_haplotypes, repr(name)).tolist() for name, own in sets.items()}

    @property
    def _haplotypes(self) -> NDArray[np.int64]:
        return np.arange(2 * self._diploids) if self._view.haplotypes is None else self._view.haplotypes

    @cached_property
    def samples(self) -> list[str]:
        """The names of all the store's samples."""
        return self._view.calls.samples(self._view.limits)

    @property
    def haplotype_samples(self) -> list[str]:
        """The name of the sample of each haplotype."""
        return [self.samples[at] for at in self._haplotypes % self._diploids]

    def individuals(self, population: Population | None = None) -> list[str]:
        """The samples that have both their haplotypes in a population: the rows of `ibs` and `grm`."""
        counts = np.bincount(self._set(population) % self._diploids)
        return [self.samples[at] for at in np.flatnonzero(counts == 2)]

    @property
    def num_haplotypes(self) -> int:
        """Its rows."""
        return len(self._haplotypes)

    @property
    def num_variants(self) -> int:
        """Its columns, which are the variants that its region, mask and filter keep."""
        is_filtered = self._view.mask is not None or self._view.pass_only
        return len(self.positions) if is_filtered else sum(count for _, count, _, _ in self._spans)

    @property
    def shape(self) -> tuple[int, int]:
        """Haplotypes and variants."""
        return self.num_haplotypes, self.num_variants

    @property
    def contigs(self) -> list[str]:
        """The contigs on which it has variants."""
        return [contig for contig, *_ in self._spans]

    @property
    def chrom(self) -> str:
        """Its only contig."""
        if len(self._spans) != 1:
            raise ValueError(f"the matrix has {len(self._spans)} contigs, and this takes one: choose it as the region")
        return self.contigs[0]

    @property
    def chrom_start(self) -> int:
        """The start of its region or, without one, its first POS."""
        return (self._view.region and self._view.region[1]) or self._spans[self.contigs.index(self.chrom)][2]

    @property
    def chrom_end(self) -> int:
        """The end of its region or, without one, one more than its last POS."""
        return (self._view.region and self._view.region[2]) or self._spans[self.contigs.index(self.chrom)][3] + 1

    @cached_property
    def positions(self) -> NDArray[np.int64]:
        """The POS of each variant, read-only."""
        positions = self._analyses().positions()
        positions.flags.writeable = False
        return positions

    @cached_property
    def haplotypes(self) -> NDArray[np.int8]:
        """Its alleles, read-only, with a row for each haplotype and -1 for no call. No statistic needs this array."""
        analyses = _native.Analyses(replace(self._view, ancestral=None))
        alleles = analyses.alleles(self._haplotypes).reshape(-1, self.num_haplotypes)
        alleles.flags.writeable = False
        return alleles.T

    def materialize(
        self,
        *,
        region: str | Sequence[int] | None = None,
        sample_subset: Indices | None = None,
        **limits: Unpack[LimitOptions],
    ) -> Self:
        """Loads the variants with `left <= POS < right`, and the haplotypes in `sample_subset` in that order.

        The new matrix keeps the chunks that hold them in memory, and has its own `sample_sets`.
        """
        options, within = self._options | limits, self._view.region
        if region is not None:
            contig, left, right = region_of(region, self.contigs)
            outer = within or (contig, 0, None)
            ends = [end for end in (right, outer[2]) if end is not None]
            within = (contig, max(left, outer[1]), min(ends, default=None))
            if contig != outer[0] or within[1] >= min(ends, default=math.inf):
                raise ValueError(f"the region {region!r} lies outside the matrix, whose own is {outer}")
        own = Limits.of(**options)
        view = replace(self._view, calls=_native.Calls(self._path, own), limits=own, region=within)
        if sample_subset is not None:
            view = replace(
                view, haplotypes=self._haplotypes[indices(sample_subset, self.num_haplotypes, "sample_subset")]
            )
        matrix = type(self)(self._path, view, options, hold=True)
        matrix._take_sets({name: self._set(name) for name in self._sample_sets})
        return matrix

    def _masked(self, path: Location | None, contig: str | None) -> Self:
        """The same matrix with this mask, and with only this contig, if they are given."""
        matrix = copy.copy(self)
        if path is not None:
            matrix._view = replace(matrix._view, mask=_native.Mask(path, self._view.limits))
        if contig is not None and self.contigs != [str(contig)]:
            if str(contig) not in self.contigs:
                raise ValueError(f"the matrix has no variant on {contig!r}: choose from {', '.join(self.contigs[:12])}")
            matrix._view = replace(matrix._view, region=(str(contig), 0, None))
        return matrix

    def _set(self, population: Population | None) -> NDArray[np.int64]:
        if population is None:
            return self._haplotypes
        if isinstance(population, str):
            if population not in self.sample_sets:
                names = ", ".join(list(self.sample_sets)[:12])
                raise ValueError(f"there is no population {population!r}: choose from {names}, or give pop_assignment")
            population = self.sample_sets[population]
        return self._haplotypes[indices(population, self.num_haplotypes, "a population")]

    def _analyses(
        self, *populations: Population | None, missing_data: MissingData = "include", **limits: Unpack[LimitOptions]
    ) -> _native.Analyses:
        """The native analyses of some populations, or of all its haplotypes as one."""
        choice("missing_data", missing_data, "include", "exclude")
        sets: dict[str, NDArray[np.int64]] = {}
        for number, population in enumerate(populations or [None], 1):
            name = population if isinstance(population, str) else "all" if population is None else f"pop{number}"
            sets[f"{name}_{number}" if name in sets else name] = self._set(population)
        own = self._options | limits
        view = replace(self._view, sets=list(sets.items()), complete_only=missing_data == "exclude")
        return _native.Analyses(replace(view, limits=Limits.of(**own)))

    def pairwise_r2(
        self, estimator: Literal["r2", "rogers_huff"] = "r2", **limits: Unpack[LimitOptions]
    ) -> NDArray[np.float64]:
        """r² between each two variants, of haplotypes or, as Rogers and Huff take it, of the dosages of whole samples.

        It is 0 on the diagonal, and for a site that does not vary or that has an allele above 1.
        """
        return self.thinned_r2(estimator, **limits)[0]

    def thinned_r2(
        self,
        estimator: Literal["r2", "rogers_huff"] = "r2",
        *,
        min_maf: float = 0.0,
        thin: int = 0,
        max_sites: int | None = None,
        **limits: Unpack[LimitOptions],
    ) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Like `pairwise_r2`, for up to `max_sites` common sites that lie `thin` bases apart, with their POS."""
        choice("estimator", estimator, "r2", "rogers_huff")
        matrix, positions = self._analyses(**limits).r2(estimator == "rogers_huff", (min_maf, thin, max_sites))
        return matrix, positions

    def ld_decay(
        self,
        bp_bins: Iterable[float],
        *populations: Population,
        raw: bool = False,
        ac_filter: bool = True,
        min_maf: float = 0.0,
        thin: int = 0,
        max_sites: int | None = None,
        **limits: Unpack[LimitOptions],
    ) -> pd.DataFrame:
        """The table of `cytearc ld` for one population or two: pairs, moments, sigma_D² and mean r² in each bin."""
        given = [float(edge) for edge in bp_bins]
        # Distances are whole, so these edges bin them alike. A bin that no whole number lies in has no pairs.
        edges = np.array([bases("an edge of bp_bins", np.ceil(edge)) for edge in given], dtype=np.int64)
        is_new = np.diff(edges, prepend=-1) != 0 if given == sorted(set(given)) else np.ones(len(edges), bool)
        analyses = self._analyses(*populations, **limits)
        table = pd.DataFrame(analyses.linkage(edges[is_new].tolist(), raw, not ac_filter, (min_maf, thin, max_sites)))
        table = table.set_axis(np.flatnonzero(is_new[1:])).reindex(range(len(given) - 1), fill_value=0)
        return table if list(edges) == given else table.assign(start=given[:-1], end=given[1:])

    def compute_ld_statistics_gpu_single_pop(
        self,
        bp_bins: Iterable[float],
        raw: bool = False,
        ac_filter: bool = True,
        chunk_size: object = "auto",
        **limits: Unpack[LimitOptions],
    ) -> dict[Bin, tuple[float, ...]]:
        """DD, Dz and pi2 of all its haplotypes in each bin: means over the pairs, or sums if `raw`."""
        table = self.ld_decay(bp_bins, raw=raw, ac_filter=ac_filter, **limits)
        return {ends: tuple(moments.values()) for ends, moments in _by_bin(table).items()}

    def compute_ld_statistics_gpu_two_pops(
        self,
        bp_bins: Iterable[float],
        pop1: Population,
        pop2: Population,
        raw: bool = False,
        ac_filter: bool = True,
        chunk_size: object = "auto",
        **limits: Unpack[LimitOptions],
    ) -> dict[Bin, dict[str, float]]:
        """The 15 two-locus moments, from `DD_0_0` to `pi2_1_1_1_1`, in each bin: means over the pairs, or sums."""
        return _by_bin(self.ld_decay(bp_bins, pop1, pop2, raw=raw, ac_filter=ac_filter, **limits))

    def __repr__(self) -> str:
        state = "in memory" if self._is_held else "streamed"
        return f"<HaplotypeMatrix of {self.num_variants:,} variants by {self.num_haplotypes:,} haplotypes, {state}>"


def _by_bin(table: pd.DataFrame) -> dict[Bin, dict[str, float]]:
    moments = table.filter(regex="^(DD|Dz|pi2)").to_dict("records")
    return {(float(start), float(end)): own for start, end, own in zip(table.start, table.end, moments, strict=True)}
