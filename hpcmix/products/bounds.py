"""The accuracy contract, and the proof that a scheme meets it on given data.

A scheme's `ErrorTerms` bound the error of entry ij. Each certificate compares that with
Ua·Ub·h, for a unit U of each row and column, and a share h of the entry:

    "norms"       U = ‖a‖₂       h = 1
    "rows"        U = √k·θ       h = ha + hb, with ha = mean of min(|a|/θ, 1), less ½
    "magnitudes"  U ≈ ‖a‖₁       h = min(ha, hb), from a product of magnitudes
    "span"        U = 2^e(a)     h = 2^-ESC

The first is the yardstick of bound="norm". The rest are lower bounds on (|A||B|)ij; the second for
any knees θ > 0, since xy ≥ x + y - 1 on [0, 1]². Only `Certificate.first` ever waits for a GPU.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from operator import add

import numpy as np

from hpcmix.core.arrays import Array, Mask
from hpcmix.core.plan import Bound
from hpcmix.products.formats.base import ErrorTerms, Ladder, Scheme
from hpcmix.products.scan import RowStats, scales_under

UNIT_ROUNDOFF = 2.0**-53

# Covers the rounding errors of the certificate's own arithmetic.
_SAFETY = 1 + 2.0**-20
_NO_SHARE = 2.0**-300  # any error at all, over this, exceeds every rtol


def native_bound(k: int, parts: int = 1, unit_roundoff: float = UNIT_ROUNDOFF) -> float:
    """What a native product of inner size k guarantees, entry by entry."""
    return (k + 2) * unit_roundoff * math.sqrt(parts)


def native_level(k: int, parts: int = 1) -> float:
    """The bound to plan for if real errors are to be level with a native product's."""
    return min(k + 2, 4 * math.sqrt(k)) * UNIT_ROUNDOFF * math.sqrt(parts)


