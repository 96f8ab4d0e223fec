"""What the CPU's stages share: chunks that stay in cache, and exact products of bytes."""

from typing import Any

import numpy as np
import numpy.typing as npt

from hpcmix.core.arrays import Floats, runs

_CHUNK = 1 << 15
_FP32_DEPTH = 1 << 10  # products of two bytes that FP32 sums exactly


def chunks(array: npt.NDArray[Any]) -> list[slice]:
    """Runs of rows whose temporaries stay in cache."""
    return runs(len(array), max(1, _CHUNK // array.shape[1]))


def parts(array: npt.NDArray[Any]) -> list[Floats]:
    """Views of the real part, and of the imaginary one if there is any."""
    return [array.real, array.imag] if array.dtype.kind == "c" else [array]


def byte_product(left: npt.NDArray[np.int8], right: npt.NDArray[np.int8]) -> Floats:
    total = np.zeros((len(left), len(right)))
    for depth in runs(left.shape[1], _FP32_DEPTH):
        a = left[:, depth].astype(np.float32)
        total += a @ (a if right is left else right[:, depth].astype(np.float32)).T
    return total
