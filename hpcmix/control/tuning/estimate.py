"""A bound on an output's error from a sample: its own, plus three standard errors.

The sample's rows are dealt into groups, and the jackknife leaves out each in turn. Where errors may
be few and large, as in integers or where fusion blurs an edge, a sample may just miss them all. So
a few more rows are then taken to be wrong, by the whole range of the values.
"""

import math
from typing import Any

import numpy as np

from hpcmix.control.metrics import Metric, Sums, additive, error_of, ratio
from hpcmix.core.arrays import Array
from hpcmix.core.formats import FORMATS
from hpcmix.kernels.moving import copied

GROUPS = 16

_STANDARD_ERRORS = 3
_UNSEEN = 5
_PROBED = 512


def is_abrupt(metric: Metric, dtype: np.dtype[Any], fused: bool) -> bool:
    return fused or metric == "mismatch" or dtype not in FORMATS


def rows_needed(metric: Metric, tolerance: float) -> float:
    """For the abrupt errors that a sample misses to be well within the tolerance."""
    return 8 * _UNSEEN / max(tolerance, 1e-100) ** (2 if metric == "l2" else 1)


def why_not_estimated(metric: Metric) -> str | None:
    """A user's function is tried on made-up errors, to see whether it acts as a mean does."""
    if not additive(metric):
        exact = np.tile([1.0, 2.0], _PROBED)
        one, half = (exact + 0.5 * (np.arange(len(exact)) % step == 0) for step in (len(exact), 2))
        few, many = (error_of(metric, found, exact) for found in (one, half))
        if few >= many > 0:
            return "no sample can vouch for a maximum, and a full check costs more than it saves"
        if error_of(metric, np.tile(half, 4), np.tile(exact, 4)) > 1.5 * many:
            return "the metric grows with the number of entries, so a sample would understate it"
    return None


def _standard_errors(without: list[float]) -> float:
    mean = sum(without) / GROUPS
    spread = math.hypot(*(each - mean for each in without)) * math.sqrt(1 - 1 / GROUPS)
    return _STANDARD_ERRORS * spread if mean < math.inf else math.inf


class Estimate:
    """For arrays like `pair`, which has the variant's rows and then the exact ones.

    Only the first `drawn` rows are sure to be filled. The others may be zeros.
    """

    def __init__(self, metric: Metric, pair: Array, drawn: int, fused: bool) -> None:
        self._metric, self._drawn, self._additive = metric, drawn, additive(metric)
        self._abrupt, self._row = is_abrupt(metric, pair.dtype, fused), math.prod(pair.shape[2:])
        if self._additive:
            self._sums = Sums(self._additive, pair, GROUPS, self._row)

    def _users(self, pair: Array) -> float:
        rows = copied(pair, gpu=False)[:, : self._drawn].astype(float)
        group, (found, exact) = np.arange(self._drawn) % GROUPS, rows.reshape(2, -1).copy()
        without = [error_of(self._metric, *rows[:, group != left]) for left in range(GROUPS)]
        seen = error_of(self._metric, found, exact)
        if self._abrupt:
            found[np.argpartition(exact, count := _UNSEEN * self._row)[:count]] = exact.max()
            seen = max(seen, error_of(self._metric, found, exact))
        return seen + _standard_errors(without)

    def _worst_miss(self, exact: Array, scale: float) -> float:
        """That one entry could have."""
        if self._metric == "mismatch":
            return 1.0
        values = copied(exact[: self._drawn * self._row], gpu=False)
        jump = max(float(values.max()) - float(values.min()), values.dtype not in FORMATS)
        if self._metric == "l2":
            return jump * scale * jump * scale
        return ratio(jump, float(abs(values.astype(float)).min()))

    def queue(self, pair: Array) -> tuple[Array, ...]:
        """What `bound` needs."""
        if not (self._additive and pair.size):
            return (pair,)
        found, exact = pair.reshape(2, -1)
        return found, exact, self._sums.queue(found, exact)

    @np.errstate(invalid="ignore")
    def bound(self, queued: tuple[Array, ...]) -> float:
        """It is infinite for a norm that the sample sees nothing of."""
        if not queued[0].size:
            return 0.0
        if not self._additive:
            return self._users(*queued)
        misses, weights, scale = self._sums.read(*queued)
        miss, weight = sum(misses), sum(weights)
        without = [ratio(miss - m, weight - w) for m, w in zip(misses, weights, strict=True)]
        if self._abrupt:
            miss += _UNSEEN * self._row * self._worst_miss(queued[1], scale)
        bound = ratio(miss, weight) + _standard_errors(without) if weight else math.inf
        if self._metric != "l2":
            bound *= len(queued[1]) / self._row / self._drawn
        return float(bound ** (1 / self._additive.power))
