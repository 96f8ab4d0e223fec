"""NumPy and CuPy arrays behind one name. Nothing here imports CuPy for a NumPy user."""

import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""

Floats: TypeAlias = npt.NDArray[np.float64]
Mask: TypeAlias = npt.NDArray[np.bool_]


def on_gpu(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def namespace(array: Array) -> ModuleType:
    """`cupy` for a CuPy array, otherwise `numpy`."""
    return sys.modules["cupy"] if on_gpu(array) else np


def to_host(array: Array) -> npt.NDArray[Any]:
    return array.get() if on_gpu(array) else np.asarray(array)


def address(array: Array) -> int:
    """Where the first element lies, in host or device memory."""
    return int(array.data.ptr if on_gpu(array) else array.ctypes.data)


def by_columns(matrix: Array) -> bool:
    """Whether a matrix's columns are contiguous, and its rows are not."""
    return bool(matrix.strides[0] == matrix.itemsize != matrix.strides[1])


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def runs(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover range(count)."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
