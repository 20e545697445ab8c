"""The count of a loader's epochs, which it shares with its copies in DataLoader's workers.

Those copies are made anew for each epoch, and nothing tells the original. So the count lives in a nameless file.
"""

import fcntl
import json
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import context, reduction
from typing import Any, TypedDict

# Passes that are remembered for workers that start late.
_RECENT = 4


class Place(TypedDict):
    """Where a pass starts: after `done` batches of an epoch, which came from `workers` taking turns."""

    seed: int
    epoch: int
    deal: int
    done: int
    workers: int


class Epochs:
    def __init__(self, place: Place) -> None:
        self._open(json.dumps({"next": place, "passes": []}).encode())

    def _open(self, state: bytes | Any) -> None:
        # The lock on the file keeps out other processes only.
        self._lock = os.getpid(), threading.Lock()
        if isinstance(state, bytes):
            with tempfile.TemporaryFile() as file:
                self._file = os.dup(file.fileno())
            os.pwrite(self._file, state, 0)
        else:
            self._file = state.detach()

    def __del__(self, close: Any = os.close) -> None:
        if hasattr(self, "_file"):
            close(self._file)

    def __getstate__(self) -> object:
        """A process that is being started shares the count, and any other copy gets its own."""
        if context.get_spawning_popen() is not None:
            return reduction.DupFd(self._file)
        with self._state() as state:
            return json.dumps(state).encode()

    def __setstate__(self, state: object) -> None:
        self._open(state)

    @contextmanager
    def _state(self) -> Iterator[dict[str, Any]]:
        if self._lock[0] != os.getpid():
            self._lock = os.getpid(), threading.Lock()
        with self._lock[1]:
            fcntl.lockf(self._file, fcntl.LOCK_EX)
            try:
                before = os.pread(self._file, os.fstat(self._file).st_size, 0)
                state = json.loads(before)
                yield state
                os.pwrite(self._file, json.dumps(state).encode().ljust(len(before)), 0)
            finally:
                fcntl.lockf(self._file, fcntl.LOCK_UN)

    def begin(self, team: int | None, worker: int, workers: int) -> Place:
        """The place of the pass that this worker joins. The first of its `team` to ask begins that pass."""
        with self._state() as state:
            unjoined = (
                old for old in state["passes"] if old["team"] == [team, workers] and worker not in old["joined"]
            )
            own = next(unjoined, None)
            if own is None:
                own = {"team": [team, workers], "joined": [], "place": state["next"]}
                state["passes"] = [*state["passes"][1 - _RECENT :], own]
                state["next"] = state["next"] | {"epoch": state["next"]["epoch"] + 1, "done": 0}
            own["joined"].append(worker)
        place: Place = own["place"]
        if place["done"] and place["workers"] != workers:
            raise ValueError(f"this epoch began with {place['workers']} workers, and cannot resume with {workers}")
        return place | {"workers": workers}

    def upcoming(self) -> Place:
        with self._state() as state:
            place: Place = state["next"]
        return place

    def latest(self) -> tuple[Place, bool] | None:
        """Where the latest pass began, and whether that was in workers."""
        with self._state() as state:
            passes = state["passes"]
        if not passes:
            return None
        team, workers = passes[-1]["team"]
        return passes[-1]["place"] | {"workers": workers}, team is not None

    def move_to(self, place: Place) -> None:
        with self._state() as state:
            state.update(next=place, passes=[])
