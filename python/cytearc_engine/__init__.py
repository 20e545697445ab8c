"""An embedded storage engine for cells by genes, and variants by samples."""

from ._native import __version__
from ._output import configure_output, set_verbosity

__all__ = ["__version__", "configure_output", "set_verbosity"]
