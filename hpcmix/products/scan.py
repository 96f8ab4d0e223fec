"""What a scan of an operand's rows must report, and the bounds on norms that follow from it.

Every figure is a maximum, a minimum or a sum of integers, so it does not depend on the order of
summation. That is why the CPU and the GPU pick the same scales and give the same bits.

A scan returns FIELDS values for each row x, with b = `scan_bits(len(x))`:

    exponent  the biased exponent e of max|x|
    grain     min over nonzero x of |x| - (|x| with its lowest set bit cleared); inf if none
    norm      q·√(Σ y²), with q = 2^(e - 1022 - b) and y = ⌈|x| / q⌉ ≤ 2^b; 1 if e is out of range
    total     Σ y
    weight    1/θ, for a knee θ about 1.5 times the geometric mean of the nonzero |x|
    clipped   Σ ⌊min(|x|/θ, 1) · 2^b⌋

Rows whose e lies outside [LOWEST, HIGHEST] are computed natively. That covers Inf and NaN, and
keeps overflow and underflow out of emulation. Scans clamp e to that range before they scale.
"""

import math

import numpy as np

from hpcmix.core.arrays import Floats, Mask

FIELDS = 6
NORM = 2
LOWEST, HIGHEST = 1023 - 400, 1023 + 400

# A "level" is a double's exponent and first four mantissa bits: about 16·log₂|x|, plus a bias.
# The weight is the double whose level is KNEE_LEVEL minus the row's mean level.
LEVEL_SHIFT = 48
KNEE_LEVEL = 2 * 1023 * 16 - 11
LEAST_LEVEL, GREATEST_LEVEL = (LOWEST - 100) * 16, (HIGHEST + 1) * 16


def scan_bits(k: int) -> int:
    """The most bits an entry may keep if k squares are to sum exactly in FP64."""
    return (53 - k.bit_length()) // 2


class RowStats:
    """Proved facts about each row of A, or each column of B, from a scan of rows of length k.

    Zero and unusable rows get harmless stand-ins. The GPU waits while these are worked out, so
    those that only one bound needs are left until it asks.
    """

    def __init__(self, scan: Floats, k: int) -> None:
        exponent, grain, norm, total, self._weight, self._clipped = scan
        self.length, self._kept = k, scan_bits(k)
        self.usable: Mask = np.ones(len(norm), bool)
        """Finite, and within the range that emulation takes."""
        self.zero: Mask = ~self.usable
        if exponent.min() < LOWEST or exponent.max() > HIGHEST:
            ordinary = (exponent >= LOWEST) & (exponent <= HIGHEST)
            self.zero = (exponent == 0) & (grain == np.inf)
            self.usable = ordinary | self.zero
            exponent = np.where(ordinary, exponent, 1023)
            grain, total = np.where(ordinary, grain, np.inf), np.where(ordinary, total, 0.0)
        self._quantum = (exponent.astype(np.int64) - (self._kept - 1) << 52).view(np.float64)
        self.grain: Floats = grain
        """Every entry is a whole multiple of a power of two that is at least this."""
        self.norm_above: Floats = norm
        self.sum_above: Floats = total * self._quantum
        """Bounds on the 2-norm and the 1-norm."""

    def norm_below(self) -> Floats:
        # Rounding up added less than a quantum to each entry. The largest is 2^(b-1) or more.
        rounded_down = self.norm_above - math.sqrt(self.length) * self._quantum
        below: Floats = np.maximum(rounded_down, 2.0 ** (self._kept - 1) * self._quantum)
        return below

    def knee(self) -> Floats:
        knee: Floats = 1 / self._weight
        return knee

    def fill(self) -> Floats:
        """A lower bound on the mean of min(|x| / knee, 1)."""
        fill: Floats = self._clipped * (2.0**-self._kept / self.length)
        return fill
