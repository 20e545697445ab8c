"""Shuffled collections and the training loader, under annbatch's names."""

from ._collection import DatasetCollection

__all__ = ["DatasetCollection"]
