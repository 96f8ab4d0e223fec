"""Checking a product's arguments, with errors that name the values."""

from numbers import Complex
from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, on_gpu
from hpcmix.core.errors import InputError
from hpcmix.core.foreign import adopt, require_writable


def as_operand(label: str, value: Any) -> Array:
    array = adopt(label, value)
    if array.ndim == 0 or array.dtype.kind not in "biufc":
        given = f"{array.dtype} of shape {array.shape}" if array is value else type(value).__name__
        raise InputError(f"{label} must be a dense array of numbers with an axis, not {given}")
    return array


def as_target(out: Any) -> Any:
    """Its own memory. Anything but an array is left for `check_out` to refuse."""
    require_writable("out", out)
    return adopt("out", out) if hasattr(out, "__dlpack__") else out


def place(array: Array) -> str:
    return f"GPU {array.device.id}" if on_gpu(array) else "the host"


def result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    if a[-1] != b[-min(2, len(b))]:
        raise InputError(f"cannot multiply shapes {a} and {b}: the inner sizes differ")
    if len(a) == len(b) == 2:
        return a[0], b[1]
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise InputError(f"shapes {a} and {b} do not broadcast") from None
    return (*batch, *a[-2:-1], *b[1:][-1:])


def as_pair(a: Any, b: Any) -> tuple[Array, Array, tuple[int, ...]]:
    a, b = as_operand("a", a), as_operand("b", b)
    if place(a) != place(b):
        raise InputError(f"a is on {place(a)}, but b is on {place(b)}")
    return a, b, result_shape(a.shape, b.shape)


def check_out(out: Any, a: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if not (on_gpu(out) or isinstance(out, np.ndarray)):
        raise InputError(f"out must be an array, not {type(out).__name__}")
    if place(out) != place(a):
        raise InputError(f"out is on {place(out)}, but the operands are on {place(a)}")
    if out.shape != shape or out.dtype != dtype:
        raise InputError(f"out is {out.dtype} {out.shape}, but the result is {dtype} {shape}")
    if not on_gpu(out) and not out.flags.writeable:
        raise InputError("out is read-only")
    if out.size and any(
        size > 1 and not step for size, step in zip(shape, out.strides, strict=True)
    ):
        raise InputError(f"out has strides {out.strides}, so its entries overlap")


def as_scalar(label: str, value: Any, dtype: np.dtype[Any]) -> Any:
    """`value` in the result's type, which must be able to hold it."""
    if not isinstance(value, Complex):
        raise InputError(f"{label} must be a Python or NumPy number, not {type(value).__name__}")
    real_only = dtype.kind != "c"
    if not (real_only and complex(value).imag) and _fits(value, dtype):
        return dtype.type(value.real if real_only else value)
    raise InputError(f"{label} = {value}, but the result is {dtype}")


def _fits(value: Any, dtype: np.dtype[Any]) -> bool:
    if dtype.kind in "fc":
        size, limits = abs(complex(value)), np.finfo(dtype)
        return not (
            0 < size < float(limits.smallest_subnormal) or float(limits.max) < size < np.inf
        )
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(least <= value.real <= most and value.real == int(value.real))
