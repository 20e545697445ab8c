"""An embedded storage engine for cells by genes, and variants by samples.

`DataStore` analyses counts, `popgen` genotypes, and `batch` feeds training.
"""

from ._native import __version__

# Everything else is imported on first use, so that the two programs start at once.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import batch, popgen
    from ._artifacts import ArtifactRef
    from ._mounts import create_composite, mount_datastore, relink
    from ._operations import import_counts, info, merge, repack, verify
    from ._output import configure_output, logger, set_verbosity
    from ._pipeline import PipelineRun
    from ._store import DataStore
    from ._writers import (
        CrDirReader,
        CrH5Reader,
        CrToZarr,
        CSVReader,
        CSVtoZarr,
        DataStoreMerge,
        H5adReader,
        H5adToZarr,
        MtxReader,
        MtxToZarr,
        SparseToZarr,
        SubsetZarr,
        to_h5ad,
        to_mtx,
    )
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in ("batch", "popgen"):
            return import_module(f".{name}", __name__)
        for home in _HOMES if name in __all__ else ():
            if hasattr(module := import_module(f".{home}", __name__), name):
                return getattr(module, name)
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__


_HOMES = ("_output", "_artifacts", "_pipeline", "_store", "_operations", "_mounts", "_writers")
__all__ = [
    "ArtifactRef",
    "CSVReader",
    "CSVtoZarr",
    "CrDirReader",
    "CrH5Reader",
    "CrToZarr",
    "DataStore",
    "DataStoreMerge",
    "H5adReader",
    "H5adToZarr",
    "MtxReader",
    "MtxToZarr",
    "PipelineRun",
    "SparseToZarr",
    "SubsetZarr",
    "__version__",
    "batch",
    "configure_output",
    "create_composite",
    "import_counts",
    "info",
    "logger",
    "merge",
    "mount_datastore",
    "popgen",
    "relink",
    "repack",
    "set_verbosity",
    "to_h5ad",
    "to_mtx",
    "verify",
]
