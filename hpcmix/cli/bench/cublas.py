"""cuBLAS's own emulation of FP64, as a peer. CuPy has no names for it."""

import ctypes
from collections.abc import Callable

from hpcmix.core.devices import gpu_module, require_cupy

_FIXED_POINT_MATH = 8
_DEFAULT, _EAGER = 0, 2  # strategies


def emulated(call: Callable[[], object]) -> Callable[[], None] | None:
    """`call` with emulation forced on, if this cuBLAS has it."""
    from hpcmix.products.gpu.blas import math_mode

    found = gpu_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
    library = ctypes.CDLL(found.abs_path)
    if not hasattr(library, "cublasSetFixedPointEmulationMantissaControl"):
        return None
    handle = ctypes.c_void_p(require_cupy().cuda.device.get_cublas_handle())

    def run() -> None:
        library.cublasSetEmulationStrategy(handle, _EAGER)
        with math_mode(_FIXED_POINT_MATH):
            call()
        library.cublasSetEmulationStrategy(handle, _DEFAULT)

    return run
