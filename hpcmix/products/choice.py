"""Choosing how to compute a product: which rows to emulate, and whether that is faster."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpcmix.core.arrays import Mask, ceil_div
from hpcmix.core.plan import Bound
from hpcmix.products.bounds import Side, moduli_needed
from hpcmix.products.scan import RowStats

BLOCK = 256
"""Residue planes hold whole blocks of this many rows."""

_TILE_OVERHEAD = 384  # starting and storing a tile takes as long as this much more depth
_ONE_MODULUS = 16.0  # about what one more modulus multiplies the scaled norms by
_CUTS = (_ONE_MODULUS**4, _ONE_MODULUS**2, _ONE_MODULUS)


def padded(count: int) -> int:
    """`count`, rounded up to whole blocks."""
    return BLOCK * ceil_div(count, BLOCK)


def int8_operations(entries: float, k: int, planes: int) -> float:
    return 2 * planes * entries * (k + _TILE_OVERHEAD)


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    symmetric: bool


@dataclass(frozen=True)
class Emulation:
    """A certified way to emulate some rows of A against some columns of B."""

    planes: int
    bound: float
    rows: Mask
    columns: Mask

    @cached_property
    def native_share(self) -> float:
        emulated = np.count_nonzero(self.rows) * np.count_nonzero(self.columns)
        return 1 - int(emulated) / (self.rows.size * self.columns.size)


@dataclass(frozen=True)
class Rates:
    """A device's measured speeds, and the model of a product's time that rests on them."""

    fp64: float
    int8: float
    """Operations a second; those in INT8 as `int8_operations` counts them."""
    memory: float
    """Bytes a second."""
    latency: float
    """Seconds that the smallest emulated product takes."""

    def native_seconds(self, shape: Shape) -> float:
        m, n, k, symmetric = shape
        return max((1 if symmetric else 2) * m * n * k / self.fp64, 8 * (m + n) * k / self.memory)

    def scan_seconds(self, shape: Shape) -> float:
        """The scans' second pass is partly served by the cache."""
        rows = shape.m if shape.symmetric else shape.m + shape.n
        return self.latency + 12 * rows * shape.k / self.memory

    def emulated_seconds(self, shape: Shape, planes: int, native_share: float = 0.0) -> float:
        """What is left to do after the scans."""
        m, n, k, symmetric = shape
        m, n = padded(m), padded(n)
        rows, entries = (m, m * (m + BLOCK) / 2) if symmetric else (m + n, m * n)
        traffic = (8 + planes) * rows * k + planes * entries + 8 * m * n
        multiplying = int8_operations(entries, k, planes) / self.int8
        seconds = multiplying + traffic / self.memory
        if native_share:
            seconds += native_share * 2 * m * n * k / self.fp64 + 8 * (m + n) * k / self.memory
        return seconds


def _selections(side: Side, usable: Mask) -> Iterator[Mask]:
    """Ever smaller sets of rows, which leave out those much harder than the median."""
    difficulty = np.where(usable, side.difficulty(), np.inf)
    ordinary = difficulty[(difficulty > 0) & (difficulty < np.inf)]
    median = np.median(ordinary) if ordinary.size else 0.0
    for cut in _CUTS:
        yield difficulty <= cut * median


def emulations(left: RowStats, right: RowStats, bound: Bound, rtol: float) -> Iterator[Emulation]:
    """Certified emulations, each leaving more rows and columns to FP64 than the one before."""
    a = Side.of(left, bound)
    b = a if right is left else Side.of(right, bound)

    def candidates() -> Iterator[tuple[Mask, Mask]]:
        yield left.usable, right.usable
        yield from zip(_selections(a, left.usable), _selections(b, right.usable), strict=True)

    tried = set()
    for rows, columns in candidates():
        kept = np.count_nonzero(rows), np.count_nonzero(columns)
        if kept in tried or not all(kept):
            continue
        tried.add(kept)
        some_a = a if kept[0] == rows.size else a.only(rows)
        some_b = some_a if b is a else b if kept[1] == columns.size else b.only(columns)
        if needed := moduli_needed(some_a, some_b, left.length, rtol):
            yield Emulation(*needed, rows, columns)


def fastest(
    options: Iterator[Emulation], shape: Shape, rates: Rates, good_enough: int
) -> Emulation | None:
    """The option that the model finds fastest, or None if a native product beats them all.

    The search stops at an option with no more than `good_enough` planes, since it keeps the
    device waiting.
    """
    best, least = None, rates.native_seconds(shape)
    for option in options:
        if (seconds := rates.emulated_seconds(shape, option.planes, option.native_share)) < least:
            best, least = option, seconds
        if option.planes <= good_enough:
            break
    return best
