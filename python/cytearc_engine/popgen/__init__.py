"""Population genetics on VCZ stores, with the names and conventions of pg_gpu."""

from . import divergence, diversity, relatedness, selection, sfs, zarr_io
from ._matrix import HaplotypeMatrix
from ._scan import GenomeScan, genome_scan
from ._windows import windowed_analysis
from .zarr_io import allel_zarr_to_vcz, vcf_to_vcz

__all__ = [
    "GenomeScan",
    "HaplotypeMatrix",
    "allel_zarr_to_vcz",
    "divergence",
    "diversity",
    "genome_scan",
    "relatedness",
    "selection",
    "sfs",
    "vcf_to_vcz",
    "windowed_analysis",
    "zarr_io",
]
