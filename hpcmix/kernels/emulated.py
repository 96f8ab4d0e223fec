"""a·b + c with one rounding, from NumPy's arithmetic alone.

Rounding to odd keeps a second rounding from mattering.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np

_SPLITTER = 2.0**27 + 1
_SMALL, _LARGE = 2.0**-900, 2.0**900


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    total = a + b
    kept = total - a
    return total, (a - (total - kept)) + (b - kept)


def _to_odd(nearest: Any, rest: Any) -> Any:
    """Of the two numbers around nearest + rest, the one whose last bit is set."""
    inexact = abs(rest) > 0
    bits = nearest.view(f"i{nearest.itemsize}")
    return (bits - (inexact & (np.signbit(rest) != np.signbit(nearest))) | inexact).view(
        nearest.dtype
    )


def _halves(x: Any) -> tuple[Any, Any]:
    scaled = x * _SPLITTER
    high = scaled - (scaled - x)
    return high, x - high


def _by_fractions(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _double(a: Any, b: Any, c: Any) -> Any:
    """Dekker's exact product, and Boldo and Melquiond's sum of three."""
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    rest = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, lost = _two_sum(c, product)
    result = total + _to_odd(*_two_sum(lost, rest))
    awkward = ~((abs(product) > _SMALL) & (abs(result) < _LARGE))
    if awkward.any():
        a, b, c = (np.broadcast_to(x, result.shape)[awkward] for x in (a, b, c))
        finite = np.isfinite(a) & np.isfinite(b)
        plain = np.where(finite & np.isinf(c), c, a * b + c)
        hard = finite & np.isfinite(c) & (a != 0) & (b != 0)
        plain[hard] = list(map(_by_fractions, a[hard], b[hard], c[hard]))
        result[awkward] = plain
    return result


def emulated(a: Any, b: Any, c: Any) -> Any:
    """The operands are in one format. The caller ignores NumPy's warnings."""
    if not (a.ndim or b.ndim or c.ndim):
        return emulated(a.reshape(1), b, c).reshape(())
    if a.dtype == np.float64:
        return _double(a, b, c)
    if a.dtype == np.float16:  # FP64 rounds only sums that overflow, or that are far from a tie
        return (a.astype(np.float64) * b.astype(np.float64) + c).astype(np.float16)
    wide = _to_odd(*_two_sum(a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)))
    single = wide.astype(np.float32)
    if a.dtype == np.float32:
        return single
    return _to_odd(single, np.where(np.isinf(single), 0, wide - single)).astype(a.dtype)
