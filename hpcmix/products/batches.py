"""NumPy's rules for vectors and batches, in terms of products of two matrices."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from hpcmix.core.arrays import Array, even_run, packed, runs
from hpcmix.products.choice import Request
from hpcmix.products.operand import KeptOperand, Operand
from hpcmix.products.shape import Shape

type Side = Callable[[Array], Operand]
"""Makes an operand of some rows, or finds the one that was prepared for them."""

_JOINED = 8192  # rows or columns, when a batch's matrices are joined to meet a single one


def without_repeats(array: Array) -> Array:
    """With the batch axes that only repeat one matrix cut to length 1."""
    if 0 not in array.strides[:-2]:
        return array
    return array[tuple(slice(None) if step else slice(1) for step in array.strides[:-2])]


def _group(count: int, size: int, most: int = _JOINED) -> int:
    """Matrices in each of the fewest equal groups."""
    return even_run(count, min(most, _JOINED) // size)


def step_shape(a: tuple[int, ...], b: tuple[int, ...], parts: int) -> Shape:
    """Of each product that `steps` makes from operands of these shapes, which are not empty."""
    m, n = a[-2] if len(a) > 1 else 1, b[-1] if len(b) > 1 else 1
    a_count, b_count = math.prod(a[:-2]), math.prod(b[:-2])
    if b_count == 1:
        m *= _group(a_count, m)
    elif a_count == 1:
        n *= _group(b_count, n)
    return Shape(m, n, a[-1], parts)


def steps(
    a: Array, b: Array, out: Array, left: Side, right: Side, request: Request
) -> Iterator[tuple[Operand, Operand, Array]]:
    """Products that fill the contiguous `out`. Do each before asking for the next.

    A single matrix meets the other side's matrices joined in groups, within `request.spare`. It is
    converted once, unless the workspace is capped or the device must not be waited for.
    """
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    (m, k), n = a.shape[-2:], b.shape[-1]
    items = out.reshape(-1, m, n)

    def single(side: Operand, size: int) -> tuple[Operand, list[slice]]:
        most = request.spare // (2 * out.itemsize * (k + len(side)))  # groups overlap in time
        groups = runs(len(items), _group(len(items), size, most))
        again = len(groups) > 1 and not side.keeps and request.sync and not request.cap
        return KeptOperand(side.backend, side.rows) if again else side, groups

    if b.size == k * n:
        columns, groups = single(right(b.reshape(k, n).T if b.ndim > 2 else b.T), m)
        a = a.reshape(-1, m, k)
        for group in groups:
            yield left(packed(a[group].reshape(-1, k))), columns, items[group].reshape(-1, n)
    elif a.size == m * k:
        rows, groups = single(left(a.reshape(m, k) if a.ndim > 2 else a), n)
        b = b.reshape(-1, k, n)
        for group in groups:
            joined = right(packed(b[group].transpose(1, 0, 2).reshape(k, -1)).T)
            if len(joined) == n:
                yield rows, joined, items[group.start]
                continue
            wide = rows.backend.xp.empty((m, len(joined)), out.dtype)
            yield rows, joined, wide
            items[group] = wide.reshape(m, -1, n).transpose(1, 0, 2)
    else:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = np.broadcast_to(a, (*batch, m, k)), np.broadcast_to(b, (*batch, k, n))
        for item, index in zip(items, np.ndindex(batch), strict=True):
            yield left(a[index]), right(b[index].T), item
