"""Arguments that several calls take, as the native module takes them."""

import json
import math
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ._limits import LimitOptions, Location

Profile = Literal["fast_local", "cloud"]


class OutputOptions(LimitOptions, total=False):
    """The keywords of every call that writes a store: the limits, and these."""

    overwrite: bool
    profile: Profile | None
    unit_bytes: int | str | None
    chunk_bytes: int | str | None


@dataclass(frozen=True)
class Output:
    overwrite: bool = False
    profile: str | None = None
    unit_bytes: str | None = None
    chunk_bytes: str | None = None

    @classmethod
    def split(cls, options: OutputOptions, profile: str | None = None) -> tuple["Output", LimitOptions]:
        """What `options` say of the output, and the limits that remain."""
        rest: Any = dict(options)
        unit, chunk = (rest.pop(name, None) for name in ("unit_bytes", "chunk_bytes"))
        sizes = (None if size is None else str(size) for size in (unit, chunk))
        return cls(bool(rest.pop("overwrite", False)), rest.pop("profile", None) or profile, *sizes), rest


@dataclass(frozen=True)
class Choice:
    """The cells or features that are listed in a file, flagged in a mask, and meet all conditions."""

    file: str | None
    mask: NDArray[np.bool_] | None
    conditions: list[str]


def absolute(location: Location) -> str:
    """A location that stays the same when the working folder changes."""
    text = os.fspath(location)
    return text if re.match(r"\w\w+:/", text) else os.path.join(os.getcwd(), os.path.expanduser(text))


def listed(names: str | Iterable[str] | None) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def as_json(value: Any) -> str:
    """JSON has no infinity, so a bound that is one becomes the largest number."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: plain(own) for name, own in value.items()}
        if hasattr(value, "tolist"):
            return plain(value.tolist())
        if isinstance(value, list | tuple | range):
            return [plain(own) for own in value]
        return math.copysign(sys.float_info.max, value) if isinstance(value, float) and math.isinf(value) else value

    return json.dumps(plain(value), allow_nan=False)
