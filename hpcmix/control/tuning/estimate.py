"""A bound on an output's error from a sample: its own, plus three standard errors.

The sample's rows are dealt into groups, and the jackknife leaves out each in turn.
"""

import math
from typing import Any

import numpy as np

from hpcmix.control.metrics import ADDITIVE, Metric, Sums, additive, error_of, ratio
from hpcmix.core.arrays import Array
from hpcmix.core.formats import FORMATS
from hpcmix.kernels.moving import copied

_GROUPS = 16
_STANDARD_ERRORS = 3
_UNSEEN = 3  # wrong entries that a sample may well have just missed


def _is_discrete(metric: Metric, dtype: np.dtype[Any]) -> bool:
    """Whether errors may be few and large."""
    return bool(additive(metric)) and (metric == "mismatch" or dtype not in FORMATS)


def rows_needed(metric: Metric, dtype: np.dtype[Any], tolerance: float) -> float:
    """For the wrong entries that a sample misses to be well within the tolerance."""
    if not _is_discrete(metric, dtype):
        return 0
    return 8 * _UNSEEN / max(tolerance, 1e-100) ** ADDITIVE[metric].power


def _jackknife(whole: float, without: list[float]) -> float:
    mean = sum(without) / _GROUPS
    spread = math.hypot(*(each - mean for each in without)) * math.sqrt(1 - 1 / _GROUPS)
    return whole + _STANDARD_ERRORS * spread if mean < math.inf else math.inf


class Estimate:
    """For arrays like `pair`, which has the variant's rows and then the exact ones.

    Those beyond `drawn` are zeros.
    """

    def __init__(self, metric: Metric, pair: Array, drawn: int) -> None:
        self._metric, self._drawn, self._additive = metric, drawn, additive(metric)
        self._unseen = _is_discrete(metric, pair.dtype) * _UNSEEN / drawn
        self._dilution = 1 if metric == "l2" else pair.shape[1] / drawn
        if self._additive:
            self._sums = Sums(self._additive, pair, _GROUPS, math.prod(pair.shape[2:]))

    def _users(self, pair: Array) -> float:
        pair, group = copied(pair, gpu=False)[:, : self._drawn], np.arange(self._drawn) % _GROUPS
        without = [error_of(self._metric, *pair[:, group != left]) for left in range(_GROUPS)]
        return _jackknife(error_of(self._metric, *pair), without)

    def queue(self, pair: Array) -> tuple[Array, ...]:
        """What `bound` needs."""
        if not (self._additive and pair.size):
            return (pair,)
        found, exact = pair.reshape(2, -1)
        return found, exact, self._sums.queue(found, exact)

    def bound(self, queued: tuple[Array, ...]) -> float:
        if not queued[0].size:
            return 0.0
        if not self._additive:
            return self._users(*queued)
        misses, weights, _ = self._sums.read(*queued)
        miss, weight = sum(misses), sum(weights)
        without = [ratio(miss - m, weight - w) for m, w in zip(misses, weights, strict=True)]
        bound = _jackknife(ratio(miss, weight), without) * self._dilution + self._unseen
        return float(bound ** (1 / self._additive.power))