@dataclass(frozen=True)
class Side:
    """The rows of A, or the columns of B, in the terms of one certificate."""

    norm: Array
    ceiling: Array
    grain: Array
    per_unit: Array
    """1/U; zero for a row that is all zeros or unusable."""
    spread: Array
    """‖a‖₁/U."""
    share: Array

    @classmethod
    def of(cls, stats: RowStats, per_unit: Array, share: Array) -> "Side":
        per_unit = stats.ordinary * per_unit
        spread = stats.sum_above * per_unit
        return cls(stats.norm, stats.ceiling, stats.grain, per_unit, spread, share)

    @classmethod
    def scanned(cls, stats: RowStats, bound: Bound) -> "Side":
        if bound in stats.sides:
            side: Side = stats.sides[bound]
        elif bound == "norm":
            side = cls.of(stats, 1 / stats.norm_below(), np.full_like(stats.norm, 0.5))
        else:
            side = cls.of(stats, stats.length**-0.5 / stats.knee, stats.fill - 0.5 * _SAFETY)
        stats.sides[bound] = side
        return side

    def only(self, rows: Mask) -> "Side":
        if rows.all():
            return self
        return Side(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def worst_spread(self) -> Array:
        return self.spread.max()

    @cached_property
    def least_share(self) -> Array:
        return self.share.min()

    @cached_property
    def _worst_norm(self) -> Array:
        return (self.norm * self.per_unit).max()

    @cached_property
    def _worst_ceiling(self) -> Array:
        return (self.ceiling * self.per_unit).max()

    @cached_property
    def _exact_limit(self) -> Array:
        return (self.norm / self.grain).max()

    @cached_property
    def _coarseness(self) -> dict[Scheme, Array]:
        return {}

    def coarseness(self, scheme: Scheme, k: int) -> Array:
        """The largest 1/(scale·U) of the rows that the scheme rounds."""
        if scheme not in self._coarseness:
            scale = scales_under(scheme.limit(k), self.norm if scheme.by_norm else self.ceiling)
            rounded = self.grain * scale < 1 if scheme.keeps_integers else True
            self._coarseness[scheme] = (rounded * self.per_unit / scale).max()
        return self._coarseness[scheme]

    def hoped_coarseness(self, scheme: Scheme, k: int) -> Array:
        """`coarseness`, were scales not held to powers of two. It costs no pass over the rows."""
        limit = scheme.limit(k)
        if limit < 1:
            return math.inf
        if scheme.keeps_integers and limit >= self._exact_limit:
            return 0.0
        return (self._worst_norm if scheme.by_norm else self._worst_ceiling) / limit

    def difficulty(self) -> Array:
        """About the scaled norm that each row needs against its like, at an rtol of 1."""
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            needed = self.norm * self.per_unit * self.spread / self.share
        return np.where(self.share > 0, needed, np.inf)


@dataclass(frozen=True)
class Certificate:
    name: str
    left: Side
    right: Side
    k: int
    join: Callable[[Array, Array], Array] = add
    """Makes an entry's share from its row's and its column's."""

    @classmethod
    def scanned(cls, left: RowStats, right: RowStats, bound: Bound) -> "Certificate":
        """The tier that needs only the scans."""
        a = Side.scanned(left, bound)
        b = a if right is left else Side.scanned(right, bound)
        return cls("norms" if bound == "norm" else "rows", a, b, left.length)

    @classmethod
    def spanned(cls, left: RowStats, right: RowStats, span: Array) -> "Certificate":
        share = np.exp2(-span.astype(np.float64))
        a, b = (Side.of(stats, 2 / stats.ceiling, share) for stats in (left, right))
        return cls("span", a, b, left.length, np.minimum)

    def only(self, rows: Mask, columns: Mask) -> "Certificate":
        left = self.left.only(rows)
        return replace(
            self, left=left, right=left if self.right is self.left else self.right.only(columns)
        )

    @cached_property
    def _share(self) -> Array:
        return np.maximum(self.join(self.left.least_share, self.right.least_share), _NO_SHARE)

    def bound(
        self,
        scheme: Scheme,
        terms: ErrorTerms | None = None,
        coarseness: Callable[[Side, Scheme, int], Array] = Side.coarseness,
    ) -> Array:
        """The rtol proved for `scheme`, or for the `terms` of schemes that scale as it does."""
        rounding, cross, floor = terms or scheme.error_terms(self.k)
        left, right = self.left, self.right
        a = coarseness(left, scheme, self.k) * rounding
        b = a if right is left else coarseness(right, scheme, self.k) * rounding
        error = a * right.worst_spread + b * left.worst_spread + cross * self.k * a * b
        return error / self._share * (_SAFETY + floor) + floor

    @np.errstate(over="ignore", invalid="ignore")  # rows whose entries lie very far apart
    def first(self, ladder: Ladder, rtol: float) -> tuple[Scheme, float] | None:
        """The first scheme that keeps every entry within `rtol`, and the bound that it proves."""

        def hopeful(scheme: Scheme) -> bool:
            return bool(self.bound(scheme, None, Side.hoped_coarseness) <= rtol)

        for scheme in ladder[bisect_left(ladder, True, key=hopeful) :]:
            if scheme.limit(self.k) >= 1 and (proved := float(self.bound(scheme))) <= rtol:
                return scheme, proved
        return None


@lru_cache(256)
def expected(ladder: Ladder, k: int, bound: Bound, rtol: float) -> Scheme | None:
    """About what dense N(0,1) data needs, known before any data is read."""
    unit, share = (math.sqrt(k), 0.5) if bound == "norm" else (0.8 * math.sqrt(k), 0.17)
    typical = Side(*np.array([[1.05 * math.sqrt(k), 8, 1e-99, 1 / unit, 0.85 * k / unit, share]]).T)
    found = Certificate("", typical, typical, k).first(ladder, rtol)
    return found[0] if found else None
