"""The Exponent Span Capacity of ADP: how far below its row's and column's largest an entry lies."""

import math
from contextlib import nullcontext
from numbers import Integral
from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, on_gpu, packed
from hpcmix.core.errors import InputError
from hpcmix.products.arguments import as_operand, as_pair
from hpcmix.products.backend import Stages
from hpcmix.products.prepared import unwrapped
from hpcmix.products.route import backend_of
from hpcmix.products.scan import NO_EXPONENT

COARSE = 64
"""Entries in a block of the coarsened estimate."""

UNBOUNDED = -NO_EXPONENT // 2
"""A span of this or more means that the estimate found no bound."""

_BELOW_ALL = -2000


def span(stages: Stages, left: Array, right: Array, block: int) -> Array:
    """The largest ESC of left @ right.T, on the device. With blocks of one entry it is exact."""

    def relative(rows: Array) -> Array:
        exponents = stages.exponents(rows, block)
        exponents -= exponents[0].max(axis=0).clip(_BELOW_ALL, None)
        return exponents

    return stages.span(relative(left), relative(right))


def _matrix(label: str, value: Any) -> Array:
    matrix = as_operand(label, unwrapped(value, 0)[0])
    if matrix.ndim != 2:
        raise InputError(f"{label} has shape {matrix.shape}, but it must be a matrix")
    return matrix


def exponent_span(a: Any, b: Any, block: int = 1) -> float:
    """ADP's Exponent Span Capacity: the bits beyond 53 that fixed point needs for `a @ b`.

    It is the most, over entries that have a nonzero term, by which the exponent of the largest term
    falls short of the largest exponents of the entry's row and column added together. With `block`
    above 1 it is estimated, never too low, from runs of so many entries, and may be infinite.
    """
    a, b, _ = as_pair(_matrix("a", a), _matrix("b", b))
    if not (isinstance(block, Integral) and block > 0):
        raise InputError(f"block = {block!r}, but it must be a positive whole number")
    if not (a.size and b.size):
        return 0.0
    with a.device if on_gpu(a) else nullcontext():
        for label, matrix in {"a": a, "b": b}.items():
            if not np.isfinite(matrix).all():
                raise InputError(f"{label} holds Inf or NaN, which have no exponent")
        left, right = (packed(x.astype(np.result_type(x.dtype, "d"), copy=False)) for x in (a, b.T))
        found = int(span(backend_of(a.device.id if on_gpu(a) else None), left, right, int(block)))
    return math.inf if found >= UNBOUNDED else float(found)
