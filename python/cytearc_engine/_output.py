"""Logs and progress bars."""

import logging
import sys
from typing import Any

from ._limits import Location

logger = logging.getLogger("cytearc_engine")
_LEVEL_ALIASES = {"TRACE": "DEBUG", "SUCCESS": "INFO"}
_settings = {"progress": True, "timestamps": False}


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Names from files must not be able to steer the terminal.
        message = "".join(letter if letter.isprintable() else "\ufffd" for letter in record.getMessage())
        time = f"{self.formatTime(record)} " if _settings["timestamps"] else ""
        return f"{time}{record.levelname.lower()}: {message}"


class _StandardError(logging.Handler):
    """Looks the stream up each time, as notebooks and tests replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(self.format(record) + "\n")


def configure_output(*, level: str | None = None, progress: bool | None = None, timestamps: bool | None = None) -> None:
    """Sets the least level to log, and turns progress bars or the time on each line on or off.

    What is not given stays as it is.
    """
    if level is not None:
        name = _LEVEL_ALIASES.get(level.upper(), level.upper())
        if name not in logging.getLevelNamesMapping():
            raise ValueError(f"'{level}' is not a level: choose DEBUG, INFO, WARNING, ERROR or CRITICAL")
        logger.setLevel(name)
    given = {"progress": progress, "timestamps": timestamps}
    _settings.update({name: value for name, value in given.items() if value is not None})


def set_verbosity(level: str | None = None, filepath: Location | None = None) -> None:
    """Logs messages of at least `level` (INFO) to standard error or, if it is given, to the end of `filepath`."""
    configure_output(level=level or "INFO")
    handler = _StandardError() if filepath is None else logging.FileHandler(filepath, encoding="utf-8")
    handler.setFormatter(_Formatter())
    for old in [old for old in logger.handlers if isinstance(old.formatter, _Formatter)]:
        logger.removeHandler(old)
        old.close()
    logger.addHandler(handler)


def log(level: str, message: str) -> None:
    logger.log(logging.getLevelNamesMapping()[level], "%s", message)


class Bar:
    """The progress of one call: a widget in a notebook, text on a terminal, and nothing in a file."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._step = ""

    def show(self, step: str, done: int, total: int) -> None:
        if not (step and _settings["progress"] and ("ipykernel" in sys.modules or sys.stderr.isatty())):
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=total, leave=False, bar_format="{l_bar}{bar}| {remaining} left")
        if step != self._step or done < self._bar.n:
            self._step = step
            self._bar.set_description(step, refresh=False)
            self._bar.reset(total)
        self._bar.update(min(done, total) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


logger.propagate = False
set_verbosity(logging.getLevelName(logger.level or logging.INFO))
