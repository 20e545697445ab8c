"""What a call may use."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, TypedDict, Unpack

Location = str | os.PathLike[str]
_SECRET = re.compile("key|secret|token|password|query|sas|connection|service_account", re.IGNORECASE)


class LimitOptions(TypedDict, total=False):
    """The keywords that every entry point takes. None of them changes a result."""

    mem_budget: int | float | str | None
    nthreads: int | None
    device: Literal["auto", "cpu", "gpu"]
    tmp_dir: Location | None
    storage_options: Mapping[str, object] | None
    source_storage_options: Mapping[str, Mapping[str, object]] | None
    local_cache: Location | None
    # A `distributed.Client`, among whose workers the long passes are shared.
    client: Any


@dataclass(frozen=True)
class Limits:
    """The limits as the native module takes them. They are resolved by each call, on the machine that runs it."""

    mem_budget: str | None = None
    nthreads: int | None = None
    device: str = "auto"
    tmp_dir: Location | None = None
    storage_options: dict[str, str] = field(default_factory=dict, repr=False, hash=False)
    source_storage_options: dict[str, dict[str, str]] = field(default_factory=dict, repr=False, hash=False)
    local_cache: Location | None = None
    client: Any = field(default=None, hash=False)

    def __getstate__(self) -> dict[str, Any]:
        refuse_to_save_secrets(names=[*self.storage_options, *chain(*self.source_storage_options.values())])
        return vars(self)

    @property
    def carrier(self) -> object:
        if self.client is None:
            return None
        from ._dask import Carrier

        return Carrier(self.client, self)

    @classmethod
    def of(cls, **options: Unpack[LimitOptions]) -> "Limits":
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        if unknown := options.keys() - LimitOptions.__optional_keys__:
            raise TypeError(f"got an unexpected keyword argument '{min(unknown)}'")
        given["storage_options"] = dict(_flatten(given.get("storage_options", {})))
        by_source = given.get("source_storage_options", {})
        given["source_storage_options"] = {name: dict(_flatten(own)) for name, own in by_source.items()}
        if "mem_budget" in given:
            given["mem_budget"] = str(given["mem_budget"])
        return cls(**given)


def _flatten(options: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """The options as text. fsspec nests some, as in `{"client_kwargs": {"endpoint_url": ...}}`."""
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _flatten(value)
        elif value is not None:
            yield name, str(value).lower() if isinstance(value, bool) else str(value)


def refuse_to_save_secrets(*locations: str | None, names: Iterable[str] = ()) -> None:
    """Refuses to pickle signed URLs, or storage options of such names, unless that is to start a child process."""
    in_urls = any(re.match(r"https?://([^/]*@|.*\?)", location or "") for location in locations)
    in_options = any(_SECRET.search(name.partition("@")[0]) for name in names)
    context = sys.modules.get("multiprocessing.context")
    if (in_urls or in_options) and not (context and context.get_spawning_popen()):
        raise TypeError("a pickle would hold the credentials that this was opened with: give them in the environment")
