"""The best fixed plan, by trying every precision of every site on each rank."""

from bisect import bisect_left
from itertools import product

import numpy as np

from hpcmix.core.arrays import Floats


class Plans:
    """Each site has arrays with a row for a rank, and a column for an option."""

    def __init__(self, seconds: list[Floats], errors: list[Floats], allowance: float) -> None:
        self._options = list(product(*(range(each.shape[1]) for each in seconds)))
        picks = np.array(self._options).T
        self._times, self._squares = (
            np.sum([each[:, pick] for each, pick in zip(tables, picks, strict=True)], axis=0)
            for tables in (seconds, [(each / allowance) ** 2 for each in errors])
        )

    def best_alike(self) -> float:
        """The least time of a step if every rank must take the same options."""
        return float(self._times.max(axis=0)[self._squares.sum(axis=0) <= 1].min())

    def best(self) -> tuple[float, list[tuple[int, ...]]]:
        """The least time of a step, and each rank's option at each site."""

        def within(deadline: float) -> Floats:
            return np.where(self._times <= deadline, self._squares, np.inf)

        deadlines = np.unique(self._times).tolist()
        first = bisect_left(deadlines, True, key=lambda at: float(within(at).min(1).sum()) <= 1)
        chosen = within(deadlines[first]).argmin(axis=1)
        return deadlines[first], [self._options[at] for at in chosen]
