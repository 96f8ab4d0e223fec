"""Describing a call's arguments, quickly, so that an earlier call like it can be found."""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np

from hpcmix.core.arrays import on_gpu
from hpcmix.core.errors import InputError
from hpcmix.core.foreign import adopt, is_lazy
from hpcmix.core.snapshot import Snapshot, contents
from hpcmix.kernels.ir import WIDE_INT
from hpcmix.kernels.signature import (
    ALIGNMENT,
    SMALL_OFFSET,
    SMALL_SCALAR,
    SMALL_SIZE,
    Argument,
    Layout,
    Overlaps,
    Signature,
    check_dtype,
    overlaps,
)

Described = tuple[tuple[Hashable, ...], ...]
"""For each argument: the fields of its Layout, or else its kind and value."""

HOST = -1


def plain(name: str, value: Any) -> Any:
    """A NumPy or CuPy array, a Python number, or a constant that a trace may depend on."""
    if type(value) in (np.ndarray, float, int) or on_gpu(value):
        return value
    if isinstance(value, Snapshot):
        return contents(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if is_lazy(value) or hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__"):
        return adopt(name, value)
    if _is_constant(value):
        return value
    raise InputError(
        f"{name} is a {type(value).__name__}, but a kernel takes arrays, real numbers, and "
        "hashable constants: pass a NumPy or CuPy array, a function, or a tuple of numbers"
    )


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, str | Real | None) or (callable(value) and isinstance(value, Hashable))


def describe(values: Sequence[Any]) -> tuple[Described, tuple[int, ...], set[int]]:
    """Of `plain` values. With it come the arrays' addresses, and their devices."""
    described: list[tuple[Hashable, ...]] = []
    addresses, devices = [], set()
    for value in values:
        kind = type(value)
        if kind is float:
            described.append(("real", value.hex()))  # which tells the two zeros apart
        elif kind is int:
            described.append(("int", value))
        elif hasattr(value, "strides"):
            if kind is np.ndarray:
                address, device = value.ctypes.data, HOST
            else:
                address, device = (data := value.data).ptr, data.device_id
            described.append((value.dtype, value.shape, value.strides, address % ALIGNMENT))
            addresses.append(address)
            devices.add(device)
        else:
            described.append(("constant", (value, repr(value))))  # since (1,) equals (1.0,)
    return tuple(described), tuple(addresses), devices


def values_of(described: Described) -> tuple[Any, ...]:
    def value(fields: Any) -> Any:
        if len(fields) > 2:
            return Layout(*fields)
        return float.fromhex(fields[1]) if fields[0] == "real" else fields[1]

    return tuple(map(value, described))


def layouts_of(values: Sequence[Any]) -> tuple[Layout | None, ...]:
    return tuple(each if isinstance(each, Layout) else None for each in values)


@lru_cache(256)
def overlapping(described: Described, addresses: tuple[int, ...]) -> Overlaps:
    layouts = {at: Layout(*fields) for at, fields in enumerate(described) if len(fields) > 2}  # type: ignore[arg-type]
    return overlaps(layouts, dict(zip(layouts, addresses, strict=True)))


def signature_of(names: Sequence[str], values: Sequence[Any], shared: Overlaps) -> Signature:
    """From `values_of`."""
    arguments, largest, longest = [], 0, 0
    for at, (name, value) in enumerate(zip(names, values, strict=True)):
        if isinstance(value, Layout):
            check_dtype(name, value.dtype)
            first = min((a for a, b, same in shared if same and b == at), default=at)
            arguments.append(Argument(name, "array", None, value.dtype, len(value.shape), first))
            low, high = value.span
            largest = max(largest, math.prod(value.shape), (high - low) // value.dtype.itemsize)
            longest = max((longest, *value.shape))
        elif isinstance(value, int):
            if not -WIDE_INT <= value < WIDE_INT:
                raise InputError(f"{name} = {value} does not fit in 64 bits: pass it as a float")
            arguments.append(Argument(name, "int", abs(value) <= SMALL_SCALAR))
        elif isinstance(value, float):
            arguments.append(Argument(name, "real"))
        else:
            arguments.append(Argument(name, "constant", value))
    long = longest >= SMALL_SIZE
    return Signature(tuple(arguments), long or largest >= SMALL_OFFSET, long)
