"""The accuracy contract, and the proof that a number of moduli meets it on given data.

Scaling and rounding moves each entry of a row by at most δ, half its quantum. The integer product
is exact, so entry ij of the result is off by at most

    δa·‖b‖₁ + δb·‖a‖₁ + k·δa·δb + the last rounding.

Both bounds compare this with Ua·Ub·(ha + hb), for a unit U and a share h of each row and column:

    "norm"   U = ‖a‖₂    h = ½
    "entry"  U = √k·θ    h = mean of min(|a|/θ, 1), less ½

The second is a lower bound on (|A||B|)ij for any knees θ > 0, since xy ≥ x + y - 1 on [0, 1]².
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache

import numpy as np

from hpcmix.core.arrays import Array, Floats, Mask
from hpcmix.core.plan import Bound
from hpcmix.products.moduli import PLANE_COUNTS, basis
from hpcmix.products.scan import RowStats

UNIT_ROUNDOFF = 2.0**-53
LAST_ROUNDING = 2 * UNIT_ROUNDOFF

# Covers the rounding errors of the certificate's own arithmetic.
_SAFETY = 1 + 2.0**-20
_EXPONENT_MASK = 0x7FF << 52


def native_bound(k: int, unit_roundoff: float = UNIT_ROUNDOFF) -> float:
    """What a native product of inner size k guarantees, entry by entry."""
    return (k + 2) * unit_roundoff


def native_level(k: int) -> float:
    """The bound to plan for if real errors are to be level with a native product's."""
    return min(native_bound(k), 4 * math.sqrt(k) * UNIT_ROUNDOFF)


def scales(norms: Array, planes: int, k: int) -> Array:
    """The largest powers of two that keep rows with these norms from wrapping, on any device."""
    ratios = basis(planes).norm_limit(k) / norms
    return (ratios.view(np.int64) & _EXPONENT_MASK).view(np.float64)


@dataclass(frozen=True)
class Side:
    """The rows of A, or the columns of B, in the terms of one bound."""

    norm: Floats
    grain: Floats
    per_unit: Floats
    """1/U; zero for a row of zeros."""
    spread: Floats
    """‖a‖₁/U."""
    share: Floats

    @classmethod
    def of(cls, stats: RowStats, bound: Bound) -> "Side":
        if bound == "norm":
            unit, share = stats.norm_below(), np.full(len(stats.zero), 0.5)
        else:
            unit = math.sqrt(stats.length) * stats.knee()
            share = np.where(stats.zero, 0.5, stats.fill() - 0.5 * _SAFETY)
        per_unit = ~stats.zero / unit
        return cls(stats.norm_above, stats.grain, per_unit, stats.sum_above * per_unit, share)

    def only(self, rows: Mask) -> "Side":
        return Side(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def worst_spread(self) -> float:
        return float(self.spread.max())

    @cached_property
    def least_share(self) -> float:
        return float(self.share.min())

    @cached_property
    def _worst_norm(self) -> float:
        return float((self.norm * self.per_unit).max())

    @cached_property
    def _exact_limit(self) -> float:
        with np.errstate(over="ignore"):  # a subnormal beside ordinary numbers
            return float((self.norm / self.grain).max())

    def rounding(self, planes: int, k: int) -> float:
        """The largest δ/U. A row that scales to whole numbers has δ = 0."""
        scale = scales(self.norm, planes, k)
        return float(((self.grain * scale < 1) * self.per_unit / scale).max()) / 2

    def hoped_rounding(self, planes: int, k: int) -> float:
        """`rounding`, were scales not held to powers of two. It costs no pass over the rows."""
        limit = basis(planes).norm_limit(k)
        return 0.0 if limit >= self._exact_limit else self._worst_norm / limit / 2

    def difficulty(self) -> Floats:
        """About proportional to the scaled norm that each row needs against its like."""
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            needed = self.norm * self.per_unit * self.spread / self.share
        return np.where(self.share > 0, needed, np.inf)


def _bound(left: Side, right: Side, left_rounding: float, right_rounding: float, k: int) -> float:
    error = (
        left_rounding * right.worst_spread
        + right_rounding * left.worst_spread
        + k * left_rounding * right_rounding
    )
    if left_rounding == right_rounding == 0:
        return LAST_ROUNDING
    share = left.least_share + right.least_share
    return (error / share + LAST_ROUNDING) * _SAFETY if share > 0 else math.inf


def moduli_needed(left: Side, right: Side, k: int, rtol: float) -> tuple[int, float] | None:
    """The fewest moduli that keep every entry within `rtol`, and the bound that they prove."""
    for planes in PLANE_COUNTS:
        if basis(planes).norm_limit(k) < 1:
            continue
        hoped = left.hoped_rounding(planes, k), right.hoped_rounding(planes, k)
        if _bound(left, right, *hoped, k) > rtol:
            continue
        rounding = left.rounding(planes, k)
        other = rounding if right is left else right.rounding(planes, k)
        if (proved := _bound(left, right, rounding, other, k)) <= rtol:
            return planes, proved
    return None


@lru_cache(256)
def moduli_expected(k: int, bound: Bound, rtol: float) -> int:
    """About the moduli that dense N(0,1) data needs, known before any data is read."""
    radius = math.sqrt(k) * (1.5 if bound == "norm" else 5) / rtol
    return next((n for n in PLANE_COUNTS if basis(n).radius >= radius), PLANE_COUNTS[-1])
