"""The scripts `cytearc` and `cytearc-convert`."""

import signal
import sys
from collections.abc import Callable

from . import _native


def _run(program: Callable[[list[str]], int]) -> int:
    # Python's own handler would wait for the program to end.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return program(sys.argv)


def cytearc() -> int:
    return _run(_native.run_cytearc)


def cytearc_convert() -> int:
    return _run(_native.run_cytearc_convert)
