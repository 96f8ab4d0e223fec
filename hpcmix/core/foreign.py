"""Arrays of other libraries, such as PyTorch, seen as NumPy or CuPy arrays without a copy."""

from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, on_gpu
from hpcmix.core.devices import require_cupy
from hpcmix.core.errors import InputError

_DLPACK_CUDA = 2


def adopt(label: str, value: Any) -> Array:
    """On a GPU, CuPy's current stream waits for the work that the other library has queued."""
    if type(value) is np.ndarray or on_gpu(value):
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise InputError(f"{label} is a masked array: fill it first")
    # PyTorch may conjugate or negate by a flag alone, which the memory does not show.
    if hasattr(value, "resolve_conj"):
        value = value.resolve_conj().resolve_neg()
    try:
        if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_CUDA:
            with require_cupy().cuda.Device(value.__dlpack_device__()[1]):
                return require_cupy().from_dlpack(value)
        if hasattr(value, "__cuda_array_interface__"):
            return require_cupy().asarray(value)
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{label} cannot be read as an array: {error}") from error
