"""What of a call's arguments a trace depends on, and how its arrays lie in memory."""

import math
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np

from hpcmix.core.errors import InputError
from hpcmix.core.formats import FORMATS

SMALL_SIZE, SMALL_SCALAR = 2**29, 2**24
"""Under these, sums of a few sizes and scalars fit in 32 bits."""

SMALL_OFFSET = 2**31 - 2**20
"""It leaves room for the threads past the end."""

ALIGNMENT = 16


class Layout(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int

    @property
    def span(self) -> tuple[int, int]:
        """The bytes from the first entry's address to the lowest and to the end of the highest."""
        ends = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low, high = (sum(pick(end, 0) for end in ends) for pick in (min, max))
        return (0, 0) if 0 in self.shape else (low, high + self.dtype.itemsize)

    def item(self) -> "Layout":
        """Of any item along the first axis."""
        misalignment = math.gcd(self.misalignment, self.strides[0], ALIGNMENT) % ALIGNMENT
        return Layout(self.dtype, self.shape[1:], self.strides[1:], misalignment)

    def at(self, address: int) -> np.ndarray[Any, Any]:
        """An array that says where this one lies, and must never be read."""
        described = {"shape": self.shape, "strides": self.strides, "data": (address, True)}
        fields = described | {"typestr": f"V{self.dtype.itemsize}", "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=fields))


class Argument(NamedTuple):
    name: str
    kind: Literal["array", "real", "int", "constant"]
    constant: Any = None
    """A constant and its repr, or whether an int is small."""
    dtype: np.dtype[Any] = np.dtype(np.float64)
    ndim: int = 0
    same_as: int = -1
    """The place of the first argument that is this very array."""
    bits: int = 0
    """If given, each row starts with all its entries, packed in so many bits of a byte each."""


class Signature(NamedTuple):
    arguments: tuple[Argument, ...]
    huge: bool
    """Whether any array needs 64-bit offsets."""
    long: bool
    """Whether any axis needs 64-bit subscripts."""


Overlaps = tuple[tuple[int, int, bool], ...]
"""Pairs of arrays that share memory, and whether they are the same view."""


def overlaps(layouts: dict[int, Layout], addresses: dict[int, int]) -> Overlaps:
    found = []
    spans = sorted((addresses[at] + each.span[0], at) for at, each in layouts.items())
    for count, (_, a) in enumerate(spans, 1):
        for start, b in spans[count:]:
            if start >= addresses[a] + layouts[a].span[1]:
                break
            same = layouts[a] == layouts[b] and addresses[a] == addresses[b]
            if same or np.shares_memory(layouts[a].at(addresses[a]), layouts[b].at(addresses[b])):
                found.append((min(a, b), max(a, b), same))
    return tuple(found)


def check_dtype(name: str, dtype: np.dtype[Any]) -> None:
    plain = dtype.kind in "biu" and dtype.isnative and dtype != np.uint64
    if not (plain or dtype in FORMATS):
        remedy = "convert it with astype"
        if dtype.kind == "c":
            remedy = f"pass {name}.real and {name}.imag"
        raise InputError(f"{name} holds {dtype}, which kernels do not take: {remedy}")
