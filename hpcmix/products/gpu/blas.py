"""cuBLAS on matrices as they lie, in native arithmetic whatever the environment asks of it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
from cupy.cublas import dot, dotu
from cupy.cuda import device
from cupy_backends.cuda.libs import cublas

from hpcmix.core.arrays import Array, oriented

EMULATING = os.environ.get("CUBLAS_EMULATE_DOUBLE_PRECISION", "0") != "0"

PEDANTIC = 2
"""The math mode that rules out emulation, and TF32."""

_ROUTINES = {
    char: (getattr(cublas, f"{prefix}gemm"), getattr(cublas, f"{prefix}syrk"))
    for char, prefix in zip("fdFD", "sdcz", strict=True)
}


@contextmanager
def math_mode(mode: int) -> Iterator[None]:
    handle = device.get_cublas_handle()
    before = cublas.getMathMode(handle)
    cublas.setMathMode(handle, mode)
    try:
        yield
    finally:
        cublas.setMathMode(handle, before)


def _native(out: Array) -> AbstractContextManager[None]:
    return math_mode(PEDANTIC) if EMULATING or out.dtype.char in "fF" else nullcontext()


def is_inner(a: Array, b: Array) -> bool:
    """Whether a @ b is one sum, of vectors that cuBLAS can take as they lie."""
    if not (0 < a.size == b.size == a.shape[-1] < 2**31 and max(a.ndim, b.ndim) <= 2):
        return False
    return bool(a.dtype == b.dtype and a.dtype.char in _ROUTINES and a.flags.forc and b.flags.forc)


def inner(a: Array, b: Array, out: Array | None) -> Array:
    """It takes half the time of CuPy's `@`, which stores the terms."""
    total = (dotu if a.dtype.kind == "c" else dot)(a.ravel(), b.ravel())
    if out is None:
        return total.reshape(a.shape[:-1] + b.shape[1:])
    out[...] = total
    return out


def multiply(
    left: Array, right: Array | None, out: Array, alpha: complex = 1, beta: complex = 0
) -> None:
    """out = alpha · left @ right.T + beta · out; with no `right`, left @ left.T's lower triangle.

    cuBLAS reads by columns, so it is given the transposed product.
    """
    scalars, (m, k) = np.array([alpha, beta], out.dtype), left.shape
    alpha_at, (gemm, syrk) = scalars.ctypes.data, _ROUTINES[out.dtype.char]
    left_along, left_stride = oriented(left)
    tail = left.data.ptr, left_stride, alpha_at + out.itemsize, out.data.ptr, oriented(out)[1]
    handle = device.get_cublas_handle()
    with _native(out):
        if right is None:
            syrk(handle, cublas.CUBLAS_FILL_MODE_UPPER, int(left_along), m, k, alpha_at, *tail)
        else:
            right_along, right_stride = oriented(right)
            sizes = int(right_along), int(not left_along), len(right), m, k
            gemm(handle, *sizes, alpha_at, right.data.ptr, right_stride, *tail)
