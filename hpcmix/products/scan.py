"""What a scan of an operand's rows must report, and the bounds on norms that follow from it.

Every figure is a maximum, a minimum or a sum of integers, so it does not depend on the order of
summation. That is why the CPU and the GPU pick the same scales and give the same bits.

A real entry's size |x| is its magnitude. A complex entry's is the largest of |re|, |im| and
(|re| + |im|)/√2, which is at most 8% under its modulus. A scan returns FIELDS values for each row,
with b = `scan_bits(k)`:

    exponent  the biased exponent e of max|x|
    grain     min over nonzero parts v of |v| - (|v| with its lowest set bit cleared); inf if none
    norm      q·√(Σ y²), with q = 2^(e - 1022 - b) and y = ⌈|x| / q⌉ ≤ 2^b; 1 if e is out of range
    total     Σ y
    weight    1/θ, for a knee θ about 1.5 times the geometric mean of the nonzero |x|
    clipped   Σ ⌊min(|x|/θ, 1) · 2^b⌋

Rows whose e lies outside [LOWEST, HIGHEST] are computed natively. That covers Inf and NaN, and
keeps overflow and underflow out of emulation. Scans clamp e to that range before they scale.
"""

import math

import numpy as np

from hpcmix.core.arrays import Array, on_gpu

FIELDS = 6
EXPONENT, NORM, TOTAL = 0, 2, 3
LOWEST, HIGHEST = 1023 - 400, 1023 + 400

DIAGONAL = 181 / 256  # just under 1/√2
MODULUS_OVER_SIZE = {1: 1.0, 2: 1.0826}
"""By parts: the most that an entry's modulus can be, over its size."""

# A "level" is a double's exponent and first four mantissa bits: about 16·log₂|x|, plus a bias.
# The weight is the double whose level is KNEE_LEVEL minus the row's mean level.
LEVEL_SHIFT = 48
KNEE_LEVEL = 2 * 1023 * 16 - 11
LEAST_LEVEL, GREATEST_LEVEL = (LOWEST - 100) * 16, (HIGHEST + 1) * 16

NO_EXPONENT = -(2**20)
"""Stands for the exponent of zero, -∞."""

LEAST_MAGNITUDE = 2.0**-60
"""Scaled magnitudes are raised to this unless zero, so that no product of two underflows FP32."""


def scan_bits(k: int) -> int:
    """The most bits an entry may keep if k squares are to sum exactly in FP64."""
    return (53 - k.bit_length()) // 2


def ceilings(exponents: Array) -> Array:
    """From a scan's exponents: the least power of two above each row's sizes."""
    return (exponents.clip(LOWEST, HIGHEST).astype(np.int64) + 1 << 52).view(np.float64)


class RowStats:
    """Proved facts about each row of A, or each column of B, from a scan on any device.

    Zero and unusable rows get harmless stand-ins. The GPU waits while these are worked out, so
    those that only one bound needs are left until it asks.
    """

    def __init__(self, scan: Array, k: int, parts: int) -> None:
        exponent, grain, norm, total, self.weight, self._clipped = scan
        self.length, self.parts, self._kept = k, parts, scan_bits(k)
        ordinary = (exponent >= LOWEST) & (exponent <= HIGHEST)
        self.zero = ~ordinary
        if on_gpu(scan) or not ordinary.all():
            self.zero = (exponent == 0) & (grain == np.inf)
            grain, total = np.where(ordinary, grain, np.inf), np.where(ordinary, total, 0.0)
        self.usable = ordinary | self.zero
        """Finite, and within the range that emulation takes."""
        self.ceiling = ceilings(exponent)
        self.grain = grain
        """Every part of every entry is a whole multiple of a power of two that is at least this."""
        self.norm = norm
        """The scan's own field."""
        self.sum_above = total * self.ceiling * (MODULUS_OVER_SIZE[parts] * 2.0**-self._kept)
        """A bound on the 1-norm."""

    def norm_below(self) -> Array:
        # Rounding up added less than a quantum to each entry.
        rounded_down = self.norm - self.ceiling * (math.sqrt(self.length) * 2.0**-self._kept)
        return np.maximum(rounded_down, self.ceiling / 2)

    def fill(self) -> Array:
        """A lower bound on the mean of min(|x|·weight, 1)."""
        return self._clipped * (2.0**-self._kept / self.length)
