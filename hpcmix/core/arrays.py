"""NumPy and CuPy arrays behind one name. Nothing here imports CuPy for a NumPy user."""

import math
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt

type Array = Any
"""A NumPy or a CuPy array."""

type Floats = npt.NDArray[np.float64]
type Mask = npt.NDArray[np.bool_]


def on_gpu(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def namespace(array: Array) -> ModuleType:
    """`cupy` for a CuPy array, otherwise `numpy`."""
    return sys.modules["cupy"] if on_gpu(array) else np


def to_host(array: Array) -> npt.NDArray[Any]:
    return array.get() if on_gpu(array) else np.asarray(array)


def pinned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """Empty, in page-locked memory. cupyx has this too, but importing it imports SciPy's sparse."""
    memory = sys.modules["cupy"].cuda.alloc_pinned_memory(math.prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, memory)


def fetch(array: Array) -> Callable[[], npt.NDArray[Any]]:
    """Queue a copy to the host. The function returned waits for it, but not for later work."""
    if not on_gpu(array):
        return lambda: array
    host = array.get(out=pinned(array.shape, array.dtype), blocking=False)
    copied = namespace(array).cuda.get_current_stream().record()

    def wait() -> npt.NDArray[Any]:
        copied.synchronize()
        return np.asarray(host)

    return wait


def partial_dots(a: Array, b: Array) -> Array:
    """A short vector that sums to Σ a·b, for contiguous FP64 matrices. It makes no temporary."""
    if not on_gpu(a):
        return np.vecdot(a, b)  # by rows, since one long running sum would drop small terms
    from cupy import cublas

    parts = runs(a.size, 2**30)  # cuBLAS counts in 32 bits
    sums = namespace(a).zeros(len(parts) + 1)
    for at, part in enumerate(parts):
        cublas.dot(a.ravel()[part], b.ravel()[part], out=sums[at])
    return sums


def address(array: Array) -> int:
    """Where the first element lies, in host or device memory."""
    return int(array.data.ptr if on_gpu(array) else array.ctypes.data)


def pitch(matrix: Array) -> int | None:
    """The elements from one row to the next, if rows are contiguous, in order and apart."""
    (rows, columns), (down, across), size = matrix.shape, matrix.strides, matrix.itemsize
    if columns > 1 and across != size:
        return None
    if rows == 1:
        return int(columns)
    return int(down // size) if down >= columns * size and down % size == 0 else None


def oriented(matrix: Array) -> tuple[bool, int]:
    """Whether a `packed` matrix lies along its rows, and the stride of its other axis."""
    along_rows = pitch(matrix)
    return (True, along_rows) if along_rows else (False, pitch(matrix.T) or 0)


def packed(matrix: Array) -> Array:
    """`matrix`, or a copy if BLAS could not read it in place."""
    return matrix if pitch(matrix) or pitch(matrix.T) else matrix.copy()


def same_view(a: Array, b: Array) -> bool:
    return bool(
        a.strides == b.strides
        and a.shape == b.shape
        and a.dtype == b.dtype
        and address(a) == address(b)
    )


def parts_of(array: Array) -> int:
    """The real numbers in each entry."""
    return 2 if array.dtype.kind == "c" else 1


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def power_within(most: int) -> int:
    """The largest power of two that is at most this, or 1."""
    return 1 << max(most, 1).bit_length() - 1


def even_run(count: int, most: int) -> int:
    """The size of the fewest equal runs of at most `most`, or of single items if that is less."""
    return ceil_div(count, ceil_div(count, max(1, most)))


def runs(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover range(count)."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
