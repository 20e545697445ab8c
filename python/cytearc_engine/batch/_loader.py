"""Batches of cells for training."""

import copy
import operator
import os
import secrets
import sys
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypedDict, Unpack

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from .. import _native
from .._limits import LimitOptions, Limits
from .._output import logger
from .._store import DataStore
from . import _formats, samplers
from ._collection import DatasetCollection
from ._epochs import Epochs, Place
from ._sources import INHERITED, Cells, opened, part_of, whole
from .samplers import DistributedSampler, Labels, Mask, RandomSampler, Ranks, Sampler, Seed, SequentialSampler

# `chunk_size` and `preload_nchunks` where neither is given. A count store is seldom shuffled, and needs shorter runs.
_RUNS, _STORE_RUNS = (512, 32), (128, 128)


class Batch(TypedDict):
    """Some cells: their matrix, their rows of `obs`, the features, and their rows in the whole source."""

    X: Any
    obs: pd.DataFrame | None
    var: pd.DataFrame | None
    index: NDArray[np.int64] | None


@dataclass(frozen=True)
class Mixing:
    """The effective number of classes in a batch, and in one that is drawn cell by cell from all."""

    classes: float
    random_classes: float

    @property
    def ratio(self) -> float:
        """1 if batches are as mixed as a true random draw."""
        return self.classes / self.random_classes


