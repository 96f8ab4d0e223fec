"""Formats whose products are plain sums: base-256 slices (ADP), FP16, and BF16 magnitudes.

A complex product is done as a real one of twice the depth and twice the columns.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import ClassVar

import numpy as np

from hpcmix.core.arrays import Array, ceil_div
from hpcmix.products.backend import Form, Role, Stages
from hpcmix.products.formats.base import LAST_ROUNDING, ErrorTerms, Format, Ladder, Scheme, Split
from hpcmix.products.rates import Rates
from hpcmix.products.scan import CEILING, KIND, TOTAL, scales_under
from hpcmix.products.shape import CHUNK, DEPTH, Shape, padded

MOST_SLICES = 12
_TILE_OVERHEAD = 512  # starting and storing a tile takes as long as this much more depth in FP16
_STRETCH = 4  # of a wager, since these products cannot be begun in part


def on_device(stages: Stages, count: int) -> Array:
    return stages.table(np.full, 1, count, np.int32)


@dataclass(frozen=True)
class _Summed(Format):
    form: ClassVar[Form]
    entry_bytes: ClassVar[int] = 2

    @property
    def _doubling(self) -> int:
        return self.parts

    def operand_bytes(self, rows: int, k: int, role: Role) -> int:
        rows, k = rows * (self._doubling if role == "right" else 1), k * self._doubling
        real_copy = 8 * (self._doubling - 1)
        return (self.count * self.entry_bytes + real_copy) * padded(rows) * padded(k, DEPTH)

    def product_bytes(self, m: int, n: int, k: int) -> int:
        chunks = ceil_div(self.count * padded(k * self._doubling, DEPTH), CHUNK)
        return 4 * self.count * chunks * padded(m) * padded(n * self._doubling)

    def operations(self, shape: Shape) -> float:
        """As many FP16 operations as take the same time."""
        depth = padded(shape.k * self._doubling, DEPTH) * self.entry_bytes / 2
        entries = padded(shape.m) * padded(shape.n * self._doubling)
        return 2 * entries * self.count * (depth * (self.count + 1) / 2 + _TILE_OVERHEAD)

    def multiply_seconds(self, shape: Shape, rates: Rates) -> float:
        return self.operations(shape) / rates.fp16


def _as_real(stages: Stages, rows: Array, role: Role) -> Array:
    """Each row of the right side becomes two, which give a result's real and imaginary parts."""
    if role == "left":
        return stages.xp.ascontiguousarray(rows).view(np.float64)
    real = stages.xp.empty((len(rows), 2, rows.shape[1], 2))
    real[:, 0, :, 0] = real[:, 1, :, 1] = rows.real
    real[:, 1, :, 0] = rows.imag
    stages.xp.multiply(rows.imag, -1.0, out=real[:, 0, :, 1])  # NumPy's negative misreads strides
    return real.reshape(2 * len(rows), -1)


@dataclass(frozen=True)
class _SummedScheme(_Summed, Scheme):
    chosen: Array | None = field(default=None, compare=False)
    """If the device picks how many of the slices to use: that number."""

    @property
    def one_role(self) -> bool:
        return self.parts == 1

    def _count(self, stages: Stages) -> Array:
        return on_device(stages, self.count) if self.chosen is None else self.chosen

    def split(self, stages: Stages, rows: Array, scan: Array, role: Role) -> Split:
        scales = scales_under(self.limit(rows.shape[1]), scan[CEILING])
        if self.parts == 2:
            rows = _as_real(stages, rows, role)
            scales = scales.repeat(len(rows) // len(scales))
        planes = stages.slices(rows, scales, self.form, self.count, self._count(stages))
        return Split(planes, scales)

    def begin(
        self, stages: Stages, a: Split, b: Split, shape: Shape, wager: float = 0
    ) -> Callable[[Array], None]:
        count = self._count(stages)
        multiply = partial(stages.multiply_slices, a.planes, b.planes, count, shape)
        begun = multiply() if self.operations(shape) < _STRETCH * wager else None

        def finish(out: Array) -> None:
            sums = multiply() if begun is None else begun
            stages.combine_slices(sums, count, (a.scales, b.scales), out.view(np.float64))
            if shape.symmetry:
                stages.mirror(out, shape.symmetry)

        return finish


@dataclass(frozen=True)
class Slices(_SummedScheme):
    """s slices hold 8s - 2 bits of a row's largest entry. Slices i and j meet if i + j < s."""

    method = "slices"
    form, entry_bytes = "digits", 1

    def limit(self, k: int) -> float:
        return 64.0

    def error_terms(self, k: int) -> ErrorTerms:
        # The skipped diagonals have at most s - 1 products of 128² each, the first worth 256^-s.
        skipped = (self.count - 1) * 256.0**self.count * 256 / 255 * math.sqrt(self.parts)
        rounding = math.sqrt(self.parts) / 2 * 256.0 ** (1 - self.count)
        return ErrorTerms(rounding, 1 + skipped, LAST_ROUNDING)


@dataclass(frozen=True)
class Halves(_SummedScheme):
    method = "fp16"
    form = "halves"

    @property
    def planes(self) -> int:
        return 0

    def limit(self, k: int) -> float:
        return 2.0**15

    def error_terms(self, k: int) -> ErrorTerms:
        # Each entry rounds twice, through FP32: by a part in 2^11, or by half a subnormal's step.
        relative, step = 2.0**-11 * 1.001, 2.0**-24 * 1.001
        floor = 2 * relative + math.sqrt(self.parts) * summing_error(self.parts * k)
        return ErrorTerms(math.sqrt(self.parts) * step / 2, 1.0, floor)


def summing_error(k: int) -> float:
    """Tensor cores truncate each term of an FP32 sum. This allows two last places for each."""
    return min(k, CHUNK) * 2.0**-22


@dataclass(frozen=True)
class Magnitudes(_Summed):
    """Each row's sizes over their sum, times GAIN. Their product is a lower bound on |A||B|."""

    form = "magnitudes"
    GAIN = 2.0**50

    @property
    def _doubling(self) -> int:
        return 1

    def scales(self, scan: Array) -> Array:
        """Zero for a row that is all zeros or unusable."""
        return (scan[KIND] > 0) * (self.GAIN / scan[TOTAL])

    def split(self, stages: Stages, rows: Array, scan: Array, role: Role) -> Split:
        scales = self.scales(scan)
        return Split(stages.slices(rows, scales, self.form, 1, on_device(stages, 1)), scales)


@cache
def slices_ladder(parts: int) -> Ladder:
    return tuple(Slices(count, parts) for count in range(1, MOST_SLICES + 1))


def halves_ladder(parts: int) -> Ladder:
    return (Halves(1, parts),)
