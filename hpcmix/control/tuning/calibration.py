"""Which variant a tuned kernel tries next, and when it checks a whole result.

Levels are places on the tuning path, where 0 is exact. Costs are in exact calls.
"""

from typing import NamedTuple

FIRST_INTERVAL, LONGEST_INTERVAL = 128, 4096

_LEAST_PATIENCE, _MOST_PATIENCE, _FORGIVING = 1.0, 32.0, 0.9
_ALLOWANCE = 0.03  # what each call may waste
_FIRST_CREDIT, _MOST_CREDIT = 4.0, 16.0
_SOON = 8


class Calibration(NamedTuple):
    top: int
    level: int
    ceiling: int
    """Samples may raise the level no further. Only a full check, which lowered it, raises it."""
    due: int
    """The calls left before a full check."""
    interval: int = FIRST_INTERVAL
    passes: int = 1
    wait: float = 0
    """The calls left before a rougher level is tried again."""
    patience: float = _LEAST_PATIENCE
    """The wait after the next miss. Misses double it, and passes wear it down."""
    credit: float = _FIRST_CREDIT
    """The time saved so far. While it is negative, nothing is risked."""

    @property
    def confidence(self) -> float:
        """SAGE's: that 95% of calls are good, after so many full checks in a row were."""
        return 1 - 0.95 ** (self.passes + 1)

    @property
    def in_full(self) -> bool:
        return self.due <= 0 and self.credit >= 0 and (self.level > 0 or self.ceiling == 0)

    @property
    def next_level(self) -> int:
        """For a full check, this is the first to try on the way back along the path."""
        if self.in_full:
            return min(self.level + (self.level == self.ceiling), self.top)
        return 0 if self.credit < 0 else min(self.level + (self.wait <= 0), self.ceiling)

    def _spent(self, cost: float) -> float:
        return min(self.credit + 1 + _ALLOWANCE - cost, _MOST_CREDIT)

    def after_sample(self, tried: int, passed: bool, cost: float) -> "Calibration":
        """An exact call counts as a pass at level 0."""
        now = self._replace(due=self.due - 1, credit=self._spent(cost))
        if not passed:
            longer = min(2 * self.patience, _MOST_PATIENCE)
            return now._replace(level=tried - 1, wait=self.patience, patience=longer)
        if self.wait > 0 or not tried:
            return now._replace(wait=self.wait - 1)
        return now._replace(level=tried, patience=max(_FORGIVING * self.patience, _LEAST_PATIENCE))

    def after_full(self, passing: int, cost: float) -> "Calibration":
        now = self._replace(level=passing, credit=self._spent(cost))
        if passing == self.level:
            interval = min(2 * self.interval, LONGEST_INTERVAL)
            return now._replace(due=interval, interval=interval, passes=self.passes + 1)
        rose = passing > self.level
        due = _SOON if rose and passing < self.top else FIRST_INTERVAL
        return now._replace(ceiling=passing, due=due, interval=FIRST_INTERVAL, passes=int(rose))
