"""Compiles each kernel here to the PTX beside it, which the programs embed. It needs NVRTC, but no GPU."""

import ctypes
import importlib.metadata
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parent
# The oldest that NVRTC 13 knows. A driver compiles it for any later card.
ARCHITECTURE = "compute_75"


@cache
def nvrtc() -> ctypes.CDLL:
    files = {file.name: str(file.locate()) for file in importlib.metadata.files("nvidia-cuda-nvrtc") or []}
    # NVRTC finds its built-ins only if they are already loaded.
    ctypes.CDLL(files["libnvrtc-builtins.so.13.0"], ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(files["libnvrtc.so.13"])


def compiled(kernel: Path, architecture: str = ARCHITECTURE) -> bytes:
    """PTX for a `compute_` architecture, or machine code for an `sm_` one. A warning is an error."""
    library, program = nvrtc(), ctypes.c_void_p()

    def fetch(part: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(library, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(library, f"nvrtcGet{part}")(program, buffer)
        return buffer.raw

    source = (FOLDER / "planes.cuh").read_bytes() + b"#line 1\n" + kernel.read_bytes()
    library.nvrtcCreateProgram(ctypes.byref(program), source, kernel.name.encode(), 0, None, None)
    options = (ctypes.c_char_p * 1)(f"--gpu-architecture={architecture}".encode())
    try:
        status, log = library.nvrtcCompileProgram(program, 1, options), fetch("ProgramLog").rstrip(b"\0")
        if status or log:
            raise RuntimeError(f"NVRTC gave status {status} for {kernel.name}:\n{log.decode()}")
        return fetch("CUBIN") if architecture.startswith("sm_") else fetch("PTX").rstrip(b"\0")
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


if __name__ == "__main__":
    for kernel in FOLDER.glob("*.cu"):
        kernel.with_suffix(".ptx").write_bytes(compiled(kernel))
