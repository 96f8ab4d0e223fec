"""a·b + c with one rounding, by the processor's own instruction where a library reaches it.

NumPy has no such function, but its complex product uses the instruction, and so does BLAS's axpy.
Neither promises to, so each is used only after it has been seen to.
"""

import threading
from functools import cache
from typing import Any

import numpy as np
import scipy

from hpcmix.kernels.emulated import emulated

_COMPLEX: dict[Any, Any] = {np.dtype(np.float64): np.complex128, np.dtype(np.float32): np.complex64}
_LEAST_FOR_BLAS = 1024  # so that small calls do not wait for scipy.linalg to be imported
_ON_ONE_THREAD = 8192  # OpenBLAS wakes the others for an axpy of over 10,000
_UNROLLED = 64  # OpenBLAS does not fuse what is left over from its vectors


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
    if spare and pairs is not None and pairs.dtype.kind == "c" and pairs.shape == c.shape == shape:
        pairs.real = a
    else:
        pairs = np.empty(shape, _COMPLEX[a.dtype])
        pairs[...], pairs.imag = a, c
    factors = _factors.holding(b)
    if pairs.size == 1:  # which NumPy does not fuse in place, nor if it must broadcast
        return np.multiply(pairs.ravel(), factors.ravel()).imag.reshape(shape)
    return np.multiply(pairs, factors, out=pairs).imag


@cache
def _axpy(dtype: np.dtype[Any]) -> Any:
    return scipy.linalg.get_blas_funcs("axpy", dtype=dtype)


def _by_axpy(a: Any, b: Any, c: Any, spare: bool) -> Any:
    """For one b, which is not zero: BLAS would then pass over an Inf or a NaN."""
    if not (spare and c.shape == a.shape and c.flags.c_contiguous):
        c, given = np.empty(a.shape, a.dtype), c
        c[...] = given
    axpy, x, y, factor = _axpy(a.dtype), a.ravel(), c.ravel(), b.item()
    unrolled = len(x) - len(x) % _UNROLLED
    for at in range(0, unrolled, _ON_ONE_THREAD):
        axpy(x, y, min(unrolled - at, _ON_ONE_THREAD), factor, at, 1, at)
    if unrolled < len(x):
        y[unrolled:] = fma(x[unrolled:], b, y[unrolled:])
    return c


def _telling(dtype: np.dtype[Any], length: int) -> tuple[Any, Any, Any, Any]:
    """(1 + ε)(1 − ε) − 1 is −ε², but is zero if the product is rounded."""
    tiny = np.finfo(dtype).eps
    a, b, c = (np.full(length, each, dtype) for each in (1 + tiny, 1 - tiny, -1))
    return a, b, c, -tiny * tiny


@cache
def _complex_fuses(dtype: np.dtype[Any]) -> bool:
    """At lengths that leave every remainder of an unrolled loop."""
    return dtype in _COMPLEX and all(
        (_by_complex(a, factor, c, False) == wanted).all()
        for a, b, c, wanted in (_telling(dtype, length) for length in range(1, _UNROLLED + 2))
        for factor in (b, b[0, ...])
    )


@cache
def _axpy_fuses(dtype: np.dtype[Any]) -> bool:
    """At every alignment."""
    for skip in range(16 if dtype in _COMPLEX else 0):
        a, b, c, wanted = _telling(dtype, skip + _UNROLLED * (1 + skip**2))
        if (_by_axpy(a[skip:], b[0, ...], c[skip:], True) != wanted).any():
            return False
    return dtype in _COMPLEX


def fma(a: Any, b: Any, c: Any, spare: bool = False) -> Any:
    """The operands are in one format. The caller ignores NumPy's warnings.

    If `spare`, c has no axes or is an earlier result from here, and may be overwritten.
    """
    if a.size < b.size:
        a, b = b, a
    scaled = a.size >= _LEAST_FOR_BLAS and not b.ndim and b and c.shape in (a.shape, ())
    if scaled and _axpy_fuses(a.dtype):
        return _by_axpy(a, b, c, spare)
    return _by_complex(a, b, c, spare) if _complex_fuses(a.dtype) else emulated(a, b, c)


def fma_in_turn(a: Any, b: Any, c: Any) -> Any:
    """c plus the products of a's and b's items, one after another. Those two have one shape."""
    if not _complex_fuses(a.dtype):
        for left, right in zip(a, b, strict=True):
            c = emulated(left, right, c)
        return c
    if a[0].size == 1:
        return fma_in_turn(a.repeat(2, -1), b.repeat(2, -1), c)[..., :1]
    pairs = np.empty(a.shape[1:], _COMPLEX[a.dtype])
    pairs.imag, real, multiply = c, pairs.real, np.multiply
    for real[...], factors in zip(a, _factors.holding(b), strict=True):
        multiply(pairs, factors, pairs)
    return pairs.imag