class Loader:
    """Yields batches of cells, and reads the next while they are used. It is also a torch `IterableDataset`.

    Runs of `chunk_size` (512) neighbouring cells are read `preload_nchunks` (32) at a time, mixed if `shuffle` is
    set, and cut into batches of `batch_size` (1). `rng` or `seed` fixes the order of every epoch, `mask` chooses
    cells, and `dist_info` shares them among ranks as in `DistributedSampler`. A `batch_sampler` replaces all but
    the last of these.

    `X` is a SciPy CSR matrix, a NumPy array if `dense`, or what `to` names. It is float32 unless float64 is stored
    or `dtype` says otherwise. `preload_to_gpu` puts it on the current GPU.
    """

    def __init__(
        self,
        *,
        batch_size: int | None = None,
        chunk_size: int | None = None,
        preload_nchunks: int | None = None,
        shuffle: bool | None = None,
        drop_last: bool | None = None,
        rng: Seed = None,
        seed: int | None = None,
        mask: Mask = None,
        batch_sampler: Sampler | None = None,
        dist_info: Ranks | None = None,
        return_index: bool = False,
        dense: bool | None = None,
        dtype: DTypeLike | None = None,
        to: Literal["torch", "jax"] | None = None,
        to_torch: bool = False,
        preload_to_gpu: bool = False,
        **limits: Unpack[LimitOptions],
    ) -> None:
        own = batch_size, chunk_size, preload_nchunks, shuffle, drop_last, rng, seed, mask
        if batch_sampler is not None and any(setting is not None for setting in own):
            raise ValueError("a batch_sampler sets the sizes, shuffle, drop_last, the seed and the mask: give it those")
        if rng is not None and seed is not None or to_torch and to not in (None, "torch"):
            raise ValueError("give rng or seed, and to or to_torch, but not both")
        self._runs_are_free = batch_sampler is None and chunk_size is None and preload_nchunks is None
        if batch_sampler is None:
            given = zip([chunk_size, preload_nchunks, batch_size], [*_RUNS, 1], strict=True)
            sizes = [usual if size is None else size for size, usual in given]
            kind = RandomSampler if shuffle else SequentialSampler
            batch_sampler = kind(sizes[0], sizes[1], sizes[2], drop_last=bool(drop_last), mask=mask)
            batch_sampler.seed = samplers.seed_of(rng if seed is None else seed)
        self._to, self._on_gpu = "torch" if to_torch else to, preload_to_gpu
        _formats.check(self._to, self._on_gpu)
        self._return_index, self._dense = return_index, dense
        self._dtype = None if dtype is None else np.dtype(dtype).name
        self._limit_options, self._cells, self._has_collection = limits, Cells(Limits.of(**limits)), False
        sampler = samplers.checked(batch_sampler)
        self._start(sampler if dist_info is None else DistributedSampler(sampler, dist_info=dist_info))
        distributed = sys.modules.get("torch.distributed")
        is_shared = distributed and distributed.is_available() and distributed.is_initialized()
        if is_shared and self._sampler.ranks is None:
            logger.warning("each rank will load every cell: dist_info='torch' shares them, and (0, 1) keeps it so")

    def _start(self, sampler: Sampler) -> None:
        # Ranks that have one seed can resume from one saved state.
        unseeded = secrets.randbits(63) if sampler.shuffle and sampler.ranks is None else 0
        seed = unseeded if sampler.seed is None else sampler.seed
        self._sampler, self._epochs = sampler, Epochs(Place(seed=seed, epoch=0, deal=0, done=0, workers=1))
        self._built: tuple[tuple[int, int], list[object], _native.Loader] | None = None
        self._yielded = [0]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # `isinstance` asks for this first, so torch can be told of the class without ever being imported here.
        if data := sys.modules.get("torch.utils.data"):
            data.IterableDataset.register(Loader)
        return type(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_built": None}

    def use_collection(
        self,
        collection: Any,
        *,
        load_adata: Callable[[Any], Any] | None = None,
        obs_columns: Sequence[str] | None = None,
        assay: str | None = None,
    ) -> Self:
        """Reads a `DatasetCollection` or a `DataStore`, or the path, URL or Zarr group of either.

        `obs_columns` chooses the labels, which are all by default, and `assay` that of a count store. Or
        `load_adata` turns each dataset's Zarr group into an AnnData, whose `X`, `obs` and `var` are used.
        """
        if self._has_collection:
            raise RuntimeError("collections are shuffled apart, so a loader takes one: extend it with the other")
        if load_adata and obs_columns is not None:
            raise ValueError("give load_adata or obs_columns, but not both")
        source = opened(collection, self._limit_options)
        if load_adata if isinstance(source, DataStore) else assay:
            raise ValueError("load_adata is for a collection, and assay for a count store")
        if load_adata and isinstance(source, DatasetCollection):
            self.add_adatas([load_adata(group) for group in source])
        else:
            self._cells = self._cells.extended([whole(source, assay, obs_columns)])
        self._has_collection = True
        if isinstance(source, DataStore) and self._runs_are_free:
            self._sampler.chunk_size, self._sampler.preload_nchunks = _STORE_RUNS
        if isinstance(source, DataStore) and self._sampler.shuffle:
            logger.info(
                "if this store is sorted into 50 classes, its batches are %.0f%% as mixed as a random draw:"
                " mixing(column) measures real labels",
                100 * self.mixing().ratio,
            )
        return self

    def add_adatas(self, adatas: Sequence[Any]) -> Self:
        """Appends the `X`, `obs` and `var` of each AnnData. `X` is in Zarr or in memory, and is not copied."""
        return self.add_datasets(*([getattr(adata, name) for adata in adatas] for name in ["X", "obs", "var"]))

    def add_adata(self, adata: Any) -> Self:
        """Like `add_adatas`, for one."""
        return self.add_adatas([adata])

    def add_datasets(
        self, datasets: Sequence[Any], obs: Sequence[Any] | None = None, var: Sequence[Any] | None = None
    ) -> Self:
        """Appends matrices, with a table of cells and one of features for each if those are given."""
        absent = [None] * len(datasets)
        added = zip(map(part_of, datasets), absent if obs is None else obs, absent if var is None else var, strict=True)
        self._cells = self._cells.extended(list(added))
        return self

    def add_dataset(self, dataset: Any, obs: pd.DataFrame | None = None, var: pd.DataFrame | None = None) -> Self:
        """Like `add_datasets`, for one."""
        return self.add_datasets([dataset], [obs], [var])

    @property
    def n_obs(self) -> int:
        """The cells in the source, whichever of them are chosen."""
        return self._cells.source.shape[0]

    @property
    def n_var(self) -> int:
        """The features."""
        return self._cells.source.shape[1]

    @property
    def obs(self) -> pd.DataFrame | None:
        """The labels of all cells."""
        return self._cells.obs

    @property
    def var(self) -> pd.DataFrame | None:
        """The table of features."""
        return self._cells.var

    @property
    def batch_sampler(self) -> Sampler:
        """The settings that choose each batch's cells."""
        return self._sampler

    def _engine(self, seed: int | None = None) -> _native.Loader:
        """The native loader, which is made again if anything that it was made from has changed."""
        if not self._cells.parts:
            raise ValueError("the loader has no cells: call use_collection first")
        stamp = os.getpid(), self._epochs.upcoming()["seed"] if seed is None else seed
        made_from, built = [self._cells, *vars(self._sampler).values()], self._built
        if built and built[0][0] != stamp[0]:
            INHERITED.append(built)
        if not built or built[0] != stamp or list(map(id, built[1])) != list(map(id, made_from)):
            settings = self._sampler.settings(self.n_obs, self.obs) | {"seed": stamp[1]}
            engine = _native.Loader(self._cells.limits, self._cells.source, settings, self._dtype, self._dense)
            built = self._built = stamp, made_from, engine
        return built[2]

    def __len__(self) -> int:
        """The batches in an epoch, over all workers. Every rank has the same number."""
        return len(self._engine())

    def __iter__(self) -> Generator[Batch, None, None]:
        """Starts the next epoch. Its threads stop when the iterator ends, is closed or is dropped."""
        data = sys.modules.get("torch.utils.data")
        info = data and data.get_worker_info()
        if info and self._on_gpu:
            raise ValueError("DataLoader's workers cannot use preload_to_gpu: give it num_workers=0, which is faster")
        team, worker, workers = (info.seed - info.id, info.id, info.num_workers) if info else (None, 0, 1)
        place = self._epochs.begin(team, worker, workers)
        self._yielded = [0]
        batches = self._engine(place["seed"]).batches(place["epoch"], place["deal"], place["done"], worker, workers)
        return self._batches([batches], self._cells, self._yielded)

    def _batches(self, epoch: "list[_native.Epoch]", cells: Cells, yielded: list[int]) -> Generator[Batch, None, None]:
        obs, width = cells.obs, cells.source.shape[1]
        # Taken out of the list, so that no traceback keeps its threads alive through this frame.
        for index, values, structure in epoch.pop():
            batch = Batch(
                X=_formats.matrix(values, structure, (len(index), width), self._to, self._on_gpu),
                obs=None if obs is None else obs.take(index),
                var=cells.var,
                index=index if self._return_index else None,
            )
            yielded[0] += 1
            yield batch

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next, and deals the cells to the ranks anew, so all ranks must call it alike.

        It changes nothing if that epoch is about to resume.
        """
        place, epoch = self._epochs.upcoming(), operator.index(epoch)
        if epoch < 0:
            raise ValueError(f"there is no epoch {epoch}: they are counted from 0")
        if not place["done"] or place["epoch"] != epoch:
            self._epochs.move_to(place | {"epoch": epoch, "deal": epoch, "done": 0})

    def _shape_of_epoch(self) -> dict[str, int]:
        sizes = {
            name: getattr(self._sampler, name) for name in ["batch_size", "chunk_size", "preload_nchunks", "shuffle"]
        }
        return sizes | {"cells": self.n_obs, "batches": len(self), "ranks": (self._sampler.ranks or (0, 1))[1]}

    def state_dict(self, batches: int | None = None) -> dict[str, int]:
        """Where the loader is, for `load_state_dict`. After an epoch's last batch that is the start of the next.

        DataLoader's workers run ahead, so under them give the `batches` that this pass has delivered.
        """
        place = self._epochs.upcoming()
        if latest := self._epochs.latest():
            if latest[1] and batches is None:
                raise ValueError("DataLoader's workers run ahead: give the number of batches that this pass delivered")
            done = latest[0]["done"] + (self._yielded[0] if batches is None else operator.index(batches))
            if not latest[0]["done"] <= done <= len(self):
                raise ValueError(
                    f"this pass has {len(self) - latest[0]['done']} batches, and cannot have had {batches}"
                )
            place = latest[0] | {"done": done} if done < len(self) else place
        return {**place, **self._shape_of_epoch(), "rank": (self._sampler.ranks or (0, 1))[0]}  # type: ignore[dict-item]

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Makes the next pass go on from a saved state, without reading the batches before it."""
        for name, value in self._shape_of_epoch().items():
            if state[name] != value:
                raise ValueError(f"the state was saved with {name} = {state[name]}, and this loader has {value}")
        if state["rank"] != (self._sampler.ranks or (0, 1))[0] and state["seed"] != self._epochs.upcoming()["seed"]:
            raise ValueError(f"the state is of rank {state['rank']}, which has another seed: save one on each rank")
        seed, epoch, deal, done, workers = (int(state[name]) for name in Place.__annotations__)
        self._epochs.move_to(Place(seed=seed, epoch=epoch, deal=deal, done=done, workers=workers))

    def _codes(self, labels: Labels | None) -> NDArray[np.uint32] | None:
        return None if labels is None else samplers.codes(samplers.categorical(labels, self.obs))

    def split(self, test_size: float = 0.2, *, stratify: Labels | None = None, seed: int = 0) -> tuple[Self, Self]:
        """Two loaders: this one without a random `test_size` of its cells, and one that yields those once, in order.

        `stratify`, a column of `obs` or a label for every cell, takes that share from each class.
        """
        own, labels = self._sampler, self._codes(stratify)
        kept, held_out = self._cells.source.split(
            samplers.selected(own.mask, self.n_obs, self.obs), test_size, labels, seed
        )
        train = copy.copy(own)
        test = SequentialSampler(own.chunk_size, own.preload_nchunks, own.batch_size, mask=held_out)
        train.mask, test.ranks = kept, own.ranks
        loaders = copy.copy(self), copy.copy(self)
        loaders[0]._start(train)
        loaders[1]._start(test)
        return loaders

    def mixing(self, labels: Labels | None = None) -> Mixing:
        """How well batches mix a column of `obs`, or a label for every cell. No counts are read.

        Without labels, the cells are taken to be sorted into 50 equal classes.
        """
        return Mixing(*self._engine().mixing(self._codes(labels)))
