"""What a call may use."""

import os
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

Location = str | os.PathLike[str]


class LimitOptions(TypedDict, total=False):
    """The keywords that every entry point takes. None of them changes a result."""

    mem_budget: int | float | str | None
    nthreads: int | None
    device: Literal["auto", "cpu", "gpu"]
    tmp_dir: Location | None


@dataclass(frozen=True)
class Limits:
    """The limits as the native module takes them. They are resolved by each call, on the machine that runs it."""

    mem_budget: str | None = None
    nthreads: int | None = None
    device: str = "auto"
    tmp_dir: Location | None = None

    @classmethod
    def of(cls, **options: Unpack[LimitOptions]) -> "Limits":
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        if unknown := options.keys() - LimitOptions.__optional_keys__:
            raise TypeError(f"got an unexpected keyword argument '{min(unknown)}'")
        return cls(**given | ({"mem_budget": str(given["mem_budget"])} if "mem_budget" in given else {}))
