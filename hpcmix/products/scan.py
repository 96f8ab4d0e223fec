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
from dataclasses import dataclass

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


@dataclass(frozen=True)
class RowStats:
    """Proved facts about each row of A, or each column of B."""

    length: int
    usable: Mask
    """Finite, and within the range that emulation takes."""
    zero: Mask
    grain: Floats
    """Every entry is a whole multiple of a power of two that is at least this."""
    norm_above: Floats
    norm_below: Floats
    """Bounds on the 2-norm."""
    sum_above: Floats
    """A bound on the 1-norm."""
    knee: Floats
    fill: Floats
    """A lower bound on the mean of min(|x| / knee, 1)."""


def row_stats(scan: Floats, k: int) -> RowStats:
    """Read a scan of rows of length k. Zero and unusable rows get harmless stand-in norms."""
    exponent, grain, norm, total, weight, clipped = scan
    kept = scan_bits(k)
    full = 2.0**kept
    in_range = (exponent >= LOWEST) & (exponent <= HIGHEST)
    zero = (exponent == 0) & (grain == np.inf)
    quantum = np.where(in_range, exponent - (kept - 1), 1.0).astype(np.int64) << 52
    unit = quantum.view(np.float64)
    return RowStats(
        length=k,
        usable=in_range | zero,
        zero=zero,
        grain=np.where(in_range, grain, np.inf),
        norm_above=norm,
        # Rounding up added less than 1 to each entry, and the largest is at least full/2.
        norm_below=np.maximum(norm - math.sqrt(k) * unit, full / 2 * unit),
        sum_above=np.where(in_range, total, 0.0) * unit,
        knee=1 / weight,
        fill=clipped * (1 / (full * k)),
    )
