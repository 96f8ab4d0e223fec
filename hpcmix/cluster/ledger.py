"""The controller's account of a run. Every rank keeps the same one, and checkpoints hold it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from hpcmix.cluster.history import Rounds
from hpcmix.cluster.replay import Script
from hpcmix.control.balance.budget import Budget, Verdict, step_error
from hpcmix.control.balance.outlook import Outlook
from hpcmix.control.balance.rebalance import Standing, rebalance
from hpcmix.control.balance.rounds import Report, RoundPlan


@dataclass(frozen=True)
class Progress:
    """The state of a run after a round."""

    attempt: int
    phase: str
    steps: int
    residual: float | None
    planes: int
    """The most moduli or slices that the round's products took; 0 for floating point."""
    method: str
    """Of that product, or else of any that was not native."""
    flops_per_second: float
    verdict: Verdict


@dataclass
class Ledger:
    standing: Standing
    rounds: Rounds = field(default_factory=Rounds)
    steps: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    script: Script | None = None
    """Of the run that is being replayed."""
    _rates: list[Any] = field(default_factory=list)

    @classmethod
    def opened(cls, tolerance: float, method: str, **terms: Any) -> "Ledger":
        return cls(Standing(Budget(0.0 if method == "native" else tolerance, **terms)))

    def as_json(self) -> dict[str, Any]:
        """Without the shards' speeds, which a resumed run must measure for itself."""
        account = {"rounds": [*self.rounds.entries], "steps": self.steps}
        return account | {"seconds": {**self.seconds}, "budget": asdict(self.standing.budget)}

    def restore(self, stored: dict[str, Any]) -> None:
        elapsed = stored["seconds"].get("solve", 0.0)
        self.standing = Standing(Budget(**stored["budget"]), elapsed=elapsed)
        self.rounds, self.steps = Rounds(stored["rounds"]), stored["steps"]
        self.seconds = stored["seconds"] | self.seconds

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[activity] = self.seconds.get(activity, 0.0) + time.perf_counter() - start

    def try_again(self, tolerance: float, error: float) -> bool:
        """Open another attempt after a miss, if more precision might mend it."""
        if budget := self.standing.budget.again(tolerance, error):
            self.standing = replace(self.standing, budget=budget)
        return bool(budget)

    def plan(self, outlooks: Sequence[Outlook]) -> RoundPlan:
        scripted = self.script and self.script.plan(self.rounds.count, outlooks[0], len(outlooks))
        return scripted or rebalance(self.standing, outlooks)

    def enter(
        self,
        plan: RoundPlan,
        reports: Sequence[Report],
        outlooks: tuple[Outlook, Outlook],
        seconds: float,
    ) -> Progress:
        """Judge a round that led from one outlook to the other, and log it."""
        before, after = outlooks
        self.standing, verdict = self.standing.after(plan, reports, before, after, seconds)
        budget = self.standing.budget
        self.steps += reports[0].steps * (verdict != "rolled back")
        entry = {
            "attempt": budget.attempt,
            "phase": before.phase,
            "plan": vars(plan),
            "reports": [report.as_json() for report in reports],
            "seconds": seconds,
            "verdict": verdict,
            "residual": after.residual,
            "error": step_error(reports),
            "spent": budget.spent,
            "budget": budget.total,
        }
        if (rates := [report.rates for report in reports]) != self._rates and any(rates):
            entry["rates"] = self._rates = rates
        if self.script:
            self.script.confirm(self.rounds.count, entry)
        self.rounds.add(entry)
        most = max(reports, key=lambda report: (report.planes, report.emulated_flops))
        return Progress(
            attempt=budget.attempt,
            phase=before.phase,
            steps=self.steps,
            residual=after.residual,
            planes=most.planes,
            method=most.method,
            flops_per_second=sum(report.flops for report in reports) / seconds,
            verdict=verdict,
        )
