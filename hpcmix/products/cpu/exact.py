"""What the CPU's stages share: chunks that stay in cache, and exact products of bytes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from hpcmix.core.arrays import Array, Floats, runs

_CHUNK, _TILE = 1 << 15, 384
_FP32_DEPTH = 1 << 10  # products of two bytes that FP32 sums exactly


def chunks(array: npt.NDArray[Any], least_width: int = 1) -> list[slice]:
    """Runs of rows whose temporaries stay in cache."""
    return runs(len(array), max(1, _CHUNK // max(least_width, array.shape[1])))


def parts(array: npt.NDArray[Any]) -> list[Floats]:
    """Views of the real part, and of the imaginary one if there is any."""
    return [array.real, array.imag] if array.dtype.kind == "c" else [array]


def plane_product(left: Array, right: Array) -> Iterator[tuple[tuple[slice, slice], Floats]]:
    """left @ right.T in FP32, a tile at a time. It is exact for bytes."""
    symmetric = right is left
    for rows in runs(len(left), _TILE):
        for columns in runs(rows.stop if symmetric else len(right), _TILE):
            total = np.zeros((rows.stop - rows.start, columns.stop - columns.start))
            diagonal = symmetric and rows == columns
            for depth in runs(left.shape[1], _FP32_DEPTH):
                a = left[rows, depth].astype(np.float32)
                total += a @ (a if diagonal else right[columns, depth].astype(np.float32)).T
            yield (rows, columns), total
            if symmetric and not diagonal:
                yield (columns, rows), total.T
