"""An LU factorisation with about FP32's accuracy, whose large products run on FP16 tensor cores.

TF32 or plain FP16 would not do: pivot growth makes their error as large as a big random matrix
itself. So each factor is split into two halves, and one product takes three of the four pairs.
The matrix lies by rows, which makes swapping them cheap. cuSOLVER factors each panel of columns, in
a stream of its own, while the last panel's product is still running.
"""

from collections.abc import Callable
from typing import NamedTuple

import cupy
import numpy as np
from cupy.cuda import device, runtime
from cupy_backends.cuda.libs import cublas, cusolver
from cupyx.scipy.linalg import solve_triangular

from hpcmix.core.arrays import Array, ceil_div, fetch, runs
from hpcmix.products.gpu import blas

_WIDTH, _ALIGNMENT = 1024, 64
_LIFT = 1024.0  # keeps the low halves of L, whose entries are at most 1, from underflowing

_halves = cupy.ElementwiseKernel(
    "float32 x, float32 lift",
    "float16 low, float16 high, float16 again",
    "float y = x * lift; high = y; again = high; low = y - (float) high;",
    "halves",
)


class _Panel(NamedTuple):
    factors: Array
    lower: Array
    upper: Array
    """The inverses of its two triangles."""
    pivots: Callable[[], Array]


def _factored(columns: Array) -> _Panel:
    factors, (m, n), handle = columns.copy("F"), columns.shape, device.get_cusolver_handle()
    work = cupy.empty(cusolver.sgetrf_bufferSize(handle, m, n, factors.data.ptr, m), "f")
    pivots, at = cupy.empty(n + 1, "i"), factors.data.ptr
    cusolver.sgetrf(handle, m, n, at, m, work.data.ptr, pivots.data.ptr, pivots[n:].data.ptr)
    fetched, top, identity = fetch(pivots[:n]), factors[:n].copy("F"), cupy.eye(n, dtype="f")
    lower = solve_triangular(top, identity, lower=True, unit_diagonal=True)
    return _Panel(factors, lower, solve_triangular(top, identity), fetched)


def _moves(pivots: Array) -> Array:
    """The rows that LAPACK's swaps change, and the rows that they then hold."""
    holds: dict[int, int] = {}
    for row, other in enumerate((pivots - 1).tolist()):
        holds[row], holds[other] = holds.get(other, other), holds.get(row, row)
    return np.array([list(holds), list(holds.values())])


def _subtract(left: Array, right: Array, out: Array) -> None:
    """out -= left @ right / _LIFT, in FP32 from FP16. Each has contiguous rows."""
    scalars, half = np.array([-1 / _LIFT, 1], "f"), runtime.CUDA_R_16F
    b, a, c = ((x.data.ptr, x.strides[0] // x.itemsize) for x in (right, left, out))
    sizes = out.shape[1], len(out), len(right), scalars.ctypes.data
    arrays = b[0], half, b[1], a[0], half, a[1], scalars[1:].ctypes.data, c[0], runtime.CUDA_R_32F
    how = cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT
    cublas.gemmEx(device.get_cublas_handle(), 0, 0, *sizes, *arrays, c[1], *how)


def _split(below: Array, beside: Array) -> tuple[Array, Array]:
    """The small pairs come first, since tensor cores truncate as they add."""
    k = len(beside)
    left, right = cupy.empty((len(below), 3 * k), "e"), cupy.empty((3 * k, beside.shape[1]), "e")
    _halves(below, _LIFT, left[:, :k], left[:, k : 2 * k], left[:, 2 * k :])
    _halves(beside, 1.0, right[k : 2 * k], right[:k], right[2 * k :])
    return left, right


class Factors:
    """Of `scale` times a real matrix, whose largest entry that brings near 1."""

    def __init__(self, a: Array, scale: float) -> None:
        self._size, size = len(a), ceil_div(len(a), _ALIGNMENT) * _ALIGNMENT
        self._lu = lu = cupy.empty((size, size), "f")
        cupy.multiply(a, scale, out=lu[: len(a), : len(a)], casting="same_kind")
        lu[len(a) :], lu[:, len(a) :] = 0, 0
        cupy.fill_diagonal(lu[len(a) :, len(a) :], 1)
        self._blocks, self._inverses = runs(size, _WIDTH), list[tuple[Array, Array]]()
        self._order, main = np.arange(size), cupy.cuda.get_current_stream()
        self._urgent = cupy.cuda.Stream(non_blocking=True, priority=-1)
        panel = _factored(lu[:, :_WIDTH])
        for block in self._blocks:
            panel = self._eliminate(block, panel, main)

    def _eliminate(self, block: slice, panel: _Panel, main: Array) -> _Panel:
        """Returns the next panel."""
        lu, rest = self._lu, slice(block.stop, None)
        changed, sources = moves = _moves(panel.pivots()) + block.start
        self._order[changed] = self._order[sources]
        changed, sources = cupy.asarray(moves)
        lu[changed] = lu[sources]
        lu[block.start :, block] = panel.factors
        self._inverses.append((panel.lower.copy(), panel.upper.copy()))
        if block.stop == len(lu):
            return panel
        beside = cupy.empty(lu[block, rest].shape, "f")
        blas.multiply(panel.lower, lu[block, rest].T, beside)
        lu[block, rest], trailing = beside, lu[rest, rest]
        left, right = _split(lu[rest, block], beside)
        _subtract(left, right[:, :_WIDTH], trailing[:, :_WIDTH])
        self._urgent.wait_event(main.record())
        if len(trailing) > _WIDTH:
            _subtract(left, right[:, _WIDTH:], trailing[:, _WIDTH:])
        with self._urgent:
            panel = _factored(trailing[:, :_WIDTH])
        main.wait_event(self._urgent.record())
        return panel

    def __call__(self, sides: Array) -> Array:
        """The solution for these columns, in FP32."""
        lu, rows = self._lu, cupy.zeros((len(self._lu), sides.shape[1]), "f")
        rows[: self._size] = sides
        rows = rows[cupy.asarray(self._order)]
        found = cupy.empty_like(rows)
        for block, (lower, _) in zip(self._blocks, self._inverses, strict=True):
            if done := block.start:
                blas.multiply(lu[block, :done], found[:done].T, rows[block], -1, 1)
            blas.multiply(lower, rows[block].T, found[block])
        for block, (_, upper) in zip(self._blocks[::-1], self._inverses[::-1], strict=True):
            if (done := block.stop) < len(lu):
                blas.multiply(lu[block, done:], rows[done:].T, found[block], -1, 1)
            blas.multiply(upper, found[block].T, rows[block])
        return rows[: self._size]
