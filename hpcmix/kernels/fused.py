"""a·b + c with one rounding, by the processor's own instruction where a library reaches it.

NumPy has no such function, but its complex product uses the instruction, and so does BLAS's axpy.
Neither promises to, so each is used only after it has been seen to.
"""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from hpcmix.kernels.emulated import emulated

_COMPLEX = {np.dtype(np.float64): np.complex128, np.dtype(np.float32): np.complex64}
_LEAST_FOR_BLAS = 1024  # so that small calls do not wait for SciPy to be imported
_ON_ONE_THREAD = 8192  # OpenBLAS wakes the others for an axpy of over 10,000
_PROBED = (*range(1, 70), 257)  # lengths that leave every remainder of an unrolled loop

_Method = Callable[[Any, Any, Any, bool], Any]


class _Factors(threading.local):
    """Room for complex numbers whose real parts stay 1."""

    def __init__(self) -> None:
        self._kept: dict[Any, Any] = {}

    def holding(self, b: Any) -> Any:
        room = self._kept.get(b.dtype)
        if room is None or len(room) <= b.size:
            room = self._kept[b.dtype] = np.ones(2 * b.size, _COMPLEX[b.dtype])
        factors = room[: b.size].reshape(b.shape)
        factors.imag = b
        return factors


_factors = _Factors()


def _shape_of(a: Any, b: Any, c: Any) -> tuple[int, ...]:
    shape: tuple[int, ...] = a.shape
    same = b.shape in (shape, ()) and c.shape in (shape, ())
    return shape if same else np.broadcast(a, b, c).shape


def _by_complex(a: Any, b: Any, c: Any, spare: bool) -> Any:
    """The imaginary part of (a + ci)(1 + bi), which is where the next such sum needs it."""
    shape, pairs = _shape_of(a, b, c), c.base
    if not (spare and pairs is not None and pairs.dtype.kind == "c" and pairs.shape == shape):
        pairs = np.empty(shape, _COMPLEX[a.dtype])
        pairs.imag = c
    pairs.real = a
    # In place, NumPy takes a single number for a reduction, which is not fused.
    return np.multiply(pairs, _factors.holding(b), out=pairs if pairs.size > 1 else None).imag


@cache
def _axpy(dtype: np.dtype[Any]) -> Any:
    from scipy.linalg.blas import get_blas_funcs

    return get_blas_funcs("axpy", dtype=dtype)


def _by_axpy(a: Any, b: Any, c: Any, spare: bool) -> Any:
    """For one b, which is not zero: BLAS would then pass over an Inf or a NaN."""
    if not (spare and c.shape == a.shape and c.flags.c_contiguous):
        c, given = np.empty(a.shape, a.dtype), c
        c[...] = given
    axpy, x, y, factor = _axpy(a.dtype), np.ascontiguousarray(a).ravel(), c.ravel(), b.item()
    for at in range(0, len(x), _ON_ONE_THREAD):
        axpy(x, y, min(len(x) - at, _ON_ONE_THREAD), factor, at, 1, at)
    return c


@cache
def _fuses(method: _Method, dtype: np.dtype[Any]) -> bool:
    """(1 + ε)(1 − ε) − 1 is −ε², but is zero if the product is rounded."""
    tiny = np.finfo(dtype).eps
    for length in _PROBED:
        a, b, c = np.repeat(np.array([[1 + tiny], [1 - tiny], [-1]], dtype), length, axis=1)
        for factor in [b[0, ...]] if method is _by_axpy else [b[0, ...], b]:
            if (method(a, factor, c, False) != -tiny * tiny).any():
                return False
    return True


def fma(a: Any, b: Any, c: Any, spare: bool = False) -> Any:
    """The operands are in one format. The caller ignores NumPy's warnings.

    If `spare`, c has no axes or is an earlier result of this function, and may be overwritten.
    """
    if (dtype := a.dtype) not in _COMPLEX:
        return emulated(a, b, c)
    if a.size < b.size:
        a, b = b, a
    scaled = a.size >= _LEAST_FOR_BLAS and not b.ndim and b and c.shape in (a.shape, ())
    if scaled and _fuses(_by_axpy, dtype):
        return _by_axpy(a, b, c, spare)
    if _fuses(_by_complex, dtype):
        return _by_complex(a, b, c, spare and bool(c.ndim))
    return emulated(a, b, c)
