"""A Chebyshev filter, written on the residuals so that its products may be rough.

For Ritz pairs (x, θ) with r = Hx - θx, and p(λ) = Tₘ((λ - c)/e), it finds w = p(H)x/p(θ) - x.
The recurrence for w has only r as its source, so a product's error is in proportion to r, and
falls with it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import hpcmix
from hpcmix import RowMatrix
from hpcmix.solvers.subspace import deflate

MOST_DEGREE = 200
_LEAST_GROWTH = 3.0  # the logarithm of what the longest filter gains on the damped interval
_MOST_GROWTH = math.log(2e3)  # a rough product's errors let a step gain no more
_MOST_SPREAD = math.log(1e4)  # by which a lower state may outgrow a wanted one


@hpcmix.kernel
def recurrence(
    index: Any, image: Any, now: Any, source: Any, centre: Any, weights: Any, before: Any
) -> None:
    """Overwrites the term before `now` with the one after it. `image` is H times `now`."""
    i, j = index
    driven = image[i, j] - centre * now[i, j] + source[i, j]
    before[i, j] = weights[0, j] * driven - weights[1, j] * before[i, j]


@dataclass(frozen=True)
class Filter:
    """It damps the eigenvalues from `cut` to `ceiling`, and favours lower ones."""

    cut: float
    ceiling: float

    @classmethod
    def above(cls, wanted: float, highest: float, ceiling: float) -> "Filter":
        """From the last wanted Ritz value, and the highest, which a cluster may bring too near."""
        least = (ceiling - wanted) * (_LEAST_GROWTH / MOST_DEGREE / 2) ** 2
        return cls(max(highest, wanted + least), ceiling)

    def rate(self, value: float) -> float:
        """The logarithm of its growth at this eigenvalue, for each degree."""
        return math.acosh(1 + 2 * max(self.cut - value, 0.0) / (self.ceiling - self.cut))

    def degrees_to_gain(self, factor: float, wanted: float) -> float:
        rate = self.rate(wanted)
        return math.acosh(max(factor, 1.0)) / rate if rate else math.inf

    def span(self, lower: float, wanted: float) -> int:
        """The degrees before a lower state outgrows the wanted one too far."""
        lead = self.rate(lower) - self.rate(wanted)
        return max(int(_MOST_SPREAD / max(lead, _MOST_SPREAD / MOST_DEGREE)), 1)

    def degree(self, factor: float, lowest: float, wanted: float) -> int:
        """For one step toward dividing the wanted residuals by `factor`."""
        needed = self.degrees_to_gain(min(factor, math.exp(_MOST_GROWTH)), wanted)
        return max(math.ceil(min(needed, self.span(lowest, wanted))), 1)

    def weights(self, values: Any, degree: int) -> Any:
        """The recurrence's two weights, for each degree and each Ritz value."""
        half = (self.ceiling - self.cut) / 2
        places = np.minimum((np.asarray(values) - self.cut) / half - 1, -1)
        ratios = [1 / places]  # of each polynomial at a Ritz value to the next
        weights = [[ratios[0] / half, np.zeros_like(places)]]
        for _ in range(degree - 1):
            ratios.append(1 / (2 * places - ratios[-1]))
            weights.append([2 * ratios[-1] / half, ratios[-1] * ratios[-2]])
        return np.array(weights)

    def run(
        self,
        apply: Callable[[RowMatrix], RowMatrix],
        terms: tuple[RowMatrix, RowMatrix],
        source: RowMatrix,
        weights: Any,
        deflation: tuple[RowMatrix, int],
    ) -> RowMatrix:
        """The last term, from the first two, which it overwrites.

        `deflation` has the locked vectors, and the degrees after which they are taken out again.
        """
        (before, now), (locked, span) = terms, deflation
        real, centre = now.local.real.dtype, (self.cut + self.ceiling) / 2
        weights = now.shard.xp.asarray(weights.repeat(now.local.itemsize // real.itemsize, axis=2))
        for degree in range(1, len(weights)):
            if degree % span == 0:
                deflate(before, locked)
                deflate(now, locked)
            arrays = (each.local.view(real) for each in (apply(now), now, source))
            recurrence(*arrays, centre, weights[degree], before.local.view(real))
            before, now = now, before
        return now
