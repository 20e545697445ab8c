"""Carries the engine's tasks to a Dask cluster and their answers back. Both are only bytes here."""

import uuid
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import distributed

from . import _native
from ._limits import Limits

# How long to wait for an answer before the engine may look for Ctrl-C, and for writers after a failure.
_PATIENCE_SECONDS = 0.1
_DRAIN_SECONDS = 120
# The tasks under way for each slot. Their answers wait on the workers until their turn.
_AHEAD = 3
# A larger job is sent once, and not with each task.
_INLINE_BYTES = 4 << 20
# Dask pauses a worker at 80% of its limit, and the worker also holds answers.
_MEMORY_SHARE = 0.5


@dataclass(frozen=True)
class Carrier:
    client: Any
    limits: Limits

    def _workers(self) -> list[Mapping[str, Any]]:
        if not isinstance(self.client, distributed.Client) or self.client.asynchronous:
            raise TypeError(f"client must be a distributed.Client that is not asynchronous, not {self.client!r}")
        return list(self.client.scheduler_info(n_workers=-1)["workers"].values())

    def capacity(self) -> tuple[int, str | None]:
        """The tasks that can run at once, and the budget of each."""
        workers = self._workers()
        least = min((own["memory_limit"] / own["nthreads"] for own in workers if own["memory_limit"]), default=None)
        budget = self.limits.mem_budget or (None if least is None else str(int(_MEMORY_SHARE * least)))
        return sum(own["nthreads"] for own in workers), budget

    def run(self, job: bytes, tasks: list[bytes], writes: bool) -> Iterator[bytes | None]:
        """Yields the answers in order, and None while it waits."""
        (slots, budget), run = self.capacity(), uuid.uuid4().hex
        # As plain fields, since the class refuses to pickle credentials.
        limits = vars(replace(self.limits, nthreads=1, mem_budget=budget, client=None))
        answer = partial(_answer, limits=limits)
        shared = job if len(job) <= _INLINE_BYTES else self.client.submit(bytes, job, key=f"cytearc-{run}")
        futures = (
            self.client.submit(answer, shared, task, key=f"cytearc-{run}-{number}", priority=-number)
            for number, task in enumerate(tasks)
        )
        pending = deque(islice(futures, _AHEAD * max(slots, 1)))
        try:
            while pending:
                if not _has_ended(pending[0], _PATIENCE_SECONDS):
                    yield None
                    continue
                result = pending.popleft().result()
                pending.extend(islice(futures, 1))
                yield result
        finally:
            # Dask cannot stop a task that has begun, and what it writes to is about to be removed.
            if pending and writes and self._workers():
                all(_has_ended(future, _DRAIN_SECONDS) for future in pending)
            if pending:
                self.client.cancel(list(pending))


def _has_ended(future: Any, seconds: float) -> bool:
    try:
        future.exception(timeout=seconds)
    except TimeoutError:
        return False
    return True


def _answer(job: bytes, task: bytes, limits: dict[str, Any]) -> bytes:
    return _native.answer(job, task, Limits(**limits))
