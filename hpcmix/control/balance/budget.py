"""Sharing a job's tolerance among its steps, and judging each round against it.

Errors are proved for products and measured for kernels, but their effect on the result is the
job's own model. The model only steers: the job's final check decides whether a result stands.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from hpcmix.control.balance.outlook import Corrected, Narrowed, Outlook
from hpcmix.control.balance.rounds import Report, RoundPlan

Verdict = Literal["kept", "tightened", "rolled back"]

_LEAST_STEPS_LEFT = 8  # so that a hopeful forecast cannot spend everything at once
_OVERSHOOT = 8  # after a miss, aim this far inside the tolerance
_TIGHTER = 2.0**-8  # two moduli
_LEAST_CAUTION = _TIGHTER**3  # beyond this comes FP64
_DIVERGED = 1e3  # times the residual that a round began with


@dataclass(frozen=True)
class Budget:
    """One attempt's account."""

    total: float
    spent: float = 0.0
    attempt: int = 1
    emulated: bool = False
    """Whether any of its work was not native FP64."""
    caution: float = 1.0
    """The factor on the rtol of `Corrected` sites."""
    mark: float | None = None
    """The residual when it last halved."""
    waited: int = 0
    """The steps since then."""
    reserve: float = 0.1
    """The share of the total that later steps may count on, even if it has been spent."""

    def allowance(self, outlook: Outlook) -> float:
        """For each of the steps to come. Equal shares are best, as time goes with log(error)."""
        if outlook.errors == "each":
            return self.total
        if outlook.errors == "sum":
            return max(self.total - self.spent, 0.0) / outlook.steps_left
        unspent = max(self.total**2 - min(self.spent, 1) ** 2, (self.reserve * self.total) ** 2)
        return math.sqrt(unspent / max(outlook.steps_left, _LEAST_STEPS_LEFT))

    def _tightened(self) -> "Budget":
        caution = self.caution * _TIGHTER
        return replace(self, caution=caution * (caution >= _LEAST_CAUTION), waited=0)

    def _watching(self, after: Outlook, steps: int, cheap: bool) -> tuple["Budget", Verdict]:
        if after.residual is None:
            return self, "kept"
        if self.mark is None or after.residual <= self.mark / 2:
            return replace(self, mark=after.residual, waited=0), "kept"
        if cheap and self.waited + steps >= after.patience:
            return replace(self._tightened(), mark=after.residual), "tightened"
        return replace(self, waited=self.waited + steps), "kept"

    def after(
        self, plan: RoundPlan, reports: Sequence[Report], before: Outlook, after: Outlook
    ) -> tuple["Budget", Verdict]:
        """The account after a round. One that is rolled back spends nothing."""
        steps, error = reports[0].steps, step_error(reports)
        spent = {
            "each": max(error, self.spent),
            "sum": self.spent + steps * error,
            "quadrature": math.hypot(self.spent, math.sqrt(steps) * error),
        }[before.errors]
        broken = not (spent <= self.total or error <= plan.allowance)
        if broken and plan.loosens(before, Narrowed):
            return self, "rolled back"
        rough = plan.loosens(before, Corrected)
        cheap = any(report.sites[name].narrow for name in rough for report in reports)
        limit = _DIVERGED * (before.residual or math.inf)
        if cheap and after.residual is not None and not after.residual < limit:
            return self._tightened(), "rolled back"
        emulated = self.emulated or any(one.narrow for r in reports for one in r.sites.values())
        account = replace(self, spent=spent, emulated=emulated)
        if after.phase != before.phase:
            return replace(account, mark=None, waited=0), "kept"
        return account._watching(after, steps, cheap)

    def again(self, tolerance: float, error: float) -> "Budget | None":
        """The budget for another attempt after a miss, or None if precision was not the cause.

        The second attempt is scaled by how far the first one missed. The last has FP64 accuracy.
        """
        if not self.emulated or self.total == 0:
            return None
        if self.attempt > 1 or not math.isfinite(error):
            return Budget(0.0, attempt=self.attempt + 1)
        total = min(self.spent or self.total, self.total) * tolerance / error / _OVERSHOOT
        return Budget(total, attempt=2, caution=self._tightened().caution)


def step_error(reports: Sequence[Report]) -> float:
    """What a step of this round left, over all shards and sites."""
    return math.hypot(*[one.error for report in reports for one in report.sites.values()])
