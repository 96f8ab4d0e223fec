"""Which variant a tuned kernel tries next, and when it checks a whole result.

Levels are places on the tuning path, where 0 is exact. Costs are in exact calls.
"""

from typing import NamedTuple

FIRST_INTERVAL, LONGEST_INTERVAL = 128, 4096

_PATIENCE = 32  # calls after a miss, before a rougher level is tried again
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
    wait: int = 0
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
        level, wait = (max(tried, self.level), self.wait - 1) if passed else (tried - 1, _PATIENCE)
        return self._replace(level=level, wait=wait, due=self.due - 1, credit=self._spent(cost))

    def after_full(self, passing: int, cost: float) -> "Calibration":
        now = self._replace(level=passing, credit=self._spent(cost))
        if passing == self.level:
            interval = min(2 * self.interval, LONGEST_INTERVAL)
            return now._replace(due=interval, interval=interval, passes=self.passes + 1)
        rose = passing > self.level
        due = _SOON if rose and passing < self.top else FIRST_INTERVAL
        return now._replace(ceiling=passing, due=due, interval=FIRST_INTERVAL, passes=int(rose))
