"""Sharing a job's tolerance among its steps.

Each step's products leave an error in the result that later steps do not remove. A job models it
as its `sensitivity` times the bound that was proved, and the errors of different steps add in
quadrature. The model only steers: the job's own final check decides whether a result stands.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

_LEAST_STEPS_LEFT = 8  # so that a hopeful forecast cannot spend everything at once
_RESERVE = 0.1  # the share of the budget that later steps may always count on
_OVERHEAD_SHARE = 0.05
_SHORTEST_ROUND = 0.05  # seconds: a GPU runs dry at the end of each round
_MOST_STEPS = 32
_OVERSHOOT = 8  # after a miss, aim this far inside the tolerance


@dataclass(frozen=True)
class Report:
    """What one shard did in one round."""

    steps: int
    seconds: float
    error: float
    """The modelled error that these steps left in the result."""
    flops: float
    emulated_flops: float
    product_seconds: float
    planes: int
    """The most moduli or slices that any product took."""
    method: str = "native"
    """Of that product, or else of any that was not native."""


@dataclass(frozen=True)
class RoundPlan:
    steps: int
    allowance: float
    """The modelled error that each step may leave. Zero asks for FP64 accuracy."""


@dataclass(frozen=True)
class Budget:
    """One attempt's account."""

    total: float
    spent: float = 0.0
    attempt: int = 1
    emulated: bool = False

    def after(self, reports: Sequence[Report]) -> "Budget":
        return replace(
            self,
            spent=math.hypot(self.spent, max(report.error for report in reports)),
            emulated=self.emulated or any(report.emulated_flops for report in reports),
        )


def rebalance(
    budget: Budget, steps_left: int, reports: Sequence[Report], round_seconds: float
) -> RoundPlan:
    """The next round's plan, from the last round's reports (none at first) and its wall time."""
    unspent = math.sqrt(max(budget.total**2 - budget.spent**2, (_RESERVE * budget.total) ** 2))
    allowance = unspent / math.sqrt(max(steps_left, _LEAST_STEPS_LEFT))
    if not reports:
        return RoundPlan(1, allowance)
    # Enough steps to hide the round trip to the shards. The slowest of them sets the pace.
    slowest = max(reports, key=lambda report: report.seconds)
    overhead = max(round_seconds - slowest.seconds, 0.0)
    wanted = max(overhead / _OVERHEAD_SHARE, _SHORTEST_ROUND) * slowest.steps / slowest.seconds
    return RoundPlan(min(math.ceil(wanted), _MOST_STEPS), allowance)


def tightened(budget: Budget, tolerance: float, error: float) -> Budget | None:
    """The budget for another attempt after a miss, or None if precision was not the cause.

    The second attempt is scaled by how far the first one missed. The last has FP64 accuracy.
    """
    if not budget.emulated or budget.total == 0:
        return None
    scalable = budget.attempt == 1 and math.isfinite(error)
    total = budget.spent * tolerance / error / _OVERSHOOT if scalable else 0.0
    return Budget(total, attempt=budget.attempt + 1)
