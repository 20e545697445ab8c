"""Ways to choose the cells of each batch. A sampler only holds settings: the engine does the drawing."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from .._alignment import aligned, flags_aligned

__all__ = [
    "ClassSampler",
    "DistributedSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "WeightedClassSampler",
]

Mask: TypeAlias = slice | ArrayLike | None
Seed: TypeAlias = np.random.Generator | int | None
Labels: TypeAlias = str | ArrayLike | pd.Categorical
Ranks: TypeAlias = Literal["torch", "jax"] | tuple[int, int] | Callable[[], tuple[int, int]]


class Sampler:
    """The settings that all samplers share. A change to any but the seed applies from the next epoch."""

    batch_size: int
    chunk_size: int
    preload_nchunks: int
    drop_last: bool
    mask: Mask
    shuffle = False
    replacement = False
    num_samples: int | None = None
    classes: Labels | None = None
    class_weights: Mapping[Any, float] | Sequence[float] | None = None
    one_class_per_batch = False
    seed: int | None = None
    ranks: tuple[int, int] | None = None

    def __init__(self, chunk_size: int, preload_nchunks: int, batch_size: int, drop_last: bool, mask: Mask) -> None:
        self.chunk_size = _positive("chunk_size", chunk_size)
        self.preload_nchunks = _positive("preload_nchunks", preload_nchunks)
        self.batch_size = _positive("batch_size", batch_size)
        self.drop_last, self.mask = bool(drop_last), mask

    def settings(self, cells: int, obs: pd.DataFrame | None) -> dict[str, Any]:
        """All but the seed, as the native module takes them, for a source of this many cells."""
        classes = None
        if self.classes is not None:
            labels = categorical(self.classes, obs)
            classes = (codes(labels), _weights(self.class_weights, labels.categories), self.one_class_per_batch)
        rank, ranks = self.ranks or (0, 1)
        plain = ["batch_size", "chunk_size", "preload_nchunks", "shuffle", "drop_last", "num_samples", "replacement"]
        own = {"cells": selected(self.mask, cells, obs), "classes": classes, "rank": rank, "ranks": ranks}
        return {name: getattr(self, name) for name in plain} | own


class SequentialSampler(Sampler):
    """The cells in their order, or in that of `mask`."""

    def __init__(
        self, chunk_size: int, preload_nchunks: int, batch_size: int, *, drop_last: bool = False, mask: Mask = None
    ) -> None:
        super().__init__(chunk_size, preload_nchunks, batch_size, drop_last, mask)


class RandomSampler(Sampler):
    """Runs of `chunk_size` cells in a new random order each epoch, mixed `preload_nchunks` at a time.

    Every cell comes once, unless `num_samples` sets another length or windows are drawn with `replacement`.
    """

    shuffle = True

    def __init__(
        self,
        chunk_size: int,
        preload_nchunks: int,
        batch_size: int,
        *,
        replacement: bool = False,
        num_samples: int | None = None,
        drop_last: bool = False,
        mask: Mask = None,
        rng: Seed = None,
    ) -> None:
        super().__init__(chunk_size, preload_nchunks, batch_size, drop_last, mask)
        self.replacement, self.seed = bool(replacement), seed_of(rng)
        self.num_samples = None if num_samples is None else _positive("num_samples", num_samples)


class WeightedClassSampler(RandomSampler):
    """Batches that mix the classes in the proportions of `class_weights`, which are equal by default.

    `classes` is a label for every cell, or the name of a column of `obs`. The weights are a mapping, in which a
    class that is left out has 0, or one number for each category. An epoch is `num_samples` draws with replacement.
    """

    def __init__(
        self,
        chunk_size: int,
        preload_nchunks: int,
        batch_size: int,
        *,
        classes: Labels,
        num_samples: int | None = None,
        class_weights: Mapping[Any, float] | Sequence[float] | None = None,
        mask: Mask = None,
        drop_last: bool = False,
        rng: Seed = None,
    ) -> None:
        sizes = chunk_size, preload_nchunks, batch_size
        super().__init__(*sizes, replacement=True, num_samples=num_samples, drop_last=drop_last, mask=mask, rng=rng)
        self.classes, self.class_weights = classes, class_weights


class ClassSampler(WeightedClassSampler):
    """Like `WeightedClassSampler`, but each batch holds a single class, which is drawn by the weights."""

    one_class_per_batch = True


class DistributedSampler(Sampler):
    """This rank's share of another sampler's epochs. Every rank has the same number of batches.

    `dist_info` is "torch" or "jax" once that is initialised, a rank and the number of ranks, or a function that
    returns those. `enforce_equal_batches` is accepted from annbatch's scripts: their number is always equal, and it
    is the sampler's `drop_last` that makes them all full.
    """

    def __init__(self, sampler: Sampler, *, dist_info: Ranks, enforce_equal_batches: bool = True) -> None:
        sampler = checked(sampler)
        vars(self).update({name: getattr(sampler, name) for name in Sampler.__annotations__})
        self.shuffle, self.replacement = sampler.shuffle, sampler.replacement
        self.one_class_per_batch = sampler.one_class_per_batch
        if dist_info == "torch":
            from torch import distributed

            if not distributed.is_initialized():
                raise RuntimeError("torch.distributed is not initialised: call init_process_group first")
            dist_info = distributed.get_rank(), distributed.get_world_size()
        elif dist_info == "jax":
            import jax

            dist_info = jax.process_index(), jax.process_count()
        elif isinstance(dist_info, str):
            raise ValueError(f"dist_info is '{dist_info}': give 'torch', 'jax', or a rank and the number of ranks")
        rank, ranks = dist_info() if callable(dist_info) else dist_info
        if not 0 <= rank < ranks:
            raise ValueError(f"there is no rank {rank} among {ranks}, counted from 0")
        self.ranks = operator.index(rank), operator.index(ranks)


def checked(sampler: object) -> Sampler:
    if not isinstance(sampler, Sampler):
        kind = f"{type(sampler).__module__}.{type(sampler).__name__}"
        raise TypeError(f"{kind} is not a sampler of cytearc_engine.batch.samplers: import it from there")
    return sampler


def seed_of(rng: Seed) -> int | None:
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(1 << 63))
    return None if rng is None else operator.index(rng) % (1 << 64)


def selected(mask: Mask, cells: int, obs: pd.DataFrame | None) -> tuple[int, int] | NDArray[np.uint32]:
    """The cells that a slice, a flag for every cell or a list of rows names: a range or a list."""
    if mask is None:
        return 0, cells
    if isinstance(mask, slice):
        if max(abs(mask.start or 0), abs(mask.stop or 0)) > cells:
            raise ValueError(f"the mask {mask} reaches past the {cells} cells that there are")
        rows = range(cells)[mask]
        return (rows.start, max(rows.start, rows.stop)) if rows.step == 1 else np.array(rows, np.uint32)
    given = np.asarray(flags_aligned(mask, lambda: None if obs is None else obs.index, "cell"))
    if given.dtype == bool and given.shape == (cells,):
        return np.flatnonzero(given).astype(np.uint32)
    if given.ndim != 1 or given.size and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= cells):
        raise ValueError(f"a mask is a slice, {cells} booleans, or a list of rows from 0 to {cells - 1}")
    return given.astype(np.uint32)


def categorical(labels: Labels, obs: pd.DataFrame | None) -> pd.Categorical:
    if isinstance(labels, str) and (obs is None or labels not in obs):
        raise ValueError(f"obs has no column '{labels}': the loader holds {[] if obs is None else list(obs)}")
    if isinstance(labels, str) and obs is not None:
        return pd.Categorical(obs[labels])
    return pd.Categorical(aligned(labels, lambda: None if obs is None else obs.index, "cell"))


def codes(labels: pd.Categorical) -> NDArray[np.uint32]:
    """A missing label becomes the largest number."""
    return np.asarray(labels.codes).astype(np.uint32)


def _weights(weights: Mapping[Any, float] | Sequence[float] | None, categories: pd.Index) -> list[float]:
    if isinstance(weights, Mapping | pd.Series):
        if unknown := [name for name, _ in weights.items() if name not in categories]:
            raise ValueError(f"class_weights names {unknown[0]!r}, and the classes are {list(categories[:12])}")
        weights = [weights.get(name, 0.0) for name in categories]
    if weights is not None and len(weights) != len(categories):
        raise ValueError(f"there are {len(weights)} class_weights for {len(categories)} classes")
    return [1.0] * len(categories) if weights is None else [float(weight) for weight in weights]


def _positive(name: str, value: int) -> int:
    if operator.index(value) < 1:
        raise ValueError(f"{name} is {value}: it must be at least 1")
    return operator.index(value)
