"""Copying a kernel's arrays, between devices and between formats."""

from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, namespace, on_gpu, to_host
from hpcmix.core.devices import require_cupy
from hpcmix.core.formats import DTYPES, FORMATS, GPU_DTYPES
from hpcmix.kernels.program import Program


def raw(array: Array) -> Array:
    """As integers, which CuPy can copy whatever they stand for."""
    return array.view(f"u{array.itemsize}")


def copied(array: Array, gpu: bool) -> Array:
    dtype = array.dtype
    if dtype in FORMATS:
        dtype = (GPU_DTYPES if gpu else DTYPES)[FORMATS[dtype]]
    if gpu:
        return require_cupy().array(raw(array), order="C").view(dtype)
    return np.array(to_host(raw(array)), order="C").view(dtype)


def zeros(like: Array, shape: tuple[int, ...], dtype: Any = None) -> Array:
    """On its device, and of its type unless another is given."""
    dtype = dtype or like.dtype
    if not on_gpu(like):
        return np.zeros(shape, dtype)
    if like.device.id == (cupy := require_cupy()).cuda.runtime.getDevice():
        return cupy.zeros(shape, dtype)
    with like.device:
        return cupy.zeros(shape, dtype)


def moved(program: Program, values: list[Any], gpu: bool) -> list[Any]:
    """With copies of the arrays."""
    arrays = {each.same_as for each in program.signature.arguments if each.kind == "array"}
    return program.replaced(values, {at: copied(values[at], gpu) for at in arrays})


def restore(array: Array, copy: Array) -> None:
    back = copy if on_gpu(copy) == on_gpu(array) else copied(copy, on_gpu(array))
    namespace(back).copyto(raw(array), raw(back))
