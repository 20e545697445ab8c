"""A batch's arrays as the matrix of SciPy, NumPy, torch, CuPy or JAX. On the host nothing is copied."""

import warnings
from importlib.util import find_spec
from typing import Any

from numpy.typing import NDArray

from .._tables import csr_matrix


def check(to: str | None, on_gpu: bool) -> None:
    """Refuses what could not be delivered."""
    if to not in (None, "torch", "jax"):
        raise ValueError(f"to is {to!r}: choose None, 'torch' or 'jax'")
    library = to or ("cupy" if on_gpu else None)
    if library and not find_spec(library):
        remedy = "install it" if to else "install it, or give to='torch' or preload_to_gpu=False"
        raise ImportError(f"these batches need {library}: {remedy}")
    if on_gpu and to == "torch":
        import torch

        if not torch.cuda.is_available():
            raise RuntimeError("torch finds no GPU: give preload_to_gpu=False")


def matrix(
    values: NDArray[Any], structure: list[NDArray[Any]] | None, shape: tuple[int, int], to: str | None, on_gpu: bool
) -> Any:
    """`structure` is the columns and the `indptr`, unless the batch is dense."""
    host = values.reshape(shape) if structure is None else csr_matrix(values, structure[0], structure[1], shape[1])
    if to is None and not on_gpu:
        return host
    arrays = [host] if structure is None else [values, host.indices, host.indptr]
    return {"torch": _torch, "jax": _jax, None: _cupy}[to](arrays, shape, on_gpu)


def _torch(arrays: list[Any], shape: tuple[int, int], on_gpu: bool) -> Any:
    import torch

    tensors = [torch.from_numpy(array) for array in arrays]
    if on_gpu:
        tensors = [tensor.pin_memory().cuda(non_blocking=True) for tensor in tensors]
    if len(tensors) == 1:
        return tensors[0]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(*reversed(tensors), size=shape, check_invariants=False)


def _jax(arrays: list[Any], shape: tuple[int, int], on_gpu: bool) -> Any:
    import jax
    from jax.experimental.sparse import CSR

    moved = jax.device_put(tuple(arrays), jax.local_devices(backend="gpu")[0] if on_gpu else None)
    return moved[0] if len(moved) == 1 else CSR(moved, shape=shape)


def _cupy(arrays: list[Any], shape: tuple[int, int], on_gpu: bool) -> Any:
    import cupy
    from cupyx.scipy import sparse

    moved = tuple(map(cupy.asarray, arrays))
    return moved[0] if len(moved) == 1 else sparse.csr_matrix(moved, shape=shape)
