"""The scripts `cytearc` and `cytearc-convert`."""

import signal
import sys

from . import _native


def _arguments() -> list[str]:
    # Python's own handler would wait for the program to end.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return sys.argv


def cytearc() -> int:
    return _native.run_cytearc(_arguments())


def cytearc_convert() -> int:
    return _native.run_cytearc_convert(_arguments())
