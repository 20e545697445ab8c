"""Shuffled collections and the training loader, under annbatch's names."""

from . import samplers
from ._collection import DatasetCollection
from ._loader import Batch, Loader, Mixing

__all__ = ["Batch", "DatasetCollection", "Loader", "Mixing", "samplers"]
