"""Conversions to VCZ."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Unpack

from .. import _native
from .._limits import LimitOptions, Limits, Location


class ConversionOptions(LimitOptions, total=False):
    """The options of `cytearc-convert vcf`, and the limits."""

    samples: Sequence[str]
    fields: Sequence[str]
    exclude_fields: Sequence[str]
    variant_chunk: int | None
    sample_chunk: int | None
    variant_shard: int | None
    sample_shard: int | None
    zarr_format: Literal[2, 3]
    profile: Literal["fast_local", "cloud"] | None
    overwrite: bool


def _listed(given: Any) -> list[Any]:
    return [] if given is None else [given] if isinstance(given, str | os.PathLike) else list(given)


def _closed(region: str) -> str:
    """A half-open region as bcftools would write it."""
    contig, left, right = _native.split_region(region)
    if right is not None and right <= left:
        raise ValueError(f"the region {region!r} is empty: it holds left <= POS < right")
    ends = f"{left}-{'' if right is None else right - 1}"
    return contig if contig == region.strip() else f"{contig}:{ends}" if contig else ends


def _convert(
    inputs: list[Location], output: Location, is_allel: bool, contig: str | None, region: Any, given: ConversionOptions
) -> None:
    rest: dict[str, Any] = dict(given)
    if not inputs or rest.get("zarr_format", 3) not in (2, 3):
        raise ValueError("give at least one input, and a zarr_format of 2 or 3")
    options: dict[str, Any] = {"is_allel": is_allel, "contig": contig, "regions": list(map(_closed, _listed(region)))}
    options |= {name: _listed(rest.pop(name, None)) for name in ["samples", "fields", "exclude_fields"]}
    layout = ["variant_chunk", "sample_chunk", "variant_shard", "sample_shard", "profile"]
    options |= {name: rest.pop(name, None) for name in layout}
    options |= {"zarr_v2": rest.pop("zarr_format", 3) == 2, "overwrite": rest.pop("overwrite", False)}
    _native.import_variants(inputs, output, options, Limits.of(**rest))


def vcf_to_vcz(
    vcf_paths: Location | Iterable[Location],
    zarr_path: Location,
    *,
    region: str | Sequence[str] | None = None,
    **options: Unpack[ConversionOptions],
) -> None:
    """Converts VCF or BCF files with the same samples to one store. A region holds `left <= POS < right`."""
    _convert(_listed(vcf_paths), zarr_path, False, None, region, options)


vcf_to_zarr = vcf_to_vcz


def allel_zarr_to_vcz(
    allel_path: Location,
    vcz_path: Location,
    *,
    contig: str | None = None,
    region: str | Sequence[str] | None = None,
    progress: bool = False,
    **options: Unpack[ConversionOptions],
) -> None:
    """Converts a scikit-allel store, or one `contig` of it. A region holds `left <= POS < right`."""
    _convert([allel_path], vcz_path, True, contig, region, options)
