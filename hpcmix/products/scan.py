"""What one pass over an operand's rows must report, and the facts that follow from it.

A real entry's size is its magnitude. A complex entry's is the largest of |re|, |im| and
(|re| + |im|)/√2, which is at most 8% under its modulus. A scan returns FIELDS values for each row:

    kind     1 if the largest size has a biased exponent in [LOWEST, HIGHEST], 0 for zeros, else -1
    ceiling  the least power of two above the sizes
    grain    min over nonzero parts v of |v| - (|v| with its lowest set bit cleared)
    norm     at least the 2-norm of the sizes
    total    at least their sum
    knee     θ, about 1.5 times the geometric mean of the nonzero sizes in SAMPLES runs of LANES
    fill     at most the mean of min(size/θ, 1), but for 2^-22

Rows of kind -1 are computed natively. That covers Inf and NaN, and keeps overflow and underflow out
of emulation. They and the rows of zeros get an infinite grain, and 1 in the other fields.

Every device gives the same bits, and so picks the same scales. Each size is cut to its high word,
so that its square is exact, and raised to LEAST_WORD. Entry t is added, in order, to lane t mod
LANES. The lanes' sums are rounded to integers of `scan_bits`, whose total has no rounding error.
"""

from typing import Any

import numpy as np

from hpcmix.core.arrays import Array

FIELDS = 7
KIND, CEILING, NORM, TOTAL = 0, 1, 3, 4
LOWEST, HIGHEST = 1023 - 400, 1023 + 400

LANES, SAMPLES = 64, 16
LEAST_WORD = 1023 - 510 << 20
SLACK = 1 + 2.0**-19
"""Makes up for the cut to 20 bits, and for the rounding in a lane."""

DIAGONAL = 181 / 256  # just under 1/√2
MODULUS_OVER_SIZE = {1: 1.0, 2: 1.0826}
"""By parts: the most that an entry's modulus can be, over its size."""

# A "level" is a double's exponent and first four mantissa bits: about 16·log₂|x|, plus a bias.
LEVEL_SHIFT = 48
KNEE_LEVELS = 10  # above the mean level
LEAST_LEVEL, GREATEST_LEVEL = (LOWEST - 20) * 16, (HIGHEST + 1) * 16

NO_EXPONENT = -(2**20)
"""Stands for the exponent of zero, -∞."""

LEAST_MAGNITUDE = 2.0**-60
"""Scaled magnitudes are raised to this unless zero, so that no product of two underflows FP32."""

EXPONENT_MASK = 0x7FF << 52


def scan_bits(k: int) -> int:
    """The most bits that k numbers may have if they are to sum exactly in FP64."""
    return 53 - k.bit_length()


def limit_bits(limit: float) -> int:
    """Taking a size's bits from this leaves the exponent of limit / size, with no rounding."""
    return int(np.array([limit, 1.0]).view(np.int64).sum())  # it may wrap, as the difference will


def scales_under(limit: float, sizes: Array) -> Array:
    """The largest powers of two that keep these norms or ceilings within the limit."""
    return (limit_bits(limit) - sizes.view(np.int64) & EXPONENT_MASK).view(np.float64)


class RowStats:
    """A scan's fields, on any device."""

    def __init__(self, scan: Array, k: int, parts: int) -> None:
        kind, self.ceiling, self.grain, self.norm, total, self.knee, self.fill = scan
        self.length = k
        self.ordinary, self.usable = kind > 0, kind >= 0
        self.sum_above = total if parts == 1 else total * MODULUS_OVER_SIZE[parts]
        """A bound on the 1-norm."""
        self.sides: dict[str, Any] = {}
        """What certificates have made of it, by bound. A prepared operand uses them again."""

    def norm_below(self) -> Array:
        # Each lane was rounded up by less than one, of a total of 2^scan_bits / 4 or more.
        return self.norm * (SLACK**-2 - 4 * LANES * 2.0 ** -scan_bits(self.length))
